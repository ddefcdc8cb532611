package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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

// lockPatience is how long another command may hold a store without running its job.
const lockPatience = 30 * time.Second

// lockMode says which holders of a store are worth talking to.
type lockMode bool

const (
	joinAnyHolder lockMode = false
	// waitForIdle outwaits a holder that only reads.
	waitForIdle lockMode = true
)

// lock opens a job's store, or else returns the endpoint of the process that has it.
func (h *Home) lock(ctx context.Context, id string, mode lockMode) (*bolt.Store, *endpoint, error) {
	deadline := time.Now().Add(lockPatience)
	// Open waits a moment for the lock, which paces this loop.
	for ctx.Err() == nil {
		db, err := bolt.Open(h.path(id, storeSuffix))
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
		switch err := readJSON(h.path(id, endpointSuffix), &holder); {
		case errors.Is(err, fs.ErrNotExist): // It is starting, or stopping.
		case err != nil:
			return nil, nil, err
		case holder.Runs || mode == joinAnyHolder:
			return nil, &holder, nil
		}
	}
	return nil, nil, context.Cause(ctx)
}
