package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestF8APodOnADeadNodeIsNotForced(t *testing.T) {
	w := newWorld(t)
	node := must(w.cluster.DeadNode(w.ctx))(t)
	pod := w.apply(podOnNode("web", node))[0]

	job := w.run(w.specFor(pod, "resourceTimeout: 2s"), v1.Job_FAILED)

	stuck := job.expect("Pod", "web", v1.Resource_TIMED_OUT)
	require.Contains(t, stuck.GetReason(), "Node "+node+" is not ready")
	require.EqualValues(t, 30, *must(w.cluster.Get(w.ctx, pod))(t).GetDeletionGracePeriodSeconds())
	w.followStep(w.blocker(stuck, v1.Blocker_NODE_DOWN), "teardown run "+commandArgs(pod)+" --grace-period 0s", func() {
		w.run(w.specFor(pod, "rules: [{gracePeriod: 0s}]"), v1.Job_SUCCEEDED)
	})
	w.requireGone(pod)
}

func TestBlockerSaysThatAPodIsInItsGracePeriod(t *testing.T) {
	w := newWorld(t)
	kubelet := must(w.cluster.StartKubelet(w.ctx, testcluster.KubeletOptions{Namespaces: []string{w.namespace}}))(t)
	t.Cleanup(kubelet.Stop)
	kubelet.SetBusy(true)
	pod := w.apply(podOnNode("web", kubelet.Node, "terminationGracePeriodSeconds: 600"))[0]

	id := w.submit(w.specFor(pod, ""))
	b := w.awaitBlocker(id, v1.Blocker_GRACE_PERIOD)

	w.followStep(b, "teardown run "+commandArgs(pod)+" --grace-period 1s", func() {
		w.submit(w.specFor(pod, "rules: [{gracePeriod: 1s}]"))
	})
	// Nothing changes in the cluster when the grace period runs out, but the cause does.
	require.True(t, w.awaitBlocker(id, v1.Blocker_NODE_DOWN).GetGuess())
	kubelet.SetBusy(false)
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(pod)
}

func TestBlockersLeadFromAVolumeToThePodThatHoldsItsClaim(t *testing.T) {
	w := newWorld(t)
	kubelet := must(w.cluster.StartKubelet(w.ctx, testcluster.KubeletOptions{Namespaces: []string{w.namespace}}))(t)
	t.Cleanup(kubelet.Stop)
	claim, volume, err := w.cluster.BoundClaim(w.ctx, w.namespace, "data", corev1.PersistentVolumeReclaimRetain)
	require.NoError(t, err)
	pod := w.apply(podOnNode("db", kubelet.Node, "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"))[0]
	require.NoError(t, w.cluster.AwaitRunning(w.ctx, w.namespace, 1))

	w.beginDeleting(volume)
	bound := w.blocker(w.why(volume), v1.Blocker_VOLUME, v1.Blocker_VOLUME)
	require.Equal(t, claim.String()+" is bound to it", bound.GetSummary())
	w.beginDeleting(claim)

	b := w.blocker(w.why(volume), v1.Blocker_VOLUME, v1.Blocker_VOLUME, v1.Blocker_CLAIM_IN_USE, v1.Blocker_CLAIM_IN_USE)
	require.Equal(t, pod.String()+" mounts it", b.GetSummary())
	w.followRunStep(b, pod)
	require.NoError(t, w.cluster.AwaitGone(w.ctx, claim, volume))
}

func TestBlockerNamesAVolumeThatItsDriverDoesNotReclaim(t *testing.T) {
	w := newWorld(t)
	claim, volume, err := w.cluster.BoundClaim(w.ctx, w.namespace, "data", corev1.PersistentVolumeReclaimDelete)
	require.NoError(t, err)

	id := w.submit(w.specFor(claim, ""))
	b := w.awaitBlocker(id, v1.Blocker_VOLUME)

	require.Contains(t, b.GetSummary(), "its storage driver has not deleted it")
	w.followStep(b, "kubectl describe "+commandArgs(volume), func() {})
	t.Cleanup(must(w.cluster.StartProvisioner(w.ctx, w.namespace))(t).Stop)
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(claim, volume)
}

func TestBlockersLeadThroughSomebodyElsesForegroundDeletion(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner"))[0]
	child := w.apply(configMap("child", held, ownedBy(owner)))[0]
	// The garbage collector lets the owner go at once if it has not seen the child yet. The probe shows that it has.
	probe := w.apply(configMap("probe"))[0]
	collected := w.apply(configMap("collected", ownedBy(probe)))[0]
	w.beginDeleting(probe)
	require.NoError(t, w.cluster.AwaitGone(w.ctx, collected))
	foreground := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}
	require.NoError(t, w.cluster.Typed.CoreV1().ConfigMaps(w.namespace).Delete(w.ctx, "owner", foreground))

	b := w.awaitWhy(owner, v1.Blocker_FOREGROUND_DELETION, v1.Blocker_FOREGROUND_DELETION, v1.Blocker_FINALIZER)

	w.followStep(b, "teardown run "+commandArgs(child)+" --remove-finalizer "+hold+" --resource-timeout 30s", func() {
		w.run(w.specFor(child, "rules: [{timeout: 1s, removeFinalizers: ["+hold+"]}]"), v1.Job_SUCCEEDED)
	})
	require.NoError(t, w.cluster.AwaitGone(w.ctx, owner, child))
}

// releaseWithHook installs a Helm release "web" of one ConfigMap, with a pre-delete hook.
func (w *world) releaseWithHook(kind, name, hook string) testcluster.Refs {
	member := configMap("web", "labels: {app.kubernetes.io/managed-by: Helm}",
		"annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: "+w.namespace+"}")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	require.NoError(w, json.NewEncoder(packer).Encode(map[string]any{
		"name": "web", "namespace": w.namespace, "version": 1,
		"info":     map[string]any{"status": "deployed"},
		"manifest": member,
		"hooks":    []any{map[string]any{"name": name, "kind": kind, "events": []string{"pre-delete"}, "manifest": hook}},
	}))
	require.NoError(w, packer.Close())
	labels := `labels: {owner: helm, name: web, status: deployed, version: "1"}`
	return w.apply(member + bare("v1", "Secret", "sh.helm.release.v1.web.v1", labels) +
		fmt.Sprintf("type: helm.sh/release.v1\nstringData: {release: %q}\n",
			base64.StdEncoding.EncodeToString(packed.Bytes())))
}

func TestBlockerExplainsAHookWhileItRuns(t *testing.T) {
	w := newWorld(t)
	release := w.releaseWithHook("Job", "drain", testcluster.Job("drain"))

	id := w.submit(w.spec("targets: [{helmRelease: {name: web}}]"))
	b := w.awaitBlocker(id, v1.Blocker_HOOK)

	require.Equal(t, "the hook has no running Pod", b.GetSummary())
	w.requireAlive(release...)
	w.followStep(b, fmt.Sprintf("teardown cancel %[1]s; teardown retry %[1]s --no-hooks", id), func() {
		must(w.client.CancelJob(w.ctx, &v1.CancelJobRequest{Id: id}))(t)
		w.finish(w.retryJob(id, func(r *v1.RetryJobRequest) { r.NoHooks = true }), v1.Job_SUCCEEDED)
	})
	w.requireGone(release...)
}
