package diagnose

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// Orphan is an object whose owner, release, manager or other purpose is gone.
type Orphan struct {
	*snapshot.Object
	Reason string
}

// Orphans finds what has been left behind in a namespace or, with "", in the
// cluster. A false orphan invites a wrong deletion, so each rule needs proof
// that something is gone: what cannot be read is taken to be there.
func Orphans(s *snapshot.Snapshot, now time.Time, namespace string) []Orphan {
	f := &finder{explainer: newExplainer(s, Context{Now: now}), namespace: namespace}
	for _, installer := range tools.Installers {
		f.abandoned = append(f.abandoned, installer.Abandoned(s))
	}
	contents := s.Contents(namespace)
	if s.Pending() {
		return nil
	}
	found := map[*snapshot.Object]string{}
	report := func(o *snapshot.Object, reason string) {
		if _, known := found[o]; known || reason == "" {
			return
		}
		// A marked object was kept on purpose, and a Namespace, CRD or Node may have other users by now.
		isExempt := len(keep.MarkersOf(o)) > 0 || snapshot.IsRecreated(o.Ref()) ||
			o.Is(snapshot.Namespace, snapshot.CRD, snapshot.Node)
		if !isExempt {
			found[o] = reason
		}
	}
	rules := []func(*snapshot.Object) string{
		f.ownerGone, f.releaseGone, f.managerGone, f.controllerGone, f.statefulSetGone,
	}
	for _, o := range contents {
		for _, rule := range rules {
			if _, known := found[o]; !known {
				report(o, rule(o))
			}
		}
	}
	f.bindings(report)
	f.registrations(report)
	f.volumes(report)
	f.excludeInUse(found)

	var orphans []Orphan
	for _, o := range slices.SortedFunc(maps.Keys(found), snapshot.Compare) {
		orphans = append(orphans, Orphan{o, found[o]})
	}
	return orphans
}

// excludeInUse takes out what a workload that stays still needs, such as the claim
// of an uninstalled release that its successor mounts.
func (f *finder) excludeInUse(found map[*snapshot.Object]string) {
	needed := map[string][]*snapshot.Object{}
	for o := range found {
		if o.Is(snapshot.Claim, snapshot.Secret, snapshot.ConfigMap, snapshot.ServiceAccount) {
			needed[o.Namespace] = append(needed[o.Namespace], o)
		}
	}
	for namespace, objects := range needed {
		workloads, _ := f.TopWorkloads(namespace)
		workloads = slices.DeleteFunc(workloads, func(w *snapshot.Object) bool { return found[w] != "" || w.Terminating() })
		for _, o := range objects {
			if slices.ContainsFunc(workloads, func(w *snapshot.Object) bool { return f.uses(w, o) }) {
				delete(found, o)
			}
		}
	}
}

func (f *finder) uses(workload, o *snapshot.Object) bool {
	w := f.Workload(workload)
	if slices.Contains(w.Needs, o.Ref()) {
		return true
	}
	return o.Is(snapshot.Claim) && snapshot.ClaimedBy(o.Name, workload.Name, w.ClaimTemplates)
}

type finder struct {
	*explainer
	namespace string
	// abandoned has a test for each tool that keeps records.
	abandoned []func(*snapshot.Object) string
}

func (f *finder) ownerGone(o *snapshot.Object) string {
	for _, reference := range o.Owners {
		owner, err := f.Owner(o, reference)
		t, stale := f.Type(reference.Kind)
		// A kind that is no longer served has no objects.
		unserved := t == nil && stale == nil && strings.Contains(reference.Kind.Group, ".")
		mayExist := owner != nil || (err != nil && !unserved)
		if mayExist || f.ByUID(reference.UID) != nil {
			return ""
		}
	}
	if len(o.Owners) == 0 || o.Terminating() {
		return ""
	}
	return "its owner, " + o.Owners[0].Kind.Kind + " " + o.Owners[0].Name + ", is gone"
}

func (f *finder) releaseGone(o *snapshot.Object) string {
	// A manager may have applied a chart without installing it.
	_, managed := tools.ManagerOf(o)
	if managed || o.Derived() || isMirrored(o) {
		return ""
	}
	for _, abandoned := range f.abandoned {
		if reason := abandoned(o); reason != "" {
			return reason
		}
	}
	return ""
}

// isMirrored reports whether a tool that mirrors Secrets and ConfigMaps made an object.
func isMirrored(o *snapshot.Object) bool {
	for key := range o.Annotations {
		if strings.Contains(key, "reflector") || strings.Contains(key, "replicator") {
			return true
		}
	}
	return false
}

// managerGone needs the manager's kind and namespace to be here: otherwise the
// manager may well be in another cluster.
func (f *finder) managerGone(o *snapshot.Object) string {
	claim, ok := tools.ManagerOf(o)
	ref := claim.Ref
	if !ok || claim.MaybeRemote || claim.Copied || o.Derived() || isMirrored(o) {
		return ""
	}
	if t, _ := f.Type(ref.Kind); t == nil {
		return ""
	}
	if ref.Namespace != "" && f.isAbsent(snapshot.Ref{Kind: snapshot.Namespace, Name: ref.Namespace}) {
		return ""
	}
	managers, err := f.List(ref.Kind, ref.Namespace)
	if err != nil || slices.ContainsFunc(managers, func(m *snapshot.Object) bool { return m.Name == ref.Name }) {
		return ""
	}
	return "its manager, " + ref.String() + ", is not in this cluster"
}

