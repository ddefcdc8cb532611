package plan

import (
	"errors"
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
	"teardown.dev/teardown/internal/target"
)

// release is a target.Release with its nodes.
type release struct {
	*target.Release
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

// expandManager adds the members of a node that turns out to be a manager.
func (b *builder) expandManager(n *node) {
	r := target.Managed(b.Snapshot, n.obj, b.Request, b.findings)
	switch {
	case r == nil || errors.Is(r.Err, object.ErrPending):
	case r.Err != nil:
		// Deleting it blind could have its controller prune what is to be kept.
		n.action, n.state, n.reason = v1.Resource_NONE, v1.Resource_UNVERIFIED, "what it manages could not be read: "+Anonymous(n.ref, r.Err)
	default:
		n.release = b.addRelease(r, n)
	}
}

// recordOf returns the releases whose record a node is.
func (n *node) recordOf() []*release {
	if n == nil {
		return nil
	}
	return n.records
}

func (b *builder) addRelease(from *target.Release, manager *node) *release {
	r := &release{Release: from, manager: manager}
	// A release that is named, and comes with its manager too, runs its hooks once.
	if from.Helm != nil && slices.ContainsFunc(b.byUID[from.Helm.Record.UID].recordOf(), func(other *release) bool { return other.Helm != nil }) {
		from.Helm = nil
	}
	b.releases = append(b.releases, r)
	for _, o := range from.Records {
		// A manager's policy does not outweigh naming the Namespace.
		namespace := b.at(object.Ref{Kind: object.Namespace, Name: o.Namespace})
		if from.KeepRecords && (b.spec.GetKeepHistory() || !namespace.doomed() || !namespace.onPurpose) {
			b.hold(o, "the record of "+from.Name+" stays")
		}
		n := b.reach(o, "the record of "+from.Name, manager)
		n.record, n.last, n.records, r.records = true, true, append(n.records, r), append(r.records, n)
		if from.Control == target.Stopped {
			// This tells the engine that a manager may want the release back.
			n.hints = map[string]string{target.StoppedKey: "true"}
		}
	}
	slices.SortStableFunc(from.Members, func(x, y target.Entry) int { return x.Compare(y.Ref) })
	for _, e := range from.Members {
		b.learn(e.Ref, e.Hints)
		if e.Await && !b.excused[e.Object.UID] {
			b.excused[e.Object.UID], b.grew = true, true
		}
		if e.Spare != "" && e.Object != nil {
			continue
		}
		n := b.enter(e, manager)
		if r.members = append(r.members, n); !n.doomed() {
			continue
		}
		if e.NativeLeaves != "" && n.why == e.Why {
			b.findings.Warn(v1.Warning_BEYOND_NATIVE, "they are deleted, though "+e.NativeLeaves+" would leave them", n.obj)
		}
		if n.orphansAll = n.orphansAll || from.Orphan; e.Await {
			n.action = v1.Resource_AWAIT
		}
		if manager == nil {
			n.targeted = true
		}
		if n.why == e.Why {
			n.badges = e.Badges
		}
		if from.Control == target.First {
			n.hosts = append(n.hosts, manager)
		}
	}
	if from.Helm != nil {
		r.pre, r.post = b.addHooks(from.Helm.Pre, manager), b.addHooks(from.Helm.Post, manager)
	}
	return r
}

func (b *builder) addHooks(hooks []target.Hook, manager *node) []*node {
	var nodes []*node
	for _, hook := range hooks {
		ref := object.RefOf(hook.Reference)
		nodes = append(nodes, &node{
			ref: ref, apiVersion: hook.Reference.GetApiVersion(), why: hook.Why, parent: manager,
			action: v1.Resource_HOOK, state: v1.Resource_PENDING, effect: b.Rules.For(ref, nil),
		})
	}
	b.nodes = append(b.nodes, nodes...)
	return nodes
}

// spareMembers keeps what a manager's policy leaves, unless the job has a
// reason of its own to delete it.
func (b *builder) spareMembers() {
	for _, r := range b.releases {
		for _, e := range r.Members {
			// Nothing can keep what is already on its way out.
			if e.Spare == "" || e.Object == nil || e.Object.Terminating() && b.byUID[e.Object.UID] == nil {
				continue
			}
			n := b.byUID[e.Object.UID]
			if n.doomed() && !n.stranger {
				r.members = append(r.members, n)
				continue
			}
			if n == nil {
				n = b.add(e.Object, e.Why, r.manager)
			}
			if !n.kept() {
				n.keep(e.Spare, e.Object)
				n.spared = true
				if r.Ambiguous {
					b.findings.Refuse(v1.Refusal_SUSPENDED, "it is suspended, which people do both to keep its objects and to unstick it",
						"--prune to delete its members, or --prune=false to keep them", r.Manager)
				}
			}
		}
	}
	for _, r := range b.releases {
		r.handOverNested()
	}
}

// handOverNested follows a manager that is left to its controller. That one
// deletes the managers among its members, and waits for their own controller.
func (r *release) handOverNested() {
	if r.Control != target.First || r.Spares == nil {
		return
	}
	for _, n := range r.members {
		if nested := n.release; nested != nil && nested.Control == target.Stopped && nested.WouldSpare != nil {
			nested.Control, nested.Spares, nested.Pruning = target.First, nested.WouldSpare, nil
			for _, member := range where(nested.members, (*node).doomed) {
				member.hosts = append(member.hosts, n)
			}
			nested.handOverNested()
		}
	}
}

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
		if r.Control == target.Stopped {
			r.stop = b.prepare(storev1.Step_STOP, r.manager, "stop "+r.manager.ref.String())
		}
	}
	for _, r := range b.releases {
		all := where(r.everything(), func(n *node) bool {
			return n != r.manager && !slices.Contains(r.records, n) && n.action != v1.Resource_HOOK
		})
		// Whatever holds the record or the manager can only go after it.
		holders := b.holders(slices.Concat(r.records, r.post, []*node{r.manager}))
		before := where(all, func(n *node) bool { return !holders[n] })

		opening := b.orderOpening(r, all)
		closing := slices.Concat(before, opening, b.relabel(r))
		if r.Helm != nil && (len(r.post) > 0 || b.byUID[r.Helm.Record.UID].kept()) {
			closing = b.orderClosing(r, closing)
		}
		b.orderRecords(r, closing)
		if r.manager != nil && r.Control != target.First {
			r.manager.last = true
			b.before(membersFirst, slices.Concat(closing, where(r.records, func(n *node) bool { return !n.left })), []*node{r.manager})
		}
		b.orderDependsOn(r)
	}
}

