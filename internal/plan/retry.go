package plan

import (
	"cmp"
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// A retry's targets are only those that the first job left. All else that it left is a dependent,
// and comes in as it did then, with every check. The planner just allows for what the job has changed:
//
//   - A dependent whose parents are gone has nothing to bring it in, so it starts a tree of its own.
//   - One that the job has orphaned still counts as its owner's.
//
// One that does not come in is reported as absent, kept or unverified, unless its Namespace answers for it.

// retried is what a retry knows about the dependents of the earlier job.
type retried struct {
	// dependents are those that it left, and dependentByUID also has the orphans that it kept.
	dependents     []*spec.Dependent
	dependentByUID map[string]*spec.Dependent
	// orphans gives, by an owner's UID, the objects that the job has taken the reference to it from.
	orphans map[string][]*snapshot.Object
	// reported holds the nodes of the dependents that did not come in.
	reported map[*spec.Dependent]*node
}

func newRetried(dependents []*spec.Dependent) retried {
	slices.SortFunc(dependents, func(x, y *spec.Dependent) int { return x.Compare(y.Ref) })
	r := retried{
		dependentByUID: map[string]*spec.Dependent{},
		orphans:        map[string][]*snapshot.Object{},
		reported:       map[*spec.Dependent]*node{},
	}
	for _, d := range dependents {
		r.dependentByUID[d.UID] = d
		if !d.Kept {
			r.dependents = append(r.dependents, d)
		}
		if d.Object == nil {
			continue
		}
		for _, owner := range r.strippedOwners(d.Object) {
			r.orphans[owner.UID] = append(r.orphans[owner.UID], d.Object)
		}
	}
	return r
}

// earlierParents returns an object's parents in the earlier job, unless somebody has taken it from them.
func (r retried) earlierParents(o *snapshot.Object) []spec.Parent {
	d := r.dependentByUID[o.UID]
	if d == nil || d.Change != "" {
		return nil
	}
	return d.Parents
}

// strippedOwners returns the owner references that an object has lost through the earlier job.
func (r retried) strippedOwners(o *snapshot.Object) []snapshot.Owner {
	var stripped []snapshot.Owner
	for _, p := range r.earlierParents(o) {
		referenced := slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool { return owner.UID == p.UID() })
		if p.Stored.GetOrphans() && !referenced {
			stripped = append(stripped, snapshot.Owner{Kind: p.Kind, Name: p.Name, UID: p.UID()})
		}
	}
	return stripped
}

// orphanedBy reports whether the earlier job asked an owner to go without this dependent, and meant to delete it next.
func (r retried) orphanedBy(o, owner *snapshot.Object) bool {
	return slices.ContainsFunc(r.earlierParents(o), func(p spec.Parent) bool {
		return p.UID() == owner.UID && p.Stored.GetOrphans()
	})
}

// lostOwner reports whether an object's owner was in the earlier job, and is gone.
func (r retried) lostOwner(o *snapshot.Object, uid string) bool {
	return slices.ContainsFunc(r.earlierParents(o), func(p spec.Parent) bool { return p.UID() == uid && p.Gone() })
}

// acceptedBefore reports whether the earlier job took an object as one of a container's contents. What
// showed it to be the job's own, such as the workload that mounts a claim, may be gone by now.
func (r retried) acceptedBefore(o *snapshot.Object) bool {
	parents := r.earlierParents(o)
	return len(parents) == 1 && parents[0].Stored.GetRelation() == storev1.Parent_CONTAINER
}

// ownersOf returns an object's owner references, with those that the earlier job stripped.
func (v *view) ownersOf(o *snapshot.Object) []snapshot.Owner {
	return append(slices.Clip(o.Owners), v.strippedOwners(o)...)
}

// childrenOf returns an owner's dependents, with those that the earlier job orphaned.
func (v *view) childrenOf(owner *snapshot.Object) []*snapshot.Object {
	return append(slices.Clip(v.Children(owner)), v.orphans[owner.UID]...)
}

// includeParentless adds the dependents that were to follow something that is gone.
func (c *collector) includeParentless() {
	for _, d := range c.dependents {
		if !c.isUndecided(d) || d.Change != "" || !isParentless(d) || c.isRetained(d.Object) {
			continue
		}
		if slices.ContainsFunc(d.Parents, spec.Parent.IsOwner) {
			// It may have an owner that was never in the job.
			c.includeDependent(d.Object, d.Why, nil)
		} else {
			c.include(d.Object, d.Why, nil)
		}
		n := c.byUID[d.UID]
		if !n.toDelete() {
			continue
		}
		n.ownershipMarks = d.OwnershipMarks
		n.viaProject = d.ViaProject
		// What a manager's own controller has left goes if the retry asks for it.
		pruned := c.spec.GetPrune() && !slices.ContainsFunc(d.Parents, func(p spec.Parent) bool {
			return p.Stored.GetRelation() != storev1.Parent_MANAGER
		})
		if d.Await && !pruned {
			n.action = v1.Resource_AWAIT
		}
	}
}

