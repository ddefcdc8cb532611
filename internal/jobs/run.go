package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/executor/driver"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/store"
)

// work runs a job to its end. When the store fails, nothing more is deleted, and the job starts
// again from what was stored. A job that was just accepted comes with its session.
func (r *Runner) work(id string, lease store.Lease, accepted *session) {
	var crash *driver.PanicError
	// Start the backoff at its fifth step, most of a second: a store needs longer to recover than a request.
	for failures := 5; ; failures++ {
		var err error
		if crash == nil {
			err = r.run(id, lease, accepted, nil)
			accepted = nil
		}
		if caught, panicked := errors.AsType[*driver.PanicError](err); panicked {
			crash = caught
			r.Log.Error("the job has met a bug, and fails", "job", id, "error", crash, "stack", string(crash.Stack))
		}
		if crash != nil {
			err = r.failAfterPanic(id, lease, crash)
		}
		switch {
		case err == nil || r.lifetime.Err() != nil:
			return
		case errors.Is(err, store.ErrClaimed) || !lease.Held():
			r.Log.Warn("the job is released, for any replica to carry on", "job", id, "error", err)
			return
		}
		r.Log.Error("the job is paused, because its progress cannot be stored", "job", id, "error", err)
		select {
		case <-time.After(kube.Delay(nil, failures)):
		case <-lease.Lost():
			return
		case <-r.lifetime.Done():
			return
		}
	}
}

// run loads a job and drives it. first is the first event for the executor.
// If it is nil, the event is Started or, for a cancelled job, Cancelled.
func (r *Runner) run(id string, lease store.Lease, accepted *session, first executor.Event) (err error) {
	ctx, span := otel.Tracer("teardown").Start(r.lifetime, "job")
	defer span.End()
	span.SetAttributes(attribute.String("teardown.job", id))
	defer driver.CatchPanic(func(caught error) { err = caught })

	c, stored, err := r.load(ctx, id, accepted)
	if err != nil || stored.Record.GetJob().GetDone() {
		return err
	}
	c.lease = lease
	state, err := executor.New(stored)
	if err != nil {
		return err
	}
	select {
	case <-lease.Cancelled():
		first = cmp.Or[executor.Event](first, executor.Cancelled{})
	default:
		first = cmp.Or[executor.Event](first, executor.Started{Resumed: accepted == nil})
	}
	return driver.Run(ctx, driver.Job{
		State:   state,
		Lease:   lease,
		Connect: c.connect,
		Audit:   r.Log.With("job", id, "audit", true, "user", stored.Record.GetJob().GetCreator()),
		OnCommit: func(change store.Change) {
			span.SetAttributes(attribute.Stringer("teardown.state", change.Record.GetJob().GetState()))
			r.onCommit(change)
		},
	}, first)
}

func (r *Runner) load(
	ctx context.Context, id string, accepted *session,
) (c *connector, stored executor.Stored, err error) {
	stored.Record, err = r.Store.Job(ctx, id)
	if err != nil {
		return nil, stored, err
	}
	c = &connector{runner: r, record: stored.Record, accepted: accepted}
	if accepted != nil {
		c.request = accepted.request
	} else {
		c.request, err = r.Store.Request(ctx, id)
	}
	stored.Spec = c.request.GetSpec()
	if err != nil || stored.Record.GetJob().GetState() != v1.Job_RUNNING {
		return c, stored, err
	}
	stored.Graph, err = r.Store.Graph(ctx, id)
	if err == nil {
		stored.Steps, err = r.steps(ctx, id)
	}
	c.recordPlan(stored.Graph, stored.Steps)
	return c, stored, err
}

func (r *Runner) onCommit(change store.Change) {
	job := change.Record.GetJob()
	if r.OnEvent != nil {
		for _, event := range change.Events {
			r.OnEvent(job.GetId(), event)
		}
	}
	if job.GetDone() {
		r.Log.Info("job finished",
			"job", job.GetId(), "audit", true, "user", job.GetCreator(), "state", job.GetState().String(),
			"targets", job.GetDescription(), "cluster", job.GetCluster().GetId(),
			"deleted", job.GetCounts().GetDeleted(), "message", job.GetMessage())
	}
}

// failAfterPanic ends a job from what was stored, since any replica that ran it would meet the same bug.
func (r *Runner) failAfterPanic(id string, lease store.Lease, crash error) error {
	message := crash.Error() + "; please report it, with teardown's log"
	err := r.run(id, lease, nil, executor.Aborted{Message: message})
	if !errors.As(err, new(*driver.PanicError)) {
		return err
	}

	// Its steps cannot even be loaded, so they stay as they are.
	record, err := r.Store.Job(r.lifetime, id)
	if err != nil {
		return fmt.Errorf("failing the job: %w", err)
	}
	record = proto.CloneOf(record)
	record.Sequence++
	record.Caller = &storev1.Caller{User: record.GetCaller().GetUser(), Cluster: record.GetCaller().GetCluster()}
	job := record.GetJob()
	job.State = v1.Job_FAILED
	job.Done = true
	job.Message = message
	job.EndTime = timestamppb.Now()
	event := &v1.Event{
		Sequence: record.GetSequence(),
		Time:     job.GetEndTime(),
		Type:     v1.Event_JOB,
		Job:      job,
		Counts:   job.GetCounts(),
	}
	change := store.Change{Record: record, Events: []*v1.Event{event}}
	if err := lease.Commit(r.lifetime, change); err != nil {
		return err
	}
	r.onCommit(change)
	return nil
}
