package kube

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// crowd is some requests of one lane that wait for, and then hold, their turns.
type crowd struct{ turns chan func(bool) }

func join(ctx context.Context, l *limiter, f *flow, lane string, n int) crowd {
	c := crowd{make(chan func(bool), n)}
	for range n {
		go func() {
			if done, err := l.acquire(ctx, f, lane); err == nil {
				c.turns <- done
			}
		}()
	}
	synctest.Wait()
	return c
}

func (c crowd) finish(n int, throttled bool) {
	for range n {
		(<-c.turns)(throttled)
		synctest.Wait()
	}
}

func bubble(t *testing.T, test func(*testing.T, *limiter)) {
	synctest.Test(t, func(t *testing.T) { test(t, newLimiter()) })
}

func TestJobsTakeTurns(t *testing.T) {
	bubble(t, func(t *testing.T, l *limiter) {
		first := join(t.Context(), l, &flow{served: newUntil}, "pods", 300)
		second := join(t.Context(), l, &flow{served: newUntil}, "pods", 300)
		require.Len(t, first.turns, MaxInFlight)
		require.Empty(t, second.turns)

		first.finish(20, false)
		require.Len(t, second.turns, 10)
		require.Len(t, first.turns, MaxInFlight-10)
	})
}

func TestNewJobsGoOneAfterAnotherAndStarveNobody(t *testing.T) {
	bubble(t, func(t *testing.T, l *limiter) {
		old := join(t.Context(), l, &flow{served: newUntil}, "pods", 300)
		first := join(t.Context(), l, &flow{}, "pods", 30)
		second := join(t.Context(), l, &flow{}, "pods", 30)

		old.finish(40, false)
		require.Len(t, first.turns, 20)
		require.Empty(t, second.turns)
		require.Len(t, old.turns, MaxInFlight-20)
	})
}

func TestThrottlingHalvesTheBoundAndSuccessRestoresIt(t *testing.T) {
	bubble(t, func(t *testing.T, l *limiter) {
		c := join(t.Context(), l, &flow{served: largeAfter}, "pods", 3000)
		c.finish(40, true)
		require.Len(t, c.turns, MaxInFlight/2, "one burst halves it once")

		c.finish(2000, false)
		require.Len(t, c.turns, MaxInFlight)
	})
}

func TestAHangingKindHoldsBackNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, l *limiter) {
		job := &flow{}
		hanging := join(t.Context(), l, job, "widgets", 200)
		others := join(t.Context(), l, job, "pods", 10)
		require.Empty(t, others.turns)

		time.Sleep(stallAfter + time.Millisecond)
		synctest.Wait()
		require.Len(t, others.turns, 10)
		require.Len(t, hanging.turns, MaxInFlight)
	})
}

func TestALargeJobMakesWayForASmallOne(t *testing.T) {
	bubble(t, func(t *testing.T, l *limiter) {
		large := join(t.Context(), l, &flow{served: largeAfter}, "pods", 1000)
		small := join(t.Context(), l, &flow{}, "pods", 1)
		large.finish(100, false)
		require.Len(t, large.turns, largeInFlight)

		small.finish(1, false)
		time.Sleep(smallLinger + time.Millisecond)
		large.finish(1, false)
		require.Len(t, large.turns, MaxInFlight)
	})
}

func TestAJobBeginsOnlyWhenTheOneBeforeHasRoom(t *testing.T) {
	bubble(t, func(t *testing.T, l *limiter) {
		first := join(t.Context(), l, &flow{}, scanLane, newInFlight)
		second := join(t.Context(), l, &flow{}, scanLane, newInFlight)
		require.Empty(t, second.turns)

		first.finish(1, false)
		require.Len(t, second.turns, newInFlight)
	})
}
