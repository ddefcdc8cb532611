package executor

import (
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

// A kept dependent is saved from its owner in this order: the owner's DELETE with the Orphan policy
// first, and then a patch, which removes the owner reference. The other way round, a live controller
// would adopt the object again. If that patch landed just after the garbage collector had done its
// orphaning, the object would be left with a dead owner, and be collected.

// Detachment takes a kept object away from some of its owners.
type Detachment struct {
	Ref snapshot.Ref
	UID string
	// Owners are UIDs.
	Owners []string
}

// detachmentOf takes a kept object from those of its owners that the job deletes, and that are chosen.
func (s *State) detachmentOf(o *object, chosen func(owner *object) bool) Detachment {
	d := Detachment{Ref: o.ref, UID: o.uid()}
	for _, owner := range s.objectsAt(o.Owners) {
		if o.action() == v1.Resource_KEEP && owner.toDelete() && chosen(owner) {
			d.Owners = append(d.Owners, owner.uid())
		}
	}
	return d
}

// detachmentsBefore returns the exceptions, which must be detached before an owner's DELETE. The garbage collector may
// not know a custom kind yet, a CRD's DELETE ignores its policy, and what dies with a host is deleted with none.
func (s *State) detachmentsBefore(owner *object) []Detachment {
	var all []Detachment
	orphans := owner.Resource.GetOrphan() && !owner.terminating
	for _, dependent := range owner.dependents {
		t, _ := s.catalog.Type(dependent.ref.Kind)
		switch {
		case dependent.Bound && dependent.Resource.GetOrphan(), orphans && owner.ref.Kind == snapshot.CRD:
			for _, below := range append(dependent.descendants(), dependent) {
				all = append(all, s.detachmentOf(below, func(*object) bool { return true }))
			}
		case orphans && (t == nil || !t.Builtin):
			all = append(all, s.detachmentOf(dependent, func(o *object) bool { return o == owner }))
		}
	}
	return where(all, func(d Detachment) bool { return len(d.Owners) > 0 })
}

// maxDetaches bounds those that are under way at once.
const maxDetaches = kube.MaxInFlight / 2

// detaches are the requests that detach kept objects whose owners are going.
type detaches struct {
	// pending holds those that are to be detached, and queue those of them that only wait for a free request.
	pending map[*object]bool
	queue   []*object
	active  int
}

func (s *State) detachDependentsOf(owner *object) {
	for _, dependent := range where(owner.dependents, (*object).isKeptDependent) {
		s.detachKept(dependent)
	}
}

// detachIfAdoptedAgain covers a controller that took a kept object back before its owner went.
func (s *State) detachIfAdoptedAgain(o *object, live *snapshot.Object) {
	isGone := func(owner *object) bool { return !owner.remains() }
	if o.Phase == kept && slices.ContainsFunc(s.ownersToDelete(live), isGone) {
		s.detachKept(o)
	}
}

// detachKept has a kept object detached from its owners that are going.
func (s *State) detachKept(o *object) {
	r := &s.detaches
	if r.pending[o] || len(o.Owners) == 0 {
		return
	}
	r.pending[o] = true
	s.pendingTasks++
	// That it is kept is stored before anything is done about it.
	s.afterCommit(func() {
		r.queue = append(r.queue, o)
		s.startDetaches()
	})
}

func (s *State) startDetaches() {
	r := &s.detaches
	for len(r.queue) > 0 && r.active < maxDetaches {
		o := r.queue[0]
		r.queue = r.queue[1:]
		delete(r.pending, o)
		s.startDetach(o)
	}
}

func (s *State) startDetach(o *object) {
	isGoing := func(owner *object) bool {
		return owner.toDelete() && (owner.isGoing() || owner.deletion.inFlight || owner.isLeft())
	}
	// If a cascade is already on its way to it, it is taken from all its owners.
	isExposed := slices.ContainsFunc(s.ancestors(o), func(owner *object) bool {
		return isGoing(owner) && !owner.mayBeOrphaning()
	})
	d := s.detachmentOf(o, func(owner *object) bool { return isExposed || isGoing(owner) })
	if len(d.Owners) == 0 {
		s.pendingTasks--
		return
	}
	// While an orphaning owner is there, the garbage collector does this for a caller who may not.
	isNeeded := isExposed || slices.ContainsFunc(d.Owners, func(uid string) bool { return !s.byUID[uid].remains() })
	s.detaches.active++
	s.send(&Detach{Detachments: []Detachment{d}}, func(a Answer) {
		s.detaches.active--
		s.pendingTasks--
		s.verification.changes++
		if a.Err != nil && isNeeded && s.stage < stopping {
			s.report(o.item, failed, "it is to be kept, but its owner is going: "+a.Err.Error())
		}
		s.startDetaches()
	})
}
