package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

var fluxInstallers = map[string]installer{"Kustomization": kustomization, "HelmRelease": helmRelease}

func startOwnFlux(t *testing.T, flags ...string) func(*testing.T) realWorld {
	return startOwn(t, func(c *testcluster.Controllers) error { return c.StartFlux(t.Context(), flags...) })
}

func (in installation) tenant() testcluster.Ref {
	return in.inNamespace("v1", "ServiceAccount", "tenant")
}

// testLostAccount deletes a manager whose account is gone, with Flux and with each choice of --prune.
func testLostAccount(t *testing.T, newWorld func(*testing.T) realWorld, spec string) {
	for name, install := range fluxInstallers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			build := func() installation {
				w := newWorld(t)
				w.fluxExtras(fluxTenant)
				in := install.idle(w, settings, spec)
				in.beginDeleting(in.tenant())
				return in
			}
			theirs := build()
			theirs.beginDeleting(theirs.manager)
			require.NoError(t, theirs.cluster.AwaitGone(theirs.ctx, theirs.manager))
			theirs.requireAlive(theirs.configMapNamed("settings"))

			for options, reason := range map[string]string{"": "ServiceAccount", "prune: false": "--prune=false"} {
				ours := build()
				job := ours.run(ours.managerSpec(ours.manager, options), v1.Job_SUCCEEDED)
				require.Contains(t, job.expect("ConfigMap", "settings", v1.Resource_KEPT).GetReason(), reason)
				ours.requireAlive(ours.configMapNamed("settings"))
				ours.requireGone(ours.manager)
			}

			pruned := build()
			pruned.run(pruned.managerSpec(pruned.manager, "prune: true"), v1.Job_SUCCEEDED)
			require.ElementsMatch(t, tenantRights, withoutSource(pruned.remains()))
		})
	}
}

func TestRealFluxLeavesTheMembersOfATenantWhoseAccountIsGone(t *testing.T) {
	needControllers(t)
	t.Parallel()
	testLostAccount(t, realWorldOf, fluxTenant)
}

func TestRealFluxWithADefaultAccount(t *testing.T) {
	newWorld := startOwnFlux(t, "--default-service-account=tenant")
	t.Run("that is lost", func(t *testing.T) { testLostAccount(t, newWorld, "") })

	asTenant := func(install installer) installer {
		return func(w realWorld, manifest, spec string) installation {
			w.fluxExtras(fluxTenant)
			return install(w, manifest, spec)
		}
	}
	left := append([]string{"ServiceAccount tenant"}, tenantRights...)
	t.Run("Kustomization", func(t *testing.T) {
		runRows(t, newWorld, asTenant(kustomization), map[string]row{"prunes": {members: settings, left: left}})
	})
	t.Run("HelmRelease", func(t *testing.T) {
		runRows(t, newWorld, asTenant(helmRelease), map[string]row{
			"hooks": {
				members: settings + hookJob("drain", "pre-delete", 0, "hook-succeeded"),
				runs:    []string{"jobs/drain"}, left: left, leftToTool: true,
			},
		})
	})
}

func TestRealHooksAreLeftToFluxWhenItsDeploymentIsHidden(t *testing.T) {
	w := newRealWorld(t)
	w.runHooks()
	in := installer(helmRelease).idle(w, settings+hookJob("drain", "pre-delete", 0, "hook-succeeded"), "")
	developer := must(w.cluster.Account(w.ctx, w.namespace, "developer", testcluster.Rule("*", "*", "*")))(t)

	job := w.as(developer.Token).run(w.managerSpec(in.manager), v1.Job_SUCCEEDED)

	require.True(t, job.warnsOf(v1.Warning_LEFT_TO_CONTROLLER))
	require.Zero(t, w.proxy.Count(testcluster.Request{Verb: "create", Resource: "jobs"}))
	require.True(t, w.wasCreated("jobs/drain"))
	w.requireGone(in.manager, w.configMapNamed("settings"))
}
