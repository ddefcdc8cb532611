package e2e

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// The default seeds are a range that has every ingredient. A change to the generator may need another range:
// TestDifferentialDefaultSeedsCoverEveryIngredient says so.
const (
	twinDefaultFirstSeed = 92
	twinDefaultSeeds     = 44
)

var (
	twinFirstSeed = flag.Uint64("differential-seed", twinDefaultFirstSeed,
		"the first seed of TestNeverMoreThanKubectl")
	twinSeeds = flag.Uint64("differential-seeds", twinDefaultSeeds,
		"how many seeds TestNeverMoreThanKubectl runs; all their CRDs exist at once, so stay under about 100")
)

const (
	// twinSettleTimeout bounds a wait for something that Kubernetes is expected to do. The garbage collector
	// can pause for 30 s at a time while CRDs come and go.
	twinSettleTimeout = 90 * time.Second
	// twinStuckTimeout is the resourceTimeout in a scene where kubectl cannot finish either.
	twinStuckTimeout = 10 * time.Second
	// twinCatchUpTimeout is how long Kubernetes gets to delete something after all, once the cluster has settled.
	twinCatchUpTimeout = 35 * time.Second
)

// TestNeverMoreThanKubectl builds each random scene twice. It deletes "theirs" with plain DELETEs, as kubectl
// does, and "ours" with teardown. twinResult.violations says how the two may differ. To run one scene again:
//
//	go test ./test/e2e -run TestNeverMoreThanKubectl -differential-seed 7 -differential-seeds 1
func TestNeverMoreThanKubectl(t *testing.T) {
	t.Parallel()
	for i := range *twinSeeds {
		s := sceneFromSeed(*twinFirstSeed + i)
		t.Run(fmt.Sprintf("seed=%d", s.seed), func(t *testing.T) {
			t.Log(s)
			// This runs before newWorld pauses the subtest. So all CRDs are installed at the start, and the
			// garbage collector learns of them together.
			theirs := twinOf(t, s, "theirs")
			ours := twinOf(t, s, "ours")
			w := newWorld(t)

			theirs.build(w)
			ours.build(w)
			for _, c := range []*twin{theirs, ours} {
				c.awaitGuards()
				c.awaitGarbageCollector()
			}
			result := twinDeleteBoth(theirs, ours)

			t.Log(result.summary())
			for _, violation := range result.violations() {
				t.Error(violation)
			}
		})
	}
}

func twinDeleteBoth(theirs, ours *twin) twinResult {
	s := theirs.scene
	predicted := s.predict()
	result := twinResult{scene: s, denied: theirs.deleteLikeKubectl()}

	// Where the job has to succeed, a busy machine must not make it time out.
	resourceTimeout := twinStuckTimeout
	if len(result.denied) == 0 && predicted.allGone(s.cascade()) {
		resourceTimeout = twinSettleTimeout
	}
	job := ours.deleteWithTeardown(resourceTimeout)
	result.state = job.GetState()
	result.message = twinExplain(job)
	result.remaining = ours.reportedDeletedButPresent(job)
	result.ours = ours.observe()
	if job.GetState() == v1.Job_REFUSED {
		result.refusals = ours.refusalsOf(job)
		result.writes = ours.callerWrites()
	}

	settled := theirs.poll(twinSettleTimeout, func() bool {
		result.theirs = theirs.observe()
		return len(s.unlike(predicted, result.theirs)) == 0
	})
	require.True(theirs, settled, "the test is wrong about Kubernetes: it predicted %v, and found %v",
		predicted, result.theirs)

	// Wait a while longer before concluding that kubectl keeps an object: the prediction alone does not prove it.
	theirs.poll(twinCatchUpTimeout, func() bool {
		result.theirs = theirs.observe()
		return len(result.deletedOnlyInOurs()) == 0
	})
	return result
}
