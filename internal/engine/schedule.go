package engine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
)

const (
	// laneWidth keeps the cluster's limiter fed while answers are being handled.
	laneWidth = kube.MaxInFlight + kube.MaxInFlight/4
	// Intents are stored this many at a time, ahead of the DELETEs, so that no
	// request waits for the disk.
	intentBatch = 256
)

// schedule knows whose turn it is.
type schedule struct {
	// remaining counts, for each order, those of its first that have not passed.
	remaining []int
	// active counts the items between their turn and their outcome.
	active int
	lanes  map[schema.GroupKind]*lane
	// laneOrder is the order in which lanes are served.
	laneOrder  []*lane
	stragglers []*item
	// owed is the first item that might still need a request.
	owed int
	// deletions counts the objects seen to go.
	deletions int
	// expired is set at the job's deadline, and halted when the loop ends. Nothing starts after either.
	expired, halted bool
	// catchingUp is set while a resumed job reads what it has missed. Nothing starts yet.
	catchingUp bool
}

// lane is one kind's queue, so that a kind whose webhook hangs delays no other.
type lane struct {
	// turns wait for their intent to be stored, and stored for a request to be free.
	turns, stored     []ticket
	storing, inFlight int
}

// ticket stands for an item until the item's next attempt or outcome.
type ticket struct {
	*item
	attempt int32
}

func (it *item) ticket() ticket { return ticket{it, it.attempt} }

func (t ticket) valid() bool { return t.attempt == t.item.attempt }

// startAll gives a turn to everything that nothing holds. After a restart it
// also works out again what has passed.
func (r *run) startAll() {
	for _, it := range r.items {
		if it.scope != nil && it.present() && (len(it.Owners) > 0 || len(it.brought) > 0) {
			r.guard(it)
		}
	}
	for _, s := range r.scopes {
		r.watch(s)
	}
	// Owners first: theirs are the longest chains.
	for _, owners := range []bool{true, false} {
		for _, it := range r.items {
			if (len(it.dependents) > 0) == owners {
				r.advance(it)
			}
		}
	}
	for _, it := range r.items {
		switch {
		case it.Resource.GetAction() == v1.Resource_KEEP && it.isObject():
			r.rescue(it)
		case !it.open() && it.present() && it.isObject() && it.sent:
			r.await(it.scope)
		}
	}
}

// advance starts an item, or lets it pass, if nothing holds it any more. An
// object that vanishes before its turn still passes only in its turn, so that
// the order around it holds.
func (r *run) advance(it *item) {
	if it.waits > 0 || r.halted || r.catchingUp {
		return
	}
	switch {
	case succeeded(it.state()) && it.passed:
		r.releaseFollowers(it)
		// If it was itself left to another, it passed before it was gone.
		r.advanceLeft(it)
	case succeeded(it.state()):
		r.pass(it)
	case it.open() && !it.passed && r.leftTo(it).present():
		r.postponeFollowers(it)
		r.pass(it)
	}
	if it.active || !it.open() || r.expired || it.Task == storev1.Step_TASK_UNSPECIFIED && !it.isObject() {
		return
	}
	if it.Straggler && slices.ContainsFunc(it.Owners, func(owner int32) bool { return !r.items[owner].passed }) {
		return
	}
	if r.leftTo(it).present() {
		return
	}
	r.activate(it)
	r.proceed(it)
}

func (r *run) activate(it *item) {
	if !it.active {
		it.active, it.readyAt = true, time.Now()
		r.active++
	}
}

func (r *run) pass(it *item) {
	it.passed = true
	for _, i := range it.holds {
		if r.remaining[i]--; r.remaining[i] > 0 {
			continue
		}
		for _, index := range r.graph.GetOrder()[i].GetThen() {
			next := r.items[index]
			next.waits--
			r.advance(next)
		}
	}
	for _, dependent := range it.dependents {
		if dependent.Straggler {
			r.advance(dependent)
		}
	}
	r.advanceLeft(it)
}

// proceed takes an active item its next step toward a DELETE.
func (r *run) proceed(it *item) {
	switch {
	case r.expired:
	case it.isLeft():
		r.awaitLeft(it)
	case !r.checked(it):
	case it.Task != storev1.Step_TASK_UNSPECIFIED:
		r.prepare(it)
	default:
		l := r.lanes[it.ref.Kind]
		if l == nil {
			l = &lane{}
			r.lanes[it.ref.Kind], r.laneOrder = l, append(r.laneOrder, l)
		}
		l.turns = append(l.turns, it.ticket())
	}
}

// dispatch stores intents, and sends the DELETEs whose intents are stored.
func (r *run) dispatch() {
	for again := true; again && !r.expired; {
		again = false
		for _, l := range r.laneOrder {
			for len(l.stored) > 0 && l.inFlight < laneWidth {
				t := l.stored[0]
				if l.stored, again = l.stored[1:], true; t.valid() && r.checked(t.item) {
					r.ask(l, t.item)
				}
			}
			if len(l.turns) > 0 && len(l.stored)+l.storing < intentBatch/2 {
				r.intend(l)
				again = true
			}
		}
	}
}

func (r *run) intend(l *lane) {
	var batch []ticket
	for ; len(l.turns) > 0 && len(batch) < intentBatch; l.turns = l.turns[1:] {
		switch t := l.turns[0]; {
		case !t.valid():
		case t.state() == v1.Resource_DELETING && t.Resource.GetDeadline() != nil && !t.dirty:
			l.stored = append(l.stored, t)
		default:
			if t.Resource.GetDeadline() == nil {
				r.startClock(t.item, time.Now())
			}
			if batch = append(batch, t); t.state() != v1.Resource_DELETING {
				r.move(t.item, v1.Resource_DELETING, "")
			}
		}
	}
	if l.storing += len(batch); len(batch) > 0 {
		r.durably(func() {
			l.storing -= len(batch)
			l.stored = append(l.stored, batch...)
		})
	}
}

// noteAllAsked announces the moment from which Kubernetes can finish alone.
func (r *run) noteAllAsked() {
	if r.catchingUp || r.errands > 0 {
		return
	}
	for _, l := range r.laneOrder {
		if len(l.turns)+len(l.stored)+l.storing+l.inFlight > 0 {
			return
		}
	}
	for r.owed < len(r.items) && !r.owes(r.items[r.owed]) {
		r.owed++
	}
	if r.owed == len(r.items) && !r.job.GetAllAsked() {
		r.job.AllAsked = true
		r.announce()
	}
}

func (r *run) owes(it *item) bool {
	switch {
	case succeeded(it.state()):
		return false
	case !it.isObject(), !it.open(), len(it.PruningFinalizers) > 0, len(it.RemoveFinalizers) > 0 && len(it.Owners) == 0:
		return true
	case it.Accepted, it.Resource.GetAction() == v1.Resource_AWAIT:
		return false
	}
	return !r.collected(it)
}
