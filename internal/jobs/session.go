package jobs

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// session is what every plan starts from: a client, and what it has found out about the cluster and the caller.
type session struct {
	client         *kube.Client
	cluster        *v1.Cluster
	caller, server snapshot.Identity
	request        *storev1.Request
}

// clientFor acts as a caller, in the one cluster that knows it.
func (r *Runner) clientFor(caller *storev1.Caller) (*kube.Client, error) {
	cluster := r.Cluster
	if name := caller.GetCluster(); name != "" {
		cluster = r.Clusters[name]
	}
	if cluster == nil {
		return nil, fmt.Errorf("%w: none is configured", kube.ErrUnavailable)
	}
	if r.AsKubeconfigUser && caller.GetUser() == "" {
		return cluster.Self(), nil
	}
	return cluster.As(caller)
}

// loadSession starts reading a session. wait returns its catalog once all of it is there.
func (r *Runner) loadSession(ctx context.Context, caller *storev1.Caller) (p *session, wait func() (*snapshot.Catalog, error), err error) {
	p = &session{}
	p.client, err = r.clientFor(caller)
	if err != nil {
		return nil, nil, err
	}
	// Discovery gives up soonest, and the rest need not outlast it.
	ctx, cancel := context.WithCancel(ctx)
	var errs [4]error
	var reads sync.WaitGroup
	reads.Go(func() {
		_, errs[0] = p.client.Discover(ctx)
		if errs[0] != nil {
			cancel()
		}
	})
	reads.Go(func() {
		p.cluster, errs[1] = p.client.Identify(ctx)
		if errs[1] == nil {
			p.cluster.Name = caller.GetCluster()
		}
	})
	reads.Go(func() { p.caller, errs[2] = p.client.Caller(ctx) })
	reads.Go(func() { p.server, errs[3] = p.client.Server(ctx) })
	return p, func() (*snapshot.Catalog, error) {
		reads.Wait()
		cancel()
		return p.client.Catalog(), cmp.Or(errs[:]...)
	}, nil
}

// resolve turns a spec into a request, reading the session while manifests are parsed.
func (r *Runner) resolve(ctx context.Context, caller *storev1.Caller, jobSpec *v1.Spec) (*session, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p, wait, err := r.loadSession(ctx, caller)
	if err != nil {
		return nil, err
	}
	p.request, err = spec.Resolve(jobSpec, wait)
	return p, err
}

// identify reads only who a caller is, and which cluster answers.
func (r *Runner) identify(ctx context.Context, caller *storev1.Caller) (p *session, err error) {
	p = &session{}
	p.client, err = r.clientFor(caller)
	if err == nil {
		p.cluster, err = p.client.Identify(ctx)
	}
	if err == nil {
		p.caller, err = p.client.Caller(ctx)
	}
	return p, err
}

// inspector returns a client for a call that makes no job.
func (r *Runner) inspector(ctx context.Context, caller *storev1.Caller) (*kube.Client, error) {
	client, err := r.clientFor(caller)
	if err == nil {
		_, err = client.Discover(ctx)
	}
	return client, err
}

// awaitSession is loadSession for a caller that has nothing to do meanwhile.
func (r *Runner) awaitSession(ctx context.Context, caller *storev1.Caller) (*session, error) {
	p, wait, err := r.loadSession(ctx, caller)
	if err == nil {
		_, err = wait()
	}
	return p, err
}
