package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestAnApplicationGoesWithItsDependents(t *testing.T) {
	w := newWorld(t)
	must(w.cluster.StartKubelet(w.ctx, testcluster.KubeletOptions{Namespaces: []string{w.namespace}}))(t)
	w.apply(testcluster.Services(3))
	require.NoError(t, w.cluster.AwaitRunning(w.ctx, w.namespace, 9))
	all := w.inventory(39)
	bystander := w.apply(configMap("bystander"))

	job := w.run(w.spec("", testcluster.Services(3)), v1.Job_SUCCEEDED)

	w.requireGone(all...)
	w.requireAlive(bystander...)
	require.GreaterOrEqual(t, job.GetCounts().GetDeleted(), int32(39))
	require.NotEmpty(t, w.changes())
	for _, change := range w.changes() {
		require.Equal(t, metav1.DeletePropagationBackground, *change.DeleteOptions.PropagationPolicy)
		require.NotEmpty(t, *change.DeleteOptions.Preconditions.UID)
		require.NotEmpty(t, *change.DeleteOptions.Preconditions.ResourceVersion)
	}

	again := w.run(w.spec("", testcluster.Services(3)), v1.Job_SUCCEEDED)
	require.Equal(t, int32(21), again.GetCounts().GetAbsent())
}

func TestF3AcceptedIsNotGone(t *testing.T) {
	w := newWorld(t)
	slow := w.apply(configMap("slow", held))[0]

	id := w.submit(w.spec("", configMap("slow")))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })
	require.False(t, w.status(id).GetDone())
	require.True(t, w.status(id).GetAllAsked())

	w.release(slow)
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(slow.Named())
	require.NotEqual(t, slow.UID, w.apply(configMap("slow"))[0].UID)
}

func TestF9EachObjectHasItsOwnClock(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.ConfigMaps(9) + configMap("stuck", held)
	refs := w.apply(manifest)

	job := w.run(w.spec("resourceTimeout: 2s", manifest), v1.Job_FAILED)

	w.requireGone(refs[:9]...)
	stuck := job.expect("ConfigMap", "stuck", v1.Resource_TIMED_OUT)
	require.Contains(t, stuck.GetReason(), hold)
	require.Contains(t, stuck.GetReason(), "after 2s")
	require.Equal(t, int32(9), job.GetCounts().GetDeleted())
	require.Equal(t, "stuck", job.GetProblems()[0].GetName())
}

func TestF15KindsAreFoundWhereTheyLiveNow(t *testing.T) {
	w := newWorld(t)
	budget := w.apply(bare("policy/v1", "PodDisruptionBudget", "budget") + "spec: {minAvailable: 1}\n")
	policy := w.apply(bare("networking.k8s.io/v1", "NetworkPolicy", "policy") + "spec: {podSelector: {}}\n")

	job := w.run(w.spec("", bare("policy/v1beta1", "PodDisruptionBudget", "budget")+
		bare("extensions/v1beta1", "NetworkPolicy", "policy")+bare(w.group+"/v1", "Widget", "old")), v1.Job_SUCCEEDED)

	w.requireGone(budget[0], policy[0])
	require.Equal(t, "policy/v1", job.expect("PodDisruptionBudget", "budget", v1.Resource_DELETED).GetApiVersion())
	require.Contains(t, job.expect("Widget", "old", v1.Resource_ABSENT).GetReason(), "does not serve")
}

func TestF24AJobsPodsGoWithIt(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.Job("once"))
	all := w.inventory(2)

	job := w.run(w.spec("targets: [{object: {kind: job, name: once}}]"), v1.Job_SUCCEEDED)

	w.requireGone(all...)
	job.expect("Pod", all.OfKind("Pod")[0].Name, v1.Resource_DELETED)
}

func TestF28AReplacementSurvives(t *testing.T) {
	w := newWorld(t)
	first := w.apply(configMap("settings"))[0]
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete"}, gate.Hold))

	id := w.submit(w.spec("", configMap("settings")))
	<-gate.Reached()
	require.NoError(t, w.cluster.Delete(w.ctx, first))
	second := w.apply(configMap("settings"))
	gate.Release()

	w.finish(id, v1.Job_FAILED).expect("ConfigMap", "settings", v1.Resource_RECREATED)
	w.requireAlive(second...)
}

func TestF38NoGarbageCollectorIsNeeded(t *testing.T) {
	w := newIsolatedWorld(t, testcluster.Options{ControllerManagerFlags: []string{testcluster.NoGarbageCollector}})
	w.apply(testcluster.Deployment("web", 5))
	all := w.inventory(7)

	w.run(w.spec("targets: [{object: {kind: deploy, name: web}}]"), v1.Job_SUCCEEDED)
	w.requireGone(all...)

	// Without a collector, only the job's final scan can remove what a controller makes meanwhile.
	w.apply(testcluster.Deployment("growing", 300))
	w.inventory(10)
	w.run(w.spec("targets: [{object: {kind: deploy, name: growing}}]"), v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
}

func TestF40OwnerCyclesEnd(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("a") + configMap("b") + configMap("self")
	refs := w.apply(manifest)
	w.apply(configMap("a", ownedBy(refs[1])) + configMap("b", ownedBy(refs[0])) + configMap("self", ownedBy(refs[2])))

	job := w.run(w.spec("", manifest), v1.Job_SUCCEEDED)

	w.requireGone(refs...)
	require.Equal(t, v1.Warning_ORDER_DROPPED, job.GetWarnings()[0].GetType())
	require.Equal(t, int32(3), job.GetWarnings()[0].GetCount())
}

func TestADependentWithAnotherOwnerSurvives(t *testing.T) {
	w := newWorld(t)
	owners := w.apply(configMap("goes") + configMap("stays"))
	children := w.apply(configMap("shared", ownedBy(owners...)) + configMap("own", ownedBy(owners[0])))

	w.run(w.spec("", configMap("goes")), v1.Job_SUCCEEDED)

	w.requireGone(owners[0], children[1])
	w.requireAlive(owners[1], children[0])
}

func TestAStragglerIsDeletedToo(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner", held))[0]
	id := w.submit(w.spec("", configMap("owner")))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })

	late := w.apply(bare("v1", "Secret", "late", ownedBy(owner), held))[0]
	w.release(owner)

	w.awaitState(id, "Secret", "late", v1.Resource_DELETING)
	w.release(late)
	w.finish(id, v1.Job_SUCCEEDED).expect("Secret", "late", v1.Resource_DELETED)
	w.requireGone(late)
}

