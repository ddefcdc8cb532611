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
		if timeout, err = time.ParseDuration(text); err != nil || timeout < 0 {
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
// However many wait, only one of them, the lookout, wakes at every commit.
func (s *Service) awaitEnd(ctx context.Context, record *storev1.Record, timeout <-chan time.Time) (*v1.Job, error) {
	f, leave := s.feeds.join(record)
	defer leave()
	var changed <-chan struct{}
	for timedOut := false; ; {
		record, err := f.refresh(ctx)
		if err != nil || timedOut || record.GetJob().GetDone() {
			return record.GetJob(), err
		}
		select {
		case f.lookout <- struct{}{}:
			// This happens at most once: the place is now taken.
			var stop func()
			changed, stop = s.store.Subscribe(record.GetJob().GetId())
			defer func() { stop(); <-f.lookout }()
		case <-changed:
		case <-f.ended:
		case <-timeout:
			timedOut = true
		case <-s.draining:
			return nil, errDraining
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
