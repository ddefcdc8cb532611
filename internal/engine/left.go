package engine

import (
	"maps"
	"slices"
	"sync"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// An object that the job does not delete itself may be left to its Namespace, its CRD or its
// owner. It is still there when that one is asked, so it gives way in the order: but only to
// that one, and to what must precede that one. All else still waits until it is gone.

// leftObjects is what a job knows about the objects that it has left to others.
type leftObjects struct {
	// left gives, for each Namespace, CRD or owner, the objects that are left to it.
	left map[*item][]*item
	// preceding holds, for each of those, itself and the items that must pass before it.
	preceding map[*item]map[*item]bool
	// ordersInto gives the orders that an item waits for.
	ordersInto map[int32][]int32
	postponed  map[postponementKey]*postponement
}

type postponementKey struct {
	order  int32
	leftTo *item
}

// postponement holds back the later side of one order, until those of its first side that were left are gone.
type postponement struct {
	remaining int
	items     []*item
}

func (it *item) isLeft() bool { return it.LeftToNamespace || it.LeftTo != nil }

// leftTo returns what an item is left to, or nil.
func (r *run) leftTo(it *item) *item {
	switch {
	case it.LeftToNamespace:
		return r.namespaceOf(it.ref)
	case it.LeftTo != nil:
		return r.items[it.GetLeftTo()]
	}
	return nil
}

func (it *item) isContainer() bool {
	return it.ref.Kind == snapshot.Namespace || it.ref.Kind == snapshot.CRD
}

// crdOf returns the doomed CRD of an item's kind, or nil.
func (r *run) crdOf(it *item) *item {
	name := r.graph.GetCrds()[it.ref.Kind.String()]
	// A job that an earlier version planned has no such names.
	if t, _ := r.client.Catalog().Type(it.ref.Kind); t != nil {
		name = t.Plural()
	}
	crd := r.byRef[snapshot.Ref{Kind: snapshot.CRD, Name: name}]
	if !crd.doomed() {
		return nil
	}
	return crd
}

// containerOf returns the container that would take an item along, or nil.
// The CRD comes first, because no admission sees its cleanup.
func (r *run) containerOf(it *item) *item {
	for _, container := range []*item{r.crdOf(it), r.namespaceOf(it.ref)} {
		if container.present() && container.open() {
			return container
		}
	}
	return nil
}

// collected reports whether Kubernetes deletes an item once its doomed owners are gone.
func (r *run) collected(it *item) bool {
	orphans := func(owner int32) bool { return r.items[owner].Resource.GetOrphan() }
	outlives := tools.TraitsOf(it.ref.Kind).OutlivesManager
	return len(it.Owners) >= max(1, len(it.OwnerUids)) && !outlives && !slices.ContainsFunc(it.Owners, orphans)
}

// canLeave reports whether Kubernetes will delete an object anyway, and do no more than the job would.
func (r *run) canLeave(it *item) bool {
	// One that was asked early would have nothing left to ask in its own turn.
	askedEarly := it.waits > 0
	// Kubernetes would not orphan its kept dependents.
	return !askedEarly && !it.Resource.GetOrphan() && (r.collected(it) || r.containerOf(it) != nil)
}

// leave hands Kubernetes an object that RBAC or admission denies the caller.
func (r *run) leave(it *item, denial error) {
	it.denial, it.Denied, it.sent = denial, true, false
	other := r.takerOf(it, denial)
	if other != nil {
		r.leaveTo(it, other)
		return
	}
	it.Resource.Action = v1.Resource_AWAIT
	r.accept(it)
}

// takerOf returns the item that a denied one is to be left to, or nil if Kubernetes is already on its way to it.
func (r *run) takerOf(it *item, denial error) *item {
	container := r.containerOf(it)
	// The garbage collector has every right, but admission may deny it as it does the caller.
	byOwner := r.collected(it) && kube.Classify(denial) == kube.Forbidden
	if container != nil && !byOwner {
		if container.ref.Kind == snapshot.CRD && container.going() {
			return nil
		}
		return container
	}
	for _, index := range it.Owners {
		owner := r.items[index]
		switch {
		case owner.going():
		case r.leftTo(owner).present():
			return r.leftTo(owner)
		default:
			return owner
		}
	}
	return nil
}

// leaveTo has a denied object wait for another's deletion.
func (r *run) leaveTo(it, other *item) {
	r.rest(it)
	it.Resource.Action, it.Resource.StartTime, it.Resource.Deadline = v1.Resource_AWAIT, nil, nil
	if other == r.namespaceOf(it.ref) {
		it.LeftToNamespace = true
	} else {
		it.LeftTo = new(other.Resource.GetIndex())
	}
	r.left[other] = append(r.left[other], it)
	r.move(it, v1.Resource_PENDING, "it is left to "+other.ref.String()+": "+diagnose.Clip(plan.Anonymous(it.ref, it.denial)))
	r.advance(it)
}

// advanceLeft takes up what was left to an item, if that is gone.
func (r *run) advanceLeft(it *item) {
	if it.present() {
		return
	}
	left := r.left[it]
	delete(r.left, it)
	for _, other := range left {
		r.advance(other)
	}
}

// awaitLeft takes up an item once what it was left to is gone.
func (r *run) awaitLeft(it *item) {
	other := r.leftTo(it)
	if other == nil || other == r.namespaceOf(it.ref) || other == r.crdOf(it) {
		// A container goes only when it is empty.
		r.judge(it)
		return
	}
	it.LeftTo = nil
	r.touch(it)
	r.proceed(it)
}

// takeBack deletes after all what was left to an object that now stays.
func (r *run) takeBack(kept *item) {
	for _, it := range r.left[kept] {
		if !it.isLeft() || !it.open() {
			continue
		}
		it.Resource.Action, it.LeftToNamespace, it.LeftTo = v1.Resource_DELETE, false, nil
		r.touch(it)
		if snapshot.PutBack(it.ref) {
			it.Resource.Action = v1.Resource_NONE
			r.close(it, v1.Resource_KEPT, "it would be put back while its Namespace lives")
		}
		r.advance(it)
	}
}

// postponeFollowers runs as an item that is left gives way. It holds back the followers that need not go yet.
func (r *run) postponeFollowers(it *item) {
	other := r.leftTo(it)
	for _, order := range it.holds {
		key := postponementKey{order, other}
		p := r.postponed[key]
		if p == nil || p.remaining == 0 {
			p = r.postpone(order, r.itemsPreceding(other))
			r.postponed[key] = p
		}
		p.remaining++
		it.postponements = append(it.postponements, p)
	}
}

func (r *run) postpone(order int32, except map[*item]bool) *postponement {
	p := &postponement{}
	for _, index := range r.graph.GetOrder()[order].GetThen() {
		follower := r.items[index]
		if !except[follower] {
			follower.waits++
			p.items = append(p.items, follower)
		}
	}
	return p
}

// releaseFollowers runs once an item that gave way has succeeded.
func (r *run) releaseFollowers(it *item) {
	postponements := it.postponements
	it.postponements = nil
	for _, p := range postponements {
		p.remaining--
		if p.remaining > 0 {
			continue
		}
		for _, follower := range p.items {
			follower.waits--
			r.advance(follower)
		}
	}
}

// endStandoff runs when nothing is under way. Two containers may each wait for a follower that is
// postponed until the other is gone. It lets those followers go, and reports whether there were any.
func (r *run) endStandoff() (released bool) {
	var waiting []*postponement
	needed := map[*item]bool{}
	holders := sync.OnceValue(r.holders)
	for key, p := range r.postponed {
		if p.remaining > 0 && key.leftTo.open() && holders()[key.leftTo] == nil {
			waiting = append(waiting, p)
			maps.Copy(needed, r.itemsPreceding(key.leftTo))
		}
	}
	for _, p := range waiting {
		followers := p.items
		p.items = slices.DeleteFunc(slices.Clone(followers), func(follower *item) bool { return needed[follower] })
		for _, follower := range followers {
			if needed[follower] {
				released = true
				follower.waits--
				r.advance(follower)
			}
		}
	}
	return released
}

// itemsPreceding returns an item, and all that must pass before its turn.
func (r *run) itemsPreceding(it *item) map[*item]bool {
	if found := r.preceding[it]; found != nil {
		return found
	}
	orders := r.graph.GetOrder()
	if r.ordersInto == nil {
		r.ordersInto = map[int32][]int32{}
		for i, order := range orders {
			for _, then := range order.GetThen() {
				r.ordersInto[then] = append(r.ordersInto[then], int32(i))
			}
		}
	}
	followed := map[int32]bool{}
	earlier := walk(it, func(it *item) (firsts []*item) {
		for _, i := range r.ordersInto[it.Resource.GetIndex()] {
			if followed[i] {
				continue
			}
			followed[i] = true
			for _, first := range orders[i].GetFirst() {
				firsts = append(firsts, r.items[first])
			}
		}
		return firsts
	})
	found := map[*item]bool{it: true}
	for _, first := range earlier {
		found[first] = true
	}
	r.preceding[it] = found
	return found
}
