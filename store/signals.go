package store

import "sync"

// Signals holds a store's subscribers. The zero value is ready to use.
type Signals struct {
	mu    sync.Mutex
	byJob map[string]map[chan struct{}]struct{}
}

// Subscribe implements Store.Subscribe.
func (s *Signals) Subscribe(id string) (<-chan struct{}, func()) {
	changed := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byJob == nil {
		s.byJob = map[string]map[chan struct{}]struct{}{}
	}
	if s.byJob[id] == nil {
		s.byJob[id] = map[chan struct{}]struct{}{}
	}
	s.byJob[id][changed] = struct{}{}
	return changed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.byJob[id], changed)
		if len(s.byJob[id]) == 0 {
			delete(s.byJob, id)
		}
	}
}

// Send wakes a job's subscribers.
func (s *Signals) Send(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wake(s.byJob[id])
}

// SendAll wakes every subscriber.
func (s *Signals) SendAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, subscribers := range s.byJob {
		wake(subscribers)
	}
}

func wake(subscribers map[chan struct{}]struct{}) {
	for changed := range subscribers {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}
