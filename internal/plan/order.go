package plan

import (
	"maps"
	"slices"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// strength decides which ordering gives way in a cycle. The weakest is first.
type strength int

const (
	byCRDItself strength = iota
	byCRDFirst
	byName
	byGuess
	byCoverage
	byOwner
	byNeed
	byRights
	byController
	byUncertainOwner
	byExplicitCascade
	byExplicitContainer
	byExplicit
	byRelease
	byStop
	byContainer
	strengths
)

// rule is one reason for an ordering.
type rule struct {
	text     string
	strength strength
	// native rules hold by themselves in a Namespace that Kubernetes is emptying.
	native bool
	// quiet rules are broad on purpose, so dropping a part of one is not news.
	quiet bool
}

var (
	namedInSpec        = &rule{text: "an object before what its spec names", strength: byName}
	guessedController  = &rule{text: "a finalized object before what may be its controller", strength: byGuess}
	servedFirst        = &rule{text: "an object before the webhook or API that serves it", strength: byCoverage}
	deadWebhookFirst   = &rule{text: "a webhook that cannot answer before what it would block", strength: byCoverage, quiet: true}
	ownerFirst         = &rule{text: "an owner before its dependents", strength: byOwner, native: true}
	podNeeds           = &rule{text: "a Pod before what it uses", strength: byNeed, native: true}
	rightsLast         = &rule{text: "everything before the caller's own rights", strength: byRights, quiet: true}
	knownController    = &rule{text: "a finalized object before its controller", strength: byController}
	backendLast        = &rule{text: "a webhook or API before its backend", strength: byController}
	volumeAfterClaim   = &rule{text: "a claim before its volume", strength: byController}
	driverLast         = &rule{text: "storage before its driver", strength: byController}
	dependsOn          = &rule{text: "dependsOn, in reverse", strength: byController}
	guessedDriver      = &rule{text: "storage or a device before what may be its driver", strength: byGuess, quiet: true}
	devicesLast        = &rule{text: "a device's Pods and claims before its driver", strength: byController}
	uncertainOwner     = &rule{text: "an owner that may stay before its dependents", strength: byUncertainOwner, native: true}
	ownerBeforeAll     = &rule{text: "an owner that may stay before all that its dependent brings", strength: byStop, quiet: true}
	crdFirst           = &rule{text: "a CRD is asked to go before its instances", strength: byCRDFirst}
	dependentsCRDFirst = &rule{text: "the CRD of a dependent is asked before that of its owner", strength: byCRDItself}
	hookFirst          = &rule{text: "a pre-delete hook before the rest of its namespace", strength: byRelease, quiet: true}
	membersFirst       = &rule{text: "a release's members before its record and manager", strength: byRelease, quiet: true}
	stopFirst          = &rule{text: "a release is stopped before its members go", strength: byStop, quiet: true}
	contentsFirst      = &rule{text: "contents before their Namespace or CRD", strength: byContainer, native: true}
	withNamespace      = &rule{text: "left to its Namespace", strength: byContainer, native: true}
	markedEarly        = &rule{text: "a Namespace or CRD is marked early, and awaited later", strength: byContainer, native: true}
)

// edge says that everything in first goes before everything in then.
type edge struct {
	rule        *rule
	first, then []*node
	// exact edges are not carried over to the owners of then.
	exact bool
}

func (b *builder) before(r *rule, first, then []*node) {
	if len(first) > 0 && len(then) > 0 {
		b.edges = append(b.edges, edge{rule: r, first: first, then: then})
	}
}

// order applies every rule.
func (b *builder) order() {
	b.orderRights()
	b.orderReleases()
	b.orderOwners()
	b.orderUncertainOwners()
	b.orderContainers()
	b.orderPods()
	b.orderControllers()
	b.orderNamesInSpecs()
	b.orderStorage()
	b.orderDevices()
	b.orderWebhooks()
	b.orderAggregates()
	b.orderConversions()
	b.orderExplicit()
}

// orderOwners deletes an owner first, so that it does not replace its dependents.
func (b *builder) orderOwners() {
	for _, owner := range b.doomed {
		switch {
		case len(owner.dependents) == 0:
		// These wait for their dependents, not the other way round.
		case owner.obj.Terminating() && owner.obj.Has(snapshot.ForegroundFinalizer):
		case owner.release != nil && owner.release.Control != manager.First:
		default:
			dependents := where(owner.dependents, func(n *node) bool {
				inside := owner.obj.Is(snapshot.Namespace) && n.ref.Namespace == owner.ref.Name
				instance := owner.obj.Is(snapshot.CRD) && n.obj.Type.Plural() == owner.ref.Name
				return !inside && !instance && !n.left
			})
			b.edges = append(b.edges, edge{rule: ownerFirst, first: []*node{owner}, then: dependents, exact: true})
		}
	}
}

// orderUncertainOwners covers a Namespace, CRD or manager that is in the job only through an owner that may
// stay. What it brings in would normally precede it, and so that owner too. Here it waits for the owner instead.
func (b *builder) orderUncertainOwners() {
	var preparations groups[*node]
	for _, n := range b.nodes {
		if n.subject != nil {
			preparations.add(n.subject, n)
		}
	}
	for _, n := range b.doomed {
		if !n.container() && n.release == nil || n.obj.Terminating() || b.ownersAreCertain(n) {
			continue
		}
		brought := closure([]*node{n}, func(n *node) []*node {
			next := slices.Concat(n.dependents, n.brought, preparations.nodes[n])
			if n.container() && n.doomed() {
				next = append(next, b.contentsOf(n)...)
			}
			return where(next, func(n *node) bool { return !n.targeted })
		})
		// What is left to Kubernetes needs no order, and a manager's own stop has one already.
		brought = where(brought[1:], func(other *node) bool { return other.leftTo == nil && !other.left && other.subject != n })
		owners := b.decidingOwners(n)
		b.edges = append(b.edges, edge{rule: ownerBeforeAll, first: owners, then: without(brought, owners), exact: true})
	}
}

// contentsBefore puts a container after its contents. An owner that is certain to take it along waits for them too.
func (b *builder) contentsBefore(contents []*node, container *node) {
	ownerMayStay := !b.ownersAreCertain(container)
	b.edges = append(b.edges, edge{rule: contentsFirst, first: contents, then: []*node{container}, exact: ownerMayStay})
}

func (b *builder) orderContainers() {
	for _, namespace := range b.of(snapshot.Namespace) {
		contents, container := b.contents[namespace.ref.Name], []*node{namespace}
		b.contentsBefore(where(contents, func(n *node) bool { return !n.left }), namespace)
		b.edges = append(b.edges, edge{rule: withNamespace, first: container, then: where(contents, func(n *node) bool { return n.left }), exact: true})
	}
	for _, n := range b.doomed {
		for _, scope := range b.instanceScopes(n) {
			instances := b.byKind[scope.Kind]
			if scope.Namespace != "" {
				instances = slices.Concat(b.byNamespace(scope.Kind).nodes[""], b.byNamespace(scope.Kind).nodes[scope.Namespace])
			}
			if n.obj.Is(snapshot.CRD) {
				b.contentsBefore(instances, n)
			} else {
				b.before(knownController, instances, []*node{n})
			}
		}
	}
}

// orderRights leaves to the end whatever lets the caller do the rest.
func (b *builder) orderRights() {
	// No binding is behind this group's rights.
	admin := slices.Contains(b.Caller.Groups, "system:masters")
	var account []*node
	if ref, ok := snapshot.UserAccount(b.Caller.User); ok && b.at(ref).doomed() {
		account = withDependents([]*node{b.at(ref)})
	}
	scoped := map[string][]*node{}
	for _, binding := range b.callerBindings(admin) {
		scoped[binding.Namespace] = append(scoped[binding.Namespace], b.atAll([]snapshot.Ref{binding.Ref(), binding.Role})...)
	}
	for _, n := range b.unknownRights(admin) {
		scoped[n.ref.Namespace] = append(scoped[n.ref.Namespace], n)
	}
	rights := map[*node]bool{}
	for _, nodes := range append(slices.Collect(maps.Values(scoped)), account) {
		for _, n := range nodes {
			if rights[n], n.last = true, true; b.namespaceOf(n).doomed() {
				n.leave()
				b.namespaceOf(n).last = true
			}
		}
	}
	if len(rights) == 0 {
		return
	}
	others := func(nodes []*node) []*node { return where(nodes, func(n *node) bool { return !rights[n] && !n.left }) }
	b.before(rightsLast, others(b.doomed), account)
	for _, namespace := range slices.Sorted(maps.Keys(scoped)) {
		covered := b.doomed
		if namespace != "" {
			// A RoleBinding can grant the right to delete its own Namespace.
			covered = slices.Concat(b.contents[namespace], b.atAll([]snapshot.Ref{{Kind: snapshot.Namespace, Name: namespace}}))
		}
		// A token outlives its account for a few seconds. Rights end at once.
		b.before(rightsLast, append(others(covered), where(account, func(n *node) bool { return !n.left })...), scoped[namespace])
	}
}

// callerBindings returns the caller's bindings that the job deletes, or whose role it does.
func (b *builder) callerBindings(admin bool) []snapshot.Binding {
	if admin || len(b.of(snapshot.Role, snapshot.ClusterRole, snapshot.RoleBinding, snapshot.ClusterRoleBinding)) == 0 {
		return nil
	}
	var found []snapshot.Binding
	for _, namespace := range slices.Compact(append([]string{""}, slices.Sorted(maps.Keys(b.contents))...)) {
		// unknownRights covers the ones that cannot be listed.
		bindings, _ := b.Bindings(namespace)
		for _, binding := range bindings {
			if binding.Covers(b.Caller) && (b.byUID[binding.UID].doomed() || b.at(binding.Role).doomed()) {
				found = append(found, binding)
			}
		}
	}
	return found
}

// unknownRights returns the doomed roles whose bindings cannot be listed. Any of them may be the caller's.
func (b *builder) unknownRights(admin bool) []*node {
	if admin {
		return nil
	}
	return where(b.of(snapshot.Role, snapshot.ClusterRole), func(role *node) bool {
		return b.hidesBindings(role.ref.Namespace)
	})
}

// atAll returns the doomed nodes among some references.
func (b *builder) atAll(refs []snapshot.Ref) []*node {
	var nodes []*node
	for _, ref := range refs {
		if n := b.at(ref); n.doomed() {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
