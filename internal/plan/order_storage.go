package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"teardown.dev/teardown/internal/snapshot"
)

var (
	volumeAfterClaim = &reason{text: "a claim before its volume", strength: byController}
	driverLast       = &reason{text: "storage before its driver", strength: byController}
	guessedDriver    = &reason{text: "storage or a device before what may be its driver", strength: byGuess, quiet: true}
)

const provisionerKey = "pv.kubernetes.io/provisioned-by"

// orderStorage keeps a storage driver working until its claims and volumes are gone.
func orderStorage(v *view) (found orderings) {
	var byDriver groups[string]
	for _, claim := range v.ofKind(snapshot.Claim) {
		ref, volume := v.volumeOf(claim)
		found.exactlyBefore(volumeAfterClaim, []*node{claim}, v.toDeleteAt([]snapshot.Ref{ref}))
		if ref.Name != "" {
			byDriver.add(driverOf(volume), claim)
		}
		body := snapshot.BodyOf[corev1.PersistentVolumeClaim](v.Snapshot, claim.ref)
		if body != nil && body.Spec.StorageClassName != nil {
			class := snapshot.Ref{Kind: snapshot.StorageClass, Name: *body.Spec.StorageClassName}
			found.before(driverLast, []*node{claim}, v.toDeleteAt([]snapshot.Ref{class}))
		}
	}
	for _, n := range v.ofKind(snapshot.Volume) {
		volume := snapshot.BodyOf[corev1.PersistentVolume](v.Snapshot, n.ref)
		byDriver.add(driverOf(volume), n)
		if volume != nil {
			found.before(driverLast, []*node{n}, v.toDeleteAt(volumeNeeds(volume)))
		}
	}
	volumes, _ := v.Type(snapshot.Volume)
	if len(byDriver.keys) == 0 || volumes == nil {
		return found
	}
	grants, grantsErr := v.OwnGrants("")
	// A provisioner's role names volumes. An administrator's only covers them.
	grants = slices.DeleteFunc(grants, func(g snapshot.Grant) bool {
		return !g.Names(volumes, "delete", "patch", "update")
	})
	// A driver's part on the nodes has no rights, but its socket's path has the driver's name.
	var plugins groups[string]
	for _, n := range v.workloads() {
		for _, word := range v.workload(n).Words {
			if byDriver.nodes[word] != nil {
				plugins.add(word, n)
			}
		}
	}
	var stored []*node
	for driver, nodes := range byDriver.all {
		stored = append(stored, nodes...)
		registration := v.toDeleteAt([]snapshot.Ref{{Kind: snapshot.CSIDriver, Name: driver}})
		found.before(driverLast, nodes, append(withDependents(plugins.nodes[driver]), registration...))
	}
	var provisioners pairs
	v.addControllers(&provisioners, &nodeSet{stored}, grants)
	found.beforeEach(driverLast, &provisioners)
	if snapshot.Failed(grantsErr) || byDriver.nodes[""] != nil {
		// Its rights or its name are unknown, but the parts of every CSI driver talk over a socket.
		found.before(guessedDriver, stored, withDependents(v.workloadsNaming("--csi-address", "csi.sock")))
	}
	return found
}

// workloadsNaming returns the workloads to be deleted whose arguments, variables or paths have one of some words.
func (v *view) workloadsNaming(words ...string) []*node {
	return where(v.workloads(), func(n *node) bool {
		return slices.ContainsFunc(v.workload(n).Words, func(word string) bool { return slices.Contains(words, word) })
	})
}

func driverOf(volume *corev1.PersistentVolume) string {
	switch {
	case volume == nil:
		return ""
	case volume.Spec.CSI != nil:
		return volume.Spec.CSI.Driver
	}
	return volume.Annotations[provisionerKey]
}

// volumeNeeds returns what a driver reads in order to unmount and delete a volume.
func volumeNeeds(volume *corev1.PersistentVolume) []snapshot.Ref {
	const deletion = "volume.kubernetes.io/provisioner-deletion-secret-"
	needs := []snapshot.Ref{
		{Kind: snapshot.StorageClass, Name: volume.Spec.StorageClassName},
		{
			Kind:      snapshot.Secret,
			Namespace: volume.Annotations[deletion+"namespace"],
			Name:      volume.Annotations[deletion+"name"],
		},
	}
	if csi := volume.Spec.CSI; csi != nil {
		secrets := []*corev1.SecretReference{
			csi.ControllerPublishSecretRef, csi.NodeStageSecretRef, csi.NodePublishSecretRef,
		}
		for _, secret := range secrets {
			if secret != nil {
				needs = append(needs, snapshot.Ref{Kind: snapshot.Secret, Namespace: secret.Namespace, Name: secret.Name})
			}
		}
	}
	return needs
}
