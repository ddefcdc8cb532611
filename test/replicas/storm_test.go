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

// errand is one job, and the client that sees it through. The job lasts until
// the test opens its gate: a held object, which another must outlive.
type errand struct {
	id   string
	site *site
	spec *v1.Spec

	gate, after      testcluster.Ref
	toDelete, spared testcluster.Refs
	opened           time.Time
	planned          func()

	accepted, asked, done atomic.Bool
	events                []*v1.Event
}

func newErrand(ctx context.Context, id string, s *site, namespace string) (*errand, error) {
	manifest := configMap(id+"-gate", held+"\n  annotations: {config.kubernetes.io/depends-on: /namespaces/"+namespace+"/ConfigMap/"+id+"-after}") +
		configMap(id+"-after", "") +
		configMap(id+"-free", "") +
		configMap(id+"-kept", `annotations: {teardown.dev/keep: "true"}`)
	refs, err := s.Apply(ctx, namespace, manifest+configMap(id+"-bystander", ""))
	if err != nil {
		return nil, err
	}
	return &errand{id: id, site: s, spec: specOf(namespace, manifest), gate: refs[0], after: refs[1], toDelete: refs[:3], spared: refs[3:]}, nil
}

// balancer sends each call to any replica, dead or alive.
type balancer [3]atomic.Pointer[replica]

// call repeats what is unavailable. Any other error breaks a promise.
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

func (e *errand) run(ctx context.Context, servers *balancer) error {
	ctx = e.site.admin(ctx)
	err := servers.call(ctx, func(r *replica) error {
		_, err := r.CreateJob(ctx, &v1.CreateJobRequest{JobId: e.id, RequestId: e.id, Spec: e.spec})
		return err
	})
	e.accepted.Store(true)
	if err == nil {
		err = servers.call(ctx, func(r *replica) error { return r.follow(ctx, e.id, int64(len(e.events)), e.hear) })
	}
	if err != nil {
		return fmt.Errorf("job %s: %w", e.id, err)
	}
	left, err := e.site.Remaining(ctx, e.toDelete)
	if job := e.events[len(e.events)-1].GetJob(); err == nil && (job.GetState() != v1.Job_SUCCEEDED || len(left) > 0) {
		return fmt.Errorf("job %s ended as %v, and left %v", e.id, job, left)
	}
	e.done.Store(true)
	return err
}

func (e *errand) hear(event *v1.Event) {
	e.events = append(e.events, event)
	if event.GetResource().GetName() == e.gate.Name && event.GetResource().GetState() == v1.Resource_DELETING {
		e.asked.Store(true)
		e.planned()
	}
}

