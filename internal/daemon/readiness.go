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
	// probeEvery bounds what probes, which need no token, cost the cluster.
	probeEvery   = time.Second
	probeTimeout = 3 * time.Second
)

// probe checks something that the server cannot work without.
type probe struct {
	name  string
	check func(context.Context) error
}

// readiness answers /readyz and gRPC health. It looks only when asked, so a
// server that is ready and idle sends the cluster nothing.
type readiness struct {
	*health.Server
	log    *slog.Logger
	probes []probe

	mu     sync.Mutex
	probed time.Time
	// away names the probes that failed.
	away []string
}

func newReadiness(log *slog.Logger, probes ...probe) *readiness {
	r := &readiness{Server: health.NewServer(), log: log, probes: probes}
	r.publish(healthv1.HealthCheckResponse_NOT_SERVING)
	return r
}

// Check implements gRPC health.
func (r *readiness) Check(ctx context.Context, request *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	r.ready(ctx)
	return r.Server.Check(ctx, request)
}

// ready returns what keeps the server from being ready.
func (r *readiness) ready(ctx context.Context) (away []string) {
	// Others share the result, so a probe that hangs up must not spoil it.
	return r.probe(context.WithoutCancel(ctx))
}

// recheck looks again, unless the last look found all well and so does a cheap check.
func (r *readiness) recheck(ctx context.Context, cheap func(context.Context) error) {
	r.mu.Lock()
	well := !r.probed.IsZero() && len(r.away) == 0
	r.mu.Unlock()
	if !well || cheap(ctx) != nil {
		r.probe(ctx)
	}
}

func (r *readiness) probe(ctx context.Context) (away []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.probed) < probeEvery {
		return r.away
	}
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var failure error
	for _, probe := range r.probes {
		if err := probe.check(limited); err != nil {
			away, failure = append(away, probe.name), errors.Join(failure, err)
		}
	}
	switch changed := r.probed.IsZero() || !slices.Equal(away, r.away); {
	case ctx.Err() != nil:
		return away
	case changed && failure == nil:
		r.log.Info("ready")
		r.publish(healthv1.HealthCheckResponse_SERVING)
	case changed:
		r.log.Warn("not ready", "error", failure)
		r.publish(healthv1.HealthCheckResponse_NOT_SERVING)
	}
	r.probed, r.away = time.Now(), away
	return away
}

func (r *readiness) publish(status healthv1.HealthCheckResponse_ServingStatus) {
	r.SetServingStatus("", status)
	r.SetServingStatus(v1.TeardownService_ServiceDesc.ServiceName, status)
}
