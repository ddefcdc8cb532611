package embedded

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/rest"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
)

// NewJob describes a job that is about to be created.
type NewJob struct {
	// ID is made up if it is empty.
	ID string
	// RequestID, if it was used before on this cluster, leads to that job's store.
	RequestID string
	// RetryOf is a finished job that the service must be able to read.
	RetryOf string
	// Origin is recorded for later commands.
	Origin Origin
	// Cluster is where the job runs.
	Cluster *rest.Config
}

// Create opens a session in which to create a job under the session's ID. If none
// has been created by the time that it closes, nothing is left behind.
func (h *Home) Create(ctx context.Context, job NewJob) (*Session, error) {
	if job.RequestID != "" {
		// An old success on another cluster, or as another user, must not answer.
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", job.Origin.Server, job.Origin.As, job.RequestID))
		job.Origin.RequestKey = hex.EncodeToString(sum[:10])
	}
	id, err := h.name(job)
	if err != nil {
		return nil, err
	}
	if old, err := h.Origin(id); err == nil && old.RequestKey != job.Origin.RequestKey {
		if _, _, err := h.status(ctx, id); !errors.Is(err, store.ErrNotFound) {
			return nil, fmt.Errorf("job ID %q: %w; choose another, or run: teardown forget %s", id, store.ErrExists, id)
		}
	}
	s, err := h.open(ctx, id, job.Cluster, job.RetryOf)
	if err != nil || s.Elsewhere || s.inherited {
		return s, err
	}
	err = writeJSON(h.path(id, originSuffix), job.Origin)
	if err == nil && job.ID != "" && job.RequestID != "" {
		err = writeFile(h.requestPath(job.Origin.RequestKey), []byte(id))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	h.expireDuring(ctx, s)
	return s, nil
}

// name chooses a new job's ID. With a request ID it does not depend on chance, so
// two commands that race meet at one store.
func (h *Home) name(job NewJob) (string, error) {
	id := job.ID
	if key := job.Origin.RequestKey; key != "" {
		named, err := os.ReadFile(h.requestPath(key))
		switch {
		case err == nil:
			id = string(named)
		case !errors.Is(err, fs.ErrNotExist):
			return "", err
		case id == "" || h.check(key) == nil:
			id = key
		}
	}
	if id == "" {
		id = strings.ToLower(rand.Text()[:10])
	}
	return id, checkID(id)
}

// Read opens a session in which a job can be read, but not started.
func (h *Home) Read(ctx context.Context, id string) (*Session, error) {
	if err := h.check(id); err != nil {
		return nil, err
	}
	return h.open(ctx, id, nil, "")
}

// Take opens a session in which a job can be resumed or cancelled, or else joins
// the process that runs it.
func (h *Home) Take(ctx context.Context, id string, cluster *rest.Config) (*Session, error) {
	if err := h.check(id); err != nil {
		return nil, err
	}
	return h.open(ctx, id, cluster, "")
}

func (h *Home) open(ctx context.Context, id string, cluster *rest.Config, retryOf string) (_ *Session, err error) {
	db, holder, err := h.lock(ctx, id, lockMode(cluster != nil))
	if err != nil {
		return nil, err
	}
	s := &Session{ID: id, log: h.log}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if holder != nil {
		s.Elsewhere, s.Idle = true, !holder.Runs
		return s, s.dial(holder.Address, holder.Secret)
	}

	s.Idle = cluster == nil
	s.onClose(func() error { return h.release(context.WithoutCancel(ctx), id, db, !s.Idle) })
	_, err = db.Job(ctx, id)
	if s.inherited = err == nil; err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	var jobs store.Store = db
	if retryOf != "" && retryOf != id {
		jobs = withPast{Store: db, home: h, past: retryOf}
	}
	if err := s.start(jobs, cluster); err != nil {
		return nil, err
	}
	return s, s.publish(h.path(id, endpointSuffix))
}

// hadBadInput reports whether planning found a mistake in a job's request. Such a
// job cannot be retried, and would only keep its ID from the corrected command.
func hadBadInput(job *v1.Job) bool {
	return slices.ContainsFunc(job.GetRefusals(), func(r *v1.Refusal) bool { return r.GetReason() == v1.Refusal_INVALID_TARGET })
}

// release closes a store, and leaves on disk what its contents call for. Only a
// writer removes an empty store: to a reader it may be one that is about to be used.
func (h *Home) release(ctx context.Context, id string, db *bolt.Store, writer bool) error {
	record, err := db.Job(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		// On a file system that ignores case, this may be another job's store.
		for range db.Jobs(ctx, 0) {
			writer = false
		}
		if err := db.Close(); err != nil || !writer {
			return err
		}
		return h.remove(id)
	case err == nil && writer && hadBadInput(record.GetJob()):
		if err := db.Close(); err != nil {
			return err
		}
		return h.remove(id)
	case err == nil && record.GetJob().GetDone():
		if _, missing := os.Stat(h.path(id, doneSuffix)); missing != nil {
			var data []byte
			if data, err = proto.Marshal(record.GetJob()); err == nil {
				err = writeFile(h.path(id, doneSuffix), data)
			}
		}
	}
	return errors.Join(err, db.Close())
}
