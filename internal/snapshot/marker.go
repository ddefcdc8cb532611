package snapshot

import (
	"slices"
	"strconv"
	"strings"
)

// Annotations that teardown reads or writes by name.
const (
	KeepKey        = "teardown.dev/keep"
	UIDKey         = "teardown.dev/uid"
	HelmPolicyKey  = "helm.sh/resource-policy"
	ArgoOptionsKey = "argocd.argoproj.io/sync-options"
	ArgoWaveKey    = "argocd.argoproj.io/sync-wave"
	DependsOnKey   = "config.kubernetes.io/depends-on"
	KappGroupKey   = "kapp.k14s.io/change-group"
	KappRuleKey    = "kapp.k14s.io/change-rule"
	// BoundKey appears on a claim once it has a volume.
	BoundKey = "pv.kubernetes.io/bind-completed"
)

// Marker is a label or annotation that asks for an object to be kept.
type Marker struct{ Key, Value string }

func (m Marker) String() string { return m.Key + "=" + m.Value }

// markers lists every tool's. Values are compared trimmed and in any case,
// which is laxer than most of the tools: doubt is resolved toward keeping.
var markers = []struct {
	key   string
	label bool
	keeps func(value string) bool
}{
	{KeepKey, true, func(v string) bool { return v != "false" && v != "no" && v != "0" }},
	{HelmPolicyKey, false, equals("keep")},
	// kapp deletes nothing that has a strategy it does not know.
	{"kapp.k14s.io/delete-strategy", false, func(v string) bool { return v != "" }},
	{"cli-utils.sigs.k8s.io/on-remove", false, equals("keep")},
	{"client.lifecycle.config.k8s.io/deletion", false, equals("detach")},
	{"kustomize.toolkit.fluxcd.io/prune", true, equals("disabled")},
	{"kustomize.toolkit.fluxcd.io/reconcile", true, equals("disabled")},
	{"kustomize.toolkit.fluxcd.io/ssa", true, equals("ignore")},
	{ArgoOptionsKey, false, func(v string) bool { d := ArgoDelete(v); return d == "false" || d == "confirm" }},
	{"resources.gardener.cloud/keep-object", false, isTrue},
	{"namespace.gardener.cloud/keep-after-project-deletion", false, isTrue},
	{"fluxcd.controlplane.io/prune", true, equals("disabled")},
	{"action.timoni.sh/prune", true, equals("disabled")},
	{"kluctl.io/skip-delete", false, isTrue},
	{"werf.io/resource-policy", false, listsAny("keep", "skip-delete")},
	{"objectset.rio.cattle.io/prune", true, equals("false")},
	{"directives.qbec.io/delete-policy", false, equals("never")},
	{"kots.io/keep", false, isTrue},
	{"dev.okteto.com/policy", false, equals("keep")},
	{"apps.open-cluster-management.io/do-not-delete", false, isTrue},
	// Its presence counts, and its value is usually empty.
	{"addon.open-cluster-management.io/deletion-orphan", false, func(string) bool { return true }},
}

func equals(want string) func(string) bool { return func(v string) bool { return v == want } }

func isTrue(value string) bool {
	parsed, err := strconv.ParseBool(value)
	return err == nil && parsed
}

// listsAny matches a comma-separated list that holds one of some words.
func listsAny(words ...string) func(string) bool {
	return func(list string) bool {
		for item := range strings.SplitSeq(list, ",") {
			if slices.Contains(words, strings.TrimSpace(item)) {
				return true
			}
		}
		return false
	}
}

// ArgoDelete returns the value of the first Delete= in a list of sync options.
func ArgoDelete(options string) string {
	for option := range strings.SplitSeq(strings.ToLower(options), ",") {
		if value, ok := strings.CutPrefix(strings.TrimSpace(option), "delete="); ok {
			return value
		}
	}
	return ""
}

// Markers returns the keep markers among labels and annotations.
func Markers(labels, annotations map[string]string) []Marker {
	var found []Marker
	for _, m := range markers {
		if len(annotations) == 0 && !m.label {
			continue
		}
		if value, ok := annotations[m.key]; ok && m.keeps(strings.ToLower(strings.TrimSpace(value))) {
			found = append(found, Marker{m.key, value})
		} else if value, ok := labels[m.key]; ok && m.label && m.keeps(strings.ToLower(strings.TrimSpace(value))) {
			found = append(found, Marker{m.key, value})
		}
	}
	return found
}

// Markers returns the keep markers on the live object.
func (o *Object) Markers() []Marker { return Markers(o.Labels, o.Annotations) }

// Hints picks, from a manifest's metadata, what bears on deletion: keep markers
// and ordering annotations. Nothing else of a manifest is stored.
func Hints(labels, annotations map[string]string) map[string]string {
	var hints map[string]string
	add := func(key, value string) {
		if hints == nil {
			hints = map[string]string{}
		}
		hints[key] = value
	}
	for _, m := range Markers(labels, annotations) {
		add(m.Key, m.Value)
	}
	for key, value := range annotations {
		if key == DependsOnKey || key == ArgoWaveKey || strings.HasPrefix(key, KappGroupKey) || strings.HasPrefix(key, KappRuleKey) {
			add(key, value)
		}
	}
	return hints
}
