package e2e

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// helmRow is a row of docs/tools/helm.md: the release "web", which Helm and teardown each uninstall once.
type helmRow struct {
	// chart is its template, in which NAMESPACE stands for its namespace. crds is for crds/.
	chart, crds string
	// prepare changes the cluster before the uninstall.
	prepare func(w *world)
	// rights are the caller's, if that is no administrator.
	rights []rbacv1.PolicyRule
	// flags are for `helm uninstall web`, and options the same for teardown.
	flags   []string
	options string
	// helmFails and state say how Helm and the job end, if they do not succeed.
	helmFails bool
	state     v1.Job_State
	// left is what Helm leaves, and leftByTeardown is set where the page lists a difference.
	left, leftByTeardown []string
}

const webRecord = "Secret sh.helm.release.v1.web.v1"

func editing(name, patch string) func(*world) {
	return func(w *world) { w.patch(w.configMapNamed(name), patch) }
}

var helmRows = map[string]helmRow{
	"uninstall": {chart: settings + testcluster.Service("web"), flags: []string{"--wait"}},
	"--dry-run": {
		chart:   settings,
		flags:   []string{"--dry-run"},
		options: "plan",
		left:    []string{"ConfigMap settings", webRecord},
	},
	"--no-hooks": {
		chart:   settings + configMap("hook", hookAnnotations("pre-delete", 0, "")),
		flags:   []string{"--no-hooks"},
		options: "noHooks: true",
	},
	"--keep-history": {
		chart:   settings,
		flags:   []string{"--keep-history"},
		options: "keepHistory: true",
		left:    []string{webRecord},
	},
	"--ignore-not-found": {
		chart: settings, flags: []string{"--ignore-not-found"}, options: "ignoreNotFound: true",
		prepare: func(w *world) { w.runHelm("uninstall", "web") },
	},
	"two releases": {
		chart: settings, flags: []string{"db"}, options: "targets: [{helmRelease: {name: db}}]",
		prepare: func(w *world) { w.installChart("db", configMap("db")) },
	},
	"hooks": {
		chart: settings + configMap("stays", hookAnnotations("pre-delete", 0, "")) +
			configMap("goes", hookAnnotations("post-delete", 0, "hook-succeeded")) +
			hookJob("drain", "pre-delete", 1, "hook-succeeded"),
		left: []string{"ConfigMap stays"},
	},
	"a hook is rejected": {
		chart:     settings + bare("v1", "Service", "portless", hookAnnotations("pre-delete", 0, "")),
		options:   "resourceTimeout: 1h",
		helmFails: true, state: v1.Job_FAILED, left: []string{"ConfigMap settings", webRecord},
	},
	"an object gets stuck": {
		chart: configMap("stuck", held), flags: []string{"--wait", "--timeout=1s"}, options: "resourceTimeout: 1s",
		helmFails: true, state: v1.Job_FAILED,
		left: []string{"ConfigMap stuck"}, leftByTeardown: []string{"ConfigMap stuck", webRecord},
	},
	"after a failed upgrade": {
		chart: settings, prepare: func(w *world) { w.failUpgrade() },
		left: []string{"ConfigMap old"}, leftByTeardown: []string{},
	},
	"an operation is pending": {
		chart: settings, prepare: func(w *world) { w.interruptHelm("upgrade", settings) }, state: v1.Job_REFUSED,
		left:           []string{"Job migrate"},
		leftByTeardown: []string{"ConfigMap settings", "Job migrate", webRecord, "Secret sh.helm.release.v1.web.v2"},
	},
	"an operation is pending, and that is allowed": {
		chart: settings, prepare: func(w *world) { w.interruptHelm("upgrade", settings) },
		options: "allow: [OPERATION_IN_PROGRESS]", left: []string{"Job migrate"},
	},
	"the manifest keeps it": {
		chart: configMap("kept", "annotations: {helm.sh/resource-policy: keep}"),
		left:  []string{"ConfigMap kept"},
	},
	"a marker keeps it": {
		chart:          settings,
		prepare:        editing("settings", "metadata: {labels: {teardown.dev/keep: 'true'}}"),
		leftByTeardown: settingsLeft,
	},
	"it is another's": {
		chart:   settings,
		prepare: editing("settings", "metadata: {annotations: {meta.helm.sh/release-name: other}}"),
		left:    settingsLeft,
	},
	"a templated CRD has others' objects": {
		chart: testcluster.WidgetCRD("NAMESPACE.example.com"), state: v1.Job_REFUSED,
		leftByTeardown: []string{"CRD", webRecord, "Widget other"},
		prepare: func(w *world) {
			// Applying the CRD again waits until it is served.
			w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "other"))
		},
	},
	"a templated Namespace has others' objects": {
		chart: bare("v1", "Namespace", "NAMESPACE-app"), state: v1.Job_REFUSED, leftByTeardown: []string{webRecord},
		prepare: func(w *world) { w.apply(claimNamed("other", "namespace: "+w.namespace+"-app")) },
	},
	"a StatefulSet's claims": {
		chart: statefulSet, left: []string{"PersistentVolumeClaim data-db-0"},
		prepare: func(w *world) { w.awaitExists(w.inNamespace("v1", "PersistentVolumeClaim", "data-db-0")) },
	},
	"the record may not be changed": {
		chart: settings, helmFails: true, state: v1.Job_REFUSED,
		left: []string{webRecord}, leftByTeardown: []string{"ConfigMap settings", webRecord},
		rights: []rbacv1.PolicyRule{testcluster.Rule("", "secrets", "get,list"), testcluster.Rule("", "configmaps", "*")},
	},
	"an API version is no longer served": {
		chart: bare("NAMESPACE.example.com/v1", "Widget", "old"), crds: testcluster.WidgetCRD("NAMESPACE.example.com"),
		helmFails: true,
		left:      []string{"CRD", webRecord, "Widget old"}, leftByTeardown: []string{"CRD"},
		prepare: func(w *world) { w.moveWidgetsToV2() },
	},
	"crds/ and hook objects": {
		chart: settings + configMap("migrated", hookAnnotations("post-install", 0, "")),
		crds:  testcluster.WidgetCRD("NAMESPACE.example.com"),
		left:  []string{"CRD", "ConfigMap migrated"},
	},
}

