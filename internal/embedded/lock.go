package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"teardown.dev/teardown/store/bolt"
)

// endpoint is how to reach the process that holds a job's store.
type endpoint struct {
	Address string `json:"address"`
	Secret  string `json:"secret"`
	// Runs is false if the process only reads the job.
	Runs bool `json:"runs"`
}

// lockTimeout is how long another command may hold a store without running its job.
const lockTimeout = 30 * time.Second

// lockMode says which holders of a store are worth talking to.
type lockMode int

const (
	joinAnyHolder lockMode = iota
	// waitForIdle waits for a holder that only reads to release the store.
	waitForIdle
	// createOrWait is waitForIdle for a store that need not exist yet.
	createOrWait
)

// lock opens a job's store, or else returns the endpoint of the process that has it.
func (h *Home) lock(ctx context.Context, id string, mode lockMode) (*bolt.Store, *endpoint, error) {
	deadline := time.Now().Add(lockTimeout)
	for {
		if mode != createOrWait {
			if err := h.check(id); err != nil {
				return nil, nil, err
			}
		}
		db, err := openCurrentFile(h.path(id, storeSuffix))
		if err == nil {
			if err := removeFile(h.path(id, endpointSuffix)); err != nil {
				return nil, nil, errors.Join(err, db.Close())
			}
			return db, nil, nil
		}
		if !errors.Is(err, bolt.ErrLocked) || time.Now().After(deadline) {
			return nil, nil, fmt.Errorf("opening job %s: %w", id, err)
		}
		var holder endpoint
		err = readJSON(h.path(id, endpointSuffix), &holder)
		// The file is missing while the holder starts or stops.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		if err == nil && (holder.Runs || mode == joinAnyHolder) {
			return nil, &holder, nil
		}
		if err := pause(ctx); err != nil {
			return nil, nil, err
		}
	}
}

// openCurrentFile opens a store, and makes sure that the file which it locked is still
// the one at path: its last holder may have removed it in between.
func openCurrentFile(path string) (*bolt.Store, error) {
	for {
		// A new file has nothing to be compared with, and so is opened twice.
		before, beforeErr := os.Stat(path)
		db, err := bolt.Open(path)
		if err != nil {
			return nil, err
		}
		if after, err := os.Stat(path); beforeErr == nil && err == nil && os.SameFile(before, after) {
			return db, nil
		}
		if err := db.Close(); err != nil {
			return nil, err
		}
	}
}

// pause paces a loop that waits for another process.
func pause(ctx context.Context) error {
	select {
	case <-time.After(20 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
