package plan

import (
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
)

var (
	stopFirst    = &reason{text: "a release is stopped before its members go", strength: byStop, quiet: true}
	hookFirst    = &reason{text: "a pre-delete hook before the rest of its namespace", strength: byRelease, quiet: true}
	membersFirst = &reason{text: "a release's members before its record and manager", strength: byRelease, quiet: true}
	dependsOn    = &reason{text: "dependsOn, in reverse", strength: byController}
)

// prepare adds a step that changes its subject without seeing it go.
func (b *builder) prepare(task storev1.Step_Task, subject *node, description string) *node {
	n := &node{index: int32(len(b.nodes)), ref: subject.ref, task: task, subject: subject, why: description}
	b.nodes = append(b.nodes, n)
	return n
}

// everything returns all that a release deletes: its members, theirs, and what cascades.
func (r *release) everything() []*node {
	return closure(r.members, func(n *node) []*node {
		next := slices.Concat(n.dependents, n.brought)
		if n.release != nil {
			next = slices.Concat(next, n.release.members)
		}
		return next
	})
}

// orderReleases puts each release's members between its preparations and its record.
func (b *builder) orderReleases() {
	for _, r := range b.releases {
		if r.Control == manager.Stopped {
			r.stop = b.prepare(storev1.Step_STOP, r.manager, "stop "+r.manager.ref.String())
		}
	}
	for _, r := range b.releases {
		all := where(r.everything(), func(n *node) bool {
			return n != r.manager && !slices.Contains(r.records, n) && n.action != v1.Resource_HOOK
		})
		// Whatever holds the record or the manager can only go after it.
		holders := b.holders(slices.Concat(r.records, r.post, []*node{r.manager}))
		// Without what its controller needs, a retry would take the manager to keep its members.
		needs := withDependents(b.toDeleteAt(r.Needs))
		b.before(knownController, []*node{r.manager}, needs)
		before := without(where(all, func(n *node) bool { return !holders[n] }), needs)

		opening := b.orderOpening(r, all)
		closing := slices.Concat(before, opening, b.relabel(r))
		if r.Uninstall != nil && (len(r.post) > 0 || b.byUID[r.Uninstall.Record.UID].kept()) {
			closing = b.orderClosing(r, closing)
		}
		if r.HandedOver {
			// Its controller reads the records.
			closing = append(closing, r.manager)
		}
		b.orderRecords(r, closing)
		closing = append(closing, b.discard(r, closing)...)
		if r.manager != nil && r.Control != manager.First {
			r.manager.last = true
			b.before(membersFirst, slices.Concat(closing, where(r.records, (*node).hasOwnTurn)), []*node{r.manager})
		}
		b.orderDependsOn(r)
	}
}

// orderClosing runs the post-delete hooks, and tells the records that stay that the release is gone.
func (b *builder) orderClosing(r *release, after []*node) []*node {
	finish := b.prepare(storev1.Step_CLOSE_RELEASE, b.byUID[r.Uninstall.Record.UID], "finish uninstalling "+r.Name)
	finish.hooks = r.post
	finish.last = true
	closing := []*node{finish}
	b.before(membersFirst, after, closing)
	for _, hook := range r.post {
		b.before(membersFirst, closing, []*node{b.namespaceOf(hook)})
	}
	for _, record := range r.Uninstall.Outdated {
		if n := b.byUID[record.UID]; n.kept() {
			supersede := b.prepare(storev1.Step_CLOSE_RELEASE, n, "mark "+n.ref.String()+" as superseded")
			b.before(membersFirst, closing, []*node{supersede})
		}
	}
	return closing
}

func (v *view) holders(nodes []*node) map[*node]bool {
	holders := map[*node]bool{}
	for _, n := range nodes {
		if n == nil {
			continue
		}
		holders[v.namespaceOf(n)] = true
		holders[v.crdOf(n)] = true
	}
	return holders
}

