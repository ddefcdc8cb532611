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

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/store"
)

// Config is what an Engine works with.
type Config struct {
	Store   store.Store
	Cluster *kube.Cluster
	Log     *slog.Logger
	// OnEvent, if set, is told of each event once it is stored.
	OnEvent func(jobID string, e *v1.Event)
}

// Engine runs the jobs of one store.
type Engine struct {
	Config
	// life ends when the engine closes.
	life    context.Context
	close   context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex
	// running gives the user of each job that this engine holds.
	running map[string]string
}

// New returns an engine that runs nothing yet.
func New(config Config) *Engine {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	e := &Engine{Config: config, running: map[string]string{}}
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

// Adopt starts every unfinished job that nobody runs.
func (e *Engine) Adopt(ctx context.Context) error {
	ids, err := e.Store.Unclaimed(ctx)
	for _, id := range ids {
		err = errors.Join(err, e.start(ctx, id, nil))
	}
	return err
}

// Cancel asks a job to stop.
func (e *Engine) Cancel(ctx context.Context, id string) error {
	if err := e.Store.Cancel(ctx, id); err != nil {
		return err
	}
	return e.start(ctx, id, nil)
}

// Active counts the jobs that are running for a caller.
func (e *Engine) Active(caller *storev1.Caller) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	var count int
	for _, user := range e.running {
		if user == caller.GetUser() {
			count++
		}
	}
	return count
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

	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil || e.life.Err() != nil {
		lease.Release()
		return err
	}
	e.running[id] = record.GetCaller().GetUser()
	e.workers.Go(func() {
		defer lease.Release()
		e.work(id, lease, accepted)
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.running, id)
	})
	return nil
}

// work runs a job to its end. When the store fails, nothing more is deleted,
// and the job starts again from what was stored.
func (e *Engine) work(id string, lease store.Lease, accepted *preamble) {
	for failures := 5; ; failures++ {
		err := e.runJob(id, lease, accepted)
		if err == nil || e.life.Err() != nil || errors.Is(err, store.ErrClaimed) || !lease.Held() {
			return
		}
		e.Log.Error("the job is paused, because its progress cannot be stored", "job", id, "error", err)
		if accepted = nil; !kube.Sleep(e.life, kube.Delay(nil, failures)) {
			return
		}
	}
}
