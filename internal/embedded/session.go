package embedded

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"k8s.io/client-go/rest"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/jobs"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/store"
)

// Session is a connection to the service of one job, in this process or another.
type Session struct {
	// Client calls the service.
	Client v1.TeardownServiceClient
	// ID names the job. It is empty in a session that has no store.
	ID string
	// Elsewhere says that another process serves the job, and may go at any time.
	Elsewhere bool
	// Idle says that the serving process only reads the job.
	Idle bool

	log    *slog.Logger
	runner *jobs.Runner
	server *grpc.Server
	secret string
	// jobExisted says that the store held the job before this session began.
	jobExisted bool
	serving    sync.WaitGroup
	closers    []func() error
}

// Stateless starts a service with no store, for the calls that only read the cluster.
func Stateless(config *rest.Config, log *slog.Logger) (*Session, error) {
	s := &Session{log: log}
	if err := s.start(nil, config); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Resume carries on with a job that an earlier process left unfinished.
func (s *Session) Resume(ctx context.Context) error {
	if !s.jobExisted || s.Elsewhere {
		return nil
	}
	if err := s.runner.Adopt(ctx); err != nil {
		return fmt.Errorf("resuming job %s: %w", s.ID, err)
	}
	return nil
}

// Close ends the session. A job that runs here stops, and can be resumed.
func (s *Session) Close() error {
	var errs []error
	for _, closer := range slices.Backward(s.closers) {
		errs = append(errs, closer())
	}
	s.closers = nil
	return errors.Join(errs...)
}

func (s *Session) onClose(closer func() error) { s.closers = append(s.closers, closer) }

// start runs the service, and connects to it in memory.
func (s *Session) start(db store.Store, config *rest.Config) error {
	var cluster *kube.Cluster
	if config != nil {
		var err error
		cluster, err = kube.Connect(config)
		if err != nil {
			return fmt.Errorf("connecting to %s: %w", config.Host, err)
		}
		s.onClose(func() error {
			cluster.Close()
			return nil
		})
	}
	s.runner = jobs.New(jobs.Config{Store: db, Cluster: cluster, AsKubeconfigUser: true, Log: s.log})
	s.onClose(func() error {
		s.runner.Close()
		return nil
	})

	s.secret = rand.Text()
	svc, err := service.New(service.Config{Runner: s.runner, Store: db, Auth: service.SharedSecret(s.secret), Log: s.log})
	if err != nil {
		return fmt.Errorf("starting the service: %w", err)
	}
	s.server = svc.GRPC(grpc.WaitForHandlers(true))
	s.onClose(func() error {
		s.server.Stop()
		s.serving.Wait()
		return nil
	})

	pipe := bufconn.Listen(256 << 10)
	s.serve(pipe)
	return s.dial("embedded", s.secret, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return pipe.DialContext(ctx)
	}))
}

// publish lets other commands reach the service. It uses TCP because a Unix
// socket's path must be short; the secret keeps other users out.
func (s *Session) publish(path string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("listening on loopback for other teardown commands: %w", err)
	}
	s.serve(listener)
	s.onClose(func() error { return removeFile(path) })
	return writeJSON(path, endpoint{Address: listener.Addr().String(), Secret: s.secret, Runs: !s.Idle})
}

func (s *Session) serve(listener net.Listener) {
	s.serving.Go(func() {
		if err := s.server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			s.log.Error("other commands can no longer reach this job", "error", err)
		}
	})
}

func (s *Session) dial(address, secret string, options ...grpc.DialOption) error {
	conn, err := grpc.NewClient("passthrough:///"+address, append(options,
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithPerRPCCredentials(bearer(secret)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)...)
	if err != nil {
		return fmt.Errorf("connecting to the service: %w", err)
	}
	s.onClose(conn.Close)
	s.Client = v1.NewTeardownServiceClient(conn)
	return nil
}

// bearer sends a session's secret, which never leaves the machine.
type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }
