package plan

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"teardown.dev/teardown/internal/object"
)

// finalized reports whether a node's object needs a third party to let it go.
// One that cannot be read might.
func (n *node) finalized() bool {
	if n.obj == nil || n.unreadable() {
		return n.unreadable()
	}
	return n.doomed() && slices.ContainsFunc(n.obj.Finalizers, func(name string) bool {
		// teardown removes a manager's pruning finalizer itself.
		return object.ThirdParty(name) && (n.release == nil || !slices.Contains(n.release.Pruning, name))
	})
}

// orderControllers keeps a finalized object's controller working until the object is gone.
func (b *builder) orderControllers() {
	var byScope groups[object.Scope]
	for _, n := range where(b.nodes, (*node).finalized) {
		byScope.add(object.Scope{Kind: n.ref.Kind}, n)
		if n.ref.Namespace != "" {
			byScope.add(n.ref.Scope(), n)
		}
	}
	var unknown []*node
	for scope, nodes := range byScope.all {
		t, _ := b.Type(scope.Kind)
		if t == nil || !b.mayHoldController() {
			continue
		}
		grants, err := b.grants(scope.Namespace)
		b.before(knownController, nodes, b.controllers(grants, t, "update", "patch"))
		if err != nil && !errors.Is(err, object.ErrPending) {
			unknown = append(unknown, nodes...)
		}
	}
	if len(unknown) == 0 {
		return
	}
	guesses := b.of(object.CRD)
	for _, account := range slices.Concat(b.index().accounts, refs(b.of(object.ServiceAccount))) {
		if !object.PutBack(account) {
			guesses = append(guesses, b.kit(account, true)...)
		}
	}
	b.before(guessedController, unknown, guesses)
}

func refs(nodes []*node) []object.Ref {
	all := make([]object.Ref, len(nodes))
	for i, n := range nodes {
		all[i] = n.ref
	}
	return all
}

// mayHoldController saves reading RBAC for a job that holds only custom resources.
func (b *builder) mayHoldController() bool {
	for _, nodes := range b.byKind {
		if nodes[0].obj != nil && nodes[0].obj.Type.Builtin {
			return true
		}
	}
	return false
}

// grants returns those of one namespace alone or, with "", of the cluster.
func (b *builder) grants(namespace string) ([]object.Grant, error) {
	grants, err := b.Grants(namespace)
	return slices.DeleteFunc(grants, func(g object.Grant) bool { return g.Namespace != namespace }), err
}

// controllers returns the doomed nodes that whoever may do this to a type depends on.
func (b *builder) controllers(grants []object.Grant, t *object.Type, verbs ...string) []*node {
	var nodes []*node
	seen := map[object.Ref]bool{}
	for _, grant := range grants {
		if !grant.Allows(t, verbs...) {
			continue
		}
		// Its subject may run outside the cluster.
		nodes = append(nodes, b.granting(grant.Binding)...)
		accounts := grant.Accounts()
		if slices.ContainsFunc(grant.Subjects, func(s rbacv1.Subject) bool { return s.Kind == rbacv1.GroupKind && strings.HasPrefix(s.Name, "system:") }) {
			for _, account := range b.index().accounts {
				if grant.Covers(object.AccountIdentity(account)) {
					accounts = append(accounts, account)
				}
			}
		}
		for _, account := range accounts {
			if !seen[account] {
				seen[account] = true
				nodes = append(nodes, b.equipment(account)...)
			}
		}
	}
	return nodes
}

