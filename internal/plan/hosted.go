package plan

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// hostKinds are the kinds that expandHosted knows.
var hostKinds = []schema.GroupKind{
	snapshot.Service, snapshot.ServiceAccount, snapshot.Claim, snapshot.VolumeSnapshot, snapshot.Node,
}

// expandHosted adds the objects that die with a node though it does not own
// them. No propagation policy saves these, so keeping one alone is refused.
func (c *collector) expandHosted(n *node) {
	switch n.ref.Kind {
	case snapshot.Service:
		c.hostEndpoints(n)
	case snapshot.ServiceAccount:
		c.hostTokens(n)
	case snapshot.Claim:
		c.hostVolume(n)
	case snapshot.VolumeSnapshot:
		c.hostSnapshotContent(n)
	case snapshot.Node:
		c.hostPods(n)
	}
}

func (c *collector) host(host *node, o *snapshot.Object, why string) *node {
	n := c.include(o, why+" "+host.ref.String(), host)
	n.hosts = append(n.hosts, host)
	return n
}

// reclaim is host for an object that a controller must delete itself, or its data would leak.
func (c *collector) reclaim(host *node, o *snapshot.Object) {
	n := c.host(host, o, "reclaimed with")
	// Even if it is named too: before Kubernetes 1.31, a volume that is terminating is never reclaimed.
	if n.toDelete() && (n.parent == host || !o.Is(snapshot.Pod)) {
		n.action = v1.Resource_AWAIT
	}
}

func (c *collector) hostEndpoints(service *node) {
	derived := c.Children(service.obj)
	// This fails only for a kind that the caller may not list, which the job reports as uninspected.
	endpoints, _ := c.Get(snapshot.Ref{Kind: snapshot.Endpoints, Namespace: service.ref.Namespace, Name: service.ref.Name})
	if endpoints != nil {
		derived = slices.Concat(derived, []*snapshot.Object{endpoints}, c.Children(endpoints))
	}
	for _, o := range derived {
		if ref, ok := snapshot.ServiceOf(o); ok && ref == service.ref {
			c.host(service, o, "follows")
		}
	}
}

func (c *collector) hostTokens(account *node) {
	if snapshot.IsRecreated(account.ref) {
		return
	}
	tokens, indexed := c.tokens[account.ref.Namespace]
	if !indexed {
		tokens = map[string][]*snapshot.Object{}
		// Secrets that the caller may not list are reported as uninspected.
		secrets, _ := c.List(snapshot.Secret, account.ref.Namespace)
		for _, o := range secrets {
			if name := o.Annotations[corev1.ServiceAccountNameKey]; name != "" {
				tokens[name] = append(tokens[name], o)
			}
		}
		c.tokens[account.ref.Namespace] = tokens
	}
	for _, o := range tokens[account.ref.Name] {
		secret := snapshot.BodyOf[corev1.Secret](c.Snapshot, o.Ref())
		if secret != nil && secret.Type == corev1.SecretTypeServiceAccountToken {
			c.host(account, o, "a token of")
		}
	}
}

// volumeOf returns the volume that a claim is bound to. Its body is nil if it cannot be read.
func (v *view) volumeOf(claim *node) (ref snapshot.Ref, volume *corev1.PersistentVolume) {
	body := snapshot.BodyOf[corev1.PersistentVolumeClaim](v.Snapshot, claim.ref)
	if body == nil || body.Spec.VolumeName == "" {
		return snapshot.Ref{}, nil
	}
	ref = snapshot.Ref{Kind: snapshot.Volume, Name: body.Spec.VolumeName}
	live, err := v.Body(ref)
	if live != nil {
		volume, _ = live.Body.(*corev1.PersistentVolume)
	}
	if err == nil && (volume == nil || volume.Spec.ClaimRef == nil || string(volume.Spec.ClaimRef.UID) != claim.obj.UID) {
		return snapshot.Ref{}, nil
	}
	return ref, volume
}

