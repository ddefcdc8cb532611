package plan

// memo remembers what was computed for each key. The zero value is ready.
type memo[K comparable, V any] map[K]V

func (m *memo[K, V]) get(key K, compute func() V) V {
	value, known := (*m)[key]
	if !known {
		value = compute()
		if *m == nil {
			*m = memo[K, V]{}
		}
		(*m)[key] = value
	}
	return value
}

// groups collects nodes under keys, and remembers the order in which the keys came.
type groups[K comparable] struct {
	keys  []K
	nodes map[K][]*node
}

func (g *groups[K]) add(key K, nodes ...*node) {
	if len(nodes) == 0 {
		return
	}
	if g.nodes == nil {
		g.nodes = map[K][]*node{}
	}
	if g.nodes[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.nodes[key] = append(g.nodes[key], nodes...)
}

func (g *groups[K]) all(yield func(K, []*node) bool) {
	for _, key := range g.keys {
		if !yield(key, g.nodes[key]) {
			return
		}
	}
}

// nodeSet is a set of nodes that takes part in many orderings.
type nodeSet struct{ nodes []*node }

func newNodeSet(nodes []*node) *nodeSet { return &nodeSet{distinct(nodes)} }

// pairs collects orderings between sets. Of each pair it copies only the
// smaller, so that one operator with a thousand namespaces, or a thousand
// operators with one kind, costs no more than their sum.
type pairs struct {
	seen            map[[2]*nodeSet]bool
	byFirst, byThen groups[*nodeSet]
}

func (p *pairs) add(first, then *nodeSet) {
	if len(first.nodes) == 0 || len(then.nodes) == 0 || p.seen[[2]*nodeSet{first, then}] {
		return
	}
	if p.seen == nil {
		p.seen = map[[2]*nodeSet]bool{}
	}
	p.seen[[2]*nodeSet{first, then}] = true
	if len(first.nodes) >= len(then.nodes) {
		p.byFirst.add(first, then.nodes...)
	} else {
		p.byThen.add(then, first.nodes...)
	}
}

func (o *orderings) beforeEach(r *reason, p *pairs) {
	for first, then := range p.byFirst.all {
		o.before(r, first.nodes, then)
	}
	for then, first := range p.byThen.all {
		o.before(r, first, then.nodes)
	}
}

// closure returns some nodes and all that next leads to from them, each once.
func closure(start []*node, next func(*node) []*node) []*node {
	seen := make(map[*node]bool, len(start))
	all := make([]*node, 0, len(start))
	visit := func(nodes []*node) {
		for _, n := range nodes {
			if !seen[n] {
				seen[n] = true
				all = append(all, n)
			}
		}
	}
	visit(start)
	for i := 0; i < len(all); i++ {
		visit(next(all[i]))
	}
	return all
}

func distinct(nodes []*node) []*node { return closure(nodes, func(*node) []*node { return nil }) }

// withDependents returns some nodes and everything that their deletion cascades to.
func withDependents(nodes []*node) []*node {
	return closure(nodes, func(n *node) []*node { return n.dependents })
}

func where(nodes []*node, wanted func(*node) bool) []*node {
	var found []*node
	for _, n := range nodes {
		if wanted(n) {
			found = append(found, n)
		}
	}
	return found
}

func set(nodes []*node) map[*node]bool {
	members := make(map[*node]bool, len(nodes))
	for _, n := range nodes {
		members[n] = true
	}
	return members
}

func without(nodes, others []*node) []*node {
	excluded := set(others)
	return where(nodes, func(n *node) bool { return !excluded[n] })
}
