package kapp

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// recordSuffix is on the record's name, if the app was deployed with fully qualified names.
const recordSuffix = ".apps.k14s.io"

// ReadTarget implements manager.Installer.
func (t Tool) ReadTarget(r *manager.Reader, named *v1.Target) *manager.Release {
	if named.GetKappApp() == nil {
		return nil
	}
	release := &manager.Release{Name: spec.KappName(named.GetKappApp()), DisownsKept: true}
	namespace := named.GetKappApp().GetNamespace()
	name := strings.TrimSuffix(named.GetKappApp().GetName(), recordSuffix)
	// An app's objects can be anywhere, and its record does not list them.
	r.Scan("")
	found, err := t.findRecord(r.Snapshot, namespace, name)
	if err != nil {
		r.Fail(fmt.Errorf("looking for %s: %w", release.Name, err))
		return nil
	}
	if found == nil {
		r.Missing(release.Name)
		return nil
	}
	body, _ := found.Body.(*corev1.ConfigMap)
	app, ok := parseRecord(body)
	if !ok {
		r.Findings.Refuse(v1.Refusal_INVALID_TARGET, "the record of "+release.Name+" is corrupt",
			"delete the app's objects by manifest or selector, and then the record by name", found)
		return nil
	}

	listUsedKinds(r, release, app, namespace)
	marks := map[string]string{app.LabelKey: app.LabelValue}
	for _, o := range r.Contents("") {
		if o.Labels[app.LabelKey] == app.LabelValue && o.UID != found.UID {
			readMember(r, release, o, marks)
		}
	}
	release.Records = []*snapshot.Object{found}
	for _, o := range r.Known(snapshot.ConfigMap, namespace) {
		if isChangeOf(o, name, app) {
			release.Records = append(release.Records, o)
		}
	}
	return release
}

func (t Tool) findRecord(s *snapshot.Snapshot, namespace, name string) (*snapshot.Object, error) {
	for _, candidate := range []string{name + recordSuffix, name} {
		o, err := s.Body(snapshot.Ref{Kind: snapshot.ConfigMap, Namespace: namespace, Name: candidate})
		if err != nil || (o != nil && t.IsRecord(o)) {
			return o, err
		}
	}
	return nil, nil
}

// listUsedKinds reads the namespaces that an app is known to use, which works where the cluster cannot be listed.
func listUsedKinds(r *manager.Reader, release *manager.Release, app record, home string) {
	r.Scan(home)
	namespaces := slices.DeleteFunc(app.LastChange.Namespaces, func(name string) bool {
		return name == "" || spec.CheckNamespace(name) != nil
	})
	if len(namespaces) == 0 {
		namespaces = []string{home}
	}
	for _, namespace := range namespaces {
		r.Scan(namespace)
		// Fail if a kind cannot be listed: deleting the record would lose the only way to find those members.
		for _, kind := range app.UsedGKs {
			t, err := r.Served(kind)
			if t != nil && t.Can("list") {
				_, err = r.List(kind, namespace)
			}
			if err != nil {
				r.Fail(fmt.Errorf("listing the %s objects of %s: %w", kind, release.Name, err))
			}
		}
	}
}

// readMember adds an object to the release if kapp itself put the label there.
func readMember(r *manager.Reader, release *manager.Release, o *snapshot.Object, marks map[string]string) {
	_, adopted := o.Annotations["kapp.k14s.io/owned-for-deletion"]
	viaProject := o.Is(snapshot.Namespace) && identifies(o, snapshot.Project)
	switch {
	case adopted, viaProject, identifies(o, o.Type.GroupKind):
		member := r.MemberFor(o)
		member.ViaProject = viaProject
		if o.Is(snapshot.Namespace) && slices.Contains(snapshot.SystemNamespaces, o.Name) {
			member.KeptBecause = "kapp leaves the system's Namespaces"
		}
		r.AddMember(release, member, marks)
	case !r.Inherits(o, marks):
		r.Reject(release, o)
	}
}

// isChangeOf reports whether a ConfigMap records one of an app's deployments.
func isChangeOf(o *snapshot.Object, name string, app record) bool {
	_, isChange := o.Labels["kapp.k14s.io/is-app-change"]
	byValue := o.Labels["kapp.k14s.io/app-change-app-label"]
	byName := byValue == "" && o.Labels["kapp.k14s.io/app-change-app"] == name
	return isChange && (byValue == app.LabelValue || byName)
}
