package plan

import (
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"

	"teardown.dev/teardown/internal/snapshot"
)

// subject is whom a binding names: an account or a group.
type subject struct {
	account snapshot.Ref
	group   string
}

func subjectsOf(binding snapshot.Binding) []subject {
	var all []subject
	for _, account := range binding.Accounts() {
		all = append(all, subject{account: account})
	}
	for _, s := range binding.Subjects {
		if s.Kind == rbacv1.GroupKind {
			all = append(all, subject{group: s.Name})
		}
	}
	return all
}

// identities returns an account and its groups.
func identities(account snapshot.Ref) []subject {
	all := []subject{{account: account}}
	for _, group := range snapshot.AccountIdentity(account).Groups {
		all = append(all, subject{group: group})
	}
	return all
}

// workloadIndex answers who uses an account, and what grants it rights, among the nodes to be deleted.
type workloadIndex struct {
	workloads []*node
	users     map[snapshot.Ref][]*node
	// accounts are those of users, in order, and members the same by group.
	accounts []snapshot.Ref
	members  map[string][]snapshot.Ref
	// rights are the bindings and roles to be deleted of each subject.
	rights groups[subject]
	// byLabel finds workloads by one of their Pods' labels, or by "" for all in a namespace.
	byLabel map[podLabel][]*node
}

type podLabel struct{ namespace, key, value string }

func (v *view) workloadIndex() *workloadIndex {
	if v.indexedWorkloads != nil {
		return v.indexedWorkloads
	}
	x := &workloadIndex{
		users:   map[snapshot.Ref][]*node{},
		members: map[string][]snapshot.Ref{},
		byLabel: map[podLabel][]*node{},
	}
	v.indexedWorkloads = x
	// Pods come last, so that the first user of an account is worth naming.
	for _, n := range slices.Concat(v.ofKind(snapshot.Workloads[1:]...), v.ofKind(snapshot.Pod)) {
		isWorkload := func(owner *node) bool { return owner.obj.Is(snapshot.Workloads...) }
		// One in the middle of a chain, such as a Deployment's ReplicaSet, adds nothing.
		if !n.obj.Is(snapshot.Pod) && slices.ContainsFunc(n.owners, isWorkload) {
			continue
		}
		w := v.workload(n)
		if w == nil {
			continue
		}
		if x.users[w.Account] == nil {
			x.accounts = append(x.accounts, w.Account)
			for _, group := range snapshot.AccountIdentity(w.Account).Groups {
				x.members[group] = append(x.members[group], w.Account)
			}
		}
		x.workloads = append(x.workloads, n)
		x.users[w.Account] = append(x.users[w.Account], n)
		x.byLabel[podLabel{namespace: n.ref.Namespace}] = append(x.byLabel[podLabel{namespace: n.ref.Namespace}], n)
		for key, value := range w.PodLabels {
			label := podLabel{n.ref.Namespace, key, value}
			x.byLabel[label] = append(x.byLabel[label], n)
		}
	}
	for _, binding := range v.bindingsToDelete() {
		granting := v.granting(binding)
		for _, who := range subjectsOf(binding) {
			x.rights.add(who, granting...)
		}
	}
	return x
}

// bindingsToDelete returns the bindings that go, or whose role does.
func (v *view) bindingsToDelete() []snapshot.Binding {
	namespaces := map[string]bool{}
	for _, n := range v.ofKind(snapshot.Role, snapshot.RoleBinding, snapshot.ClusterRole, snapshot.ClusterRoleBinding) {
		namespaces[n.ref.Namespace] = true
	}
	if len(v.ofKind(snapshot.ClusterRole)) > 0 {
		for namespace := range v.contents {
			namespaces[namespace] = true
		}
	}
	var found []snapshot.Binding
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		// Where they cannot be listed, unknownRights has the roles go last.
		bindings, _ := v.Bindings(namespace)
		for _, binding := range bindings {
			if v.byUID[binding.UID].toDelete() || v.nodeAt(binding.Role).toDelete() {
				found = append(found, binding)
			}
		}
	}
	return found
}

// rightsOf returns the bindings to be deleted that name an account, and their roles.
func (v *view) rightsOf(account snapshot.Ref) []*node {
	return v.workloadIndex().rights.nodes[subject{account: account}]
}

// granting returns the nodes to be deleted without which a binding grants less.
func (v *view) granting(binding snapshot.Binding) []*node {
	nodes := v.toDeleteAt([]snapshot.Ref{binding.Ref(), binding.Role})
	if binding.Role.Kind != snapshot.ClusterRole || len(v.ofKind(snapshot.ClusterRole)) == 0 {
		return nodes
	}
	return append(nodes, v.roleParts.get(binding.Role, func() (parts []*node) {
		if role := snapshot.BodyOf[rbacv1.ClusterRole](v.Snapshot, binding.Role); role != nil && role.AggregationRule != nil {
			for _, written := range role.AggregationRule.ClusterRoleSelectors {
				selector := snapshot.Selector(&written)
				isSelected := func(n *node) bool { return selector.Matches(labels.Set(n.obj.Labels)) }
				parts = append(parts, where(v.ofKind(snapshot.ClusterRole), isSelected)...)
			}
		}
		return parts
	})...)
}

// runsWith returns every node to be deleted that a controller with this account runs with,
// whether or not the controller is itself in the job.
func (v *view) runsWith(account snapshot.Ref) []*node {
	nodes := slices.Concat(v.toDeleteAt([]snapshot.Ref{account}), v.rightsOf(account), v.workloadIndex().users[account])
	for _, n := range v.workloadIndex().users[account] {
		nodes = append(nodes, v.toDeleteAt(v.workload(n).Needs)...)
	}
	for _, o := range v.survivingUsers(account) {
		nodes = append(nodes, v.toDeleteAt(v.Workload(o).Needs)...)
	}
	return nodes
}

// survivingUsers returns the workloads that run with an account and stay, if
// the job deletes anything near them.
func (v *view) survivingUsers(account snapshot.Ref) []*snapshot.Object {
	if len(v.contents[account.Namespace]) == 0 {
		return nil
	}
	return v.survivingByAccount.get(account.Namespace, func() map[snapshot.Ref][]*snapshot.Object {
		users := map[snapshot.Ref][]*snapshot.Object{}
		for _, o := range v.survivors(account.Namespace) {
			w := v.Workload(o)
			users[w.Account] = append(users[w.Account], o)
		}
		return users
	})[account]
}

// grantsTo returns the grants that name a subject in one namespace or, with "", in the cluster.
func (v *view) grantsTo(who subject, namespace string) []snapshot.Grant {
	return v.grantsBySubject.get(namespace, func() map[subject][]snapshot.Grant {
		bySubject := map[subject][]snapshot.Grant{}
		// Where they cannot be read, orderControllers guesses instead.
		grants, _ := v.OwnGrants(namespace)
		for _, grant := range grants {
			for _, named := range subjectsOf(grant.Binding) {
				bySubject[named] = append(bySubject[named], grant)
			}
		}
		return bySubject
	})[who]
}

// hidesBindings reports whether the RoleBindings in a namespace or, with "", the ClusterRoleBindings cannot be listed.
func (v *view) hidesBindings(namespace string) bool {
	kind := snapshot.RoleBinding
	if namespace == "" {
		kind = snapshot.ClusterRoleBinding
	}
	return v.hiddenBindings.get(namespace, func() bool {
		_, err := v.List(kind, namespace)
		return snapshot.Failed(err)
	})
}
