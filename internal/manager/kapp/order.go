package kapp

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// builtInGroups are the change groups that kapp gives objects by their kind.
var builtInGroups = map[schema.GroupKind][]string{
	snapshot.CRD:                {"crds", "crds-{crd-group}-{crd-kind}"},
	snapshot.Namespace:          {"namespaces", "namespaces-{name}"},
	snapshot.StorageClass:       {"storage-class"},
	snapshot.Volume:             {"storage"},
	snapshot.Claim:              {"storage"},
	snapshot.Role:               {"rbac", "rbac-roles"},
	snapshot.ClusterRole:        {"rbac", "rbac-roles"},
	snapshot.RoleBinding:        {"rbac", "rbac-role-bindings"},
	snapshot.ClusterRoleBinding: {"rbac", "rbac-role-bindings"},
	snapshot.ServiceAccount:     {"serviceaccount", "pod-related"},
	snapshot.ConfigMap:          {"pod-related"},
	snapshot.Secret:             {"pod-related"},
}

// group is a change group. Its name means something only within one app.
type group struct{ app, name string }

// rule says that some objects go before a group, or after it.
type rule struct {
	group
	before bool
}

// Order applies the change rules between deletions. Those about upserts say nothing here.
func (Tool) Order(s *snapshot.Snapshot, subjects []manager.Subject) (string, []manager.Ordering) {
	var rules []rule
	ruled := map[rule][]int{}
	for i, subject := range subjects {
		for _, text := range annotationValues(s, subject, spec.KappRuleKey, nil) {
			r, ok := parseRule(subject.Labels[appLabel], text)
			if !ok {
				continue
			}
			if ruled[r] == nil {
				rules = append(rules, r)
			}
			ruled[r] = append(ruled[r], i)
		}
	}
	if len(rules) == 0 {
		return "", nil
	}
	members := groupMembers(s, subjects)
	var orderings []manager.Ordering
	for _, r := range rules {
		others := slices.DeleteFunc(slices.Clone(members[r.group]), func(i int) bool {
			_, isRuled := slices.BinarySearch(ruled[r], i)
			return isRuled
		})
		if r.before {
			orderings = append(orderings, manager.Ordering{First: ruled[r], Then: others})
		} else {
			orderings = append(orderings, manager.Ordering{First: others, Then: ruled[r]})
		}
	}
	return spec.KappRuleKey, orderings
}

// parseRule reads "delete before deleting GROUP" or "delete after deleting GROUP".
func parseRule(app, text string) (rule, bool) {
	words := strings.Fields(text)
	if len(words) != 4 || words[0] != "delete" || words[2] != "deleting" {
		return rule{}, false
	}
	when := words[1]
	if when != "before" && when != "after" {
		return rule{}, false
	}
	return rule{app: app, name: words[3], before: when == "before"}, true
}

func groupMembers(s *snapshot.Snapshot, subjects []manager.Subject) map[group][]int {
	members := map[group][]int{}
	for i, subject := range subjects {
		var builtIn []string
		for _, name := range builtInGroups[subject.Type.GroupKind] {
			builtIn = append(builtIn, "change-groups.kapp.k14s.io/"+name)
		}
		for _, name := range annotationValues(s, subject, spec.KappGroupKey, builtIn) {
			g := group{app: subject.Labels[appLabel], name: name}
			members[g] = append(members[g], i)
		}
	}
	return members
}

// annotationValues returns some defaults, and then the values of the annotations KEY and
// KEY.SUFFIX. It fills in their placeholders.
func annotationValues(s *snapshot.Snapshot, subject manager.Subject, key string, all []string) []string {
	for _, annotations := range []map[string]string{subject.Annotations, subject.Hints} {
		for name, value := range annotations {
			if suffix, ok := strings.CutPrefix(name, key); ok && (suffix == "" || suffix[0] == '.') {
				all = append(all, strings.TrimSpace(value))
			}
		}
	}
	for i, value := range all {
		if strings.Contains(value, "{") {
			all[i] = placeholders(s, subject.Object).Replace(value)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func placeholders(s *snapshot.Snapshot, o *snapshot.Object) *strings.Replacer {
	var defined schema.GroupKind
	if t := s.Defined(o.Name); t != nil && o.Is(snapshot.CRD) {
		defined = t.GroupKind
	}
	return strings.NewReplacer("{name}", o.Name, "{namespace}", o.Namespace, "{kind}", o.Type.Kind,
		"{api-group}", o.Type.Group, "{crd-kind}", defined.Kind, "{crd-group}", defined.Group)
}
