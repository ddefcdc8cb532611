// Package service is the API, over gRPC and REST.
//
// Both transports first authenticate a call, then run the same method in process, and
// last pass any error to toStatus. A method starts with begin, which applies the rate limit
// and validates the request. It then asks the runner for a change, or reads the store.
package service

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/jobs"
	"teardown.dev/teardown/store"
)

// MaxRequestBytes is the size of the largest request.
const MaxRequestBytes = 64 << 20

// Config is what a Service is made of. Runner is required, and one
// of Auth and Clusters.
type Config struct {
	Runner *jobs.Runner
	// Store is the runner's store. Without one, the service only plans and inspects.
	Store store.Store
	// Auth is for a server whose one cluster has no name.
	Auth Auth
	// Clusters has an Auth for each of the runner's named clusters.
	Clusters map[string]Auth
	// Log receives the errors that are not the caller's fault.
	Log    *slog.Logger
	Limits Limits
}

// Service implements the API. It starts no goroutines of its own.
type Service struct {
	v1.UnimplementedTeardownServiceServer

	runner   *jobs.Runner
	store    store.Store
	clusters map[string]Auth
	log      *slog.Logger
	quotas   *quotas

	draining chan struct{}
	drain    func()
}

// New returns a Service. The runner and the store stay the caller's to close.
func New(config Config) (*Service, error) {
	hasOneKindOfAuth := (config.Auth != nil) != (len(config.Clusters) > 0)
	if config.Runner == nil || !hasOneKindOfAuth {
		return nil, errors.New("a service needs a runner and a way to authenticate")
	}
	if config.Auth != nil {
		config.Clusters = map[string]Auth{"": config.Auth}
	}
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	s := &Service{
		runner:   config.Runner,
		store:    config.Store,
		clusters: config.Clusters,
		log:      config.Log,
		quotas:   newQuotas(config.Limits),
		draining: make(chan struct{}),
	}
	s.drain = sync.OnceFunc(func() { close(s.draining) })
	return s, nil
}

// Drain ends every stream and wait with Unavailable, and turns new calls away,
// so that the servers can stop gracefully.
func (s *Service) Drain() { s.drain() }

// checkInterrupted returns an error if the server is draining or the context has ended.
func (s *Service) checkInterrupted(ctx context.Context) error {
	select {
	case <-s.draining:
		return errDraining
	default:
		return ctx.Err()
	}
}
