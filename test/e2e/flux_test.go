package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/test/testcluster"
)

// fluxManages starts a stand-in for a Kustomization.
func (w *world) fluxManages(kustomization testcluster.Ref, members string) *testcluster.Flux {
	flux := must(w.cluster.StartFlux(w.ctx, kustomization, members))(w)
	w.Cleanup(flux.Stop)
	return flux
}

func (w *world) kustomize(name, members string) (testcluster.Ref, *testcluster.Flux) {
	kustomization := w.applyManagers(testcluster.Kustomization(name))[0]
	return kustomization, w.fluxManages(kustomization, members)
}

func TestFluxDoesNotUndoAJob(t *testing.T) {
	w := newWorld(t)
	kustomization, flux := w.kustomize("shop", configMap("kept")+configMap("moved")+
		configMap("unpruned", "labels: {kustomize.toolkit.fluxcd.io/prune: disabled}")+
		bare("rbac.authorization.k8s.io/v1", "Role", "shop:reader")+testcluster.Service("web"))
	w.patch(flux.Members[1], "metadata: {labels: {kustomize.toolkit.fluxcd.io/name: other}}")
	copied := w.apply(configMap("copy", "labels: {kustomize.toolkit.fluxcd.io/name: shop, "+
		"kustomize.toolkit.fluxcd.io/namespace: "+w.namespace+"}"))

	job := w.run(w.managerSpec(kustomization, "rules: [{match: {kind: cm, name: kept}, keep: true}]"), v1.Job_SUCCEEDED)

	require.ElementsMatch(t, append(copied, flux.Members[:3]...), w.inventory(0))
	w.requireChanges("patch kustomizations/shop", "delete roles/shop:reader", "delete kustomizations/shop")
	require.Contains(t, job.leftBehind(), "moved")
}

func TestF35ABusyFluxIsNotWaitedFor(t *testing.T) {
	w := newWorld(t)
	kustomization, flux := w.kustomize("shop", testcluster.Service("web"))
	flux.SetBusy(true)
	// Somebody has already tried kubectl delete.
	require.NoError(t, w.cluster.Delete(w.ctx, kustomization))

	w.run(w.managerSpec(kustomization), v1.Job_SUCCEEDED)

	require.Empty(t, w.inventory(0))
}

func TestF35ABusyOperatorHoldsOnlyWhatItNeeds(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.WidgetCRD(w.group))
	manifest := testcluster.OperatorManifest(w.group, w.namespace) + testcluster.Widget(w.group, "db") +
		configMap("unrelated")
	all := w.apply(manifest)
	options := testcluster.OperatorOptions{Group: w.group, Namespace: w.namespace, SingleWorker: true}
	operator := must(w.cluster.StartOperator(w.ctx, options))(t)
	t.Cleanup(operator.Stop)
	operator.SetBusy(true)

	id := w.submit(w.spec("", manifest))
	blocked := w.awaitEvent(id, func(e *v1.Event) bool {
		return e.GetType() == v1.Event_BLOCKED && e.GetResource().GetKind() == "Widget"
	})
	require.Contains(t, blocked.String(), testcluster.WidgetFinalizer(w.group))
	w.awaitState(id, "ConfigMap", "unrelated", v1.Resource_DELETED)
	w.requireAlive(all.OfKind("Deployment")...)

	operator.SetBusy(false)
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(all...)
}

func TestNestedKustomizationsStopFromTheTopAndGoAgainstDependsOn(t *testing.T) {
	w := newWorld(t)
	root, flux := w.kustomize("root",
		testcluster.Kustomization("base")+testcluster.Kustomization("web")+testcluster.Kustomization("data"))
	base, web, data := flux.Members[0], flux.Members[1], flux.Members[2]
	w.patch(web, "spec: {dependsOn: [{name: base}]}")
	w.patch(data, "spec: {prune: false}")
	w.fluxManages(base, configMap("a-base"))
	w.fluxManages(web, configMap("b-web"))
	kept := w.fluxManages(data, configMap("data")).Members

	w.run(w.managerSpec(root), v1.Job_SUCCEEDED)

	require.Equal(t, kept, w.inventory(0))
	w.requireChanges("patch kustomizations/root", "patch kustomizations/web",
		"delete configmaps/b-web", "delete kustomizations/web",
		"delete configmaps/a-base", "delete kustomizations/base", "delete kustomizations/root")
}

