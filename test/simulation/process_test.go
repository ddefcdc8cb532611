package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/store"
)

// process plays the driver, for a process that may crash between any two effects.
type process struct {
	state *executor.State
	// unanswered are the requests under way, and commit the change that is being stored.
	unanswered []executor.Request
	commit     *store.Change
	// timer counts the SetTimers, since only the last one fires.
	timer int
	// lastListed is the newest version that a list has shown.
	lastListed int
}

// storedJob is the store.
type storedJob struct {
	record      *storev1.Record
	graph       *storev1.Graph
	steps       []*storev1.Step
	isCancelled bool
}

func (w *world) job() *v1.Job { return w.stored.record.GetJob() }

func (w *world) acceptJob() {
	w.stored.record = &storev1.Record{Uid: fmt.Sprint(w.random.Uint64()), Sequence: 1, Job: &v1.Job{
		Id:       "job",
		State:    v1.Job_PLANNING,
		Counts:   &v1.Counts{},
		Cluster:  &v1.Cluster{Id: "model"},
		Deadline: timestamppb.New(w.now.Add(w.jobTimeout)),
	}}
}

func (w *world) startProcess(resumed bool) {
	stored := executor.Stored{Record: w.stored.record, Spec: w.request.GetSpec(), Graph: w.stored.graph}
	for _, step := range w.stored.steps {
		stored.Steps = append(stored.Steps, proto.CloneOf(step))
	}
	var err error
	w.state, err = executor.New(stored)
	switch {
	case err != nil:
		w.breaks("the job does not load: %v", err)
	case w.stored.isCancelled:
		w.feed(executor.Cancelled{})
	default:
		w.feed(executor.Started{Resumed: resumed})
	}
}

// endProcess loses the state. The commit under way may or may not be stored, and requests may still arrive.
func (w *world) endProcess() {
	if w.commit != nil && w.oneIn(2) {
		w.save(*w.commit)
	}
	w.state = nil
	w.unanswered = nil
	w.commit = nil
	w.watches = nil
	w.within(pick(w, 100*time.Millisecond, 8*time.Second), func() { w.startProcess(true) })
}

// feed gives the running process an event, and performs its effects.
func (w *world) feed(event executor.Event) {
	state := w.state
	if state == nil {
		return
	}
	for _, effect := range executor.Step(state, event, w.now) {
		if w.crashes > 0 && w.oneIn(15) {
			w.crashes--
			w.log("crash")
			w.endProcess()
		}
		if w.state != state {
			return
		}
		w.perform(effect)
	}
}

func (w *world) perform(effect executor.Effect) {
	state := w.state
	switch e := effect.(type) {
	case executor.Request:
		w.send(e)
	case executor.Commit:
		w.commit = &e.Change
		if e.Blocking {
			w.finishCommit()
			return
		}
		w.within(w.latency, func() {
			if w.commit == &e.Change {
				w.finishCommit()
			}
		})
	case executor.SetTimer:
		w.timer++
		timer := w.timer
		w.at(e.At, func() {
			if w.state == state && w.timer == timer {
				w.feed(executor.Tick{})
			}
		})
	case executor.StopRequests:
		w.stopRequests()
	case executor.Exit:
		w.endProcess()
	}
}

func (w *world) finishCommit() {
	change := w.commit
	w.commit = nil
	w.save(*change)
	w.feed(executor.Committed{})
}

func (w *world) save(change store.Change) {
	if err := change.Check("job", w.stored.record.GetSequence()); err != nil {
		w.breaks("promise 5: %v", err)
	}
	w.stored.record = proto.CloneOf(change.Record)
	if change.Graph != nil {
		w.stored.graph = change.Graph
	}
	for _, step := range change.Steps {
		index := int(step.GetResource().GetIndex())
		if index == len(w.stored.steps) {
			w.stored.steps = append(w.stored.steps, nil)
		}
		w.stored.steps[index] = proto.CloneOf(step)
		w.log("stored %s: %s %s", snapshot.RefOf(step.GetResource()), step.GetPhase(), step.GetResource().GetReason())
		w.checkStep(step)
	}
}

// stopRequests answers what is under way as cut short. A DELETE among that may yet arrive.
func (w *world) stopRequests() {
	state := w.state
	w.watches = nil
	for w.state == state && len(w.unanswered) > 0 {
		w.answer(w.unanswered[0], executor.Answer{Err: context.Canceled, Outcome: kube.Outcome{Sent: w.now}})
	}
	if w.state == state && w.commit != nil {
		w.finishCommit()
	}
	if w.state == state {
		w.feed(executor.RequestsStopped{})
	}
}

func (w *world) answer(request executor.Request, a executor.Answer) {
	if i := slices.Index(w.unanswered, request); i >= 0 {
		w.unanswered = slices.Delete(w.unanswered, i, i+1)
		w.feed(executor.Answered{Request: request, Answer: a})
	}
}

// send takes a request to the server and its answer back. Either may be lost.
func (w *world) send(request executor.Request) {
	w.unanswered = append(w.unanswered, request)
	answer := func(a executor.Answer) { w.answer(request, a) }
	isLost, isAnswerLost := w.oneIn(w.errorOdds), w.oneIn(w.errorOdds)
	switch r := request.(type) {
	case *executor.Watch:
		w.openWatch(r, answer)
		return
	case *executor.AwaitChange:
		return
	case *executor.Delete:
		w.checkIntent(r)
	case *executor.Detach, *executor.ForceFinalizers:
		// The client retries these by itself.
		isLost = false
		isAnswerLost = false
	}
	w.within(w.latency, func() {
		throttled := apierrors.NewTooManyRequests("slow down", 1)
		failure := pick[error](w, errNetwork, throttled, apierrors.NewInternalError(errNetwork))
		a := executor.Answer{Err: failure, Outcome: kube.Outcome{Sent: w.now}}
		if !isLost {
			a = w.serve(request)
		}
		if isAnswerLost {
			a = executor.Answer{Err: errNetwork, Outcome: kube.Outcome{Sent: w.now}}
		}
		w.within(w.latency, func() { answer(a) })
	})
}
