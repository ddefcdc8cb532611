package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestHooksRunByWeightAroundTheObjects(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	w.installChart("web", configMap("settings")+
		hookJob("a-late", "pre-delete", 10, "hook-succeeded")+hookJob("b-early", "pre-delete", 9, "")+
		configMap("script", hookAnnotations("pre-install,pre-delete", -1, "before-hook-creation"))+
		configMap("precious", "annotations: {helm.sh/hook: 'pre-install,pre-delete', helm.sh/resource-policy: keep}")+
		hookJob("farewell", "post-delete", -5, "hook-succeeded"))
	installed := w.inventory(4)

	hooks := map[string]string{}
	for _, r := range w.plan(w.spec(webRelease)).GetResources() {
		if r.GetAction() == v1.Resource_HOOK {
			hooks[r.GetName()] = r.GetWhy()
		}
	}
	require.Len(t, hooks, 5)
	require.Equal(t, "post-delete hook of Helm release "+w.namespace+"/web, weight -5", hooks["farewell"])
	require.Empty(t, w.changes())

	job := w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	w.requireChanges("delete configmaps/script", "create configmaps/script",
		"create jobs/b-early", "create jobs/a-late", "delete jobs/a-late",
		"delete configmaps/settings", "create jobs/farewell", "delete jobs/farewell",
		"delete secrets/sh.helm.release.v1.web.v1")
	w.requireAlive(installed.Find("ConfigMap", "precious"))
	require.Len(t, w.inventory(0).OfKind("Job"), 1)
	require.Len(t, w.inventory(0).OfKind("Pod"), 1)
	require.Contains(t, job.leftBehind(), "b-early")
	early := job.expect("Job", "b-early", v1.Resource_KEPT)
	late := job.expect("Job", "a-late", v1.Resource_DELETED)
	require.True(t, late.GetStartTime().AsTime().After(early.GetStartTime().AsTime()))
	require.Equal(t, 5*time.Minute, late.GetDeadline().AsTime().Sub(late.GetStartTime().AsTime()))
}

func TestF26AHookThatHangsIsNamed(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks().set("drain", corev1.PodPending)
	w.installChart("web", configMap("settings")+hookJob("drain", "pre-delete", 0, ""))

	job := w.run(w.spec(webRelease+"rules: [{match: {kind: Job}, timeout: 3s}]"), v1.Job_FAILED)

	hook := job.expect("Job", "drain", v1.Resource_TIMED_OUT)
	require.Contains(t, hook.GetReason(), "after 3s")
	require.NotEmpty(t, hook.GetBlockers())
	require.Contains(t, job.GetMessage(), "drain")
	job.expect("ConfigMap", "settings", v1.Resource_SKIPPED)
	w.requireAlive(w.configMapNamed("settings"))
	require.Equal(t, "deployed", w.helmList()["web"])

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId(), NoHooks: true}, v1.Job_SUCCEEDED)
	require.True(t, job.warnsOf(v1.Warning_HOOKS_SKIPPED))
	require.Contains(t, job.leftBehind(), "drain")
	require.Empty(t, w.helmList())
	require.Equal(t, 1, w.timesChanged("create jobs/drain"))
}

func TestF26ARetryRunsOnlyTheHooksThatFailed(t *testing.T) {
	w := newHelmWorld(t)
	runner := w.runHooks()
	runner.set("drain", corev1.PodFailed)
	runner.set("farewell", corev1.PodFailed)
	w.installChart("web", configMap("settings")+configMap("script", hookAnnotations("pre-delete", 0, "hook-succeeded"))+
		hookJob("backup", "pre-delete", 1, "hook-succeeded")+hookJob("drain", "pre-delete", 2, "hook-succeeded")+
		hookJob("farewell", "post-delete", 0, "hook-succeeded,hook-failed"))

	job := w.run(w.spec(webRelease), v1.Job_FAILED)
	require.Contains(t, job.expect("Job", "drain", v1.Resource_FAILED).GetReason(), "the hook failed")
	w.requireAlive(w.configMapNamed("settings"), w.inNamespace("batch/v1", "Job", "drain"))
	w.requireGone(w.configMapNamed("script"), w.inNamespace("batch/v1", "Job", "backup"))

	runner.set("drain", corev1.PodSucceeded)
	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
	job.expect("Job", "farewell", v1.Resource_FAILED)
	w.requireGone(w.configMapNamed("settings"), w.inNamespace("batch/v1", "Job", "farewell"))
	w.requireAlive(w.helmRecord("web", 1))

	runner.set("farewell", corev1.PodSucceeded)
	w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)
	w.requireChanges("delete secrets/sh.helm.release.v1.web.v1")
	for change, want := range map[string]int{
		"create jobs/backup":       1,
		"create configmaps/script": 2,
		"create jobs/drain":        2,
		"create jobs/farewell":     2,
	} {
		require.Equal(t, want, w.timesChanged(change), change)
	}
}

func TestARestartRunsNoHookTwice(t *testing.T) {
	w := newHelmWorld(t)
	runner := w.runHooks()
	runner.set("drain", corev1.PodPending)
	w.installChart("web", configMap("stuck", held)+
		hookJob("backup", "pre-delete", 0, "hook-succeeded")+hookJob("drain", "pre-delete", 1, ""))
	restart := func() {
		w.stopServer()
		w.startServer()
	}

	id := w.submit(w.spec(webRelease))
	w.requireChanges("create jobs/drain")
	restart()
	runner.set("drain", corev1.PodSucceeded)
	w.awaitState(id, "ConfigMap", "stuck", v1.Resource_DELETING)
	restart()
	w.cancelled(id)

	// A new job knows which hooks have run only from the release's record.
	w.release(w.configMapNamed("stuck"))
	w.run(w.spec(webRelease), v1.Job_SUCCEEDED)
	w.requireChanges("delete secrets/sh.helm.release.v1.web.v1")
	require.Equal(t, 1, w.timesChanged("create jobs/backup"))
	require.Equal(t, 1, w.timesChanged("create jobs/drain"))
}

