package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/object"
)

const (
	// An object is stuck, and worth explaining, once it has been asked this long ago.
	stuckAfter = 1500 * time.Millisecond
	// Diagnoses are at least this far apart, and further while they change nothing.
	diagnosesApart   = 2 * time.Second
	diagnosesApartAt = 30 * time.Second
	mostProblems     = 10
	// mostWatched bounds the watches that wait for a diagnosis to go out of date.
	mostWatched = 40
)

// trouble is what a job knows about its stuck and failed objects.
type trouble struct {
	// asked are the objects whose clocks are running.
	asked map[*item]bool
	// troubled are the objects that the job's problems are made from.
	troubled      map[*item]bool
	problemsStale bool
	recreations   int

	// diagnosing is set while a diagnosis is due or under way.
	diagnosing, askedSince bool
	// idleDiagnoses counts those in a row that changed nothing.
	idleDiagnoses int
	stopWaiting   context.CancelFunc
}

func (r *run) noteTrouble(it *item) {
	now := !succeeded(it.state()) && (!it.open() || len(it.Resource.GetBlockers()) > 0)
	if now {
		r.troubled[it] = true
	} else if r.troubled[it] {
		delete(r.troubled, it)
	} else {
		return
	}
	r.problemsStale = true
}

func (r *run) refreshProblems() {
	if !r.problemsStale {
		return
	}
	resources := make([]*v1.Resource, 0, len(r.troubled))
	for it := range r.troubled {
		resources = append(resources, it.Resource)
	}
	r.job.Problems, r.problemsStale = group(resources, mostProblems), false
}

// group returns one resource for each distinct problem, causes before consequences.
func group(resources []*v1.Resource, most int) []*v1.Resource {
	type problem struct {
		state  v1.Resource_State
		reason string
	}
	first, counts := map[problem]*v1.Resource{}, map[problem]int32{}
	for _, resource := range resources {
		p := problem{resource.GetState(), resource.GetReason()}
		if counts[p]++; first[p] == nil || resource.GetIndex() < first[p].GetIndex() {
			first[p] = resource
		}
	}
	rank := func(p problem) int {
		if p.state == v1.Resource_SKIPPED && strings.HasPrefix(p.reason, "held back") {
			return 1
		}
		return 0
	}
	problems := slices.SortedFunc(maps.Keys(first), func(a, b problem) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(first[a].GetIndex(), first[b].GetIndex()))
	})
	var grouped []*v1.Resource
	for _, p := range problems[:min(len(problems), most)] {
		resource := proto.CloneOf(first[p])
		resource.Similar, grouped = counts[p]-1, append(grouped, resource)
	}
	return grouped
}

// explain has a look read an object and find its blockers.
func (r *run) explain(l *look, it *item, final bool, then func(diagnose.Finding)) {
	if l.subjects == nil {
		job := r.job.GetId()
		l.think = append(l.think, func(s *object.Snapshot) {
			l.findings, l.outdated = diagnose.Explain(s, diagnose.Context{Now: time.Now(), Job: job}, l.subjects)
		})
	}
	i := len(l.subjects)
	l.refs = append(l.refs, it.ref)
	l.subjects = append(l.subjects, diagnose.Subject{Ref: it.ref, Err: it.err, Final: final, Awaited: it.Resource.GetAction() == v1.Resource_AWAIT})
	l.then = append(l.then, func(_ *object.Snapshot, err error) {
		if err != nil {
			then(diagnose.Finding{Err: err})
		} else {
			then(l.findings[i])
		}
	})
}

// diagnoseSoon makes sure that an object which was just asked is explained if it stays.
func (r *run) diagnoseSoon() {
	r.askedSince, r.idleDiagnoses = true, 0
	r.diagnoseIn(diagnosesApart)
}

func (r *run) diagnoseIn(d time.Duration) {
	if r.diagnosing {
		return
	}
	if r.diagnosing = true; r.stopWaiting != nil {
		r.stopWaiting()
	}
	r.later(d, r.diagnose)
}

func (r *run) diagnose() {
	var l *look
	r.askedSince = false
	for it := range r.asked {
		if time.Since(it.Resource.GetStartTime().AsTime()) < stuckAfter || !it.sent && !it.awaited() {
			r.askedSince = true
			continue
		}
		l = r.next(&r.diagnoses)
		t := it.ticket()
		r.explain(l, it, false, func(found diagnose.Finding) {
			same := slices.EqualFunc(found.Blockers, it.Resource.GetBlockers(), func(a, b *v1.Blocker) bool { return proto.Equal(a, b) })
			if !t.valid() || same || len(found.Blockers) == 0 {
				return
			}
			it.Resource.Blockers, it.Resource.Reason, r.idleDiagnoses = found.Blockers, diagnose.Reason(found.Blockers), 0
			r.touch(it)
			r.noteTrouble(it)
			r.emit(v1.Event_BLOCKED, it, "")
		})
	}
	if l == nil {
		if r.diagnosing = false; r.askedSince {
			r.diagnoseIn(diagnosesApart)
		}
		return
	}
	l.then = append(l.then, func(s *object.Snapshot, err error) { r.diagnosed(l, s, err) })
}

// diagnosed waits for a reason to look again. Objects that only wait cost no requests.
func (r *run) diagnosed(l *look, s *object.Snapshot, err error) {
	pause := max(min(diagnosesApart<<min(r.idleDiagnoses, 8)/2, diagnosesApartAt), 4*time.Since(l.began))
	r.diagnosing, r.idleDiagnoses = false, r.idleDiagnoses+1
	retrying := slices.ContainsFunc(l.subjects, func(s diagnose.Subject) bool { return s.Err != nil })
	if r.askedSince || retrying || err != nil {
		r.diagnoseIn(max(pause, diagnosesApart))
		return
	}
	sources := s.Sources()
	if len(sources) > mostWatched {
		maps.DeleteFunc(sources, func(scope object.Scope, _ string) bool { return len(s.Known(scope.Kind, scope.Namespace)) == 0 })
	}
	// Leases and the like change all the time, and explain nothing.
	maps.DeleteFunc(sources, func(scope object.Scope, _ string) bool { return scope.Kind == object.Lease })
	until := r.job.GetDeadline().AsTime()
	if !l.outdated.IsZero() {
		until = l.outdated
	}
	if len(sources) > 4*mostWatched {
		sources, until = nil, time.Now().Add(diagnosesApartAt)
	}
	ctx, stop := context.WithDeadline(r.tasks, until)
	r.stopWaiting = stop
	r.spawn(func(context.Context) func() {
		defer stop()
		r.client.AwaitChange(ctx, sources)
		return func() {
			if len(r.asked) > 0 {
				r.diagnoseIn(pause)
			}
		}
	})
}
