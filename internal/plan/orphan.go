package plan

import (
	"slices"

	"teardown.dev/teardown/internal/manager"
)

// chooseOrphans picks the owners that must not cascade. One Background delete
// anywhere up the chain would have the garbage collector reach a kept object.
func (c *collector) chooseOrphans() {
	var aboveKept, aboveStopped []*node
	for _, n := range c.nodes {
		switch {
		case n.kept():
			aboveKept = append(aboveKept, n.owners...)
		case n.toDelete() && n.orphansAll:
			aboveKept = append(aboveKept, n)
		}
		// A manager's owner would have it deleted, and pruning, before it is stopped.
		if n.toDelete() && n.release != nil && n.release.Control == manager.Stopped {
			aboveStopped = append(aboveStopped, n.owners...)
		}
	}
	setOrphan(closure(aboveKept, c.cascadingTo))

	var abovePruning []*node
	for _, n := range c.managersReachingKept() {
		abovePruning = append(abovePruning, c.cascadingTo(n)...)
	}
	setOrphan(closure(abovePruning, c.cascadingTo))
	setOrphan(closure(aboveStopped, func(n *node) []*node { return n.owners }))
}

func setOrphan(nodes []*node) {
	for _, n := range nodes {
		n.orphan = true
	}
}

// cascadingTo returns the nodes whose Background DELETE would have Kubernetes delete a node before the job does.
// Beside its owners, those are the owners of a Namespace or CRD that is in the job only through them.
func (v *view) cascadingTo(n *node) []*node {
	above := n.owners
	for _, container := range []*node{v.namespaceOf(n), v.crdOf(n)} {
		// What is named goes before those owners instead: see orderContainers.
		if !n.targeted && container.toDelete() && len(v.decidingOwners(container)) > 0 {
			above = slices.Concat(above, container.owners)
		}
	}
	return above
}

// managersReachingKept returns the managers whose pruning would destroy a kept object: a member, or
// something that goes with a member, as its dependent, its contents or a member of its own.
func (v *view) managersReachingKept() []*node {
	var prunedBy groups[*node]
	for _, n := range where(v.toDelete, (*node).mayPrune) {
		for _, m := range n.release.Members {
			if n.release.ControllerWouldDelete(m) {
				prunedBy.add(v.byUID[m.Object.UID], n)
			}
		}
	}
	if len(prunedBy.keys) == 0 {
		return nil
	}
	keptOrOrphaning := where(v.nodes, func(n *node) bool { return n.kept() || n.orphan })
	reaching := closure(keptOrOrphaning, func(n *node) []*node {
		containers := where([]*node{v.namespaceOf(n), v.crdOf(n)}, (*node).toDelete)
		return slices.Concat(n.owners, n.hosts, containers, prunedBy.nodes[n])
	})
	return where(reaching, (*node).mayPrune)
}

// mayPrune reports whether a node is a manager whose controller would delete members, if it were deleted as it is.
func (n *node) mayPrune() bool {
	return n.toDelete() && n.release != nil && (n.release.Control == manager.Stopped || n.release.ControllerDeletes)
}
