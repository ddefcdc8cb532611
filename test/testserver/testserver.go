// Package testserver builds teardown's programs, and runs the real teardownd as
// a process, for the demo and for the tests of what is shipped. Like package
// testcluster, it returns errors instead of using package testing.
package testserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"teardown.dev/teardown/test/testcluster"
)

// The packages of the programs, for Build.
const (
	ClientPackage = "teardown.dev/teardown/cmd/client"
	ServerPackage = "teardown.dev/teardown/cmd/server"
)

// Build compiles a main package into the file at path, static as it is shipped.
func Build(ctx context.Context, pkg, path string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	return nil
}

// Server is a running teardownd.
type Server struct {
	// HTTP and GRPC are the addresses that it listens on.
	HTTP, GRPC string
	// Stop ends it as Kubernetes would, and fails unless it exits cleanly.
	Stop func() error

	log string
}

// Start runs a teardownd with nothing of this process's environment, and
// returns once it listens. It writes its log into dir.
func Start(ctx context.Context, program, dir string, args ...string) (*Server, error) {
	s := &Server{log: filepath.Join(dir, "teardownd.log")}
	log, err := os.Create(s.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // The child writes through its own copy.

	cmd := exec.Command(program, args...)
	cmd.Env = []string{}
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	exited := make(chan error, 1)
	go func() {
		exited <- cmd.Wait()
		cancel()
	}()
	s.Stop = sync.OnceValue(func() error {
		_ = cmd.Process.Signal(syscall.SIGTERM) // If it has ended, exited says how.
		kill := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
		defer kill.Stop()
		if err := <-exited; err != nil {
			return fmt.Errorf("teardownd: %w\n%s", err, s.Log())
		}
		return nil
	})
	if err := testcluster.Await(ctx, "teardownd to listen", s.listening); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// Log is what the server has logged so far.
func (s *Server) Log() string {
	text, err := os.ReadFile(s.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (s *Server) listening(context.Context) (bool, error) {
	for line := range strings.Lines(s.Log()) {
		var entry struct{ Msg, HTTP, GRPC string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "listening" {
			s.HTTP = entry.HTTP
			s.GRPC = entry.GRPC
			return true, nil
		}
	}
	return false, nil
}
