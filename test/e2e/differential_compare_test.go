package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// A twinResult is what became of the two copies of a scene.
type twinResult struct {
	scene *scene

	// theirs is kubectl's copy once it has settled, and denied are the targets whose DELETE was denied there.
	theirs twinStates
	denied []*sceneObject

	// ours is teardown's copy just after the job ended, with this state and message.
	ours    twinStates
	state   v1.Job_State
	message string
	// remaining are the objects that the job reported as deleted, and that were still there.
	remaining testcluster.Refs
	// refusals and writes are set for a refused job. writes are the requests by which it changed the cluster.
	refusals []twinRefusal
	writes   []string
}

type twinRefusal struct {
	reason  string
	objects []*sceneObject
}

func (r twinResult) theirsSucceeded() bool {
	return len(r.denied) == 0 && r.theirs.allGone(r.scene.cascade())
}

// deletedOnlyInOurs counts a terminating object as deleted, since that cannot be taken back.
func (r twinResult) deletedOnlyInOurs() []*sceneObject {
	return r.scene.filter(func(o *sceneObject) bool { return r.ours[o] != twinAlive && r.theirs[o] == twinAlive })
}

// violations returns a sentence for each broken promise.
func (r twinResult) violations() []string {
	var found []string
	for _, o := range r.deletedOnlyInOurs() {
		found = append(found, fmt.Sprintf("%s is %s after teardown, but alive after kubectl", o, r.ours[o]))
	}
	switch {
	case r.state == v1.Job_SUCCEEDED:
		found = append(found, r.successViolations()...)
	case r.state == v1.Job_REFUSED:
		found = append(found, r.refusalViolations()...)
	case r.theirsSucceeded():
		found = append(found, fmt.Sprintf("the job is %s, but kubectl succeeded", r.state))
	}
	return found
}

func (r twinResult) successViolations() (found []string) {
	for _, ref := range r.remaining {
		found = append(found, fmt.Sprintf("the job succeeded and reported %s as deleted, but it is there", ref))
	}
	for _, o := range r.scene.cascade() {
		if r.ours[o] != twinGone {
			found = append(found, fmt.Sprintf("the job succeeded, but %s is %s", o, r.ours[o]))
		}
	}
	return found
}

func (r twinResult) refusalViolations() (found []string) {
	if len(r.refusals) == 0 {
		found = append(found, "the job was refused with no reason")
	}
	for _, refusal := range r.refusals {
		if !r.justifies(refusal) {
			found = append(found, fmt.Sprintf("refusal %s of %v is not justified", refusal.reason, refusal.objects))
		}
	}
	for _, o := range r.scene.objects {
		if r.ours[o] != twinAlive {
			found = append(found, fmt.Sprintf("the job was refused, but %s is %s", o, r.ours[o]))
		}
	}
	for _, write := range r.writes {
		found = append(found, "the job was refused, but sent "+write)
	}
	return found
}

// justifies accepts DENIED for a Namespace or CRD that kubectl could not delete either. No scene has the
// cause of any other refusal.
func (r twinResult) justifies(refusal twinRefusal) bool {
	return refusal.reason == "DENIED" && slices.ContainsFunc(refusal.objects, func(o *sceneObject) bool {
		return o.isContainer() && (slices.Contains(r.denied, o) || r.theirs[o] == twinAlive)
	})
}

func (r twinResult) summary() string {
	left := sceneFilter(r.scene.cascade(), func(o *sceneObject) bool { return r.theirs[o] != twinGone })
	return fmt.Sprintf("kubectl: denied %v, left %v\nteardown: %s: %s", r.denied, left, r.state, r.message)
}

