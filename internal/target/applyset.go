package target

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/object"
)

const applySetPrefix = "applyset.kubernetes.io/"

// isApplySet checks the ID, which is a digest of its parent's name. A copied label fails that.
func isApplySet(o *object.Object) bool {
	id := o.Labels[applySetPrefix+"id"]
	if id == "" {
		return false
	}
	digest := sha256.Sum256([]byte(strings.Join([]string{o.Name, o.Namespace, o.Type.Kind, o.Type.Group}, ".")))
	return id == "applyset-"+base64.RawURLEncoding.EncodeToString(digest[:])+"-v1"
}

func (g *gatherer) applySet(r *Release) {
	parent := r.Manager
	badges := map[string]string{applySetPrefix + "part-of": parent.Labels[applySetPrefix+"id"]}
	split := func(key string) []string {
		return strings.FieldsFunc(parent.Annotations[applySetPrefix+key], func(r rune) bool { return r == ',' || r == ' ' })
	}
	var types []*object.Type
	for _, name := range split("contains-group-kinds") {
		t, err := g.Served(schema.ParseGroupKind(name))
		g.fail(err)
		types = append(types, t)
	}
	for _, name := range split("contains-group-resources") {
		t, err := g.ServedBy(name)
		if !apierrors.IsForbidden(err) {
			g.fail(err)
		}
		types = append(types, t)
	}
	for _, t := range slices.DeleteFunc(types, func(t *object.Type) bool { return t == nil }) {
		for _, namespace := range append(split("additional-namespaces"), parent.Namespace) {
			if t.Namespaced && namespace == "" || checkNamespace(namespace) != nil {
				continue
			}
			all, err := g.List(t.GroupKind, namespace)
			if err != nil {
				g.fail(fmt.Errorf("listing its %s: %w", t.Plural(), err))
			}
			for _, o := range all {
				// Controllers copy labels to what they make.
				_, derived := object.ServiceOf(o)
				switch {
				case !Wears(o, badges):
				case derived || slices.ContainsFunc(o.Owners, func(owner object.Owner) bool { return owner.Controller }):
					g.pass(r, o, badges)
				default:
					g.enrol(r, g.entryFor(o), badges)
				}
			}
			if !t.Namespaced {
				break
			}
		}
	}
	g.markUnlessPruning(r, "kubectl delete on their ApplySet's parent")
	g.applyPolicy(r, "", false)
}
