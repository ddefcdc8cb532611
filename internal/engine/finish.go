package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/store"
)

// conclude decides, after every change, whether the job is over.
func (r *run) conclude() {
	if len(r.held) > 0 && !slices.ContainsFunc(r.stragglers, func(s *item) bool { return s.active }) {
		held := r.held
		r.held = nil
		for _, t := range held {
			if t.valid() {
				r.set(t.item, 0, r.proceed)
			}
		}
	}
	if r.active > 0 || r.errands > 0 {
		r.noteAllAsked()
		return
	}
	switch {
	case r.end != nil, r.sweeping && !r.expired, r.pausing:
	case r.expired:
		r.end = &ending{v1.Job_FAILED, "it ran out of time"}
	case r.endStandoff():
		r.dispatch()
		// The followers may all have passed at once, and no answer would then wake the loop.
		r.conclude()
	case r.askAgain():
		r.dispatch()
	case r.judgeEarly():
	case r.unlooked || r.sweptAt.Before(r.quietAt()):
		r.noteAllAsked()
		r.sweep().then = append(r.sweep().then, func(_ *snapshot.Snapshot, err error) {
			if pause := r.untilSweep(err); pause > 0 {
				r.pausing = true
				r.later(pause, func() { r.pausing = false })
			}
		})
	default:
		r.end = &ending{state: v1.Job_SUCCEEDED}
	}
}

// askAgain gives another turn to what admission denied, if anything has gone
// since: many a webhook denies only while something else uses the object. What
// others were deleted on behalf of gets none, since that may have disarmed its guard.
func (r *run) askAgain() (some bool) {
	for it := range r.troubled {
		denied := it.state() == v1.Resource_FAILED && it.present() && it.err != nil && kube.Classify(it.err) == kube.Denied
		if denied && !it.DryRunDelete && int(it.failures) < r.deletions {
			it.err, it.failures, it.Resource.Deadline, some = nil, 0, nil, true
			r.move(it, v1.Resource_PENDING, "")
			if r.advance(it); it.begin != nil && !it.begin.passed {
				r.move(it.begin, v1.Resource_PENDING, "")
				r.advance(it.begin)
			}
		}
	}
	return some && r.active > 0
}

// judgeEarly gives an outcome to what was asked early, and whose turn will never come.
func (r *run) judgeEarly() (some bool) {
	if r.job.GetCounts().GetDeleting() == 0 {
		return false
	}
	for _, it := range r.items {
		if it.isObject() && it.state() == v1.Resource_DELETING {
			some = true
			r.activate(it)
			r.judge(it)
		}
	}
	return some
}

// runOutOfTime gives a last read to everything that was asked, and starts nothing more.
func (r *run) runOutOfTime() {
	r.expired = true
	for _, it := range r.items {
		if !it.active {
			continue
		}
		asked := r.asked[it]
		if r.rest(it); it.isObject() && (it.sent || asked || it.Accepted) {
			r.activate(it)
			r.judge(it)
		}
	}
}

// finish stores a job's outcome or, if the engine is closing, just its progress.
func (r *run) finish(ctx context.Context) error {
	r.halted = true
	switch {
	case !r.lease.Held():
		return store.ErrClaimed
	case r.end != nil:
	case r.cancelled():
		r.end = &ending{v1.Job_CANCELLED, "cancelled"}
		r.restoreManagers(ctx)
	case ctx.Err() != nil && len(r.changed)+len(r.events) == 0:
		return nil
	case ctx.Err() != nil:
		return r.commit(ctx, r.takeChange(false))
	default:
		r.end = &ending{v1.Job_FAILED, "it ran out of time"}
	}

	r.noteLiftedStops(ctx)
	stops := r.standingStops()
	r.closeTheRest()
	r.listLeftovers(stops)
	if r.end.state == v1.Job_SUCCEEDED && slices.ContainsFunc(r.items, func(it *item) bool { return !succeeded(it.state()) }) {
		r.end.state = v1.Job_FAILED
	}
	r.job.State, r.job.Done, r.job.EndTime = r.end.state, true, timestamppb.Now()
	r.job.AllAsked = r.job.GetAllAsked() || r.end.state == v1.Job_SUCCEEDED
	r.job.Message = r.summary()
	r.announce()
	if err := r.commit(ctx, r.takeChange(false)); err != nil {
		return err
	}
	r.log.Info("job finished", "audit", true, "user", r.job.GetCreator(), "state", r.job.GetState().String(), "targets", r.job.GetDescription(),
		"cluster", r.job.GetCluster().GetId(), "deleted", r.job.GetCounts().GetDeleted(), "message", r.job.GetMessage())
	return nil
}

