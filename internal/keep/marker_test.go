package keep_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/spec"
)

func TestMarkers(t *testing.T) {
	for _, c := range []struct {
		key, value          string
		asAnnotation, label bool
	}{
		{keep.Key, "true", true, true},
		{keep.Key, "yes", true, true},
		{keep.Key, "False", false, false},
		{keep.HelmPolicyKey, " KEEP\n", true, false},
		{keep.HelmPolicyKey, "delete", false, false},
		{"kapp.k14s.io/delete-strategy", "", false, false},
		{"kapp.k14s.io/delete-strategy", "orphn", true, false},
		{"kustomize.toolkit.fluxcd.io/prune", "Disabled", true, true},
		{"kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent", false, false},
		{keep.ArgoOptionsKey, "Prune=false, Delete=false", true, false},
		{keep.ArgoOptionsKey, "Delete=true,Delete=false", false, false},
		{"resources.gardener.cloud/keep-object", "T", true, false},
		{"namespace.gardener.cloud/keep-after-project-deletion", "true", true, false},
		{"fluxcd.controlplane.io/prune", "Disabled", true, true},
		{"fluxcd.controlplane.io/reconcile", "disabled", false, false},
		{"action.timoni.sh/prune", "disabled", true, true},
		{"kluctl.io/skip-delete", "True", true, false},
		{"kluctl.io/skip-delete", "false", false, false},
		{"werf.io/resource-policy", "skip-update, skip-delete", true, false},
		{"werf.io/resource-policy", "skip-update", false, false},
		{"objectset.rio.cattle.io/prune", "false", true, true},
		{"objectset.rio.cattle.io/prune", "true", false, false},
		{"directives.qbec.io/delete-policy", "never", true, false},
		{"kots.io/keep", "true", true, false},
		{"dev.okteto.com/policy", "keep", true, false},
		{"apps.open-cluster-management.io/do-not-delete", "true", true, false},
		{"addon.open-cluster-management.io/deletion-orphan", "", true, false},
	} {
		tags := map[string]string{c.key: c.value}
		require.Equal(t, c.asAnnotation, len(keep.Markers(nil, tags)) == 1, "annotation %v", tags)
		require.Equal(t, c.label, len(keep.Markers(tags, nil)) == 1, "label %v", tags)
		require.Equal(t, c.label, len(keep.Markers(nil, spec.Hints(tags, nil))) == 1, "hint %v", tags)
	}
}
