package executor

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/plan"
)

// Phase is how far an item has come. The store's proto file says what each one means.
type Phase = storev1.Step_Phase

const (
	waiting  = storev1.Step_WAITING
	checking = storev1.Step_CHECKING
	paused   = storev1.Step_PAUSED

	queued    = storev1.Step_QUEUED
	preparing = storev1.Step_PREPARING
	sending   = storev1.Step_SENDING
	awaited   = storev1.Step_AWAITED
	deciding  = storev1.Step_DECIDING
	forcing   = storev1.Step_FORCING

	creating    = storev1.Step_CREATING
	hookRunning = storev1.Step_RUNNING
	ran         = storev1.Step_RAN

	working = storev1.Step_WORKING
	done    = storev1.Step_DONE
	waived  = storev1.Step_WAIVED

	deleted    = storev1.Step_DELETED
	absent     = storev1.Step_ABSENT
	kept       = storev1.Step_KEPT
	timedOut   = storev1.Step_TIMED_OUT
	failed     = storev1.Step_FAILED
	unverified = storev1.Step_UNVERIFIED
	recreated  = storev1.Step_RECREATED
	skipped    = storev1.Step_SKIPPED
	heldBack   = storev1.Step_HELD_BACK
)

// transitions gives the phases that may follow each one. Any other is a bug, which fails the job.
type transitions map[Phase][]Phase

// orEnd adds the outcomes that an object can meet at any time before it has one.
func orEnd(next ...Phase) []Phase {
	return append(next, deleted, recreated, kept, failed, unverified, skipped, heldBack)
}

var objectTransitions = transitions{
	waiting:   orEnd(checking),
	checking:  orEnd(queued, deciding, waiting, timedOut),
	queued:    orEnd(preparing, sending, awaited, deciding, checking, paused, timedOut),
	preparing: orEnd(queued, deciding, paused),
	sending:   orEnd(awaited, queued, deciding, waiting, paused),
	awaited:   orEnd(deciding, paused),
	deciding:  orEnd(timedOut, forcing, awaited, waiting, paused),
	forcing:   orEnd(deciding, paused),
	paused:    orEnd(queued, deciding),

	// An object that did not go may yet go by itself, be replaced, or be marked to be kept.
	timedOut:   {deleted, recreated, kept, failed},
	unverified: {deleted, recreated, kept, failed},
	skipped:    {deleted, recreated, kept, failed},
	heldBack:   {deleted, recreated, kept, failed},
	// What admission denied gets another turn once something else has gone.
	failed: {deleted, recreated, kept, waiting},
	// A later read can take a success back.
	deleted:   {recreated, failed, unverified},
	recreated: {failed, unverified},
	kept:      {failed},
}

var preparationTransitions = transitions{
	waiting:  {checking, skipped, heldBack},
	checking: {working, done, waived, failed, heldBack, waiting},
	working:  {done, waived, failed, heldBack, paused},
	paused:   {working, skipped, heldBack},
	// An early DELETE follows its subject, which may get another turn, go or be kept after all.
	failed: {waiting, done},
}

var hookTransitions = transitions{
	waiting:     {creating, absent, skipped, heldBack},
	creating:    {hookRunning, failed, absent, skipped, heldBack},
	hookRunning: {ran, failed, timedOut, unverified, absent, skipped, heldBack},
	ran:         {deleted, kept, failed, unverified, absent, skipped, heldBack},
	// Its object goes with its Namespace, or is found again.
	kept:    {deleted},
	deleted: {failed, unverified},
}

// stateOf returns what the API shows of an object or hook in a phase.
func stateOf(phase Phase) v1.Resource_State {
	switch phase {
	case waiting, checking:
		return v1.Resource_PENDING
	case deleted:
		return v1.Resource_DELETED
	case absent:
		return v1.Resource_ABSENT
	case kept:
		return v1.Resource_KEPT
	case timedOut:
		return v1.Resource_TIMED_OUT
	case failed:
		return v1.Resource_FAILED
	case unverified:
		return v1.Resource_UNVERIFIED
	case recreated:
		return v1.Resource_RECREATED
	case skipped, heldBack:
		return v1.Resource_SKIPPED
	}
	return v1.Resource_DELETING
}

func (it *item) isIn(phases ...Phase) bool { return slices.Contains(phases, it.Phase) }

// isActive reports whether it is an item's turn. A hook runs in the turn of its preparation.
func (it *item) isActive() bool {
	return it.isIn(checking, queued, preparing, sending, awaited, deciding, forcing, working)
}

// isOpen reports whether an item has no outcome yet.
func (it *item) isOpen() bool {
	return it.isActive() || it.isIn(waiting, paused, creating, hookRunning, ran)
}

func (it *item) hasSucceeded() bool { return it.isIn(deleted, absent, kept, done, waived) }

func (it *item) hasFailed() bool { return !it.isOpen() && !it.hasSucceeded() }

// enter is the only way into a phase. If the API's state changes with it, that is stored and published.
func (s *State) enter(it *item, phase Phase) {
	_, isPreparation := it.self.(*preparation)
	if !isPreparation && stateOf(phase) != it.Resource.GetState() {
		s.report(it, phase, "")
		return
	}
	s.setPhase(it, phase)
}

// report is enter with a reason. It always stores the item, and publishes an object or hook.
func (s *State) report(it *item, phase Phase, reason string) {
	s.setPhase(it, phase)
	s.save(it)
	resource := it.Resource
	resource.Reason = reason
	if _, isPreparation := it.self.(*preparation); isPreparation {
		return
	}
	plan.Count(s.job.GetCounts(), resource.GetState(), -1)
	resource.State = stateOf(phase)
	plan.Count(s.job.GetCounts(), resource.GetState(), 1)
	resource.EndTime = nil
	if !it.isOpen() {
		resource.EndTime = timestamppb.New(s.now)
	}
	if it.hasSucceeded() || it.isIn(recreated, waiting, checking) {
		resource.Blockers = nil
	}
	s.noteProblem(it)
	s.publish(v1.Event_RESOURCE, it, "")
}

func (s *State) setPhase(it *item, phase Phase) {
	if phase != it.Phase && !slices.Contains(it.self.transitions()[it.Phase], phase) {
		panic(fmt.Sprintf("step %d, %s, cannot go from %s to %s", it.index(), it.ref, it.Phase, phase))
	}
	s.countByPhase(it, -1)
	it.Phase = phase
	it.epoch++
	s.countByPhase(it, 1)
	if phase != deleted {
		it.Proof = storev1.Step_PROOF_UNSPECIFIED
	}
}

// countByPhase keeps the numbers that would otherwise need a walk over all the items.
func (s *State) countByPhase(it *item, delta int) {
	if it.isActive() {
		s.order.active += delta
	}
	if it.isActive() && it.Straggler {
		s.verification.activeStragglers += delta
	}
	if it.isIn(preparing, sending) {
		s.laneOf(it.ref.Kind).busy += delta
	}
}

// pause ends an item's turn without an outcome.
func (s *State) pause(it *item) {
	if it.Phase == checking {
		s.enter(it, waiting)
	} else if it.isActive() {
		s.enter(it, paused)
	}
}
