package plan

import (
	"fmt"
	"maps"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// warn says what it can see. A read that fails here decides nothing: it only costs a warning.
func (b *builder) warn() {
	b.warnUnmatched()
	b.warnWillReturn()
	b.warnHooksSkipped()
	b.warnLosesDependency()
	b.warnLosesController()
	for _, n := range b.doomed {
		for _, marker := range n.ignored {
			if n.effect.IgnoresKeep {
				b.findings.Warn(v1.Warning_MARKER_IGNORED, "deleted though marked "+marker.String(), n.obj)
			}
		}
	}
	if kinds := b.Uninspected(); len(kinds) > 0 {
		b.findings.Warn(v1.Warning_UNINSPECTED, "could not list "+some(kinds)+": dependents and keep markers among them are unknown")
	}
}

func (b *builder) warnUnmatched() {
	matched := maps.Clone(b.matched)
	for _, n := range b.nodes {
		for _, rule := range n.effect.Matched {
			matched[rule] = true
		}
	}
	for _, rule := range b.Rules.All[b.Request.GetInheritedRules():] {
		for _, m := range slices.Concat(rule.Before, rule.After) {
			if matched[rule] && !slices.ContainsFunc(b.nodes, func(n *node) bool { return m.Matches(n.ref, n.labels()) }) {
				b.findings.Warn(v1.Warning_UNMATCHED, "the rule for "+rule.String()+" orders it against "+m.String()+", which matches nothing in the job")
			}
		}
		switch {
		case matched[rule]:
		case rule.Keep && rule.Name != "" && len(b.doomed) > 0 && !b.exists(rule.Match):
			b.findings.Refuse(v1.Refusal_INVALID_TARGET, "there is no "+rule.String()+" to keep, so the name is probably mistyped", "correct the --keep, or leave it out")
		default:
			b.findings.Warn(v1.Warning_UNMATCHED, "the rule for "+rule.String()+" matches nothing in the job")
		}
	}
}

// exists reports whether a rule names a real object, which just is not in the job.
func (b *builder) exists(m spec.Match) bool {
	return slices.ContainsFunc(b.Known(m.Kind, m.Namespace), func(o *snapshot.Object) bool {
		return m.Matches(o.Ref(), o.Labels) && (o.Namespace == "" || len(b.contents[o.Namespace]) > 0)
	})
}

func (b *builder) warnWillReturn() {
	managed := map[*node]bool{}
	for _, r := range b.releases {
		for _, n := range r.members {
			managed[n] = managed[n] || r.manager != nil
		}
	}
	for _, n := range b.doomed {
		if n.left || len(n.owners)+len(n.hosts) > 0 || managed[n] {
			continue
		}
		for _, reference := range n.obj.Owners {
			if owner, _ := b.Owner(n.obj, reference); owner != nil && !owner.Terminating() {
				n.why += fmt.Sprintf("; owned by %s, which stays", owner)
				b.findings.Warn(v1.Warning_WILL_RETURN, owner.String()+" owns them and stays, so it may put them back", n.obj)
			}
		}
		if claim, ok := tools.ManagerOf(n.obj); ok && !claim.Copied && !b.at(claim.Ref).doomed() {
			ref := claim.Ref
			t, _ := b.Type(ref.Kind)
			// Without its namespace, it cannot be looked up.
			if live, err := b.Get(ref); t != nil && (live != nil || err != nil || ref.Namespace == "") {
				b.findings.Warn(v1.Warning_WILL_RETURN, ref.String()+" manages them and is not in the job, so it may put them back", n.obj)
			}
		}
	}
}

// warnHooksSkipped covers the releases whose records go as plain objects, such as with their Namespace.
func (b *builder) warnHooksSkipped() {
	candidates := objects(b.of(snapshot.Secret, snapshot.ConfigMap))
	for _, installer := range tools.Installers {
		for name, record := range installer.LatestRecords(candidates) {
			if len(b.byUID[record.UID].records) == 0 && b.hasDeleteHooks(installer, record) {
				b.findings.Warn(v1.Warning_HOOKS_SKIPPED, "the delete hooks of "+name+" are skipped: name the release too, to run them", record)
			}
		}
	}
}

func (b *builder) hasDeleteHooks(installer manager.Installer, record *snapshot.Object) bool {
	live, _ := b.Body(record.Ref())
	if live == nil {
		return false
	}
	// Planning goes over a snapshot several times, and a record is slow to unpack.
	type hasHooks bool
	has, _ := snapshot.Once(b.Snapshot, live, func(live *snapshot.Object) (hasHooks, error) {
		hooks, _ := installer.Hooks(b.Catalog, live, manager.PreDelete, manager.PostDelete)
		return len(hooks) > 0, nil
	})
	return bool(has)
}

func (b *builder) warnLosesDependency() {
	namespaces := map[string]bool{}
	for namespace := range b.contents {
		namespaces[namespace] = true
	}
	for who := range b.index().rights.all {
		namespaces[who.account.Namespace] = true
	}
	for namespace := range namespaces {
		if namespace == "" || b.at(snapshot.Ref{Kind: snapshot.Namespace, Name: namespace}).doomed() {
			continue
		}
		for _, o := range b.survivors(namespace) {
			w := b.Workload(o)
			if w.Succeeded || w.Failed {
				continue
			}
			for _, n := range slices.Concat(b.atAll(w.Needs), b.rightsOf(w.Account)) {
				b.findings.Warn(v1.Warning_LOSES_DEPENDENCY, o.String()+" stays, but loses what it uses", n.obj)
			}
		}
	}
}

// survivors returns the workloads in a namespace that stay, without their own Pods.
func (b *builder) survivors(namespace string) []*snapshot.Object {
	return b.surviving.get(namespace, func() []*snapshot.Object { return b.findSurvivors(namespace) })
}

func (b *builder) findSurvivors(namespace string) []*snapshot.Object {
	var all []*snapshot.Object
	for _, kind := range snapshot.Workloads {
		listed, _ := b.List(kind, namespace)
		for _, o := range listed {
			covered := slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool {
				return slices.Contains(snapshot.Workloads, owner.Kind) && !b.byUID[owner.UID].doomed()
			})
			if !covered && !b.byUID[o.UID].doomed() && !o.Terminating() && b.Workload(o) != nil {
				all = append(all, o)
			}
		}
	}
	return all
}

