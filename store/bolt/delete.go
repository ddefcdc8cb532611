package bolt

import (
	"bytes"
	"context"
	"errors"
	"time"

	"go.etcd.io/bbolt"

	"teardown.dev/teardown/store"
)

// expireBatch limits how long one expiry transaction delays the writes of running jobs.
const expireBatch = 32

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, id string) error {
	return s.write(ctx, func(tx *bbolt.Tx) error { return remove(tx, id) }, func() { s.forget(id) })
}

// Expire implements store.Store. The file does not shrink, but later jobs reuse
// the pages.
func (s *Store) Expire(ctx context.Context, before time.Time) (int, error) {
	total := 0
	for {
		// A read comes first, to save a commit when nothing has expired.
		var ids []string
		err := s.view(ctx, func(tx *bbolt.Tx) error {
			ids = endedBefore(tx, before)
			return nil
		})
		if err != nil || len(ids) == 0 {
			return total, err
		}
		err = s.write(ctx, func(tx *bbolt.Tx) error {
			ids = endedBefore(tx, before)
			for _, id := range ids {
				if err := remove(tx, id); err != nil {
					return err
				}
			}
			return nil
		}, func() { s.forget(ids...) })
		if err != nil {
			return total, err
		}
		total += len(ids)
	}
}

func endedBefore(tx *bbolt.Tx, before time.Time) []string {
	if before.Unix() < 0 {
		return nil
	}
	var ids []string
	end := encodeKey(uint64(before.UnixNano()))
	cursor := tx.Bucket(endedBucket).Cursor()
	for key, id := cursor.First(); key != nil; key, id = cursor.Next() {
		if bytes.Compare(key, end) >= 0 || len(ids) >= expireBatch {
			break
		}
		ids = append(ids, string(id))
	}
	return ids
}

func remove(tx *bbolt.Tx, id string) error {
	key := bytes.Clone(tx.Bucket(idsBucket).Get([]byte(id)))
	if key == nil {
		return jobError(id, store.ErrNotFound)
	}
	record, err := readRecord(tx, decodeKey(key))
	if err != nil {
		return err
	}
	if !record.GetJob().GetDone() {
		return jobError(id, store.ErrNotDone)
	}
	return errors.Join(
		tx.Bucket(idsBucket).Delete([]byte(id)),
		tx.Bucket(requestIDsBucket).Delete(requestIDKey(record)),
		tx.Bucket(recordsBucket).Delete(key),
		tx.Bucket(endedBucket).Delete(endedKey(decodeKey(key), record)),
		tx.Bucket(jobsBucket).DeleteBucket(key),
	)
}

// forget drops deleted jobs from memory. The caller holds s.mu.
func (s *Store) forget(ids ...string) {
	s.deletions++
	for _, id := range ids {
		s.recent.Remove(id)
		s.signals.Send(id)
	}
}
