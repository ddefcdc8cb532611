package plan

import (
	"errors"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// handOverReleases leaves to their own controllers the managers that cannot be stopped where they stand.
func (c *collector) handOverReleases() {
	for _, r := range c.releases {
		owner := c.rewritingOwner(r)
		if owner != "" {
			c.handOverRelease(r)
			message := "its own controller deletes its members, because " + owner + " stays, and would undo a stop"
			c.findings.Warn(v1.Warning_LEFT_TO_CONTROLLER, message, r.Manager)
		}
	}
	c.handOverNested()
	for _, r := range c.releases {
		if r.HandedOver && !c.spec.GetPrune() {
			c.awaitMembers(r)
		}
	}
}

// rewritingOwner names an owner outside the job that would undo the stop of a release's manager, or returns "".
func (v *view) rewritingOwner(r *release) string {
	if r.Control != manager.Stopped {
		return ""
	}
	for _, reference := range r.Manager.Owners {
		if !tools.TraitsOf(reference.Kind).RewritesDependents || v.byUID[reference.UID].toDelete() {
			continue
		}
		owner, err := v.Owner(r.Manager, reference)
		mayExist := snapshot.Failed(err) && !errors.Is(err, snapshot.ErrUnresolvable)
		if mayExist || owner != nil && !owner.Terminating() {
			return reference.Kind.Kind + " " + reference.Name
		}
	}
	return ""
}

// handOverRelease is HandOver for a release whose members and hooks are in the job already.
func (c *collector) handOverRelease(r *release) {
	r.HandOver()
	for _, member := range where(r.members, (*node).toDelete) {
		member.hosts = append(member.hosts, r.manager)
	}
	if hooks := slices.Concat(r.pre, r.post); len(hooks) > 0 {
		c.nodes = without(c.nodes, hooks)
		r.pre = nil
		r.post = nil
	}
}

// handOverNested covers the managers below one that is left to its controller. Only that
// controller knows whether they go, so the job must not empty them either.
func (c *collector) handOverNested() {
	for again := true; again; {
		again = false
		leftMembers := map[*node]bool{}
		for _, r := range c.releases {
			for _, n := range r.members {
				leftMembers[n] = leftMembers[n] || r.HandedOver
			}
		}
		for _, r := range c.releases {
			emptiedByJob := r.Control == manager.Stopped || r.Control == manager.Begun
			if emptiedByJob && (r.manager.isOrFollows(leftMembers) || r.manager.isLeftToController()) {
				c.handOverRelease(r)
				again = true
			}
		}
	}
}

// isLeftToController reports whether a node, or what brought it into the job, is some controller's to delete.
// In a retry, the manager that it was left to may be gone.
func (n *node) isLeftToController() bool {
	for at := n; at != nil; at = at.parent {
		if at.isAwaited() {
			return true
		}
	}
	return false
}

// isAwaited reports whether somebody else decides that a node goes.
// What the job leaves to its container does not count.
func (n *node) isAwaited() bool {
	return n.action == v1.Resource_AWAIT && n.leftTo == nil && !n.leftToNamespace
}

// isOrFollows reports whether a node is one of some members, or is in the job through one that is no target.
func (n *node) isOrFollows(members map[*node]bool) bool {
	for at := n; at != nil; at = at.parent {
		if members[at] && (at == n || !at.targeted) {
			return true
		}
	}
	return false
}

// awaitMembers stops the job from deleting what a controller turns out to keep,
// unless the job has a reason of its own.
func (c *collector) awaitMembers(r *release) {
	for _, n := range where(slices.Concat(r.members, r.records), (*node).toDelete) {
		namespace := c.namespaceOf(n)
		inTarget := namespace.toDelete() && namespace.targeted
		if n.parent == r.manager && !n.targeted && !inTarget {
			n.action = v1.Resource_AWAIT
		}
	}
}

// refuseActingForAwaited refuses what the job would have to do ahead of a CRD or an operator that it only awaits.
// Whoever is to delete that one may keep it.
func refuseActingForAwaited(v *view) (found finding.List) {
	unnamed := func(n *node) bool { return n.toDelete() && !n.targeted }
	isAwaited := func(n *node) bool { return !n.obj.Terminating() && n.isLeftToController() }
	for _, crd := range where(v.ofKind(snapshot.CRD), isAwaited) {
		// Only an instance's own DELETE could orphan these.
		kept := where(withDependents(where(v.contentsOf(crd), unnamed)), (*node).kept)
		v.containers(&found).refuseKept(crd.obj, objects(kept))
	}
	for _, r := range v.releases {
		if len(r.Operands) == 0 || !isAwaited(r.manager) {
			continue
		}
		for _, n := range where(r.manager.brought, unnamed) {
			isOperand := slices.ContainsFunc(r.Operands, func(scope snapshot.Scope) bool { return scope.Kind == n.ref.Kind })
			if isOperand && n.action == v1.Resource_DELETE {
				message := r.Name + " is left to a controller that may keep it, but its instances would have to go first"
				found.Refuse(v1.Refusal_OUTSIDE_INSTANCES, message, "name those instances too, or --prune", n.obj)
			}
		}
	}
	return found
}
