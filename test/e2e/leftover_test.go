package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func leftoverNames(job outcome) (names []string) {
	for _, l := range job.GetLeftovers() {
		names = append(names, l.GetObject().GetKind()+"/"+l.GetObject().GetName())
	}
	return names
}

// pointingInto is a ClusterRoleBinding and a webhook configuration that refer to the
// ServiceAccount and the Service "app" of a namespace.
func pointingInto(namespace string) string {
	return bare("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", namespace) +
		fmt.Sprintf(`roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: app, namespace: %s}]
`, namespace) + bare("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", namespace) +
		fmt.Sprintf(`webhooks:
- name: app.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: app, namespace: %s}}
`, namespace)
}

var pointedAt = bare("v1", "ServiceAccount", "app") + bare("v1", "Service", "app") + "spec: {clusterIP: None}\n"

// setWithClaim is a StatefulSet "db", whose controller makes the claim data-db-0.
var setWithClaim = bare("apps/v1", "StatefulSet", "db") + `spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: example.com/db}]}}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

func (w *world) awaitSetsClaim() testcluster.Ref {
	claim := testcluster.Ref{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: w.namespace, Name: "data-db-0"}
	w.await("the set's claim", func() bool { return must(w.cluster.Exists(w.ctx, claim))(w) })
	return claim
}

func TestF13WhatPointsIntoANamespaceIsLeftAndReported(t *testing.T) {
	w := newWorld(t)
	w.apply(pointedAt)
	outside := w.apply(pointingInto(w.namespace))

	job := w.run(w.specFor(w.ownNamespace(), ""), v1.Job_SUCCEEDED)

	w.requireAlive(outside...)
	want := []string{"ClusterRoleBinding/" + w.namespace, "ValidatingWebhookConfiguration/" + w.namespace}
	require.Equal(t, want, leftoverNames(job))
	require.Equal(t, "it calls Service "+w.namespace+"/app, which is gone", job.GetLeftovers()[1].GetReason())
	names, list := w.orphansIn(w.namespace)
	require.Equal(t, leftoverNames(job), names)
	w.run(w.spec("", list), v1.Job_SUCCEEDED)
	w.requireGone(outside...)
}

func TestLeftoversNameClaimsVolumesAndHooks(t *testing.T) {
	w := newWorld(t)
	w.apply(setWithClaim)
	claim := w.awaitSetsClaim()
	_, volume, err := w.cluster.BoundClaim(w.ctx, w.namespace, "files", corev1.PersistentVolumeReclaimRetain)
	require.NoError(t, err)
	w.releaseWithHook("ConfigMap", "farewell", configMap("farewell"))

	targets := "targets: [{object: {kind: sts, name: db}}, {object: {kind: pvc, name: files}}, " +
		"{helmRelease: {name: web}}]"
	job := w.run(w.spec(targets), v1.Job_SUCCEEDED)

	want := []string{"PersistentVolumeClaim/data-db-0", "PersistentVolume/" + volume.Name, "ConfigMap/farewell"}
	require.ElementsMatch(t, want, leftoverNames(job))
	require.EqualValues(t, 3, job.GetLeftoverCount())
	w.requireAlive(claim, volume)
}

func TestNothingIsLeftOverByWhatStayed(t *testing.T) {
	w := newWorld(t)
	set := w.apply(setWithClaim)[0]
	w.patch(set, "metadata: {"+held+"}")
	w.awaitSetsClaim()

	require.Empty(t, w.run(w.specFor(set, "resourceTimeout: 1s"), v1.Job_FAILED).GetLeftovers())
}
