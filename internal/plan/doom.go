package plan

import (
	"cmp"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// builder holds one pass over a snapshot.
type builder struct {
	*snapshot.Snapshot
	Input
	*knowledge
	spec     *v1.Spec
	findings *finding.List
	err      error

	nodes []*node
	byUID map[string]*node
	// missing holds the nodes that have no live object.
	missing  map[snapshot.Ref]*node
	releases []*release
	policy   *keep.Policy
	// matched holds the rules that have matched an object that the keep policy was asked about.
	matched map[*spec.Rule]bool
	// byName holds the objects that targets name one by one.
	byName map[*snapshot.Object]bool
	retried
	// tokens holds each namespace's token Secrets, by account.
	tokens map[string]map[string][]*snapshot.Object
	// podsByNode is filled when the first Node is reached.
	podsByNode map[string][]*snapshot.Object
	// queues hold nodes whose consequences are still to be followed, by urgency.
	queues [tiers][]*node
	// stranger is set while following the contents of a Namespace that was not named on purpose.
	stranger bool

	// The doomed nodes, once all are known.
	doomed []*node
	byKind map[schema.GroupKind][]*node
	// contents holds the doomed and unreadable nodes in each namespace.
	contents map[string][]*node
	lookups

	edges    []edge
	remnants []remnant
}

// knowledge is what one pass learns about keeping, perhaps too late for the
// objects that it has passed. The next pass starts with it.
type knowledge struct {
	hints map[snapshot.Ref]map[string]string
	// held are the dependents of an owner that is deleted without them.
	held map[string]string
	// excused are the members whose Delete=confirm is Argo CD's to honour.
	excused map[string]bool
	// deletableCopies are the copies that stay gone, because their original or their CRD is in the job.
	deletableCopies map[string]bool
	grew            bool
}

// Containers are opened last, so that whatever belongs to the job in its own
// right is known by then.
const (
	tierObjects = iota
	tierNamedNamespaces
	tierInstances
	tierOtherNamespaces
	tiers
)

// doom finds everything that a request deletes or keeps.
func doom(s *snapshot.Snapshot, in Input) *builder {
	known := &knowledge{hints: map[snapshot.Ref]map[string]string{}, held: map[string]string{}, excused: map[string]bool{}, deletableCopies: map[string]bool{}}
	for {
		b := &builder{
			Snapshot: s, Input: in, knowledge: known, spec: in.Request.GetSpec(), findings: &finding.List{},
			byUID: map[string]*node{}, missing: map[snapshot.Ref]*node{}, matched: map[*spec.Rule]bool{},
			byName: map[*snapshot.Object]bool{}, tokens: map[string]map[string][]*snapshot.Object{},
		}
		b.policy = b.newKeepPolicy()
		b.follow()
		if s.Pending() || b.err != nil {
			return b
		}
		if !known.grew {
			b.link()
			return b
		}
	}
}

func (b *builder) follow() {
	set := spec.Gather(b.Snapshot, b.Request, b.findings)
	reader := b.reader(manager.ByName)
	releases := tools.ReadTargets(reader)
	b.err = cmp.Or(set.Err, reader.Err)
	if b.Pending() {
		return
	}
	set.Entries = sorted(set.Entries, func(x, y *spec.Entry) int { return cmp.Or(x.Compare(y.Ref), cmp.Compare(x.Why, y.Why)) })
	b.byUID, b.nodes = make(map[string]*node, len(set.Entries)), make([]*node, 0, len(set.Entries))
	slices.SortStableFunc(releases, func(x, y *manager.Release) int { return cmp.Compare(x.Name, y.Name) })
	releases = slices.CompactFunc(releases, func(x, y *manager.Release) bool { return x.Name == y.Name })
	for ref, hints := range set.Hints {
		b.learn(ref, hints)
	}
	for _, e := range set.Entries {
		b.learn(e.Ref, e.Hints)
	}
	b.grew = false
	b.retried = newRetried(set.Dependents)

	for _, e := range set.Entries {
		n := b.enter(e, nil)
		n.targeted, n.onPurpose = true, n.onPurpose || e.OnPurpose
		n.named = n.named || e.Named
		if e.Await && n.doomed() {
			n.action = v1.Resource_AWAIT
		}
		if e.Named && e.Object != nil && len(e.Object.Owners) > 0 {
			b.byName[e.Object] = true
		}
	}
	for _, r := range releases {
		b.addRelease(r, nil)
	}
	b.reachParentless()
	b.followQueues()
	b.reachTerminating()
	b.followQueues()
	b.spareMembers()
	b.noteDeletableCopies()
	b.handOverReleases()
	b.reportDependents()
}

// followQueues follows the nodes that have been reached to all that they bring in.
func (b *builder) followQueues() {
	for tier := 0; tier < tiers; tier++ {
		if len(b.queues[tier]) == 0 {
			continue
		}
		n := b.queues[tier][0]
		b.queues[tier], b.stranger = b.queues[tier][1:], n.stranger
		if tier == tierObjects {
			b.expand(n)
		} else {
			b.open(n)
		}
		tier = -1
	}
	b.stranger = false
}

// sorted is a stable sort that moves each element once, which counts for very many large ones.
func sorted[T any](all []T, compare func(x, y *T) int) []T {
	order := make([]int32, len(all))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(i, j int32) int { return cmp.Or(compare(&all[i], &all[j]), int(i-j)) })
	result := make([]T, len(all))
	for i, from := range order {
		result[i] = all[from]
	}
	return result
}