// closeTheRest gives an outcome to every item that has none.
func (r *run) closeTheRest() {
	holders := r.holders()
	for _, it := range r.items {
		switch asked := it.sent || it.Accepted; {
		case it.Resource.GetAction() == v1.Resource_HOOK && it.state() == v1.Resource_KEPT && r.namespaceGone(it.ref.Namespace):
			r.move(it, v1.Resource_DELETED, "the hook ran, and went with its Namespace")
		case !it.open():
		case asked && it.isObject() && r.end.state == v1.Job_CANCELLED:
			// It is still true that it was asked, and has not been seen to go.
		case asked && it.isObject():
			r.move(it, v1.Resource_UNVERIFIED, "it was asked, but not seen to go before the job ended")
		case len(it.Resource.GetBlockers()) > 0 && it.isObject():
			r.move(it, v1.Resource_SKIPPED, "it was never asked: "+it.Resource.GetReason())
		case holders[it] != nil && it.denial != nil:
			r.move(it, v1.Resource_SKIPPED, heldBack(holders[it])+"; "+it.Resource.GetReason())
		case holders[it] != nil:
			r.move(it, v1.Resource_SKIPPED, heldBack(holders[it]))
		case it.Resource.GetAction() == v1.Resource_HOOK && it.Resource.GetUid() != "":
			r.move(it, v1.Resource_UNVERIFIED, "the job ended while the hook ran")
		case r.end.state == v1.Job_CANCELLED:
			r.move(it, v1.Resource_SKIPPED, "the job was cancelled")
		default:
			r.move(it, v1.Resource_SKIPPED, "the job ended before its turn")
		}
	}
}

func heldBack(cause *item) string {
	if cause.Task == storev1.Step_STOP && cause.Resource.GetReason() != "" {
		return "held back by " + cause.ref.String() + ": " + cause.Resource.GetReason()
	}
	if cause.Task != storev1.Step_TASK_UNSPECIFIED {
		return "held back, because the job could not " + cause.Resource.GetWhy()
	}
	return fmt.Sprintf("held back by %s, which is %s", cause.ref, cause.state())
}

func (r *run) listLeftovers(stops []*item) {
	const mostLeftovers = 100
	leftovers := plan.Leftovers(r.graph, func(step int32) bool { return succeeded(r.items[step].state()) })
	add := func(it *item, reason string) {
		leftovers = append(leftovers, &v1.Leftover{Object: snapshot.ReferenceTo(it.Resource), Reason: reason})
	}
	for _, stop := range stops {
		add(stop, "teardown stopped it, and it stays stopped: retry the job, or resume it")
	}
	for _, it := range r.items {
		switch {
		case it.Task == storev1.Step_DISCARD && it.Denied:
			leftovers = append(leftovers, &v1.Leftover{Object: it.GetDiscards(), Reason: "it belongs to " + it.ref.String() + ", but you may not delete it"})
		case it.Resource.GetAction() == v1.Resource_HOOK && it.Resource.GetUid() != "" && it.state() != v1.Resource_DELETED && !r.namespaceGone(it.ref.Namespace):
			add(it, "made by a Helm hook, whose delete policy leaves it")
		}
	}
	r.job.Leftovers, r.job.LeftoverCount = leftovers[:min(len(leftovers), mostLeftovers)], int32(len(leftovers))
}

func (r *run) summary() string {
	c := r.job.GetCounts()
	var parts []string
	for _, part := range []struct {
		count int32
		text  string
	}{
		{c.GetDeleted(), "deleted"}, {c.GetForced(), "forced"}, {c.GetAbsent(), "absent"}, {c.GetKept(), "kept"},
		{c.GetDeleting(), "still deleting"}, {c.GetTimedOut(), "timed out"}, {c.GetFailed(), "failed"},
		{c.GetUnverified(), "unverified"}, {c.GetRecreated(), "recreated"}, {c.GetSkipped(), "skipped"},
	} {
		if part.count > 0 {
			parts = append(parts, fmt.Sprint(part.count, " ", part.text))
		}
	}
	message := strings.Join(parts, ", ")
	switch {
	case r.end.message != "" && message != "":
		message = r.end.message + ": " + message
	case message == "":
		message = cmp.Or(r.end.message, "there was nothing to delete")
	}
	if r.refreshProblems(); len(r.job.GetProblems()) > 0 && r.end.state == v1.Job_FAILED {
		first := r.job.GetProblems()[0]
		message += "; " + snapshot.RefOf(first).String() + ": " + first.GetReason()
	} else if r.end.state == v1.Job_FAILED && r.outage != nil {
		message += "; " + r.outage.Error()
	}
	if n := len(r.job.GetUninspected()); n > 0 && r.end.state == v1.Job_SUCCEEDED {
		message += "; " + snapshot.Count(n, "kind") + " uninspected"
	}
	return message
}
