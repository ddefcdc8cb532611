package plan

import (
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/object"
)

// leaveToKubernetes takes out what would only come back if it were deleted.
func (b *builder) leaveToKubernetes() {
	for _, n := range b.nodes {
		if !n.doomed() {
			continue
		}
		returns := b.comesBack(n.obj)
		original, isCopy := tools.CopyOf(n.obj)
		switch {
		case (returns || n.record || tools.IsRecord(n.obj)) && b.namespaceOf(n).doomed():
			n.leave()
		case !returns:
			// What only comes with its CRD goes together with the original.
			if isCopy && b.at(original).doomed() && (n.targeted || !b.crdOf(n).doomed()) {
				n.hosts = append(n.hosts, b.at(original))
			}
		// Nobody asked for these to be kept, so nothing checks that they stay.
		case isCopy:
			n.action, n.state, n.reason = v1.Resource_NONE, v1.Resource_KEPT, "it is a copy of "+original.String()+", and would be put back"
		default:
			n.action, n.state, n.reason = v1.Resource_NONE, v1.Resource_KEPT, "it would be put back while its Namespace lives"
		}
	}
}

// comesBack reports whether Kubernetes or a tool would put an object back, as things stand.
func (b *builder) comesBack(o *object.Object) bool {
	original, isCopy := tools.CopyOf(o)
	if !isCopy {
		return object.PutBack(o.Ref())
	}
	live, err := b.Get(original)
	return !o.Terminating() && !b.deletableCopies[o.UID] && (live != nil || err != nil)
}

// noteDeletableCopies has the next pass follow the copies that can go after all.
func (b *builder) noteDeletableCopies() {
	for _, n := range where(b.nodes, (*node).doomed) {
		original, isCopy := tools.CopyOf(n.obj)
		if !isCopy || b.deletableCopies[n.obj.UID] || b.namespaceOf(n).doomed() {
			continue
		}
		if b.at(original).doomed() || b.crdOf(n).doomed() {
			b.deletableCopies[n.obj.UID], b.grew = true, true
		}
	}
}
