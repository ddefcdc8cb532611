package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDifferentialScenesDependOnlyOnTheSeed(t *testing.T) {
	for seed := range uint64(1000) {
		first := sceneFromSeed(seed)
		assert.Equal(t, first, sceneFromSeed(seed))
	}
}

func TestDifferentialDefaultSeedsCoverEveryIngredient(t *testing.T) {
	covered := map[string]bool{}
	for i := range uint64(twinDefaultSeeds) {
		for ingredient, present := range sceneIngredients(sceneFromSeed(twinDefaultFirstSeed + i)) {
			covered[ingredient] = covered[ingredient] || present
		}
	}
	for ingredient, present := range covered {
		assert.True(t, present, "no default seed has %s", ingredient)
	}
}

// sceneIngredients says of each ingredient whether the scene has it. Only objects in the cascade count.
func sceneIngredients(s *scene) map[string]bool {
	cascade := s.cascade()
	predicted := s.predict()
	restricted := func(o *sceneObject) bool { return o.guard != "" || s.isForbidden(o) }
	found := map[string]bool{
		"one target":     len(s.targets) == 1,
		"three targets":  len(s.targets) == 3,
		"no restriction": !slices.ContainsFunc(cascade, restricted),
	}
	for _, o := range cascade {
		for ingredient, present := range sceneIngredientsOf(s, o, predicted) {
			found[ingredient] = found[ingredient] || present
		}
	}
	return found
}

func sceneIngredientsOf(s *scene, o *sceneObject, predicted twinStates) map[string]bool {
	isNamespace := o.kind == sceneNamespace && len(s.contents(o)) > 0
	isCRD := o.kind == sceneCRD && len(s.contents(o)) > 0
	isOwner := len(s.dependents(o)) > 0
	isTarget := s.isTarget(o)
	isForbidden := s.isForbidden(o)
	// goesAsChild is true if kubectl succeeds, and Kubernetes deletes the object unasked.
	goesAsChild := !isTarget && predicted.allGone(s.cascade())
	ownsOutside := slices.ContainsFunc(s.dependents(o), func(d *sceneObject) bool { return !d.isIn(o) })
	sharesDependent := slices.ContainsFunc(s.dependents(o), func(d *sceneObject) bool {
		return !slices.Contains(s.cascade(), d)
	})
	// A container's dependent that owns some of its contents makes a cycle in teardown's order.
	closesCycle := slices.ContainsFunc(s.dependents(o), func(d *sceneObject) bool {
		ownsContents := slices.ContainsFunc(s.dependents(d), func(inner *sceneObject) bool { return inner.isIn(o) })
		return ownsContents && predicted[d] == twinAlive
	})
	return map[string]bool{
		"a Namespace as a target":                isNamespace && isTarget,
		"a CRD as a target":                      isCRD && isTarget,
		"a Namespace that goes with its owner":   isNamespace && !isTarget,
		"a CRD that goes with its owner":         isCRD && !isTarget,
		"a Namespace with a dependent outside":   o.kind == sceneNamespace && ownsOutside,
		"a CRD with a dependent of another kind": o.kind == sceneCRD && ownsOutside,
		"a ClusterRole as an owner":              o.kind == sceneClusterRole && isOwner,
		"a custom resource as an owner":          o.kind == sceneWidget && isOwner,
		"a Deployment":                           o.kind == sceneDeployment,
		"a chain of owners":                      isOwner && len(o.owners) > 0 && o.kind != sceneReplicaSet,
		"two owners that both go":                len(o.owners) == 2 && predicted.allGone(o.owners),
		"a dependent that another owner keeps":   sharesDependent,

		"a finalizer that is cleared":  o.finalizer == sceneCleared && predicted[o] == twinGone,
		"an owner that is stuck":       o.finalizer == sceneStuck && isOwner && predicted[o] == twinTerminating,
		"a container that stays stuck": (isNamespace || isCRD) && predicted[o] == twinTerminating,
		"a stuck container on a cycle": closesCycle && predicted[o] == twinTerminating,

		"RBAC that forbids a Namespace": isForbidden && isNamespace && isTarget,
		"RBAC that forbids an owner":    isForbidden && isOwner && isTarget,
		"RBAC that forbids a child":     isForbidden && goesAsChild,

		"a policy that protects a Namespace":   o.guard != "" && o.blockedBy == nil && isNamespace && isTarget,
		"a policy that protects a CRD":         o.guard != "" && o.blockedBy == nil && isCRD && isTarget,
		"a policy that protects an owner":      o.guard != "" && isOwner && !o.isContainer() && isTarget,
		"a child that only Kubernetes deletes": o.guard == sceneDenyUsers && goesAsChild,
		"a child that nobody may delete":       o.guard == sceneDenyEveryone && !isTarget && predicted[o] == twinAlive,
		"a protected instance of a CRD":        o.guard == sceneDenyEveryone && goesAsChild,
		"a guard on a Namespace's contents":    o.guard == sceneDenyWhileInUse && isNamespace,
		"a guard on a CRD's instances":         o.guard == sceneDenyWhileInUse && isCRD,
	}
}
