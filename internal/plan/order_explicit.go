package plan

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

var (
	byJobRule   = &rule{text: "the job's rules", strength: byExplicit}
	byDependsOn = &rule{text: spec.DependsOnKey, strength: byExplicit}
	// explicitCascade is inferred, so it gives way instead of being refused.
	explicitCascade = &rule{text: "explicit order, for dependents too", strength: byExplicitCascade, quiet: true}
)

// explicit orders two sets as somebody asked. Whoever says that an application
// goes before its database means the application's Pods too.
func (b *builder) explicit(r *rule, first, then []*node) {
	if len(first) == 0 || len(then) == 0 {
		return
	}
	// A container cannot precede its contents. It gives way alone, and the order among them holds.
	b.edges = append(b.edges, edge{rule: r, first: where(first, func(n *node) bool { return !n.container() }), then: then, exact: true})
	if containers := where(first, (*node).container); len(containers) > 0 {
		b.edges = append(b.edges, edge{rule: &rule{text: r.text, strength: byExplicitContainer}, first: containers, then: then, exact: true})
	}
	b.before(explicitCascade, withDependents(first), then)
}

func (n *node) container() bool {
	return n.ref.Kind == snapshot.Namespace || n.ref.Kind == snapshot.CRD
}

// matching returns the doomed and unreadable nodes that a match stands for.
func (b *builder) matching(m spec.Match) []*node {
	candidates := b.nodes
	if !m.Kind.Empty() {
		candidates = b.byKind[m.Kind]
	}
	return where(candidates, func(n *node) bool { return (n.doomed() || n.unreadable()) && m.Matches(n.ref, n.labels()) })
}

func (b *builder) orderExplicit() {
	for _, r := range b.Rules.All {
		if len(r.Before)+len(r.After) == 0 {
			continue
		}
		// "Before everything" means everything else.
		matched := b.matching(r.Match)
		for _, m := range r.Before {
			b.explicit(byJobRule, matched, without(b.matching(m), matched))
		}
		for _, m := range r.After {
			b.explicit(byJobRule, without(b.matching(m), matched), matched)
		}
	}
	// Dependents only carry copies of their owners' annotations.
	written := where(b.doomed, func(n *node) bool {
		return !n.left && (n.badges != nil || n.hints != nil || len(n.owners)+len(n.hosts) == 0)
	})
	b.orderByDependsOn(written)
	b.orderByTools(written)
}

func (b *builder) orderByDependsOn(nodes []*node) {
	var dependents groups[*node]
	for _, n := range nodes {
		for text := range strings.SplitSeq(n.annotation(spec.DependsOnKey), ",") {
			if needed := b.at(parseDependsOn(text)); needed.doomed() {
				dependents.add(needed, n)
			}
		}
	}
	for needed, first := range dependents.all {
		b.explicit(byDependsOn, first, []*node{needed})
	}
}

// parseDependsOn reads GROUP/KIND/NAME or GROUP/namespaces/NAMESPACE/KIND/NAME.
func parseDependsOn(text string) snapshot.Ref {
	if text == "" {
		return snapshot.Ref{}
	}
	switch p := strings.Split(strings.TrimSpace(text), "/"); {
	case len(p) == 3:
		return snapshot.Ref{Kind: schema.GroupKind{Group: p[0], Kind: p[1]}, Name: p[2]}
	case len(p) == 5 && p[1] == "namespaces":
		return snapshot.Ref{Kind: schema.GroupKind{Group: p[0], Kind: p[3]}, Namespace: p[2], Name: p[4]}
	}
	return snapshot.Ref{}
}

// orderByTools follows the annotations by which tools order their own deletions.
func (b *builder) orderByTools(nodes []*node) {
	subjects := make([]manager.Subject, len(nodes))
	for i, n := range nodes {
		subjects[i] = manager.Subject{Object: n.obj, Hints: n.hints, Targeted: n.targeted}
		if n.parent != nil {
			subjects[i].Parent = n.parent.obj
		}
	}
	pick := func(indexes []int) []*node {
		picked := make([]*node, len(indexes))
		for i, index := range indexes {
			picked[i] = nodes[index]
		}
		return picked
	}
	for _, tool := range tools.All {
		text, orderings := tool.Order(b.Snapshot, subjects)
		byTool := &rule{text: text, strength: byExplicit}
		for _, ordering := range orderings {
			b.explicit(byTool, pick(ordering.First), pick(ordering.Then))
		}
	}
}
