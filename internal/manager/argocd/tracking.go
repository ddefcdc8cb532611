package argocd

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// tracking is how one Argo CD marks the objects of one Application.
type tracking struct {
	// names are what the marks may call the Application.
	names []string
	// labels are set where it tracks by label. They are the keys that it may use.
	labels []string
	// installation tells one Argo CD from another, where its settings could be read.
	installation string
}

// readTracking reads Argo CD's settings. Most callers may not read them, and the default
// differs between versions, so it also infers the method from the listed objects.
func readTracking(s *snapshot.Snapshot, app *snapshot.Object, body *application, listed []manager.Member) tracking {
	t := tracking{
		names:  []string{app.Name, app.Namespace + "_" + app.Name},
		labels: []string{"app.kubernetes.io/instance", "argocd.argoproj.io/instance"},
	}
	var method string
	if home := body.Status.ControllerNamespace; home != "" {
		if home == app.Namespace {
			t.names = t.names[:1]
		} else {
			t.names = t.names[1:]
		}
		ref := snapshot.Ref{Kind: snapshot.ConfigMap, Namespace: home, Name: "argocd-cm"}
		settings := snapshot.BodyOf[corev1.ConfigMap](s, ref)
		if settings != nil {
			method = settings.Data["application.resourceTrackingMethod"]
			t.installation = settings.Data["installationID"]
			t.labels = t.labels[:1]
			if key := settings.Data["application.instanceLabelKey"]; key != "" {
				t.labels = []string{key}
			}
		}
	}
	isAnnotated := func(m manager.Member) bool { return m.Object != nil && t.annotates(m.Object) }
	annotated := slices.ContainsFunc(listed, isAnnotated)
	// Charts set the instance label too, so before a first sync it proves nothing.
	synced := len(body.Status.History) > 0 || body.Status.OperationState != nil
	seemsByLabel := method == "" && !annotated && synced
	if method != "label" && !seemsByLabel {
		t.labels = nil
	}
	return t
}

func (t tracking) annotates(o *snapshot.Object) bool {
	app, own := trackedBy(o)
	return own && slices.Contains(t.names, app) &&
		(t.installation == "" || t.installation == o.Annotations[installationKey])
}

// marks returns the annotation or label that makes an object the Application's, or nil.
func (t tracking) marks(o *snapshot.Object) map[string]string {
	if t.annotates(o) {
		return map[string]string{trackingKey: o.Annotations[trackingKey]}
	}
	for _, key := range t.labels {
		if app, _ := trackedBy(o); app == "" && slices.Contains(t.names, o.Labels[key]) {
			return map[string]string{key: o.Labels[key]}
		}
	}
	return nil
}

// trackedBy returns the Application in an object's tracking ID, and whether
// the ID describes this very object rather than one that it was copied from.
func trackedBy(o *snapshot.Object) (app string, own bool) {
	parts := strings.SplitN(o.Annotations[trackingKey], ":", 3)
	if len(parts) != 3 {
		return "", false
	}
	// A cluster-scoped object's ID has the destination's namespace.
	namespace, name, _ := strings.Cut(parts[2], "/")
	sameKind := parts[1] == o.Type.Group+"/"+o.Type.Kind
	sameNamespace := namespace == o.Namespace || o.Namespace == ""
	return parts[0], sameKind && sameNamespace && name == o.Name
}
