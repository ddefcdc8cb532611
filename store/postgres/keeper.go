package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// The payloads are a job's ID, and a claim.
	changedChannel   = "teardown_changed"
	cancelledChannel = "teardown_cancelled"

	reconnectEvery = 250 * time.Millisecond
	leaveTimeout   = 2 * time.Second
)

// keeperSettings have the server drop a paused replica, which would otherwise
// keep its backlog of notifications, or the migrator's lock.
const keeperSettings = settings + `;
	SET idle_session_timeout = '6s';
	SET idle_in_transaction_session_timeout = '6s';
	LISTEN ` + changedChannel + `;
	LISTEN ` + cancelledChannel

// renewal also puts right what a lost message left: it frees the claims that
// this replica has made but does not hold, and names those that are cancelled.
// The lock on a replica's row decides between its renewal and its expiry.
const renewal = `
	WITH renewed AS (
		UPDATE teardown_replicas SET expires = clock_timestamp() + $2 WHERE id = $1 RETURNING id
	), expired AS (
		DELETE FROM teardown_replicas WHERE id IN (
			SELECT id FROM teardown_replicas WHERE expires < now() AND id <> $1 FOR UPDATE SKIP LOCKED)
	), freed AS (
		UPDATE teardown_jobs SET holder = NULL, claim = NULL WHERE position = ANY (ARRAY(
			SELECT position FROM teardown_jobs
			WHERE ended IS NULL AND holder = $1 AND claim <= $3 AND claim NOT IN (SELECT unnest($4::bigint[]))
			FOR UPDATE SKIP LOCKED))
	)
	SELECT ARRAY(SELECT claim FROM teardown_jobs WHERE ended IS NULL AND holder = $1 AND cancelled) FROM renewed`

// keeper keeps a store's session alive, and hears its notifications. It has a
// connection to itself, so that a busy pool cannot cost the replica its jobs,
// and each renewal proves that it still listens.
type keeper struct {
	store  *Store
	config *pgx.ConnConfig
	conn   *pgx.Conn
}

func (k *keeper) run(ctx context.Context) {
	for {
		err := k.listen(ctx)
		switch {
		case err != nil, ctx.Err() != nil:
		case k.conn == nil:
			err = k.renew(ctx)
		default:
			// A renewal that is cut short would leave no connection to sign off with.
			err = k.renew(context.WithoutCancel(ctx))
		}
		if ctx.Err() != nil {
			return
		}
		k.store.note(err)
		if err != nil {
			k.disconnect(ctx)
		}
	}
}

// listen returns when it is time to renew.
func (k *keeper) listen(ctx context.Context) error {
	if k.conn == nil {
		select {
		case <-time.After(reconnectEvery):
		case <-ctx.Done():
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	for {
		if err := k.conn.PgConn().WaitForNotification(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (k *keeper) hear(_ *pgconn.PgConn, n *pgconn.Notification) {
	if n.Channel == changedChannel {
		k.store.signals.Send(n.Payload)
	} else if claim, err := strconv.ParseInt(n.Payload, 10, 64); err == nil {
		k.store.cancelClaims(claim)
	}
}

func (k *keeper) connect(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	k.config.OnNotification = k.hear
	k.conn, err = pgx.ConnectConfig(ctx, k.config)
	if err != nil {
		return err
	}
	err = k.configure(ctx)
	if err == nil {
		err = upgrade(ctx, k.conn)
	}
	if err == nil {
		// The migrator resets every setting.
		err = k.configure(ctx)
	}
	if err != nil {
		k.disconnect(ctx)
	}
	return err
}

func (k *keeper) configure(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err := k.conn.Exec(ctx, keeperSettings)
	return err
}

func (k *keeper) disconnect(ctx context.Context) {
	if k.conn != nil {
		ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
		defer cancel()
		// The socket is closed even if the goodbye cannot be sent.
		_ = k.conn.Close(ctx)
		k.conn = nil
	}
}

// renew extends the session, or starts another if it has lapsed.
func (k *keeper) renew(ctx context.Context) error {
	if k.conn == nil {
		if err := k.connect(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, heldFor)
	defer cancel()
	s := k.store
	s.mu.Lock()
	session, last, claims := s.session, s.lastClaim, slices.Collect(maps.Keys(s.byClaim))
	s.mu.Unlock()

	if session.held() {
		var cancelled []int64
		sent := time.Now()
		err := k.conn.QueryRow(ctx, renewal, session.id, sessionTerm, last, claims).Scan(&cancelled)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		if err == nil && session.extend(sent) {
			s.cancelClaims(cancelled...)
			return nil
		}
		session.end()
	}
	return k.join(ctx)
}

func (k *keeper) join(ctx context.Context) error {
	id, sent := rand.Text(), time.Now()
	_, err := k.conn.Exec(ctx, `
		WITH expired AS (
			DELETE FROM teardown_replicas WHERE id IN (SELECT id FROM teardown_replicas WHERE expires < now() FOR UPDATE SKIP LOCKED))
		INSERT INTO teardown_replicas VALUES ($1, clock_timestamp() + $2)`, id, sessionTerm)
	if err != nil {
		return err
	}
	s := k.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session != nil {
		s.log.Warn("this replica was out of touch with PostgreSQL for too long, and has given up its jobs")
	}
	s.session = newSession(id, sent)
	return nil
}

// leave ends the session, here first and then in the database.
func (k *keeper) leave(ctx context.Context) (err error) {
	defer k.disconnect(ctx)
	session := k.store.session
	if session == nil {
		return nil
	}
	session.end()
	if k.conn != nil {
		ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
		defer cancel()
		_, err = k.conn.Exec(ctx, "DELETE FROM teardown_replicas WHERE id = $1", session.id)
	}
	return err
}

// note records how a renewal went.
func (s *Store) note(outage error) {
	s.mu.Lock()
	before := s.outage
	s.outage = outage
	s.mu.Unlock()
	switch {
	case outage == nil && before == nil:
		return
	case outage == nil:
		s.log.Info("PostgreSQL is back")
		// Connections made meanwhile may be to a server that is now a standby.
		s.pool.Reset()
	case before == nil:
		s.log.Error("PostgreSQL is away", "error", outage)
		// The pool's connections have most likely gone the same way.
		s.pool.Reset()
	}
	// Nobody has been listening, so any job may have changed.
	s.signals.SendAll()
}
