package service

import (
	"context"
	"time"

	"google.golang.org/grpc"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// keepAliveEvery is well inside the minute after which proxies drop a silent stream.
const keepAliveEvery = 15 * time.Second

// eventSink is where a watch sends its events.
type eventSink interface {
	// open tells the client that the watch is accepted. If over, no event follows.
	open(over bool) error
	send(events []*sharedEvent) error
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

	f, leave := s.feeds.join(record)
	defer leave()
	f.watchers.Add(1)
	defer f.watchers.Add(-1)
	changed, stop := s.store.Subscribe(request.GetId())
	defer stop()
	w := &watcher{service: s, feed: f, sink: sink, changed: changed, after: request.GetAfterSequence()}
	return w.follow(ctx)
}

func isOver(record *storev1.Record, after int64) bool {
	return record.GetJob().GetDone() && after >= record.GetSequence()
}

// watcher is one client's place in a feed.
type watcher struct {
	service *Service
	feed    *feed
	sink    eventSink
	changed <-chan struct{}
	after   int64
}

func (w *watcher) follow(ctx context.Context) error {
	for {
		record, err := w.feed.refresh(ctx)
		switch {
		case err != nil:
		case isOver(record, w.after):
			return nil
		case w.after < record.GetSequence():
			err = w.sendNext(ctx, record)
		default:
			err = w.idle(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (w *watcher) sendNext(ctx context.Context, record *storev1.Record) error {
	count, wait := w.feed.turn(w.after, record)
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-w.feed.ended:
		case <-w.service.draining:
		case <-ctx.Done():
		}
	}
	if err := w.service.interrupted(ctx); err != nil {
		return err
	}
	events, err := w.feed.read(ctx, w.after, count)
	if err != nil {
		return err
	}
	w.after += count
	return w.sink.send(events)
}

func (w *watcher) idle(ctx context.Context) error {
	select {
	case <-w.changed:
		return nil
	case <-time.After(keepAliveEvery):
		return w.sink.keepAlive()
	case <-w.service.draining:
		return errDraining
	case <-ctx.Done():
		return ctx.Err()
	}
}

type grpcSink struct {
	stream grpc.ServerStreamingServer[v1.Event]
}

func (g grpcSink) open(bool) error { return g.stream.SendHeader(nil) }

func (g grpcSink) send(events []*sharedEvent) error {
	for _, event := range events {
		if err := g.stream.Send(event.Event); err != nil {
			return err
		}
	}
	return nil
}

// keepAlive does nothing: HTTP/2 has pings.
func (grpcSink) keepAlive() error { return nil }
