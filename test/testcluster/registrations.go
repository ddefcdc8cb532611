package testcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Coverage says which requests go to an admission webhook.
type Coverage struct {
	// Groups, Resources and Operations are comma-separated lists, such as
	// "apps", "deployments" and "UPDATE,DELETE". Operations defaults to DELETE.
	Groups, Resources, Operations string
	// Namespace, if set, limits it to one namespace, so that other tests on the cluster are not affected.
	Namespace string
	// TimeoutSeconds defaults to 10.
	TimeoutSeconds int
}

// Backend is the webhook's Service and the Deployment behind it.
func (w *Webhook) Backend() string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: Service
metadata: {name: %[1]q, namespace: %[2]q}
spec: {selector: {app: %[1]q}, ports: [{port: 443}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]q, namespace: %[2]q}
spec: %[3]s
`, w.options.Service, w.options.Namespace, deploymentSpec(w.options.Service, "default", 1))
}

// ClientConfig is the clientConfig that reaches the webhook, as one line of YAML.
func (w *Webhook) ClientConfig() string {
	config := registrationv1.WebhookClientConfig{CABundle: w.CABundle}
	if w.options.Service == "" {
		config.URL = new("https://" + w.address)
	} else {
		config.Service = &registrationv1.ServiceReference{Namespace: w.options.Namespace, Name: w.options.Service}
	}
	return inline(config)
}

// Configuration is a ValidatingWebhookConfiguration that fails closed. Its one
// webhook is called name.example.com. The API server takes a moment to notice
// a new one: see AwaitAdmission.
func (w *Webhook) Configuration(name string, covers Coverage) string {
	selector := "{}"
	if covers.Namespace != "" {
		selector = fmt.Sprintf("{matchLabels: {kubernetes.io/metadata.name: %q}}", covers.Namespace)
	}
	list := func(items string) string { return inline(strings.Split(items, ",")) }
	return fmt.Sprintf(`---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]q}
webhooks:
- name: %[1]s.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig: %[2]s
  namespaceSelector: %[3]s
  timeoutSeconds: %[4]d
  rules: [{apiVersions: ["*"], apiGroups: %[5]s, resources: %[6]s, operations: %[7]s}]
`, name, w.ClientConfig(), selector, cmp.Or(covers.TimeoutSeconds, 10),
		list(covers.Groups), list(covers.Resources), list(cmp.Or(covers.Operations, "DELETE")))
}

// WidgetCRD defines Widgets in v1 and v2, converted by this webhook and stored
// in the version given.
func (w *Webhook) WidgetCRD(group, storage string) string {
	return crd(group, "Widget", "widgets", crdVersion("v1", storage == "v1"), crdVersion("v2", storage == "v2")) +
		fmt.Sprintf("  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: %s}}\n",
			w.ClientConfig())
}

// AwaitAdmission waits until a dry run of updating or deleting ref reaches the
// webhook. Call it before making the webhook misbehave.
func (w *Webhook) AwaitAdmission(ctx context.Context, ref Ref) error {
	client, err := w.cluster.clientFor(ctx, ref)
	if err != nil {
		return err
	}
	before := w.Calls()
	dryRun := []string{metav1.DryRunAll}
	return Await(ctx, "the webhook to cover "+ref.String(), func(ctx context.Context) (bool, error) {
		_, patchErr := client.Patch(ctx, ref.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: dryRun})
		deleteErr := client.Delete(ctx, ref.Name, metav1.DeleteOptions{DryRun: dryRun})
		if w.Calls() > before {
			return true, nil
		}
		return false, errors.Join(patchErr, deleteErr)
	})
}

// DeadAPIService registers version v1 of a group, behind a Service that has no
// endpoints. It stalls the deletion of every Namespace, so it needs a cluster
// of its own.
func DeadAPIService(group, namespace string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: Service
metadata: {name: aggregated, namespace: %[2]q}
spec: {selector: {app: aggregated}, ports: [{port: 443}]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.%[1]s}
spec:
  group: %[1]s
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: aggregated, namespace: %[2]q}
`, group, namespace)
}
