package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/snapshot"
)

// finalized reports whether a node's object needs a third party to let it go.
// One that cannot be read might.
func (n *node) finalized() bool {
	if n.obj == nil || n.unreadable() {
		return n.unreadable()
	}
	return n.doomed() && slices.ContainsFunc(n.obj.Finalizers, func(name string) bool {
		return snapshot.ThirdParty(name) && !slices.Contains(n.pruning(), name)
	})
}

// orderControllers keeps a finalized object's controller working until the object is gone.
func (b *builder) orderControllers() {
	if !b.mayHoldController() {
		return
	}
	var byScope groups[snapshot.Scope]
	for _, n := range where(b.nodes, (*node).finalized) {
		byScope.add(snapshot.Scope{Kind: n.ref.Kind}, n)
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
		b.controllers(&known, &side{nodes}, slices.DeleteFunc(grants, func(g snapshot.Grant) bool { return !g.Allows(t, "update", "patch") }))
		if snapshot.Failed(err) {
			unknown = append(unknown, nodes...)
		}
	}
	if b.beforeEach(knownController, &known); len(unknown) == 0 {
		return
	}
	guesses, seen := b.of(snapshot.CRD), map[subject]bool{}
	for _, account := range slices.Concat(b.index().accounts, refs(b.of(snapshot.ServiceAccount))) {
		for _, who := range identities(account) {
			if !snapshot.PutBack(account) && !seen[who] {
				seen[who], guesses = true, append(guesses, b.equipment(who).nodes...)
			}
		}
	}
	b.before(guessedController, unknown, guesses)
}

func refs(nodes []*node) []snapshot.Ref {
	all := make([]snapshot.Ref, len(nodes))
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
func (b *builder) controllers(p *pairs, objects *side, grants []snapshot.Grant) {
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
		for _, o := range b.usersOf(account) {
			w := b.Workload(o)
			names = append(names, w.Words...)
			nodes = append(nodes, b.configuredBackends(w)...)
			nodes = append(nodes, b.partsOf(account.Namespace, cmp.Or(o.Labels[partOfLabel], w.PodLabels[partOfLabel]))...)
		}
		for _, grant := range grants {
			for _, rule := range grant.Rules {
				names = append(names, rule.ResourceNames...)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			nodes = append(nodes, b.atAll([]snapshot.Ref{
				{Kind: snapshot.ConfigMap, Namespace: account.Namespace, Name: name},
				{Kind: snapshot.Secret, Namespace: account.Namespace, Name: name},
				{Kind: snapshot.Lease, Namespace: account.Namespace, Name: name},
			})...)
			if service := serviceAt(name, account.Namespace); b.Peek(service) != nil {
				nodes = append(nodes, b.backend(service).nodes...)
			}
		}
		return newSide(append(nodes, b.readCRDs(grants)...))
	})
}

// usersOf returns the workloads that run with an account, in the job or not, without the Pods that they own.
func (b *builder) usersOf(account snapshot.Ref) []*snapshot.Object {
	doomed := where(b.index().users[account], func(n *node) bool { return !n.obj.Is(snapshot.Pod) || len(n.obj.Owners) == 0 })
	return slices.Concat(objects(doomed), b.survivingUsers(account))
}

// configuredBackends returns what stands behind the Services that a workload's ConfigMaps name.
func (b *builder) configuredBackends(w *snapshot.Workload) []*node {
	if len(b.of(snapshot.Service)) == 0 {
		return nil
	}
	var nodes []*node
	for _, ref := range w.Needs {
		if ref.Kind != snapshot.ConfigMap {
			continue
		}
		// One that cannot be read only costs this ordering.
		settings, _ := b.Body(ref)
		if settings == nil {
			continue
		}
		words, _ := snapshot.Once(b.Snapshot, settings, wordsOf)
		for _, word := range words {
			service := serviceAt(word, ref.Namespace)
			if b.Peek(service) != nil {
				nodes = append(nodes, b.backend(service).nodes...)
			}
		}
	}
	return nodes
}

// settingsWords are the distinct words in the values of a ConfigMap.
type settingsWords []string

func wordsOf(configMap *snapshot.Object) (settingsWords, error) {
	body, _ := configMap.Body.(*corev1.ConfigMap)
	if body == nil {
		return nil, nil
	}
	words := snapshot.SplitWords(slices.Collect(maps.Values(body.Data)))
	slices.Sort(words)
	return slices.Compact(words), nil
}

// partOfLabel names the application that an object is a part of.
const partOfLabel = "app.kubernetes.io/part-of"

// partsOf returns the Services, with their backends, and the settings of a controller's own application.
// It may know them by names that are built in, as Argo CD does its repo-server and its redis.
func (b *builder) partsOf(namespace, application string) []*node {
	if application == "" {
		return nil
	}
	return b.parts.get([2]string{namespace, application}, func() []*node { return b.findParts(namespace, application) })
}

func (b *builder) findParts(namespace, application string) []*node {
	var nodes []*node
	for _, kind := range []schema.GroupKind{snapshot.Service, snapshot.ConfigMap, snapshot.Secret} {
		// Those that stay count too, since a Service's backend may be in the job without it.
		for _, o := range b.Known(kind, namespace) {
			switch {
			case o.Labels[partOfLabel] != application || len(o.Owners) > 0:
			case kind == snapshot.Service:
				nodes = append(nodes, b.backend(o.Ref()).nodes...)
			default:
				nodes = append(nodes, b.atAll([]snapshot.Ref{o.Ref()})...)
			}
		}
	}
	return nodes
}

// serviceAt returns the Service that a host name would mean to a Pod in a namespace.
func serviceAt(host, namespace string) snapshot.Ref {
	name, domain, qualified := strings.Cut(host, ".")
	if qualified {
		namespace, _, _ = strings.Cut(domain, ".")
	}
	return snapshot.Ref{Kind: snapshot.Service, Namespace: namespace, Name: name}
}

// readCRDs returns the doomed CRDs that some grants can read. A controller's
// caches stop when a kind that it watches goes.
func (b *builder) readCRDs(grants []snapshot.Grant) []*node {
	return where(b.of(snapshot.CRD), func(crd *node) bool {
		t := b.Defined(crd.ref.Name)
		return t != nil && slices.ContainsFunc(grants, func(g snapshot.Grant) bool { return g.Allows(t, "get", "list", "watch") })
	})
}