// enter adds what a target or release names, which may not exist.
func (b *builder) enter(e spec.Entry, parent *node) *node {
	if e.Object != nil {
		n := b.reach(e.Object, e.Why, parent)
		n.viaProject = n.viaProject || e.ViaProject
		return n
	}
	n := b.missing[e.Ref]
	if n != nil {
		return n
	}
	n = &node{ref: e.Ref, apiVersion: e.APIVersion, why: e.Why, action: v1.Resource_NONE, state: v1.Resource_ABSENT, parent: parent}
	n.effect = b.Rules.For(e.Ref, nil)
	n.viaProject = e.ViaProject
	// Its error, if any, is the entry's.
	t, _ := b.Type(e.Kind)
	switch {
	case e.Replaced:
		n.state, n.reason = v1.Resource_RECREATED, Recreated
	case e.Err != nil && n.effect.Keep != nil:
		n.state, n.reason = v1.Resource_KEPT, n.effect.Keep.KeepReason()
	case e.Err != nil:
		n.state, n.reason = v1.Resource_UNVERIFIED, Unreadable(e.Ref, e.Err)
	case t == nil:
		n.reason = "the cluster does not serve its kind"
	}
	b.missing[e.Ref], b.nodes = n, append(b.nodes, n)
	return n
}

// reach adds a live object, to be deleted unless something keeps it.
func (b *builder) reach(o *snapshot.Object, why string, parent *node) *node {
	if n := b.byUID[o.UID]; n != nil {
		return n
	}
	n := b.add(o, why, parent)
	if kept := b.policy.Of(o); kept.Keeps() {
		n.keep(kept)
	} else if rule := n.effect.Keep; rule != nil {
		n.action, n.state, n.reason = v1.Resource_NONE, v1.Resource_KEPT, rule.KeepReason()+", but somebody else is deleting it"
		return n
	}
	b.queues[tierObjects] = append(b.queues[tierObjects], n)
	return n
}

func (b *builder) add(o *snapshot.Object, why string, parent *node) *node {
	n := &node{
		ref: o.Ref(), apiVersion: o.Type.APIVersion, obj: o, why: why, parent: parent, stranger: b.stranger,
		action: v1.Resource_DELETE, state: v1.Resource_PENDING, hints: b.hints[o.Ref()],
	}
	n.effect, n.ignored = b.Rules.For(n.ref, o.Labels), b.policy.Overridden(o)
	b.byUID[o.UID], b.nodes = n, append(b.nodes, n)
	return n
}

func (n *node) keep(reason keep.Reason) {
	n.action, n.state, n.reason, n.keptBy = v1.Resource_KEEP, v1.Resource_KEPT, reason.String(), reason
}

// at returns the node of the live object with a name, if it is in the job.
func (b *builder) at(ref snapshot.Ref) *node {
	if o := b.Peek(ref); o != nil {
		return b.byUID[o.UID]
	}
	return nil
}

// expand follows a node to what its deletion, or its keeping, takes along.
func (b *builder) expand(n *node) {
	if n.kept() {
		for _, child := range b.childrenOf(n.obj) {
			if b.policy.Of(child).Keeps() {
				b.reach(child, "owned by "+n.ref.String(), n)
			}
		}
		return
	}
	// What would be put back is not deleted, so its dependents are not followed.
	if b.comesBack(n.obj) {
		return
	}
	if b.expandManager(n); !n.doomed() {
		return
	}
	b.holdDependents(n)
	kept := n.release.keptDependents()
	for _, child := range b.childrenOf(n.obj) {
		if !kept[child] {
			b.considerChild(child, "owned by "+n.ref.String(), n)
		}
	}
	b.expandHosted(n)

	switch {
	case n.obj.Is(snapshot.Namespace) && slices.Contains(snapshot.SystemNamespaces, n.ref.Name):
	case n.obj.Is(snapshot.Namespace) && n.onPurpose:
		b.queues[tierNamedNamespaces] = append(b.queues[tierNamedNamespaces], n)
	case n.obj.Is(snapshot.Namespace):
		b.queues[tierOtherNamespaces] = append(b.queues[tierOtherNamespaces], n)
	case b.spec.GetIncludeInstances() && len(b.instanceScopes(n)) > 0:
		b.queues[tierInstances] = append(b.queues[tierInstances], n)
	}
}