func (b *builder) warnLosesController() {
	custom := slices.DeleteFunc(slices.Clone(b.Deletable()), func(t *snapshot.Type) bool { return t.Builtin })
	if len(custom) == 0 || len(b.index().users) == 0 {
		return
	}
	reported := map[snapshot.Scope]bool{}
	for _, namespace := range slices.Compact(append([]string{""}, slices.Sorted(maps.Keys(b.contents))...)) {
		bindings, _ := b.Bindings(namespace)
		for _, binding := range bindings {
			for _, account := range binding.Accounts() {
				if users := b.index().users[account]; len(users) > 0 {
					b.warnStranded(users[0], b.Grant(binding), custom, reported)
				}
			}
		}
	}
}

// warnStranded reports the surviving objects that a doomed workload looks after.
func (b *builder) warnStranded(workload *node, grant snapshot.Grant, custom []*snapshot.Type, reported map[snapshot.Scope]bool) {
	for _, t := range custom {
		scope := snapshot.Scope{Kind: t.GroupKind, Namespace: grant.Namespace}
		if !grant.Names(t, "update", "patch") || !grant.Names(t, "watch") || reported[scope] || reported[snapshot.Scope{Kind: t.GroupKind}] {
			continue
		}
		// A RoleBinding grants nothing over a cluster-scoped kind.
		if reported[scope] = true; !t.Namespaced && grant.Namespace != "" {
			continue
		}
		instances, _ := b.List(t.GroupKind, grant.Namespace)
		for _, o := range instances {
			if !b.byUID[o.UID].doomed() && !b.at(snapshot.Ref{Kind: snapshot.CRD, Name: t.Plural()}).doomed() {
				b.findings.Warn(v1.Warning_LOSES_CONTROLLER, "they stay, but "+workload.ref.String()+", which could be their controller, goes", o)
			}
		}
	}
}