// isUndecided reports whether a dependent exists, has not come in, and is not kept with a parent that is out of sight.
func (v *view) isUndecided(d *spec.Dependent) bool {
	return d.Object != nil && v.byUID[d.UID] == nil && v.keptWithParent(d) == ""
}

// isParentless reports whether a dependent is still to go, though nothing is left to bring it in.
func isParentless(d *spec.Dependent) bool {
	cascading := slices.DeleteFunc(slices.Clone(d.Parents), func(p spec.Parent) bool {
		return !p.IsOwner() && p.Stored.GetRelation() != storev1.Parent_HOST
	})
	if len(cascading) > 0 {
		// It goes with its owners and hosts, whoever deletes those.
		return !slices.ContainsFunc(cascading, func(p spec.Parent) bool { return !p.Gone() })
	}
	// Whoever has removed a manager or a release since the job may have meant its members to stay.
	wasNotSeenGone := func(p spec.Parent) bool { return !p.Stored.GetSeenGone() }
	return len(d.Parents) > 0 && !slices.ContainsFunc(d.Parents, wasNotSeenGone)
}

// includeTerminating adds the dependents that have not come in, but are on their way out. Nothing can keep those
// now, so the retry waits for them, unless it leaves what they came with.
func (c *collector) includeTerminating() {
	stays := func(p spec.Parent) bool { return p.Object != nil && !c.byUID[p.UID()].toDelete() }
	for _, d := range c.dependents {
		if c.isUndecided(d) && d.Object.Terminating() && !slices.ContainsFunc(d.Parents, stays) {
			c.include(d.Object, d.Why, nil)
		}
	}
}

// keptWithParent returns the rule that keeps a parent which cannot be read, or has gone since the job, or "".
// Such a parent's labels are unknown, so a rule that needs them says nothing.
func (v *view) keptWithParent(d *spec.Dependent) string {
	for _, p := range d.Parents {
		if p.Object != nil || p.Stored.GetSeenGone() {
			continue
		}
		for _, rule := range v.Rules.For(p.Ref, nil).Matched {
			if rule.Keep && !rule.UsesLabels() {
				return keep.With(p.Ref, rule.KeepReason())
			}
		}
	}
	return ""
}

// reportDependents gives an outcome to each dependent that has not come in.
func (c *collector) reportDependents() {
	for _, d := range c.dependents {
		c.report(d)
	}
}

// report returns a dependent's node, which it adds if need be. It returns nil where something else answers for it.
func (c *collector) report(d *spec.Dependent) *node {
	n, done := c.reported[d]
	if done {
		return n
	}
	n = c.nodeAt(d.Ref)
	namespace := c.nodeAt(snapshot.Ref{Kind: snapshot.Namespace, Name: d.Namespace})
	if n != nil || namespace.toDelete() && d.Err != nil {
		return n
	}
	// Stored first, in case of an owner cycle.
	c.reported[d] = nil

	// The node holds no object, so that no other rule takes this one to be the job's own.
	e := d.Entry
	e.Object = nil
	// A parent that is still there may put back what it likes.
	e.Replaced = e.Replaced && !slices.ContainsFunc(d.Parents, func(p spec.Parent) bool { return !p.Gone() })
	n = c.includeEntry(e, nil)
	if d.Object != nil || n.unreadable() {
		n.state, n.reason = c.outcomeOf(d)
	}
	c.reported[d] = n
	return n
}

// outcomeOf says why a dependent that may still exist has not come in: it is either kept or unverified.
func (c *collector) outcomeOf(d *spec.Dependent) (v1.Resource_State, string) {
	kept := cmp.Or(d.Change, c.keptWithParent(d))
	if kept == "" && d.Object != nil {
		kept = c.policy.Of(d.Object).String()
	}
	if kept != "" {
		return v1.Resource_KEPT, kept
	}
	var unknown string
	for _, p := range d.Parents {
		n := c.byUID[p.UID()]
		if above := c.dependentByUID[p.UID()]; above != nil && !above.Kept && p.Object != nil {
			n = c.report(above)
		}
		switch {
		case p.Gone(), n.toDelete():
		case p.Err != nil:
			unknown = "it goes only with " + p.String() + ", which could not be read: " + Anonymous(p.Ref, p.Err)
		case n != nil && n.unreadable():
			unknown = "it goes only with " + p.String() + ", which is unverified"
		default:
			return v1.Resource_KEPT, "it was to go with " + p.String() + ", which is kept"
		}
	}
	switch {
	case unknown != "":
		return v1.Resource_UNVERIFIED, unknown
	case d.Err != nil:
		return v1.Resource_UNVERIFIED, Unreadable(d.Ref, d.Err)
	}
	return v1.Resource_KEPT, "nothing in the job takes it along any more"
}
