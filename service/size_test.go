package service_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func TestAFloodOfEmptyTargetsIsNotDecoded(t *testing.T) {
	s := start(t, setup{})
	admin := s.admin()
	anonymous := s.bearer("", "")
	flood := &v1.PlanJobRequest{Spec: &v1.Spec{Targets: slices.Repeat([]*v1.Target{{}}, 400_000)}}
	_, err := s.client.PlanJob(anonymous.ctx, flood)
	requireCode(t, codes.Unauthenticated, err)
	_, err = s.client.PlanJob(admin.ctx, flood)
	requireCode(t, codes.ResourceExhausted, err)
	require.ErrorContains(t, err, "targets")

	marks := strings.Repeat("{},", 1_300_000)
	tooMany := admin.rest(http.MethodPost, "/v1/jobs:plan", `{"targets": [`+marks+`{}]}`)
	err = tooMany.failure(http.StatusRequestEntityTooLarge)
	require.ErrorContains(t, err, "targets")
	// Inside a string they are only text.
	err = admin.rest(http.MethodPost, "/v1/jobs:plan", `{"planDigest": "\"`+marks+`"}`).failure(http.StatusBadRequest)
	require.Equal(t, "spec.targets", badField(t, err))
}
