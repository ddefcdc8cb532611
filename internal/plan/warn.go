package plan

import (
	"fmt"
	"maps"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// A read that fails in these rules decides nothing: it only costs a warning.

func warnMarkersIgnored(v *view) (found finding.List) {
	for _, n := range v.toDelete {
		for _, marker := range n.ignored {
			if n.effect.IgnoresKeep {
				found.Warn(v1.Warning_MARKER_IGNORED, "deleted though marked "+marker.String(), n.obj)
			}
		}
	}
	return found
}

// warnOrphanHidesDetaching covers an owner whose controller may save a dependent, by removing its owner
// reference while finalizing. The Orphan policy removes them all, so the job cannot see which it meant to save.
func warnOrphanHidesDetaching(v *view) (found finding.List) {
	hidesDetaching := func(owner *node) bool {
		return owner.orphan && owner.action == v1.Resource_DELETE && owner.release == nil &&
			slices.ContainsFunc(owner.obj.Finalizers, snapshot.ThirdParty) && !owner.obj.Terminating()
	}
	for _, n := range v.toDelete {
		if len(n.hosts) == 0 && slices.ContainsFunc(v.decidingOwners(n), hidesDetaching) {
			const message = "they are deleted even if their owner's controller would have detached them, " +
				"because that owner is deleted with the Orphan policy"
			found.Warn(v1.Warning_BEYOND_NATIVE, message, n.obj)
		}
	}
	return found
}

func warnUninspected(v *view) (found finding.List) {
	if kinds := v.Uninspected(); len(kinds) > 0 {
		message := "could not list " + firstFew(kinds) + ": dependents and keep markers among them are unknown"
		found.Warn(v1.Warning_UNINSPECTED, message)
	}
	return found
}

func warnUnmatched(v *view) (found finding.List) {
	matched := maps.Clone(v.matched)
	for _, n := range v.nodes {
		for _, rule := range n.effect.Matched {
			matched[rule] = true
		}
	}
	for _, rule := range v.Rules.All[v.Request.GetInheritedRules():] {
		for _, m := range slices.Concat(rule.Before, rule.After) {
			if matched[rule] && !slices.ContainsFunc(v.nodes, func(n *node) bool { return m.Matches(n.ref, n.labels()) }) {
				const format = "the rule for %s orders it against %s, which matches nothing in the job"
				found.Warn(v1.Warning_UNMATCHED, fmt.Sprintf(format, rule.String(), m.String()))
			}
		}
		switch {
		case matched[rule]:
		case rule.Keep && rule.Name != "" && len(v.toDelete) > 0 && !v.exists(rule.Match):
			message := "there is no " + rule.String() + " to keep, so the name is probably mistyped"
			found.Refuse(v1.Refusal_INVALID_TARGET, message, "correct the --keep, or leave it out")
		default:
			found.Warn(v1.Warning_UNMATCHED, "the rule for "+rule.String()+" matches nothing in the job")
		}
	}
	return found
}

// exists reports whether a rule names a real object, which just is not in the job.
func (v *view) exists(m spec.Match) bool {
	return slices.ContainsFunc(v.Known(m.Kind, m.Namespace), func(o *snapshot.Object) bool {
		return m.Matches(o.Ref(), o.Labels) && (o.Namespace == "" || len(v.contents[o.Namespace]) > 0)
	})
}

// unattached returns the nodes to delete that no owner, host or manager in the job answers for.
func (v *view) unattached() []*node {
	managed := map[*node]bool{}
	for _, r := range v.releases {
		for _, n := range r.members {
			managed[n] = managed[n] || r.manager != nil
		}
	}
	return where(v.toDelete, func(n *node) bool {
		return !n.leftToNamespace && len(n.owners)+len(n.hosts) == 0 && !managed[n]
	})
}

// stayingOwners returns the live owners of an unattached node.
func (v *view) stayingOwners(n *node) (owners []*snapshot.Object) {
	for _, reference := range n.obj.Owners {
		owner, _ := v.Owner(n.obj, reference)
		if owner != nil && !owner.Terminating() {
			owners = append(owners, owner)
		}
	}
	return owners
}

func warnWillReturn(v *view) (found finding.List) {
	for _, n := range v.unattached() {
		for _, owner := range v.stayingOwners(n) {
			found.Warn(v1.Warning_WILL_RETURN, owner.String()+" owns them and stays, so it may put them back", n.obj)
		}
		claim, isClaimed := tools.ManagerOf(n.obj)
		if !isClaimed || claim.Copied || v.nodeAt(claim.Ref).toDelete() {
			continue
		}
		t, _ := v.Type(claim.Kind)
		live, err := v.Get(claim.Ref)
		// Without its namespace, it cannot be looked up.
		if t != nil && (live != nil || err != nil || claim.Namespace == "") {
			message := claim.String() + " manages them and is not in the job, so it may put them back"
			found.Warn(v1.Warning_WILL_RETURN, message, n.obj)
		}
	}
	return found
}

// warnHooksSkipped covers the releases whose records go as plain objects, such as with their Namespace.
func warnHooksSkipped(v *view) (found finding.List) {
	candidates := objects(v.ofKind(snapshot.Secret, snapshot.ConfigMap))
	for _, installer := range tools.Installers {
		for name, record := range installer.LatestRecords(candidates) {
			if len(v.byUID[record.UID].records) == 0 && v.hasDeleteHooks(installer, record) {
				message := "the delete hooks of " + name + " are skipped: name the release too, to run them"
				found.Warn(v1.Warning_HOOKS_SKIPPED, message, record)
			}
		}
	}
	return found
}

func (v *view) hasDeleteHooks(installer manager.Installer, record *snapshot.Object) bool {
	live, _ := v.Body(record.Ref())
	if live == nil {
		return false
	}
	// Planning goes over a snapshot several times, and a record is slow to unpack.
	type hasHooks bool
	has, _ := snapshot.Once(v.Snapshot, live, func(live *snapshot.Object) (hasHooks, error) {
		hooks, _ := installer.Hooks(v.Catalog, live, manager.PreDelete, manager.PostDelete)
		return len(hooks) > 0, nil
	})
	return bool(has)
}

func warnLosesDependency(v *view) (found finding.List) {
	namespaces := map[string]bool{}
	for namespace := range v.contents {
		namespaces[namespace] = true
	}
	for who := range v.workloadIndex().rights.all {
		namespaces[who.account.Namespace] = true
	}
	for namespace := range namespaces {
		if namespace == "" || v.nodeAt(snapshot.Ref{Kind: snapshot.Namespace, Name: namespace}).toDelete() {
			continue
		}
		for _, o := range v.survivors(namespace) {
			w := v.Workload(o)
			if w.Succeeded || w.Failed {
				continue
			}
			for _, n := range slices.Concat(v.toDeleteAt(w.Needs), v.rightsOf(w.Account)) {
				found.Warn(v1.Warning_LOSES_DEPENDENCY, o.String()+" stays, but loses what it uses", n.obj)
			}
		}
	}
	return found
}

// survivors returns the workloads in a namespace that stay, without their own Pods.
func (v *view) survivors(namespace string) []*snapshot.Object {
	return v.surviving.get(namespace, func() []*snapshot.Object { return v.findSurvivors(namespace) })
}

func (v *view) findSurvivors(namespace string) []*snapshot.Object {
	var all []*snapshot.Object
	for _, kind := range snapshot.Workloads {
		listed, _ := v.List(kind, namespace)
		for _, o := range listed {
			covered := slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool {
				return slices.Contains(snapshot.Workloads, owner.Kind) && !v.byUID[owner.UID].toDelete()
			})
			if !covered && !v.byUID[o.UID].toDelete() && !o.Terminating() && v.Workload(o) != nil {
				all = append(all, o)
			}
		}
	}
	return all
}

