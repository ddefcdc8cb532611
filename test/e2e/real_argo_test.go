package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

const (
	argoVersion = "argoproj.io/v1alpha1"
	argoCascade = "resources-finalizer.argocd.argoproj.io"
	argoSkip    = "argocd.argoproj.io/skip-reconcile"
	// argoRemote is another name for the same cluster.
	argoRemote = "destination: {name: remote}"
)

func (w realWorld) commit(name, manifest string) string {
	return must(w.controllers.Commit(w.ctx, w.namespace+"-"+name, manifest))(w)
}

// applicationSpec is the spec of an Application that heals itself, in flow style.
func (w realWorld) applicationSpec(name, manifest, server string) string {
	return fmt.Sprintf("{project: default, source: {repoURL: %q, path: ., targetRevision: main}, "+
		"destination: {server: %q, namespace: %s}, "+
		"syncPolicy: {automated: {prune: true, selfHeal: true}}}", w.commit(name, manifest), server, w.namespace)
}

const inCluster = "https://kubernetes.default.svc"

func (w realWorld) applicationRef(name string) testcluster.Ref {
	return testcluster.Ref{
		APIVersion: argoVersion,
		Kind:       "Application",
		Namespace:  testcluster.ArgoCDNamespace,
		Name:       w.namespace + "-" + name,
	}
}

func (w realWorld) applicationManifest(name, manifest, server string) string {
	ref := w.applicationRef(name)
	return bare(ref.APIVersion, ref.Kind, ref.Name, "namespace: "+ref.Namespace, "finalizers: ["+argoCascade+"]") +
		"spec: " + w.applicationSpec(name, manifest, server) + "\n"
}

func (w realWorld) awaitSynced(app testcluster.Ref) {
	w.Helper()
	w.awaitExists(app)
	w.await(app.String()+" to be synced", func() bool {
		return w.liveField(app, "status", "operationState", "phase") == "Succeeded" &&
			w.liveField(app, "status", "sync", "status") == "Synced" && w.liveField(app, "operation") == nil
	})
}

// addRemoteCluster tells Argo CD of a cluster that is really this one, and returns its address.
func (w realWorld) addRemoteCluster() string {
	config := w.controllers.Proxy.Config
	credentials := must(json.Marshal(map[string]any{
		"bearerToken":     config.BearerToken,
		"tlsClientConfig": map[string]any{"caData": config.CAData},
	}))(w)
	w.apply(bare("v1", "Secret", "remote", "namespace: "+testcluster.ArgoCDNamespace,
		"labels: {argocd.argoproj.io/secret-type: cluster}") +
		fmt.Sprintf("stringData: {name: remote, server: %q, config: %q}\n", config.Host, credentials))
	return config.Host
}

func (w realWorld) updating(name string) func(string) {
	return func(manifest string) {
		w.commit(name, manifest)
		w.refresh(w.applicationRef(name))
	}
}

func (w realWorld) refresh(app testcluster.Ref) {
	w.patch(app, "metadata: {annotations: {argocd.argoproj.io/refresh: hard}}")
}

func application(w realWorld, manifest, spec string) installation {
	server := inCluster
	if spec == argoRemote {
		server = w.addRemoteCluster()
	}
	ref := w.apply(w.applicationManifest("shop", manifest, server))[0]
	return installation{realWorld: w, manager: ref, update: w.updating("shop"), awaitIdle: func() { w.awaitSynced(ref) }}
}

func syncWave(wave string) string {
	return "annotations: {argocd.argoproj.io/sync-wave: '" + wave + "'}"
}

func argoHook(name, event string) string {
	annotations := "annotations: {argocd.argoproj.io/hook: " + event + ", " +
		"argocd.argoproj.io/hook-delete-policy: HookSucceeded}"
	return bare("batch/v1", "Job", name, annotations) +
		"spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: example.invalid/hook}]}}}\n"
}

func syncOption(name, option string) string {
	return configMap(name, "annotations: {argocd.argoproj.io/sync-options: "+option+"}")
}

func approving(in installation) {
	approved := time.Now().Add(time.Second).Format(time.RFC3339)
	in.patch(in.manager, "metadata: {annotations: {argocd.argoproj.io/deletion-approved: '"+approved+"'}}")
}

func adoptingAndCopying(in installation) {
	in.patch(in.configMapNamed("adopted"), ownerPatch(in.apply(configMap("owner"))[0]))
	id := in.liveField(in.configMapNamed("settings"), "metadata", "annotations", "argocd.argoproj.io/tracking-id")
	in.apply(configMap("copy", fmt.Sprintf("annotations: {argocd.argoproj.io/tracking-id: %q}", id)))
	in.await("Argo CD to see both", func() bool {
		return strings.Contains(fmt.Sprint(in.liveField(in.manager, "status", "resources")), "name:copy")
	})
}

