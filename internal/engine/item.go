package engine

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// item is a step, with what is not stored about it.
type item struct {
	*storev1.Step
	ref   snapshot.Ref
	scope *scope

	// waits counts the orders that still hold it, and holds are those that it is first in.
	waits int32
	holds []int32
	// dependents have it among their owners, and brought have it as their parent.
	dependents, brought []*item
	// begin is the preparation that asks it early.
	begin *item
	// stop is the last preparation that stops it, and stoppedAgain says that it has changed since.
	stop         *item
	stoppedAgain bool
	// verifiedVersion is a stopped manager's version when its members were last seen to be gone.
	verifiedVersion string
	// lifted is set on a stop whose manager turns out not to be stopped at the job's end.
	lifted bool

	// active is set from its turn until its outcome, and passed once it holds nothing back.
	active, passed bool
	// attempt changes whenever answers that are still under way stop mattering.
	attempt int32
	// readyAt is when its turn came, and lookedAt when the last look made for it ended.
	readyAt, lookedAt time.Time
	// cleared says that what it must not take along has been detached.
	cleared bool
	// swept says that its last look has been made.
	swept bool
	// sent says that a DELETE may have reached the cluster.
	sent        bool
	inFlight    bool
	terminating bool
	// inferred says that it was found missing, not seen to go.
	inferred bool
	forced   bool
	// rescuing is set while it is queued for a rescue.
	rescuing bool
	// generation counts the stragglers of its name that came before it.
	generation int32
	// failures counts its failed requests or, once it has FAILED, the job's deletions until then.
	failures int32
	// err is why its last request failed.
	err error
	// denial is the answer that made the job leave it to Kubernetes.
	denial error
	// postponements hold back its followers while it is left to Kubernetes.
	postponements []*postponement
	// dryRun is set once something has been done on its behalf.
	dryRun *dryRun
	timer  *time.Timer
	dirty  bool
}

func (it *item) state() v1.Resource_State { return it.Resource.GetState() }

func (it *item) isObject() bool {
	return it.Task == storev1.Step_TASK_UNSPECIFIED && it.Resource.GetAction() != v1.Resource_HOOK
}

// doomed reports whether the job means its object to go.
func (it *item) doomed() bool {
	if it == nil || it.Task != storev1.Step_TASK_UNSPECIFIED {
		return false
	}
	action := it.Resource.GetAction()
	return action == v1.Resource_DELETE || action == v1.Resource_AWAIT || action == v1.Resource_HOOK && it.state() == v1.Resource_DELETED
}

// open reports whether it has no outcome yet.
func (it *item) open() bool {
	return it.state() == v1.Resource_PENDING || it.state() == v1.Resource_DELETING
}

// present reports whether a doomed object has not been seen to go.
func (it *item) present() bool {
	return it.doomed() && it.state() != v1.Resource_DELETED && it.state() != v1.Resource_RECREATED
}

// going reports whether it is too late to spare its object.
func (it *item) going() bool { return it.Accepted || it.terminating || !it.present() }

func (it *item) stopTimer() {
	if it.timer != nil {
		it.timer.Stop()
		it.timer = nil
	}
}

func succeeded(state v1.Resource_State) bool {
	return state == v1.Resource_DELETED || state == v1.Resource_ABSENT || state == v1.Resource_KEPT
}

// index builds the run's items and their graph.
func (r *run) index(steps []*storev1.Step) {
	r.job.Counts = &v1.Counts{}
	r.items = make([]*item, 0, len(steps))
	for _, step := range steps {
		r.add(step)
	}
	for _, it := range r.items {
		r.tie(it)
	}
	r.remaining = make([]int, len(r.graph.GetOrder()))
	for i, order := range r.graph.GetOrder() {
		r.remaining[i] = len(order.GetFirst())
		for _, first := range order.GetFirst() {
			r.items[first].holds = append(r.items[first].holds, int32(i))
		}
		for _, then := range order.GetThen() {
			r.items[then].waits++
		}
	}
}

