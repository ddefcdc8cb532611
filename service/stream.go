package service

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/grpc/status"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

const (
	linesType = "application/x-ndjson"
	sseType   = "text/event-stream"
)

// errClientGone is not worth a log line, and there is nobody to tell.
var errClientGone = errors.New("the client has gone")

// serveEvents is WatchEvents over REST: JSON lines, or server-sent events.
func (s *Service) serveEvents(w http.ResponseWriter, r *http.Request, path map[string]string) {
	sink := &httpSink{w: w, sse: strings.Contains(strings.Join(r.Header.Values("Accept"), ","), sseType)}
	request, err := watchRequest(r, path["id"])
	if err == nil {
		err = s.watch(r.Context(), request, sink)
	}
	if err == nil || errors.Is(err, errClientGone) {
		return
	}
	if !sink.opened {
		s.writeError(w, r, err)
		return
	}
	if err := sink.fail(s.toStatus(r.Context(), err)); err != nil {
		s.log.DebugContext(r.Context(), "an error did not reach its caller", "error", err)
	}
}

func watchRequest(r *http.Request, id string) (*v1.WatchEventsRequest, error) {
	request := &v1.WatchEventsRequest{Id: id}
	if err := runtime.PopulateQueryParameters(request, r.URL.Query(), &utilities.DoubleArray{}); err != nil {
		return nil, invalid("afterSequence", "it must be one whole number")
	}
	// An EventSource reconnects with its original URL, so the header overrides the query parameter.
	if last := r.Header.Get("Last-Event-ID"); last != "" {
		after, err := strconv.ParseInt(last, 10, 64)
		if err != nil || after < 0 {
			return nil, invalid("Last-Event-ID", "it must be an event's sequence number")
		}
		request.AfterSequence = after
	}
	return request, nil
}

type httpSink struct {
	w           http.ResponseWriter
	sse, opened bool
}

func (h *httpSink) open(over bool) error {
	h.opened = true
	header := h.w.Header()
	header.Set("Cache-Control", "no-store")
	if h.sse && over {
		// The one answer that stops an EventSource from reconnecting for ever.
		h.w.WriteHeader(http.StatusNoContent)
		return nil
	}
	header.Set("Content-Type", linesType)
	if h.sse {
		header.Set("Content-Type", sseType)
	}
	header.Set("X-Accel-Buffering", "no")
	return h.write(nil)
}

func (h *httpSink) send(events []*v1.Event) error {
	var batch bytes.Buffer
	for _, event := range events {
		line, err := jsonLine(event)
		if err != nil {
			return fmt.Errorf("encoding event %d: %w", event.GetSequence(), err)
		}
		if h.sse {
			fmt.Fprintf(&batch, "id: %d\ndata: %s\n", event.GetSequence(), line)
		} else {
			batch.Write(line)
		}
	}
	return h.write(batch.Bytes())
}

// keepAlive sends a server-sent comment. JSON lines have no comments, so nothing is sent there.
func (h *httpSink) keepAlive() error {
	if !h.sse {
		return nil
	}
	return h.write([]byte(": keep-alive\n\n"))
}

func (h *httpSink) fail(failure *status.Status) error {
	line, err := jsonLine(failure.Proto())
	if err != nil {
		return err
	}
	format := "{\"error\":%s}\n"
	if h.sse {
		format = "event: error\ndata: " + format + "\n"
	}
	return h.write(fmt.Appendf(nil, format, bytes.TrimSpace(line)))
}

func (h *httpSink) write(data []byte) error {
	if _, err := h.w.Write(data); err != nil {
		return errClientGone
	}
	if err := http.NewResponseController(h.w).Flush(); err != nil {
		return errClientGone
	}
	return nil
}
