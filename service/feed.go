package service

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

const (
	// Events are read, and shared, in aligned blocks.
	blockEvents  = 256
	sharedBlocks = 16

	// More watchers than a crowd share a budget of events while their job runs,
	// so that they cannot take the processor from it. They fall behind, and catch
	// up when it pauses or ends.
	crowd             = 4
	crowdEventsPerSec = 4_000
	// flushCost is what a write to a socket costs, in events.
	flushCost = 10
	// minTurn is the fewest events that are worth a watcher's turn.
	minTurn = 16
)

// feeds holds a feed for each job that somebody is following.
type feeds struct {
	store store.Store

	mu    sync.Mutex
	byUID map[string]*feed
}

// feed is what the followers of one job share. Each reads at its own pace, and
// holds nothing while it writes, so one that stalls delays nobody.
type feed struct {
	store     store.Store
	first     *storev1.Record
	followers int // guarded by feeds.mu
	watchers  atomic.Int64
	budget    *rate.Limiter
	lookout   chan struct{}
	// ended is closed by the first follower to see that the job is done.
	ended chan struct{}
	end   func()

	mu     sync.Mutex
	blocks *lru.Cache // the sequence before a block → []*sharedEvent
}

// sharedEvent is an event that is encoded at most once for all REST watchers.
type sharedEvent struct {
	*v1.Event
	json func() ([]byte, error)
}

func (fs *feeds) join(record *storev1.Record) (f *feed, leave func()) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f = fs.byUID[record.GetUid()]; f == nil {
		f = &feed{
			store:   fs.store,
			first:   record,
			budget:  rate.NewLimiter(crowdEventsPerSec, blockEvents+flushCost),
			lookout: make(chan struct{}, 1),
			ended:   make(chan struct{}),
			blocks:  lru.New(sharedBlocks),
		}
		f.end = sync.OnceFunc(func() { close(f.ended) })
		fs.byUID[record.GetUid()] = f
	}
	f.followers++
	return f, func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if f.followers--; f.followers == 0 {
			delete(fs.byUID, record.GetUid())
		}
	}
}

// reread returns the latest record of the same job, never of a later namesake.
func reread(ctx context.Context, jobs store.Store, old *storev1.Record) (*storev1.Record, error) {
	record, err := jobs.Job(ctx, old.GetJob().GetId())
	if err == nil && record.GetUid() != old.GetUid() {
		err = store.ErrNotFound
	}
	if err != nil {
		return nil, hideAbsence(err, old.GetJob().GetId())
	}
	return record, nil
}

func (f *feed) refresh(ctx context.Context) (*storev1.Record, error) {
	record, err := reread(ctx, f.store, f.first)
	if record.GetJob().GetDone() {
		f.end()
	}
	return record, err
}

// turn says how many of the events that it is behind a watcher may send next,
// and how long it must wait first.
func (f *feed) turn(after int64, record *storev1.Record) (count int64, wait time.Duration) {
	count = min(record.GetSequence()-after, blockEvents-after%blockEvents)
	watchers := f.watchers.Load()
	if watchers <= crowd || record.GetJob().GetDone() {
		return count, 0
	}
	// A larger crowd takes shorter turns, so that each is served often.
	count = min(count, max(minTurn, crowdEventsPerSec/watchers))
	return count, f.budget.ReserveN(time.Now(), int(count)+flushCost).Delay()
}

// read returns count stored events, all of one block.
func (f *feed) read(ctx context.Context, after, count int64) ([]*sharedEvent, error) {
	if f.watchers.Load() == 1 {
		return f.load(ctx, after, count, count)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	offset := after % blockEvents
	start := after - offset
	cached, _ := f.blocks.Get(start)
	block, _ := cached.([]*sharedEvent)
	if have := int64(len(block)); have < offset+count {
		more, err := f.load(ctx, start+have, offset+count-have, blockEvents-have)
		if err != nil {
			return nil, err
		}
		block = append(block, more...)
		f.blocks.Add(start, block)
	}
	return block[offset : offset+count], nil
}

func (f *feed) load(ctx context.Context, after, least, most int64) ([]*sharedEvent, error) {
	id := f.first.GetJob().GetId()
	events, err := f.store.Events(ctx, id, after, int(most))
	if err != nil {
		return nil, err
	}
	// The events were read by ID, which could have passed to another user's job.
	if _, err := f.refresh(ctx); err != nil {
		return nil, err
	}
	if int64(len(events)) < least {
		return nil, fmt.Errorf("%w: job %q has lost event %d", store.ErrUnavailable, id, after+int64(len(events))+1)
	}
	shared := make([]*sharedEvent, len(events))
	for i, event := range events {
		shared[i] = &sharedEvent{event, sync.OnceValues(func() ([]byte, error) { return jsonLine(event) })}
	}
	return shared, nil
}
