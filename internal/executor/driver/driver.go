// Package driver runs one job: it performs the executor's effects, and feeds back what happened.
// It decides nothing. One goroutine owns the state, and requests and commits run beside it.
package driver

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/store"
)

// Job is what a driver needs to run one.
type Job struct {
	State *executor.State
	Lease store.Lease
	// Connect performs executor.Connect, and returns the client for all other requests.
	Connect func(context.Context, *executor.Connect) (*kube.Client, executor.Answer)
	// OnCommit is told of each change once it is stored.
	OnCommit func(store.Change)
	// Audit logs what must be kept on record.
	Audit *slog.Logger
}

// PanicError is a panic in the executor or in one of its requests.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprint("internal error: ", e.Value) }

// report is an event or, if the job cannot go on, an error.
type report struct {
	event executor.Event
	err   error
}

type driver struct {
	Job
	client atomic.Pointer[kube.Client]
	// life ends when the process shuts down. requests is cancelled by StopRequests, and then replaced.
	life           context.Context
	requests       context.Context
	cancelRequests context.CancelFunc
	// cancelAwaitChange ends the last executor.AwaitChange.
	cancelAwaitChange context.CancelFunc

	tasks sync.WaitGroup
	inbox chan report
	timer *time.Timer
	// cancelled and shutdown are set to nil once the executor has heard of them.
	cancelled, shutdown <-chan struct{}
	// queue holds what the driver itself has to report next.
	queue     []report
	hasExited bool
}

// Run feeds a job its first event, and runs it until it has ended or, when ctx is cancelled, has stored its progress.
// An error means that the state is lost, and only the store knows how far the job has come.
// It is the store's own error, store.ErrClaimed if the lease is lost, or a *PanicError.
func Run(ctx context.Context, job Job, first executor.Event) (err error) {
	const inboxSize = 1024
	d := &driver{
		Job:               job,
		life:              ctx,
		inbox:             make(chan report, inboxSize),
		timer:             time.NewTimer(time.Hour),
		cancelAwaitChange: func() {},
	}
	// The executor must hear of a shutdown before it gets the answers that this cuts short.
	d.requests, d.cancelRequests = context.WithCancel(context.WithoutCancel(ctx))
	defer d.timer.Stop()
	defer d.stopRequests()
	defer CatchPanic(func(caught error) { err = caught })

	d.cancelled = job.Lease.Cancelled()
	d.shutdown = ctx.Done()
	err = d.feed([]report{{event: first}})
	for err == nil && !d.hasExited {
		err = d.feed(d.nextBatch())
	}
	return err
}

// nextBatch waits for something to happen, and returns all that has, the most urgent first.
func (d *driver) nextBatch() []report {
	batch := d.queue
	d.queue = nil
	if len(batch) == 0 {
		batch = d.await()
	}
	for range len(d.inbox) {
		batch = append(batch, <-d.inbox)
	}
	batch = append(batch, d.interruptions()...)
	slices.SortStableFunc(batch, func(a, b report) int { return a.rank() - b.rank() })
	return batch
}

// rank puts cancellations, errors and watch events first, so that
// no DELETE is sent before they are seen. A watch event may bring a keep marker.
func (r report) rank() int {
	switch r.event.(type) {
	case executor.Cancelled, executor.ShuttingDown:
		return 0
	case executor.Observed:
		return 1
	}
	if r.err != nil {
		return 0
	}
	return 2
}

// await waits until there is something to report. An interruption only wakes it.
func (d *driver) await() []report {
	select {
	case r := <-d.inbox:
		return []report{r}
	case <-d.timer.C:
		return []report{{event: executor.Tick{}}}
	case <-d.Lease.Lost():
	case <-d.cancelled:
	case <-d.shutdown:
	}
	return nil
}

// interruptions reports a lost lease, and a shutdown or a cancellation that the executor has not heard of yet.
// If both of those have come, the shutdown wins, and the next process carries the cancellation out.
func (d *driver) interruptions() (found []report) {
	if isClosed(d.shutdown) {
		d.shutdown = nil
		found = append(found, report{event: executor.ShuttingDown{}})
	}
	if isClosed(d.cancelled) {
		d.cancelled = nil
		found = append(found, report{event: executor.Cancelled{}})
	}
	if isClosed(d.Lease.Lost()) {
		found = append(found, report{err: store.ErrClaimed})
	}
	return found
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (d *driver) feed(batch []report) error {
	for _, r := range batch {
		if r.err != nil {
			return r.err
		}
		for _, effect := range executor.Step(d.State, r.event, time.Now()) {
			if err := d.perform(effect); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *driver) perform(effect executor.Effect) error {
	switch e := effect.(type) {
	case executor.Request:
		d.start(e)
	case executor.Commit:
		if !e.Blocking {
			d.goTask(func() { d.inbox <- report{executor.Committed{}, d.commit(e.Change)} })
			return nil
		}
		d.queue = append(d.queue, report{event: executor.Committed{}})
		return d.commit(e.Change)
	case executor.SetTimer:
		d.timer.Reset(time.Until(e.At))
	case executor.ExpectKind:
		d.client.Load().Expect(e.Kind, e.CRD)
	case executor.StopRequests:
		d.queue = append(d.queue, d.stopRequests()...)
		d.queue = append(d.queue, report{event: executor.RequestsStopped{}})
		d.requests, d.cancelRequests = context.WithCancel(d.life)
	case executor.Exit:
		d.hasExited = true
	}
	return nil
}

// commit is never interrupted, so that whether a change was stored is always known.
func (d *driver) commit(change store.Change) error {
	err := d.Lease.Commit(context.WithoutCancel(d.life), change)
	if err == nil {
		d.OnCommit(change)
	}
	return err
}

// stopRequests cancels what runs beside the loop, and returns its last reports.
func (d *driver) stopRequests() (last []report) {
	d.cancelRequests()
	idle := make(chan struct{})
	go func() {
		d.tasks.Wait()
		close(idle)
	}()
	for {
		select {
		case r := <-d.inbox:
			last = append(last, r)
		case <-idle:
			for len(d.inbox) > 0 {
				last = append(last, <-d.inbox)
			}
			return last
		}
	}
}

// goTask runs a task beside the loop. If it panics, the job ends with that error.
func (d *driver) goTask(task func()) {
	d.tasks.Go(func() {
		defer CatchPanic(func(caught error) { d.inbox <- report{err: caught} })
		task()
	})
}

// CatchPanic turns a panic into a *PanicError. It must be deferred.
func CatchPanic(handle func(error)) {
	if value := recover(); value != nil {
		handle(&PanicError{Value: value, Stack: debug.Stack()})
	}
}
