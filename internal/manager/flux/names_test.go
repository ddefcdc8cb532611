package flux

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/snapshot"
)

func TestInventoryIDs(t *testing.T) {
	for id, want := range map[string]string{
		"shop_web_apps_Deployment": "Deployment.apps shop web",
		"_shop__Namespace":         "Namespace  shop",
		"_system__reader_rbac.authorization.k8s.io_ClusterRole": "ClusterRole.rbac.authorization.k8s.io  system:reader",
		"shop_a_b_rbac.authorization.k8s.io_Role":               "Role.rbac.authorization.k8s.io shop a_b",
		"shop_web_extensions_Ingress":                           "Ingress.networking.k8s.io shop web",
		"shop_web_Deployment":                                   "",
		"shop__apps_Deployment":                                 "",
		"shop_web_apps_":                                        "",
		"shop_.._apps_Deployment":                               "",
		"../x_web_apps_Deployment":                              "",
		"shop_web_apps/v1_Deployment":                           "",
	} {
		var got string
		if reference, ok := parseInventoryID(id, "v1"); ok {
			got = snapshot.RefOf(reference).Kind.String() + " " + reference.GetNamespace() + " " + reference.GetName()
		}
		require.Equal(t, want, got, id)
	}
}

func FuzzInventoryID(f *testing.F) {
	f.Add("shop_web_apps_Deployment", "v1")
	f.Add("_a__b_rbac.authorization.k8s.io_ClusterRole", "")
	f.Fuzz(func(t *testing.T, id, version string) {
		if reference, ok := parseInventoryID(id, version); ok {
			require.NotEmpty(t, reference.GetName())
			require.NotContains(t, reference.GetNamespace()+reference.GetName(), "/")
			require.True(t, strings.HasSuffix(id, "_"+snapshot.RefOf(reference).Kind.Kind))
		}
	})
}

func TestReleaseNames(t *testing.T) {
	const renamed = `{"spec": {"releaseName": "next"}, ` +
		`"status": {"history": [{"name": "new", "version": 2}, {"name": "old", "version": 1}]}}`
	longest := strings.Repeat("a", 53)
	tooLong := strings.Repeat("a", 54)
	for text, want := range map[string]string{
		`{}`:                                    "web",
		`{"spec": {"targetNamespace": "shop"}}`: "shop-web",
		`{"spec": {"targetNamespace": "shop", "releaseName": "chosen"}}`: "chosen",
		renamed: "new",
		`{"spec": {"releaseName": "` + longest + `"}}`: longest,
		`{"spec": {"releaseName": "` + tooLong + `"}}`: strings.Repeat("a", 40) + "-a3f01b693925",
	} {
		var release body
		require.NoError(t, json.Unmarshal([]byte(text), &release))
		require.Equal(t, want, releaseName("web", &release))
	}
}
