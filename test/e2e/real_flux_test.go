package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func kustomizationManifest(name, namespace, spec string) string {
	return bare("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name) +
		fmt.Sprintf("spec: {interval: 10m, prune: true, targetNamespace: %s, "+
			"sourceRef: {kind: GitRepository, name: %s}, %s}\n",
			namespace, name, spec)
}

func (w realWorld) publish(name, manifest string) {
	require.NoError(w, w.controllers.Publish(w.ctx, w.namespace, name, manifest))
}

func (w *world) awaitReady(ref testcluster.Ref) {
	w.Helper()
	w.await(ref.String()+" to be ready", func() bool {
		return w.condition(ref, "Ready", "status") == "True" && w.condition(ref, "Reconciling", "status") == ""
	})
}

// fluxExtras creates the Secret or the account that a manager's spec refers to.
func (w realWorld) fluxExtras(spec string) {
	switch spec {
	case fluxRemote:
		kubeconfig := must(os.ReadFile(w.controllers.Proxy.Kubeconfig))(w)
		w.apply(bare("v1", "Secret", "remote") + fmt.Sprintf("stringData: {value: %q}\n", kubeconfig))
	case fluxTenant:
		must(w.cluster.Account(w.ctx, w.namespace, "tenant", testcluster.Rule("*", "*", "*")))(w)
	}
}

const (
	fluxRemote = "kubeConfig: {secretRef: {name: remote}}"
	fluxTenant = "serviceAccountName: tenant"
)

func kustomization(w realWorld, manifest, spec string) installation {
	w.fluxExtras(spec)
	update := func(manifest string) { w.publish("shop", manifest) }
	update(manifest)
	ref := w.apply(kustomizationManifest("shop", w.namespace, spec))[0]
	return installation{realWorld: w, manager: ref, update: update, awaitIdle: func() { w.awaitReady(ref) }}
}

func helmRelease(w realWorld, manifest, spec string) installation {
	w.fluxExtras(spec)
	ref := w.apply(bare("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop") + fmt.Sprintf(
		"spec: {interval: 10m, chart: {spec: {chart: app, sourceRef: {kind: HelmRepository, name: charts}}}, "+
			"values: {manifest: %q}, %s}\n", manifest, spec))[0]
	must(w.controllers.PublishChart(w.ctx, ref))(w)
	update := func(manifest string) { w.patch(ref, fmt.Sprintf("spec: {values: {manifest: %q}}", manifest)) }
	return installation{realWorld: w, manager: ref, update: update, awaitIdle: func() { w.awaitReady(ref) }}
}

var (
	settings     = configMap("settings")
	settingsLeft = []string{"ConfigMap settings"}
	tenantRights = []string{"Role tenant", "RoleBinding tenant"}
	suspending   = patching("spec: {suspend: true}")
)

func TestRealKustomizationRows(t *testing.T) {
	notPruning := patching("spec: {prune: false}")
	orphaning := patching("spec: {deletionPolicy: Orphan}")
	pruning := patching("spec: {prune: true, suspend: false, deletionPolicy: null}")
	finalizing := patching("metadata: {finalizers: [finalizers.fluxcd.io]}")
	disabled := configMap("kept", "labels: {kustomize.toolkit.fluxcd.io/prune: disabled}")
	testRows(t, kustomization, map[string]row{
		"prunes":                       {members: settings + testcluster.Service("web")},
		"prunes, with --prune":         {members: settings, options: "prune: true"},
		"prunes, with --prune=false":   {members: settings, native: suspending, options: "prune: false", left: settingsLeft},
		"does not prune":               {members: settings, prepare: notPruning, left: settingsLeft},
		"does not prune, with --prune": {members: settings, prepare: notPruning, native: pruning, options: "prune: true"},
		"does not prune, but deletes": {
			members: settings,
			prepare: patching("spec: {prune: false, deletionPolicy: Delete}"),
		},
		"orphans":                     {members: settings, prepare: orphaning, left: settingsLeft},
		"orphans, with --prune=false": {members: settings, prepare: orphaning, options: "prune: false", left: settingsLeft},
		"suspended, with --prune":     {members: settings, prepare: suspending, native: pruning, options: "prune: true"},
		"suspended, with --prune=false": {
			members: settings,
			prepare: suspending,
			options: "prune: false",
			left:    settingsLeft,
		},
		"has no finalizer": {
			members: settings,
			prepare: patching("metadata: {finalizers: null}"),
			left:    settingsLeft,
		},
		"no finalizer, with --prune": {
			members: settings,
			prepare: patching("metadata: {finalizers: null}"),
			native:  finalizing,
			options: "prune: true",
		},
		"remote": {members: settings, spec: fluxRemote, left: []string{"Secret remote"}},
		"a tenant's": {
			members: settings,
			spec:    fluxTenant,
			left:    append([]string{"ServiceAccount tenant"}, tenantRights...),
		},
		"a member is marked": {
			members: settings + disabled,
			options: "prune: true",
			left:    []string{"ConfigMap kept"},
		},
		"a member has moved": {
			members: settings + configMap("moved"), left: []string{"ConfigMap moved"},
			prepare: func(in installation) {
				in.patch(in.configMapNamed("moved"), "metadata: {labels: {kustomize.toolkit.fluxcd.io/name: other}}")
			},
		},
		"a stranger has its labels": {
			members: settings, left: []string{"ConfigMap copy"},
			prepare: func(in installation) {
				in.apply(configMap("copy", "labels: {kustomize.toolkit.fluxcd.io/name: shop, "+
					"kustomize.toolkit.fluxcd.io/namespace: "+in.namespace+"}"))
			},
		},
	})
}

func TestRealHelmReleaseRows(t *testing.T) {
	const record = "Secret sh.helm.release.v1.shop.v1"
	hooks := hookJob("drain", "pre-delete", 0, "hook-succeeded") + hookJob("farewell", "post-delete", 0, "hook-succeeded")
	ran := []string{"jobs/drain", "jobs/farewell"}
	release := []string{"ConfigMap settings", record, "HelmChart NAMESPACE-shop"}
	testRows(t, helmRelease, map[string]row{
		"uninstalls": {
			members: settings + configMap("kept", "annotations: {helm.sh/resource-policy: keep}"),
			left:    []string{"ConfigMap kept"},
		},
		"with --prune=false": {members: settings, native: suspending, options: "prune: false", left: release},
		"suspended, with --prune": {
			members: settings,
			prepare: suspending,
			native:  patching("spec: {suspend: false}"),
			options: "prune: true",
		},
		"suspended, with --prune=false": {members: settings, prepare: suspending, options: "prune: false", left: release},
		"hooks":                         {members: settings + hooks, runs: ran},
		"a tenant's hooks": {
			members:    settings + hooks,
			spec:       fluxTenant,
			runs:       ran,
			leftToTool: true,
			left:       append([]string{"ServiceAccount tenant"}, tenantRights...),
		},
		"disableHooks": {
			members: settings + configMap("hook", hookAnnotations("pre-delete", 0, "")),
			spec:    "uninstall: {disableHooks: true}",
		},
		"keepHistory": {members: settings, spec: "uninstall: {keepHistory: true}", left: []string{record}},
		"remote":      {members: settings, spec: fluxRemote, left: []string{"Secret remote"}},
		"orphans dependents": {
			members: settings, spec: "uninstall: {deletionPropagation: orphan}", left: []string{"ConfigMap child"},
			prepare: func(in installation) { in.apply(configMap("child", ownedBy(in.live(in.configMapNamed("settings"))))) },
		},
	})
}

func TestRealARemoteKustomizationsPolicyCannotBeOverridden(t *testing.T) {
	w := newRealWorld(t)
	in := installer(kustomization).idle(w, settings, fluxRemote)

	w.refusedFor(w.managerSpec(in.manager, "prune: false"), v1.Refusal_INVALID_TARGET)
	w.patch(in.manager, "spec: {prune: false}")
	w.refusedFor(w.managerSpec(in.manager, "prune: true"), v1.Refusal_INVALID_TARGET)
}

func TestRealAPlanListsWhatFluxHasInItsInventory(t *testing.T) {
	w := newRealWorld(t)
	w.publish("child", configMap("inner"))
	in := installer(kustomization).idle(w, settings+kustomizationManifest("child", w.namespace, ""), "")
	w.awaitReady(w.inNamespace(in.manager.APIVersion, "Kustomization", "child"))

	var planned []string
	for _, r := range w.plan(w.managerSpec(in.manager)).GetResources() {
		planned = append(planned, r.GetName())
	}
	require.ElementsMatch(t, []string{"shop", "settings", "child", "inner"}, planned)

	w.run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)
	require.Equal(t, []string{"GitRepository child", "GitRepository shop"}, w.remains())
	w.requireChanges("patch kustomizations/shop", "patch kustomizations/child", "delete configmaps/inner",
		"delete kustomizations/child", "delete kustomizations/shop")
}

