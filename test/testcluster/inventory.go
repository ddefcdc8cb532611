package testcluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
)

// Remaining returns those of refs that still exist, at the cost of one
// consistent list for each kind and namespace.
func (c *Cluster) Remaining(ctx context.Context, refs []Ref) (Refs, error) {
	collections := map[Ref]bool{}
	for _, r := range refs {
		collections[Ref{APIVersion: r.APIVersion, Kind: r.Kind, Namespace: r.Namespace}] = true
	}
	live, err := c.listAll(ctx, collections)
	if err != nil {
		return nil, err
	}
	uids := make(map[Ref]types.UID, len(live))
	for _, r := range live {
		uids[r.Named()] = r.UID
	}
	var left Refs
	for _, r := range refs {
		if uid, ok := uids[r.Named()]; ok && r.matches(uid) {
			left = append(left, r)
		}
	}
	return left, nil
}

// Inventory returns every deletable object in a namespace, sorted, except what
// Kubernetes puts there itself: Events, the default account and the root CA.
func (c *Cluster) Inventory(ctx context.Context, namespace string) (Refs, error) {
	lists, err := c.Typed.Discovery().ServerPreferredNamespacedResources()
	// No aggregated server can run here, so a dead APIService hides no objects.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("discover the kinds in %s: %w", namespace, err)
	}
	collections := map[Ref]bool{}
	for _, list := range lists {
		for _, r := range list.APIResources {
			if r.Kind != "Event" && slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "delete") {
				collections[Ref{APIVersion: list.GroupVersion, Kind: r.Kind, Namespace: namespace}] = true
			}
		}
	}
	refs, err := c.listAll(ctx, collections)
	if err != nil {
		return nil, err
	}
	refs = slices.DeleteFunc(refs, func(r Ref) bool {
		return r.Kind == "ServiceAccount" && r.Name == "default" || r.Kind == "ConfigMap" && r.Name == rootCA
	})
	slices.SortFunc(refs, func(a, b Ref) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return refs, nil
}

// listAll lists collections, each given as a Ref without a name.
func (c *Cluster) listAll(ctx context.Context, collections map[Ref]bool) (Refs, error) {
	var (
		mu   sync.Mutex
		refs Refs
	)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsInFlight)
	for collection := range collections {
		group.Go(func() error {
			items, err := c.list(ctx, collection)
			if ignoreNotFound(err) != nil {
				return fmt.Errorf("list %s: %w", collection, err)
			}
			mu.Lock()
			defer mu.Unlock()
			for _, item := range items {
				refs = append(refs, Ref{collection.APIVersion, collection.Kind, item.Namespace, item.Name, item.UID})
			}
			return nil
		})
	}
	err := group.Wait()
	return refs, err
}

func (c *Cluster) list(ctx context.Context, collection Ref) ([]metav1.PartialObjectMetadata, error) {
	kind, err := c.resolve(ctx, collection.gvk())
	if err != nil {
		return nil, err
	}
	list, err := c.Metadata.Resource(kind.resource).Namespace(collection.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
