package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

func (b *builder) refuse() {
	check := Containers{Snapshot: b.Snapshot, Spec: b.spec, Findings: b.findings, Kept: b.keepReason, Belongs: b.belongs()}
	for _, n := range b.doomed {
		switch {
		case n.obj.Is(snapshot.Namespace) && slices.Contains(snapshot.SystemNamespaces, n.ref.Name):
			b.findings.Refuse(v1.Refusal_PROTECTED, n.ref.String()+" belongs to the system", "--keep "+n.ref.Arg(), n.obj)
		case n.obj.Is(snapshot.Namespace, snapshot.CRD):
			check.Check(n.obj, n.onPurpose)
		case n.obj.Is(snapshot.Node):
			b.findings.RefuseUnless(b.spec, v1.Refusal_PROTECTED, "deleting a Node removes every Pod on it", "--keep node", n.obj)
		case snapshot.LeadsToAPIServer(n.ref) && len(n.hosts) == 0:
			message := n.ref.String() + " is how Pods reach the API server"
			b.findings.RefuseUnless(b.spec, v1.Refusal_PROTECTED, message, "--keep "+n.ref.Arg(), n.obj)
		case n.release != nil:
			check.instances(n.obj, n.release.Operands, false)
		}
		if n.release != nil || n.obj.Is(snapshot.CRD) {
			b.refuseActingForAwaited(n)
		}
	}
	b.refuseKeptAlone()
	b.refuseInUse()
	b.refuseSelf()
	if most := int(cmp.Or(b.spec.GetMaxObjects(), spec.MaxObjects)); len(b.doomed) > most {
		resolution := fmt.Sprintf("narrow the targets, or --max-objects %d", len(b.doomed))
		if len(b.doomed) > spec.MaxObjects {
			resolution = fmt.Sprintf("split the job: none deletes more than %d objects", spec.MaxObjects)
		}
		b.findings.Refuse(v1.Refusal_TOO_MANY, fmt.Sprintf("the job would delete %d objects, and maxObjects is %d", len(b.doomed), most), resolution, objects(b.doomed)...)
	}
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
func (b *builder) keepReason(o *snapshot.Object) keep.Reason {
	n := b.byUID[o.UID]
	if n == nil {
		return b.policy.Of(o)
	}
	return n.keptBy
}

// belongs returns the test for whether an object is the job's own, and not just in its way.
func (b *builder) belongs() func(*snapshot.Object) bool {
	related := map[snapshot.Ref]bool{}
	var sets claimTemplates
	if slices.ContainsFunc(b.nodes, func(n *node) bool { return n.stranger }) {
		for _, r := range b.releases {
			for _, leaving := range r.Leftovers {
				related[leaving.Object.Ref()] = !leaving.Foreign
			}
		}
		for _, n := range where(b.workloads(), func(n *node) bool { return !n.stranger }) {
			w := b.workload(n)
			for _, ref := range w.Needs {
				related[ref] = true
			}
			sets.add(n, w)
		}
	}
	return func(o *snapshot.Object) bool {
		n := b.byUID[o.UID]
		return n != nil && (!n.stranger || related[o.Ref()]) || b.acceptedBefore(o) || o.Is(snapshot.Claim) && sets.of(o) != nil
	}
}

// Containers checks what a Namespace or CRD would take with it. It runs when a
// job is planned, and again just before the container is deleted.
type Containers struct {
	*snapshot.Snapshot
	Spec     *v1.Spec
	Findings *finding.List
	Kept     func(*snapshot.Object) keep.Reason
	Belongs  func(*snapshot.Object) bool
}

// Check notes a container's refusals.
func (c Containers) Check(container *snapshot.Object, onPurpose bool) {
	if container.Is(snapshot.Namespace) {
		c.namespace(container, onPurpose)
		return
	}
	t, err := c.ServedBy(container.Name)
	if t != nil {
		c.instances(container, []snapshot.Scope{{Kind: t.GroupKind}}, true)
	}
	c.refuseUnlisted(container, err)
}

// refuseUnlisted refuses a CRD or an operator if an error hides its instances.
func (c Containers) refuseUnlisted(container *snapshot.Object, err error) {
	if !snapshot.Failed(err) {
		return
	}
	remedy := "bring back the server of that kind"
	switch {
	case apierrors.IsForbidden(err):
		remedy = "have an administrator grant you that right"
	case errors.As(err, &snapshot.UnservedError{}):
		remedy = "serve one of its versions"
	case snapshot.ConversionFails(err) && container.Is(snapshot.CRD):
		remedy = "turn its conversion off (" + snapshot.ConversionOff(container.Ref()) + ")"
	}
	message := "the instances of " + container.String() + " cannot be listed: " + err.Error()
	c.Findings.Refuse(v1.Refusal_OUTSIDE_INSTANCES, message, remedy+", or --keep "+container.Ref().Arg(), container)
}

func (c Containers) namespace(namespace *snapshot.Object, onPurpose bool) {
	contents := c.Contents(namespace.Name)
	c.refuseKept(namespace, contents)
	if onPurpose {
		return
	}
	instead := "--keep " + namespace.Ref().Arg()
	for _, o := range contents {
		// What has a live owner here belongs to whatever that owner does.
		owned := slices.ContainsFunc(o.Owners, func(reference snapshot.Owner) bool {
			owner := c.ByUID(reference.UID)
			return owner != nil && owner != o && (c.Belongs(owner) || owner.Namespace == o.Namespace && valuable(owner))
		})
		if valuable(o) && !owned && !c.Kept(o).Keeps() && !o.Terminating() && !c.Belongs(o) {
			c.Findings.RefuseUnless(c.Spec, v1.Refusal_SHARED_NAMESPACE, namespace.String()+" holds workloads, claims or releases that belong to nothing in the job", instead, o)
		}
	}
	var forbidden []string
	for t, err := range c.Unlisted(namespace.Name) {
		if apierrors.IsForbidden(err) {
			forbidden = append(forbidden, t.Plural())
		}
	}
	if slices.Sort(forbidden); len(forbidden) > 0 {
		c.Findings.RefuseUnless(c.Spec, v1.Refusal_UNINSPECTED, "you may not list "+some(forbidden)+" in "+namespace.String()+", so nobody knows whose they are", instead, namespace)
	}
}

// valuable reports whether losing an object by accident would be somebody's outage.
func valuable(o *snapshot.Object) bool {
	return o.Is(snapshot.Workloads...) || o.Is(snapshot.Claim) || tools.IsManager(o) || tools.IsRecord(o)
}

func some(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// instances checks what a CRD would destroy, or an operator would strand.
func (c Containers) instances(container *snapshot.Object, scopes []snapshot.Scope, destroys bool) {
	for _, scope := range scopes {
		instances, err := c.List(scope.Kind, scope.Namespace)
		c.refuseUnlisted(container, err)
		if destroys {
			c.refuseKept(container, instances)
		}
		for _, o := range instances {
			if !c.Kept(o).Keeps() && !c.Spec.GetIncludeInstances() && !c.Belongs(o) {
				c.Findings.Refuse(v1.Refusal_OUTSIDE_INSTANCES, container.String()+" has instances outside the job",
					"--include-instances to delete them too, or --keep "+container.Ref().Arg(), o)
			}
		}
	}
}

// refuseKept refuses a container if any of the objects that die with it is kept.
func (c Containers) refuseKept(container *snapshot.Object, contents []*snapshot.Object) {
	var kept []*snapshot.Object
	flags := map[string]bool{}
	for _, o := range contents {
		reason := c.Kept(o)
		switch {
		case !reason.Keeps():
			continue
		case reason.Cause == keep.ByMarker:
			flags["--ignore-keep "+reason.Keeper.Ref().Arg()] = true
		case reason.Cause == keep.ByManager:
			flags["--prune"] = true
		}
		// An object that is kept with a listed ancestor need not be listed too.
		if !reason.Inherited || !container.Is(snapshot.Namespace) || reason.Keeper.Namespace != o.Namespace {
			kept = append(kept, o)
		}
	}
	if len(kept) == 0 {
		return
	}
	resolution := "--keep " + container.Ref().Arg()
	if all := slices.Sorted(maps.Keys(flags)); len(all) > 20 {
		resolution += ", or --ignore-keep TYPE for each type"
	} else if len(all) > 0 {
		resolution += ", or " + strings.Join(all, " ")
	}
	c.Findings.Refuse(v1.Refusal_KEPT_INSIDE, "kept objects would die with "+container.String(), resolution, kept...)
}

// refuseKeptAlone covers the kept objects that no propagation policy can save.
func (b *builder) refuseKeptAlone() {
	check := Containers{Snapshot: b.Snapshot, Findings: b.findings, Kept: b.keepReason}
	for _, host := range b.doomed {
		hosted := where(host.dependents, func(n *node) bool { return n.kept() && slices.Contains(n.hosts, host) })
		check.refuseKept(host.obj, objects(hosted))
	}
	for _, r := range b.releases {
		if r.ControllerDeletes {
			b.refuseKeptMembers(r)
		}
	}
}

// refuseKeptMembers refuses a release whose own controller would delete what the job is to keep.
func (b *builder) refuseKeptMembers(r *release) {
	var exposed []*snapshot.Object
	for _, m := range r.Members {
		if r.ControllerWouldDelete(m) {
			exposed = append(exposed, m.Object)
			// Its controller's DELETE cascades.
			exposed = append(exposed, objects(withDependents(where([]*node{b.byUID[m.Object.UID]}, (*node).doomed)))...)
		}
	}
	Containers{Snapshot: b.Snapshot, Findings: b.findings, Kept: b.keepReason}.refuseKept(r.Manager, exposed)
}

func (b *builder) refuseInUse() {
	for namespace, claims := range b.byNamespace(snapshot.Claim).all {
		b.refuseMounted(namespace, where(claims, (*node).doomed))
	}
	for _, volume := range b.of(snapshot.Volume) {
		b.refuseBound(volume)
	}
}

// refuseMounted refuses the doomed claims of a namespace that Pods outside the job use, or may use.
func (b *builder) refuseMounted(namespace string, claims []*node) {
	// In a doomed Namespace no Pod is outside the job, except a kept one, which is refused by itself.
	if len(claims) == 0 || b.namespaceOf(claims[0]).doomed() {
		return
	}
	pods, err := b.List(snapshot.Pod, namespace)
	if snapshot.Failed(err) {
		message := "Pods outside the job may mount these claims, and cannot be listed: " + err.Error()
		b.findings.RefuseUnless(b.spec, v1.Refusal_IN_USE, message, "--keep persistentvolumeclaim", objects(claims)...)
	}
	for _, pod := range pods {
		if b.byUID[pod.UID].doomed() || pod.Terminating() {
			continue
		}
		for _, ref := range b.needsOf(pod) {
			if ref.Kind == snapshot.Claim && b.at(ref).doomed() {
				b.findings.RefuseUnless(b.spec, v1.Refusal_IN_USE, "Pods outside the job mount "+ref.String(), "--keep "+ref.Arg(), pod)
			}
		}
	}
}

// refuseBound refuses a doomed volume that a claim outside the job holds, or may hold.
func (b *builder) refuseBound(n *node) {
	volume := snapshot.BodyOf[corev1.PersistentVolume](b.Snapshot, n.ref)
	if volume == nil || volume.Spec.ClaimRef == nil {
		return
	}
	to := volume.Spec.ClaimRef
	claim, err := b.Get(snapshot.Ref{Kind: snapshot.Claim, Namespace: to.Namespace, Name: to.Name})
	switch {
	case snapshot.Failed(err) && volume.Status.Phase == corev1.VolumeBound:
		message := n.ref.String() + " is bound to a claim that cannot be read: " + err.Error()
		b.findings.RefuseUnless(b.spec, v1.Refusal_IN_USE, message, "--keep "+n.ref.Arg(), n.obj)
	case claim != nil && claim.UID == string(to.UID) && !b.byUID[claim.UID].doomed():
		b.findings.RefuseUnless(b.spec, v1.Refusal_IN_USE, "a claim outside the job is bound to "+n.ref.String(), "--keep "+n.ref.Arg(), claim)
	}
}

// refuseSelf protects teardownd: its account, its rights, its Pod and what that needs.
func (b *builder) refuseSelf() {
	account, ok := snapshot.UserAccount(b.Server.User)
	if !ok {
		return
	}
	for _, role := range b.of(snapshot.Role, snapshot.ClusterRole) {
		nearby := role.ref.Namespace == "" || role.ref.Namespace == account.Namespace
		if nearby && b.hidesBindings(role.ref.Namespace) {
			const message = "you may not list their bindings, so these roles may be teardownd's own"
			b.findings.RefuseUnless(b.spec, v1.Refusal_UNINSPECTED, message, "run teardown without --server", role.obj)
		}
	}
	own := b.kit(account)
	if namespace := b.at(snapshot.Ref{Kind: snapshot.Namespace, Name: account.Namespace}); namespace.doomed() {
		own = append(own, namespace)
	}
	if len(own) > 0 {
		// What is kept keeps its dependents.
		flags, listed := map[string]bool{}, set(own)
		for _, n := range own {
			above := closure(slices.Concat(n.owners, n.hosts), func(owner *node) []*node { return owner.owners })
			if !slices.ContainsFunc(above, func(owner *node) bool { return listed[owner] && owner != n }) && !n.left {
				flags["--keep "+n.ref.Arg()] = true
			}
		}
		resolution := "run teardown without --server, or " + strings.Join(slices.Sorted(maps.Keys(flags)), " ")
		b.findings.Refuse(v1.Refusal_PROTECTED, "teardownd cannot delete itself", resolution, objects(own)...)
	}
}
