package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func TestAnApplySetGoesBeforeItsParent(t *testing.T) {
	w := newWorld(t)
	elsewhere := w.newNamespace()
	digest := sha256.Sum256([]byte("shop." + w.namespace + ".Secret."))
	id := "applyset-" + base64.RawURLEncoding.EncodeToString(digest[:]) + "-v1"
	partOf := "labels: {applyset.kubernetes.io/part-of: " + id + "}"
	parent := func(name string) string {
		return bare("v1", "Secret", name, "labels: {applyset.kubernetes.io/id: "+id+"}", "annotations: {applyset.kubernetes.io/additional-namespaces: "+elsewhere+
			", applyset.kubernetes.io/contains-group-kinds: 'ClusterRole.rbac.authorization.k8s.io,ConfigMap,Gone.example.com'}")
	}
	members := w.apply(configMap("near", partOf) + configMap("far", partOf, "namespace: "+elsewhere) + bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.namespace, partOf))
	others := w.apply(configMap("controller") + configMap("outside", partOf, "namespace: "+w.newNamespace()))
	others = append(others, w.apply(configMap("copy", partOf, "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: controller, controller: true, uid: "+string(others[0].UID)+"}]"))...)

	w.run(w.managerSpec(w.apply(parent("copied-parent"))[0]), v1.Job_SUCCEEDED)
	w.requireAlive(members...)

	w.run(w.managerSpec(w.apply(parent("shop"))[0], "prune: false"), v1.Job_SUCCEEDED).expect("ConfigMap", "near", v1.Resource_KEPT)
	w.requireAlive(members...)

	set := w.apply(parent("shop"))[0]
	job := w.run(w.managerSpec(set), v1.Job_SUCCEEDED)
	w.requireGone(append(members, set)...)
	w.requireAlive(others...)
	require.Contains(t, job.leftBehind(), "copy")
	require.False(t, job.expect("Secret", "shop", v1.Resource_DELETED).GetStartTime().AsTime().Before(job.expect("ConfigMap", "far", v1.Resource_DELETED).GetEndTime().AsTime()))
}
