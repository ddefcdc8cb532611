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

var (
	knownController   = &reason{text: "a finalized object before its controller", strength: byController}
	guessedController = &reason{text: "a finalized object before what may be its controller", strength: byGuess}
)

// needsController reports whether a node's object needs a third party to let it go.
// One that cannot be read might.
func (n *node) needsController() bool {
	if n.obj == nil || n.unreadable() {
		return n.unreadable()
	}
	return n.toDelete() && slices.ContainsFunc(n.obj.Finalizers, func(name string) bool {
		return snapshot.ThirdParty(name) && !slices.Contains(n.pruning(), name)
	})
}

// orderControllers keeps a finalized object's controller working until the object is gone.
func orderControllers(v *view) (found orderings) {
	if !v.mayHoldController() {
		return found
	}
	var byScope groups[snapshot.Scope]
	for _, n := range where(v.nodes, (*node).needsController) {
		byScope.add(snapshot.Scope{Kind: n.ref.Kind}, n)
		if n.ref.Namespace != "" {
			byScope.add(n.ref.Scope(), n)
		}
	}
	var unknown []*node
	var known pairs
	for scope, nodes := range byScope.all {
		t, err := v.Type(scope.Kind)
		if t == nil || err != nil {
			// Without its type, nothing says whose rights cover it.
			unknown = append(unknown, nodes...)
			continue
		}
		grants, err := v.OwnGrants(scope.Namespace)
		grants = slices.DeleteFunc(grants, func(g snapshot.Grant) bool { return !g.Allows(t, "update", "patch") })
		v.addControllers(&known, &nodeSet{nodes}, grants)
		if snapshot.Failed(err) {
			unknown = append(unknown, nodes...)
		}
	}
	found.beforeEach(knownController, &known)
	if len(unknown) == 0 {
		return found
	}
	guesses, seen := v.ofKind(snapshot.CRD), map[subject]bool{}
	for _, account := range slices.Concat(v.workloadIndex().accounts, refs(v.ofKind(snapshot.ServiceAccount))) {
		for _, who := range identities(account) {
			if !snapshot.IsRecreated(account) && !seen[who] {
				seen[who] = true
				guesses = append(guesses, v.controllerNeeds(who).nodes...)
			}
		}
	}
	found.before(guessedController, unknown, guesses)
	return found
}

func refs(nodes []*node) []snapshot.Ref {
	all := make([]snapshot.Ref, len(nodes))
	for i, n := range nodes {
		all[i] = n.ref
	}
	return all
}

// mayHoldController saves reading RBAC for a job that holds only custom resources.
func (v *view) mayHoldController() bool {
	for _, nodes := range v.byKind {
		if nodes[0].obj != nil && nodes[0].obj.Type.Builtin {
			return true
		}
	}
	return false
}

// addControllers orders some objects before everything that the holders of some grants depend on.
func (v *view) addControllers(p *pairs, objects *nodeSet, grants []snapshot.Grant) {
	var granting []*node
	for _, grant := range grants {
		// Its subject may run outside the cluster.
		granting = append(granting, v.granting(grant.Binding)...)
		for _, holder := range subjectsOf(grant.Binding) {
			if holder.group != "" {
				p.add(objects, v.needsOfMembers(holder.group))
				continue
			}
			for _, who := range identities(holder.account) {
				p.add(objects, v.controllerNeeds(who))
			}
		}
	}
	p.add(objects, &nodeSet{granting})
}

func (v *view) needsOfMembers(group string) *nodeSet {
	return v.memberNeeds.get(group, func() *nodeSet {
		var nodes []*node
		seen := map[subject]bool{}
		for _, account := range v.workloadIndex().members[group] {
			for _, who := range identities(account) {
				if !seen[who] {
					seen[who] = true
					nodes = append(nodes, v.controllerNeeds(who).nodes...)
				}
			}
		}
		return newNodeSet(nodes)
	})
}

