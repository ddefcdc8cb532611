package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/cli/render"
	"teardown.dev/teardown/internal/embedded"
)

// serviceConn is a client of the service that survives a lost connection. Exactly one of
// server and session is set.
type serviceConn struct {
	app *app

	server *grpc.ClientConn
	// reached is set once teardownd has answered, after which it is worth waiting for.
	reached bool

	home    *embedded.Home
	session *embedded.Session
}

// How long to keep trying: a wrong address should fail at once, a restart should
// not fail a call, and a job is worth following through a long outage.
const (
	firstConnectTimeout = 2 * time.Second
	callRetryTimeout    = 30 * time.Second
	watchRetryTimeout   = 10 * time.Minute
)

// connect connects to teardownd if there is one, and else to the session that open gives.
func (a *app) connect(open func(*embedded.Home) (*embedded.Session, error)) (*serviceConn, error) {
	conn := &serviceConn{app: a}
	var err error
	if a.connection.remote() {
		conn.server, err = a.connection.dialServer()
		return conn, err
	}
	conn.home, err = embedded.FindHome(a.log())
	if err != nil {
		return conn, err
	}
	conn.session, err = open(conn.home)
	return conn, err
}

// connectToCluster connects to a service for the calls that involve no job.
func (a *app) connectToCluster() (*serviceConn, error) {
	if a.connection.remote() {
		return a.connect(nil)
	}
	config, _, err := a.connection.cluster()
	if err != nil {
		return nil, err
	}
	session, err := embedded.Stateless(config, a.log())
	return &serviceConn{app: a, session: session}, err
}

// connectToJob connects to a service that can read a job.
func (a *app) connectToJob(ctx context.Context, id string) (*serviceConn, error) {
	if err := a.rejectLocalJobs(id); err != nil {
		return nil, err
	}
	return a.connect(func(home *embedded.Home) (*embedded.Session, error) {
		// A job whose origin is lost can still be read.
		if origin, err := home.Origin(id); err == nil {
			a.connection.origin = &origin
		}
		return home.Read(ctx, id)
	})
}

// takeOver makes this process the one that serves an idle job, connected to the job's cluster.
func (conn *serviceConn) takeOver(ctx context.Context, config *rest.Config) error {
	return conn.reopen(func(id string) (*embedded.Session, error) { return conn.home.Take(ctx, id, config) })
}

func (conn *serviceConn) reopen(open func(id string) (*embedded.Session, error)) error {
	if err := conn.session.Close(); err != nil {
		return err
	}
	session, err := open(conn.session.ID)
	if err == nil {
		conn.session = session
	}
	return err
}

// close closes the connection. A failure does not affect the job, so it is only a warning.
func (conn *serviceConn) close() {
	var err error
	if conn.server != nil {
		err = conn.server.Close()
	} else {
		err = conn.session.Close()
	}
	if err != nil {
		conn.app.note("warning: " + err.Error())
	}
}

func (conn *serviceConn) client() v1.TeardownServiceClient {
	if conn.server != nil {
		return v1.NewTeardownServiceClient(conn.server)
	}
	return conn.session.Client
}

// idle reports whether no process would run the job, if it were unfinished.
func (conn *serviceConn) idle() bool { return conn.session != nil && conn.session.Idle }

// runsHere reports whether the job stops when this process does.
func (conn *serviceConn) runsHere() bool {
	return conn.session != nil && !conn.session.Idle && !conn.session.Elsewhere
}

// retryState tracks consecutive failed attempts.
type retryState struct {
	timeout      time.Duration
	since        time.Time
	pause        time.Duration
	userNotified bool
}

