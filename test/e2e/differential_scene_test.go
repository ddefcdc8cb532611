package e2e

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A scene describes some objects, what restricts their deletion, and which of them to delete. It is plain data.
type scene struct {
	seed uint64
	// objects come after their owners, their Namespace and their CRD.
	objects []*sceneObject
	targets []*sceneObject
	// forbidden are the kinds that RBAC does not let the caller delete.
	forbidden []sceneKind
	// denialReason is what admission policies answer with: Invalid is HTTP 422, and Forbidden is 403.
	denialReason metav1.StatusReason
}

type sceneObject struct {
	kind sceneKind
	// name is unique in the scene.
	name string
	// namespace is nil for a cluster-scoped object, and crd for a built-in one.
	namespace, crd *sceneObject
	owners         []*sceneObject
	finalizer      sceneFinalizer
	guard          sceneGuard
	// blockedBy is the object that a sceneDenyWhileInUse guard looks for.
	blockedBy *sceneObject
}

type sceneKind string

const (
	sceneNamespace   sceneKind = "Namespace"
	sceneCRD         sceneKind = "CustomResourceDefinition"
	sceneClusterRole sceneKind = "ClusterRole"
	sceneConfigMap   sceneKind = "ConfigMap"
	sceneSecret      sceneKind = "Secret"
	sceneWidget      sceneKind = "Widget"
	sceneDeployment  sceneKind = "Deployment"
	sceneReplicaSet  sceneKind = "ReplicaSet"
	scenePod         sceneKind = "Pod"
)

type sceneFinalizer string

const (
	// sceneCleared is removed by a stand-in controller once its object is terminating.
	sceneCleared sceneFinalizer = "example.com/cleared"
	// sceneStuck is removed by nobody.
	sceneStuck sceneFinalizer = "example.com/stuck"
)

// A sceneGuard is an admission rule for an object's DELETE.
type sceneGuard string

const (
	sceneDenyEveryone sceneGuard = "deny-everyone"
	// sceneDenyUsers admits only the garbage collector and the namespace controller.
	sceneDenyUsers sceneGuard = "deny-users"
	// sceneDenyWhileInUse protects a Namespace or CRD for as long as one particular object in it exists.
	sceneDenyWhileInUse sceneGuard = "deny-while-in-use"
)

// isContainer reports whether deleting the object deletes others that it does not own.
func (o *sceneObject) isContainer() bool { return o.kind == sceneNamespace || o.kind == sceneCRD }

// isGenerated reports whether Kubernetes creates the object, for a Deployment.
func (o *sceneObject) isGenerated() bool { return o.kind == sceneReplicaSet || o.kind == scenePod }

func (o *sceneObject) isIn(container *sceneObject) bool {
	return o.namespace == container || o.crd == container
}

func (s *scene) filter(wanted func(*sceneObject) bool) []*sceneObject {
	return sceneFilter(s.objects, wanted)
}

func (s *scene) ofKind(kind sceneKind) []*sceneObject {
	return s.filter(func(o *sceneObject) bool { return o.kind == kind })
}

func (s *scene) contents(container *sceneObject) []*sceneObject {
	return s.filter(func(o *sceneObject) bool { return o.isIn(container) })
}

func (s *scene) dependents(owner *sceneObject) []*sceneObject {
	return s.filter(func(o *sceneObject) bool { return slices.Contains(o.owners, owner) })
}

// isParent reports whether the object has contents or dependents.
func (s *scene) isParent(o *sceneObject) bool {
	return len(s.contents(o)) > 0 || len(s.dependents(o)) > 0
}

func (s *scene) isTarget(o *sceneObject) bool { return slices.Contains(s.targets, o) }

func (s *scene) isForbidden(o *sceneObject) bool { return slices.Contains(s.forbidden, o.kind) }

func sceneFilter(objects []*sceneObject, wanted func(*sceneObject) bool) []*sceneObject {
	return slices.DeleteFunc(slices.Clone(objects), func(o *sceneObject) bool { return !wanted(o) })
}

// String gives the targets and the caller's rights, and then a line for each object.
func (s *scene) String() string {
	lines := []string{fmt.Sprintf("seed %d: delete %v", s.seed, s.targets)}
	if len(s.forbidden) > 0 {
		lines[0] += fmt.Sprintf(" as a caller who may not delete any %v", s.forbidden)
	}
	for _, o := range s.objects {
		lines = append(lines, "  "+o.describe())
	}
	return strings.Join(lines, "\n")
}

func (o *sceneObject) String() string { return o.name }

func (o *sceneObject) describe() string {
	text := o.name
	if o.namespace != nil {
		text += " in " + o.namespace.name
	}
	if len(o.owners) > 0 {
		text += fmt.Sprintf(", owned by %v", o.owners)
	}
	if o.finalizer != "" {
		text += ", finalizer " + string(o.finalizer)
	}
	if o.guard != "" {
		text += ", guard " + string(o.guard)
	}
	if o.blockedBy != nil {
		text += " (by " + o.blockedBy.name + ")"
	}
	return text
}
