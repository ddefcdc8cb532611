package service_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/testcluster"
)

// watch returns once the server has accepted the stream.
func (u *user) watch(id string, after int64) grpc.ServerStreamingClient[v1.Event] {
	u.t.Helper()
	stream, err := u.client.WatchEvents(u.ctx, &v1.WatchEventsRequest{Id: id, AfterSequence: after})
	require.NoError(u.t, err)
	_, err = stream.Header()
	require.NoError(u.t, err)
	return stream
}

func receiveAll(stream grpc.ServerStreamingClient[v1.Event]) (events []*v1.Event, err error) {
	for {
		event, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return events, nil
		}
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
}

func parseLines(lines io.Reader) (events []*v1.Event, err error) {
	scanner := bufio.NewScanner(lines)
	for scanner.Scan() {
		event := &v1.Event{}
		if err := protojson.Unmarshal(scanner.Bytes(), event); err != nil {
			return nil, err
		}
		events = append(events, event)
	}
	return events, scanner.Err()
}

func checkNoGaps(events []*v1.Event, after, last int64) error {
	for _, event := range events {
		after++
		if event.GetSequence() != after {
			return fmt.Errorf("event %d came in place of %d", event.GetSequence(), after)
		}
	}
	if after != last {
		return fmt.Errorf("the stream ended at %d of %d", after, last)
	}
	return nil
}

func TestEveryFormatCarriesTheSameEvents(t *testing.T) {
	admin := start(t, setup{}).admin()
	admin.apply(testcluster.ConfigMaps(5))
	admin.rest("POST", "/v1/jobs?jobId=a", admin.specJSON(testcluster.ConfigMaps(5))).job()
	events, err := receiveAll(admin.watch("a", 0))
	require.NoError(t, err)
	last := events[len(events)-1]
	require.NoError(t, checkNoGaps(events, 0, last.GetSequence()))
	require.Equal(t, v1.Job_SUCCEEDED, last.GetJob().GetState())

	lines := admin.rest("GET", "/v1/jobs/a/events?afterSequence=2", "")
	require.Equal(t, "application/x-ndjson", lines.header.Get("Content-Type"))
	parsed, err := parseLines(strings.NewReader(lines.body))
	require.NoError(t, err)
	storetest.Same(t, events[2:], parsed)

	var want strings.Builder
	for i, line := range strings.Split(strings.TrimSpace(lines.body), "\n") {
		fmt.Fprintf(&want, "id: %d\ndata: %s\n\n", i+3, line)
	}
	sse := admin.rest("GET", "/v1/jobs/a/events?afterSequence=0", "", "Accept", "text/event-stream", "Last-Event-ID", "2")
	require.Equal(t, "text/event-stream", sse.header.Get("Content-Type"))
	require.Equal(t, want.String(), sse.body)

	lastID := fmt.Sprint(last.GetSequence())
	reconnected := admin.rest("GET", "/v1/jobs/a/events", "", "Accept", "text/event-stream", "Last-Event-ID", lastID)
	require.Equal(t, http.StatusNoContent, reconnected.code)
	require.Empty(t, admin.rest("GET", "/v1/jobs/a/events?afterSequence=9999", "").body)
}

func TestEventsArriveWhileTheJobRuns(t *testing.T) {
	admin := start(t, setup{}).admin()
	job := admin.storeJob("a")
	// Neither has an event to send yet, so these show that headers come at once.
	stream := admin.watch("a", 1)
	lines := bufio.NewScanner(admin.open("GET", "/v1/jobs/a/events?afterSequence=1", nil).Body)
	for range 3 {
		job.Apply(job.Next(1))
		event, err := stream.Recv()
		require.NoError(t, err)
		require.Equal(t, job.Record.GetSequence(), event.GetSequence())
		require.True(t, lines.Scan())
		require.Contains(t, lines.Text(), event.GetMessage())
	}
}

func TestManyWatchersMissNothing(t *testing.T) {
	const commits, perCommit, last = 20, 37, 1 + 20*37 + 1
	admin := start(t, setup{}).admin()
	job := admin.storeJob("a")
	var watchers errgroup.Group
	for i := range int64(commits) {
		job.Apply(job.Next(perCommit))
		for after := range int64(5) {
			after *= i * 7
			stream := admin.watch("a", after)
			lines := admin.open("GET", fmt.Sprint("/v1/jobs/a/events?afterSequence=", after), nil).Body
			watchers.Go(func() error {
				events, err := receiveAll(stream)
				return errors.Join(err, checkNoGaps(events, after, last))
			})
			watchers.Go(func() error {
				events, err := parseLines(lines)
				return errors.Join(err, checkNoGaps(events, after, last))
			})
			watchers.Go(func() error {
				waited, err := admin.client.WaitJob(admin.ctx, &v1.WaitJobRequest{Id: "a", Timeout: "1h"})
				if err == nil && !waited.GetDone() {
					return errors.New("a wait ended before its job")
				}
				return err
			})
		}
		// A wait that times out must not disturb the others.
		require.False(t, admin.rest("GET", "/v1/jobs/a:wait?timeout=1ms", "").job().GetDone())
	}
	job.End(storetest.Epoch)
	require.NoError(t, watchers.Wait())
}

func TestAStalledWatcherDelaysNobodyAndLosesNothing(t *testing.T) {
	admin := start(t, setup{}).admin()
	job := admin.storeJob("a")
	stalled := admin.open("GET", "/v1/jobs/a/events", nil)
	// Far more than the sockets hold.
	change := job.Next(1000)
	for _, event := range change.Events {
		event.Message = strings.Repeat("x", 20<<10)
	}
	job.Apply(change)
	job.End(storetest.Epoch)

	events, err := receiveAll(admin.watch("a", 0))
	require.NoError(t, errors.Join(err, checkNoGaps(events, 0, 1002)))
	events, err = parseLines(stalled.Body)
	require.NoError(t, errors.Join(err, checkNoGaps(events, 0, 1002)))
}

func TestDrainEndsStreamsAsUnavailable(t *testing.T) {
	admin := start(t, setup{}).admin()
	admin.storeJob("a")
	stream := admin.watch("a", 1)
	lines := admin.open("GET", "/v1/jobs/a/events?afterSequence=1", nil)
	sse := admin.open("GET", "/v1/jobs/a/events?afterSequence=1", nil, "Accept", "text/event-stream")
	var waiter errgroup.Group
	waiter.Go(func() error {
		_, err := admin.client.WaitJob(admin.ctx, &v1.WaitJobRequest{Id: "a"})
		return err
	})

	admin.service.Drain()
	_, err := receiveAll(stream)
	requireCode(t, codes.Unavailable, err)
	requireCode(t, codes.Unavailable, waiter.Wait())
	require.Regexp(t, `^\{"error":\{"code":\s*14,.*\}\n$`, read(t, lines).body)
	require.Regexp(t, `^event: error\ndata: \{"error":\{"code":\s*14,.*\}\n\n$`, read(t, sse).body)
	require.Equal(t, http.StatusServiceUnavailable, admin.rest("POST", "/v1/jobs", admin.specJSON(stuck)).code)
}