func TestRealWhatAFailedFirstApplyMadeIsFoundByLabel(t *testing.T) {
	w := newRealWorld(t)
	// A definition is applied in a stage of its own, before the rest is found to be invalid.
	in := kustomization(w, testcluster.WidgetCRD(w.group)+bare("v1", "Service", "portless"), "")
	w.await("the apply to fail", func() bool {
		return w.condition(in.manager, "Ready", "reason") == "ReconciliationFailed"
	})
	require.Nil(t, w.liveField(in.manager, "status", "inventory"))
	copied := w.apply(configMap("copy", "labels: {kustomize.toolkit.fluxcd.io/name: shop, "+
		"kustomize.toolkit.fluxcd.io/namespace: "+w.namespace+"}"))

	job := w.run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)

	require.True(t, job.warnsOf(v1.Warning_BEYOND_NATIVE))
	w.requireGone(w.widgetCRDRef())
	w.requireAlive(copied...)
}

func TestRealAHelmReleaseThatNeverWroteToAReleaseLeavesIt(t *testing.T) {
	build := func(w realWorld) installation {
		w.installChart("shop", settings)
		in := helmRelease(w, "not: [valid", "")
		w.await("the upgrade to fail", func() bool { return w.condition(in.manager, "Ready", "reason") == "UpgradeFailed" })
		return in
	}
	ours, theirs := build(newRealWorld(t)), build(realWorldOf(t))

	ours.run(ours.managerSpec(ours.manager), v1.Job_SUCCEEDED)
	theirs.beginDeleting(theirs.manager)

	require.NoError(t, theirs.cluster.AwaitGone(theirs.ctx, theirs.manager))
	require.Equal(t, "deployed", theirs.helmList()["shop"])
	require.Equal(t, "deployed", ours.helmList()["shop"])
	require.Equal(t, theirs.remains(), ours.remains())
}