func TestAnUninstallThatHelmLeftHalfDoneIsFinished(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	w.installChart("web", configMap("guarded")+hookJob("backup", "pre-delete", 0, "hook-succeeded")+
		hookJob("both", "pre-delete,post-delete", 1, "hook-succeeded"))
	forbidden := must(w.cluster.Account(w.ctx, w.namespace, "no-delete", testcluster.Rule("", "secrets", "*"),
		testcluster.Rule("", "configmaps", "get"), testcluster.Rule("batch", "jobs", "*"),
		testcluster.Rule("", "pods", "*")))(t)
	_, err := w.tryHelm(nil, "uninstall", "web", "--kube-token", forbidden.Token)
	require.ErrorContains(t, err, "failed to delete release")
	require.Equal(t, "uninstalling", w.helmList()["web"])

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	w.requireChanges("delete configmaps/guarded", "create jobs/both", "delete secrets/sh.helm.release.v1.web.v1")
	require.Zero(t, w.timesChanged("create jobs/backup"))
	require.Equal(t, 1, w.timesChanged("create jobs/both"))
}

func TestHooksRunBeforeTheirNamespaceGoes(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	w.installChart("web", configMap("settings")+
		hookJob("drain", "pre-delete", 0, "")+hookJob("farewell", "post-delete", 0, ""))
	w.apply(configMap("credentials"))

	targets := "targets: [{helmRelease: {name: web}}, {object: {kind: ns, name: " + w.namespace + "}}]"
	job := w.run(w.spec(targets), v1.Job_SUCCEEDED)

	w.requireChanges("create jobs/drain", "delete configmaps/credentials")
	w.requireChanges("create jobs/drain", "delete configmaps/settings", "create jobs/farewell",
		"delete namespaces/"+w.namespace)
	w.requireGone(testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: w.namespace})
	require.Empty(t, job.GetLeftovers())
}

func TestAnErrorQuotesNoValueOfAHook(t *testing.T) {
	t.Parallel()
	const password = "918273645"
	hook := hookAnnotations("pre-delete", 0, "")
	for name, manifest := range map[string]string{
		"a number for a string": bare("v1", "Secret", "backup", hook) + "stringData: {password: " + password + "}\n",
		"an invalid label":      bare("v1", "ConfigMap", "backup", hook, "labels: {password: 'a b"+password+"'}"),
	} {
		t.Run(name, func(t *testing.T) {
			w := newHelmWorld(t)
			w.installChart("web", configMap("settings")+manifest)

			job := w.run(w.spec(webRelease+"resourceTimeout: 2s"), v1.Job_FAILED)

			require.Contains(t, job.GetMessage(), "could not be created")
			require.Regexp(t, "stringData|labels", job.GetMessage(), "the field is still named")
			w.stopServer()
			stored := string(must(os.ReadFile(filepath.Join(w.dir, "teardown.db")))(t))
			require.False(t, strings.Contains(stored, password), job.GetMessage())
			require.True(t, strings.Contains(stored, "could not be created"))
		})
	}
}

func TestAHookThatReplacesAnEarlierOneGoesWithItsNamespace(t *testing.T) {
	w := newHelmWorld(t)
	hook := configMap("script", hookAnnotations("pre-delete", 0, ""))
	w.installChart("web", configMap("settings")+hook)
	w.apply(hook)
	spec := w.spec(w.namespaceTarget() + "resourceTimeout: 1m")
	spec.Targets = append(spec.Targets, w.spec(webRelease).GetTargets()...)

	job := w.run(spec, v1.Job_SUCCEEDED)

	w.requireGone(w.namespaceRef())
	require.Zero(t, job.GetCounts().GetKept())
	require.LessOrEqual(t, w.proxy.Count(deletionOf(w.configMapNamed("script"))), 2)
}

func TestAHookIsCreatedAsHelm3Would(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	// Server-side apply rejects both an unknown field and a repeated key.
	hook := strings.Replace(hookJob("drain", "pre-delete", 0, "hook-succeeded"),
		"name: main,", "name: main, colour: red, env: [{name: A}, {name: A}],", 1)
	w.installChart("web", settings+hook)
	createJob := testcluster.Request{Verb: "create", Resource: "jobs"}
	w.proxy.Use(testcluster.When(createJob, testcluster.First(1, testcluster.LoseAnswer())))

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	w.requireChanges("create jobs/drain", "delete configmaps/settings")
	require.Equal(t, 1, w.timesChanged("create jobs/drain"))
	require.Empty(t, w.inventory(0))
}

func TestAHookThatIsThereAlreadyIsUpdatedAsHelm4Would(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("script", hookAnnotations("pre-delete", 0, "hook-failed"))+"data: {a: new}\n")
	script := w.apply(configMap("script") + "data: {a: old}\n")[0]

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	require.Equal(t, "new", w.liveField(script, "data", "a"))
}

func TestARejectedHookIsSentOnce(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", settings+configMap("script", hookAnnotations("pre-delete", 0, ""))+"data: {count: 1}\n")

	w.run(w.spec(webRelease), v1.Job_FAILED).expect("ConfigMap", "script", v1.Resource_FAILED)

	sent := w.proxy.Count(testcluster.Request{Verb: "create", Resource: "configmaps"}) +
		w.proxy.Count(testcluster.Request{Verb: "patch", Resource: "configmaps"})
	require.Equal(t, 1, sent)
	w.requireAlive(w.configMapNamed("settings"))
}
