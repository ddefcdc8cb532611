//go:build linux

package faults

import (
	"fmt"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// killCounter counts kills, and hands out seeds until there are enough.
type killCounter struct {
	mu          sync.Mutex
	jobs, kills int
	killPoints  map[killPoint]int
}

func (counter *killCounter) next(want int) (seed uint64, more bool) {
	counter.mu.Lock()
	defer counter.mu.Unlock()
	more = counter.kills < want
	if more {
		counter.jobs++
	}
	return *firstSeed + uint64(counter.jobs-1), more
}

func (counter *killCounter) add(t *scenario) {
	counter.mu.Lock()
	defer counter.mu.Unlock()
	for at, count := range t.killed() {
		counter.kills += count
		counter.killPoints[at] += count
	}
}

func TestKills(t *testing.T) {
	t.Parallel()
	for _, h := range hostTypes {
		share := (*minKills + 1) / 2
		workers := min(1+share/100, 3)
		if h.usesLeases {
			share = max(share/8, 1)
			workers = min(1+share/10, 6)
		}
		t.Run(h.name, func(t *testing.T) {
			t.Parallel()
			h.require(t)
			counter := &killCounter{killPoints: map[killPoint]int{}}
			var running sync.WaitGroup
			for range workers {
				running.Go(func() { counter.work(t, h, share) })
			}
			running.Wait()
			t.Logf("%d kills in %d jobs: %v", counter.kills, counter.jobs, counter.killPoints)
		})
	}
}

// work runs one job after another, until there are enough kills or one fails.
func (counter *killCounter) work(t *testing.T, h hostType, want int) {
	for !t.Failed() {
		seed, more := counter.next(want)
		if !more {
			return
		}
		passed := false
		t.Run(fmt.Sprint("seed=", seed), func(test *testing.T) {
			t := newScenario(test, shared, h, seed, randomParts)
			t.kills = min(want, 60)
			t.start()
			t.requireCompletion()
			counter.add(t)
			passed = true
		})
		if !passed {
			return
		}
	}
}

func TestSIGTERMHandsOver(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed,
			trees, ordered, workload, stuck, forced, helmRelease, namespaceToDelete, crdToDelete)
		t.kills = 6
		t.signal = syscall.SIGTERM
		t.start()
		t.requireCompletion()
		require.NotEmpty(t, t.killed())
	})
}
