//go:build linux

package faults

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// lastRelease is the commit whose stored jobs must carry on.
const lastRelease = "f641cd3"

// releasedPrograms is the folder with that commit's teardown and teardownd.
var releasedPrograms string

var buildRelease = sync.OnceValue(func() error {
	const script = `mkdir -p "$1/source" && git -C ../.. archive "$2" | tar -x -C "$1/source" && cd "$1/source" &&
		go build -buildvcs=false -ldflags='-s -w' -o ../teardown ./cmd/client &&
		go build -buildvcs=false -ldflags='-s -w' -o ../teardownd ./cmd/server`
	cmd := exec.Command("sh", "-c", script, "sh", releasedPrograms, lastRelease)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("building %s: %w\n%s", lastRelease, err, output)
	}
	return nil
})

// The last release makes the job and is killed a few times. This version then carries on from the files that it wrote.
func TestAJobOfTheLastReleaseCarriesOn(t *testing.T) {
	if exec.Command("git", "cat-file", "-e", lastRelease).Run() != nil {
		t.Skip("it builds the commit " + lastRelease + ", which this checkout lacks")
	}
	require.NoError(t, buildRelease())
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed,
			trees, ordered, workload, stuck, forced, helmRelease, namespaceToDelete, crdToDelete)
		t.releasedRuns = 8 + t.random.IntN(8)
		if h.usesLeases {
			t.releasedRuns = maxLeaseWaits
		}
		t.kills = t.releasedRuns
		t.start()

		e := t.requireCompletion()

		require.Greater(t, len(t.startTimes), t.releasedRuns, "the last release finished the job alone")
		require.True(t, e.job.GetStartTime().AsTime().Before(t.startTimes[t.releasedRuns]), "the last release stored no plan")
	})
}
