package plan

import (
	"errors"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// release is a manager.Release with its nodes.
type release struct {
	*manager.Release
	manager *node
	members []*node
	records []*node
	// pre and post are its hooks.
	pre, post []*node
	// stop is the preparation that stops its manager.
	stop *node
	// begin is the one that sends a Begun manager's DELETE.
	begin *node
}

func (c *collector) reader(reach manager.Reach) *manager.Reader {
	return &manager.Reader{Snapshot: c.Snapshot, Request: c.Request, Findings: c.findings, Reach: reach, Now: c.Now}
}

// expandManager adds the members of a node that turns out to be a manager.
func (c *collector) expandManager(n *node) {
	if !tools.IsManager(n.obj) {
		return
	}
	r := tools.Read(c.reader(n.howReached()), n.obj)
	switch {
	case errors.Is(r.Err, snapshot.ErrPending):
	case r.Err != nil:
		// Deleting it blind could have its controller prune what is to be kept.
		n.exclude(v1.Resource_UNVERIFIED, "what it manages could not be read: "+Anonymous(n.ref, r.Err))
	// One that does nothing by itself, and brings nothing, is an object like any other.
	case r.Control != manager.Passive || len(r.Members)+len(r.Leftovers) > 0:
		n.release = c.addRelease(r, n)
	}
}

func (n *node) howReached() manager.Reach {
	switch {
	case n.named:
		return manager.ByName
	case n.throughNamespace():
		return manager.WithNamespace
	}
	return manager.Indirectly
}

// throughNamespace reports whether a node is in the job only because its Namespace is.
func (n *node) throughNamespace() bool {
	// A parent is always older than its child here, so this ends.
	for above := n.parent; above != nil; above = above.parent {
		if above.obj.Is(snapshot.Namespace) && above.ref.Name == n.ref.Namespace {
			return true
		}
	}
	return false
}

// recordOf returns the releases whose record a node is.
func (n *node) recordOf() []*release {
	if n == nil {
		return nil
	}
	return n.records
}

// addRelease adds a release's records, members and hooks. Its manager's node is nil if a target names the release.
func (c *collector) addRelease(from *manager.Release, parent *node) *release {
	r := &release{Release: from, manager: parent}
	// A release that is named, and comes with its manager too, runs its hooks once.
	uninstalls := func(other *release) bool { return other.Uninstall != nil }
	if r.Uninstall != nil && slices.ContainsFunc(c.byUID[r.Uninstall.Record.UID].recordOf(), uninstalls) {
		r.Uninstall = nil
	}
	c.releases = append(c.releases, r)
	for _, o := range r.Records {
		c.addRecord(r, o)
	}
	slices.SortStableFunc(r.Members, func(x, y manager.Member) int { return x.Compare(y.Ref) })
	for _, m := range r.Members {
		c.addMember(r, m)
	}
	if r.Uninstall != nil {
		r.pre = c.addHooks(r.Uninstall.Pre, parent)
		r.post = c.addHooks(r.Uninstall.Post, parent)
	}
	return r
}

func (c *collector) addRecord(r *release, o *snapshot.Object) {
	// A manager's policy does not outweigh naming the Namespace.
	namespace := c.nodeAt(snapshot.Ref{Kind: snapshot.Namespace, Name: o.Namespace})
	if r.KeepRecords && (c.spec.GetKeepHistory() || !namespace.toDelete() || !namespace.onPurpose) {
		c.keepBecause(o, "the record of "+r.Name+" stays")
	}
	n := c.include(o, "the record of "+r.Name, r.manager)
	n.record = true
	n.last = true
	n.records = append(n.records, r)
	r.records = append(r.records, n)
	if r.Control == manager.Stopped {
		// This tells the executor that a manager may want the release back.
		n.hints = map[string]string{manager.StoppedKey: "true"}
	}
}

func (c *collector) addMember(r *release, m manager.Member) {
	c.addHints(m.Ref, m.Hints)
	if m.Await && !c.leftToManager[m.Object.UID] {
		c.leftToManager[m.Object.UID] = true
		c.changed = true
	}
	if m.KeptBecause != "" && m.Object != nil {
		return
	}
	n := c.includeEntry(m.Entry, r.manager)
	r.members = append(r.members, n)
	if !n.toDelete() {
		return
	}
	if n.why == m.Why {
		n.ownershipMarks = m.OwnershipMarks
		if m.NativeLeaves != "" {
			c.findings.Warn(v1.Warning_BEYOND_NATIVE, "they are deleted, though "+m.NativeLeaves+" would leave them", n.obj)
		}
	}
	n.orphansAll = n.orphansAll || r.Orphan
	n.targeted = n.targeted || r.manager == nil
	if m.Await {
		n.action = v1.Resource_AWAIT
	}
	if r.Control == manager.First && !m.Owned {
		n.hosts = append(n.hosts, r.manager)
	}
	if len(m.Finalizers) > 0 {
		n.stoppedBy = r
		n.managerFinalizers = m.Finalizers
	}
}

func (c *collector) addHooks(hooks []manager.Hook, parent *node) []*node {
	var nodes []*node
	for _, hook := range hooks {
		ref := snapshot.RefOf(hook.Reference)
		nodes = append(nodes, &node{
			ref: ref, apiVersion: hook.Reference.GetApiVersion(), why: hook.Why, parent: parent,
			action: v1.Resource_HOOK, state: v1.Resource_PENDING, effect: c.Rules.For(ref, nil),
		})
	}
	c.nodes = append(c.nodes, nodes...)
	return nodes
}

// keptDependents returns the dependents that a manager's policy keeps, though it owns them.
func (r *release) keptDependents() map[*snapshot.Object]bool {
	if r == nil {
		return nil
	}
	kept := map[*snapshot.Object]bool{}
	for _, m := range r.Members {
		if m.Owned && m.KeptBecause != "" {
			kept[m.Object] = true
		}
	}
	return kept
}

// pruning returns the finalizers that the job removes itself, since it does the work that they stand for.
func (n *node) pruning() []string {
	var names []string
	if n.release != nil {
		names = n.release.Pruning
	}
	if n.stoppedBy != nil && n.stoppedBy.Control == manager.Stopped {
		names = slices.Concat(names, n.managerFinalizers)
	}
	return names
}

// keepMembers keeps what a manager's policy leaves, unless the job has a
// reason of its own to delete it.
func (c *collector) keepMembers() {
	for _, r := range c.releases {
		for _, m := range r.Members {
			// Nothing can keep what is already on its way out.
			if m.KeptBecause != "" && m.Object != nil && (!m.Object.Terminating() || c.byUID[m.Object.UID] != nil) {
				c.keepMember(r, m)
			}
		}
	}
}

func (c *collector) keepMember(r *release, m manager.Member) {
	n := c.byUID[m.Object.UID]
	if n.toDelete() && !n.incidental {
		r.members = append(r.members, n)
		return
	}
	if n == nil {
		n = c.add(m.Object, m.Why, r.manager)
	}
	if n.kept() {
		return
	}
	n.keep(keep.Reason{Cause: keep.ByManager, Keeper: m.Object, Text: m.KeptBecause})
	if r.Ambiguous {
		c.findings.Refuse(v1.Refusal_SUSPENDED, "it is suspended, which people do both to keep its objects and to unstick it",
			"--prune to delete its members, or --prune=false to keep them", r.Manager)
	}
}
