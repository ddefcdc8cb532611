package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"teardown.dev/teardown/gen/openapi"
)

const handshakeTimeout = 10 * time.Second

func (d *Daemon) startServers(ctx context.Context) error {
	tlsConfig, err := serverTLS(d.options.TLSCertFile, d.options.TLSKeyFile, d.log)
	if err != nil {
		return err
	}
	web, err := d.newHTTPServer(tlsConfig)
	if err != nil {
		return err
	}
	rpc := d.newGRPCServer(tlsConfig)

	webListener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.options.HTTPAddr)
	if err != nil {
		return fmt.Errorf("--http-addr: %w", err)
	}
	rpcListener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.options.GRPCAddr)
	if err != nil {
		return errors.Join(fmt.Errorf("--grpc-addr: %w", err), webListener.Close())
	}
	d.httpAddr, d.grpcAddr = webListener.Addr(), rpcListener.Addr()

	var serving sync.WaitGroup
	serving.Go(func() { d.reportServeError(rpc.Serve(rpcListener)) })
	serving.Go(func() {
		if tlsConfig != nil {
			d.reportServeError(web.ServeTLS(webListener, "", ""))
		} else {
			d.reportServeError(web.Serve(webListener))
		}
	})
	d.onStop(func() error {
		defer serving.Wait()
		return d.stopServers(context.WithoutCancel(ctx), web, rpc)
	})

	// Some volumes cannot hold a socket. That must not keep jobs from running.
	if err := d.serveBackups(ctx); err != nil {
		d.log.Warn("a backup needs this server to be stopped", "error", err)
	}
	return nil
}

// reportServeError passes on the first failure of a listener.
func (d *Daemon) reportServeError(err error) {
	if err == nil || errors.Is(err, http.ErrServerClosed) || errors.Is(err, grpc.ErrServerStopped) {
		return
	}
	select {
	case d.failed <- fmt.Errorf("serving: %w", err):
	default:
	}
}

func (d *Daemon) stopServers(ctx context.Context, web *http.Server, rpc *grpc.Server) error {
	d.readiness.Shutdown()
	d.service.Drain()
	ctx, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()

	// A client that has stopped reading would hold either server for ever.
	var stopping sync.WaitGroup
	defer stopping.Wait()
	context.AfterFunc(ctx, rpc.Stop)
	stopping.Go(rpc.GracefulStop)
	if web.Shutdown(ctx) != nil {
		return web.Close()
	}
	return nil
}

func (d *Daemon) newHTTPServer(tlsConfig *tls.Config) (*http.Server, error) {
	api, err := d.service.REST()
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/", d.metrics.CountHTTP(api))
	mux.Handle("GET /metrics", d.metrics.Handler())
	mux.Handle("GET /openapi.json", d.static("application/json", openapi.Document))
	ok := d.static("text/plain; charset=utf-8", []byte("ok\n"))
	mux.Handle("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		// The probe needs no token, so the details go only to the log.
		if failing := d.readiness.ready(r.Context()); len(failing) > 0 {
			message := "not ready: " + strings.Join(failing, " and ") + " cannot be used; the log says why"
			http.Error(w, message, http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	return &http.Server{
		Handler:           mux,
		TLSConfig:         tlsConfig.Clone(),
		ReadHeaderTimeout: handshakeTimeout,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
	}, nil
}

func (d *Daemon) static(contentType string, content []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		if _, err := w.Write(content); err != nil {
			d.log.Debug("an answer did not reach its caller", "path", r.URL.Path, "error", err)
		}
	}
}

func (d *Daemon) newGRPCServer(tlsConfig *tls.Config) *grpc.Server {
	options := append(d.metrics.CountGRPC(),
		grpc.ConnectionTimeout(handshakeTimeout),
		// Pings keep a quiet stream open through proxies, and find dead clients.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	if tlsConfig != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(tlsConfig)))
	}
	server := d.service.GRPC(options...)
	healthv1.RegisterHealthServer(server, d.readiness)
	reflection.Register(server)
	return server
}