func (r *run) add(step *storev1.Step) *item {
	it := &item{Step: step, ref: snapshot.RefOf(step.GetResource())}
	it.sent = it.Resource.GetStartTime() != nil
	r.items = append(r.items, it)
	if step.GetTask() != storev1.Step_TASK_UNSPECIFIED {
		return it
	}
	r.job.Counts.Total++
	plan.Count(r.job.GetCounts(), it.state(), 1)
	if len(it.Resource.GetForcedFinalizers()) > 0 {
		r.job.Counts.Forced++
	}
	r.noteTrouble(it)
	if uid := it.Resource.GetUid(); uid != "" {
		// A hook may be applied onto an object that is in the job itself.
		if it.isObject() || r.byUID[uid] == nil {
			r.byUID[uid] = it
		}
		if it.isObject() {
			r.byRef[it.ref], it.scope = it, r.scope(it.ref.Scope())
			it.scope.items = append(it.scope.items, it)
		}
	}
	return it
}

func (r *run) tie(it *item) {
	for _, owner := range it.Owners {
		r.items[owner].dependents = append(r.items[owner].dependents, it)
	}
	if parent := it.Resource.Parent; parent != nil {
		r.items[*parent].brought = append(r.items[*parent].brought, it)
	}
	if it.Task == storev1.Step_BEGIN {
		r.items[it.Subject].begin = it
	}
	// A manager that is asked early has no stop. One that has two is stopped last by the one that is listed first.
	if it.Task == storev1.Step_STOP && r.items[it.Subject].begin == nil {
		r.items[it.Subject].stop = cmp.Or(r.items[it.Subject].stop, it)
	}
	if other := r.leftTo(it); other != nil {
		r.left[other] = append(r.left[other], it)
	}
	if it.ref.Kind == snapshot.CronJob && it.doomed() {
		// A Job that it starts at the last moment may be collected before any list finds it, and leave Pods.
		r.scope(snapshot.Scope{Kind: snapshot.Job, Namespace: it.ref.Namespace}).wanted = true
	}
	if it.Straggler {
		r.stragglers = append(r.stragglers, it)
	}
}

// move changes an item's state, and records that.
func (r *run) move(it *item, state v1.Resource_State, reason string) {
	resource := it.Resource
	if it.Task == storev1.Step_TASK_UNSPECIFIED {
		plan.Count(r.job.GetCounts(), resource.GetState(), -1)
		plan.Count(r.job.GetCounts(), state, 1)
	}
	resource.State, resource.Reason, resource.EndTime = state, reason, nil
	if !it.open() {
		resource.EndTime = timestamppb.Now()
	}
	if succeeded(state) || state == v1.Resource_RECREATED || state == v1.Resource_PENDING {
		resource.Blockers = nil
	}
	r.touch(it)
	if it.Task == storev1.Step_TASK_UNSPECIFIED {
		r.noteTrouble(it)
		r.emit(v1.Event_RESOURCE, it, "")
	}
}

// close gives an item its outcome, and lets what follows it go on if that is a success.
func (r *run) close(it *item, state v1.Resource_State, reason string) {
	r.rest(it)
	r.move(it, state, reason)
	if it.begin != nil && it.begin.active {
		r.close(it.begin, state, "")
	}
	r.advance(it)
}

// rest ends whatever was under way for an item.
func (r *run) rest(it *item) {
	it.stopTimer()
	it.attempt++
	delete(r.asked, it)
	if it.active {
		it.active = false
		r.active--
	}
}

// descendants returns what an item's deletion cascades to.
func (it *item) descendants() []*item {
	return walk(it, func(it *item) []*item { return it.dependents })
}

// ancestors returns the items whose deletion cascades to this one.
func (r *run) ancestors(it *item) []*item {
	return walk(it, func(it *item) (owners []*item) {
		for _, owner := range it.Owners {
			owners = append(owners, r.items[owner])
		}
		return owners
	})
}

// walk returns all that next leads to from an item, without that item.
func walk(from *item, next func(*item) []*item) []*item {
	first := next(from)
	if len(first) == 0 {
		return nil
	}
	seen := map[*item]bool{from: true}
	var all []*item
	visit := func(items []*item) {
		for _, it := range items {
			if !seen[it] {
				seen[it], all = true, append(all, it)
			}
		}
	}
	visit(first)
	for i := 0; i < len(all); i++ {
		visit(next(all[i]))
	}
	return all
}

// namespaceOf returns the doomed Namespace that a name is in, or nil.
func (r *run) namespaceOf(ref snapshot.Ref) *item {
	if namespace := r.byRef[snapshot.Ref{Kind: snapshot.Namespace, Name: ref.Namespace}]; namespace.doomed() {
		return namespace
	}
	return nil
}
