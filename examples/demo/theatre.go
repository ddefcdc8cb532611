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

// theatre is a control plane and a teardownd, which reaches it through a proxy
// that can inject faults. It plays one scenario at a time.
type theatre struct {
	cluster *testcluster.Cluster
	proxy   *testcluster.Proxy
	server  *testserver.Server
	// bin holds the programs, and dir is where commands run.
	bin, dir string
}

func open(ctx context.Context, bin string) (_ *theatre, err error) {
	t := &theatre{}
	t.bin, err = filepath.Abs(bin)
	if err != nil {
		return nil, err
	}
	t.cluster, err = testcluster.Start(ctx, testcluster.Options{Fast: true, Audit: true})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, t.close())
		}
	}()
	t.dir = filepath.Join(t.cluster.Dir, "demo")
	if err := os.Mkdir(t.dir, 0o700); err != nil {
		return nil, err
	}
	if _, err := t.cluster.Apply(ctx, "", testcluster.ManagerCRDs()); err != nil {
		return nil, err
	}
	if _, err := t.cluster.StartKubelet(ctx, testcluster.KubeletOptions{ShutdownDelay: time.Second}); err != nil {
		return nil, err
	}
	t.proxy, err = t.cluster.StartProxy()
	if err != nil {
		return nil, err
	}
	t.server, err = testserver.Start(ctx, filepath.Join(t.bin, "teardownd"), t.dir, "--kubeconfig", t.proxy.Kubeconfig,
		"--data-dir", filepath.Join(t.dir, "data"), "--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0")
	return t, err
}

func (t *theatre) close() (err error) {
	if t.server != nil {
		err = t.server.Stop()
	}
	return errors.Join(err, t.cluster.Stop())
}

// play runs a scenario in a namespace of its own, and returns its first wrong outcome.
func (t *theatre) play(ctx context.Context, s scenario, out narrator) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Minute)
	defer cancel()
	defer t.proxy.Use()
	namespace, err := t.cluster.NewNamespace(ctx, s.name)
	if err != nil {
		return fmt.Errorf("setting the scene: %w", err)
	}
	scene := &scene{theatre: t, ctx: ctx, out: out, namespace: namespace}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.play(scene)
	}()
	<-ended
	return scene.err
}
