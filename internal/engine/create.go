package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
	"teardown.dev/teardown/store"
)

// preamble is what every plan starts from.
type preamble struct {
	client         *kube.Client
	cluster        *v1.Cluster
	caller, server snapshot.Identity
	request        *storev1.Request
}

// clientFor acts as a caller, in the one cluster that knows it.
func (e *Engine) clientFor(caller *storev1.Caller) (*kube.Client, error) {
	cluster := e.Cluster
	if name := caller.GetCluster(); name != "" {
		cluster = e.Clusters[name]
	}
	if cluster == nil {
		return nil, fmt.Errorf("%w: none is configured", kube.ErrUnavailable)
	}
	if e.AsKubeconfigUser && caller.GetUser() == "" {
		return cluster.Self(), nil
	}
	return cluster.As(caller)
}

// greet starts reading a preamble. wait returns its catalog once all of it is there.
func (e *Engine) greet(ctx context.Context, caller *storev1.Caller) (p *preamble, wait func() (*snapshot.Catalog, error), err error) {
	p = &preamble{}
	if p.client, err = e.clientFor(caller); err != nil {
		return nil, nil, err
	}
	// Discovery gives up soonest, and the rest need not outlast it.
	ctx, cancel := context.WithCancel(ctx)
	var errs [4]error
	var reads sync.WaitGroup
	reads.Go(func() {
		if _, errs[0] = p.client.Discover(ctx); errs[0] != nil {
			cancel()
		}
	})
	reads.Go(func() {
		if p.cluster, errs[1] = p.client.Identify(ctx); errs[1] == nil {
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

// resolve turns a spec into a request, reading the preamble while manifests are parsed.
func (e *Engine) resolve(ctx context.Context, caller *storev1.Caller, jobSpec *v1.Spec) (*preamble, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p, wait, err := e.greet(ctx, caller)
	if err != nil {
		return nil, err
	}
	p.request, err = spec.Resolve(jobSpec, wait)
	return p, err
}

// submission is one call that asks for a job.
type submission struct {
	caller           *storev1.Caller
	jobID, requestID string
	// asked tells a repeated call from a different one.
	asked   proto.Message
	retryOf string
}

// Create stores a job and starts it.
func (e *Engine) Create(ctx context.Context, caller *storev1.Caller, call *v1.CreateJobRequest) (*v1.Job, error) {
	return e.submit(ctx, submission{caller: caller, jobID: call.GetJobId(), requestID: call.GetRequestId(), asked: call.GetSpec()},
		func() (*preamble, error) { return e.resolve(ctx, caller, call.GetSpec()) })
}

func (e *Engine) submit(ctx context.Context, s submission, resolve func() (*preamble, error)) (*v1.Job, error) {
	record := &storev1.Record{Caller: s.caller, RequestId: s.requestID, Uid: rand.Text(), Sequence: 1}
	if s.requestID != "" {
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(s.asked)
		if err != nil {
			return nil, &spec.Error{Field: "spec", Err: err}
		}
		digest := sha256.Sum256(encoded)
		record.RequestDigest = digest[:]
	}
	p, err := resolve()
	if err != nil {
		// The first call's job may have deleted the very type that this one names.
		return e.repeated(ctx, record, err)
	}

	now := time.Now()
	record.Job = &v1.Job{
		Id: cmp.Or(s.jobID, strings.ToLower(record.GetUid()[:10])), State: v1.Job_PLANNING, Message: "planning", Counts: &v1.Counts{},
		CreateTime: timestamppb.New(now), Deadline: timestamppb.New(now.Add(spec.JobTimeout(p.request.GetSpec()))),
		Creator: p.caller.User, Cluster: p.cluster, Description: spec.Describe(p.request), RetryOf: s.retryOf,
	}
	first := &v1.Event{Sequence: 1, Time: record.GetJob().GetCreateTime(), Type: v1.Event_JOB, Job: record.GetJob(), Counts: record.GetJob().GetCounts()}
	// Once the write is under way the job exists, whether or not the caller still listens.
	ctx = context.WithoutCancel(ctx)
	stored, err := e.Store.Create(ctx, record, p.request, first)
	if err != nil {
		return nil, err
	}
	job := stored.GetJob()
	if stored.GetUid() != record.GetUid() {
		return p.sameAs(stored)
	}
	if e.OnEvent != nil {
		e.OnEvent(job.GetId(), first)
	}
	e.Log.Info("job accepted", "job", job.GetId(), "user", job.GetCreator(), "cluster", s.caller.GetCluster(), "targets", job.GetDescription())
	if err := e.start(ctx, job.GetId(), p); err != nil {
		e.Log.Error("the job is stored, and will start later", "job", job.GetId(), "error", err)
	}
	return job, nil
}

// repeated returns the job that the same call has made before, or else the refusal.
func (e *Engine) repeated(ctx context.Context, record *storev1.Record, refusal error) (*v1.Job, error) {
	if record.GetRequestId() == "" {
		return nil, refusal
	}
	switch earlier, err := e.Store.Requested(ctx, record.GetCaller(), record.GetRequestId()); {
	case errors.Is(err, store.ErrUnavailable):
		// The refusal would say that no job was made, which nobody knows.
		return nil, err
	case err == nil && bytes.Equal(earlier.GetRequestDigest(), record.GetRequestDigest()):
		p, err := e.identify(ctx, record.GetCaller())
		if err != nil {
			return nil, err
		}
		return p.sameAs(earlier)
	default:
		return nil, refusal
	}
}

// identify reads only who a caller is, and which cluster answers.
func (e *Engine) identify(ctx context.Context, caller *storev1.Caller) (p *preamble, err error) {
	p = &preamble{}
	if p.client, err = e.clientFor(caller); err == nil {
		p.cluster, err = p.client.Identify(ctx)
	}
	if err == nil {
		p.caller, err = p.client.Caller(ctx)
	}
	return p, err
}

// sameAs returns an earlier job as the answer to a repeated call, unless its
// success would be claimed for a cluster that was rebuilt, or for somebody else.
func (p *preamble) sameAs(earlier *storev1.Record) (*v1.Job, error) {
	job := earlier.GetJob()
	if !kube.SameCluster(job.GetCluster(), p.cluster) || job.GetCreator() != p.caller.User {
		return nil, fmt.Errorf("request ID %q: %w by job %q, in another cluster or by another user: use a new one",
			earlier.GetRequestId(), store.ErrExists, job.GetId())
	}
	return job, nil
}

// inspector returns a client for a call that makes no job.
func (e *Engine) inspector(ctx context.Context, caller *storev1.Caller) (*kube.Client, error) {
	client, err := e.clientFor(caller)
	if err == nil {
		_, err = client.Discover(ctx)
	}
	return client, err
}
