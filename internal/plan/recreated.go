package plan

import (
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// leaveToKubernetes takes out what would only come back if it were deleted, and puts each copy after its original.
// Nobody asked for those objects to be kept, so nothing checks that they stay.
func (c *collector) leaveToKubernetes() {
	for _, n := range c.nodes {
		if !n.toDelete() {
			continue
		}
		original, isCopy := tools.CopyOf(n.obj)
		returns := c.wouldBeRecreated(n.obj)
		switch {
		case (returns || n.record || tools.IsRecord(n.obj)) && c.namespaceOf(n).toDelete():
			n.leaveToNamespace()
		case returns && isCopy:
			n.exclude(v1.Resource_KEPT, "it is a copy of "+original.String()+", and would be put back")
		case returns:
			n.exclude(v1.Resource_KEPT, "it would be put back while its Namespace lives")
		// A copy that is in the job only through its CRD follows the CRD instead.
		case isCopy && c.nodeAt(original).toDelete() && (n.targeted || !c.crdOf(n).toDelete()):
			n.hosts = append(n.hosts, c.nodeAt(original))
		}
	}
}

// wouldBeRecreated reports whether Kubernetes or a tool would put an object back, as things stand.
func (c *collector) wouldBeRecreated(o *snapshot.Object) bool {
	original, isCopy := tools.CopyOf(o)
	if !isCopy {
		return snapshot.IsRecreated(o.Ref())
	}
	live, err := c.Get(original)
	return !o.Terminating() && !c.deletableCopies[o.UID] && (live != nil || err != nil)
}

// staysGone reports whether a node is a copy whose original or CRD is deleted too.
func (v *view) staysGone(n *node) bool {
	original, isCopy := tools.CopyOf(n.obj)
	return isCopy && (v.nodeAt(original).toDelete() || v.crdOf(n).toDelete())
}

// noteDeletableCopies has the next pass follow the copies that can go after all.
// One whose original has come to be kept since an earlier pass is taken back for good.
func (c *collector) noteDeletableCopies() {
	for _, n := range where(c.nodes, (*node).toDelete) {
		wasDeletable, isNoted := c.deletableCopies[n.obj.UID]
		isDeletable := c.staysGone(n) && !c.namespaceOf(n).toDelete()
		if isDeletable && !isNoted || wasDeletable && !isDeletable {
			c.deletableCopies[n.obj.UID] = isDeletable
			c.changed = true
		}
	}
}
