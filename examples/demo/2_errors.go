package main

import (
	"net/http"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

var separateErrors = scenario{
	name:  "errors",
	title: "Each object keeps its own error",
	publicReport: `A Helm operator's resource never went. The log said only "failed to delete release", with` + "\n" +
		"update conflicts; the likely cause was an API version no longer served (operator-sdk#6232).",
	run: runErrors,
}

func runErrors(s *scenarioRun) {
	const (
		denial = "the licence is still checked out"
		budget = "---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1}}\n"
		secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: licence}}\n"
	)
	rest := s.apply(testcluster.ConfigMaps(4) + budget)
	licence := s.apply(secret)[0]
	s.save("release.yaml", secret+testcluster.ConfigMaps(4)+strings.Replace(budget, "policy/v1", "policy/v1beta1", 1))

	webhook, err := s.cluster.StartWebhook(testcluster.WebhookOptions{})
	s.check(err)
	s.apply(webhook.Configuration("licences", testcluster.Coverage{Resources: "secrets", Namespace: s.namespace}))
	s.check(webhook.AwaitAdmission(s.ctx, licence))
	webhook.Decide(testcluster.Deny(http.StatusForbidden, denial))

	const conflicts = 3
	contended := testcluster.Request{Verb: "delete", Namespace: s.namespace, Name: "config-0"}
	s.proxy.Use(testcluster.When(contended, testcluster.First(conflicts, testcluster.Status(http.StatusConflict, 0))))

	s.narrate("An old manifest names policy/v1beta1, which this cluster no longer serves. One ConfigMap\n" +
		"answers with conflicts, and a webhook refuses to let one Secret go.")
	s.teardown(1, "run", "-f", "release.yaml", "-n", s.namespace,
		"--resource-timeout", "10s", "--job-id", "release", "--yes")
	s.requireProblem(s.requireJob("release", v1.Job_FAILED), v1.Resource_FAILED, denial)
	s.require(s.proxy.Count(contended) > conflicts, "the conflicts were not retried")
	s.requireGone(rest...)
	s.requireAlive(licence)
	s.proved("the other five are gone, and the Secret failed in the webhook's own words.")

	webhook.Decide(testcluster.Allow())
	s.narrate("The licence is checked in. A retry takes up only what was left.")
	s.teardown(0, "retry", "release")
	s.requireGone(licence)
	s.proved("the Secret is gone.")
}
