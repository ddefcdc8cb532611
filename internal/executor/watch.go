package executor

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// watchesPerKind is how many namespaces get a watch of their own before one on the whole cluster serves the rest.
	watchesPerKind = 16
	// Polls slow down for this many rounds. A scope with nothing awaited gets maxIdlePolls to win its watch back.
	pollBackoffs = 6
	maxIdlePolls = 8
)

// scopes are the collections that the job's objects are in.
type scopes struct {
	byKey map[snapshot.Scope]*scope
	all   []*scope
	// watches counts the open watches of each kind.
	watches map[schema.GroupKind]int
}

// scope is one kind in one namespace. Its objects share one watch, or one poll.
type scope struct {
	snapshot.Scope
	objects []*object
	// hadHooks is set once a hook of this kind has been deleted.
	hadHooks bool
	// version is where a watch can start, or "" until the scope has been listed again.
	version   string
	wasListed bool

	// wanted is set once anything in it needs watching.
	wanted, watching bool
	// An unwatchable scope is only polled.
	unwatchable, polling bool
	polls                int
	// servedBy is the same kind in the whole cluster, if its watch covers this scope. serves is the reverse.
	servedBy *scope
	serves   []*scope
}

func (sc *scope) isWatched() bool { return sc.watching || sc.servedBy != nil && sc.servedBy.watching }

func (sc *scope) hasAwaited() bool { return slices.ContainsFunc(sc.objects, (*object).isAwaited) }

// isAwaited reports whether an object has been asked, or is deleted by others, and is not yet gone.
// One whose DELETE has failed is watched, but not worth polling for.
func (o *object) isAwaited() bool {
	return o.remains() && (o.Accepted || o.action() == v1.Resource_AWAIT && !o.isIn(waiting, checking))
}

func (s *State) scopeOf(key snapshot.Scope) *scope {
	sc := s.scopes.byKey[key]
	if sc != nil {
		return sc
	}
	sc = &scope{Scope: key}
	s.scopes.byKey[key] = sc
	s.scopes.all = append(s.scopes.all, sc)
	// The whole cluster's scope must exist, so that its version is noted.
	s.scopeOf(snapshot.Scope{Kind: key.Kind})
	return sc
}

// watchForMarkers watches an object that something else will take along, since
// the precondition of its own DELETE would notice a new marker too late.
func (s *State) watchForMarkers(o *object) {
	o.scope.wanted = true
	s.startWatch(o.scope)
}

// watchUntilGone makes sure that the job sees the objects of a scope go.
func (s *State) watchUntilGone(sc *scope) {
	sc.wanted = true
	sc.polls = 0
	s.startWatch(sc)
	s.startPoll(sc)
}

func (s *State) startWatch(sc *scope) {
	if !sc.wanted || sc.isWatched() || sc.unwatchable || sc.version == "" {
		return
	}
	whole := s.scopes.byKey[snapshot.Scope{Kind: sc.Kind}]
	isCrowded := s.scopes.watches[sc.Kind] >= watchesPerKind && whole.version != "" && !whole.unwatchable
	if whole == sc || !whole.watching && !isCrowded {
		s.openWatch(sc)
		return
	}
	sc.servedBy = whole
	whole.serves = append(whole.serves, sc)
	if !whole.watching {
		s.openWatch(whole)
	}
}

func (s *State) openWatch(sc *scope) {
	s.scopes.watches[sc.Kind]++
	sc.watching = true
	s.send(&Watch{Scope: sc.Scope, Version: sc.version}, func(a Answer) { s.onWatchEnded(sc, a.Err) })
}

func (s *State) onWatchEnded(sc *scope, err error) {
	s.scopes.watches[sc.Kind]--
	sc.watching = false
	sc.unwatchable = errors.Is(err, kube.ErrUnwatchable)
	for _, each := range append(sc.serves, sc) {
		each.servedBy = nil
		each.version = ""
		s.startPoll(each)
	}
	sc.serves = nil
}

// startPoll lists a scope that has no watch, ever less often. A list that succeeds lets the watch start again.
func (s *State) startPoll(sc *scope) {
	if sc.polling || sc.isWatched() || s.stage >= stopping {
		return
	}
	if sc.unwatchable && !sc.hasAwaited() || !slices.ContainsFunc(sc.objects, (*object).remains) {
		return
	}
	sc.polling = true
	s.after(s.backoff(nil, min(sc.polls, pollBackoffs)), func() { s.poll(sc) })
}

func (s *State) poll(sc *scope) {
	read := s.reads.polls.upcoming()
	read.scopes[sc.Scope] = true
	for _, o := range where(sc.objects, (*object).isAwaited) {
		read.ifUnlisted = append(read.ifUnlisted, o.ref)
	}
	read.then(func(Answer) {
		sc.polling = false
		sc.polls++
		if sc.hasAwaited() || sc.polls < maxIdlePolls {
			s.startPoll(sc)
		}
	})
}
