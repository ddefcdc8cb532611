package plan

import (
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

func (v *view) step(n *node) *storev1.Step {
	if n.subject != nil {
		resource := v.resource(n.subject)
		resource.Index = n.index
		resource.State = v1.Resource_PENDING
		resource.Reason = ""
		resource.Why = n.why
		resource.Parent = nil
		step := &storev1.Step{Resource: resource, Task: n.task, Subject: n.subject.index, Last: n.last}
		step.OnBehalfOf = indexes(v.dryRunsAt(n.subject))
		if n.task == storev1.Step_STOP {
			step.Version = n.subject.obj.Version
		}
		for _, hook := range n.hooks {
			step.Hooks = append(step.Hooks, hook.index)
		}
		if n.discards != nil {
			step.Discards = n.discards.Reference()
		}
		return step
	}
	step := &storev1.Step{
		Resource: v.resource(n), Hints: n.hints, Badges: n.ownershipMarks, Record: n.record,
		Dependent: !n.targeted, LeftToNamespace: n.leftToNamespace, OnPurpose: n.onPurpose, Last: n.last,
		OrphansAll: n.orphansAll, Bound: len(n.hosts) > 0, Owners: indexes(slices.Concat(n.owners, n.hosts)),
		OnBehalfOf: indexes(v.dryRunsAbove(n)), DryRunDelete: n.dryRunDelete, DryRunPatch: n.dryRunPatch,
		ViaProject: n.viaProject, Unbound: n.unbound, Selected: n.targeted && !n.named,
		KeptWithAncestor: n.keptBy.Inherited,
	}
	switch {
	case n.leftTo == nil || n.leftToNamespace:
	case n.leftTo == v.namespaceOf(n):
		step.LeftToNamespace = true
	default:
		step.LeftTo = new(n.leftTo.index)
	}
	for _, marker := range n.ignored {
		step.IgnoredMarkers = append(step.IgnoredMarkers, marker.String())
	}
	var grace int64
	if n.toDelete() && n.obj.Is(snapshot.Pod) {
		step.GraceSeconds = n.grace()
		if step.GraceSeconds != nil {
			grace = step.GetGraceSeconds()
		} else if w := v.workload(n); w != nil {
			grace = w.Grace
		}
	}
	if n.toDelete() || n.action == v1.Resource_HOOK {
		step.Timeout = durationpb.New(n.effect.Timeout(grace))
		step.RemoveFinalizers = n.effect.RemoveFinalizers
	}
	if n.obj != nil {
		step.Version = n.obj.Version
		for _, owner := range n.obj.Owners {
			step.OwnerUids = append(step.OwnerUids, owner.UID)
		}
		for _, parent := range v.earlierParents(n.obj) {
			step.EarlierParents = append(step.EarlierParents, parent.Stored)
		}
	}
	step.PruningFinalizers = n.pruning()
	return step
}

// grace returns the grace period that a rule gives a Pod, or the nearest owner above it.
func (n *node) grace() *int64 {
	for depth := 0; n.effect.Grace == nil && len(n.owners) > 0 && depth < 8; depth++ {
		n = n.owners[0]
	}
	return n.effect.Grace
}

func (v *view) resource(n *node) *v1.Resource {
	r := &v1.Resource{
		ApiVersion: n.apiVersion, Kind: n.ref.Kind.Kind, Namespace: n.ref.Namespace, Name: n.ref.Name,
		State: n.state, Action: n.action, Reason: n.reason, Why: n.why, Index: n.index, Orphan: n.orphan,
	}
	if n.obj != nil {
		r.Uid = n.obj.UID
	}
	if n.parent != nil {
		r.Parent = new(n.parent.index)
	}
	return r
}

// crdNames gives the CRD of each custom kind in the job. A kind that is known to have none is aggregated.
func (v *view) crdNames() map[string]string {
	names := map[string]string{}
	for _, n := range v.nodes {
		if n.obj == nil || n.obj.Type.Builtin {
			continue
		}
		name := n.obj.Type.Plural()
		crd, err := v.Get(snapshot.Ref{Kind: snapshot.CRD, Name: name})
		if crd != nil || err != nil {
			names[n.ref.Kind.String()] = name
		}
	}
	return names
}