func warnLosesController(v *view) (found finding.List) {
	custom := slices.DeleteFunc(slices.Clone(v.Deletable()), func(t *snapshot.Type) bool { return t.Builtin })
	if len(custom) == 0 || len(v.workloadIndex().users) == 0 {
		return found
	}
	reported := map[snapshot.Scope]bool{}
	for _, namespace := range slices.Compact(append([]string{""}, slices.Sorted(maps.Keys(v.contents))...)) {
		bindings, _ := v.Bindings(namespace)
		for _, binding := range bindings {
			for _, account := range binding.Accounts() {
				if users := v.workloadIndex().users[account]; len(users) > 0 {
					warnStranded(v, &found, users[0], v.Grant(binding), custom, reported)
				}
			}
		}
	}
	return found
}

// warnStranded reports the surviving objects that a workload to be deleted looks after.
func warnStranded(
	v *view, found *finding.List, workload *node, grant snapshot.Grant,
	custom []*snapshot.Type, reported map[snapshot.Scope]bool,
) {
	for _, t := range custom {
		scope := snapshot.Scope{Kind: t.GroupKind, Namespace: grant.Namespace}
		controls := grant.Names(t, "update", "patch") && grant.Names(t, "watch")
		if !controls || reported[scope] || reported[snapshot.Scope{Kind: t.GroupKind}] {
			continue
		}
		// A RoleBinding grants nothing over a cluster-scoped kind.
		reported[scope] = true
		if !t.Namespaced && grant.Namespace != "" {
			continue
		}
		instances, _ := v.List(t.GroupKind, grant.Namespace)
		for _, o := range instances {
			if !v.byUID[o.UID].toDelete() && !v.nodeAt(snapshot.Ref{Kind: snapshot.CRD, Name: t.Plural()}).toDelete() {
				message := "they stay, but " + workload.ref.String() + ", which could be their controller, goes"
				found.Warn(v1.Warning_LOSES_CONTROLLER, message, o)
			}
		}
	}
}
