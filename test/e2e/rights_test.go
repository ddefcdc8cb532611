package e2e

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestACallerWhoMayOnlyDeleteDeployments(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.Deployment("web", 1) + configMap("settings"))
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("apps", "deployments", "get,delete")))(t).Token)

	job := caller.run(w.spec("", testcluster.Deployment("web", 1)), v1.Job_SUCCEEDED)
	w.requireGone(refs[0])
	require.Contains(t, job.GetUninspected(), "pods")

	blind := caller.run(w.spec("", configMap("settings")), v1.Job_FAILED).expect("ConfigMap", "settings", v1.Resource_UNVERIFIED)
	require.Contains(t, blind.GetReason(), "cannot get resource")
	require.Contains(t, caller.run(w.spec("targets: [{selector: {kinds: [cm], all: true}}]"), v1.Job_FAILED).GetMessage(), "cannot list resource")
	w.requireAlive(refs[1])
}

func TestARefusalCarriesTheAPIServersWords(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("settings") + bare("v1", "Secret", "password")
	refs := w.apply(manifest)
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("", "configmaps,secrets", "get"), testcluster.Rule("", "configmaps", "delete")))(t).Token)

	job := caller.run(w.spec("", manifest), v1.Job_FAILED)

	require.Contains(t, job.expect("Secret", "password", v1.Resource_FAILED).GetReason(), `cannot delete resource "secrets"`)
	w.requireGone(refs[0])
	w.requireAlive(refs[1])
}

func TestADependentThatTheCallerMayNotDeleteIsAwaited(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.Deployment("web", 2))
	all := w.inventory(4)
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci",
		testcluster.Rule(",apps", "deployments,replicasets,pods", "get,list"), testcluster.Rule("apps", "deployments", "delete")))(t).Token)

	job := caller.run(w.spec("", testcluster.Deployment("web", 2)), v1.Job_SUCCEEDED)

	w.requireGone(all...)
	require.Equal(t, int32(4), job.GetCounts().GetDeleted())
}

func TestF29ABlindJobSaysSo(t *testing.T) {
	w := newWorld(t)
	ref := w.apply(configMap("settings", held))[0]
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("", "configmaps", "get,list,watch,delete")))(t).Token)
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete"}, gate.Hold))

	id := caller.submit(w.spec("resourceTimeout: 8s", configMap("settings")))
	<-gate.Reached()
	must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("", "configmaps", "delete")))(t)
	gate.Release()
	w.await("the DELETE", func() bool { return must(w.cluster.Get(w.ctx, ref))(t).GetDeletionTimestamp() != nil })
	w.release(ref)

	require.Contains(t, w.finish(id, v1.Job_FAILED).expect("ConfigMap", "settings", v1.Resource_UNVERIFIED).GetReason(), "forbidden")
	w.requireGone(ref)
}

func TestF29ASilentWatchGivesNoFalseTimeout(t *testing.T) {
	w := newWorld(t)
	w.proxy.Use(testcluster.DropWatchEvents())
	ref := w.apply(configMap("settings", held))[0]

	id := w.submit(w.spec("resourceTimeout: 8s", configMap("settings")))
	w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_BLOCKED })
	w.release(ref)

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(ref)
}

func TestAFalse404IsNotGone(t *testing.T) {
	w := newWorld(t)
	ref := w.apply(configMap("settings"))[0]
	var lies atomic.Int32
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete"}, func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
		lies.Add(1)
		http.NotFound(rw, r)
	}))

	w.run(w.spec("resourceTimeout: 2s", configMap("settings")), v1.Job_FAILED).expect("ConfigMap", "settings", v1.Resource_TIMED_OUT)

	require.Positive(t, lies.Load())
	w.requireAlive(ref)
}