// prepareRetry waits or reconnects after a failed attempt. It returns nil if another is
// worth making, and else the error to report.
func (conn *serviceConn) prepareRetry(ctx context.Context, retry *retryState, cause error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	advisedDelay, transient := retryAdvice(cause)
	servedHere := conn.session != nil && !conn.session.Elsewhere
	if !transient || servedHere {
		return cause
	}
	timeout := retry.timeout
	if conn.server != nil && conn.server.GetState() != connectivity.Ready {
		cause = fmt.Errorf("cannot reach teardownd at %s: %w", conn.app.connection.server, cause)
		if !conn.reached {
			timeout = firstConnectTimeout
		}
	}
	if retry.since.IsZero() {
		retry.since = time.Now()
	} else {
		retry.pause = min(2*retry.pause+50*time.Millisecond, 2*time.Second)
	}
	waited := time.Since(retry.since)
	if waited > timeout {
		return cause
	}
	if waited > firstConnectTimeout && !retry.userNotified {
		retry.userNotified = true
		conn.app.note("Still trying: " + messageOf(cause))
	}
	select {
	case <-time.After(max(retry.pause, advisedDelay)):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if conn.session == nil {
		return nil
	}
	return conn.reopen(func(id string) (*embedded.Session, error) { return conn.home.Read(ctx, id) })
}

func retryAdvice(err error) (pause time.Duration, transient bool) {
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, s.Code() == codes.Unavailable
}

// api is a short name for method expressions, as in call(ctx, conn, api.GetJob, request).
type api = v1.TeardownServiceClient

// call makes a call that is safe to repeat, and repeats it through an outage.
func call[Request, Response any](
	ctx context.Context, conn *serviceConn,
	method func(api, context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (Response, error) {
	retry := retryState{timeout: callRetryTimeout}
	for {
		response, err := method(conn.client(), ctx, request)
		if err == nil {
			conn.reached = true
			return response, nil
		}
		if err := conn.prepareRetry(ctx, &retry, err); err != nil {
			return response, err
		}
	}
}

func (conn *serviceConn) job(ctx context.Context, id string) (*v1.Job, error) {
	return call(ctx, conn, api.GetJob, &v1.GetJobRequest{Id: id})
}

func (conn *serviceConn) resources(ctx context.Context, job *v1.Job) render.Resources {
	return func(yield func(*v1.Resource, error) bool) {
		request := &v1.ListResourcesRequest{Id: job.GetId(), PageSize: 1000}
		for {
			page, err := call(ctx, conn, api.ListResources, request)
			if err != nil {
				yield(nil, fmt.Errorf("reading the objects of job %s: %w", job.GetId(), err))
				return
			}
			for _, r := range page.GetResources() {
				if !yield(r, nil) {
					return
				}
			}
			request.PageToken = page.GetNextPageToken()
			if request.PageToken == "" {
				return
			}
		}
	}
}

// errIdle ends the events of a job that no process runs.
var errIdle = errors.New("nothing runs the job")

// events passes a job's events to observe, each once and in order, until it
// returns false. A stream that is cut goes on from the last event seen.
func (conn *serviceConn) events(ctx context.Context, id string, observe func(*v1.Event) bool) error {
	request := &v1.WatchEventsRequest{Id: id}
	retry := retryState{timeout: watchRetryTimeout}
	for {
		err := conn.stream(ctx, request, func(event *v1.Event) bool {
			retry = retryState{timeout: watchRetryTimeout}
			request.AfterSequence = event.GetSequence()
			return observe(event)
		})
		if err == nil {
			return nil
		}
		if err := conn.prepareRetry(ctx, &retry, err); err != nil {
			return err
		}
	}
}

func (conn *serviceConn) stream(
	ctx context.Context, request *v1.WatchEventsRequest, observe func(*v1.Event) bool,
) error {
	if conn.idle() {
		job, err := conn.client().GetJob(ctx, &v1.GetJobRequest{Id: request.GetId()})
		if err != nil {
			return err
		}
		if !job.GetDone() {
			return errIdle
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.client().WatchEvents(ctx, &v1.WatchEventsRequest{
		Id:            request.GetId(),
		AfterSequence: request.GetAfterSequence(),
	})
	if err != nil {
		return err
	}
	for {
		event, err := stream.Recv()
		// A proxy that cuts a stream may reset it, or end it as if it were complete.
		wasReset := status.Code(err) == codes.Internal && conn.server != nil
		if errors.Is(err, io.EOF) || wasReset {
			return status.Error(codes.Unavailable, "the stream of events ended early: "+messageOf(err))
		}
		if err != nil {
			return err
		}
		if !observe(event) {
			return nil
		}
	}
}
