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

// link is a way to the service that outlives a lost connection. Exactly one of
// server and session is set.
type link struct {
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
	firstPatience = 2 * time.Second
	callPatience  = 30 * time.Second
	watchPatience = 10 * time.Minute
)

// connect links to teardownd if there is one, and else to the session that open gives.
func (a *app) connect(open func(*embedded.Home) (*embedded.Session, error)) (*link, error) {
	l := &link{app: a}
	var err error
	if a.connection.remote() {
		l.server, err = a.connection.dialServer()
	} else if l.home, err = embedded.FindHome(a.log()); err == nil {
		l.session, err = open(l.home)
	}
	return l, err
}

// connectToCluster links to a service for the calls that involve no job.
func (a *app) connectToCluster() (*link, error) {
	if a.connection.remote() {
		return a.connect(nil)
	}
	config, _, err := a.connection.cluster()
	if err != nil {
		return nil, err
	}
	session, err := embedded.Stateless(config, a.log())
	return &link{app: a, session: session}, err
}

// connectToJob links to a service that can read a job.
func (a *app) connectToJob(ctx context.Context, id string) (*link, error) {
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

// take makes this process the one that serves an idle job, with its cluster at hand.
func (l *link) take(ctx context.Context, config *rest.Config) error {
	return l.reopen(func(id string) (*embedded.Session, error) { return l.home.Take(ctx, id, config) })
}

func (l *link) reopen(open func(id string) (*embedded.Session, error)) error {
	if err := l.session.Close(); err != nil {
		return err
	}
	session, err := open(l.session.ID)
	if err == nil {
		l.session = session
	}
	return err
}

// close ends the link. Its failure changes nothing about the job, so it is only mentioned.
func (l *link) close() {
	var err error
	if l.server != nil {
		err = l.server.Close()
	} else {
		err = l.session.Close()
	}
	if err != nil {
		l.app.note("warning: " + err.Error())
	}
}

func (l *link) client() v1.TeardownServiceClient {
	if l.server != nil {
		return v1.NewTeardownServiceClient(l.server)
	}
	return l.session.Client
}

// idle reports whether no process would run the job, if it were unfinished.
func (l *link) idle() bool { return l.session != nil && l.session.Idle }

// runsHere reports whether the job stops when this process does.
func (l *link) runsHere() bool { return l.session != nil && !l.session.Idle && !l.session.Elsewhere }

// outage is a run of failed attempts.
type outage struct {
	patience time.Duration
	since    time.Time
	pause    time.Duration
	told     bool
}

// recover waits or reconnects after a failed attempt. It returns nil if another is
// worth making, and else the error to report.
func (l *link) recover(ctx context.Context, o *outage, cause error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	advised, transient := retryAdvice(cause)
	if !transient || l.session != nil && !l.session.Elsewhere {
		return cause
	}
	patience := o.patience
	if l.server != nil && l.server.GetState() != connectivity.Ready {
		cause = fmt.Errorf("cannot reach teardownd at %s: %w", l.app.connection.server, cause)
		if !l.reached {
			patience = firstPatience
		}
	}
	if o.since.IsZero() {
		o.since = time.Now()
	} else {
		o.pause = min(2*o.pause+50*time.Millisecond, 2*time.Second)
	}
	waited := time.Since(o.since)
	if waited > patience {
		return cause
	}
	if waited > firstPatience && !o.told {
		o.told = true
		l.app.note("Still trying: " + messageOf(cause))
	}
	select {
	case <-time.After(max(o.pause, advised)):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if l.session == nil {
		return nil
	}
	return l.reopen(func(id string) (*embedded.Session, error) { return l.home.Read(ctx, id) })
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

// api names the service's calls for call.
type api = v1.TeardownServiceClient

// call makes a call that is safe to repeat, and repeats it through an outage.
func call[Request, Response any](
	ctx context.Context, l *link,
	method func(api, context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (Response, error) {
	o := outage{patience: callPatience}
	for {
		response, err := method(l.client(), ctx, request)
		if err == nil {
			l.reached = true
			return response, nil
		}
		if err := l.recover(ctx, &o, err); err != nil {
			return response, err
		}
	}
}

func (l *link) job(ctx context.Context, id string) (*v1.Job, error) {
	return call(ctx, l, api.GetJob, &v1.GetJobRequest{Id: id})
}

func (l *link) resources(ctx context.Context, job *v1.Job) render.Resources {
	return func(yield func(*v1.Resource, error) bool) {
		request := &v1.ListResourcesRequest{Id: job.GetId(), PageSize: 1000}
		for {
			page, err := call(ctx, l, api.ListResources, request)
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
func (l *link) events(ctx context.Context, id string, observe func(*v1.Event) bool) error {
	request := &v1.WatchEventsRequest{Id: id}
	o := outage{patience: watchPatience}
	for {
		err := l.stream(ctx, request, func(event *v1.Event) bool {
			o = outage{patience: watchPatience}
			request.AfterSequence = event.GetSequence()
			return observe(event)
		})
		if err == nil {
			return nil
		}
		if err := l.recover(ctx, &o, err); err != nil {
			return err
		}
	}
}

func (l *link) stream(ctx context.Context, request *v1.WatchEventsRequest, observe func(*v1.Event) bool) error {
	if l.idle() {
		job, err := l.client().GetJob(ctx, &v1.GetJobRequest{Id: request.GetId()})
		if err != nil {
			return err
		}
		if !job.GetDone() {
			return errIdle
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := l.client().WatchEvents(ctx, &v1.WatchEventsRequest{Id: request.GetId(), AfterSequence: request.GetAfterSequence()})
	if err != nil {
		return err
	}
	for {
		event, err := stream.Recv()
		// A proxy that cuts a stream may reset it, or end it as if it were complete.
		if errors.Is(err, io.EOF) || status.Code(err) == codes.Internal && l.server != nil {
			return status.Error(codes.Unavailable, "the stream of events ended early: "+messageOf(err))
		} else if err != nil {
			return err
		}
		if !observe(event) {
			return nil
		}
	}
}
