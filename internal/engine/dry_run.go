package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// A dry run's answer holds for this long, or for dryRunMultiple times what it took if that is longer.
	dryRunLife     = time.Second
	dryRunMultiple = 4
	// After this many dry runs without an answer, the job says what it is waiting for.
	explainAfter = 3
)

// dryRun is what is known of whether a Namespace, CRD, manager or record may go.
type dryRun struct {
	// sent is when the last one that was accepted began, and expires when it must be made again.
	sent, expires time.Time
	// running is set while one is under way or about to be repeated.
	running bool
	// waiting holds the items that go on when it has ended.
	waiting []ticket
	// failures counts those in a row that got no answer, since failingSince.
	failures     int
	failingSince time.Time
}

// allowed reports whether each object on whose behalf an item is taken has just passed a
// dry run. If not, the item goes on when they have, or is skipped.
func (r *run) allowed(it *item) bool {
	awaited := it.isObject() && (it.going() || it.Resource.GetAction() == v1.Resource_AWAIT)
	// A preparation that asks an object early is checked as that object.
	if len(it.OnBehalfOf) == 0 || awaited || it.Task == storev1.Step_BEGIN {
		return true
	}
	var stale []*item
	for _, above := range walk(it, r.onBehalfOf) {
		switch {
		case above.Accepted, above.terminating:
		case !above.open() && !succeeded(above.state()):
			r.close(it, v1.Resource_SKIPPED, heldBack(above))
			return false
		case above.hasDryRun() && !above.dryRun.fresh(it.readyAt):
			stale = append(stale, above)
		}
	}
	// All are sent at once, or the first answer might expire before the last had come.
	for _, above := range stale {
		r.startDryRun(above)
	}
	if len(stale) > 0 {
		stale[0].dryRun.waiting = append(stale[0].dryRun.waiting, it.ticket())
	}
	return len(stale) == 0
}

func (r *run) onBehalfOf(it *item) []*item {
	above := make([]*item, len(it.OnBehalfOf))
	for i, index := range it.OnBehalfOf {
		above[i] = r.items[index]
	}
	return above
}

// hasDryRun reports whether the job still has a request to make of an item. A record that stays is updated all the same.
func (it *item) hasDryRun() bool {
	updated := it.DryRunPatch != "" && it.state() == v1.Resource_KEPT
	return updated || !it.going()
}

// fresh reports whether the last answer holds for a turn that began at some time.
func (d *dryRun) fresh(turn time.Time) bool {
	return d != nil && !d.sent.Before(turn.Add(-moment)) && time.Now().Before(d.expires)
}

func (r *run) startDryRun(it *item) {
	if it.dryRun == nil {
		it.dryRun = &dryRun{}
	}
	if !it.dryRun.running {
		it.dryRun.running = true
		r.sendDryRun(it)
	}
}

func (r *run) sendDryRun(it *item) {
	ref, patch := it.ref.DeletedAs(it.ViaProject), it.DryRunPatch
	deletes := it.DryRunDelete && it.present()
	r.spawn(func(ctx context.Context) func() {
		sent := time.Now()
		var err error
		if patch != "" {
			err = r.client.DryRun(ctx, ref, patch)
		}
		if deletes && err == nil {
			err = r.client.DryRun(ctx, ref, "")
		}
		return func() {
			if !r.halted {
				r.dryRunAnswered(it, sent, err)
			}
		}
	})
}

func (r *run) dryRunAnswered(it *item, sent time.Time, err error) {
	last := it.dryRun
	denial, denied := errors.AsType[*snapshot.Denial](err)
	if err != nil && last.failures == 0 {
		last.failingSince = sent
	}
	// A webhook that cannot be called may come back, or be one that the job is removing.
	mayPass := !denied || denial.FailedWebhook != ""
	overdue := time.Since(last.failingSince) > r.timeoutOf(it)
	switch {
	case err == nil:
		if last.failures >= explainAfter {
			r.block(it, nil)
		}
		last.sent, last.failures = sent, 0
		last.expires = time.Now().Add(max(dryRunLife, dryRunMultiple*time.Since(sent)))
	case !it.hasDryRun():
		// It has been asked in earnest meanwhile, or has come to be kept.
	case mayPass && !overdue && slices.ContainsFunc(last.waiting, ticket.valid):
		r.repeatDryRun(it, err)
		return
	case mayPass && !overdue:
	default:
		r.failEarly(it, "a dry run shows that it could not be deleted: "+diagnose.Clip(plan.Anonymous(it.ref, err)), err)
	}
	waiting := last.waiting
	last.running, last.waiting = false, nil
	for _, t := range waiting {
		if t.valid() {
			r.proceed(t.item)
		}
	}
}

func (r *run) repeatDryRun(it *item, err error) {
	last := it.dryRun
	last.failures++
	if last.failures == explainAfter {
		r.explain(r.next(&r.verdicts), &item{Step: it.Step, ref: it.ref, err: err}, false, func(found diagnose.Finding) {
			if last.failures >= explainAfter && it.open() {
				r.block(it, found.Blockers)
			}
		})
	}
	r.later(kube.Delay(err, last.failures), func() { r.sendDryRun(it) })
}

// timeoutOf also covers a record that stays, and so has no timeout of its own.
func (r *run) timeoutOf(it *item) time.Duration {
	if it.Timeout != nil {
		return it.Timeout.AsDuration()
	}
	return r.rules.For(it.ref, nil).Timeout(0)
}
