package executor

import (
	"errors"
	"slices"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// An item's guards are the Namespaces, CRDs, managers and records on whose behalf it is
// taken. Under kubectl their DELETE would come first, so each must pass a dry run before the item goes.

// After this many dry runs without an answer, the job says what it is waiting for.
const explainAfter = 3

// dryRun is what is known of whether a guard may go.
type dryRun struct {
	// accepted is the last one that passed.
	accepted check
	// isRunning is set while one is under way or about to be repeated.
	isRunning bool
	// waiting holds the items that go on when it has ended.
	waiting []phaseToken
	// failures counts those in a row that got no answer, since failingSince.
	failures     int
	failingSince time.Time
}

// guardsOf returns an item's guards that have not been asked in earnest yet.
func (s *State) guardsOf(it *item) []*object {
	o, isObject := it.self.(*object)
	isOnlyAwaited := isObject && (o.isGoing() || o.action() == v1.Resource_AWAIT)
	// A preparation that asks an object early is checked as that object.
	if len(it.OnBehalfOf) == 0 || isOnlyAwaited || it.Task == storev1.Step_BEGIN {
		return nil
	}
	indexes := reachable(it.index(), func(index int32) []int32 { return s.items[index].OnBehalfOf })
	return where(s.objectsAt(indexes), func(guard *object) bool { return !guard.Accepted && !guard.terminating })
}

// hasRequestToTry reports whether the job still has a request to make of a guard.
// A record that stays is updated all the same.
func (o *object) hasRequestToTry() bool {
	return !o.isGoing() || o.DryRunPatch != "" && o.Phase == kept
}

func (o *object) needsDryRun(turn, now time.Time) bool {
	return o.hasRequestToTry() && (o.dryRun == nil || !o.dryRun.accepted.isFresh(turn, now))
}

// awaitDryRuns sends them all at once, or the first answer might expire before the last had come.
func (s *State) awaitDryRuns(it *item, guards []*object) {
	for _, guard := range guards {
		if guard.dryRun == nil {
			guard.dryRun = &dryRun{}
		}
		if !guard.dryRun.isRunning {
			guard.dryRun.isRunning = true
			s.sendDryRun(guard)
		}
	}
	guards[0].dryRun.waiting = append(guards[0].dryRun.waiting, it.phaseToken())
}

func (s *State) sendDryRun(guard *object) {
	sent := s.now
	request := &DryRun{
		Ref:    guard.ref.DeletedAs(guard.ViaProject),
		Patch:  guard.DryRunPatch,
		Delete: guard.DryRunDelete && guard.remains(),
	}
	s.send(request, func(a Answer) {
		if s.stage < stopping {
			s.onDryRunAnswered(guard, sent, a.Err)
		}
	})
}

func (s *State) onDryRunAnswered(guard *object, sent time.Time, err error) {
	run := guard.dryRun
	if err != nil && run.failures == 0 {
		run.failingSince = sent
	}
	denial, isDenied := errors.AsType[*snapshot.Denial](err)
	// A webhook that cannot be called may come back, or be one that the job is removing.
	isTransient := (!isDenied || denial.FailedWebhook != "") && s.now.Sub(run.failingSince) <= s.timeoutOf(guard.item)
	switch {
	case err == nil:
		if run.failures >= explainAfter {
			s.setBlockers(guard.item, nil)
		}
		run.accepted = newCheck(sent, s.now, 0, 0)
		run.failures = 0
	case !guard.hasRequestToTry():
		// It has been asked in earnest meanwhile, or has come to be kept.
	case !isTransient:
		denial := diagnose.Clip(plan.Anonymous(guard.ref, err))
		s.failBeforeTurn(guard, "a dry run shows that it could not be deleted: "+denial, err)
	case slices.ContainsFunc(run.waiting, phaseToken.isCurrent):
		s.repeatDryRun(guard, err)
		return
	}
	tokens := run.waiting
	run.isRunning = false
	run.waiting = nil
	s.proceedAll(tokens)
}

func (s *State) proceedAll(tokens []phaseToken) {
	for _, t := range tokens {
		if t.isCurrent() {
			s.proceed(t.item)
		}
	}
}

func (s *State) repeatDryRun(guard *object, err error) {
	run := guard.dryRun
	run.failures++
	if run.failures == explainAfter {
		subject := diagnose.Subject{Ref: guard.ref, Err: err, Awaited: guard.action() == v1.Resource_AWAIT}
		s.reads.outcomes.upcoming().explain(subject, func(found diagnose.Finding) {
			if run.failures >= explainAfter && guard.isOpen() {
				s.setBlockers(guard.item, found.Blockers)
			}
		})
	}
	s.after(s.backoff(err, run.failures), func() { s.sendDryRun(guard) })
}