func TestAnObjectThatGoesLateLetsTheRestProceed(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("late", held) + configMap("next") + configMap("slow", held)
	refs := w.apply(manifest)
	id := w.submit(w.spec("rules: [{match: {name: late}, timeout: 1s, before: [{name: next}]}]", manifest))

	w.awaitState(id, "ConfigMap", "late", v1.Resource_TIMED_OUT)
	w.requireAlive(refs[1])
	w.release(refs[0])
	w.awaitState(id, "ConfigMap", "next", v1.Resource_DELETED)
	w.release(refs[2])

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(refs...)
}

func TestATerminatingObjectIsOnlyAwaited(t *testing.T) {
	w := newWorld(t)
	going := w.apply(configMap("going", held))[0]
	require.NoError(t, w.cluster.Delete(w.ctx, going))

	job := w.run(w.spec("resourceTimeout: 1s", configMap("going")), v1.Job_FAILED)
	job.expect("ConfigMap", "going", v1.Resource_TIMED_OUT)

	require.Zero(t, w.proxy.Count(testcluster.Request{Verb: "delete"}))
}

func TestCancelStopsAtOnce(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("stuck", held) + configMap("next")
	refs := w.apply(manifest)
	id := w.submit(w.spec("rules: [{match: {name: stuck}, before: [{name: next}]}]", manifest))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })

	require.Equal(t, v1.Job_CANCELLED, must(w.client.CancelJob(w.ctx, &v1.CancelJobRequest{Id: id}))(t).GetState())

	w.release(refs[0])
	w.status(id).expect("ConfigMap", "next", v1.Resource_SKIPPED)
	w.requireAlive(refs[1])
}

func TestAJobEndsAtItsDeadline(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("stuck", held) + configMap("next")
	refs := w.apply(manifest)

	job := w.run(w.spec("{timeout: 5s, rules: [{match: {name: stuck}, before: [{name: next}]}]}", manifest), v1.Job_FAILED)

	require.Contains(t, job.expect("ConfigMap", "stuck", v1.Resource_TIMED_OUT).GetReason(), "the job's deadline")
	job.expect("ConfigMap", "next", v1.Resource_SKIPPED)
	w.requireAlive(refs[1])
}

func TestAJobResumesWithItsDeadlinesAndWithoutItsSelector(t *testing.T) {
	w := newWorld(t)
	const label = "labels: {app: web}"
	refs := w.apply(configMap("stuck", held, label) + configMap("next", label))
	id := w.submit(w.spec(`{targets: [{selector: {kinds: [cm], labels: app=web}}], ` +
		`rules: [{match: {name: stuck}, before: [{name: next}]}]}`))
	before := w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED }).GetResource()

	w.stopServer()
	newer := w.apply(configMap("newer", label))
	w.startServer()
	w.release(refs[0])

	after := w.finish(id, v1.Job_SUCCEEDED).expect("ConfigMap", "stuck", v1.Resource_DELETED)
	require.Equal(t, before.GetDeadline().AsTime(), after.GetDeadline().AsTime())
	w.requireGone(refs...)
	w.requireAlive(newer...)
}

func TestF31EmptyAndBroadSelectors(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.ConfigMaps(5))

	blank := w.spec(`targets: [{selector: {kinds: [cm], labels: " "}}]`)
	_, err := w.client.CreateJob(w.ctx, &v1.CreateJobRequest{Spec: blank})
	require.ErrorContains(t, err, "the label selector is empty")

	const broad = "{maxObjects: %d, targets: [{selector: {kinds: [cm], labels: app=config}}]}"
	refusal := w.run(w.spec(fmt.Sprintf(broad, 4)), v1.Job_REFUSED).GetRefusals()[0]
	require.Equal(t, v1.Refusal_TOO_MANY, refusal.GetReason())
	require.Contains(t, refusal.GetResolution(), "--max-objects 5")
	w.requireAlive(refs...)

	w.run(w.spec(fmt.Sprintf(broad, 5)), v1.Job_SUCCEEDED)
	w.requireGone(refs...)
}

func TestOneWatchServesManyNamespaces(t *testing.T) {
	w := newWorld(t)
	var refs testcluster.Refs
	for range 24 {
		manifest := configMap("slow", held, "labels: {test: "+w.namespace+"}")
		refs = append(refs, must(w.cluster.Apply(w.ctx, w.newNamespace(), manifest))(t)...)
	}
	id := w.submit(w.spec("targets: [{selector: {kinds: [cm], allNamespaces: true, labels: test=" + w.namespace + "}}]"))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetJob().GetAllAsked() })

	for _, ref := range refs {
		w.release(ref)
	}

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(refs...)
	require.Positive(t, w.proxy.Count(testcluster.Request{Verb: "watch", Path: "/api/v1/configmaps"}))
}
