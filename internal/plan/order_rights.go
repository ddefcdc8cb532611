package plan

import (
	"maps"
	"slices"

	"teardown.dev/teardown/internal/snapshot"
)

var rightsLast = &reason{text: "everything before the caller's own rights", strength: byRights, quiet: true}

// orderRights leaves to the end whatever lets the caller do the rest.
func (b *builder) orderRights() {
	// No binding is behind this group's rights.
	admin := slices.Contains(b.Caller.Groups, "system:masters")
	var account []*node
	if ref, ok := snapshot.UserAccount(b.Caller.User); ok && b.nodeAt(ref).toDelete() {
		account = withDependents([]*node{b.nodeAt(ref)})
	}
	scoped := map[string][]*node{}
	for _, binding := range b.callerBindings(admin) {
		bindingAndRole := b.toDeleteAt([]snapshot.Ref{binding.Ref(), binding.Role})
		scoped[binding.Namespace] = append(scoped[binding.Namespace], bindingAndRole...)
	}
	for _, n := range b.unknownRights(admin) {
		scoped[n.ref.Namespace] = append(scoped[n.ref.Namespace], n)
	}
	rights := map[*node]bool{}
	for _, nodes := range append(slices.Collect(maps.Values(scoped)), account) {
		for _, n := range nodes {
			rights[n] = true
			n.last = true
			if b.namespaceOf(n).toDelete() {
				n.leaveToNamespace()
				b.namespaceOf(n).last = true
			}
		}
	}
	if len(rights) == 0 {
		return
	}
	others := func(nodes []*node) []*node {
		return where(nodes, func(n *node) bool { return !rights[n] && !n.leftToNamespace })
	}
	b.before(rightsLast, others(b.toDelete), account)
	for _, namespace := range slices.Sorted(maps.Keys(scoped)) {
		covered := b.toDelete
		if namespace != "" {
			// A RoleBinding can grant the right to delete its own Namespace.
			itself := b.toDeleteAt([]snapshot.Ref{{Kind: snapshot.Namespace, Name: namespace}})
			covered = slices.Concat(b.contents[namespace], itself)
		}
		// A token outlives its account for a few seconds. Rights end at once.
		b.before(rightsLast, append(others(covered), where(account, (*node).hasOwnTurn)...), scoped[namespace])
	}
}

// callerBindings returns the caller's bindings that the job deletes, or whose role it does.
func (v *view) callerBindings(admin bool) []snapshot.Binding {
	rbac := v.ofKind(snapshot.Role, snapshot.ClusterRole, snapshot.RoleBinding, snapshot.ClusterRoleBinding)
	if admin || len(rbac) == 0 {
		return nil
	}
	var found []snapshot.Binding
	for _, namespace := range slices.Compact(append([]string{""}, slices.Sorted(maps.Keys(v.contents))...)) {
		// unknownRights covers the ones that cannot be listed.
		bindings, _ := v.Bindings(namespace)
		for _, binding := range bindings {
			if binding.Covers(v.Caller) && (v.byUID[binding.UID].toDelete() || v.nodeAt(binding.Role).toDelete()) {
				found = append(found, binding)
			}
		}
	}
	return found
}

// unknownRights returns the roles to be deleted whose bindings cannot be listed. Any of them may be the caller's.
func (v *view) unknownRights(admin bool) []*node {
	if admin {
		return nil
	}
	return where(v.ofKind(snapshot.Role, snapshot.ClusterRole), func(role *node) bool {
		return v.hidesBindings(role.ref.Namespace)
	})
}
