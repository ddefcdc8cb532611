package flux

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

var helmChart = schema.GroupKind{Group: "source.toolkit.fluxcd.io", Kind: "HelmChart"}

func readHelmRelease(r *manager.Reader, release *manager.Release, b *body, policy manager.Policy) {
	options := releaseOf(release.Manager, b)
	if err := spec.CheckNamespace(options.Namespace); err != nil {
		r.Fail(err)
		return
	}
	options.NoHooks = r.Spec().GetNoHooks() || b.Spec.Uninstall.DisableHooks
	release.KeepRecords = r.Spec().GetKeepHistory() || b.Spec.Uninstall.KeepHistory
	release.Orphan = b.Spec.Uninstall.DeletionPropagation == "orphan"
	if hasInstalled(r, release.Manager, b, options) {
		readRelease(r, release, options, policy)
	}
	r.ApplyPolicy(release, policy)
	readChart(r, release, b, policy)
	if release.Uninstall.HasHooks() {
		checkHookIdentity(r, release, b)
	}
}

// releaseOf names a HelmRelease's Helm release.
func releaseOf(o *snapshot.Object, b *body) helm.Options {
	work := b.progress()
	return helm.Options{
		Namespace: cmp.Or(b.Status.StorageNamespace, b.Spec.StorageNamespace, o.Namespace),
		Name:      releaseName(o.Name, b),
		// Activity tells when helm-controller has finished. Anybody else's operation is still refused.
		AllowPending: work != nil && isHelmAction(work),
	}
}

// hasInstalled reports whether the Helm release is this HelmRelease's. Until Flux has written
// to it, one of that name is somebody else's. The history lags while a first install runs.
func hasInstalled(r *manager.Reader, o *snapshot.Object, b *body, options helm.Options) bool {
	if len(b.Status.History) > 0 || b.Status.LastReleaseRevision > 0 {
		return true
	}
	if b.Status.StorageNamespace == "" {
		return false
	}
	written, err := helm.WrittenFor(r.Snapshot, options.Namespace, options.Name, o, labelsOf(o))
	r.Fail(err)
	return written
}

func readRelease(r *manager.Reader, release *manager.Release, options helm.Options, policy manager.Policy) {
	// Read without findings first: a release that is kept must not cause a refusal, whatever its state.
	found := manager.Release{Name: release.Name, Manager: release.Manager}
	quiet := r.WithoutFindings()
	helm.Read(quiet, &found, options)
	r.Fail(quiet.Err)
	claimedByAnother := slices.ContainsFunc(found.Members, func(m manager.Member) bool {
		if m.Object == nil {
			return false
		}
		return m.Object.Labels[HelmRelease.Group+"/name"] != "" && !m.Object.HasTags(labelsOf(release.Manager))
	})
	switch {
	case claimedByAnother:
		r.Findings.Warn(v1.Warning_NOT_A_MEMBER,
			"its Helm release belongs to another HelmRelease now, and is left alone", release.Manager)
	case !r.Prunes(policy) && len(found.Members) > 0:
		release.Members = found.Members
		release.Records = found.Records
	default:
		helm.Read(r, release, options)
	}
}

// readChart finds the HelmChart, which has no owner. helm-controller deletes it, but not for a
// HelmRelease that is suspended.
func readChart(r *manager.Reader, release *manager.Release, b *body, policy manager.Policy) {
	namespace, name, _ := strings.Cut(b.Status.HelmChart, "/")
	if name != release.Manager.Namespace+"-"+release.Manager.Name {
		return
	}
	// One that cannot be read is left. It is only a cached copy of the chart.
	chart, _ := r.Get(snapshot.Ref{Kind: helmChart, Namespace: namespace, Name: name})
	if chart == nil {
		return
	}
	if r.Prunes(policy) {
		release.Discards = []*snapshot.Object{chart}
		return
	}
	reason := "the chart of " + release.Name + ", whose release stays"
	release.Leftovers = append(release.Leftovers, manager.Leftover{Object: chart, Reason: reason})
}

// checkHookIdentity keeps the caller from creating hooks that helm-controller would create with a tenant's rights.
func checkHookIdentity(r *manager.Reader, release *manager.Release, b *body) {
	reason := whyImpersonated(r.Snapshot, release.Manager, b)
	if reason == "" {
		return
	}
	switch {
	case r.Reach == manager.WithNamespace:
		// Flux could not run them either, once the Namespace is terminating.
		release.Uninstall.Pre = nil
		release.Uninstall.Post = nil
		r.Findings.Warn(v1.Warning_HOOKS_SKIPPED,
			"its delete hooks are skipped, because "+reason+"; name it to have Flux run them", release.Manager)
	case b.Spec.Suspend:
		r.Findings.Refuse(v1.Refusal_SUSPENDED, "it is suspended, and only Flux may run its delete hooks, because "+reason,
			"resume it, or --no-hooks", release.Manager)
	case release.KeepRecords && !b.Spec.Uninstall.KeepHistory:
		r.Findings.Refuse(v1.Refusal_INVALID_TARGET,
			"Flux would not keep its history, and only Flux may run its delete hooks, because "+reason,
			"set its spec.uninstall.keepHistory, or --no-hooks", release.Manager)
	default:
		r.HandOver(release, reason)
	}
}

// releaseName returns the name under which Flux has installed a release, or would.
func releaseName(name string, b *body) string {
	var latest int
	var installed string
	for _, snapshot := range b.Status.History {
		if snapshot.Version >= latest {
			latest = snapshot.Version
			installed = snapshot.Name
		}
	}
	if b.Spec.TargetNamespace != "" {
		name = b.Spec.TargetNamespace + "-" + name
	}
	name = cmp.Or(installed, b.Spec.ReleaseName, name)
	const longest, head, digits = 53, 40, 12
	if len(name) > longest {
		digest := sha256.Sum256([]byte(name))
		return name[:head] + "-" + hex.EncodeToString(digest[:])[:digits]
	}
	return name
}
