package service_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/testcluster"
)

func TestAPipelineOverREST(t *testing.T) {
	admin := start(t, setup{}).admin()
	manifest := testcluster.ConfigMaps(3)
	refs := admin.apply(manifest)

	plan := &v1.Plan{}
	admin.rest("POST", "/v1/jobs:plan", admin.specJSON(manifest)).into(plan)
	require.EqualValues(t, 3, plan.GetCounts().GetPending())
	require.Empty(t, admin.jobIDs(&v1.ListJobsRequest{}))

	created := admin.rest("POST", "/v1/jobs?jobId=pr-1.2&request_id=key", admin.specJSON(manifest))
	require.Equal(t, "pr-1.2", created.job().GetId())
	require.Regexp(t, `"done":\s*false`, created.body)
	done := admin.rest("GET", "/v1/jobs/pr-1.2:wait?timeout=1m", "")
	require.Equal(t, v1.Job_SUCCEEDED, done.job().GetState())
	require.Regexp(t, `"failed":\s*0`, done.body)
	require.Equal(t, done.body, admin.rest("GET", "/v1/jobs/pr-1.2", "").body)
	left, err := cluster.Remaining(t.Context(), refs)
	require.NoError(t, err)
	require.Empty(t, left)

	resources := &v1.ListResourcesResponse{}
	admin.rest("GET", "/v1/jobs/pr-1.2/resources?state=DELETED", "").into(resources)
	require.Len(t, resources.GetResources(), 3)

	require.True(t, admin.rest("POST", "/v1/jobs?requestId=key&jobId=pr-1.2", admin.specJSON(manifest)).job().GetDone())
	reusedJobID := admin.rest("POST", "/v1/jobs?jobId=pr-1.2", admin.specJSON(manifest))
	requireCode(t, codes.AlreadyExists, reusedJobID.failure(http.StatusConflict))
	reusedRequestID := admin.rest("POST", "/v1/jobs?requestId=key", admin.specJSON(stuck))
	requireCode(t, codes.AlreadyExists, reusedRequestID.failure(http.StatusConflict))

	require.Equal(t, http.StatusOK, admin.rest("DELETE", "/v1/jobs/pr-1.2", "").code)
	require.Equal(t, http.StatusNotFound, admin.rest("GET", "/v1/jobs/pr-1.2", "").code)
}

func TestExplainCancelAndRetryAStuckJob(t *testing.T) {
	admin := start(t, setup{}).admin()
	ref := admin.apply(stuck)[0]
	admin.rest("POST", "/v1/jobs?jobId=a", admin.specJSON(stuck)).job()
	require.NoError(t, testcluster.Await(t.Context(), "the DELETE", admin.allAsked("a")))
	require.False(t, admin.rest("GET", "/v1/jobs/a:wait?timeout=10ms", "").job().GetDone())
	requireCode(t, codes.FailedPrecondition, admin.rest("DELETE", "/v1/jobs/a", "").failure(http.StatusBadRequest))
	requireCode(t, codes.FailedPrecondition, admin.rest("POST", "/v1/jobs/a:retry", "").failure(http.StatusBadRequest))

	why := &v1.ExplainResourcesResponse{}
	explainBody := fmt.Sprintf(`{"kind": "cm", "name": "stuck", "namespace": %q}`, admin.namespace)
	admin.rest("POST", "/v1/resources:explain", explainBody).into(why)
	require.Equal(t, v1.Resource_DELETING, why.GetResources()[0].GetState())
	admin.rest("GET", "/v1/orphans?namespace="+admin.namespace, "").into(&v1.ListOrphansResponse{})

	require.Equal(t, v1.Job_CANCELLED, admin.rest("POST", "/v1/jobs/a:cancel", "").job().GetState())
	require.Equal(t, v1.Job_CANCELLED, admin.rest("POST", "/v1/jobs/a:cancel", "{}").job().GetState())

	retry := admin.rest("POST", "/v1/jobs/a:retry", "").job()
	require.Equal(t, "a", retry.GetRetryOf())
	require.NoError(t, cluster.Patch(t.Context(), ref, `{metadata: {finalizers: null}}`))
	require.Equal(t, v1.Job_SUCCEEDED, admin.rest("GET", "/v1/jobs/"+retry.GetId()+":wait", "").job().GetState())
}

func (u *user) allAsked(id string) func(context.Context) (bool, error) {
	return func(context.Context) (bool, error) {
		job, err := u.client.GetJob(u.ctx, &v1.GetJobRequest{Id: id})
		return job.GetAllAsked(), err
	}
}

// jobIDs lists every page.
func (u *user) jobIDs(request *v1.ListJobsRequest) []string {
	u.t.Helper()
	var ids []string
	for {
		page, err := u.client.ListJobs(u.ctx, request)
		require.NoError(u.t, err)
		for _, job := range page.GetJobs() {
			ids = append(ids, job.GetId())
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return ids
		}
	}
}

