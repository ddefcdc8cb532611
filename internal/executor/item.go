package executor

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// item is what objects, preparations and hooks have in common: a stored step, and a place in the order.
type item struct {
	*storev1.Step
	// self is the object, preparation or hook that this is a part of.
	self step
	ref  snapshot.Ref
	// epoch counts its changes of phase.
	epoch   int32
	unsaved bool

	// passed says that it holds nothing back any more.
	passed bool
	// waits counts the orders that still hold it back, and firstIn are those in which it goes first.
	waits   int32
	firstIn []int32
	// turn is when its last turn began.
	turn time.Time
}

// step is an *object, a *preparation or a *hook.
type step interface {
	common() *item
	transitions() transitions
}

func (it *item) common() *item { return it }
func (it *item) index() int32  { return it.Resource.GetIndex() }
func (it *item) uid() string   { return it.Resource.GetUid() }

func (it *item) action() v1.Resource_Action { return it.Resource.GetAction() }

func byIndex(a, b *item) int { return cmp.Compare(a.index(), b.index()) }

func (s *State) startClock(it *item, at time.Time) {
	it.Resource.StartTime = timestamppb.New(at)
	it.Resource.Deadline = timestamppb.New(at.Add(it.Timeout.AsDuration()))
	s.save(it)
}

func (it *item) resetClock() { it.Resource.StartTime, it.Resource.Deadline = nil, nil }

func (it *item) deadline() time.Time { return it.Resource.GetDeadline().AsTime() }

func (it *item) isOverdue(now time.Time) bool {
	return it.Resource.GetDeadline() != nil && !now.Before(it.deadline())
}

// timeoutOf also covers preparations and kept records, which have no timeout of their own.
func (s *State) timeoutOf(it *item) time.Duration {
	if it.Timeout != nil {
		return it.Timeout.AsDuration()
	}
	return s.rules.For(it.ref, nil).Timeout(0)
}

// phaseToken stands for an item for as long as it stays in one phase.
type phaseToken struct {
	item  *item
	epoch int32
}

func (it *item) phaseToken() phaseToken { return phaseToken{it, it.epoch} }

func (t phaseToken) isCurrent() bool { return t.epoch == t.item.epoch }

// ifCurrent returns a handler for an answer. It does nothing if the item has entered a phase since.
func ifCurrent[T step](st T, handle func(T, Answer)) func(Answer) {
	t := st.common().phaseToken()
	return func(a Answer) {
		if t.isCurrent() {
			handle(st, a)
		}
	}
}

// laterIfCurrent is ifCurrent for a timer or a commit.
func laterIfCurrent[T step](st T, do func(T)) func() {
	t := st.common().phaseToken()
	return func() {
		if t.isCurrent() {
			do(st)
		}
	}
}

// object is something in the cluster that the job deletes, awaits or keeps.
type object struct {
	*item
	scope *scope
	// dependents have it among their owners, and brought have it as their parent.
	dependents, brought []*object
	// early is the preparation that sends its DELETE before its turn.
	early *preparation
	// manager is set on one that the job stops.
	manager *managerState
	// dryRun is set once something has been about to be done on its behalf.
	dryRun *dryRun
	// contents is the last check, in this turn, of the Namespaces and CRDs that go with it.
	contents check
	// postponements hold back what follows it, while it is left to Kubernetes.
	postponements []*postponement
	// terminating says that it has been seen with a deletion timestamp.
	terminating bool
	// namesakes counts the stragglers of its name that came before it.
	namesakes int32

	deletion deletion
}

func (*object) transitions() transitions { return objectTransitions }

// toDelete reports whether the job means an object to go. The object may be nil.
func (o *object) toDelete() bool {
	if o == nil {
		return false
	}
	isDeletedHook := o.action() == v1.Resource_HOOK && o.Phase == deleted
	return o.action() == v1.Resource_DELETE || o.action() == v1.Resource_AWAIT || isDeletedHook
}

// remains reports whether an object is to go, and has not been seen to. The object may be nil.
func (o *object) remains() bool { return o.toDelete() && !o.isIn(deleted, recreated) }

// isGoing reports whether it is too late to keep an object.
func (o *object) isGoing() bool { return o.Accepted || o.terminating || !o.remains() }

func (o *object) isContainer() bool {
	return o.ref.Kind == snapshot.Namespace || o.ref.Kind == snapshot.CRD
}

// descendants returns what an object's deletion cascades to.
func (o *object) descendants() []*object {
	return reachable(o, func(o *object) []*object { return o.dependents })
}

// ancestors returns the objects whose deletion cascades to this one.
func (s *State) ancestors(o *object) []*object {
	return reachable(o, func(o *object) []*object { return s.objectsAt(o.Owners) })
}

// reachable returns all that next leads to from a start, without the start.
func reachable[T comparable](start T, next func(T) []T) []T {
	first := next(start)
	if len(first) == 0 {
		return nil
	}
	var all []T
	seen := map[T]bool{start: true}
	visit := func(found []T) {
		for _, each := range found {
			if !seen[each] {
				seen[each] = true
				all = append(all, each)
			}
		}
	}
	visit(first)
	for i := 0; i < len(all); i++ {
		visit(next(all[i]))
	}
	return all
}

// where returns a new slice of the elements that match.
func where[T any](all []T, match func(T) bool) []T {
	var matching []T
	for _, each := range all {
		if match(each) {
			matching = append(matching, each)
		}
	}
	return matching
}
