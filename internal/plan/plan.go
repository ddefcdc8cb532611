// Package plan decides what a job deletes, what it keeps, in which order, and
// whether it may run at all. It does no I/O: a snapshot goes in, steps come out.
//
// Build works in four passes:
//
//  1. doom.go follows targets to their dependents and contents, release.go to the
//     members that package manager finds, and keep.go takes out what must survive.
//  2. refuse.go, warn.go and leftover.go judge the result. dry_run.go asks the API
//     server about each object on whose behalf others are deleted, and
//     hand_over.go leaves to Kubernetes what the job must not delete itself.
//  3. The order_*.go files hold one small function for each ordering rule. A
//     rule says that one set goes before another, never pair by pair, which
//     keeps the graph near-linear.
//  4. graph.go carries each ordering over to the owners that would cascade, and
//     untangle.go breaks cycles, weakest rule first.
//
// For a retry, remainder.go turns a finished job's steps into a request's entries, and retry.go plans them.
package plan

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Input is everything but the cluster that a plan depends on.
type Input struct {
	Request *storev1.Request
	Rules   *spec.Rules
	// Caller is who the job runs as, and Server who teardownd is, if it is involved.
	Caller, Server snapshot.Identity
	// Preview says that the plan is only shown. Whoever reviews it may have no right to delete.
	Preview bool
	// Now tells work that a controller has abandoned from work that is going on.
	Now time.Time
}

// Plan is a job's steps and their order.
type Plan struct {
	// Steps are the objects, and then the preparations.
	Steps       []*storev1.Step
	Graph       *storev1.Graph
	Digest      string
	Findings    *finding.List
	Uninspected []string
	// Objects holds each step's live object, where it has one.
	Objects []*snapshot.Object
	// Err says that a target could not be read, so there is no plan.
	Err error
}

// Build plans a request. It returns nil while the snapshot has open questions.
func Build(s *snapshot.Snapshot, in Input) *Plan {
	b := doom(s, in)
	if s.Pending() {
		return nil
	}
	if b.err != nil {
		return &Plan{Err: b.err}
	}
	b.refuse()
	b.warn()
	b.findLeftovers()
	b.requireDryRuns()
	b.handOver()
	b.order()
	crds := b.crdNames()
	if s.Pending() {
		return nil
	}
	graph := b.graph()
	graph.Crds = crds
	if s.Pending() {
		return nil
	}

	p := &Plan{Graph: graph, Findings: b.findings, Uninspected: s.Uninspected(), Digest: b.digest()}
	for _, n := range b.nodes {
		p.Steps, p.Objects = append(p.Steps, b.step(n)), append(p.Objects, n.obj)
	}
	if confirmed := b.spec.GetPlanDigest(); confirmed != "" && confirmed != p.Digest {
		b.findings.Refuse(v1.Refusal_PLAN_CHANGED, "the objects differ from the plan that was confirmed", "plan again, and confirm the new plan")
	}
	return p
}

// node is one step while it is being planned.
type node struct {
	index      int32
	ref        snapshot.Ref
	apiVersion string
	// obj is nil for an object that is absent or unreadable, and for a hook.
	obj    *snapshot.Object
	action v1.Resource_Action
	state  v1.Resource_State
	reason string
	why    string
	effect spec.Effect
	hints  map[string]string
	badges map[string]string

	// parent brought it into the job.
	parent *node
	// brought are the nodes whose parent it is, or whose release it manages.
	brought []*node
	// owners are the doomed objects in its owner references.
	owners []*node
	// hosts take it with them whatever their policy, as a Service does its Endpoints.
	hosts []*node
	// dependents are the nodes that have it among their owners or hosts.
	dependents []*node

	targeted bool
	// named is set on a target that was written out, not selected.
	named     bool
	onPurpose bool
	// viaProject is set on a Namespace that was written as an OpenShift Project.
	viaProject bool
	// stranger marks what is in the job only through a Namespace that was not named on purpose.
	stranger bool
	orphan   bool
	// orphansAll says that all its dependents are kept, not just marked ones.
	orphansAll bool
	left       bool
	last       bool
	record     bool
	// ignored are the keep markers that are overridden on it.
	ignored []keep.Marker
	keptBy  keep.Reason
	release *release
	// records are the releases that it is a record of.
	records []*release
	// managerFinalizers are those that only the controller of stoppedBy would remove.
	managerFinalizers []string
	stoppedBy         *release

	// dryRunDelete and dryRunPatch are what must be accepted before anything is done on its behalf.
	dryRunDelete bool
	dryRunPatch  string
	// onBehalfOf holds the owners and records whose dry runs it needs, beside those of what brought it in.
	onBehalfOf []*node
	// blocksDryRun is set on a dead webhook's configuration that must go before a dry run can pass.
	blocksDryRun bool
	// leftTo is the Namespace, CRD or owner that it goes with. Unlike left, this keeps its place in the order.
	leftTo *node

	// destroys names the volume or snapshot whose data goes with it.
	destroys string
	// unbound is set on a claim that has no volume yet.
	unbound bool

	task    storev1.Step_Task
	subject *node
	hooks   []*node
	// discards is the object of a DISCARD.
	discards *snapshot.Object
}

// doomed reports whether a node's object is to go.
func (n *node) doomed() bool {
	return n != nil && (n.action == v1.Resource_DELETE || n.action == v1.Resource_AWAIT)
}

