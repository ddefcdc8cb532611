package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// longerThanSilence is more than the 20 s for which a job waits for a controller whose Lease it cannot read.
const longerThanSilence = "resourceTimeout: 25s"

func TestRealFluxIsWaitedForWhileItRenewsItsLease(t *testing.T) {
	w := newRealWorld(t)
	in := installer(kustomization).idle(w, settings, "")
	id, _ := in.submitIntoAnApply(settings, longerThanSilence)

	job := w.finish(id, v1.Job_FAILED)

	failed := job.expect("Kustomization", "shop", v1.Resource_FAILED)
	require.Contains(t, failed.GetReason(), "its controller has not answered")
	w.requireAlive(in.manager, w.configMapNamed("settings"))
}

func TestRealFluxThatDiesInAnApplyCountsAsAbsent(t *testing.T) {
	newWorld := startOwnFlux(t)
	byAdministrator, _ := row{members: settings}.build(newWorld(t), kustomization, true)
	byDeveloper, _ := row{members: settings}.build(newWorld(t), kustomization, true)
	// This caller may not read the Lease, so its job can only wait until the controller has been silent for long enough.
	everything := testcluster.Rule("*", "*", "*")
	developer := must(byDeveloper.cluster.Account(t.Context(), byDeveloper.namespace, "developer", everything))(t)
	byDeveloper.world = byDeveloper.as(developer.Token)
	require.NoError(t, byAdministrator.controllers.Kill())

	jobs := map[string]installation{}
	for _, in := range []installation{byAdministrator, byDeveloper} {
		jobs[in.submit(in.managerSpec(in.manager, "resourceTimeout: 45s"))] = in
	}

	for id, in := range jobs {
		in.awaitEvent(id, waitsForController)
		in.finish(id, v1.Job_SUCCEEDED)
		in.requireGone(in.manager, in.configMapNamed("settings"))
	}
}
