package diagnose

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Problem is equal for objects that are in trouble for one reason.
type Problem struct {
	// HeldBack says that it only follows from another object's problem.
	HeldBack bool

	state v1.Resource_State
	cause string
}

// ProblemOf returns the problem of a resource that is stuck or has failed.
func ProblemOf(resource *v1.Resource) Problem {
	// Without a cause, an object's reason is all that tells one failure from another.
	blockers := resource.GetBlockers()
	if len(blockers) == 0 || blockers[0].GetType() == v1.Blocker_API_ERROR {
		return Problem{state: resource.GetState(), cause: resource.GetReason()}
	}
	return Problem{state: resource.GetState(), cause: Cause(resource.GetName(), blockers)}
}

// Group returns one resource for each of the first distinct problems, causes before consequences.
func Group(resources map[*v1.Resource]Problem, limit int) []*v1.Resource {
	first := map[Problem]*v1.Resource{}
	counts := map[Problem]int32{}
	for resource, problem := range resources {
		counts[problem]++
		if first[problem] == nil || resource.GetIndex() < first[problem].GetIndex() {
			first[problem] = resource
		}
	}
	problems := slices.SortedFunc(maps.Keys(first), func(a, b Problem) int {
		switch {
		case a.HeldBack == b.HeldBack:
			return cmp.Compare(first[a].GetIndex(), first[b].GetIndex())
		case a.HeldBack:
			return 1
		}
		return -1
	})
	var grouped []*v1.Resource
	for _, problem := range problems[:min(len(problems), limit)] {
		resource := proto.CloneOf(first[problem])
		resource.Similar = counts[problem] - 1
		grouped = append(grouped, resource)
	}
	return grouped
}
