package simulation

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// notice is how long before a DELETE a marker or a guard must be there, to be certain to count against
// a cascade. It covers the life of a check, and the longest delays. An object's own marker always counts.
const notice = 2500 * time.Millisecond

func (w *world) stepOf(o *object) *storev1.Step {
	for _, step := range w.stored.steps {
		if step.GetTask() == storev1.Step_TASK_UNSPECIFIED && step.GetResource().GetUid() == o.UID {
			return step
		}
	}
	return nil
}

// isKeptSince reports whether an object, or an ancestor that is not going, was marked before some time.
func (w *world) isKeptSince(o *object, before time.Time) bool {
	if !o.markedAt.IsZero() && o.markedAt.Before(before) {
		return true
	}
	return slices.ContainsFunc(w.ownersOf(o), func(owner *object) bool {
		return !owner.Terminating() && w.isKeptSince(owner, before)
	})
}

// isAskedFor reports whether kubectl, given the job's targets, would have deleted an object.
// Owners that it has lost count too.
func (w *world) isAskedFor(o *object) bool {
	isTarget := func(target *object) bool {
		return target == o || target.Is(snapshot.Namespace) && target.Name == o.Namespace
	}
	if slices.ContainsFunc(w.targets, isTarget) {
		return true
	}
	first := slices.IndexFunc(w.history, func(change kube.Change) bool { return change.Object.UID == o.UID })
	owners := w.ownersOf(&object{Object: w.history[first].Object})
	stays := func(owner *object) bool { return !owner.Terminating() && !w.isAskedFor(owner) }
	return len(owners) > 0 && !slices.ContainsFunc(owners, stays)
}

// checkDeletion runs as any object is deleted, by the job or by a cascade.
func (w *world) checkDeletion(o *object) {
	if !o.cause.byJob {
		return
	}
	if !w.isAskedFor(o) {
		w.breaks("promise 1: %s was deleted, though nobody asked for it", o)
	}
	if w.isKeptSince(o, o.cause.at.Add(-notice)) {
		w.breaks("promise 1: %s was deleted, though it was to be kept", o)
	}
}

// checkRequest runs as the job's own DELETE is carried out.
func (w *world) checkRequest(o *object) {
	if !o.markedAt.IsZero() && !o.Terminating() {
		w.breaks("promise 1: the job deleted %s, which is marked", o)
	}
	namespace := w.namespaceOf(o)
	isOnlyContent := namespace != nil && !namespace.Terminating() &&
		w.stepOf(o).GetResource().GetWhy() == "in "+namespace.String()
	if isOnlyContent && w.isGuarded(namespace) && w.now.Sub(namespace.guardedSince) > notice {
		w.breaks("promise 7: the job deleted %s, though its Namespace is guarded", o)
	}
	if w.isCalm {
		w.checkOrder(w.stepOf(o))
	}
}

func (w *world) checkOrder(step *storev1.Step) {
	isAskedEarly := slices.ContainsFunc(w.stored.steps, func(other *storev1.Step) bool {
		return other.GetTask() == storev1.Step_BEGIN && other.GetSubject() == step.GetResource().GetIndex()
	})
	for _, order := range w.stored.graph.GetOrder() {
		if isAskedEarly || !slices.Contains(order.GetThen(), step.GetResource().GetIndex()) {
			continue
		}
		for _, index := range order.GetFirst() {
			first := w.stored.steps[index]
			isObject := first.GetTask() == storev1.Step_TASK_UNSPECIFIED
			isDeletion := isObject && first.GetResource().GetAction() == v1.Resource_DELETE
			if isDeletion && !w.byUID(first.GetResource().GetUid()).gone {
				w.breaks("the order: %s was deleted before %s",
					snapshot.RefOf(step.GetResource()), snapshot.RefOf(first.GetResource()))
			}
		}
	}
}

// checkIntent runs as the job sends a DELETE.
func (w *world) checkIntent(r *executor.Delete) {
	o := w.find(r.Ref)
	if r.UID != "" {
		o = w.byUID(r.UID)
	}
	if o != nil && w.stepOf(o).GetResource().GetStartTime() == nil {
		w.breaks("promise 5: the DELETE of %s was sent before its intent was stored", r.Ref)
	}
}

