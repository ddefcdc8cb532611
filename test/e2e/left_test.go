package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestWhatAdmissionReservesForTheNamespaceControllerIsLeftToIt(t *testing.T) {
	t.Parallel()
	for name, metadata := range map[string]string{"marked early": "labels: {}", "asked last": held} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			refs := w.apply(configMap("owner") + configMap("slow", metadata) + bare("v1", "Secret", "tenant"))
			refs = append(refs, w.apply(bare("v1", "ServiceAccount", "dependent", ownedBy(refs[0])))...)
			w.guard(refs[2], "DELETE", onlyNamespaceController)
			w.guard(refs[3], "DELETE", onlyNamespaceController)

			id := w.submit(w.spec(w.namespaceTarget()))
			if metadata == held {
				w.awaitTerminating(refs[1])
				w.release(refs[1])
			}

			w.finish(id, v1.Job_SUCCEEDED).expect("Secret", "tenant", v1.Resource_DELETED)
			w.requireGone(append(refs, w.namespaceRef())...)
		})
	}
}

func TestWhatAdmissionReservesForTheGarbageCollectorIsLeftToIt(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(bare("v1", "Secret", "owner"))[0]
	// The Pod mounts its owner, so its turn comes first.
	refs := w.apply(configMap("dependent", ownedBy(owner)) + podUsing("web", "secret: {secretName: owner}"))
	w.patch(refs[1], "metadata: {"+ownedBy(owner)+"}")
	for _, ref := range refs {
		w.guard(ref, "DELETE", onlyGarbageCollector)
	}

	w.run(w.specFor(owner, "resourceTimeout: 1m"), v1.Job_SUCCEEDED)

	w.requireGone(append(refs, owner)...)
}

func TestADependentThatNobodyMayDeleteIsExplained(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner"))[0]
	dependent := w.apply(configMap("dependent", ownedBy(owner)))[0]
	w.guard(dependent, "DELETE", nobody)

	job := w.run(w.specFor(owner, "resourceTimeout: 3s"), v1.Job_FAILED)

	require.Contains(t, job.expect("ConfigMap", "dependent", v1.Resource_TIMED_OUT).GetReason(), guardMessage)
	w.requireAlive(dependent)

	w.proxy.Reset()
	w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
	require.Positive(t, w.proxy.Count(deletionOf(dependent)), "a retry tries again, in case the guard has gone")
}

func TestANamespaceThatOnlyItsOwnerTakesAlongIsLeftToKubernetes(t *testing.T) {
	w := newWorld(t)
	owner := w.clusterOwner()
	w.patch(w.namespaceRef(), "metadata: {"+ownedBy(owner)+"}")
	data := w.apply(configMap("data"))[0]
	w.guard(w.live(w.namespaceRef()), "DELETE", onlyGarbageCollector)

	job := w.run(w.specFor(owner, ""), v1.Job_SUCCEEDED)

	w.requireGone(owner, data, w.namespaceRef())
	w.warningOf(job.GetWarnings(), v1.Warning_LEFT_TO_CONTROLLER, "Namespace/"+w.namespace)
	require.Zero(t, w.proxy.Count(deletionOf(data)))
}

func TestAnInstanceThatIsLeftToItsCRDKeepsItsOperator(t *testing.T) {
	w := newWorld(t)
	operator := testcluster.OperatorManifest(w.group, w.namespace)
	refs, _ := w.operate(operator, testcluster.OperatorOptions{Delay: time.Second})
	widget := w.apply(testcluster.Widget(w.group, "db"))[0]
	w.guard(widget, "DELETE", nobody)
	w.enforceOrder(testcluster.Refs{widget, refs.OfKind("Deployment")[0]})

	spec := w.spec("resourceTimeout: 1m", testcluster.WidgetCRD(w.group), testcluster.Widget(w.group, "db"), operator)
	w.run(spec, v1.Job_SUCCEEDED)

	w.requireGone(append(refs, widget)...)
}

func TestTheRightToDeleteTheNamespaceIsEnough(t *testing.T) {
	w := newWorld(t)
	w.apply(testcluster.Deployment("web", 1))
	w.runPods(1)
	contents := w.inventory(3)
	account := must(w.cluster.ClusterAccount(w.ctx, w.newNamespace(), "ci",
		testcluster.Rule("*", "*", "get,list,watch"), testcluster.Rule("", "namespaces", "delete")))(t)

	w.as(account.Token).run(w.spec(w.namespaceTarget()), v1.Job_SUCCEEDED)

	w.requireGone(append(contents, w.namespaceRef())...)
}

func TestTwoNamespacesDoNotWaitForEachOthersContents(t *testing.T) {
	w := newWorld(t)
	other := w.newNamespace()
	refs := w.apply(configMap("a") + configMap("b", "namespace: "+other) +
		configMap("c", "namespace: "+other) + configMap("d"))
	account := must(w.cluster.ClusterAccount(w.ctx, w.newNamespace(), "ci",
		testcluster.Rule("*", "*", "get,list,watch"), testcluster.Rule("", "namespaces", "delete")))(t)
	const order = "rules: [{match: {name: a}, before: [{name: b}]}, {match: {name: c}, before: [{name: d}]}]"

	w.as(account.Token).run(w.spec(order, w.namespaceManifest(), bare("v1", "Namespace", other)), v1.Job_SUCCEEDED)

	w.requireGone(refs...)
}

func TestAnOwnerIsNotLeftToACleanupThatWouldTakeItsKeptDependent(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db"))
	data := w.apply(configMap("data", ownedBy(refs[1]), keptByMarker))[0]
	w.guard(refs[1], "DELETE", nobody)

	w.run(w.specFor(refs[0], "includeInstances: true"), v1.Job_FAILED).expect("Widget", "db", v1.Resource_FAILED)

	w.requireAlive(append(refs, data)...)
}

func TestTheOrderBehindALeftObjectOutlastsARestart(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(bare("v1", "Secret", "owner", held) + configMap("after") +
		podUsing("web", "secret: {secretName: owner}"))
	owner, after, pod := refs[0], refs[1], refs[2]
	w.patch(pod, "metadata: {"+held+", "+ownedBy(owner)+"}")
	w.guard(pod, "DELETE", onlyGarbageCollector)
	const order = "rules: [{match: {name: web}, timeout: 3s, before: [{name: owner}, {name: after}]}]"
	id := w.submit(w.spec(order, bare("v1", "Secret", "owner"), configMap("after")))
	w.awaitTerminating(owner)

	w.stopServer()
	w.release(owner)
	w.awaitTerminating(pod)
	w.startServer()

	w.finish(id, v1.Job_FAILED).expect("Pod", "web", v1.Resource_TIMED_OUT)
	w.requireAlive(after)
}
