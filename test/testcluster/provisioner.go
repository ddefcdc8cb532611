package testcluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
)

// Provisioner stands in for a storage driver: it removes released volumes whose
// reclaim policy is Delete.
type Provisioner struct{ *loop }

// StartProvisioner serves the volumes of one storage class, or all if empty.
func (c *Cluster) StartProvisioner(ctx context.Context, class string) (*Provisioner, error) {
	p := &Provisioner{c.newLoop()}
	from := cache.NewListWatchFromClient(c.Typed.CoreV1().RESTClient(), "persistentvolumes", "", fields.Everything())
	volumes, err := p.watchEach(ctx, source{from, &corev1.PersistentVolume{}})
	if err != nil {
		return nil, err
	}
	p.run(unlimited, func(ctx context.Context, key string) error {
		volume, ok := cached[*corev1.PersistentVolume](volumes, key)
		if !ok || volume.DeletionTimestamp != nil || class != "" && volume.Spec.StorageClassName != class {
			return nil
		}
		// A volume fails on release when no built-in plugin can delete it.
		released := volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed
		if !released || volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
			return nil
		}
		return c.Delete(ctx, Ref{APIVersion: "v1", Kind: "PersistentVolume", Name: volume.Name, UID: volume.UID})
	})
	return p, nil
}

// BoundClaim creates a claim and a CSI volume, and returns once they are bound.
// The storage class is named after the namespace.
func (c *Cluster) BoundClaim(
	ctx context.Context, namespace, name string, policy corev1.PersistentVolumeReclaimPolicy,
) (claim, volume Ref, err error) {
	volumes, err := c.Apply(ctx, "", fmt.Sprintf(`apiVersion: v1
kind: PersistentVolume
metadata:
  name: %[1]s-%[2]s
  annotations: {pv.kubernetes.io/provisioned-by: csi.example.com}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  storageClassName: %[1]q
  persistentVolumeReclaimPolicy: %[3]s
  csi: {driver: csi.example.com, volumeHandle: %[1]s-%[2]s}
`, namespace, name, policy))
	if err != nil {
		return Ref{}, Ref{}, err
	}
	// A claim that the binder sees before its volume waits 15 s for another try.
	if err := c.awaitPhase(ctx, volumes[0], "Available"); err != nil {
		return Ref{}, Ref{}, err
	}
	claims, err := c.Apply(ctx, namespace, fmt.Sprintf(`apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %q}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  storageClassName: %q
  volumeName: %q
`, name, namespace, volumes[0].Name))
	if err != nil {
		return Ref{}, Ref{}, err
	}
	return claims[0], volumes[0], c.awaitPhase(ctx, claims[0], "Bound")
}

func (c *Cluster) awaitPhase(ctx context.Context, ref Ref, phase string) error {
	return Await(ctx, ref.String()+" to be "+phase, func(ctx context.Context) (bool, error) {
		object, err := c.Get(ctx, ref)
		return err == nil && field[string](object.Object, "status", "phase") == phase, err
	})
}