// equipment is a controller's kit, and what it reads through the API.
func (b *builder) equipment(account object.Ref) []*node {
	nodes := b.kit(account, true)
	// The control plane's own controllers may read every kind, and need none.
	if account.Namespace == "kube-system" && len(b.index().users[account]) == 0 {
		return nodes
	}
	var names []string
	for _, n := range b.index().users[account] {
		names = append(names, b.workload(n).Words...)
	}
	grants, _ := b.Grants(account.Namespace)
	who := object.AccountIdentity(account)
	for _, grant := range grants {
		if !grant.Covers(who) {
			continue
		}
		// A controller's caches stop when a kind that it watches goes.
		nodes = append(nodes, where(b.of(object.CRD), func(crd *node) bool {
			t := b.Defined(crd.ref.Name)
			return t != nil && grant.Allows(t, "get", "list", "watch")
		})...)
		for _, rule := range grant.Rules {
			names = append(names, rule.ResourceNames...)
		}
	}
	for _, name := range names {
		nodes = append(nodes, b.atAll([]object.Ref{
			{Kind: object.ConfigMap, Namespace: account.Namespace, Name: name},
			{Kind: object.Secret, Namespace: account.Namespace, Name: name},
			{Kind: object.Lease, Namespace: account.Namespace, Name: name},
		})...)
	}
	return nodes
}

// orderStorage keeps a storage driver working until its claims and volumes are gone.
func (b *builder) orderStorage() {
	var byDriver groups[string]
	for _, claim := range b.of(object.Claim) {
		ref, volume := b.volumeOf(claim)
		b.edges = append(b.edges, edge{rule: volumeAfterClaim, first: []*node{claim}, then: b.atAll([]object.Ref{ref}), exact: true})
		if ref.Name != "" {
			byDriver.add(driverOf(volume), claim)
		}
		if body := object.BodyOf[corev1.PersistentVolumeClaim](b.Snapshot, claim.ref); body != nil && body.Spec.StorageClassName != nil {
			b.before(driverLast, []*node{claim}, b.atAll([]object.Ref{{Kind: object.StorageClass, Name: *body.Spec.StorageClassName}}))
		}
	}
	for _, n := range b.of(object.Volume) {
		volume := object.BodyOf[corev1.PersistentVolume](b.Snapshot, n.ref)
		if byDriver.add(driverOf(volume), n); volume != nil {
			b.before(driverLast, []*node{n}, b.atAll(volumeNeeds(volume)))
		}
	}
	volumes, _ := b.Type(object.Volume)
	if len(byDriver.keys) == 0 || volumes == nil {
		return
	}
	grants, _ := b.grants("")
	// A provisioner's role names volumes. An administrator's only covers them.
	grants = slices.DeleteFunc(grants, func(g object.Grant) bool { return !g.Names(volumes, "delete", "patch", "update") })
	provisioners := b.controllers(grants, volumes, "delete", "patch", "update")
	for driver, nodes := range byDriver.all {
		// A driver's part on the nodes has no rights, but its socket's path has the driver's name.
		plugins := withDependents(where(b.workloads(), func(n *node) bool { return slices.Contains(b.workload(n).Words, driver) }))
		b.before(driverLast, nodes, slices.Concat(provisioners, plugins, b.atAll([]object.Ref{{Kind: object.CSIDriver, Name: driver}})))
	}
}

func driverOf(volume *corev1.PersistentVolume) string {
	switch {
	case volume == nil:
		return ""
	case volume.Spec.CSI != nil:
		return volume.Spec.CSI.Driver
	}
	return volume.Annotations["pv.kubernetes.io/provisioned-by"]
}

// volumeNeeds returns what a driver reads in order to unmount and delete a volume.
func volumeNeeds(volume *corev1.PersistentVolume) []object.Ref {
	const deletion = "volume.kubernetes.io/provisioner-deletion-secret-"
	needs := []object.Ref{
		{Kind: object.StorageClass, Name: volume.Spec.StorageClassName},
		{Kind: object.Secret, Namespace: volume.Annotations[deletion+"namespace"], Name: volume.Annotations[deletion+"name"]},
	}
	if csi := volume.Spec.CSI; csi != nil {
		for _, secret := range []*corev1.SecretReference{csi.ControllerPublishSecretRef, csi.NodeStageSecretRef, csi.NodePublishSecretRef} {
			if secret != nil {
				needs = append(needs, object.Ref{Kind: object.Secret, Namespace: secret.Namespace, Name: secret.Name})
			}
		}
	}
	return needs
}
