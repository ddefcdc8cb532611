package engine

import (
	"slices"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// containerCheck is what a fresh list could not show of a Namespace's or CRD's contents.
type containerCheck struct {
	container  snapshot.Ref
	unreadable []snapshot.Unreadable
	// blockers say why, and how to mend it.
	blockers []*v1.Blocker
}

// checkContainer runs a Namespace's or CRD's refusals again, on a fresh list. The result is filled in by the look.
func (r *run) checkContainer(l *look, it *item) *containerCheck {
	ref, onPurpose, job := it.ref, it.OnPurpose, r.job.GetId()
	result := &containerCheck{container: ref}
	check := func(s *snapshot.Snapshot, kept func(*snapshot.Object) (plan.Keep, bool), belongs func(*snapshot.Object) bool) []*v1.Refusal {
		findings := &finding.List{}
		container := &snapshot.Object{Type: &snapshot.Type{GroupKind: ref.Kind}, Name: ref.Name}
		plan.Containers{Snapshot: s, Spec: r.request.GetSpec(), Findings: findings, Kept: kept, Belongs: belongs}.Check(container, onPurpose)
		return findings.Refusals()
	}
	if ref.Kind == snapshot.Namespace {
		l.namespaces[ref.Name] = true
	}
	var gone bool
	l.think = append(l.think, func(s *snapshot.Snapshot) {
		// A container that has gone meanwhile has nothing left to check.
		live, err := s.Get(ref)
		gone = live == nil && err == nil
		result.unreadable = nil
		if gone {
			return
		}
		result.unreadable = s.UnreadableIn(ref)
		result.blockers = diagnose.Unreadable(s, diagnose.Context{Now: time.Now(), Job: job}, result.unreadable)
		// This pass only makes the reads. The one that counts needs the loop's state.
		check(s, func(*snapshot.Object) (plan.Keep, bool) { return plan.Keep{}, false }, func(*snapshot.Object) bool { return true })
	})
	l.then = append(l.then, func(s *snapshot.Snapshot, err error) {
		if err != nil || gone || len(result.unreadable) > 0 || !it.open() || it.going() {
			return
		}
		refusals := check(s, func(o *snapshot.Object) (plan.Keep, bool) { return plan.Keep{Keeper: o}, r.kept(s, o) }, r.belongs)
		if len(refusals) == 0 {
			return
		}
		first := refusals[0]
		var names []string
		for _, o := range first.GetObjects()[:min(3, len(first.GetObjects()))] {
			names = append(names, snapshot.RefOf(o).String())
		}
		r.skip(it, first.GetReason().String()+" since planning: "+first.GetMessage()+": "+strings.Join(names, ", "))
	})
	return result
}

// awaitReadable holds back a container, or the owner that would take it along, while one of its
// kinds cannot be read. That kind may hold a kept object, and Kubernetes could not empty it either.
func (r *run) awaitReadable(it *item, check *containerCheck) {
	if it.state() == v1.Resource_DELETING && !it.sent {
		it.Resource.StartTime, it.Resource.Deadline = nil, nil
		r.move(it, v1.Resource_PENDING, "")
	}
	waited := time.Since(it.readyAt)
	remaining := it.Timeout.AsDuration() - waited
	switch {
	case it.waits > 0 && it.ref.Kind == snapshot.Namespace:
		// Marking it early only saves time. Its contents go on, and it waits for its own turn.
		r.rest(it)
		r.close(it.begin, v1.Resource_ABSENT, "")
	case remaining > 0:
		const shortest, longest = 100 * time.Millisecond, 4 * time.Second
		r.block(it, check.blockers)
		r.set(it, min(max(waited/2, shortest), longest, remaining), r.proceed)
	default:
		it.Resource.Blockers = diagnose.ThenRetry(check.blockers, r.job.GetId())
		reason := "it was never asked, because " + check.unreadable[0].Name + " in " + check.container.String() +
			" cannot be read, and may hold what is to be kept: " + diagnose.Reason(check.blockers)
		r.close(it, v1.Resource_TIMED_OUT, reason)
	}
}

// kept reports whether an object must not die with its container.
func (r *run) kept(s *snapshot.Snapshot, o *snapshot.Object) bool {
	if it := r.byUID[o.UID]; it != nil && it.isObject() {
		sparedSince := it.state() == v1.Resource_SKIPPED || it.state() == v1.Resource_KEPT && it.Resource.GetEndTime() != nil
		return it.Resource.GetAction() == v1.Resource_KEEP || sparedSince
	}
	// What is put back comes with the markers that its namesake was deleted in spite of.
	var ignored []string
	if namesake := r.byRef[o.Ref()]; namesake != nil {
		ignored = namesake.IgnoredMarkers
	}
	return !o.Terminating() && (plan.Keeps(r.rules, o, ignored) != "" || r.keptAbove(s, o) != "")
}

func (r *run) belongs(o *snapshot.Object) bool {
	recreated := r.byRef[o.Ref()] != nil && r.namespaceOf(o.Ref()) != nil
	return r.byUID[o.UID] != nil || recreated || strings.HasPrefix(o.Annotations[manager.HookRunKey], r.record.GetUid()) ||
		slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool { return r.byUID[owner.UID].doomed() })
}
