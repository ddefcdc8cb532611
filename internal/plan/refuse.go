package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

func (v *view) containers(found *finding.List) Containers {
	return Containers{Snapshot: v.Snapshot, Spec: v.spec, Findings: found, Kept: v.keepReason}
}

// refuseProtected covers what the cluster cannot do without.
func refuseProtected(v *view) (found finding.List) {
	for _, n := range v.toDelete {
		switch {
		case n.isSystemNamespace():
			found.Refuse(v1.Refusal_PROTECTED, n.ref.String()+" belongs to the system", "--keep "+n.ref.Arg(), n.obj)
		case n.obj.Is(snapshot.Node):
			found.RefuseUnless(v.spec, v1.Refusal_PROTECTED, "deleting a Node removes every Pod on it", "--keep node", n.obj)
		case snapshot.LeadsToAPIServer(n.ref) && len(n.hosts) == 0:
			message := n.ref.String() + " is how Pods reach the API server"
			found.RefuseUnless(v.spec, v1.Refusal_PROTECTED, message, "--keep "+n.ref.Arg(), n.obj)
		}
	}
	return found
}

func (n *node) isSystemNamespace() bool {
	return n.obj.Is(snapshot.Namespace) && slices.Contains(snapshot.SystemNamespaces, n.ref.Name)
}

// refuseContents covers what a Namespace or CRD would take with it, and what an operator would strand.
func refuseContents(v *view) (found finding.List) {
	check := v.containers(&found)
	check.Belongs = v.belongs()
	for _, n := range v.toDelete {
		switch {
		case n.isSystemNamespace():
		case n.isContainer():
			check.Check(n.obj, n.onPurpose)
		case n.release != nil:
			check.instances(n.obj, n.release.Operands, false)
		}
	}
	return found
}

func refuseTooMany(v *view) (found finding.List) {
	count := len(v.toDelete)
	most := int(cmp.Or(v.spec.GetMaxObjects(), spec.MaxObjects))
	if count <= most {
		return found
	}
	resolution := fmt.Sprintf("narrow the targets, or --max-objects %d", count)
	if count > spec.MaxObjects {
		resolution = fmt.Sprintf("split the job: none deletes more than %d objects", spec.MaxObjects)
	}
	message := fmt.Sprintf("the job would delete %d objects, and maxObjects is %d", count, most)
	found.Refuse(v1.Refusal_TOO_MANY, message, resolution, objects(v.toDelete)...)
	return found
}

func objects(nodes []*node) []*snapshot.Object {
	var all []*snapshot.Object
	for _, n := range nodes {
		if n.obj != nil {
			all = append(all, n.obj)
		}
	}
	return all
}

// keepReason says why an object is kept, whether or not it is in the job.
func (v *view) keepReason(o *snapshot.Object) keep.Reason {
	n := v.byUID[o.UID]
	if n == nil {
		return v.policy.Of(o)
	}
	return n.keptBy
}

// belongs returns the test for whether an object is the job's own, and not just in its way.
func (v *view) belongs() func(*snapshot.Object) bool {
	related := map[snapshot.Ref]bool{}
	var sets claimTemplates
	if slices.ContainsFunc(v.nodes, func(n *node) bool { return n.incidental }) {
		for _, r := range v.releases {
			for _, leaving := range r.Leftovers {
				related[leaving.Object.Ref()] = !leaving.Foreign
			}
		}
		for _, n := range where(v.workloads(), func(n *node) bool { return !n.incidental }) {
			w := v.workload(n)
			for _, ref := range w.Needs {
				related[ref] = true
			}
			sets.add(n, w)
		}
	}
	return func(o *snapshot.Object) bool {
		n := v.byUID[o.UID]
		if n != nil && (!n.incidental || related[o.Ref()]) {
			return true
		}
		return v.acceptedBefore(o) || o.Is(snapshot.Claim) && sets.of(o) != nil
	}
}

func refuseInUse(v *view) (found finding.List) {
	for namespace, claims := range v.byNamespace(snapshot.Claim).all {
		refuseMounted(v, &found, namespace, where(claims, (*node).toDelete))
	}
	for _, volume := range v.ofKind(snapshot.Volume) {
		refuseBound(v, &found, volume)
	}
	return found
}

