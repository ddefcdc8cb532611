package executor

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// A patch does not interrupt what a manager's controller has begun. So a stop waits until the
// manager's tool says that nothing is under way, and stores the manager's version at that moment.
// manager_finish.go lets the manager go only at that version.

// stopper patches and polls one manager until its controller is doing nothing.
type stopper struct {
	manager *object
	// requester is the item that waits. If that enters another phase, the stopper just ends.
	requester phaseToken
	deadline  time.Time
	// onEnd gets the manager, or nil if it is gone.
	onEnd func(live *snapshot.Object, err error)

	// The first few patches are sent however late it is, since a busy controller makes them conflict.
	polls, patches int
	// lastSign is the last sign of life, which has not changed since quietSince.
	lastSign   string
	quietSince time.Time
	// doing is what its controller was last seen to do.
	doing string
	// mayHaveGrown says that the manager has changed, or its controller has worked, so that it may have new members.
	mayHaveGrown bool
}

// stopError says why a manager cannot be taken to have stopped.
type stopError struct{ reason string }

func (e stopError) Error() string { return e.reason }

// stopQuestion reads a manager, and what is still to do to stop it.
type stopQuestion struct {
	ref      snapshot.Ref
	uid, job string

	live *snapshot.Object
	// patch is the next one. Only without one is the activity read.
	patch    snapshot.Patch
	activity manager.Activity
	err      error
}

func (q *stopQuestion) query(snap *snapshot.Snapshot, now time.Time) {
	q.live, q.err = readBody(snap, q.ref, q.uid)
	if q.live == nil {
		return
	}
	q.patch, q.err = tools.For(q.live).Stop(q.live, q.job)
	switch {
	case q.err != nil:
		q.err = fmt.Errorf("%w: %w", errChangedSincePlanning, q.err)
	case q.patch == nil:
		q.activity, q.err = tools.For(q.live).Activity(snap, q.live, now)
	}
}

// readBody returns nil if the object is gone, or another has its name.
func readBody(snap *snapshot.Snapshot, ref snapshot.Ref, uid string) (*snapshot.Object, error) {
	live, err := snap.Body(ref)
	if live == nil || live.UID != uid {
		return nil, err
	}
	return live, nil
}

func (s *State) newStopper(m *object, requester *item) *stopper {
	return &stopper{manager: m, requester: requester.phaseToken(), deadline: requester.turn.Add(s.timeoutOf(m.item))}
}

func (s *State) pollStop(st *stopper) {
	if !st.requester.isCurrent() {
		return
	}
	q := &stopQuestion{ref: st.manager.ref, uid: st.manager.uid(), job: s.record.GetUid()}
	read := &Read{}
	read.query(q.query)
	read.then(func(a Answer) {
		if st.requester.isCurrent() {
			s.onStopPolled(st, q, cmp.Or(a.Err, q.err))
		}
	})
	s.sendRead(read)
}

func (s *State) onStopPolled(st *stopper, q *stopQuestion, err error) {
	live := q.live
	if live != nil && (st.polls == 0 || q.patch != nil) && live.Version != st.requester.item.Version {
		st.mayHaveGrown = true
	}
	st.polls++
	switch {
	case live != nil && !live.Terminating() && keep.Check(s.rules.Ruling, live, st.manager.IgnoredMarkers).Keeps():
		st.onEnd(live, nil)
	case err != nil:
		st.onEnd(live, err)
	case live == nil && st.doing != "":
		reason := "it went while its controller was at work, and may have left members that the job does not know"
		st.onEnd(nil, stopError{reason + ": see teardown orphans"})
	case live == nil:
		st.onEnd(nil, nil)
	case q.patch != nil && st.patches >= immediateRetries && s.now.After(st.deadline):
		st.onEnd(live, st.timeoutError())
	case q.patch != nil:
		st.patches++
		s.send(&Patch{Object: live, Patch: q.patch}, func(a Answer) { s.onStopPatched(st, a.Err) })
	default:
		s.awaitIdle(st, live, q.activity)
	}
}

