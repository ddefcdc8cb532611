package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// Listing is every job in a Home.
type Listing struct {
	// Jobs has the newest first.
	Jobs []*v1.Job
	// Idle holds the IDs of unfinished jobs that no process runs.
	Idle map[string]bool
	// Unreadable says why some jobs are missing.
	Unreadable []error
}

// List returns every job. One that cannot be read does not hide the rest.
func (h *Home) List(ctx context.Context) (Listing, error) {
	listing := Listing{Idle: map[string]bool{}}
	if err := h.expire(ctx, time.Now()); err != nil {
		listing.Unreadable = append(listing.Unreadable, err)
	}
	ids, err := h.IDs()
	if err != nil {
		return listing, err
	}
	var mu sync.Mutex
	var readers errgroup.Group
	readers.SetLimit(16)
	for _, id := range ids {
		readers.Go(func() error {
			job, idle, err := h.status(ctx, id)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				listing.Jobs = append(listing.Jobs, job)
				listing.Idle[id] = idle
			} else if !errors.Is(err, store.ErrNotFound) {
				listing.Unreadable = append(listing.Unreadable, err)
			}
			return context.Cause(ctx)
		})
	}
	err = readers.Wait()
	slices.SortFunc(listing.Jobs, func(a, b *v1.Job) int {
		return b.GetCreateTime().AsTime().Compare(a.GetCreateTime().AsTime())
	})
	return listing, err
}

// IDs returns the names of the jobs, without opening any.
func (h *Home) IDs() ([]string, error) {
	entries, err := os.ReadDir(h.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing jobs: %w", err)
	}
	var ids []string
	for _, entry := range entries {
		name, isJob := strings.CutPrefix(entry.Name(), jobPrefix)
		if id, isStore := strings.CutSuffix(name, storeSuffix); isJob && isStore {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// status reads one job, the cheapest way that it can.
func (h *Home) status(ctx context.Context, id string) (job *v1.Job, idle bool, err error) {
	if data, err := os.ReadFile(h.path(id, doneSuffix)); err == nil {
		job = &v1.Job{}
		// This file is only a copy, so a damaged one is ignored.
		if proto.Unmarshal(data, job) == nil && job.GetDone() {
			return job, false, nil
		}
	}
	// The holder may exit between being found and being asked.
	for range 3 {
		db, holder, lockErr := h.lock(ctx, id, joinAnyHolder)
		if lockErr != nil {
			return nil, false, lockErr
		}
		if db != nil {
			record, err := db.Job(ctx, id)
			return record.GetJob(), !record.GetJob().GetDone(), errors.Join(err, h.release(ctx, id, db, false))
		}
		job, err = h.getJobFromHolder(ctx, id, holder)
		if err == nil {
			return job, !holder.Runs && !job.GetDone(), nil
		}
	}
	return nil, false, err
}

func (h *Home) getJobFromHolder(ctx context.Context, id string, holder *endpoint) (*v1.Job, error) {
	s := &Session{log: h.log}
	if err := s.dial(holder.Address, holder.Secret); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	page, err := s.Client.ListJobs(ctx, &v1.ListJobsRequest{})
	err = errors.Join(err, s.Close())
	switch {
	case err != nil:
		return nil, fmt.Errorf("asking the process that holds job %s: %w", id, err)
	case len(page.GetJobs()) == 0:
		return nil, fmt.Errorf("job %q: %w", id, store.ErrNotFound)
	default:
		return page.GetJobs()[0], nil
	}
}