// orderOpening adds what must happen before a release's first deletion, and returns it.
func (b *builder) orderOpening(r *release, all []*node) []*node {
	var opening []*node
	switch r.Control {
	case manager.Stopped:
		opening = []*node{r.stop}
		for _, n := range all {
			if n.release != nil && n.release.stop != nil {
				b.before(stopFirst, opening, []*node{n.release.stop})
			}
		}
		b.orderStop(r)
	case manager.Begun:
		r.begin = b.prepare(storev1.Step_BEGIN, r.manager, "ask "+r.manager.ref.String()+" to go, which ends its reconciling")
		description := "let the controller of " + r.manager.ref.String() + " end what it has begun"
		opening = []*node{b.prepare(storev1.Step_STOP, r.manager, description)}
		b.before(stopFirst, []*node{r.begin}, opening)
	case manager.First:
		if !r.ControllerDeletes {
			// A Subscription precedes its CSVs, but not the operands that they bring.
			all = r.members
		}
		// A Namespace's contents are not its dependents, and must not go before a hook has run.
		b.exactlyBefore(stopFirst, []*node{r.manager}, all)
		// OLM deletes an operator's managers along with it, so they are stopped first.
		for _, n := range all {
			if r.ControllerDeletes && n.release != nil && n.release.stop != nil && !slices.Contains(n.owners, r.manager) {
				b.before(stopFirst, []*node{n.release.stop}, []*node{r.manager})
			}
		}
	case manager.Passive:
	}
	if r.Uninstall != nil {
		begin := b.prepare(storev1.Step_OPEN_RELEASE, b.byUID[r.Uninstall.Record.UID], "begin uninstalling "+r.Name)
		begin.hooks = r.pre
		for _, other := range begin.subject.records {
			if other != r && other.stop != nil {
				opening = append(opening, other.stop)
			}
		}
		b.before(stopFirst, opening, []*node{begin})
		opening = []*node{begin}
		// A hook may need anything in its namespace.
		for _, hook := range r.pre {
			if b.namespaceOf(hook).toDelete() {
				b.before(hookFirst, opening, b.contents[hook.ref.Namespace])
			}
		}
	}
	b.before(stopFirst, opening, all)
	return opening
}

// orderStop deals with a manager's owners to be deleted, which would undo the patch.
// They go first, without cascading, and the manager is stopped after them.
func (b *builder) orderStop(r *release) {
	owners := r.manager.owners
	if len(owners) == 0 {
		return
	}
	b.before(stopFirst, owners, []*node{r.stop})
	// An owner may delete its managers itself, so they are stopped beforehand too.
	// That must not keep the controller from finalizing one that its owner waits for.
	if !tools.TraitsOf(r.manager.ref.Kind).StopHaltsFinalizing {
		b.before(stopFirst, []*node{b.prepare(storev1.Step_STOP, r.manager, r.stop.why)}, owners)
	}
}

// orderRecords makes the newest record go last, so that what is left still reads as that release.
func (b *builder) orderRecords(r *release, closing []*node) {
	if len(r.records) > 0 {
		b.before(membersFirst, closing, r.records)
		b.before(membersFirst, where(r.records[1:], (*node).hasOwnTurn), r.records[:1])
	}
}

func (b *builder) relabel(r *release) []*node {
	var steps []*node
	for _, m := range r.Members {
		if n := b.nodeAt(m.Ref); r.DisownsKept && n != nil && n.state == v1.Resource_KEPT {
			steps = append(steps, b.prepare(storev1.Step_RELABEL, n, "take "+n.ref.String()+" out of "+r.Name))
		}
	}
	return steps
}

// discard asks those objects to go that a release's controller would not wait for either.
func (b *builder) discard(r *release, after []*node) []*node {
	var steps []*node
	for _, o := range r.Discards {
		if b.byUID[o.UID] == nil && !o.Terminating() && !b.policy.Of(o).Keeps() {
			step := b.prepare(storev1.Step_DISCARD, r.manager, "ask "+o.String()+" to go, without waiting for it")
			step.discards = o
			steps = append(steps, step)
		}
	}
	b.before(membersFirst, after, steps)
	return steps
}

// orderDependsOn deletes a release before those that it depends on.
func (b *builder) orderDependsOn(r *release) {
	for _, ref := range r.DependsOn {
		needed := b.nodeAt(ref)
		if needed == nil || needed.release == nil {
			continue
		}
		own := map[*node]bool{r.manager: true}
		for _, n := range r.everything() {
			own[n] = true
		}
		then := where(append(needed.release.everything(), needed), func(n *node) bool { return !own[n] })
		b.before(dependsOn, []*node{r.manager}, then)
	}
}
