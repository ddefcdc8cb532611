package testcluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// ManagerCRDs defines the kinds of Flux, Argo CD and OLM under their real names,
// with any fields. Tests that share a cluster may each apply it.
func ManagerCRDs() string {
	const olm = "operators.coreos.com"
	return crd("kustomize.toolkit.fluxcd.io", "Kustomization", "kustomizations", crdVersion("v1", true)) +
		crd("helm.toolkit.fluxcd.io", "HelmRelease", "helmreleases", crdVersion("v2", true)) +
		// Like the real one, an Application has no status subresource.
		crd("argoproj.io", "Application", "applications", statusless("v1alpha1")) +
		crd(olm, "Subscription", "subscriptions", crdVersion("v1alpha1", true)) +
		crd(olm, "ClusterServiceVersion", "clusterserviceversions", crdVersion("v1alpha1", true)) +
		crd(olm, "InstallPlan", "installplans", crdVersion("v1alpha1", true)) +
		crd(olm, "OperatorGroup", "operatorgroups", crdVersion("v1", true))
}

// release removes a finalizer as HarnessUser.
func (c *Cluster) release(ctx context.Context, object *unstructured.Unstructured, finalizer string) error {
	client, err := c.clientFor(ctx, RefTo(object))
	if err != nil {
		return fmt.Errorf("remove finalizer %s: %w", finalizer, err)
	}
	return removeFinalizer(ctx, client, object, finalizer)
}

func heldBy(object *unstructured.Unstructured, finalizer string) bool {
	return object.GetDeletionTimestamp() != nil && slices.Contains(object.GetFinalizers(), finalizer)
}

func merged(base, extra map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, extra)
	return all
}
