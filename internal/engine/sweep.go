package engine

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// quiet is how long no straggler must appear, once a controller is known to be making them.
	quiet = 750 * time.Millisecond
	// Within a moment of a scan, and at most this long, the last look covers only the
	// job's own kinds, in the API server's cache. The scan has just proven that
	// cache current, and a second consistent list so soon would wait 100 ms for it.
	brief = 500 * time.Millisecond
)

// quietAt is when a look can first show that stragglers have stopped coming.
func (r *run) quietAt() time.Time {
	if r.straggledAt.IsZero() {
		return time.Time{}
	}
	return r.straggledAt.Add(quiet)
}

func (r *run) untilSweep(err error) time.Duration {
	if err != nil {
		return time.Second
	}
	if r.sweptAt.Before(r.quietAt()) {
		return time.Until(r.quietAt())
	}
	return 0
}

// sweep makes the next check a last look: for stragglers, recreations, and kept objects that are gone.
func (r *run) sweep() *look {
	l := r.next(&r.checks)
	if l.sweeps {
		return l
	}
	shared := len(l.then)+len(l.namespaces) > 0
	l.sweeps, r.sweeping = true, true
	kept := slices.DeleteFunc(slices.Clone(r.items), func(it *item) bool {
		// What a live owner makes, such as the Pods of a kept workload, comes and goes as it always does.
		transient := len(it.Owners) == 0 && len(it.OwnerUids) > 0 &&
			(slices.Contains(snapshot.Workloads, it.ref.Kind) || strings.HasPrefix(it.Resource.GetReason(), "kept with "))
		return !it.isObject() || it.Resource.GetAction() != v1.Resource_KEEP || it.state() != v1.Resource_KEPT || transient
	})
	hasty := len(kept) == 0 && !shared && len(r.stragglers) == 0
	floors := map[snapshot.Scope]string{}
	for key, scope := range r.scopes {
		if (scope.hooks || slices.ContainsFunc(scope.items, (*item).doomed)) && !r.namespaceGone(key.Namespace) {
			floors[key] = scope.version
			hasty = hasty && !scope.hooks && time.Since(r.scannedAt(key.Namespace)) < min(r.moment, brief)
		}
	}
	for key := range floors {
		if hasty {
			l.scopes[key], l.floors = true, floors
		} else {
			l.namespaces[key.Namespace] = true
		}
	}
	for _, it := range kept {
		l.refs = append(l.refs, it.ref)
	}
	// What could not be listed can still be found recreated.
	for _, it := range r.items {
		if it.isObject() && it.doomed() && !it.scope.listed && !it.Dependent && !r.namespaceGone(it.ref.Namespace) {
			l.refs = append(l.refs, it.ref)
		}
	}
	l.then = append(l.then, func(s *snapshot.Snapshot, err error) {
		if r.sweeping = r.checks.next != nil && r.checks.next.sweeps; err != nil {
			return
		}
		r.sweptAt, r.unlooked = l.began, r.deletedAt.After(l.began) || r.errands > 0
		if l.floors != nil {
			r.confirmGone(s)
		}
		for _, it := range kept {
			if live, err := s.Get(it.ref); err == nil && (live == nil || live.UID != it.Resource.GetUid() || live.Terminating()) {
				r.move(it, v1.Resource_FAILED, "it was to be kept, but something has deleted it")
			}
		}
	})
	return l
}

// confirmGone reads directly the deleted objects that a cached list still shows. Mostly the cache is just behind.
func (r *run) confirmGone(cached *snapshot.Snapshot) {
	var refs []snapshot.Ref
	for _, o := range cached.All() {
		if it := r.byUID[o.UID]; it.doomed() && it.state() == v1.Resource_DELETED {
			refs = append(refs, it.ref)
		}
	}
	if len(refs) == 0 {
		return
	}
	l := r.next(&r.checks)
	l.refs = append(l.refs, refs...)
	r.errands++
	l.then = append(l.then, func(_ *snapshot.Snapshot, err error) {
		r.errands--
		r.unlooked = r.unlooked || err != nil
	})
}

func (r *run) namespaceGone(name string) bool {
	namespace := r.namespaceOf(snapshot.Ref{Namespace: name})
	return namespace != nil && !namespace.present()
}

// failureBefore returns a failed item that precedes one whose turn has come:
// a straggler, or an object that went and came back.
func (r *run) failureBefore(it *item) *item {
	for _, straggler := range r.stragglers {
		if !succeeded(straggler.state()) && !straggler.open() {
			return straggler
		}
	}
	if r.returned == 0 {
		return nil
	}
	return r.holders()[it]
}

// holders gives, for each item that follows a failed one, the first such failure.
func (r *run) holders() map[*item]*item {
	holders, done := map[*item]*item{}, map[int32]bool{}
	var queue []*item
	for _, it := range r.items {
		if !it.open() && !succeeded(it.state()) {
			queue = append(queue, it)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		it := queue[0]
		cause := cmp.Or(holders[it], it)
		hold := func(next *item) {
			if holders[next] == nil {
				holders[next], queue = cause, append(queue, next)
			}
		}
		for _, i := range it.holds {
			if !done[i] {
				done[i] = true
				for _, index := range r.graph.GetOrder()[i].GetThen() {
					hold(r.items[index])
				}
			}
		}
		for _, dependent := range it.dependents {
			if dependent.Straggler {
				hold(dependent)
			}
		}
		for _, left := range r.left[it] {
			hold(left)
		}
	}
	return holders
}
