//go:build linux

package replicas

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testdb"
)

// namedCluster is a control plane, and the servers' name for it.
type namedCluster struct {
	*testcluster.Cluster
	name string
}

var (
	east, west = &namedCluster{name: "east"}, &namedCluster{name: "west"}
	binaries   string
)

func TestMain(m *testing.M) {
	suite.Main(m, 2, func(s *suite.Suite) (err error) {
		binaries = s.Dir
		for _, each := range []*namedCluster{east, west} {
			each.Cluster, err = s.StartCluster(testcluster.Options{Audit: true})
			if err != nil {
				return err
			}
		}
		return s.BuildPrograms()
	})
}

// must unwraps a call that a test depends on: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// testContext has a timeout far above what any test needs on an idle machine.
func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	require.NoError(t, testcluster.Await(ctx, what, func(context.Context) (bool, error) { return holds(), nil }))
}

func requireCode(t *testing.T, want codes.Code, err error) {
	t.Helper()
	require.Equal(t, want.String(), status.Code(err).String(), "%v", err)
}

// withToken gives calls a token, and the name of its cluster unless that is empty.
func withToken(ctx context.Context, cluster, token string) context.Context {
	headers := metadata.Pairs("authorization", "Bearer "+token)
	if cluster != "" {
		headers.Set(service.ClusterHeader, cluster)
	}
	return metadata.NewOutgoingContext(ctx, headers)
}

func (s *namedCluster) admin(ctx context.Context) context.Context {
	return withToken(ctx, s.name, s.Token)
}

// clusterFlags makes a server serve these clusters.
func clusterFlags(t *testing.T, clusters map[string]*rest.Config) []string {
	file := clientcmdapi.NewConfig()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	flags := []string{"--kubeconfig", path}
	for name, config := range clusters {
		file.Clusters[name] = &clientcmdapi.Cluster{
			Server:                   config.Host,
			CertificateAuthority:     config.CAFile,
			CertificateAuthorityData: config.CAData,
		}
		file.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: config.BearerToken}
		file.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
		flags = append(flags, "--cluster", name)
	}
	require.NoError(t, clientcmd.WriteToFile(*file, path))
	return flags
}

func bothClusters(t *testing.T) []string {
	return clusterFlags(t, map[string]*rest.Config{east.name: east.Config, west.name: west.Config})
}

// newDatabase returns a PostgreSQL, and the flags for an empty database in it.
func newDatabase(t *testing.T) (*testdb.Server, []string) {
	server := testdb.For(t)
	path := filepath.Join(t.TempDir(), "url")
	require.NoError(t, os.WriteFile(path, []byte(must(server.NewDatabase(t.Context()))(t)+"\n"), 0o600))
	return server, []string{"--database-url-file", path}
}

func (s *namedCluster) proxy(t *testing.T) *testcluster.Proxy {
	proxy := must(s.StartProxy())(t)
	t.Cleanup(func() { require.NoError(t, proxy.Stop()) })
	return proxy
}

// held is the metadata of an object that stays until it is released.
const held = "finalizers: [example.com/hold]"

func configMap(name, metadata string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: %s\n  %s\n", name, metadata)
}

func (s *namedCluster) release(ctx context.Context, ref testcluster.Ref) error {
	return s.Patch(ctx, ref, `{"metadata":{"finalizers":null}}`)
}

func specOf(namespace, manifest string) *v1.Spec {
	return &v1.Spec{
		Namespace:       namespace,
		ResourceTimeout: "30m",
		Targets:         []*v1.Target{{Target: &v1.Target_Manifest{Manifest: manifest}}},
	}
}

// createTarget makes a ConfigMap in a new namespace, and returns a spec that deletes it.
func (s *namedCluster) createTarget(t *testing.T, metadata string) (testcluster.Ref, *v1.Spec) {
	namespace := must(s.NewNamespace(t.Context(), "fleet"))(t)
	manifest := configMap("target", metadata)
	return must(s.Apply(t.Context(), namespace, manifest))(t)[0], specOf(namespace, manifest)
}
