package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// backedWebhook answers while its Service and Pod exist.
func (w *world) backedWebhook() (*testcluster.Webhook, testcluster.Refs) {
	options := testcluster.WebhookOptions{Namespace: w.namespace, Service: "hook", NeedsPod: true}
	webhook := must(w.cluster.StartWebhook(options))(w)
	w.Cleanup(func() { require.NoError(w, webhook.Stop()) })
	return webhook, w.apply(webhook.Backend())
}

// readyEndpoint makes the webhook's Service look healthy. Nothing connects to the address.
var readyEndpoint = bare("discovery.k8s.io/v1", "EndpointSlice", "hook-ready",
	"labels: {kubernetes.io/service-name: hook}") +
	"addressType: IPv4\nendpoints: [{addresses: [192.0.2.1], conditions: {ready: true}}]\n"

func TestF6AWebhookOutlastsWhatItGuards(t *testing.T) {
	w := newWorld(t)
	webhook, backend := w.backedWebhook()
	coverage := testcluster.Coverage{Resources: "configmaps", Operations: "UPDATE,DELETE", Namespace: w.namespace}
	manifest := configMap("guarded") + webhook.Configuration(w.namespace, coverage)
	refs := w.apply(manifest + readyEndpoint)
	require.NoError(t, webhook.AwaitAdmission(w.ctx, refs[0]))
	w.enforceOrder(testcluster.Refs{refs[0], refs[1], backend[0]}, testcluster.Refs{refs[1], backend[1]})

	webhook.SetDown(true)
	job := w.run(w.spec("rules: [{match: {name: guarded}, timeout: 3s}]", webhook.Backend(), manifest), v1.Job_FAILED)
	require.Contains(t, protojson.Format(job.GetProblems()[0]), "ValidatingWebhookConfiguration")
	w.requireAlive(append(backend, refs...)...)

	webhook.SetDown(false)
	w.run(w.spec("", webhook.Backend(), manifest), v1.Job_SUCCEEDED)
	w.requireGone(append(backend, refs[:2]...)...)
}

func TestAWebhookThatCoversItsOwnBackendGoesBeforeIt(t *testing.T) {
	w := newWorld(t)
	webhook, backend := w.backedWebhook()
	coverage := testcluster.Coverage{
		Groups:    ",apps",
		Resources: "configmaps,services,deployments",
		Namespace: w.namespace,
	}
	manifest := configMap("guarded") + webhook.Configuration(w.namespace, coverage)
	refs := w.apply(manifest + readyEndpoint)
	require.NoError(t, webhook.AwaitAdmission(w.ctx, refs[0]))
	w.enforceOrder(testcluster.Refs{refs[0], refs[1], backend[0]}, testcluster.Refs{refs[1], backend[1]})

	job := w.run(w.spec("", webhook.Backend(), manifest), v1.Job_SUCCEEDED)

	w.requireGone(append(backend, refs[:2]...)...)
	w.warningOf(job.GetWarnings(), v1.Warning_ORDER_DROPPED,
		"ValidatingWebhookConfiguration/"+w.namespace, "Service/hook", "Deployment/hook")
}

func TestAWebhookWithoutABackendGoesFirst(t *testing.T) {
	w := newWorld(t)
	webhook, backend := w.backedWebhook()
	coverage := testcluster.Coverage{Resources: "configmaps", Namespace: w.namespace}
	manifest := configMap("guarded") + webhook.Configuration(w.namespace, coverage)
	refs := w.apply(manifest)
	require.NoError(t, webhook.AwaitAdmission(w.ctx, refs[0]))
	require.NoError(t, w.cluster.Delete(w.ctx, backend[0]))
	w.enforceOrder(testcluster.Refs{refs[1], refs[0]})

	job := w.run(w.spec("", manifest), v1.Job_SUCCEEDED)

	w.requireGone(refs...)
	warning := w.warningOf(job.GetWarnings(), v1.Warning_ORDER_DROPPED, "ValidatingWebhookConfiguration/"+w.namespace)
	require.Contains(t, warning, "no backend")
}

// Both parts break discovery or lists for everybody, so they share a cluster of their own.
func TestF25AConverterOutlastsItsCRDAndABackendItsAPIService(t *testing.T) {
	t.Parallel()
	w := newIsolatedWorld(t, testcluster.Options{})
	webhook, backend := w.backedWebhook()
	w.firstPod()
	w.apply(webhook.WidgetCRD(w.group, "v1"))
	widget := w.apply(bare(w.group+"/v1", "Widget", "old"))[0]
	webhook.SetDown(true)
	crd := w.apply(webhook.WidgetCRD(w.group, "v2"))[0]
	manifest := webhook.Backend() + bare(w.group+"/v2", "Widget", "old")

	job := w.run(w.spec("rules: [{match: {name: old}, timeout: 3s}]", manifest), v1.Job_FAILED)
	require.Contains(t, job.expect("Widget", "old", v1.Resource_UNVERIFIED).GetReason(), "conversion webhook")
	w.requireAlive(backend...)

	webhook.SetDown(false)
	manifest += bare(crd.APIVersion, crd.Kind, crd.Name)
	w.await("Widgets to be listed again", func() bool { return len(w.plan(w.spec("", manifest)).GetRefusals()) == 0 })
	w.enforceOrder(testcluster.Refs{crd, backend[0]}, testcluster.Refs{crd, backend[1]})
	w.run(w.spec("", manifest), v1.Job_SUCCEEDED).expect("Widget", widget.Name, v1.Resource_DELETED)
	w.requireGone(append(backend, crd)...)

	manifest = testcluster.DeadAPIService("metrics.example.com", w.namespace)
	refs := w.apply(manifest)
	w.enforceOrder(testcluster.Refs{refs[1], refs[0]})
	w.run(w.spec("", manifest), v1.Job_SUCCEEDED)
	w.requireGone(refs...)
}
