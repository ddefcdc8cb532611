package argocd

import (
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/snapshot"
)

func trackedConfigMap(namespace, id string) *snapshot.Object {
	return &snapshot.Object{
		Type:        &snapshot.Type{GroupKind: snapshot.ConfigMap},
		Namespace:   namespace,
		Name:        "a",
		Annotations: map[string]string{trackingKey: id},
	}
}

func TestTrackingIDs(t *testing.T) {
	for _, c := range []struct {
		namespace, id, app string
		own                bool
	}{
		{"shop", "web:/ConfigMap:shop/a", "web", true},
		{"shop", "team_web:/ConfigMap:shop/a", "team_web", true},
		{"", "web:/ConfigMap:destination/a", "web", true},
		{"shop", "web:/ConfigMap:other/a", "web", false},
		{"shop", "web:/ConfigMap:shop/b", "web", false},
		{"shop", "web:apps/Deployment:shop/a", "web", false},
		{"shop", "web", "", false},
	} {
		app, own := trackedBy(trackedConfigMap(c.namespace, c.id))
		require.Equal(t, []any{c.app, c.own}, []any{app, own}, c.id)
	}
}

func FuzzTrackingID(f *testing.F) {
	f.Add("web:/ConfigMap:shop/a")
	f.Fuzz(func(t *testing.T, id string) {
		app, own := trackedBy(trackedConfigMap("shop", id))
		require.Equal(t, id == app+":/ConfigMap:shop/a", own)
	})
}
