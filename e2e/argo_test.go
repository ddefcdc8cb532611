package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/target"
	"teardown.dev/teardown/internal/testcluster"
)

const argoCascade = "resources-finalizer.argocd.argoproj.io"

func (w *world) argoManages(app testcluster.Ref, members string) *testcluster.Manager {
	argo := must(w.cluster.StartArgoCD(w.ctx, app, members))(w)
	w.Cleanup(argo.Stop)
	w.patch(app, "status: {controllerNamespace: "+w.namespace+", history: [{id: 0}]}")
	return argo
}

func (w *world) argoApp(name, members string) (testcluster.Ref, *testcluster.Manager) {
	app := w.applyManagers(testcluster.Application(name, w.namespace))[0]
	return app, w.argoManages(app, members)
}

func syncWave(wave string) string {
	return "annotations: {argocd.argoproj.io/sync-wave: '" + wave + "'}"
}

func (w *world) trackingID(app, name string) string {
	return "annotations: {argocd.argoproj.io/tracking-id: '" + app + ":/ConfigMap:" + w.namespace + "/" + name + "'}"
}

func TestAnAppOfAppsGoesWaveByWave(t *testing.T) {
	for name, busy := range map[string]bool{"healing": false, "busy": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			root, argo := w.argoApp("root", testcluster.Application("child", w.namespace)+configMap("a-first", syncWave("-1"))+configMap("b-last", syncWave("1")))
			argo.SetBusy(busy)
			w.argoManages(argo.Members[0], configMap("inner")+testcluster.Deployment("web", 2)).SetBusy(busy)

			w.run(w.managerSpec(root), v1.Job_SUCCEEDED)

			require.Empty(t, w.inventory(0))
			w.requireChanges("patch applications/root", "patch applications/child", "delete configmaps/inner", "delete applications/child", "delete applications/root")
			w.requireChanges("delete configmaps/b-last", "delete configmaps/inner", "delete applications/child", "delete configmaps/a-first")
		})
	}
}

func TestAnApplicationTakesOnlyWhatItTracks(t *testing.T) {
	w := newWorld(t)
	app, argo := w.argoApp("shop", configMap("moved")+configMap("copy")+configMap("labelled")+configMap("namesake")+
		configMap("spared", "annotations: {argocd.argoproj.io/sync-options: Delete=false}")+testcluster.WidgetCRD(w.group)+configMap("own"))
	w.patch(argo.Members[0], "metadata: {"+w.trackingID("other", "moved")+"}")
	w.patch(argo.Members[1], "metadata: {"+w.trackingID("shop", "own")+"}")
	w.patch(argo.Members[2], "metadata: {annotations: null, labels: {app.kubernetes.io/instance: shop}}")
	w.patch(argo.Members[3], "metadata: {"+w.trackingID("team_shop", "namesake")+"}")
	unlisted := w.apply(configMap("unlisted", w.trackingID("shop", "unlisted")))

	job := w.run(w.managerSpec(app), v1.Job_SUCCEEDED)

	w.requireAlive(argo.Members[:6]...)
	w.requireGone(app, argo.Members[6], unlisted[0])
	require.Len(t, job.GetLeftovers(), 4)
	require.Contains(t, job.expect("CustomResourceDefinition", "widgets."+w.group, v1.Resource_KEPT).GetReason(), "--prune")
}

func TestAnApplicationCanTrackByLabel(t *testing.T) {
	for key, settings := range map[string]string{
		"argocd.argoproj.io/instance": "",
		"example.com/app":             "data: {application.resourceTrackingMethod: label, application.instanceLabelKey: example.com/app}",
	} {
		t.Run(key, func(t *testing.T) {
			w := newWorld(t)
			app, argo := w.argoApp("shop", configMap("own")+configMap("moved"))
			if settings != "" {
				w.apply(configMap("argocd-cm") + settings)
			}
			w.patch(argo.Members[0], "metadata: {annotations: null, labels: {"+key+": shop}}")
			w.patch(argo.Members[1], "metadata: {annotations: null, labels: {"+key+": other}}")

			w.run(w.managerSpec(app), v1.Job_SUCCEEDED)

			w.requireGone(argo.Members[0])
			w.requireAlive(argo.Members[1])
		})
	}
}

func TestAnApplicationsOwnPolicyIsTheDefault(t *testing.T) {
	const skipped = "metadata: {annotations: {" + target.ArgoSkipKey + ": 'true'}}"
	for name, c := range map[string]struct {
		patch, option string
		deletes       bool
	}{
		"no finalizer":             {"metadata: {finalizers: null}", "", false},
		"no finalizer, overridden": {"metadata: {finalizers: null}", "prune: true", true},
		"Delete=false":             {"spec: {syncPolicy: {syncOptions: [Delete=false]}}", "", false},
		"skipped, with --prune":    {skipped, "prune: true", true},
		"skipped, --prune=false":   {skipped, "prune: false", false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			app, argo := w.argoApp("shop", configMap("settings"))
			if w.patch(app, c.patch); c.patch == skipped {
				w.refusedFor(w.managerSpec(app), v1.Refusal_SUSPENDED)
			}

			job := w.run(w.managerSpec(app, c.option), v1.Job_SUCCEEDED)

			if c.deletes {
				require.Empty(t, w.inventory(0))
				return
			}
			require.Equal(t, argo.Members, w.inventory(0))
			require.Contains(t, job.expect("ConfigMap", "settings", v1.Resource_KEPT).GetReason(), "--prune")
		})
	}
}

