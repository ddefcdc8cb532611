package daemon_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/daemon"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

const (
	waitTimeout = time.Minute
	tick        = 20 * time.Millisecond
	anyPort     = "127.0.0.1:0"
)

var cluster *testcluster.Cluster

func TestMain(m *testing.M) {
	suite.Main(m, 2, func(s *suite.Suite) (err error) {
		s.CheckLeaks()
		cluster, err = s.StartCluster(testcluster.Options{})
		return err
	})
}

func options(t *testing.T) daemon.Options {
	return daemon.Options{Cluster: cluster.Config, DataDir: t.TempDir(), HTTPAddr: anyPort, GRPCAddr: anyPort}
}

// server is a daemon, and its administrator's client.
type server struct {
	*daemon.Daemon
	t      *testing.T
	ctx    context.Context
	conn   *grpc.ClientConn
	client v1.TeardownServiceClient
}

func start(t *testing.T, opts daemon.Options) *server {
	t.Helper()
	d, err := daemon.Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	ctx, cancel := context.WithTimeout(t.Context(), 2*waitTimeout)
	t.Cleanup(cancel)
	s := &server{Daemon: d, t: t, ctx: metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+cluster.Token)}
	s.dial(insecure.NewCredentials())
	return s
}

func (s *server) dial(creds credentials.TransportCredentials) {
	conn, err := grpc.NewClient(s.GRPCAddr(), grpc.WithTransportCredentials(creds))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, conn.Close()) })
	s.conn = conn
	s.client = v1.NewTeardownServiceClient(conn)
}

// get makes a call without a token.
func get(t *testing.T, addr, path string) (int, string) {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + addr + path)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode, string(body)
}

func (s *server) awaitPage(path string, code int, text string) {
	s.t.Helper()
	what := fmt.Sprintf("%s to give %d %s", path, code, text)
	require.NoError(s.t, testcluster.Await(s.ctx, what, func(context.Context) (bool, error) {
		gotCode, body := get(s.t, s.HTTPAddr(), path)
		return gotCode == code && strings.Contains(body, text), nil
	}))
}

const (
	plain = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	stuck = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, finalizers: [example.com/never]}}"
)

// run applies an object in a new namespace, and starts a job to delete it.
func (s *server) run(id, manifest string) testcluster.Ref {
	s.t.Helper()
	namespace, err := cluster.NewNamespace(s.ctx, "daemon")
	require.NoError(s.t, err)
	refs, err := cluster.Apply(s.ctx, namespace, "---\n"+manifest)
	require.NoError(s.t, err)
	_, err = s.client.CreateJob(s.ctx, &v1.CreateJobRequest{JobId: id, Spec: &v1.Spec{
		Namespace: namespace,
		Targets:   []*v1.Target{{Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: "cm", Name: "a"}}}},
	}})
	require.NoError(s.t, err)
	return refs[0]
}

func (s *server) awaitAsked(id string) (job *v1.Job) {
	s.t.Helper()
	require.NoError(s.t, testcluster.Await(s.ctx, "the DELETE", func(context.Context) (_ bool, err error) {
		job, err = s.client.GetJob(s.ctx, &v1.GetJobRequest{Id: id})
		return job.GetAllAsked(), err
	}))
	return job
}

func (s *server) wait(id string) *v1.Job {
	s.t.Helper()
	job, err := s.client.WaitJob(s.ctx, &v1.WaitJobRequest{Id: id})
	require.NoError(s.t, err)
	require.True(s.t, job.GetDone())
	return job
}

func release(t *testing.T, ref testcluster.Ref) {
	require.NoError(t, cluster.Patch(t.Context(), ref, `{metadata: {finalizers: null}}`))
}

// command runs teardownd to its end.
func command(ctx context.Context, stdout, stderr io.Writer, args ...string) error {
	cmd := daemon.Command()
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	return cmd.ExecuteContext(ctx)
}
