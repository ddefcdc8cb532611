// Package telemetry is teardownd's metrics and traces. No label holds a job's
// ID, a user or an object's name, so the number of series is bounded.
package telemetry

import (
	"context"
	"errors"
	"net/http"
	"path"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"teardown.dev/teardown/internal/version"
)

// Metrics counts what one server does.
type Metrics struct {
	registry *prometheus.Registry
	jobs     *jobMetrics

	clusterRequests *prometheus.CounterVec
	clusterUp       *prometheus.GaugeVec
	throttled       prometheus.Counter
	httpRequests    *prometheus.CounterVec
	grpcRequests    *prometheus.CounterVec
}

// NewMetrics returns metrics in a registry of their own.
func NewMetrics() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	factory.NewGauge(prometheus.GaugeOpts{
		Name: "teardown_build_info", Help: "Always 1, with the server's version.",
		ConstLabels: prometheus.Labels{"version": version.Version},
	}).Set(1)
	return &Metrics{
		registry: registry,
		jobs:     newJobMetrics(factory),
		clusterRequests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "teardown_cluster_requests_total", Help: "Requests to the Kubernetes API server.",
		}, []string{"method", "code"}),
		clusterUp: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "teardown_cluster_up", Help: "Whether the last request to a named cluster got an answer.",
		}, []string{"cluster"}),
		throttled: factory.NewCounter(prometheus.CounterOpts{
			Name: "teardown_cluster_throttled_total", Help: "Requests that the Kubernetes API server answered with 429.",
		}),
		httpRequests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "teardown_http_requests_total", Help: "REST calls answered.",
		}, []string{"code"}),
		grpcRequests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "teardown_grpc_requests_total", Help: "gRPC calls answered.",
		}, []string{"method", "code"}),
	}
}

// Handler serves the metrics to Prometheus.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// CountHTTP counts the calls that a handler answers.
func (m *Metrics) CountHTTP(next http.Handler) http.Handler {
	return promhttp.InstrumentHandlerCounter(m.httpRequests, next)
}

// CountGRPC returns the options that make a server count its calls.
func (m *Metrics) CountGRPC() []grpc.ServerOption {
	count := func(method string, err error) {
		m.grpcRequests.WithLabelValues(path.Base(method), status.Code(err).String()).Inc()
	}
	unary := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		response, err := handler(ctx, request)
		count(info.FullMethod, err)
		return response, err
	}
	streaming := func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		err := handler(srv, stream)
		count(info.FullMethod, err)
		return err
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary), grpc.ChainStreamInterceptor(streaming)}
}

// CountCluster returns a wrapper that counts the requests to a cluster, whose name may be empty.
func (m *Metrics) CountCluster(name string) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return &countingTransport{metrics: m, cluster: name, next: next}
	}
}

type countingTransport struct {
	metrics *Metrics
	cluster string
	next    http.RoundTripper
}

func (t *countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	code := "error"
	up := 0.0
	if err == nil {
		code = strconv.Itoa(response.StatusCode)
		up = 1
		if response.StatusCode == http.StatusTooManyRequests {
			t.metrics.throttled.Inc()
		}
	}
	t.metrics.clusterRequests.WithLabelValues(request.Method, code).Inc()
	if t.cluster != "" && !errors.Is(request.Context().Err(), context.Canceled) {
		t.metrics.clusterUp.WithLabelValues(t.cluster).Set(up)
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the connections, to close them.
func (t *countingTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
