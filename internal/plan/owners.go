package plan

import (
	"slices"

	"teardown.dev/teardown/internal/snapshot"
)

// decidingOwners returns a node's owners, or the host that brought it in, if it has no other reason to be in the job.
func (b *builder) decidingOwners(n *node) []*node {
	// A container that has an owner may itself be in the job only through this node.
	isReason := func(container *node) bool {
		return container.doomed() && (container.targeted || len(container.owners) == 0)
	}
	switch {
	case n.obj == nil, n.targeted, n.badges != nil, isReason(b.namespaceOf(n)), isReason(b.crdOf(n)):
		return nil
	case slices.Contains(n.hosts, n.parent):
		return []*node{n.parent}
	}
	return n.owners
}

// ownersAreCertain reports whether the owners that a node is in the job for would go at once.
// Kubernetes leaves it alone until they are gone. An owner that has a finalizer may never go,
// or its controller may decide to spare the dependent.
func (b *builder) ownersAreCertain(n *node) bool {
	certain, known := b.certainties[n]
	if known {
		return certain
	}
	owners := b.decidingOwners(n)
	if len(owners) == 0 {
		return true
	}
	if b.certainties == nil {
		b.certainties = map[*node]bool{}
	}
	// Stored first, in case of an owner cycle.
	b.certainties[n] = true
	b.certainties[n] = !slices.ContainsFunc(owners, func(owner *node) bool {
		// A Namespace or CRD stays for as long as anything in it does, and a controller may spare what is left to it.
		mayStay := len(owner.obj.Finalizers) > 0 || owner.container() || owner.isAwaitedFromController()
		if crd := b.crdOf(owner); crd.doomed() && !owner.targeted {
			mayStay = mayStay || b.whyContentsAreLeft(crd) != ""
		}
		return mayStay || snapshot.Failed(b.dryRunDelete(owner)) || !b.ownersAreCertain(owner)
	})
	return b.certainties[n]
}

// collected reports whether the garbage collector, or a controller, deletes a node once those above it are gone.
func (n *node) collected() bool {
	orphaned := slices.ContainsFunc(n.owners, func(owner *node) bool { return owner.orphan })
	hasOtherOwners := n.targeted && len(n.owners) < len(n.obj.Owners)
	return len(n.hosts) > 0 || len(n.owners) > 0 && !orphaned && !hasOtherOwners
}
