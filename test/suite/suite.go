// Package suite is the TestMain of every package whose tests need a control plane.
package suite

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testserver"
)

// Suite holds what a package's tests share.
type Suite struct {
	// Dir is removed when the tests have ended.
	Dir string

	cleanups   []func() error
	checkLeaks bool
}

// Main sets a suite up, runs its tests, cleans up and exits. These tests mostly
// wait, so parallel may be more than there are cores.
func Main(m *testing.M, parallel int, setUp func(*Suite) error) {
	code, err := run(m, parallel, setUp)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M, parallel int, setUp func(*Suite) error) (code int, err error) {
	if err := flag.Set("test.parallel", fmt.Sprint(parallel)); err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "teardown-suite-")
	if err != nil {
		return 0, err
	}
	s := &Suite{Dir: dir}
	s.Cleanup(func() error { return os.RemoveAll(dir) })

	err = setUp(s)
	if err == nil {
		code = m.Run()
	}
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	if err == nil && code == 0 && s.checkLeaks {
		err = goleak.Find()
	}
	return code, err
}

// Cleanup runs a function after the tests. The last one given runs first.
func (s *Suite) Cleanup(cleanup func() error) { s.cleanups = append(s.cleanups, cleanup) }

// CheckLeaks fails the suite if a goroutine outlives it. It is for tests that run the product in their own process.
func (s *Suite) CheckLeaks() { s.checkLeaks = true }

// StartCluster starts a control plane for all the tests.
func (s *Suite) StartCluster(options testcluster.Options) (*testcluster.Cluster, error) {
	options.Fast = true
	cluster, err := testcluster.Start(context.Background(), options)
	if err == nil {
		s.Cleanup(cluster.Stop)
	}
	return cluster, err
}

// BuildPrograms puts teardown and teardownd into Dir.
func (s *Suite) BuildPrograms() error {
	ctx := context.Background()
	if err := testserver.Build(ctx, testserver.ClientPackage, filepath.Join(s.Dir, "teardown")); err != nil {
		return err
	}
	return testserver.Build(ctx, testserver.ServerPackage, filepath.Join(s.Dir, "teardownd"))
}

// OwnCluster starts a control plane, with an audit log, for a test that would disturb the others.
func OwnCluster(t *testing.T, options testcluster.Options) *testcluster.Cluster {
	options.Fast = true
	options.Audit = true
	cluster, err := testcluster.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Stop()) })
	return cluster
}
