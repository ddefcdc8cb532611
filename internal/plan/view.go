package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// view is what a rule may read: the cluster, the request, and the nodes that the job holds.
// None of its methods changes the plan, and a rule must not either.
type view struct {
	*snapshot.Snapshot
	Input
	spec *v1.Spec

	nodes    []*node
	byUID    map[string]*node
	releases []*release
	policy   *keep.Policy
	// matched holds the job's rules that match an object which the keep policy was asked about.
	matched map[*spec.Rule]bool
	retried

	// These are filled once all the nodes are known. byKind and contents, which is
	// by namespace, also hold the nodes that cannot be read.
	toDelete []*node
	byKind   map[schema.GroupKind][]*node
	contents map[string][]*node
	lookups
}

// lookups are computed on first use, once the nodes to be deleted are known. A rule
// that searched all nodes for each of its objects would be quadratic.
type lookups struct {
	indexedWorkloads   *workloadIndex
	toDeleteByKind     memo[schema.GroupKind, []*node]
	kindByNamespace    memo[schema.GroupKind, *groups[string]]
	surviving          memo[string, []*snapshot.Object]
	survivingByAccount memo[string, map[snapshot.Ref][]*snapshot.Object]
	parts              memo[[2]string, []*node]
	grantsBySubject    memo[string, map[subject][]snapshot.Grant]
	roleParts          memo[snapshot.Ref, []*node]
	subjectNeeds       memo[subject, *nodeSet]
	memberNeeds        memo[string, *nodeSet]
	backends           memo[snapshot.Ref, *nodeSet]
	slicesByService    memo[string, *groups[string]]
	readyServices      memo[string, map[string]bool]
	coverages          memo[coverage, *nodeSet]
	hiddenBindings     memo[string, bool]
	dryRuns            map[*node][]*node
	leftBecause        memo[*node, string]
	certainties        map[*node]bool
}

// nodeAt returns the node of the live object with a name, if it is in the job.
func (v *view) nodeAt(ref snapshot.Ref) *node {
	if o := v.Peek(ref); o != nil {
		return v.byUID[o.UID]
	}
	return nil
}

func (v *view) namespaceOf(n *node) *node {
	return v.nodeAt(snapshot.Ref{Kind: snapshot.Namespace, Name: n.ref.Namespace})
}

// crdOf returns the node of the CRD that defines a node's kind, if it is in the job.
func (v *view) crdOf(n *node) *node {
	if n.obj == nil || n.obj.Type.Builtin {
		return nil
	}
	return v.nodeAt(snapshot.Ref{Kind: snapshot.CRD, Name: n.obj.Type.Plural()})
}

// instanceScopes says where the instances of a CRD or an OLM operator are.
func (v *view) instanceScopes(n *node) []snapshot.Scope {
	if n.release != nil {
		return n.release.Operands
	}
	if t := v.Defined(n.ref.Name); t != nil && n.obj.Is(snapshot.CRD) {
		return []snapshot.Scope{{Kind: t.GroupKind}}
	}
	return nil
}

// toDeleteAt returns the nodes to be deleted among some references.
func (v *view) toDeleteAt(refs []snapshot.Ref) []*node {
	var nodes []*node
	for _, ref := range refs {
		if n := v.nodeAt(ref); n.toDelete() {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// nodesOf returns the nodes of those objects that are in the job.
func (v *view) nodesOf(objects []*snapshot.Object) []*node {
	var nodes []*node
	for _, o := range objects {
		if n := v.byUID[o.UID]; n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// ofKind returns the nodes to be deleted of some kinds. The caller must not change them.
func (v *view) ofKind(kinds ...schema.GroupKind) []*node {
	var all []*node
	for _, kind := range kinds {
		nodes := v.toDeleteByKind.get(kind, func() []*node { return slices.Clip(where(v.byKind[kind], (*node).toDelete)) })
		if len(kinds) == 1 {
			return nodes
		}
		all = append(all, nodes...)
	}
	return all
}

// byNamespace returns a kind's nodes that are to be deleted or unreadable.
// A rule can pass them to before without filtering.
func (v *view) byNamespace(kind schema.GroupKind) *groups[string] {
	return v.kindByNamespace.get(kind, func() *groups[string] {
		found := &groups[string]{}
		for _, n := range v.byKind[kind] {
			found.add(n.ref.Namespace, n)
		}
		return found
	})
}

// contentsOf returns the nodes to be deleted that die with a Namespace or CRD.
func (v *view) contentsOf(container *node) []*node {
	if container.obj.Is(snapshot.Namespace) {
		return where(v.contents[container.ref.Name], (*node).toDelete)
	}
	t := v.Defined(container.ref.Name)
	if t == nil {
		return nil
	}
	return v.ofKind(t.GroupKind)
}
