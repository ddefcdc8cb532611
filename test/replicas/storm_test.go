//go:build linux

package replicas

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/testcluster"
)

// stormJob is one job, and the client that follows it. The job lasts until the test
// removes the finalizer of its gate object. The object "after" must outlive the gate.
type stormJob struct {
	id      string
	cluster *namedCluster
	spec    *v1.Spec

	gate, after    testcluster.Ref
	toDelete, kept testcluster.Refs
	opened         time.Time
	planned        func()

	accepted, asked, done atomic.Bool
	events                []*v1.Event
}

func newStormJob(ctx context.Context, id string, s *namedCluster, namespace string) (*stormJob, error) {
	dependency := "/namespaces/" + namespace + "/ConfigMap/" + id + "-after"
	manifest := configMap(id+"-gate", held+"\n  annotations: {config.kubernetes.io/depends-on: "+dependency+"}") +
		configMap(id+"-after", "") +
		configMap(id+"-free", "") +
		configMap(id+"-kept", `annotations: {teardown.dev/keep: "true"}`)
	refs, err := s.Apply(ctx, namespace, manifest+configMap(id+"-bystander", ""))
	if err != nil {
		return nil, err
	}
	return &stormJob{
		id:       id,
		cluster:  s,
		spec:     specOf(namespace, manifest),
		gate:     refs[0],
		after:    refs[1],
		toDelete: refs[:3],
		kept:     refs[3:],
	}, nil
}

// balancer sends each call to any replica, dead or alive.
type balancer [3]atomic.Pointer[replica]

