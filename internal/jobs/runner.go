// Package jobs creates, retries, adopts and cancels jobs, and answers the calls that make none:
// plans, explanations and orphans. Package executor runs each job, and package plan plans it.
package jobs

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

// Config is what a Runner works with.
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
	// OnHold, if set, is called when this runner starts to run a job. The function that it
	// returns is called when the job ends, or passes to another replica.
	OnHold func(job *v1.Job) (dropped func())
}

// Runner runs the jobs of one store.
type Runner struct {
	Config
	// lifetime ends when the runner closes.
	lifetime context.Context
	close    context.CancelFunc
	workers  sync.WaitGroup

	mu sync.Mutex
	// running has the UID of each job that this runner is at work on.
	running map[string]bool
	// unserved has the IDs of the unclaimed jobs whose cluster this runner does not have.
	unserved map[string]bool
}

// New returns a runner that runs nothing yet.
func New(config Config) *Runner {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	r := &Runner{Config: config, running: map[string]bool{}}
	r.lifetime, r.close = context.WithCancel(context.Background())
	return r
}

// Close stops every job where it is. Adopt carries on from there.
func (r *Runner) Close() {
	r.mu.Lock()
	r.close()
	r.mu.Unlock()
	r.workers.Wait()
}

// Adopt starts every unfinished job that nobody runs. One for a cluster that
// this runner lacks is left for a replica that has it.
func (r *Runner) Adopt(ctx context.Context) error {
	ids, err := r.Store.Unclaimed(ctx)
	if err != nil {
		return err
	}
	r.mu.Lock()
	known := r.unserved
	r.mu.Unlock()
	unserved := map[string]bool{}
	for _, id := range ids {
		if known[id] || r.lacksClusterFor(ctx, id) {
			unserved[id] = true
			continue
		}
		failure := r.start(ctx, id, nil)
		if !errors.Is(failure, store.ErrNotFound) {
			err = errors.Join(err, failure)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unserved = unserved
	return err
}

func (r *Runner) lacksClusterFor(ctx context.Context, id string) bool {
	record, err := r.Store.Job(ctx, id)
	if err != nil || r.serves(record) {
		return false
	}
	r.Log.Warn("the job waits for a server that has its cluster", "job", id, "cluster", record.GetCaller().GetCluster())
	return true
}

// serves reports whether a job is this runner's to run. A runner that has no
// cluster at all can still end a job that is cancelled.
func (r *Runner) serves(record *storev1.Record) bool {
	name := record.GetCaller().GetCluster()
	return r.Clusters[name] != nil || (name == "" && len(r.Clusters) == 0)
}

// Cancel asks a job to stop.
func (r *Runner) Cancel(ctx context.Context, id string) error {
	if err := r.Store.Cancel(ctx, id); err != nil {
		return err
	}
	return r.start(ctx, id, nil)
}

// start runs a job, unless it is finished or somebody else does. A job that
// was just accepted comes with what has already been read for it.
func (r *Runner) start(ctx context.Context, id string, accepted *session) error {
	lease, err := r.Store.Claim(ctx, id)
	if errors.Is(err, store.ErrClaimed) {
		return nil
	} else if err != nil {
		return fmt.Errorf("claiming job %s: %w", id, err)
	}
	record, err := r.Store.Job(ctx, id)
	if err != nil || !r.serves(record) || !r.launch(record, lease, accepted) {
		lease.Release()
	}
	return err
}

// launch starts a job's goroutine, and reports whether it did. It does not while the runner is
// closing, or while the same job is still stopping here after losing an earlier lease.
func (r *Runner) launch(record *storev1.Record, lease store.Lease, accepted *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lifetime.Err() != nil || r.running[record.GetUid()] {
		return false
	}
	r.running[record.GetUid()] = true
	if accepted == nil {
		r.Log.Info("job resumed", "job", record.GetJob().GetId())
	}
	dropped := func() {}
	if r.OnHold != nil {
		dropped = r.OnHold(record.GetJob())
	}
	r.workers.Go(func() {
		defer lease.Release()
		r.work(record.GetJob().GetId(), lease, accepted)
		dropped()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, record.GetUid())
	})
	return true
}
