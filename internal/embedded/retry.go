package embedded

import (
	"context"
	"iter"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
)

// retryStore is a new job's store, through which the job that it retries can be read.
// That job's store is opened for each read, so it is not locked while the retry runs.
type retryStore struct {
	store.Store
	home      *Home
	retriedID string
}

func readRetryStore[T any](
	ctx context.Context, s retryStore, id string, read func(store.Store, context.Context, string) (T, error),
) (value T, err error) {
	if id != s.retriedID {
		return read(s.Store, ctx, id)
	}
	err = s.home.withStore(ctx, id, func(db *bolt.Store) error {
		value, err = read(db, ctx, id)
		return err
	})
	return value, err
}

func (s retryStore) Job(ctx context.Context, id string) (*storev1.Record, error) {
	return readRetryStore(ctx, s, id, store.Store.Job)
}

func (s retryStore) Request(ctx context.Context, id string) (*storev1.Request, error) {
	return readRetryStore(ctx, s, id, store.Store.Request)
}

func (s retryStore) Graph(ctx context.Context, id string) (*storev1.Graph, error) {
	return readRetryStore(ctx, s, id, store.Store.Graph)
}

func (s retryStore) Steps(ctx context.Context, id string, from int32) iter.Seq2[*storev1.Step, error] {
	if id != s.retriedID {
		return s.Store.Steps(ctx, id, from)
	}
	return func(yield func(*storev1.Step, error) bool) {
		wanted := true
		err := s.home.withStore(ctx, id, func(db *bolt.Store) error {
			for step, err := range db.Steps(ctx, id, from) {
				wanted = yield(step, err)
				if !wanted {
					break
				}
			}
			return nil
		})
		if err != nil && wanted {
			yield(nil, err)
		}
	}
}
