package snapshot

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	apps      = "apps"
	rbac      = "rbac.authorization.k8s.io"
	admission = "admissionregistration.k8s.io"
	storage   = "storage.k8s.io"
	snapshots = "snapshot.storage.k8s.io"
)

// The kinds that teardown knows something about.
var (
	Namespace             = schema.GroupKind{Kind: "Namespace"}
	Node                  = schema.GroupKind{Kind: "Node"}
	Pod                   = schema.GroupKind{Kind: "Pod"}
	ReplicationController = schema.GroupKind{Kind: "ReplicationController"}
	Service               = schema.GroupKind{Kind: "Service"}
	Endpoints             = schema.GroupKind{Kind: "Endpoints"}
	ConfigMap             = schema.GroupKind{Kind: "ConfigMap"}
	Secret                = schema.GroupKind{Kind: "Secret"}
	ServiceAccount        = schema.GroupKind{Kind: "ServiceAccount"}
	Claim                 = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	Volume                = schema.GroupKind{Kind: "PersistentVolume"}
	Event                 = schema.GroupKind{Kind: "Event"}
	Deployment            = schema.GroupKind{Group: apps, Kind: "Deployment"}
	ReplicaSet            = schema.GroupKind{Group: apps, Kind: "ReplicaSet"}
	StatefulSet           = schema.GroupKind{Group: apps, Kind: "StatefulSet"}
	DaemonSet             = schema.GroupKind{Group: apps, Kind: "DaemonSet"}
	ControllerRevision    = schema.GroupKind{Group: apps, Kind: "ControllerRevision"}
	Job                   = schema.GroupKind{Group: "batch", Kind: "Job"}
	CronJob               = schema.GroupKind{Group: "batch", Kind: "CronJob"}
	Role                  = schema.GroupKind{Group: rbac, Kind: "Role"}
	ClusterRole           = schema.GroupKind{Group: rbac, Kind: "ClusterRole"}
	RoleBinding           = schema.GroupKind{Group: rbac, Kind: "RoleBinding"}
	ClusterRoleBinding    = schema.GroupKind{Group: rbac, Kind: "ClusterRoleBinding"}
	ValidatingWebhooks    = schema.GroupKind{Group: admission, Kind: "ValidatingWebhookConfiguration"}
	MutatingWebhooks      = schema.GroupKind{Group: admission, Kind: "MutatingWebhookConfiguration"}
	AdmissionPolicy       = schema.GroupKind{Group: admission, Kind: "ValidatingAdmissionPolicy"}
	AdmissionBinding      = schema.GroupKind{Group: admission, Kind: "ValidatingAdmissionPolicyBinding"}
	StorageClass          = schema.GroupKind{Group: storage, Kind: "StorageClass"}
	CSIDriver             = schema.GroupKind{Group: storage, Kind: "CSIDriver"}
	VolumeAttachment      = schema.GroupKind{Group: storage, Kind: "VolumeAttachment"}
	VolumeSnapshot        = schema.GroupKind{Group: snapshots, Kind: "VolumeSnapshot"}
	SnapshotContent       = schema.GroupKind{Group: snapshots, Kind: "VolumeSnapshotContent"}
	CRD                   = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	APIService            = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	EndpointSlice         = schema.GroupKind{Group: "discovery.k8s.io", Kind: "EndpointSlice"}
	Lease                 = schema.GroupKind{Group: "coordination.k8s.io", Kind: "Lease"}
	NetworkPolicy         = schema.GroupKind{Group: "networking.k8s.io", Kind: "NetworkPolicy"}
	Ingress               = schema.GroupKind{Group: "networking.k8s.io", Kind: "Ingress"}
	PriorityClass         = schema.GroupKind{Group: "scheduling.k8s.io", Kind: "PriorityClass"}
	RuntimeClass          = schema.GroupKind{Group: "node.k8s.io", Kind: "RuntimeClass"}
	IngressClass          = schema.GroupKind{Group: "networking.k8s.io", Kind: "IngressClass"}
	ResourceClaim         = schema.GroupKind{Group: "resource.k8s.io", Kind: "ResourceClaim"}
	ResourceSlice         = schema.GroupKind{Group: "resource.k8s.io", Kind: "ResourceSlice"}

	// Project is OpenShift's second name for a Namespace, with the same UID.
	Project = schema.GroupKind{Group: "project.openshift.io", Kind: "Project"}

	// eventV1 is Event again, with the same UIDs.
	eventV1 = schema.GroupKind{Group: "events.k8s.io", Kind: "Event"}
)

// Workloads are the kinds that are Pods, or make them.
var Workloads = []schema.GroupKind{
	Pod, Deployment, ReplicaSet, StatefulSet, DaemonSet, Job, CronJob, ReplicationController,
}

// SystemNamespaces are never deleted.
var SystemNamespaces = []string{"default", "kube-system", "kube-public", "kube-node-lease"}

// The garbage collector's finalizers.
const (
	ForegroundFinalizer = "foregroundDeletion"
	OrphanFinalizer     = "orphan"
)

// controlPlaneFinalizers are cleared by the control plane, whatever else is deleted.
var controlPlaneFinalizers = []string{
	ForegroundFinalizer, OrphanFinalizer,
	"kubernetes.io/pvc-protection", "kubernetes.io/pv-protection", "kubernetes.io/vac-protection",
	"kubernetes.io/pv-controller", "batch.kubernetes.io/job-tracking",
	"customresourcecleanup.apiextensions.k8s.io", "resource.kubernetes.io/delete-protection",
	"dra.k8s.io/delete-protection", "networking.k8s.io/service-cidr-finalizer",
}

// ThirdParty reports whether a finalizer needs a controller that could itself be deleted.
func ThirdParty(finalizer string) bool { return !slices.Contains(controlPlaneFinalizers, finalizer) }

// IsRecreated reports whether Kubernetes recreates an object while its Namespace lives.
func IsRecreated(r Ref) bool {
	isDefaultAccount := r.Kind == ServiceAccount && r.Name == "default"
	isRootCA := r.Kind == ConfigMap && r.Name == "kube-root-ca.crt"
	return isDefaultAccount || isRootCA
}

// LeadsToAPIServer reports whether an object is the API server's own Service, or one of its endpoints.
func LeadsToAPIServer(r Ref) bool {
	network := r.Kind == Service || r.Kind == Endpoints || r.Kind == EndpointSlice
	return network && r.Namespace == "default" && r.Name == "kubernetes"
}

// ServiceOf names the Service whose deletion also deletes an Endpoints object
// or a generated EndpointSlice.
func ServiceOf(o *Object) (Ref, bool) {
	if o.Is(Endpoints) {
		return Ref{Service, o.Namespace, o.Name}, true
	}
	if o.Is(EndpointSlice) {
		for _, owner := range o.Owners {
			if owner.Kind == Service || owner.Kind == Endpoints {
				return Ref{Service, o.Namespace, owner.Name}, true
			}
		}
	}
	return Ref{}, false
}

// AccountUser is the user name that a ServiceAccount authenticates as.
func AccountUser(account Ref) string {
	return "system:serviceaccount:" + account.Namespace + ":" + account.Name
}

// UserAccount is the reverse of AccountUser.
func UserAccount(user string) (Ref, bool) {
	rest, ok := strings.CutPrefix(user, "system:serviceaccount:")
	namespace, name, named := strings.Cut(rest, ":")
	return Ref{ServiceAccount, namespace, name}, ok && named
}

// BoundKey is an annotation that appears on a claim once it has a volume.
const BoundKey = "pv.kubernetes.io/bind-completed"
