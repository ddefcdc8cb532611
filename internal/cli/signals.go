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
	// errTerminated is SIGTERM or SIGHUP: the process must exit, but the job is not cancelled.
	errTerminated = &exitError{status: exitInterrupted}
)

// notifyContexts returns a context that the first signal ends, with one of the
// causes above, and a context for shutting down that only a second signal ends.
func notifyContexts() (ctx, shutdownCtx context.Context, stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // It is ignored under nohup.
		signal.Notify(signals, syscall.SIGHUP)
	}
	// With SIGPIPE caught, a closed pipe is an error of the write and not the end of the job.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	shutdownCtx, abort := context.WithCancelCause(context.Background())
	ctx, interrupt := context.WithCancelCause(shutdownCtx)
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
			case <-shutdownCtx.Done():
				return
			}
		}
	}()
	return ctx, shutdownCtx, func() {
		interrupt(nil)
		abort(nil)
	}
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
