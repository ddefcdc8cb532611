//go:build linux

package replicas

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/testcluster"
)

func TestAnyReplicaAnswersAnyCall(t *testing.T) {
	t.Parallel()
	_, database := newDatabase(t)
	flags := append(bothClusters(t), "--max-active-jobs", "1")
	a := startReplica(t, database, flags)
	b := startReplica(t, database, flags)
	ctx := east.admin(testContext(t))
	ref, spec := east.createTarget(t, held)

	call := &v1.CreateJobRequest{JobId: "j", RequestId: "once", Spec: spec}
	created := must(a.CreateJob(ctx, call))(t)
	storetest.Same(t, created.GetCreateTime(), must(b.CreateJob(ctx, call))(t).GetCreateTime())
	_, err := b.CreateJob(ctx, &v1.CreateJobRequest{Spec: spec})
	requireCode(t, codes.ResourceExhausted, err)
	b.awaitAsked(ctx, "j")
	require.Len(t, must(b.ListResources(ctx, &v1.ListResourcesRequest{Id: "j"}))(t).GetResources(), 1)

	holder, other := a, b
	if b.running() > 0 {
		holder = b
		other = a
	}
	require.Equal(t, v1.Job_CANCELLED, must(other.CancelJob(ctx, &v1.CancelJobRequest{Id: "j"}))(t).GetState())
	storetest.Same(t, holder.events(ctx, "j", 0)[2:], other.events(ctx, "j", 2))

	retry := must(b.RetryJob(ctx, &v1.RetryJobRequest{Id: "j"}))(t)
	require.NoError(t, east.release(ctx, ref))
	a.requireEnd(ctx, retry.GetId(), v1.Job_SUCCEEDED)
	require.False(t, must(east.Exists(ctx, ref))(t))
	must(other.DeleteJob(ctx, &v1.DeleteJobRequest{Id: "j"}))(t)
	require.Len(t, must(holder.ListJobs(ctx, &v1.ListJobsRequest{}))(t).GetJobs(), 1)
	await(t, "the gauges to settle", func() bool { return a.running()+b.running() == 0 })
}

func TestOneJobIDAtTwoReplicasMakesOneJob(t *testing.T) {
	t.Parallel()
	_, database := newDatabase(t)
	replicas := []*replica{startReplica(t, database, bothClusters(t)), startReplica(t, database, bothClusters(t))}
	ctx := east.admin(testContext(t))
	for round := range 5 {
		id := fmt.Sprint("contested-", round)
		var refs [2]testcluster.Ref
		var specs [2]*v1.Spec
		for i := range replicas {
			refs[i], specs[i] = east.createTarget(t, "")
		}
		var answers [2]codes.Code
		var calls sync.WaitGroup
		for i, r := range replicas {
			calls.Go(func() {
				_, err := r.CreateJob(ctx, &v1.CreateJobRequest{JobId: id, Spec: specs[i]})
				answers[i] = status.Code(err)
			})
		}
		calls.Wait()
		require.ElementsMatch(t, []codes.Code{codes.OK, codes.AlreadyExists}, answers)
		for i, r := range replicas {
			r.requireEnd(ctx, id, v1.Job_SUCCEEDED)
			require.Equal(t, answers[i] != codes.OK, must(east.Exists(ctx, refs[i]))(t), "only the winner's object goes")
		}
	}
}

