package executor

import (
	"errors"
	"time"

	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// adoptionTime is how long a controller gets to adopt again what was detached from it. Nothing shows
// that its patch is on its way. One that has landed by then is one that the garbage collector knows of.
const adoptionTime = time.Second

// task is something that an object does in the phase PREPARING. It calls next with its error, or nil.
type task func(o *object, next func(error))

// tasksBeforeDelete returns what must come just before an object's DELETE. Most objects have nothing.
func (s *State) tasksBeforeDelete(o *object) []task {
	var tasks []task
	if detachments := s.detachmentsBefore(o); len(detachments) > 0 {
		detach := func(_ *object, next func(error)) {
			s.send(&Detach{Detachments: detachments}, func(a Answer) { next(a.Err) })
		}
		wait := func(_ *object, next func(error)) { s.after(adoptionTime, func() { next(nil) }) }
		tasks = append(tasks, detach, wait)
	}
	// A controller that has the manager queued would prune in spite of the stop.
	if len(o.PruningFinalizers) > 0 && o.manager != nil && tools.TraitsOf(o.ref.Kind).StopHaltsFinalizing {
		tasks = append(tasks, s.removePruningFinalizersFirst)
	}
	if o.ref.Kind == snapshot.Namespace && (o.Last || o.scope.version == "") {
		tasks = append(tasks, s.watchOwnNamespace)
	}
	return tasks
}

// runTasks runs tasks one after another, and then puts the object back in its lane.
func (s *State) runTasks(o *object, tasks []task) {
	if len(tasks) == 0 {
		s.enter(o.item, queued)
		l := s.laneOf(o.ref.Kind)
		l.stored = append(l.stored, o.phaseToken())
		return
	}
	t := o.phaseToken()
	tasks[0](o, func(err error) {
		switch {
		case !t.isCurrent():
		case err == nil, errors.Is(err, kube.ErrGone):
			s.runTasks(o, tasks[1:])
		default:
			s.onTaskFailed(o, err)
		}
	})
}

func (s *State) onTaskFailed(o *object, err error) {
	o.deletion.prepared = false
	switch {
	case errors.Is(err, errChangedSinceCount):
		o.manager.countedVersion = ""
		s.enter(o.item, queued)
		s.proceed(o.item)
	case kube.Retryable(err):
		s.retryLater(o, err)
	default:
		s.giveUp(o, err)
	}
}

// watchOwnNamespace opens a watch that outlives the caller's rights in the Namespace.
// If it fails, the job polls.
func (s *State) watchOwnNamespace(o *object, next func(error)) {
	s.send(&WatchNamespace{Name: o.ref.Name}, func(Answer) { next(nil) })
}
