package plan

import (
	"errors"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// handOver leaves to a Namespace those of its contents that must not go before it is asked.
func (b *builder) handOver() {
	for _, namespace := range b.ofKind(snapshot.Namespace) {
		b.leaveDependentsOfUnreadable(namespace)
		b.leaveWebhookBackends(namespace)
	}
}

// whyContentsAreLeft says why the job must not empty a container itself, or returns "".
func (v *view) whyContentsAreLeft(n *node) string {
	return v.leftBecause.get(n, func() string {
		// Kubernetes would not prune for a manager, or orphan a kept dependent.
		onlyTheJobCanEmptyIt := slices.ContainsFunc(v.contentsOf(n), func(content *node) bool {
			return content.orphan || content.release != nil && v.actsFor(content)
		})
		switch {
		case n.obj.Terminating():
			return ""
		case n.action == v1.Resource_AWAIT, n.isLeftToController():
			// They may keep it, so nothing may be deleted for its sake.
			return "somebody else deletes it"
		case onlyTheJobCanEmptyIt:
			return ""
		case v.goesOnlyWithOwner(n):
			return "you may not delete it, though its owner may take it along"
		case !v.ownersAreCertain(n):
			return "it goes only if its owner does"
		}
		return ""
	})
}

// goesOnlyWithOwner reports whether the caller is denied a DELETE that the garbage collector will send.
func (v *view) goesOnlyWithOwner(n *node) bool {
	denial, denied := errors.AsType[*snapshot.Denial](v.dryRunDelete(n))
	if !denied || denial.FailedWebhook != "" || !n.isCollected() {
		return false
	}
	// An owner that is in the job only through this node would never go first.
	reasons := closure(n.owners, func(above *node) []*node {
		if above.parent == nil {
			return nil
		}
		return append(slices.Clone(v.decidingOwners(above)), above.parent)
	})
	return !slices.Contains(reasons, n)
}

// leaveContents has Kubernetes empty a container, as it would under kubectl.
func (b *builder) leaveContents(container *node, because string) {
	// An instance may own its CRD, and then goes first.
	owners := set(closure([]*node{container}, b.decidingOwners))
	contents := where(b.contentsOf(container), func(n *node) bool {
		return !n.targeted && n.ownershipMarks == nil && !owners[n]
	})
	for _, n := range contents {
		// Leave a manager to its controller only if the job deletes nothing for it.
		if n.release != nil && !b.actsFor(n) {
			b.leaveManager(n.release)
		}
	}
	if leaveTo(container, b.withCascade(contents)) {
		message := "Kubernetes deletes its contents, in its own order, because " + because
		b.findings.Warn(v1.Warning_LEFT_TO_CONTROLLER, message, container.obj)
	}
}

// leaveManager has a manager go with its container. It refuses the job if that would prune what is to be kept.
func (b *builder) leaveManager(r *release) {
	if r.Control == manager.Stopped {
		// Without the stop, its controller prunes.
		refuseKeptMembers(b.view, b.findings, r)
	}
	r.LetControllerFinalize()
}

// withCascade returns some nodes, and those that are in the job only because Kubernetes would collect them next.
func (v *view) withCascade(nodes []*node) []*node {
	return closure(nodes, func(n *node) []*node {
		return where(n.dependents, func(dependent *node) bool {
			return len(v.decidingOwners(dependent)) > 0 && dependent.isCollected() && !dependent.orphan
		})
	})
}

// leaveTo has some nodes go with their container or owner, and reports whether there were any.
func leaveTo(container *node, nodes []*node) bool {
	nodes = where(nodes, func(n *node) bool {
		// A manager that is to be stopped must be finished by the job too.
		isStoppedByJob := n.release != nil && n.release.Control != manager.First
		return n.action == v1.Resource_DELETE && !isStoppedByJob && n != container
	})
	for _, n := range nodes {
		n.action = v1.Resource_AWAIT
		n.leftTo = container
	}
	return len(nodes) > 0
}

// leaveDependentsOfUnreadable leaves what an unreadable object owns to its Namespace, since that
// owner may be marked to be kept. The Namespace is asked to go only once the owner can be read.
func (b *builder) leaveDependentsOfUnreadable(namespace *node) {
	for _, unreadable := range b.UnreadableIn(namespace.ref) {
		message := "it is not asked to go while " + unreadable.Name + " cannot be read"
		b.findings.Warn(v1.Warning_UNINSPECTED, message, namespace.obj)
		owned := where(b.contentsOf(namespace), func(n *node) bool {
			isUnreadable := func(owner snapshot.Owner) bool { return unreadable.Covers(owner.Kind) }
			return !n.targeted && slices.ContainsFunc(b.ownersOf(n.obj), isUnreadable)
		})
		leaveTo(namespace, inside(namespace, withDependents(owned)))
	}
}

// leaveWebhookBackends keeps a webhook running that stays, and must admit the DELETE of its own Namespace.
func (b *builder) leaveWebhookBackends(namespace *node) {
	if len(b.byNamespace(snapshot.Service).nodes[namespace.ref.Name]) == 0 {
		return
	}
	for _, webhook := range b.Webhooks() {
		needed := webhook.Service.Namespace == namespace.ref.Name && !webhook.FailsOpen &&
			webhook.Covers(namespace.obj.Type, admissionv1.Delete) && webhook.Selects(b.Snapshot, namespace.obj)
		if !needed || b.byUID[webhook.Configuration.UID].toDelete() {
			continue
		}
		backend := slices.Clone(b.backend(webhook.Service).nodes)
		for _, n := range backend {
			w := b.workload(n)
			if w != nil {
				backend = slices.Concat(backend, b.toDeleteAt(w.Needs), b.rightsOf(w.Account))
			}
		}
		// Their owners would take them along.
		backend = closure(backend, func(n *node) []*node { return slices.Concat(n.owners, n.hosts) })
		leaveTo(namespace, inside(namespace, withDependents(backend)))
	}
}

func inside(namespace *node, nodes []*node) []*node {
	return where(nodes, func(n *node) bool { return n.ref.Namespace == namespace.ref.Name })
}
