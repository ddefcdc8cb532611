//go:build linux

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testdb"
)

// host is what runs a scenario's job.
type host interface {
	// run runs the job to its end, restarting the process after each kill, and fills in the scenario's report.
	run() error
	// command runs teardown where it can reach the job, and waits for it.
	command(args ...string) (*process, error)
	// stored returns the content of the job's store.
	stored() string
	// failWrites makes the store's writes fail, until restoreWrites is called.
	failWrites(*process) (restoreWrites func())
}

// hostType is one way to run jobs.
type hostType struct {
	name string
	open func(*scenario) host
	// usesLeases says that each kill costs the seconds until the dead process's lease ends.
	usesLeases bool
}

// require skips a test whose host cannot run here.
func (h hostType) require(t *testing.T) {
	if h.name == onPostgres.name {
		testdb.Require(t)
	}
}

var (
	onBolt = hostType{
		name: "bbolt",
		open: func(t *scenario) host { return &server{scenario: t, store: newBoltStore(t)} },
	}
	onPostgres = hostType{
		name:       "postgres",
		open:       func(t *scenario) host { return &server{scenario: t, store: newPostgresStore(t)} },
		usesLeases: true,
	}
	inCommand  = hostType{name: "command", open: newEmbedded}
	hostTypes  = []hostType{onBolt, onPostgres, inCommand}
	errJobLost = errors.New("promise 5: an accepted job was lost")
)

// server is teardownd, and a client that carries on through its restarts.
type server struct {
	*scenario
	store    jobStore
	accepted bool
	current  atomic.Pointer[listener]
}

// listener is a teardownd that has said where it listens.
type listener struct {
	*process
	http, grpc string
}

func (s *server) flags() []string {
	flags := []string{"--kubeconfig", s.proxy.Kubeconfig, "--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0"}
	return append(flags, s.store.flags()...)
}

var listening = regexp.MustCompile(`"msg":"listening".*?"http":"([^"]+)","grpc":"([^"]+)"`)

