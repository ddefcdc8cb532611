package executor

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
)

const (
	// laneWidth keeps the cluster's limiter fed while answers are being handled.
	laneWidth = kube.MaxInFlight + kube.MaxInFlight/4
	// Intents are stored this many at a time, ahead of the DELETEs, so that no request waits for the disk.
	intentBatch = 256
)

// lanes queue the objects that have passed their checks.
type lanes struct {
	byKind map[schema.GroupKind]*lane
	// all is the order in which they are served.
	all []*lane
	// firstUnasked is the first item that might still need a request.
	firstUnasked int
}

// lane is one kind's queue, so that a kind whose webhook hangs delays no other.
type lane struct {
	// checked wait for their intent to be stored, and stored for a request to be free.
	checked, stored []phaseToken
	// storing counts those whose intent is being stored, and busy those that are PREPARING or SENDING.
	storing, busy int
}

func (l *lane) isEmpty() bool { return len(l.checked)+len(l.stored)+l.storing+l.busy == 0 }

func (s *State) laneOf(kind schema.GroupKind) *lane {
	l := s.lanes.byKind[kind]
	if l == nil {
		l = &lane{}
		s.lanes.byKind[kind] = l
		s.lanes.all = append(s.lanes.all, l)
	}
	return l
}

func (s *State) enqueue(o *object) {
	l := s.laneOf(o.ref.Kind)
	l.checked = append(l.checked, o.phaseToken())
}

// dispatch stores intents, and sends the DELETEs whose intents are stored.
func (s *State) dispatch() {
	// A DELETE that needs no request can give the turn to an object in another lane.
	for again := true; again && s.stage == running; {
		again = false
		for _, l := range s.lanes.all {
			for len(l.stored) > 0 && l.busy < laneWidth {
				again = true
				t := l.stored[0]
				l.stored = l.stored[1:]
				s.deleteIfFresh(t)
			}
			if len(l.checked) > 0 && len(l.stored)+l.storing < intentBatch/2 {
				again = true
				s.storeIntents(l)
			}
		}
	}
}

// deleteIfFresh makes the last test of an object's checks, which may have expired while it queued.
func (s *State) deleteIfFresh(t phaseToken) {
	if !t.isCurrent() {
		return
	}
	if startCheck := s.missingCheck(t.item); startCheck != nil {
		startCheck()
		return
	}
	s.delete(t.item.self.(*object))
}

// storeIntents records that a batch of objects is about to be deleted, and starts their clocks.
func (s *State) storeIntents(l *lane) {
	var batch []phaseToken
	for len(l.checked) > 0 && len(batch) < intentBatch {
		t := l.checked[0]
		l.checked = l.checked[1:]
		if !t.isCurrent() {
			continue
		}
		o := t.item.self.(*object)
		if o.Resource.GetDeadline() == nil {
			s.startClock(o.item, s.now)
		}
		s.enter(o.item, queued)
		if o.unsaved {
			batch = append(batch, o.phaseToken())
		} else {
			l.stored = append(l.stored, o.phaseToken())
		}
	}
	if len(batch) == 0 {
		return
	}
	l.storing += len(batch)
	s.afterCommit(func() {
		l.storing -= len(batch)
		l.stored = append(l.stored, batch...)
	})
}

// noteAllAsked announces the moment from which Kubernetes can finish the job alone.
func (s *State) noteAllAsked() {
	isBusy := func(l *lane) bool { return !l.isEmpty() }
	if s.job.GetAllAsked() || s.pendingTasks > 0 || slices.ContainsFunc(s.lanes.all, isBusy) {
		return
	}
	for ; s.lanes.firstUnasked < len(s.items); s.lanes.firstUnasked++ {
		if s.needsRequest(s.items[s.lanes.firstUnasked]) {
			return
		}
	}
	s.job.AllAsked = true
	s.publishJob()
}

// needsRequest reports whether an item cannot succeed without some further request of the job's.
func (s *State) needsRequest(it *item) bool {
	o, isObject := it.self.(*object)
	switch {
	case it.hasSucceeded():
		return false
	case !isObject, it.hasFailed():
		return true
	case len(o.PruningFinalizers) > 0, len(o.RemoveFinalizers) > 0 && len(o.Owners) == 0:
		return true
	case o.Accepted, o.action() == v1.Resource_AWAIT:
		return false
	}
	return !s.isCollected(o)
}
