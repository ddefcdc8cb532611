package plan

import (
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

var (
	ownerFirst     = &reason{text: "an owner before its dependents", strength: byOwner, native: true}
	uncertainOwner = &reason{
		text: "an owner that may stay before its dependents", strength: byUncertainOwner, native: true,
	}
	ownerBeforeAll = &reason{
		text: "an owner that may stay before all that its dependent brings", strength: byStop, quiet: true,
	}
	contentsFirst = &reason{text: "contents before their Namespace or CRD", strength: byContainer, native: true}
	withNamespace = &reason{text: "left to its Namespace", strength: byContainer, native: true}
)

// orderOwners deletes an owner first, so that it does not replace its dependents.
func orderOwners(v *view) (found orderings) {
	for _, owner := range v.toDelete {
		switch {
		case len(owner.dependents) == 0:
		// These wait for their dependents, not the other way round.
		case owner.obj.Terminating() && owner.obj.Has(snapshot.ForegroundFinalizer):
		case owner.release != nil && owner.release.Control != manager.First:
		default:
			dependents := where(owner.dependents, func(n *node) bool {
				inside := owner.obj.Is(snapshot.Namespace) && n.ref.Namespace == owner.ref.Name
				instance := owner.obj.Is(snapshot.CRD) && n.obj.Type.Plural() == owner.ref.Name
				return !inside && !instance && !n.leftToNamespace
			})
			found.exactlyBefore(ownerFirst, []*node{owner}, dependents)
		}
	}
	return found
}

// orderUncertainOwners covers a Namespace, CRD or manager that is in the job only through an owner that may
// stay. What it brings in would normally precede it, and so that owner too. Here it waits for the owner instead.
func orderUncertainOwners(v *view) (found orderings) {
	var preparations groups[*node]
	for _, n := range v.nodes {
		if n.subject != nil {
			preparations.add(n.subject, n)
		}
	}
	for _, n := range v.toDelete {
		if !n.isContainer() && n.release == nil || n.obj.Terminating() || v.ownersAreCertain(n) {
			continue
		}
		brought := closure([]*node{n}, func(n *node) []*node {
			next := slices.Concat(n.dependents, n.brought, preparations.nodes[n])
			if n.isContainer() && n.toDelete() {
				next = append(next, v.contentsOf(n)...)
			}
			return where(next, func(n *node) bool { return !n.targeted })
		})
		// What is left to Kubernetes needs no order, and a manager's own stop has one already.
		brought = where(brought[1:], func(other *node) bool {
			return other.leftTo == nil && !other.leftToNamespace && other.subject != n
		})
		owners := v.decidingOwners(n)
		found.exactlyBefore(ownerBeforeAll, owners, without(brought, owners))
	}
	return found
}

// orderContainers puts a Namespace, a CRD or an operator after its contents.
func orderContainers(v *view) (found orderings) {
	contentsBefore := func(contents []*node, container *node) {
		if v.ownersAreCertain(container) {
			// Those owners wait for the contents too.
			found.before(contentsFirst, contents, []*node{container})
			return
		}
		found.exactlyBefore(contentsFirst, contents, []*node{container})
		found.before(contentsFirst, v.beforeUncertainOwners(container, contents), []*node{container})
	}
	for _, namespace := range v.ofKind(snapshot.Namespace) {
		contents := v.contents[namespace.ref.Name]
		contentsBefore(where(contents, (*node).hasOwnTurn), namespace)
		left := where(contents, func(n *node) bool { return n.leftToNamespace })
		found.exactlyBefore(withNamespace, []*node{namespace}, left)
	}
	for _, n := range v.toDelete {
		for _, scope := range v.instanceScopes(n) {
			instances := v.byKind[scope.Kind]
			if scope.Namespace != "" {
				byNamespace := v.byNamespace(scope.Kind).nodes
				instances = slices.Concat(byNamespace[""], byNamespace[scope.Namespace])
			}
			if n.obj.Is(snapshot.CRD) {
				contentsBefore(instances, n)
			} else {
				found.before(knownController, instances, []*node{n})
			}
		}
	}
	return found
}

// beforeUncertainOwners picks the contents that go before their container's owners, although those may stay:
// the ones that only the job can delete safely. What is in the job only because of such an owner cannot go first.
// What cannot be read is picked too, since nobody knows what would go with it.
func (v *view) beforeUncertainOwners(container *node, contents []*node) []*node {
	uncertain := where(closure([]*node{container}, v.decidingOwners), v.mayStay)
	return where(contents, func(n *node) bool {
		return n.unreadable() || (n.needsOwnDelete() && !slices.ContainsFunc(uncertain, n.cameThrough))
	})
}

// needsOwnDelete reports whether a container's cleanup would destroy what the job keeps.
// That cleanup orphans nothing, and stops no manager.
func (n *node) needsOwnDelete() bool {
	return n.action == v1.Resource_DELETE && (n.orphan || n.release != nil && n.release.Control == manager.Stopped)
}

// cameThrough reports whether a node is in the job because another is.
func (n *node) cameThrough(other *node) bool {
	for above := n.parent; above != nil; above = above.parent {
		if above == other {
			return true
		}
	}
	return false
}
