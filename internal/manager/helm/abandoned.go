package helm

import (
	"slices"

	"helm.sh/helm/v4/pkg/release/common"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Abandoned implements manager.Installer.
func (Tool) Abandoned(s *snapshot.Snapshot) func(*snapshot.Object) string {
	f := &finder{Snapshot: s, installed: map[string]map[string]bool{}}
	return func(o *snapshot.Object) string {
		name := o.Annotations[nameKey]
		namespace := o.Annotations[namespaceKey]
		// Helm adds these annotations when it installs. `helm template` does not.
		if name != "" && namespace != "" && o.Labels[managedByKey] == "Helm" && f.isGone(namespace, name) {
			return "its Helm release, " + namespace + "/" + name + ", is gone"
		}
		return f.abandonedHook(o)
	}
}

type finder struct {
	*snapshot.Snapshot
	// installed holds, by namespace, the releases that exist, or nil if that is unknown.
	installed map[string]map[string]bool
}

// abandonedHook finds a hook's object. Helm does not say whose it is, so that goes
// by the chart's own label, and only where nothing else of that instance remains:
// a chart that was applied without Helm has the same label, and no release.
func (f *finder) abandonedHook(o *snapshot.Object) string {
	const instance = "app.kubernetes.io/instance"
	name := o.Labels[instance]
	if o.Annotations[HookKey] == "" || name == "" || o.Namespace == "" {
		return ""
	}
	if !f.isGone(o.Namespace, name) || len(f.Unlisted(o.Namespace)) > 0 {
		return ""
	}
	remains := slices.ContainsFunc(f.Contents(o.Namespace), func(other *snapshot.Object) bool {
		isHook := other.Annotations[HookKey] != ""
		return other.Labels[instance] == name && !isHook && !other.Derived() && !other.Is(snapshot.Claim)
	})
	if remains {
		return ""
	}
	return "a hook of the Helm release " + o.Namespace + "/" + name + ", which is gone"
}

func (f *finder) isGone(namespace, name string) bool {
	installed, known := f.installed[namespace]
	if !known {
		installed = f.listInstalled(namespace)
		f.installed[namespace] = installed
	}
	return installed != nil && !installed[name]
}

func (f *finder) listInstalled(namespace string) map[string]bool {
	if spec.CheckNamespace(namespace) != nil {
		return nil
	}
	installed := map[string]bool{}
	for _, kind := range []schema.GroupKind{snapshot.Secret, snapshot.ConfigMap} {
		all, err := f.List(kind, namespace)
		if err != nil {
			return nil
		}
		for _, o := range all {
			if (Tool{}).IsRecord(o) && common.Status(o.Labels["status"]) != common.StatusUninstalled {
				installed[o.Labels["name"]] = true
			}
		}
	}
	return installed
}
