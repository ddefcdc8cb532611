package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"teardown.dev/teardown/internal/snapshot"
)

const provisionerKey = "pv.kubernetes.io/provisioned-by"

// orderStorage keeps a storage driver working until its claims and volumes are gone.
func (b *builder) orderStorage() {
	var byDriver groups[string]
	for _, claim := range b.of(snapshot.Claim) {
		ref, volume := b.volumeOf(claim)
		b.edges = append(b.edges, edge{rule: volumeAfterClaim, first: []*node{claim}, then: b.atAll([]snapshot.Ref{ref}), exact: true})
		if ref.Name != "" {
			byDriver.add(driverOf(volume), claim)
		}
		if body := snapshot.BodyOf[corev1.PersistentVolumeClaim](b.Snapshot, claim.ref); body != nil && body.Spec.StorageClassName != nil {
			b.before(driverLast, []*node{claim}, b.atAll([]snapshot.Ref{{Kind: snapshot.StorageClass, Name: *body.Spec.StorageClassName}}))
		}
	}
	for _, n := range b.of(snapshot.Volume) {
		volume := snapshot.BodyOf[corev1.PersistentVolume](b.Snapshot, n.ref)
		if byDriver.add(driverOf(volume), n); volume != nil {
			b.before(driverLast, []*node{n}, b.atAll(volumeNeeds(volume)))
		}
	}
	volumes, _ := b.Type(snapshot.Volume)
	if len(byDriver.keys) == 0 || volumes == nil {
		return
	}
	grants, grantsErr := b.OwnGrants("")
	// A provisioner's role names volumes. An administrator's only covers them.
	grants = slices.DeleteFunc(grants, func(g snapshot.Grant) bool { return !g.Names(volumes, "delete", "patch", "update") })
	// A driver's part on the nodes has no rights, but its socket's path has the driver's name.
	var plugins groups[string]
	for _, n := range b.workloads() {
		for _, word := range b.workload(n).Words {
			if byDriver.nodes[word] != nil {
				plugins.add(word, n)
			}
		}
	}
	var stored []*node
	for driver, nodes := range byDriver.all {
		stored = append(stored, nodes...)
		b.before(driverLast, nodes, append(withDependents(plugins.nodes[driver]), b.atAll([]snapshot.Ref{{Kind: snapshot.CSIDriver, Name: driver}})...))
	}
	var provisioners pairs
	b.controllers(&provisioners, &side{stored}, grants)
	b.beforeEach(driverLast, &provisioners)
	if snapshot.Failed(grantsErr) || byDriver.nodes[""] != nil {
		// Its rights or its name are unknown, but the parts of every CSI driver talk over a socket.
		b.before(guessedDriver, stored, withDependents(b.workloadsNaming("--csi-address", "csi.sock")))
	}
}

// workloadsNaming returns the doomed workloads that have one of some words in their arguments, variables or paths.
func (b *builder) workloadsNaming(words ...string) []*node {
	return where(b.workloads(), func(n *node) bool {
		return slices.ContainsFunc(b.workload(n).Words, func(word string) bool { return slices.Contains(words, word) })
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
		{Kind: snapshot.Secret, Namespace: volume.Annotations[deletion+"namespace"], Name: volume.Annotations[deletion+"name"]},
	}
	if csi := volume.Spec.CSI; csi != nil {
		for _, secret := range []*corev1.SecretReference{csi.ControllerPublishSecretRef, csi.NodeStageSecretRef, csi.NodePublishSecretRef} {
			if secret != nil {
				needs = append(needs, snapshot.Ref{Kind: snapshot.Secret, Namespace: secret.Namespace, Name: secret.Name})
			}
		}
	}
	return needs
}
