package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

const uploadDrainTimeout = 5 * time.Second

// REST returns a handler for the API's routes. It calls the service directly,
// and reads no request's body until it knows the caller, except a small one
// that may name the caller's cluster.
func (s *Service) REST() (http.Handler, error) {
	parameters := queryParameters()
	mux := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &jsonCodec{}),
		// Otherwise curl's default content type would turn a mistaken POST into a GET.
		runtime.WithDisablePathLengthFallback(),
		runtime.WithWriteContentLength(),
		runtime.WithIncomingHeaderMatcher(func(string) (string, bool) { return "", false }),
		runtime.WithErrorHandler(s.handleError),
		runtime.WithRoutingErrorHandler(s.handleRoutingError),
		runtime.WithMiddlewares(func(next runtime.HandlerFunc) runtime.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request, path map[string]string) {
				authenticated, err := s.prepareRequest(w, r, parameters)
				switch {
				case errors.Is(err, errTooLarge):
					s.rejectUpload(w, r, err)
				case err != nil:
					s.writeError(w, r, err)
				default:
					next(w, authenticated, path)
				}
			}
		}),
	)
	err := errors.Join(
		v1.RegisterTeardownServiceHandlerServer(context.Background(), mux, s),
		// The later route wins. The gateway's own cannot stream in process.
		mux.HandlePath(http.MethodGet, "/v1/jobs/{id}/events", s.serveEvents),
	)
	if err != nil {
		return nil, fmt.Errorf("registering the routes: %w", err)
	}
	return mux, nil
}

func (s *Service) handleError(
	_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error,
) {
	// The gateway keeps only the text of a decoder's error, so use the original.
	if read, ok := r.Body.(*body); ok && read.decodeErr != nil {
		err = read.decodeErr
	}
	s.writeError(w, r, err)
}

func (s *Service) handleRoutingError(
	_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, code int,
) {
	if code == http.StatusMethodNotAllowed {
		s.writeError(w, r, errWrongMethod)
		return
	}
	s.writeError(w, r, errNoRoute)
}

// prepareRequest authenticates a request, checks its query parameters and reads its body.
func (s *Service) prepareRequest(
	w http.ResponseWriter, r *http.Request, parameters routeParameters,
) (*http.Request, error) {
	ctx, err := s.authenticateCall(r.Context(), r.Header)
	if err != nil {
		return nil, err
	}
	r = r.WithContext(ctx)
	if err := parameters.check(r); err != nil {
		return nil, err
	}
	if err := checkAnonymous(w, r); err != nil {
		return nil, err
	}
	// Every body is JSON, whatever its Content-Type. Setting PostForm keeps ParseForm from reading it.
	r.PostForm = map[string][]string{}
	r.Body, err = readBody(w, r)
	return r, err
}

// rejectUpload answers at once, and then lets the client finish sending. Closing with
// unread data would reset the connection, and the client would lose the answer.
func (s *Service) rejectUpload(w http.ResponseWriter, r *http.Request, cause error) {
	control := http.NewResponseController(w)
	err := errors.Join(control.EnableFullDuplex(), control.SetReadDeadline(time.Now().Add(uploadDrainTimeout)))
	w.Header().Set("Connection", "close")
	s.writeError(w, r, cause)
	err = errors.Join(err, control.Flush())
	if err == nil {
		_, err = io.Copy(io.Discard, r.Body)
	}
	if err != nil {
		s.log.DebugContext(r.Context(), "a refused upload was cut short", "error", err)
	}
}

func (s *Service) writeError(w http.ResponseWriter, r *http.Request, cause error) {
	status := s.toStatus(r.Context(), cause)
	code := runtime.HTTPStatusFromCode(status.Code())
	switch {
	case errors.Is(cause, errTooLarge):
		code = http.StatusRequestEntityTooLarge
	case errors.Is(cause, errWrongMethod):
		code = http.StatusMethodNotAllowed
	case status.Code() == codes.Unauthenticated:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case status.Code() == codes.ResourceExhausted, status.Code() == codes.Unavailable:
		w.Header().Set("Retry-After", strconv.Itoa(int(retryDelay.Seconds())))
	}
	line, err := jsonLine(status.Proto())
	if err == nil {
		w.Header().Set("Content-Type", jsonType)
		w.Header().Set("Content-Length", strconv.Itoa(len(line)))
		w.WriteHeader(code)
		_, err = w.Write(line)
	}
	if err != nil {
		s.log.DebugContext(r.Context(), "an error did not reach its caller", "error", err)
	}
}