// refuseMounted refuses the claims to be deleted of a namespace that Pods outside the job use, or may use.
func refuseMounted(v *view, found *finding.List, namespace string, claims []*node) {
	// In a Namespace that is deleted no Pod is outside the job, except a kept one, which is refused by itself.
	if len(claims) == 0 || v.namespaceOf(claims[0]).toDelete() {
		return
	}
	pods, err := v.List(snapshot.Pod, namespace)
	if snapshot.Failed(err) {
		message := "Pods outside the job may mount these claims, and cannot be listed: " + err.Error()
		found.RefuseUnless(v.spec, v1.Refusal_IN_USE, message, "--keep persistentvolumeclaim", objects(claims)...)
	}
	for _, pod := range pods {
		if v.byUID[pod.UID].toDelete() || pod.Terminating() {
			continue
		}
		for _, ref := range v.needsOf(pod) {
			if ref.Kind == snapshot.Claim && v.nodeAt(ref).toDelete() {
				found.RefuseUnless(v.spec, v1.Refusal_IN_USE, "Pods outside the job mount "+ref.String(), "--keep "+ref.Arg(), pod)
			}
		}
	}
}

// refuseBound refuses a volume to be deleted that a claim outside the job holds, or may hold.
func refuseBound(v *view, found *finding.List, n *node) {
	volume := snapshot.BodyOf[corev1.PersistentVolume](v.Snapshot, n.ref)
	if volume == nil || volume.Spec.ClaimRef == nil {
		return
	}
	to := volume.Spec.ClaimRef
	claim, err := v.Get(snapshot.Ref{Kind: snapshot.Claim, Namespace: to.Namespace, Name: to.Name})
	switch {
	case snapshot.Failed(err) && volume.Status.Phase == corev1.VolumeBound:
		message := n.ref.String() + " is bound to a claim that cannot be read: " + err.Error()
		found.RefuseUnless(v.spec, v1.Refusal_IN_USE, message, "--keep "+n.ref.Arg(), n.obj)
	case claim != nil && claim.UID == string(to.UID) && !v.byUID[claim.UID].toDelete():
		message := "a claim outside the job is bound to " + n.ref.String()
		found.RefuseUnless(v.spec, v1.Refusal_IN_USE, message, "--keep "+n.ref.Arg(), claim)
	}
}

// refuseSelf protects teardownd: its account, its rights, its Pod and what that needs.
func refuseSelf(v *view) (found finding.List) {
	account, ok := snapshot.UserAccount(v.Server.User)
	if !ok {
		return found
	}
	for _, role := range v.ofKind(snapshot.Role, snapshot.ClusterRole) {
		nearby := role.ref.Namespace == "" || role.ref.Namespace == account.Namespace
		if nearby && v.hidesBindings(role.ref.Namespace) {
			const message = "you may not list their bindings, so these roles may be teardownd's own"
			found.RefuseUnless(v.spec, v1.Refusal_UNINSPECTED, message, "run teardown without --server", role.obj)
		}
	}
	own := v.runsWith(account)
	if namespace := v.nodeAt(snapshot.Ref{Kind: snapshot.Namespace, Name: account.Namespace}); namespace.toDelete() {
		own = append(own, namespace)
	}
	if len(own) > 0 {
		// What is kept keeps its dependents.
		flags, listed := map[string]bool{}, set(own)
		for _, n := range own {
			above := closure(slices.Concat(n.owners, n.hosts), func(owner *node) []*node { return owner.owners })
			if !slices.ContainsFunc(above, func(owner *node) bool { return listed[owner] && owner != n }) && !n.leftToNamespace {
				flags["--keep "+n.ref.Arg()] = true
			}
		}
		resolution := "run teardown without --server, or " + strings.Join(slices.Sorted(maps.Keys(flags)), " ")
		found.Refuse(v1.Refusal_PROTECTED, "teardownd cannot delete itself", resolution, objects(own)...)
	}
	return found
}
