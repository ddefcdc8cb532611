// Package argocd reads and stops Argo CD's Applications.
package argocd

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Application is Argo CD's manager.
var Application = schema.GroupKind{Group: "argoproj.io", Kind: "Application"}

const (
	// ResourcesFinalizer has Argo CD delete the members. It may have a propagation policy as a suffix.
	ResourcesFinalizer = "resources-finalizer.argocd.argoproj.io"
	// These two have Argo CD run delete hooks. Each has a twin with the suffix /cleanup, which goes last.
	preDeleteFinalizer  = "pre-delete-finalizer.argocd.argoproj.io"
	postDeleteFinalizer = "post-delete-finalizer.argocd.argoproj.io"
	// hookFinalizer keeps a sync's hook until Argo CD has seen its outcome.
	hookFinalizer = "argocd.argoproj.io/hook-finalizer"

	// skipKey stops Argo CD from syncing an Application, and from finalizing it.
	skipKey         = "argocd.argoproj.io/skip-reconcile"
	trackingKey     = "argocd.argoproj.io/tracking-id"
	approvalKey     = "argocd.argoproj.io/deletion-approved"
	installationKey = "argocd.argoproj.io/installation-id"
)

// Tool is Argo CD's application controller.
type Tool struct{ manager.Defaults }

// Kinds implements manager.Tool.
func (Tool) Kinds() map[schema.GroupKind]manager.Traits {
	return map[schema.GroupKind]manager.Traits{Application: {StopHaltsFinalizing: true}}
}

// IsManager implements manager.Tool.
func (Tool) IsManager(o *snapshot.Object) bool { return o.Is(Application) }

// ManagerOf reads a tracking ID, which has the Application's namespace only if that is not Argo CD's own.
func (Tool) ManagerOf(o *snapshot.Object) (manager.Claim, bool) {
	app, own := trackedBy(o)
	namespace, name, qualified := strings.Cut(app, "_")
	if !qualified {
		namespace = ""
		name = app
	}
	ref := snapshot.Ref{Kind: Application, Namespace: namespace, Name: name}
	// An installation's ID says that several Argo CDs deploy here.
	claim := manager.Claim{Ref: ref, MaybeRemote: o.Annotations[installationKey] != "", Copied: !own}
	return claim, o.Annotations[trackingKey] != ""
}

type application struct {
	// Operation is the sync that has been asked for. Argo CD removes it once that has ended.
	Operation *json.RawMessage
	Spec      struct {
		Destination struct{ Server, Name, Namespace string }
		SyncPolicy  struct {
			Automated   *json.RawMessage
			SyncOptions []string
		}
	}
	Status struct {
		ControllerNamespace string
		History             []struct{}
		OperationState      *operationState
		Resources           []resource
		Sync                struct{ Status string }
	}

	// toConfirm holds the resources whose deletion the status says must be confirmed.
	toConfirm map[snapshot.Ref]bool
}

type operationState struct {
	Operation      *json.RawMessage
	Phase, Message string
	StartedAt      metav1.Time
	FinishedAt     *metav1.Time
	SyncResult     struct{ Resources []resource }
}

type resource struct {
	Group, Version, Kind, Namespace, Name string
	Status                                string
	RequiresDeletionConfirmation          bool
}

func (r resource) reference() *v1.Reference {
	kind := spec.LiveKind(schema.GroupKind{Group: r.Group, Kind: r.Kind})
	apiVersion := schema.GroupVersion{Group: kind.Group, Version: cmp.Or(r.Version, "v1")}.String()
	return &v1.Reference{ApiVersion: apiVersion, Kind: kind.Kind, Namespace: r.Namespace, Name: r.Name}
}

func (a *application) isLocal() bool {
	to := a.Spec.Destination
	byServer := strings.TrimSuffix(to.Server, "/") == "https://kubernetes.default.svc"
	byName := to.Server == "" && to.Name == "in-cluster"
	return byServer || byName
}

// deleteOption returns the value of Delete= for a member: its own, or else the Application's.
func (a *application) deleteOption(member *snapshot.Object) string {
	own := keep.ArgoDelete(member.Annotations[keep.ArgoOptionsKey])
	return cmp.Or(own, keep.ArgoDelete(strings.Join(a.Spec.SyncPolicy.SyncOptions, ",")))
}

func isSkipped(app *snapshot.Object) bool {
	// Argo CD ignores a value that it cannot parse.
	skipped, _ := strconv.ParseBool(app.Annotations[skipKey])
	return skipped
}

func resourcesFinalizers(app *snapshot.Object) []string {
	return manager.Finalizers(app, func(name string) bool { return strings.HasPrefix(name, ResourcesFinalizer) })
}

// Explain reports an Application that is waiting for somebody to confirm a deletion.
func (Tool) Explain(s *snapshot.Snapshot, o *snapshot.Object, finalizer string) []*v1.Blocker {
	approved, err := time.Parse(time.RFC3339, o.Annotations[approvalKey])
	isApproved := err == nil && !approved.Before(o.Deletion)
	if !strings.HasPrefix(finalizer, ResourcesFinalizer) || isApproved {
		return nil
	}
	var app application
	// If the Application cannot be read, there is just no explanation.
	found, _ := s.Decode(o.Ref(), &app)
	if !found {
		return nil
	}
	for _, listed := range app.Status.Resources {
		member, _ := s.Get(snapshot.RefOf(listed.reference()))
		if member == nil || app.deleteOption(member) != "confirm" {
			continue
		}
		command := "kubectl annotate " + o.Ref().Args() + " --overwrite " + approvalKey + "=$(date -u +%Y-%m-%dT%H:%M:%SZ)"
		return []*v1.Blocker{{
			Type:      v1.Blocker_CONFIRMATION,
			Summary:   member.String() + " has Delete=confirm, and nobody has confirmed",
			Object:    member.Reference(),
			NextSteps: []*v1.NextStep{{Description: "Confirm the deletion", Command: command}},
		}}
	}
	return nil
}
