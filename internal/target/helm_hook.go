package target

import (
	"cmp"
	"fmt"
	"slices"

	helmv1 "helm.sh/helm/v4/pkg/release/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

// HookRunKey marks a hook's object with the run that made it, so that a job
// which restarts finds its own hook instead of running it again.
const HookRunKey = "teardown.dev/hook-run"

// Hook is one of a Helm release's delete hooks.
type Hook struct {
	Reference *v1.Reference
	// Why is "pre-delete hook, weight 5".
	Why string

	event  helmv1.HookEvent
	source *helmv1.Hook
}

// Hooks reads an event's hooks from a record. Their bodies are never stored.
func Hooks(catalog *object.Catalog, record *object.Object, event helmv1.HookEvent) ([]Hook, error) {
	release, err := decodeRecord(record)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", record, err)
	}
	return hooks(catalog, release, event)
}

func hooks(catalog *object.Catalog, release *helmv1.Release, event helmv1.HookEvent) ([]Hook, error) {
	var all []Hook
	for _, source := range release.Hooks {
		if !slices.Contains(source.Events, event) {
			continue
		}
		documents, err := parseManifest(source.Manifest)
		if err == nil && len(documents) != 1 {
			err = fmt.Errorf("it holds %s", object.Count(len(documents), "object"))
		}
		var reference *v1.Reference
		if err == nil {
			reference, err = documents[0].reference(catalog, release.Namespace)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Path, err)
		}
		all = append(all, Hook{reference, fmt.Sprintf("%s hook of %s, weight %d", event, helmName(release.Namespace, release.Name), source.Weight), event, source})
	}
	slices.SortStableFunc(all, func(a, b Hook) int {
		return cmp.Or(cmp.Compare(a.source.Weight, b.source.Weight), cmp.Compare(a.source.Name, b.source.Name))
	})
	return all, nil
}

// RanHook is how a retry is told that a hook has succeeded.
func RanHook(hook *v1.Resource) *storev1.Entry {
	return &storev1.Entry{
		Object: &v1.Reference{ApiVersion: hook.GetApiVersion(), Kind: hook.GetKind(), Namespace: hook.GetNamespace(), Name: hook.GetName()},
		Origin: storev1.Entry_REMEMBERED, Why: hook.GetWhy(), Hints: map[string]string{HookRunKey: "succeeded"},
	}
}

// IsRanHook reports whether RanHook made an entry.
func IsRanHook(entry *storev1.Entry) bool { return entry.GetHints()[HookRunKey] != "" }

// stillToRun drops the hooks of one event that an unfinished uninstall got through.
func (g *gatherer) stillToRun(release *helmv1.Release, hooks []Hook) []Hook {
	ran := func(h Hook) bool {
		return h.recorded(release) || slices.ContainsFunc(g.request.GetEntries(), func(e *storev1.Entry) bool {
			return IsRanHook(e) && e.GetWhy() == h.Why && object.RefOf(e.GetObject()) == object.RefOf(h.Reference)
		})
	}
	if !slices.ContainsFunc(hooks, func(h Hook) bool { return !ran(h) }) {
		return nil
	}
	// An account or a ConfigMap is made again, since a later hook may need it.
	return slices.DeleteFunc(hooks, func(h Hook) bool { return h.Runs() && ran(h) })
}

// recorded reports whether a record says that a hook succeeded in the uninstall that is under way.
func (h Hook) recorded(release *helmv1.Release) bool {
	// A hook has one last run, which says nothing of the second of its events.
	if h.event == helmv1.HookPostDelete && slices.Contains(h.source.Events, helmv1.HookPreDelete) {
		return false
	}
	last := h.source.LastRun
	return beingUninstalled(release.Info) && last.Phase == helmv1.HookPhaseSucceeded && !last.StartedAt.Before(release.Info.Deleted)
}

// Runs reports whether a hook is work to wait for, and not just an object to create.
func (h Hook) Runs() bool {
	kind := object.RefOf(h.Reference).Kind
	return kind == object.Job || kind == object.Pod
}

// Deletes reports whether a delete policy applies. None ever does to a CRD.
func (h Hook) Deletes(policy helmv1.HookDeletePolicy) bool {
	policies := h.source.DeletePolicies
	if len(policies) == 0 {
		policies = []helmv1.HookDeletePolicy{helmv1.HookBeforeHookCreation}
	}
	return slices.Contains(policies, policy) && object.RefOf(h.Reference).Kind != object.CRD
}

// Ephemeral reports whether a hook is a Job that Kubernetes removes once it has finished.
func (h Hook) Ephemeral() bool {
	var job batchv1.Job
	return object.RefOf(h.Reference).Kind == object.Job && yaml.Unmarshal([]byte(h.source.Manifest), &job) == nil && job.Spec.TTLSecondsAfterFinished != nil
}

// Body returns the object to create, marked with a run.
func (h Hook) Body(run string) ([]byte, error) {
	var body unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(h.source.Manifest), &body.Object); err != nil {
		return nil, fmt.Errorf("%s is not valid YAML", h.source.Path)
	}
	body.SetAPIVersion(h.Reference.GetApiVersion())
	body.SetNamespace(h.Reference.GetNamespace())
	if err := unstructured.SetNestedField(body.Object, run, "metadata", "annotations", HookRunKey); err != nil {
		return nil, fmt.Errorf("%s has no annotations", h.source.Path)
	}
	return body.MarshalJSON()
}
