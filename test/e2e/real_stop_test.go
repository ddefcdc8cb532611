package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/test/testcluster"
)

// forEachStopped runs a test for each kind of manager that teardown stops.
func forEachStopped(t *testing.T, test func(w realWorld, install installer)) {
	needControllers(t)
	t.Parallel()
	for name, install := range map[string]installer{
		"Kustomization": kustomization,
		"HelmRelease":   helmRelease,
		"Application":   application,
	} {
		t.Run(name, func(t *testing.T) { test(newRealWorld(t), install) })
	}
}

// submitIntoAnApply has an apply begin between a job's plan and its stop. The gate holds that apply.
func (in installation) submitIntoAnApply(manifest string, options ...string) (id string, apply *testcluster.Gate) {
	stop := testcluster.NewGate()
	in.proxy.Use(testcluster.When(testcluster.Request{Verb: "patch", Name: in.manager.Name}, stop.Hold))
	id = in.submit(in.managerSpec(in.manager, options...))
	in.awaitGate(stop)
	apply = in.holdAtLate()
	in.update(manifest + lateMember)
	in.awaitApply(apply)
	stop.Release()
	return id, apply
}

func waitsForController(e *v1.Event) bool {
	return strings.Contains(e.GetMessage(), "waiting for the controller")
}

func (w *world) requireNoMembers() {
	w.Helper()
	require.Empty(w, withoutSource(w.remains()))
}

func TestRealAnApplyThatOutlastsTheStopLeavesItsManagerForARetry(t *testing.T) {
	forEachStopped(t, func(w realWorld, install installer) {
		in := install.idle(w, configMap("settings"), "")
		id, apply := in.submitIntoAnApply(configMap("settings"))

		w.awaitEvent(id, waitsForController)
		w.requireAlive(w.configMapNamed("settings"))
		apply.Release()

		job := w.finish(id, v1.Job_FAILED)
		require.Contains(w, job.GetMessage(), "has gained")
		w.requireAlive(in.manager, w.configMapNamed("settings"))
		w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_SUCCEEDED)
		w.requireGone(in.manager)
		w.requireNoMembers()
	})
}

func TestRealAFirstApplyIsAwaited(t *testing.T) {
	forEachStopped(t, func(w realWorld, install installer) {
		gate := w.holdAtLate()
		in := install(w, configMap("settings")+lateMember, "")
		w.awaitGate(gate)

		row{}.byTeardown(in, gate)

		require.True(w, w.wasCreated("limitranges/late"))
		w.requireNoMembers()
	})
}

func TestRealAControllerThatDoesNotAnswerFailsItsManager(t *testing.T) {
	forEachStopped(t, func(w realWorld, install installer) {
		in := install.idle(w, configMap("settings"), "")
		id, apply := in.submitIntoAnApply(configMap("settings"), "resourceTimeout: 1s")

		job := w.finish(id, v1.Job_FAILED)

		failed := job.expect(in.manager.Kind, in.manager.Name, v1.Resource_FAILED)
		require.Contains(w, failed.GetReason(), "its controller has not answered")
		require.Contains(w, job.leftBehind()[in.manager.Name], "stays stopped")
		w.requireAlive(in.manager, w.configMapNamed("settings"))
		apply.Release()
		w.awaitExists(w.inNamespace("v1", "LimitRange", "late"))
	})
}

func TestRealAHealthCheckIsNotWaitedFor(t *testing.T) {
	// Without a kubelet, a Deployment is never healthy. Each tool would wait for longer than the test may take.
	const secondWave = "annotations: {argocd.argoproj.io/sync-wave: '1'}"
	needControllers(t)
	t.Parallel()
	for name, c := range map[string]struct {
		install installer
		spec    string
		waits   func(in installation) bool
	}{
		"Kustomization": {kustomization, "wait: true, timeout: 9m", func(in installation) bool {
			return in.condition(in.manager, "Healthy", "status") == "Unknown"
		}},
		"HelmRelease": {helmRelease, "timeout: 9m", func(in installation) bool {
			return len(in.inventory(0).OfKind("Pod")) > 0
		}},
		"Application": {application, "", func(in installation) bool {
			message, _ := in.liveField(in.manager, "status", "operationState", "message").(string)
			return strings.HasPrefix(message, "waiting for healthy state")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newRealWorld(t)
			in := c.install(w, configMap("settings", secondWave)+testcluster.Deployment("web", 1), c.spec)
			w.await("the health check", func() bool { return c.waits(in) })

			w.run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)

			w.requireGone(in.manager)
			w.requireNoMembers()
		})
	}
}

