package helm

import (
	"cmp"
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/release/common"
	helmv1 "helm.sh/helm/v4/pkg/release/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// hook is a delete hook, with what its record says of it.
type hook struct {
	manager.Hook
	// succeeded is true if the hook has already succeeded in the uninstall that is under way.
	succeeded bool
}

// Hooks implements manager.Installer.
func (Tool) Hooks(catalog *snapshot.Catalog, record *snapshot.Object, events ...manager.Event) ([]manager.Hook, error) {
	release, err := decodeRecord(record)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", record, err)
	}
	if release.Info.Status == common.StatusUninstalled {
		return nil, nil
	}
	var all []manager.Hook
	for _, event := range events {
		found, err := hooksOf(catalog, release, event)
		if err != nil {
			return nil, err
		}
		for _, h := range found {
			all = append(all, h.Hook)
		}
	}
	return all, nil
}

// hooksOf returns an event's hooks, in the order that Helm runs them.
func hooksOf(catalog *snapshot.Catalog, release *helmv1.Release, event manager.Event) ([]hook, error) {
	sources := slices.DeleteFunc(slices.Clone(release.Hooks), func(source *helmv1.Hook) bool {
		return !slices.Contains(source.Events, helmv1.HookEvent(event))
	})
	slices.SortStableFunc(sources, func(a, b *helmv1.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name))
	})
	var all []hook
	for _, source := range sources {
		reference, err := referenceOf(catalog, source, release.Namespace)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Path, err)
		}
		h := describe(source, reference)
		h.Why = fmt.Sprintf("%s hook of %s, weight %d", event, spec.HelmName(release.Namespace, release.Name), source.Weight)
		all = append(all, hook{Hook: h, succeeded: hasSucceeded(release, source, event)})
	}
	return all, nil
}

func referenceOf(catalog *snapshot.Catalog, source *helmv1.Hook, namespace string) (*v1.Reference, error) {
	documents, err := spec.ParseManifest(source.Manifest)
	if err != nil {
		return nil, err
	}
	if len(documents) != 1 {
		return nil, fmt.Errorf("it holds %s", snapshot.Count(len(documents), "object"))
	}
	return documents[0].Reference(catalog, namespace)
}

func describe(source *helmv1.Hook, reference *v1.Reference) manager.Hook {
	kind := snapshot.RefOf(reference).Kind
	policies := source.DeletePolicies
	switch {
	case kind == snapshot.CRD:
		// Helm never deletes one for a policy.
		policies = nil
	case len(policies) == 0:
		policies = []helmv1.HookDeletePolicy{helmv1.HookBeforeHookCreation}
	}
	var job batchv1.Job
	isJob := kind == snapshot.Job && yaml.Unmarshal([]byte(source.Manifest), &job) == nil
	return manager.Hook{
		Reference:       reference,
		Runs:            kind == snapshot.Job || kind == snapshot.Pod,
		Ephemeral:       isJob && job.Spec.TTLSecondsAfterFinished != nil,
		DeleteBefore:    slices.Contains(policies, helmv1.HookBeforeHookCreation),
		DeleteOnSuccess: slices.Contains(policies, helmv1.HookSucceeded),
		DeleteOnFailure: slices.Contains(policies, helmv1.HookFailed),
		Body:            func(run string) (snapshot.Patch, error) { return bodyOf(source, reference, run) },
	}
}

// bodyOf returns a hook's object. Its errors quote nothing, since a hook holds values.
func bodyOf(source *helmv1.Hook, reference *v1.Reference, run string) (snapshot.Patch, error) {
	var body unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(source.Manifest), &body.Object); err != nil {
		return nil, fmt.Errorf("%s is not valid YAML", source.Path)
	}
	body.SetAPIVersion(reference.GetApiVersion())
	body.SetNamespace(reference.GetNamespace())
	if err := unstructured.SetNestedField(body.Object, run, "metadata", "annotations", manager.HookRunKey); err != nil {
		return nil, fmt.Errorf("%s has no annotations", source.Path)
	}
	return body.Object, nil
}

// hasSucceeded reports whether a record says that a hook succeeded in the uninstall that is under way.
func hasSucceeded(release *helmv1.Release, source *helmv1.Hook, event manager.Event) bool {
	// Helm records only a hook's last run. For a hook of both events, that may be the pre-delete run.
	if event == manager.PostDelete && slices.Contains(source.Events, helmv1.HookPreDelete) {
		return false
	}
	last := source.LastRun
	succeededSince := last.Phase == helmv1.HookPhaseSucceeded && !last.StartedAt.Before(release.Info.Deleted)
	return beingUninstalled(release.Info) && succeededSince
}

// stillToRun drops the hooks of one event that an unfinished uninstall got through.
func stillToRun(request *storev1.Request, hooks []hook) []manager.Hook {
	var left []manager.Hook
	var unfinished bool
	for _, h := range hooks {
		ran := h.succeeded || slices.ContainsFunc(request.GetEntries(), func(e *storev1.Entry) bool {
			return manager.IsRanHook(e) && e.GetWhy() == h.Why && snapshot.RefOf(e.GetObject()) == snapshot.RefOf(h.Reference)
		})
		unfinished = unfinished || !ran
		// An account or a ConfigMap is made again, since a later hook may need it.
		if !ran || !h.Runs {
			left = append(left, h.Hook)
		}
	}
	if !unfinished {
		return nil
	}
	return left
}
