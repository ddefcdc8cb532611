package executor

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// A straggler is an object that an owner in the job gained after planning, such as a Pod
// that a ReplicaSet made just as it was deleted. It joins the job, and goes after its owners.

// maxNamesakes is how often a dependent of one name is deleted before it counts as recreated.
const maxNamesakes = 3

// uncheckedReason is for a straggler that takes more with it than a running job can check.
const uncheckedReason = "it was made after planning, and what it holds has not been checked"

// observeUnplanned takes in an object that is not in the job.
func (s *State) observeUnplanned(live *snapshot.Object) {
	namesake := s.byRef[live.Ref()]
	if namesake != nil && isOlder(live.Version, namesake.Version) {
		return
	}
	found := s.asStraggler(live, namesake)
	if found != nil {
		s.addStraggler(live, found)
	}
	_, followsService := snapshot.ServiceOf(live)
	switch {
	case namesake == nil:
	// Kubernetes and controllers put things back until their Namespace or Service is gone.
	case found != nil, followsService && namesake.Bound, s.namespaceOf(namesake.ref) != nil:
		s.markGone(namesake, storev1.Step_BY_NAMESAKE)
	case namesake.toDelete() && namesake.Phase != recreated:
		s.verification.returned++
		s.finish(namesake.item, recreated, plan.Recreated)
	}
}

// straggler is what the job has decided about an unplanned object that it takes in.
type straggler struct {
	owners []*object
	// overridden are the markers that it has copied from an owner on which they are overridden.
	overridden []string
	keptBy     keep.Reason
	namesakes  int32
}

// asStraggler returns nil unless an unplanned object belongs in the job, either to be deleted or to be kept.
func (s *State) asStraggler(live *snapshot.Object, namesake *object) *straggler {
	owners := s.ownersToDelete(live)
	if len(owners) == 0 || s.stage >= stopping {
		return nil
	}
	found := &straggler{owners: owners}
	if namesake != nil {
		found.namesakes = namesake.namesakes + 1
	}
	hasOtherOwner := len(owners) < len(live.Owners)
	for _, owner := range owners {
		if keep.CopiesMarkers(live) {
			found.overridden = append(found.overridden, owner.IgnoredMarkers...)
		}
		if owner.OrphansAll {
			found.keptBy = keep.Reason{Cause: keep.ByOrphaning, Text: keep.OrphanedBy(owner.ref)}
		}
	}
	if !hasOtherOwner && live.Is(snapshot.Namespace, snapshot.CRD, snapshot.Node) {
		found.keptBy = keep.Reason{Cause: keep.ByOrphaning, Text: uncheckedReason}
	}
	found.keptBy = cmp.Or(keep.Check(s.rules.Ruling, live, found.overridden), found.keptBy)
	if live.Terminating() {
		found.keptBy = keep.Reason{}
	}

	isEndless := found.namesakes > maxNamesakes || s.job.GetCounts().GetTotal() >= 2*spec.MaxObjects
	if !found.keptBy.Keeps() && (hasOtherOwner || isEndless) {
		return nil
	}
	return found
}

func (s *State) addStraggler(live *snapshot.Object, found *straggler) {
	o := s.add(s.stragglerStep(live, found))
	o.terminating = live.Terminating()
	o.namesakes = found.namesakes
	o.turn = s.now
	s.link(o)
	s.emit(ExpectKind{Kind: o.ref.Kind, CRD: s.graph.GetCrds()[o.ref.Kind.String()]})
	s.report(o.item, waiting, "")
	if found.keptBy.Keeps() {
		s.keep(o, found.keptBy)
		return
	}
	s.verification.lastStraggler = s.now
	s.watchForMarkers(o)
	if tools.IsManager(live) && !live.Terminating() {
		s.skip(o, uncheckedReason+": retry the job")
		return
	}
	s.advance(o.item)
}

func (s *State) stragglerStep(live *snapshot.Object, found *straggler) *storev1.Step {
	parent := found.owners[0]
	resource := &v1.Resource{
		ApiVersion: live.Type.APIVersion,
		Kind:       live.Type.Kind,
		Namespace:  live.Namespace,
		Name:       live.Name,
		Uid:        live.UID,
		State:      v1.Resource_PENDING,
		Action:     v1.Resource_DELETE,
		Index:      int32(len(s.items)),
		Parent:     new(parent.index()),
		Why:        "made during the job, and owned by " + parent.ref.String(),
	}
	rules := s.rules.For(live.Ref(), live.Labels)
	rules.Grace = cmp.Or(rules.Grace, parent.GraceSeconds)
	// A scan reads no specs, so a Pod's own grace period is not known.
	step := plan.NewStep(resource, live, rules, corev1.DefaultTerminationGracePeriodSeconds)
	step.Dependent = true
	step.Straggler = true
	step.IgnoredMarkers = found.overridden
	for _, owner := range found.owners {
		step.Owners = append(step.Owners, owner.index())
	}
	return step
}
