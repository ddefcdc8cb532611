package engine

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/runtime/schema"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
	"teardown.dev/teardown/store"
)

// run is one job in memory. Only its loop touches it, unless a field says otherwise.
type run struct {
	// These do not change once the loop has started, so tasks read them too.
	engine  *Engine
	log     *slog.Logger
	client  *kube.Client
	request *storev1.Request
	rules   *spec.Rules
	record  *storev1.Record

	job   *v1.Job
	graph *storev1.Graph
	items []*item
	byUID map[string]*item
	// byRef holds the latest object of each name.
	byRef  map[snapshot.Ref]*item
	scopes map[snapshot.Scope]*scope

	// tasks is the context of all that runs beside the loop.
	tasks   context.Context
	running sync.WaitGroup
	inbox   chan func()

	journal
	schedule
	leftObjects
	sight
	trouble
	// outage is why the cluster last could not be read.
	outage error
	// end is set once the job's outcome is certain.
	end *ending
}

// ending is a job's final state and message.
type ending struct {
	state   v1.Job_State
	message string
}

// runJob returns nil when the job is done or the engine is closing, and
// otherwise the store's error.
func (e *Engine) runJob(id string, lease store.Lease, accepted *preamble) error {
	ctx, span := otel.Tracer("teardown").Start(e.life, "job")
	defer span.End()
	r, err := e.load(ctx, id, lease, accepted)
	if err != nil || r.job.GetDone() {
		return err
	}
	defer func() {
		span.SetAttributes(attribute.String("teardown.job", id), attribute.Stringer("teardown.state", r.job.GetState()))
	}()

	// A stored identity is not used past its job's deadline.
	planning, stop := context.WithDeadline(ctx, r.job.GetDeadline().AsTime())
	r.running.Go(func() {
		select {
		case <-lease.Cancelled():
			stop()
		case <-lease.Lost():
			stop()
		case <-planning.Done():
		}
	})
	if planning.Err() == nil {
		r.end = r.begin(planning, accepted)
	}
	interrupted := planning.Err() != nil
	stop()
	if err = r.failure; err == nil && r.end == nil && !interrupted {
		err = r.loop(ctx)
	}
	r.running.Wait()
	if err != nil {
		return err
	}
	return r.finish(ctx)
}

func (e *Engine) load(ctx context.Context, id string, lease store.Lease, accepted *preamble) (*run, error) {
	record, err := e.Store.Job(ctx, id)
	if err != nil {
		return nil, err
	}
	r := &run{
		engine: e, log: e.Log.With("job", id), record: record, job: proto.CloneOf(record.GetJob()), inbox: make(chan func(), 1024),
		byUID: map[string]*item{}, byRef: map[snapshot.Ref]*item{}, scopes: map[snapshot.Scope]*scope{},
		journal:  journal{lease: lease, sequence: record.GetSequence()},
		schedule: schedule{lanes: map[schema.GroupKind]*lane{}},
		leftObjects: leftObjects{
			left: map[*item][]*item{}, preceding: map[*item]map[*item]bool{}, postponed: map[postponementKey]*postponement{},
		},
		sight:   sight{scanned: map[string]time.Time{}, watches: map[schema.GroupKind]int{}},
		trouble: trouble{troubled: map[*item]bool{}, asked: map[*item]bool{}},
	}
	if accepted != nil {
		r.request = accepted.request
	} else if r.request, err = e.Store.Request(ctx, id); err != nil {
		return nil, err
	}
	if r.rules, err = spec.CompileRules(r.request.GetSpec()); err != nil || r.job.GetState() != v1.Job_RUNNING {
		return r, err
	}
	steps, err := e.steps(ctx, id)
	if err != nil {
		return nil, err
	}
	if r.graph, err = e.Store.Graph(ctx, id); err != nil {
		return nil, err
	}
	r.index(steps)
	// Nobody knows what happened while the job was not running.
	r.unlooked = true
	return r, nil
}

// adoptPlan makes a new plan the job's own. The loop's first commit stores it.
func (r *run) adoptPlan(p planned) {
	r.graph, r.newPlan = p.Graph, true
	r.index(p.Steps)
	for i, it := range r.items {
		it.terminating = p.Objects[i] != nil && p.Objects[i].Terminating()
		r.touch(it)
	}
	r.remember(p.snapshot, p.began)
	// The entries have become steps, and there may be very many.
	r.request = &storev1.Request{Spec: r.request.GetSpec()}
	r.job.State, r.job.StartTime, r.job.Message = v1.Job_RUNNING, timestamppb.Now(), "running"
	r.announce()
}

// loop runs the job until its outcome is certain, it is cancelled, or the engine closes.
func (r *run) loop(ctx context.Context) (err error) {
	var stop context.CancelFunc
	r.tasks, stop = context.WithCancel(ctx)
	defer func() {
		stop()
		r.drain()
		err = r.failure
	}()
	deadline := time.NewTimer(time.Until(r.job.GetDeadline().AsTime()))
	defer deadline.Stop()
	if r.cancelled() {
		return nil
	}
	if r.catchingUp = !r.newPlan; r.catchingUp {
		r.catchUp()
	} else {
		r.startAll()
	}
	for {
		r.dispatch()
		r.conclude()
		if r.end != nil || r.failure != nil {
			return nil
		}
		r.startLooks()
		r.flush()
		select {
		case do := <-r.inbox:
			do()
			for range len(r.inbox) {
				(<-r.inbox)()
			}
		case <-deadline.C:
			r.runOutOfTime()
		case <-r.lease.Cancelled():
			return nil
		case <-r.lease.Lost():
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// drain takes in what the tasks learnt before they were stopped.
func (r *run) drain() {
	r.halted = true
	idle := make(chan struct{})
	go func() {
		r.running.Wait()
		close(idle)
	}()
	for {
		select {
		case do := <-r.inbox:
			do()
		case <-idle:
			for range len(r.inbox) {
				(<-r.inbox)()
			}
			for _, it := range r.items {
				it.stopTimer()
			}
			return
		}
	}
}

func (r *run) cancelled() bool {
	select {
	case <-r.lease.Cancelled():
		return true
	default:
		return false
	}
}

// spawn runs a task beside the loop, and then what it returns on the loop.
func (r *run) spawn(task func(context.Context) func()) {
	if !r.halted {
		r.running.Go(func() { r.inbox <- task(r.tasks) })
	}
}

// later runs a function on the loop after a while, unless the loop has ended.
func (r *run) later(d time.Duration, do func()) *time.Timer {
	return time.AfterFunc(d, func() {
		select {
		case r.inbox <- func() {
			if !r.halted {
				do()
			}
		}:
		case <-r.tasks.Done():
		}
	})
}