func TestASuspendedKustomizationIsRefusedHoweverItEnters(t *testing.T) {
	w := newWorld(t)
	kustomization, _ := w.kustomize("shop", configMap("far", "namespace: "+w.newNamespace()))
	w.patch(kustomization, "spec: {suspend: true}")

	for _, spec := range []*v1.Spec{
		w.managerSpec(kustomization), w.spec("", testcluster.Kustomization("shop")),
		w.spec("targets: [{selector: {kinds: [kustomizations], all: true}}]"),
		w.spec("targets: [{object: {kind: ns, name: " + w.namespace + "}}]"),
	} {
		resolution := w.refusedFor(spec, v1.Refusal_SUSPENDED).GetResolution()
		require.Contains(t, resolution, "--prune to delete")
		require.Contains(t, resolution, "--prune=false to keep")
	}
}

func TestAKustomizationThatManagesItsOwnNamespaceGoes(t *testing.T) {
	w := newWorld(t)
	_, flux := w.kustomize("shop", bare("v1", "Namespace", w.namespace)+testcluster.Kustomization("shop")+
		configMap("near")+configMap("far", "namespace: "+w.newNamespace()))

	w.run(w.managerSpec(flux.Members[1]), v1.Job_SUCCEEDED)

	w.requireGone(flux.Members...)
}

func TestARemoteKustomizationIsLeftToFlux(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.Kustomization("shop") + bare("v1", "Secret", "kubeconfig")
	all := w.applyManagers(manifest)
	w.patch(all[0], "{spec: {kubeConfig: {secretRef: {name: kubeconfig}}}}")
	flux := w.fluxManages(all[0], configMap("namesake"))
	flux.Stop()

	w.refusedFor(w.spec("prune: false", manifest), v1.Refusal_INVALID_TARGET)
	id := w.submit(w.spec("", manifest))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })
	w.requireAlive(all[1])
	w.release(all[0])

	require.True(t, w.finish(id, v1.Job_SUCCEEDED).warnsOf(v1.Warning_LEFT_TO_CONTROLLER))
	require.Equal(t, flux.Members, w.inventory(0))
	require.Zero(t, w.timesChanged("patch kustomizations/shop"))
}

func TestCancellingGivesFluxItsKustomizationBack(t *testing.T) {
	w := newWorld(t)
	kustomization, flux := w.kustomize("shop", configMap("quick")+configMap("stuck", held))
	before := w.liveField(kustomization, "spec")

	id := w.submit(w.managerSpec(kustomization))
	w.awaitState(id, "ConfigMap", "quick", v1.Resource_DELETED)
	w.cancelled(id)

	require.Equal(t, before, w.liveField(kustomization, "spec"))
	require.Nil(t, w.liveField(kustomization, "metadata", "annotations", manager.StoppedKey))
	w.await("Flux to put it back", func() bool { return must(w.cluster.Exists(w.ctx, flux.Members[0].Named()))(t) })
}

func TestCancellingTooLateDoesNotLetFluxPruneWhatIsKept(t *testing.T) {
	w := newWorld(t)
	kustomization, flux := w.kustomize("shop", configMap("kept"))
	flux.SetBusy(true)
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete"}, gate.Hold))

	id := w.submit(w.managerSpec(kustomization, "prune: false"))
	<-gate.Reached()
	require.NoError(t, w.cluster.Delete(w.ctx, kustomization))
	w.cancelled(id)
	flux.SetBusy(false)

	require.NoError(t, w.cluster.AwaitGone(w.ctx, kustomization))
	w.requireAlive(flux.Members...)
}

func TestARetryGoesByAKustomizationsOriginalPolicy(t *testing.T) {
	w := newWorld(t)
	kustomization, flux := w.kustomize("shop", configMap("stuck", held))
	shortTimeout := w.managerSpec(kustomization, "rules: [{match: {kind: cm}, timeout: 1s}]")

	job := w.run(shortTimeout, v1.Job_FAILED)
	require.Contains(t, job.leftBehind()["shop"], "stays stopped")
	require.Equal(t, true, w.liveField(kustomization, "spec", "suspend"))
	job = w.run(shortTimeout, v1.Job_FAILED)

	w.release(flux.Members[0])
	w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
}

func TestACorruptInventoryDeletesNothing(t *testing.T) {
	w := newWorld(t)
	kustomization, _ := w.kustomize("shop", configMap("settings"))
	corrupt := "status: {inventory: {entries: [{id: nonsense, v: v1}]}}"
	require.NoError(t, w.cluster.Patch(w.ctx, kustomization, corrupt, "status"))

	require.Contains(t, w.refusedFor(w.managerSpec(kustomization), v1.Refusal_INVALID_TARGET).GetMessage(), "nonsense")
}

