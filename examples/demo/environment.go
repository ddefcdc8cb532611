package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testserver"
)

// environment is a control plane and a teardownd, which reaches it through a proxy
// that can inject faults. It runs one scenario at a time.
type environment struct {
	cluster *testcluster.Cluster
	proxy   *testcluster.Proxy
	server  *testserver.Server
	// bin holds the programs, and dir is where commands run.
	bin, dir string
}

func open(ctx context.Context, bin string) (_ *environment, err error) {
	e := &environment{}
	e.bin, err = filepath.Abs(bin)
	if err != nil {
		return nil, err
	}
	e.cluster, err = testcluster.Start(ctx, testcluster.Options{Fast: true, Audit: true})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.close())
		}
	}()
	e.dir = filepath.Join(e.cluster.Dir, "demo")
	if err := os.Mkdir(e.dir, 0o700); err != nil {
		return nil, err
	}
	if _, err := e.cluster.Apply(ctx, "", testcluster.ManagerCRDs()); err != nil {
		return nil, err
	}
	if _, err := e.cluster.StartKubelet(ctx, testcluster.KubeletOptions{ShutdownDelay: time.Second}); err != nil {
		return nil, err
	}
	e.proxy, err = e.cluster.StartProxy()
	if err != nil {
		return nil, err
	}
	e.server, err = testserver.Start(ctx, filepath.Join(e.bin, "teardownd"), e.dir, "--kubeconfig", e.proxy.Kubeconfig,
		"--data-dir", filepath.Join(e.dir, "data"), "--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0")
	return e, err
}

func (e *environment) close() (err error) {
	if e.server != nil {
		err = e.server.Stop()
	}
	return errors.Join(err, e.cluster.Stop())
}

// run runs a scenario in a namespace of its own, and returns its first wrong outcome.
func (e *environment) run(ctx context.Context, s scenario, out narrator) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Minute)
	defer cancel()
	defer e.proxy.Use()
	namespace, err := e.cluster.NewNamespace(ctx, s.name)
	if err != nil {
		return fmt.Errorf("setting the scene: %w", err)
	}
	current := &scenarioRun{environment: e, ctx: ctx, out: out, namespace: namespace}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.run(current)
	}()
	<-ended
	return current.err
}
