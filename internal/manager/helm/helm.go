// Package helm reads the releases of Helm 3 and Helm 4 from their records.
package helm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// The annotations and the label by which Helm knows its objects.
const (
	nameKey      = "meta.helm.sh/release-name"
	namespaceKey = "meta.helm.sh/release-namespace"
	managedByKey = "app.kubernetes.io/managed-by"
)

// The annotations of a hook.
const (
	HookKey       = "helm.sh/hook"
	HookWeightKey = "helm.sh/hook-weight"
)

const recordPrefix = "sh.helm.release.v1."

// Tool is Helm.
type Tool struct{ manager.Defaults }

// IsRecord reports whether a Secret or ConfigMap holds a revision of a release.
func (Tool) IsRecord(o *snapshot.Object) bool {
	return o.Labels["owner"] == "helm" && o.Is(snapshot.Secret, snapshot.ConfigMap) &&
		o.Name == recordPrefix+o.Labels["name"]+".v"+o.Labels["version"]
}

// ReadTarget implements manager.Installer.
func (Tool) ReadTarget(r *manager.Reader, t *v1.Target) *manager.Release {
	named := t.GetHelmRelease()
	if named == nil {
		return nil
	}
	release := &manager.Release{
		Name:        spec.HelmName(named.GetNamespace(), named.GetName()),
		KeepRecords: r.Spec().GetKeepHistory(),
	}
	Read(r, release, Options{Namespace: named.GetNamespace(), Name: named.GetName(), NoHooks: r.Spec().GetNoHooks()})
	if len(release.Records) > 0 {
		return release
	}
	if r.Err == nil {
		r.Missing(release.Name)
	}
	return nil
}

// RecordUpdate implements manager.Installer.
func (Tool) RecordUpdate() string { return `{"metadata":{"labels":{"status":"uninstalling"}}}` }

// Disown returns nil, since Helm leaves its annotations on what it keeps.
func (Tool) Disown(*snapshot.Object) snapshot.Patch { return nil }

// LatestRecords implements manager.Installer.
func (t Tool) LatestRecords(objects []*snapshot.Object) map[string]*snapshot.Object {
	latest := map[string]*snapshot.Object{}
	for _, o := range objects {
		if !t.IsRecord(o) {
			continue
		}
		name := spec.HelmName(o.Namespace, o.Labels["name"])
		if latest[name] == nil || revision(o) > revision(latest[name]) {
			latest[name] = o
		}
	}
	return latest
}

// Records returns a release's records, newest first.
func Records(s *snapshot.Snapshot, namespace, name string) ([]*snapshot.Object, error) {
	for _, kind := range []schema.GroupKind{snapshot.Secret, snapshot.ConfigMap} {
		all, err := s.List(kind, namespace)
		// ConfigMaps are Helm's rarer driver, so a caller needs no right to list them.
		if (err != nil && kind == snapshot.Secret) || snapshot.Broken(err) {
			return nil, fmt.Errorf("looking for %s: %w", spec.HelmName(namespace, name), err)
		}
		// A list is sorted by name, and a release's records share a prefix.
		prefix := recordPrefix + name + ".v"
		compareName := func(o *snapshot.Object, prefix string) int { return strings.Compare(o.Name, prefix) }
		from, _ := slices.BinarySearchFunc(all, prefix, compareName)
		var records []*snapshot.Object
		for _, o := range all[from:] {
			if !strings.HasPrefix(o.Name, prefix) {
				break
			}
			if o.Labels["name"] == name && (Tool{}).IsRecord(o) {
				records = append(records, o)
			}
		}
		slices.SortFunc(records, func(a, b *snapshot.Object) int { return revision(b) - revision(a) })
		if len(records) > 0 {
			return records, nil
		}
	}
	return nil, nil
}

func revision(record *snapshot.Object) int {
	n, _ := strconv.Atoi(record.Labels["version"])
	return n
}
