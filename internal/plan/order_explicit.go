package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/object"
	"teardown.dev/teardown/internal/target"
)

var (
	byJobRule   = &rule{text: "the job's rules", strength: byExplicit}
	byDependsOn = &rule{text: object.DependsOnKey, strength: byExplicit}
	byKappRule  = &rule{text: object.KappRuleKey, strength: byExplicit}
	byArgoWave  = &rule{text: "Argo CD's sync waves, highest first", strength: byExplicit}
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

func (n *node) container() bool { return n.ref.Kind == object.Namespace || n.ref.Kind == object.CRD }

// matching returns the doomed and unreadable nodes that a match stands for.
func (b *builder) matching(m target.Match) []*node {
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
	b.orderByKappRules(written)
	b.orderByWaves(written)
}

func (b *builder) orderByDependsOn(nodes []*node) {
	var dependents groups[*node]
	for _, n := range nodes {
		for text := range strings.SplitSeq(n.annotation(object.DependsOnKey), ",") {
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
func parseDependsOn(text string) object.Ref {
	if text == "" {
		return object.Ref{}
	}
	switch p := strings.Split(strings.TrimSpace(text), "/"); {
	case len(p) == 3:
		return object.Ref{Kind: schema.GroupKind{Group: p[0], Kind: p[1]}, Name: p[2]}
	case len(p) == 5 && p[1] == "namespaces":
		return object.Ref{Kind: schema.GroupKind{Group: p[0], Kind: p[3]}, Namespace: p[2], Name: p[4]}
	}
	return object.Ref{}
}

// kappGroups are the change groups that kapp gives objects by their kind.
var kappGroups = map[schema.GroupKind][]string{
	object.CRD:                {"crds", "crds-{crd-group}-{crd-kind}"},
	object.Namespace:          {"namespaces", "namespaces-{name}"},
	object.StorageClass:       {"storage-class"},
	object.Volume:             {"storage"},
	object.Claim:              {"storage"},
	object.Role:               {"rbac", "rbac-roles"},
	object.ClusterRole:        {"rbac", "rbac-roles"},
	object.RoleBinding:        {"rbac", "rbac-role-bindings"},
	object.ClusterRoleBinding: {"rbac", "rbac-role-bindings"},
	object.ServiceAccount:     {"serviceaccount", "pod-related"},
	object.ConfigMap:          {"pod-related"},
	object.Secret:             {"pod-related"},
}

// orderByKappRules applies the rules between deletions. Those about upserts say nothing here.
func (b *builder) orderByKappRules(nodes []*node) {
	// A group's name means something only within one app.
	type group struct{ app, name string }
	type change struct {
		group
		before bool
	}
	var changes groups[change]
	for _, n := range nodes {
		for _, text := range b.kappValues(n, object.KappRuleKey, nil) {
			if w := strings.Fields(text); len(w) == 4 && w[0] == "delete" && (w[1] == "before" || w[1] == "after") && w[2] == "deleting" {
				changes.add(change{group{n.obj.Labels[target.KappLabel], w[3]}, w[1] == "before"}, n)
			}
		}
	}
	if len(changes.keys) == 0 {
		return
	}
	var members groups[group]
	for _, n := range nodes {
		var builtIn []string
		for _, name := range kappGroups[n.ref.Kind] {
			builtIn = append(builtIn, "change-groups.kapp.k14s.io/"+name)
		}
		for _, name := range b.kappValues(n, object.KappGroupKey, builtIn) {
			members.add(group{n.obj.Labels[target.KappLabel], name}, n)
		}
	}
	for c, ruled := range changes.all {
		if c.before {
			b.explicit(byKappRule, ruled, without(members.nodes[c.group], ruled))
		} else {
			b.explicit(byKappRule, without(members.nodes[c.group], ruled), ruled)
		}
	}
}

// kappValues returns the values of an annotation and its suffixed forms, with placeholders filled in.
func (b *builder) kappValues(n *node, key string, values []string) []string {
	for _, annotations := range []map[string]string{n.obj.Annotations, n.hints} {
		for name, value := range annotations {
			if suffix, ok := strings.CutPrefix(name, key); ok && (suffix == "" || suffix[0] == '.') {
				values = append(values, strings.TrimSpace(value))
			}
		}
	}
	for i, value := range values {
		if strings.Contains(value, "{") {
			var defined schema.GroupKind
			if t := b.Defined(n.ref.Name); t != nil && n.obj.Is(object.CRD) {
				defined = t.GroupKind
			}
			values[i] = strings.NewReplacer("{name}", n.ref.Name, "{namespace}", n.ref.Namespace, "{kind}", n.ref.Kind.Kind,
				"{api-group}", n.ref.Kind.Group, "{crd-kind}", defined.Kind, "{crd-group}", defined.Group).Replace(value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// orderByWaves deletes each application's highest wave first.
func (b *builder) orderByWaves(nodes []*node) {
	var apps groups[string]
	for _, n := range nodes {
		app, _, tracked := strings.Cut(n.obj.Annotations[object.ArgoTrackerKey], ":")
		if !tracked && n.parent != nil && n.parent.obj.Is(target.Application) {
			app, tracked = n.parent.ref.Name, true
		}
		// What merely lies in the same Namespace has no wave at all, not wave 0.
		if tracked || n.targeted || n.annotation(object.ArgoWaveKey) != "" {
			apps.add(app, n)
		}
	}
	for app, members := range apps.all {
		waves := map[int][]*node{}
		for _, n := range members {
			wave, err := strconv.Atoi(n.annotation(object.ArgoWaveKey))
			if err != nil && app != "" {
				wave, _ = strconv.Atoi(n.obj.Annotations["helm.sh/hook-weight"])
			}
			waves[wave] = append(waves[wave], n)
		}
		var above []*node
		for _, number := range slices.Backward(slices.Sorted(maps.Keys(waves))) {
			wave := waves[number]
			b.explicit(byArgoWave, above, wave)
			// A container may have to wait for its contents, so it cannot be the only link in the chain.
			if slices.ContainsFunc(wave, func(n *node) bool { return !n.container() }) {
				above = wave
			} else {
				above = append(where(above, func(n *node) bool { return !n.container() }), wave...)
			}
		}
	}
}
