package plan

import (
	"maps"
	"strings"

	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// Recreated is the reason of an object whose name another has taken.
const Recreated = "another object now has its name, and is left alone"

// Unreadable words a failed read as a reason.
func Unreadable(ref snapshot.Ref, err error) string {
	return "it could not be read: " + Anonymous(ref, err)
}

// Anonymous returns an error's text without the object's own name, so that
// objects which fail alike read alike.
func Anonymous(ref snapshot.Ref, err error) string {
	withoutName := strings.NewReplacer(
		` "`+ref.Name+`" is `, " is ",
		"/"+ref.Name+`"`, `/…"`,
		"/"+ref.Name+"?", "/…?",
	)
	return withoutName.Replace(err.Error())
}

// newKeepPolicy gives the keep policy what only a plan knows: manifests, orphaning, and an earlier job's owners.
func (c *collector) newKeepPolicy() *keep.Policy {
	return &keep.Policy{
		Rules: func(o *snapshot.Object) keep.Ruling {
			effect := c.Rules.For(o.Ref(), o.Labels)
			for _, rule := range effect.Matched {
				c.matched[rule] = true
			}
			return effect.Ruling()
		},
		Parents:         c.parents,
		ManifestMarkers: func(o *snapshot.Object) []keep.Marker { return keep.Markers(nil, c.hints[o.Ref()]) },
		Overrides: func(o *snapshot.Object, m keep.Marker) bool {
			return m.Key == keep.ArgoOptionsKey && c.leftToManager[o.UID]
		},
		Orphaned: func(o *snapshot.Object) string { return c.keepReasons[o.UID] },
	}
}

// parents returns the live objects that an object is kept with.
func (v *view) parents(o *snapshot.Object) []*snapshot.Object {
	var parents []*snapshot.Object
	for _, reference := range v.ownersOf(o) {
		// The markers of an owner that cannot be read are unknown. The job names its kind as
		// uninspected, and leaveDependentsOfUnreadable covers the contents of a Namespace.
		if owner, _ := v.Owner(o, reference); owner != nil {
			parents = append(parents, owner)
		}
	}
	if service, derived := snapshot.ServiceOf(o); derived {
		if live, _ := v.Get(service); live != nil {
			parents = append(parents, live)
		}
	}
	return parents
}

// addHints notes a manifest's hints about an object.
func (c *collector) addHints(ref snapshot.Ref, hints map[string]string) {
	for key, value := range hints {
		// Two manifests may disagree, and their order must not matter.
		if known, ok := c.hints[ref][key]; ok && known >= value {
			continue
		}
		merged := maps.Clone(c.hints[ref])
		if merged == nil {
			merged = map[string]string{}
		}
		merged[key] = value
		c.hints[ref] = merged
		c.changed = true
	}
}

// keepBecause has the next pass keep an object.
func (c *collector) keepBecause(o *snapshot.Object, reason string) {
	if _, known := c.keepReasons[o.UID]; !known {
		c.keepReasons[o.UID] = reason
		c.changed = true
	}
}

// keepDependents keeps the dependents of an owner that goes without them.
func (c *collector) keepDependents(owner *node) {
	asked := owner.effect.Orphan || owner.orphansAll
	var reason string
	switch {
	case owner.obj.Terminating() && owner.obj.Has(snapshot.OrphanFinalizer):
		reason = "somebody is already deleting " + owner.ref.String() + " without its dependents"
	case asked:
		reason = keep.OrphanedBy(owner.ref)
	default:
		return
	}
	owner.orphansAll = true
	for _, child := range c.childrenOf(owner.obj) {
		_, derived := snapshot.ServiceOf(child)
		// Whoever is deleting the owner may be the job that this one retries.
		stillToGo := !asked && c.orphanedBy(child, owner.obj)
		if !derived && !c.byName[child] && child != owner.obj && !stillToGo {
			c.keepBecause(child, reason)
		}
	}
}

// chooseOrphans picks the owners that must not cascade. One Background delete
// anywhere up the chain would have the garbage collector reach a kept object.
func (c *collector) chooseOrphans() {
	var start []*node
	for _, n := range c.nodes {
		switch {
		case n.toDelete() && n.orphansAll:
			start = append(start, n)
		// A manager's owner would have it deleted, and pruning, before it is stopped.
		case n.kept(), n.toDelete() && n.release != nil && n.release.Control == manager.Stopped:
			start = append(start, n.owners...)
		}
	}
	for _, n := range closure(start, func(n *node) []*node { return n.owners }) {
		n.orphan = true
	}
}
