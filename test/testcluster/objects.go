package testcluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"
)

// Ref names an object. With a UID it means that very object, and without one
// whichever has the name.
type Ref struct {
	APIVersion, Kind string
	Namespace, Name  string
	UID              types.UID
}

// String gives the kind, namespace and name.
func (r Ref) String() string { return r.Kind + " " + path.Join(r.Namespace, r.Name) }

// Named returns the Ref without its UID, which a replacement also matches.
func (r Ref) Named() Ref {
	r.UID = ""
	return r
}

func (r Ref) matches(uid types.UID) bool { return r.UID == "" || r.UID == uid }

func (r Ref) gvk() schema.GroupVersionKind { return schema.FromAPIVersionAndKind(r.APIVersion, r.Kind) }

// RefTo returns the Ref of an object.
func RefTo(object *unstructured.Unstructured) Ref {
	return Ref{object.GetAPIVersion(), object.GetKind(), object.GetNamespace(), object.GetName(), object.GetUID()}
}

// Refs is a list of objects.
type Refs []Ref

// OfKind returns those of one kind.
func (refs Refs) OfKind(kind string) Refs {
	return slices.DeleteFunc(slices.Clone(refs), func(r Ref) bool { return r.Kind != kind })
}

// Find returns the first of that kind and name, or else the zero Ref, which
// every method of Cluster rejects.
func (refs Refs) Find(kind, name string) Ref {
	for _, r := range refs {
		if r.Kind == kind && r.Name == name {
			return r
		}
	}
	return Ref{}
}

type servedKind struct {
	resource   schema.GroupVersionResource
	namespaced bool
}

// resolve asks for one group only, so a broken APIService cannot affect it.
// A kind that is not served gives a NotFound error.
func (c *Cluster) resolve(ctx context.Context, gvk schema.GroupVersionKind) (servedKind, error) {
	if kind, ok := c.kinds.Load(gvk); ok {
		return kind.(servedKind), nil
	}
	if gvk.Kind == "" || gvk.Version == "" {
		return servedKind{}, errors.New("apiVersion and kind are required")
	}
	root := "/apis"
	if gvk.Group == "" {
		root = "/api"
	}
	var list metav1.APIResourceList
	request := c.Typed.Discovery().RESTClient().Get().AbsPath(root, gvk.Group, gvk.Version)
	if err := request.Do(ctx).Into(&list); err != nil {
		return servedKind{}, fmt.Errorf("discover %s: %w", gvk.GroupVersion(), err)
	}
	for _, r := range list.APIResources {
		if r.Kind == gvk.Kind && !strings.Contains(r.Name, "/") {
			kind := servedKind{gvk.GroupVersion().WithResource(r.Name), r.Namespaced}
			c.kinds.Store(gvk, kind)
			return kind, nil
		}
	}
	return servedKind{}, apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group, Resource: "kind"}, gvk.Kind)
}

func (c *Cluster) clientFor(ctx context.Context, ref Ref) (dynamic.ResourceInterface, error) {
	kind, err := c.resolve(ctx, ref.gvk())
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", ref, err)
	}
	if !kind.namespaced {
		return c.Dynamic.Resource(kind.resource), nil
	}
	if ref.Namespace == "" {
		return nil, fmt.Errorf("find %s: it needs a namespace", ref)
	}
	return c.Dynamic.Resource(kind.resource).Namespace(ref.Namespace), nil
}

// Get reads whichever object has ref's name, whatever its UID.
func (c *Cluster) Get(ctx context.Context, ref Ref) (*unstructured.Unstructured, error) {
	client, err := c.clientFor(ctx, ref)
	if err != nil {
		return nil, err
	}
	object, err := client.Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", ref, err)
	}
	return object, nil
}

// Exists reports whether ref is there, terminating or not.
func (c *Cluster) Exists(ctx context.Context, ref Ref) (bool, error) {
	object, err := c.Get(ctx, ref)
	if err != nil {
		return false, ignoreNotFound(err)
	}
	return ref.matches(object.GetUID()), nil
}

// Patch applies a merge patch, written in YAML or JSON, to an object or to a
// subresource such as "status".
func (c *Cluster) Patch(ctx context.Context, ref Ref, patch string, subresource ...string) error {
	body, err := yaml.YAMLToJSON([]byte(patch))
	if err != nil {
		return fmt.Errorf("parse the patch for %s: %w", ref, err)
	}
	client, err := c.clientFor(ctx, ref)
	if err != nil {
		return err
	}
	_, err = client.Patch(ctx, ref.Name, types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
	if err != nil {
		return fmt.Errorf("patch %s: %w", ref, err)
	}
	return nil
}

// Delete asks for a background deletion and does not wait. An object that is
// already gone is no error.
func (c *Cluster) Delete(ctx context.Context, ref Ref) error {
	return c.delete(ctx, ref, metav1.DeletePropagationBackground)
}

func (c *Cluster) delete(ctx context.Context, ref Ref, policy metav1.DeletionPropagation) error {
	client, err := c.clientFor(ctx, ref)
	if err != nil {
		return ignoreNotFound(err)
	}
	options := metav1.DeleteOptions{PropagationPolicy: &policy}
	if ref.UID != "" {
		options.Preconditions = &metav1.Preconditions{UID: &ref.UID}
	}
	if err := ignoreNotFound(client.Delete(ctx, ref.Name, options)); err != nil {
		return fmt.Errorf("delete %s: %w", ref, err)
	}
	return nil
}

// removeFinalizer tests the UID and position instead of the version, so that
// unrelated changes cause no conflict.
func removeFinalizer(
	ctx context.Context, client dynamic.ResourceInterface, object metav1.Object, finalizer string,
) error {
	at := slices.Index(object.GetFinalizers(), finalizer)
	if at < 0 {
		return nil
	}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},`+
		`{"op":"test","path":"/metadata/finalizers/%[2]d","value":%[3]q},`+
		`{"op":"remove","path":"/metadata/finalizers/%[2]d"}]`, object.GetUID(), at, finalizer)
	_, err := client.Patch(ctx, object.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{})
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("remove finalizer %s from %s: %w", finalizer, object.GetName(), err)
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// field returns a nested value, or zero if it is missing or of another type.
func field[T any](object map[string]any, path ...string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	typed, _ := value.(T)
	return typed
}
