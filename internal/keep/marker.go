package keep

import (
	"slices"
	"strconv"
	"strings"

	"teardown.dev/teardown/internal/snapshot"
)

// The markers that other packages read or write by name.
const (
	Key            = "teardown.dev/keep"
	HelmPolicyKey  = "helm.sh/resource-policy"
	ArgoOptionsKey = "argocd.argoproj.io/sync-options"
)

// Marker is a label or annotation that asks for an object to be kept.
type Marker struct{ Key, Value string }

func (m Marker) String() string { return m.Key + "=" + m.Value }

// place is where a tool looks for its marker.
type place int

const (
	annotation place = iota
	labelOrAnnotation
)

// markers has a row for each tool's marker. To add one, add its row, and list it in docs/targets.md.
// An object's value is trimmed and put in lower case first, so write a row's value in lower case.
// That is laxer than most of the tools: in doubt, keep.
var markers = []struct {
	key   string
	place place
	keeps func(value string) bool
}{
	{Key, labelOrAnnotation, func(v string) bool { return v != "false" && v != "no" && v != "0" }},
	{HelmPolicyKey, annotation, equals("keep")},
	// kapp deletes nothing that has a strategy it does not know.
	{"kapp.k14s.io/delete-strategy", annotation, func(v string) bool { return v != "" }},
	{"cli-utils.sigs.k8s.io/on-remove", annotation, equals("keep")},
	{"client.lifecycle.config.k8s.io/deletion", annotation, equals("detach")},
	{"kustomize.toolkit.fluxcd.io/prune", labelOrAnnotation, equals("disabled")},
	{"kustomize.toolkit.fluxcd.io/reconcile", labelOrAnnotation, equals("disabled")},
	{"kustomize.toolkit.fluxcd.io/ssa", labelOrAnnotation, equals("ignore")},
	{ArgoOptionsKey, annotation, func(v string) bool { d := ArgoDelete(v); return d == "false" || d == "confirm" }},
	{"resources.gardener.cloud/keep-object", annotation, isTrue},
	{"namespace.gardener.cloud/keep-after-project-deletion", annotation, isTrue},
	{"fluxcd.controlplane.io/prune", labelOrAnnotation, equals("disabled")},
	{"action.timoni.sh/prune", labelOrAnnotation, equals("disabled")},
	{"kluctl.io/skip-delete", annotation, isTrue},
	{"werf.io/resource-policy", annotation, listsAny("keep", "skip-delete")},
	{"objectset.rio.cattle.io/prune", labelOrAnnotation, equals("false")},
	{"directives.qbec.io/delete-policy", annotation, equals("never")},
	{"kots.io/keep", annotation, isTrue},
	{"dev.okteto.com/policy", annotation, equals("keep")},
	{"apps.open-cluster-management.io/do-not-delete", annotation, isTrue},
	// Its presence counts, and its value is usually empty.
	{"addon.open-cluster-management.io/deletion-orphan", annotation, func(string) bool { return true }},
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
	for _, row := range markers {
		keeps := func(tags map[string]string) bool {
			value, set := tags[row.key]
			return set && row.keeps(strings.ToLower(strings.TrimSpace(value)))
		}
		switch {
		case keeps(annotations):
			found = append(found, Marker{row.key, annotations[row.key]})
		case row.place == labelOrAnnotation && keeps(labels):
			found = append(found, Marker{row.key, labels[row.key]})
		}
	}
	return found
}

// MarkersOf returns the keep markers on a live object.
func MarkersOf(o *snapshot.Object) []Marker { return Markers(o.Labels, o.Annotations) }

// CopiesMarkers reports whether Kubernetes copies a parent's labels or annotations to an object.
// A marker that the job overrides on the parent then does not keep the copy either.
func CopiesMarkers(o *snapshot.Object) bool {
	_, followsService := snapshot.ServiceOf(o)
	return followsService || o.Is(snapshot.ReplicaSet, snapshot.ControllerRevision, snapshot.EndpointSlice)
}
