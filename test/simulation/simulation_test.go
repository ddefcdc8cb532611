package simulation

import (
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 3000, "how many seeds to run")
)

func TestThePromisesHold(t *testing.T) {
	if testing.Short() {
		*seeds = min(*seeds, 200)
	}
	outcomes := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := simulate(seed)
		if len(w.broken) > 0 {
			t.Fatalf("seed %d: %s\n\n%s", seed, w.broken[0], strings.Join(w.trace, "\n"))
		}
		outcomes["job "+w.job().GetState().String()]++
		for _, step := range w.stored.steps {
			outcomes[step.GetPhase().String()]++
		}
	}
	t.Log(outcomes)
	if *seeds < 1000 {
		return
	}
	// A model that stopped reaching these would prove little.
	for outcome := range strings.SplitSeq("job SUCCEEDED,job FAILED,job REFUSED,job CANCELLED,"+
		"DELETED,KEPT,TIMED_OUT,FAILED,UNVERIFIED,RECREATED,SKIPPED,HELD_BACK", ",") {
		require.Positive(t, outcomes[outcome], outcome)
	}
}

// After a change to the model, these seeds no longer reproduce their bugs.
func TestSeedsThatOnceBrokeAPromise(t *testing.T) {
	for _, seed := range []uint64{20272070, 20274791, 20327593} {
		require.Empty(t, simulate(seed).broken, "seed %d", seed)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+min(*seeds, 200); seed++ {
		require.Equal(t, simulate(seed).trace, simulate(seed).trace, "seed %d", seed)
	}
}
