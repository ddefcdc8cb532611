package plan

import (
	"slices"

	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// refuseKeptAlone covers the kept objects that no propagation policy can save.
func refuseKeptAlone(v *view) (found finding.List) {
	check := v.containers(&found)
	for _, host := range v.toDelete {
		hosted := where(host.dependents, func(n *node) bool { return n.kept() && slices.Contains(n.hosts, host) })
		check.refuseKept(host.obj, objects(hosted))
	}
	for _, r := range v.releases {
		if r.ControllerDeletes {
			refuseKeptMembers(v, &found, r)
		}
	}
	return found
}

// refuseKeptMembers refuses a release whose own controller would delete what the job is to keep.
func refuseKeptMembers(v *view, found *finding.List, r *release) {
	isCheckedElsewhere := func(n *node) bool {
		switch {
		case n.isContainer():
			// refuseActingForAwaited checks a CRD that the job only awaits.
			return n.obj.Is(snapshot.CRD) && n.isLeftToController()
		case n.release.ControllerDeletes:
			// Such a manager has a refusal of its own.
			return true
		}
		// orderOpening stops this manager before the release's controller can reach it.
		return r.Control == manager.First && !slices.Contains(n.owners, r.manager)
	}
	members := r.prunedMembers()
	cascade := v.cascadeOf(v.nodesOf(members), isCheckedElsewhere)
	v.containers(found).refuseKept(r.Manager, slices.Concat(members, objects(cascade)))
}

// refuseKeptBehindUncertainOwner covers a Namespace or CRD that goes only if its owner does. Once that owner is gone,
// Kubernetes races the job for the contents, and it neither orphans their dependents nor stops a manager.
// Giving the owner the Orphan policy would not help, since its controller may delete the container itself.
func refuseKeptBehindUncertainOwner(v *view) (found finding.List) {
	for _, container := range v.ofKind(snapshot.Namespace, snapshot.CRD) {
		if container.obj.Terminating() || v.ownersAreCertain(container) {
			continue
		}
		contents := v.contentsOf(container)
		racing := without(contents, v.beforeUncertainOwners(container, contents))
		cascade := v.cascadeOf(racing, func(*node) bool { return false })
		// refuseContents reports what is kept in the Namespace itself.
		elsewhere := where(cascade, func(n *node) bool { return v.namespaceOf(n) != container })
		v.containers(&found).refuseKept(container.obj, objects(elsewhere), "name "+container.ref.Arg()+" too")
	}
	return found
}

// cascadeOf returns some nodes, and all that plain DELETEs of them would destroy: their dependents, the
// contents of a Namespace or CRD, and a manager's members. It does not look into those that are checked elsewhere.
func (v *view) cascadeOf(nodes []*node, isCheckedElsewhere func(containerOrManager *node) bool) []*node {
	return closure(nodes, func(n *node) []*node {
		switch {
		case !n.toDelete():
			return nil
		case n.isContainer() && !isCheckedElsewhere(n):
			return slices.Concat(n.dependents, v.contentsOf(n))
		case n.mayPrune() && !isCheckedElsewhere(n):
			return slices.Concat(n.dependents, v.nodesOf(n.release.prunedMembers()))
		}
		return n.dependents
	})
}

// mayPrune reports whether a node is a manager whose controller would delete members, if it were deleted as it is.
func (n *node) mayPrune() bool {
	return n.release != nil && (n.release.Control == manager.Stopped || n.release.ControllerDeletes)
}

// prunedMembers returns the members that the manager's own controller would delete.
func (r *release) prunedMembers() []*snapshot.Object {
	var pruned []*snapshot.Object
	for _, m := range r.Members {
		if r.ControllerWouldDelete(m) {
			pruned = append(pruned, m.Object)
		}
	}
	return pruned
}
