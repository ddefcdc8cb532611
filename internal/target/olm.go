package target

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

// IsCopiedCSV reports whether an object is one of the copies that OLM keeps in
// every namespace that an operator serves.
func IsCopiedCSV(o *object.Object) bool {
	home := cmp.Or(o.Annotations["olm.operatorNamespace"], o.Namespace)
	return o.Is(CSV) && (o.Labels["olm.copiedFrom"] != "" || home != o.Namespace)
}

// subscription goes before its CSVs, or OLM would install them again.
func (g *gatherer) subscription(r *Release) {
	var body struct {
		Status struct{ InstalledCSV, CurrentCSV string }
	}
	if r.Control = First; !g.decode(r.Manager, &body) {
		return
	}
	for _, name := range slices.Compact([]string{body.Status.InstalledCSV, body.Status.CurrentCSV}) {
		if name == "" {
			continue
		}
		e := g.look(&v1.Reference{ApiVersion: CSV.Group + "/v1alpha1", Kind: CSV.Kind, Namespace: r.Manager.Namespace, Name: name})
		if e.Object != nil && IsCopiedCSV(e.Object) {
			g.disown(r, e.Object)
		} else {
			g.enrol(r, e, nil)
		}
	}
	g.markUnlessPruning(r, "kubectl delete on their Subscription")
	g.applyPolicy(r, "", false)
}

func (g *gatherer) csv(r *Release) {
	var body struct {
		Spec struct {
			CustomResourceDefinitions struct{ Owned []struct{ Name string } }
			APIServiceDefinitions     struct {
				Owned []struct{ Group, Kind string }
			}
		}
	}
	if r.Control = First; !g.decode(r.Manager, &body) {
		return
	}
	var kinds []schema.GroupKind
	note := func(t *object.Type, err error) {
		if t != nil && t.Can("list") && t.Can("delete") {
			kinds = append(kinds, t.GroupKind)
		}
		if object.Broken(err) {
			message := "the instances of " + r.Name + " cannot be listed: " + err.Error()
			g.Findings.RefuseUnless(g.request.GetSpec(), v1.Refusal_UNINSPECTED, message, "bring back the server of that kind", r.Manager)
		}
	}
	for _, crd := range body.Spec.CustomResourceDefinitions.Owned {
		note(g.ServedBy(crd.Name))
		if live, _ := g.Get(object.Ref{Kind: object.CRD, Name: crd.Name}); live != nil {
			r.Leaves = append(r.Leaves, Leaving{Object: live, Reason: "defined by " + r.Name + "; a CRD stays unless it is named"})
		}
	}
	for _, api := range body.Spec.APIServiceDefinitions.Owned {
		note(g.Type(schema.GroupKind{Group: api.Group, Kind: api.Kind}))
	}
	targets, grouped := r.Manager.Annotations["olm.targetNamespaces"]
	if !grouped {
		// It is in no OperatorGroup, so operands elsewhere are another installation's.
		targets = r.Manager.Namespace
	}
	for _, kind := range kinds {
		// An empty list splits into "", which is every namespace, as OLM means it.
		for namespace := range strings.SplitSeq(targets, ",") {
			if checkNamespace(namespace) == nil {
				r.Operands = append(r.Operands, object.Scope{Kind: kind, Namespace: namespace})
			}
		}
	}

	// These cannot have a namespaced owner, so OLM labels them, and deletes them itself.
	r.Spares = func(Entry) bool { return false }
	badges := map[string]string{"olm.owner": r.Manager.Name, "olm.owner.namespace": r.Manager.Namespace, "olm.owner.kind": CSV.Kind}
	for _, kind := range []schema.GroupKind{object.ClusterRole, object.ClusterRoleBinding, object.ValidatingWebhooks, object.MutatingWebhooks, object.APIService} {
		all, err := g.List(kind, "")
		if object.Failed(err) {
			g.Findings.Warn(v1.Warning_UNINSPECTED, "OLM also deletes its objects of the kind "+kind.Kind+", which cannot be listed", r.Manager)
		}
		for _, o := range all {
			if Wears(o, badges) {
				g.enrol(r, Entry{Ref: o.Ref(), Object: o}, badges)
			}
		}
	}
}
