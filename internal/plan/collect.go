package plan

import (
	"cmp"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// collector finds everything that a request deletes or keeps, in one pass over a snapshot.
type collector struct {
	*view
	*earlierPasses
	findings  *finding.List
	leftovers leftovers
	err       error

	// missing holds the nodes that have no live object.
	missing map[snapshot.Ref]*node
	// byName holds the objects that targets name one by one.
	byName map[*snapshot.Object]bool
	// tokens holds each namespace's token Secrets, by account.
	tokens map[string]map[string][]*snapshot.Object
	// podsByNode is filled when the first Node is reached.
	podsByNode map[string][]*snapshot.Object
	// queues hold nodes whose consequences are still to be followed, by urgency.
	queues [tiers][]*node
	// incidental is set while following the contents of a Namespace that was not named on purpose.
	incidental bool
}

// earlierPasses holds what a pass has learned about keeping, perhaps too late for the
// objects that it had already visited. The next pass starts with it.
type earlierPasses struct {
	hints map[snapshot.Ref]map[string]string
	// keepReasons says, by UID, why an object stays that no rule or marker keeps, such as an orphaned dependent.
	keepReasons map[string]string
	// leftToManager holds the members whose Delete=confirm is Argo CD's to honour, and not the job's.
	leftToManager map[string]bool
	// deletableCopies are the copies that stay gone, because their original or their CRD is in the job.
	// False means that a copy was one, and must never be again.
	deletableCopies map[string]bool
	// changed is set when a pass adds to any of these, so that another pass is needed.
	changed bool
}

// The queues, in the order that they are followed. A container's contents come last, so that
// whatever belongs to the job in its own right is known by then.
const (
	tierObjects = iota
	tierNamedNamespaces
	tierInstances
	tierOtherNamespaces
	tiers
)

// collect makes passes until one learns nothing new about keeping.
func collect(s *snapshot.Snapshot, in Input) *collector {
	known := &earlierPasses{
		hints:           map[snapshot.Ref]map[string]string{},
		keepReasons:     map[string]string{},
		leftToManager:   map[string]bool{},
		deletableCopies: map[string]bool{},
	}
	for {
		c := &collector{
			view: &view{
				Snapshot: s,
				Input:    in,
				spec:     in.Request.GetSpec(),
				byUID:    map[string]*node{},
				matched:  map[*spec.Rule]bool{},
			},
			earlierPasses: known,
			findings:      &finding.List{},
			missing:       map[snapshot.Ref]*node{},
			byName:        map[*snapshot.Object]bool{},
			tokens:        map[string]map[string][]*snapshot.Object{},
		}
		c.policy = c.newKeepPolicy()
		c.follow()
		if s.Pending() || c.err != nil {
			return c
		}
		if !known.changed {
			c.link()
			return c
		}
	}
}

func (c *collector) follow() {
	set := spec.Gather(c.Snapshot, c.Request, c.findings)
	reader := c.reader(manager.ByName)
	releases := tools.ReadTargets(reader)
	c.err = cmp.Or(set.Err, reader.Err)
	if c.Pending() {
		return
	}
	set.Entries = sorted(set.Entries, func(x, y *spec.Entry) int {
		return cmp.Or(x.Compare(y.Ref), cmp.Compare(x.Why, y.Why))
	})
	c.byUID = make(map[string]*node, len(set.Entries))
	c.nodes = make([]*node, 0, len(set.Entries))
	slices.SortStableFunc(releases, func(x, y *manager.Release) int { return cmp.Compare(x.Name, y.Name) })
	releases = slices.CompactFunc(releases, func(x, y *manager.Release) bool { return x.Name == y.Name })
	for ref, hints := range set.Hints {
		c.addHints(ref, hints)
	}
	for _, e := range set.Entries {
		c.addHints(e.Ref, e.Hints)
	}
	c.changed = false
	c.retried = newRetried(set.Dependents)

	for _, e := range set.Entries {
		n := c.includeEntry(e, nil)
		n.targeted = true
		n.onPurpose = n.onPurpose || e.OnPurpose
		n.named = n.named || e.Named
		if e.Await && n.toDelete() {
			n.action = v1.Resource_AWAIT
		}
		if e.Named && e.Object != nil && len(e.Object.Owners) > 0 {
			c.byName[e.Object] = true
		}
	}
	for _, r := range releases {
		c.addRelease(r, nil)
	}
	c.includeParentless()
	c.followQueues()
	c.includeTerminating()
	c.followQueues()
	c.keepMembers()
	c.noteDeletableCopies()
	c.handOverReleases()
	c.reportDependents()
}

// followQueues follows the nodes that have been reached to all that they bring in.
func (c *collector) followQueues() {
	for {
		// Following a node may add to an earlier queue.
		tier := slices.IndexFunc(c.queues[:], func(queue []*node) bool { return len(queue) > 0 })
		if tier < 0 {
			c.incidental = false
			return
		}
		n := c.queues[tier][0]
		c.queues[tier] = c.queues[tier][1:]
		c.incidental = n.incidental
		if tier == tierObjects {
			c.expand(n)
		} else {
			c.includeContents(n)
		}
	}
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

// includeEntry adds what a target or release names, which may not exist.
func (c *collector) includeEntry(e spec.Entry, parent *node) *node {
	if e.Object != nil {
		n := c.include(e.Object, e.Why, parent)
		n.viaProject = n.viaProject || e.ViaProject
		return n
	}
	n := c.missing[e.Ref]
	if n != nil {
		return n
	}
	n = &node{
		ref: e.Ref, apiVersion: e.APIVersion, why: e.Why, parent: parent,
		action: v1.Resource_NONE, state: v1.Resource_ABSENT,
	}
	n.effect = c.Rules.For(e.Ref, nil)
	n.viaProject = e.ViaProject
	// Its error, if any, is the entry's.
	t, _ := c.Type(e.Kind)
	switch {
	case e.Replaced:
		n.state = v1.Resource_RECREATED
		n.reason = Recreated
	case e.Err != nil && n.effect.Keep != nil:
		n.exclude(v1.Resource_KEPT, n.effect.Keep.KeepReason())
	case e.Err != nil:
		n.exclude(v1.Resource_UNVERIFIED, Unreadable(e.Ref, e.Err))
	case t == nil:
		n.reason = "the cluster does not serve its kind"
	}
	c.missing[e.Ref] = n
	c.nodes = append(c.nodes, n)
	return n
}

// include adds a live object, to be deleted unless something keeps it.
func (c *collector) include(o *snapshot.Object, why string, parent *node) *node {
	if n := c.byUID[o.UID]; n != nil {
		return n
	}
	n := c.add(o, why, parent)
	if kept := c.policy.Of(o); kept.Keeps() {
		n.keep(kept)
	} else if rule := n.effect.Keep; rule != nil {
		n.exclude(v1.Resource_KEPT, rule.KeepReason()+", but somebody else is deleting it")
		return n
	}
	c.queues[tierObjects] = append(c.queues[tierObjects], n)
	return n
}

func (c *collector) add(o *snapshot.Object, why string, parent *node) *node {
	n := &node{
		ref: o.Ref(), apiVersion: o.Type.APIVersion, obj: o, why: why, parent: parent, incidental: c.incidental,
		action: v1.Resource_DELETE, state: v1.Resource_PENDING, hints: c.hints[o.Ref()],
	}
	n.effect = c.Rules.For(n.ref, o.Labels)
	n.ignored = c.policy.Overridden(o)
	c.byUID[o.UID] = n
	c.nodes = append(c.nodes, n)
	return n
}

// expand follows a node to what its deletion, or its keeping, takes along.
func (c *collector) expand(n *node) {
	if n.kept() {
		for _, child := range c.childrenOf(n.obj) {
			if c.policy.Of(child).Keeps() {
				c.include(child, "owned by "+n.ref.String(), n)
			}
		}
		return
	}
	// What would be put back is not deleted, so its dependents are not followed.
	if c.wouldBeRecreated(n.obj) {
		return
	}
	c.expandManager(n)
	if !n.toDelete() {
		return
	}
	c.keepDependents(n)
	kept := n.release.keptDependents()
	for _, child := range c.childrenOf(n.obj) {
		if !kept[child] {
			c.includeDependent(child, "owned by "+n.ref.String(), n)
		}
	}
	c.expandHosted(n)

	switch {
	case n.isSystemNamespace():
	case n.obj.Is(snapshot.Namespace) && n.onPurpose:
		c.queues[tierNamedNamespaces] = append(c.queues[tierNamedNamespaces], n)
	case n.obj.Is(snapshot.Namespace):
		c.queues[tierOtherNamespaces] = append(c.queues[tierOtherNamespaces], n)
	case c.spec.GetIncludeInstances() && len(c.instanceScopes(n)) > 0:
		c.queues[tierInstances] = append(c.queues[tierInstances], n)
	}
}

// includeDependent adds an object whose owner is to be deleted or, in a retry, gone, unless another owner stays.
func (c *collector) includeDependent(child *snapshot.Object, why string, owner *node) {
	if c.byUID[child.UID] != nil || c.policy.Of(child).Keeps() {
		c.include(child, why, owner)
		return
	}
	var unreadable error
	for _, reference := range c.ownersOf(child) {
		if c.lostOwner(child, reference.UID) {
			// Its kind may have gone too, so that the reference cannot be resolved.
			continue
		}
		other, err := c.Owner(child, reference)
		ownerStays := other != nil && (!c.byUID[other.UID].toDelete() || c.wouldBeRecreated(other))
		if ownerStays || errors.Is(err, snapshot.ErrUnresolvable) {
			return
		}
		unreadable = cmp.Or(unreadable, err)
	}
	if unreadable != nil {
		// If that owner is gone the garbage collector would take it, unplanned.
		c.keepBecause(child, "it has another owner, which cannot be read")
		return
	}
	c.include(child, why, owner)
}

// includeContents adds a container's contents.
func (c *collector) includeContents(n *node) {
	if n.obj.Is(snapshot.Namespace) {
		c.incidental = !n.onPurpose
		for _, o := range c.Contents(n.ref.Name) {
			c.include(o, "in "+n.ref.String(), n)
		}
		return
	}
	for _, scope := range c.instanceScopes(n) {
		// Containers.Check refuses the job if this fails.
		instances, _ := c.List(scope.Kind, scope.Namespace)
		for _, o := range instances {
			c.include(o, "an instance of "+n.ref.String(), n)
		}
	}
}

// link puts the nodes in their final order, and ties each to its owners to be deleted.
func (c *collector) link() {
	c.leaveToKubernetes()
	c.nodes = sorted(c.nodes, func(x, y **node) int { return (*x).ref.Compare((*y).ref) })
	c.byKind = map[schema.GroupKind][]*node{}
	c.contents = map[string][]*node{}
	for i, n := range c.nodes {
		n.index = int32(i)
		if n.toDelete() {
			c.toDelete = append(c.toDelete, n)
		}
		if n.toDelete() || n.unreadable() {
			c.byKind[n.ref.Kind] = append(c.byKind[n.ref.Kind], n)
			c.contents[n.ref.Namespace] = append(c.contents[n.ref.Namespace], n)
		}
		if n.obj == nil {
			continue
		}
		for _, reference := range c.ownersOf(n.obj) {
			if owner := c.byUID[reference.UID]; owner.toDelete() && snapshot.CanOwn(owner.ref.Namespace, n.ref.Namespace) {
				n.owners = append(n.owners, owner)
				owner.orphan = owner.orphan || c.orphanedBy(n.obj, owner.obj)
			}
		}
		n.hosts = slices.DeleteFunc(n.hosts, func(host *node) bool { return !host.toDelete() })
		for _, owner := range slices.Concat(n.owners, n.hosts) {
			owner.dependents = append(owner.dependents, n)
		}
	}
	c.showOwners()
	for _, n := range c.nodes {
		if n.parent != nil {
			n.parent.brought = append(n.parent.brought, n)
		}
	}
	c.chooseOrphans()
}

// showOwners files a container's contents under their owners, as a person would look for them.
func (c *collector) showOwners() {
	for _, n := range c.nodes {
		above := slices.Concat(n.owners, n.hosts)
		cameWithNamespace := n.parent != nil && n.parent.obj.Is(snapshot.Namespace)
		if n.targeted || n.ownershipMarks != nil || len(above) == 0 || !cameWithNamespace {
			continue
		}
		// Owners can form a cycle, and a tree cannot.
		top, depth := above[0], 0
		for ; top != nil && top != n && depth < 16; depth++ {
			top = top.parent
		}
		if top == nil {
			n.parent = above[0]
			n.why = "owned by " + above[0].ref.String()
		}
	}
}
