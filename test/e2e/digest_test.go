package e2e

import (
	"testing"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// confirmed returns a spec with the digest of its plan, as it is now.
func (w *world) confirmed(spec *v1.Spec) *v1.Spec {
	spec = proto.CloneOf(spec)
	spec.PlanDigest = w.plan(spec).GetDigest()
	return spec
}

// unboundClaim returns a claim, and the function that gives it a volume with the Delete policy.
func (w *world) unboundClaim() (claim testcluster.Ref, bind func()) {
	const common = "accessModes: [ReadWriteOnce], storageClassName: ''"
	claim = w.apply(bare("v1", "PersistentVolumeClaim", "data") +
		"spec: {" + common + ", volumeName: " + w.namespace + ", resources: {requests: {storage: 1Gi}}}\n")[0]
	return claim, func() {
		w.apply(bare("v1", "PersistentVolume", w.namespace) + "spec: {" + common + ", capacity: {storage: 1Gi}, " +
			"persistentVolumeReclaimPolicy: Delete, csi: {driver: csi.example.com, volumeHandle: data}, " +
			"claimRef: {namespace: " + w.namespace + ", name: data, uid: " + string(claim.UID) + "}}\n")
		w.await("the claim to be bound", func() bool { return w.phaseOf(claim) == string(corev1.ClaimBound) })
	}
}

func TestTheDigestCoversDataLoss(t *testing.T) {
	w := newWorld(t)
	claim, bind := w.unboundClaim()
	reviewed := w.confirmed(w.specFor(claim, ""))
	bind()
	w.refuse(reviewed, v1.Refusal_PLAN_CHANGED)

	volume := testcluster.Ref{APIVersion: "v1", Kind: "PersistentVolume", Name: w.namespace}
	w.patch(volume, "spec: {persistentVolumeReclaimPolicy: Retain}")
	reviewed = w.confirmed(w.specFor(claim, ""))
	w.patch(volume, "spec: {persistentVolumeReclaimPolicy: Delete}")
	w.refuse(reviewed, v1.Refusal_PLAN_CHANGED)

	w.requireAlive(claim, volume)
}

func TestAClaimThatIsBoundWhileAConfirmedJobWaitsIsKept(t *testing.T) {
	w := newWorld(t)
	claim, bind := w.unboundClaim()
	slow := w.apply(configMap("slow", held))[0]
	id := w.submit(w.confirmed(w.spec(w.namespaceTarget() + "rules: [{match: {name: slow}, before: [{name: data}]}]")))
	w.awaitTerminating(slow)
	bind()
	w.release(slow)

	w.finish(id, v1.Job_FAILED).expect(claim.Kind, claim.Name, v1.Resource_SKIPPED)

	w.requireAlive(claim, w.namespaceRef())
}

func TestTheDigestCoversForcedFinalizers(t *testing.T) {
	w := newWorld(t)
	ref := w.apply(configMap("settings"))[0]
	forcing := w.specFor(ref, "rules: [{removeFinalizers: ["+hold+"]}]")

	forcing.PlanDigest = w.plan(w.specFor(ref, "")).GetDigest()
	w.refuse(forcing, v1.Refusal_PLAN_CHANGED)

	reviewed := w.confirmed(forcing)
	w.patch(ref, "metadata: {"+held+"}")
	w.refuse(reviewed, v1.Refusal_PLAN_CHANGED)
}

func TestTheDigestCoversHooks(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("settings")+hookJob("wipe", "pre-delete", 0, ""))
	withHooks := w.spec(webRelease)

	withHooks.PlanDigest = w.plan(w.spec(webRelease + "noHooks: true")).GetDigest()

	w.refuse(withHooks, v1.Refusal_PLAN_CHANGED)
}