func (s *State) onStopPatched(st *stopper, err error) {
	switch {
	case !st.requester.isCurrent():
	case err == nil:
		s.pollStop(st)
	case kube.Classify(err) == kube.Conflict, kube.Classify(err) == kube.Missing:
		s.pollStopLater(st)
	default:
		st.onEnd(nil, err)
	}
}

func (s *State) awaitIdle(st *stopper, live *snapshot.Object, activity manager.Activity) {
	if sign := live.Version + " " + activity.Heartbeat; sign != st.lastSign {
		st.lastSign = sign
		st.quietSince = s.now
	}
	isSilent := activity.Silence > 0 && s.now.Sub(st.quietSince) >= activity.Silence
	if activity.Idle() || isSilent || manager.IgnoresOperations(s.spec) {
		st.onEnd(live, nil)
		return
	}
	if activity.Doing != "" && st.doing == "" {
		message := "waiting for the controller of " + st.manager.ref.String() +
			", which says: " + diagnose.Clip(activity.Doing)
		s.publish(v1.Event_NOTE, st.manager.item, message)
	}
	st.doing = activity.Doing
	st.mayHaveGrown = st.mayHaveGrown || activity.Doing != ""
	// A silence with nothing known to be under way ends soon by itself.
	isSettling := activity.Doing == "" && st.quietSince.Before(st.deadline)
	if s.now.After(st.deadline) && !isSettling {
		st.onEnd(live, st.timeoutError())
		return
	}
	s.pollStopLater(st)
}

func (s *State) pollStopLater(st *stopper) {
	s.after(manager.PollPause(st.polls), func() { s.pollStop(st) })
}

func (st *stopper) timeoutError() stopError {
	if st.doing == "" {
		return stopError{"something keeps changing it"}
	}
	return stopError{"its controller has not answered, and last said: " + diagnose.Clip(st.doing)}
}

// stopManager runs a STOP, and then counts the members again if they may differ from the plan's.
func (s *State) stopManager(p *preparation) {
	st := s.newStopper(p.subject, p.item)
	st.onEnd = func(live *snapshot.Object, err error) {
		if live != nil {
			p.IdleVersion = live.Version
			s.observe(live)
		}
		stuck, isStuck := errors.AsType[stopError](err)
		switch {
		case isStuck:
			s.finish(p.item, failed, stuck.reason)
			s.failUnstopped(p.subject, stuck)
		// The controller of a manager that has been asked early deletes whatever it has added.
		case err == nil && live != nil && st.mayHaveGrown && p.subject.manager != nil:
			s.countMembersAfterStop(p)
		default:
			s.endPreparation(p, err)
		}
	}
	s.pollStop(st)
}

func (s *State) countMembersAfterStop(p *preparation) {
	q := s.newReleaseQuestion(p.subject)
	read := &Read{}
	read.query(q.query)
	read.then(ifCurrent(p, func(p *preparation, a Answer) {
		difference := s.differenceFromPlan(q.release)
		if a.Err != nil || difference == "" {
			s.endPreparation(p, a.Err)
			return
		}
		s.finish(p.item, failed, difference)
		if p.subject.isOpen() {
			s.finish(p.subject.item, skipped, difference)
		}
	}))
	s.sendRead(read)
}

func (s *State) failUnstopped(m *object, err stopError) {
	if !m.remains() {
		return
	}
	again := "teardown retry " + snapshot.Quote(s.job.GetId())
	m.Resource.Blockers = []*v1.Blocker{{
		Type:    v1.Blocker_CONTROLLER_REPORTS,
		Summary: err.reason,
		NextSteps: []*v1.NextStep{
			{Description: "Once its controller has finished, retry", Command: again},
			{
				Description: "If its controller is not running, do not wait for it",
				Command:     again + " --allow OPERATION_IN_PROGRESS",
			},
		},
	}}
	s.finish(m.item, failed, "it could not be stopped: "+err.reason)
}
