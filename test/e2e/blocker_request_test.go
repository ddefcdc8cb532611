package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// guardConfigMap puts a webhook, which still allows everything, in front of one ConfigMap.
func (w *world) guardConfigMap(
	options testcluster.WebhookOptions, operations string, metadata ...string,
) (hook *testcluster.Webhook, guarded, configuration testcluster.Ref) {
	hook = must(w.cluster.StartWebhook(options))(w)
	w.Cleanup(func() { require.NoError(w, hook.Stop()) })
	if options.Service != "" {
		w.apply(hook.Backend())
	}
	guarded = w.apply(configMap("guarded", metadata...))[0]
	coverage := testcluster.Coverage{
		Resources:      "configmaps",
		Operations:     operations,
		Namespace:      w.namespace,
		TimeoutSeconds: 30,
	}
	configuration = w.apply(hook.Configuration(w.namespace, coverage))[0]
	require.NoError(w, hook.AwaitAdmission(w.ctx, guarded))
	return hook, guarded, configuration
}

// awaitDeleteAllowed waits until admission has noticed that a guard is gone.
func (w *world) awaitDeleteAllowed(ref testcluster.Ref) {
	w.Helper()
	w.await("a DELETE to be allowed", func() bool { return len(w.why(ref).GetBlockers()) == 0 })
}

func TestBlockerNamesAWebhookThatDenies(t *testing.T) {
	w := newWorld(t)
	hook, guarded, configuration := w.guardConfigMap(testcluster.WebhookOptions{}, "DELETE")
	hook.Decide(testcluster.Deny(403, "it is still in use"))

	idle := w.why(guarded)
	require.Equal(t, v1.Resource_PENDING, idle.GetState())
	require.Contains(t, idle.GetReason(), "denies the request: it is still in use")
	job := w.run(w.specFor(guarded, ""), v1.Job_FAILED)

	b := w.blocker(job.expect("ConfigMap", "guarded", v1.Resource_FAILED), v1.Blocker_WEBHOOK_DENIED)
	require.Equal(t, configuration.Name, b.GetObject().GetName())
	w.followRunStep(b, configuration)
	w.awaitDeleteAllowed(guarded)
	w.followStep(b, "teardown retry "+job.GetId(), func() { w.finish(w.retryJob(job.GetId(), nil), v1.Job_SUCCEEDED) })
	w.requireGone(guarded)
}

func TestBlockerFollowsADeadWebhookToItsDeployment(t *testing.T) {
	w := newWorld(t)
	options := testcluster.WebhookOptions{Namespace: w.namespace, Service: "guard", NeedsPod: true}
	_, guarded, _ := w.guardConfigMap(options, "DELETE,UPDATE")
	backend := testcluster.Ref{APIVersion: "apps/v1", Kind: "Deployment", Namespace: w.namespace, Name: "guard"}
	w.patch(backend, "spec: {replicas: 0}")
	w.awaitNoPods(w.namespace)

	id := w.submit(w.specFor(guarded, ""))

	b := w.awaitBlocker(id, v1.Blocker_WEBHOOK_UNREACHABLE, v1.Blocker_SERVICE_DOWN, v1.Blocker_CONTROLLER_SCALED_TO_ZERO)
	w.followStep(b, "kubectl scale "+commandArgs(backend)+" --replicas=1", func() {
		w.patch(backend, "spec: {replicas: 1}")
	})
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(guarded)
}

func TestBlockerSuspectsAWebhookWhileTheDeleteHangs(t *testing.T) {
	w := newWorld(t)
	hook, guarded, configuration := w.guardConfigMap(testcluster.WebhookOptions{}, "DELETE")
	answer := make(chan struct{})
	hook.Decide(func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return testcluster.Allow()(ctx, request)
	})

	id := w.submit(w.specFor(guarded, ""))
	b := w.awaitBlocker(id, v1.Blocker_WEBHOOK_UNREACHABLE)

	// Had the API server given up, it would have named the webhook itself.
	require.True(t, b.GetGuess())
	require.Equal(t, configuration.Name, b.GetObject().GetName())
	w.blocker(w.why(guarded), v1.Blocker_WEBHOOK_UNREACHABLE)
	job := w.run(w.specFor(guarded, "resourceTimeout: 1s"), v1.Job_FAILED)
	w.blocker(job.expect("ConfigMap", "guarded", v1.Resource_TIMED_OUT), v1.Blocker_WEBHOOK_UNREACHABLE)

	require.Contains(t, b.GetNextSteps()[0].GetDescription(), "Bring back the server")
	close(answer)
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(guarded)
}

