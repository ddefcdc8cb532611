package executor

import (
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
)

// settle sends what is ready to be sent and, if nothing is under way, decides whether the job is over.
func (s *State) settle() {
	for again := true; again && (s.stage == running || s.stage == outOfTime); {
		s.releaseHeldByStragglers()
		s.dispatch()
		if s.order.active > 0 || s.pendingTasks > 0 {
			s.noteAllAsked()
			return
		}
		again = s.conclude()
	}
}

// conclude runs when no item has its turn. It reports whether it has given one a turn after all.
func (s *State) conclude() (again bool) {
	if s.stage == outOfTime {
		s.stop(&ending{v1.Job_FAILED, "it ran out of time"})
		return false
	}
	if s.isVerifying() || s.now.Before(s.verification.notBefore) {
		return false
	}
	for _, wake := range []func() bool{s.breakDeadlock, s.retryDenied, s.decidePaused} {
		woken := wake()
		if woken {
			return true
		}
	}
	if s.needsVerification() {
		s.noteAllAsked()
		s.verifyBeforeEnd()
		return false
	}
	// closing turns this into a failure unless every item has succeeded.
	s.stop(&ending{state: v1.Job_SUCCEEDED})
	return false
}

// retryDenied gives another turn to what admission denied, if anything has gone since: many a webhook
// denies only while something else uses the object. It reports whether there were any.
// A Namespace, CRD, manager or record gets none, since the job's own deletions may have disarmed its guard.
func (s *State) retryDenied() bool {
	denied := where(s.objects, func(o *object) bool {
		d := o.deletion
		wasDenied := o.Phase == failed && o.remains() && d.err != nil && kube.Classify(d.err) == kube.Denied
		return wasDenied && !o.DryRunDelete && d.deletionsAtFailure < s.verification.deletions
	})
	for _, o := range denied {
		o.deletion.err = nil
		o.deletion.failures = 0
		o.Resource.Deadline = nil
		s.report(o.item, waiting, "")
		s.advance(o.item)
		if o.early != nil && o.early.Phase == failed {
			s.report(o.early.item, waiting, "")
			s.advance(o.early.item)
		}
	}
	return len(denied) > 0
}

// decidePaused gives an outcome to the objects that were asked early, and whose turn will never come.
// It reports whether there were any.
func (s *State) decidePaused() bool {
	objects := where(s.objects, func(o *object) bool { return o.Phase == paused })
	for _, o := range objects {
		s.decide(o)
	}
	return len(objects) > 0
}

// runOutOfTime reads once more everything that was asked, and starts nothing else.
func (s *State) runOutOfTime() {
	if s.stage != running {
		s.stop(&ending{v1.Job_FAILED, "it ran out of time"})
		return
	}
	s.stage = outOfTime
	asked := where(s.objects, func(o *object) bool {
		return o.isActive() && o.Phase != checking && (o.deletion.sent || o.Accepted || o.isClockRunning())
	})
	for _, it := range s.items {
		s.pause(it)
	}
	for _, o := range asked {
		s.decide(o)
	}
}
