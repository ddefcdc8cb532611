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
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// mostNamesakes is how often a dependent of one name is deleted before it counts as recreated.
const mostNamesakes = 3

// older reports whether a version is known to precede another.
func older(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// see takes in a live object, from a watch, a list or a GET.
func (r *run) see(o *snapshot.Object) {
	it := r.byUID[o.UID]
	switch {
	case it == nil:
		r.seeStranger(o)
	case it.Resource.GetAction() == v1.Resource_HOOK:
		// The hook has replaced what an earlier run of it left, which may be in the job too.
		if earlier := r.byRef[o.Ref()]; earlier != nil && earlier.Resource.GetUid() != o.UID {
			r.gone(earlier, true)
		}
	case older(o.Version, it.Version):
	case it.Resource.GetAction() == v1.Resource_KEEP:
		r.retie(it, o)
		// A controller may have adopted it again before its owner went.
		if slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool { return r.byUID[owner.UID].doomed() && !r.byUID[owner.UID].present() }) && it.state() == v1.Resource_KEPT {
			r.rescue(it)
		}
	case !it.present():
	case o.Terminating():
		// Its version stays behind, so that after a restart no DELETE rewrites its policy unread.
		it.terminating = true
	case o.Version != it.Version && !it.going():
		r.retie(it, o)
		r.recheck(it, o)
	}
}

// retie notes the doomed owners that an object has gained since planning.
func (r *run) retie(it *item, o *snapshot.Object) {
	for _, reference := range o.Owners {
		owner := r.byUID[reference.UID]
		if !owner.doomed() || it.Straggler && it.open() || !snapshot.CanOwn(owner.ref.Namespace, o.Namespace) || slices.Contains(it.Owners, owner.Resource.GetIndex()) {
			continue
		}
		it.Owners, owner.dependents = append(it.Owners, owner.Resource.GetIndex()), append(owner.dependents, it)
		if r.touch(it); it.keptDependent() || it.Resource.GetOrphan() {
			r.orphanAbove(it)
		}
		if it.keptDependent() {
			r.rescue(it)
		}
	}
}

// keptAbove returns what keeps an object by way of an ancestor, or "".
func (r *run) keptAbove(s *snapshot.Snapshot, o *snapshot.Object) string {
	var reason string
	queue := []*snapshot.Object{o}
	for i := 0; i < len(queue); i++ {
		at := queue[i]
		if r.rules.For(at.Ref(), at.Labels).IgnoresKeep {
			// The plan has settled what that rule covers.
			return ""
		}
		if it := r.byUID[at.UID]; at != o && reason == "" && !it.doomed() && !at.Terminating() {
			if own := plan.Keeps(r.rules, at, nil); own != "" {
				reason = "kept with " + at.String() + ": " + own
			}
		}
		for _, reference := range at.Owners {
			if owner := s.ByUID(reference.UID); owner != nil && !r.byUID[owner.UID].doomed() && !slices.Contains(queue, owner) {
				queue = append(queue, owner)
			}
		}
	}
	return reason
}

// recheck decides whether an object that has changed is still to be deleted.
func (r *run) recheck(it *item, o *snapshot.Object) {
	if reason := plan.Keeps(r.rules, o, it.IgnoredMarkers); reason != "" {
		r.keep(it, v1.Resource_KEEP, reason)
	} else if reason := r.disowned(it, o); reason != "" && r.namespaceOf(it.ref) == nil {
		r.keep(it, v1.Resource_NONE, reason)
	} else if r.boundSinceReview(it, o) {
		r.skip(it, "it was bound to a volume after the plan was confirmed, and its data might be destroyed: plan again")
	} else {
		it.Version = o.Version
	}
}

func (r *run) boundSinceReview(claim *item, o *snapshot.Object) bool {
	reviewed := r.request.GetSpec().GetPlanDigest() != ""
	return reviewed && claim.Unbound && claim.open() && o.Annotations[snapshot.BoundKey] != ""
}