// controllerGone finds an object that is stuck, or would be, on a finalizer
// whose controller has left its role behind.
func (f *finder) controllerGone(o *snapshot.Object) string {
	i := slices.IndexFunc(o.Finalizers, snapshot.ThirdParty)
	if i < 0 || o.Type.Builtin {
		return ""
	}
	b := f.controller(o, o.Finalizers[i])
	if b.GetType() != v1.Blocker_CONTROLLER_MISSING {
		return ""
	}
	// A controller outside the cluster also looks missing. But it would renew its Lease,
	// and would not leave an object terminating for long.
	stuck := o.Terminating() && f.Now.Sub(o.Deletion) > 5*time.Minute
	if !stuck && (b.GetGuess() || f.hasActiveLease(b.GetObject().GetNamespace())) {
		return ""
	}
	return "the controller of its finalizer " + o.Finalizers[i] + " is gone"
}

// hasActiveLease reports whether some controller may have renewed a Lease in a namespace just now.
func (f *finder) hasActiveLease(namespace string) bool {
	leases, err := f.Bodies(snapshot.Lease, namespace)
	return err != nil || slices.ContainsFunc(leases, func(o *snapshot.Object) bool {
		lease, _ := o.Body.(*coordinationv1.Lease)
		return lease != nil && lease.Spec.RenewTime != nil && f.Now.Sub(lease.Spec.RenewTime.Time) < time.Minute
	})
}

var ordinal = regexp.MustCompile(`^.+-.+-\d+$`)

// statefulSetGone finds a StatefulSet's claim. Nothing on a claim names its set, so it
// must look like one in every way: its name, the set's labels, and made by the controller manager.
func (f *finder) statefulSetGone(o *snapshot.Object) string {
	if !o.Is(snapshot.Claim) || o.Derived() || len(o.Labels) == 0 || !ordinal.MatchString(o.Name) || !o.ByControlPlane {
		return ""
	}
	workloads, complete := f.TopWorkloads(o.Namespace)
	if !complete || slices.ContainsFunc(workloads, func(w *snapshot.Object) bool { return f.uses(w, o) }) {
		return ""
	}
	return "a claim of a StatefulSet that is gone"
}

// inScope reports whether something that points into a namespace is in scope.
func (f *finder) inScope(o *snapshot.Object, namespace string) bool {
	return f.namespace == "" || f.namespace == o.Namespace || f.namespace == namespace
}

func (f *finder) bindings(report func(*snapshot.Object, string)) {
	cluster, _ := f.Bindings("")
	namespaced, _ := f.Bodies(snapshot.RoleBinding, f.namespace)
	for _, o := range namespaced {
		if b, ok := snapshot.AsBinding(o); ok {
			cluster = append(cluster, b)
		}
	}
	for _, b := range cluster {
		// Kubernetes and its distributions bind accounts that are made only when needed.
		accounts := b.Accounts()
		system := strings.HasPrefix(b.Name, "system:") ||
			b.Labels["kubernetes.io/bootstrapping"] != "" ||
			b.Labels["addonmanager.kubernetes.io/mode"] != "" ||
			slices.ContainsFunc(accounts, func(a snapshot.Ref) bool { return a.Namespace == "kube-system" })
		if system || len(b.Owners) > 0 {
			continue
		}
		bindsOnlyAccounts := len(accounts) > 0 && len(accounts) == len(b.Subjects)
		mayExist := func(a snapshot.Ref) bool { return !f.isAbsent(a) }
		switch {
		case f.inScope(b.Object, "") && f.isAbsent(b.Role):
			report(b.Object, "it binds "+b.Role.String()+", which is gone")
		case bindsOnlyAccounts && f.inScope(b.Object, accounts[0].Namespace) && !slices.ContainsFunc(accounts, mayExist):
			report(b.Object, "it grants rights to "+accounts[0].String()+", which is gone")
		}
	}
}

func (f *finder) registrations(report func(*snapshot.Object, string)) {
	dead := map[*snapshot.Object]snapshot.Ref{}
	alive := map[*snapshot.Object]bool{}
	for _, w := range f.Webhooks() {
		if w.Service.Name != "" && f.inScope(w.Configuration, w.Service.Namespace) && f.isAbsent(w.Service) {
			dead[w.Configuration] = w.Service
		} else {
			alive[w.Configuration] = true
		}
	}
	for _, a := range f.Aggregates() {
		if f.inScope(a.Object, a.Service.Namespace) && f.isAbsent(a.Service) {
			dead[a.Object] = a.Service
		}
	}
	for o, service := range dead {
		if !alive[o] {
			report(o, "it calls "+service.String()+", which is gone")
		}
	}
}

func (f *finder) volumes(report func(*snapshot.Object, string)) {
	all, _ := f.Bodies(snapshot.Volume, "")
	for _, o := range all {
		v, _ := o.Body.(*corev1.PersistentVolume)
		if v == nil || v.Spec.ClaimRef == nil {
			continue
		}
		released := v.Status.Phase == corev1.VolumeReleased
		retained := v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
		if released && retained && f.inScope(o, v.Spec.ClaimRef.Namespace) {
			report(o, "a retained volume, whose claim "+v.Spec.ClaimRef.Namespace+"/"+v.Spec.ClaimRef.Name+" is gone")
		}
	}
}