// call retries while the replica that it picks is unavailable. It returns any other result.
func (b *balancer) call(ctx context.Context, do func(*replica) error) error {
	for {
		if err := do(b[rand.IntN(len(b))].Load()); status.Code(err) != codes.Unavailable {
			return err
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (j *stormJob) run(ctx context.Context, servers *balancer) error {
	ctx = j.cluster.admin(ctx)
	err := servers.call(ctx, func(r *replica) error {
		_, err := r.CreateJob(ctx, &v1.CreateJobRequest{JobId: j.id, RequestId: j.id, Spec: j.spec})
		return err
	})
	j.accepted.Store(true)
	if err == nil {
		err = servers.call(ctx, func(r *replica) error { return r.follow(ctx, j.id, int64(len(j.events)), j.recordEvent) })
	}
	if err != nil {
		return fmt.Errorf("job %s: %w", j.id, err)
	}
	left, err := j.cluster.Remaining(ctx, j.toDelete)
	job := j.events[len(j.events)-1].GetJob()
	if err == nil && (job.GetState() != v1.Job_SUCCEEDED || len(left) > 0) {
		return fmt.Errorf("job %s ended as %v, and left %v", j.id, job, left)
	}
	j.done.Store(true)
	return err
}

func (j *stormJob) recordEvent(event *v1.Event) {
	j.events = append(j.events, event)
	if event.GetResource().GetName() == j.gate.Name && event.GetResource().GetState() == v1.Resource_DELETING {
		j.asked.Store(true)
		j.planned()
	}
}

func newStormJobs(ctx context.Context, t *testing.T, count int) []*stormJob {
	const perNamespace = 10
	stormJobs := make([]*stormJob, count)
	var group errgroup.Group
	for first := 0; first < count; first += perNamespace {
		s := []*namedCluster{east, west}[first/perNamespace%2]
		group.Go(func() error {
			namespace, err := s.NewNamespace(ctx, "storm")
			for i := first; i < first+perNamespace && err == nil; i++ {
				stormJobs[i], err = newStormJob(ctx, fmt.Sprint("storm-", i), s, namespace)
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	return stormJobs
}

func TestTwoHundredJobsSurviveKillsPausesAndRestarts(t *testing.T) {
	const jobs, waves = 200, 5
	ctx := testContext(t)
	postgres, database := newDatabase(t)
	clusters := bothClusters(t)
	var servers balancer
	replace := func(i int) { servers[i].Store(startReplica(t, database, clusters)) }
	for i := range servers {
		replace(i)
	}
	stormJobs := newStormJobs(ctx, t, jobs)
	clients, calls := errgroup.WithContext(ctx)
	// Planning lists every kind, so only a few plan at once: the control planes share this machine.
	planning := make(chan struct{}, 8)
	for _, j := range stormJobs {
		clients.Go(func() error {
			planning <- struct{}{}
			j.planned = sync.OnceFunc(func() { <-planning })
			defer j.planned()
			return j.run(calls, &servers)
		})
	}

	began := time.Now()
	until := func(what string, want int, holds func(*stormJob) bool) {
		t.Helper()
		await(t, what, func() bool {
			if calls.Err() != nil {
				require.NoError(t, clients.Wait())
			}
			count := 0
			for _, j := range stormJobs {
				if holds(j) {
					count++
				}
			}
			return count >= want
		})
		t.Logf("%v: %s", time.Since(began).Round(time.Second), what)
	}
	// Each fault comes just as a wave of jobs is unblocked, so that it lands among commits and DELETEs.
	waiting := stormJobs
	wave := func(fault func()) {
		var opening sync.WaitGroup
		for _, j := range waiting[:jobs/waves] {
			j.opened = time.Now()
			opening.Go(func() {
				if err := j.cluster.release(ctx, j.gate); err != nil {
					t.Error(err)
				}
			})
		}
		waiting = waiting[jobs/waves:]
		opening.Wait()
		fault()
	}
	finished := func(what string) {
		t.Helper()
		until(what, jobs-len(waiting), func(j *stormJob) bool { return j.done.Load() })
	}
	busiest := func() (most int) {
		for i := range servers {
			if servers[i].Load().running() > servers[most].Load().running() {
				most = i
			}
		}
		return most
	}

	until("some jobs are accepted", jobs/10, func(j *stormJob) bool { return j.accepted.Load() })
	servers[0].Load().kill()
	replace(0)
	until("all jobs run at once", jobs, func(j *stormJob) bool { return j.asked.Load() })

	victim := busiest()
	wave(servers[victim].Load().kill)
	finished("a wave ends without a killed replica")
	replace(victim)

	victim = busiest()
	wave(func() { servers[victim].Load().signal(syscall.SIGSTOP) })
	await(t, "the others to take every job", func() bool {
		return servers[(victim+1)%3].Load().running()+servers[(victim+2)%3].Load().running() == len(waiting) &&
			allGone(ctx, stormJobs[:jobs-len(waiting)])
	})
	servers[victim].Load().signal(syscall.SIGCONT)
	finished("a wave ends without a paused replica")

	wave(func() { require.NoError(t, postgres.Restart(ctx)) })
	finished("a wave ends across a restart of PostgreSQL")

	wave(func() { require.NoError(t, postgres.Down()) })
	servers[0].Load().kill()
	servers[1].Load().awaitReadiness(http.StatusServiceUnavailable)
	await(t, "every job to be released", func() bool {
		return servers[1].Load().running()+servers[2].Load().running() == 0
	})
	require.NoError(t, postgres.Up(ctx))
	replace(0)
	finished("a wave ends after a long outage")

	victim = busiest()
	wave(func() { servers[victim].Load().signal(syscall.SIGTERM) })
	require.NoError(t, clients.Wait())
	t.Logf("%v: all are done", time.Since(began).Round(time.Second))

	replace(victim)
	for _, s := range []*namedCluster{east, west} {
		requirePromises(ctx, t, s, stormJobs, &servers)
	}
}

func allGone(ctx context.Context, stormJobs []*stormJob) bool {
	for _, j := range stormJobs {
		if exists, err := j.cluster.Exists(ctx, j.after); exists || err != nil {
			return false
		}
	}
	return true
}

// requirePromises checks one cluster's jobs against its own state and audit log.
func requirePromises(ctx context.Context, t *testing.T, s *namedCluster, stormJobs []*stormJob, servers *balancer) {
	// allowed has the earliest time at which each object's DELETE may be sent.
	allowed := map[string]time.Time{}
	var kept testcluster.Refs
	for _, j := range stormJobs {
		if j.cluster != s {
			continue
		}
		kept = append(kept, j.kept...)
		for _, ref := range j.toDelete {
			allowed[ref.Name] = time.Time{}
		}
		allowed[j.after.Name] = j.opened

		// The events that the client got from several replicas are those that are stored, and only the last ends the job.
		var stored []*v1.Event
		require.NoError(t, servers.call(ctx, func(r *replica) error {
			stored = nil
			return r.follow(s.admin(ctx), j.id, 0, func(event *v1.Event) { stored = append(stored, event) })
		}))
		storetest.Same(t, stored, j.events)
		for i, event := range stored {
			require.EqualValues(t, i+1, event.GetSequence())
			require.Equal(t, i == len(stored)-1, event.GetJob().GetDone())
		}
		storetest.Same(t, &v1.Counts{Total: 4, Deleted: 3, Kept: 1}, stored[len(stored)-1].GetCounts())
	}
	require.Len(t, must(s.Remaining(ctx, kept))(t), len(kept))

	deleted := map[string]bool{}
	for _, entry := range must(s.Audit())(t) {
		if entry.User != testcluster.AdminUser || entry.DryRun || !strings.HasPrefix(entry.Object.Name, "storm-") {
			continue
		}
		from, planned := allowed[entry.Object.Name]
		require.True(t, planned, "%s %s", entry.Verb, entry.Object.Name)
		require.True(t, entry.Time.After(from), "%s was asked before its turn", entry.Object.Name)
		require.Equal(t, testcluster.AdminUser, entry.Impersonated)
		require.NotNil(t, entry.DeleteOptions.Preconditions.UID)
		deleted[entry.Object.Name] = true
	}
	require.Len(t, deleted, len(allowed))
}
