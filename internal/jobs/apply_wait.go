package jobs

import (
	"context"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// maxApplyWait is the longest that planning waits for managers to finish applying.
const maxApplyWait = 30 * time.Second

// applyWait keeps a plan from being made in the middle of an apply. Such a plan would be
// safe, but would lack members, so that its job would fail and need a retry.
type applyWait struct {
	client   *kube.Client
	deadline time.Time
	// applying lists the managers that were applying when the last plan was made.
	applying []snapshot.Ref
	// justChanged is true if an apply may have ended after that plan listed the objects,
	// but before it read the manager.
	justChanged bool
	// repeated is true if the plan has already been made again only because of justChanged.
	repeated bool
}

func newApplyWait(sess *session, rules *spec.Rules) *applyWait {
	w := &applyWait{client: sess.client}
	if !manager.IgnoresOperations(sess.request.GetSpec()) {
		w.deadline = time.Now().Add(min(maxApplyWait, rules.For(snapshot.Ref{}, nil).Timeout(0)))
	}
	return w
}

// recordActivity reads the activity of the managers that a plan stops.
func (w *applyWait) recordActivity(s *snapshot.Snapshot, result planned) {
	w.applying = nil
	w.justChanged = false
	if result.Plan == nil {
		return
	}
	for _, step := range result.Steps {
		if step.GetTask() != storev1.Step_STOP {
			continue
		}
		ref := snapshot.RefOf(step.GetResource())
		applying, changed := readApplyState(s, ref)
		if applying {
			w.applying = append(w.applying, ref)
		}
		// The times in a status are rounded down to the second.
		w.justChanged = w.justChanged || !changed.Before(result.began.Truncate(time.Second))
	}
}

// readApplyState reports whether a manager is in an apply that is likely to end, and when its
// controller last began or ended one.
func readApplyState(s *snapshot.Snapshot, ref snapshot.Ref) (applying bool, changed time.Time) {
	// An error is ignored here, because the step that stops the manager reports it.
	live, _ := s.Body(ref)
	if live == nil {
		return false, time.Time{}
	}
	activity, _ := tools.For(live).Activity(s, live, time.Now())
	return activity.InProgress(time.Now()), activity.Changed
}

// isPlanOutdated reports whether the last plan is worth making again.
func (w *applyWait) isPlanOutdated() bool {
	mayHaveMissedObjects := len(w.applying) > 0 || (w.justChanged && !w.repeated)
	return mayHaveMissedObjects && time.Now().Before(w.deadline)
}

// await returns once the applies have ended, or time is up.
func (w *applyWait) await(ctx context.Context) {
	w.repeated = len(w.applying) == 0
	busy := len(w.applying) > 0
	for polls := 1; busy && time.Now().Before(w.deadline) && ctx.Err() == nil; polls++ {
		kube.Sleep(ctx, manager.PollPause(polls))
		options := kube.ReadOptions{TolerateErrors: true, RetryFor: 2 * time.Second}
		// An error is ignored here, because the next plan meets it too and reports it.
		_, _ = w.client.ReadSnapshot(ctx, options, func(s *snapshot.Snapshot) {
			busy = false
			for _, ref := range w.applying {
				applying, _ := readApplyState(s, ref)
				busy = busy || applying
			}
		})
	}
}