// movedMember is of a kind that Argo CD applies before lateMember, so a sync that is held does not take it back.
var movedMember = bare("networking.k8s.io/v1", "NetworkPolicy", "moved") + "spec: {podSelector: {}}\n"

// moveMember gives the member "moved" to another Application, and waits until Argo CD has seen that.
func (in installation) moveMember(metadata string) {
	in.patch(in.manager, "spec: {syncPolicy: {automated: null}}")
	in.await("Argo CD to see the move", func() bool {
		in.patch(in.inNamespace("networking.k8s.io/v1", "NetworkPolicy", "moved"), "metadata: {"+metadata+"}")
		return in.condition(in.manager, "SharedResourceWarning", "message") != ""
	})
}

func TestRealApplicationRows(t *testing.T) {
	noFinalizer := patching("metadata: {finalizers: null}")
	skipping := patching("metadata: {annotations: {" + argoSkip + ": 'true'}}")
	noDelete := patching("spec: {syncPolicy: {syncOptions: [Delete=false]}}")
	cascading := patching("{metadata: {finalizers: [" + argoCascade + "], annotations: {" + argoSkip + ": null}}, " +
		"spec: {syncPolicy: {syncOptions: null}}}")
	farewell := configMap("farewell", "annotations: {argocd.argoproj.io/hook: PostDelete}")
	crd := testcluster.WidgetCRD("NAMESPACE.example.com")
	testRows(t, application, map[string]row{
		"cascades": {members: settings + crd + testcluster.Service("web"), left: []string{"CRD"}},
		"cascades, with --prune": {
			members:           settings + crd,
			options:           "prune: true",
			left:              []string{"CRD"},
			onlyTheToolLeaves: []string{"CRD"},
		},
		"cascades, with --prune=false": {members: settings, native: noFinalizer, options: "prune: false", left: settingsLeft},
		"no finalizer":                 {members: settings, prepare: noFinalizer, left: settingsLeft},
		"no finalizer, with --prune":   {members: settings, prepare: noFinalizer, native: cascading, options: "prune: true"},
		"Delete=false":                 {members: settings, prepare: noDelete, left: settingsLeft},
		"Delete=false, with --prune":   {members: settings, prepare: noDelete, native: cascading, options: "prune: true"},
		"skipped, with --prune":        {members: settings, prepare: skipping, native: cascading, options: "prune: true"},
		"skipped, with --prune=false": {
			members: settings,
			prepare: skipping,
			native:  noFinalizer,
			options: "prune: false",
			left:    settingsLeft,
		},
		"a member has Delete=false": {
			members: settings + syncOption("kept", "Delete=false"),
			options: "prune: true",
			left:    []string{"ConfigMap kept"},
		},
		"a member has Delete=confirm": {members: settings + syncOption("precious", "Delete=confirm"), meanwhile: approving},
		"PreDelete hooks":             {members: settings + argoHook("drain", "PreDelete"), runs: []string{"jobs/drain"}},
		"PostDelete hooks":            {members: settings + farewell, left: []string{"ConfigMap farewell"}},
		"remote":                      {members: settings, spec: argoRemote},
		"a member has moved": {
			members: settings + movedMember, left: []string{"NetworkPolicy moved"},
			prepare: func(in installation) {
				in.moveMember("annotations: {argocd.argoproj.io/tracking-id: " +
					"'other:networking.k8s.io/NetworkPolicy:" + in.namespace + "/moved'}")
			},
		},
		"a member has an owner, and a stranger its tracking ID": {
			members: settings + configMap("adopted"), prepare: adoptingAndCopying,
			left: []string{"ConfigMap adopted", "ConfigMap owner"}, onlyTeardownLeaves: []string{"ConfigMap copy"},
		},
	})
}

func TestRealArgoCDTrackingByLabel(t *testing.T) {
	const key = "example.com/application"
	newWorld := startOwn(t, func(c *testcluster.Controllers) error {
		return c.StartArgoCD(t.Context(), "application.resourceTrackingMethod: label, application.instanceLabelKey: "+key)
	})
	runRows(t, newWorld, application, map[string]row{
		"a member has moved, and a stranger has the usual label": {
			members: settings + movedMember, left: []string{"NetworkPolicy moved", "ConfigMap stranger"},
			prepare: func(in installation) {
				require.Equal(in, in.manager.Name, in.liveField(in.configMapNamed("settings"), "metadata", "labels", key))
				in.apply(configMap("stranger", "labels: {app.kubernetes.io/instance: "+in.manager.Name+"}"))
				in.moveMember("labels: {" + key + ": other}")
			},
		},
	})
}

