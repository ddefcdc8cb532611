package plan

import (
	"errors"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/object"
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
		mayExist := object.Failed(err) && !errors.Is(err, object.ErrUnresolvable)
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
		handedOver := map[*node]bool{}
		for _, r := range b.releases {
			for _, n := range r.members {
				handedOver[n] = handedOver[n] || r.HandedOver
			}
		}
		for _, r := range b.releases {
			emptiedByJob := r.Control == manager.Stopped || r.Control == manager.Begun
			if emptiedByJob && r.manager.isLeftToController(handedOver) {
				b.handOverRelease(r)
				again = true
			}
		}
	}
}

// isLeftToController reports whether a node, or anything that brought it into the job, is left to a controller.
// In a retry, the manager that it was left to may be gone.
func (n *node) isLeftToController(handedOver map[*node]bool) bool {
	for ; n != nil; n = n.parent {
		if handedOver[n] || n.action == v1.Resource_AWAIT {
			return true
		}
	}
	return false
}

// awaitMembers keeps the job from deleting what a controller turns out to leave, unless the job has a reason of its own.
func (b *builder) awaitMembers(r *release) {
	for _, n := range where(r.members, (*node).doomed) {
		namespace := b.namespaceOf(n)
		inTarget := namespace.doomed() && namespace.targeted
		if n.parent == r.manager && !n.targeted && !inTarget {
			n.action = v1.Resource_AWAIT
		}
	}
}
