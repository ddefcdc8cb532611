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
	ArgoSkipKey    = "argocd.argoproj.io/skip-reconcile"
	argoCascade    = "resources-finalizer.argocd.argoproj.io"
	argoPreDelete  = "pre-delete-finalizer.argocd.argoproj.io"
	argoPostDelete = "post-delete-finalizer.argocd.argoproj.io"
)

type application struct {
	Spec struct {
		Destination struct{ Server, Name, Namespace string }
		SyncPolicy  struct {
			Automated   json.RawMessage
			SyncOptions []string
		}
	}
	Status struct {
		ControllerNamespace string
		History             []struct{}
		OperationState      *struct{}
		Resources           []struct {
			Group, Version, Kind, Namespace, Name string
			RequiresDeletionConfirmation          bool
		}
	}
}

func (a *application) local() bool {
	to := a.Spec.Destination
	return strings.TrimSuffix(to.Server, "/") == "https://kubernetes.default.svc" || to.Server == "" && to.Name == "in-cluster"
}

func argoCascades(app *object.Object) []string {
	return finalizersAmong(app, func(name string) bool { return strings.HasPrefix(name, argoCascade) })
}

func (g *gatherer) application(r *Release) {
	var body application
	if !g.decode(r.Manager, &body) {
		return
	}
	cascade := argoCascades(r.Manager)
	suspended, _ := strconv.ParseBool(r.Manager.Annotations[ArgoSkipKey])
	if original, ok := stoppedFrom(r.Manager); ok && suspended {
		suspended = original.Suspended
	}
	if !body.local() {
		if g.remote(r, len(cascade) > 0); suspended && len(cascade) > 0 {
			g.Findings.Refuse(v1.Refusal_SUSPENDED, "Argo CD skips it, and nobody else can delete its members in the other cluster",
				"remove its "+ArgoSkipKey+" annotation to delete them, or its resources finalizer to leave them", r.Manager)
		}
		return
	}
	r.Control, r.Pruning = Stopped, cascade
	g.argoMembers(r, &body)

	var leaves string
	if len(cascade) == 0 {
		leaves = "has no resources finalizer"
	}
	g.applyPolicy(r, leaves, suspended)
	g.argoHandOver(r, len(cascade) > 0)
}

func (g *gatherer) argoMembers(r *Release, body *application) {
	var entries []Entry
	listed := map[object.Ref]bool{}
	for _, resource := range body.Status.Resources {
		kind := liveKind(schema.GroupKind{Group: resource.Group, Kind: resource.Kind})
		apiVersion := schema.GroupVersion{Group: kind.Group, Version: cmp.Or(resource.Version, "v1")}.String()
		if checkNamespace(resource.Namespace) == nil {
			e := g.look(&v1.Reference{ApiVersion: apiVersion, Kind: kind.Kind, Namespace: resource.Namespace, Name: resource.Name})
			e.Await = resource.RequiresDeletionConfirmation && e.Object != nil
			entries, listed[e.Ref] = append(entries, e), true
		}
	}
	tracking := g.argoTracking(r.Manager, body, entries)
	// A busy controller's status lags behind what it has applied.
	if to := body.Spec.Destination.Namespace; to != "" && checkNamespace(to) == nil && body.Status.ControllerNamespace != "" {
		for _, o := range g.Contents(to) {
			if _, own := trackedBy(o); own && !listed[o.Ref()] && len(o.Owners) == 0 && tracking.badges(o) != nil {
				entries = append(entries, Entry{Ref: o.Ref(), Object: o})
			}
		}
	}
	inherited := object.ArgoDelete(strings.Join(body.Spec.SyncPolicy.SyncOptions, ","))
	for _, e := range entries {
		switch {
		case e.Object == nil:
			g.enrol(r, e, nil)
		case r.Manager.Terminating() && isArgoDeleteHook(e.Object):
			// Argo CD is running it, and removes it afterwards.
		default:
			g.argoMember(r, e, tracking.badges(e.Object), inherited)
		}
	}
}

func isArgoDeleteHook(o *object.Object) bool {
	events := strings.ToLower(o.Annotations["argocd.argoproj.io/hook"] + "," + o.Annotations["helm.sh/hook"])
	return strings.Contains(events, "delete")
}

func (g *gatherer) argoMember(r *Release, e Entry, badges map[string]string, inherited string) {
	// Argo CD puts no mark on a CRD.
	if app, _ := trackedBy(e.Object); badges == nil && (app != "" || e.Kind != object.CRD) {
		g.disown(r, e.Object)
		return
	}
	option := object.ArgoDelete(e.Object.Annotations[object.ArgoOptionsKey])
	confirms := e.Await || cmp.Or(option, inherited) == "confirm"
	switch e.Await = false; {
	case e.Kind == object.CRD:
		e.Spare = "Argo CD leaves CRDs; --prune deletes them anyway"
	case option == "" && inherited == "false":
		e.Spare = r.Name + " has Delete=false; --prune deletes its members anyway"
	case confirms && option != "false":
		e.Await = true
	}
	if confirms {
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
	switch r.WouldSpare = spares; {
	case r.Manager.Has(argoPreDelete):
		g.delegate(r, "only it can run the PreDelete hooks", spares)
	case confirms:
		g.delegate(r, "one has Delete=confirm", spares)
	}
	for i := range r.Members {
		r.Members[i].Await = r.Members[i].Await && confirms
	}
}
