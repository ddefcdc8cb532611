package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

const (
	marked    = `annotations: {teardown.dev/keep: "true"}`
	markPatch = `{"metadata":{"annotations":{"teardown.dev/keep":"true"}}}`
)

// requireDetached checks that the garbage collector has no reason to take objects later.
func (w *world) requireDetached(refs ...testcluster.Ref) {
	w.Helper()
	w.requireAlive(refs...)
	for _, ref := range refs {
		require.Empty(w, must(w.cluster.Get(w.ctx, ref))(w).GetOwnerReferences(), ref.String())
	}
}

func TestEveryToolsMarkerKeeps(t *testing.T) {
	w := newWorld(t)
	var manifest string
	for i, line := range []string{
		marked,
		`labels: {teardown.dev/keep: "true"}`,
		`annotations: {kapp.k14s.io/delete-strategy: orphan}`,
		`annotations: {helm.sh/resource-policy: " Keep "}`,
		`annotations: {cli-utils.sigs.k8s.io/on-remove: keep}`,
		`annotations: {client.lifecycle.config.k8s.io/deletion: detach}`,
		`labels: {kustomize.toolkit.fluxcd.io/prune: Disabled}`,
		`annotations: {kustomize.toolkit.fluxcd.io/reconcile: disabled}`,
		`annotations: {kustomize.toolkit.fluxcd.io/ssa: Ignore}`,
		`annotations: {argocd.argoproj.io/sync-options: "Replace=true, Delete=false"}`,
		`annotations: {argocd.argoproj.io/sync-options: Delete=confirm}`,
		`annotations: {resources.gardener.cloud/keep-object: "1"}`,
		`annotations: {fluxcd.controlplane.io/prune: disabled}`,
		`annotations: {kluctl.io/skip-delete: "true"}`,
	} {
		manifest += configMap(fmt.Sprint("kept-", i), line)
	}
	kept := w.apply(manifest)
	others := w.apply(configMap("unpruned", `annotations: {argocd.argoproj.io/sync-options: Prune=false}`) +
		configMap("merged", `annotations: {kustomize.toolkit.fluxcd.io/ssa: Merge}`) +
		configMap("unmarked", `annotations: {teardown.dev/keep: "false"}`))

	job := w.run(w.spec("targets: [{selector: {kinds: [cm], all: true}}]"), v1.Job_SUCCEEDED)

	w.requireAlive(kept...)
	w.requireGone(others...)
	require.Contains(t, job.expect("ConfigMap", "kept-2", v1.Resource_KEPT).GetReason(), "kapp.k14s.io/delete-strategy")
	job.expect("ConfigMap", "kube-root-ca.crt", v1.Resource_KEPT)
}

func TestF27AMarkerInOnePlaceIsEnough(t *testing.T) {
	w := newWorld(t)
	const policy = "annotations: {helm.sh/resource-policy: keep}"
	refs := w.apply(configMap("live", policy) + configMap("written") + configMap("unquoted") + configMap("plain"))

	job := w.run(w.spec("", configMap("live")+configMap("written", policy)+configMap("plain"),
		configMap("unquoted", "annotations: {teardown.dev/keep: true}")+configMap("written")), v1.Job_SUCCEEDED)

	w.requireAlive(refs[:3]...)
	w.requireGone(refs[3])
	require.Equal(t, int32(3), job.GetCounts().GetKept())
}

func TestF22bAKeptDependentIsDetached(t *testing.T) {
	w := newWorld(t)
	widget := w.apply(testcluster.WidgetCRD(w.group)+bare(w.group+"/v1", "Widget", "db")).Find("Widget", "db")
	children := w.apply(bare("v1", "Secret", "password", marked, ownedBy(widget)) + configMap("settings", ownedBy(widget)))

	job := w.run(w.spec("", bare(w.group+"/v1", "Widget", "db")), v1.Job_SUCCEEDED)

	w.requireGone(widget, children[1])
	w.requireDetached(children[0])
	require.True(t, job.expect("Widget", "db", v1.Resource_DELETED).GetOrphan())
	for _, change := range w.changes() {
		if change.Object.Resource == "widgets" {
			require.Equal(t, metav1.DeletePropagationOrphan, *change.DeleteOptions.PropagationPolicy)
		}
	}
}

func TestOneKeptPodOutlivesItsDeployment(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.Deployment("web", 3))
	pod := w.inventory(5).OfKind("Pod")[1]

	rules := "rules: [{match: {kind: po, name: " + pod.Name + "}, keep: true}]"
	w.run(w.spec("{targets: [{object: {kind: deploy, name: web}}], "+rules+"}"), v1.Job_SUCCEEDED)

	require.Equal(t, testcluster.Refs{pod}, w.inventory(0))
	w.requireDetached(pod)
}

