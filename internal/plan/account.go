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

// accountIndex answers who uses an account, and what grants it rights, among the doomed nodes.
type accountIndex struct {
	workloads []*node
	users     map[snapshot.Ref][]*node
	// accounts are those of users, in order, and members the same by group.
	accounts []snapshot.Ref
	members  map[string][]snapshot.Ref
	// rights are the doomed bindings and roles of each subject.
	rights groups[subject]
	// byLabel finds workloads by one of their Pods' labels, or by "" for all in a namespace.
	byLabel map[podLabel][]*node
}

type podLabel struct{ namespace, key, value string }

func (b *builder) index() *accountIndex {
	if b.accounts != nil {
		return b.accounts
	}
	x := &accountIndex{users: map[snapshot.Ref][]*node{}, members: map[string][]snapshot.Ref{}, byLabel: map[podLabel][]*node{}}
	b.accounts = x
	// Pods come last, so that the first user of an account is worth naming.
	for _, n := range slices.Concat(b.of(snapshot.Workloads[1:]...), b.of(snapshot.Pod)) {
		between := !n.obj.Is(snapshot.Pod) && slices.ContainsFunc(n.owners, func(owner *node) bool { return owner.obj.Is(snapshot.Workloads...) })
		if between {
			continue
		}
		w := b.workload(n)
		if w == nil {
			continue
		}
		if x.users[w.Account] == nil {
			x.accounts = append(x.accounts, w.Account)
			for _, group := range snapshot.AccountIdentity(w.Account).Groups {
				x.members[group] = append(x.members[group], w.Account)
			}
		}
		x.workloads, x.users[w.Account] = append(x.workloads, n), append(x.users[w.Account], n)
		x.byLabel[podLabel{namespace: n.ref.Namespace}] = append(x.byLabel[podLabel{namespace: n.ref.Namespace}], n)
		for key, value := range w.PodLabels {
			label := podLabel{n.ref.Namespace, key, value}
			x.byLabel[label] = append(x.byLabel[label], n)
		}
	}
	for _, binding := range b.doomedBindings() {
		granting := b.granting(binding)
		for _, who := range subjectsOf(binding) {
			x.rights.add(who, granting...)
		}
	}
	return x
}

// doomedBindings returns the bindings that go, or whose role does.
func (b *builder) doomedBindings() []snapshot.Binding {
	namespaces := map[string]bool{}
	for _, n := range b.of(snapshot.Role, snapshot.RoleBinding, snapshot.ClusterRole, snapshot.ClusterRoleBinding) {
		namespaces[n.ref.Namespace] = true
	}
	if len(b.of(snapshot.ClusterRole)) > 0 {
		for namespace := range b.contents {
			namespaces[namespace] = true
		}
	}
	var found []snapshot.Binding
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		// Where they cannot be listed, unknownRights has the roles go last.
		bindings, _ := b.Bindings(namespace)
		for _, binding := range bindings {
			if b.byUID[binding.UID].doomed() || b.at(binding.Role).doomed() {
				found = append(found, binding)
			}
		}
	}
	return found
}

// rightsOf returns the doomed bindings that name an account, and their roles.
func (b *builder) rightsOf(account snapshot.Ref) []*node {
	return b.index().rights.nodes[subject{account: account}]
}

// granting returns the doomed nodes without which a binding grants less.
func (b *builder) granting(binding snapshot.Binding) []*node {
	nodes := b.atAll([]snapshot.Ref{binding.Ref(), binding.Role})
	if binding.Role.Kind != snapshot.ClusterRole || len(b.of(snapshot.ClusterRole)) == 0 {
		return nodes
	}
	return append(nodes, b.roleParts.get(binding.Role, func() (parts []*node) {
		if role := snapshot.BodyOf[rbacv1.ClusterRole](b.Snapshot, binding.Role); role != nil && role.AggregationRule != nil {
			for _, written := range role.AggregationRule.ClusterRoleSelectors {
				selector := snapshot.Selector(&written)
				parts = append(parts, where(b.of(snapshot.ClusterRole), func(n *node) bool { return selector.Matches(labels.Set(n.obj.Labels)) })...)
			}
		}
		return parts
	})...)
}

// kit returns every doomed node that a controller with this account runs with,
// whether or not the controller is itself in the job.
func (b *builder) kit(account snapshot.Ref) []*node {
	nodes := slices.Concat(b.atAll([]snapshot.Ref{account}), b.rightsOf(account), b.index().users[account])
	for _, n := range b.index().users[account] {
		nodes = append(nodes, b.atAll(b.workload(n).Needs)...)
	}
	for _, o := range b.survivingUsers(account) {
		nodes = append(nodes, b.atAll(b.Workload(o).Needs)...)
	}
	return nodes
}

// survivingUsers returns the workloads that run with an account and stay, if
// the job deletes anything near them.
func (b *builder) survivingUsers(account snapshot.Ref) []*snapshot.Object {
	if len(b.contents[account.Namespace]) == 0 {
		return nil
	}
	return b.survivingByAccount.get(account.Namespace, func() map[snapshot.Ref][]*snapshot.Object {
		users := map[snapshot.Ref][]*snapshot.Object{}
		for _, o := range b.survivors(account.Namespace) {
			w := b.Workload(o)
			users[w.Account] = append(users[w.Account], o)
		}
		return users
	})[account]
}

// grantsTo returns the grants that name a subject in one namespace or, with "", in the cluster.
func (b *builder) grantsTo(who subject, namespace string) []snapshot.Grant {
	return b.grantsBySubject.get(namespace, func() map[subject][]snapshot.Grant {
		bySubject := map[subject][]snapshot.Grant{}
		// Where they cannot be read, orderControllers guesses instead.
		grants, _ := b.OwnGrants(namespace)
		for _, grant := range grants {
			for _, named := range subjectsOf(grant.Binding) {
				bySubject[named] = append(bySubject[named], grant)
			}
		}
		return bySubject
	})[who]
}

// hidesBindings reports whether the RoleBindings in a namespace or, with "", the ClusterRoleBindings cannot be listed.
func (b *builder) hidesBindings(namespace string) bool {
	kind := snapshot.RoleBinding
	if namespace == "" {
		kind = snapshot.ClusterRoleBinding
	}
	return b.hiddenBindings.get(namespace, func() bool {
		_, err := b.List(kind, namespace)
		return snapshot.Failed(err)
	})
}
