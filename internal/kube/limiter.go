package kube

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// MaxInFlight is how many requests a healthy API server is sent at once.
	MaxInFlight = 64
	// A request that takes longer than stallAfter is waiting on something, such
	// as a dead webhook. It then counts only against its own lane.
	stallAfter = time.Second
	maxStalled = 4 * MaxInFlight
	// A flow is new for this many requests, which is enough for a small job. Many
	// such jobs finish sooner one after another than all at once, since a job
	// that is spread out has to scan its namespace again and again.
	newUntil = 150
	// So a new flow begins its first scan only while fewer requests than this are
	// in flight for the new flows that have begun theirs.
	newInFlight = 32
	// A flow is large after this many requests. While a small one is at work,
	// large ones shrink, since a small job's time is all latency.
	largeAfter    = 500
	largeInFlight = 2
	smallLinger   = 50 * time.Millisecond
	// One burst of 429s halves the limit once.
	backOffEvery = 100 * time.Millisecond
	// A 429 at the lowest limit stops every request for this long.
	floorPause = 50 * time.Millisecond
)

// limiter bounds the requests in flight to one cluster. Lanes take turns, and
// the bound halves on a 429 and grows back by one for each full round.
type limiter struct {
	mu         sync.Mutex
	limit      float64
	active     int
	stalled    int
	waiting    []*lane
	backedOff  time.Time
	paused     bool
	smallUntil time.Time
	flows      int
	newsTurn   bool
	// activeNew counts the active requests of new flows that have begun to scan.
	activeNew int
}

// flow is one job's requests. The limiter's lock guards it.
type flow struct {
	// number counts up with each flow's first request.
	number         int
	served, active int
	scanning       bool
	lanes          map[string]*lane
}

// lane is one flow's requests of one sort, such as the DELETEs of one kind.
type lane struct {
	flow    *flow
	queue   []chan struct{}
	stalled int
	scans   bool
}

func newLimiter() *limiter { return &limiter{limit: MaxInFlight} }

// acquire waits for a turn. The caller must call done, and say if it was throttled.
func (l *limiter) acquire(ctx context.Context, f *flow, name string) (done func(throttled bool), err error) {
	turn := make(chan struct{})
	l.mu.Lock()
	n := f.lanes[name]
	if n == nil {
		if f.lanes == nil {
			l.flows++
			f.number, f.lanes = l.flows, map[string]*lane{}
		}
		n = &lane{flow: f, scans: name == scanLane}
		f.lanes[name] = n
	}
	if len(n.queue) == 0 {
		l.waiting = append(l.waiting, n)
	}
	n.queue = append(n.queue, turn)
	l.admit()
	l.mu.Unlock()

	select {
	case <-turn:
	case <-ctx.Done():
		if l.leave(n, turn) {
			return nil, ctx.Err()
		}
	}
	return l.hold(n), nil
}

// leave takes a waiter out of its queue, unless its turn has come already.
func (l *limiter) leave(n *lane, turn chan struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(n.queue, turn)
	if i < 0 {
		return false
	}
	n.queue = slices.Delete(n.queue, i, i+1)
	if len(n.queue) == 0 {
		l.waiting = slices.DeleteFunc(l.waiting, func(other *lane) bool { return other == n })
	}
	return true
}

func (l *limiter) hold(n *lane) func(throttled bool) {
	var stalled, finished bool
	timer := time.AfterFunc(stallAfter, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		stalled = !finished && l.stalled < maxStalled
		if stalled {
			l.count(n.flow, -1, 0)
			l.stalled, n.stalled = l.stalled+1, n.stalled+1
			l.admit()
		}
	})
	return func(throttled bool) {
		timer.Stop()
		l.mu.Lock()
		defer l.mu.Unlock()
		finished = true
		if stalled {
			l.stalled, n.stalled = l.stalled-1, n.stalled-1
		} else {
			l.count(n.flow, -1, 0)
		}
		l.notice(n.flow)
		l.adapt(throttled)
		l.admit()
	}
}

// count adds to a flow's active and served requests.
func (l *limiter) count(f *flow, active, served int) {
	l.activeNew -= f.activeNew()
	l.active, f.active, f.served = l.active+active, f.active+active, f.served+served
	l.activeNew += f.activeNew()
}

func (f *flow) activeNew() int {
	if f.scanning && f.served < newUntil {
		return f.active
	}
	return 0
}

func (l *limiter) notice(f *flow) {
	if f.served < largeAfter {
		l.smallUntil = time.Now().Add(smallLinger)
	}
}

func (l *limiter) adapt(throttled bool) {
	switch {
	case !throttled:
		l.limit = min(MaxInFlight, l.limit+1/l.limit)
	case l.limit < 2 && !l.paused:
		l.paused = true
		time.AfterFunc(floorPause, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.paused = false
			l.admit()
		})
	case time.Since(l.backedOff) > backOffEvery:
		l.limit, l.backedOff = max(1, l.limit/2), time.Now()
	}
}

// admit starts as many waiting requests as the bound allows.
func (l *limiter) admit() {
	for l.active < int(l.limit) && !l.paused {
		i := l.choose()
		if i < 0 {
			return
		}
		n := l.waiting[i]
		l.waiting = slices.Delete(l.waiting, i, i+1)
		if n.scans && !n.flow.scanning {
			l.activeNew -= n.flow.activeNew()
			n.flow.scanning = true
			l.activeNew += n.flow.activeNew()
		}
		l.count(n.flow, 1, 1)
		if n.flow.served == largeAfter {
			// It must not make way for its own first requests.
			l.smallUntil = time.Time{}
		}
		l.notice(n.flow)
		close(n.queue[0])
		n.queue = n.queue[1:]
		if len(n.queue) > 0 {
			l.waiting = append(l.waiting, n)
		}
	}
}

// choose returns the waiting lane whose turn it is, or -1. New flows get every
// other turn, oldest first, and the others share the rest one after another.
func (l *limiter) choose() int {
	oldest, next := -1, -1
	for i, n := range l.waiting {
		switch {
		case !l.mayStart(n):
		case n.flow.served >= newUntil:
			if next < 0 {
				next = i
			}
		case oldest < 0 || n.flow.number < l.waiting[oldest].flow.number:
			oldest = i
		}
	}
	l.newsTurn = !l.newsTurn
	if next < 0 || oldest >= 0 && l.newsTurn {
		return oldest
	}
	return next
}

func (l *limiter) mayStart(n *lane) bool {
	yields := n.flow.served >= largeAfter && n.flow.active >= largeInFlight && time.Now().Before(l.smallUntil)
	early := n.scans && !n.flow.scanning && l.activeNew >= newInFlight
	return !yields && !early && l.active+n.stalled < int(l.limit)
}
