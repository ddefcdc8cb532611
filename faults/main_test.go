//go:build linux

package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/testcluster"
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
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (code int, err error) {
	// These tests mostly wait, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "teardown-faults-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	teardown, teardownd = filepath.Join(dir, "client"), filepath.Join(dir, "server")
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir, "../cmd/client", "../cmd/server").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("building the binaries: %w\n%s", err, output)
	}
	if shared, err = testcluster.Start(context.Background(), testcluster.Options{Fast: true, Audit: true}); err != nil {
		return 0, err
	}
	return m.Run(), errors.Join(shared.Stop(), stopDatabase())
}

// go test reuses a result until a file that a test touched changes, and does
// not see what the compiler read for the binaries.
func TestResultsAreNotCachedAcrossChanges(t *testing.T) {
	var sources int
	require.NoError(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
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

func startCluster(t *testing.T) *testcluster.Cluster {
	cluster := must(testcluster.Start(t.Context(), testcluster.Options{Fast: true, Audit: true}))(t)
	t.Cleanup(func() { require.NoError(t, cluster.Stop()) })
	return cluster
}

// must unwraps a call that set-up depends on: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
