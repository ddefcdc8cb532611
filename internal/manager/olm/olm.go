// Package olm reads the Subscriptions and ClusterServiceVersions of the Operator Lifecycle Manager.
package olm

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// OLM's managers.
var (
	Subscription = schema.GroupKind{Group: "operators.coreos.com", Kind: "Subscription"}
	CSV          = schema.GroupKind{Group: "operators.coreos.com", Kind: "ClusterServiceVersion"}
)

// Tool is OLM.
type Tool struct{ manager.Defaults }

// Kinds implements manager.Tool.
func (Tool) Kinds() map[schema.GroupKind]manager.Traits {
	return map[schema.GroupKind]manager.Traits{Subscription: {}, CSV: {OutlivesManager: true}}
}

// IsManager implements manager.Tool.
func (t Tool) IsManager(o *snapshot.Object) bool {
	_, copied := t.CopyOf(o)
	return o.Is(Subscription, CSV) && !copied
}

// CopyOf knows the copies of a CSV that OLM keeps in every namespace that its operator serves.
func (Tool) CopyOf(o *snapshot.Object) (snapshot.Ref, bool) {
	if !o.Is(CSV) {
		return snapshot.Ref{}, false
	}
	copiedFrom := o.Labels["olm.copiedFrom"]
	home := cmp.Or(copiedFrom, o.Annotations["olm.operatorNamespace"], o.Namespace)
	return snapshot.Ref{Kind: CSV, Namespace: home, Name: o.Name}, copiedFrom != "" || home != o.Namespace
}

// Read implements manager.Tool. A Subscription goes before its CSVs, or OLM would install them again.
func (t Tool) Read(r *manager.Reader, release *manager.Release) {
	release.Control = manager.First
	if release.Manager.Is(Subscription) {
		t.readSubscription(r, release)
	} else {
		readCSV(r, release)
	}
}

func (t Tool) readSubscription(r *manager.Reader, release *manager.Release) {
	var body struct {
		Status struct{ InstalledCSV, CurrentCSV string }
	}
	if !r.DecodeManager(release, &body) {
		return
	}
	for _, name := range slices.Compact([]string{body.Status.InstalledCSV, body.Status.CurrentCSV}) {
		if name == "" {
			continue
		}
		member := r.Find(&v1.Reference{
			ApiVersion: CSV.Group + "/v1alpha1",
			Kind:       CSV.Kind,
			Namespace:  release.Manager.Namespace,
			Name:       name,
		})
		if member.Object != nil && !t.IsManager(member.Object) {
			r.Reject(release, member.Object)
		} else {
			r.AddMember(release, member, nil)
		}
	}
	r.MarkUnlessPruning(release, "kubectl delete on their Subscription")
	r.ApplyPolicy(release, manager.Policy{})
}

type csv struct {
	Spec struct {
		CustomResourceDefinitions struct{ Owned []struct{ Name string } }
		APIServiceDefinitions     struct {
			Owned []struct{ Group, Kind string }
		}
	}
}

func readCSV(r *manager.Reader, release *manager.Release) {
	var body csv
	if !r.DecodeManager(release, &body) {
		return
	}
	readOperands(r, release, &body)
	for _, crd := range body.Spec.CustomResourceDefinitions.Owned {
		// One that cannot be read only goes unreported.
		live, _ := r.Get(snapshot.Ref{Kind: snapshot.CRD, Name: crd.Name})
		if live != nil {
			reason := "defined by " + release.Name + "; a CRD stays unless it is named"
			release.Leftovers = append(release.Leftovers, manager.Leftover{Object: live, Reason: reason})
		}
	}
	readClusterScoped(r, release)
}

func readOperands(r *manager.Reader, release *manager.Release, body *csv) {
	targets, grouped := release.Manager.Annotations["olm.targetNamespaces"]
	if !grouped {
		// It is in no OperatorGroup, so operands elsewhere are another installation's.
		targets = release.Manager.Namespace
	}
	add := func(t *snapshot.Type, err error) {
		if snapshot.Broken(err) {
			message := "the instances of " + release.Name + " cannot be listed: " + err.Error()
			r.Findings.RefuseUnless(r.Spec(), v1.Refusal_UNINSPECTED, message,
				"bring back the server of that kind", release.Manager)
		}
		if t == nil || !t.Can("list") || !t.Can("delete") {
			return
		}
		// An empty list splits into "", which is every namespace, as OLM means it.
		for namespace := range strings.SplitSeq(targets, ",") {
			if spec.CheckNamespace(namespace) == nil {
				release.Operands = append(release.Operands, snapshot.Scope{Kind: t.GroupKind, Namespace: namespace})
			}
		}
	}
	for _, crd := range body.Spec.CustomResourceDefinitions.Owned {
		add(r.ServedBy(crd.Name))
	}
	for _, api := range body.Spec.APIServiceDefinitions.Owned {
		add(r.Type(schema.GroupKind{Group: api.Group, Kind: api.Kind}))
	}
}

// readClusterScoped finds what cannot have a namespaced owner. OLM labels those objects, and deletes them itself.
func readClusterScoped(r *manager.Reader, release *manager.Release) {
	release.ControllerDeletes = true
	marks := map[string]string{
		"olm.owner":           release.Manager.Name,
		"olm.owner.namespace": release.Manager.Namespace,
		"olm.owner.kind":      CSV.Kind,
	}
	kinds := []schema.GroupKind{
		snapshot.ClusterRole, snapshot.ClusterRoleBinding,
		snapshot.ValidatingWebhooks, snapshot.MutatingWebhooks, snapshot.APIService,
	}
	for _, kind := range kinds {
		all, err := r.List(kind, "")
		if snapshot.Failed(err) {
			r.Findings.Warn(v1.Warning_UNINSPECTED,
				"OLM also deletes its objects of the kind "+kind.Kind+", which cannot be listed", release.Manager)
		}
		for _, o := range all {
			if o.HasTags(marks) {
				r.AddMember(release, r.MemberFor(o), marks)
			}
		}
	}
}
