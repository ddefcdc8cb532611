package daemon_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/daemon"
	"teardown.dev/teardown/internal/version"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/test/testcluster"
)

func TestCommandLogsItsAddressesAndStops(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	logs, stderr := io.Pipe()
	go func() {
		stderr.CloseWithError(command(ctx, io.Discard, stderr,
			"--data-dir", t.TempDir(), "--kubeconfig", cluster.Kubeconfig, "--http-addr", anyPort, "--grpc-addr", anyPort))
	}()
	var line struct{ Msg, HTTP, GRPC string }
	decoder := json.NewDecoder(logs)
	for line.Msg != "listening" {
		require.NoError(t, decoder.Decode(&line))
	}
	code, _ := get(t, line.HTTP, "/healthz")
	require.Equal(t, http.StatusOK, code)
	require.NotEmpty(t, line.GRPC)

	stop()
	for decoder.More() {
		require.NoError(t, decoder.Decode(&line))
	}
	require.ErrorIs(t, decoder.Decode(&line), io.EOF)
}

func TestVersion(t *testing.T) {
	var out strings.Builder
	require.NoError(t, command(t.Context(), &out, io.Discard, "--version"))
	require.Contains(t, out.String(), version.Version)
}

func TestBadFlags(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	good := []string{
		"--data-dir", t.TempDir(), "--kubeconfig", cluster.Kubeconfig, "--http-addr", anyPort, "--grpc-addr", anyPort,
	}
	for flags, want := range map[string]string{
		"--data-dir=":                                    "--data-dir is required",
		"--kubeconfig=":                                  "name the cluster with --kubeconfig",
		"--kubeconfig= --context=a":                      "--context needs --kubeconfig",
		"--context=nowhere":                              "nowhere",
		"--http-addr=:0":                                 "--behind-tls-proxy",
		"--grpc-addr=0.0.0.0:0":                          "--behind-tls-proxy",
		"--http-addr=8080":                               "--http-addr",
		"--tls-cert-file=a":                              "go together",
		"--tls-cert-file=a --tls-key-file=b":             "reading the certificate a",
		"--retention=-1h":                                "--retention",
		"--max-streams=-1":                               "--max-streams",
		"--log-level=loud":                               "--log-level",
		"--grpc-addr=" + start(t, options(t)).GRPCAddr(): "--grpc-addr",
	} {
		err := command(t.Context(), io.Discard, io.Discard, append(good, strings.Fields(flags)...)...)
		require.ErrorContains(t, err, want, flags)
	}
}

func TestOneServerToADataFolder(t *testing.T) {
	opts := options(t)
	start(t, opts)
	_, err := daemon.Start(t.Context(), opts)
	require.ErrorIs(t, err, bolt.ErrLocked)
}

func TestWhatNeedsNoToken(t *testing.T) {
	s := start(t, options(t))
	for path, want := range map[string]int{
		"/healthz": http.StatusOK, "/readyz": http.StatusOK, "/metrics": http.StatusOK, "/openapi.json": http.StatusOK,
		"/v1/jobs": http.StatusUnauthorized, "/debug/pprof/": http.StatusNotFound, "/backup": http.StatusNotFound,
	} {
		s.awaitPage(path, want, "")
	}
	require.Equal(t, healthv1.HealthCheckResponse_SERVING, s.health())

	stream, err := reflectionv1.NewServerReflectionClient(s.conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&reflectionv1.ServerReflectionRequest{
		MessageRequest: &reflectionv1.ServerReflectionRequest_FileContainingSymbol{
			FileContainingSymbol: v1.TeardownService_ServiceDesc.ServiceName,
		},
	}))
	described, err := stream.Recv()
	require.NoError(t, err)
	require.NotEmpty(t, described.GetFileDescriptorResponse().GetFileDescriptorProto())
}

func (s *server) health() healthv1.HealthCheckResponse_ServingStatus {
	health, err := healthv1.NewHealthClient(s.conn).Check(s.t.Context(), &healthv1.HealthCheckRequest{})
	require.NoError(s.t, err)
	return health.GetStatus()
}

func TestOpenAPIDescribesEveryMethod(t *testing.T) {
	_, text := get(t, start(t, options(t)).HTTPAddr(), "/openapi.json")
	var document struct {
		Security []map[string]any
		Paths    map[string]map[string]struct {
			OperationID string
			Responses   map[string]struct{ Schema map[string]any }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(text), &document))
	require.Contains(t, document.Security[0], "bearer")
	methods := v1.File_teardown_v1_service_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		require.Contains(t, text, `"operationId": "`+methods.Get(i).Name()+`"`)
	}
	eventSchema := document.Paths["/v1/jobs/{id}/events"]["get"].Responses["200"].Schema
	require.Equal(t, map[string]any{"$ref": "#/definitions/Event"}, eventSchema)
}

