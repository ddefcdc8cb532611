package executor

import (
	"strings"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Upgrade gives a stored step what the first release did not store. Its phase follows from its resource's state.
func Upgrade(step *storev1.Step) {
	resource := step.GetResource()
	if step.GetTask() != storev1.Step_TASK_UNSPECIFIED {
		// That release kept a preparation's progress in the state, which is now always PENDING.
		if step.GetPhase() == storev1.Step_PHASE_UNSPECIFIED || resource.GetState() != v1.Resource_PENDING {
			step.Phase = preparationPhaseFor(resource.GetState())
			resource.State = v1.Resource_PENDING
		}
		return
	}
	// In a rolling upgrade, a replica of that release may change the state and leave the phase.
	// It may also take a running hook further, which does not show in the state.
	isRunningHook := resource.GetAction() == v1.Resource_HOOK && resource.GetState() == v1.Resource_DELETING
	hasPhase := step.GetPhase() != storev1.Step_PHASE_UNSPECIFIED
	if hasPhase && stateOf(step.GetPhase()) == resource.GetState() && !isRunningHook {
		return
	}
	step.Phase = phaseFor(step)
	// Only the reason recorded these two.
	step.KeptWithAncestor = strings.HasPrefix(resource.GetReason(), "kept with ")
	if step.GetPhase() == skipped && strings.HasPrefix(resource.GetReason(), "held back") {
		step.Phase = heldBack
	}
}

// phaseFor returns the phase of an object or hook that has only a state. The planner's steps are so too.
func phaseFor(step *storev1.Step) Phase {
	resource := step.GetResource()
	for _, phase := range []Phase{waiting, deleted, absent, kept, timedOut, failed, unverified, recreated, skipped} {
		if stateOf(phase) == resource.GetState() {
			return phase
		}
	}
	switch {
	case resource.GetAction() != v1.Resource_HOOK:
		return paused
	case step.GetAccepted():
		return ran
	case resource.GetUid() != "":
		return hookRunning
	}
	return creating
}

func preparationPhaseFor(state v1.Resource_State) Phase {
	switch state {
	case v1.Resource_PENDING:
		return waiting
	case v1.Resource_DELETING:
		return paused
	case v1.Resource_DELETED:
		return done
	case v1.Resource_ABSENT, v1.Resource_KEPT:
		return waived
	case v1.Resource_SKIPPED:
		return skipped
	}
	return failed
}
