package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// helmOperand makes a Widget that owns a release of its own name. Its operator never answers.
func (w *world) helmOperand(template string) testcluster.Ref {
	finalizer := "finalizers: [helm.sdk.operatorframework.io/uninstall-release]"
	operand := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "web", finalizer))[1]
	w.installChart("web", template+configMap("owned", ownedBy(operand)))
	w.patch(w.helmRecord("web", 1), "metadata: {"+ownedBy(operand)+"}")
	return operand
}

func TestAHelmOperatorsReleaseGoesWithoutIt(t *testing.T) {
	w := newHelmWorld(t)
	operand := w.helmOperand(configMap("stuck", held) + configMap("kept", "annotations: {helm.sh/resource-policy: keep}"))

	// The operator would delete what only teardown knows to keep.
	w.refusedFor(w.managerSpec(operand, "rules: [{match: {kind: cm, name: stuck}, keep: true}]"), v1.Refusal_KEPT_INSIDE)

	job := w.run(w.managerSpec(operand, "rules: [{match: {kind: cm, name: stuck}, timeout: 1s}]"), v1.Job_FAILED)
	job.expect("ConfigMap", "owned", v1.Resource_DELETED)
	w.requireAlive(w.helmRecord("web", 1))
	require.NotEmpty(t, w.liveField(operand, "metadata", "finalizers"))

	w.release(w.configMapNamed("stuck"))
	w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)
	w.requireChanges("delete widgets/web", "delete configmaps/owned",
		"delete secrets/sh.helm.release.v1.web.v1", "patch widgets/web")
	require.Len(t, w.inventory(0), 1)
	w.requireAlive(w.configMapNamed("kept"))
}

func TestAHelmOperatorMustNotReachAKeptObjectThroughACRDInItsChart(t *testing.T) {
	w := newHelmWorld(t)
	group := "parts." + w.group
	operand := w.helmOperand(testcluster.WidgetCRD(group))
	part := w.apply(bare(group+"/v1", "Widget", "part"))[0]
	w.apply(configMap("kept", marked, ownedBy(part)))

	refusal := w.refusedFor(w.managerSpec(operand, "includeInstances: true"), v1.Refusal_KEPT_INSIDE)

	require.Equal(t, []string{"ConfigMap/kept"}, namesIn(refusal.GetObjects()))
}

func TestAHelmOperatorRunsItsOwnHooks(t *testing.T) {
	w := newHelmWorld(t)
	operand := w.helmOperand(hookJob("drain", "pre-delete", 0, ""))

	job := w.run(w.managerSpec(operand, "resourceTimeout: 2s"), v1.Job_FAILED)
	require.True(t, job.warnsOf(v1.Warning_LEFT_TO_CONTROLLER))
	w.requireAlive(w.configMapNamed("owned"))

	w.retried(&v1.RetryJobRequest{Id: job.GetId(), NoHooks: true, ResourceTimeout: "2m"}, v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
}

func TestAReleaseThatOnlySharesAnOperandsNameStays(t *testing.T) {
	w := newHelmWorld(t)
	operand := w.helmOperand("")
	w.patch(w.helmRecord("web", 1), "metadata: {ownerReferences: null}")
	w.patch(w.configMapNamed("owned"), "metadata: {ownerReferences: null}")

	id := w.submit(w.managerSpec(operand))
	w.requireChanges("delete widgets/web")
	w.release(operand)
	w.finish(id, v1.Job_SUCCEEDED)

	w.requireAlive(w.configMapNamed("owned"), w.helmRecord("web", 1))
}

func TestACallerWhoMayNotReadCRDsDeletesAnOperand(t *testing.T) {
	w := newHelmWorld(t)
	operand := w.helmOperand("")
	rights := testcluster.Rule("*", "*", "get,list,watch,patch,delete")
	account := must(w.cluster.Account(w.ctx, w.namespace, "developer", rights))(t)

	// The wait for the operator is longer than this timeout, and is no failure.
	rules := "rules: [{match: {kind: Widget." + w.group + "}, timeout: 2s}]"
	w.as(account.Token).run(w.managerSpec(operand, rules), v1.Job_SUCCEEDED)

	w.requireGone(operand, w.configMapNamed("owned"))
}
