package telemetry

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func blocked(index int32, age time.Duration) *v1.Resource {
	return &v1.Resource{
		Index: index, State: v1.Resource_DELETING, StartTime: timestamppb.New(time.Now().Add(-age)),
		Blockers: []*v1.Blocker{{Type: v1.Blocker_FINALIZER}},
	}
}

func TestOldestStuckObject(t *testing.T) {
	m := NewMetrics()
	hours := func() int { return int(m.jobs.oldestStuck() / time.Hour.Seconds()) }
	m.OnHold(&v1.Job{Id: "a"})
	m.OnEvent("elsewhere", &v1.Event{Type: v1.Event_JOB, Job: &v1.Job{}})
	dropped := m.OnHold(&v1.Job{Id: "resumed", Problems: []*v1.Resource{blocked(0, time.Hour)}})
	m.OnEvent("a", &v1.Event{Type: v1.Event_BLOCKED, Resource: blocked(0, 3*time.Hour)})
	m.OnEvent("a", &v1.Event{Type: v1.Event_BLOCKED, Resource: blocked(1, 2*time.Hour)})
	require.Equal(t, 3, hours())
	require.EqualValues(t, 2, m.jobs.countRunning())

	m.OnEvent("a", &v1.Event{Type: v1.Event_RESOURCE, Resource: &v1.Resource{Index: 0, State: v1.Resource_DELETED}})
	require.Equal(t, 2, hours())

	failed := &v1.Job{Done: true, State: v1.Job_FAILED, Counts: &v1.Counts{Deleted: 1, TimedOut: 1}}
	m.OnEvent("a", &v1.Event{Type: v1.Event_JOB, Job: failed})
	require.Equal(t, 1, hours())
	require.EqualValues(t, 1, m.jobs.countRunning())
	require.EqualValues(t, 1, testutil.ToFloat64(m.jobs.ended.WithLabelValues("FAILED")))
	require.EqualValues(t, 1, testutil.ToFloat64(m.jobs.objects.WithLabelValues("TIMED_OUT")))

	dropped()
	require.Zero(t, m.jobs.countRunning())
	require.Zero(t, m.jobs.oldestStuck())

	problems, err := testutil.GatherAndLint(m.registry)
	require.NoError(t, err)
	require.Empty(t, problems)
}

func TestThrottlingIsCounted(t *testing.T) {
	busy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer busy.Close()
	m := NewMetrics()
	response, err := (&http.Client{Transport: m.CountCluster("")(busy.Client().Transport)}).Get(busy.URL)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.EqualValues(t, 1, testutil.ToFloat64(m.throttled))
	require.EqualValues(t, 1, testutil.ToFloat64(m.clusterRequests.WithLabelValues("GET", "429")))
}

func TestTracesOnlyWhenAsked(t *testing.T) {
	const endpoint = "http://127.0.0.1:4318"
	for _, c := range []struct {
		env           map[string]string
		want, refusal string
	}{
		{},
		{env: map[string]string{"OTEL_SERVICE_NAME": "x"}},
		{env: map[string]string{"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}, want: "http/protobuf"},
		{env: map[string]string{"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, want: "grpc"},
		{env: map[string]string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint, "OTEL_SDK_DISABLED": "TRUE"}},
		{env: map[string]string{"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_TRACES_EXPORTER": "none"}},
		{env: map[string]string{"OTEL_TRACES_EXPORTER": "zipkin"}, refusal: "use otlp or none"},
		{
			env:     map[string]string{"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"},
			refusal: "use grpc or",
		},
	} {
		got, err := traceProtocol(func(name string) string { return c.env[name] })
		if c.refusal != "" {
			require.ErrorContains(t, err, c.refusal)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, c.want, got, c.env)
	}
}
