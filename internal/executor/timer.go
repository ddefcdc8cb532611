package executor

import (
	"cmp"
	"container/heap"
	"time"
)

// timers are a heap of what is to be done later, soonest first.
type timers struct {
	pending []timer
	// added numbers the timers, so that two of one time fire in the order that they were made.
	added int
	// requested is the time of the Tick that the driver owes, or zero.
	requested time.Time
}

type timer struct {
	at     time.Time
	number int
	do     func()
}

func (t *timers) Len() int      { return len(t.pending) }
func (t *timers) Swap(i, j int) { t.pending[i], t.pending[j] = t.pending[j], t.pending[i] }
func (t *timers) Push(x any)    { t.pending = append(t.pending, x.(timer)) }

func (t *timers) Less(i, j int) bool {
	a, b := t.pending[i], t.pending[j]
	return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.number, b.number)) < 0
}

func (t *timers) Pop() any {
	last := t.pending[len(t.pending)-1]
	t.pending = t.pending[:len(t.pending)-1]
	return last
}

// after runs a function once some time has passed, unless the job is stopping by then.
func (s *State) after(d time.Duration, do func()) {
	s.timers.added++
	heap.Push(&s.timers, timer{at: s.now.Add(d), number: s.timers.added, do: do})
}

func (s *State) fireTimers() {
	t := &s.timers
	t.requested = time.Time{}
	// A timer that one of these adds waits for the next Tick, so that this ends.
	newest := t.added
	for s.stage < stopping && t.Len() > 0 && !t.pending[0].at.After(s.now) && t.pending[0].number <= newest {
		heap.Pop(t).(timer).do()
	}
}

func (s *State) setTimer() {
	t := &s.timers
	if t.Len() > 0 && !t.pending[0].at.Equal(t.requested) {
		t.requested = t.pending[0].at
		s.emit(SetTimer{At: t.requested})
	}
}

const (
	// retryPause is the wait before a read or a preparation that has failed is made again.
	retryPause = time.Second
	// minRequestTime is how long one request gets, however little is left on its object's clock.
	minRequestTime = 2 * time.Second
)

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
