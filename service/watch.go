package service

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

const (
	// keepAliveEvery is well inside the minute after which proxies drop a silent stream.
	keepAliveEvery = 15 * time.Second
	// eventBatch is how many events a watcher reads from the store at once.
	eventBatch = 256
)

// eventSink is where a watch sends its events.
type eventSink interface {
	// open tells the client that the watch is accepted. If over is true, no event follows.
	open(over bool) error
	send(events []*v1.Event) error
	keepAlive() error
}

// WatchEvents streams every event of a job, in order, to its end.
func (s *Service) WatchEvents(request *v1.WatchEventsRequest, stream grpc.ServerStreamingServer[v1.Event]) error {
	return s.watch(stream.Context(), request, grpcSink{stream})
}

func (s *Service) watch(ctx context.Context, request *v1.WatchEventsRequest, sink eventSink) error {
	caller, record, err := s.beginOnJob(ctx, request, VerbGet)
	if err != nil {
		return err
	}
	release, err := s.quotas.openStream(caller)
	if err != nil {
		return err
	}
	defer release()
	if err := sink.open(isOver(record, request.GetAfterSequence())); err != nil {
		return err
	}
	return s.streamEvents(ctx, record, request.GetAfterSequence(), sink)
}

// isOver reports whether a job has ended, and has no event after a sequence number.
func isOver(record *storev1.Record, after int64) bool {
	return record.GetJob().GetDone() && after >= record.GetSequence()
}

// streamEvents sends the events that follow a sequence number. Each watcher reads the store at its own
// pace, and holds no lock or transaction while it writes, so one that stalls delays nobody.
func (s *Service) streamEvents(ctx context.Context, record *storev1.Record, after int64, sink eventSink) error {
	changed, unsubscribe := s.store.Subscribe(record.GetJob().GetId())
	defer unsubscribe()
	for {
		latest, err := s.reloadRecord(ctx, record)
		if err != nil {
			return err
		}
		if isOver(latest, after) {
			return nil
		}
		if after >= latest.GetSequence() {
			if err := s.awaitCommit(ctx, changed, sink); err != nil {
				return err
			}
			continue
		}
		events, err := s.readEvents(ctx, latest, after)
		if err != nil {
			return err
		}
		if err := sink.send(events); err != nil {
			return err
		}
		after += int64(len(events))
	}
}

// readEvents returns the next batch of the events that a record counts.
func (s *Service) readEvents(ctx context.Context, record *storev1.Record, after int64) ([]*v1.Event, error) {
	if err := s.checkInterrupted(ctx); err != nil {
		return nil, err
	}
	id := record.GetJob().GetId()
	count := int(min(record.GetSequence()-after, eventBatch))
	events, err := s.store.Events(ctx, id, after, count)
	if err != nil {
		return nil, err
	}
	// The events were read by ID. Check that the ID was not reused meanwhile, perhaps by another user.
	if _, err := s.reloadRecord(ctx, record); err != nil {
		return nil, err
	}
	if len(events) < count {
		missing := after + int64(len(events)) + 1
		return nil, fmt.Errorf("%w: job %q has lost event %d", store.ErrUnavailable, id, missing)
	}
	return events, nil
}

// awaitCommit returns when the job has changed, or after it has sent a keep-alive.
func (s *Service) awaitCommit(ctx context.Context, changed <-chan struct{}, sink eventSink) error {
	select {
	case <-changed:
		return nil
	case <-time.After(keepAliveEvery):
		return sink.keepAlive()
	case <-s.draining:
		return errDraining
	case <-ctx.Done():
		return ctx.Err()
	}
}

type grpcSink struct {
	stream grpc.ServerStreamingServer[v1.Event]
}

func (g grpcSink) open(bool) error { return g.stream.SendHeader(nil) }

func (g grpcSink) send(events []*v1.Event) error {
	for _, event := range events {
		if err := g.stream.Send(event); err != nil {
			return err
		}
	}
	return nil
}

// keepAlive does nothing: HTTP/2 has pings.
func (grpcSink) keepAlive() error { return nil }
