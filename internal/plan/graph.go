package plan

import (
	"slices"
	"strings"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// graph turns the rules' orderings into an acyclic order.
func (b *builder) graph() *storev1.Graph {
	var links []link
	for _, e := range b.orderings {
		if e.reason != withNamespace {
			e = b.onlySteps(e)
		}
		for _, e := range withEarlyDeletes(b.extendToOwners(e)) {
			// Everything else waits for the dry run that these block.
			e.then = where(e.then, func(n *node) bool { return !n.blocksDryRun })
			links = appendLink(links, e.reason, indexes(e.first), indexes(e.then))
		}
	}
	b.refuseCycles(links)
	links, dropped := b.untangleOwners(links)
	for _, l := range dropped {
		if b.isWorthWarning(l) {
			message := "a cycle was broken by dropping the order of " + l.reason.text
			b.findings.Warn(v1.Warning_ORDER_DROPPED, message, b.objectsAt(slices.Concat(l.first, l.then))...)
		}
	}
	links = b.askCRDsFirst(links)
	links = append(links, b.markEarly(links)...)

	graph := &storev1.Graph{Remnants: b.storedRemnants(), Unsettled: b.unsettled()}
	for _, l := range links {
		graph.Order = append(graph.Order, &v1.Order{Rule: l.reason.text, First: l.first, Then: l.then})
	}
	return graph
}

// appendLink adds a link, unless one of its sides is empty.
func appendLink(links []link, r *reason, first, then []int32) []link {
	if len(first) == 0 || len(then) == 0 {
		return links
	}
	return append(links, link{r, first, then})
}

// isWorthWarning reports whether a dropped link is worth a warning.
func (v *view) isWorthWarning(l link) bool {
	involved := slices.Concat(l.first, l.then)
	switch {
	case l.reason.quiet:
		return false
	case l.reason == namedInSpec:
		// Dependents often name their owners.
		return len(outside(v.nodesAt(l.first), v.nodesAt(l.then))) > 0
	default:
		// An object that is on both sides of a rule is not waiting for itself.
		return l.reason == ownerFirst || slices.Min(involved) != slices.Max(involved)
	}
}

func (v *view) nodesAt(indexes []int32) []*node {
	nodes := make([]*node, len(indexes))
	for i, index := range indexes {
		nodes[i] = v.nodes[index]
	}
	return nodes
}

func (v *view) objectsAt(indexes []int32) []*snapshot.Object { return objects(v.nodesAt(indexes)) }

// onlySteps drops the nodes that are not steps, and lets a Namespace stand in
// for what is left to it.
func (v *view) onlySteps(e ordering) ordering {
	e.first = where(e.first, func(n *node) bool {
		return n != nil && (n.toDelete() && !n.leftToNamespace || n.subject != nil || n.unreadable())
	})
	e.then = where(e.then, func(n *node) bool { return n != nil && (n.toDelete() || n.subject != nil) })
	for i, n := range e.then {
		if n.leftToNamespace {
			e.then[i] = v.namespaceOf(n)
		}
	}
	return e
}

// exactOwners is how many conflicting owners of one ordering get an ordering each.
const exactOwners = 8

// extendToOwners extends an ordering to the owners whose deletion would take its targets
// along, since Kubernetes cascades without asking. An owner does not wait for
// what is in its own cascade, because that goes only after it.
func (v *view) extendToOwners(e ordering) []ordering {
	cascading := func(n *node) []*node {
		return append(where(n.owners, func(owner *node) bool { return !owner.orphan }), n.hosts...)
	}
	var parents []*node
	for _, n := range e.then {
		parents = append(parents, cascading(n)...)
	}
	if e.exact || len(parents) == 0 || len(e.first) == 0 {
		return []ordering{e}
	}
	aboveFirst := set(closure(e.first, func(n *node) []*node { return slices.Concat(n.owners, n.hosts) }))
	var conflicting []*node
	for _, owner := range closure(parents, cascading) {
		switch {
		case owner.leftToNamespace:
		case aboveFirst[owner]:
			conflicting = append(conflicting, owner)
		default:
			e.then = append(e.then, owner)
		}
	}
	// Past a few, such owners would all wait for each other, and those orderings be dropped anyway.
	size := 1
	if len(conflicting) > exactOwners {
		size = len(conflicting)
	}
	orderings, lifted := []ordering{e}, e.reason
	if len(conflicting) > 1 && !lifted.quiet {
		lifted = &reason{text: lifted.text, strength: lifted.strength, native: lifted.native, quiet: true}
	}
	for owners := range slices.Chunk(conflicting, size) {
		orderings = append(orderings, ordering{reason: lifted, first: outside(e.first, owners), then: owners})
	}
	return orderings
}

// withEarlyDeletes makes what precedes a Begun manager precede its DELETE too,
// which is sent long before its own step.
func withEarlyDeletes(orderings []ordering) []ordering {
	for _, e := range orderings {
		for _, n := range e.then {
			if n.release == nil || n.release.begin == nil {
				continue
			}
			if e.reason != membersFirst && !slices.Contains(e.first, n.release.begin) {
				first := outside(e.first, append(slices.Clip(n.release.members), n))
				orderings = append(orderings, ordering{reason: e.reason, first: first, then: []*node{n.release.begin}})
			}
		}
	}
	return orderings
}

// unsettled reports whether a controller may still be making Pods. It goes on
// for a while after its workload is deleted.
func (v *view) unsettled() bool {
	return slices.ContainsFunc(v.workloads(), func(n *node) bool {
		if v.workload(n).Busy {
			return true
		}
		_, podsAreListed := v.Listed(snapshot.Scope{Kind: snapshot.Pod, Namespace: n.ref.Namespace})
		hasNoReplicaCount := n.obj.Is(snapshot.Pod, snapshot.Job, snapshot.CronJob, snapshot.DaemonSet)
		if !podsAreListed || hasNoReplicaCount {
			return false
		}
		pods := where(withDependents([]*node{n}), func(n *node) bool { return n.obj.Is(snapshot.Pod) })
		return len(pods) < int(v.workload(n).Replicas)
	})
}

// outside returns the nodes that are in none of some owners' cascades.
func outside(nodes, owners []*node) []*node {
	// Walking up from the nodes costs less than walking down a large cascade.
	above := closure(nodes, func(n *node) []*node { return slices.Concat(n.owners, n.hosts) })
	below := map[*node][]*node{}
	for _, n := range above {
		for _, owner := range slices.Concat(n.owners, n.hosts) {
			below[owner] = append(below[owner], n)
		}
	}
	inside := set(closure(owners, func(n *node) []*node { return below[n] }))
	return where(nodes, func(n *node) bool { return !inside[n] })
}

func (b *builder) refuseCycles(links []link) {
	explicit := slices.DeleteFunc(slices.Clone(links), func(l link) bool {
		return l.reason.strength != byExplicit && l.reason.strength != byExplicitContainer
	})
	_, dropped := untangle(len(b.nodes), explicit)
	var sources []string
	var involved []int32
	for _, l := range dropped {
		if nodes := slices.Concat(l.first, l.then); slices.Min(nodes) != slices.Max(nodes) {
			sources = append(sources, l.reason.text)
			involved = append(involved, nodes...)
		}
	}
	slices.Sort(sources)
	if len(sources) > 0 {
		message := "the explicit order contradicts itself, in " + strings.Join(slices.Compact(sources), " and ")
		b.findings.Refuse(v1.Refusal_CYCLE, message, "remove one of the orderings", b.objectsAt(involved)...)
	}
}
