package postgres

import (
	"context"
	"iter"
	"math"

	"github.com/jackc/pgx/v5"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

const (
	jobsPage  = 64
	stepsPage = 1024
)

// Job implements store.Store. The result is never older than the call. Concurrent calls share
// a query, so any number of them costs at most two.
func (s *Store) Job(ctx context.Context, id string) (*storev1.Record, error) {
	if record := s.heldRecord(id); record != nil {
		return record, ctx.Err()
	}
	type reading struct {
		began  uint64
		record *storev1.Record
	}
	calledAt := s.readClock.Add(1)
	for ctx.Err() == nil {
		answer := s.reads.DoChan(id, func() (any, error) {
			began := s.readClock.Add(1)
			// Other calls share this read, so it must not end with the first caller's context.
			record, err := readColumn[storev1.Record](context.WithoutCancel(ctx), s, id, "record")
			return reading{began, record}, err
		})
		select {
		case result := <-answer:
			read := result.Val.(reading)
			if read.began > calledAt {
				return read.record, result.Err
			}
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// heldRecord returns the record of a job that nobody else can change, or nil.
func (s *Store) heldRecord(id string) *storev1.Record {
	s.mu.Lock()
	l := s.byJob[id]
	healthy := s.outage == nil && !s.closed
	s.mu.Unlock()
	if l == nil || !healthy {
		return nil
	}
	// Any replica may delete a finished job, so its cached record cannot be trusted.
	record := l.committed.Load()
	if l.Held() && !record.GetJob().GetDone() {
		return record
	}
	return nil
}

func readColumn[T any, M message[T]](ctx context.Context, s *Store, id, column string) (M, error) {
	var data []byte
	if err := s.queryJob(ctx, id, "SELECT "+column+" FROM teardown_jobs WHERE id = $1", nil, &data); err != nil {
		return nil, err
	}
	return decode[T, M](data)
}

// Request implements store.Store.
func (s *Store) Request(ctx context.Context, id string) (*storev1.Request, error) {
	return readColumn[storev1.Request](ctx, s, id, "request")
}

// Graph implements store.Store.
func (s *Store) Graph(ctx context.Context, id string) (*storev1.Graph, error) {
	return readColumn[storev1.Graph](ctx, s, id, "graph")
}

// Unfinished implements store.Store.
func (s *Store) Unfinished(ctx context.Context, caller *storev1.Caller) (count int, err error) {
	err = s.do(ctx, func(ctx context.Context) error {
		const sql = "SELECT count(*) FROM teardown_jobs WHERE owner = $1 AND ended IS NULL"
		return s.pool.QueryRow(ctx, sql, ownerKey(store.OwnerOf(caller))).Scan(&count)
	})
	return count, err
}

// Jobs implements store.Store.
func (s *Store) Jobs(ctx context.Context, after uint64) iter.Seq2[store.Listed, error] {
	return s.list(ctx, after, "true")
}

// Matching implements store.Store.
func (s *Store) Matching(ctx context.Context, filter store.Filter, after uint64) iter.Seq2[store.Listed, error] {
	const inState = " AND $4::integer IN (0, state)"
	if filter.Everyone {
		return s.list(ctx, after, "cluster = $3"+inState, filter.Cluster, int32(filter.State))
	}
	return s.list(ctx, after, "owner = $3"+inState, ownerKey(filter.Owner), int32(filter.State))
}

// list yields the jobs that meet an SQL condition, whose arguments are numbered from $3.
func (s *Store) list(ctx context.Context, after uint64, condition string, args ...any) iter.Seq2[store.Listed, error] {
	type row struct {
		Position int64
		Record   []byte
	}
	sql := "SELECT position, record FROM teardown_jobs WHERE position < $1 AND " + condition +
		" ORDER BY position DESC LIMIT $2"
	return func(yield func(store.Listed, error) bool) {
		below := int64(math.MaxInt64)
		if after != 0 {
			below = int64(min(after, math.MaxInt64))
		}
		for {
			page, err := query(ctx, s, pgx.RowToStructByPos[row], sql, append([]any{below, jobsPage}, args...)...)
			if err != nil {
				yield(store.Listed{}, err)
				return
			}
			for _, r := range page {
				record, err := decode[storev1.Record](r.Record)
				below = r.Position
				if !yield(store.Listed{Position: uint64(below), Record: record}, err) || err != nil {
					return
				}
			}
			if len(page) < jobsPage {
				return
			}
		}
	}
}

// Steps implements store.Store.
func (s *Store) Steps(ctx context.Context, id string, from int32) iter.Seq2[*storev1.Step, error] {
	return func(yield func(*storev1.Step, error) bool) {
		// Later pages match on the position too, in case the job is deleted and its ID is reused.
		var position int64
		next := int64(from)
		for {
			page, err := s.stepsFrom(ctx, id, &position, next)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, step := range page {
				next = int64(step.GetResource().GetIndex()) + 1
				if !yield(step, nil) {
					return
				}
			}
			if len(page) < stepsPage {
				return
			}
		}
	}
}

// stepsFrom selects a range of indexes, not a number of rows. PostgreSQL has no statistics
// on steps that were just stored, and would otherwise sort all of them for each page.
func (s *Store) stepsFrom(ctx context.Context, id string, position *int64, from int64) ([]*storev1.Step, error) {
	var rows [][]byte
	err := s.queryJob(ctx, id, `
		SELECT position, ARRAY(
			SELECT step FROM teardown_steps WHERE job = position `+
		`AND index >= $3::bigint AND index < $3::bigint + $4::bigint ORDER BY index)
		FROM teardown_jobs WHERE id = $1 AND $2::bigint IN (0, position)`,
		[]any{*position, max(from, 0), stepsPage}, position, &rows)
	if err != nil {
		return nil, err
	}
	return decodeAll[storev1.Step](rows)
}

// Events implements store.Store.
func (s *Store) Events(ctx context.Context, id string, after int64, limit int) ([]*v1.Event, error) {
	after = max(after, 0)
	last := after + min(int64(limit), math.MaxInt64-after)
	var rows [][]byte
	err := s.queryJob(ctx, id, `
		SELECT ARRAY(SELECT event FROM teardown_events WHERE job = position `+
		`AND sequence > $2 AND sequence <= $3 ORDER BY sequence)
		FROM teardown_jobs WHERE id = $1`, []any{after, last}, &rows)
	if err != nil {
		return nil, err
	}
	return decodeAll[v1.Event](rows)
}
