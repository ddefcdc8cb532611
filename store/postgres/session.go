package postgres

import (
	"context"
	"sync"
	"time"
)

const (
	renewEvery = time.Second
	// sessionTerm runs on the database's clock, from when a renewal arrives.
	sessionTerm = 6 * time.Second
	// heldFor runs on this replica's, from before the renewal was sent. The
	// difference is for requests on their way to a cluster.
	heldFor = 5 * time.Second
)

// session is this replica's row in teardown_replicas. Once it has lapsed it is
// never renewed, and all its leases are lost.
type session struct {
	id   string
	life context.Context
	end  context.CancelFunc

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
}

func newSession(id string, sent time.Time) *session {
	s := &session{id: id, until: sent.Add(heldFor)}
	s.life, s.end = context.WithCancel(context.Background())
	s.timer = time.AfterFunc(time.Until(s.until), s.end)
	return s
}

func (s *session) held() bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.check()
}

// check reads the clock itself, because after a pause the timer may not be the
// first to run. The wall clock covers a suspended machine, whose monotonic one stops.
func (s *session) check() bool {
	if now := time.Now(); !now.Before(s.until) || !now.Round(0).Before(s.until) {
		s.end()
	}
	return s.life.Err() == nil
}

// extend counts a renewal that was sent at this time, unless its answer is too late.
func (s *session) extend(sent time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.check() {
		return false
	}
	s.until = sent.Add(heldFor)
	s.timer.Reset(time.Until(s.until))
	return true
}
