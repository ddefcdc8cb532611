package executor

import (
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
)

// Event is something that has happened to a job.
type Event interface{ isEvent() }

// The events.
type (
	// Started begins a job. Resumed says that some process may have run it before.
	Started struct{ Resumed bool }
	// Answered brings the answer to a request. Every request gets exactly one.
	Answered struct {
		Request Request
		Answer
	}
	// Observed is one event of a watch.
	Observed struct{ kube.Change }
	// Committed says that the last Commit is stored. If it could not be, the state is given up.
	Committed struct{}
	// Tick says that the time of the last SetTimer has come.
	Tick struct{}
	// Cancelled says that somebody has asked the job to stop.
	Cancelled struct{}
	// ShuttingDown says that the process is ending. The job stores its progress, for the next one to carry on.
	ShuttingDown struct{}
	// Aborted fails a job that cannot be run.
	Aborted struct{ Message string }
	// RequestsStopped follows StopRequests, once all the requests and the commit have been answered.
	RequestsStopped struct{}
)

func (Started) isEvent()         {}
func (Answered) isEvent()        {}
func (Observed) isEvent()        {}
func (Committed) isEvent()       {}
func (Tick) isEvent()            {}
func (Cancelled) isEvent()       {}
func (ShuttingDown) isEvent()    {}
func (Aborted) isEvent()         {}
func (RequestsStopped) isEvent() {}

// Step takes in one event, and returns what must be done about it, in order.
func Step(s *State, event Event, now time.Time) []Effect {
	// No two events share a time, so that times tell their order.
	s.now = latest(now, s.now.Add(time.Nanosecond))
	switch e := event.(type) {
	case Started:
		s.start(e.Resumed)
	case Answered:
		e.Request.header().onAnswer(e.Answer)
	case Observed:
		s.onWatchEvent(e.Change)
	case Committed:
		s.onCommitted()
	case Tick:
		s.fireTimers()
	case Cancelled:
		s.stop(&ending{v1.Job_CANCELLED, "cancelled"})
	case ShuttingDown:
		s.stop(nil)
	case Aborted:
		s.stop(&ending{v1.Job_FAILED, e.Message})
	case RequestsStopped:
		s.beginClosing()
	}

	// The handlers above only queue this work, so that what one event has set off is done together.
	s.settle()
	if s.stage < stopping {
		s.startReads()
		s.setTimer()
		s.flush()
	}

	effects := s.effects
	s.effects = nil
	return effects
}

// emit adds an effect that has no answer.
func (s *State) emit(effect Effect) { s.effects = append(s.effects, effect) }

// send adds a request, and names what takes its answer. A job that is stopping sends nothing.
func (s *State) send(r Request, onAnswer func(Answer)) {
	if s.stage != stopping {
		r.header().onAnswer = onAnswer
		s.emit(r)
	}
}

// sendBy is send for a request that is given up at a deadline.
func (s *State) sendBy(deadline time.Time, r Request, onAnswer func(Answer)) {
	r.header().deadline = deadline
	s.send(r, onAnswer)
}
