package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// orphansIn asks over REST, and returns the orphans' kinds and names, and the answer as it came.
func (w *world) orphansIn(namespace string) (names []string, answer string) {
	w.Helper()
	url := "http://" + w.daemon.HTTPAddr() + "/v1/orphans?namespace=" + namespace
	request := must(http.NewRequestWithContext(w.ctx, http.MethodGet, url, nil))(w)
	request.Header.Set("Authorization", "Bearer "+w.cluster.Token)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(w, err)
	body := must(io.ReadAll(response.Body))(w)
	require.NoError(w, response.Body.Close())
	require.Equal(w, http.StatusOK, response.StatusCode, string(body))
	var list struct {
		Items []struct {
			Kind     string
			Metadata struct{ Name string }
		}
	}
	require.NoError(w, json.Unmarshal(body, &list))
	for _, item := range list.Items {
		names = append(names, item.Kind+"/"+item.Metadata.Name)
	}
	return names, string(body)
}

func TestOrphansAppearOnlyOnceTheirReasonIsGone(t *testing.T) {
	w := newWorld(t)
	in := w.installWidgets(testcluster.OperatorOptions{})
	backends := w.apply(pointedAt + setWithClaim)
	w.apply(pointingInto(w.namespace))
	w.awaitSetsClaim()
	claim, volume, err := w.cluster.BoundClaim(w.ctx, w.namespace, "files", corev1.PersistentVolumeReclaimRetain)
	require.NoError(t, err)
	release := w.releaseWithHook("ConfigMap", "hook", configMap("hook"))
	w.apply(configMap("hook", "labels: {app.kubernetes.io/instance: web}", "annotations: {helm.sh/hook: pre-install}"))
	manager := w.apply(testcluster.ManagerCRDs()+bare("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "apps")+
		configMap("synced", "labels: {kustomize.toolkit.fluxcd.io/name: apps, "+
			"kustomize.toolkit.fluxcd.io/namespace: "+w.namespace+"}"),
	).Find("Kustomization", "apps")
	roles := w.apply(bare("rbac.authorization.k8s.io/v1", "Role", "reader") +
		bare("rbac.authorization.k8s.io/v1", "RoleBinding", "reader") +
		"roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}\n" +
		"subjects: [{kind: Group, name: readers}]\n")

	names, empty := w.orphansIn(w.namespace)
	require.Empty(t, names)
	w.run(w.spec("", empty), v1.Job_SUCCEEDED)

	w.beginDeleting(append(backends, in.deployment, claim, release[1], manager, roles[0])...)
	// The collector never acts on an owner whose kind is no longer served.
	unserved := testcluster.Ref{APIVersion: "gone." + w.group + "/v1", Kind: "Gadget", Name: "parent", UID: "no-such-uid"}
	w.apply(configMap("child", ownedBy(unserved)))
	want := []string{
		"ClusterRoleBinding/" + w.namespace, "PersistentVolume/" + volume.Name,
		"ValidatingWebhookConfiguration/" + w.namespace,
		"ConfigMap/child", "ConfigMap/hook", "ConfigMap/synced", "ConfigMap/web",
		"PersistentVolumeClaim/data-db-0", "RoleBinding/reader", "Widget/db",
	}
	var list string
	w.await("the volume to be released", func() bool {
		return must(w.cluster.Get(w.ctx, volume))(t).Object["status"].(map[string]any)["phase"] == "Released"
	})
	w.awaitNoPods(w.namespace)
	names, list = w.orphansIn(w.namespace)
	require.Equal(t, want, names)
	require.Empty(t, w.changes())

	w.release(in.widget)
	w.beginDeleting(release[0])
	namesake := w.apply(configMap("web"))
	job := must(w.client.WaitJob(w.ctx, &v1.WaitJobRequest{Id: w.submit(w.spec("", list)), Timeout: "3m"}))(t)
	require.EqualValues(t, len(want)-1, job.GetCounts().GetDeleted(), job.String())
	w.requireAlive(namesake...)
	names, _ = w.orphansIn(w.namespace)
	require.Empty(t, names)
}

func TestOrphansNeedProof(t *testing.T) {
	w := newWorld(t)
	w.apply(pointedAt + pointingInto(w.namespace))
	w.releaseWithHook("ConfigMap", "hook", configMap("hook"))
	restricted := must(w.cluster.ClusterAccount(w.ctx, w.namespace, "blind",
		testcluster.Rule("", "configmaps", "get,list"),
		testcluster.Rule("rbac.authorization.k8s.io,admissionregistration.k8s.io", "*", "get,list")))(t)

	answer := must(w.client.ListOrphans(w.as(restricted.Token).ctx, &v1.ListOrphansRequest{Namespace: w.namespace}))(t)

	require.Empty(t, answer.GetItems())
	require.Subset(t, answer.GetUninspected(), []string{"secrets", "serviceaccounts", "services"})
}
