package render

import (
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// node is one line of a plan's tree: an object, or similar objects folded together.
type node struct {
	objectSummary
	members  []*v1.Resource
	children []*node
}

// The limits of a folded tree. A plan of up to smallPlan objects is shown whole.
const (
	smallPlan   = 40
	maxPerKind  = 3
	maxSiblings = 25
	maxDepth    = 6
	maxLines    = 100
)

// forest arranges the objects that a plan deletes under what brought them in.
type forest struct {
	children map[int32][]*v1.Resource
	placed   map[int32]bool
	fold     bool
	// perKindLimit is how many siblings of one kind may each have a line.
	perKindLimit int
	lines        int
}

func willBeDeleted(r *v1.Resource) bool {
	return r.GetAction() == v1.Resource_DELETE || r.GetAction() == v1.Resource_AWAIT
}

// buildTree returns a plan's tree, in which every object that goes appears once.
func buildTree(plan *v1.Plan, all bool) []*node {
	resources := plan.GetResources()
	f := forest{children: map[int32][]*v1.Resource{}, placed: map[int32]bool{}}
	var roots []*v1.Resource
	size := 0
	for _, r := range resources {
		if !willBeDeleted(r) {
			continue
		}
		size++
		parent := r.GetParent()
		hasParent := r.Parent != nil && parent >= 0 && int(parent) < len(resources)
		if hasParent && willBeDeleted(resources[parent]) {
			f.children[parent] = append(f.children[parent], r)
		} else {
			roots = append(roots, r)
		}
	}
	// Objects may own each other in a cycle, which no root leads to. Make one of each cycle a root.
	f.placeWithDescendants(roots)
	for _, r := range resources {
		if willBeDeleted(r) && !f.placed[r.GetIndex()] {
			roots = append(roots, r)
			f.placeWithDescendants([]*v1.Resource{r})
		}
	}

	f.fold = !all && size > smallPlan
	var tree []*node
	// If the tree is too long, fold it again more tightly.
	for _, limit := range []int{maxPerKind, 1} {
		f.perKindLimit = limit
		f.lines = 0
		clear(f.placed)
		for _, r := range roots {
			f.placed[r.GetIndex()] = true
		}
		tree = f.level(roots, 0, false)
		if !f.fold || f.lines <= maxLines {
			break
		}
	}
	return tree
}

// placeWithDescendants marks some objects and their descendants as placed, and returns them all.
func (f *forest) placeWithDescendants(resources []*v1.Resource) []*v1.Resource {
	var all []*v1.Resource
	for _, r := range resources {
		f.placed[r.GetIndex()] = true
	}
	for len(resources) > 0 {
		all = append(all, resources...)
		resources = f.placeChildren(resources)
	}
	return all
}

// placeChildren marks the unplaced children of some objects as placed, and returns them.
func (f *forest) placeChildren(parents []*v1.Resource) []*v1.Resource {
	var children []*v1.Resource
	for _, parent := range parents {
		for _, child := range f.children[parent.GetIndex()] {
			if !f.placed[child.GetIndex()] {
				f.placed[child.GetIndex()] = true
				children = append(children, child)
			}
		}
	}
	return children
}

func (f *forest) level(siblings []*v1.Resource, depth int, folded bool) []*node {
	var nodes []*node
	sets := byKind(siblings)
	for i, set := range sets {
		outOfRoom := depth == maxDepth || i == maxSiblings || (depth > 0 && f.lines > 2*maxLines)
		if f.fold && outOfRoom {
			var rest []*v1.Resource
			for _, set := range sets[i:] {
				rest = append(rest, set...)
			}
			return append(nodes, f.node(f.placeWithDescendants(rest)))
		}
		step := 1
		if f.fold && (folded || len(set) > f.perKindLimit) {
			step = len(set)
		}
		for len(set) > 0 {
			n := f.node(set[:step])
			n.children = f.level(f.placeChildren(n.members), depth+1, step > 1)
			nodes = append(nodes, n)
			set = set[step:]
		}
	}
	return nodes
}

func (f *forest) node(members []*v1.Resource) *node {
	f.lines++
	n := &node{members: members}
	for _, r := range members {
		n.add(r)
	}
	return n
}

// byKind splits siblings into those that may share a line.
func byKind(siblings []*v1.Resource) [][]*v1.Resource {
	type key struct {
		kind   string
		action v1.Resource_Action
	}
	var sets [][]*v1.Resource
	positions := map[key]int{}
	for _, r := range siblings {
		k := key{r.GetKind(), r.GetAction()}
		i, ok := positions[k]
		if !ok {
			i = len(sets)
			positions[k] = i
			sets = append(sets, nil)
		}
		sets[i] = append(sets[i], r)
	}
	return sets
}

// why says why a node's objects are in the job, and what is special about them.
// It leaves out a reason that the heading gives.
func (n *node) why(headingReason string) string {
	first := n.members[0]
	why := first.GetWhy()
	awaited, orphaning := 0, 0
	for _, r := range n.members {
		if r.GetWhy() != first.GetWhy() {
			why = "e.g. " + first.GetWhy()
		}
		if r.GetAction() == v1.Resource_AWAIT {
			awaited++
		}
		if r.GetOrphan() {
			orphaning++
		}
	}
	if why == headingReason {
		why = ""
	}
	why += n.noteFor(awaited, "only awaited") + n.noteFor(orphaning, "deleted without cascading")
	return strings.TrimPrefix(why, "; ")
}

func (n *node) noteFor(matching int, text string) string {
	switch matching {
	case 0:
		return ""
	case n.size:
		return "; " + text
	default:
		return "; " + formatNumber(matching) + " " + text
	}
}
