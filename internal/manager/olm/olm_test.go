package olm

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/manager/managertest"
)

func TestRead(t *testing.T) {
	const (
		subscription = "Subscription widgets | | status: {installedCSV: v1, currentCSV: v2}"
		csv          = "ClusterServiceVersion v1 | | spec: {customresourcedefinitions: {owned: [{name: widgets.acme.io}]}}"
		copied       = "ClusterServiceVersion v1 | labels: {olm.copiedFrom: operators}"
		owner        = "labels: {olm.owner: v1, olm.owner.kind: ClusterServiceVersion, olm.owner.namespace: "
	)
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"a Subscription": {Objects: []string{subscription, csv}, Want: "first; beyond native v1; lacks v2"},
		"with --prune": {
			Objects: []string{subscription, csv},
			Spec:    "prune: true",
			Want:    "first; deletes v1; lacks v2",
		},
		"with --prune=false": {
			Objects: []string{subscription, csv},
			Spec:    "prune: false",
			Want:    "first; keeps v1; lacks v2",
		},
		"whose CSV is a copy": {
			Objects: []string{subscription, copied},
			Want:    "first; lacks v2; leaves v1; warns NOT_A_MEMBER",
		},
		"a copy": {Objects: []string{copied}, Want: "nothing"},
		"a CSV": {
			Objects: []string{
				csv,
				"ClusterRole own | " + owner + "shop}",
				"ClusterRole other | " + owner + "other}",
				"CustomResourceDefinition widgets.acme.io",
			},
			Want: "first; deletes own; leaves widgets.acme.io",
		},
	})
}

func TestCopyOf(t *testing.T) {
	for metadata, want := range map[string]string{
		"labels: {olm.copiedFrom: operators}":             "operators",
		"annotations: {olm.operatorNamespace: operators}": "operators",
		"annotations: {olm.operatorNamespace: shop}":      "",
		"": "",
	} {
		original, isCopy := Tool{}.CopyOf(managertest.New(t, "ClusterServiceVersion v1 | "+metadata).First())
		require.Equal(t, want != "", isCopy, metadata)
		require.Equal(t, cmp.Or(want, "shop"), original.Namespace, metadata)
	}
}
