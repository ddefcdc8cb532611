package e2e

import "slices"

// A twinState says how far an object's deletion has come. States only ever increase.
type twinState int

const (
	twinAlive twinState = iota
	twinTerminating
	twinGone
)

func (s twinState) String() string { return [...]string{"alive", "terminating", "gone"}[s] }

// twinStates has the state of each object in one copy of a scene.
type twinStates map[*sceneObject]twinState

func (states twinStates) allGone(objects []*sceneObject) bool {
	return !slices.ContainsFunc(objects, func(o *sceneObject) bool { return states[o] != twinGone })
}

// cascade returns the targets, and all that Kubernetes deletes with them if nothing is denied or stuck.
func (s *scene) cascade() []*sceneObject {
	states := twinStates{}
	for _, o := range s.objects {
		containerGone := states[o.namespace] == twinGone || states[o.crd] == twinGone
		ownersGone := len(o.owners) > 0 && states.allGone(o.owners)
		if s.isTarget(o) || containerGone || ownersGone {
			states[o] = twinGone
		}
	}
	return s.filter(func(o *sceneObject) bool { return states[o] == twinGone })
}

// predict returns the states in which a plain DELETE of each target leaves the scene. Kubernetes never says
// that it has finished, so this tells the test what to wait for. Each run checks it against the cluster.
func (s *scene) predict() twinStates {
	states := twinStates{}
	for changed := true; changed; {
		changed = false
		for _, o := range s.objects {
			next := s.nextState(o, states)
			changed = changed || next != states[o]
			states[o] = next
		}
	}
	return states
}

func (s *scene) nextState(o *sceneObject, states twinStates) twinState {
	switch {
	case !s.getsDeleted(o, states):
		return twinAlive
	case o.finalizer == sceneStuck || !states.allGone(s.contents(o)):
		return twinTerminating
	default:
		return twinGone
	}
}

// getsDeleted reports whether somebody sends a DELETE for the object that is accepted.
func (s *scene) getsDeleted(o *sceneObject, states twinStates) bool {
	byCaller := s.isTarget(o) && !s.isForbidden(o) && o.guard == ""
	byGarbageCollector := len(o.owners) > 0 && states.allGone(o.owners) && o.admitsControllers()
	byNamespaceController := states[o.namespace] != twinAlive && o.admitsControllers()
	// The API server removes the instances of a terminating CRD from storage, past RBAC and admission.
	byAPIServer := states[o.crd] != twinAlive
	return byCaller || byGarbageCollector || byNamespaceController || byAPIServer
}

func (o *sceneObject) admitsControllers() bool { return o.guard == "" || o.guard == sceneDenyUsers }

// unlike returns the objects that are not in their predicted state.
func (s *scene) unlike(predicted, observed twinStates) []*sceneObject {
	return s.filter(func(o *sceneObject) bool {
		// The namespace controller stops deleting a kind at the first object that is denied. So in a
		// Namespace that stays terminating, the others may or may not go.
		if predicted[o.namespace] == twinTerminating && predicted[o] == twinGone {
			return observed[o] == twinAlive
		}
		return observed[o] != predicted[o]
	})
}
