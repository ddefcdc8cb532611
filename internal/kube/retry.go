package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// Jitter is the most that a wait is lengthened by, as a part of it, so that retries spread out.
	Jitter = 0.25
	// readRetryTime is how long a read is retried.
	readRetryTime = 30 * time.Second
	// maxRetryAfter bounds the wait that a server may ask for.
	maxRetryAfter = time.Minute
	// attemptsWhenBroken is how often a request is tried whose failure needs somebody to repair something.
	attemptsWhenBroken = 3
)

// Backoff returns the least wait before another attempt, after this many have failed. It is the
// one schedule for every retry. It has no randomness, so that the executor can call it.
func Backoff(err error, failures int) time.Duration {
	schedule := wait.Backoff{Duration: 25 * time.Millisecond, Factor: 2, Steps: failures, Cap: 4 * time.Second}
	for schedule.Steps > 0 {
		schedule.Step()
	}
	seconds, asked := apierrors.SuggestsClientDelay(err)
	if !asked || isCacheFilling(err) {
		return schedule.Duration
	}
	return max(schedule.Duration, min(time.Duration(seconds)*time.Second, maxRetryAfter))
}

// Delay is Backoff with random jitter.
func Delay(err error, failures int) time.Duration { return wait.Jitter(Backoff(err, failures), Jitter) }

// retry repeats an attempt until it succeeds, fails for good, or time is up. It returns the last attempt's error.
func retry(ctx context.Context, retryFor time.Duration, attempt func() error) error {
	deadline := time.Now().Add(retryFor)
	for failures := 0; ; failures++ {
		err := attempt()
		if !Retryable(err) {
			return err
		}
		isBroken := NeedsRepair(err) || apierrors.IsUnauthorized(err)
		if isBroken && failures+1 >= attemptsWhenBroken {
			return err
		}
		delay := Delay(err, failures)
		// There is always a second attempt, since the first may have spent all the time in a queue.
		if failures > 0 && time.Now().Add(delay).After(deadline) {
			return err
		}
		Sleep(ctx, delay)
		if ctx.Err() != nil {
			return err
		}
	}
}

// Sleep waits for a duration, or until the context ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
