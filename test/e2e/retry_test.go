package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestRetryDeletesWhatIsLeftAndNothingNewer(t *testing.T) {
	w := newWorld(t)
	const label = "labels: {app: web}"
	refs := w.apply(configMap("stuck", held, label) + configMap("done", label) +
		configMap("next", label) + configMap("swapped", label) + configMap("spared", label) + configMap("kept", label))
	first := w.run(w.spec(`
targets: [{selector: {kinds: [cm], labels: app=web}}]
rules:
- {match: {name: stuck}, timeout: 1s, before: [{name: next}, {name: swapped}, {name: spared}]}
- {match: {name: kept}, keep: true}`), v1.Job_FAILED)
	w.beginDeleting(refs.Find("ConfigMap", "swapped"))
	newer := w.apply(configMap("done", label) + configMap("swapped", label) + configMap("newer", label))

	id := w.retryJob(first.GetId(), func(r *v1.RetryJobRequest) {
		r.ResourceTimeout = "7m"
		r.Rules = []*v1.Rule{{Match: &v1.Match{Name: "spared"}, Keep: new(true)}}
	})
	w.awaitBlocker(id, v1.Blocker_FINALIZER)
	w.requireAlive(refs.Find("ConfigMap", "next"))
	_, err := w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: id})
	require.Equal(t, codes.FailedPrecondition, status.Code(err))
	w.release(refs[0])

	job := must(w.client.WaitJob(w.ctx, &v1.WaitJobRequest{Id: id, Timeout: "3m"}))(t)
	require.Equal(t, first.GetId(), job.GetRetryOf())
	stuck := w.status(id).expect("ConfigMap", "stuck", v1.Resource_DELETED)
	require.Equal(t, 7*time.Minute, stuck.GetDeadline().AsTime().Sub(stuck.GetStartTime().AsTime()))
	w.requireGone(refs[0], refs.Find("ConfigMap", "next"))
	w.requireAlive(append(newer, refs.Find("ConfigMap", "spared"), refs.Find("ConfigMap", "kept"))...)
}

func TestRetryRunsAsWhoeverAsks(t *testing.T) {
	w := newWorld(t)
	settings := w.apply(configMap("settings"))[0]
	account := must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("", "configmaps", "get,list,watch")))(t)
	first := w.as(account.Token).run(w.specFor(settings, ""), v1.Job_FAILED)
	require.Equal(t, account.User, first.GetCreator())
	w.requireAlive(settings)

	job := w.finish(w.retryJob(first.GetId(), nil), v1.Job_SUCCEEDED)

	require.Equal(t, testcluster.AdminUser, job.GetCreator())
	w.requireGone(settings)
	_, err := w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: job.GetId()})
	require.ErrorContains(t, err, "left none of its objects")
}

func TestRetryStillDeletesDependentsWhoseOwnerWent(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner"))[0]
	child := w.apply(configMap("child", held, ownedBy(owner)))[0]
	first := w.run(w.specFor(owner, "rules: [{match: {name: child}, timeout: 1s}]"), v1.Job_FAILED)
	namesake := w.apply(configMap("owner"))

	retry := w.retryJob(first.GetId(), func(r *v1.RetryJobRequest) {
		r.Rules = []*v1.Rule{{RemoveFinalizers: []string{hold}}}
	})
	job := w.finish(retry, v1.Job_SUCCEEDED)

	require.EqualValues(t, 1, job.GetCounts().GetForced())
	w.requireGone(child)
	w.requireAlive(namesake...)
}

func TestRetryIsNoWayAroundAConfirmedPlan(t *testing.T) {
	w := newWorld(t)
	const label = "labels: {app: web}"
	refs := w.apply(configMap("a", label) + configMap("b", label))
	spec := w.spec("{maxObjects: 1, targets: [{selector: {kinds: [cm], labels: app=web}}]}")
	spec.PlanDigest = w.plan(spec).GetDigest()
	refused := w.run(spec, v1.Job_REFUSED)
	refs = append(refs, w.apply(configMap("newer", label))...)

	again := w.finish(w.retryJob(refused.GetId(), func(r *v1.RetryJobRequest) { r.MaxObjects = 10 }), v1.Job_REFUSED)

	require.Equal(t, v1.Refusal_PLAN_CHANGED, again.GetRefusals()[0].GetReason())
	_, err := w.client.RetryJob(w.ctx, &v1.RetryJobRequest{Id: again.GetId()})
	require.ErrorContains(t, err, "confirm the new plan")
	w.requireAlive(refs...)
}