func TestJobPages(t *testing.T) {
	s := start(t, setup{})
	alice := s.account("alice")
	for i := range 5 {
		job := alice.storeJob(fmt.Sprint(i))
		if i%2 == 0 {
			job.End(storetest.Epoch)
		}
		s.admin().storeJob(fmt.Sprint("hidden-", i))
	}
	require.Equal(t, []string{"4", "3", "2", "1", "0"}, alice.jobIDs(&v1.ListJobsRequest{PageSize: 2}))
	require.Equal(t, []string{"4", "2", "0"}, alice.jobIDs(&v1.ListJobsRequest{PageSize: 1, State: v1.Job_SUCCEEDED}))
	full, err := alice.client.ListJobs(alice.ctx, &v1.ListJobsRequest{PageSize: 5})
	require.NoError(t, err)
	require.Empty(t, full.GetNextPageToken())
}

func TestResourcePagesFitAClientsDefaultLimit(t *testing.T) {
	admin := start(t, setup{}).admin()
	job := admin.storeJob("a")
	change := job.Next(1)
	for i := range 1001 {
		step := storetest.Step(i, v1.Resource_FAILED)
		step.Resource.Reason = strings.Repeat("x", 10<<10)
		change.Steps = append(change.Steps, step)
	}
	change.Steps[1000].Task = storev1.Step_STOP
	job.Apply(change)
	admin.storeJob("b")

	request := &v1.ListResourcesRequest{Id: "a", PageSize: 5000}
	seen := 0
	for {
		page, err := admin.client.ListResources(admin.ctx, request)
		require.NoError(t, err)
		for _, resource := range page.GetResources() {
			require.EqualValues(t, seen, resource.GetIndex())
			seen++
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			break
		}
		_, err = admin.client.ListResources(admin.ctx, &v1.ListResourcesRequest{Id: "b", PageToken: request.GetPageToken()})
		require.Equal(t, "pageToken", badField(t, err))
	}
	require.Equal(t, 1000, seen)
}

func requireOverLimit(t *testing.T, err error) {
	t.Helper()
	requireCode(t, codes.ResourceExhausted, err)
	require.Positive(t, detail[*errdetails.RetryInfo](t, err).GetRetryDelay().AsDuration())
}

func TestJobLimit(t *testing.T) {
	s := start(t, setup{limits: service.Limits{ActiveJobs: 1}})
	admin := s.admin()
	spec := s.specJSON(stuck)
	s.apply(stuck)
	first := admin.rest("POST", "/v1/jobs?requestId=key", spec).job()
	requireOverLimit(t, admin.rest("POST", "/v1/jobs", spec).failure(http.StatusTooManyRequests))
	requireOverLimit(t, admin.rest("POST", "/v1/jobs?requestId=other", spec).failure(http.StatusTooManyRequests))
	require.Equal(t, first.GetId(), admin.rest("POST", "/v1/jobs?requestId=key", spec).job().GetId())
	s.account("alice").rest("POST", "/v1/jobs", spec).job()

	admin.rest("POST", "/v1/jobs/"+first.GetId()+":cancel", "").job()
	canCreate := func() bool { return admin.rest("POST", "/v1/jobs", spec).code == http.StatusOK }
	require.Eventually(t, canCreate, waitTimeout, pollInterval)
}

func TestStreamLimit(t *testing.T) {
	admin := start(t, setup{limits: service.Limits{Streams: 1}}).admin()
	admin.storeJob("a")
	first := admin.open("GET", "/v1/jobs/a/events", nil)
	requireOverLimit(t, admin.rest("GET", "/v1/jobs/a/events", "").failure(http.StatusTooManyRequests))
	requireOverLimit(t, admin.rest("GET", "/v1/jobs/a:wait", "").failure(http.StatusTooManyRequests))
	require.NoError(t, first.Body.Close())
	canWait := func() bool { return admin.rest("GET", "/v1/jobs/a:wait?timeout=0s", "").code == http.StatusOK }
	require.Eventually(t, canWait, waitTimeout, pollInterval)
}

func TestRateLimitSparesPollsAndOtherUsers(t *testing.T) {
	s := start(t, setup{limits: service.Limits{RequestsPerSecond: 1}})
	admin := s.admin()
	alice := s.account("alice")
	admin.storeJob("a")
	for range 100 {
		admin.rest("GET", "/v1/jobs/a", "").job()
	}
	var err error
	for err == nil {
		_, err = admin.client.ListJobs(admin.ctx, &v1.ListJobsRequest{})
	}
	requireOverLimit(t, err)
	require.Empty(t, alice.jobIDs(&v1.ListJobsRequest{}))
}

func TestAClosedStoreIsUnavailable(t *testing.T) {
	admin := start(t, setup{}).admin()
	require.NoError(t, admin.store.Close())
	err := admin.rest("POST", "/v1/jobs", admin.specJSON(stuck)).failure(http.StatusServiceUnavailable)
	require.Equal(t, "STORE_UNAVAILABLE", detail[*errdetails.ErrorInfo](t, err).GetReason())
}
