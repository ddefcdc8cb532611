package executor

import (
	"fmt"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// containerCheck runs a Namespace's or CRD's refusals again, on a fresh list, just before its DELETE.
type containerCheck struct {
	container snapshot.Ref
	onPurpose bool
	spec      *v1.Spec
	job       string

	// These are the read's answers. blockers say why some kinds are unreadable, and how to mend that.
	isGone     bool
	unreadable []snapshot.Unreadable
	blockers   []*v1.Blocker
}

func (s *State) checkContainer(read *Read, container *object) *containerCheck {
	c := &containerCheck{container: container.ref, onPurpose: container.OnPurpose, spec: s.spec, job: s.job.GetId()}
	if container.ref.Kind == snapshot.Namespace {
		read.namespaces[container.ref.Name] = true
	}
	read.needsStorage = true
	read.query(c.query)
	read.then(func(a Answer) {
		if a.Err == nil && !c.isGone && len(c.unreadable) == 0 && container.canBeSkipped() {
			s.skipIfRefused(container, c, a.Snapshot)
		}
	})
	return c
}

func (c *containerCheck) query(snap *snapshot.Snapshot, now time.Time) {
	live, err := snap.Get(c.container)
	c.isGone = live == nil && err == nil
	c.unreadable = nil
	if c.isGone {
		return
	}
	c.unreadable = snap.UnreadableIn(c.container)
	c.blockers = diagnose.Unreadable(snap, diagnose.Context{Now: now, Job: c.job}, c.unreadable)
	// This pass only asks for the lists. The one that counts needs the job's state.
	nothingIsKept := func(*snapshot.Object) keep.Reason { return keep.Reason{} }
	c.refusals(snap, nothingIsKept, func(*snapshot.Object) bool { return true })
}

func (c *containerCheck) refusals(
	snap *snapshot.Snapshot, keptBy func(*snapshot.Object) keep.Reason, belongs func(*snapshot.Object) bool,
) []*v1.Refusal {
	findings := &finding.List{}
	container := &snapshot.Object{Type: &snapshot.Type{GroupKind: c.container.Kind}, Name: c.container.Name}
	check := plan.Containers{Snapshot: snap, Spec: c.spec, Findings: findings, Kept: keptBy, Belongs: belongs}
	check.Check(container, c.onPurpose)
	return findings.Refusals()
}

func (s *State) skipIfRefused(container *object, c *containerCheck, snap *snapshot.Snapshot) {
	policy := s.keepPolicy(snap)
	keptBy := func(live *snapshot.Object) keep.Reason {
		if !s.mustSurvive(live, policy) {
			return keep.Reason{}
		}
		return keep.Reason{Cause: keep.ByRule, Keeper: live}
	}
	refusals := c.refusals(snap, keptBy, s.belongsToJob)
	if len(refusals) == 0 {
		return
	}
	const maxNamed = 3
	first := refusals[0]
	var names []string
	for _, reference := range firstOf(first.GetObjects(), maxNamed) {
		names = append(names, snapshot.RefOf(reference).String())
	}
	reason := fmt.Sprintf("%s since planning: %s: %s", first.GetReason(), first.GetMessage(), strings.Join(names, ", "))
	s.skip(container, reason)
}

// mustSurvive reports whether an object must not die with its container.
func (s *State) mustSurvive(live *snapshot.Object, policy *keep.Policy) bool {
	o := s.byUID[live.UID]
	if o == nil || o.action() == v1.Resource_HOOK {
		return policy.Of(live).Keeps()
	}
	// The plan's own outcomes have no end time.
	keptSincePlanning := o.Phase == kept && o.Resource.GetEndTime() != nil
	return o.action() == v1.Resource_KEEP || o.isIn(skipped, heldBack) || keptSincePlanning
}

func (s *State) belongsToJob(live *snapshot.Object) bool {
	isPutBack := s.byRef[live.Ref()] != nil && s.namespaceOf(live.Ref()) != nil
	isHook := strings.HasPrefix(live.Annotations[manager.HookRunKey], s.record.GetUid())
	return s.byUID[live.UID] != nil || isPutBack || isHook || len(s.ownersToDelete(live)) > 0
}

// recheckContainersOf has an object's Namespace and CRD checked again before they go.
func (s *State) recheckContainersOf(o *object) {
	for _, container := range []*object{s.namespaceOf(o.ref), s.crdOf(o)} {
		if container == nil {
			continue
		}
		for _, above := range append(s.ancestors(container), container) {
			above.contents = check{}
		}
	}
}

// awaitReadable holds back a container, or the owner that would take it along, while one of its
// kinds cannot be read. That kind may hold a kept object, and Kubernetes could not empty it either.
func (s *State) awaitReadable(o *object, c *containerCheck) {
	if o.Phase == queued && !o.deletion.sent {
		o.resetClock()
		s.enter(o.item, checking)
	}
	waited := s.now.Sub(o.turn)
	remaining := o.Timeout.AsDuration() - waited
	switch {
	case o.hasEarlyTurn() && o.ref.Kind == snapshot.Namespace:
		// Marking it early only saves time. Its contents go on, and it waits for its own turn.
		s.pause(o.item)
		s.finish(o.early.item, waived, "")
	case remaining > 0:
		const shortest, longest = 100 * time.Millisecond, 4 * time.Second
		s.setBlockers(o.item, c.blockers)
		s.proceedAfter(min(max(waited/2, shortest), longest, remaining), o.item)
	default:
		o.Resource.Blockers = diagnose.ThenRetry(c.blockers, s.job.GetId())
		reason := fmt.Sprintf("it was never asked, because %s in %s cannot be read, and may hold what is to be kept: %s",
			c.unreadable[0].Name, c.container, diagnose.Reason(c.blockers))
		s.finish(o.item, timedOut, reason)
	}
}
