package e2e

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// What a policy lets through, as CEL.
const (
	nobody                  = "false"
	onlyNamespaceController = "request.userInfo.username.endsWith(':namespace-controller')"
	onlyGarbageCollector    = "request.userInfo.username.endsWith(':generic-garbage-collector')"
)

const guardMessage = "this object is protected"

// guard has an admission policy deny an operation on one object, and waits until it is in force.
func (w *world) guard(ref testcluster.Ref, operation, allowed string) {
	w.Helper()
	name := fmt.Sprint(w.namespace, "-", strings.ToLower(ref.Kind), "-", ref.UID)
	groupVersion := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupVersion()
	resource := groupVersion.WithResource(deletionOf(ref).Resource)
	const version = "admissionregistration.k8s.io/v1"
	w.apply(bare(version, "ValidatingAdmissionPolicy", name) + fmt.Sprintf(`spec:
  matchConstraints:
    resourceRules: [{apiGroups: [%q], apiVersions: ["*"], operations: [%s], resources: [%s]}]
  validations: [{expression: "oldObject.metadata.uid != '%s' || %s", message: %s}]
`, resource.Group, operation, resource.Resource, ref.UID, allowed, guardMessage) +
		bare(version, "ValidatingAdmissionPolicyBinding", name) +
		"spec: {policyName: " + name + ", validationActions: [Deny]}\n")

	client := w.cluster.Dynamic.Resource(resource).Namespace(ref.Namespace)
	dryRun := []string{metav1.DryRunAll}
	w.await("the policy to be in force", func() bool {
		var err error
		if operation == "DELETE" {
			err = client.Delete(w.ctx, ref.Name, metav1.DeleteOptions{DryRun: dryRun})
		} else {
			_, err = client.Patch(w.ctx, ref.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: dryRun})
		}
		return err != nil && strings.Contains(err.Error(), guardMessage)
	})
}

// live returns the object that has a name now, with its UID.
func (w *world) live(ref testcluster.Ref) testcluster.Ref {
	w.Helper()
	return testcluster.RefTo(must(w.cluster.Get(w.ctx, ref))(w))
}

func (w *world) isTerminating(ref testcluster.Ref) bool {
	object, err := w.cluster.Get(w.ctx, ref)
	return err == nil && object.GetDeletionTimestamp() != nil
}

func (w *world) awaitTerminating(ref testcluster.Ref) {
	w.Helper()
	w.await(ref.String()+" to be terminating", func() bool { return w.isTerminating(ref) })
}

// requireDenied requires a job to be refused in the API server's words, with nothing changed.
func (w *world) requireDenied(spec *v1.Spec, words string, denied testcluster.Ref) {
	w.Helper()
	w.refuse(spec, v1.Refusal_DENIED, denied.Kind+"/"+denied.Name)
	require.Contains(w, w.run(spec, v1.Job_REFUSED).GetMessage(), words)
}

// webhookOnNamespace registers a webhook for the DELETE of the world's Namespace, and returns its configuration.
func (w *world) webhookOnNamespace(webhook *testcluster.Webhook) (manifest string) {
	manifest = webhook.Configuration(w.namespace, testcluster.Coverage{Resources: "namespaces", Namespace: w.namespace})
	w.apply(manifest)
	require.NoError(w, webhook.AwaitAdmission(w.ctx, w.namespaceRef()))
	return manifest
}

// clusterOwner is a cluster-scoped object that can own a Namespace.
func (w *world) clusterOwner(metadata ...string) testcluster.Ref {
	return w.apply(bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.namespace, metadata...))[0]
}
