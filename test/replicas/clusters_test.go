//go:build linux

package replicas

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/client-go/rest"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/test/testcluster"
)

func dataDir(t *testing.T) []string { return []string{"--data-dir", t.TempDir()} }

func TestASpecPicksItsClusterAndNoOtherSeesTheToken(t *testing.T) {
	t.Parallel()
	ref, spec := east.createTarget(t, "")
	token := must(east.Account(t.Context(), ref.Namespace, "ci", testcluster.Rule("*", "*", "*")))(t).Token
	var shown atomic.Bool
	watched := west.proxy(t)
	watched.Use(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte(token)) {
			shown.Store(true)
		}
		next.ServeHTTP(w, r)
	})
	clusters := clusterFlags(t, map[string]*rest.Config{east.name: east.Config, west.name: watched.Config})
	r := startReplica(t, dataDir(t), clusters)
	unnamed := withToken(testContext(t), "", token)
	named := withToken(testContext(t), east.name, token)
	_, theirs := west.createTarget(t, "")
	must(r.CreateJob(west.admin(unnamed), &v1.CreateJobRequest{JobId: "theirs", Spec: theirs}))(t)

	refuse := func(ctx context.Context, cluster, want string) {
		t.Helper()
		spec.Cluster = cluster
		_, err := r.CreateJob(ctx, &v1.CreateJobRequest{Spec: spec})
		requireCode(t, codes.InvalidArgument, err)
		require.ErrorContains(t, err, want)
	}
	refuse(unnamed, "", "several clusters")
	refuse(unnamed, "https://127.0.0.1:1", "no cluster named")
	refuse(withToken(unnamed, "north", token), "", "no cluster named")
	refuse(named, west.name, "a job runs in its token's cluster")
	_, err := r.GetJob(unnamed, &v1.GetJobRequest{Id: "theirs"})
	requireCode(t, codes.InvalidArgument, err)
	_, err = r.GetJob(named, &v1.GetJobRequest{Id: "theirs"})
	requireCode(t, codes.NotFound, err)

	spec.Cluster = east.name
	bearer := []string{"Authorization", "Bearer " + token}
	padded := protojson.Format(spec) + strings.Repeat(" ", 1<<20)
	code, body := r.rest(http.MethodPost, "/v1/jobs:plan", padded, bearer...)
	require.Equal(t, http.StatusRequestEntityTooLarge, code)
	require.Contains(t, body, service.ClusterHeader)
	code, body = r.rest(http.MethodPost, "/v1/jobs:plan", padded, append(bearer, service.ClusterHeader, east.name)...)
	require.Equal(t, http.StatusOK, code, body)
	code, body = r.rest(http.MethodPost, "/v1/jobs?jobId=ours", protojson.Format(spec), bearer...)
	require.Equal(t, http.StatusOK, code, body)
	require.Equal(t, east.name, r.requireEnd(named, "ours", v1.Job_SUCCEEDED).GetCluster().GetName())
	require.False(t, must(east.Exists(named, ref))(t))
	require.False(t, shown.Load())

	// West sees the token only if the caller names west, and east's acceptance of it does not count there.
	_, err = r.ListJobs(withToken(unnamed, west.name, token), &v1.ListJobsRequest{})
	requireCode(t, codes.Unauthenticated, err)
	require.True(t, shown.Load())
}

func TestNamesakesInTwoClustersAreStrangers(t *testing.T) {
	t.Parallel()
	r := startReplica(t, dataDir(t), bothClusters(t), []string{"--max-active-jobs", "1"})
	ctx := testContext(t)
	// Both are called admin, and have every right in their own cluster.
	for _, s := range []*namedCluster{east, west} {
		_, spec := s.createTarget(t, held)
		job := must(r.CreateJob(s.admin(ctx), &v1.CreateJobRequest{JobId: s.name, RequestId: "same", Spec: spec}))(t)
		require.Equal(t, []string{s.name, testcluster.AdminUser}, []string{job.GetId(), job.GetCreator()})
	}
	requireHidden := func() {
		t.Helper()
		stranger := west.admin(ctx)
		_, get := r.GetJob(stranger, &v1.GetJobRequest{Id: east.name})
		_, cancel := r.CancelJob(stranger, &v1.CancelJobRequest{Id: east.name})
		_, retry := r.RetryJob(stranger, &v1.RetryJobRequest{Id: east.name})
		_, forget := r.DeleteJob(stranger, &v1.DeleteJobRequest{Id: east.name})
		for _, err := range []error{get, cancel, retry, forget, r.follow(stranger, east.name, 0, func(*v1.Event) {})} {
			requireCode(t, codes.NotFound, err)
		}
		for _, s := range []*namedCluster{east, west} {
			jobs := must(r.ListJobs(s.admin(ctx), &v1.ListJobsRequest{}))(t).GetJobs()
			require.Len(t, jobs, 1)
			require.Equal(t, s.name, jobs[0].GetId())
		}
	}
	requireHidden()
	must(r.CancelJob(east.admin(ctx), &v1.CancelJobRequest{Id: east.name}))(t)
	requireHidden()
}

