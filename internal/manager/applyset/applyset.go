// Package applyset reads the ApplySets that `kubectl apply --applyset` makes.
package applyset

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

const prefix = "applyset.kubernetes.io/"

// Tool is kubectl's ApplySets.
type Tool struct{ manager.Defaults }

// IsManager accepts only kubectl's sets. Any other has a controller, which recreates the members
// until the parent is deleted, and then deletes them as its own policy says.
func (Tool) IsManager(o *snapshot.Object) bool {
	id := o.Labels[prefix+"id"]
	// A copied label fails this check.
	if id == "" || id != idOf(o) {
		return false
	}
	tooling, _, _ := strings.Cut(o.Annotations[prefix+"tooling"], "/")
	return tooling == "kubectl" || tooling == "" && o.Is(snapshot.Secret, snapshot.ConfigMap)
}

func idOf(parent *snapshot.Object) string {
	identity := strings.Join([]string{parent.Name, parent.Namespace, parent.Type.Kind, parent.Type.Group}, ".")
	digest := sha256.Sum256([]byte(identity))
	return "applyset-" + base64.RawURLEncoding.EncodeToString(digest[:]) + "-v1"
}

// Read implements manager.Tool. Nothing deletes the members with their parent, so they go only if the caller asks.
func (Tool) Read(r *manager.Reader, release *manager.Release) {
	if r.Reach != manager.ByName && !r.Spec().GetPrune() {
		return
	}
	parent := release.Manager
	marks := map[string]string{prefix + "part-of": idOf(parent)}
	for _, scope := range scopes(r, parent) {
		all, err := r.List(scope.Kind, scope.Namespace)
		if err != nil {
			r.Fail(fmt.Errorf("listing its %s objects: %w", scope.Kind, err))
		}
		for _, o := range all {
			// Controllers copy labels to what they make.
			controlled := slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool { return owner.Controller })
			_, followsService := snapshot.ServiceOf(o)
			if !o.HasTags(marks) {
				continue
			}
			switch {
			case !controlled && !followsService:
				r.AddMember(release, r.MemberFor(o), marks)
			case !r.Inherits(o, marks):
				r.Reject(release, o)
			}
		}
	}
	r.MarkUnlessPruning(release, "kubectl delete on their ApplySet's parent")
	r.ApplyPolicy(release, manager.Policy{})
}

// scopes returns where a parent says that its members are.
func scopes(r *manager.Reader, parent *snapshot.Object) []snapshot.Scope {
	namespaces := append(annotationList(parent, "additional-namespaces"), parent.Namespace)
	namespaces = slices.DeleteFunc(namespaces, func(name string) bool {
		return name == "" || spec.CheckNamespace(name) != nil
	})
	var all []snapshot.Scope
	for _, t := range types(r, parent) {
		if !t.Namespaced {
			all = append(all, snapshot.Scope{Kind: t.GroupKind})
			continue
		}
		for _, namespace := range namespaces {
			all = append(all, snapshot.Scope{Kind: t.GroupKind, Namespace: namespace})
		}
	}
	return all
}

func types(r *manager.Reader, parent *snapshot.Object) []*snapshot.Type {
	var all []*snapshot.Type
	for _, name := range annotationList(parent, "contains-group-kinds") {
		t, err := r.Served(schema.ParseGroupKind(name))
		r.Fail(err)
		all = append(all, t)
	}
	for _, name := range annotationList(parent, "contains-group-resources") {
		t, err := r.ServedBy(name)
		if !apierrors.IsForbidden(err) {
			r.Fail(err)
		}
		all = append(all, t)
	}
	return slices.DeleteFunc(all, func(t *snapshot.Type) bool { return t == nil })
}

func annotationList(parent *snapshot.Object, key string) []string {
	return strings.FieldsFunc(parent.Annotations[prefix+key], func(r rune) bool { return r == ',' || r == ' ' })
}
