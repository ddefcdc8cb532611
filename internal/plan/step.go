package plan

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// NewStep makes the step of an object, whether the planner found it or it joins a running job.
// live is nil if the object does not exist. podGrace is a Pod's own grace period, in seconds.
func NewStep(resource *v1.Resource, live *snapshot.Object, rules spec.Effect, podGrace int64) *storev1.Step {
	step := &storev1.Step{Resource: resource}
	if live != nil {
		step.Version = live.Version
		for _, owner := range live.Owners {
			step.OwnerUids = append(step.OwnerUids, owner.UID)
		}
	}
	switch resource.GetAction() {
	case v1.Resource_DELETE, v1.Resource_AWAIT:
		step.GraceSeconds = rules.Grace
		var grace int64
		if live != nil && live.Is(snapshot.Pod) {
			grace = *cmp.Or(rules.Grace, &podGrace)
		}
		step.Timeout = durationpb.New(rules.Timeout(grace))
		step.RemoveFinalizers = rules.RemoveFinalizers
	case v1.Resource_HOOK:
		step.Timeout = durationpb.New(rules.Timeout(0))
		step.RemoveFinalizers = rules.RemoveFinalizers
	}
	return step
}

func (v *view) step(n *node) *storev1.Step {
	if n.subject != nil {
		return v.preparationStep(n)
	}
	rules := n.effect
	rules.Grace = n.grace()
	step := NewStep(v.resource(n), n.obj, rules, v.podGrace(n))
	step.Hints = n.hints
	step.Badges = n.ownershipMarks
	step.Record = n.record
	step.Dependent = !n.targeted
	step.Selected = n.targeted && !n.named
	step.OnPurpose = n.onPurpose
	step.Last = n.last
	step.OrphansAll = n.orphansAll
	step.KeptWithAncestor = n.keptBy.Inherited
	step.Bound = len(n.hosts) > 0
	step.Owners = indexes(slices.Concat(n.owners, n.hosts))
	step.OnBehalfOf = indexes(v.dryRunsAbove(n))
	step.DryRunDelete = n.dryRunDelete
	step.DryRunPatch = n.dryRunPatch
	step.ViaProject = n.viaProject
	step.Unbound = n.unbound
	step.PruningFinalizers = n.pruning()
	step.LeftToNamespace = n.leftToNamespace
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
	if n.obj != nil {
		for _, parent := range v.earlierParents(n.obj) {
			step.EarlierParents = append(step.EarlierParents, parent.Stored)
		}
	}
	return step
}

func (v *view) preparationStep(n *node) *storev1.Step {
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

// podGrace returns the grace period in the spec of a Pod that is to go, if no rule replaces it.
func (v *view) podGrace(n *node) int64 {
	if !n.toDelete() || !n.obj.Is(snapshot.Pod) || n.grace() != nil {
		return 0
	}
	if w := v.workload(n); w != nil {
		return w.Grace
	}
	return 0
}

// grace returns the grace period that a rule gives a node, or the nearest owner above it.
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
