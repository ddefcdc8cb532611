//go:build linux

package faults

import (
	"flag"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first trial")
	minKills  = flag.Int("kills", 40, "how many kills TestKills makes at least, over bbolt and the command")
	rounds    = flag.Int("rounds", 1, "how many trials each other random test runs on each host")
)

var (
	// shared is the cluster of every test that needs none of its own.
	shared *testcluster.Cluster
	// teardown and teardownd are the paths of the binaries.
	teardown, teardownd string
)

func TestMain(m *testing.M) {
	suite.Main(m, 8, func(s *suite.Suite) (err error) {
		s.Cleanup(stopDatabase)
		teardown, teardownd = filepath.Join(s.Dir, "teardown"), filepath.Join(s.Dir, "teardownd")
		releasedPrograms = filepath.Join(s.Dir, "released")
		if err := s.BuildPrograms(); err != nil {
			return err
		}
		shared, err = s.StartCluster(testcluster.Options{Audit: true})
		return err
	})
}

// go test reuses a cached result until a file that a test touched changes. It does not see the
// sources that the binaries are built from, so this test reads their folders.
func TestResultsAreNotCachedAcrossChanges(t *testing.T) {
	var sources int
	require.NoError(t, filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Name() == ".git" || entry.Name() == "bin") {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, ".go") {
			sources++
		}
		return err
	}))
	require.Positive(t, sources)
}

// must unwraps a call that set-up depends on: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
