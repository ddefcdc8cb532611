package executor

import (
	"maps"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// An object that the job does not delete itself may be left to its Namespace, its CRD or its owner. That one is
// its remover, since deleting it removes the object. The object is still there when the remover gets its DELETE,
// so the remover, and whatever must precede the remover, does not wait for it. All else that follows the object
// in the order is postponed until it is gone.

// leftObjects is what a job knows about the objects that it has left to others.
type leftObjects struct {
	// leftTo gives, for each remover, the objects that are left to it.
	leftTo map[*object][]*object
	// preceding holds, for each remover, itself and the items that must pass before it.
	preceding map[*item]map[*item]bool
	// ordersInto gives, by index, the orders that an item waits for.
	ordersInto map[int32][]int32
	// postponements holds them all, and latest the one that a further left object can join.
	postponements []*postponement
	latest        map[postponementKey]*postponement
}

type postponementKey struct {
	order   int32
	remover *object
}

// postponement holds back the later side of one order, until those of its first side that were left are gone.
type postponement struct {
	remover   *object
	remaining int
	followers []*item
}

func (o *object) isLeft() bool { return o.LeftToNamespace || o.LeftTo != nil }

// removerOf returns what an object is left to, or nil.
func (s *State) removerOf(o *object) *object {
	switch {
	case o.LeftToNamespace:
		return s.namespaceOf(o.ref)
	case o.LeftTo != nil:
		return s.objectAt[o.GetLeftTo()]
	}
	return nil
}

// containerOf returns the container that would take an object along, or nil.
// The CRD comes first, because no admission sees its cleanup.
func (s *State) containerOf(o *object) *object {
	for _, container := range []*object{s.crdOf(o), s.namespaceOf(o.ref)} {
		if container.remains() && container.isOpen() {
			return container
		}
	}
	return nil
}

// isCollected reports whether the garbage collector deletes an object once its owners in the job are gone.
func (s *State) isCollected(o *object) bool {
	orphans := func(owner *object) bool { return owner.Resource.GetOrphan() }
	hasOnlyTheseOwners := len(o.Owners) >= max(1, len(o.OwnerUids))
	return hasOnlyTheseOwners && !tools.TraitsOf(o.ref.Kind).OutlivesManager &&
		!slices.ContainsFunc(s.objectsAt(o.Owners), orphans)
}

// canLeave reports whether Kubernetes will delete an object anyway, and do no more than the job would.
func (s *State) canLeave(o *object) bool {
	// One that is asked early would have nothing left to ask in its own turn, and
	// Kubernetes would not orphan the kept dependents of another.
	if o.hasEarlyTurn() || o.Resource.GetOrphan() {
		return false
	}
	return s.isCollected(o) || s.containerOf(o) != nil
}

// leaveToKubernetes deals with an object that RBAC or admission denies the caller.
func (s *State) leaveToKubernetes(o *object, denial error) {
	o.Denied = true
	o.deletion.denial = denial
	o.deletion.sent = false
	o.Resource.Action = v1.Resource_AWAIT
	remover := s.chooseRemover(o, denial)
	if remover == nil {
		s.await(o)
		return
	}
	s.leaveTo(o, remover)
}

// chooseRemover returns nil if Kubernetes is already on its way to a denied object.
func (s *State) chooseRemover(o *object, denial error) *object {
	container := s.containerOf(o)
	// The garbage collector has every right, but admission may deny it as it does the caller.
	goesWithOwner := s.isCollected(o) && kube.Classify(denial) == kube.Forbidden
	if container != nil && !goesWithOwner {
		if container.ref.Kind == snapshot.CRD && container.isGoing() {
			return nil
		}
		return container
	}
	for _, owner := range s.objectsAt(o.Owners) {
		switch {
		case owner.isGoing():
		case s.removerOf(owner).remains():
			return s.removerOf(owner)
		default:
			return owner
		}
	}
	return nil
}

// leaveTo has a denied object wait for another's deletion.
func (s *State) leaveTo(o, remover *object) {
	o.resetClock()
	if remover == s.namespaceOf(o.ref) {
		o.LeftToNamespace = true
	} else {
		o.LeftTo = new(remover.index())
	}
	s.left.leftTo[remover] = append(s.left.leftTo[remover], o)
	denial := diagnose.Clip(plan.Anonymous(o.ref, o.deletion.denial))
	s.report(o.item, waiting, "it is left to "+remover.ref.String()+": "+denial)
	s.advance(o.item)
}

// advanceLeft gives their turn to the objects that were left to a remover, if that is gone.
func (s *State) advanceLeft(remover *object) {
	if remover.remains() {
		return
	}
	left := s.left.leftTo[remover]
	delete(s.left.leftTo, remover)
	for _, o := range left {
		s.advance(o.item)
	}
}

// takeUpLeft is the turn of an object whose remover is gone.
func (s *State) takeUpLeft(o *object) {
	remover := s.removerOf(o)
	if remover == nil || remover == s.namespaceOf(o.ref) || remover == s.crdOf(o) {
		// A container goes only when it is empty.
		s.decide(o)
		return
	}
	// The garbage collector is on its way, so it is awaited like any other.
	o.LeftTo = nil
	s.save(o.item)
	s.proceed(o.item)
}

// takeBackLeft deletes after all what was left to a remover that now stays.
func (s *State) takeBackLeft(remover *object) {
	for _, o := range s.left.leftTo[remover] {
		if !o.isLeft() || !o.isOpen() {
			continue
		}
		o.Resource.Action = v1.Resource_DELETE
		o.LeftToNamespace = false
		o.LeftTo = nil
		s.save(o.item)
		if snapshot.IsRecreated(o.ref) {
			o.Resource.Action = v1.Resource_NONE
			s.finish(o.item, kept, "it would be put back while its Namespace lives")
		}
		s.advance(o.item)
	}
}

// postponeFollowers runs as a left object gives way. It holds back the followers that need not go yet.
func (s *State) postponeFollowers(o *object) {
	remover := s.removerOf(o)
	for _, order := range o.firstIn {
		key := postponementKey{order, remover}
		p := s.left.latest[key]
		if p == nil || p.remaining == 0 {
			p = s.postpone(order, remover)
			s.left.latest[key] = p
		}
		p.remaining++
		o.postponements = append(o.postponements, p)
	}
}

func (s *State) postpone(order int32, remover *object) *postponement {
	p := &postponement{remover: remover}
	needed := s.itemsPreceding(remover.item)
	for _, index := range s.graph.GetOrder()[order].GetThen() {
		follower := s.items[index]
		if !needed[follower] {
			follower.waits++
			p.followers = append(p.followers, follower)
		}
	}
	s.left.postponements = append(s.left.postponements, p)
	return p
}

// releaseFollowers runs once an object that gave way has succeeded.
func (s *State) releaseFollowers(o *object) {
	postponements := o.postponements
	o.postponements = nil
	for _, p := range postponements {
		p.remaining--
		if p.remaining > 0 {
			continue
		}
		for _, follower := range p.followers {
			s.unblock(follower)
		}
	}
}

// breakDeadlock runs when nothing is under way. Two removers may each wait for a follower that is
// postponed until the other is gone. It lets those followers go, and reports whether there were any.
func (s *State) breakDeadlock() bool {
	standing := where(s.left.postponements, func(p *postponement) bool { return p.remaining > 0 && p.remover.isOpen() })
	if len(standing) == 0 {
		return false
	}
	causes := s.failuresBefore()
	standing = where(standing, func(p *postponement) bool { return causes[p.remover.item] == nil })
	needed := map[*item]bool{}
	for _, p := range standing {
		maps.Copy(needed, s.itemsPreceding(p.remover.item))
	}
	var released []*item
	for _, p := range standing {
		released = append(released, where(p.followers, func(follower *item) bool { return needed[follower] })...)
		p.followers = where(p.followers, func(follower *item) bool { return !needed[follower] })
	}
	for _, follower := range released {
		s.unblock(follower)
	}
	return len(released) > 0
}

// itemsPreceding returns an item, and all that must pass before its turn.
func (s *State) itemsPreceding(it *item) map[*item]bool {
	if known := s.left.preceding[it]; known != nil {
		return known
	}
	orders := s.graph.GetOrder()
	if s.left.ordersInto == nil {
		s.left.ordersInto = map[int32][]int32{}
		for i, order := range orders {
			for _, then := range order.GetThen() {
				s.left.ordersInto[then] = append(s.left.ordersInto[then], int32(i))
			}
		}
	}
	followed := map[int32]bool{}
	earlier := reachable(it.index(), func(index int32) (firsts []int32) {
		for _, i := range s.left.ordersInto[index] {
			if !followed[i] {
				followed[i] = true
				firsts = append(firsts, orders[i].GetFirst()...)
			}
		}
		return firsts
	})
	preceding := map[*item]bool{it: true}
	for _, index := range earlier {
		preceding[s.items[index]] = true
	}
	s.left.preceding[it] = preceding
	return preceding
}