func TestBlockerNamesAnAdmissionPolicy(t *testing.T) {
	w := newWorld(t)
	const version = "admissionregistration.k8s.io/v1"
	refs := w.apply(configMap("guarded") + bare(version, "ValidatingAdmissionPolicy", w.namespace) + `spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [configmaps]}]
  validations: [{expression: "false", message: ask the database team first}]
` + bare(version, "ValidatingAdmissionPolicyBinding", w.namespace) + fmt.Sprintf(`spec:
  policyName: %[1]s
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}}
`, w.namespace))
	w.awaitWhy(refs[0], v1.Blocker_ADMISSION_POLICY)

	job := w.run(w.specFor(refs[0], ""), v1.Job_FAILED)

	b := w.blocker(job.expect("ConfigMap", "guarded", v1.Resource_FAILED), v1.Blocker_ADMISSION_POLICY)
	require.Equal(t, refs[1].Name, b.GetObject().GetName())
	require.Contains(t, b.GetEvidence()[0], "ask the database team first")
	w.followRunStep(b, refs[2])
	w.awaitDeleteAllowed(refs[0])
	w.finish(w.retryJob(job.GetId(), nil), v1.Job_SUCCEEDED)
	w.requireGone(refs[0])
}

func TestBlockerGivesTheRuleForAMissingRight(t *testing.T) {
	w := newWorld(t)
	settings := w.apply(configMap("settings"))[0]
	readOnly := testcluster.Rule("", "configmaps", "get,list,watch")
	reader := w.as(must(w.cluster.Account(w.ctx, w.namespace, "reader", readOnly))(t).Token)

	job := reader.run(w.specFor(settings, ""), v1.Job_FAILED)

	b := w.blocker(job.expect("ConfigMap", "settings", v1.Resource_FAILED), v1.Blocker_FORBIDDEN)
	require.Contains(t, b.GetEvidence()[1], `{apiGroups: [""], resources: [configmaps], verbs: [delete]}`)
	command := fmt.Sprintf("kubectl create role %[1]s:reader:delete:configmaps "+
		"--verb=delete --resource=configmaps -n %[1]s && "+
		"kubectl create rolebinding %[1]s:reader:delete:configmaps "+
		"--role=%[1]s:reader:delete:configmaps --user=system:serviceaccount:%[1]s:reader -n %[1]s", w.namespace)
	w.followStep(b, command, func() {
		must(w.cluster.Account(w.ctx, w.namespace, "reader", testcluster.Rule("", "configmaps", "get,list,watch,delete")))(t)
	})
	reader.awaitDeleteAllowed(settings)
	reader.finish(reader.retryJob(job.GetId(), nil), v1.Job_SUCCEEDED)
	w.requireGone(settings)
}

func TestBlockerTellsThrottlingAndSilenceFromAStuckObject(t *testing.T) {
	w := newWorld(t)
	settings := w.apply(configMap("settings"))[0]
	deletes := testcluster.Request{Verb: "delete"}
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(deletes, gate.Hold), testcluster.When(deletes, testcluster.Status(429, 1)))

	id := w.submit(w.specFor(settings, ""))
	require.Contains(t, w.awaitBlocker(id, v1.Blocker_API_ERROR).GetSummary(), "has not answered")
	gate.Release()

	b := w.awaitBlocker(id, v1.Blocker_THROTTLED)
	require.Contains(t, b.GetNextSteps()[0].GetDescription(), "Wait")
	w.followStep(b, "kubectl get --raw /debug/api_priority_and_fairness/dump_priority_levels", func() {})
	w.proxy.Use()
	require.Empty(t, w.finish(id, v1.Job_SUCCEEDED).GetProblems())
	w.requireGone(settings)
}
