package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

// sight is what a job knows of how fresh its picture of the cluster is.
type sight struct {
	// Each sort of look has its own queue, so that a slow one delays only its like.
	checks, polls, verdicts, diagnoses looker

	// scanned is when each namespace's last scan began, and moment how long one counts as fresh.
	scanned          map[string]time.Time
	moment, scanTime time.Duration
	// watches counts the open watches of each kind.
	watches map[schema.GroupKind]int

	// unlooked says that something has been deleted since the last look.
	unlooked  bool
	deletedAt time.Time
	// straggledAt is when the last straggler was found, and sweptAt when the last look began.
	straggledAt, sweptAt time.Time
	// pausing is set between two last looks.
	sweeping, pausing bool
	// held wait for the stragglers to end.
	held []ticket
	// errands counts the tasks, other than active items, that the job must not end before.
	errands int
	// toRescue wait for one of the rescuers to be free.
	toRescue []*item
	rescuers int
}

// looker makes one look at a time. Questions that come meanwhile share the next.
type looker struct {
	current, next *look
}

// look is one reading of the cluster, for any number of items.
type look struct {
	namespaces map[string]bool
	scopes     map[snapshot.Scope]bool
	refs       []snapshot.Ref
	// fallback are read one by one if their scope cannot be listed.
	fallback []snapshot.Ref
	// think run beside the loop, and must touch nothing of the run's.
	think []func(*snapshot.Snapshot)
	then  []func(*snapshot.Snapshot, error)
	// floors, if set, let the API server's cache answer.
	floors map[snapshot.Scope]string
	began  time.Time
	// sweeps marks a last look.
	sweeps bool

	// subjects are to be explained. findings are their answers, which hold until outdated.
	subjects []diagnose.Subject
	findings []diagnose.Finding
	outdated time.Time
}

func (r *run) next(l *looker) *look {
	if l.next == nil {
		l.next = &look{namespaces: map[string]bool{}, scopes: map[snapshot.Scope]bool{}}
	}
	return l.next
}

func (r *run) startLooks() {
	const briefly = 3 * time.Second
	r.startLook(&r.checks, kube.Survey{})
	for _, l := range []*looker{&r.polls, &r.verdicts, &r.diagnoses} {
		r.startLook(l, kube.Survey{Lenient: true, Patience: briefly})
	}
}

func (r *run) startLook(from *looker, survey kube.Survey) {
	l := from.next
	if l == nil || from.current != nil {
		return
	}
	from.next, from.current, l.began = nil, l, time.Now()
	if l.floors != nil {
		survey.Floors = func(s snapshot.Scope) string { return l.floors[s] }
	}
	r.spawn(func(ctx context.Context) func() {
		s, found, err := r.read(ctx, l, survey)
		return func() {
			if from.current = nil; r.halted {
				return
			}
			if found != nil && !kube.SameCluster(r.job.GetCluster(), found) {
				r.lostCluster(found)
				return
			}
			if err == nil {
				r.takeIn(s, l)
			} else {
				r.outage = err
			}
			for _, then := range l.then {
				then(s, err)
			}
		}
	})
}

// read also checks which cluster answers, since in another one everything would look gone.
func (r *run) read(ctx context.Context, l *look, survey kube.Survey) (s *snapshot.Snapshot, found *v1.Cluster, err error) {
	var identifying sync.WaitGroup
	var identifyErr error
	identifying.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(survey.Patience, time.Minute))
		defer cancel()
		found, identifyErr = r.client.Identify(ctx)
	})
	if len(l.namespaces) > 0 {
		// A kind that is new may hold a dependent.
		_, err = r.client.Discover(ctx)
	} else if !r.client.Catalog().Complete() {
		// A kind that was missing may be back. If this fails, it stays unknown.
		_, _ = r.client.Discover(ctx)
	}
	if err == nil {
		s, err = r.client.Look(ctx, survey, l.ask)
	}
	if identifying.Wait(); err == nil && !survey.Lenient {
		err = identifyErr
	}
	return s, found, err
}

func (l *look) ask(s *snapshot.Snapshot) {
	for namespace := range l.namespaces {
		s.Scan(namespace)
	}
	unlisted := map[snapshot.Scope]bool{}
	for scope := range l.scopes {
		_, err := s.List(scope.Kind, scope.Namespace)
		unlisted[scope] = err != nil && !errors.Is(err, snapshot.ErrPending)
	}
	for _, ref := range l.fallback {
		if unlisted[ref.Scope()] {
			_, _ = s.Get(ref) // takeIn reads the answer.
		}
	}
	for _, ref := range l.refs {
		_, _ = s.Get(ref) // Likewise.
	}
	for _, think := range l.think {
		think(s)
	}
}

