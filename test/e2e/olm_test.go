package e2e

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// olmInstall is an operator that OLM installed, which serves its own namespace and one more.
type olmInstall struct {
	*testcluster.OLM
	subscription, crd, role, copied testcluster.Ref
	operands                        testcluster.Refs
}

func (w *world) subscribe() olmInstall {
	served := w.newNamespace()
	all := w.applyManagers(testcluster.Subscription("widgets") + testcluster.WidgetCRD(w.group) +
		testcluster.OperatorRights(w.group, w.namespace))
	i := olmInstall{subscription: all[0], crd: all[1], role: all.OfKind("ClusterRole")[0]}
	i.OLM = must(w.cluster.StartOLM(w.ctx, i.subscription, testcluster.WidgetCSV(w.group)))(w)
	w.Cleanup(i.Stop)
	w.patch(i.CSV, "metadata: {annotations: {olm.targetNamespaces: '"+w.namespace+","+served+"'}}")
	w.patch(i.role, `{"metadata": {"labels": `+string(must(json.Marshal(i.OwnerLabels()))(w))+`}}`)
	i.copied = w.apply(bare(i.CSV.APIVersion, i.CSV.Kind, i.CSV.Name,
		"namespace: "+served, "labels: {olm.copiedFrom: "+w.namespace+"}"))[0]
	i.operands = append(w.apply(testcluster.Widget(w.group, "near")),
		must(w.cluster.Apply(w.ctx, served, testcluster.Widget(w.group, "far")))(w)...)
	options := testcluster.OperatorOptions{Group: w.group, Namespace: w.namespace}
	w.Cleanup(must(w.cluster.StartOperator(w.ctx, options))(w).Stop)
	return i
}

func TestASubscriptionGoesAfterItsOperandsAndBeforeItsOperator(t *testing.T) {
	w := newWorld(t)
	i := w.subscribe()
	unserved := must(w.cluster.Apply(w.ctx, w.newNamespace(), testcluster.Widget(w.group, "unserved")))(t)[0]

	refusal := w.refusedFor(w.managerSpec(i.subscription), v1.Refusal_OUTSIDE_INSTANCES)
	require.Equal(t, int32(2), refusal.GetCount())
	require.Contains(t, refusal.GetResolution(), "--include-instances")

	job := w.run(w.managerSpec(i.subscription, "includeInstances: true"), v1.Job_SUCCEEDED)

	w.requireGone(append(i.operands, i.subscription, i.CSV.Named(), i.Deployments[0].Named(), i.role)...)
	w.requireAlive(i.crd, i.copied, unserved)
	w.requireChanges("delete widgets/near", "delete subscriptions/widgets", "delete clusterserviceversions/"+i.CSV.Name)
	require.Contains(t, job.leftBehind()[i.crd.Name], "stays unless")
}

func TestAnOperatorGoesWithItsNamespaceAndCRD(t *testing.T) {
	w := newWorld(t)
	i := w.subscribe()

	targets := "targets: [{object: {kind: ns, name: " + w.namespace + "}}, " +
		"{object: {kind: crd, name: " + i.crd.Name + "}}]"
	w.run(w.spec("includeInstances: true\n"+targets), v1.Job_SUCCEEDED)

	// The CRD's own cleanup deletes the operands.
	w.requireGone(i.crd, i.CSV, i.role)
	require.Zero(t, w.proxy.Count(testcluster.Request{Verb: "delete", Resource: "widgets"}))
	w.requireChanges("delete subscriptions/widgets", "delete clusterserviceversions/"+i.CSV.Name,
		"delete namespaces/"+w.namespace)
}

func TestABusyOLMIsNamedAndAwaited(t *testing.T) {
	w := newWorld(t)
	i := w.subscribe()
	i.SetBusy(true)

	rules := "rules: [{match: {kind: ClusterServiceVersion}, timeout: 2s}]"
	job := w.run(w.managerSpec(i.subscription, "includeInstances: true", rules), v1.Job_FAILED)
	require.Contains(t, job.expect(i.CSV.Kind, i.CSV.Name, v1.Resource_TIMED_OUT).GetReason(), "csv-cleanup")
	w.requireGone(append(i.operands, i.subscription)...)

	i.SetBusy(false)
	w.retried(&v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "2m"}, v1.Job_SUCCEEDED)
	w.requireGone(i.CSV.Named(), i.Deployments[0].Named(), i.role)
}

func TestASubscriptionCanGoAlone(t *testing.T) {
	w := newWorld(t)
	i := w.subscribe()

	w.run(w.managerSpec(i.subscription, "prune: false"), v1.Job_SUCCEEDED)
	target := "{kind: clusterserviceversion, name: " + i.CSV.Name + ", namespace: " + i.copied.Namespace + "}"
	w.run(w.spec("includeInstances: true\ntargets: [{object: "+target+"}]"), v1.Job_SUCCEEDED)

	w.requireGone(i.subscription)
	w.requireAlive(append(i.operands, i.CSV, i.Deployments[0], i.role, i.copied)...)
}

func TestACopiedCSVGoesAfterItsOriginal(t *testing.T) {
	w := newWorld(t)
	i := w.subscribe()
	kept := w.apply(configMap("kept", "namespace: "+i.copied.Namespace,
		"labels: {teardown.dev/keep: 'true'}", ownedBy(i.copied)))
	spec := w.managerSpec(i.subscription, "includeInstances: true")
	spec.Targets = append(spec.Targets, w.managerSpec(i.copied).GetTargets()...)

	require.Equal(t, int32(1), w.run(spec, v1.Job_SUCCEEDED).GetCounts().GetKept())

	w.requireGone(i.CSV, i.copied)
	w.requireDetached(kept...)
}

func TestCopiedCSVsAreDeletedWithTheirCRD(t *testing.T) {
	w := newIsolatedWorld(t, testcluster.Options{})
	const version, kind = "operators.coreos.com/v1alpha1", "ClusterServiceVersion"
	all := w.applyManagers(bare(version, kind, "widgets") +
		bare(version, kind, "widgets", "namespace: "+w.newNamespace(), "labels: {olm.copiedFrom: "+w.namespace+"}"))

	const targets = "targets: [{object: {kind: crd, name: clusterserviceversions.operators.coreos.com}}]"
	job := w.run(w.spec("includeInstances: true\n"+targets), v1.Job_SUCCEEDED)

	require.Equal(t, "3 deleted", job.GetMessage())
	w.requireGone(all...)
}

func TestACopyWhoseOriginalIsGoneIsAnOrdinaryObject(t *testing.T) {
	w := newWorld(t)
	copiedFrom := "labels: {olm.copiedFrom: " + w.newNamespace() + "}"
	stale := w.applyManagers(bare("operators.coreos.com/v1alpha1", "ClusterServiceVersion", "widgets", copiedFrom))[0]

	w.run(w.managerSpec(stale), v1.Job_SUCCEEDED)

	w.requireGone(stale)
}
