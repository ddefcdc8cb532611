package jobs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/spec"
	"teardown.dev/teardown/store"
)

// submission is one call that asks for a job.
type submission struct {
	caller           *storev1.Caller
	jobID, requestID string
	// content is hashed, to tell a repeated call from a different one with the same request ID.
	content proto.Message
	retryOf string
}

// Create stores a job and starts it.
func (r *Runner) Create(ctx context.Context, caller *storev1.Caller, call *v1.CreateJobRequest) (*v1.Job, error) {
	s := submission{caller: caller, jobID: call.GetJobId(), requestID: call.GetRequestId(), content: call.GetSpec()}
	return r.submit(ctx, s, func() (*session, error) { return r.resolve(ctx, caller, call.GetSpec()) })
}

func (r *Runner) submit(ctx context.Context, s submission, resolve func() (*session, error)) (*v1.Job, error) {
	record := &storev1.Record{Caller: s.caller, RequestId: s.requestID, Uid: rand.Text(), Sequence: 1}
	if s.requestID != "" {
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(s.content)
		if err != nil {
			return nil, &spec.Error{Field: "spec", Err: err}
		}
		digest := sha256.Sum256(encoded)
		record.RequestDigest = digest[:]
	}
	sess, err := resolve()
	if err != nil {
		// The first call's job may have deleted the very type that this one names.
		return r.findEarlierJob(ctx, record, err)
	}

	now := time.Now()
	record.Job = &v1.Job{
		Id:          cmp.Or(s.jobID, strings.ToLower(record.GetUid()[:10])),
		State:       v1.Job_PLANNING,
		Message:     "planning",
		Counts:      &v1.Counts{},
		CreateTime:  timestamppb.New(now),
		Deadline:    timestamppb.New(now.Add(spec.JobTimeout(sess.request.GetSpec()))),
		Creator:     sess.caller.User,
		Cluster:     sess.cluster,
		Description: spec.Describe(sess.request),
		RetryOf:     s.retryOf,
	}
	first := &v1.Event{
		Sequence: 1,
		Time:     record.GetJob().GetCreateTime(),
		Type:     v1.Event_JOB,
		Job:      record.GetJob(),
		Counts:   record.GetJob().GetCounts(),
	}
	// Once the write is under way the job exists, whether or not the caller still listens.
	ctx = context.WithoutCancel(ctx)
	stored, err := r.Store.Create(ctx, record, sess.request, first)
	if err != nil {
		return nil, err
	}
	job := stored.GetJob()
	if stored.GetUid() != record.GetUid() {
		return sess.reuseJob(stored)
	}
	if r.OnEvent != nil {
		r.OnEvent(job.GetId(), first)
	}
	r.Log.Info("job accepted",
		"job", job.GetId(), "user", job.GetCreator(), "cluster", s.caller.GetCluster(), "targets", job.GetDescription())
	if err := r.start(ctx, job.GetId(), sess); err != nil {
		r.Log.Error("the job is stored, and will start later", "job", job.GetId(), "error", err)
	}
	return job, nil
}

// findEarlierJob returns the job that the same call has made before. If there is none, it returns resolveErr.
func (r *Runner) findEarlierJob(ctx context.Context, record *storev1.Record, resolveErr error) (*v1.Job, error) {
	if record.GetRequestId() == "" {
		return nil, resolveErr
	}
	earlier, err := r.Store.Requested(ctx, record.GetCaller(), record.GetRequestId())
	switch {
	case errors.Is(err, store.ErrUnavailable):
		// Returning resolveErr would imply that no job exists, and that is not known.
		return nil, err
	case err == nil && bytes.Equal(earlier.GetRequestDigest(), record.GetRequestDigest()):
		sess, err := r.identify(ctx, record.GetCaller())
		if err != nil {
			return nil, err
		}
		return sess.reuseJob(earlier)
	default:
		return nil, resolveErr
	}
}

// reuseJob returns an earlier job as the answer to a repeated call. It refuses if the cluster has been
// rebuilt or the user differs, because the earlier job's outcome would then be misleading.
func (sess *session) reuseJob(earlier *storev1.Record) (*v1.Job, error) {
	job := earlier.GetJob()
	if !kube.SameCluster(job.GetCluster(), sess.cluster) || job.GetCreator() != sess.caller.User {
		return nil, fmt.Errorf("request ID %q: %w by job %q, in another cluster or by another user: use a new one",
			earlier.GetRequestId(), store.ErrExists, job.GetId())
	}
	return job, nil
}
