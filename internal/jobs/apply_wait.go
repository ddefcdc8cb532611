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

// applyPatience is the longest that planning waits for managers to finish applying.
const applyPatience = 30 * time.Second

// applyWait keeps a plan from being made in the middle of an apply. Such a plan would be
// safe, but would lack members, so that its job would fail and need a retry.
type applyWait struct {
	client *kube.Client
	limit  time.Time
	// applying are the managers that were at it when the last plan was made.
	applying []snapshot.Ref
	// justChanged says that an apply may have ended between that plan's lists and its reading of the manager.
	justChanged bool
	// repeated says that the plan has been made again for that reason alone.
	repeated bool
}

func newApplyWait(p *session, rules *spec.Rules) *applyWait {
	w := &applyWait{client: p.client}
	if !manager.IgnoresOperations(p.request.GetSpec()) {
		w.limit = time.Now().Add(min(applyPatience, rules.For(snapshot.Ref{}, nil).Timeout(0)))
	}
	return w
}

// note reads the activity of the managers that a plan stops.
func (w *applyWait) note(s *snapshot.Snapshot, result planned) {
	w.applying, w.justChanged = nil, false
	if result.Plan == nil {
		return
	}
	for _, step := range result.Steps {
		if step.GetTask() != storev1.Step_STOP {
			continue
		}
		ref := snapshot.RefOf(step.GetResource())
		applying, changed := applyOf(s, ref)
		if applying {
			w.applying = append(w.applying, ref)
		}
		// The times in a status are rounded down to the second.
		w.justChanged = w.justChanged || !changed.Before(result.began.Truncate(time.Second))
	}
}

// applyOf reports whether a manager is in an apply that is likely to end, and when its controller last began or ended one.
func applyOf(s *snapshot.Snapshot, ref snapshot.Ref) (applying bool, changed time.Time) {
	// The stop reports any error.
	live, _ := s.Body(ref)
	if live == nil {
		return false, time.Time{}
	}
	activity, _ := tools.For(live).Activity(s, live, time.Now())
	return activity.InProgress(time.Now()), activity.Changed
}

// isPlanOutdated reports whether the last plan is worth making again.
func (w *applyWait) isPlanOutdated() bool {
	return (len(w.applying) > 0 || w.justChanged && !w.repeated) && time.Now().Before(w.limit)
}

// await returns once the applies have ended, or time is up.
func (w *applyWait) await(ctx context.Context) {
	w.repeated = len(w.applying) == 0
	busy := len(w.applying) > 0
	for polls := 1; busy && time.Now().Before(w.limit) && ctx.Err() == nil; polls++ {
		kube.Sleep(ctx, manager.PollPause(polls))
		// If this fails, so does the next plan.
		_, _ = w.client.ReadSnapshot(ctx, kube.ReadOptions{TolerateErrors: true, RetryFor: 2 * time.Second}, func(s *snapshot.Snapshot) {
			busy = false
			for _, ref := range w.applying {
				applying, _ := applyOf(s, ref)
				busy = busy || applying
			}
		})
	}
}
