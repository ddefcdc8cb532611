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
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/rest"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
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
		// An old success on another cluster, or as another user, must not be taken for this request's job.
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", job.Origin.Server, job.Origin.As, job.RequestID))
		job.Origin.RequestKey = hex.EncodeToString(sum[:10])
	}
	id, err := h.chooseID(job)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(lockTimeout)
	for {
		s, err := h.open(ctx, id, createOrWait, job.Cluster, job.RetryOf)
		if err != nil {
			return nil, err
		}
		if s.Elsewhere || s.jobExisted {
			err = h.checkRepeat(ctx, s, job)
		} else {
			err = h.recordOrigin(ctx, s, job)
		}
		if !errors.Is(err, errNotCreated) || time.Now().After(deadline) {
			return h.publishOrClose(s, err)
		}
		if err := errors.Join(s.Close(), pause(ctx)); err != nil {
			return nil, err
		}
	}
}

// recordOrigin writes the origin of an empty store. It runs before the session is published,
// so any command that reaches the session can read the origin.
func (h *Home) recordOrigin(ctx context.Context, s *Session, job NewJob) error {
	err := writeJSON(h.path(s.ID, originSuffix), job.Origin)
	if err == nil && job.ID != "" && job.RequestID != "" {
		err = writeFile(h.requestPath(job.Origin.RequestKey), []byte(s.ID))
	}
	if err == nil {
		h.expireDuring(ctx, s)
	}
	return err
}

var errNotCreated = errors.New("another command with this request ID has not created its job yet")

// checkRepeat lets a command into a store that is in use only to repeat the request
// that made its job. Anything else might run in another command's runner, and so on
// that command's cluster and as its user.
func (h *Home) checkRepeat(ctx context.Context, s *Session, job NewJob) error {
	old, err := h.Origin(s.ID)
	if s.Elsewhere && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrNotFound)) {
		return errNotCreated
	}
	if key := job.Origin.RequestKey; err != nil || key == "" || key != old.RequestKey {
		return fmt.Errorf("job ID %q: %w; choose another, or run: teardown forget %s", s.ID, store.ErrExists, s.ID)
	}
	earlier, err := s.Client.GetJob(ctx, &v1.GetJobRequest{Id: s.ID})
	if err != nil && s.Elsewhere {
		return errNotCreated
	}
	if err != nil {
		return err
	}
	err = CheckOwner(ctx, job.Cluster, earlier)
	if errors.Is(err, ErrNotOwner) {
		return fmt.Errorf("request ID %q is taken, since %w; choose another, or run: teardown forget %s",
			job.RequestID, err, s.ID)
	}
	if errors.Is(err, kube.ErrUnavailable) && !s.Elsewhere {
		// The runner in this process uses these credentials, and checks the owner itself.
		return nil
	}
	return err
}

// chooseID chooses a new job's ID. With a request ID the ID is not random, so
// two commands that race open the same store.
func (h *Home) chooseID(job NewJob) (string, error) {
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
	return h.publishOrClose(h.open(ctx, id, joinAnyHolder, nil, ""))
}

// Take opens a session in which a job can be resumed or cancelled, or else joins
// the process that runs it.
func (h *Home) Take(ctx context.Context, id string, cluster *rest.Config) (*Session, error) {
	return h.publishOrClose(h.open(ctx, id, waitForIdle, cluster, ""))
}

// publishOrClose publishes a session that holds its store, or closes one that has failed.
func (h *Home) publishOrClose(s *Session, err error) (*Session, error) {
	if s == nil {
		return nil, err
	}
	if err == nil && !s.Elsewhere {
		err = s.publish(h.path(s.ID, endpointSuffix))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (h *Home) open(
	ctx context.Context, id string, mode lockMode, cluster *rest.Config, retryOf string,
) (_ *Session, err error) {
	db, holder, err := h.lock(ctx, id, mode)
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
		s.Elsewhere = true
		s.Idle = !holder.Runs
		return s, s.dial(holder.Address, holder.Secret)
	}

	s.Idle = cluster == nil
	s.onClose(func() error { return h.release(context.WithoutCancel(ctx), id, db, !s.Idle) })
	_, err = db.Job(ctx, id)
	s.jobExisted = err == nil
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	var jobs store.Store = db
	if retryOf != "" && retryOf != id {
		jobs = retryStore{Store: db, home: h, retriedID: retryOf}
	}
	return s, s.start(jobs, cluster)
}

// hadBadInput reports whether planning found a mistake in a job's request. Such a
// job cannot be retried, and would only keep its ID from the corrected command.
func hadBadInput(job *v1.Job) bool {
	return slices.ContainsFunc(job.GetRefusals(), func(r *v1.Refusal) bool {
		return r.GetReason() == v1.Refusal_INVALID_TARGET
	})
}

// release closes a store, and removes it or writes its .done file as needed. Only a
// writer removes an empty store: to a reader it may be one that is about to be used.
func (h *Home) release(ctx context.Context, id string, db *bolt.Store, isWriter bool) error {
	record, err := db.Job(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		// On a file system that ignores case, this may be another job's store.
		for range db.Jobs(ctx, 0) { //nolint:errcheck // A store that cannot be read must not be removed either.
			isWriter = false
		}
		if !isWriter {
			return db.Close()
		}
		return h.discard(id, db)
	case err == nil && isWriter && hadBadInput(record.GetJob()):
		return h.discard(id, db)
	case err == nil && record.GetJob().GetDone():
		if _, statErr := os.Stat(h.path(id, doneSuffix)); statErr != nil {
			var data []byte
			data, err = proto.Marshal(record.GetJob())
			if err == nil {
				err = writeFile(h.path(id, doneSuffix), data)
			}
		}
	}
	return errors.Join(err, db.Close())
}
