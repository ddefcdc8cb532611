package postgres

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
)

const unclaimedCondition = `ended IS NULL AND NOT EXISTS (SELECT FROM teardown_replicas r WHERE r.id = holder)`

// claimSQL takes a job only if its holder is still the one that it found to be gone. Checking for
// liveness again under the lock would mistake a holder newer than the statement's snapshot for a dead one.
const claimSQL = `
	WITH seen AS MATERIALIZED (
		SELECT position, holder FROM teardown_jobs WHERE id = $1 AND ` + unclaimedCondition + `
	), locked AS (
		SELECT j.position FROM teardown_jobs j JOIN seen USING (position)
		WHERE j.ended IS NULL AND j.holder IS NOT DISTINCT FROM seen.holder
		FOR UPDATE OF j SKIP LOCKED
	)
	UPDATE teardown_jobs SET holder = $2, claim = $3 WHERE position = (SELECT position FROM locked)
	RETURNING position, record, cancelled`

// commitSQL stores nothing unless this lease still holds the job.
const commitSQL = `
	WITH job AS (
		UPDATE teardown_jobs SET record = $4, state = $5, ended = $6, graph = coalesce($7, graph)
		WHERE position = $1 AND holder = $2 AND claim = $3 AND EXISTS (SELECT FROM teardown_replicas WHERE id = $2)
		RETURNING position, id
	), steps AS (
		INSERT INTO teardown_steps SELECT position, s.* FROM job, unnest($8::integer[], $9::bytea[]) s
		ON CONFLICT (job, index) DO UPDATE SET step = excluded.step
	), events AS (
		INSERT INTO teardown_events SELECT position, $10::bigint + n, event ` +
	`FROM job, unnest($11::bytea[]) WITH ORDINALITY e(event, n)
	)
	SELECT pg_notify('` + changedChannel + `', id) FROM job`

// Unclaimed implements store.Store.
func (s *Store) Unclaimed(ctx context.Context) ([]string, error) {
	// Without OFFSET, the planner may walk every job in order to find a few.
	const sql = "SELECT id FROM (SELECT id, position FROM teardown_jobs WHERE " + unclaimedCondition +
		" OFFSET 0) free ORDER BY position"
	return query(ctx, s, pgx.RowTo[string], sql)
}

type lease struct {
	store    *Store
	session  *session
	id       string
	claim    int64
	position int64

	lifetime  context.Context
	markLost  context.CancelFunc
	cancelled chan struct{}
	cancel    func()
	// committed is the job's last committed record. It is nil while a commit is under way.
	committed atomic.Pointer[storev1.Record]

	// mu is held for a whole commit.
	mu       sync.Mutex
	released bool
}

// Claim implements store.Store.
func (s *Store) Claim(ctx context.Context, id string) (store.Lease, error) {
	session, err := s.activeSession(ctx)
	if err != nil {
		return nil, err
	}
	l := s.newLease(session, id)
	record, err := l.claimRow(ctx)
	if err != nil {
		// If the claim was stored after all, a renewal frees it.
		l.forget()
		return nil, err
	}
	l.committed.Store(record)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byJob[id] = l
	return l, nil
}

// newLease registers a claim before it is sent to the database, so that a renewal
// does not free it and a cancellation is not missed.
func (s *Store) newLease(session *session, id string) *lease {
	l := &lease{store: s, session: session, id: id, cancelled: make(chan struct{})}
	l.lifetime, l.markLost = context.WithCancel(session.lifetime)
	l.cancel = sync.OnceFunc(func() { close(l.cancelled) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastClaim++
	l.claim = s.lastClaim
	s.byClaim[s.lastClaim] = l
	return l
}

func (l *lease) claimRow(ctx context.Context) (*storev1.Record, error) {
	var data []byte
	var cancelled bool
	err := l.store.queryJob(ctx, l.id, claimSQL, []any{l.session.id, l.claim}, &l.position, &data, &cancelled)
	if errors.Is(err, store.ErrNotFound) {
		err = l.store.ifExists(ctx, l.id, jobError(l.id, store.ErrClaimed))
	}
	if err != nil {
		return nil, err
	}
	if cancelled {
		l.cancel()
	}
	return decode[storev1.Record](data)
}

func (l *lease) forget() {
	l.markLost()
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	delete(l.store.byClaim, l.claim)
	if l.store.byJob[l.id] == l {
		delete(l.store.byJob, l.id)
	}
}

// Commit implements store.Lease. A statement that gets no answer may still be stored later, so the
// lease is given up. The next claim then either comes after that statement or makes it store nothing.
func (l *lease) Commit(ctx context.Context, change store.Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, err := l.store.activeSession(ctx); err != nil {
		return err
	}
	last := l.committed.Load()
	if !l.Held() || last.GetJob().GetDone() {
		return jobError(l.id, store.ErrClaimed)
	}
	if change.Record == nil {
		change.Record = last
	}
	c, err := encodeChange(l.id, last.GetSequence(), change)
	if err != nil {
		return err
	}

	l.committed.Store(nil)
	var stored, rolledBack bool
	err = l.store.do(ctx, func(ctx context.Context) error {
		tag, err := l.store.pool.Exec(ctx, commitSQL, l.position, l.session.id, l.claim,
			c.record, c.state, c.ended, c.graph, c.indexes, c.steps, last.GetSequence(), c.events)
		stored = err == nil && tag.RowsAffected() == 1
		rolledBack = isRollback(err)
		return err
	})
	switch {
	case stored:
		l.committed.Store(change.Record)
	case rolledBack:
		l.committed.Store(last)
	default:
		l.markLost()
		return cmp.Or(err, jobError(l.id, store.ErrClaimed))
	}
	return err
}

// Cancelled implements store.Lease.
func (l *lease) Cancelled() <-chan struct{} { return l.cancelled }

// Held implements store.Lease.
func (l *lease) Held() bool { return l.session.held() && l.lifetime.Err() == nil }

// Lost implements store.Lease.
func (l *lease) Lost() <-chan struct{} { return l.lifetime.Done() }

// Release implements store.Lease.
func (l *lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return
	}
	l.released = true
	l.forget()
	if l.committed.Load().GetJob().GetDone() {
		return
	}
	const sql = "UPDATE teardown_jobs SET holder = NULL, claim = NULL WHERE position = $1 AND holder = $2 AND claim = $3"
	_, err := l.store.exec(l.session.lifetime, sql, l.position, l.session.id, l.claim)
	if err != nil {
		l.store.log.Debug("the job is freed by the next renewal, or when the session expires", "job", l.id, "error", err)
	}
}

// Cancel implements store.Store. The notification names the claim and not the job, because
// the job's ID may have been reused by the time that the holder receives it.
func (s *Store) Cancel(ctx context.Context, id string) error {
	err := s.queryJob(ctx, id, `
		UPDATE teardown_jobs SET cancelled = true WHERE id = $1 AND ended IS NULL
		RETURNING pg_notify('`+cancelledChannel+`', claim::text)`, nil, nil)
	if errors.Is(err, store.ErrNotFound) {
		return s.ifExists(ctx, id, nil)
	}
	return err
}

func (s *Store) cancelClaims(claims ...int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, claim := range claims {
		if l := s.byClaim[claim]; l != nil {
			l.cancel()
		}
	}
}
