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
	rights := testcluster.Rule("apps", "deployments", "get,delete")
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci", rights))(t).Token)

	job := caller.run(w.spec("", testcluster.Deployment("web", 1)), v1.Job_SUCCEEDED)
	w.requireGone(refs[0])
	require.Contains(t, job.GetUninspected(), "pods")

	named := caller.run(w.spec("", configMap("settings")), v1.Job_FAILED)
	unverified := named.expect("ConfigMap", "settings", v1.Resource_UNVERIFIED)
	require.Contains(t, unverified.GetReason(), "cannot get resource")
	selected := caller.run(w.spec("targets: [{selector: {kinds: [cm], all: true}}]"), v1.Job_FAILED)
	require.Contains(t, selected.GetMessage(), "cannot list resource")
	w.requireAlive(refs[1])
}

func TestARefusalCarriesTheAPIServersWords(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("settings") + bare("v1", "Secret", "password")
	refs := w.apply(manifest)
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci",
		testcluster.Rule("", "configmaps,secrets", "get"), testcluster.Rule("", "configmaps", "delete")))(t).Token)

	job := caller.run(w.spec("", manifest), v1.Job_FAILED)

	secret := job.expect("Secret", "password", v1.Resource_FAILED)
	require.Contains(t, secret.GetReason(), `cannot delete resource "secrets"`)
	w.requireGone(refs[0])
	w.requireAlive(refs[1])
}

func TestADependentThatTheCallerMayNotDeleteIsAwaited(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.Deployment("web", 2))
	all := w.inventory(4)
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci",
		testcluster.Rule(",apps", "deployments,replicasets,pods", "get,list"),
		testcluster.Rule("apps", "deployments", "delete")))(t).Token)

	job := caller.run(w.spec("", testcluster.Deployment("web", 2)), v1.Job_SUCCEEDED)

	w.requireGone(all...)
	require.Equal(t, int32(4), job.GetCounts().GetDeleted())
}

func TestF29ABlindJobSaysSo(t *testing.T) {
	w := newWorld(t)
	ref := w.apply(configMap("settings", held))[0]
	rights := testcluster.Rule("", "configmaps", "get,list,watch,delete")
	caller := w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci", rights))(t).Token)
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete"}, gate.Hold))

	id := caller.submit(w.spec("resourceTimeout: 8s", configMap("settings")))
	<-gate.Reached()
	must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("", "configmaps", "delete")))(t)
	gate.Release()
	w.await("the DELETE", func() bool { return must(w.cluster.Get(w.ctx, ref))(t).GetDeletionTimestamp() != nil })
	w.release(ref)

	job := w.finish(id, v1.Job_FAILED)
	require.Contains(t, job.expect("ConfigMap", "settings", v1.Resource_UNVERIFIED).GetReason(), "forbidden")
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
	var falseAnswers atomic.Int32
	notFound := func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
		falseAnswers.Add(1)
		http.NotFound(rw, r)
	}
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete"}, notFound))

	job := w.run(w.spec("resourceTimeout: 2s", configMap("settings")), v1.Job_FAILED)
	job.expect("ConfigMap", "settings", v1.Resource_TIMED_OUT)

	require.Positive(t, falseAnswers.Load())
	w.requireAlive(ref)
}
