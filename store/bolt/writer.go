package bolt

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"go.etcd.io/bbolt"
)

// write is one caller's share of a transaction.
type write struct {
	// apply may run more than once, if a transaction is rolled back.
	apply func(*bbolt.Tx) error
	// publish updates memory once the write is durable. It holds Store.mu.
	publish func()
	result  chan error
}

// write commits durably. Once the writer goroutine has the write, this waits for the result
// even if the context ends, so that an error always means "not stored".
func (s *Store) write(ctx context.Context, apply func(*bbolt.Tx) error, publish func()) error {
	if err := s.checkOpen(ctx); err != nil {
		return err
	}
	w := &write{apply: apply, publish: publish, result: make(chan error, 1)}
	select {
	case s.writes <- w:
		return <-w.result
	case <-s.closing:
		return s.wrapError(errClosed)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) writeLoop() {
	defer close(s.stopped)
	for {
		select {
		case first := <-s.writes:
			s.commit(s.collectQueued(first))
		case <-s.closing:
			return
		}
	}
}

// collectQueued adds the writes that queued during the last commit. It never waits.
func (s *Store) collectQueued(first *write) []*write {
	group := []*write{first}
	for {
		select {
		case w := <-s.writes:
			group = append(group, w)
		default:
			return group
		}
	}
}

// commit stores a group in one transaction. If that fails it retries each half,
// so that one bad write does not fail the others.
func (s *Store) commit(group []*write) {
	err := s.update(group)
	if err != nil && len(group) > 1 {
		for half := range slices.Chunk(group, (len(group)+1)/2) {
			s.commit(half)
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !isJobError(err) {
		s.writeFailed = err != nil
	}
	for _, w := range group {
		if err == nil {
			w.publish()
		}
		w.result <- s.wrapError(err)
	}
}

// update runs one transaction. If its last sync fails, bbolt still shows it to readers.
// It may or may not be on the disk, so no later write is allowed to build on it.
func (s *Store) update(group []*write) error {
	if s.uncertainWrite != nil {
		return s.uncertainWrite
	}
	id := math.MaxInt
	err := recoverDamage(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			id = tx.ID()
			return applyAll(tx, group)
		})
	})
	if err == nil || isJobError(err) {
		return err
	}
	s.uncertainWrite = recoverDamage(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			if tx.ID() >= id {
				return fmt.Errorf("a write may not have reached the disk: %w; check the disk, and restart", err)
			}
			return nil
		})
	})
	return cmp.Or(s.uncertainWrite, err)
}

func applyAll(tx *bbolt.Tx, group []*write) error {
	if isEmpty(tx) {
		if err := createLayout(tx); err != nil {
			return err
		}
	}
	for _, w := range group {
		if err := w.apply(tx); err != nil {
			return err
		}
	}
	return nil
}
