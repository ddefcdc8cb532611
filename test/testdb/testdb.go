// Package testdb runs a real PostgreSQL on loopback, for tests and benchmarks.
//
//	server := testdb.For(t) // outside a test: Start, and Stop
//	url, err := server.NewDatabase(ctx)
//
// A start takes a second or two, and a database a tenth of that. The server has
// PostgreSQL's default settings, so its commits reach the disk.
package testdb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	role         = "teardown"
	startTimeout = 2 * time.Minute
)

// Server is a PostgreSQL of its own. Its methods are safe for concurrent use.
type Server struct {
	// Addr and Password are in every URL.
	Addr, Password string

	binaries, dir string
	account       *account
	databases     atomic.Int64

	mu      sync.Mutex
	process *os.Process
	exited  chan struct{}
}

// Start returns once the server accepts connections. The context bounds only
// the start; the caller must call Stop.
func Start(ctx context.Context) (_ *Server, err error) {
	s := &Server{Password: rand.Text()}
	s.binaries, err = Binaries()
	if err != nil {
		return nil, err
	}
	s.account, err = unprivileged()
	if err != nil {
		return nil, err
	}
	s.dir, err = os.MkdirTemp("", "testdb-")
	if err != nil {
		return nil, err
	}
	err = s.initialize(ctx)
	if err == nil {
		err = s.pickPort(ctx)
	}
	if err == nil {
		err = s.Up(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func (s *Server) initialize(ctx context.Context) error {
	password := filepath.Join(s.dir, "password")
	err := errors.Join(os.WriteFile(password, []byte(s.Password), 0o600), s.account.chown(s.dir, password))
	if err != nil {
		return err
	}
	output, err := s.command(ctx, "initdb", "--username", role, "--pwfile", password, "--auth", "scram-sha-256",
		"--encoding", "UTF8", "--locale", "C", "--no-sync").CombinedOutput()
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w: under root it runs as nobody, who must be able to reach %s and %s", err, s.binaries, s.dir)
	} else if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

func (s *Server) pickPort(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.Addr = listener.Addr().String()
	return listener.Close()
}

func (s *Server) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	args = append([]string{"-D", filepath.Join(s.dir, "data")}, args...)
	cmd := exec.CommandContext(ctx, filepath.Join(s.binaries, program), args...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = s.account.attributes()
	return cmd
}

// Up ends an outage, and returns once the server accepts connections.
func (s *Server) Up(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		return nil
	}
	if err := s.launch(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := s.exec(ctx, "SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-s.exited:
			s.process = nil
		case <-ctx.Done():
		}
		log, readErr := os.ReadFile(filepath.Join(s.dir, "log"))
		return fmt.Errorf("starting PostgreSQL: %w\n%s", errors.Join(err, readErr), log)
	}
}

func (s *Server) launch(ctx context.Context) error {
	host, port, err := net.SplitHostPort(s.Addr)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd := s.command(ctx, "postgres", "-h", host, "-p", port, "-k", "")
	cmd.Stdout = log
	cmd.Stderr = log
	started := make(chan error)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		// Linux signals a child when the thread that started it ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			// Up reports an exit that nobody asked for.
			_ = cmd.Wait()
		}
	}()
	err = <-started
	if err == nil {
		s.process = cmd.Process
		s.exited = exited
	}
	return errors.Join(err, log.Close())
}

// Down stops the server as a crash would, with no checkpoint. Its data stay.
func (s *Server) Down() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return nil
	}
	if err := s.process.Signal(syscall.SIGQUIT); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stopping PostgreSQL: %w", err)
	}
	<-s.exited
	s.process = nil
	return nil
}

// Restart is Down and Up. The address stays the same.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Down(); err != nil {
		return err
	}
	return s.Up(ctx)
}

// Stop ends the server, and removes its data.
func (s *Server) Stop() error { return errors.Join(s.Down(), os.RemoveAll(s.dir)) }

// NewDatabase makes an empty database, and returns its URL.
func (s *Server) NewDatabase(ctx context.Context) (string, error) {
	name := "test" + strconv.FormatInt(s.databases.Add(1), 10)
	if err := s.exec(ctx, "CREATE DATABASE "+name); err != nil {
		return "", fmt.Errorf("creating database %s: %w", name, err)
	}
	return s.url(name), nil
}

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", role, s.Password, s.Addr, database)
}

func (s *Server) exec(ctx context.Context, sql string) error {
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}
