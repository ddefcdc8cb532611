// Package tools lists the tools that teardown knows, and finds the one for an object.
package tools

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/applicationset"
	"teardown.dev/teardown/internal/manager/applyset"
	"teardown.dev/teardown/internal/manager/argocd"
	"teardown.dev/teardown/internal/manager/flux"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/manager/helmoperator"
	"teardown.dev/teardown/internal/manager/kapp"
	"teardown.dev/teardown/internal/manager/olm"
	"teardown.dev/teardown/internal/snapshot"
)

// All has a row for each tool. Where two claim an object, the first has it.
var All = []manager.Tool{
	helm.Tool{},
	kapp.Tool{},
	flux.Tool{},
	argocd.Tool{},
	applicationset.Tool{},
	olm.Tool{},
	helmoperator.Tool{},
	applyset.Tool{},
}

// Installers are those of All that keep records.
var Installers = func() (installers []manager.Installer) {
	for _, tool := range All {
		if installer, ok := tool.(manager.Installer); ok {
			installers = append(installers, installer)
		}
	}
	return installers
}()

var kinds = func() map[schema.GroupKind]manager.Traits {
	all := map[schema.GroupKind]manager.Traits{}
	for _, tool := range All {
		maps.Copy(all, tool.Kinds())
	}
	return all
}()

// TraitsOf returns what holds for the managers of a kind.
func TraitsOf(kind schema.GroupKind) manager.Traits { return kinds[kind] }

// IsCustomResource reports whether a kind is one that a tool installs as a CRD.
func IsCustomResource(kind schema.GroupKind) bool {
	_, known := kinds[kind]
	return known
}

// For returns a manager's tool. For any other object, it returns manager.Defaults.
func For(o *snapshot.Object) manager.Tool {
	for _, tool := range All {
		if tool.IsManager(o) {
			return tool
		}
	}
	return manager.Defaults{}
}

// IsManager reports whether an object stands for a release.
func IsManager(o *snapshot.Object) bool { return For(o) != manager.Defaults{} }

// InstallerOf returns the tool whose record an object is, or nil.
func InstallerOf(record *snapshot.Object) manager.Installer {
	for _, installer := range Installers {
		if installer.IsRecord(record) {
			return installer
		}
	}
	return nil
}

// IsRecord reports whether an object is a release's record.
func IsRecord(o *snapshot.Object) bool { return InstallerOf(o) != nil }

// ManagerOf returns the manager that an object's labels or annotations name.
func ManagerOf(o *snapshot.Object) (manager.Claim, bool) {
	for _, tool := range All {
		if claim, ok := tool.ManagerOf(o); ok {
			return claim, true
		}
	}
	return manager.Claim{}, false
}

// CopyOf returns the object that some tool keeps this one as a copy of.
func CopyOf(o *snapshot.Object) (snapshot.Ref, bool) {
	for _, tool := range All {
		if original, ok := tool.CopyOf(o); ok {
			return original, true
		}
	}
	return snapshot.Ref{}, false
}

// Disown returns the patch that takes a kept member out of its release, or nil if it needs none.
func Disown(member *snapshot.Object) snapshot.Patch {
	for _, installer := range Installers {
		if patch := installer.Disown(member); patch != nil {
			return patch
		}
	}
	return nil
}

// Read returns the release that a manager stands for.
func Read(r *manager.Reader, o *snapshot.Object) *manager.Release {
	release := &manager.Release{Name: o.String(), Manager: o}
	For(o).Read(r, release)
	release.Err = r.Err
	return release
}

// ReadTargets returns the releases that a request names.
func ReadTargets(r *manager.Reader) []*manager.Release {
	var releases []*manager.Release
	for _, t := range r.Spec().GetTargets() {
		for _, installer := range Installers {
			release := installer.ReadTarget(r, t)
			if release != nil && !installedSince(r, release) {
				releases = append(releases, release)
			}
		}
	}
	return releases
}

// installedSince keeps a retry from removing a release that was installed again after the first job.
func installedSince(r *manager.Reader, release *manager.Release) bool {
	wasThere := func(record *snapshot.Object) bool { return slices.Contains(r.Request.GetRecordUids(), record.UID) }
	return r.Request.GetPinned() && !slices.ContainsFunc(release.Records, wasThere)
}
