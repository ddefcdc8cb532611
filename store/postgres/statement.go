package postgres

import (
	"context"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"teardown.dev/teardown/store"
)

// exec returns how many rows a statement changed or selected.
func (s *Store) exec(ctx context.Context, sql string, args ...any) (rows int64, err error) {
	err = s.do(ctx, func(ctx context.Context) error {
		tag, err := s.pool.Exec(ctx, sql, args...)
		rows = tag.RowsAffected()
		return err
	})
	return rows, err
}

// query reads all its rows, so that a slow caller holds no connection.
func query[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) (all []T, err error) {
	err = s.do(ctx, func(ctx context.Context) error {
		rows, err := s.pool.Query(ctx, sql, args...)
		if err == nil {
			all, err = pgx.CollectRows(rows, scan)
		}
		return err
	})
	return all, err
}

// queryJob runs a statement whose first argument is a job's ID. No row is ErrNotFound.
func (s *Store) queryJob(ctx context.Context, id, sql string, more []any, into ...any) error {
	// PostgreSQL rejects such text with an error, which would be reported as an outage.
	missing := !utf8.ValidString(id) || strings.ContainsRune(id, 0)
	err := s.do(ctx, func(ctx context.Context) error {
		if missing {
			return nil
		}
		err := s.pool.QueryRow(ctx, sql, append([]any{id}, more...)...).Scan(into...)
		missing = errors.Is(err, pgx.ErrNoRows)
		if missing {
			return nil
		}
		return err
	})
	if err == nil && missing {
		return jobError(id, store.ErrNotFound)
	}
	return err
}

// ifExists is for a statement that matched no row. It returns then if the job exists, and ErrNotFound if not.
func (s *Store) ifExists(ctx context.Context, id string, then error) error {
	if _, err := s.position(ctx, id); err != nil {
		return err
	}
	return then
}

func (s *Store) position(ctx context.Context, id string) (position int64, err error) {
	err = s.queryJob(ctx, id, "SELECT position FROM teardown_jobs WHERE id = $1", nil, &position)
	return position, err
}
