package testcluster

import (
	"cmp"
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
		crd("argoproj.io", "Application", "applications", "{name: v1alpha1, served: true, storage: true, "+anyFields+"}") +
		crd(olm, "Subscription", "subscriptions", crdVersion("v1alpha1", true)) +
		crd(olm, "ClusterServiceVersion", "clusterserviceversions", crdVersion("v1alpha1", true)) +
		crd(olm, "InstallPlan", "installplans", crdVersion("v1alpha1", true)) +
		crd(olm, "OperatorGroup", "operatorgroups", crdVersion("v1", true))
}

// Manager stands in for Flux or Argo CD, for one Kustomization or Application.
// Start another for each nested one. SetBusy makes it do nothing.
type Manager struct {
	*loop
	// Members are the objects as first applied.
	Members Refs
}

// tool is what differs between Flux and Argo CD. Each function is given the
// live Kustomization or Application.
type tool struct {
	namespace func(manager *unstructured.Unstructured) string
	claim     func(manager, member *unstructured.Unstructured)
	status    func(members Refs) map[string]any
	reapplies func(manager *unstructured.Unstructured) bool
	finalize  func(ctx context.Context, c *Cluster, manager *unstructured.Unstructured, members Refs) error
}

func (c *Cluster) startManager(ctx context.Context, t tool, ref Ref, manifest string) (*Manager, error) {
	manager, err := c.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	objects, err := parseManifest(manifest)
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(t.namespace(manager), ref.Namespace)
	for _, object := range objects {
		t.claim(manager, object)
	}
	members, err := c.apply(ctx, namespace, objects)
	if err != nil {
		return nil, err
	}
	if err := c.patchStatus(ctx, ref, t.status(members)); err != nil {
		return nil, err
	}
	m := &Manager{loop: c.newLoop(), Members: members}
	missing, err := m.watchSet(ctx, c, members)
	if err != nil {
		return nil, err
	}
	if _, err := m.watchSet(ctx, c, Refs{ref}); err != nil {
		return nil, err
	}
	m.run(1, func(ctx context.Context, _ string) error {
		// The manager is read after the members, and directly: whoever stops
		// it before deleting a member never sees that member come back.
		gone := missing()
		manager, err := c.Get(ctx, ref)
		switch {
		case err != nil:
			return ignoreNotFound(err)
		case manager.GetDeletionTimestamp() != nil:
			return t.finalize(ctx, c, manager, members)
		case t.reapplies(manager):
			_, err = c.apply(ctx, namespace, pick(objects, gone))
		}
		return err
	})
	return m, nil
}

// liveMembers reads whichever objects now have the members' names.
func (c *Cluster) liveMembers(ctx context.Context, members Refs) ([]*unstructured.Unstructured, error) {
	var live []*unstructured.Unstructured
	for _, ref := range members {
		object, err := c.Get(ctx, ref)
		if ignoreNotFound(err) != nil {
			return nil, err
		}
		if err == nil {
			live = append(live, object)
		}
	}
	return live, nil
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