func newErrands(ctx context.Context, t *testing.T, count int) []*errand {
	const perNamespace = 10
	errands := make([]*errand, count)
	var group errgroup.Group
	for first := 0; first < count; first += perNamespace {
		s := []*site{east, west}[first/perNamespace%2]
		group.Go(func() error {
			namespace, err := s.NewNamespace(ctx, "storm")
			for i := first; i < first+perNamespace && err == nil; i++ {
				errands[i], err = newErrand(ctx, fmt.Sprint("storm-", i), s, namespace)
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	return errands
}

func TestTwoHundredJobsSurviveKillsPausesAndRestarts(t *testing.T) {
	const jobs, waves = 200, 5
	ctx := patient(t)
	postgres, database := newDatabase(t)
	clusters := bothClusters(t)
	var servers balancer
	replace := func(i int) { servers[i].Store(startReplica(t, database, clusters)) }
	for i := range servers {
		replace(i)
	}
	errands := newErrands(ctx, t, jobs)
	clients, calls := errgroup.WithContext(ctx)
	// Planning lists every kind, so only a few plan at once: the control planes share this machine.
	planning := make(chan struct{}, 8)
	for _, e := range errands {
		clients.Go(func() error {
			planning <- struct{}{}
			e.planned = sync.OnceFunc(func() { <-planning })
			defer e.planned()
			return e.run(calls, &servers)
		})
	}

	began := time.Now()
	until := func(what string, want int, holds func(*errand) bool) {
		t.Helper()
		await(t, what, func() bool {
			if calls.Err() != nil {
				require.NoError(t, clients.Wait())
			}
			count := 0
			for _, e := range errands {
				if holds(e) {
					count++
				}
			}
			return count >= want
		})
		t.Logf("%v: %s", time.Since(began).Round(time.Second), what)
	}
	// Each fault strikes as a wave of jobs is let go, so that it lands among commits and DELETEs.
	waiting := errands
	wave := func(fault func()) {
		var opening sync.WaitGroup
		for _, e := range waiting[:jobs/waves] {
			e.opened = time.Now()
			opening.Go(func() {
				if err := e.site.release(ctx, e.gate); err != nil {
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
		until(what, jobs-len(waiting), func(e *errand) bool { return e.done.Load() })
	}
	busiest := func() (most int) {
		for i := range servers {
			if servers[i].Load().running() > servers[most].Load().running() {
				most = i
			}
		}
		return most
	}

	until("some jobs are accepted", jobs/10, func(e *errand) bool { return e.accepted.Load() })
	servers[0].Load().kill()
	replace(0)
	until("all jobs run at once", jobs, func(e *errand) bool { return e.asked.Load() })

	victim := busiest()
	wave(servers[victim].Load().kill)
	finished("a wave ends without a killed replica")
	replace(victim)

	victim = busiest()
	wave(func() { servers[victim].Load().signal(syscall.SIGSTOP) })
	await(t, "the others to take every job", func() bool {
		return servers[(victim+1)%3].Load().running()+servers[(victim+2)%3].Load().running() == len(waiting) &&
			gone(ctx, errands[:jobs-len(waiting)])
	})
	servers[victim].Load().signal(syscall.SIGCONT)
	finished("a wave ends without a paused replica")

	wave(func() { require.NoError(t, postgres.Restart(ctx)) })
	finished("a wave ends across a restart of PostgreSQL")

	wave(func() { require.NoError(t, postgres.Down()) })
	servers[0].Load().kill()
	servers[1].Load().awaitReadiness(http.StatusServiceUnavailable)
	await(t, "every job to be put down", func() bool { return servers[1].Load().running()+servers[2].Load().running() == 0 })
	require.NoError(t, postgres.Up(ctx))
	replace(0)
	finished("a wave ends after a long outage")

	victim = busiest()
	wave(func() { servers[victim].Load().signal(syscall.SIGTERM) })
	require.NoError(t, clients.Wait())
	t.Logf("%v: all are done", time.Since(began).Round(time.Second))

	replace(victim)
	for _, s := range []*site{east, west} {
		requirePromises(ctx, t, s, errands, &servers)
	}
}

func gone(ctx context.Context, errands []*errand) bool {
	for _, e := range errands {
		if exists, err := e.site.Exists(ctx, e.after); exists || err != nil {
			return false
		}
	}
	return true
}

// requirePromises checks one cluster's jobs against its own state and audit log.
func requirePromises(ctx context.Context, t *testing.T, s *site, errands []*errand, servers *balancer) {
	// allowed has the earliest time at which each object may be asked to go.
	allowed := map[string]time.Time{}
	var spared testcluster.Refs
	for _, e := range errands {
		if e.site != s {
			continue
		}
		spared = append(spared, e.spared...)
		for _, ref := range e.toDelete {
			allowed[ref.Name] = time.Time{}
		}
		allowed[e.after.Name] = e.opened

		// What was heard piecemeal from several replicas is what is stored, and ends once.
		var stored []*v1.Event
		require.NoError(t, servers.call(ctx, func(r *replica) error {
			stored = nil
			return r.follow(s.admin(ctx), e.id, 0, func(event *v1.Event) { stored = append(stored, event) })
		}))
		storetest.Same(t, stored, e.events)
		for i, event := range stored {
			require.EqualValues(t, i+1, event.GetSequence())
			require.Equal(t, i == len(stored)-1, event.GetJob().GetDone())
		}
		storetest.Same(t, &v1.Counts{Total: 4, Deleted: 3, Kept: 1}, stored[len(stored)-1].GetCounts())
	}
	require.Len(t, must(s.Remaining(ctx, spared))(t), len(spared))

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