func TestADeadOrSlowClusterDelaysNoOther(t *testing.T) {
	t.Parallel()
	dead := must(west.StartProxy())(t)
	slow := west.proxy(t)
	require.NoError(t, dead.Stop())
	slow.Use(testcluster.Hang())
	configs := map[string]*rest.Config{east.name: east.Config, "dead": dead.Config, "slow": slow.Config}
	r := startReplica(t, dataDir(t), clusterFlags(t, configs))
	ctx := testContext(t)

	// More callers hang on the slow cluster than the limit on concurrent token reviews for one cluster.
	for i := range 40 {
		go func() { _, _ = r.ListJobs(withToken(ctx, "slow", strings.Repeat("x", i+1)), &v1.ListJobsRequest{}) }()
	}
	await(t, "the slow cluster to be asked", func() bool {
		return slow.Count(testcluster.Request{Resource: "tokenreviews"}) >= 16
	})
	ref, spec := east.createTarget(t, "")
	job := must(r.CreateJob(east.admin(ctx), &v1.CreateJobRequest{Spec: spec}))(t)
	r.requireEnd(east.admin(ctx), job.GetId(), v1.Job_SUCCEEDED)
	require.False(t, must(east.Exists(ctx, ref))(t))

	_, err := r.ListJobs(withToken(ctx, "dead", west.Token), &v1.ListJobsRequest{})
	requireCode(t, codes.Unavailable, err)
	code, _ := r.rest(http.MethodGet, "/readyz", "")
	require.Equal(t, http.StatusOK, code)
	_, metrics := r.rest(http.MethodGet, "/metrics", "")
	require.Contains(t, metrics, `teardown_cluster_up{cluster="dead"} 0`)
	require.Contains(t, metrics, `teardown_cluster_up{cluster="east"} 1`)
}

func TestOneClusterNeedsNoNameAndIgnoresNone(t *testing.T) {
	t.Parallel()
	ctx := withToken(testContext(t), "", east.Token)
	oneCluster := clusterFlags(t, map[string]*rest.Config{east.name: east.Config})
	for _, flags := range [][]string{{"--kubeconfig", east.Kubeconfig}, oneCluster} {
		r := startReplica(t, dataDir(t), flags)
		_, spec := east.createTarget(t, "")
		spec.Cluster = west.name
		_, err := r.CreateJob(ctx, &v1.CreateJobRequest{Spec: spec})
		requireCode(t, codes.InvalidArgument, err)
		spec.Cluster = ""
		r.requireEnd(ctx, must(r.CreateJob(ctx, &v1.CreateJobRequest{Spec: spec}))(t).GetId(), v1.Job_SUCCEEDED)
	}
}

func TestARequestIDDoesNotAnswerForARebuiltCluster(t *testing.T) {
	t.Parallel()
	address := east.proxy(t)
	r := startReplica(t, dataDir(t), []string{"--kubeconfig", address.Kubeconfig})
	ctx := withToken(testContext(t), "", address.Config.BearerToken)
	// The second spec names a kind that the new cluster lacks, so it cannot be resolved there.
	const group = "rebuilt.example.com"
	_, plain := east.createTarget(t, "")
	must(east.Apply(ctx, "", testcluster.WidgetCRD(group)))(t)
	widgets := &v1.Spec{Namespace: plain.GetNamespace(), Targets: []*v1.Target{
		{Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: "widgets." + group, Name: "none"}}},
	}}
	calls := []*v1.CreateJobRequest{{RequestId: "plain", Spec: plain}, {RequestId: "widgets", Spec: widgets}}
	for _, call := range calls {
		await(t, "the job to be accepted", func() bool {
			_, err := r.CreateJob(ctx, call)
			return err == nil
		})
		r.requireEnd(ctx, must(r.CreateJob(ctx, call))(t).GetId(), v1.Job_SUCCEEDED)
	}
	address.SetUpstream(west.Cluster)
	for _, call := range calls {
		_, err := r.CreateJob(ctx, call)
		requireCode(t, codes.AlreadyExists, err)
	}
}

func TestTheCommandNamesACluster(t *testing.T) {
	t.Parallel()
	clusters := bothClusters(t)
	r := startReplica(t, dataDir(t), clusters)
	teardown := func(wantExit int, args ...string) string {
		t.Helper()
		cmd := command(t, "teardown", append(args, "--server", r.GRPC)...)
		cmd.Env = append(cmd.Env, "TEARDOWN_TOKEN="+west.Token)
		output, _ := cmd.CombinedOutput()
		require.Equal(t, wantExit, cmd.ProcessState.ExitCode(), string(output))
		return string(output)
	}
	ref, _ := west.createTarget(t, "")
	run := []string{"run", "cm/" + ref.Name, "-n", ref.Namespace, "--yes", "--job-id", "j", "--wait=false"}
	require.Contains(t, teardown(2, run...), "--cluster")
	require.Contains(t, teardown(0, append(run, "--cluster", west.name)...), "--cluster=west")
	teardown(0, "watch", "j", "--cluster", west.name)

	other, spec := west.createTarget(t, "")
	spec.Cluster = west.name
	file := filepath.Join(t.TempDir(), "spec.json")
	require.NoError(t, os.WriteFile(file, []byte(protojson.Format(spec)), 0o600))
	teardown(0, "run", "--spec", file, "--yes")
	require.Empty(t, must(west.Remaining(t.Context(), testcluster.Refs{ref, other}))(t))

	borrow := []string{"list", "--cluster", east.name, "--send-kubeconfig-token", "--kubeconfig", clusters[1]}
	require.Contains(t, teardown(2, borrow...), "needs --context")
	teardown(0, append(borrow, "--context", east.name)...)
}
