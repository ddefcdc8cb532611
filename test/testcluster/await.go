package testcluster

import (
	"context"
	"fmt"
	"time"
)

const (
	awaitTimeout    = 2 * time.Minute
	longestInterval = 100 * time.Millisecond
)

// Await polls cond until it holds. An error from cond does not end the wait,
// but the last one is reported if time runs out. A context without a deadline
// gets one of two minutes, so that a failure says what never happened.
func Await(ctx context.Context, what string, cond func(context.Context) (bool, error)) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, awaitTimeout)
		defer cancel()
	}
	var last error
	for interval := 5 * time.Millisecond; ; interval = min(interval*3/2, longestInterval) {
		ok, err := cond(ctx)
		if ok && err == nil {
			return nil
		}
		if ctx.Err() == nil {
			last = err
		}
		if err := sleep(ctx, interval); err != nil {
			if last != nil {
				return fmt.Errorf("wait for %s: %w (last seen: %w)", what, err, last)
			}
			return fmt.Errorf("wait for %s: %w", what, err)
		}
	}
}

// AwaitGone waits until none of refs remains.
func (c *Cluster) AwaitGone(ctx context.Context, refs ...Ref) error {
	return awaitSuccess(ctx, "objects to go", func(ctx context.Context) error {
		left, err := c.Remaining(ctx, refs)
		if err != nil || len(left) == 0 {
			return err
		}
		refs = left
		return fmt.Errorf("%d remain, such as %s", len(left), left[0])
	})
}

func awaitSuccess(ctx context.Context, what string, try func(context.Context) error) error {
	return Await(ctx, what, func(ctx context.Context) (bool, error) { return true, try(ctx) })
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
