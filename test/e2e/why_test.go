package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestWhyExplainsAnythingAndChangesNothing(t *testing.T) {
	w := newWorld(t)
	own := w.group + "/hold"
	refs := w.apply(configMap("idle") + configMap("a", held) + configMap("b", held) +
		bare("v1", "Secret", "c", "finalizers: ["+own+"]"))
	w.beginDeleting(refs[1:]...)
	explain := func(request *v1.ExplainResourcesRequest) []*v1.Resource {
		return must(w.client.ExplainResources(w.ctx, request))(t).GetResources()
	}

	require.Equal(t, "it is not being deleted, and nothing would refuse a DELETE", w.why(refs[0]).GetReason())
	missing := w.why(testcluster.Ref{Kind: "cm", Namespace: w.namespace, Name: "missing"})
	require.Equal(t, v1.Resource_ABSENT, missing.GetState())
	require.True(t, w.blocker(w.why(refs[1]), v1.Blocker_FINALIZER).GetCauses()[0].GetGuess())

	here := explain(&v1.ExplainResourcesRequest{Namespace: w.namespace})
	require.Len(t, here, 2)
	require.Equal(t, []any{"a", int32(1), "c", int32(0)},
		[]any{here[0].GetName(), here[0].GetSimilar(), here[1].GetName(), here[1].GetSimilar()})
	require.Len(t, explain(&v1.ExplainResourcesRequest{Namespace: w.namespace, Kind: "secrets"}), 1)
	everywhere := explain(&v1.ExplainResourcesRequest{AllNamespaces: true})
	require.True(t, slices.ContainsFunc(everywhere, func(r *v1.Resource) bool {
		return r.GetUid() == string(refs[3].UID)
	}))

	_, err := w.client.ExplainResources(w.ctx, &v1.ExplainResourcesRequest{})
	require.Equal(t, codes.InvalidArgument, status.Code(err))
	w.requireAlive(refs[0])
	require.Empty(t, w.changes())
	require.Empty(t, must(w.client.ListJobs(w.ctx, &v1.ListJobsRequest{}))(t).GetJobs())
}

func TestWhyMakesDoWithTheCallersRights(t *testing.T) {
	w := newWorld(t)
	in := w.installWidgets(testcluster.OperatorOptions{})
	w.patch(in.deployment, "spec: {replicas: 0}")
	w.awaitNoPods(in.home)
	secret := w.apply(bare("v1", "Secret", "hidden", held))[0]
	w.beginDeleting(in.widget, secret)
	rights := testcluster.Rule(w.group, "widgets", "get,list,watch,delete")
	tenant := w.as(must(w.cluster.Account(w.ctx, w.namespace, "tenant", rights))(t).Token)

	w.blocker(w.why(in.widget), v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_SCALED_TO_ZERO)
	answer := must(tenant.client.ExplainResources(tenant.ctx, &v1.ExplainResourcesRequest{Namespace: w.namespace}))(t)

	require.Len(t, answer.GetResources(), 1)
	unknown := w.blocker(answer.GetResources()[0], v1.Blocker_FINALIZER, v1.Blocker_UNKNOWN)
	require.Contains(t, unknown.GetSummary(), "cannot be read")
	require.Contains(t, answer.GetUninspected(), "secrets")
	require.NotContains(t, answer.String(), in.home)
	require.Equal(t, v1.Resource_UNVERIFIED, tenant.why(secret).GetState())
	w.blocker(tenant.why(secret), v1.Blocker_FORBIDDEN)
	tenant.awaitBlocker(tenant.submit(w.specFor(in.widget, "")), v1.Blocker_FINALIZER, v1.Blocker_UNKNOWN)
}
