//go:build linux

package faults

import (
	"fmt"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// tally counts kills, and hands out seeds until there are enough.
type tally struct {
	mu          sync.Mutex
	jobs, kills int
	moments     map[moment]int
}

func (y *tally) next(want int) (seed uint64, more bool) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if more = y.kills < want; more {
		y.jobs++
	}
	return *firstSeed + uint64(y.jobs-1), more
}

func (y *tally) add(t *trial) {
	y.mu.Lock()
	defer y.mu.Unlock()
	for at, count := range t.killed() {
		y.kills, y.moments[at] = y.kills+count, y.moments[at]+count
	}
}

func TestKills(t *testing.T) {
	t.Parallel()
	share := (*minKills + len(hostings) - 1) / len(hostings)
	workers := min(1+share/100, 3)
	for _, h := range hostings {
		t.Run(h.name, func(t *testing.T) {
			t.Parallel()
			y := &tally{moments: map[moment]int{}}
			var running sync.WaitGroup
			for range workers {
				running.Go(func() {
					for seed, more := y.next(share); more && !t.Failed(); seed, more = y.next(share) {
						t.Run(fmt.Sprint("seed=", seed), func(test *testing.T) {
							t := newTrial(test, shared, h, seed, anything)
							t.kills = min(share, 60)
							t.begin()
							t.completes()
							y.add(t)
						})
					}
				})
			}
			running.Wait()
			t.Logf("%d kills in %d jobs: %v", y.kills, y.jobs, y.moments)
			require.Positive(t, y.moments[beforeChange])
			require.Positive(t, y.moments[afterChange])
		})
	}
}

func TestSIGTERMHandsOver(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, ordered, workload, stuck, forced, helmRelease, doomedNamespace, doomedCRD)
		t.kills, t.signal = 10, syscall.SIGTERM
		t.begin()
		t.completes()
		require.NotEmpty(t, t.killed())
	})
}