func TestRealAResumedManagerIsStoppedAgainAndKept(t *testing.T) {
	forEachStopped(t, func(w realWorld, install installer) {
		in := install.idle(w, configMap("stuck", held), "")
		id := w.submit(w.managerSpec(in.manager))
		w.awaitTerminating(w.configMapNamed("stuck"))
		in.update(configMap("new"))
		if in.manager.Kind == "Application" {
			w.patch(in.manager, "{metadata: {annotations: {"+argoSkip+": null}}, "+
				"spec: {syncPolicy: {automated: {selfHeal: true}}}}")
		} else {
			w.patch(in.manager, "spec: {suspend: false}")
		}
		w.awaitExists(w.configMapNamed("new"))
		w.release(w.configMapNamed("stuck"))

		w.finish(id, v1.Job_FAILED)

		w.requireAlive(in.manager)
		w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_SUCCEEDED)
		w.requireNoMembers()
	})
}

func TestRealACancelledRetryGivesTheManagerBack(t *testing.T) {
	forEachStopped(t, func(w realWorld, install installer) {
		in := install.idle(w, configMap("quick")+configMap("stuck", held), "")
		before := w.liveField(in.manager, "spec")
		job := w.run(w.managerSpec(in.manager, "rules: [{match: {kind: cm, name: stuck}, timeout: 1s}]"), v1.Job_FAILED)
		require.Contains(w, job.leftBehind()[in.manager.Name], "stays stopped")
		w.requireGone(w.configMapNamed("quick"))

		id := must(w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "2m"}))(w).GetId()
		w.awaitState(id, "ConfigMap", "stuck", v1.Resource_DELETING)
		job = w.cancelled(id)

		skipped := job.expect(in.manager.Kind, in.manager.Name, v1.Resource_SKIPPED)
		require.Equal(w, "the job was cancelled", skipped.GetReason())
		require.Empty(w, job.GetLeftovers())
		require.Equal(w, before, w.liveField(in.manager, "spec"))
		require.Nil(w, w.liveField(in.manager, "metadata", "annotations", manager.StoppedKey))
		w.release(w.configMapNamed("stuck"))
		w.awaitExists(w.configMapNamed("quick"))
	})
}

func TestRealASuspendedManagerIsRefusedWhereItsToolLeavesTheMembers(t *testing.T) {
	forEachStopped(t, func(w realWorld, install installer) {
		in := install.idle(w, configMap("settings"), "")
		suspension := "spec: {suspend: true}"
		if in.manager.Kind == "Application" {
			suspension = "metadata: {annotations: {" + argoSkip + ": 'true'}}"
		}
		w.patch(in.manager, suspension)

		w.refusedFor(w.managerSpec(in.manager), v1.Refusal_SUSPENDED)

		w.requireAlive(w.configMapNamed("settings"))
		// Argo CD would leave the Application terminating for ever, which no test can wait for.
		if in.manager.Kind != "Application" {
			w.beginDeleting(in.manager)
			require.NoError(w, w.cluster.AwaitGone(w.ctx, in.manager))
			w.requireAlive(w.configMapNamed("settings"))
		}
	})
}

func TestRealANamespaceWarnsOfTheManagerOutsideIt(t *testing.T) {
	w := newRealWorld(t)
	installer(application).idle(w, configMap("settings"), "")

	w.warningOf(w.plan(w.spec(w.namespaceTarget())).GetWarnings(), v1.Warning_WILL_RETURN, "ConfigMap/settings")
}

func TestRealFluxFinishesWhatWasDeletedInTheMiddleOfAnApply(t *testing.T) {
	needControllers(t)
	t.Parallel()
	for name, install := range fluxInstallers {
		t.Run(name, func(t *testing.T) {
			in, gate := row{members: settings}.build(newRealWorld(t), install, true)
			in.beginDeleting(in.manager)

			id := in.submit(in.managerSpec(in.manager))
			in.awaitState(id, in.manager.Kind, "shop", v1.Resource_DELETING)
			require.Nil(t, in.liveField(in.manager, "spec", "suspend"))
			gate.Release()

			require.True(t, in.finish(id, v1.Job_SUCCEEDED).warnsOf(v1.Warning_LEFT_TO_CONTROLLER))
			in.requireGone(in.manager, in.configMapNamed("settings"))
		})
	}
}
