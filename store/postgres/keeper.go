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
	// The payload is a job's ID on changedChannel, and a claim number on cancelledChannel.
	changedChannel   = "teardown_changed"
	cancelledChannel = "teardown_cancelled"

	reconnectEvery    = 250 * time.Millisecond
	disconnectTimeout = 2 * time.Second
)

// keeperSettings have the server drop a paused replica, which would otherwise
// keep its backlog of notifications, or the migrator's lock.
const keeperSettings = settings + `;
	SET idle_session_timeout = '6s';
	SET idle_in_transaction_session_timeout = '6s';
	LISTEN ` + changedChannel + `;
	LISTEN ` + cancelledChannel

// renewSQL extends a session, and repairs the effects of lost messages: it frees the claims
// that this replica made but does not hold, and returns those that are cancelled.
// The lock on a replica's row keeps a renewal from racing with its expiry.
const renewSQL = `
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

// keeper renews a store's session, and receives its notifications. It has a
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
		if err == nil && ctx.Err() == nil {
			renewCtx := ctx
			if k.conn != nil {
				// Cancelling a renewal would close the connection, which is needed to end the session.
				renewCtx = context.WithoutCancel(ctx)
			}
			err = k.renew(renewCtx)
		}
		if ctx.Err() != nil {
			return
		}
		k.store.recordRenewal(err)
		if err != nil {
			k.disconnect(ctx)
		}
	}
}

// listen receives notifications until it is time to renew.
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
		err := k.conn.PgConn().WaitForNotification(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (k *keeper) onNotification(_ *pgconn.PgConn, n *pgconn.Notification) {
	if n.Channel == changedChannel {
		k.store.signals.Send(n.Payload)
		return
	}
	if claim, err := strconv.ParseInt(n.Payload, 10, 64); err == nil {
		k.store.cancelClaims(claim)
	}
}

func (k *keeper) connect(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	k.config.OnNotification = k.onNotification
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
		ctx, cancel := context.WithTimeout(ctx, disconnectTimeout)
		defer cancel()
		// The socket is closed even if Close fails.
		_ = k.conn.Close(ctx)
		k.conn = nil
	}
}

// renew extends the session, or starts another if it has expired.
func (k *keeper) renew(ctx context.Context) error {
	if k.conn == nil {
		if err := k.connect(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, localSessionTTL)
	defer cancel()
	s := k.store
	s.mu.Lock()
	session := s.session
	last := s.lastClaim
	claims := slices.Collect(maps.Keys(s.byClaim))
	s.mu.Unlock()

	if session.held() {
		var cancelled []int64
		sent := time.Now()
		err := k.conn.QueryRow(ctx, renewSQL, session.id, sessionTTL, last, claims).Scan(&cancelled)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		if err == nil && session.extend(sent) {
			s.cancelClaims(cancelled...)
			return nil
		}
		session.end()
	}
	return k.startSession(ctx)
}

func (k *keeper) startSession(ctx context.Context) error {
	id := rand.Text()
	sent := time.Now()
	_, err := k.conn.Exec(ctx, `
		WITH expired AS (
			DELETE FROM teardown_replicas WHERE id IN (SELECT id FROM teardown_replicas `+
		`WHERE expires < now() FOR UPDATE SKIP LOCKED))
		INSERT INTO teardown_replicas VALUES ($1, clock_timestamp() + $2)`, id, sessionTTL)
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

// endSession ends the session, here first and then in the database.
func (k *keeper) endSession(ctx context.Context) (err error) {
	defer k.disconnect(ctx)
	session := k.store.session
	if session == nil {
		return nil
	}
	session.end()
	if k.conn != nil {
		ctx, cancel := context.WithTimeout(ctx, disconnectTimeout)
		defer cancel()
		_, err = k.conn.Exec(ctx, "DELETE FROM teardown_replicas WHERE id = $1", session.id)
	}
	return err
}

// recordRenewal records the result of a renewal, and reacts when an outage begins or ends.
func (s *Store) recordRenewal(outage error) {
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
		// The pool's connections are most likely broken too.
		s.pool.Reset()
	}
	// Nobody has been listening, so any job may have changed.
	s.signals.SendAll()
}
