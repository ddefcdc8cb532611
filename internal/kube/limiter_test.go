package kube

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// requests are some requests of one lane. started holds the done function of each that is in flight.
type requests struct{ started chan func(bool) }

func enqueueMany(ctx context.Context, l *limiter, f *flow, lane string, n int) requests {
	c := requests{make(chan func(bool), n)}
	for range n {
		go func() {
			if done, err := l.acquire(ctx, f, lane); err == nil {
				c.started <- done
			}
		}()
	}
	synctest.Wait()
	return c
}

func (c requests) finish(n int, throttled bool) {
	for range n {
		(<-c.started)(throttled)
		synctest.Wait()
	}
}

func withFakeClock(t *testing.T, test func(*testing.T, *limiter)) {
	synctest.Test(t, func(t *testing.T) { test(t, newLimiter()) })
}

func TestJobsTakeTurns(t *testing.T) {
	withFakeClock(t, func(t *testing.T, l *limiter) {
		first := enqueueMany(t.Context(), l, &flow{}, "pods", 300)
		second := enqueueMany(t.Context(), l, &flow{}, "pods", 300)
		require.Len(t, first.started, MaxInFlight)
		require.Empty(t, second.started)

		first.finish(20, false)
		require.Len(t, second.started, 10)
		require.Len(t, first.started, MaxInFlight-10)
	})
}

func TestThrottlingHalvesTheBoundAndSuccessRestoresIt(t *testing.T) {
	withFakeClock(t, func(t *testing.T, l *limiter) {
		c := enqueueMany(t.Context(), l, &flow{started: largeAfter}, "pods", 3000)
		c.finish(40, true)
		require.Len(t, c.started, MaxInFlight/2, "one burst halves it once")

		c.finish(2000, false)
		require.Len(t, c.started, MaxInFlight)
	})
}

func TestAHangingKindHoldsBackNoOther(t *testing.T) {
	withFakeClock(t, func(t *testing.T, l *limiter) {
		job := &flow{}
		hanging := enqueueMany(t.Context(), l, job, "widgets", 200)
		others := enqueueMany(t.Context(), l, job, "pods", 10)
		require.Empty(t, others.started)

		time.Sleep(stallAfter + time.Millisecond)
		synctest.Wait()
		require.Len(t, others.started, 10)
		require.Len(t, hanging.started, MaxInFlight)
	})
}

func TestALargeJobMakesWayForASmallOne(t *testing.T) {
	withFakeClock(t, func(t *testing.T, l *limiter) {
		large := enqueueMany(t.Context(), l, &flow{started: largeAfter}, "pods", 1000)
		small := enqueueMany(t.Context(), l, &flow{}, "pods", 1)
		large.finish(100, false)
		require.Len(t, large.started, largeInFlight)

		small.finish(1, false)
		time.Sleep(smallFlowPause + time.Millisecond)
		large.finish(1, false)
		require.Len(t, large.started, MaxInFlight)
	})
}
