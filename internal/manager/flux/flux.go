// Package flux reads and stops Flux's Kustomizations and HelmReleases.
package flux

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/snapshot"
)

// Flux's managers.
var (
	Kustomization = schema.GroupKind{Group: "kustomize.toolkit.fluxcd.io", Kind: "Kustomization"}
	HelmRelease   = schema.GroupKind{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}
)

const finalizer = "finalizers.fluxcd.io"

// controllers gives each kind's controller. Its Deployment, its Lease and its field manager are named after it.
var controllers = map[schema.GroupKind]string{Kustomization: "kustomize-controller", HelmRelease: "helm-controller"}

// Tool is Flux.
type Tool struct{ manager.Defaults }

// Kinds implements manager.Tool.
func (Tool) Kinds() map[schema.GroupKind]manager.Traits {
	return map[schema.GroupKind]manager.Traits{Kustomization: {}, HelmRelease: {}}
}

// IsManager implements manager.Tool.
func (Tool) IsManager(o *snapshot.Object) bool { return o.Is(Kustomization, HelmRelease) }

// ManagerOf implements manager.Tool.
func (Tool) ManagerOf(o *snapshot.Object) (manager.Claim, bool) {
	for _, kind := range []schema.GroupKind{Kustomization, HelmRelease} {
		if name := o.Labels[kind.Group+"/name"]; name != "" {
			return manager.Claim{Kind: kind, Namespace: o.Labels[kind.Group+"/namespace"], Name: name}, true
		}
	}
	return manager.Claim{}, false
}

// labelsOf returns the labels that Flux gives a manager's members.
func labelsOf(o *snapshot.Object) map[string]string {
	return map[string]string{o.Type.Group + "/name": o.Name, o.Type.Group + "/namespace": o.Namespace}
}

// body has the fields of both kinds.
type body struct {
	Metadata struct{ Generation int64 }
	Spec     struct {
		Suspend            bool
		KubeConfig         *struct{}
		DependsOn          []struct{ Name, Namespace string }
		ServiceAccountName string
		TargetNamespace    string

		// A Kustomization's.
		Prune          bool
		DeletionPolicy string

		// A HelmRelease's.
		ReleaseName, StorageNamespace string
		Uninstall                     struct {
			DisableHooks, KeepHistory bool
			DeletionPropagation       string
		}
	}
	Status struct {
		Conditions             []metav1.Condition
		LastHandledReconcileAt string

		// A Kustomization's.
		Inventory             *struct{ Entries []struct{ ID, V string } }
		LastAttemptedRevision string

		// A HelmRelease's.
		StorageNamespace, HelmChart string
		LastReleaseRevision         int
		History                     []struct {
			Name    string
			Version int
		}
	}
}

// Read implements manager.Tool.
func (Tool) Read(r *manager.Reader, release *manager.Release) {
	var b body
	if !r.DecodeManager(release, &b) {
		return
	}
	o := release.Manager
	for _, other := range b.Spec.DependsOn {
		namespace := cmp.Or(other.Namespace, o.Namespace)
		dependency := snapshot.Ref{Kind: o.Type.GroupKind, Namespace: namespace, Name: other.Name}
		release.DependsOn = append(release.DependsOn, dependency)
	}
	policy := ownPolicy(o, &b)
	if b.Spec.KubeConfig != nil {
		handOverRemote(r, release, policy)
		return
	}
	release.Control = manager.Stopped
	release.Pruning = []string{finalizer}
	if policy.Keeps == "" {
		release.Needs = accountsOf(r, o, &b)
		policy.Keeps = whyAccountIsLost(r, release.Needs)
	}
	if o.Is(Kustomization) {
		readKustomization(r, release, &b, policy)
	} else {
		readHelmRelease(r, release, &b, policy)
	}
	release.ControllerKeeps = func(m manager.Member) bool {
		keepsAll := policy != manager.Policy{}
		return keepsAll || (o.Is(HelmRelease) && helm.Keeps(m)) || (o.Is(Kustomization) && hasKeepMarker(m.Object))
	}
	if !release.HandedOver && policy == (manager.Policy{}) && r.Prunes(policy) && isAboutToPrune(r, o, &b) {
		r.HandOver(release, "it has been asked to go in the middle of an apply; "+
			"--allow OPERATION_IN_PROGRESS does not wait for that")
	}
}

// hasKeepMarker reports whether kustomize-controller leaves an object when it prunes.
func hasKeepMarker(o *snapshot.Object) bool {
	isFluxMarker := func(m keep.Marker) bool { return strings.HasPrefix(m.Key, Kustomization.Group+"/") }
	return slices.ContainsFunc(keep.MarkersOf(o), isFluxMarker)
}

// isAboutToPrune reports whether Flux will finalize a manager as soon as it has finished an apply.
// If Flux found that manager suspended, it would remove the finalizer without pruning,
// and no inventory would list what that apply had added.
func isAboutToPrune(r *manager.Reader, o *snapshot.Object, b *body) bool {
	if !o.Terminating() || b.Spec.Suspend || manager.IgnoresOperations(r.Spec()) {
		return false
	}
	return activityOf(r.Snapshot, o, b, r.Now).InProgress(r.Now)
}

// ownPolicy returns what Flux would do with the members, had teardown never stopped their manager.
func ownPolicy(o *snapshot.Object, b *body) manager.Policy {
	policy := manager.Policy{Suspended: b.Spec.Suspend}
	if before, stopped := stoppedFrom(o, b); stopped {
		policy.Suspended = before.Suspended
	}
	deletion := cmp.Or(b.Spec.DeletionPolicy, "MirrorPrune")
	prunes := deletion == "Delete" || deletion == "WaitForTermination" || deletion == "MirrorPrune" && b.Spec.Prune
	switch {
	case o.Is(Kustomization) && !prunes:
		policy.Keeps = "does not prune"
	case !o.Has(finalizer):
		policy.Keeps = "has no finalizer"
	}
	return policy
}

func handOverRemote(r *manager.Reader, release *manager.Release, policy manager.Policy) {
	r.HandOverRemote(release, policy == manager.Policy{})
	if policy.Suspended && policy.Keeps == "" && r.Spec().Prune == nil {
		r.Findings.Refuse(v1.Refusal_SUSPENDED,
			"it is suspended, so its controller would leave its members in the other cluster",
			"resume it to delete them, or --prune=false to leave them", release.Manager)
	}
}
