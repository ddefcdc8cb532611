package testcluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	argoFinalizer = "resources-finalizer.argocd.argoproj.io"
	argoPrefix    = "argocd.argoproj.io/"
)

// Application is an Argo CD Application that deploys to a namespace of this
// cluster, heals itself and cascades. Patch it for other policies.
func Application(name, destination string) string {
	return fmt.Sprintf(`---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: %q, finalizers: [%s]}
spec:
  project: default
  source: {repoURL: "https://example.invalid/apps.git", path: .}
  destination: {server: "https://kubernetes.default.svc", namespace: %q}
  syncPolicy: {automated: {prune: true, selfHeal: true}}
`, name, argoFinalizer, destination)
}

// StartArgoCD applies members for an existing Application, tracked by
// annotation as if Argo CD ran in the Application's namespace, and records them
// in its status. From then on it puts back deleted members if the Application
// heals itself, and deletes them, wave by wave, if its deletion cascades. The
// skip-reconcile annotation stops both.
func (c *Cluster) StartArgoCD(ctx context.Context, application Ref, members string) (*Manager, error) {
	return c.startManager(ctx, tool{
		namespace: argoDestination,
		claim: func(app, member *unstructured.Unstructured) {
			member.SetAnnotations(merged(member.GetAnnotations(), map[string]string{argoPrefix + "tracking-id": argoTrackingID(app, member)}))
		},
		status:    argoStatus,
		reapplies: argoHeals,
		finalize:  argoFinalize,
	}, application, members)
}

func argoDestination(app *unstructured.Unstructured) string {
	return cmp.Or(field[string](app.Object, "spec", "destination", "namespace"), app.GetNamespace())
}

// argoTrackingID names the destination even for a cluster-scoped member.
func argoTrackingID(app, member *unstructured.Unstructured) string {
	return fmt.Sprintf("%s:%s/%s:%s/%s", app.GetName(), member.GroupVersionKind().Group, member.GetKind(),
		cmp.Or(member.GetNamespace(), argoDestination(app)), member.GetName())
}

func argoStatus(members Refs) map[string]any {
	type resource struct {
		Group     string `json:"group,omitempty"`
		Version   string `json:"version"`
		Kind      string `json:"kind"`
		Namespace string `json:"namespace,omitempty"`
		Name      string `json:"name"`
		Status    string `json:"status"`
	}
	resources := make([]resource, len(members))
	for i, m := range members {
		resources[i] = resource{m.gvk().Group, m.gvk().Version, m.Kind, m.Namespace, m.Name, "Synced"}
	}
	return map[string]any{"resources": resources}
}

func argoSkips(app *unstructured.Unstructured) bool {
	skip, err := strconv.ParseBool(app.GetAnnotations()[argoPrefix+"skip-reconcile"])
	return err == nil && skip
}

func argoHeals(app *unstructured.Unstructured) bool {
	automated := field[map[string]any](app.Object, "spec", "syncPolicy", "automated")
	enabled, set := automated["enabled"].(bool)
	return !argoSkips(app) && (enabled || !set) && field[bool](automated, "selfHeal")
}

func argoFinalize(ctx context.Context, c *Cluster, app *unstructured.Unstructured, members Refs) error {
	at := slices.IndexFunc(app.GetFinalizers(), func(f string) bool { return strings.HasPrefix(f, argoFinalizer) })
	if at < 0 || argoSkips(app) {
		return nil
	}
	finalizer, policy := app.GetFinalizers()[at], metav1.DeletePropagationForeground
	if strings.HasSuffix(finalizer, "/background") {
		policy = metav1.DeletePropagationBackground
	}
	live, err := c.liveMembers(ctx, members)
	if err != nil {
		return err
	}
	live = slices.DeleteFunc(live, func(member *unstructured.Unstructured) bool { return argoSpares(app, member) })
	if len(live) == 0 {
		return c.release(ctx, app, finalizer)
	}
	highest := argoWave(live[0])
	for _, member := range live {
		if argoDeleteOption(app, member) == "confirm" && !argoApproved(app) {
			return nil
		}
		highest = max(highest, argoWave(member))
	}
	for _, member := range live {
		if argoWave(member) == highest && member.GetDeletionTimestamp() == nil {
			if err := c.delete(ctx, RefTo(member), policy); err != nil {
				return err
			}
		}
	}
	return nil // The members' going brings the next round.
}

func argoSpares(app, member *unstructured.Unstructured) bool {
	annotations := member.GetAnnotations()
	return member.GetKind() == kindCRD || annotations["helm.sh/resource-policy"] == "keep" ||
		argoDeleteOption(app, member) == "false" || annotations[argoPrefix+"tracking-id"] != argoTrackingID(app, member)
}

func argoDeleteOption(app, member *unstructured.Unstructured) string {
	options := strings.Split(member.GetAnnotations()[argoPrefix+"sync-options"], ",")
	for _, option := range field[[]any](app.Object, "spec", "syncPolicy", "syncOptions") {
		options = append(options, fmt.Sprint(option))
	}
	for _, option := range options {
		if value, ok := strings.CutPrefix(strings.TrimSpace(option), "Delete="); ok {
			return value
		}
	}
	return ""
}

func argoApproved(app *unstructured.Unstructured) bool {
	approved, err := time.Parse(time.RFC3339, app.GetAnnotations()[argoPrefix+"deletion-approved"])
	return err == nil && !approved.Before(app.GetDeletionTimestamp().Time)
}

func argoWave(member *unstructured.Unstructured) int {
	for _, key := range []string{argoPrefix + "sync-wave", "helm.sh/hook-weight"} {
		if wave, err := strconv.Atoi(member.GetAnnotations()[key]); err == nil {
			return wave
		}
	}
	return 0
}
