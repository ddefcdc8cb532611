package spec

import (
	"strings"

	"teardown.dev/teardown/internal/keep"
)

// The annotations of a manifest that bear on its deletion, apart from keep markers.
const (
	// UIDKey pins a manifest's object to a UID.
	UIDKey       = "teardown.dev/uid"
	ArgoWaveKey  = "argocd.argoproj.io/sync-wave"
	DependsOnKey = "config.kubernetes.io/depends-on"
	KappGroupKey = "kapp.k14s.io/change-group"
	KappRuleKey  = "kapp.k14s.io/change-rule"
)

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
	for _, m := range keep.Markers(labels, annotations) {
		add(m.Key, m.Value)
	}
	for key, value := range annotations {
		isKappOrdering := strings.HasPrefix(key, KappGroupKey) || strings.HasPrefix(key, KappRuleKey)
		if key == DependsOnKey || key == ArgoWaveKey || isKappOrdering {
			add(key, value)
		}
	}
	return hints
}
