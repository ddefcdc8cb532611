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

// clientFor returns a client that acts as the caller, in the caller's cluster.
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
func (r *Runner) loadSession(
	ctx context.Context, caller *storev1.Caller,
) (sess *session, wait func() (*snapshot.Catalog, error), err error) {
	sess = &session{}
	sess.client, err = r.clientFor(caller)
	if err != nil {
		return nil, nil, err
	}
	// Discovery has the shortest timeout. If it fails, the other reads are cancelled.
	ctx, cancel := context.WithCancel(ctx)
	var errs [4]error
	var reads sync.WaitGroup
	reads.Go(func() {
		_, errs[0] = sess.client.Discover(ctx)
		if errs[0] != nil {
			cancel()
		}
	})
	reads.Go(func() {
		sess.cluster, errs[1] = sess.client.Identify(ctx)
		if errs[1] == nil {
			sess.cluster.Name = caller.GetCluster()
		}
	})
	reads.Go(func() { sess.caller, errs[2] = sess.client.Caller(ctx) })
	reads.Go(func() { sess.server, errs[3] = sess.client.Server(ctx) })
	return sess, func() (*snapshot.Catalog, error) {
		reads.Wait()
		cancel()
		return sess.client.Catalog(), cmp.Or(errs[:]...)
	}, nil
}

// resolve turns a spec into a request, reading the session while manifests are parsed.
func (r *Runner) resolve(ctx context.Context, caller *storev1.Caller, jobSpec *v1.Spec) (*session, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sess, wait, err := r.loadSession(ctx, caller)
	if err != nil {
		return nil, err
	}
	sess.request, err = spec.Resolve(jobSpec, wait)
	return sess, err
}

// identify reads only who a caller is, and which cluster answers.
func (r *Runner) identify(ctx context.Context, caller *storev1.Caller) (sess *session, err error) {
	sess = &session{}
	sess.client, err = r.clientFor(caller)
	if err == nil {
		sess.cluster, err = sess.client.Identify(ctx)
	}
	if err == nil {
		sess.caller, err = sess.client.Caller(ctx)
	}
	return sess, err
}

// clientWithDiscovery returns a client for a call that makes no job.
func (r *Runner) clientWithDiscovery(ctx context.Context, caller *storev1.Caller) (*kube.Client, error) {
	client, err := r.clientFor(caller)
	if err == nil {
		_, err = client.Discover(ctx)
	}
	return client, err
}

// awaitSession is loadSession for a caller that has nothing to do meanwhile.
func (r *Runner) awaitSession(ctx context.Context, caller *storev1.Caller) (*session, error) {
	sess, wait, err := r.loadSession(ctx, caller)
	if err == nil {
		_, err = wait()
	}
	return sess, err
}
