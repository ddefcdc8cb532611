package main

import (
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

var orphan = scenario{
	name:  "orphan",
	title: "What is kept keeps its descendants",
	publicReport: "kapp waited for the Pods of a Deployment that it had orphaned, and --wait=false reported\n" +
		"a failure (kapp#469, #577).",
	run: runOrphan,
}

func runOrphan(s *scenarioRun) {
	database := s.apply(testcluster.Deployment("database", 2) + testcluster.Deployment("web", 3))[0]
	s.check(s.cluster.Patch(s.ctx, database, "metadata: {annotations: {kapp.k14s.io/delete-strategy: orphan}}"))
	var kept, toDelete testcluster.Refs
	for _, ref := range s.inventory(5) {
		if strings.HasPrefix(ref.Name, database.Name) {
			kept = append(kept, ref)
		} else {
			toDelete = append(toDelete, ref)
		}
	}

	s.narrate("The database carries kapp's orphan marker. The selector matches its Pods too.")
	s.teardown(0, "run", "deploy,rs,pods", "-l", "app in (web,database)", "-n", s.namespace, "--yes")
	s.requireGone(toDelete...)
	s.requireAlive(kept...)
	s.proved("web is gone. The database, its ReplicaSet and both its Pods are untouched.")

	cache := s.apply(heldConfigMap("cache"))[0]
	s.narrate(`Not waiting means "accepted". The job goes on in teardownd.`)
	s.teardown(0, "run", "configmap/cache", "-n", s.namespace, "--job-id", "cache", "--wait=false", "--yes")
	s.requireJob("cache", v1.Job_RUNNING)
	s.check(s.release(cache))
	s.teardown(0, "watch", "cache")
	s.requireGone(cache)
	s.proved("exit status 0 while the job still ran, and the ConfigMap is now gone.")
}
