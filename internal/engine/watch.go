package engine

import (
	"context"
	"errors"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

// scope is one kind in one namespace. Its objects share one watch, or one poll.
type scope struct {
	snapshot.Scope
	items []*item
	// hooks is set once a hook of this kind has been deleted.
	hooks bool
	// version is where a watch can start, or "" if the scope could not be listed.
	version string
	// listed says that it could be listed at some time.
	listed bool

	// wanted is set once anything in it needs watching.
	wanted, watching bool
	// unwatchable scopes are polled.
	unwatchable, polling bool
	polls                int
	// wide is the same kind in the whole cluster, if its watch serves this scope, and narrow are those that it serves.
	wide   *scope
	narrow []*scope
}

// watchesPerKind is how many namespaces get a watch of their own before one on the whole cluster serves the rest.
const watchesPerKind = 16

func (s *scope) watched() bool { return s.watching || s.wide != nil && s.wide.watching }

func (r *run) scope(key snapshot.Scope) *scope {
	s := r.scopes[key]
	if s == nil {
		s = &scope{Scope: key}
		if r.scopes[key] = s; key.Namespace != "" {
			r.scope(snapshot.Scope{Kind: key.Kind})
		}
	}
	return s
}

// guard watches an object that something else will take along, since its own
// DELETE's precondition would notice a new marker too late.
func (r *run) guard(it *item) {
	it.scope.wanted = true
	r.watch(it.scope)
}

// await makes sure that an object's going will be seen.
func (r *run) await(s *scope) {
	s.wanted, s.polls = true, 0
	if r.watch(s); !s.watched() {
		r.poll(s)
	}
}

func (r *run) watch(s *scope) {
	if !s.wanted || s.watched() || s.unwatchable || s.version == "" {
		return
	}
	if wide := r.scopes[snapshot.Scope{Kind: s.Kind}]; wide != s && (wide.watching || wide.version != "" && !wide.unwatchable && r.watches[s.Kind] >= watchesPerKind) {
		s.wide, wide.narrow = wide, append(wide.narrow, s)
		if !wide.watching {
			r.follow(wide)
		}
		return
	}
	r.follow(s)
}

func (r *run) follow(s *scope) {
	r.watches[s.Kind]++
	s.watching = true
	key, version := s.Scope, s.version
	r.spawn(func(ctx context.Context) func() {
		err := r.client.Watch(ctx, key, version, func(change kube.Change) {
			r.inbox <- func() {
				if change.Gone {
					r.seeGone(change.Object)
				} else {
					r.see(change.Object)
				}
			}
		})
		return func() {
			s.watching, s.version, s.unwatchable = false, "", errors.Is(err, kube.ErrUnwatchable)
			r.watches[s.Kind]--
			r.poll(s)
			for _, narrow := range s.narrow {
				narrow.wide, narrow.version = nil, ""
				r.poll(narrow)
			}
			s.narrow = nil
		}
	})
}

// poll reads a scope that has no watch, ever less often. A list that succeeds lets the watch start again.
func (r *run) poll(s *scope) {
	if s.polling || s.watched() || s.unwatchable && !slices.ContainsFunc(s.items, (*item).awaited) || !slices.ContainsFunc(s.items, (*item).present) {
		return
	}
	s.polling = true
	r.later(kube.Delay(nil, min(s.polls, 6)), func() {
		l := r.next(&r.polls)
		l.scopes[s.Scope] = true
		for _, it := range s.items {
			if it.awaited() {
				l.fallback = append(l.fallback, it.ref)
			}
		}
		l.then = append(l.then, func(*snapshot.Snapshot, error) {
			s.polling, s.polls = false, s.polls+1
			if slices.ContainsFunc(s.items, (*item).awaited) || !s.unwatchable && s.polls < 8 {
				r.poll(s)
			}
		})
	})
}

// awaited reports whether an object has been asked, or left to others, and is not yet gone.
// One that has failed is watched, but not worth polling for.
func (it *item) awaited() bool {
	return it.present() && (it.Accepted || it.state() != v1.Resource_PENDING && it.Resource.GetAction() == v1.Resource_AWAIT)
}

// watchNamespace runs beside the loop. Without the watch, polling is what is left.
func (r *run) watchNamespace(ctx context.Context, name string) {
	wait, err := r.client.WatchNamespace(ctx, name, func(o *snapshot.Object) { r.inbox <- func() { r.seeGone(o) } })
	if err == nil {
		r.running.Go(wait)
	}
}
