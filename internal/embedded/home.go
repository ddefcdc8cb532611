package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"

	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
)

// Home is the folder that holds a user's jobs.
type Home struct {
	dir string
	log *slog.Logger
}

// FindHome returns the user's Home. Nothing is created until a job is.
func FindHome(log *slog.Logger) (*Home, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("finding a folder for jobs: %w; set XDG_STATE_HOME", err)
		}
		state = filepath.Join(user, ".local", "state")
	}
	return &Home{dir: filepath.Join(state, "teardown"), log: log}, nil
}

const (
	jobPrefix      = "job-"
	storeSuffix    = ".db"
	originSuffix   = ".origin"
	endpointSuffix = ".endpoint"
	doneSuffix     = ".done"
)

// ErrBadID is the error for a name that no job can have.
var ErrBadID = errors.New("a job's ID is up to 128 letters, digits, '.', '_' and '-', " +
	"and starts with a letter or digit")

// The service checks IDs too, but only after one has become a file's name.
var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

func checkID(id string) error {
	if len(id) > 128 || !validID.MatchString(id) {
		return fmt.Errorf("%q: %w", id, ErrBadID)
	}
	return nil
}

func (h *Home) path(id, suffix string) string { return filepath.Join(h.dir, jobPrefix+id+suffix) }

func (h *Home) requestPath(key string) string { return filepath.Join(h.dir, "request-"+key) }

// check returns store.ErrNotFound unless a job has a store.
func (h *Home) check(id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	_, err := os.Stat(h.path(id, storeSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("job %q: %w in %s", id, store.ErrNotFound, h.dir)
	}
	return err
}

// withStore opens a job's store and calls use, which must be brief: no other command is served meanwhile.
func (h *Home) withStore(ctx context.Context, id string, use func(*bolt.Store) error) error {
	db, err := h.lockStopped(ctx, id)
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

// lockStopped opens the store of a job that no process runs. It waits for a command
// whose job has ended, which is only printing the result.
func (h *Home) lockStopped(ctx context.Context, id string) (*bolt.Store, error) {
	deadline := time.Now().Add(lockTimeout)
	for time.Now().Before(deadline) {
		db, holder, err := h.lock(ctx, id, waitForIdle)
		if holder == nil {
			return db, err
		}
		// A holder that does not answer is most likely exiting, so keep waiting for it.
		job, err := h.getJobFromHolder(ctx, id, holder)
		isRunning := err == nil && !job.GetDone()
		if isRunning || errors.Is(err, store.ErrNotFound) {
			return nil, fmt.Errorf("job %q: %w", id, store.ErrNotDone)
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("another command still has job %s open; try again once it has exited", id)
}

// discard removes a job and closes its store. The files go while the lock is held,
// so that they cannot be those of the next job with this ID.
func (h *Home) discard(id string, db *bolt.Store) error {
	if runtime.GOOS == "windows" {
		// An open file cannot be removed there, which protects the next job's store.
		return errors.Join(db.Close(), h.remove(id))
	}
	return errors.Join(h.remove(id), db.Close())
}

// remove deletes a job's files. The store goes last, since it is how the rest are found.
func (h *Home) remove(id string) error {
	paths := []string{
		h.path(id, doneSuffix),
		h.path(id, endpointSuffix),
		h.path(id, originSuffix),
		h.path(id, storeSuffix),
	}
	if origin, err := h.Origin(id); err == nil && origin.RequestKey != "" {
		paths = append([]string{h.requestPath(origin.RequestKey)}, paths...)
	}
	for _, path := range paths {
		if err := removeFile(path); err != nil {
			return err
		}
	}
	return nil
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// writeFile replaces a file atomically, so that no reader sees half of it.
func writeFile(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, removeFile(file.Name()))
	}
	return nil
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeFile(path, data)
}

func readJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}
