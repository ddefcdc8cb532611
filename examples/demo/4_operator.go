package main

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"teardown.dev/teardown/test/testcluster"
)

var operator = scenario{
	name:  "operator",
	title: "Operands, then their operator, then its Namespace",
	publicReport: "An operator's Namespace stuck in Terminating: its operands were deleted and not awaited,\n" +
		"and a webhook timed out (opcap).",
	run: runOperator,
}

func runOperator(s *scenarioRun) {
	const group = "shop.example.com"
	s.apply(testcluster.WidgetCRD(group) + testcluster.OperatorRights(group, s.namespace))
	subscription := s.apply(testcluster.Subscription("widget-operator"))[0]
	_, err := s.cluster.StartOLM(s.ctx, subscription, testcluster.WidgetCSV(group))
	s.check(err)
	options := testcluster.OperatorOptions{Group: group, Namespace: s.namespace, Delay: 2 * time.Second}
	_, err = s.cluster.StartOperator(s.ctx, options)
	s.check(err)
	widgets := s.apply(testcluster.Widgets(group, 3))
	all := s.inventory(1)

	webhook, err := s.cluster.StartWebhook(testcluster.WebhookOptions{})
	s.check(err)
	coverage := testcluster.Coverage{Groups: group, Resources: "widgets", Namespace: s.namespace, TimeoutSeconds: 2}
	s.apply(webhook.Configuration("widgets", coverage))
	s.check(webhook.AwaitAdmission(s.ctx, widgets[0]))
	const timeouts = 6
	var deletes atomic.Int32
	webhook.Decide(func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if !*request.DryRun {
			deletes.Add(1)
		}
		if deletes.Load() <= timeouts {
			return testcluster.NeverAnswer()(ctx, request)
		}
		return testcluster.Allow()(ctx, request)
	})

	s.narrate("OLM runs an operator, and only that operator can clear the finalizers of three Widgets.\n" +
		"A webhook times out on their first six DELETEs, and then recovers.")
	s.teardown(0, "run", "namespace/"+s.namespace, "--yes")
	s.requireGone(append(all, testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: s.namespace})...)
	s.require(deletes.Load() > timeouts, "the webhook never recovered")
	requireOrder(s, "widgets", "subscriptions", "clusterserviceversions", "deployments", "namespaces")
	s.proved("the Namespace is gone, and the audit log shows Widgets, Subscription, CSV, operator, Namespace.")
}

// requireOrder requires that the job first deleted each resource after all of
// the one before had been deleted, and had lost their finalizers to the operator.
func requireOrder(s *scenarioRun, resources ...string) {
	var changes []testcluster.AuditEntry
	s.check(testcluster.Await(s.ctx, "the audit log", func(context.Context) (_ bool, err error) {
		changes, err = s.cluster.Audit()
		changes = slices.DeleteFunc(changes, func(e testcluster.AuditEntry) bool {
			return e.Object.Namespace != s.namespace || e.DryRun || e.Code >= 300
		})
		return slices.ContainsFunc(changes, func(e testcluster.AuditEntry) bool {
			return e.Verb == "delete" && e.Object.Resource == resources[len(resources)-1]
		}), err
	}))
	first, last := map[string]time.Time{}, map[string]time.Time{}
	slices.SortFunc(changes, func(a, b testcluster.AuditEntry) int { return a.Time.Compare(b.Time) })
	for _, e := range changes {
		resource := e.Object.Resource
		if e.Verb == "delete" && first[resource].IsZero() {
			first[resource] = e.Time
		}
		if e.Verb == "delete" || e.Verb == "patch" || e.Verb == "update" {
			last[resource] = e.Time
		}
	}
	for i, later := range resources[1:] {
		earlier := resources[i]
		inOrder := !last[earlier].IsZero() && first[later].After(last[earlier])
		s.require(inOrder, "%s were deleted before %s were gone", later, earlier)
	}
}
