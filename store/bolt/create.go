package bolt

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// Create implements store.Store.
func (s *Store) Create(
	ctx context.Context, record *storev1.Record, request *storev1.Request, first *v1.Event,
) (*storev1.Record, error) {
	id := record.GetJob().GetId()
	change, err := encodeChange(id, 0, store.Change{Record: record, Events: []*v1.Event{first}})
	if err != nil {
		return nil, jobError(id, err)
	}
	change.request, err = encode(onlyKey, request)
	if err != nil {
		return nil, jobError(id, err)
	}

	var earlier *storev1.Record
	var position uint64
	err = s.write(ctx, func(tx *bbolt.Tx) (err error) {
		earlier, err = findRepeat(tx, record)
		if earlier != nil || err != nil {
			return err
		}
		position, err = insert(tx, record)
		if err != nil {
			return err
		}
		return change.apply(tx, position)
	}, func() {
		if earlier == nil {
			s.newest = position
			j := newJob(position, record)
			s.unfinished[id] = j
			s.publishRecord(j, record)
		}
	})
	switch {
	case err != nil:
		return nil, err
	case earlier != nil:
		return earlier, nil
	default:
		return record, nil
	}
}

// findRepeat returns the job that the same request has made before, if any.
func findRepeat(tx *bbolt.Tx, record *storev1.Record) (*storev1.Record, error) {
	if record.GetRequestId() == "" {
		return nil, nil
	}
	position := tx.Bucket(requestIDsBucket).Get(requestIDKey(record))
	if position == nil {
		return nil, nil
	}
	earlier, err := readRecord(tx, decodeKey(position))
	if err != nil {
		return nil, err
	}
	return store.Repeat(earlier, record)
}

// Requested implements store.Store.
func (s *Store) Requested(ctx context.Context, caller *storev1.Caller, requestID string) (*storev1.Record, error) {
	var indexed *storev1.Record
	err := s.view(ctx, func(tx *bbolt.Tx) (err error) {
		if position := tx.Bucket(requestIDsBucket).Get(store.RequestKey(caller, requestID)); position != nil {
			indexed, err = readRecord(tx, decodeKey(position))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// bbolt shows a commit before it is durable, so confirm the job through Job, which knows what is.
	record, err := s.Job(ctx, indexed.GetJob().GetId())
	replaced := err == nil && record.GetUid() != indexed.GetUid()
	if errors.Is(err, store.ErrNotFound) || replaced {
		return nil, fmt.Errorf("request ID %q: %w", requestID, store.ErrNotFound)
	}
	return record, err
}

// insert gives a job its position, its index entries and its empty buckets.
func insert(tx *bbolt.Tx, record *storev1.Record) (uint64, error) {
	id := record.GetJob().GetId()
	if tx.Bucket(idsBucket).Get([]byte(id)) != nil {
		return 0, fmt.Errorf("job ID %q: %w", id, store.ErrExists)
	}
	position, err := tx.Bucket(recordsBucket).NextSequence()
	if err != nil {
		return 0, err
	}
	key := encodeKey(position)
	if err := tx.Bucket(idsBucket).Put([]byte(id), key); err != nil {
		return 0, err
	}
	if record.GetRequestId() != "" {
		if err := tx.Bucket(requestIDsBucket).Put(requestIDKey(record), key); err != nil {
			return 0, err
		}
	}
	parts, err := tx.Bucket(jobsBucket).CreateBucket(key)
	if err != nil {
		return 0, err
	}
	for _, name := range partBuckets {
		if _, err := parts.CreateBucket(name); err != nil {
			return 0, err
		}
	}
	return position, tx.Bucket(unfinishedBucket).Put(key, []byte(runningMark))
}
