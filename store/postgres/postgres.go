// Package postgres keeps jobs in PostgreSQL, for any number of replicas.
//
// Every write is one statement that commits by itself, so it takes one round
// trip, and a replica that is paused keeps no lock. A replica has a small pool
// for those, and one more connection that listens and renews its session.
//
//	renewal sent      Held turns false      the row expires
//	     ├────────────────────┼────────────────────┼─────▶ others may claim
//	     0                 heldFor            sessionTerm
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
	errClosed = errors.New("it has been closed")
	errLapsed = errors.New("this replica has lost touch with it")
)

// Store is a store.Store in a PostgreSQL database.
type Store struct {
	pool    *pgxpool.Pool
	log     *slog.Logger
	signals store.Signals

	// reads shares one query among those who ask for a job together, and ticks
	// tells them whether it began after they asked.
	reads singleflight.Group
	ticks atomic.Uint64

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

// Open creates or upgrades the tables. A database that refuses is an error. One
// that is away is not: the store is unavailable until it is back.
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
	if isRefusal(err) {
		s.pool.Close()
		return nil, errors.Join(unavailable(err), k.leave(ctx))
	}
	s.note(err)

	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	var keeping sync.WaitGroup
	keeping.Go(func() { k.run(life) })
	s.close = sync.OnceValue(func() error {
		s.mu.Lock()
		s.closed = true
		s.mu.Unlock()
		s.pool.Close()
		stop()
		keeping.Wait()
		s.signals.SendAll()
		if err := k.leave(context.WithoutCancel(life)); err != nil {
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
	if _, err := s.current(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return unavailable(s.outage)
}

// current returns the session. Without one, calls fail at once and do not queue.
func (s *Store) current(ctx context.Context) (*session, error) {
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
		return nil, unavailable(errLapsed)
	}
}

// do runs statements, and gives up on them when the session lapses: a network
// that drops packets gives no error of its own.
func (s *Store) do(ctx context.Context, statements func(context.Context) error) error {
	session, err := s.current(ctx)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	defer context.AfterFunc(session.life, cancel)()
	switch err := statements(limited); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case session.life.Err() != nil:
		return unavailable(errLapsed)
	default:
		return unavailable(err)
	}
}

// unavailable keeps only a cause's text, or a timeout here would pass for the caller's own.
func unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: PostgreSQL: %s", store.ErrUnavailable, cause.Error())
}

func jobError(id string, err error) error { return fmt.Errorf("job %q: %w", id, err) }
