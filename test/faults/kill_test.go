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
	more = y.kills < want
	if more {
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
	for _, h := range hostings {
		share := (*minKills + 1) / 2
		workers := min(1+share/100, 3)
		if h.leases {
			share = max(share/8, 1)
			workers = min(1+share/10, 6)
		}
		t.Run(h.name, func(t *testing.T) {
			t.Parallel()
			h.require(t)
			y := &tally{moments: map[moment]int{}}
			var running sync.WaitGroup
			for range workers {
				running.Go(func() { y.work(t, h, share) })
			}
			running.Wait()
			t.Logf("%d kills in %d jobs: %v", y.kills, y.jobs, y.moments)
		})
	}
}

// work runs one job after another, until there are enough kills or one fails.
func (y *tally) work(t *testing.T, h hosting, want int) {
	for passed := true; passed && !t.Failed(); {
		seed, more := y.next(want)
		passed = false
		if !more {
			return
		}
		t.Run(fmt.Sprint("seed=", seed), func(test *testing.T) {
			t := newTrial(test, shared, h, seed, anything)
			t.kills = min(want, 60)
			t.begin()
			t.completes()
			y.add(t)
			passed = true
		})
	}
}

func TestSIGTERMHandsOver(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, ordered, workload, stuck, forced, helmRelease, namespaceToDelete, crdToDelete)
		t.kills, t.signal = 6, syscall.SIGTERM
		t.begin()
		t.completes()
		require.NotEmpty(t, t.killed())
	})
}
