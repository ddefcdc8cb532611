package main

import (
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

var flux = scenario{
	name:  "flux",
	title: "Nothing waits in another's queue",
	publicReport: "Deleting a Flux Kustomization queued for 30 minutes behind its health check\n" +
		"(kustomize-controller#487).",
	run: runFlux,
}

func runFlux(s *scenarioRun) {
	kustomization := s.apply(testcluster.Kustomization("shop"))[0]
	controller, err := s.cluster.StartFlux(s.ctx, kustomization, testcluster.Services(3))
	s.check(err)
	all := s.inventory(9)
	s.check(s.cluster.Patch(s.ctx, kustomization, "spec: {suspend: true}"))
	controller.SetBusy(true)
	stuck := s.apply(heldConfigMap("stuck"))[0]

	s.narrate("First, another job starts a 30-minute wait for an object that will never go.")
	s.teardown(0, "run", "configmap/stuck", "-n", s.namespace,
		"--resource-timeout", "30m", "--job-id", "slow", "--wait=false", "--yes")

	s.narrate("The Kustomization is suspended, so Flux would leave its objects behind, and the controller\n" +
		"is too busy to clear its finalizer. teardown deletes the inventory itself.")
	s.teardown(0, "run", "kustomization/shop", "-n", s.namespace, "--prune", "--yes")
	s.requireGone(all...)
	s.requireJob("slow", v1.Job_RUNNING)
	s.proved("all %d objects are gone, with the controller still busy and the other job still waiting.", len(all))

	s.narrate("That wait holds no worker, and ends as soon as it is cancelled.")
	s.teardown(0, "cancel", "slow")
	s.requireJob("slow", v1.Job_CANCELLED)
	there, err := s.cluster.Exists(s.ctx, stuck)
	s.check(err)
	s.require(there, "%s lost its finalizer", stuck)
	s.proved("the job is cancelled, and the stuck object's finalizer was left alone.")
}
