package service_test

import (
	"cmp"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	authnv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/testcluster"
)

// method is an RPC and its route, from the service's descriptor.
type method struct {
	protoreflect.MethodDescriptor
	verb, path string
}

func methods() []method {
	var all []method
	described := v1.File_teardown_v1_service_proto.Services().Get(0).Methods()
	for i := range described.Len() {
		rule := proto.GetExtension(described.Get(i).Options(), annotations.E_Http).(*annotations.HttpRule)
		m := method{described.Get(i), http.MethodGet, cmp.Or(rule.GetGet(), rule.GetPost(), rule.GetDelete())}
		if rule.GetPost() != "" {
			m.verb = http.MethodPost
		} else if rule.GetDelete() != "" {
			m.verb = http.MethodDelete
		}
		all = append(all, m)
	}
	return all
}

func (m method) route(id string) string { return strings.ReplaceAll(m.path, "{id}", id) }

func (m method) request(id string) *dynamicpb.Message {
	request := dynamicpb.NewMessage(m.Input())
	if field := m.Input().Fields().ByName("id"); field != nil {
		request.Set(field, protoreflect.ValueOfString(id))
	}
	return request
}

// call makes any RPC, and returns the error of its first answer.
func (u *user) call(m method, request proto.Message, headers ...string) error {
	u.t.Helper()
	ctx := metadata.AppendToOutgoingContext(u.ctx, headers...)
	stream, err := u.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: m.IsStreamingServer()},
		"/"+string(m.Parent().FullName())+"/"+string(m.Name()))
	require.NoError(u.t, err)
	require.NoError(u.t, stream.SendMsg(request))
	return stream.RecvMsg(dynamicpb.NewMessage(m.Output()))
}

func TestEveryMethodNeedsAToken(t *testing.T) {
	s := start(t, setup{})
	for _, token := range []string{"", "not-a-token"} {
		anonymous := s.bearer("", token)
		for _, m := range methods() {
			requireCode(t, codes.Unauthenticated, anonymous.call(m, m.request("a")))
			refused := anonymous.rest(m.verb, m.route("a"), "")
			requireCode(t, codes.Unauthenticated, refused.failure(http.StatusUnauthorized))
			require.Equal(t, "Bearer", refused.header.Get("WWW-Authenticate"))
			require.NotContains(t, refused.body, "not-a-token")
		}
	}
}

func TestEveryMethodRefusesWhatItWouldIgnore(t *testing.T) {
	admin := start(t, setup{}).admin()
	for _, m := range methods() {
		requireCode(t, codes.PermissionDenied, admin.call(m, m.request("a"), "impersonate-user", "bob"))
		impersonating := admin.rest(m.verb, m.route("a"), "", "Impersonate-Group", "guests")
		requireCode(t, codes.PermissionDenied, impersonating.failure(http.StatusForbidden))
		unknownParameter := admin.rest(m.verb, m.route("a")+"?dryRun=true", "")
		require.Equal(t, "dryRun", badField(t, unknownParameter.failure(http.StatusBadRequest)))

		newer := m.request("a")
		newer.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
		require.ErrorContains(t, admin.call(m, newer), "does not know", m.Name())
	}
}

func TestAnotherUsersJobDoesNotExist(t *testing.T) {
	s := start(t, setup{})
	alice := s.account("alice")
	bob := s.account("bob")
	before := map[string]string{}
	for _, m := range methods() {
		if m.path != m.route("") {
			before[m.path] = bob.rest(m.verb, m.route("hers"), "").body
		}
	}
	alice.storeJob("hers").End(storetest.Epoch)
	for _, m := range methods() {
		if absent, onJob := before[m.path]; onJob {
			requireCode(t, codes.NotFound, bob.call(m, m.request("hers")))
			hidden := bob.rest(m.verb, m.route("hers"), "")
			requireCode(t, codes.NotFound, hidden.failure(http.StatusNotFound))
			require.Equal(t, absent, hidden.body)
		}
	}
	require.Empty(t, bob.jobIDs(&v1.ListJobsRequest{}))
	require.Equal(t, []string{"hers"}, alice.jobIDs(&v1.ListJobsRequest{}))
}

