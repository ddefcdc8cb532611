package bolt

import (
	"context"
	"iter"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// Iterators read a page in a transaction and yield outside it: an open
// transaction pins freed pages, and blocks a writer that must grow the map.
const (
	jobsPage  = 64
	stepsPage = 512
)

// view runs fn in a read transaction, unless nothing was ever written.
func (s *Store) view(ctx context.Context, fn func(*bbolt.Tx) error) error {
	if err := s.checkOpen(ctx); err != nil {
		return err
	}
	return s.wrapError(recoverDamage(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			if isEmpty(tx) {
				return nil
			}
			return fn(tx)
		})
	}))
}

// find returns a job's position and its last durable record.
func (s *Store) find(ctx context.Context, id string) (store.Listed, error) {
	if err := s.checkOpen(ctx); err != nil {
		return store.Listed{}, err
	}
	s.mu.RLock()
	found, ok := s.findInMemory(id)
	newest := s.newest
	deletions := s.deletions
	s.mu.RUnlock()
	if ok {
		return found, nil
	}

	err := s.view(ctx, func(tx *bbolt.Tx) (err error) {
		if key := tx.Bucket(idsBucket).Get([]byte(id)); key != nil && decodeKey(key) <= newest {
			found.Position = decodeKey(key)
			found.Record, err = readRecord(tx, found.Position)
		}
		return err
	})
	if err != nil {
		return store.Listed{}, err
	}
	if found.Record == nil {
		return store.Listed{}, jobError(id, store.ErrNotFound)
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.deletions == deletions {
		s.recent.Add(id, found)
	}
	return found, nil
}

// findInMemory looks for a job in memory. The caller holds s.mu.
func (s *Store) findInMemory(id string) (store.Listed, bool) {
	if j := s.unfinished[id]; j != nil {
		return store.Listed{Position: j.position, Record: j.record}, true
	}
	cached, _ := s.recent.Get(id)
	found, ok := cached.(store.Listed)
	return found, ok
}

// Job implements store.Store.
func (s *Store) Job(ctx context.Context, id string) (*storev1.Record, error) {
	found, err := s.find(ctx, id)
	return found.Record, err
}

// Jobs implements store.Store.
func (s *Store) Jobs(ctx context.Context, after uint64) iter.Seq2[store.Listed, error] {
	return func(yield func(store.Listed, error) bool) {
		s.mu.RLock()
		below := s.newest + 1
		s.mu.RUnlock()
		if after != 0 {
			below = min(below, after)
		}
		for {
			page, err := s.jobsBelow(ctx, below)
			if err != nil {
				yield(store.Listed{}, err)
				return
			}
			for _, listed := range page {
				if !yield(listed, nil) {
					return
				}
				below = listed.Position
			}
			if len(page) < jobsPage {
				return
			}
		}
	}
}

// Matching implements store.Store, by reading every record.
func (s *Store) Matching(ctx context.Context, filter store.Filter, after uint64) iter.Seq2[store.Listed, error] {
	return func(yield func(store.Listed, error) bool) {
		for listed, err := range s.Jobs(ctx, after) {
			wanted := err != nil || filter.Matches(listed.Record)
			if wanted && !yield(listed, err) {
				return
			}
		}
	}
}

func (s *Store) jobsBelow(ctx context.Context, below uint64) ([]store.Listed, error) {
	var page []store.Listed
	err := s.view(ctx, func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(recordsBucket).Cursor()
		step := cursor.Prev
		if key, _ := cursor.Seek(encodeKey(below)); key == nil {
			step = cursor.Last
		}
		for key, data := step(); key != nil && len(page) < jobsPage; key, data = cursor.Prev() {
			record := &storev1.Record{}
			if err := decode(data, record); err != nil {
				return err
			}
			page = append(page, store.Listed{Position: decodeKey(key), Record: record})
		}
		return nil
	})
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i, listed := range page {
		if j := s.unfinished[listed.Record.GetJob().GetId()]; j != nil && j.position == listed.Position {
			page[i].Record = j.record
		}
	}
	return page, err
}

// viewPart runs fn on one of a job's buckets.
func (s *Store) viewPart(ctx context.Context, found store.Listed, name []byte, fn func(*bbolt.Bucket) error) error {
	return s.view(ctx, func(tx *bbolt.Tx) error {
		parts := tx.Bucket(jobsBucket).Bucket(encodeKey(found.Position))
		if parts == nil {
			return jobError(found.Record.GetJob().GetId(), store.ErrNotFound)
		}
		return fn(parts.Bucket(name))
	})
}

func (s *Store) readSingleEntry(ctx context.Context, id string, name []byte, message proto.Message) error {
	found, err := s.find(ctx, id)
	if err != nil {
		return err
	}
	return s.viewPart(ctx, found, name, func(bucket *bbolt.Bucket) error {
		return decode(bucket.Get(singleEntryKey), message)
	})
}

// Request implements store.Store.
func (s *Store) Request(ctx context.Context, id string) (*storev1.Request, error) {
	request := &storev1.Request{}
	if err := s.readSingleEntry(ctx, id, requestBucket, request); err != nil {
		return nil, err
	}
	return request, nil
}

// Graph implements store.Store.
func (s *Store) Graph(ctx context.Context, id string) (*storev1.Graph, error) {
	graph := &storev1.Graph{}
	if err := s.readSingleEntry(ctx, id, graphBucket, graph); err != nil {
		return nil, err
	}
	return graph, nil
}

// Steps implements store.Store.
func (s *Store) Steps(ctx context.Context, id string, from int32) iter.Seq2[*storev1.Step, error] {
	return func(yield func(*storev1.Step, error) bool) {
		found, err := s.find(ctx, id)
		if err != nil {
			yield(nil, err)
			return
		}
		next := uint64(max(from, 0))
		for {
			page, err := readRange[storev1.Step](ctx, s, found, stepsBucket, next, stepsPage)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, step := range page {
				next = stepIndex(step) + 1
				if !yield(step, nil) {
					return
				}
			}
			if len(page) < stepsPage {
				return
			}
		}
	}
}

// Events implements store.Store.
func (s *Store) Events(ctx context.Context, id string, after int64, limit int) ([]*v1.Event, error) {
	found, err := s.find(ctx, id)
	if err != nil {
		return nil, err
	}
	after = max(after, 0)
	count := min(int64(limit), found.Record.GetSequence()-after)
	if count <= 0 {
		return nil, nil
	}
	return readRange[v1.Event](ctx, s, found, eventsBucket, uint64(after)+1, int(count))
}

// readRange decodes up to limit messages from one of a job's buckets.
func readRange[T any, M interface {
	*T
	proto.Message
}](ctx context.Context, s *Store, found store.Listed, name []byte, from uint64, limit int) ([]M, error) {
	var messages []M
	err := s.viewPart(ctx, found, name, func(bucket *bbolt.Bucket) error {
		cursor := bucket.Cursor()
		for key, data := cursor.Seek(encodeKey(from)); key != nil && len(messages) < limit; key, data = cursor.Next() {
			message := M(new(T))
			if err := decode(data, message); err != nil {
				return err
			}
			messages = append(messages, message)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return messages, nil
}
