package deploy

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testserver"
)

var (
	cluster *testcluster.Cluster
	// identity stands in for GitHub and GitLab, whose tokens the cluster accepts.
	identity *issuer
	// bin holds teardown, teardownd and the Go example.
	bin         string
	helmProgram string
)

func TestMain(m *testing.M) {
	suite.Main(m, 4, setUp)
}

func setUp(s *suite.Suite) (err error) {
	ctx := context.Background()
	helmProgram, err = testcluster.Helm(ctx)
	if err != nil {
		return err
	}
	bin = s.Dir
	err = errors.Join(s.BuildPrograms(), testserver.Build(ctx, "../examples/resume", filepath.Join(bin, "resume")))
	if err != nil {
		return err
	}

	identity, err = startIssuer()
	if err != nil {
		return err
	}
	s.Cleanup(func() error {
		identity.Close()
		return nil
	})
	authentication := filepath.Join(bin, "authentication.yaml")
	if err := identity.configure("pipelines/authentication.yaml", authentication); err != nil {
		return err
	}
	cluster, err = s.StartCluster(testcluster.Options{
		Audit:          true,
		APIServerFlags: []string{"--authentication-config=" + authentication},
	})
	if err != nil {
		return err
	}
	_, err = cluster.StartKubelet(ctx, testcluster.KubeletOptions{})
	return err
}

// must unwraps a call that set-up depends on: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func await(t *testing.T, what string, holds func(context.Context) (bool, error)) {
	t.Helper()
	require.NoError(t, testcluster.Await(t.Context(), what, holds))
}

func exists(t *testing.T, ref testcluster.Ref) bool { return must(cluster.Exists(t.Context(), ref))(t) }
