package service

import (
	"context"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

const defaultWait = time.Minute

// WaitJob gives a job's status once it is done, or at the timeout.
func (s *Service) WaitJob(ctx context.Context, request *v1.WaitJobRequest) (*v1.Job, error) {
	caller, record, err := s.beginOnJob(ctx, request, VerbGet)
	if err != nil {
		return nil, err
	}
	timeout := defaultWait
	if text := request.GetTimeout(); text != "" {
		timeout, err = time.ParseDuration(text)
		if err != nil || timeout < 0 {
			return nil, invalid("timeout", "it must be a duration such as 90s or 5m")
		}
	}
	if record.GetJob().GetDone() {
		return record.GetJob(), nil
	}
	release, err := s.quotas.openStream(caller)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.awaitEnd(ctx, record, time.After(timeout))
}

// awaitEnd returns a job once it is done, or as it stands at the timeout.
func (s *Service) awaitEnd(ctx context.Context, record *storev1.Record, timeout <-chan time.Time) (*v1.Job, error) {
	changed, unsubscribe := s.store.Subscribe(record.GetJob().GetId())
	defer unsubscribe()
	for {
		latest, err := s.reloadRecord(ctx, record)
		if err != nil || latest.GetJob().GetDone() {
			return latest.GetJob(), err
		}
		select {
		case <-changed:
		case <-timeout:
			latest, err = s.reloadRecord(ctx, record)
			return latest.GetJob(), err
		case <-s.draining:
			return nil, errDraining
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
