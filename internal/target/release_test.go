package target

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v4/pkg/release/common"
	helmv1 "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"

	"teardown.dev/teardown/internal/object"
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
			got = object.RefOf(reference).Kind.String() + " " + reference.GetNamespace() + " " + reference.GetName()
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
			require.True(t, strings.HasSuffix(id, "_"+object.RefOf(reference).Kind.Kind))
		}
	})
}

func TestFluxReleaseNames(t *testing.T) {
	for body, want := range map[string]string{
		`{}`:                                    "web",
		`{"spec": {"targetNamespace": "shop"}}`: "shop-web",
		`{"spec": {"targetNamespace": "shop", "releaseName": "chosen"}}`:                                                           "chosen",
		`{"spec": {"releaseName": "next"}, "status": {"history": [{"name": "new", "version": 2}, {"name": "old", "version": 1}]}}`: "new",
		`{"spec": {"releaseName": "` + strings.Repeat("a", 53) + `"}}`:                                                             strings.Repeat("a", 53),
		`{"spec": {"releaseName": "` + strings.Repeat("a", 54) + `"}}`:                                                             strings.Repeat("a", 40) + "-a3f01b693925",
	} {
		var release fluxObject
		require.NoError(t, json.Unmarshal([]byte(body), &release))
		require.Equal(t, want, fluxReleaseName("web", &release))
	}
}

func trackedConfigMap(namespace, id string) *object.Object {
	return &object.Object{Type: &object.Type{GroupKind: object.ConfigMap}, Namespace: namespace, Name: "a", Annotations: map[string]string{object.ArgoTrackerKey: id}}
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

func TestLiveRevisions(t *testing.T) {
	for history, want := range map[string]int{
		"deployed superseded":                1,
		"deployed failed superseded":         1,
		"failed failed deployed superseded":  3,
		"pending-upgrade deployed":           2,
		"failed failed":                      2,
		"failed superseded":                  1,
		"failed uninstalled superseded":      1,
		"deployed uninstalled failed failed": 1,
	} {
		var records []*object.Object
		for status := range strings.FieldsSeq(history) {
			records = append(records, &object.Object{Labels: map[string]string{"status": status}})
		}
		require.Len(t, liveRevisions(records), want, history)
		records[0].Labels["status"] = "uninstalling"
		require.Len(t, liveRevisions(records), want, "once uninstalling: "+history)
	}
}

func helmRecordOf(data []byte) *object.Object {
	return &object.Object{
		Type: &object.Type{GroupKind: object.Secret}, Name: "sh.helm.release.v1.web.v1", Labels: map[string]string{"name": "web"},
		Body: &corev1.Secret{Data: map[string][]byte{"release": data}},
	}
}

func plainHelmRecord(text string) *object.Object {
	return helmRecordOf(base64.StdEncoding.AppendEncode(nil, []byte(text)))
}

const soundRecord = `{"name": "web", "namespace": "shop", "version": 1, "info": {"status": "deployed", "deleted": ""}, "config": {"replicas": 3},
"chart": {"files": [{"name": "crds/a.yaml"}]}, "manifest": "{apiVersion: v1, kind: Secret, metadata: {name: a}}",
"hooks": [{"name": "h", "events": ["pre-delete"], "manifest": "{apiVersion: v1, kind: Pod, metadata: {name: h}}"}]}`

func TestCorruptHelmRecords(t *testing.T) {
	for _, text := range []string{
		"", "x", "null", "[]", "\x1f\x8b\x08 not gzip", `{"name": "web"}`, `{"name": "other", "info": {}}`,
		`{"name": "web", "info": {}, "hooks": [null]}`, `{"name": "web", "info": {}, "chart": {"files": [null]}}`,
	} {
		_, err := decodeRecord(plainHelmRecord(text))
		require.EqualError(t, err, "it is corrupt", text)
	}
	_, err := decodeRecord(helmRecordOf([]byte("not base64")))
	require.EqualError(t, err, "it is corrupt")
}

func markedRelease(t *testing.T, record *object.Object) *helmv1.Release {
	patch, err := MarkRelease(record, Progress{Ran: helmv1.HookPreDelete})
	require.NoError(t, err)
	data, _ := patch["data"].(object.Patch)
	encoded, _ := data["release"].([]byte)
	marked, err := decodeRecord(helmRecordOf(encoded))
	require.NoError(t, err)
	return marked
}

func TestMarkingAReleaseKeepsItsValues(t *testing.T) {
	marked := markedRelease(t, plainHelmRecord(soundRecord))

	require.Equal(t, common.StatusUninstalling, marked.Info.Status)
	require.EqualValues(t, 3, marked.Config["replicas"])
	require.True(t, Hook{event: helmv1.HookPreDelete, source: marked.Hooks[0]}.recorded(marked))
}

func FuzzHelmRecord(f *testing.F) {
	f.Add(soundRecord)
	catalog := object.NewCatalog(nil, nil)
	f.Fuzz(func(t *testing.T, text string) {
		stored, err := unpack(plainHelmRecord(text))
		if err != nil {
			// The record holds values, so no error may quote it.
			require.Contains(t, []string{"it is corrupt", "it unpacks to more than 64 MiB"}, err.Error())
			return
		}
		if stored.Chart != nil {
			stored.Chart.CRDObjects()
		}
		all, _ := hooks(catalog, stored.Release, helmv1.HookPreDelete)
		for _, hook := range all {
			if body, err := hook.Body("run"); err == nil {
				require.Contains(t, string(body), HookRunKey)
			}
		}
		require.Equal(t, stored.Manifest, markedRelease(t, plainHelmRecord(text)).Manifest)
	})
}
