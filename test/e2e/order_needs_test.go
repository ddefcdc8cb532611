package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// runReleasing runs a job, and acts as the controller that removes one object's finalizer.
func (w *world) runReleasing(spec *v1.Spec, finalized testcluster.Ref) {
	w.Helper()
	id := w.submit(spec)
	w.awaitBlocker(id, v1.Blocker_FINALIZER)
	w.release(finalized)
	w.finish(id, v1.Job_SUCCEEDED)
}

func TestTheRightsOfANamedAccountOutlastWhatNamesIt(t *testing.T) {
	w := newWorld(t)
	const rbac = "rbac.authorization.k8s.io"
	deployer := w.apply(bare("v1", "ServiceAccount", "deployer") + bare(rbac+"/v1", "Role", "rights") +
		bare(rbac+"/v1", "RoleBinding", "grant") +
		"roleRef: {apiGroup: " + rbac + ", kind: Role, name: rights}\nsubjects: [{kind: ServiceAccount, name: deployer}]\n")
	app := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "app", held) +
		"spec: {serviceAccountName: deployer}\n")[1]
	var chains []testcluster.Refs
	for _, needed := range deployer {
		chains = append(chains, testcluster.Refs{app, needed})
	}
	w.enforceOrder(chains...)

	w.runReleasing(w.spec(w.namespaceTarget()), app)

	w.requireGone(append(deployer, app)...)
}

func TestTheParametersOfAClassOutlastWhatUsesIt(t *testing.T) {
	t.Parallel()
	for name, classGoes := range map[string]bool{"the class goes too": true, "the class stays": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			parameters := configMap("parameters")
			class := bare("networking.k8s.io/v1", "IngressClass", "class-"+w.namespace) +
				"spec: {controller: example.com/lb, parameters: {kind: ConfigMap, name: parameters, " +
				"scope: Namespace, namespace: " + w.namespace + "}}\n"
			ingress := bare("networking.k8s.io/v1", "Ingress", "web", held) +
				"spec: {ingressClassName: class-" + w.namespace + ", defaultBackend: {service: {name: web, port: {number: 80}}}}\n"
			refs := w.apply(parameters + class + ingress)
			w.enforceOrder(testcluster.Refs{refs[2], refs[0]})
			spec := w.spec("", parameters, ingress)
			if classGoes {
				spec = w.spec("", parameters, class, ingress)
			}

			w.runReleasing(spec, refs[2])

			w.requireGone(refs[0], refs[2])
		})
	}
}

func TestADeviceDriverOutlastsThePodsThatUseIt(t *testing.T) {
	w := newWorld(t)
	_, err := w.cluster.Typed.Discovery().ServerResourcesForGroupVersion("resource.k8s.io/v1")
	if err != nil {
		t.Skip("this version of Kubernetes does not serve dynamic resource allocation by default")
	}
	rights := testcluster.Rule("resource.k8s.io", "resourceslices", "create,update")
	must(w.cluster.ClusterAccount(w.ctx, w.namespace, "driver", rights))(t)
	const containers = "containers: [{name: app, image: example.invalid/app}]"
	manifest := bare("v1", "Pod", "driver") + "spec: {serviceAccountName: driver, " + containers + "}\n" +
		bare("resource.k8s.io/v1", "ResourceClaim", "gpu") +
		"spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}\n" +
		bare("v1", "Pod", "trainer") + "spec: {resourceClaims: [{name: gpu, resourceClaimName: gpu}], " + containers + "}\n"
	refs := w.apply(manifest)
	w.enforceOrder(testcluster.Refs{refs[2], refs[1], refs[0]})

	w.run(w.spec("", manifest), v1.Job_SUCCEEDED)

	w.requireGone(refs...)
}

// handMadeVolume is a claim, and a volume for it with the Delete policy.
func (w *world) handMadeVolume(source string) (manifest string, claim, volume testcluster.Ref) {
	const common = "accessModes: [ReadWriteOnce], storageClassName: ''"
	manifest = bare("v1", "PersistentVolumeClaim", "data") +
		fmt.Sprintf("spec: {%s, volumeName: %s, resources: {requests: {storage: 1Gi}}}\n", common, w.namespace) +
		bare("v1", "PersistentVolume", w.namespace) +
		fmt.Sprintf("spec: {%s, capacity: {storage: 1Gi}, persistentVolumeReclaimPolicy: Delete, %s}\n", common, source)
	refs := w.apply(manifest)
	w.await("the claim to be bound", func() bool {
		// A change makes the volume controller look again at once.
		version := must(w.cluster.Get(w.ctx, refs[1]))(w).GetResourceVersion()
		w.patch(refs[0], "metadata: {annotations: {example.com/seen: '"+version+"'}}")
		return w.phaseOf(refs[0]) == string(corev1.ClaimBound)
	})
	return manifest, refs[0], refs[1]
}

func (w *world) phaseOf(ref testcluster.Ref) string {
	status, _ := must(w.cluster.Get(w.ctx, ref))(w).Object["status"].(map[string]any)
	return fmt.Sprint(status["phase"])
}

func TestAVolumeThatKubernetesCannotDeleteIsALeftover(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]string{
		"NFS":       "nfs: {server: nfs.invalid, path: /data}",
		"host path": "hostPath: {path: /nonexistent/data}",
		"local": "local: {path: /nonexistent/data}, nodeAffinity: {required: {nodeSelectorTerms: " +
			"[{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			_, claim, volume := w.handMadeVolume(source)

			job := w.run(w.specFor(claim, "resourceTimeout: 30s"), v1.Job_SUCCEEDED)

			w.requireGone(claim)
			require.Len(t, job.GetLeftovers(), 1)
			require.Equal(t, volume.Name, job.GetLeftovers()[0].GetObject().GetName())
			require.Empty(t, job.GetWarnings(), "no data is lost")
			w.await("the volume to fail", func() bool { return w.phaseOf(volume) == string(corev1.VolumeFailed) })
		})
	}
}

func TestAVolumeThatIsNamedWithItsClaimIsStillReclaimed(t *testing.T) {
	w := newWorld(t)
	// The controller manager deletes a host path itself, if it lies below a folder named tmp.
	disk := filepath.Join(t.TempDir(), "tmp", "disk")
	require.NoError(t, os.MkdirAll(disk, 0o750))
	manifest, claim, volume := w.handMadeVolume("hostPath: {path: " + disk + "}")

	w.run(w.spec("", manifest), v1.Job_SUCCEEDED)

	w.requireGone(claim, volume)
	require.NoDirExists(t, disk)
	require.Zero(t, w.proxy.Count(deletionOf(volume)))
}

func TestANamespaceIsNotMarkedWhileItsPodsShutDown(t *testing.T) {
	w := newWorld(t)
	node := must(w.cluster.DeadNode(w.ctx))(t)
	refs := w.apply(bare("v1", "Secret", "password") +
		podOnNode("web", node, "volumes: [{name: v, secret: {secretName: password}}]"))

	id := w.submit(w.spec(w.namespaceTarget()))
	w.awaitBlocker(id, v1.Blocker_NODE_DOWN)
	w.requireAlive(w.namespaceRef(), refs[0])
	w.run(w.specFor(refs[1], "rules: [{gracePeriod: 0s}]"), v1.Job_SUCCEEDED)

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(append(refs, w.namespaceRef())...)
}
