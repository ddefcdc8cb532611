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
	byJobRule   = &reason{text: "the job's rules", strength: byExplicit}
	byDependsOn = &reason{text: spec.DependsOnKey, strength: byExplicit}
	// explicitCascade is inferred, so it gives way instead of being refused.
	explicitCascade = &reason{text: "explicit order, for dependents too", strength: byExplicitCascade, quiet: true}
)

// explicit orders two sets as somebody asked. Whoever says that an application
// goes before its database means the application's Pods too.
func (o *orderings) explicit(why *reason, first, then []*node) {
	// A container cannot precede its contents. It gives way alone, and the order among them holds.
	o.exactlyBefore(why, where(first, func(n *node) bool { return !n.isContainer() }), then)
	o.exactlyBefore(&reason{text: why.text, strength: byExplicitContainer}, where(first, (*node).isContainer), then)
	if len(then) > 0 {
		o.before(explicitCascade, withDependents(first), then)
	}
}

func (n *node) isContainer() bool {
	return n.ref.Kind == snapshot.Namespace || n.ref.Kind == snapshot.CRD
}

// matching returns the nodes that a match stands for, if they are to be deleted or unreadable.
func (v *view) matching(m spec.Match) []*node {
	candidates := v.nodes
	if !m.Kind.Empty() {
		candidates = v.byKind[m.Kind]
	}
	return where(candidates, func(n *node) bool {
		return (n.toDelete() || n.unreadable()) && m.Matches(n.ref, n.labels())
	})
}

func orderExplicit(v *view) (found orderings) {
	for _, r := range v.Rules.All {
		if len(r.Before)+len(r.After) == 0 {
			continue
		}
		// "Before everything" means everything else.
		matched := v.matching(r.Match)
		for _, m := range r.Before {
			found.explicit(byJobRule, matched, without(v.matching(m), matched))
		}
		for _, m := range r.After {
			found.explicit(byJobRule, without(v.matching(m), matched), matched)
		}
	}
	// Dependents only carry copies of their owners' annotations.
	written := where(v.toDelete, func(n *node) bool {
		return !n.leftToNamespace && (n.ownershipMarks != nil || n.hints != nil || len(n.owners)+len(n.hosts) == 0)
	})
	orderByDependsOn(v, &found, written)
	orderByTools(v, &found, written)
	return found
}

func orderByDependsOn(v *view, found *orderings, nodes []*node) {
	var dependents groups[*node]
	for _, n := range nodes {
		for text := range strings.SplitSeq(n.annotation(spec.DependsOnKey), ",") {
			if needed := v.nodeAt(parseDependsOn(text)); needed.toDelete() {
				dependents.add(needed, n)
			}
		}
	}
	for needed, first := range dependents.all {
		found.explicit(byDependsOn, first, []*node{needed})
	}
}

// parseDependsOn reads GROUP/KIND/NAME or GROUP/namespaces/NAMESPACE/KIND/NAME.
func parseDependsOn(text string) snapshot.Ref {
	if text == "" {
		return snapshot.Ref{}
	}
	p := strings.Split(strings.TrimSpace(text), "/")
	switch {
	case len(p) == 3:
		return snapshot.Ref{Kind: schema.GroupKind{Group: p[0], Kind: p[1]}, Name: p[2]}
	case len(p) == 5 && p[1] == "namespaces":
		return snapshot.Ref{Kind: schema.GroupKind{Group: p[0], Kind: p[3]}, Namespace: p[2], Name: p[4]}
	}
	return snapshot.Ref{}
}

// orderByTools follows the annotations by which tools order their own deletions.
func orderByTools(v *view, found *orderings, nodes []*node) {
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
		text, orderings := tool.Order(v.Snapshot, subjects)
		byTool := &reason{text: text, strength: byExplicit}
		for _, ordering := range orderings {
			found.explicit(byTool, pick(ordering.First), pick(ordering.Then))
		}
	}
}