func TestAPausedReplicaLosesItsJobAndDeletesNothingMore(t *testing.T) {
	t.Parallel()
	_, database := newDatabase(t)
	ctx := east.admin(testContext(t))
	ref, spec := east.createTarget(t, "")
	deletes := testcluster.Request{Verb: "delete"}
	through := func(p *testcluster.Proxy) []string {
		return clusterFlags(t, map[string]*rest.Config{east.name: p.Config})
	}

	// The first DELETE fails while its sender is paused, so the sender wants to retry it when it resumes.
	first := east.proxy(t)
	asked, paused := make(chan struct{}), make(chan struct{})
	failOncePaused := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		close(asked)
		select {
		case <-paused:
		case <-ctx.Done():
		}
		testcluster.Status(http.StatusServiceUnavailable, 0)(w, r, next)
	}
	first.Use(testcluster.When(deletes, testcluster.First(1, failOncePaused)))
	second := east.proxy(t)
	second.Use(testcluster.When(deletes, testcluster.Status(http.StatusServiceUnavailable, 0)))

	pausedReplica := startReplica(t, database, through(first))
	must(pausedReplica.CreateJob(ctx, &v1.CreateJobRequest{JobId: "j", Spec: spec}))(t)
	select {
	case <-asked:
	case <-ctx.Done():
		t.Fatal("no DELETE came")
	}
	successor := startReplica(t, database, through(second))
	pausedReplica.signal(syscall.SIGSTOP)
	since := time.Now()
	await(t, "the other replica to carry on", func() bool { return second.Count(deletes) > 0 })
	t.Log("another replica was deleting after", time.Since(since))

	close(paused)
	pausedReplica.signal(syscall.SIGCONT)
	await(t, "the first replica to put the job down", func() bool { return pausedReplica.running() == 0 })
	require.Equal(t, 1, first.Count(deletes))
	require.True(t, must(east.Exists(ctx, ref))(t))

	second.Use()
	successor.requireEnd(ctx, "j", v1.Job_SUCCEEDED)
	require.False(t, must(east.Exists(ctx, ref))(t))
	pausedReplica.awaitReadiness(http.StatusOK)
	storetest.Same(t, successor.events(ctx, "j", 0), pausedReplica.events(ctx, "j", 0))
}

func TestJobsOutliveAnOutageOfTheDatabase(t *testing.T) {
	t.Parallel()
	server, database := newDatabase(t)
	r := startReplica(t, database, bothClusters(t), []string{"--log-level", "debug"})
	ctx := east.admin(testContext(t))
	ref, spec := east.createTarget(t, held)
	must(r.CreateJob(ctx, &v1.CreateJobRequest{JobId: "j", Spec: spec}))(t)
	r.awaitAsked(ctx, "j")

	require.NoError(t, server.Down())
	require.Contains(t, r.awaitReadiness(http.StatusServiceUnavailable), "the store")
	kept, another := east.createTarget(t, "")
	_, get := r.GetJob(ctx, &v1.GetJobRequest{Id: "j"})
	_, list := r.ListJobs(ctx, &v1.ListJobsRequest{})
	_, create := r.CreateJob(ctx, &v1.CreateJobRequest{Spec: another})
	for _, err := range []error{get, list, create} {
		requireCode(t, codes.Unavailable, err)
		require.NotContains(t, err.Error(), server.Password)
	}
	await(t, "the job to be released", func() bool { return r.running() == 0 })
	require.NoError(t, east.release(ctx, ref))

	require.NoError(t, server.Up(ctx))
	r.awaitReadiness(http.StatusOK)
	r.requireEnd(ctx, "j", v1.Job_SUCCEEDED)
	require.True(t, must(east.Exists(ctx, kept))(t))
	require.NotContains(t, r.log(), server.Password)
}

func TestAnImportedJobCarriesOn(t *testing.T) {
	t.Parallel()
	_, database := newDatabase(t)
	dir := t.TempDir()
	old := startReplica(t, []string{"--data-dir", dir, "--kubeconfig", east.Kubeconfig})
	ctx := withToken(testContext(t), "", east.Token)
	ref, spec := east.createTarget(t, held)
	must(old.CreateJob(ctx, &v1.CreateJobRequest{JobId: "j", Spec: spec}))(t)
	old.awaitAsked(ctx, "j")

	args := append([]string{"import", dir, "--cluster", east.name}, database...)
	output, err := command(t, "teardownd", args...).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "stop that teardownd")
	old.kill()
	require.Contains(t, string(must(command(t, "teardownd", args...).CombinedOutput())(t)), "Copied 1 job, 1 unfinished")

	// A replica that lacks the job's cluster must leave it for one that has it.
	stranger := startReplica(t, database, clusterFlags(t, map[string]*rest.Config{west.name: west.Config}))
	await(t, "the job to be passed over", func() bool {
		return strings.Contains(stranger.log(), "waits for a server that has its cluster")
	})
	require.NoError(t, east.release(ctx, ref))
	startReplica(t, database, bothClusters(t)).requireEnd(east.admin(ctx), "j", v1.Job_SUCCEEDED)
}