// disowned says why an object no longer belongs to what brought it into the job.
func (r *run) disowned(it *item, o *snapshot.Object) string {
	if !o.HasTags(it.Badges) {
		return spec.LeftRelease
	}
	outlivedOwners := it.outlivedOwners()
	if !it.Dependent || it.Bound || it.Badges != nil || len(it.Owners) == 0 && !outlivedOwners {
		return ""
	}
	var owned bool
	for _, reference := range o.Owners {
		owner := r.byUID[reference.UID]
		if !owner.doomed() && (owner != nil || !slices.Contains(it.OwnerUids, reference.UID)) {
			return spec.AdoptedBy(reference)
		}
		owned = owned || owner.doomed() || outlivedOwners
	}
	if owned || r.orphanedByJob(it) {
		return ""
	}
	return spec.Detached
}

// outlivedOwners reports whether an object is in a retry only because its owners were in the earlier job, and are gone.
func (it *item) outlivedOwners() bool {
	isOwner := func(p *storev1.Parent) bool { return p.GetRelation() == storev1.Parent_OWNER }
	return len(it.Owners) == 0 && it.Resource.Parent == nil && slices.ContainsFunc(it.EarlierParents, isOwner)
}

// orphanedByJob reports whether this job, or one that it retries, may have stripped an object's owner references.
func (r *run) orphanedByJob(it *item) bool {
	return slices.ContainsFunc(it.EarlierParents, (*storev1.Parent).GetOrphans) ||
		slices.ContainsFunc(it.Owners, func(index int32) bool {
			owner := r.items[index]
			return owner.Resource.GetOrphan() && !owner.FoundTerminating && (owner.sent || owner.inFlight)
		})
}

// seeStranger takes in an object that was not planned.
func (r *run) seeStranger(o *snapshot.Object) {
	namesake := r.byRef[o.Ref()]
	if namesake != nil && older(o.Version, namesake.Version) {
		return
	}
	var owners []int32
	foreign := false
	for _, reference := range o.Owners {
		if owner := r.byUID[reference.UID]; owner.doomed() && snapshot.CanOwn(owner.ref.Namespace, o.Namespace) {
			owners = append(owners, owner.Resource.GetIndex())
		} else {
			foreign = true
		}
	}
	switch _, derived := snapshot.ServiceOf(o); {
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
func (r *run) adopt(o *snapshot.Object, owners []int32, foreign bool, namesake *item) bool {
	var ignored []string
	reason := ""
	for _, index := range owners {
		owner := r.items[index]
		if ignored = append(ignored, owner.IgnoredMarkers...); owner.OrphansAll {
			reason = "the dependents of " + owner.ref.String() + " are orphaned"
		}
	}
	if !o.Is(snapshot.ReplicaSet, snapshot.ControllerRevision, snapshot.EndpointSlice) {
		ignored = nil
	}
	// These take more with them than a job that is under way can check.
	const unchecked = "it was made after planning, and what it holds has not been checked"
	if !foreign && o.Is(snapshot.Namespace, snapshot.CRD, snapshot.Node) {
		reason = unchecked
	}
	if reason = cmp.Or(plan.Keeps(r.rules, o, ignored), reason); o.Terminating() {
		reason = ""
	}
	generation := int32(0)
	if namesake != nil {
		generation = namesake.generation + 1
	}
	if r.halted || reason == "" && (foreign || generation > mostNamesakes || r.job.GetCounts().GetTotal() >= 2*spec.MaxObjects) {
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
	r.expect(it.ref.Kind)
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
	if tools.IsManager(o) && !o.Terminating() {
		r.skip(it, unchecked+": retry the job")
		return true
	}
	r.advance(it)
	return true
}

// seeGone takes in the word of a watch that an object was deleted.
func (r *run) seeGone(o *snapshot.Object) {
	if it := r.byUID[o.UID]; it != nil && it.isObject() {
		r.gone(it, false)
	}
}
