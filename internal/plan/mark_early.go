package plan

import (
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

var markedEarly = &reason{
	text: "a Namespace or CRD is marked early, and awaited later", strength: byContainer, native: true,
}

// markEarly sends a Namespace's DELETE at the start where Kubernetes' own way
// of emptying it would do no harm, so that the namespace controller's fixed
// five seconds pass while teardown deletes the contents.
func (b *builder) markEarly(links []link) []link {
	namespaces := b.ofKind(snapshot.Namespace)
	if len(namespaces) == 0 {
		return nil
	}
	home := func(index int32) string {
		if n := b.nodes[index]; n.ref.Kind == snapshot.Namespace {
			return n.ref.Name
		}
		return b.nodes[index].ref.Namespace
	}
	sensitive := map[string]bool{}
	for _, l := range links {
		from := home(l.first[0])
		native := l.reason.native && !slices.ContainsFunc(l.first, func(index int32) bool { return home(index) != from })
		for _, index := range l.then {
			if !native || home(index) != from {
				sensitive[home(index)] = true
			}
		}
	}
	for _, n := range b.nodes {
		if n.ref.Kind != snapshot.Namespace && b.needsOrder(n) {
			sensitive[n.ref.Namespace] = true
		}
	}
	var early []link
	for _, namespace := range namespaces {
		name := namespace.ref.Name
		inspected := len(b.Unlisted(name))+len(b.UnreadableIn(namespace.ref)) == 0
		asks := namespace.action == v1.Resource_DELETE && !namespace.obj.Terminating()
		if sensitive[name] || namespace.orphan || !asks || !inspected {
			continue
		}
		mark := b.prepare(storev1.Step_BEGIN, namespace, "mark "+namespace.ref.String()+" for deletion")
		// The contents wait for the answer, so that admission sees them as it would under kubectl.
		contents := where(b.contentsOf(namespace), (*node).hasOwnTurn)
		early = appendLink(early, markedEarly, []int32{mark.index}, indexes(append(contents, namespace)))
	}
	return early
}

// needsOrder reports whether a node would come to harm if the namespace controller reached it first.
func (v *view) needsOrder(n *node) bool {
	// Before Kubernetes 1.33 that controller deletes what a Pod uses while the Pod is shutting down.
	// And if a Pod outlives its first pass, it sleeps for half that Pod's grace period.
	var running bool
	if n.toDelete() && n.obj.Is(snapshot.Pod) {
		w := v.workload(n)
		running = w != nil && w.Node != "" && !w.Succeeded && !w.Failed
	}
	return running || n.needsController() || n.last || n.action == v1.Resource_HOOK || n.effect.Grace != nil
}