// listen returns nil if the process ends first.
func listen(p *process) *listener {
	for p.alive.Err() == nil {
		if found := listening.FindStringSubmatch(p.stderr.String()); found != nil {
			return &listener{p, found[1], found[2]}
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}

func (s *server) run() error {
	for {
		p, k, err := s.startNext(nil, teardownd, s.flags()...)
		if err != nil {
			return err
		}
		l := listen(p)
		if l != nil {
			s.current.Store(l)
			if done, err := s.followUntilExit(l); done || err != nil {
				return err
			}
		}
		code := p.status()
		switch {
		case !k.fired.Load():
			cause := errors.Join(s.ctx.Err(), errors.New(p.output()))
			return fmt.Errorf("teardownd ended by itself, with status %d: %w", code, cause)
		case l != nil && k.signal == syscall.SIGTERM && code != 0:
			return fmt.Errorf("SIGTERM gave status %d: %s", code, p.output())
		}
	}
}

// followUntilExit follows the job until it is done, or the process ends.
func (s *server) followUntilExit(l *listener) (done bool, err error) {
	conn, err := grpc.NewClient(l.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	for l.alive.Err() == nil {
		token := cmp.Or(s.newToken.Load(), &s.token)
		ctx := metadata.AppendToOutgoingContext(l.alive, "authorization", "Bearer "+*token)
		err := s.follow(ctx, v1.NewTeardownServiceClient(conn))
		switch status.Code(err) {
		case codes.OK:
			return true, nil
		case codes.NotFound:
			return false, errors.Join(errJobLost, err)
		case codes.Unavailable, codes.Canceled:
			// The process may have been killed. Try again while it runs.
		case codes.Unauthenticated:
			// An API server that has just started knows no accounts, and the token may have been replaced.
			time.Sleep(200 * time.Millisecond)
		default:
			return false, err
		}
		time.Sleep(20 * time.Millisecond)
	}
	return false, nil
}

func (s *server) follow(ctx context.Context, client v1.TeardownServiceClient) (err error) {
	if !s.accepted {
		if _, err := client.CreateJob(ctx, &v1.CreateJobRequest{Spec: s.spec, JobId: jobID, RequestId: jobID}); err != nil {
			return err
		}
		s.accepted = true
	}
	r := &s.report
	r.streamed, err = readEvents(ctx, client, r.streamed)
	if err != nil {
		return err
	}
	r.events, err = readEvents(ctx, client, nil)
	if err != nil {
		return err
	}
	r.job, err = client.GetJob(ctx, &v1.GetJobRequest{Id: jobID})
	if err != nil {
		return err
	}
	page, err := client.ListResources(ctx, &v1.ListResourcesRequest{Id: jobID, PageSize: 1000})
	r.resources = page.GetResources()
	return err
}

// readEvents adds the events that follow those known, up to the job's end.
func readEvents(ctx context.Context, client v1.TeardownServiceClient, known []*v1.Event) ([]*v1.Event, error) {
	stream, err := client.WatchEvents(ctx, &v1.WatchEventsRequest{Id: jobID, AfterSequence: int64(len(known))})
	for err == nil {
		var event *v1.Event
		event, err = stream.Recv()
		if err == nil {
			known = append(known, event)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return known, err
}

func (s *server) command(args ...string) (*process, error) {
	isListening := func(context.Context) (bool, error) { return s.current.Load() != nil, nil }
	if err := testcluster.Await(s.ctx, "teardownd", isListening); err != nil {
		return nil, err
	}
	p, err := s.spawn([]string{"TEARDOWN_TOKEN=" + s.token}, teardown, append(args, "--server", s.current.Load().grpc)...)
	if err == nil {
		p.status()
	}
	return p, err
}

func (s *server) failWrites(p *process) func() { return s.store.failWrites(p) }

func (s *server) stored() string { return s.store.content() }

// embedded is the command, and a user who resumes its job after each kill.
type embedded struct {
	*scenario
	home string
	env  []string
}

func newEmbedded(t *scenario) host {
	home := filepath.Join(t.dir, "state")
	kubeconfig := must(t.cluster.WriteKubeconfig(t.proxy.Through(t.cluster.ConfigFor(t.token))))(t)
	return &embedded{t, home, []string{"HOME=" + home, "XDG_STATE_HOME=" + home, "KUBECONFIG=" + kubeconfig}}
}

func (e *embedded) run() error {
	spec, err := protojson.Marshal(e.spec)
	if err != nil {
		return err
	}
	create := []string{"run", "--yes", "--spec", e.write("spec.json", spec), "--job-id", jobID, "--request-id", jobID}
	args := create
	failures := 0
	for {
		p, k, err := e.startNext(e.env, teardown, args...)
		if err != nil {
			return err
		}
		p.status()
		if k.fired.Load() {
			args = []string{"resume", jobID}
			continue
		}
		err = e.collect()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, errJobLost) && e.changedNothing() && failures < e.kills+5:
			// The process was killed before it stored the job, so create the job again.
			args = create
			failures++
		default:
			return fmt.Errorf("%w\nafter %s said: %s", err, args[0], p.output())
		}
	}
}

func (e *embedded) changedNothing() bool {
	return !slices.ContainsFunc(e.proxy.Requests(), func(r testcluster.Request) bool {
		return r.Verb == "delete" || r.Verb == "patch"
	})
}

func (e *embedded) collect() error {
	p, err := e.command("status", jobID, "-o", "json")
	switch {
	case err != nil:
		return err
	case strings.Contains(p.stderr.String(), "no such job"):
		return errJobLost
	}
	e.report, err = parseReport(p.stdout.String())
	if err != nil || !e.report.job.GetDone() {
		return errors.Join(err, fmt.Errorf("the job has not ended: %.500s", p.output()))
	}
	p, err = e.command("watch", jobID, "--events")
	if err != nil {
		return err
	}
	for line := range strings.Lines(p.stdout.String()) {
		event := &v1.Event{}
		if err := protojson.Unmarshal([]byte(line), event); err != nil {
			return err
		}
		e.report.events = append(e.report.events, event)
	}
	return nil
}

// parseReport reads what -o json prints.
func parseReport(text string) (report, error) {
	r := report{job: &v1.Job{}}
	page := &v1.ListResourcesResponse{}
	lenient := protojson.UnmarshalOptions{DiscardUnknown: true}
	err := errors.Join(lenient.Unmarshal([]byte(text), r.job), lenient.Unmarshal([]byte(text), page))
	r.resources = page.GetResources()
	return r, err
}

func (e *embedded) command(args ...string) (*process, error) {
	p, err := e.spawn(e.env, teardown, args...)
	if err == nil {
		p.status()
	}
	return p, err
}

func (e *embedded) failWrites(p *process) func() { return fillDisk(e.scenario, p) }

func (e *embedded) stored() string { return folderContent(e.scenario, e.home) }
