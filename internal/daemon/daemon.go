// Package daemon is teardownd: it puts the store, the runner and the service
// together, and serves them.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"teardown.dev/teardown/internal/jobs"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/telemetry"
	"teardown.dev/teardown/internal/version"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/store/postgres"
)

const (
	dataFile = "teardown.db"
	// shutdownTimeout is how long calls under way, and then traces, get at shutdown.
	shutdownTimeout = 5 * time.Second
)

// Daemon is a running server.
type Daemon struct {
	options Options
	log     *slog.Logger
	metrics *telemetry.Metrics
	store   store.Store
	// file is the store, unless that is a database.
	file      *bolt.Store
	runner    *jobs.Runner
	service   *service.Service
	readiness *readiness

	httpAddr, grpcAddr net.Addr
	failed             chan error
	// stops undo the start, and run last to first.
	stops []func() error
	close func() error
}

// Start returns once the server is listening. It waits for no cluster, and
// starts without a database that is unreachable.
func Start(ctx context.Context, options Options) (*Daemon, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	d := &Daemon{options: options, log: options.Log, metrics: telemetry.NewMetrics(), failed: make(chan error, 1)}
	d.close = sync.OnceValue(d.stop)
	// The servers stop before the runner, so that every job accepted is also
	// handed over. They also start first: a busy port must not interrupt jobs.
	steps := []func(context.Context) error{
		d.startTraces, d.openStore, d.startService, d.startServers, d.startPeriodicTasks,
	}
	for _, start := range steps {
		if err := start(ctx); err != nil {
			return nil, errors.Join(err, d.stop())
		}
	}
	clusterAttr := slog.Any("clusters", slices.Sorted(maps.Keys(options.Clusters)))
	if options.Cluster != nil {
		clusterAttr = slog.String("cluster", options.Cluster.Host)
	}
	d.log.Info("listening", "http", d.HTTPAddr(), "grpc", d.GRPCAddr(), "tls", options.TLSCertFile != "",
		clusterAttr, "version", version.Version)
	return d, nil
}

// HTTPAddr is the address of REST, the probes and the metrics.
func (d *Daemon) HTTPAddr() string { return d.httpAddr.String() }

// GRPCAddr is the address of gRPC.
func (d *Daemon) GRPCAddr() string { return d.grpcAddr.String() }

// Failed receives the error of a listener that has stopped by itself.
func (d *Daemon) Failed() <-chan error { return d.failed }

// Close ends streams with Unavailable, and leaves running jobs for the next
// start to carry on.
func (d *Daemon) Close() error {
	d.log.Info("stopping")
	return d.close()
}

func (d *Daemon) onStop(stop func() error) { d.stops = append(d.stops, stop) }

func (d *Daemon) stop() error {
	var err error
	for _, stop := range slices.Backward(d.stops) {
		err = errors.Join(err, stop())
	}
	return err
}

func (d *Daemon) startTraces(ctx context.Context) error {
	stop, err := telemetry.StartTraces(ctx, d.log)
	if err != nil {
		return err
	}
	d.onStop(func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		if err := stop(ctx); err != nil {
			d.log.Warn("the last traces were not sent", "error", err)
		}
		return nil
	})
	return nil
}

func (d *Daemon) openStore(ctx context.Context) (err error) {
	if d.options.DatabaseURL != "" {
		d.store, err = postgres.Open(ctx, d.options.DatabaseURL, d.log)
	} else {
		d.file, err = bolt.Open(filepath.Join(d.options.DataDir, dataFile))
		d.store = d.file
	}
	if errors.Is(err, bolt.ErrLocked) {
		return fmt.Errorf("%w; stop the other teardownd, or use another --data-dir", err)
	}
	if err != nil {
		return err
	}
	d.onStop(d.store.Close)
	return nil
}

func (d *Daemon) startService(context.Context) (err error) {
	runnerConfig := jobs.Config{
		Store:    d.store,
		Clusters: map[string]*kube.Cluster{},
		Log:      d.log,
		OnEvent:  d.metrics.OnEvent,
		OnHold:   d.metrics.OnHold,
	}
	serviceConfig := service.Config{
		Store:    d.store,
		Clusters: map[string]service.Auth{},
		Log:      d.log,
		Limits:   d.options.Limits,
	}
	probes := []probe{{"the store", d.store.Ping}}
	clusters := d.options.clusters()
	for name, config := range clusters {
		cluster, reviewer, err := d.connect(name, config)
		if err != nil {
			return err
		}
		auth := service.ClusterAuth(reviewer, d.options.TokenAudiences)
		if name == "" {
			runnerConfig.Cluster = cluster
			serviceConfig.Auth = auth
		} else {
			runnerConfig.Clusters[name] = cluster
			serviceConfig.Clusters[name] = auth
		}
		// Among several, one unreachable cluster must not make the server unready for the rest.
		if len(clusters) == 1 {
			probes = append(probes, probe{"the cluster", reviewer.Ping})
		}
	}
	d.readiness = newReadiness(d.log, probes...)

	d.runner = jobs.New(runnerConfig)
	d.onStop(func() error {
		d.runner.Close()
		return nil
	})
	serviceConfig.Runner = d.runner
	d.service, err = service.New(serviceConfig)
	return err
}

// connect creates a cluster's clients without sending a request.
// Each cluster has its own connections, limits and caches.
func (d *Daemon) connect(name string, config *rest.Config) (*kube.Cluster, *kube.Reviewer, error) {
	config = rest.CopyConfig(config)
	config.Wrap(d.metrics.CountCluster(name))
	cluster, err := kube.Connect(config)
	if err != nil {
		return nil, nil, err
	}
	d.onStop(func() error {
		cluster.Close()
		return nil
	})
	reviewer, err := kube.NewReviewer(config)
	if err != nil {
		return nil, nil, err
	}
	d.onStop(func() error {
		reviewer.Close()
		return nil
	})
	return cluster, reviewer, nil
}
