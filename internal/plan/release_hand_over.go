package plan

import (
	"errors"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// handOverReleases leaves to their own controllers the managers that cannot be stopped where they stand.
func (b *builder) handOverReleases() {
	for _, r := range b.releases {
		owner := b.rewritingOwner(r)
		if owner != "" {
			b.handOverRelease(r)
			message := "its own controller deletes its members, because " + owner + " stays, and would undo a stop"
			b.findings.Warn(v1.Warning_LEFT_TO_CONTROLLER, message, r.Manager)
		}
	}
	b.handOverNested()
	for _, r := range b.releases {
		if r.HandedOver && !b.spec.GetPrune() {
			b.awaitMembers(r)
		}
	}
}

// rewritingOwner names an owner outside the job that would undo the stop of a release's manager, or returns "".
func (b *builder) rewritingOwner(r *release) string {
	if r.Control != manager.Stopped {
		return ""
	}
	for _, reference := range r.Manager.Owners {
		if !tools.TraitsOf(reference.Kind).RewritesDependents || b.byUID[reference.UID].doomed() {
			continue
		}
		owner, err := b.Owner(r.Manager, reference)
		mayExist := snapshot.Failed(err) && !errors.Is(err, snapshot.ErrUnresolvable)
		if mayExist || owner != nil && !owner.Terminating() {
			return reference.Kind.Kind + " " + reference.Name
		}
	}
	return ""
}

// handOverRelease is HandOver for a release whose members and hooks are in the job already.
func (b *builder) handOverRelease(r *release) {
	r.HandOver()
	for _, member := range where(r.members, (*node).doomed) {
		member.hosts = append(member.hosts, r.manager)
	}
	if hooks := slices.Concat(r.pre, r.post); len(hooks) > 0 {
		b.nodes = without(b.nodes, hooks)
		r.pre, r.post = nil, nil
	}
}

// handOverNested covers the managers below one that is left to its controller. Only that
// controller knows whether they go, so the job must not empty them either.
func (b *builder) handOverNested() {
	for again := true; again; {
		again = false
		leftMembers := map[*node]bool{}
		for _, r := range b.releases {
			for _, n := range r.members {
				leftMembers[n] = leftMembers[n] || r.HandedOver
			}
		}
		for _, r := range b.releases {
			emptiedByJob := r.Control == manager.Stopped || r.Control == manager.Begun
			if emptiedByJob && (r.manager.isOrFollows(leftMembers) || r.manager.isLeftToController()) {
				b.handOverRelease(r)
				again = true
			}
		}
	}
}

// isLeftToController reports whether a node, or what brought it into the job, is some controller's to delete.
// In a retry, the manager that it was left to may be gone.
func (n *node) isLeftToController() bool {
	for at := n; at != nil; at = at.parent {
		if at.isAwaitedFromController() {
			return true
		}
	}
	return false
}

// isAwaitedFromController leaves out what is only left to Kubernetes, since the job sets that off itself.
func (n *node) isAwaitedFromController() bool {
	return n.action == v1.Resource_AWAIT && n.leftTo == nil && !n.left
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

// awaitMembers keeps the job from deleting what a controller turns out to leave, unless the job has a reason of its own.
func (b *builder) awaitMembers(r *release) {
	for _, n := range where(slices.Concat(r.members, r.records), (*node).doomed) {
		namespace := b.namespaceOf(n)
		inTarget := namespace.doomed() && namespace.targeted
		if n.parent == r.manager && !n.targeted && !inTarget {
			n.action = v1.Resource_AWAIT
		}
	}
}

// refuseActingForAwaited refuses what the job would have to do ahead of a CRD or an operator that it only awaits.
// Whoever is to delete that one may spare it.
func (b *builder) refuseActingForAwaited(n *node) {
	if n.obj.Terminating() || !n.isLeftToController() {
		return
	}
	unnamed := func(other *node) bool { return other.doomed() && !other.targeted }
	if n.obj.Is(snapshot.CRD) {
		// Only an instance's own DELETE could orphan these.
		kept := where(withDependents(where(b.contentsOf(n), unnamed)), (*node).kept)
		Containers{Snapshot: b.Snapshot, Findings: b.findings, Kept: b.keepReason}.refuseKept(n.obj, objects(kept))
	}
	if n.release == nil || len(n.release.Operands) == 0 {
		return
	}
	for _, operand := range where(n.brought, unnamed) {
		if operand.action == v1.Resource_DELETE && slices.ContainsFunc(n.release.Operands, func(s snapshot.Scope) bool { return s.Kind == operand.ref.Kind }) {
			message := n.ref.String() + " is left to a controller that may spare it, but its instances would have to go first"
			b.findings.Refuse(v1.Refusal_OUTSIDE_INSTANCES, message, "name those instances too, or --prune", operand.obj)
		}
	}
}