// remember notes what a snapshot listed, and when.
func (r *run) remember(s *snapshot.Snapshot, began time.Time) {
	began = latest(began, s.Began)
	for _, namespace := range s.Scans() {
		r.scanned[namespace] = latest(began, r.scanned[namespace])
	}
	if len(s.Scans()) > 0 {
		objects, lists := s.Size()
		r.scanTime = time.Since(began)
		r.moment = moment + time.Duration(objects)*momentPerObject + time.Duration(lists)*momentPerList
	}
	for _, scope := range r.scopes {
		if version, ok := s.Listed(scope.Scope); ok {
			scope.version, scope.listed = version, true
		}
	}
}

// takeIn updates the job from a snapshot.
func (r *run) takeIn(s *snapshot.Snapshot, l *look) {
	// A straggler's own dependents are recognised only once it has been.
	objects := s.All()
	for known := -1; known != len(r.items); {
		known = len(r.items)
		for _, o := range objects {
			r.checkNotGone(o, l)
			r.see(o)
		}
		objects = slices.DeleteFunc(objects, func(o *snapshot.Object) bool { return len(o.Owners) == 0 || r.byUID[o.UID] != nil })
	}
	r.remember(s, l.began)
	r.noteUnreadable(s)
	for _, scope := range r.scopes {
		version, listed := s.Listed(scope.Scope)
		t, err := s.Type(scope.Kind)
		kindIsGone := t == nil && err == nil
		if !listed && !kindIsGone {
			continue
		}
		for _, it := range scope.items {
			r.compare(s, it, version)
		}
		r.watch(scope)
	}
	for _, ref := range slices.Concat(l.refs, l.fallback) {
		if live, err := s.Get(ref); live == nil && err == nil && r.byRef[ref] != nil && r.byRef[ref].readyAt.Before(l.began) {
			r.gone(r.byRef[ref], true)
		}
	}
}

// checkNotGone fails an object that the job took to be gone, and that a later consistent read has found.
func (r *run) checkNotGone(o *snapshot.Object, l *look) {
	it := r.byUID[o.UID]
	if !it.doomed() || it.state() != v1.Resource_DELETED || l.floors != nil || !l.began.After(it.Resource.GetEndTime().AsTime()) {
		return
	}
	it.inferred = false
	r.returned++
	r.close(it, v1.Resource_FAILED, "the API server said that it was gone, but it is still there: retry the job")
}

// noteUnreadable adds the kinds that have broken since planning to those that the job could not inspect.
func (r *run) noteUnreadable(s *snapshot.Snapshot) {
	for _, namespace := range s.Scans() {
		for _, kind := range s.Unreadable(namespace) {
			named := slices.ContainsFunc(r.job.GetUninspected(), func(text string) bool {
				return strings.HasPrefix(text, kind.Name+" ")
			})
			if !named {
				r.job.Uninspected = append(r.job.Uninspected, kind.String())
			}
		}
	}
}

// compare holds an item against the list of its scope.
func (r *run) compare(s *snapshot.Snapshot, it *item, version string) {
	switch live := s.Peek(it.ref); {
	// A list that is older than the object says nothing about it.
	case live == nil && it.present() && !older(version, it.Version):
		r.gone(it, true)
	case live == nil || live.UID != it.Resource.GetUid():
	case len(live.Owners) > len(it.Owners) && !it.going():
		if reason := r.keptAbove(s, live); reason != "" {
			r.keep(it, v1.Resource_KEEP, reason)
		}
	}
}

// catchUp reads what a resumed job has missed, before anything gets a turn.
func (r *run) catchUp() {
	l := r.next(&r.checks)
	for key, scope := range r.scopes {
		for _, it := range scope.items {
			if it.present() {
				if l.scopes[key] = true; len(it.brought) > 0 {
					l.fallback = append(l.fallback, it.ref)
				}
			}
		}
	}
	r.errands++
	l.then = append(l.then, func(_ *snapshot.Snapshot, err error) {
		if err == nil {
			r.errands, r.catchingUp = r.errands-1, false
			r.startAll()
			return
		}
		r.later(time.Second, func() {
			if r.errands--; !r.expired {
				r.catchUp()
			}
		})
	})
}

// lostCluster ends a job whose cluster has been swapped for another.
func (r *run) lostCluster(found *v1.Cluster) {
	r.end = wrongCluster(r.job.GetCluster(), found)
	for _, it := range r.items {
		if it.inferred || it.state() == v1.Resource_RECREATED && it.doomed() {
			r.move(it, v1.Resource_UNVERIFIED, "it was looked for in another cluster")
		}
	}
}
