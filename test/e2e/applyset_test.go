package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// applySetID is the ID of the parent "shop", of a kind that is given as KIND.GROUP.
func (w *world) applySetID(kind string) string {
	digest := sha256.Sum256([]byte("shop." + w.namespace + "." + kind))
	return "applyset-" + base64.RawURLEncoding.EncodeToString(digest[:]) + "-v1"
}

func TestAnApplySetGoesBeforeItsParent(t *testing.T) {
	w := newWorld(t)
	elsewhere := w.newNamespace()
	id := w.applySetID("Secret.")
	partOf := "labels: {applyset.kubernetes.io/part-of: " + id + "}"
	parent := func(name string) string {
		return bare("v1", "Secret", name, "labels: {applyset.kubernetes.io/id: "+id+"}",
			"annotations: {applyset.kubernetes.io/additional-namespaces: "+elsewhere+
				", applyset.kubernetes.io/contains-group-kinds: "+
				"'ClusterRole.rbac.authorization.k8s.io,ConfigMap,Gone.example.com'}")
	}
	members := w.apply(configMap("near", partOf) + configMap("far", partOf, "namespace: "+elsewhere) +
		bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.namespace, partOf))
	others := w.apply(configMap("controller") + configMap("outside", partOf, "namespace: "+w.newNamespace()))
	controlled := "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: controller, controller: true, uid: " +
		string(others[0].UID) + "}]"
	others = append(others, w.apply(configMap("copy", partOf, controlled))...)

	w.run(w.managerSpec(w.apply(parent("copied-parent"))[0]), v1.Job_SUCCEEDED)
	w.requireAlive(members...)

	unpruned := w.run(w.managerSpec(w.apply(parent("shop"))[0], "prune: false"), v1.Job_SUCCEEDED)
	unpruned.expect("ConfigMap", "near", v1.Resource_KEPT)
	w.requireAlive(members...)

	set := w.apply(parent("shop"))[0]
	job := w.run(w.managerSpec(set), v1.Job_SUCCEEDED)
	w.requireGone(append(members, set)...)
	w.requireAlive(others...)
	require.Contains(t, job.leftBehind(), "copy")
	parentStart := job.expect("Secret", "shop", v1.Resource_DELETED).GetStartTime().AsTime()
	memberEnd := job.expect("ConfigMap", "far", v1.Resource_DELETED).GetEndTime().AsTime()
	require.False(t, parentStart.Before(memberEnd))
}

func TestAnApplySetThatIsNotNamedBringsNothing(t *testing.T) {
	for name, targets := range map[string]func(w *world) string{
		"in a Namespace": (*world).namespaceTarget,
		"selected":       func(*world) string { return "targets: [{selector: {kinds: [secrets], all: true}}]" },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			id := w.applySetID("Secret.")
			partOf := "labels: {applyset.kubernetes.io/part-of: " + id + "}"
			all := w.apply(bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.namespace, partOf) +
				bare("v1", "Secret", "shop", "labels: {applyset.kubernetes.io/id: "+id+"}",
					"annotations: {applyset.kubernetes.io/tooling: kubectl/v1.34.0, "+
						"applyset.kubernetes.io/contains-group-kinds: ClusterRole.rbac.authorization.k8s.io}"))
			w.patch(all[1], "metadata: {"+held+"}")
			w.apply(configMap("child", ownedBy(all[1])))

			job := w.run(w.spec("resourceTimeout: 1s\n"+targets(w)), v1.Job_FAILED)
			retry := must(w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "1m"}))(t).GetId()
			w.awaitState(retry, "Secret", "shop", v1.Resource_DELETING)
			w.release(all[1])
			w.finish(retry, v1.Job_SUCCEEDED)

			w.requireAlive(all[0])
			w.requireGone(all[1])
		})
	}
}

func TestAControllersApplySetIsLeftToThatController(t *testing.T) {
	w := newWorld(t)
	id := w.applySetID("Widget." + w.group)
	all := w.apply(testcluster.WidgetCRD(w.group) +
		configMap("member", "labels: {applyset.kubernetes.io/part-of: "+id+"}") +
		bare(w.group+"/v1", "Widget", "shop", held, "labels: {applyset.kubernetes.io/id: "+id+"}",
			"annotations: {applyset.kubernetes.io/tooling: kro/v0.8.0, applyset.kubernetes.io/contains-group-kinds: ConfigMap}"))

	job := w.submit(w.managerSpec(all[2]))
	w.awaitTerminating(all[2])
	w.requireAlive(all[1])
	w.release(all[2])

	w.finish(job, v1.Job_SUCCEEDED)
}
