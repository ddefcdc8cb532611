package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestF11OnlyTheNamedFinalizerIsForced(t *testing.T) {
	w := newWorld(t)
	const other = "example.com/other"
	widget := w.apply(testcluster.WidgetCRD(w.group) +
		bare(w.group+"/v1", "Widget", "db", "finalizers: ["+hold+", "+other+"]"))[1]

	rules := "rules: [{match: {name: db}, timeout: 2s, removeFinalizers: [" + hold + "]}]"
	job := w.run(w.specFor(w.ownNamespace(), rules), v1.Job_FAILED)

	stuck := job.expect("Widget", "db", v1.Resource_TIMED_OUT)
	require.Equal(t, []string{other}, must(w.cluster.Get(w.ctx, widget))(t).GetFinalizers())
	require.Equal(t, []string{hold}, stuck.GetForcedFinalizers())
	require.Contains(t, stuck.GetReason(), "finalizer "+other)
	patches := slices.DeleteFunc(w.changes(), func(e testcluster.AuditEntry) bool { return e.Verb == "delete" })
	require.Len(t, patches, 1)
	require.False(t, patches[0].Time.Before(stuck.GetDeadline().AsTime()), "it was forced before its timeout")

	command := "teardown retry " + job.GetId() + " --remove-finalizer " + other + " --resource-timeout 30s"
	w.followStep(w.blocker(stuck, v1.Blocker_FINALIZER), command, func() {
		retry := w.retryJob(job.GetId(), func(r *v1.RetryJobRequest) {
			r.Rules = []*v1.Rule{{RemoveFinalizers: []string{other}}}
		})
		w.finish(retry, v1.Job_SUCCEEDED)
	})
	w.requireGone(widget, w.ownNamespace())
	require.Zero(t, w.proxy.Count(testcluster.Request{Subresource: "finalize"}))
}

func TestForcingIsRecordedFirstAndReported(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(configMap("stuck", held) + configMap("free"))
	rights := testcluster.Rule("", "configmaps", "get,list,watch,patch,delete")
	account := must(w.cluster.Account(w.ctx, w.namespace, "on-call", rights))(t)
	w = w.as(account.Token)
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "patch"}, gate.Hold))

	rules := "rules: [{match: {name: stuck}, timeout: 1s}, {removeFinalizers: [" + hold + "]}]"
	id := w.submit(w.spec(rules, configMap("stuck")+configMap("free")))
	<-gate.Reached()

	require.Equal(t, []string{hold}, w.status(id).expect("ConfigMap", "stuck", v1.Resource_DELETING).GetForcedFinalizers())
	forced := w.awaitEvent(id, func(e *v1.Event) bool { return e.GetType() == v1.Event_FORCED })
	require.Contains(t, forced.GetMessage(), account.User)
	gate.Release()
	job := w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(refs...)
	require.Contains(t, job.GetMessage(), "2 deleted, 1 forced")
	require.Contains(t, job.expect("ConfigMap", "stuck", v1.Resource_DELETED).GetReason(), "may have leaked")
	require.Empty(t, job.expect("ConfigMap", "free", v1.Resource_DELETED).GetForcedFinalizers())
}

func TestForcingHasNoWildcardAndDoesNotComeEarly(t *testing.T) {
	w := newWorld(t)
	stuck := w.apply(configMap("stuck", held))[0]

	wildcard := w.specFor(stuck, `rules: [{removeFinalizers: ["example.com/*"]}]`)
	_, err := w.client.CreateJob(w.ctx, &v1.CreateJobRequest{Spec: wildcard})
	require.Equal(t, codes.InvalidArgument, status.Code(err))

	// The job's deadline is not the object's timeout.
	job := w.run(w.specFor(stuck, "timeout: 4s\nrules: [{removeFinalizers: ["+hold+"]}]"), v1.Job_FAILED)
	require.Zero(t, job.GetCounts().GetForced())
	require.Equal(t, []string{hold}, must(w.cluster.Get(w.ctx, stuck))(t).GetFinalizers())
}

func TestF21AWebhookDeniesTheFinalizersRemoval(t *testing.T) {
	w := newWorld(t)
	in := w.installWidgets(testcluster.OperatorOptions{})
	hook := must(w.cluster.StartWebhook(testcluster.WebhookOptions{}))(t)
	coverage := testcluster.Coverage{Groups: w.group, Resources: "widgets", Operations: "UPDATE"}
	configuration := w.apply(hook.Configuration(w.namespace, coverage))[0]
	require.NoError(t, hook.AwaitAdmission(w.ctx, in.widget))
	hook.Decide(testcluster.Deny(403, "widgets are immutable"))

	waited := w.run(w.specFor(in.widget, "resourceTimeout: 1s"), v1.Job_FAILED)
	timedOut := waited.expect("Widget", "db", v1.Resource_TIMED_OUT)
	suspect := w.blocker(timedOut, v1.Blocker_FINALIZER, v1.Blocker_WEBHOOK_DENIED)
	require.True(t, suspect.GetGuess())
	const dryRun = ` --dry-run=server --type=merge -p '{"metadata":{"finalizers":null}}'`
	w.followStep(suspect, "kubectl patch "+commandArgs(in.widget)+dryRun, func() {})

	forced := w.finish(w.retryJob(waited.GetId(), func(r *v1.RetryJobRequest) {
		r.Rules = []*v1.Rule{{RemoveFinalizers: []string{testcluster.WidgetFinalizer(w.group)}}}
	}), v1.Job_FAILED)

	widget := forced.expect("Widget", "db", v1.Resource_TIMED_OUT)
	require.Contains(t, forced.GetMessage(), "admission webhook "+w.namespace+".example.com")
	require.Contains(t, forced.GetMessage(), "widgets are immutable")
	require.Empty(t, widget.GetForcedFinalizers(), "nothing was removed, so nothing can have leaked")
	require.Zero(t, forced.GetCounts().GetForced())
	w.followRunStep(w.blocker(widget, v1.Blocker_WEBHOOK_DENIED), configuration)
	require.NoError(t, w.cluster.AwaitGone(w.ctx, in.widget))
}