func (c *collector) hostVolume(claim *node) {
	ref, volume := c.volumeOf(claim)
	switch {
	case ref.Name == "":
		claim.unbound = claim.obj.Annotations[snapshot.BoundKey] == ""
	case volume == nil:
		c.warnDataLoss(claim, ref, "the claim's volume cannot be read, so its data may be destroyed")
	case volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain:
		c.leftovers.add(c.Peek(ref), "a retained volume, whose claim is gone", claim)
	case volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle:
		c.warnDataLoss(claim, ref, "the data in the claim's volume will be destroyed")
	case !hasDeleter(volume):
		c.leftovers.add(c.Peek(ref), "a volume that Kubernetes cannot delete: it turns Failed, and keeps its data", claim)
	default:
		c.warnDataLoss(claim, ref, "the claim's volume and its data will be destroyed")
		c.reclaim(claim, c.Peek(ref))
	}
}

// isRetained reports whether a volume, or a snapshot's content, is known to outlive what it was bound to.
func (v *view) isRetained(o *snapshot.Object) bool {
	switch o.Type.GroupKind {
	case snapshot.Volume:
		volume := snapshot.BodyOf[corev1.PersistentVolume](v.Snapshot, o.Ref())
		return volume != nil && volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete
	case snapshot.SnapshotContent:
		var content snapshotContent
		// One that cannot be read is awaited, which deletes nothing.
		found, _ := v.Decode(o.Ref(), &content)
		return found && content.Spec.DeletionPolicy != "Delete"
	}
	return false
}

type snapshotContent struct {
	Spec struct{ DeletionPolicy string }
}

// hasDeleter reports whether some controller deletes a volume whose policy is Delete.
// A hand-made local or NFS volume has none.
func hasDeleter(volume *corev1.PersistentVolume) bool {
	provisioner := volume.Annotations[provisionerKey]
	external := provisioner != "" && !strings.HasPrefix(provisioner, "kubernetes.io/")
	source := volume.Spec.PersistentVolumeSource
	switch {
	case external, volume.Annotations["pv.kubernetes.io/migrated-to"] != "":
		return true
	case source.HostPath != nil:
		return deletableHostPath.MatchString(source.HostPath.Path)
	}
	isFlexVolume := source.FlexVolume != nil //nolint:staticcheck // It is deprecated, but clusters still have them.
	return source.Local == nil && source.NFS == nil && source.ISCSI == nil && source.FC == nil && !isFlexVolume
}

// deletableHostPath is the controller manager's own test, which is not anchored.
var deletableHostPath = regexp.MustCompile(`/tmp/.+`)

func (c *collector) hostSnapshotContent(snap *node) {
	var body struct {
		Status struct{ BoundVolumeSnapshotContentName string }
	}
	var content snapshotContent
	_, snapshotErr := c.Decode(snap.ref, &body)
	ref := snapshot.Ref{Kind: snapshot.SnapshotContent, Name: body.Status.BoundVolumeSnapshotContentName}
	_, contentErr := c.Decode(ref, &content)
	switch {
	case snapshot.Failed(snapshotErr), snapshot.Failed(contentErr):
		c.warnDataLoss(snap, ref, "the snapshot's content cannot be read, so its data may be destroyed")
	case content.Spec.DeletionPolicy == "Delete":
		c.warnDataLoss(snap, ref, "the snapshot's data will be destroyed")
		c.reclaim(snap, c.Peek(ref))
	}
}

// hostPods plans the Pods that the controller manager removes once their Node is gone.
func (c *collector) hostPods(host *node) {
	if !slices.Contains(c.spec.GetAllow(), v1.Refusal_PROTECTED) {
		return
	}
	if c.podsByNode == nil {
		c.podsByNode = map[string][]*snapshot.Object{}
		pods, err := c.Bodies(snapshot.Pod, "")
		if snapshot.Failed(err) {
			message := "the Pods on a Node cannot be listed: " + err.Error()
			c.findings.RefuseUnless(c.spec, v1.Refusal_UNINSPECTED, message, "--keep node", host.obj)
		}
		for _, o := range pods {
			if w, _ := o.Body.(*snapshot.Workload); w != nil {
				c.podsByNode[w.Node] = append(c.podsByNode[w.Node], o)
			}
		}
	}
	for _, o := range c.podsByNode[host.ref.Name] {
		c.reclaim(host, o)
	}
}
