package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestF16DataLossIsAnnouncedAndAKeptClaimKeepsItsVolume(t *testing.T) {
	w := newWorld(t)
	t.Cleanup(must(w.cluster.StartProvisioner(w.ctx, w.namespace))(t).Stop)
	claim, volume, err := w.cluster.BoundClaim(w.ctx, w.namespace, "data", corev1.PersistentVolumeReclaimDelete)
	require.NoError(t, err)
	manifest := bare("v1", "PersistentVolumeClaim", "data")
	const keepClaims = "rules: [{match: {kind: pvc}, keep: true}]"

	require.Empty(t, w.run(w.spec(keepClaims, manifest), v1.Job_SUCCEEDED).GetWarnings())
	withVolume := w.spec(keepClaims, manifest, bare("v1", "PersistentVolume", volume.Name))
	w.refuse(withVolume, v1.Refusal_IN_USE, "PersistentVolumeClaim/data")
	keepVolume := w.spec("rules: [{match: {kind: pv}, keep: true}]", manifest)
	w.refuse(keepVolume, v1.Refusal_KEPT_INSIDE, "PersistentVolume/"+volume.Name)
	w.requireAlive(claim, volume)

	w.warningOf(w.plan(w.spec("", manifest)).GetWarnings(), v1.Warning_DATA_LOSS, "PersistentVolumeClaim/data")
	w.run(w.spec("", manifest), v1.Job_SUCCEEDED)
	w.requireGone(claim, volume)
}

func TestF18ALabelIsNotOwnership(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("other-app"))[0]
	const label = "labels: {app: web}"
	refs := w.apply(configMap("web", label) + configMap("copy", label, ownedBy(owner)))

	plan := w.plan(w.spec("targets: [{selector: {kinds: [cm], labels: app=web}}]"))
	require.Contains(t, w.warningOf(plan.GetWarnings(), v1.Warning_WILL_RETURN, "ConfigMap/copy"), "other-app")
	require.Contains(t, plan.GetResources()[0].GetWhy(), "other-app, which stays")

	w.run(w.spec("", configMap("web", label)), v1.Job_SUCCEEDED)
	w.requireGone(refs[0])
	w.requireAlive(refs[1], owner)
}

func TestAManagerOutsideTheJobMayPutObjectsBack(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.ManagerCRDs())
	w.apply(testcluster.Kustomization("apps"))
	managedBy := func(name string) string {
		return "labels: {kustomize.toolkit.fluxcd.io/name: " + name +
			", kustomize.toolkit.fluxcd.io/namespace: " + w.namespace + "}"
	}
	manifest := configMap("managed", managedBy("apps")) + configMap("abandoned", managedBy("gone"))
	w.apply(manifest)

	plan := w.plan(w.spec("", manifest))
	require.Contains(t, w.warningOf(plan.GetWarnings(), v1.Warning_WILL_RETURN, "ConfigMap/managed"), "Kustomization")
}

func TestAKeptWorkloadLosesWhatItUses(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.Service("web"))

	plan := w.plan(w.spec("rules: [{match: {kind: deploy}, keep: true}]", testcluster.Service("web")))
	w.warningOf(plan.GetWarnings(), v1.Warning_LOSES_DEPENDENCY,
		"ConfigMap/web", "Secret/web", "ServiceAccount/web", "Role/web", "RoleBinding/web")

	rights := testcluster.Rule("", "nodes", "get")
	binding := must(w.cluster.ClusterAccount(w.ctx, w.namespace, "web", rights))(t).Objects[2]
	plan = w.plan(w.spec("", bare(binding.APIVersion, binding.Kind, binding.Name)))
	w.warningOf(plan.GetWarnings(), v1.Warning_LOSES_DEPENDENCY, binding.Kind+"/"+binding.Name)
}

func TestResourcesAreLeftWithoutTheirController(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.OperatorManifest(w.group, w.namespace)
	w.apply(testcluster.WidgetCRD(w.group) + manifest +
		testcluster.Widget(w.group, "ours") + testcluster.Widget(w.group, "theirs"))

	plan := w.plan(w.spec("", manifest, testcluster.Widget(w.group, "ours")))
	w.warningOf(plan.GetWarnings(), v1.Warning_LOSES_CONTROLLER, "Widget/theirs")
}

func TestWhatMatchesNothingIsReported(t *testing.T) {
	w := newWorld(t)
	w.apply(configMap("a"))
	for spec, want := range map[string]string{
		"rules: [{match: {kind: secret}, timeout: 1m}]":             "Secret",
		"rules: [{match: {kind: pvc}, keep: true}]":                 "PersistentVolumeClaim",
		"rules: [{match: {name: a}, before: [{name: mistyped}]}]":   "mistyped",
		"targets: [{selector: {kinds: [cm], labels: app=nothing}}]": "app=nothing",
	} {
		plan := w.plan(w.spec(spec, configMap("a")))
		require.Empty(t, plan.GetRefusals())
		require.Contains(t, w.warningOf(plan.GetWarnings(), v1.Warning_UNMATCHED), want)
	}
}