func TestReadinessFollowsTheCluster(t *testing.T) {
	proxy, err := cluster.StartProxy()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Stop()) })
	unavailable := testcluster.Status(http.StatusServiceUnavailable, 0)
	proxy.Use(unavailable)
	opts := options(t)
	opts.Cluster = proxy.Config
	s := start(t, opts)
	s.awaitPage("/healthz", http.StatusOK, "")
	s.awaitPage("/readyz", http.StatusServiceUnavailable, "")
	require.Equal(t, healthv1.HealthCheckResponse_NOT_SERVING, s.health())

	proxy.Use()
	s.awaitPage("/readyz", http.StatusOK, "")
	s.run("a", plain)
	require.Equal(t, v1.Job_SUCCEEDED, s.wait("a").GetState())

	proxy.Use(unavailable)
	s.awaitPage("/readyz", http.StatusServiceUnavailable, "")
}

func TestShutdownHandsJobsOver(t *testing.T) {
	opts := options(t)
	first := start(t, opts)
	ref := first.run("a", stuck)
	before := first.awaitAsked("a")
	stream, err := first.client.WatchEvents(first.ctx, &v1.WatchEventsRequest{Id: "a"})
	require.NoError(t, err)
	last, err := stream.Recv()
	require.NoError(t, err)

	require.NoError(t, first.Close())
	for err == nil {
		var event *v1.Event
		event, err = stream.Recv()
		if err == nil {
			last = event
		}
	}
	require.Equal(t, codes.Unavailable, status.Code(err))

	second := start(t, opts)
	second.awaitPage("/metrics", http.StatusOK, "teardown_jobs_running 1\n")
	release(t, ref)
	stream, err = second.client.WatchEvents(second.ctx, &v1.WatchEventsRequest{Id: "a", AfterSequence: last.GetSequence()})
	require.NoError(t, err)
	for !last.GetJob().GetDone() {
		event, err := stream.Recv()
		require.NoError(t, err)
		require.Equal(t, last.GetSequence()+1, event.GetSequence())
		last = event
	}
	require.Equal(t, v1.Job_SUCCEEDED, last.GetJob().GetState())
	require.Equal(t, before.GetDeadline().AsTime(), last.GetJob().GetDeadline().AsTime())
}

func TestRetentionKeepsRunningJobs(t *testing.T) {
	opts := options(t)
	opts.Retention = time.Millisecond
	s := start(t, opts)
	s.run("running", stuck)
	s.run("finished", plain)
	require.Eventually(t, func() bool {
		_, err := s.client.GetJob(s.ctx, &v1.GetJobRequest{Id: "finished"})
		return status.Code(err) == codes.NotFound
	}, waitTimeout, tick)
	s.awaitAsked("running")
}

func TestMetricsCountAJobWithoutNamingIt(t *testing.T) {
	s := start(t, options(t))
	ref := s.run("my-job", plain)
	s.wait("my-job")
	for _, line := range []string{
		`teardown_jobs_total{state="SUCCEEDED"} 1`,
		`teardown_jobs_total{state="FAILED"} 0`,
		`teardown_jobs_running 0`,
		`teardown_objects_total{state="DELETED"} 1`,
		`teardown_object_gone_seconds_count 1`,
		`teardown_cluster_requests_total{code="200",method="DELETE"} 1`,
		`teardown_grpc_requests_total{code="OK",method="CreateJob"} 1`,
	} {
		s.awaitPage("/metrics", http.StatusOK, line+"\n")
	}
	_, page := get(t, s.HTTPAddr(), "/metrics")
	require.NotContains(t, page, "my-job")
	require.NotContains(t, page, ref.Namespace)
}

func TestTracesReachACollector(t *testing.T) {
	var traced atomic.Bool
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil && strings.Contains(string(body), "traced-job") {
			traced.Store(true)
		}
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	defer otel.SetTracerProvider(noop.NewTracerProvider())

	s := start(t, options(t))
	s.run("traced-job", plain)
	s.wait("traced-job")
	require.NoError(t, s.Close())
	require.True(t, traced.Load())
}

func TestTheDocumentedRightsAreEnough(t *testing.T) {
	manual, err := os.ReadFile("../../docs/server.md")
	require.NoError(t, err)
	var role rbacv1.ClusterRole
	require.NoError(t, yaml.UnmarshalStrict(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(manual)[1], &role))
	namespace, err := cluster.NewNamespace(t.Context(), "rights")
	require.NoError(t, err)
	own, err := cluster.ClusterAccount(t.Context(), namespace, "teardownd", role.Rules...)
	require.NoError(t, err)
	// A service account's token carries a UID and extras.
	rule := testcluster.Rule("", "configmaps", "get,list,watch,delete")
	caller, err := cluster.ClusterAccount(t.Context(), namespace, "ci", rule)
	require.NoError(t, err)

	opts := options(t)
	opts.Cluster = own.Config
	s := start(t, opts)
	s.ctx = metadata.NewOutgoingContext(s.ctx, metadata.Pairs("authorization", "Bearer "+caller.Token))
	s.run("a", plain)
	job := s.wait("a")
	require.Equal(t, v1.Job_SUCCEEDED, job.GetState(), job.GetMessage())
	require.Equal(t, caller.User, job.GetCreator())
}
