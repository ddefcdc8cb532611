package helm

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v4/pkg/release/common"
	helmv1 "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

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
		var records []*snapshot.Object
		for status := range strings.FieldsSeq(history) {
			records = append(records, &snapshot.Object{Labels: map[string]string{"status": status}})
		}
		require.Len(t, liveRevisions(records), want, history)
		records[0].Labels["status"] = "uninstalling"
		require.Len(t, liveRevisions(records), want, "once uninstalling: "+history)
	}
}

func helmRecordOf(data []byte) *snapshot.Object {
	return &snapshot.Object{
		Type:   &snapshot.Type{GroupKind: snapshot.Secret},
		Name:   "sh.helm.release.v1.web.v1",
		Labels: map[string]string{"name": "web"},
		Body:   &corev1.Secret{Data: map[string][]byte{"release": data}},
	}
}

func plainHelmRecord(text string) *snapshot.Object {
	return helmRecordOf(base64.StdEncoding.AppendEncode(nil, []byte(text)))
}

const validRecord = `{"name": "web", "namespace": "shop", "version": 1,
"info": {"status": "deployed", "deleted": ""}, "config": {"replicas": 3},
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

func markedRelease(t *testing.T, record *snapshot.Object) *helmv1.Release {
	patch, err := Tool{}.Mark(record, manager.Progress{Ran: manager.PreDelete})
	require.NoError(t, err)
	data, _ := patch["data"].(snapshot.Patch)
	encoded, _ := data["release"].([]byte)
	marked, err := decodeRecord(helmRecordOf(encoded))
	require.NoError(t, err)
	return marked
}

func TestMarkingAReleaseKeepsItsValues(t *testing.T) {
	marked := markedRelease(t, plainHelmRecord(validRecord))

	require.Equal(t, common.StatusUninstalling, marked.Info.Status)
	require.EqualValues(t, 3, marked.Config["replicas"])
	require.True(t, hasSucceeded(marked, marked.Hooks[0], manager.PreDelete))
}

func FuzzHelmRecord(f *testing.F) {
	f.Add(validRecord)
	catalog := snapshot.NewCatalog(nil, nil)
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
		all, _ := hooksOf(catalog, stored.Release, manager.PreDelete)
		for _, hook := range all {
			if body, err := hook.Body("run"); err == nil {
				require.Contains(t, fmt.Sprint(body), manager.HookRunKey)
			}
		}
		require.Equal(t, stored.Manifest, markedRelease(t, plainHelmRecord(text)).Manifest)
	})
}