// considerChild adds an object whose owner is doomed or, in a retry, gone, unless another owner stays.
func (b *builder) considerChild(child *snapshot.Object, why string, owner *node) {
	if b.byUID[child.UID] != nil || b.policy.Of(child).Keeps() {
		b.reach(child, why, owner)
		return
	}
	var unreadable error
	for _, reference := range b.ownersOf(child) {
		if b.lostOwner(child, reference.UID) {
			// Its kind may have gone too, so that the reference cannot be resolved.
			continue
		}
		other, err := b.Owner(child, reference)
		if errors.Is(err, snapshot.ErrUnresolvable) || other != nil && (!b.byUID[other.UID].doomed() || b.comesBack(other)) {
			return
		}
		unreadable = cmp.Or(unreadable, err)
	}
	if unreadable != nil {
		// If that owner is gone the garbage collector would take it, unplanned.
		b.hold(child, "it has another owner, which cannot be read")
		return
	}
	b.reach(child, why, owner)
}

// open adds a container's contents.
func (b *builder) open(n *node) {
	if n.obj.Is(snapshot.Namespace) {
		b.stranger = !n.onPurpose
		for _, o := range b.Contents(n.ref.Name) {
			b.reach(o, "in "+n.ref.String(), n)
		}
		return
	}
	for _, scope := range b.instanceScopes(n) {
		// Containers.Check refuses the job if this fails.
		instances, _ := b.List(scope.Kind, scope.Namespace)
		for _, o := range instances {
			b.reach(o, "an instance of "+n.ref.String(), n)
		}
	}
}

// instanceScopes says where the instances of a CRD or an OLM operator are.
func (b *builder) instanceScopes(n *node) []snapshot.Scope {
	if n.release != nil {
		return n.release.Operands
	}
	if t := b.Defined(n.ref.Name); t != nil && n.obj.Is(snapshot.CRD) {
		return []snapshot.Scope{{Kind: t.GroupKind}}
	}
	return nil
}

// link puts the nodes in their final order, and ties each to its doomed owners.
func (b *builder) link() {
	b.leaveToKubernetes()
	b.nodes = sorted(b.nodes, func(x, y **node) int { return (*x).ref.Compare((*y).ref) })
	b.byKind, b.contents = map[schema.GroupKind][]*node{}, map[string][]*node{}
	for i, n := range b.nodes {
		n.index = int32(i)
		if n.doomed() {
			b.doomed = append(b.doomed, n)
		}
		if n.doomed() || n.unreadable() {
			b.byKind[n.ref.Kind] = append(b.byKind[n.ref.Kind], n)
			b.contents[n.ref.Namespace] = append(b.contents[n.ref.Namespace], n)
		}
		if n.obj == nil {
			continue
		}
		for _, reference := range b.ownersOf(n.obj) {
			if owner := b.byUID[reference.UID]; owner.doomed() && snapshot.CanOwn(owner.ref.Namespace, n.ref.Namespace) {
				n.owners = append(n.owners, owner)
				owner.orphan = owner.orphan || b.orphanedBy(n.obj, owner.obj)
			}
		}
		n.hosts = slices.DeleteFunc(n.hosts, func(host *node) bool { return !host.doomed() })
		for _, owner := range slices.Concat(n.owners, n.hosts) {
			owner.dependents = append(owner.dependents, n)
		}
	}
	b.showOwners()
	for _, n := range b.nodes {
		if n.parent != nil {
			n.parent.brought = append(n.parent.brought, n)
		}
	}
	b.chooseOrphans()
}

// showOwners files a container's contents under their owners, as a person would look for them.
func (b *builder) showOwners() {
	for _, n := range b.nodes {
		above := slices.Concat(n.owners, n.hosts)
		if n.targeted || n.badges != nil || len(above) == 0 || n.parent == nil || !n.parent.obj.Is(snapshot.Namespace) {
			continue
		}
		// Owners can form a cycle, and a tree cannot.
		top, depth := above[0], 0
		for ; top != nil && top != n && depth < 16; depth++ {
			top = top.parent
		}
		if top == nil {
			n.parent, n.why = above[0], "owned by "+above[0].ref.String()
		}
	}
}

func (n *node) leave() { n.action, n.left = v1.Resource_AWAIT, true }

func (b *builder) namespaceOf(n *node) *node {
	return b.at(snapshot.Ref{Kind: snapshot.Namespace, Name: n.ref.Namespace})
}

// crdOf returns the node of the CRD that defines a node's kind, if it is in the job.
func (b *builder) crdOf(n *node) *node {
	if n.obj == nil || n.obj.Type.Builtin {
		return nil
	}
	return b.at(snapshot.Ref{Kind: snapshot.CRD, Name: n.obj.Type.Plural()})
}
