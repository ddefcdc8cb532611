package bolt

// Subscribe implements store.Store. Closing the store signals too.
func (s *Store) Subscribe(id string) (<-chan struct{}, func()) {
	changed := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscribers[id] == nil {
		s.subscribers[id] = map[chan struct{}]struct{}{}
	}
	s.subscribers[id][changed] = struct{}{}
	return changed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscribers[id], changed)
		if len(s.subscribers[id]) == 0 {
			delete(s.subscribers, id)
		}
	}
}

// signal wakes a job's subscribers. The caller holds s.mu.
func (s *Store) signal(id string) {
	for changed := range s.subscribers[id] {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}
