package target

import (
	"fmt"
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

// recallOwners finds out, in a retry, which of the earlier job's owners are gone.
func (g *gatherer) recallOwners() {
	if !g.request.GetPinned() {
		return
	}
	g.left = map[string]*v1.Reference{}
	for _, stored := range g.request.GetEntries() {
		g.left[stored.GetObject().GetUid()] = stored.GetObject()
	}
	g.GoneOwners = map[string]bool{}
	for _, stored := range g.request.GetEntries() {
		for _, uid := range stored.GetOwnerUids() {
			owner := g.recall(uid)
			g.GoneOwners[uid] = owner.Object == nil && owner.Err == nil
		}
	}
}

// recall looks for an owner or host from the earlier job. It reads only those that the job left.
// Any other is found only if it has been read already.
func (g *gatherer) recall(uid string) Entry {
	if reference := g.left[uid]; reference != nil {
		return g.look(reference)
	}
	return Entry{Object: g.ByUID(uid)}
}

// remember notes an object of an earlier job that is no target itself.
func (g *gatherer) remember(stored *storev1.Entry) {
	g.Hints[object.RefOf(stored.GetObject()).Stored()] = stored.GetHints()
	// A target, or an object that had owners, belongs to this job only if something brings it in again.
	if stored.GetDependent() && len(stored.GetOwnerUids()) == 0 {
		g.Familiar[stored.GetObject().GetUid()] = true
	}
}

// standsAlone reports whether a dependent from an earlier job is a target of its own, which it is once
// its owners are gone, or have orphaned it. Any other owner brings it in again, or spares it, with all
// the usual checks. If an owner cannot be read, the entry becomes unreadable too.
func (g *gatherer) standsAlone(e *Entry, stored *storev1.Entry) bool {
	if changedOwners(e.Object, stored) {
		const message = "their owners have changed since the first job, so they are no longer its dependents"
		g.Findings.Warn(v1.Warning_NOT_A_MEMBER, message, e.Object)
		return false
	}
	orphaned := len(stored.GetOrphanedBy()) > 0
	for _, uid := range slices.Concat(stored.GetOwnerUids(), stored.GetHostUids(), stored.GetOrphanedBy()) {
		above := g.recall(uid)
		if above.Object != nil && !orphaned {
			return false
		}
		if above.Err != nil {
			e.Object = nil
			e.Err = fmt.Errorf("it goes only after %s, which may still be there: %w", above.Ref, above.Err)
		}
	}
	return true
}

// changedOwners reports whether somebody else has given a dependent a new owner, or taken all its owners away.
func changedOwners(o *object.Object, stored *storev1.Entry) bool {
	before := slices.Concat(stored.GetOwnerUids(), stored.GetOrphanedBy())
	if len(before) == 0 {
		return false
	}
	if len(o.Owners) == 0 {
		return len(stored.GetOrphanedBy()) == 0
	}
	return slices.ContainsFunc(o.Owners, func(owner object.Owner) bool { return !slices.Contains(before, owner.UID) })
}
