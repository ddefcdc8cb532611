package engine

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// commitEvery is how long a result may wait for others to commit with, when
// nothing waits for it. A lost result costs only a read after a restart.
const commitEvery = 50 * time.Millisecond

// journal collects a job's changes, and commits them in groups, one group at a time.
type journal struct {
	lease    store.Lease
	sequence int64

	changed []*item
	events  []*v1.Event
	// waiting run once all of the above is stored.
	waiting []func()
	newPlan bool

	committing, due, timed bool
	failure                error
}

func (r *run) touch(it *item) {
	if !it.dirty {
		it.dirty, r.changed = true, append(r.changed, it)
	}
}

func (r *run) emit(sort v1.Event_Type, it *item, message string) {
	r.sequence++
	event := &v1.Event{Sequence: r.sequence, Time: timestamppb.Now(), Type: sort, Message: message, Counts: proto.CloneOf(r.job.GetCounts())}
	if it != nil {
		event.Resource = proto.CloneOf(it.Resource)
	}
	r.events = append(r.events, event)
}

// announce emits the job's own state.
func (r *run) announce() {
	r.emit(v1.Event_JOB, nil, "")
	r.events[len(r.events)-1].Job, r.due = r.status(), true
}

// status returns the job as callers see it.
func (r *run) status() *v1.Job {
	r.refreshProblems()
	return proto.CloneOf(r.job)
}

// durably runs a function on the loop once every change so far is stored.
func (r *run) durably(do func()) { r.waiting = append(r.waiting, do) }

// flush starts a commit, if one is wanted and none is under way.
func (r *run) flush() {
	switch {
	case r.committing || len(r.changed)+len(r.events)+len(r.waiting) == 0:
	case len(r.waiting) > 0 || r.due:
		r.commitAside()
	case !r.timed:
		r.timed = true
		r.later(commitEvery, func() { r.timed, r.due = false, true })
	}
}

func (r *run) commitAside() {
	waiting, first := r.waiting, r.newPlan
	// Nothing happens before the plan is stored, so the loop can wait for that
	// commit, which saves a copy of every step.
	change := r.takeChange(!first)
	r.waiting, r.committing = nil, true
	done := func(err error) {
		if r.committing, r.failure = false, err; err != nil {
			return
		}
		for _, do := range waiting {
			do()
		}
	}
	if first {
		err := r.commit(r.tasks, change)
		r.spawn(func(context.Context) func() { return func() { done(err) } })
		return
	}
	r.spawn(func(ctx context.Context) func() {
		err := r.commit(ctx, change)
		return func() { done(err) }
	})
}

func (r *run) takeChange(copies bool) store.Change {
	record := &storev1.Record{
		Job: r.status(), Caller: r.record.GetCaller(), Sequence: r.sequence,
		RequestId: r.record.GetRequestId(), RequestDigest: r.record.GetRequestDigest(), Uid: r.record.GetUid(),
	}
	if r.job.GetDone() {
		record.Caller = &storev1.Caller{User: record.GetCaller().GetUser(), Cluster: record.GetCaller().GetCluster()}
	}
	change := store.Change{Record: record, Events: r.events, Steps: make([]*storev1.Step, len(r.changed))}
	if r.newPlan {
		change.Graph = r.graph
	}
	slices.SortFunc(r.changed, func(a, b *item) int { return int(a.Resource.GetIndex() - b.Resource.GetIndex()) })
	for i, it := range r.changed {
		if it.dirty, change.Steps[i] = false, it.Step; copies {
			change.Steps[i] = proto.CloneOf(it.Step)
		}
	}
	r.changed, r.events, r.newPlan, r.due = nil, nil, false, false
	return change
}

// commit is never interrupted, so that whether a change was stored is always known.
func (r *run) commit(ctx context.Context, change store.Change) error {
	if err := r.lease.Commit(context.WithoutCancel(ctx), change); err != nil {
		return err
	}
	if r.engine.OnEvent != nil {
		for _, event := range change.Events {
			r.engine.OnEvent(change.Record.GetJob().GetId(), event)
		}
	}
	return nil
}