func TestHelmRows(t *testing.T) {
	for name, r := range helmRows {
		t.Run(name, func(t *testing.T) {
			ours := newHelmWorld(t)
			r.byTeardown(r.build(ours))
			if r.leftByTeardown == nil {
				r.leftByTeardown = r.left
			}
			require.ElementsMatch(t, r.leftByTeardown, withoutPods(ours.remains()))

			theirs := worldOn(t, shared)
			_, token := r.build(theirs)
			_, err := theirs.tryHelm(nil, slices.Concat([]string{"uninstall", "web", "--kube-token", token}, r.flags)...)
			require.Equal(t, r.helmFails, err != nil, err)
			theirs.await("the garbage collector", func() bool { return len(withoutPods(theirs.remains())) <= len(r.left) })
			require.ElementsMatch(t, r.left, withoutPods(theirs.remains()))
		})
	}
}

// withoutPods leaves out the Pods of the Jobs that stay, whose names differ.
func withoutPods(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "Pod migrate-") })
}

func (r helmRow) build(w *world) (*world, string) {
	w.runHooks().set("migrate", corev1.PodPending)
	fill := strings.NewReplacer("NAMESPACE", w.namespace).Replace
	if r.crds == "" {
		w.installChart("web", fill(r.chart))
	} else {
		w.installChart("web", fill(r.chart), fill(r.crds))
	}
	if r.prepare != nil {
		r.prepare(w)
	}
	if r.rights == nil {
		return w, w.cluster.Token
	}
	return w, must(w.cluster.ClusterAccount(w.ctx, w.newNamespace(), "caller", r.rights...))(w).Token
}

func (r helmRow) byTeardown(w *world, token string) {
	if r.options == "plan" {
		require.NotEmpty(w, w.plan(w.spec(webRelease)).GetResources())
		return
	}
	spec := w.spec(r.options)
	spec.Targets = append(spec.Targets, w.spec(webRelease).GetTargets()...)
	w.as(token).run(spec, cmp.Or(r.state, v1.Job_SUCCEEDED))
}

// interruptHelm kills Helm while an install or upgrade of "web" waits for its hook, which must never finish.
func (w *world) interruptHelm(operation, template string) {
	chart := w.writeChart(template + hookJob("migrate", "post-"+operation, 0, ""))
	user := *w
	var kill context.CancelFunc
	user.ctx, kill = context.WithCancel(w.ctx)
	defer kill()
	ended := make(chan error, 1)
	go func() {
		_, err := user.tryHelm(nil, operation, "web", chart)
		ended <- err
	}()
	w.awaitExists(w.inNamespace("batch/v1", "Job", "migrate"))
	kill()
	require.ErrorContains(w, <-ended, "killed")
}

// moveWidgetsToV2 has the world's CRD serve v2 alone.
func (w *world) moveWidgetsToV2() {
	const schema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	w.patch(w.widgetCRDRef(), "spec: {versions: [{name: v1, served: false, storage: true, "+schema+"}, "+
		"{name: v2, served: true, storage: false, "+schema+"}]}")
	w.await("discovery to follow", func() bool {
		_, oldErr := w.cluster.Typed.Discovery().ServerResourcesForGroupVersion(w.group + "/v1")
		_, newErr := w.cluster.Typed.Discovery().ServerResourcesForGroupVersion(w.group + "/v2")
		return oldErr != nil && newErr == nil
	})
}

func TestAReleaseAndItsNamespaceGoAsWithHelmAndKubectl(t *testing.T) {
	build := func(w *world) testcluster.Ref {
		elsewhere := w.newNamespace()
		w.installChart("web", settings+configMap("hook", "namespace: "+elsewhere, hookAnnotations("pre-delete", 0, "")))
		return testcluster.Ref{APIVersion: "v1", Kind: "ConfigMap", Namespace: elsewhere, Name: "hook"}
	}
	ours, theirs := newHelmWorld(t), worldOn(t, shared)
	ourHook, theirHook := build(ours), build(theirs)

	plan := ours.plan(ours.spec(ours.namespaceTarget()))
	skipped := ours.warningOf(plan.GetWarnings(), v1.Warning_HOOKS_SKIPPED, "Secret/sh.helm.release.v1.web.v1")
	require.Contains(t, skipped, "name the release")
	targets := "targets: [{helmRelease: {name: web}}, {object: {kind: ns, name: " + ours.namespace + "}}]"
	job := ours.run(ours.spec(targets), v1.Job_SUCCEEDED)
	theirs.runHelm("uninstall", "web")
	theirs.beginDeleting(theirs.namespaceRef())

	require.False(t, job.warnsOf(v1.Warning_HOOKS_SKIPPED))
	require.NoError(t, theirs.cluster.AwaitGone(theirs.ctx, theirs.namespaceRef()))
	ours.requireGone(ours.namespaceRef())
	ours.requireAlive(ourHook, theirHook)
}
