package testcluster

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	fluxFinalizer = "finalizers.fluxcd.io"
	fluxPrefix    = "kustomize.toolkit.fluxcd.io/"
)

// Kustomization is a Flux Kustomization that prunes, with Flux's finalizer
// already on it. Patch it for other policies.
func Kustomization(name string) string {
	return fmt.Sprintf(`---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: %[1]q, finalizers: [%[2]s]}
spec: {interval: 10m, prune: true, sourceRef: {kind: GitRepository, name: %[1]q}}
`, name, fluxFinalizer)
}

// Flux stands in for kustomize-controller, for one Kustomization, where the real one is not available: in the
// demo, the benchmark and `make test`. Start another for each nested one. SetBusy makes it do nothing.
type Flux struct {
	*loop
	// Members are the objects as first applied.
	Members Refs
}

// StartFlux applies members for an existing Kustomization, with Flux's labels,
// and records its inventory. From then on it puts back deleted members unless
// suspended, and prunes them when the Kustomization is deleted.
func (c *Cluster) StartFlux(ctx context.Context, ref Ref, manifest string) (*Flux, error) {
	manager, err := c.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	objects, err := parseManifest(manifest)
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(field[string](manager.Object, "spec", "targetNamespace"), ref.Namespace)
	for _, object := range objects {
		object.SetLabels(merged(object.GetLabels(), fluxLabels(manager)))
	}
	members, err := c.apply(ctx, namespace, objects)
	if err != nil {
		return nil, err
	}
	if err := c.patchStatus(ctx, ref, fluxStatus(members)); err != nil {
		return nil, err
	}
	m := &Flux{loop: c.newLoop(), Members: members}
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
			return fluxFinalize(ctx, c, manager, members)
		case !field[bool](manager.Object, "spec", "suspend"):
			_, err = c.apply(ctx, namespace, pick(objects, gone))
			return err
		}
		return c.acknowledge(ctx, manager)
	})
	return m, nil
}

// acknowledge answers a request for a reconcile.
func (c *Cluster) acknowledge(ctx context.Context, k *unstructured.Unstructured) error {
	request := k.GetAnnotations()["reconcile.fluxcd.io/requestedAt"]
	if request == field[string](k.Object, "status", "lastHandledReconcileAt") {
		return nil
	}
	return c.patchStatus(ctx, RefTo(k), map[string]any{"lastHandledReconcileAt": request})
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

func fluxLabels(k *unstructured.Unstructured) labels.Set {
	return labels.Set{fluxPrefix + "name": k.GetName(), fluxPrefix + "namespace": k.GetNamespace()}
}

func fluxStatus(members Refs) map[string]any {
	entries := make([]map[string]string, len(members))
	for i, m := range members {
		id := strings.Join([]string{m.Namespace, strings.ReplaceAll(m.Name, ":", "__"), m.gvk().Group, m.Kind}, "_")
		entries[i] = map[string]string{"id": id, "v": m.gvk().Version}
	}
	return map[string]any{"inventory": map[string]any{"entries": entries}}
}

func fluxFinalize(ctx context.Context, c *Cluster, k *unstructured.Unstructured, members Refs) error {
	if !heldBy(k, fluxFinalizer) {
		return nil
	}
	prunes, err := fluxPrunes(ctx, c, k)
	if err != nil {
		return err
	}
	if !prunes {
		return c.release(ctx, k, fluxFinalizer)
	}
	live, err := c.liveMembers(ctx, members)
	if err != nil {
		return err
	}
	waits := false
	for _, member := range live {
		if fluxKeeps(k, member) {
			continue
		}
		waits = fluxWaits(k)
		if member.GetDeletionTimestamp() == nil {
			if err := c.Delete(ctx, RefTo(member)); err != nil {
				return err
			}
		}
	}
	if waits {
		return errNotYet
	}
	return c.release(ctx, k, fluxFinalizer)
}

func fluxPrunes(ctx context.Context, c *Cluster, k *unstructured.Unstructured) (bool, error) {
	policy := field[string](k.Object, "spec", "deletionPolicy")
	mirrorsPrune := policy == "" || policy == "MirrorPrune"
	orphans := policy == "Orphan" || mirrorsPrune && !field[bool](k.Object, "spec", "prune")
	if field[bool](k.Object, "spec", "suspend") || orphans {
		return false, nil
	}
	if account := field[string](k.Object, "spec", "serviceAccountName"); account != "" {
		return c.Exists(ctx, Ref{APIVersion: "v1", Kind: "ServiceAccount", Namespace: k.GetNamespace(), Name: account})
	}
	return true, nil
}

func fluxWaits(k *unstructured.Unstructured) bool {
	timeout, err := time.ParseDuration(field[string](k.Object, "spec", "timeout"))
	if err != nil {
		timeout = 30 * time.Second
	}
	policy := field[string](k.Object, "spec", "deletionPolicy")
	return policy == "WaitForTermination" && time.Since(k.GetDeletionTimestamp().Time) < timeout
}

func fluxKeeps(k, member *unstructured.Unstructured) bool {
	for key, value := range map[string]string{"prune": "disabled", "reconcile": "disabled", "ssa": "ignore"} {
		label := member.GetLabels()[fluxPrefix+key]
		annotation := member.GetAnnotations()[fluxPrefix+key]
		if strings.EqualFold(label, value) || strings.EqualFold(annotation, value) {
			return true
		}
	}
	return !fluxLabels(k).AsSelector().Matches(labels.Set(member.GetLabels()))
}
