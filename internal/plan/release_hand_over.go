package plan

import (
	"errors"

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
			r.handOver()
			message := "its own controller deletes its members, because " + owner + " stays, and would undo a stop"
			b.findings.Warn(v1.Warning_LEFT_TO_CONTROLLER, message, r.Manager)
		}
	}
	for _, r := range b.releases {
		r.handOverNested()
	}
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

// handOver is HandOver for a release whose members are in the job already.
func (r *release) handOver() {
	r.HandOver()
	for _, member := range where(r.members, (*node).doomed) {
		member.hosts = append(member.hosts, r.manager)
	}
}

// handOverNested follows a manager that is left to its controller. That one deletes the
// managers among its members and waits for them, so their own controller must still finalize them.
func (r *release) handOverNested() {
	if r.Control != manager.First || !r.ControllerDeletes {
		return
	}
	for _, n := range r.members {
		nested := n.release
		if nested != nil && nested.Control == manager.Stopped && tools.TraitsOf(n.ref.Kind).StopHaltsFinalizing {
			nested.handOver()
			nested.handOverNested()
		}
	}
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
