// Package plan decides what a job deletes, what it keeps, in which order, and
// whether it may run at all. It does no I/O: a snapshot goes in, steps come out.
//
// Build works in four stages:
//
//  1. The collector, in collect.go, follows targets to their dependents, contents and members.
//     It asks package keep what must survive. Its result is a view of nodes.
//  2. The builder decides who deletes what. dry_run.go asks the API server about each object on whose
//     behalf others are deleted, and hand_over.go leaves to Kubernetes what the job must not delete itself.
//  3. Rules read the view, and return their findings (findings.go), leftovers (leftover.go)
//     or orderings (order.go). Each is one small function, and changes nothing.
//  4. graph.go carries each ordering over to the owners that would cascade, and
//     untangle.go breaks cycles, weakest reason first.
//
// For a retry, remainder.go turns a finished job's steps into a request's entries, and retry.go plans them.
package plan

import (
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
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

// builder turns a collector's nodes into a plan. Unlike a rule, it may change nodes and add preparations.
type builder struct {
	*view
	findings  *finding.List
	leftovers leftovers
	orderings
}

func (b *builder) applyRules() {
	for _, rule := range findingRules {
		b.findings.Add(rule(b.view))
	}
	for _, rule := range leftoverRules {
		b.leftovers = append(b.leftovers, rule(b.view)...)
	}
	for _, n := range b.unattached() {
		for _, owner := range b.stayingOwners(n) {
			n.why += "; owned by " + owner.String() + ", which stays"
		}
	}
	// These two change nodes and add preparations, which the rules must then see.
	b.orderRights()
	b.orderReleases()
	for _, rule := range orderingRules {
		b.orderings = append(b.orderings, rule(b.view)...)
	}
}

// Build plans a request. It returns nil while the snapshot has open questions.
func Build(s *snapshot.Snapshot, in Input) *Plan {
	c := collect(s, in)
	if s.Pending() {
		return nil
	}
	if c.err != nil {
		return &Plan{Err: c.err}
	}
	b := &builder{view: c.view, findings: c.findings, leftovers: c.leftovers}
	b.requireDryRuns()
	b.handOver()
	b.applyRules()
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
		p.Steps = append(p.Steps, b.step(n))
		p.Objects = append(p.Objects, n.obj)
	}
	if confirmed := b.spec.GetPlanDigest(); confirmed != "" && confirmed != p.Digest {
		const message = "the objects differ from the plan that was confirmed"
		b.findings.Refuse(v1.Refusal_PLAN_CHANGED, message, "plan again, and confirm the new plan")
	}
	return p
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
			preparation := &v1.Preparation{Index: r.GetIndex(), Resource: step.GetSubject(), Description: r.GetWhy()}
			preview.Preparations = append(preview.Preparations, preparation)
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
	byState := [...]*int32{
		v1.Resource_PENDING:    &counts.Pending,
		v1.Resource_DELETING:   &counts.Deleting,
		v1.Resource_DELETED:    &counts.Deleted,
		v1.Resource_ABSENT:     &counts.Absent,
		v1.Resource_KEPT:       &counts.Kept,
		v1.Resource_TIMED_OUT:  &counts.TimedOut,
		v1.Resource_FAILED:     &counts.Failed,
		v1.Resource_UNVERIFIED: &counts.Unverified,
		v1.Resource_RECREATED:  &counts.Recreated,
		v1.Resource_SKIPPED:    &counts.Skipped,
	}
	*byState[state] += delta
}
