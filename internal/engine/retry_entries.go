package engine

import (
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

// remainingEntries returns what a retry must know about the objects of a finished job.
func remainingEntries(request *storev1.Request, steps []*storev1.Step) []*storev1.Entry {
	seen := map[string]bool{}
	absent := map[object.Ref]bool{}
	for _, step := range steps {
		if uid := step.GetResource().GetUid(); uid != "" {
			seen[uid] = true
		} else if !unfinished(step) {
			absent[object.RefOf(reference(step.GetResource()))] = true
		}
	}

	// What the job was told of an object still holds, its UID above all, if the job never got to see it.
	entries := ranHooks(request, steps)
	hasUID := map[object.Ref]bool{}
	for _, entry := range request.GetEntries() {
		uid := entry.GetObject().GetUid()
		if uid == "" {
			continue
		}
		ref := object.RefOf(entry.GetObject()).Stored()
		hasUID[ref] = true
		if !seen[uid] && !absent[ref] {
			entries = append(entries, entry)
		}
	}

	for _, step := range steps {
		entry := leftOver(step, steps)
		if entry == nil {
			continue
		}
		if entry.GetObject().GetUid() != "" || !hasUID[object.RefOf(entry.GetObject()).Stored()] {
			entries = append(entries, entry)
		}
	}
	return entries
}

// leftOver returns what a retry must know about a step, or nil.
func leftOver(step *storev1.Step, steps []*storev1.Step) *storev1.Entry {
	r := step.GetResource()
	kept := r.GetState() == v1.Resource_KEPT && len(step.GetHints()) > 0
	if step.GetTask() != storev1.Step_TASK_UNSPECIFIED || r.GetAction() == v1.Resource_HOOK || !kept && !unfinished(step) {
		return nil
	}
	entry := &storev1.Entry{Object: reference(r), Origin: storev1.Entry_REMEMBERED, Why: r.GetWhy(), Hints: step.GetHints()}
	entry.Dependent = step.GetDependent() || step.GetRetriedDependent()
	if entry.GetDependent() && step.GetBadges() == nil {
		noteOwners(entry, step, steps)
	}
	if step.GetViaProject() {
		entry.Object.ApiVersion, entry.Object.Kind = object.Project.Group+"/v1", object.Project.Kind
	}
	// Whatever is still there to bring it in does so again, with all its checks.
	broughtAgain := r.Parent != nil && unfinished(steps[r.GetParent()]) && step.GetDependent() && !ownerAsked(step, steps)
	byRelease := r.Parent == nil && (step.GetBadges() != nil || step.GetDependent())
	switch {
	case kept, broughtAgain, byRelease, r.GetAction() == v1.Resource_KEEP, step.GetDependent() && r.GetUid() == "":
	case r.GetAction() == v1.Resource_AWAIT && !step.GetLeftToNamespace() && step.LeftTo == nil && !step.GetDenied():
		entry.Origin = storev1.Entry_AWAITED
	case step.GetOnPurpose():
		entry.Origin = storev1.Entry_NAMED
	default:
		entry.Origin = storev1.Entry_MANIFEST
	}
	return entry
}

// noteOwners writes into a dependent's entry what it was to go with: its hosts if it has any, or else its owners.
func noteOwners(entry *storev1.Entry, step *storev1.Step, steps []*storev1.Step) {
	var above, orphanedBy []string
	var hosted bool
	for _, index := range step.GetOwners() {
		r := steps[index].GetResource()
		referenced := slices.Contains(step.GetOwnerUids(), r.GetUid())
		if !referenced && step.GetBound() && object.RefOf(reference(r)).Kind == object.CRD {
			// A CRD takes its instances along, but does not bring them into a job.
			continue
		}
		above = append(above, r.GetUid())
		switch {
		case !referenced && step.GetBound():
			hosted = true
		// One that is not referenced had orphaned it before this job began.
		case r.GetOrphan() && (steps[index].GetAccepted() || !referenced):
			orphanedBy = append(orphanedBy, r.GetUid())
		}
	}
	if hosted {
		entry.HostUids = above
		return
	}
	entry.OwnerUids = step.GetOwnerUids()
	entry.OrphanedBy = orphanedBy
}

// ownerAsked reports whether an owner above a step may be on its way out. It may be
// gone by the time of a retry, and would then bring nothing in.
func ownerAsked(step *storev1.Step, steps []*storev1.Step) bool {
	for step.GetResource().Parent != nil && slices.Contains(step.GetOwners(), step.GetResource().GetParent()) && step.GetBadges() == nil {
		if step = steps[step.GetResource().GetParent()]; step.GetAccepted() || step.GetResource().GetStartTime() != nil {
			return true
		}
	}
	return false
}
