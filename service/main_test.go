package service_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/jobs"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

const (
	waitTimeout  = time.Minute
	pollInterval = 20 * time.Millisecond
)

var (
	cluster *testcluster.Cluster
	quiet   = slog.New(slog.DiscardHandler)
)

func TestMain(m *testing.M) {
	suite.Main(m, 2, func(s *suite.Suite) (err error) {
		s.CheckLeaks()
		cluster, err = s.StartCluster(testcluster.Options{})
		return err
	})
}

// server is a service on the shared cluster, with a store and a namespace of its own.
type server struct {
	t         *testing.T
	namespace string
	service   *service.Service
	store     *bolt.Store
	web       *httptest.Server
	conn      *grpc.ClientConn
	client    v1.TeardownServiceClient
}

type setup struct {
	limits    service.Limits
	audiences []string
	auth      service.Auth
}

func start(t *testing.T, with setup) *server {
	t.Helper()
	s := &server{t: t}
	var err error
	s.namespace, err = cluster.NewNamespace(t.Context(), "service")
	require.NoError(t, err)
	s.store, err = bolt.Open(filepath.Join(t.TempDir(), "jobs.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.store.Close()) })

	connection, err := kube.Connect(cluster.Config)
	require.NoError(t, err)
	t.Cleanup(connection.Close)
	if with.auth == nil {
		reviewer, err := kube.NewReviewer(cluster.Config)
		require.NoError(t, err)
		t.Cleanup(reviewer.Close)
		with.auth = service.ClusterAuth(reviewer, with.audiences)
	}
	runner := jobs.New(jobs.Config{Store: s.store, Cluster: connection, Log: quiet})
	t.Cleanup(runner.Close)
	s.service, err = service.New(service.Config{Runner: runner, Store: s.store, Auth: with.auth, Limits: with.limits})
	require.NoError(t, err)
	s.listen()
	return s
}

func (s *server) listen() {
	handler, err := s.service.REST()
	require.NoError(s.t, err)
	s.web = httptest.NewServer(handler)
	s.t.Cleanup(s.web.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	rpc := s.service.GRPC()
	var serving sync.WaitGroup
	// Serve returns an error if it is stopped before it has begun.
	serving.Go(func() { _ = rpc.Serve(listener) })
	s.t.Cleanup(func() {
		rpc.Stop()
		serving.Wait()
	})
	s.conn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, s.conn.Close()) })
	s.client = v1.NewTeardownServiceClient(s.conn)
}

// user calls a server with one token.
type user struct {
	*server
	name, token string
	// ctx carries the token over gRPC.
	ctx context.Context
}

func (s *server) bearer(name, token string) *user {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*waitTimeout)
	s.t.Cleanup(cancel)
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	return &user{server: s, name: name, token: token, ctx: ctx}
}

func (s *server) admin() *user { return s.bearer(testcluster.AdminUser, cluster.Token) }

// account is a ServiceAccount with these rights in the whole cluster.
func (s *server) account(name string, rules ...rbacv1.PolicyRule) *user {
	s.t.Helper()
	rules = append(rules, testcluster.Rule("", "configmaps", "get,list,watch"))
	account, err := cluster.ClusterAccount(s.t.Context(), s.namespace, name, rules...)
	require.NoError(s.t, err)
	return s.bearer(account.User, account.Token)
}

// open makes a REST call as curl would. Headers are pairs of a name and a value.
func (u *user) open(method, path string, body io.Reader, headers ...string) opened {
	u.t.Helper()
	request, err := http.NewRequestWithContext(u.ctx, method, u.web.URL+path, body)
	require.NoError(u.t, err)
	if u.token != "" {
		request.Header.Set("Authorization", "Bearer "+u.token)
	}
	if method == http.MethodPost {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := u.web.Client().Do(request)
	require.NoError(u.t, err)
	u.t.Cleanup(func() { require.NoError(u.t, response.Body.Close()) })
	return opened{response}
}

// opened is a response whose body is closed when the test ends.
type opened struct{ *http.Response }

// answer is a REST response, read whole.
type answer struct {
	t      *testing.T
	code   int
	header http.Header
	body   string
}

func (u *user) rest(method, path, body string, headers ...string) answer {
	u.t.Helper()
	return read(u.t, u.open(method, path, strings.NewReader(body), headers...))
}

func read(t *testing.T, response opened) answer {
	t.Helper()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return answer{t: t, code: response.StatusCode, header: response.Header, body: string(data)}
}

func (a answer) into(message proto.Message) {
	a.t.Helper()
	require.Equal(a.t, http.StatusOK, a.code, a.body)
	require.NoError(a.t, protojson.Unmarshal([]byte(a.body), message))
}

func (a answer) job() *v1.Job {
	a.t.Helper()
	job := &v1.Job{}
	a.into(job)
	return job
}

// failure checks the HTTP status, and returns the body as a gRPC error.
func (a answer) failure(code int) error {
	a.t.Helper()
	require.Equal(a.t, code, a.code, a.body)
	failure := &statuspb.Status{}
	require.NoError(a.t, protojson.Unmarshal([]byte(a.body), failure))
	return status.ErrorProto(failure)
}

func requireCode(t *testing.T, want codes.Code, err error) {
	t.Helper()
	require.Equal(t, want.String(), status.Code(err).String(), "%v", err)
}

func detail[T any](t *testing.T, err error) (none T) {
	t.Helper()
	for _, d := range status.Convert(err).Details() {
		if found, ok := d.(T); ok {
			return found
		}
	}
	t.Fatalf("%v has no %T", err, none)
	return none
}

func badField(t *testing.T, err error) string {
	t.Helper()
	requireCode(t, codes.InvalidArgument, err)
	return detail[*errdetails.BadRequest](t, err).GetFieldViolations()[0].GetField()
}

func (s *server) apply(manifest string) testcluster.Refs {
	s.t.Helper()
	refs, err := cluster.Apply(s.t.Context(), s.namespace, manifest)
	require.NoError(s.t, err)
	return refs
}

func (s *server) spec(manifest string) *v1.Spec {
	return &v1.Spec{Namespace: s.namespace, Targets: []*v1.Target{{Target: &v1.Target_Manifest{Manifest: manifest}}}}
}

func (s *server) specJSON(manifest string) string { return protojson.Format(s.spec(manifest)) }

// stuck is an object that never goes by itself.
const stuck = `
apiVersion: v1
kind: ConfigMap
metadata: {name: stuck, finalizers: [example.com/never]}
`

// storeJob stores a job for the user. No runner has it: the test commits its changes.
func (u *user) storeJob(id string) *storetest.Job {
	record := storetest.Record(id)
	record.Caller.User = u.name
	return storetest.Start(u.t, u.store, record)
}
