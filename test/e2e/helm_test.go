package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/test/testcluster"
)

func TestAHelmReleaseGoesAndInstallsAgain(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	w.installChart("web", testcluster.Services(1))
	w.installChart("web", testcluster.Services(2))
	require.NoError(t, w.cluster.AwaitRunning(w.ctx, w.namespace, 6))
	all := w.inventory(28)
	w.installChart("web-2", configMap("neighbour"))

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	w.requireGone(all...)
	w.requireAlive(w.configMapNamed("neighbour"))
	w.requireChanges("delete deployments/service-1",
		"delete secrets/sh.helm.release.v1.web.v1", "delete secrets/sh.helm.release.v1.web.v2")
	require.Equal(t, map[string]string{"web-2": "deployed"}, w.helmList())
	w.runHelm("install", "web", w.writeChart(testcluster.Services(2)))
	require.Equal(t, "deployed", w.helmList()["web"])
}

func TestTeardownRemovesWhatHelmUninstallRemoves(t *testing.T) {
	left := func(w *world, uninstall func()) (names []string) {
		w.runHooks()
		w.installChart("web", testcluster.Service("web")+
			configMap("kept", "annotations: {helm.sh/resource-policy: keep}")+
			configMap("odd-policy", "annotations: {helm.sh/resource-policy: whatever}")+
			configMap("adopted")+configMap("let-go")+
			configMap("install-hook", hookAnnotations("pre-install", 0, ""))+
			configMap("stays", hookAnnotations("pre-delete", 0, ""))+
			configMap("goes", hookAnnotations("post-delete", 0, "hook-succeeded"))+
			hookJob("drain", "pre-delete", 1, "hook-succeeded")+
			bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.namespace), testcluster.WidgetCRD(w.group))
		w.patch(w.configMapNamed("adopted"), "metadata: {annotations: {meta.helm.sh/release-name: other}}")
		w.patch(w.configMapNamed("let-go"), "metadata: {labels: {app.kubernetes.io/managed-by: null}}")

		uninstall()

		w.requireGone(testcluster.Ref{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Name: w.namespace})
		w.requireAlive(testcluster.Ref{
			APIVersion: "apiextensions.k8s.io/v1",
			Kind:       "CustomResourceDefinition",
			Name:       "widgets." + w.group,
		})
		for _, ref := range w.inventory(0) {
			names = append(names, ref.Kind+" "+ref.Name)
		}
		return names
	}
	byHelm := newHelmWorld(t)
	want := left(byHelm, func() {
		byHelm.runHelm("uninstall", "web", "--wait")
		byHelm.await("the garbage collector", func() bool {
			return !slices.ContainsFunc(byHelm.inventory(0), func(ref testcluster.Ref) bool { return ref.Kind != "ConfigMap" })
		})
	})
	require.Len(t, want, 6)

	w := worldOn(t, shared)
	require.Equal(t, want, left(w, func() {
		job := w.run(w.spec(webRelease), v1.Job_SUCCEEDED)
		job.expect("ConfigMap", "kept", v1.Resource_KEPT)
		job.expect("ConfigMap", "odd-policy", v1.Resource_KEPT)
		require.Contains(t, job.leftBehind()["adopted"], "not marked as belonging")
		require.Contains(t, job.leftBehind(), "let-go")
		require.Contains(t, job.leftBehind(), "stays")
		require.True(t, job.warnsOf(v1.Warning_NOT_A_MEMBER))
	}))
}

