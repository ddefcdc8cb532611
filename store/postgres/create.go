package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// insertJobSQL takes the arguments from insertJobArgs. If a concurrent insert has the same ID or
// request ID, it waits for that one and then returns no row.
const insertJobSQL = `
	INSERT INTO teardown_jobs (id, cluster, owner, request_key, state, ended, record, request, graph)
	VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
	ON CONFLICT DO NOTHING RETURNING position`

func insertJobArgs(record *storev1.Record, request *storev1.Request, c *encodedChange) ([]any, error) {
	id := record.GetJob().GetId()
	owner := store.OwnerOf(record.GetCaller())
	// Appending to an empty slice keeps an empty request from being NULL.
	encoded, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, request)
	if err != nil {
		return nil, jobError(id, err)
	}
	return []any{id, owner.Cluster, ownerKey(owner), requestKey(record), c.state, c.ended, c.record, encoded, c.graph}, nil
}

// Create implements store.Store. After ErrUnavailable the job may exist all the same.
func (s *Store) Create(
	ctx context.Context, record *storev1.Record, request *storev1.Request, first *v1.Event,
) (*storev1.Record, error) {
	id := record.GetJob().GetId()
	c, err := encodeChange(id, 0, store.Change{Record: record, Events: []*v1.Event{first}})
	if err != nil {
		return nil, err
	}
	args, err := insertJobArgs(record, request, c)
	if err != nil {
		return nil, err
	}
	const sql = "WITH job AS (" + insertJobSQL + ") INSERT INTO teardown_events SELECT position, 1, $10 FROM job"
	stored, err := s.exec(ctx, sql, append(args, c.events[0])...)
	if err != nil {
		return nil, err
	}
	if stored == 1 {
		return record, nil
	}
	earlier, err := s.Requested(ctx, record.GetCaller(), record.GetRequestId())
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("job ID %q: %w", id, store.ErrExists)
	} else if err != nil {
		return nil, err
	}
	return store.Repeat(earlier, record)
}

// Requested implements store.Store.
func (s *Store) Requested(ctx context.Context, caller *storev1.Caller, requestID string) (*storev1.Record, error) {
	const sql = "SELECT record FROM teardown_jobs WHERE request_key = $1"
	found, err := query(ctx, s, pgx.RowTo[[]byte], sql, store.RequestKey(caller, requestID))
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("request ID %q: %w", requestID, store.ErrNotFound)
	}
	return decode[storev1.Record](found[0])
}
