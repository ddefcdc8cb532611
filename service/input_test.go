package service_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/service"
)

func TestBadInputNamesTheFieldAndEchoesNothing(t *testing.T) {
	admin := start(t, setup{}).admin()
	admin.storeJob("a")
	const target = `"targets": [{"object": {"kind": "cm", "name": "a"}}]`
	for _, c := range []struct{ method, path, body, field string }{
		{"POST", "/v1/jobs", ``, "spec"},
		{"POST", "/v1/jobs", `{}`, "spec.targets"},
		{"POST", "/v1/jobs", `{` + target + `, "dryRun": true}`, "dryRun"},
		{"POST", "/v1/jobs", `{"targets": [{"object": {"knid": "cm"}}]}`, "knid"},
		{"POST", "/v1/jobs", `{"targets": [{"object": {"kind": "cm"}}]}`, "spec.targets[0].object.name"},
		{"POST", "/v1/jobs", `{` + target + `, "maxObjects": 250001}`, "spec.maxObjects"},
		{"POST", "/v1/jobs", `{` + target + `, "maxObjects": "hunter2"}`, "maxObjects"},
		{"POST", "/v1/jobs", `{` + target + `, "allow": ["hunter2"]}`, "allow"},
		{"POST", "/v1/jobs", `{` + target + `, ` + target + `}`, "targets"},
		{"POST", "/v1/jobs", `{"targets": [{"manifest": "hunter2", "object": {}}]}`, "object"},
		{"POST", "/v1/jobs", `{"targets": [{"manifest": {"password": "hunter2"}}]}`, "manifest"},
		{"POST", "/v1/jobs", `{"targets": ["password: hunter2"]}`, ""},
		{"POST", "/v1/jobs", `{"password: hunter2": 1}`, ""},
		{"POST", "/v1/jobs", `{"targets": [{"manifest": "hunter2` + "\n" + `"}]}`, ""},
		{"POST", "/v1/jobs", `{"targets": [{"manifest": "hunter2`, ""},
		{"POST", "/v1/jobs", `hunter2: a manifest, not a spec`, ""},
		{"POST", "/v1/jobs", `{` + target + `} {"hunter2": 1}`, ""},
		{"POST", "/v1/jobs?jobId=a/b", `{` + target + `}`, "jobId"},
		{"POST", "/v1/jobs?jobid=b", `{` + target + `}`, "jobid"},
		{"POST", "/v1/jobs?job__id=b", `{` + target + `}`, "job__id"},
		{"POST", "/v1/jobs?spec.namespace=b", `{` + target + `}`, "spec.namespace"},
		{"POST", "/v1/jobs?jobId=b;dryRun=1", `{` + target + `}`, ""},
		{"POST", "/v1/jobs/a:retry?timeout=1m", ``, "timeout"},
		{"POST", "/v1/jobs/a:cancel", `{"force": true}`, "force"},
		{"GET", "/v1/jobs?pageSize=-1", ``, "pageSize"},
		{"GET", "/v1/jobs?pageToken=made-up", ``, "pageToken"},
		{"GET", "/v1/jobs/a?id=b", ``, "id"},
		{"GET", "/v1/jobs/a:wait?timeout=60", ``, "timeout"},
		{"GET", "/v1/jobs/a/events?afterSequence=-1", ``, "afterSequence"},
		{"GET", "/v1/jobs/a/events?afterSequence=x", ``, "afterSequence"},
	} {
		refused := admin.rest(c.method, c.path, c.body)
		require.Equal(t, c.field, badField(t, refused.failure(http.StatusBadRequest)), "%+v", c)
		require.NotContains(t, refused.body, "hunter2")
	}
	require.ErrorContains(t, admin.rest("GET", "/v1/jobs?state=FINISHED", "").failure(http.StatusBadRequest), "state")
	require.Equal(t, []string{"a"}, admin.jobIDs(&v1.ListJobsRequest{}))
}

func TestABadManifestMakesNoJob(t *testing.T) {
	admin := start(t, setup{}).admin()
	for _, manifest := range []string{
		"kind: Secret\nstringData: {password: hunter2",
		"apiVersion: v1\nkind: Secret\nstringData: {password: hunter2}",
		"hunter2",
	} {
		refused := admin.rest("POST", "/v1/jobs", admin.specJSON(manifest))
		require.Contains(t, badField(t, refused.failure(http.StatusBadRequest)), "targets[0]")
		require.NotContains(t, refused.body, "hunter2")
	}
	require.Empty(t, admin.jobIDs(&v1.ListJobsRequest{}))
}

func TestAByteOrderMarkIsIgnored(t *testing.T) {
	admin := start(t, setup{}).admin()
	const contentType = "application/json; charset=utf-8"
	admin.rest("POST", "/v1/jobs:plan", "\uFEFF"+admin.specJSON(stuck), "Content-Type", contentType).into(&v1.Plan{})
}

func TestAPostIsNeverAnotherMethod(t *testing.T) {
	admin := start(t, setup{}).admin()
	admin.storeJob("a")
	require.Error(t, admin.rest("POST", "/v1/jobs/a", "").failure(http.StatusMethodNotAllowed))
	overridden := admin.rest("POST", "/v1/jobs/a", "", "X-HTTP-Method-Override", "DELETE")
	require.Error(t, overridden.failure(http.StatusMethodNotAllowed))
	require.ErrorContains(t, admin.rest("GET", "/v2/jobs", "").failure(http.StatusNotFound), "/openapi.json")
}

func TestRequestSize(t *testing.T) {
	admin := start(t, setup{}).admin()
	padded := func(bytes int) string { return stuck + "# " + strings.Repeat("x", bytes) + "\n" }

	// More than gRPC's default of 4 MiB.
	admin.rest("POST", "/v1/jobs:plan", admin.specJSON(padded(5<<20))).into(&v1.Plan{})
	_, err := admin.client.PlanJob(admin.ctx, &v1.PlanJobRequest{Spec: admin.spec(padded(5 << 20))})
	require.NoError(t, err)

	huge := padded(service.MaxRequestBytes)
	_, err = admin.client.PlanJob(admin.ctx, &v1.PlanJobRequest{Spec: admin.spec(huge)})
	requireCode(t, codes.ResourceExhausted, err)
	declared := admin.rest("POST", "/v1/jobs", huge)
	require.ErrorContains(t, declared.failure(http.StatusRequestEntityTooLarge), "64 MiB")
	chunked := read(t, admin.open("POST", "/v1/jobs", io.MultiReader(strings.NewReader(huge))))
	require.ErrorContains(t, chunked.failure(http.StatusRequestEntityTooLarge), "64 MiB")
}

func TestAnOversizeRequestIsRefusedBeforeItsBodyIsSent(t *testing.T) {
	admin := start(t, setup{}).admin()
	conn, err := net.Dial("tcp", admin.web.Listener.Addr().String())
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(waitTimeout)))
	const head = "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n"
	_, err = fmt.Fprintf(conn, head, admin.token, service.MaxRequestBytes+1)
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, response.Body.Close()) }()
	require.ErrorContains(t, read(t, opened{response}).failure(http.StatusRequestEntityTooLarge), "64 MiB")
}