// fluxHelmRelease makes the HelmRelease of the release "web". Its controller never answers.
func (w *world) fluxHelmRelease(spec string, installed bool) testcluster.Ref {
	manifest := bare("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop", "finalizers: [finalizers.fluxcd.io]") +
		"spec: {releaseName: web, " + spec + "}\n"
	if installed {
		manifest += "status: {storageNamespace: " + w.namespace + ", history: [{name: web, version: 1}]}\n"
	}
	return w.applyManagers(manifest)[0]
}

func TestAHelmReleaseObjectTakesItsRelease(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	w.installChart("web", configMap("settings")+hookJob("drain", "pre-delete", 0, "hook-succeeded"))
	w.fluxHelmRelease("", true)

	w.run(w.spec("targets: [{helmRelease: {name: web}}, {object: {kind: helmrelease, name: shop}}]"), v1.Job_SUCCEEDED)

	w.requireChanges("patch helmreleases/shop", "create jobs/drain", "delete configmaps/settings",
		"delete secrets/sh.helm.release.v1.web.v1", "delete helmreleases/shop")
	require.Equal(t, 1, w.timesChanged("create jobs/drain"))
	require.Empty(t, w.inventory(0))
}

func TestAStoppedHelmReleaseCanBeUpgradedAgain(t *testing.T) {
	w := newHelmWorld(t)
	chart := configMap("quick") + configMap("stuck", held) +
		configMap("script", hookAnnotations("pre-delete", 0, "hook-succeeded"))
	w.installChart("web", chart)
	manager := w.fluxHelmRelease("", true)

	w.run(w.managerSpec(manager, "rules: [{match: {kind: cm, name: stuck}, timeout: 1s}]"), v1.Job_FAILED)
	id := w.submit(w.managerSpec(manager))
	w.awaitState(id, "ConfigMap", "stuck", v1.Resource_DELETING)
	w.cancelled(id)

	require.Equal(t, 1, w.timesChanged("create configmaps/script"))
	require.Nil(t, w.liveField(manager, "spec", "suspend"))
	// This is what Flux does to a release whose record has changed.
	w.release(w.configMapNamed("stuck"))
	w.runHelm("upgrade", "web", w.writeChart(chart))
	w.requireAlive(w.configMapNamed("quick"), w.configMapNamed("stuck"))
}

func TestAHelmReleaseObjectsUninstallOptionsHold(t *testing.T) {
	w := newHelmWorld(t)
	chart := configMap("settings") + hookJob("drain", "pre-delete", 0, "")
	const options = "uninstall: {keepHistory: true, disableHooks: true}"
	w.installChart("web", chart)

	w.run(w.managerSpec(w.fluxHelmRelease(options, true)), v1.Job_SUCCEEDED)
	require.Len(t, w.inventory(0), 1)
	require.Equal(t, "uninstalled", w.helmList()["web"])

	w.installChart("web", chart)
	w.fluxHelmRelease(options, true)
	w.run(w.spec("targets: [{object: {kind: ns, name: "+w.namespace+"}}]"), v1.Job_SUCCEEDED)
	w.requireGone(w.helmRecord("web", 1))
}

func TestAHelmReleaseObjectLeavesWhatIsNotItsToDelete(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("settings")+hookJob("drain", "pre-delete", 0, ""))
	release := w.inventory(2)
	goesAlone := func(spec *v1.Spec) {
		t.Helper()
		w.run(spec, v1.Job_SUCCEEDED)
		require.Equal(t, release, w.inventory(0))
		require.Equal(t, "deployed", w.helmList()["web"])
	}

	goesAlone(w.managerSpec(w.fluxHelmRelease("", false)))

	suspended := w.fluxHelmRelease("suspend: true", true)
	require.Equal(t, v1.Refusal_SUSPENDED, w.run(w.managerSpec(suspended), v1.Job_REFUSED).GetRefusals()[0].GetReason())
	goesAlone(w.managerSpec(suspended, "prune: false"))

	w.patch(w.configMapNamed("settings"), "metadata: {labels: {helm.toolkit.fluxcd.io/name: other, "+
		"helm.toolkit.fluxcd.io/namespace: "+w.namespace+"}}")
	goesAlone(w.managerSpec(w.fluxHelmRelease("", true)))
}
