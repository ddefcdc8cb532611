package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// These managers have no controller. Their status is what the real one leaves behind.

func (w *world) fluxLabels() string {
	return "labels: {kustomize.toolkit.fluxcd.io/name: shop, kustomize.toolkit.fluxcd.io/namespace: " + w.namespace + "}"
}

// unattendedKustomization is the Kustomization "shop", whose inventory has entries such as "settings__ConfigMap".
func (w *world) unattendedKustomization(status string, entries ...string) string {
	var inventory strings.Builder
	for _, entry := range entries {
		inventory.WriteString("{id: " + w.namespace + "_" + entry + ", v: v1},")
	}
	return testcluster.Kustomization("shop") +
		"status: {inventory: {entries: [" + inventory.String() + "]}, " + status + "}\n"
}

func (w *world) unattendedApplication(finalizers, status string) string {
	return bare("argoproj.io/v1alpha1", "Application", "shop", "finalizers: ["+argoCascade+", "+finalizers+"]") +
		"spec: {destination: {name: in-cluster, namespace: " + w.namespace + "}}\n" +
		"status: {controllerNamespace: " + w.namespace + ", " + status + "}\n"
}

// trackingID is the metadata line of a member of the Application "shop", whose type is given as GROUP/KIND.
func (w *world) trackingID(kind, name string) string {
	return "annotations: {argocd.argoproj.io/tracking-id: 'shop:" + kind + ":" + w.namespace + "/" + name + "'}"
}

func reconcilingSince(since time.Time, message string) string {
	return fmt.Sprintf("conditions: [{type: Reconciling, status: 'True', reason: Progressing, message: %s, "+
		"lastTransitionTime: %q}]", message, since.UTC().Format(time.RFC3339))
}

func (w *world) abandonedKustomization(since time.Time) testcluster.Refs {
	return w.applyManagers(configMap("settings", w.fluxLabels()) +
		w.unattendedKustomization(reconcilingSince(since, "Detecting drift"), "settings__ConfigMap"))
}

func TestAControllerWhoseLeaseHasExpiredIsNotWaitedFor(t *testing.T) {
	w := newIsolatedWorld(t, testcluster.Options{})
	killed := time.Now().Add(-time.Hour)
	all := w.abandonedKustomization(killed)
	w.apply(bare("v1", "Namespace", "flux-system") +
		bare("coordination.k8s.io/v1", "Lease", "kustomize-controller-leader-election", "namespace: flux-system") +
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
	allow := []v1.Refusal_Reason{v1.Refusal_OPERATION_IN_PROGRESS}
	w.retried(&v1.RetryJobRequest{Id: job.GetId(), Allow: allow}, v1.Job_SUCCEEDED)
	w.requireGone(all...)
}

func TestASilentArgoCDCountsAsAbsent(t *testing.T) {
	w := newWorld(t)
	finalizer := "finalizers: [argocd.argoproj.io/hook-finalizer]"
	all := w.applyManagers(configMap("hook", finalizer, w.trackingID("/ConfigMap", "hook")) +
		w.unattendedApplication("", "operationState: {phase: Running, startedAt: '2020-01-01T00:00:00Z'}"))

	w.run(w.managerSpec(all[1]), v1.Job_SUCCEEDED)

	w.requireGone(all...)
}

func TestAStopThatSomethingHasUndoneIsNotReported(t *testing.T) {
	w := newWorld(t)
	kustomization, flux := w.kustomize("shop", configMap("refused"))
	flux.Stop()
	gate := testcluster.NewGate()
	member := deletionOf(flux.Members[0])
	w.proxy.Use(
		testcluster.When(member, gate.Hold),
		testcluster.When(member, testcluster.Status(http.StatusBadRequest, 0)),
	)

	id := w.submit(w.managerSpec(kustomization))
	w.awaitGate(gate)
	w.patch(kustomization, "spec: {suspend: false}")
	gate.Release()

	require.Empty(t, w.finish(id, v1.Job_FAILED).GetLeftovers())
}

func TestAStrangersHelmOperationIsRefusedUnderAHelmReleaseToo(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks().set("migrate", "Pending")
	w.installChart("web", settings)
	w.interruptHelm("upgrade", settings)
	release := w.fluxHelmRelease("", true)
	reconciling := "status: {" + reconcilingSince(time.Now(), "Fulfilling prerequisites") + "}"
	require.NoError(t, w.cluster.Patch(w.ctx, release, reconciling, "status"))

	w.refusedFor(w.managerSpec(release), v1.Refusal_OPERATION_IN_PROGRESS)
}

func TestATenantsAccountOutlivesItsManager(t *testing.T) {
	w := newWorld(t)
	all := w.applyManagers(bare("v1", "ServiceAccount", "tenant", w.fluxLabels()) +
		configMap("stuck", held, w.fluxLabels()) + configMap("later", w.fluxLabels()) +
		w.unattendedKustomization("", "tenant__ServiceAccount", "stuck__ConfigMap", "later__ConfigMap"))
	w.patch(all[3], "spec: {"+fluxTenant+"}")

	rules := "rules: [{match: {name: stuck}, before: [{name: later}]}]"
	job := w.run(w.managerSpec(all[3], "resourceTimeout: 2s", rules), v1.Job_FAILED)
	w.requireAlive(all[0])
	w.release(all[1])

	w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)
	w.requireGone(all...)
}
