package postgres

import (
	"context"
	"sync"
	"time"
)

const (
	renewEvery = time.Second
	// sessionTTL is measured on the database's clock, from when a renewal arrives.
	sessionTTL = 6 * time.Second
	// localSessionTTL is measured on this replica's clock, from before the renewal was sent. It is
	// shorter so that requests already sent to a cluster arrive before another replica takes over.
	localSessionTTL = 5 * time.Second
)

// session is this replica's row in teardown_replicas. Once it has expired it is
// never renewed, and all its leases are lost.
type session struct {
	id       string
	lifetime context.Context
	end      context.CancelFunc

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
}

func newSession(id string, sent time.Time) *session {
	s := &session{id: id, until: sent.Add(localSessionTTL)}
	s.lifetime, s.end = context.WithCancel(context.Background())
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

// check reads the clock itself, because after a pause the timer may not have fired yet.
// It also compares the wall clock, because the monotonic one stops while a machine is suspended.
func (s *session) check() bool {
	now := time.Now()
	if !now.Before(s.until) || !now.Round(0).Before(s.until) {
		s.end()
	}
	return s.lifetime.Err() == nil
}

// extend applies a renewal that was sent at the given time, unless the session has already expired.
func (s *session) extend(sent time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.check() {
		return false
	}
	s.until = sent.Add(localSessionTTL)
	s.timer.Reset(time.Until(s.until))
	return true
}
