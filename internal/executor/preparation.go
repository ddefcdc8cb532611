package executor

import (
	"errors"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// errChangedSincePlanning marks an error of teardown's own, which no retry mends.
var errChangedSincePlanning = errors.New("it has changed since planning")

// preparation is a change that comes before deletions, or tidies up after them. Its step's Task says which.
type preparation struct {
	*item
	subject *object
	// hooks are in the order that they run.
	hooks []*hook
	// isLifted is set on a stop whose manager turns out not to be stopped at the job's end.
	isLifted bool
}

func (*preparation) transitions() transitions { return preparationTransitions }

func (s *State) linkPreparation(p *preparation) {
	p.subject = s.objectAt[p.Subject]
	for _, index := range p.Hooks {
		p.hooks = append(p.hooks, s.items[index].self.(*hook))
	}
	switch {
	case p.Task == storev1.Step_BEGIN:
		p.subject.early = p
	// A manager whose DELETE is sent early has no member count. Of two stops, the one listed first runs last.
	case p.Task == storev1.Step_STOP && p.subject.early == nil && p.subject.manager == nil:
		p.subject.manager = &managerState{stop: p}
	}
}

// prepare begins a preparation that has passed its checks.
func (s *State) prepare(p *preparation) {
	s.report(p.item, working, "")
	switch {
	case p.Task == storev1.Step_BEGIN:
		s.deleteEarly(p)
	case s.isForKeptManager(p):
		s.waive(p)
	default:
		s.afterCommit(laterIfCurrent(p, s.work))
	}
}

func (s *State) work(p *preparation) {
	switch p.Task {
	case storev1.Step_STOP:
		s.stopManager(p)
	case storev1.Step_RELABEL:
		disown := func(live *snapshot.Object) (snapshot.Patch, error) { return tools.Disown(live), nil }
		s.send(&Edit{Ref: p.ref, UID: p.uid(), Change: disown}, ifCurrent(p, s.onSubjectEdited))
	case storev1.Step_DISCARD:
		request := &DeleteIf{Ref: snapshot.RefOf(p.GetDiscards()), UID: p.GetDiscards().GetUid(), Wanted: s.isNotKept()}
		s.send(request, ifCurrent(p, s.onDiscarded))
	default:
		s.beginHooks(p)
	}
}

// isNotKept returns a test that is safe to run in the driver.
func (s *State) isNotKept() func(*snapshot.Object) bool {
	rules := s.rules
	return func(live *snapshot.Object) bool { return !keep.Check(rules.Ruling, live, nil).Keeps() }
}

// isForKeptManager reports whether a preparation's manager has come to be kept since planning, and the release with it.
func (s *State) isForKeptManager(p *preparation) bool {
	if p.Task == storev1.Step_STOP || p.Task == storev1.Step_DISCARD {
		return p.subject.action() == v1.Resource_KEEP
	}
	parent := s.parentOf(p.subject.item)
	return parent != nil && parent.action() == v1.Resource_KEEP
}

func (s *State) waive(p *preparation) {
	for _, h := range p.hooks {
		if h.isOpen() {
			s.report(h.item, absent, "its release is kept, so it is not run")
		}
	}
	s.finish(p.item, waived, "")
}

func (s *State) onSubjectEdited(p *preparation, a Answer) {
	if errors.Is(a.Err, kube.ErrGone) {
		a.Err = nil
	}
	if a.Live != nil {
		s.observe(a.Live)
	}
	s.endPreparation(p, a.Err)
}

func (s *State) onDiscarded(p *preparation, a Answer) {
	if a.Err != nil && kube.Denies(a.Err) {
		// The release's own controller would have had the right. listLeftovers reports the object.
		s.finish(p.item, waived, "")
		return
	}
	s.endPreparation(p, a.Err)
}

// endPreparation takes the result of a preparation's work. What may pass is tried again, for as long as its timeout.
func (s *State) endPreparation(p *preparation, err error) {
	isTransient := (kube.Retryable(err) || kube.Classify(err) == kube.Conflict) && !errors.Is(err, errChangedSincePlanning)
	switch {
	case err == nil:
		s.publish(v1.Event_NOTE, p.subject.item, p.Resource.GetWhy())
		s.finish(p.item, done, "")
	case isTransient && s.now.Sub(p.turn) < s.timeoutOf(p.item):
		s.proceedAfter(retryPause, p.item)
	default:
		s.finish(p.item, failed, "")
		s.failBeforeTurn(p.subject, "could not "+p.Resource.GetWhy()+": "+err.Error(), err)
	}
}

// deleteEarly gives an object a turn before its own. That turn, and the preparation, end when its DELETE is accepted.
func (s *State) deleteEarly(p *preparation) {
	switch {
	case !p.subject.isOpen():
		s.endEarlyTurn(p.subject)
	case p.subject.isGoing():
		s.finish(p.item, done, "")
	default:
		s.beginTurn(p.subject.item)
	}
}

func (o *object) hasEarlyTurn() bool { return o.early != nil && o.early.isActive() }

// endEarlyTurn passes an object's outcome on to the preparation that asked it early.
func (s *State) endEarlyTurn(o *object) {
	switch {
	case o.early != nil && o.early.Phase == failed && o.hasSucceeded():
		// It has gone or been kept after all, so the job need not fail, and what follows may go on.
		s.finish(o.early.item, done, "")
	case !o.hasEarlyTurn():
	case o.hasSucceeded():
		s.finish(o.early.item, done, "")
	default:
		s.finish(o.early.item, failed, "")
	}
}
