package kube

import (
	"context"
	"slices"
	"sync"
	"time"
)

// The limiter is a semaphore at which jobs take turns, with three additions.
//
//   - A request that hangs gives up its place, so that a dead webhook on one kind holds back no other.
//   - The bound halves on a 429, and grows back by one for each full round of requests.
//   - A large job slows down while a small one runs, since a small job's time is all latency.
//
// docs/performance.md has what the last two are worth.
const (
	// MaxInFlight is how many requests a healthy API server is sent at once.
	MaxInFlight = 64

	// A request that takes longer than stallAfter counts only against its own lane.
	stallAfter = time.Second
	maxStalled = 4 * MaxInFlight

	// halveEvery makes one burst of 429s halve the bound once.
	halveEvery = 100 * time.Millisecond
	// throttledPause is how long every request waits after a 429 at the lowest bound.
	throttledPause = 50 * time.Millisecond

	// A flow is large after this many requests.
	largeAfter = 500
	// A large flow has only largeInFlight requests in flight, until no smaller one has sent any for smallFlowPause.
	largeInFlight  = 2
	smallFlowPause = 50 * time.Millisecond
)

// limiter bounds the requests in flight to one cluster.
type limiter struct {
	mu    sync.Mutex
	bound float64
	// active counts the requests in flight, except for the stalled ones.
	active  int
	stalled int
	// waiting holds the lanes that have a request to start, in the order of their turns.
	waiting []*lane

	lastHalved time.Time
	isPaused   bool
	// slowLargeUntil is when large flows may go at full speed again.
	slowLargeUntil time.Time
}

// flow is one job's requests. The limiter's lock guards it.
type flow struct {
	started int
	active  int
	lanes   map[string]*lane
}

// lane is one flow's requests of one sort, such as the DELETEs of one kind.
type lane struct {
	flow *flow
	// queue holds a channel for each waiting request, which is closed when that may start.
	queue   []chan struct{}
	stalled int
}

func newLimiter() *limiter { return &limiter{bound: MaxInFlight} }

func (f *flow) isLarge() bool { return f.started >= largeAfter }

// acquire waits until a request may start. The caller must call done, and say whether it got a 429.
func (l *limiter) acquire(ctx context.Context, f *flow, laneName string) (done func(throttled bool), err error) {
	mayStart := make(chan struct{})
	lane := l.enqueue(f, laneName, mayStart)
	select {
	case <-mayStart:
	case <-ctx.Done():
		if l.dequeue(lane, mayStart) {
			return nil, ctx.Err()
		}
	}
	return l.track(lane), nil
}

func (l *limiter) enqueue(f *flow, laneName string, mayStart chan struct{}) *lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.lanes == nil {
		f.lanes = map[string]*lane{}
	}
	if f.lanes[laneName] == nil {
		f.lanes[laneName] = &lane{flow: f}
	}
	lane := f.lanes[laneName]
	if len(lane.queue) == 0 {
		l.waiting = append(l.waiting, lane)
	}
	lane.queue = append(lane.queue, mayStart)
	l.startWaiting()
	return lane
}

// dequeue takes a request out of its queue. It returns false if the request has been started already.
func (l *limiter) dequeue(from *lane, mayStart chan struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(from.queue, mayStart)
	if i < 0 {
		return false
	}
	from.queue = slices.Delete(from.queue, i, i+1)
	if len(from.queue) == 0 {
		l.waiting = slices.DeleteFunc(l.waiting, func(other *lane) bool { return other == from })
	}
	return true
}

// track follows a request that has started, and returns the function that ends it.
func (l *limiter) track(lane *lane) func(throttled bool) {
	var isStalled, isDone bool
	timer := time.AfterFunc(stallAfter, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if isDone || l.stalled >= maxStalled {
			return
		}
		isStalled = true
		l.stalled++
		lane.stalled++
		l.removeActive(lane.flow)
		l.startWaiting()
	})
	return func(throttled bool) {
		timer.Stop()
		l.mu.Lock()
		defer l.mu.Unlock()
		isDone = true
		if isStalled {
			l.stalled--
			lane.stalled--
		} else {
			l.removeActive(lane.flow)
		}
		l.slowLargeFlowsFor(lane.flow)
		l.adjustBound(throttled)
		l.startWaiting()
	}
}

func (l *limiter) addActive(f *flow) {
	f.started++
	f.active++
	l.active++
}

func (l *limiter) removeActive(f *flow) {
	f.active--
	l.active--
}

func (l *limiter) slowLargeFlowsFor(f *flow) {
	if !f.isLarge() {
		l.slowLargeUntil = time.Now().Add(smallFlowPause)
	}
}

func (l *limiter) adjustBound(throttled bool) {
	switch {
	case !throttled:
		l.bound = min(MaxInFlight, l.bound+1/l.bound)
	case l.bound < 2 && !l.isPaused:
		l.isPaused = true
		time.AfterFunc(throttledPause, l.resume)
	case time.Since(l.lastHalved) > halveEvery:
		l.bound = max(1, l.bound/2)
		l.lastHalved = time.Now()
	}
}

func (l *limiter) resume() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isPaused = false
	l.startWaiting()
}

// startWaiting starts as many waiting requests as the bound allows.
func (l *limiter) startWaiting() {
	for l.active < int(l.bound) && !l.isPaused {
		i := slices.IndexFunc(l.waiting, l.mayStart)
		if i < 0 {
			return
		}
		lane := l.waiting[i]
		l.waiting = slices.Delete(l.waiting, i, i+1)
		l.addActive(lane.flow)
		if lane.flow.started == largeAfter {
			// A flow that has just become large must not slow down for its own earlier requests.
			l.slowLargeUntil = time.Time{}
		}
		l.slowLargeFlowsFor(lane.flow)
		close(lane.queue[0])
		lane.queue = lane.queue[1:]
		if len(lane.queue) > 0 {
			l.waiting = append(l.waiting, lane)
		}
	}
}

func (l *limiter) mayStart(lane *lane) bool {
	f := lane.flow
	if f.isLarge() && f.active >= largeInFlight && time.Now().Before(l.slowLargeUntil) {
		return false
	}
	return l.active+lane.stalled < int(l.bound)
}
