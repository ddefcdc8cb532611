package engine

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/target"
)

// mostNamesakes is how often a dependent of one name is deleted before it counts as recreated.
const mostNamesakes = 3

// older reports whether a version is known to precede another.
func older(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// see takes in a live object, from a watch, a list or a GET.
func (r *run) see(o *object.Object) {
	it := r.byUID[o.UID]
	switch {
	case it == nil:
		r.seeStranger(o)
	case !it.isObject() || older(o.Version, it.Version):
	case it.Resource.GetAction() == v1.Resource_KEEP:
		// A controller may have adopted it again before its owner went.
		if slices.ContainsFunc(o.Owners, func(owner object.Owner) bool { return r.byUID[owner.UID].doomed() && !r.byUID[owner.UID].present() }) && it.state() == v1.Resource_KEPT {
			r.rescue(it)
		}
	case !it.present():
	case o.Terminating():
		it.terminating, it.Version = true, o.Version
	case o.Version != it.Version && !it.going():
		r.recheck(it, o)
	}
}

// recheck decides whether an object that has changed is still to be deleted.
func (r *run) recheck(it *item, o *object.Object) {
	if reason := plan.Keeps(r.rules, o, it.IgnoredMarkers); reason != "" {
		r.keep(it, v1.Resource_KEEP, reason)
	} else if reason := r.disowned(it, o); reason != "" && r.namespaceOf(it.ref) == nil {
		r.keep(it, v1.Resource_NONE, reason)
	} else {
		it.Version = o.Version
	}
}

// disowned says why an object no longer belongs to what brought it into the job.
func (r *run) disowned(it *item, o *object.Object) string {
	if !target.Wears(o, it.Badges) {
		return "it no longer belongs to its release"
	}
	if !it.Dependent || it.Bound || it.Badges != nil || len(it.Owners) == 0 {
		return ""
	}
	var owned bool
	for _, reference := range o.Owners {
		owner := r.byUID[reference.UID]
		if owned = owned || owner.doomed(); !owner.doomed() && (owner != nil || !slices.Contains(it.OwnerUids, reference.UID)) {
			return "it now belongs to " + reference.Kind.Kind + " " + reference.Name
		}
	}
	// An Orphan delete of the job's own strips the references of doomed dependents too.
	if owned || slices.ContainsFunc(it.Owners, func(index int32) bool {
		owner := r.items[index]
		return owner.Resource.GetOrphan() && (owner.sent || owner.inFlight || owner.going())
	}) {
		return ""
	}
	return "somebody has detached it from its owner"
}

// seeStranger takes in an object that was not planned.
func (r *run) seeStranger(o *object.Object) {
	namesake := r.byRef[o.Ref()]
	if namesake != nil && older(o.Version, namesake.Version) {
		return
	}
	var owners []int32
	foreign := false
	for _, reference := range o.Owners {
		if owner := r.byUID[reference.UID]; owner.doomed() && object.CanOwn(owner.ref.Namespace, o.Namespace) {
			owners = append(owners, owner.Resource.GetIndex())
		} else {
			foreign = true
		}
	}
	switch _, derived := object.ServiceOf(o); {
	case len(owners) > 0 && r.adopt(o, owners, foreign, namesake), derived && namesake != nil && namesake.Bound:
		if namesake != nil {
			r.gone(namesake, true)
		}
	case namesake != nil:
		r.replaced(namesake)
	}
}

// adopt adds a straggler: an object that a doomed owner gained after planning.
// It reports whether it did.
func (r *run) adopt(o *object.Object, owners []int32, foreign bool, namesake *item) bool {
	var ignored []string
	reason := ""
	for _, index := range owners {
		owner := r.items[index]
		if ignored = append(ignored, owner.IgnoredMarkers...); owner.OrphansAll {
			reason = "the dependents of " + owner.ref.String() + " are orphaned"
		}
	}
	if !o.Is(object.ReplicaSet, object.ControllerRevision, object.EndpointSlice) {
		ignored = nil
	}
	if reason = cmp.Or(plan.Keeps(r.rules, o, ignored), reason); o.Terminating() {
		reason = ""
	}
	generation := int32(0)
	if namesake != nil {
		generation = namesake.generation + 1
	}
	// What has another owner, or would have been refused as a target, is not the job's to delete.
	unsafe := foreign || o.Is(object.Namespace, object.CRD, object.Node) || target.IsRelease(o)
	if r.halted || reason == "" && (unsafe || generation > mostNamesakes || r.job.GetCounts().GetTotal() >= 2*target.MaxObjects) {
		return false
	}

	effect, parent := r.rules.For(o.Ref(), o.Labels), r.items[owners[0]]
	step := &storev1.Step{
		Resource: &v1.Resource{
			ApiVersion: o.Type.APIVersion, Kind: o.Type.Kind, Namespace: o.Namespace, Name: o.Name, Uid: o.UID,
			State: v1.Resource_PENDING, Action: v1.Resource_DELETE, Index: int32(len(r.items)), Parent: &owners[0],
			Why: "made during the job, and owned by " + parent.ref.String(),
		},
		Version: o.Version, Owners: owners, Dependent: true, Straggler: true, IgnoredMarkers: ignored,
		Timeout: durationpb.New(effect.Timeout(corev1.DefaultTerminationGracePeriodSeconds)), RemoveFinalizers: effect.RemoveFinalizers,
	}
	for _, owner := range o.Owners {
		step.OwnerUids = append(step.OwnerUids, owner.UID)
	}
	it := r.add(step)
	// A look that began before now says nothing about it.
	it.terminating, it.generation, it.readyAt = o.Terminating(), generation, time.Now()
	r.tie(it)
	r.move(it, v1.Resource_PENDING, "")
	if reason != "" {
		r.keep(it, v1.Resource_KEEP, reason)
		return true
	}
	r.straggledAt = time.Now()
	r.guard(it)
	r.advance(it)
	return true
}

// seeGone takes in the word of a watch that an object was deleted.
func (r *run) seeGone(o *object.Object) {
	if it := r.byUID[o.UID]; it != nil && it.isObject() {
		r.gone(it, false)
	}
}
