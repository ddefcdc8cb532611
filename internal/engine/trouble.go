package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
)

const mostProblems = 10

// trouble is what a job knows about its stuck and failed objects.
type trouble struct {
	// asked are the objects whose clocks are running.
	asked map[*item]bool
	// troubled are the objects that the job's problems are made from.
	troubled      map[*item]bool
	problemsStale bool
	// returned counts the objects that were replaced, or found again after they seemed gone.
	returned int
	// problems holds what has been worked out of the troubled since they last changed.
	problems map[*item]problem

	diagnosis diagnosis
}

func (r *run) noteTrouble(it *item) {
	if it.Resource.GetAction() == v1.Resource_HOOK && it.state() == v1.Resource_DELETING {
		r.followHook(it)
	}
	delete(r.problems, it)
	if !succeeded(it.state()) && (!it.open() || len(it.Resource.GetBlockers()) > 0) {
		r.troubled[it], r.problemsStale = true, true
	} else if r.troubled[it] {
		delete(r.troubled, it)
		r.problemsStale = true
	}
}

func (r *run) refreshProblems() {
	if !r.problemsStale {
		return
	}
	if r.problems == nil {
		r.problems = map[*item]problem{}
	}
	resources := make(map[*v1.Resource]problem, len(r.troubled))
	for it := range r.troubled {
		if _, known := r.problems[it]; !known {
			r.problems[it] = problemOf(it.Resource)
		}
		resources[it.Resource] = r.problems[it]
	}
	r.job.Problems, r.problemsStale = group(resources, mostProblems), false
}

// problem is equal for objects that are in trouble for one reason.
type problem struct {
	state  v1.Resource_State
	reason string
}

func problemOf(resource *v1.Resource) problem {
	// Without a cause, an object's reason is all that tells one failure from another.
	blockers := resource.GetBlockers()
	if len(blockers) == 0 || blockers[0].GetType() == v1.Blocker_API_ERROR {
		return problem{resource.GetState(), resource.GetReason()}
	}
	return problem{resource.GetState(), diagnose.Cause(resource.GetName(), blockers)}
}

// group returns one resource for each distinct problem, causes before consequences.
func group(resources map[*v1.Resource]problem, most int) []*v1.Resource {
	first, counts := map[problem]*v1.Resource{}, map[problem]int32{}
	for resource, p := range resources {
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
