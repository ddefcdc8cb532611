package testcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const (
	requestsInFlight = 64
	kindCRD          = "CustomResourceDefinition"
	kindNamespace    = "Namespace"
	rootCA           = "kube-root-ca.crt"
)

// applyOrder says when a kind is applied; other kinds are at 0. Pods are refused without
// their account or class, and a webhook without a backend refuses what it covers.
var applyOrder = map[string]int{
	kindCRD:                            -2,
	kindNamespace:                      -2,
	"ServiceAccount":                   -1,
	"PriorityClass":                    -1,
	"APIService":                       1,
	"MutatingWebhookConfiguration":     1,
	"ValidatingWebhookConfiguration":   1,
	"ValidatingAdmissionPolicyBinding": 1,
}

// Apply creates the objects of a multi-document manifest, and returns them in
// its order. Objects without a namespace get the one given. One that exists is
// updated by server-side apply. A custom resource's status is written too.
func (c *Cluster) Apply(ctx context.Context, namespace, manifest string) (Refs, error) {
	objects, err := parseManifest(manifest)
	if err != nil {
		return nil, err
	}
	return c.apply(ctx, namespace, objects)
}

// NewNamespace creates a usable Namespace whose unique name starts with prefix.
func (c *Cluster) NewNamespace(ctx context.Context, prefix string) (string, error) {
	refs, err := c.Apply(ctx, "", fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {generateName: %q}", prefix+"-"))
	if err != nil {
		return "", err
	}
	return refs[0].Name, nil
}

func parseManifest(manifest string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for document := 1; ; document++ {
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil && len(raw) > 0 && string(raw) != "null" {
			object := &unstructured.Unstructured{}
			err = object.UnmarshalJSON(raw)
			objects = append(objects, object)
		}
		if err != nil {
			return nil, fmt.Errorf("parse document %d of the manifest: %w", document, err)
		}
	}
}

func (c *Cluster) apply(ctx context.Context, namespace string, objects []*unstructured.Unstructured) (Refs, error) {
	refs := make(Refs, len(objects))
	for step := -2; step <= 1; step++ {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(requestsInFlight)
		for i, object := range objects {
			if applyOrder[object.GetKind()] != step {
				continue
			}
			group.Go(func() error {
				live, err := c.write(ctx, namespace, object)
				if err != nil {
					return fmt.Errorf("apply %s: %w", RefTo(object), err)
				}
				refs[i] = RefTo(live)
				return c.awaitUsable(ctx, live)
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return refs, nil
}

func (c *Cluster) write(
	ctx context.Context, namespace string, object *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	kind, err := c.resolve(ctx, object.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	object = object.DeepCopy()
	if !kind.namespaced {
		object.SetNamespace("")
	} else if object.GetNamespace() == "" {
		object.SetNamespace(namespace)
	}
	client, err := c.clientFor(ctx, RefTo(object))
	if err != nil {
		return nil, err
	}
	// Creating costs the API server much less than applying.
	live, err := client.Create(ctx, object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		live, err = client.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: HarnessUser, Force: true})
	}
	if err != nil {
		return nil, err
	}
	group := kind.resource.Group
	custom := strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
	if status := field[map[string]any](object.Object, "status"); custom && len(status) > 0 {
		return live, c.patchStatus(ctx, RefTo(live), status)
	}
	return live, nil
}

// patchStatus works with and without a status subresource.
func (c *Cluster) patchStatus(ctx context.Context, ref Ref, status map[string]any) error {
	patch, err := json.Marshal(map[string]any{"status": status})
	if err != nil {
		return fmt.Errorf("encode the status of %s: %w", ref, err)
	}
	err = c.Patch(ctx, ref, string(patch), "status")
	if apierrors.IsNotFound(err) {
		return c.Patch(ctx, ref, string(patch))
	}
	return err
}

func (c *Cluster) awaitUsable(ctx context.Context, object *unstructured.Unstructured) error {
	var check func(context.Context) error
	switch object.GetKind() {
	case kindNamespace:
		if field[string](object.Object, "status", "phase") == string(corev1.NamespaceTerminating) {
			return fmt.Errorf("apply %s: it is terminating", RefTo(object))
		}
		check = func(ctx context.Context) error { return c.checkNamespace(ctx, object.GetName()) }
	case kindCRD:
		check = func(ctx context.Context) error { return c.checkServed(ctx, object.Object) }
	default:
		return nil
	}
	return awaitSuccess(ctx, RefTo(object).String()+" to be usable", check)
}

func (c *Cluster) checkNamespace(ctx context.Context, name string) error {
	if _, err := c.Typed.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{}); err != nil {
		return err
	}
	_, err := c.Typed.CoreV1().ConfigMaps(name).Get(ctx, rootCA, metav1.GetOptions{})
	return err
}

func (c *Cluster) checkServed(ctx context.Context, crd map[string]any) error {
	for _, item := range field[[]any](crd, "spec", "versions") {
		version, _ := item.(map[string]any)
		if !field[bool](version, "served") {
			continue
		}
		gvk := schema.GroupVersionKind{
			Group:   field[string](crd, "spec", "group"),
			Version: field[string](version, "name"),
			Kind:    field[string](crd, "spec", "names", "kind"),
		}
		c.kinds.Delete(gvk) // An earlier CRD may have had this name.
		if _, err := c.resolve(ctx, gvk); err != nil {
			return err
		}
	}
	return nil
}
