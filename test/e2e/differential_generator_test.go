package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type sceneGenerator struct {
	*scene
	random *rand.Rand
	// home is a Namespace that is never deleted, so what goes in it goes only by name, owner or CRD.
	home *sceneObject
}

// sceneFromSeed is a pure function of the seed.
func sceneFromSeed(seed uint64) *scene {
	g := &sceneGenerator{scene: &scene{seed: seed}, random: rand.New(rand.NewPCG(seed, 0))}
	g.home = &sceneObject{kind: sceneNamespace, name: "home"}
	g.objects = []*sceneObject{g.home}
	g.denialReason = scenePick(g, []metav1.StatusReason{metav1.StatusReasonInvalid, metav1.StatusReasonForbidden})

	g.addClusterScoped()
	for range 4 + g.random.IntN(4) {
		g.addNamespaced()
	}
	g.chooseTargets()
	g.addFinalizers()
	for range scenePick(g, []int{0, 1, 1, 2, 2}) {
		g.addRestriction()
	}
	return g.scene
}

func scenePick[T any](g *sceneGenerator, from []T) T { return from[g.random.IntN(len(from))] }

func (g *sceneGenerator) chance(percent int) bool { return g.random.IntN(100) < percent }

// add names an object after its kind and position, and puts it in the scene.
func (g *sceneGenerator) add(o *sceneObject) *sceneObject {
	word := strings.ToLower(string(o.kind))
	if o.kind == sceneCRD {
		word = "crd"
	}
	o.name = fmt.Sprintf("%s-%d", word, len(g.objects))
	if o.kind == sceneWidget {
		o.crd = g.ofKind(sceneCRD)[0]
	}
	g.objects = append(g.objects, o)
	return o
}

// isEligible reports whether an object may be made an owner or a target, or be given a finalizer or a guard.
func (g *sceneGenerator) isEligible(o *sceneObject) bool { return o != g.home && !o.isGenerated() }

func (g *sceneGenerator) isFilledContainer(o *sceneObject) bool { return len(g.contents(o)) > 0 }

func (g *sceneGenerator) addClusterScoped() {
	kinds := []sceneKind{sceneNamespace}
	for _, kind := range []sceneKind{sceneClusterRole, sceneCRD} {
		if g.chance(60) {
			kinds = append(kinds, kind)
		}
	}
	if g.chance(30) {
		kinds = append(kinds, scenePick(g, []sceneKind{sceneClusterRole, sceneNamespace}))
	}
	g.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	for _, kind := range kinds {
		g.add(&sceneObject{kind: kind, owners: g.chooseOwners(nil)})
	}
}

func (g *sceneGenerator) addNamespaced() {
	kinds := []sceneKind{sceneConfigMap, sceneSecret}
	if len(g.ofKind(sceneCRD)) > 0 {
		kinds = append(kinds, sceneWidget, sceneWidget)
	}
	if len(g.ofKind(sceneDeployment)) == 0 {
		kinds = append(kinds, sceneDeployment)
	}
	namespace := scenePick(g, g.ofKind(sceneNamespace))
	o := g.add(&sceneObject{kind: scenePick(g, kinds), namespace: namespace, owners: g.chooseOwners(namespace)})
	if o.kind == sceneDeployment {
		replicaSet := g.add(&sceneObject{kind: sceneReplicaSet, namespace: namespace, owners: []*sceneObject{o}})
		g.add(&sceneObject{kind: scenePod, namespace: namespace, owners: []*sceneObject{replicaSet}})
	}
}

// chooseOwners picks up to two owners that Kubernetes allows: cluster-scoped ones, or those in the same namespace.
func (g *sceneGenerator) chooseOwners(namespace *sceneObject) []*sceneObject {
	candidates := g.filter(func(o *sceneObject) bool {
		return g.isEligible(o) && (o.namespace == nil || o.namespace == namespace)
	})
	var owners []*sceneObject
	for range min(len(candidates), scenePick(g, []int{0, 0, 1, 1, 1, 2})) {
		owner := scenePick(g, candidates)
		if !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// chooseTargets starts with a parent where there is one, so that something cascades.
func (g *sceneGenerator) chooseTargets() {
	eligible := g.filter(g.isEligible)
	ownsContainer := func(o *sceneObject) bool { return slices.ContainsFunc(g.dependents(o), g.isFilledContainer) }
	roles := []func(*sceneObject) bool{g.isFilledContainer, ownsContainer, g.isParent}
	parents := sceneFilter(eligible, g.isParent)
	if len(parents) == 0 {
		parents = eligible
	}
	g.targets = []*sceneObject{g.pickPreferring(parents, scenePick(g, roles))}
	for range g.random.IntN(3) {
		target := scenePick(g, eligible)
		if !g.isTarget(target) {
			g.targets = append(g.targets, target)
		}
	}
}

// pickPreferring picks one of the preferred objects, or any if there is none.
func (g *sceneGenerator) pickPreferring(from []*sceneObject, preferred func(*sceneObject) bool) *sceneObject {
	best := sceneFilter(from, preferred)
	if len(best) == 0 {
		return scenePick(g, from)
	}
	return scenePick(g, best)
}

func (g *sceneGenerator) addFinalizers() {
	for _, o := range g.filter(g.isEligible) {
		if g.chance(20) {
			o.finalizer = sceneCleared
		}
	}
	if g.chance(20) {
		scenePick(g, sceneFilter(g.cascade(), g.isEligible)).finalizer = sceneStuck
	}
}

// addRestriction restricts the deletion of an object in the cascade. Anywhere else it would have no effect.
func (g *sceneGenerator) addRestriction() {
	isChild := func(o *sceneObject) bool { return !g.isTarget(o) }
	isInstance := func(o *sceneObject) bool { return isChild(o) && o.crd != nil }
	roles := []func(*sceneObject) bool{g.isFilledContainer, g.isFilledContainer, g.isParent, isChild, isInstance}
	o := g.pickPreferring(sceneFilter(g.cascade(), g.isEligible), scenePick(g, roles))

	switch {
	case g.chance(30):
		g.forbid(o)
	case o.isContainer() && g.chance(35):
		g.addGuard(o, sceneDenyWhileInUse)
	default:
		g.addGuard(o, scenePick(g, []sceneGuard{sceneDenyEveryone, sceneDenyUsers}))
	}
}

// forbid takes away the right to delete the object's kind. For a Deployment, it may be a kind under it instead.
func (g *sceneGenerator) forbid(o *sceneObject) {
	kind := o.kind
	if kind == sceneDeployment {
		kind = scenePick(g, []sceneKind{sceneDeployment, sceneReplicaSet, scenePod})
	}
	if !slices.Contains(g.forbidden, kind) {
		g.forbidden = append(g.forbidden, kind)
	}
}

func (g *sceneGenerator) addGuard(o *sceneObject, guard sceneGuard) {
	if o.guard != "" {
		return
	}
	o.guard = guard
	if guard != sceneDenyWhileInUse {
		return
	}
	// The guard looks for a new object that can go only with this container. If anything else could delete
	// it, the result of kubectl's DELETEs would depend on their timing.
	if o.kind == sceneCRD {
		o.blockedBy = g.add(&sceneObject{kind: sceneWidget, namespace: g.home})
	} else {
		o.blockedBy = g.add(&sceneObject{kind: sceneSecret, namespace: o})
	}
}
