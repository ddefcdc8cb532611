package executor

import (
	"slices"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
)

const maxProblems = 10

// problems are the stuck and failed items that the Job's own list is made from.
type problems struct {
	// of holds each one's problem, or nil if it has changed since that was worked out.
	of      map[*item]*diagnose.Problem
	isStale bool
}

func (s *State) noteProblem(it *item) {
	_, had := s.problems.of[it]
	has := it.hasFailed() || it.isOpen() && len(it.Resource.GetBlockers()) > 0
	s.problems.isStale = s.problems.isStale || had || has
	delete(s.problems.of, it)
	if has {
		s.problems.of[it] = nil
	}
}

func (s *State) refreshProblems() {
	if !s.problems.isStale {
		return
	}
	resources := make(map[*v1.Resource]diagnose.Problem, len(s.problems.of))
	for it, problem := range s.problems.of {
		if problem == nil {
			problem = new(diagnose.ProblemOf(it.Resource))
			problem.HeldBack = it.Phase == heldBack
			s.problems.of[it] = problem
		}
		resources[it.Resource] = *problem
	}
	s.job.Problems = diagnose.Group(resources, maxProblems)
	s.problems.isStale = false
}

// setBlockers records what holds an item. Only a new cause is an event: new evidence of the same is not.
func (s *State) setBlockers(it *item, blockers []*v1.Blocker) {
	old := it.Resource.GetBlockers()
	if slices.EqualFunc(blockers, old, func(a, b *v1.Blocker) bool { return proto.Equal(a, b) }) {
		return
	}
	it.Resource.Blockers = blockers
	it.Resource.Reason = diagnose.Reason(blockers)
	s.save(it)
	s.noteProblem(it)
	if len(blockers) > 0 && diagnose.Cause(it.ref.Name, blockers) != diagnose.Cause(it.ref.Name, old) {
		s.diagnosis.unchanged = 0
		s.publish(v1.Event_BLOCKED, it, "")
	}
}
