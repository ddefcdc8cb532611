package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// world is one run: a clock, a source of chance, and what is due to happen.
type world struct {
	random  *rand.Rand
	now     time.Time
	pending []action
	trace   []string
	// broken holds the promises that did not hold.
	broken []string

	scene
	cluster
	process
	stored storedJob
}

type action struct {
	at time.Time
	do func()
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// simulate plays a seed until its job has ended.
func simulate(seed uint64) (w *world) {
	w = &world{random: rand.New(rand.NewPCG(seed, 0)), now: epoch}
	defer func() {
		if value := recover(); value != nil {
			w.breaks("panic: %v", value)
		}
	}()
	w.buildScene()
	w.acceptJob()
	w.startProcess(false)
	for !w.job().GetDone() && len(w.broken) == 0 {
		if len(w.pending) == 0 || w.now.After(w.job().GetDeadline().AsTime().Add(time.Minute)) {
			w.breaks("promise 5: the job never ends")
			return w
		}
		next := w.pending[0]
		w.pending = w.pending[1:]
		w.now = next.at
		next.do()
	}
	w.checkOutcome()
	return w
}

// at keeps actions of one time in the order that they were added.
func (w *world) at(when time.Time, do func()) {
	if !when.After(w.now) {
		when = w.now.Add(time.Microsecond)
	}
	i, _ := slices.BinarySearchFunc(w.pending, when, func(a action, when time.Time) int {
		return cmp.Or(a.at.Compare(when), -1)
	})
	w.pending = slices.Insert(w.pending, i, action{when, do})
}

// within does something at a random time.
func (w *world) within(longest time.Duration, do func()) { w.at(w.now.Add(w.upTo(longest)), do) }

func (w *world) upTo(longest time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(longest)))
}

func (w *world) oneIn(n int) bool { return n > 0 && w.random.IntN(n) == 0 }

func pick[T any](w *world, among ...T) T { return among[w.random.IntN(len(among))] }

func (w *world) log(format string, values ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%9.3f  ", w.now.Sub(epoch).Seconds())+fmt.Sprintf(format, values...))
}

func (w *world) breaks(format string, values ...any) {
	w.broken = append(w.broken, fmt.Sprintf(format, values...))
	w.log("BROKEN "+format, values...)
}