func TestF30WhatIsKeptKeepsItsDescendants(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.Deployment("web", 2) + configMap("web", "labels: {app: web}"))
	w.patch(refs[0], `{"metadata":{"annotations":{"kapp.k14s.io/delete-strategy":"orphan"}}}`)
	all := w.inventory(5)

	job := w.run(w.spec("targets: [{selector: {kinds: [all, cm], labels: app=web}}]"), v1.Job_SUCCEEDED)
	require.Equal(t, int32(4), job.GetCounts().GetKept())
	w.requireGone(refs[1])

	// The marker counts though its object is not selected.
	w.run(w.spec("targets: [{selector: {kinds: [pods], labels: app=web}}]"), v1.Job_SUCCEEDED)
	w.requireAlive(append(all.OfKind("Pod"), all.OfKind("ReplicaSet")[0], refs[0])...)
}

func TestIgnoringAMarkerCoversItsCopies(t *testing.T) {
	w := newWorld(t)
	w.patch(w.apply(testcluster.Deployment("web", 1))[0], markPatch)
	all := w.inventory(3)
	w.await("the ReplicaSet's copy of the marker", func() bool {
		return must(w.cluster.Get(w.ctx, all.OfKind("ReplicaSet")[0]))(t).GetAnnotations()["teardown.dev/keep"] != ""
	})

	spec := w.spec("{targets: [{object: {kind: deploy, name: web}}], rules: [{match: {kind: deploy}, keep: false}]}")
	job := w.run(spec, v1.Job_SUCCEEDED)

	w.requireGone(all...)
	require.Equal(t, v1.Warning_MARKER_IGNORED, job.GetWarnings()[0].GetType())
}

func TestAMarkerAddedAfterPlanningCounts(t *testing.T) {
	for name, fault := range map[string][]testcluster.Middleware{
		"watched":             nil,
		"with silent watches": {testcluster.DropWatchEvents()},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.proxy.Use(fault...)
			manifest := configMap("first", held) + configMap("itself") + configMap("owner") + testcluster.Deployment("web", 2)
			refs := w.apply(manifest)
			pods := w.inventory(7).OfKind("Pod")
			rules := `rules: [{match: {name: first}, timeout: 6s, before: [{name: itself}, {name: owner}, {kind: deploy}]}]`
			id := w.submit(w.spec(rules, manifest))
			w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })

			w.patch(refs[1], markPatch)
			w.patch(pods[0], markPatch)
			newcomer := w.apply(bare("v1", "Secret", "newcomer", marked, ownedBy(refs[2])))[0]
			w.release(refs[0])

			w.finish(id, v1.Job_SUCCEEDED).expect("Secret", "newcomer", v1.Resource_KEPT)
			w.requireDetached(refs[1], pods[0], newcomer)
			w.requireGone(refs[0], refs[2], refs[3], pods[1])
		})
	}
}

func TestAMarkerThatRacesTheDeleteCounts(t *testing.T) {
	w := newWorld(t)
	ref := w.apply(configMap("settings"))[0]
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete"}, gate.Hold))

	id := w.submit(w.spec("", configMap("settings")))
	<-gate.Reached()
	w.patch(ref, markPatch)
	gate.Release()

	w.finish(id, v1.Job_SUCCEEDED).expect("ConfigMap", "settings", v1.Resource_KEPT)
	w.requireAlive(ref)
}

func TestADependentThatChangesOwnerIsKept(t *testing.T) {
	w := newWorld(t)
	owners := w.apply(configMap("old", held) + configMap("new"))
	child := w.apply(configMap("child", ownedBy(owners[0])))[0]
	id := w.submit(w.spec("", configMap("old")))
	w.awaitState(id, "ConfigMap", "old", v1.Resource_DELETING)

	w.patch(child, ownerPatch(owners[1]))
	w.release(owners[0])

	job := w.finish(id, v1.Job_SUCCEEDED)
	require.Contains(t, job.expect("ConfigMap", "child", v1.Resource_KEPT).GetReason(), "ConfigMap new")
	w.requireAlive(child)
}

func TestAKeptObjectFoundGoneFailsTheJob(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("stuck", held) + configMap("kept", marked)
	refs := w.apply(manifest)
	id := w.submit(w.spec("", manifest))
	w.awaitState(id, "ConfigMap", "stuck", v1.Resource_DELETING)

	require.NoError(t, w.cluster.Delete(w.ctx, refs[1]))
	w.release(refs[0])

	w.finish(id, v1.Job_FAILED).expect("ConfigMap", "kept", v1.Resource_FAILED)
}

func TestEndpointsFollowTheirService(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.Service("web"))
	all := w.inventory(13)
	derived := append(all.OfKind("Endpoints"), all.OfKind("EndpointSlice")...)

	w.run(w.spec("targets: [{selector: {kinds: [endpoints, endpointslices], labels: app=web}}]"), v1.Job_SUCCEEDED)
	spec := w.spec("{targets: [{object: {kind: svc, name: web}}], rules: [{match: {kind: ep}, keep: true}]}")
	refusal := w.run(spec, v1.Job_REFUSED).GetRefusals()[0]
	require.Equal(t, v1.Refusal_KEPT_INSIDE, refusal.GetReason())
	require.True(t, strings.HasPrefix(refusal.GetResolution(), "--keep service/web"))
	w.requireAlive(derived...)

	w.run(w.spec("targets: [{object: {kind: svc, name: web}}]"), v1.Job_SUCCEEDED)
	w.requireGone(derived...)
}

