package executor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
)

// order knows whose turn it is. Each of the plan's orders says that one set of items goes before another.
type order struct {
	// unpassed counts, for each order, those of its first set that have not passed.
	unpassed []int
	// active counts the items whose turn it is.
	active int
}

func (s *State) loadOrder() {
	s.order.unpassed = make([]int, len(s.graph.GetOrder()))
	for i, order := range s.graph.GetOrder() {
		s.order.unpassed[i] = len(order.GetFirst())
		for _, first := range order.GetFirst() {
			s.items[first].firstIn = append(s.items[first].firstIn, int32(i))
		}
		for _, then := range order.GetThen() {
			s.items[then].waits++
		}
	}
}

// advance lets an item pass, or gives it its turn, if nothing holds it back any more.
// An object that vanishes before its turn still passes only then, so that the order around it holds.
func (s *State) advance(it *item) {
	if it.waits > 0 || s.stage != running && s.stage != outOfTime {
		return
	}
	o := s.objectAt[it.index()]
	isLeft := o != nil && s.removerOf(o).remains()
	switch {
	case it.hasSucceeded() && !it.passed:
		s.pass(it)
	case it.hasSucceeded() && o != nil:
		// If it was left to another, it passed before it was gone.
		s.releaseFollowers(o)
		s.advanceLeft(o)
	case it.isOpen() && !it.passed && isLeft:
		s.postponeFollowers(o)
		s.pass(it)
	}

	_, isHook := it.self.(*hook)
	if s.stage == running && it.isIn(waiting, paused) && !isHook && !isLeft && !s.waitsForOwners(it) {
		s.beginTurn(it)
	}
}

// waitsForOwners covers a straggler, which is in no order.
func (s *State) waitsForOwners(it *item) bool {
	return it.Straggler && slices.ContainsFunc(it.Owners, func(owner int32) bool { return !s.items[owner].passed })
}

func (s *State) pass(it *item) {
	it.passed = true
	for _, i := range it.firstIn {
		s.order.unpassed[i]--
		if s.order.unpassed[i] > 0 {
			continue
		}
		for _, index := range s.graph.GetOrder()[i].GetThen() {
			s.unblock(s.items[index])
		}
	}
	o := s.objectAt[it.index()]
	if o == nil {
		return
	}
	for _, dependent := range o.dependents {
		if dependent.Straggler {
			s.advance(dependent.item)
		}
	}
	s.advanceLeft(o)
}

func (s *State) unblock(it *item) {
	it.waits--
	s.advance(it)
}

func (s *State) beginTurn(it *item) {
	it.turn = s.now
	o, isObject := it.self.(*object)
	switch {
	case it.Phase == waiting:
		s.enter(it, checking)
	case isObject:
		s.enter(it, queued)
	default:
		s.enter(it, working)
	}
	if isObject {
		o.contents = check{}
	}
	s.proceed(it)
}

// proceed takes an active item on: through its checks, and then to its DELETE or its work.
func (s *State) proceed(it *item) {
	o, isObject := it.self.(*object)
	if isObject && o.isLeft() {
		s.takeUpLeft(o)
		return
	}
	startCheck := s.missingCheck(it)
	switch {
	case startCheck != nil:
		startCheck()
	case isObject:
		s.enqueue(o)
	default:
		s.prepare(it.self.(*preparation))
	}
}

// proceedAfter calls proceed after a while, unless the item has moved on by then.
func (s *State) proceedAfter(d time.Duration, it *item) { s.after(d, s.laterProceed(it)) }

func (s *State) laterProceed(it *item) func() {
	return laterIfCurrent(it.self, func(step) { s.proceed(it) })
}

// finish gives an item its outcome. If that is a success, what follows it goes on.
func (s *State) finish(it *item, outcome Phase, reason string) {
	s.report(it, outcome, reason)
	if o, isObject := it.self.(*object); isObject {
		s.endEarlyTurn(o)
	}
	s.advance(it)
}

// holdBack ends an item because another has failed.
func (s *State) holdBack(it, cause *item) { s.finish(it, heldBack, heldBackBy(cause)) }

func heldBackBy(cause *item) string {
	switch {
	case cause.Task == storev1.Step_STOP && cause.Resource.GetReason() != "":
		return "held back by " + cause.ref.String() + ": " + cause.Resource.GetReason()
	case cause.Task != storev1.Step_TASK_UNSPECIFIED:
		return "held back, because the job could not " + cause.Resource.GetWhy()
	}
	return fmt.Sprintf("held back by %s, which is %s", cause.ref, cause.Resource.GetState())
}

// failuresBefore gives, for each item that follows a failed one, the first such failure.
func (s *State) failuresBefore() map[*item]*item {
	causes := map[*item]*item{}
	followed := map[int32]bool{}
	queue := where(s.items, (*item).hasFailed)
	for ; len(queue) > 0; queue = queue[1:] {
		it := queue[0]
		cause := cmp.Or(causes[it], it)
		for _, next := range s.followersOf(it, followed) {
			if causes[next] == nil {
				causes[next] = cause
				queue = append(queue, next)
			}
		}
	}
	return causes
}

// followersOf returns the items that wait for one. It skips the orders in followed, and adds the others to it.
func (s *State) followersOf(it *item, followed map[int32]bool) []*item {
	var followers []*item
	for _, i := range it.firstIn {
		if followed[i] {
			continue
		}
		followed[i] = true
		for _, index := range s.graph.GetOrder()[i].GetThen() {
			followers = append(followers, s.items[index])
		}
	}
	o := s.objectAt[it.index()]
	if o == nil {
		return followers
	}
	for _, dependent := range o.dependents {
		if dependent.Straggler {
			followers = append(followers, dependent.item)
		}
	}
	for _, left := range s.left.leftTo[o] {
		followers = append(followers, left.item)
	}
	return followers
}
