package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/testcluster"
)

// These managers have no controller. Their status is what the real one leaves when it is killed at work.

func (w *world) abandonedKustomization(since time.Time) testcluster.Refs {
	return w.applyManagers(configMap("settings", "labels: {kustomize.toolkit.fluxcd.io/name: shop, kustomize.toolkit.fluxcd.io/namespace: "+w.namespace+"}") +
		testcluster.Kustomization("shop") + `status:
  inventory: {entries: [{id: ` + w.namespace + `_settings__ConfigMap, v: v1}]}
  conditions: [{type: Reconciling, status: "True", reason: Progressing, message: Detecting drift, lastTransitionTime: "` + since.UTC().Format(time.RFC3339) + `"}]
`)
}

func TestAControllerWhoseLeaseHasExpiredIsNotWaitedFor(t *testing.T) {
	w := newIsolatedWorld(t, testcluster.Options{})
	killed := time.Now().Add(-time.Hour)
	all := w.abandonedKustomization(killed)
	w.apply(bare("v1", "Namespace", "flux-system") + bare("coordination.k8s.io/v1", "Lease", "kustomize-controller-leader-election", "namespace: flux-system") +
		"spec: {renewTime: '" + killed.UTC().Format("2006-01-02T15:04:05.000000Z") + "'}\n")

	w.run(w.managerSpec(all[1], "resourceTimeout: 5s"), v1.Job_SUCCEEDED)

	w.requireGone(all...)
}

func TestAControllerThatMayBeApplyingIsWaitedForUnlessAllowed(t *testing.T) {
	w := newWorld(t)
	all := w.abandonedKustomization(time.Now().Add(-time.Hour))

	job := w.run(w.managerSpec(all[1], "resourceTimeout: 1s"), v1.Job_FAILED)

	require.Contains(t, job.expect("Kustomization", "shop", v1.Resource_FAILED).String(), "--allow OPERATION_IN_PROGRESS")
	w.requireAlive(all...)
	w.retried(&v1.RetryJobRequest{Id: job.GetId(), Allow: []v1.Refusal_Reason{v1.Refusal_OPERATION_IN_PROGRESS}}, v1.Job_SUCCEEDED)
	w.requireGone(all...)
}

func TestASilentArgoCDCountsAsAbsent(t *testing.T) {
	w := newWorld(t)
	all := w.applyManagers(configMap("hook", "finalizers: [argocd.argoproj.io/hook-finalizer]",
		"annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/tracking-id: 'shop:/ConfigMap:"+w.namespace+"/hook'}") +
		bare("argoproj.io/v1alpha1", "Application", "shop", "finalizers: ["+argoCascade+"]") +
		"spec: {destination: {name: in-cluster, namespace: " + w.namespace + "}}\n" +
		"status: {controllerNamespace: " + w.namespace + ", operationState: {phase: Running, startedAt: '2020-01-01T00:00:00Z'}}\n")

	w.run(w.managerSpec(all[1]), v1.Job_SUCCEEDED)

	w.requireGone(all...)
}

func TestAStopThatSomethingHasUndoneIsNotReported(t *testing.T) {
	w := newWorld(t)
	kustomization, flux := w.kustomize("shop", configMap("stuck", held))
	flux.Stop()

	id := w.submit(w.managerSpec(kustomization, "resourceTimeout: 3s"))
	w.awaitTerminating(flux.Members[0])
	w.patch(kustomization, "spec: {suspend: false}")

	require.Empty(t, w.finish(id, v1.Job_FAILED).GetLeftovers())
}
