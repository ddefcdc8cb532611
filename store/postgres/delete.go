package postgres

import (
	"context"
	"errors"
	"time"

	"teardown.dev/teardown/store"
)

// expireBatch keeps each statement short.
const expireBatch = 32

// deleteJobsSQL builds a statement that deletes the jobs that meet a condition, and returns a row for each.
func deleteJobsSQL(condition string) string {
	return `
		WITH job AS (
			DELETE FROM teardown_jobs WHERE ` + condition + ` RETURNING position, id
		), steps AS (
			DELETE FROM teardown_steps WHERE job = ANY (ARRAY(SELECT position FROM job))
		), events AS (
			DELETE FROM teardown_events WHERE job = ANY (ARRAY(SELECT position FROM job))
		)
		SELECT pg_notify('` + changedChannel + `', id) FROM job`
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, id string) error {
	err := s.queryJob(ctx, id, deleteJobsSQL("id = $1 AND ended IS NOT NULL"), nil, nil)
	if errors.Is(err, store.ErrNotFound) {
		return s.ifExists(ctx, id, jobError(id, store.ErrNotDone))
	}
	return err
}

// Expire implements store.Store. Replicas that expire at once share the work.
func (s *Store) Expire(ctx context.Context, before time.Time) (total int, err error) {
	sql := deleteJobsSQL("position = ANY (ARRAY(SELECT position FROM teardown_jobs WHERE ended < $1 " +
		"ORDER BY ended LIMIT $2 FOR UPDATE SKIP LOCKED))")
	for {
		count, err := s.exec(ctx, sql, before, expireBatch)
		total += int(count)
		if err != nil || count < expireBatch {
			return total, err
		}
	}
}
