package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// afterForce is how long an object gets once its named finalizers are gone.
const afterForce = 5 * time.Second

// judge reads an object directly, and gives it its outcome. No verdict rests on
// a watch's silence.
func (r *run) judge(it *item) {
	it.stopTimer()
	it.attempt++
	delete(r.asked, it)
	t := it.ticket()
	r.explain(r.next(&r.verdicts), it, true, func(found diagnose.Finding) {
		if t.valid() {
			r.rule(it, found)
		}
	})
}

func (r *run) rule(it *item, found diagnose.Finding) {
	unread := errors.As(it.err, &unreadError{})
	refused := it.err != nil && !it.Accepted && !unread && !kube.Retryable(it.err) && kube.Classify(it.err) != kube.Conflict
	it.Resource.Blockers = found.Blockers
	r.unforce(it, found.Object)
	defer func() {
		// It may yet go, and let what follows it proceed.
		if it.present() && !it.open() {
			r.await(it.scope)
		}
	}()
	outlived := it.LeftToNamespace && r.namespaceGone(it.ref.Namespace)
	switch live := found.Object; {
	case found.Err == nil && (live == nil || live.UID != it.Resource.GetUid()):
		r.gone(it, true)
	case found.Err != nil && outlived && !kube.NeedsRepair(found.Err):
		// The caller's rights went with the Namespace, which Kubernetes removes only once it is empty.
		r.gone(it, true)
	case refused && !it.terminating:
		r.close(it, v1.Resource_FAILED, diagnose.Clip(plan.Anonymous(it.ref, it.err)))
	case refused && it.cleared && !r.expired:
		// Somebody else got it going.
		r.accept(it)
	case found.Err != nil:
		r.close(it, v1.Resource_UNVERIFIED, plan.Unreadable(it.ref, found.Err))
	case outlived:
		r.close(it, v1.Resource_FAILED, "its Namespace is gone but it is not: somebody removed the Namespace's finalizer")
	case it.denial != nil && !it.isLeft() && !live.Terminating() && !r.expired && r.containerOf(it) != nil:
		// The garbage collector has not got past admission, but the container's own cleanup may.
		r.leaveTo(it, r.containerOf(it))
	case r.force(it, live):
	default:
		waited := "at the job's deadline"
		if it.Resource.GetDeadline() != nil && !time.Now().Before(it.deadline()) {
			waited = "after " + it.Timeout.AsDuration().String()
		} else if !r.expired {
			waited = "at the job's end"
		}
		r.close(it, v1.Resource_TIMED_OUT, "still there "+waited+": "+diagnose.Reason(found.Blockers))
	}
}

// unforce takes back the record of a removal that failed, once a read shows that it had no effect.
func (r *run) unforce(it *item, live *snapshot.Object) {
	forced := it.Resource.GetForcedFinalizers()
	if len(forced) == 0 || !it.forced || it.err == nil || live == nil || live.UID != it.Resource.GetUid() {
		return
	}
	if it.Resource.ForcedFinalizers = slices.DeleteFunc(slices.Clone(forced), live.Has); len(it.Resource.GetForcedFinalizers()) == 0 {
		r.job.Counts.Forced--
	}
	r.touch(it)
}

// force removes the finalizers that a rule names, and reports whether it tries to.
func (r *run) force(it *item, live *snapshot.Object) bool {
	names := slices.DeleteFunc(slices.Clone(live.Finalizers), func(name string) bool { return !slices.Contains(it.RemoveFinalizers, name) })
	overdue := it.Resource.GetDeadline() != nil && !time.Now().Before(it.deadline())
	if len(names) == 0 || !live.Terminating() || !overdue || it.forced || r.expired {
		return false
	}
	earlier := it.Resource.GetForcedFinalizers()
	if it.forced = true; len(earlier) == 0 {
		r.job.Counts.Forced++
	}
	it.Resource.ForcedFinalizers = slices.Compact(slices.Sorted(slices.Values(slices.Concat(earlier, names))))
	r.touch(it)
	r.emit(v1.Event_FORCED, it, fmt.Sprintf("removing %s from %s, as %s asked", strings.Join(names, ", "), it.ref, r.job.GetCreator()))
	t, ref, uid := it.ticket(), it.ref, it.Resource.GetUid()
	r.durably(func() {
		r.log.Warn("forcing finalizers", "audit", true, "user", r.job.GetCreator(), "object", ref.String(), "uid", uid, "finalizers", names)
		r.spawn(func(ctx context.Context) func() {
			err := r.client.RemoveFinalizers(ctx, ref, uid, names)
			return func() {
				if !t.valid() {
					return
				}
				if it.err = err; err != nil {
					r.judge(it)
				} else {
					r.set(it, min(afterForce, it.Timeout.AsDuration()), r.judge)
				}
			}
		})
	})
	return true
}