func TestRealAHelmChartDoesNotHoldItsHelmRelease(t *testing.T) {
	w := newRealWorld(t)
	in := installer(helmRelease).idle(w, settings, "")
	chart := w.inventory(0).OfKind("HelmChart")[0]
	w.patch(chart, "metadata: {finalizers: [finalizers.fluxcd.io]}")

	w.run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)

	require.Equal(t, testcluster.Refs{chart}, w.inventory(0))
	require.True(t, w.isTerminating(chart))
}

func TestRealATenantsHooksAreNeverCreatedWithTheCallersRights(t *testing.T) {
	build := func(t *testing.T) (installation, testcluster.Ref) {
		w := newRealWorld(t)
		const rbac = "rbac.authorization.k8s.io/v1"
		hook := bare(rbac, "ClusterRole", w.namespace, hookAnnotations("pre-delete", 0, ""))
		in := installer(helmRelease).idle(w, settings+hook, fluxTenant)
		return in, testcluster.Ref{APIVersion: rbac, Kind: "ClusterRole", Name: w.namespace}
	}
	needControllers(t)
	t.Parallel()
	t.Run("named", func(t *testing.T) {
		in, hook := build(t)

		job := in.run(in.managerSpec(in.manager, "resourceTimeout: 3s"), v1.Job_FAILED)

		require.True(t, job.warnsOf(v1.Warning_LEFT_TO_CONTROLLER))
		in.requireAlive(in.configMapNamed("settings"))
		in.requireGone(hook)
		in.retried(&v1.RetryJobRequest{Id: job.GetId(), NoHooks: true, ResourceTimeout: "1m"}, v1.Job_SUCCEEDED)
		in.requireGone(hook, in.manager, in.configMapNamed("settings"))
	})
	t.Run("suspended", func(t *testing.T) {
		in, _ := build(t)
		suspending(in)

		refusal := in.refusedFor(in.managerSpec(in.manager, "prune: true"), v1.Refusal_SUSPENDED)
		require.Contains(t, refusal.GetResolution(), "--no-hooks")
	})
	t.Run("with --keep-history", func(t *testing.T) {
		in, _ := build(t)

		in.refusedFor(in.managerSpec(in.manager, "keepHistory: true"), v1.Refusal_INVALID_TARGET)
	})
	t.Run("with its Namespace", func(t *testing.T) {
		in, hook := build(t)

		job := in.run(in.spec(in.namespaceTarget()), v1.Job_SUCCEEDED)

		require.True(t, job.warnsOf(v1.Warning_HOOKS_SKIPPED))
		in.requireGone(hook, in.namespaceRef())
	})
}

func TestRealAnUpgradeThatWaitsToBeReadyIsNotWaitedOut(t *testing.T) {
	w := newRealWorld(t)
	in := installer(helmRelease).idle(w, settings, "timeout: 9m")
	in.update(settings + testcluster.Deployment("web", 1))
	w.firstPod()

	w.run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)

	require.Empty(t, w.inventory(0))
}