func TestAKeptCustomResourceIsDetachedFirst(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(testcluster.WidgetCRD(w.group)+configMap("owner")).Find("ConfigMap", "owner")
	// The garbage collector has yet to notice this kind, so it would strip no references.
	widget := w.apply(bare(w.group+"/v1", "Widget", "db", marked, ownedBy(owner)))[0]

	w.run(w.spec("", configMap("owner")), v1.Job_SUCCEEDED)

	w.requireGone(owner)
	w.requireDetached(widget)
	require.Equal(t, "patch", w.changes()[0].Verb)
}

func TestAKeptDependentSurvivesTheOwnerOfItsOwnersCRD(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.group, held))[0]
	crd := w.apply(testcluster.WidgetCRD(w.group))[0]
	w.patch(crd, ownerPatch(owner))
	widget := w.apply(bare(w.group+"/v1", "Widget", "db"))[0]
	kept := w.apply(configMap("kept", marked, ownedBy(widget)))[0]

	// Once the owner is gone, the garbage collector would race the job for the Widget.
	spec := w.managerSpec(owner, "includeInstances: true")
	w.refuse(spec, v1.Refusal_KEPT_INSIDE, "ConfigMap/kept")

	// If the CRD is named, it goes whatever its owner does, so the Widget can go first.
	spec.Targets = append(spec.Targets, w.managerSpec(crd).GetTargets()...)
	id := w.submit(spec)
	w.awaitTerminating(owner)
	w.requireGone(widget)
	w.release(owner)

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(owner, crd)
	w.requireDetached(kept)
}

// waitingJob submits a job whose objects wait behind one that is held, and returns how to let them go.
func (w *world) waitingJob(targets string) (id string, proceed func()) {
	gate := w.apply(configMap("gate", held))[0]
	text := "{targets: [" + targets + "], rules: [{match: {name: gate}, before: [{labels: waits}]}]}"
	id = w.submit(w.spec(text, configMap("gate")))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })
	return id, func() { w.release(gate) }
}

const waits = `labels: {waits: "yes"}`

func ownerPatch(owner testcluster.Ref) string {
	return fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":%q,"kind":%q,"name":%q,"uid":%q}]}}`,
		owner.APIVersion, owner.Kind, owner.Name, owner.UID)
}

func TestAKeptObjectThatGainsAnOwnerInTheJobSurvives(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(configMap("owner", waits) + configMap("kept", waits, marked))
	id, proceed := w.waitingJob("{selector: {kinds: [cm], labels: waits}}")

	w.patch(refs[1], ownerPatch(refs[0]))
	proceed()

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(refs[0])
	w.requireDetached(refs[1])
}

func TestALateMarkerOnAnOwnerOutsideTheJobCounts(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner"))[0]
	child := w.apply(configMap("child", waits, ownedBy(owner)))[0]
	id, proceed := w.waitingJob("{selector: {kinds: [cm], labels: waits}}")

	w.patch(owner, markPatch)
	proceed()

	w.finish(id, v1.Job_SUCCEEDED).expect("ConfigMap", "child", v1.Resource_KEPT)
	w.requireAlive(child)
}

func TestANamespaceThatAnOwnerGainsAfterPlanningSurvives(t *testing.T) {
	w := newWorld(t)
	tenant := w.apply(bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.namespace, waits))[0]
	id, proceed := w.waitingJob("{object: {kind: clusterrole, name: " + w.namespace + "}}")

	late := w.apply(bare("v1", "Namespace", w.namespace+"-late", ownedBy(tenant)))[0]
	proceed()

	w.finish(id, v1.Job_SUCCEEDED).expect("Namespace", late.Name, v1.Resource_KEPT)
	w.requireGone(tenant)
	w.requireDetached(late)
}

func TestANamespaceMarkedWhileTheServerWasDownKeepsItsContents(t *testing.T) {
	w := newWorld(t)
	other := w.newNamespace()
	content := must(w.cluster.Apply(w.ctx, other, configMap("content", waits)))(t)[0]
	id, proceed := w.waitingJob("{object: {kind: ns, name: " + other + "}}")

	w.stopServer()
	namespace := testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: other}
	w.patch(namespace, markPatch)
	proceed()
	w.startServer()

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireAlive(namespace, content)
}

func TestAKeptDependentOfEndpointsSurvivesTheirService(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(bare("v1", "Service", "db") + "spec: {ports: [{port: 5432}]}\n" + bare("v1", "Endpoints", "db"))
	kept := w.apply(configMap("kept", marked, ownedBy(refs[1])))[0]

	w.run(w.spec("targets: [{object: {kind: svc, name: db}}]"), v1.Job_SUCCEEDED)

	w.requireGone(refs...)
	w.requireDetached(kept)
}
