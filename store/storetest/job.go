package storetest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// Epoch is when every sample job was created.
var Epoch = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// Record returns the record of a new sample job.
func Record(id string) *storev1.Record {
	return &storev1.Record{
		Job:      &v1.Job{Id: id, State: v1.Job_PLANNING, CreateTime: timestamppb.New(Epoch)},
		Caller:   &storev1.Caller{User: "alice"},
		Sequence: 1,
		Uid:      "uid-" + id,
	}
}

// Request returns the request of a sample job.
func Request(id string) *storev1.Request {
	return &storev1.Request{Spec: &v1.Spec{Namespace: "for-" + id}}
}

// Graph returns the order of a sample job.
func Graph() *storev1.Graph {
	return &storev1.Graph{Order: []*v1.Order{{Rule: "an owner first", First: []int32{0}, Then: []int32{1}}}}
}

// Step returns a step of a sample job.
func Step(index int, state v1.Resource_State) *storev1.Step {
	return &storev1.Step{Resource: &v1.Resource{
		ApiVersion: "v1", Kind: "ConfigMap", Namespace: "shop", Name: fmt.Sprintf("settings-%d", index),
		Index: int32(index), State: state,
	}}
}

// Event returns an event of a sample job.
func Event(sequence int64) *v1.Event {
	return &v1.Event{Sequence: sequence, Type: v1.Event_NOTE, Message: fmt.Sprintf("event %d", sequence)}
}

// Create stores a sample job with this record.
func Create(t testing.TB, s store.Store, record *storev1.Record) (*storev1.Record, error) {
	return s.Create(t.Context(), record, Request(record.GetJob().GetId()), Event(1))
}

// Job is a sample job that a test has claimed.
type Job struct {
	store.Lease
	// Record is the last that was committed.
	Record *storev1.Record
	t      testing.TB
}

// Start creates a sample job, and claims it.
func Start(t testing.TB, s store.Store, record *storev1.Record) *Job {
	t.Helper()
	_, err := Create(t, s, record)
	require.NoError(t, err)
	lease, err := s.Claim(t.Context(), record.GetJob().GetId())
	require.NoError(t, err)
	t.Cleanup(lease.Release)
	return &Job{Lease: lease, Record: record, t: t}
}

// Next returns a change with the job's next events, without committing it.
func (j *Job) Next(events int) store.Change {
	change := store.Change{Record: proto.CloneOf(j.Record)}
	change.Record.Job.State = v1.Job_RUNNING
	for range events {
		change.Record.Sequence++
		change.Events = append(change.Events, Event(change.Record.GetSequence()))
	}
	return change
}

// Apply commits a change that must succeed.
func (j *Job) Apply(change store.Change) {
	j.t.Helper()
	require.NoError(j.t, j.Commit(j.t.Context(), change))
	j.Record = change.Record
}

// Plan commits a graph and pending steps, with one event.
func (j *Job) Plan(steps int) {
	j.t.Helper()
	change := j.Next(1)
	change.Graph = Graph()
	for i := range steps {
		change.Steps = append(change.Steps, Step(i, v1.Resource_PENDING))
	}
	j.Apply(change)
}

// End finishes the job with one event, and releases it.
func (j *Job) End(at time.Time) {
	j.t.Helper()
	change := j.Next(1)
	change.Record.Job.State = v1.Job_SUCCEEDED
	change.Record.Job.Done = true
	change.Record.Job.EndTime = timestamppb.New(at)
	j.Apply(change)
	j.Release()
}
