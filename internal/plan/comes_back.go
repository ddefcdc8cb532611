package plan

import (
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// leaveToKubernetes takes out what would only come back if it were deleted, and puts each copy after its original.
func (b *builder) leaveToKubernetes() {
	for _, n := range b.nodes {
		if !n.doomed() {
			continue
		}
		original, isCopy := tools.CopyOf(n.obj)
		returns := b.comesBack(n.obj)
		switch {
		case (returns || n.record || tools.IsRecord(n.obj)) && b.namespaceOf(n).doomed():
			n.leave()
		// Nobody asked for these to be kept, so nothing checks that they stay.
		case returns && isCopy:
			n.action, n.state, n.reason = v1.Resource_NONE, v1.Resource_KEPT, "it is a copy of "+original.String()+", and would be put back"
		case returns:
			n.action, n.state, n.reason = v1.Resource_NONE, v1.Resource_KEPT, "it would be put back while its Namespace lives"
		// A copy that is in the job only through its CRD follows the CRD instead.
		case isCopy && b.at(original).doomed() && (n.targeted || !b.crdOf(n).doomed()):
			n.hosts = append(n.hosts, b.at(original))
		}
	}
}

// comesBack reports whether Kubernetes or a tool would put an object back, as things stand.
func (b *builder) comesBack(o *snapshot.Object) bool {
	original, isCopy := tools.CopyOf(o)
	if !isCopy {
		return snapshot.PutBack(o.Ref())
	}
	live, err := b.Get(original)
	return !o.Terminating() && !b.deletableCopies[o.UID] && (live != nil || err != nil)
}

// staysGone reports whether a node is a copy whose original or CRD is deleted too.
func (b *builder) staysGone(n *node) bool {
	original, isCopy := tools.CopyOf(n.obj)
	return isCopy && (b.at(original).doomed() || b.crdOf(n).doomed())
}

// noteDeletableCopies has the next pass follow the copies that can go after all.
// One whose original has come to be kept since an earlier pass is taken back for good.
func (b *builder) noteDeletableCopies() {
	for _, n := range where(b.nodes, (*node).doomed) {
		wasDeletable, isNoted := b.deletableCopies[n.obj.UID]
		isDeletable := b.staysGone(n) && !b.namespaceOf(n).doomed()
		if isDeletable && !isNoted || wasDeletable && !isDeletable {
			b.deletableCopies[n.obj.UID], b.grew = isDeletable, true
		}
	}
}
