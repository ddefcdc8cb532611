package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

var (
	// errInterrupted is Ctrl-C: the user wants the job stopped.
	errInterrupted = &exitError{status: exitInterrupted}
	// errTerminated is the system's doing, and says nothing about the job.
	errTerminated = &exitError{status: exitInterrupted}
)

// notifyContexts returns a context that the first signal ends, with one of the
// causes above, and a patient one that only a second signal ends.
func notifyContexts() (ctx, patient context.Context, stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// With SIGPIPE caught, a closed pipe is an error of the write and not the end of the job.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	patient, abort := context.WithCancelCause(context.Background())
	ctx, interrupt := context.WithCancelCause(patient)
	go func() {
		// A third signal kills the process, whatever it is stuck on.
		defer signal.Stop(signals)
		for _, cancel := range []context.CancelCauseFunc{interrupt, abort} {
			select {
			case received := <-signals:
				if received == os.Interrupt {
					cancel(errInterrupted)
				} else {
					cancel(errTerminated)
				}
			case <-patient.Done():
				return
			}
		}
	}()
	return ctx, patient, func() { interrupt(nil); abort(nil) }
}

// interruptible lets a signal cut short a read that takes no context. The read is
// left behind, which is harmless in a process that is about to exit.
func interruptible[T any](ctx context.Context, read func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, context.Cause(ctx)
	}
}
