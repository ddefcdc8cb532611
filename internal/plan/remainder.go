package plan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// Remainder returns the entries for a retry, from those of a finished job and from its steps.
func Remainder(earlier []*storev1.Entry, steps []*storev1.Step) []*storev1.Entry {
	// outcomes holds the state of each object that the job saw, or found absent, or kept.
	outcomes := map[snapshot.Ref]v1.Resource_State{}
	for _, step := range steps {
		r := step.GetResource()
		if isObject(step) && (r.GetUid() != "" || !Unfinished(step)) {
			outcomes[snapshot.RefOf(r)] = r.GetState()
		}
	}

	var entries []*storev1.Entry
	carried := map[snapshot.Ref]bool{}
	for _, entry := range earlier {
		ref := snapshot.RefOf(entry.GetObject()).Stored()
		outcome, known := outcomes[ref]
		orphaned := slices.ContainsFunc(entry.GetDependent().GetParents(), (*storev1.Parent).GetOrphans)
		switch {
		case manager.IsRanHook(entry):
			entries = append(entries, entry)
		case entry.GetObject().GetUid() != "" && !known:
			// What the job was told of an object that it could not see still holds, its UID above all.
			entries = append(entries, entry)
			carried[ref] = true
		case orphaned && outcome == v1.Resource_KEPT:
			// Nothing in the cluster shows the owner that it may be kept with.
			remembered := proto.CloneOf(entry)
			remembered.Origin = storev1.Entry_REMEMBERED
			entries = append(entries, remembered)
			carried[ref] = true
		}
	}

	for _, step := range steps {
		r := step.GetResource()
		switch {
		case r.GetAction() == v1.Resource_HOOK && step.GetAccepted():
			entries = append(entries, manager.RanHook(r))
		case !isObject(step), carried[snapshot.RefOf(r)]:
		case Unfinished(step), r.GetState() == v1.Resource_KEPT && len(step.GetHints()) > 0:
			entries = append(entries, entryFor(step, steps))
		}
	}
	return entries
}

func isObject(step *storev1.Step) bool {
	return step.GetTask() == storev1.Step_TASK_UNSPECIFIED && step.GetResource().GetAction() != v1.Resource_HOOK
}

// Unfinished reports whether a step leaves a retry something to do.
func Unfinished(step *storev1.Step) bool {
	if step.GetTask() != storev1.Step_TASK_UNSPECIFIED {
		// An early DELETE ends as its subject does, which answers for it.
		made := step.GetPhase() == storev1.Step_DONE || step.GetPhase() == storev1.Step_WAIVED
		return !made && step.GetTask() != storev1.Step_BEGIN
	}
	switch step.GetResource().GetState() {
	case v1.Resource_DELETED, v1.Resource_ABSENT, v1.Resource_KEPT, v1.Resource_RECREATED:
		return false
	}
	return true
}

func entryFor(step *storev1.Step, steps []*storev1.Step) *storev1.Entry {
	r := step.GetResource()
	entry := &storev1.Entry{
		Object: snapshot.ReferenceTo(r), Why: r.GetWhy(), Hints: step.GetHints(), Selected: step.GetSelected(),
	}
	if step.GetViaProject() {
		entry.Object.ApiVersion = snapshot.Project.Group + "/v1"
		entry.Object.Kind = snapshot.Project.Kind
	}
	// What was only left to Kubernetes this time may be the retry's to delete.
	left := step.GetLeftToNamespace() || step.LeftTo != nil || step.GetDenied()
	awaited := r.GetAction() == v1.Resource_AWAIT && !left
	dependent := step.GetDependent() || step.GetBadges() != nil
	switch {
	case r.GetState() == v1.Resource_KEPT, r.GetAction() == v1.Resource_KEEP, dependent && r.GetUid() == "":
		entry.Origin = storev1.Entry_REMEMBERED
	case dependent:
		entry.Origin = storev1.Entry_DEPENDENT
		entry.Dependent = dependentFor(step, steps)
		entry.Dependent.Awaited = awaited
	case awaited:
		entry.Origin = storev1.Entry_AWAITED
	case step.GetOnPurpose():
		entry.Origin = storev1.Entry_NAMED
	default:
		entry.Origin = storev1.Entry_MANIFEST
	}
	return entry
}

func dependentFor(step *storev1.Step, steps []*storev1.Step) *storev1.Dependent {
	d := &storev1.Dependent{OwnerUids: slices.Clone(step.GetOwnerUids()), Badges: step.GetBadges()}
	earlier := slices.Clone(step.GetEarlierParents())
	above := step.GetOwners()
	if parent := step.GetResource().Parent; parent != nil && !slices.Contains(above, *parent) {
		above = append(slices.Clone(above), *parent)
	}
	for _, index := range above {
		parent := parentFor(step, steps[index])
		if parent == nil {
			continue
		}
		uid := parent.GetObject().GetUid()
		known := slices.IndexFunc(earlier, func(p *storev1.Parent) bool { return p.GetObject().GetUid() == uid })
		if known >= 0 {
			parent.Relation = earlier[known].GetRelation()
			parent.Orphans = parent.GetOrphans() || earlier[known].GetOrphans()
			earlier = slices.Delete(earlier, known, known+1)
		}
		if parent.GetRelation() == storev1.Parent_OWNER && !slices.Contains(d.GetOwnerUids(), uid) {
			// It gained this owner during the job.
			d.OwnerUids = append(d.OwnerUids, uid)
		}
		d.Parents = append(d.Parents, parent)
	}
	d.Parents = append(d.Parents, earlier...)
	return d
}

// parentFor describes a step that lies above another. It returns nil if that is not why the other is in the job.
func parentFor(step, above *storev1.Step) *storev1.Parent {
	r := above.GetResource()
	parent := &storev1.Parent{
		Object:   snapshot.ReferenceTo(r),
		SeenGone: r.GetState() == v1.Resource_DELETED || r.GetState() == v1.Resource_RECREATED,
	}
	kind := snapshot.RefOf(r).Kind
	takesItAlong := slices.Contains(step.GetOwners(), r.GetIndex())
	broughtIt := step.GetResource().Parent != nil && step.GetResource().GetParent() == r.GetIndex()
	switch {
	case takesItAlong && (!step.GetBound() || slices.Contains(step.GetOwnerUids(), r.GetUid())):
		parent.Relation = storev1.Parent_OWNER
		parent.Orphans = mayHaveOrphaned(above)
	case kind == snapshot.CRD && !broughtIt:
		return nil
	case kind == snapshot.CRD, kind == snapshot.Namespace:
		parent.Relation = storev1.Parent_CONTAINER
	case takesItAlong && slices.Contains(hostKinds, kind):
		parent.Relation = storev1.Parent_HOST
	default:
		parent.Relation = storev1.Parent_MANAGER
	}
	return parent
}

// mayHaveOrphaned reports whether the job sent an owner a DELETE with the Orphan policy, and was not refused.
func mayHaveOrphaned(owner *storev1.Step) bool {
	r := owner.GetResource()
	if !r.GetOrphan() || r.GetAction() != v1.Resource_DELETE || owner.GetFoundTerminating() {
		return false
	}
	// The start is stored before the request is sent, and an answer may never have come.
	unanswered := r.GetStartTime() != nil && r.GetState() != v1.Resource_SKIPPED && r.GetState() != v1.Resource_FAILED
	return owner.GetAccepted() || unanswered
}