func TestRealAnAppOfAppsGoesWaveByWave(t *testing.T) {
	w := newRealWorld(t)
	child := w.applicationManifest("child", configMap("inner"), inCluster)
	in := installer(application).idle(w, child+configMap("a-first", syncWave("-1"))+configMap("b-last", syncWave("1")), "")
	w.awaitSynced(w.applicationRef("child"))

	var planned []string
	for _, r := range w.plan(w.managerSpec(in.manager)).GetResources() {
		planned = append(planned, r.GetName())
	}
	want := []string{in.manager.Name, w.applicationRef("child").Name, "inner", "a-first", "b-last"}
	require.ElementsMatch(t, want, planned)
	w.run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)

	require.Empty(t, w.inventory(0))
	w.requireGone(in.manager, w.applicationRef("child"))
	w.requireChanges("delete configmaps/b-last", "delete configmaps/inner", "delete configmaps/a-first")
}

func TestRealDeleteConfirmIsNeverBypassed(t *testing.T) {
	w := newRealWorld(t)
	child := w.applicationManifest("child", configMap("inner"), inCluster)
	in := installer(application).idle(w, syncOption("precious", "Delete=confirm")+settings+child, "")
	w.awaitSynced(w.applicationRef("child"))
	members := w.inventory(3)

	// Argo CD would delete what only teardown knows to keep.
	keepInner := "rules: [{match: {kind: cm, name: inner}, keep: true}]"
	w.refusedFor(w.managerSpec(in.manager, keepInner), v1.Refusal_KEPT_INSIDE)

	spec := w.managerSpec(in.manager, "resourceTimeout: 2s", "prune: true", "noHooks: true",
		"rules: [{match: {kind: cm}, keep: false}]")
	job := w.run(spec, v1.Job_FAILED)
	require.Contains(t, job.expect("Application", in.manager.Name, v1.Resource_TIMED_OUT).String(), "deletion-approved")
	w.requireAlive(members...)

	id := must(w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "2m"}))(t).GetId()
	w.awaitState(id, "Application", in.manager.Name, v1.Resource_DELETING)
	approving(in)
	w.finish(id, v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
	require.Empty(t, w.changeLog())
}

func TestRealASyncsRunningHookGoesWithItsApplication(t *testing.T) {
	for name, askedAlready := range map[string]bool{"at once": false, "after kubectl delete": true} {
		t.Run(name, func(t *testing.T) {
			w := newRealWorld(t)
			in := application(w, settings+argoHook("migrate", "PreSync"), "")
			hook := w.inNamespace("batch/v1", "Job", "migrate")
			w.awaitExists(hook)
			require.NotEmpty(t, w.liveField(hook, "metadata", "finalizers"))
			if askedAlready {
				w.beginDeleting(in.manager)
			}

			w.run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)

			w.requireGone(in.manager)
			require.Empty(t, w.inventory(0))
		})
	}
}

func TestRealARetryLeavesArgoCDItsCleanupAfterPreDeleteHooks(t *testing.T) {
	w := newRealWorld(t)
	w.runHooks()
	in := installer(application).idle(w, configMap("stuck", held)+argoHook("drain", "PreDelete"), "")
	id := w.submit(w.managerSpec(in.manager))
	w.awaitTerminating(w.configMapNamed("stuck"))
	w.cancelled(id)
	finalizers := w.liveField(in.manager, "metadata", "finalizers")
	require.Contains(t, finalizers, "pre-delete-finalizer.argocd.argoproj.io/cleanup")

	id = must(w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: id}))(t).GetId()
	w.awaitState(id, "ConfigMap", "stuck", v1.Resource_DELETING)
	w.release(w.configMapNamed("stuck"))

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(in.manager)
	require.Empty(t, w.inventory(0))
}

func TestRealARetryKeepsTheMembersOfAnApplicationThatWasRemovedWithoutCascading(t *testing.T) {
	w := newRealWorld(t)
	in := installer(application).idle(w, settings+argoHook("drain", "PreDelete"), "")
	job := w.run(w.managerSpec(in.manager, "resourceTimeout: 2s"), v1.Job_FAILED)
	w.release(in.manager)

	w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)

	w.requireAlive(w.configMapNamed("settings"))
}

func TestRealCancellingGivesAnApplicationItsFinalizerBack(t *testing.T) {
	w := newRealWorld(t)
	in := installer(application).idle(w, settings, "")
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete", Resource: "applications"}, gate.Hold))

	id := w.submit(w.managerSpec(in.manager))
	w.awaitGate(gate)
	w.cancelled(id)

	require.Equal(t, []any{argoCascade}, w.liveField(in.manager, "metadata", "finalizers"))
}

