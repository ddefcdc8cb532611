package deploy

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/testcluster"
	"teardown.dev/teardown/internal/testserver"
)

var (
	cluster *testcluster.Cluster
	// identity plays GitHub and GitLab, whose tokens the cluster accepts.
	identity *issuer
	// bin holds teardown, teardownd and the Go example.
	bin         string
	helmProgram string
)

func TestMain(m *testing.M) {
	code, err := runTests(context.Background(), m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(ctx context.Context, m *testing.M) (code int, err error) {
	// These tests mostly wait, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		return 0, err
	}
	if helmProgram, err = testcluster.Helm(ctx); err != nil {
		return 0, err
	}
	if bin, err = os.MkdirTemp("", "teardown-deploy-"); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(bin)) }()
	for name, pkg := range map[string]string{
		"teardown": testserver.ClientPackage, "teardownd": testserver.ServerPackage, "resume": "../examples/resume",
	} {
		if err := testserver.Build(ctx, pkg, filepath.Join(bin, name)); err != nil {
			return 0, err
		}
	}

	if identity, err = startIssuer(); err != nil {
		return 0, err
	}
	defer identity.Close()
	authentication := filepath.Join(bin, "authentication.yaml")
	if err := identity.configure("pipelines/authentication.yaml", authentication); err != nil {
		return 0, err
	}
	cluster, err = testcluster.Start(ctx, testcluster.Options{
		Fast: true, Audit: true, APIServerFlags: []string{"--authentication-config=" + authentication},
	})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if _, err := cluster.StartKubelet(ctx, testcluster.KubeletOptions{}); err != nil {
		return 0, err
	}
	return m.Run(), nil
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