// orderClosing runs the post-delete hooks, and tells the records that stay that the release is gone.
func (b *builder) orderClosing(r *release, after []*node) []*node {
	finish := b.prepare(storev1.Step_CLOSE_RELEASE, b.byUID[r.Helm.Record.UID], "finish uninstalling "+r.Name)
	finish.hooks, finish.last = r.post, true
	closing := []*node{finish}
	b.before(membersFirst, after, closing)
	for _, hook := range r.post {
		b.before(membersFirst, closing, []*node{b.namespaceOf(hook)})
	}
	for _, record := range r.Helm.Outdated {
		if n := b.byUID[record.UID]; n.kept() {
			b.before(membersFirst, closing, []*node{b.prepare(storev1.Step_CLOSE_RELEASE, n, "mark "+n.ref.String()+" as superseded")})
		}
	}
	return closing
}

func (b *builder) holders(nodes []*node) map[*node]bool {
	holders := map[*node]bool{}
	for _, n := range nodes {
		if n == nil {
			continue
		}
		holders[b.namespaceOf(n)] = true
		holders[b.crdOf(n)] = true
	}
	return holders
}

// orderOpening adds what must happen before a release's first deletion, and returns it.
func (b *builder) orderOpening(r *release, all []*node) []*node {
	var opening []*node
	switch r.Control {
	case target.Stopped:
		opening = []*node{r.stop}
		for _, n := range all {
			if n.release != nil && n.release.stop != nil {
				b.before(stopFirst, opening, []*node{n.release.stop})
			}
		}
		b.orderStop(r)
	case target.Begun:
		r.begin = b.prepare(storev1.Step_BEGIN, r.manager, "ask "+r.manager.ref.String()+" to go, which ends its reconciling")
		opening = []*node{r.begin}
	case target.First:
		if r.Spares == nil {
			// A Subscription precedes its CSVs, but not the operands that they bring.
			all = r.members
		}
		// A Namespace's contents are not its dependents, and must not go before a hook has run.
		b.edges = append(b.edges, edge{rule: stopFirst, first: []*node{r.manager}, then: all, exact: true})
		// Its controller deletes nested managers, which must not prune by then.
		for _, n := range all {
			if r.Spares != nil && n.release != nil && n.release.stop != nil && !slices.Contains(n.owners, r.manager) {
				b.before(stopFirst, []*node{n.release.stop}, []*node{r.manager})
			}
		}
	case target.Passive:
	}
	if r.Helm != nil {
		begin := b.prepare(storev1.Step_OPEN_RELEASE, b.byUID[r.Helm.Record.UID], "begin uninstalling "+r.Name)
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
			if b.namespaceOf(hook).doomed() {
				b.before(hookFirst, opening, b.contents[hook.ref.Namespace])
			}
		}
	}
	b.before(stopFirst, opening, all)
	return opening
}

// orderStop deals with a manager's doomed owners, which would undo the patch.
// They go first, without cascading, and the manager is stopped after them.
func (b *builder) orderStop(r *release) {
	owners := r.manager.owners
	if len(owners) == 0 {
		return
	}
	b.before(stopFirst, owners, []*node{r.stop})
	// An owner may delete its managers itself, so they are stopped beforehand too.
	// Argo CD would then never finalize an Application that its owner waits for.
	if !r.manager.obj.Is(target.Application) {
		b.before(stopFirst, []*node{b.prepare(storev1.Step_STOP, r.manager, r.stop.why)}, owners)
	}
}

// orderRecords makes the newest record go last, so that what is left still reads as that release.
func (b *builder) orderRecords(r *release, closing []*node) {
	if len(r.records) > 0 {
		b.before(membersFirst, closing, r.records)
		b.before(membersFirst, where(r.records[1:], func(n *node) bool { return !n.left }), r.records[:1])
	}
}

func (b *builder) relabel(r *release) []*node {
	var steps []*node
	for _, e := range r.Members {
		if n := b.at(e.Ref); r.Relabel && n != nil && n.state == v1.Resource_KEPT {
			steps = append(steps, b.prepare(storev1.Step_RELABEL, n, "take "+n.ref.String()+" out of "+r.Name))
		}
	}
	return steps
}

// orderDependsOn reverses Flux's dependsOn.
func (b *builder) orderDependsOn(r *release) {
	for _, ref := range r.DependsOn {
		needed := b.at(ref)
		if needed == nil || needed.release == nil {
			continue
		}
		own := map[*node]bool{r.manager: true}
		for _, n := range r.everything() {
			own[n] = true
		}
		b.before(dependsOn, []*node{r.manager}, where(append(needed.release.everything(), needed), func(n *node) bool { return !own[n] }))
	}
}