// statefulSet is "db", which gets the claim "data-db-0".
var statefulSet = bare("apps/v1", "StatefulSet", "db") + `spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: main, image: example.invalid/db}]}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

func TestF4WhatHelmLeavesIsReported(t *testing.T) {
	w := newHelmWorld(t)
	template := configMap("migrated", hookAnnotations("post-install", 0, "")) + statefulSet
	w.installChart("web", template, testcluster.WidgetCRD(w.group))
	claim := w.inNamespace("v1", "PersistentVolumeClaim", "data-db-0")
	w.await("the claim", func() bool { return must(w.cluster.Exists(w.ctx, claim))(t) })

	job := w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	w.requireAlive(claim, w.configMapNamed("migrated"))
	require.Contains(t, job.leftBehind()["data-db-0"], "StatefulSet")
	require.Contains(t, job.leftBehind()["migrated"], "Helm hook")
	require.Contains(t, job.leftBehind()["widgets."+w.group], "crds/")
}

func TestF33TheRecordOutlivesItsObjects(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("quick")+configMap("stuck", held))

	id := w.submit(w.spec(webRelease + "resourceTimeout: 5s"))
	w.awaitState(id, "ConfigMap", "quick", v1.Resource_DELETED)
	w.stopServer()
	w.startServer()
	job := w.finish(id, v1.Job_FAILED)

	job.expect("ConfigMap", "stuck", v1.Resource_TIMED_OUT)
	job.expect("Secret", w.helmRecord("web", 1).Name, v1.Resource_SKIPPED)
	require.Equal(t, "uninstalling", w.helmList()["web"])

	w.release(w.configMapNamed("stuck"))
	w.retried(&v1.RetryJobRequest{Id: id, ResourceTimeout: "2m"}, v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
}

func TestARetryKeepsAReleaseThatWasInstalledAgain(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("stuck", held))
	job := w.run(w.spec(webRelease+"resourceTimeout: 1s"), v1.Job_FAILED)
	w.release(w.configMapNamed("stuck"))
	w.runHelm("uninstall", "web")
	w.installChart("web", configMap("stuck"))
	again := w.inventory(2)

	id := must(w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: job.GetId()}))(t).GetId()
	require.True(t, must(w.client.WaitJob(w.ctx, &v1.WaitJobRequest{Id: id, Timeout: "3m"}))(t).GetDone())

	w.requireAlive(again...)
	require.Equal(t, "deployed", w.helmList()["web"])
}

// failUpgrade leaves revision 1 deployed and revision 2 failed, each with an object of its own.
func (w *world) failUpgrade() {
	w.installChart("web", configMap("old"))
	_, err := w.tryHelm(nil, "upgrade", "web", w.writeChart(configMap("new")+bare("v1", "Service", "portless")))
	require.ErrorContains(w, err, "UPGRADE FAILED")
	w.requireAlive(w.configMapNamed("old"), w.configMapNamed("new"))
}

func TestAFailedUpgradeGoesWithBothRevisions(t *testing.T) {
	w := newHelmWorld(t)
	w.failUpgrade()

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED).expect("Service", "portless", v1.Resource_ABSENT)

	require.Empty(t, w.inventory(0))
}

func TestWhatASupersededRevisionLeftStays(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("retired"))
	w.patch(w.configMapNamed("retired"), "metadata: {annotations: {helm.sh/resource-policy: keep}}")
	w.installChart("web", configMap("current"))
	w.patch(w.configMapNamed("retired"), "metadata: {annotations: {helm.sh/resource-policy: null}}")

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	require.Len(t, w.inventory(0), 1)
	w.requireAlive(w.configMapNamed("retired"))
}

func TestKeptHistoryReadsAsHelmsOwn(t *testing.T) {
	for name, option := range map[string]string{
		"on request": "keepHistory: true",
		"by a rule":  "rules: [{match: {kind: Secret}, keep: true}]",
	} {
		t.Run(name, func(t *testing.T) {
			w := newHelmWorld(t)
			w.failUpgrade()

			w.run(w.spec(webRelease+option), v1.Job_SUCCEEDED).expect("Secret", w.helmRecord("web", 2).Name, v1.Resource_KEPT)

			w.requireGone(w.configMapNamed("old"), w.configMapNamed("new"))
			require.Equal(t, "uninstalled", w.helmList()["web"])
			require.Equal(t, "superseded", w.liveField(w.helmRecord("web", 1), "metadata", "labels", "status"))
			w.runHelm("rollback", "web", "1")
			w.requireAlive(w.configMapNamed("old"))
		})
	}
}

func TestAnUninstalledReleaseLosesOnlyItsHistory(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("settings"))
	w.runHelm("uninstall", "web", "--keep-history")
	since := w.apply(configMap("settings", "labels: {app.kubernetes.io/managed-by: Helm}",
		"annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: "+w.namespace+"}"))

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED)

	require.Equal(t, since, w.inventory(0))
}

func TestAnOperationInProgressIsRefusedUnlessAllowed(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks().set("migrate", corev1.PodPending)
	w.interruptHelm("install", configMap("settings"))

	refusal := w.refusedFor(w.spec(webRelease), v1.Refusal_OPERATION_IN_PROGRESS)
	require.Contains(t, refusal.GetMessage(), "pending-install")
	require.Contains(t, refusal.GetResolution(), "--allow")

	w.run(w.spec(webRelease+"allow: [OPERATION_IN_PROGRESS]"), v1.Job_SUCCEEDED)
	w.requireGone(w.configMapNamed("settings"), w.helmRecord("web", 1))
}

func TestAMissingReleaseIsBadInput(t *testing.T) {
	w := newWorld(t)
	bystander := w.apply(configMap("web"))
	for _, tool := range []string{"helmRelease", "kappApp"} {
		targets := "targets: [{" + tool + ": {name: web}}]\n"
		require.Contains(t, w.refusedFor(w.spec(targets), v1.Refusal_INVALID_TARGET).GetResolution(), "--ignore-not-found")
		w.run(w.spec(targets+"ignoreNotFound: true"), v1.Job_SUCCEEDED)
	}
	w.requireAlive(bystander...)
}

func TestABadHelmRecordDeletesNothing(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("settings"))
	w.installChart("sound", configMap("sound"))
	all := w.inventory(4)
	var bomb bytes.Buffer
	packer := gzip.NewWriter(&bomb)
	must(packer.Write(make([]byte, helm.MaxRecordBytes+1)))(t)
	require.NoError(t, packer.Close())

	for _, bad := range []struct{ record, want string }{
		{`{"config": {"password": hunter2`, "corrupt"},
		{"{}", "corrupt"},
		{bomb.String(), "more than 64 MiB"},
	} {
		encode := base64.StdEncoding.EncodeToString
		w.patch(w.helmRecord("web", 1), `{"data": {"release": "`+encode([]byte(encode([]byte(bad.record))))+`"}}`)

		targets := "targets: [{helmRelease: {name: sound}}, {helmRelease: {name: web}}]"
		refusal := w.refusedFor(w.spec(targets), v1.Refusal_INVALID_TARGET)

		require.Contains(t, refusal.GetMessage(), bad.want)
		require.NotContains(t, protojson.Format(refusal), "hunter2")
		w.requireAlive(all...)
	}
}

func TestReleasesInOneJobDoNotWaitForEachOther(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("stuck", configMap("stuck", held))
	must(w.tryHelm([]string{"HELM_DRIVER=configmap"}, "install", "web", w.writeChart(configMap("web"))))(t)
	app := w.deployKappApp("shop", "shop", configMap("cart"))

	const targets = "targets: [{helmRelease: {name: stuck}}, {helmRelease: {name: web}}, " +
		"{helmRelease: {name: web}}, {kappApp: {name: shop}}]"
	id := w.submit(w.spec(targets))
	w.awaitState(id, "ConfigMap", w.helmRecord("web", 1).Name, v1.Resource_DELETED)
	w.awaitState(id, "ConfigMap", "shop", v1.Resource_DELETED)
	w.requireGone(append(app, w.configMapNamed("web"))...)
	w.requireAlive(w.helmRecord("stuck", 1))

	w.release(w.configMapNamed("stuck"))
	w.finish(id, v1.Job_SUCCEEDED)
	require.Empty(t, w.inventory(0))
}

func TestAReleaseGoesWithItsCallersRights(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	w.installChart("web", configMap("settings")+hookJob("drain", "pre-delete", 0, "hook-succeeded"))
	own := testcluster.Rule("", "configmaps", "get,list,watch,delete")
	restricted := must(w.cluster.Account(w.ctx, w.namespace, "blind", own))(t)
	limited := must(w.cluster.Account(w.ctx, w.namespace, "modest", own,
		testcluster.Rule("", "secrets", "get,list,watch,update,delete"), testcluster.Rule("batch", "jobs", "get")))(t)

	unreadable := w.as(restricted.Token).run(w.spec(webRelease+"ignoreNotFound: true"), v1.Job_FAILED)
	require.Contains(t, unreadable.GetMessage(), "forbidden")

	job := w.as(limited.Token).run(w.spec(webRelease), v1.Job_FAILED)
	require.Contains(t, job.expect("Job", "drain", v1.Resource_FAILED).GetReason(), limited.User)
	w.requireAlive(w.configMapNamed("settings"), w.helmRecord("web", 1))
	w.requireGone(w.inNamespace("batch/v1", "Job", "drain"))

	w.as(limited.Token).retried(&v1.RetryJobRequest{Id: job.GetId(), NoHooks: true}, v1.Job_SUCCEEDED)
	w.requireGone(w.configMapNamed("settings"), w.helmRecord("web", 1))
}

func TestAKeptListKeepsItsItems(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("settings")+`---
apiVersion: v1
kind: List
metadata: {annotations: {helm.sh/resource-policy: keep}}
items: [{apiVersion: v1, kind: Secret, metadata: {name: key}}]
`)

	w.run(w.spec(webRelease), v1.Job_SUCCEEDED).expect("Secret", "key", v1.Resource_KEPT)

	w.requireAlive(w.inNamespace("v1", "Secret", "key"))
	w.requireGone(w.configMapNamed("settings"))
}
