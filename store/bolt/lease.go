package bolt

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"go.etcd.io/bbolt"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
)

// job is an unfinished job as it stands on the disk. Store.mu guards record
// and claimed.
type job struct {
	position  uint64
	record    *storev1.Record
	claimed   bool
	cancelled chan struct{}
	cancel    func()
}

func newJob(position uint64, record *storev1.Record) *job {
	j := &job{position: position, record: record, cancelled: make(chan struct{})}
	j.cancel = sync.OnceFunc(func() { close(j.cancelled) })
	return j
}

// publishRecord shows a committed record to readers. The caller holds s.mu.
func (s *Store) publishRecord(j *job, record *storev1.Record) {
	id := record.GetJob().GetId()
	j.record = record
	if record.GetJob().GetDone() {
		delete(s.unfinished, id)
		s.recent.Add(id, store.Listed{Position: j.position, Record: record})
	}
	s.signals.Send(id)
}

// Unclaimed implements store.Store.
func (s *Store) Unclaimed(ctx context.Context) ([]string, error) {
	if err := s.checkOpen(ctx); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	isClaimed := func(id string) bool { return s.unfinished[id].claimed }
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(s.unfinished)), isClaimed)
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(s.unfinished[a].position, s.unfinished[b].position) })
	return ids, nil
}

// Unfinished implements store.Store.
func (s *Store) Unfinished(ctx context.Context, caller *storev1.Caller) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	count := 0
	for _, j := range s.unfinished {
		if store.OwnerOf(j.record.GetCaller()) == store.OwnerOf(caller) {
			count++
		}
	}
	return count, s.checkOpen(ctx)
}

// Claim implements store.Store. The file's lock keeps other processes out, so
// a lease need only live in memory.
func (s *Store) Claim(ctx context.Context, id string) (store.Lease, error) {
	if _, err := s.find(ctx, id); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.unfinished[id]
	if j == nil || j.claimed {
		return nil, jobError(id, store.ErrClaimed)
	}
	j.claimed = true
	return &lease{store: s, id: id, job: j, released: make(chan struct{})}, nil
}

// Cancel implements store.Store.
func (s *Store) Cancel(ctx context.Context, id string) error {
	found, err := s.find(ctx, id)
	if err != nil || found.Record.GetJob().GetDone() {
		return err
	}
	return s.write(ctx, func(tx *bbolt.Tx) error {
		unfinished := tx.Bucket(unfinishedBucket)
		key := encodeKey(found.Position)
		if unfinished.Get(key) == nil {
			return nil
		}
		return unfinished.Put(key, []byte(cancelledMark))
	}, func() {
		if j := s.unfinished[id]; j != nil && j.position == found.Position {
			j.cancel()
		}
	})
}

type lease struct {
	store *Store
	id    string
	job   *job

	// mu is held for a whole commit, so that the next commit, and the next
	// holder, start from its result.
	mu       sync.Mutex
	released chan struct{}
}

// Commit implements store.Lease.
func (l *lease) Commit(ctx context.Context, change store.Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.Held() || l.job.record.GetJob().GetDone() {
		return jobError(l.id, store.ErrClaimed)
	}
	if change.Record == nil {
		change.Record = l.job.record
	}
	encoded, err := encodeChange(l.id, l.job.record.GetSequence(), change)
	if err != nil {
		return jobError(l.id, err)
	}
	return l.store.write(ctx,
		func(tx *bbolt.Tx) error { return encoded.apply(tx, l.job.position) },
		func() { l.store.publishRecord(l.job, encoded.record) })
}

// Cancelled implements store.Lease.
func (l *lease) Cancelled() <-chan struct{} { return l.job.cancelled }

// Release implements store.Lease.
func (l *lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.Held() {
		return
	}
	close(l.released)
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	l.job.claimed = false
}

// Held is true until Release: the file's lock keeps every other process out.
func (l *lease) Held() bool {
	select {
	case <-l.released:
		return false
	default:
		return true
	}
}

// Lost implements store.Lease.
func (l *lease) Lost() <-chan struct{} { return l.released }
