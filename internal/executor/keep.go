package executor

import (
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// keepPolicy gives the keep policy what a running job knows. The markers of an owner
// that the job deletes do not count, since that owner is checked for itself.
func (s *State) keepPolicy(snap *snapshot.Snapshot) *keep.Policy {
	return &keep.Policy{
		Rules: s.rules.Ruling,
		Parents: func(live *snapshot.Object) (parents []*snapshot.Object) {
			for _, reference := range live.Owners {
				owner := snap.ByUID(reference.UID)
				if owner != nil && !s.byUID[owner.UID].toDelete() {
					parents = append(parents, owner)
				}
			}
			return parents
		},
		// What is put back comes with the markers that its namesake was deleted in spite of.
		Overrides: func(live *snapshot.Object, marker keep.Marker) bool {
			o := s.byRef[live.Ref()]
			return o != nil && slices.Contains(o.IgnoredMarkers, marker.String())
		},
	}
}

// recheck decides whether an object that has changed is still to be deleted.
func (s *State) recheck(o *object, live *snapshot.Object) {
	keptBy := keep.Check(s.rules.Ruling, live, o.IgnoredMarkers)
	disowned := s.whyDisowned(o, live)
	wasReviewed := s.spec.GetPlanDigest() != ""
	switch {
	case keptBy.Keeps():
		s.keep(o, keptBy)
	case disowned != "" && s.namespaceOf(o.ref) == nil:
		s.takeOut(o, v1.Resource_NONE, disowned)
	case wasReviewed && o.Unbound && o.isOpen() && live.Annotations[snapshot.BoundKey] != "":
		s.skip(o, "it was bound to a volume after the plan was confirmed, and its data might be destroyed: plan again")
	default:
		o.Version = live.Version
	}
}

// whyDisowned says why an object no longer belongs to what brought it into the job, or returns "".
func (s *State) whyDisowned(o *object, live *snapshot.Object) string {
	if !live.HasTags(o.Badges) {
		return spec.LeftRelease
	}
	outlivedOwners := o.hasOutlivedOwners()
	if !o.Dependent || o.Bound || o.Badges != nil || len(o.Owners) == 0 && !outlivedOwners {
		return ""
	}
	var isOwned bool
	for _, reference := range live.Owners {
		owner := s.byUID[reference.UID]
		// An owner that it had when it was planned, and that is not in the job, was gone by then.
		wasGone := owner == nil && slices.Contains(o.OwnerUids, reference.UID)
		if !owner.toDelete() && !wasGone {
			return spec.AdoptedBy(reference)
		}
		isOwned = isOwned || owner.toDelete() || outlivedOwners
	}
	if isOwned || s.mayHaveOrphaned(o) {
		return ""
	}
	return spec.Detached
}

// hasOutlivedOwners reports whether an object is in a retry only because
// its owners were in the earlier job, and are gone.
func (o *object) hasOutlivedOwners() bool {
	isOwner := func(p *storev1.Parent) bool { return p.GetRelation() == storev1.Parent_OWNER }
	return len(o.Owners) == 0 && o.Resource.Parent == nil && slices.ContainsFunc(o.EarlierParents, isOwner)
}

// mayHaveOrphaned reports whether this job, or one that it retries, may have stripped an object's owner references.
func (s *State) mayHaveOrphaned(o *object) bool {
	orphans := func(owner *object) bool { return owner.mayBeOrphaning() && !owner.FoundTerminating }
	return slices.ContainsFunc(o.EarlierParents, (*storev1.Parent).GetOrphans) ||
		slices.ContainsFunc(s.objectsAt(o.Owners), orphans)
}

// mayBeOrphaning reports whether a DELETE with the Orphan policy may have reached the cluster.
func (o *object) mayBeOrphaning() bool {
	return o.Resource.GetOrphan() && (o.deletion.sent || o.deletion.inFlight)
}

// keep makes sure that an object survives, though it was to be deleted.
func (s *State) keep(o *object, reason keep.Reason) {
	o.KeptWithAncestor = reason.Inherited
	s.takeOut(o, v1.Resource_KEEP, reason.String())
}

// takeOut ends the deletion of an object, and of all that is in the job only because of it.
// With KEEP they are saved from any cascade. With NONE they are simply no longer the job's.
func (s *State) takeOut(top *object, action v1.Resource_Action, reason string) {
	below := reachable(top, func(o *object) []*object {
		return slices.Concat(o.dependents, where(o.brought, func(brought *object) bool { return brought.Dependent }))
	})
	all := where(append([]*object{top}, below...), func(o *object) bool { return !o.isGoing() })
	// All are marked before any finishes, since that starts what follows it.
	for _, o := range all {
		o.Resource.Action = action
		o.LeftToNamespace = false
		o.LeftTo = nil
	}
	for _, o := range all {
		if action == v1.Resource_KEEP {
			s.saveFromCascade(o)
		}
		s.recheckContainersOf(o)
		s.takeBackLeft(o)
	}
	for _, o := range slices.Backward(all) {
		if o == top {
			s.finish(o.item, kept, reason)
			continue
		}
		o.KeptWithAncestor = true
		s.finish(o.item, kept, keep.With(top.ref, reason))
	}
}

// saveFromCascade changes the plan around an object that has just come to be kept.
func (s *State) saveFromCascade(o *object) {
	for _, owner := range s.objectsAt(o.Owners) {
		// No propagation policy saves Endpoints from their Service, for example.
		if o.Bound && owner.canBeSkipped() {
			s.skip(owner, "the kept "+o.ref.String()+" would die with it")
		}
	}
	s.orphanAbove(o)
	s.detachKept(o)
}

func (s *State) orphanAbove(o *object) {
	for _, owner := range s.ancestors(o) {
		// A DELETE that is under way has its policy already.
		if !owner.isGoing() && !owner.deletion.inFlight {
			s.orphan(owner)
		}
	}
}

func (s *State) orphan(owner *object) {
	owner.Resource.Orphan = true
	owner.deletion.prepared = false
	s.save(owner.item)
}

func (o *object) isKeptDependent() bool { return o.action() == v1.Resource_KEEP && len(o.Owners) > 0 }

func (o *object) canBeSkipped() bool { return o.isOpen() && !o.isGoing() }

// skip ends an object without asking it, and with it the owners whose cascade would take it.
func (s *State) skip(o *object, reason string) {
	for _, owner := range s.ancestors(o) {
		if owner.canBeSkipped() {
			s.finish(owner.item, skipped, "it would take "+o.ref.String()+" with it, and "+reason)
		}
	}
	if o.isOpen() {
		s.finish(o.item, skipped, reason)
	}
	s.recheckContainersOf(o)
}
