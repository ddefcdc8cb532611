package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
)

// retention is how long a finished job is remembered.
const retention = 30 * 24 * time.Hour

// Forget removes a finished job. With abandon it also removes one that is
// unfinished or damaged, so long as no process runs it.
func (h *Home) Forget(ctx context.Context, id string, abandon bool) error {
	db, err := h.lockStopped(ctx, id)
	if abandon && errors.Is(err, bolt.ErrDamaged) {
		return h.remove(id)
	}
	if err != nil {
		return err
	}
	record, err := db.Job(ctx, id)
	if err == nil && !record.GetJob().GetDone() && !abandon {
		err = fmt.Errorf("job %q: %w", id, store.ErrNotDone)
	}
	abandonDamaged := abandon && errors.Is(err, bolt.ErrDamaged)
	if err != nil && !abandonDamaged {
		return errors.Join(err, db.Close())
	}
	return h.discard(id, db)
}

// expire removes old jobs that have nothing left to do: those that finished, and
// those that sent every DELETE and that no process runs.
func (h *Home) expire(ctx context.Context, now time.Time) error {
	ids, err := h.IDs()
	if err != nil {
		return err
	}
	var errs []error
	for _, id := range ids {
		if ctx.Err() != nil {
			break
		}
		if !h.isExpired(id, now) {
			continue
		}
		job, idle, err := h.status(ctx, id)
		if errors.Is(err, store.ErrNotFound) || job.GetDone() || (idle && job.GetAllAsked()) {
			errs = append(errs, h.removeOld(ctx, id, now))
		}
	}
	return errors.Join(errs...)
}

func (h *Home) isExpired(id string, now time.Time) bool {
	info, err := os.Stat(h.path(id, storeSuffix))
	return err == nil && now.Sub(info.ModTime()) >= retention
}

// removeOld removes a job, unless another command has since opened it or reused its ID.
func (h *Home) removeOld(ctx context.Context, id string, now time.Time) error {
	db, holder, err := h.lock(ctx, id, joinAnyHolder)
	switch {
	case errors.Is(err, bolt.ErrDamaged):
		return h.remove(id)
	case holder != nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, context.Canceled):
		return nil
	case err != nil:
		return err
	case !h.isExpired(id, now):
		return db.Close()
	default:
		return h.discard(id, db)
	}
}

// expireDuring removes old jobs in the background. Closing the session stops that early.
func (h *Home) expireDuring(ctx context.Context, s *Session) {
	ctx, stop := context.WithCancel(ctx)
	var expiring sync.WaitGroup
	expiring.Go(func() {
		if err := h.expire(ctx, time.Now()); err != nil {
			h.log.Warn("old jobs could not be removed", "error", err)
		}
	})
	s.onClose(func() error {
		stop()
		expiring.Wait()
		return nil
	})
}
