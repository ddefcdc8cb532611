// Package store keeps jobs, their plans, results and events.
//
// Anyone may read a job, but only the holder of its Lease writes it. A Change
// commits whole or not at all, and subscribers hear of it only afterwards, so
// an event is never sent for a state that could still be lost.
package store

import (
	"context"
	"errors"
	"iter"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// The errors that callers act on. Stores wrap them with the job's ID.
var (
	ErrNotFound    = errors.New("no such job")
	ErrExists      = errors.New("already used")
	ErrNotDone     = errors.New("the job has not finished")
	ErrClaimed     = errors.New("the job is finished, or running elsewhere")
	ErrUnavailable = errors.New("the store is unavailable")
)

// Store keeps jobs durably. The messages that it returns may be shared,
// and must not be changed.
type Store interface {
	// Create stores a new job with its request and first event. If the same
	// caller has used the record's request ID with the same digest, it returns
	// that job's record and stores nothing. Any other reuse of the job's ID or
	// the request ID is ErrExists.
	Create(ctx context.Context, record *storev1.Record, request *storev1.Request, first *v1.Event) (*storev1.Record, error)

	// Job returns a job's record.
	Job(ctx context.Context, id string) (*storev1.Record, error)
	// Requested returns the record of the job that a caller made with a request ID.
	Requested(ctx context.Context, caller *storev1.Caller, requestID string) (*storev1.Record, error)
	// Jobs yields records, newest first, from just after a position. Zero starts
	// at the newest.
	Jobs(ctx context.Context, after uint64) iter.Seq2[Listed, error]
	// Matching is Jobs for those that pass a filter.
	Matching(ctx context.Context, filter Filter, after uint64) iter.Seq2[Listed, error]
	// Unfinished counts a caller's jobs that have not ended, whoever runs them.
	Unfinished(ctx context.Context, caller *storev1.Caller) (int, error)
	// Request returns what a job was asked to do.
	Request(ctx context.Context, id string) (*storev1.Request, error)
	// Graph returns a job's order, which is empty until it is planned.
	Graph(ctx context.Context, id string) (*storev1.Graph, error)
	// Steps yields a job's steps by index, starting at from. They are the caller's own copies.
	Steps(ctx context.Context, id string, from int32) iter.Seq2[*storev1.Step, error]
	// Events returns up to limit events that follow a sequence number.
	Events(ctx context.Context, id string, after int64, limit int) ([]*v1.Event, error)
	// Subscribe signals after each commit to a job, and when it is deleted.
	// Signals merge, so a slow subscriber delays nobody.
	Subscribe(id string) (changed <-chan struct{}, stop func())

	// Unclaimed returns the unfinished jobs that nobody holds, oldest first.
	Unclaimed(ctx context.Context) ([]string, error)
	// Claim takes the right to run an unfinished job, or returns ErrClaimed.
	Claim(ctx context.Context, id string) (Lease, error)
	// Cancel durably asks whoever holds a job, now or later, to stop it. It does
	// nothing to a finished job.
	Cancel(ctx context.Context, id string) error

	// Delete forgets a finished job, or returns ErrNotDone.
	Delete(ctx context.Context, id string) error
	// Expire forgets the jobs that ended before a time, and counts them.
	Expire(ctx context.Context, before time.Time) (int, error)
	// Ping reports whether the store can take writes.
	Ping(ctx context.Context) error
	// Close waits for the writes under way, and lets go of the data.
	Close() error
}

// Listed is a record with its position in Jobs.
type Listed struct {
	Position uint64
	Record   *storev1.Record
}

// Lease is the sole right to write one job.
type Lease interface {
	// Commit stores a change durably. The store may keep its record and events,
	// so the caller must not change those afterwards. After an error, either
	// nothing was stored or the lease is lost.
	Commit(ctx context.Context, change Change) error
	// Cancelled is closed once the job has been asked to stop.
	Cancelled() <-chan struct{}
	// Held reports, without I/O, that nobody else can have claimed the job yet.
	// It is checked before every change to the cluster. Once false, it stays false.
	Held() bool
	// Lost is closed when Held has turned false.
	Lost() <-chan struct{}
	// Release gives the job up, and so loses the lease.
	Release()
}
