package daemon

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

const (
	// probeEvery bounds what probes, which need no token, cost the cluster.
	probeEvery   = time.Second
	probeTimeout = 3 * time.Second
)

// readiness answers /readyz and gRPC health. It looks only when asked, so a
// server that is ready and idle sends the cluster nothing.
type readiness struct {
	*health.Server
	log    *slog.Logger
	probes []func(context.Context) error

	mu      sync.Mutex
	probed  time.Time
	failure error
}

func newReadiness(log *slog.Logger, probes ...func(context.Context) error) *readiness {
	r := &readiness{Server: health.NewServer(), log: log, probes: probes}
	r.publish(healthv1.HealthCheckResponse_NOT_SERVING)
	return r
}

// Check implements gRPC health.
func (r *readiness) Check(ctx context.Context, request *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	r.ready(ctx)
	return r.Server.Check(ctx, request)
}

func (r *readiness) ready(ctx context.Context) bool {
	// Others share the result, so a probe that hangs up must not spoil it.
	return r.probe(context.WithoutCancel(ctx))
}

// recheck looks again unless the last look found all well.
func (r *readiness) recheck(ctx context.Context) {
	r.mu.Lock()
	well := !r.probed.IsZero() && r.failure == nil
	r.mu.Unlock()
	if !well {
		r.probe(ctx)
	}
}

func (r *readiness) probe(ctx context.Context) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.probed) < probeEvery {
		return r.failure == nil
	}
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var failure error
	for _, probe := range r.probes {
		failure = errors.Join(failure, probe(limited))
	}
	switch changed := r.probed.IsZero() || (failure == nil) != (r.failure == nil); {
	case ctx.Err() != nil:
		return false
	case changed && failure == nil:
		r.log.Info("ready")
		r.publish(healthv1.HealthCheckResponse_SERVING)
	case changed:
		r.log.Warn("not ready", "error", failure)
		r.publish(healthv1.HealthCheckResponse_NOT_SERVING)
	}
	r.probed, r.failure = time.Now(), failure
	return failure == nil
}

func (r *readiness) publish(status healthv1.HealthCheckResponse_ServingStatus) {
	r.SetServingStatus("", status)
	r.SetServingStatus(v1.TeardownService_ServiceDesc.ServiceName, status)
}
