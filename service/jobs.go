package service

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/types/known/emptypb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// CreateJob starts a job, and answers once it is stored.
func (s *Service) CreateJob(ctx context.Context, request *v1.CreateJobRequest) (*v1.Job, error) {
	caller, err := s.begin(ctx, request)
	if err != nil {
		return nil, err
	}
	release, err := s.reserveJob(ctx, caller, request.GetRequestId())
	if err != nil {
		return nil, err
	}
	defer release()
	return s.runner.Create(ctx, caller, request)
}

// RetryJob starts a new job, as the caller, for what a finished one left.
func (s *Service) RetryJob(ctx context.Context, request *v1.RetryJobRequest) (*v1.Job, error) {
	caller, _, err := s.beginOnJob(ctx, request, VerbRetry)
	if err != nil {
		return nil, err
	}
	release, err := s.reserveJob(ctx, caller, request.GetRequestId())
	if err != nil {
		return nil, err
	}
	defer release()
	return s.runner.Retry(ctx, caller, request)
}

// reserveJob counts a job against the caller's limit while it is being created.
// A repeated request creates no job, so it is allowed even at the limit.
func (s *Service) reserveJob(
	ctx context.Context, caller *storev1.Caller, requestID string,
) (release func(), err error) {
	creating, release := s.quotas.creating.add(store.OwnerOf(caller))
	unfinished, err := s.store.Unfinished(ctx, caller)
	if err == nil && unfinished+creating <= s.quotas.ActiveJobs {
		return release, nil
	}
	release()
	if err == nil {
		_, err = s.store.Requested(ctx, caller, requestID)
	}
	if errors.Is(err, store.ErrNotFound) {
		err = fmt.Errorf("%w of %d unfinished jobs for one user: wait for one, or cancel it",
			errOverLimit, s.quotas.ActiveJobs)
	}
	return func() {}, err
}

// GetJob gives a job's status.
func (s *Service) GetJob(ctx context.Context, request *v1.GetJobRequest) (*v1.Job, error) {
	_, record, err := s.beginOnJob(ctx, request, VerbGet)
	return record.GetJob(), err
}

// CancelJob stops a job, and answers once it has stopped.
func (s *Service) CancelJob(ctx context.Context, request *v1.CancelJobRequest) (*v1.Job, error) {
	_, record, err := s.beginOnJob(ctx, request, VerbCancel)
	if err != nil || record.GetJob().GetDone() {
		return record.GetJob(), err
	}
	if err := s.runner.Cancel(ctx, request.GetId()); err != nil {
		return nil, err
	}
	return s.awaitEnd(ctx, record, nil)
}

// DeleteJob forgets a finished job.
func (s *Service) DeleteJob(ctx context.Context, request *v1.DeleteJobRequest) (*emptypb.Empty, error) {
	if _, _, err := s.beginOnJob(ctx, request, VerbDelete); err != nil {
		return nil, err
	}
	if err := s.store.Delete(ctx, request.GetId()); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, nil
}

// reloadRecord returns the latest record of the same job, never of a later job with the same ID.
func (s *Service) reloadRecord(ctx context.Context, old *storev1.Record) (*storev1.Record, error) {
	id := old.GetJob().GetId()
	record, err := s.store.Job(ctx, id)
	if err == nil && record.GetUid() != old.GetUid() {
		err = store.ErrNotFound
	}
	if err != nil {
		return nil, uniformNotFound(err, id)
	}
	return record, nil
}
