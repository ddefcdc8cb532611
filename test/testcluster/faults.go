package testcluster

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// When applies a fault to the requests that match a pattern.
func When(pattern Request, fault Middleware) Middleware {
	return onlyIf(fault, func(r *http.Request) bool { return ParseRequest(r).Matches(pattern) })
}

// First applies a fault to the first n requests that reach it.
func First(n int, fault Middleware) Middleware {
	var seen atomic.Int64
	return onlyIf(fault, func(*http.Request) bool { return seen.Add(1) <= int64(n) })
}

// Every applies a fault to every nth request that reaches it.
func Every(n int, fault Middleware) Middleware {
	var seen atomic.Int64
	return onlyIf(fault, func(*http.Request) bool { return seen.Add(1)%int64(n) == 0 })
}

func onlyIf(fault Middleware, applies func(*http.Request) bool) Middleware {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if applies(r) {
			fault(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// Status answers with a Status of this code, and with Retry-After if positive.
func Status(code, retryAfterSeconds int) Middleware {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		request := ParseRequest(r)
		resource := schema.GroupResource{Group: request.Group, Resource: request.Resource}
		status := apierrors.NewGenericServerResponse(
			code, r.Method, resource, request.Name, "injected fault", retryAfterSeconds, false).Status()
		status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		if code == http.StatusGone {
			status.Reason = metav1.StatusReasonExpired
		}
		if retryAfterSeconds > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(retryAfterSeconds))
		}
		writeJSON(w, code, status)
	}
}

// Hang neither forwards nor answers, until the client gives up.
func Hang() Middleware {
	return func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		readBody(r)
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
}

// Cut closes the connection without forwarding. Under HTTP/2 that also breaks
// the client's other requests and watches.
func Cut() Middleware {
	return func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		cut(r.Context().Value(connectionKey{}).(net.Conn))
		panic(http.ErrAbortHandler)
	}
}

// LoseAnswer lets the API server carry a request out, and then aborts it.
func LoseAnswer() Middleware {
	return func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
		if ParseRequest(r).Verb != "watch" { // Its answer would never end.
			next.ServeHTTP(httptest.NewRecorder(), r)
		}
		panic(http.ErrAbortHandler)
	}
}

// HangAfterForwarding lets the API server carry a request out, and never answers it.
func HangAfterForwarding() Middleware {
	return func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
}

// DropWatchEvents lets watches open and then keeps them silent, initial events
// included. Other requests pass.
func DropWatchEvents() Middleware {
	return When(Request{Verb: "watch"}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(discardingWriter{w}, r)
	})
}

type discardingWriter struct{ http.ResponseWriter }

func (discardingWriter) Write(data []byte) (int, error) { return len(data), nil }

// Unwrap lets the headers be flushed.
func (w discardingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Gate holds requests back, so that a test can act at an exact point.
type Gate struct {
	reached, released chan struct{}
	reach, release    sync.Once
}

// NewGate returns a closed gate. Its Hold method is the Middleware.
func NewGate() *Gate {
	return &Gate{reached: make(chan struct{}), released: make(chan struct{})}
}

// Hold forwards a request after Release, unless its client has left by then.
func (g *Gate) Hold(w http.ResponseWriter, r *http.Request, next http.Handler) {
	readBody(r)
	g.reach.Do(func() { close(g.reached) })
	select {
	case <-g.released:
		next.ServeHTTP(w, r)
	case <-r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

// Reached is closed when the first request arrives.
func (g *Gate) Reached() <-chan struct{} { return g.reached }

// Release lets held and future requests through.
func (g *Gate) Release() { g.release.Do(func() { close(g.released) }) }

// readBody buffers the body: until it is read, an HTTP/1 server cannot notice
// that the client has left.
func readBody(r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
}
