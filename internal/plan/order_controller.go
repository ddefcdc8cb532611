package plan

import (
	"slices"
	"strings"

	"teardown.dev/teardown/internal/object"
)

// finalized reports whether a node's object needs a third party to let it go.
// One that cannot be read might.
func (n *node) finalized() bool {
	if n.obj == nil || n.unreadable() {
		return n.unreadable()
	}
	return n.doomed() && slices.ContainsFunc(n.obj.Finalizers, func(name string) bool {
		// teardown removes a manager's pruning finalizer itself.
		return object.ThirdParty(name) && (n.release == nil || !slices.Contains(n.release.Pruning, name))
	})
}

// orderControllers keeps a finalized object's controller working until the object is gone.
func (b *builder) orderControllers() {
	if !b.mayHoldController() {
		return
	}
	var byScope groups[object.Scope]
	for _, n := range where(b.nodes, (*node).finalized) {
		byScope.add(object.Scope{Kind: n.ref.Kind}, n)
		if n.ref.Namespace != "" {
			byScope.add(n.ref.Scope(), n)
		}
	}
	var unknown []*node
	var known pairs
	for scope, nodes := range byScope.all {
		t, err := b.Type(scope.Kind)
		if t == nil || err != nil {
			// Without its type, nothing says whose rights cover it.
			unknown = append(unknown, nodes...)
			continue
		}
		grants, err := b.OwnGrants(scope.Namespace)
		b.controllers(&known, &side{nodes}, slices.DeleteFunc(grants, func(g object.Grant) bool { return !g.Allows(t, "update", "patch") }))
		if object.Failed(err) {
			unknown = append(unknown, nodes...)
		}
	}
	if b.beforeEach(knownController, &known); len(unknown) == 0 {
		return
	}
	guesses, seen := b.of(object.CRD), map[subject]bool{}
	for _, account := range slices.Concat(b.index().accounts, refs(b.of(object.ServiceAccount))) {
		for _, who := range identities(account) {
			if !object.PutBack(account) && !seen[who] {
				seen[who], guesses = true, append(guesses, b.equipment(who).nodes...)
			}
		}
	}
	b.before(guessedController, unknown, guesses)
}

func refs(nodes []*node) []object.Ref {
	all := make([]object.Ref, len(nodes))
	for i, n := range nodes {
		all[i] = n.ref
	}
	return all
}

// mayHoldController saves reading RBAC for a job that holds only custom resources.
func (b *builder) mayHoldController() bool {
	for _, nodes := range b.byKind {
		if nodes[0].obj != nil && nodes[0].obj.Type.Builtin {
			return true
		}
	}
	return false
}

// controllers puts some objects before all that the holders of some grants depend on.
func (b *builder) controllers(p *pairs, objects *side, grants []object.Grant) {
	var granting []*node
	for _, grant := range grants {
		// Its subject may run outside the cluster.
		granting = append(granting, b.granting(grant.Binding)...)
		for _, holder := range subjectsOf(grant.Binding) {
			if holder.group != "" {
				p.add(objects, b.equipmentOfMembers(holder.group))
				continue
			}
			for _, who := range identities(holder.account) {
				p.add(objects, b.equipment(who))
			}
		}
	}
	p.add(objects, &side{granting})
}

func (b *builder) equipmentOfMembers(group string) *side {
	return b.equippedMembers.get(group, func() *side {
		var nodes []*node
		seen := map[subject]bool{}
		for _, account := range b.index().members[group] {
			for _, who := range identities(account) {
				if !seen[who] {
					seen[who], nodes = true, append(nodes, b.equipment(who).nodes...)
				}
			}
		}
		return newSide(nodes)
	})
}

// equipment is what a controller has as one of its identities: its kit or its
// group's rights, and what it reaches with them.
func (b *builder) equipment(who subject) *side {
	return b.equipped.get(who, func() *side {
		if who.group != "" {
			return newSide(slices.Concat(b.index().rights.nodes[who], b.readCRDs(b.grantsTo(who, ""))))
		}
		account := who.account
		nodes := b.kit(account)
		// The control plane's own controllers may read every kind, and need none.
		if account.Namespace == "kube-system" && len(b.index().users[account]) == 0 {
			return newSide(nodes)
		}
		grants := slices.Concat(b.grantsTo(who, ""), b.grantsTo(who, account.Namespace))
		var names []string
		for _, n := range b.index().users[account] {
			names = append(names, b.workload(n).Words...)
		}
		for _, w := range b.survivingUsers(account) {
			names = append(names, w.Words...)
		}
		for _, grant := range grants {
			for _, rule := range grant.Rules {
				names = append(names, rule.ResourceNames...)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			nodes = append(nodes, b.atAll([]object.Ref{
				{Kind: object.ConfigMap, Namespace: account.Namespace, Name: name},
				{Kind: object.Secret, Namespace: account.Namespace, Name: name},
				{Kind: object.Lease, Namespace: account.Namespace, Name: name},
			})...)
			if service := serviceAt(name, account.Namespace); b.Peek(service) != nil {
				nodes = append(nodes, b.backend(service).nodes...)
			}
		}
		return newSide(append(nodes, b.readCRDs(grants)...))
	})
}

// serviceAt returns the Service that a host name would mean to a Pod in a namespace.
func serviceAt(host, namespace string) object.Ref {
	name, domain, qualified := strings.Cut(host, ".")
	if qualified {
		namespace, _, _ = strings.Cut(domain, ".")
	}
	return object.Ref{Kind: object.Service, Namespace: namespace, Name: name}
}

// readCRDs returns the doomed CRDs that some grants can read. A controller's
// caches stop when a kind that it watches goes.
func (b *builder) readCRDs(grants []object.Grant) []*node {
	return where(b.of(object.CRD), func(crd *node) bool {
		t := b.Defined(crd.ref.Name)
		return t != nil && slices.ContainsFunc(grants, func(g object.Grant) bool { return g.Allows(t, "get", "list", "watch") })
	})
}
