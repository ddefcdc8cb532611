// Package engine plans and runs jobs.
//
// Each job is one goroutine, its loop, which alone touches that job's state.
// Requests, watches, timers and commits run beside it and post their results
// back, so an object that waits occupies nothing.
//
//	               keep.go                       ask.go             watch.go
//	PENDING ──┬──────────────▶ KEPT        ┌─▶ DELETING ──────────────▶ DELETED
//	          │  schedule.go   journal.go  │     │  verdict.go            ▲
//	          └─▶ its turn ──▶ recorded ───┘     ├─▶ TIMED_OUT ── late ───┘
//	          │                                  └─▶ FAILED, UNVERIFIED, RECREATED
//	          └─▶ SKIPPED, at the end, if something before it failed
//
// Nothing is sent to the cluster before the intent to send it is stored, so a
// job that is killed anywhere resumes from its steps alone.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/store"
)

// Config is what an Engine works with.
type Config struct {
	Store store.Store
	// Cluster is for callers whose cluster has no name, and Clusters for the rest.
	Cluster  *kube.Cluster
	Clusters map[string]*kube.Cluster
	// AsKubeconfigUser runs the jobs of a caller with no name as the connection's own
	// user. It is for the command line. In a server, such a caller is an error.
	AsKubeconfigUser bool
	Log              *slog.Logger
	// OnEvent, if set, is told of each event once it is stored.
	OnEvent func(jobID string, e *v1.Event)
	// OnHold, if set, is told when this engine takes a job up. What it returns is
	// called when the job ends, or passes to another.
	OnHold func(job *v1.Job) (dropped func())
}

// Engine runs the jobs of one store.
type Engine struct {
	Config
	// life ends when the engine closes.
	life    context.Context
	close   context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex
	// running has the UID of each job that this engine is at work on.
	running map[string]bool
	// foreign has the IDs of the unclaimed jobs whose cluster it lacks.
	foreign map[string]bool
}

// New returns an engine that runs nothing yet.
func New(config Config) *Engine {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	e := &Engine{Config: config, running: map[string]bool{}}
	e.life, e.close = context.WithCancel(context.Background())
	return e
}

// Close stops every job where it is. Adopt carries on from there.
func (e *Engine) Close() {
	e.mu.Lock()
	e.close()
	e.mu.Unlock()
	e.workers.Wait()
}

// Adopt starts every unfinished job that nobody runs. One for a cluster that
// this engine lacks is left for a replica that has it.
func (e *Engine) Adopt(ctx context.Context) error {
	ids, err := e.Store.Unclaimed(ctx)
	if err != nil {
		return err
	}
	e.mu.Lock()
	known := e.foreign
	e.mu.Unlock()
	foreign := map[string]bool{}
	for _, id := range ids {
		if known[id] || e.isForeign(ctx, id) {
			foreign[id] = true
		} else if failure := e.start(ctx, id, nil); !errors.Is(failure, store.ErrNotFound) {
			err = errors.Join(err, failure)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.foreign = foreign
	return err
}

func (e *Engine) isForeign(ctx context.Context, id string) bool {
	record, err := e.Store.Job(ctx, id)
	if err != nil || e.serves(record) {
		return false
	}
	e.Log.Warn("the job waits for a server that has its cluster", "job", id, "cluster", record.GetCaller().GetCluster())
	return true
}

// serves reports whether a job is this engine's to run. An engine that has no
// cluster at all can still end a job that is cancelled.
func (e *Engine) serves(record *storev1.Record) bool {
	name := record.GetCaller().GetCluster()
	return e.Clusters[name] != nil || name == "" && len(e.Clusters) == 0
}

// Cancel asks a job to stop.
func (e *Engine) Cancel(ctx context.Context, id string) error {
	if err := e.Store.Cancel(ctx, id); err != nil {
		return err
	}
	return e.start(ctx, id, nil)
}

// start runs a job, unless it is finished or somebody else does. A job that
// was just accepted comes with what has already been read for it.
func (e *Engine) start(ctx context.Context, id string, accepted *preamble) error {
	lease, err := e.Store.Claim(ctx, id)
	if errors.Is(err, store.ErrClaimed) {
		return nil
	} else if err != nil {
		return fmt.Errorf("claiming job %s: %w", id, err)
	}
	record, err := e.Store.Job(ctx, id)
	if err != nil || !e.serves(record) || !e.launch(record, lease, accepted) {
		lease.Release()
	}
	return err
}

// launch declines while the engine closes, and while it is still putting the
// same job down after losing an earlier lease.
func (e *Engine) launch(record *storev1.Record, lease store.Lease, accepted *preamble) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil || e.running[record.GetUid()] {
		return false
	}
	e.running[record.GetUid()] = true
	if accepted == nil {
		e.Log.Info("job resumed", "job", record.GetJob().GetId())
	}
	dropped := func() {}
	if e.OnHold != nil {
		dropped = e.OnHold(record.GetJob())
	}
	e.workers.Go(func() {
		defer lease.Release()
		e.work(record.GetJob().GetId(), lease, accepted)
		dropped()
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.running, record.GetUid())
	})
	return true
}

// work runs a job to its end. When the store fails, nothing more is deleted,
// and the job starts again from what was stored.
func (e *Engine) work(id string, lease store.Lease, accepted *preamble) {
	for failures := 5; ; failures++ {
		err := e.runJob(id, lease, accepted)
		if err == nil || e.life.Err() != nil {
			return
		}
		if errors.Is(err, store.ErrClaimed) || !lease.Held() {
			e.Log.Warn("the job is put down, for any replica to carry on", "job", id, "error", err)
			return
		}
		e.Log.Error("the job is paused, because its progress cannot be stored", "job", id, "error", err)
		accepted = nil
		select {
		case <-time.After(kube.Delay(nil, failures)):
		case <-lease.Lost():
			return
		case <-e.life.Done():
			return
		}
	}
}