func TestDeleteConfirmIsNeverBypassed(t *testing.T) {
	w := newWorld(t)
	app, argo := w.argoApp("shop", configMap("precious", "annotations: {argocd.argoproj.io/sync-options: Delete=confirm}")+
		configMap("plain")+testcluster.Application("child", w.namespace))
	inner := w.argoManages(argo.Members[2], configMap("inner")).Members

	// Argo CD would delete what only teardown knows to keep.
	w.refusedFor(w.managerSpec(app, "rules: [{match: {kind: cm, name: inner}, keep: true}]"), v1.Refusal_KEPT_INSIDE)

	job := w.run(w.managerSpec(app, "resourceTimeout: 2s", "prune: true", "noHooks: true", "rules: [{match: {kind: cm}, keep: false}]"), v1.Job_FAILED)
	require.Contains(t, job.expect("Application", "shop", v1.Resource_TIMED_OUT).String(), "deletion-approved")
	w.requireAlive(append(inner, argo.Members...)...)

	id := must(w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "2m"}))(t).GetId()
	w.awaitState(id, "Application", "shop", v1.Resource_DELETING)
	w.patch(app, "metadata: {annotations: {argocd.argoproj.io/deletion-approved: '"+time.Now().Add(time.Second).Format(time.RFC3339)+"'}}")
	w.finish(id, v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
	require.Equal(t, []string{"delete applications/shop"}, w.changeLog())
}

func TestArgoCDRunsItsPreDeleteHooksFirst(t *testing.T) {
	w := newWorld(t)
	app, argo := w.argoApp("shop", configMap("settings"))
	argo.SetBusy(true)
	w.patch(app, "metadata: {finalizers: ["+argoCascade+", pre-delete-finalizer.argocd.argoproj.io]}")

	id := w.submit(w.managerSpec(app, "noHooks: true"))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })
	w.requireAlive(argo.Members...)
	require.Nil(t, w.liveField(app, "metadata", "annotations", target.ArgoSkipKey))

	w.patch(app, "metadata: {finalizers: ["+argoCascade+"]}")
	argo.SetBusy(false)
	w.finish(id, v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
}

func TestArgoCDGetsAnApplicationBackForItsPostDeleteHooks(t *testing.T) {
	const postDelete = "post-delete-finalizer.argocd.argoproj.io"
	w := newWorld(t)
	app, argo := w.argoApp("shop", configMap("settings"))
	w.patch(app, "metadata: {finalizers: ["+argoCascade+", "+postDelete+"]}")

	id := w.submit(w.managerSpec(app))
	w.awaitState(id, "Application", "shop", v1.Resource_DELETING)
	w.await("the Application to be handed back", func() bool { return w.liveField(app, "metadata", "annotations", target.ArgoSkipKey) == nil })
	w.requireGone(argo.Members[0].Named())
	require.Equal(t, []any{postDelete}, w.liveField(app, "metadata", "finalizers"))

	w.release(app)
	w.finish(id, v1.Job_SUCCEEDED)
}

func TestARemoteApplicationIsLeftToArgoCD(t *testing.T) {
	w := newWorld(t)
	app, argo := w.argoApp("shop", configMap("namesake"))
	argo.Stop()
	w.patch(app, "spec: {destination: {server: null, name: production}}")

	job := w.run(w.managerSpec(app, "resourceTimeout: 2s"), v1.Job_FAILED)

	require.Contains(t, job.expect("Application", "shop", v1.Resource_TIMED_OUT).GetReason(), argoCascade)
	require.True(t, job.warnsOf(v1.Warning_LEFT_TO_CONTROLLER))
	w.requireAlive(argo.Members...)
}

func TestAnApplicationIsRestoredAfterAFailedJobAndACancelledRetry(t *testing.T) {
	w := newWorld(t)
	app, argo := w.argoApp("shop", configMap("quick")+configMap("stuck", held))
	before := w.liveField(app, "spec")

	job := w.run(w.managerSpec(app, "rules: [{match: {kind: cm, name: stuck}, timeout: 1s}]"), v1.Job_FAILED)
	w.requireGone(argo.Members[0].Named())
	id := must(w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "2m"}))(t).GetId()
	w.awaitState(id, "ConfigMap", "stuck", v1.Resource_DELETING)
	w.cancelled(id)

	require.Equal(t, before, w.liveField(app, "spec"))
	require.Empty(t, w.liveField(app, "metadata", "annotations"))
	w.await("Argo CD to put it back", func() bool { return must(w.cluster.Exists(w.ctx, argo.Members[0].Named()))(t) })
}

func TestCancellingGivesAnApplicationItsFinalizerBack(t *testing.T) {
	w := newWorld(t)
	app, _ := w.argoApp("shop", configMap("settings"))
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete", Resource: "applications"}, gate.Hold))

	id := w.submit(w.managerSpec(app))
	<-gate.Reached()
	w.cancelled(id)

	require.Equal(t, []any{argoCascade}, w.liveField(app, "metadata", "finalizers"))
}
