package plan

import (
	"maps"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"

	"teardown.dev/teardown/internal/object"
)

// workload returns a node's Workload, or nil.
func (b *builder) workload(n *node) *object.Workload {
	if n.obj == nil {
		return nil
	}
	return b.Workload(n.obj)
}

func (b *builder) needsOf(o *object.Object) []object.Ref {
	if w := b.Workload(o); w != nil {
		return w.Needs
	}
	return nil
}

// workloads returns the doomed Pods, and the doomed workloads at the top of
// their chains. Those in between follow from the two.
func (b *builder) workloads() []*node { return b.index().workloads }

// accountIndex answers who uses an account, and what grants it rights, among the doomed nodes.
type accountIndex struct {
	workloads []*node
	users     map[object.Ref][]*node
	// accounts are those of users, in order.
	accounts []object.Ref
	bindings map[object.Ref][]object.Binding
	// shared are the bindings that name groups.
	shared []object.Binding
	// byLabel finds workloads by one of their Pods' labels, or by "" for all in a namespace.
	byLabel map[podLabel][]*node
}

type podLabel struct{ namespace, key, value string }

func (b *builder) index() *accountIndex {
	if b.accounts != nil {
		return b.accounts
	}
	x := &accountIndex{users: map[object.Ref][]*node{}, bindings: map[object.Ref][]object.Binding{}, byLabel: map[podLabel][]*node{}}
	b.accounts = x
	// Pods come last, so that the first user of an account is worth naming.
	for _, n := range append(b.of(object.Workloads[1:]...), b.of(object.Pod)...) {
		between := !n.obj.Is(object.Pod) && slices.ContainsFunc(n.owners, func(owner *node) bool { return owner.obj.Is(object.Workloads...) })
		if between {
			continue
		}
		w := b.workload(n)
		if w == nil {
			continue
		}
		if x.users[w.Account] == nil {
			x.accounts = append(x.accounts, w.Account)
		}
		x.workloads, x.users[w.Account] = append(x.workloads, n), append(x.users[w.Account], n)
		x.byLabel[podLabel{namespace: n.ref.Namespace}] = append(x.byLabel[podLabel{namespace: n.ref.Namespace}], n)
		for key, value := range w.PodLabels {
			label := podLabel{n.ref.Namespace, key, value}
			x.byLabel[label] = append(x.byLabel[label], n)
		}
	}
	for _, binding := range b.doomedBindings() {
		for _, account := range binding.Accounts() {
			x.bindings[account] = append(x.bindings[account], binding)
		}
		if slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Kind == rbacv1.GroupKind }) {
			x.shared = append(x.shared, binding)
		}
	}
	return x
}

// doomedBindings returns the bindings that go, or whose role does.
func (b *builder) doomedBindings() []object.Binding {
	namespaces := map[string]bool{}
	for _, n := range b.of(object.Role, object.RoleBinding, object.ClusterRole, object.ClusterRoleBinding) {
		namespaces[n.ref.Namespace] = true
		if n.obj.Is(object.ClusterRole) && len(namespaces) <= len(b.contents) {
			for namespace := range b.contents {
				namespaces[namespace] = true
			}
		}
	}
	var found []object.Binding
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		bindings, _ := b.Bindings(namespace)
		for _, binding := range bindings {
			if b.byUID[binding.UID].doomed() || b.at(binding.Role).doomed() {
				found = append(found, binding)
			}
		}
	}
	return found
}

// rightsOf returns the doomed bindings and roles of an account and, if asked, of its groups.
func (b *builder) rightsOf(account object.Ref, withGroups bool) []*node {
	bindings := b.index().bindings[account]
	if withGroups {
		for _, binding := range b.index().shared {
			if binding.Covers(object.AccountIdentity(account)) {
				bindings = append(slices.Clip(bindings), binding)
			}
		}
	}
	var nodes []*node
	for _, binding := range bindings {
		nodes = append(nodes, b.granting(binding)...)
	}
	return nodes
}

// granting returns the doomed nodes without which a binding grants less.
func (b *builder) granting(binding object.Binding) []*node {
	nodes := b.atAll([]object.Ref{binding.Ref(), binding.Role})
	if binding.Role.Kind != object.ClusterRole || len(b.byKind[object.ClusterRole]) == 0 {
		return nodes
	}
	if role := object.BodyOf[rbacv1.ClusterRole](b.Snapshot, binding.Role); role != nil && role.AggregationRule != nil {
		for _, selector := range role.AggregationRule.ClusterRoleSelectors {
			parts := object.Selector(&selector)
			nodes = append(nodes, where(b.of(object.ClusterRole), func(n *node) bool { return parts.Matches(labels.Set(n.obj.Labels)) })...)
		}
	}
	return nodes
}

// kit returns every doomed node that a controller with this account depends on,
// whether or not the controller is itself in the job.
func (b *builder) kit(account object.Ref, withGroups bool) []*node {
	nodes := slices.Concat(b.atAll([]object.Ref{account}), b.rightsOf(account, withGroups), b.index().users[account])
	for _, n := range b.index().users[account] {
		nodes = append(nodes, b.atAll(b.workload(n).Needs)...)
	}
	if len(b.contents[account.Namespace]) > 0 {
		for _, o := range b.survivors(account.Namespace) {
			if w := b.Workload(o); w.Account == account {
				nodes = append(nodes, b.atAll(w.Needs)...)
			}
		}
	}
	return nodes
}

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
	for _, account := range b.index().accounts {
		b.before(podNeeds, b.index().users[account], b.rightsOf(account, true))
	}

	// Without its policies a Pod is either cut off or exposed.
	type selection struct{ namespace, selector string }
	var policies groups[selection]
	for _, n := range b.of(object.NetworkPolicy) {
		if policy := object.BodyOf[networkingv1.NetworkPolicy](b.Snapshot, n.ref); policy != nil {
			policies.add(selection{n.ref.Namespace, object.Selector(&policy.Spec.PodSelector).String()}, n)
		}
	}
	for key, nodes := range policies.all {
		written := object.BodyOf[networkingv1.NetworkPolicy](b.Snapshot, nodes[0].ref).Spec.PodSelector
		selector := object.Selector(&written)
		b.before(podNeeds, b.selected(key.namespace, written.MatchLabels, func(set map[string]string) bool { return selector.Matches(labels.Set(set)) }), nodes)
	}
}