func TestRBACOpensOtherUsersJobs(t *testing.T) {
	s := start(t, setup{})
	alice := s.account("alice")
	alice.storeJob("first").End(storetest.Epoch)
	alice.storeJob("second").End(storetest.Epoch)

	viewer := s.account("viewer", testcluster.Rule("teardown.dev", "jobs", "get,list"))
	require.Equal(t, []string{"second", "first"}, viewer.jobIDs(&v1.ListJobsRequest{}))
	for _, path := range []string{"", ":wait", "/resources", "/events"} {
		require.Equal(t, http.StatusOK, viewer.rest("GET", "/v1/jobs/first"+path, "").code, path)
	}
	forbidden := func(method, path string) error { return viewer.rest(method, path, "").failure(http.StatusForbidden) }
	require.ErrorContains(t, forbidden("POST", "/v1/jobs/first:cancel"), "update jobs.teardown.dev")
	require.ErrorContains(t, forbidden("POST", "/v1/jobs/first:retry"), "create jobs.teardown.dev")
	require.ErrorContains(t, forbidden("DELETE", "/v1/jobs/first"), "delete jobs.teardown.dev")

	rule := testcluster.Rule("teardown.dev", "jobs", "update,delete")
	rule.ResourceNames = []string{"first"}
	janitor := s.account("janitor", rule)
	require.True(t, janitor.rest("POST", "/v1/jobs/first:cancel", "").job().GetDone())
	require.Equal(t, http.StatusOK, janitor.rest("DELETE", "/v1/jobs/first", "").code)
	require.Equal(t, http.StatusNotFound, janitor.rest("DELETE", "/v1/jobs/second", "").code)
}

func TestJobRunsAsItsCaller(t *testing.T) {
	s := start(t, setup{})
	refs := s.apply(testcluster.ConfigMaps(1))
	reader := s.account("reader")
	id := reader.rest("POST", "/v1/jobs", s.specJSON(testcluster.ConfigMaps(1))).job().GetId()
	job := reader.rest("GET", "/v1/jobs/"+id+":wait", "").job()
	require.Equal(t, v1.Job_FAILED, job.GetState())
	require.Equal(t, reader.name, job.GetCreator())
	left, err := cluster.Remaining(t.Context(), refs)
	require.NoError(t, err)
	require.Equal(t, refs, left)
}

func TestRequiredAudience(t *testing.T) {
	s := start(t, setup{audiences: []string{"teardown"}})
	alice := s.account("alice")
	require.ErrorContains(t, alice.rest("GET", "/v1/jobs", "").failure(http.StatusUnauthorized), `"teardown"`)
	require.Equal(t, http.StatusUnauthorized, s.admin().rest("GET", "/v1/jobs", "").code)

	issued, err := cluster.Typed.CoreV1().ServiceAccounts(s.namespace).CreateToken(t.Context(), "alice",
		&authnv1.TokenRequest{Spec: authnv1.TokenRequestSpec{Audiences: []string{"teardown"}}}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, s.bearer(alice.name, issued.Status.Token).rest("GET", "/v1/jobs", "").code)
}

func TestReviewsAreCachedButFailuresAreNot(t *testing.T) {
	proxy, err := cluster.StartProxy()
	require.NoError(t, err)
	defer func() { require.NoError(t, proxy.Stop()) }()
	reviewer, err := kube.NewReviewer(proxy.Config)
	require.NoError(t, err)
	defer reviewer.Close()
	admin := start(t, setup{auth: service.ClusterAuth(reviewer, nil)}).admin()

	proxy.Use(testcluster.First(1, testcluster.Status(http.StatusInternalServerError, 0)))
	unanswered := admin.rest("GET", "/v1/jobs", "")
	requireCode(t, codes.Unavailable, unanswered.failure(http.StatusServiceUnavailable))
	require.NotEmpty(t, unanswered.header.Get("Retry-After"))

	const calls = 50
	for range calls {
		require.Equal(t, http.StatusOK, admin.rest("GET", "/v1/jobs", "").code)
	}
	require.Less(t, proxy.Count(testcluster.Request{Resource: "tokenreviews"}), calls/5)
}

func TestSharedSecret(t *testing.T) {
	s := start(t, setup{auth: service.SharedSecret("secret")})
	s.bearer("somebody", "").storeJob("theirs")
	require.Equal(t, []string{"theirs"}, s.bearer("", "secret").jobIDs(&v1.ListJobsRequest{}))
	require.Equal(t, http.StatusUnauthorized, s.admin().rest("GET", "/v1/jobs", "").code)

	_, err := service.SharedSecret("").Authenticate(t.Context(), "")
	require.Error(t, err)
}

func TestACallerWithNoNameDoesNotRunAsTheServer(t *testing.T) {
	s := start(t, setup{auth: service.SharedSecret("secret")})
	refs, err := cluster.Apply(t.Context(), s.namespace, testcluster.ConfigMaps(1))
	require.NoError(t, err)
	spec := `{"namespace": "` + s.namespace + `", "targets": [{"object": {"kind": "cm", "name": "config-0"}}]}`

	for _, path := range []string{"/v1/jobs", "/v1/jobs:plan"} {
		require.Equal(t, http.StatusForbidden, s.bearer("", "secret").rest("POST", path, spec).code, path)
	}

	remaining, err := cluster.Remaining(t.Context(), refs)
	require.NoError(t, err)
	require.Len(t, remaining, 1)
}