func (n *node) kept() bool { return n != nil && n.action == v1.Resource_KEEP }

func (n *node) unreadable() bool { return n.state == v1.Resource_UNVERIFIED }

func (n *node) labels() map[string]string {
	if n.obj == nil {
		return nil
	}
	return n.obj.Labels
}

// annotation prefers the live object to its manifest.
func (n *node) annotation(key string) string { return cmp.Or(n.obj.Annotations[key], n.hints[key]) }

func indexes(nodes []*node) []int32 {
	all := make([]int32, len(nodes))
	for i, n := range nodes {
		all[i] = n.index
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (b *builder) step(n *node) *storev1.Step {
	if n.subject != nil {
		resource := b.resource(n.subject)
		resource.Index, resource.State, resource.Reason, resource.Why, resource.Parent = n.index, v1.Resource_PENDING, "", n.why, nil
		step := &storev1.Step{Resource: resource, Task: n.task, Subject: n.subject.index, Last: n.last}
		step.OnBehalfOf = indexes(b.dryRunsAt(n.subject))
		for _, hook := range n.hooks {
			step.Hooks = append(step.Hooks, hook.index)
		}
		if n.discards != nil {
			step.Discards = n.discards.Reference()
		}
		return step
	}
	step := &storev1.Step{
		Resource: b.resource(n), Hints: n.hints, Badges: n.badges, Record: n.record,
		Dependent: !n.targeted, LeftToNamespace: n.left, OnPurpose: n.onPurpose, Last: n.last,
		OrphansAll: n.orphansAll, Bound: len(n.hosts) > 0, Owners: indexes(slices.Concat(n.owners, n.hosts)),
		OnBehalfOf: indexes(b.dryRunsAbove(n)), DryRunDelete: n.dryRunDelete, DryRunPatch: n.dryRunPatch,
		ViaProject: n.viaProject, Unbound: n.unbound, Selected: n.targeted && !n.named,
		KeptWithAncestor: n.keptBy.Inherited,
	}
	switch {
	case n.leftTo == nil || n.left:
	case n.leftTo == b.namespaceOf(n):
		step.LeftToNamespace = true
	default:
		step.LeftTo = new(n.leftTo.index)
	}
	for _, marker := range n.ignored {
		step.IgnoredMarkers = append(step.IgnoredMarkers, marker.String())
	}
	var grace int64
	if n.doomed() && n.obj.Is(snapshot.Pod) {
		if step.GraceSeconds = n.grace(); step.GraceSeconds != nil {
			grace = step.GetGraceSeconds()
		} else if w := b.workload(n); w != nil {
			grace = w.Grace
		}
	}
	if n.doomed() || n.action == v1.Resource_HOOK {
		step.Timeout, step.RemoveFinalizers = durationpb.New(n.effect.Timeout(grace)), n.effect.RemoveFinalizers
	}
	if n.obj != nil {
		step.Version = n.obj.Version
		for _, owner := range n.obj.Owners {
			step.OwnerUids = append(step.OwnerUids, owner.UID)
		}
		for _, parent := range b.earlierParents(n.obj) {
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

func (b *builder) resource(n *node) *v1.Resource {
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
func (b *builder) crdNames() map[string]string {
	names := map[string]string{}
	for _, n := range b.nodes {
		if n.obj == nil || n.obj.Type.Builtin {
			continue
		}
		name := n.obj.Type.Plural()
		crd, err := b.Get(snapshot.Ref{Kind: snapshot.CRD, Name: name})
		if crd != nil || err != nil {
			names[n.ref.Kind.String()] = name
		}
	}
	return names
}

// Preview returns a plan as the API shows it.
func (p *Plan) Preview() *v1.Plan {
	preview := &v1.Plan{
		Digest: p.Digest, Counts: &v1.Counts{}, Order: p.Graph.GetOrder(),
		Refusals: p.Findings.Refusals(), Warnings: p.Findings.Warnings(), Uninspected: p.Uninspected,
	}
	for _, step := range p.Steps {
		r := step.GetResource()
		if step.GetTask() != storev1.Step_TASK_UNSPECIFIED {
			preview.Preparations = append(preview.Preparations, &v1.Preparation{Index: r.GetIndex(), Resource: step.GetSubject(), Description: r.GetWhy()})
			continue
		}
		preview.Resources = append(preview.Resources, r)
		preview.Counts.Total++
		Count(preview.Counts, r.GetState(), 1)
	}
	preview.Leftovers = Leftovers(p.Graph, func(int32) bool { return true })
	return preview
}

// Count adds to the number of objects in a state.
func Count(counts *v1.Counts, state v1.Resource_State, delta int32) {
	*[...]*int32{
		v1.Resource_PENDING: &counts.Pending, v1.Resource_DELETING: &counts.Deleting, v1.Resource_DELETED: &counts.Deleted,
		v1.Resource_ABSENT: &counts.Absent, v1.Resource_KEPT: &counts.Kept, v1.Resource_TIMED_OUT: &counts.TimedOut,
		v1.Resource_FAILED: &counts.Failed, v1.Resource_UNVERIFIED: &counts.Unverified,
		v1.Resource_RECREATED: &counts.Recreated, v1.Resource_SKIPPED: &counts.Skipped,
	}[state] += delta
}
