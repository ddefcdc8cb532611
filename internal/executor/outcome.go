package executor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// afterForce is how long an object gets once its named finalizers are gone.
const afterForce = 5 * time.Second

// decide reads an object directly, and gives it its outcome. No outcome rests on a watch's silence.
func (s *State) decide(o *object) {
	s.enter(o.item, deciding)
	t := o.phaseToken()
	s.reads.outcomes.upcoming().explain(s.subjectFor(o.item, true), func(found diagnose.Finding) {
		if t.isCurrent() {
			s.onDecidingRead(o, found)
		}
	})
}

func (s *State) onDecidingRead(o *object, found diagnose.Finding) {
	o.Resource.Blockers = found.Blockers
	s.correctForced(o, found.Object)
	s.decideOutcome(o, found)
	if o.remains() && !o.isOpen() {
		// It may yet go, and let what follows it proceed.
		s.watchUntilGone(o.scope)
	}
}

func (s *State) decideOutcome(o *object, found diagnose.Finding) {
	live := found.Object
	outlivedNamespace := o.LeftToNamespace && s.isNamespaceGone(o.ref.Namespace)
	switch {
	case found.Err == nil && (live == nil || live.UID != o.uid()):
		s.markGone(o, storev1.Step_BY_NOT_FOUND)
	case found.Err != nil && outlivedNamespace && !kube.NeedsRepair(found.Err):
		// The caller's rights went with the Namespace, which Kubernetes removes only once it is empty.
		s.markGone(o, storev1.Step_BY_NAMESPACE)
	case o.wasRefused() && !o.terminating:
		s.finish(o.item, failed, diagnose.Clip(plan.Anonymous(o.ref, o.deletion.err)))
	case o.wasRefused() && o.deletion.prepared && s.stage == running:
		// Somebody else has deleted it.
		s.await(o)
	case found.Err != nil:
		s.finish(o.item, unverified, plan.Unreadable(o.ref, found.Err))
	case outlivedNamespace:
		s.finish(o.item, failed, "its Namespace is gone but it is not: somebody removed the Namespace's finalizer")
	case errors.As(o.deletion.err, &unreadError{}) && !kube.Retryable(o.deletion.err) && !live.Terminating():
		reason := "it changed just before its DELETE, and could not be checked again: "
		s.finish(o.item, failed, diagnose.Clip(reason+plan.Anonymous(o.ref, o.deletion.err)))
	case o.deletion.denial != nil && !o.isLeft() && !live.Terminating() && s.stage == running && s.containerOf(o) != nil:
		// The garbage collector has not got past admission, but the container's own cleanup may.
		s.leaveTo(o, s.containerOf(o))
	case len(s.finalizersToForce(o, live)) > 0:
		s.force(o, s.finalizersToForce(o, live))
	default:
		s.finish(o.item, timedOut, "still there "+s.howLong(o)+": "+diagnose.Reason(found.Blockers))
	}
}

// wasRefused reports whether the last request for an object failed for good.
func (o *object) wasRefused() bool {
	err := o.deletion.err
	if err == nil || o.Accepted || errors.As(err, &unreadError{}) {
		return false
	}
	return !kube.Retryable(err) && kube.Classify(err) != kube.Conflict
}

func (s *State) howLong(o *object) string {
	switch {
	case o.isOverdue(s.now):
		return "after " + o.Timeout.AsDuration().String()
	case s.stage == outOfTime:
		return "at the job's deadline"
	}
	return "at the job's end"
}

// finalizersToForce returns the finalizers that a rule names, once the object has had all its time.
func (s *State) finalizersToForce(o *object, live *snapshot.Object) []string {
	if !live.Terminating() || !o.isOverdue(s.now) || o.deletion.forced || s.stage != running {
		return nil
	}
	return where(live.Finalizers, func(name string) bool { return slices.Contains(o.RemoveFinalizers, name) })
}

// force records that finalizers are removed before it removes them.
func (s *State) force(o *object, names []string) {
	s.enter(o.item, forcing)
	o.deletion.forced = true
	s.setForced(o, slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.Resource.GetForcedFinalizers(), names)))))
	message := fmt.Sprintf("removing %s from %s, as %s asked", strings.Join(names, ", "), o.ref, s.job.GetCreator())
	s.publish(v1.Event_FORCED, o.item, message)
	s.afterCommit(laterIfCurrent(o, func(o *object) {
		s.send(&ForceFinalizers{Ref: o.ref, UID: o.uid(), Names: names}, ifCurrent(o, s.onForced))
	}))
}

func (s *State) onForced(o *object, a Answer) {
	o.deletion.err = a.Err
	if a.Err != nil {
		s.decide(o)
		return
	}
	s.after(min(afterForce, o.Timeout.AsDuration()), laterIfCurrent(o, s.decide))
}

// correctForced takes back the record of a removal that failed, once a read shows that it had no effect.
func (s *State) correctForced(o *object, live *snapshot.Object) {
	if o.deletion.forced && o.deletion.err != nil && live != nil && live.UID == o.uid() {
		s.setForced(o, where(o.Resource.GetForcedFinalizers(), func(name string) bool { return !live.Has(name) }))
	}
}

func (s *State) setForced(o *object, names []string) {
	if len(o.Resource.GetForcedFinalizers()) > 0 {
		s.job.Counts.Forced--
	}
	if len(names) > 0 {
		s.job.Counts.Forced++
	}
	o.Resource.ForcedFinalizers = names
	s.save(o.item)
}

// failBeforeTurn fails an object because of an error on its behalf, and explains that error.
func (s *State) failBeforeTurn(o *object, reason string, err error) {
	s.finish(o.item, failed, reason)
	s.pendingTasks++
	subject := diagnose.Subject{Ref: o.ref, Err: err, Final: true, Awaited: o.action() == v1.Resource_AWAIT}
	s.reads.outcomes.upcoming().explain(subject, func(found diagnose.Finding) {
		s.pendingTasks--
		if o.Phase == failed {
			o.Resource.Blockers = found.Blockers
			s.save(o.item)
			s.noteProblem(o.item)
		}
	})
}
