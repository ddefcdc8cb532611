// Package driver runs one job: it performs the executor's effects, and feeds back what happened.
// It decides nothing. One goroutine owns the state, and requests and commits run beside it.
package driver

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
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
	// queue holds events that come before the inbox.
	queue     []executor.Event
	hasExited bool
}

// Run feeds a job its first event, and runs it until it has ended or, when ctx is cancelled, has stored its progress.
// An error means that the state is lost, and only the store knows how far the job has come.
// It is the store's own error, store.ErrClaimed if the lease is lost, or a *PanicError.
func Run(ctx context.Context, job Job, first executor.Event) (err error) {
	const inboxSize = 1024
	d := &driver{Job: job, life: ctx, inbox: make(chan report, inboxSize), timer: time.NewTimer(time.Hour), cancelAwaitChange: func() {}}
	// The executor must hear of a shutdown before it gets the answers that this cuts short.
	d.requests, d.cancelRequests = context.WithCancel(context.WithoutCancel(ctx))
	defer d.timer.Stop()
	defer d.stopRequests(func(report) {})
	defer CatchPanic(func(caught error) { err = caught })

	d.queue = []executor.Event{first}
	cancelled, shutdown := job.Lease.Cancelled(), ctx.Done()
	for err == nil && !d.hasExited {
		var next report
		if len(d.queue) > 0 {
			next.event, d.queue = d.queue[0], d.queue[1:]
			err = d.step(next)
			continue
		}
		select {
		case next = <-d.inbox:
		case <-d.timer.C:
			next.event = executor.Tick{}
		case <-cancelled:
			next.event, cancelled = executor.Cancelled{}, nil
		case <-shutdown:
			next.event, shutdown = executor.ShuttingDown{}, nil
		case <-job.Lease.Lost():
			next.err = store.ErrClaimed
		}
		err = d.step(next)
	}
	return err
}

func (d *driver) step(r report) error {
	if r.err != nil {
		return r.err
	}
	for _, effect := range executor.Step(d.State, r.event, time.Now()) {
		if err := d.perform(effect); err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) perform(effect executor.Effect) (err error) {
	switch e := effect.(type) {
	case executor.Request:
		d.start(e)
	case executor.Commit:
		if !e.Blocking {
			d.goBeside(func() { d.inbox <- report{executor.Committed{}, d.commit(e.Change)} })
			return nil
		}
		d.queue = append(d.queue, executor.Committed{})
		return d.commit(e.Change)
	case executor.SetTimer:
		d.timer.Reset(time.Until(e.At))
	case executor.ExpectKind:
		d.client.Load().Expect(e.Kind, e.CRD)
	case executor.StopRequests:
		d.stopRequests(func(r report) {
			err = cmp.Or(err, r.err)
			d.queue = append(d.queue, r.event)
		})
		d.queue = append(d.queue, executor.RequestsStopped{})
		d.requests, d.cancelRequests = context.WithCancel(d.life)
	case executor.Exit:
		d.hasExited = true
	}
	return err
}

// commit is never interrupted, so that whether a change was stored is always known.
func (d *driver) commit(change store.Change) error {
	err := d.Lease.Commit(context.WithoutCancel(d.life), change)
	if err == nil {
		d.OnCommit(change)
	}
	return err
}

// stopRequests cancels what runs beside the loop, and hands on its last reports.
func (d *driver) stopRequests(take func(report)) {
	d.cancelRequests()
	idle := make(chan struct{})
	go func() {
		d.tasks.Wait()
		close(idle)
	}()
	for {
		select {
		case r := <-d.inbox:
			take(r)
		case <-idle:
			for len(d.inbox) > 0 {
				take(<-d.inbox)
			}
			return
		}
	}
}

// goBeside runs a task beside the loop. If it panics, the job ends with that error.
func (d *driver) goBeside(task func()) {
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
