package plan

import (
	"slices"

	"teardown.dev/teardown/internal/snapshot"
)

// decidingOwners returns a node's owners, or the host that brought it in, if it has no other reason to be in the job.
func (v *view) decidingOwners(n *node) []*node {
	// A container that has an owner may itself be in the job only through this node.
	isReason := func(container *node) bool {
		return container.toDelete() && (container.targeted || len(container.owners) == 0)
	}
	switch {
	case n.obj == nil, n.targeted, n.ownershipMarks != nil, isReason(v.namespaceOf(n)), isReason(v.crdOf(n)):
		return nil
	case slices.Contains(n.hosts, n.parent):
		return []*node{n.parent}
	}
	return n.owners
}

// ownersAreCertain reports whether the owners that a node is in the job for would go at once.
// Kubernetes leaves it alone until they are gone. An owner that has a finalizer may never go,
// or its controller may decide to keep the dependent.
func (v *view) ownersAreCertain(n *node) bool {
	certain, known := v.certainties[n]
	if known {
		return certain
	}
	owners := v.decidingOwners(n)
	if len(owners) == 0 {
		return true
	}
	if v.certainties == nil {
		v.certainties = map[*node]bool{}
	}
	// Stored first, in case of an owner cycle.
	v.certainties[n] = true
	v.certainties[n] = !slices.ContainsFunc(owners, v.mayStay)
	return v.certainties[n]
}

// mayStay reports whether an owner may still be there after its turn.
func (v *view) mayStay(owner *node) bool {
	// A Namespace or CRD stays for as long as anything in it does, and a controller may keep what is left to it.
	mayStay := len(owner.obj.Finalizers) > 0 || owner.isContainer() || owner.isAwaited()
	if crd := v.crdOf(owner); crd.toDelete() && !owner.targeted {
		mayStay = mayStay || v.whyContentsAreLeft(crd) != ""
	}
	return mayStay || snapshot.Failed(v.dryRunDelete(owner)) || !v.ownersAreCertain(owner)
}

// isCollected reports whether the garbage collector, or a controller, deletes a node once those above it are gone.
func (n *node) isCollected() bool {
	orphaned := slices.ContainsFunc(n.owners, func(owner *node) bool { return owner.orphan })
	hasOtherOwners := n.targeted && len(n.owners) < len(n.obj.Owners)
	return len(n.hosts) > 0 || len(n.owners) > 0 && !orphaned && !hasOtherOwners
}