func TestRealCancellingAsksAgainForTheSyncThatTheStopEnded(t *testing.T) {
	w := newRealWorld(t)
	in := application(w, configMap("stuck", held)+testcluster.Deployment("web", 1)+configMap("second", syncWave("1")), "")
	w.awaitExists(w.inNamespace("apps/v1", "Deployment", "web"))
	id := w.submit(w.managerSpec(in.manager))
	w.awaitState(id, "Deployment", "web", v1.Resource_DELETED)

	w.cancelled(id)

	w.awaitExists(w.inNamespace("apps/v1", "Deployment", "web"))
}

// applicationSet makes a set of one Application, with more lines of metadata.
func applicationSet(metadata ...string) installer {
	return func(w realWorld, manifest, spec string) installation {
		app := w.applicationRef("shop")
		ref := w.apply(bare(app.APIVersion, "ApplicationSet", w.namespace, append(metadata, "namespace: "+app.Namespace)...) +
			fmt.Sprintf("spec: {generators: [{list: {elements: [{a: b}]}}], template: {metadata: {name: %s}, spec: %s}, %s}\n",
				app.Name, w.applicationSpec("shop", manifest, inCluster), spec))[0]
		return installation{realWorld: w, manager: ref, update: w.updating("shop"), awaitIdle: func() { w.awaitSynced(app) }}
	}
}

func TestRealApplicationSetRows(t *testing.T) {
	const createUpdate = "syncPolicy: {applicationsSync: create-update}"
	all := []string{"Application", "ConfigMap settings"}
	keeping := patching("{metadata: {finalizers: [" + argoCascade + "]}, spec: {" + createUpdate + "}}")
	noFinalizer := patching("metadata: {finalizers: null}")
	t.Run("without a finalizer", func(t *testing.T) {
		testRows(t, applicationSet(), map[string]row{
			"by default":         {members: settings},
			"with --prune":       {members: settings, options: "prune: true"},
			"with --prune=false": {members: settings, native: keeping, options: "prune: false", left: all},
			"create-update":      {members: settings, spec: createUpdate},
			"preserveResourcesOnDeletion": {
				members: settings,
				spec:    "syncPolicy: {preserveResourcesOnDeletion: true}",
				left:    settingsLeft,
			},
		})
	})
	t.Run("with a finalizer", func(t *testing.T) {
		testRows(t, applicationSet("finalizers: ["+argoCascade+"]"), map[string]row{
			"by default":                  {members: settings},
			"with --prune":                {members: settings, options: "prune: true"},
			"with --prune=false":          {members: settings, native: keeping, options: "prune: false", left: all},
			"create-only":                 {members: settings, spec: "syncPolicy: {applicationsSync: create-only}", left: all},
			"create-update":               {members: settings, spec: createUpdate, left: all},
			"create-update, with --prune": {members: settings, spec: createUpdate, native: noFinalizer, options: "prune: true"},
		})
	})
}

func TestRealTheChildOfASetThatStaysIsLeftToArgoCD(t *testing.T) {
	w := newRealWorld(t)
	applicationSet().idle(w, settings, "")
	child := w.live(w.applicationRef("shop"))
	member := w.live(w.configMapNamed("settings"))

	id := w.submit(w.managerSpec(child))
	job := outcome{Job: must(w.client.WaitJob(w.ctx, &v1.WaitJobRequest{Id: id, Timeout: "3m"}))(t)}

	require.True(t, job.warnsOf(v1.Warning_WILL_RETURN))
	require.True(t, job.warnsOf(v1.Warning_LEFT_TO_CONTROLLER))
	require.Empty(t, job.GetLeftovers())
	require.Zero(t, w.proxy.Count(testcluster.Request{Verb: "patch"}))
	w.requireGone(child, member)
}

func TestRealAnApplicationThatASetGainsLateIsLeftForARetry(t *testing.T) {
	w := newRealWorld(t)
	in := applicationSet().idle(w, settings, "")
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete", Resource: "applicationsets"}, gate.Hold))
	id := w.submit(w.managerSpec(in.manager))
	w.awaitGate(gate)
	// This stands for a generator's new element, which changes nothing in the set itself.
	second := w.apply(w.applicationManifest("second", configMap("second"), inCluster))[0]
	w.awaitSynced(second)
	w.patch(second, ownerPatch(in.manager))
	w.awaitState(id, "Application", second.Name, v1.Resource_SKIPPED)
	gate.Release()
	w.finish(id, v1.Job_FAILED)

	w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_SUCCEEDED)

	w.requireGone(in.manager, second)
	require.Empty(t, w.inventory(0))
}