func (w *world) checkForce(r *executor.ForceFinalizers) {
	resource := w.stepOf(w.byUID(r.UID)).GetResource()
	if !w.forces || w.now.Before(resource.GetDeadline().AsTime()) {
		w.breaks("promise 7: the finalizers of %s were forced unasked, or before its deadline", r.Ref)
	}
	if len(resource.GetForcedFinalizers()) == 0 {
		w.breaks("promise 5: the finalizers of %s were forced before that was stored", r.Ref)
	}
}

// checkStep runs as a step is stored.
func (w *world) checkStep(step *storev1.Step) {
	resource := step.GetResource()
	if resource.GetState() != v1.Resource_DELETED {
		return
	}
	if !w.byUID(resource.GetUid()).gone {
		w.breaks("promise 2: %s is reported as deleted, but exists", snapshot.RefOf(resource))
	}
	if step.GetProof() == storev1.Step_PROOF_UNSPECIFIED {
		w.breaks("promise 2: %s is reported as deleted, without a proof", snapshot.RefOf(resource))
	}
}

// checkOutcome runs once the job has ended.
func (w *world) checkOutcome() {
	job := w.job()
	if !job.GetDone() {
		return
	}
	w.log("%s: %s", job.GetState(), job.GetMessage())
	counts := &v1.Counts{Forced: job.GetCounts().GetForced()}
	for _, step := range w.stored.steps {
		if step.GetTask() == storev1.Step_TASK_UNSPECIFIED {
			counts.Total++
			plan.Count(counts, step.GetResource().GetState(), 1)
			w.checkResource(step)
		}
	}
	if !proto.Equal(counts, job.GetCounts()) {
		w.breaks("promise 5: the job counts %v, but its steps are %v", job.GetCounts(), counts)
	}
	switch {
	case job.GetState() == v1.Job_SUCCEEDED:
		w.checkSuccess()
	case job.GetState() == v1.Job_REFUSED:
	// With silent watches, only the read at an object's deadline shows it gone, and that read may fail.
	case w.isCalm && (w.watchesAre != silent || w.errorOdds == 0):
		w.breaks("promise 3: nothing stood in the job's way, but it did not succeed")
	case job.GetState() == v1.Job_FAILED && len(job.GetProblems()) == 0 && w.now.Before(job.GetDeadline().AsTime()):
		w.breaks("promise 4: the job failed without a problem")
	}
}

func (w *world) checkResource(step *storev1.Step) {
	resource := step.GetResource()
	ref := snapshot.RefOf(resource)
	switch resource.GetState() {
	case v1.Resource_DELETED, v1.Resource_ABSENT:
		return
	case v1.Resource_PENDING, v1.Resource_DELETING:
		if resource.GetState() == v1.Resource_PENDING || w.job().GetState() != v1.Job_CANCELLED {
			w.breaks("promise 5: %s has no outcome", ref)
		}
		return
	case v1.Resource_TIMED_OUT:
		if len(resource.GetBlockers()) == 0 {
			w.breaks("promise 4: %s timed out, and nothing says what holds it", ref)
		}
	case v1.Resource_SKIPPED:
		endedEarly := w.stored.isCancelled || !w.now.Before(w.job().GetDeadline().AsTime())
		neverHadItsTurn := strings.Contains(resource.GetReason(), "before its turn")
		if step.GetPhase() == storev1.Step_SKIPPED && !endedEarly && neverHadItsTurn {
			w.breaks("promise 3: %s never had its turn, though nothing held it back", ref)
		}
	}
	if resource.GetReason() == "" {
		w.breaks("promise 4: %s is %s for no reason", ref, resource.GetState())
	}
}

func (w *world) checkSuccess() {
	for _, o := range w.live() {
		step := w.stepOf(o)
		isDeletedByJob := func(owner *object) bool { return w.stepOf(owner).GetResource().GetState() == v1.Resource_DELETED }
		owners := w.ownersOf(o)
		stays := func(owner *object) bool { return !isDeletedByJob(owner) }
		isStraggler := len(owners) > 0 && !slices.ContainsFunc(owners, stays)
		switch {
		case step.GetResource().GetState() == v1.Resource_KEPT:
		case o.forbidden && step != nil:
			w.breaks("promise 6: the job succeeded, though its caller may not delete %s", o)
		case step != nil, slices.Contains(w.targets, o):
			w.breaks("promise 2: the job succeeded, but %s exists", o)
		case isStraggler && w.now.Sub(o.Created) > notice:
			w.breaks("promise 2: the job succeeded, but the dependent %s exists", o)
		}
	}
}
