package plan

import (
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	"teardown.dev/teardown/internal/snapshot"
)

var podNeeds = &reason{text: "a Pod before what it uses", strength: byNeed, native: true}

// workload returns a node's Workload, or nil.
func (v *view) workload(n *node) *snapshot.Workload {
	if n.obj == nil {
		return nil
	}
	return v.Workload(n.obj)
}

func (v *view) needsOf(o *snapshot.Object) []snapshot.Ref {
	if w := v.Workload(o); w != nil {
		return w.Needs
	}
	return nil
}

// workloads returns the Pods to be deleted, and the workloads to be deleted at the top of
// their chains. Those in between follow from the two.
func (v *view) workloads() []*node { return v.workloadIndex().workloads }

// selected returns the workloads to be deleted whose Pods a selector matches. hint
// holds labels that every match must have.
func (v *view) selected(namespace string, hint map[string]string, matches func(map[string]string) bool) []*node {
	candidates := v.workloadIndex().byLabel[podLabel{namespace: namespace}]
	for key, value := range hint {
		if narrower := v.workloadIndex().byLabel[podLabel{namespace, key, value}]; len(narrower) < len(candidates) {
			candidates = narrower
		}
	}
	return where(candidates, func(n *node) bool { return matches(v.workload(n).PodLabels) })
}

// orderPods lets a Pod shut down with everything that it ran with.
func orderPods(v *view) (found orderings) {
	var users groups[*node]
	for _, n := range v.workloads() {
		for _, needed := range v.toDeleteAt(v.workload(n).Needs) {
			users.add(needed, n)
		}
	}
	for needed, nodes := range users.all {
		found.before(podNeeds, nodes, []*node{needed})
	}
	for who, rights := range v.workloadIndex().rights.all {
		nodes := v.workloadIndex().users[who.account]
		for _, member := range v.workloadIndex().members[who.group] {
			nodes = append(nodes, v.workloadIndex().users[member]...)
		}
		found.before(podNeeds, nodes, rights)
	}

	// Without its policies a Pod is either cut off or exposed.
	type selection struct{ namespace, selector string }
	var policies groups[selection]
	for _, n := range v.ofKind(snapshot.NetworkPolicy) {
		if policy := snapshot.BodyOf[networkingv1.NetworkPolicy](v.Snapshot, n.ref); policy != nil {
			policies.add(selection{n.ref.Namespace, snapshot.Selector(&policy.Spec.PodSelector).String()}, n)
		}
	}
	for key, nodes := range policies.all {
		written := snapshot.BodyOf[networkingv1.NetworkPolicy](v.Snapshot, nodes[0].ref).Spec.PodSelector
		selector := snapshot.Selector(&written)
		selects := func(set map[string]string) bool { return selector.Matches(labels.Set(set)) }
		found.before(podNeeds, v.selected(key.namespace, written.MatchLabels, selects), nodes)
	}
	return found
}