// controllerNeeds returns the nodes that a controller depends on through one of its identities. For its
// account, those are what it runs with and what its rights reach. For a group, they are the group's rights.
func (v *view) controllerNeeds(who subject) *nodeSet {
	return v.subjectNeeds.get(who, func() *nodeSet {
		if who.group != "" {
			return newNodeSet(slices.Concat(v.workloadIndex().rights.nodes[who], v.readCRDs(v.grantsTo(who, ""))))
		}
		account := who.account
		nodes := v.runsWith(account)
		// The control plane's own controllers may read every kind, and need none.
		if account.Namespace == "kube-system" && len(v.workloadIndex().users[account]) == 0 {
			return newNodeSet(nodes)
		}
		grants := slices.Concat(v.grantsTo(who, ""), v.grantsTo(who, account.Namespace))
		var names []string
		for _, o := range v.usersOf(account) {
			w := v.Workload(o)
			names = append(names, w.Words...)
			nodes = append(nodes, v.configuredBackends(w)...)
			nodes = append(nodes, v.partsOf(account.Namespace, cmp.Or(o.Labels[partOfLabel], w.PodLabels[partOfLabel]))...)
		}
		for _, grant := range grants {
			for _, rule := range grant.Rules {
				names = append(names, rule.ResourceNames...)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			nodes = append(nodes, v.toDeleteAt([]snapshot.Ref{
				{Kind: snapshot.ConfigMap, Namespace: account.Namespace, Name: name},
				{Kind: snapshot.Secret, Namespace: account.Namespace, Name: name},
				{Kind: snapshot.Lease, Namespace: account.Namespace, Name: name},
			})...)
			if service := serviceAt(name, account.Namespace); v.Peek(service) != nil {
				nodes = append(nodes, v.backend(service).nodes...)
			}
		}
		return newNodeSet(append(nodes, v.readCRDs(grants)...))
	})
}

// usersOf returns the workloads that run with an account, in the job or not, without the Pods that they own.
func (v *view) usersOf(account snapshot.Ref) []*snapshot.Object {
	toDelete := where(v.workloadIndex().users[account], func(n *node) bool {
		return !n.obj.Is(snapshot.Pod) || len(n.obj.Owners) == 0
	})
	return slices.Concat(objects(toDelete), v.survivingUsers(account))
}

// configuredBackends returns what stands behind the Services that a workload's ConfigMaps name.
func (v *view) configuredBackends(w *snapshot.Workload) []*node {
	if len(v.ofKind(snapshot.Service)) == 0 {
		return nil
	}
	var nodes []*node
	for _, ref := range w.Needs {
		if ref.Kind != snapshot.ConfigMap {
			continue
		}
		// One that cannot be read only costs this ordering.
		settings, _ := v.Body(ref)
		if settings == nil {
			continue
		}
		words, _ := snapshot.Once(v.Snapshot, settings, wordsOf)
		for _, word := range words {
			service := serviceAt(word, ref.Namespace)
			if v.Peek(service) != nil {
				nodes = append(nodes, v.backend(service).nodes...)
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
func (v *view) partsOf(namespace, application string) []*node {
	if application == "" {
		return nil
	}
	return v.parts.get([2]string{namespace, application}, func() []*node { return v.findParts(namespace, application) })
}

func (v *view) findParts(namespace, application string) []*node {
	var nodes []*node
	for _, kind := range []schema.GroupKind{snapshot.Service, snapshot.ConfigMap, snapshot.Secret} {
		// Those that stay count too, since a Service's backend may be in the job without it.
		for _, o := range v.Known(kind, namespace) {
			switch {
			case o.Labels[partOfLabel] != application || len(o.Owners) > 0:
			case kind == snapshot.Service:
				nodes = append(nodes, v.backend(o.Ref()).nodes...)
			default:
				nodes = append(nodes, v.toDeleteAt([]snapshot.Ref{o.Ref()})...)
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

// readCRDs returns the CRDs to be deleted that some grants can read. A controller's
// caches stop when a kind that it watches goes.
func (v *view) readCRDs(grants []snapshot.Grant) []*node {
	return where(v.ofKind(snapshot.CRD), func(crd *node) bool {
		t := v.Defined(crd.ref.Name)
		canRead := func(g snapshot.Grant) bool { return g.Allows(t, "get", "list", "watch") }
		return t != nil && slices.ContainsFunc(grants, canRead)
	})
}
