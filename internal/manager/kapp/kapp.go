// Package kapp reads kapp's apps from their records and labels.
package kapp

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// appLabel ties an object to its app. Its value is a timestamp, not the name.
	appLabel    = "kapp.k14s.io/app"
	recordLabel = "kapp.k14s.io/is-app"
	identityKey = "kapp.k14s.io/identity"
)

// Tool is kapp.
type Tool struct{ manager.Defaults }

// IsRecord implements manager.Installer.
func (Tool) IsRecord(o *snapshot.Object) bool {
	_, labelled := o.Labels[recordLabel]
	return labelled && o.Is(snapshot.ConfigMap)
}

// RecordUpdate changes nothing, since it only has to be allowed.
func (Tool) RecordUpdate() string { return "{}" }

// Hooks returns none, since kapp has none.
func (Tool) Hooks(*snapshot.Catalog, *snapshot.Object, ...manager.Event) ([]manager.Hook, error) {
	return nil, nil
}

// Mark returns nil, since a record says nothing of a deletion's progress.
func (Tool) Mark(*snapshot.Object, manager.Progress) (snapshot.Patch, error) { return nil, nil }

// LatestRecords returns none, since the callers look for skipped hooks, and kapp has no hooks.
func (Tool) LatestRecords([]*snapshot.Object) map[string]*snapshot.Object { return nil }

// Disown implements manager.Installer.
func (Tool) Disown(*snapshot.Object) snapshot.Patch {
	return snapshot.Patch{"metadata": snapshot.Patch{"labels": snapshot.Patch{appLabel: nil, "kapp.k14s.io/orphaned": ""}}}
}

// Abandoned implements manager.Installer.
func (t Tool) Abandoned(s *snapshot.Snapshot) func(*snapshot.Object) string {
	var apps map[string]bool
	var listed bool
	return func(o *snapshot.Object) string {
		value := o.Labels[appLabel]
		if value == "" || !identifies(o, o.Type.GroupKind) {
			return ""
		}
		if !listed {
			apps = t.listApps(s)
			listed = true
		}
		if apps == nil || apps[value] {
			return ""
		}
		return "its kapp app is gone"
	}
}

// listApps returns the label value of every app, or nil if that is unknown.
func (t Tool) listApps(s *snapshot.Snapshot) map[string]bool {
	all, err := s.List(snapshot.ConfigMap, "")
	known := err == nil
	apps := map[string]bool{}
	for _, o := range all {
		if t.IsRecord(o) {
			app, ok := parseRecord(snapshot.BodyOf[corev1.ConfigMap](s, o.Ref()))
			apps[app.LabelValue] = true
			known = known && ok
		}
	}
	if !known {
		return nil
	}
	return apps
}

// record is what kapp stores of an app.
type record struct {
	LabelKey, LabelValue string
	LastChange           struct{ Namespaces []string }
	UsedGKs              []schema.GroupKind
}

func parseRecord(body *corev1.ConfigMap) (record, bool) {
	var app record
	if body == nil || json.Unmarshal([]byte(body.Data["spec"]), &app) != nil {
		return record{}, false
	}
	return app, app.LabelKey != "" && app.LabelValue != ""
}

// identifies reports whether kapp itself wrote an object, as one of a kind. Controllers
// copy annotations to what they make, but the identity then describes the original.
func identifies(o *snapshot.Object, kind schema.GroupKind) bool {
	identity := fmt.Sprintf("v1;%s/%s/%s/%s;", o.Namespace, kind.Group, kind.Kind, o.Name)
	return strings.HasPrefix(o.Annotations[identityKey], identity)
}
