package daemon

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

const (
	// probeInterval bounds what probes, which need no token, cost the cluster.
	probeInterval = time.Second
	probeTimeout  = 3 * time.Second
)

// probe checks something that the server cannot work without.
type probe struct {
	name  string
	check func(context.Context) error
}

// readiness answers /readyz and gRPC health. It probes only on request, so a
// server that is ready and idle sends the cluster nothing.
type readiness struct {
	*health.Server
	log    *slog.Logger
	probes []probe

	mu     sync.Mutex
	probed time.Time
	// failing names the probes that failed.
	failing []string
}

func newReadiness(log *slog.Logger, probes ...probe) *readiness {
	r := &readiness{Server: health.NewServer(), log: log, probes: probes}
	r.publish(healthv1.HealthCheckResponse_NOT_SERVING)
	return r
}

// Check implements gRPC health.
func (r *readiness) Check(
	ctx context.Context, request *healthv1.HealthCheckRequest,
) (*healthv1.HealthCheckResponse, error) {
	r.ready(ctx)
	return r.Server.Check(ctx, request)
}

// ready returns what keeps the server from being ready.
func (r *readiness) ready(ctx context.Context) (failing []string) {
	// Others share the result, so a caller that disconnects must not cancel the probes.
	return r.probe(context.WithoutCancel(ctx))
}

// recheck runs the probes again, unless they all passed last time and cheapCheck passes now.
func (r *readiness) recheck(ctx context.Context, cheapCheck func(context.Context) error) {
	r.mu.Lock()
	wasReady := !r.probed.IsZero() && len(r.failing) == 0
	r.mu.Unlock()
	if !wasReady || cheapCheck(ctx) != nil {
		r.probe(ctx)
	}
}

func (r *readiness) probe(ctx context.Context) (failing []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.probed) < probeInterval {
		return r.failing
	}
	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var failure error
	for _, probe := range r.probes {
		if err := probe.check(probeCtx); err != nil {
			failing = append(failing, probe.name)
			failure = errors.Join(failure, err)
		}
	}
	changed := r.probed.IsZero() || !slices.Equal(failing, r.failing)
	switch {
	case ctx.Err() != nil:
		return failing
	case changed && failure == nil:
		r.log.Info("ready")
		r.publish(healthv1.HealthCheckResponse_SERVING)
	case changed:
		r.log.Warn("not ready", "error", failure)
		r.publish(healthv1.HealthCheckResponse_NOT_SERVING)
	}
	r.probed = time.Now()
	r.failing = failing
	return failing
}

func (r *readiness) publish(status healthv1.HealthCheckResponse_ServingStatus) {
	r.SetServingStatus("", status)
	r.SetServingStatus(v1.TeardownService_ServiceDesc.ServiceName, status)
}
