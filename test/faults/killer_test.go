//go:build linux

package faults

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"teardown.dev/teardown/test/testcluster"
)

// killPoint is when a killer stops its process.
type killPoint string

const (
	// beforeChange leaves an intent that was recorded, and not carried out.
	beforeChange killPoint = "before a change"
	// afterChange leaves a change that was made, and whose result is not recorded.
	afterChange killPoint = "after a change"
	// soonAfterChange aims at the commit that follows a change.
	soonAfterChange killPoint = "soon after a change"
	atRequest       killPoint = "at a request"
	atRandom        killPoint = "at a random time"
	never           killPoint = "never"
)

// killer stops one process, at a chosen point.
type killer struct {
	killPoint killPoint
	signal    syscall.Signal
	// count is how many changes or requests pass first.
	count atomic.Int64
	delay time.Duration
	// queue, unless parallel, lets one change through at a time. Each process then makes
	// only a few changes, so a job is restarted often and is killed at each of its steps.
	queue    sync.Mutex
	parallel bool

	// attached is closed once process is set.
	attached chan struct{}
	process  *process
	fired    atomic.Bool
}

func newKiller(random *rand.Rand, signal syscall.Signal) *killer {
	killPoints := []killPoint{
		beforeChange, beforeChange, afterChange, afterChange, afterChange, soonAfterChange, atRequest, atRandom,
	}
	k := &killer{
		killPoint: killPoints[random.IntN(len(killPoints))],
		signal:    signal,
		parallel:  random.IntN(12) == 0,
		attached:  make(chan struct{}),
	}
	switch k.killPoint {
	case beforeChange:
		k.count.Store(random.Int64N(2))
	case soonAfterChange:
		k.delay = time.Duration(random.Int64N(int64(80 * time.Millisecond)))
	case atRequest:
		k.count.Store(random.Int64N(80))
	case atRandom:
		k.delay = time.Duration(random.Int64N(int64(time.Second)))
	}
	return k
}

func (k *killer) attach(p *process) {
	k.process = p
	close(k.attached)
	if k.killPoint == atRandom {
		time.AfterFunc(k.delay, k.kill)
	}
}

func (k *killer) kill() {
	<-k.attached
	if k.process.alive.Err() == nil && !k.fired.Swap(true) {
		k.process.stop(k.signal)
	}
}

// countDown counts one change or request, and reports whether it is the one to kill at.
func (k *killer) countDown() bool { return k.count.Add(-1) == -1 }

// intercept is the proxy middleware that kills the process at the chosen request.
func (k *killer) intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if k.killPoint == atRequest && k.countDown() {
		k.kill()
	}
	if !isChange(r) {
		next.ServeHTTP(w, r)
		return
	}
	buffer(r)
	if !k.parallel {
		k.queue.Lock()
		defer k.queue.Unlock()
	}
	if k.fired.Load() {
		panic(http.ErrAbortHandler)
	}
	switch {
	case k.killPoint == beforeChange && k.countDown():
		k.kill()
	case k.killPoint == afterChange:
		answer := httptest.NewRecorder()
		// A refused request changed nothing, and the next process would be killed at the same one.
		next.ServeHTTP(answer, r)
		if answer.Code >= http.StatusMultipleChoices || !k.countDown() {
			replay(w, answer)
			return
		}
		k.kill()
	default:
		next.ServeHTTP(w, r)
		if k.killPoint == soonAfterChange && k.countDown() {
			time.AfterFunc(k.delay, k.kill)
		}
		return
	}
	panic(http.ErrAbortHandler)
}

// isChange tells a write from a read. Reviews are reads that use POST.
func isChange(r *http.Request) bool {
	request := testcluster.ParseRequest(r)
	isReview := strings.HasSuffix(request.Resource, "reviews")
	return r.Method != http.MethodGet && request.Verb != testcluster.DryRun && !isReview
}

// buffer reads a request's body, so that it can be forwarded after a wait.
func buffer(r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
}

func replay(w http.ResponseWriter, answer *httptest.ResponseRecorder) {
	w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
	w.Header()["Retry-After"] = answer.Header()["Retry-After"]
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w) // The client may be dead.
}
