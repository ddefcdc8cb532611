// Package postgres keeps jobs in PostgreSQL, for any number of replicas.
//
// Every write is one statement that commits by itself, so it takes one round
// trip, and a replica that is paused keeps no lock. A replica has a small pool
// for those, and one more connection that listens and renews its session.
//
//	renewal sent      Held turns false      the row expires
//	     ├────────────────────┼────────────────────┼─────▶ others may claim
//	     0             localSessionTTL         sessionTTL
//
// A session's jobs are claimed under their rows' locks, and each commit names
// its claim, so that nothing is stored for a holder that has been replaced.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"teardown.dev/teardown/store"
)

// statementTimeout is for one connection that hangs while the rest work. It
// leaves room for the largest plan.
const statementTimeout = 2 * time.Minute

var (
	errClosed         = errors.New("it has been closed")
	errSessionExpired = errors.New("this replica has lost touch with it")
)

// Store is a store.Store in a PostgreSQL database.
type Store struct {
	pool    *pgxpool.Pool
	log     *slog.Logger
	signals store.Signals

	// reads shares one query among concurrent calls for the same job. readClock is a
	// counter that tells each call whether the query began after the call did.
	reads     singleflight.Group
	readClock atomic.Uint64

	mu      sync.Mutex
	session *session
	// outage is why the last renewal failed, or nil.
	outage    error
	closed    bool
	lastClaim int64
	byClaim   map[int64]*lease
	byJob     map[string]*lease

	close func() error
}

var _ store.Store = (*Store)(nil)

// Open creates or upgrades the tables. A permanent error, such as a wrong password, fails it.
// An unreachable database does not: the store is then unavailable until the database is back.
func Open(ctx context.Context, url string, log *slog.Logger) (*Store, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	// Claims start at random, so that no two replicas use the same numbers.
	s := &Store{log: log, lastClaim: rand.Int64N(1 << 62), byClaim: map[int64]*lease{}, byJob: map[string]*lease{}}
	s.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, unavailable(err)
	}
	k := &keeper{store: s, config: config.ConnConfig.Copy()}
	err = k.renew(ctx)
	if isPermanent(err) {
		s.pool.Close()
		return nil, errors.Join(unavailable(err), k.endSession(ctx))
	}
	s.recordRenewal(err)

	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	var keeperDone sync.WaitGroup
	keeperDone.Go(func() { k.run(lifetime) })
	s.close = sync.OnceValue(func() error {
		s.mu.Lock()
		s.closed = true
		s.mu.Unlock()
		s.pool.Close()
		stop()
		keeperDone.Wait()
		s.signals.SendAll()
		if err := k.endSession(context.WithoutCancel(lifetime)); err != nil {
			log.Warn("this replica's jobs are free only once its session expires", "error", err)
		}
		return nil
	})
	return s, nil
}

// Close waits for the writes under way, and frees this replica's jobs at once.
func (s *Store) Close() error { return s.close() }

// Subscribe implements store.Store. An outage signals too, and so does its end.
func (s *Store) Subscribe(id string) (<-chan struct{}, func()) { return s.signals.Subscribe(id) }

// Ping reports whether the last renewal, which is a write, succeeded in time.
func (s *Store) Ping(ctx context.Context) error {
	if _, err := s.activeSession(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return unavailable(s.outage)
}

// activeSession returns the session. Without one, calls fail at once and do not queue.
func (s *Store) activeSession(ctx context.Context) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, unavailable(errClosed)
	case s.session.held():
		return s.session, ctx.Err()
	case s.outage != nil:
		return nil, unavailable(s.outage)
	default:
		return nil, unavailable(errSessionExpired)
	}
}

// do runs statements, and gives up on them when the session expires: a network
// that drops packets gives no error of its own.
func (s *Store) do(ctx context.Context, statements func(context.Context) error) error {
	session, err := s.activeSession(ctx)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	defer context.AfterFunc(session.lifetime, cancel)()
	err = statements(limited)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case session.lifetime.Err() != nil:
		return unavailable(errSessionExpired)
	default:
		return unavailable(err)
	}
}

// unavailable wraps only a cause's text. Otherwise a timeout here would look like the caller's own.
func unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: PostgreSQL: %s", store.ErrUnavailable, cause.Error())
}

func jobError(id string, err error) error { return fmt.Errorf("job %q: %w", id, err) }
