package executor

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// MaxAttempts is how often in a row a job is taken up again by a process that then dies before
	// the job gets going. Such a job may be the cause, for example if its plan uses up the memory.
	MaxAttempts = 20

	// A Job's size must not grow with its plan, so it holds only the first of its findings.
	maxWarnings       = 20
	maxWarningObjects = 10
	maxRefusals       = 100
)

func (s *State) start(resumed bool) {
	remaining := s.job.GetDeadline().AsTime().Sub(s.now)
	switch {
	case remaining <= 0:
		// A stored identity is not used past its job's deadline.
		s.runOutOfTime()
	case resumed && s.record.GetAttempts() >= MaxAttempts:
		message := fmt.Sprintf("teardown died %d times in a row while it took the job up: see its log", MaxAttempts)
		s.stop(&ending{v1.Job_FAILED, message})
	case resumed:
		s.record.Attempts++
		s.afterCommit(func() { s.connect(0) })
	default:
		s.connect(0)
	}
	s.after(remaining, s.runOutOfTime)
}

// connect waits out a cluster that is away.
func (s *State) connect(failures int) {
	s.send(&Connect{MakePlan: s.job.GetState() == v1.Job_PLANNING}, func(a Answer) {
		if a.Err == nil {
			s.catalog = a.Catalog
		}
		final, isFinal := errors.AsType[StartError](a.Err)
		switch {
		case s.stage != connecting:
		case isFinal:
			s.stop(&ending{v1.Job_FAILED, final.Message})
		case a.Err != nil:
			s.reportOutage(a.Err)
			s.after(s.backoff(nil, failures+3), func() { s.connect(failures + 1) })
		case a.Plan != nil:
			s.outage = nil
			s.adoptPlan(a.Plan, a.Snapshot)
		default:
			s.outage = nil
			s.job.Message = "running"
			s.stage = catchingUp
			s.catchUp()
		}
	})
}

func (s *State) reportOutage(err error) {
	if s.outage == nil {
		// This attempt has come as far as the cluster lets it.
		s.record.Attempts = 0
		s.job.Message = "waiting, because " + err.Error()
		s.publishJob()
	}
	s.outage = err
}

// adoptPlan makes a new plan the job's own, unless it is refused. The next commit stores it.
func (s *State) adoptPlan(p *plan.Plan, planned *snapshot.Snapshot) {
	warnings := p.Findings.Warnings()
	for _, warning := range warnings {
		warning.Objects = firstOf(warning.GetObjects(), maxWarningObjects)
	}
	s.job.Warnings = firstOf(warnings, maxWarnings)
	s.job.Uninspected = p.Uninspected
	refusals := p.Findings.Refusals()
	if len(refusals) > 0 {
		s.refuse(refusals)
		return
	}

	s.load(p.Graph, p.Steps)
	s.journal.hasPlan = true
	for i, it := range s.items {
		s.save(it)
		if s.objectAt[i] != nil && p.Objects[i] != nil {
			s.objectAt[i].terminating = p.Objects[i].Terminating()
		}
	}
	s.noteLists(planned, planned.Began)
	s.job.State = v1.Job_RUNNING
	s.job.StartTime = timestamppb.New(s.now)
	s.job.Message = "running"
	s.publishJob()
	s.run()
}

func (s *State) refuse(refusals []*v1.Refusal) {
	s.job.Refusals = firstOf(refusals, maxRefusals)
	message := "nothing was changed: " + refusals[0].GetMessage()
	if len(refusals) > 1 {
		message += ", and " + snapshot.Count(len(refusals)-1, "more refusal")
	}
	s.stop(&ending{v1.Job_REFUSED, message})
}

func firstOf[T any](all []T, most int) []T { return all[:min(len(all), most)] }

// catchUp reads what a resumed job has missed.
func (s *State) catchUp() {
	// Nobody knows what happened while the job was not running.
	s.verification.changes++
	read := s.reads.checks.upcoming()
	for _, o := range s.objects {
		if o.scope == nil || !o.remains() {
			continue
		}
		read.scopes[o.scope.Scope] = true
		if len(o.brought) > 0 {
			read.ifUnlisted = append(read.ifUnlisted, o.ref)
		}
	}
	read.then(func(a Answer) {
		switch {
		case s.stage != catchingUp:
		case a.Err != nil:
			s.after(retryPause, s.catchUp)
		default:
			s.run()
		}
	})
}

// run gives a turn to everything that nothing holds back. After a restart it also works out again what has passed.
func (s *State) run() {
	s.stage = running
	if s.record.GetAttempts() > 0 {
		s.record.Attempts = 0
		s.commitWithin(commitEvery)
	}
	for _, o := range s.objects {
		if o.scope != nil && o.remains() && (len(o.Owners) > 0 || len(o.brought) > 0) {
			s.watchForMarkers(o)
		}
	}
	for _, scope := range s.scopes.all {
		s.startWatch(scope)
	}

	// Owners come first, since theirs are the longest chains.
	for _, o := range s.objects {
		if len(o.dependents) > 0 {
			s.advance(o.item)
		}
	}
	for _, it := range s.items {
		s.advance(it)
	}

	for _, o := range s.objects {
		switch {
		case o.action() == v1.Resource_KEEP:
			s.detachKept(o)
		case !o.isOpen() && o.remains() && o.deletion.sent:
			s.watchUntilGone(o.scope)
		}
	}
}
