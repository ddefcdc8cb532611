package target

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

const (
	// ArgoSkipKey stops Argo CD from syncing an Application, and from finalizing it.
	ArgoSkipKey       = "argocd.argoproj.io/skip-reconcile"
	argoCascade       = "resources-finalizer.argocd.argoproj.io"
	argoPreDelete     = "pre-delete-finalizer.argocd.argoproj.io"
	argoPostDelete    = "post-delete-finalizer.argocd.argoproj.io"
	argoInstanceLabel = "app.kubernetes.io/instance"
)

type application struct {
	Spec struct {
		Destination struct{ Server, Name string }
		SyncPolicy  struct {
			Automated   json.RawMessage
			SyncOptions []string
		}
	}
	Status struct {
		Resources []struct{ Group, Version, Kind, Namespace, Name string }
	}
}

func (a *application) local() bool {
	to := a.Spec.Destination
	return strings.TrimSuffix(to.Server, "/") == "https://kubernetes.default.svc" || to.Server == "" && to.Name == "in-cluster"
}

func (g *gatherer) application(r *Release) {
	var body application
	if !g.decode(r.Manager, &body) {
		return
	}
	cascade := finalizersAmong(r.Manager, func(name string) bool { return strings.HasPrefix(name, argoCascade) })
	if !body.local() {
		g.remote(r, len(cascade) > 0)
		return
	}
	r.Control, r.Pruning = Stopped, cascade
	inherited := object.ArgoDelete(strings.Join(body.Spec.SyncPolicy.SyncOptions, ","))
	for _, listed := range body.Status.Resources {
		kind := liveKind(schema.GroupKind{Group: listed.Group, Kind: listed.Kind})
		apiVersion := schema.GroupVersion{Group: kind.Group, Version: cmp.Or(listed.Version, "v1")}.String()
		if checkNamespace(listed.Namespace) == nil {
			g.argoMember(r, g.look(&v1.Reference{ApiVersion: apiVersion, Kind: kind.Kind, Namespace: listed.Namespace, Name: listed.Name}), inherited)
		}
	}

	skip := r.Manager.Annotations[ArgoSkipKey]
	suspended, _ := strconv.ParseBool(skip)
	if original, ok := stoppedFrom(r.Manager); ok && suspended {
		suspended = original.Suspended
	}
	var leaves string
	if len(cascade) == 0 {
		leaves = "has no resources finalizer"
	}
	g.applyPolicy(r, leaves, suspended)
	g.argoHandOver(r, len(cascade) > 0)
}

func (g *gatherer) argoMember(r *Release, e Entry, inherited string) {
	if e.Object == nil {
		g.enrol(r, e, nil)
		return
	}
	names := []string{r.Manager.Name, r.Manager.Namespace + "_" + r.Manager.Name}
	var badges map[string]string
	app, own := trackedBy(e.Object)
	switch label := e.Object.Labels[argoInstanceLabel]; {
	case own && slices.Contains(names, app):
		badges = map[string]string{object.ArgoTrackerKey: e.Object.Annotations[object.ArgoTrackerKey]}
	case app == "" && slices.Contains(names, label):
		badges = map[string]string{argoInstanceLabel: label}
	// Argo CD puts no mark on a CRD.
	case app != "" || e.Kind != object.CRD:
		g.disown(r, e.Object)
		return
	}
	option := object.ArgoDelete(e.Object.Annotations[object.ArgoOptionsKey])
	switch {
	case e.Kind == object.CRD:
		e.Spare = "Argo CD leaves CRDs; --prune deletes them anyway"
	case option == "" && inherited == "false":
		e.Spare = r.Name + " has Delete=false; --prune deletes its members anyway"
	case option == "confirm" || option == "" && inherited == "confirm":
		e.Await = true
		// If Argo CD turns out not to be the one who deletes it, it is kept.
		e.Hints = map[string]string{object.ArgoOptionsKey: "Delete=confirm"}
	}
	g.enrol(r, e, badges)
}

// argoHandOver leaves the deleting to Argo CD where only it can do that properly.
func (g *gatherer) argoHandOver(r *Release, cascades bool) {
	confirms := cascades && slices.ContainsFunc(r.Members, func(e Entry) bool { return e.Await && e.Spare == "" })
	spares := func(e Entry) bool {
		return !cascades || e.Kind == object.CRD || e.Object.Annotations[object.HelmPolicyKey] == "keep" ||
			object.ArgoDelete(e.Object.Annotations[object.ArgoOptionsKey]) == "false" || strings.Contains(e.Spare, "Delete=false")
	}
	switch {
	case r.Manager.Has(argoPreDelete):
		g.delegate(r, "only it can run the PreDelete hooks", spares)
	case confirms:
		g.delegate(r, "one has Delete=confirm", spares)
	}
	for i := range r.Members {
		r.Members[i].Await = r.Members[i].Await && confirms
	}
}

// trackedBy returns the Application in an object's tracking ID, and whether
// the ID describes this very object rather than one that it was copied from.
func trackedBy(o *object.Object) (app string, own bool) {
	parts := strings.SplitN(o.Annotations[object.ArgoTrackerKey], ":", 3)
	if len(parts) != 3 {
		return "", false
	}
	// A cluster-scoped object's ID has the destination's namespace.
	namespace, name, _ := strings.Cut(parts[2], "/")
	return parts[0], parts[1] == o.Type.Group+"/"+o.Type.Kind && name == o.Name && (namespace == o.Namespace || o.Namespace == "")
}
