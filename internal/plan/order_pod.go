package plan

import (
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	"teardown.dev/teardown/internal/snapshot"
)

// workload returns a node's Workload, or nil.
func (b *builder) workload(n *node) *snapshot.Workload {
	if n.obj == nil {
		return nil
	}
	return b.Workload(n.obj)
}

func (b *builder) needsOf(o *snapshot.Object) []snapshot.Ref {
	if w := b.Workload(o); w != nil {
		return w.Needs
	}
	return nil
}

// workloads returns the doomed Pods, and the doomed workloads at the top of
// their chains. Those in between follow from the two.
func (b *builder) workloads() []*node { return b.index().workloads }

// selected returns the doomed workloads whose Pods a selector matches. hint
// holds labels that every match must have.
func (b *builder) selected(namespace string, hint map[string]string, matches func(map[string]string) bool) []*node {
	candidates := b.index().byLabel[podLabel{namespace: namespace}]
	for key, value := range hint {
		if narrower := b.index().byLabel[podLabel{namespace, key, value}]; len(narrower) < len(candidates) {
			candidates = narrower
		}
	}
	return where(candidates, func(n *node) bool { return matches(b.workload(n).PodLabels) })
}

// orderPods lets a Pod shut down with everything that it ran with.
func (b *builder) orderPods() {
	var users groups[*node]
	for _, n := range b.workloads() {
		for _, needed := range b.atAll(b.workload(n).Needs) {
			users.add(needed, n)
		}
	}
	for needed, nodes := range users.all {
		b.before(podNeeds, nodes, []*node{needed})
	}
	for who, rights := range b.index().rights.all {
		nodes := b.index().users[who.account]
		for _, member := range b.index().members[who.group] {
			nodes = append(nodes, b.index().users[member]...)
		}
		b.before(podNeeds, nodes, rights)
	}

	// Without its policies a Pod is either cut off or exposed.
	type selection struct{ namespace, selector string }
	var policies groups[selection]
	for _, n := range b.of(snapshot.NetworkPolicy) {
		if policy := snapshot.BodyOf[networkingv1.NetworkPolicy](b.Snapshot, n.ref); policy != nil {
			policies.add(selection{n.ref.Namespace, snapshot.Selector(&policy.Spec.PodSelector).String()}, n)
		}
	}
	for key, nodes := range policies.all {
		written := snapshot.BodyOf[networkingv1.NetworkPolicy](b.Snapshot, nodes[0].ref).Spec.PodSelector
		selector := snapshot.Selector(&written)
		b.before(podNeeds, b.selected(key.namespace, written.MatchLabels, func(set map[string]string) bool { return selector.Matches(labels.Set(set)) }), nodes)
	}
}
