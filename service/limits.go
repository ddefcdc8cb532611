package service

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"k8s.io/utils/lru"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// The limits that apply where Limits has zero.
const (
	DefaultActiveJobs        = 500
	DefaultStreams           = 2000
	DefaultRequestsPerSecond = 1000
)

const (
	// pollsPerRequest is how many status polls count as one request. They are
	// answered from memory, or share one read.
	pollsPerRequest = 100
	burstSeconds    = 5
	ratedUsers      = 4096
)

// Limits bounds what one user may ask of the service.
type Limits struct {
	// ActiveJobs is the most unfinished jobs.
	ActiveJobs int
	// Streams is the most event streams and waits that may be open.
	Streams int
	// RequestsPerSecond is the sustained rate. Five seconds' worth may come at
	// once, and a GetJob counts as a hundredth.
	RequestsPerSecond int
}

// quotas tracks each user against the limits.
type quotas struct {
	Limits
	streams, creating userCounter

	mu    sync.Mutex
	rates *lru.Cache // store.Owner → *rate.Limiter
}

func newQuotas(limits Limits) *quotas {
	limits.ActiveJobs = cmp.Or(limits.ActiveJobs, DefaultActiveJobs)
	limits.Streams = cmp.Or(limits.Streams, DefaultStreams)
	limits.RequestsPerSecond = cmp.Or(limits.RequestsPerSecond, DefaultRequestsPerSecond)
	return &quotas{Limits: limits, rates: lru.New(ratedUsers)}
}

func (q *quotas) checkRate(caller *storev1.Caller, request proto.Message) error {
	cost := pollsPerRequest
	if _, poll := request.(*v1.GetJobRequest); poll {
		cost = 1
	}
	if !q.limiter(store.OwnerOf(caller)).AllowN(time.Now(), cost) {
		return fmt.Errorf("%w of %d requests a second for one user: slow down", errOverLimit, q.RequestsPerSecond)
	}
	return nil
}

func (q *quotas) limiter(user store.Owner) *rate.Limiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	if limiter, ok := q.rates.Get(user); ok {
		return limiter.(*rate.Limiter)
	}
	perSecond := q.RequestsPerSecond * pollsPerRequest
	limiter := rate.NewLimiter(rate.Limit(perSecond), perSecond*burstSeconds)
	q.rates.Add(user, limiter)
	return limiter
}

func (q *quotas) openStream(caller *storev1.Caller) (release func(), err error) {
	open, release := q.streams.add(store.OwnerOf(caller))
	if open > q.Streams {
		release()
		return nil, fmt.Errorf("%w of %d open streams and waits for one user: close some", errOverLimit, q.Streams)
	}
	return release, nil
}

// userCounter counts what each user has under way.
type userCounter struct {
	mu     sync.Mutex
	counts map[store.Owner]int
}

func (t *userCounter) add(user store.Owner) (count int, release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[store.Owner]int{}
	}
	t.counts[user]++
	return t.counts[user], func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.counts[user]--
		if t.counts[user] == 0 {
			delete(t.counts, user)
		}
	}
}