func TestDifferentialComparison(t *testing.T) {
	role := &sceneObject{kind: sceneClusterRole, name: "role"}
	namespace := &sceneObject{kind: sceneNamespace, name: "shop", owners: []*sceneObject{role}}
	secret := &sceneObject{kind: sceneSecret, name: "keys", namespace: namespace}
	s := &scene{objects: []*sceneObject{role, namespace, secret}, targets: []*sceneObject{role}}

	allGone := twinStates{role: twinGone, namespace: twinGone, secret: twinGone}
	roleGone := twinStates{role: twinGone}
	emptied := twinStates{role: twinGone, secret: twinGone}
	stuck := twinStates{role: twinGone, namespace: twinTerminating, secret: twinTerminating}
	deniedNamespace := []twinRefusal{{reason: "DENIED", objects: []*sceneObject{namespace}}}

	// An object that a twinStates leaves out is alive.
	tests := map[string]struct {
		result twinResult
		want   []string
	}{
		"both succeed": {
			result: twinResult{theirs: allGone, ours: allGone, state: v1.Job_SUCCEEDED},
		},
		"both are denied": {
			result: twinResult{denied: s.targets, state: v1.Job_FAILED},
		},
		"ours is further along with what theirs is deleting": {
			result: twinResult{theirs: stuck, ours: emptied, state: v1.Job_FAILED},
		},
		"ours deletes less where theirs is stuck": {
			result: twinResult{theirs: stuck, ours: roleGone, state: v1.Job_FAILED},
		},
		"ours empties a Namespace that theirs keeps": {
			result: twinResult{theirs: roleGone, ours: emptied, state: v1.Job_FAILED},
			want:   []string{"keys is gone after teardown, but alive after kubectl"},
		},
		"ours starts to delete what theirs keeps": {
			result: twinResult{denied: s.targets, ours: twinStates{role: twinTerminating}, state: v1.Job_FAILED},
			want:   []string{"role is terminating after teardown, but alive after kubectl"},
		},
		"ours fails where theirs succeeds": {
			result: twinResult{theirs: allGone, ours: allGone, state: v1.Job_FAILED},
			want:   []string{"the job is FAILED, but kubectl succeeded"},
		},
		"ours succeeds with a part of the cascade left": {
			result: twinResult{theirs: allGone, ours: emptied, state: v1.Job_SUCCEEDED},
			want:   []string{"the job succeeded, but shop is alive"},
		},
		"ours reports an object as deleted too soon": {
			result: twinResult{
				theirs: allGone, ours: allGone, state: v1.Job_SUCCEEDED,
				remaining: testcluster.Refs{{Kind: "Namespace", Name: "shop"}},
			},
			want: []string{"the job succeeded and reported Namespace shop as deleted, but it is there"},
		},
		"DENIED where theirs is denied": {
			result: twinResult{denied: s.targets, state: v1.Job_REFUSED, refusals: deniedNamespace},
		},
		"DENIED where theirs leaves the container alive": {
			result: twinResult{theirs: roleGone, state: v1.Job_REFUSED, refusals: deniedNamespace},
		},
		"DENIED where theirs deletes the container": {
			result: twinResult{theirs: stuck, state: v1.Job_REFUSED, refusals: deniedNamespace},
			want:   []string{"refusal DENIED of [shop] is not justified"},
		},
		"DENIED for a container where theirs is denied only something else": {
			result: twinResult{denied: s.targets, theirs: stuck, state: v1.Job_REFUSED, refusals: deniedNamespace},
			want:   []string{"refusal DENIED of [shop] is not justified"},
		},
		"DENIED for an object that is not a container": {
			result: twinResult{
				denied: s.targets, state: v1.Job_REFUSED,
				refusals: []twinRefusal{{reason: "DENIED", objects: s.targets}},
			},
			want: []string{"refusal DENIED of [role] is not justified"},
		},
		"another refusal": {
			result: twinResult{denied: s.targets, state: v1.Job_REFUSED, refusals: []twinRefusal{{reason: "CYCLE"}}},
			want:   []string{"refusal CYCLE of [] is not justified"},
		},
		"refused with no reason": {
			result: twinResult{denied: s.targets, state: v1.Job_REFUSED},
			want:   []string{"the job was refused with no reason"},
		},
		"refused after a change": {
			result: twinResult{
				theirs: roleGone, ours: roleGone, state: v1.Job_REFUSED,
				refusals: deniedNamespace, writes: []string{"patch secrets/keys"},
			},
			want: []string{
				"the job was refused, but role is gone",
				"the job was refused, but sent patch secrets/keys",
			},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			test.result.scene = s
			require.Equal(t, test.want, test.result.violations())
		})
	}
}
