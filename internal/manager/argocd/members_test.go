package argocd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/managertest"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

const (
	cascading = "finalizers: [" + ResourcesFinalizer + "]"
	deleted   = "deletionTimestamp: '2027-01-01T12:00:00Z'"
)

// app is an Application that has synced, and lists the ConfigMap a.
func app(metadata, policy, status string) string {
	return "Application argocd/web | " + metadata +
		" | spec: {destination: {name: in-cluster, namespace: shop}, syncPolicy: {" + policy + "}}, " +
		"status: {controllerNamespace: argocd, history: [{}], " +
		"resources: [{kind: ConfigMap, namespace: shop, name: a}], " + status + "}"
}

func tracked(name, annotations string) string {
	return "ConfigMap " + name + " | annotations: {argocd.argoproj.io/tracking-id: 'web:/ConfigMap:shop/" + name +
		"', " + annotations + "}"
}

func TestPolicy(t *testing.T) {
	a := tracked("a", "")
	skipped := cascading + ", annotations: {" + skipKey + ": 'true'}"
	confirmed := tracked("a", "argocd.argoproj.io/sync-options: Delete=confirm")
	const handedOver = "handed over; deletes a; warns LEFT_TO_CONTROLLER"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"cascades": {Objects: []string{app(cascading, "", ""), a}, Want: "stopped; deletes a"},
		"in the background": {
			Objects: []string{app("finalizers: ["+ResourcesFinalizer+"/background]", "", ""), a},
			Want:    "stopped; deletes a",
		},
		"no finalizer": {Objects: []string{app("", "", ""), a}, Want: "stopped; keeps a"},
		"Delete=false": {
			Objects: []string{app(cascading, "syncOptions: [Delete=false]", ""), a},
			Want:    "stopped; keeps a",
		},
		"Delete=false, --prune": {
			Objects: []string{app(cascading, "syncOptions: [Delete=false]", ""), a},
			Spec:    "prune: true",
			Want:    "stopped; deletes a",
		},
		"skipped": {
			Objects: []string{app(skipped, "", ""), a},
			Want:    "stopped; keeps a; refuses SUSPENDED",
		},
		"Delete=confirm": {
			Objects: []string{app(cascading, "", ""), confirmed},
			Want:    "handed over; awaits a; warns LEFT_TO_CONTROLLER",
		},
		"PreDelete hooks": {
			Objects: []string{app("finalizers: ["+ResourcesFinalizer+", "+preDeleteFinalizer+"]", "", ""), a},
			Want:    handedOver,
		},
		"after its PreDelete hooks": {
			Objects: []string{app("finalizers: ["+ResourcesFinalizer+", "+preDeleteFinalizer+"/cleanup]", "", ""), a},
			Want:    "stopped; deletes a",
		},
		"remote": {
			Objects: []string{strings.Replace(app(cascading, "", ""), "in-cluster", "east", 1), a},
			Want:    "handed over; warns LEFT_TO_CONTROLLER",
		},
	})
}

func TestMembers(t *testing.T) {
	web := app(cascading, "", "")
	settings := func(data string) string { return "ConfigMap argocd/argocd-cm | | data: {" + data + "}" }
	const byLabel, rejected = "application.resourceTrackingMethod: label", "stopped; leaves a; warns NOT_A_MEMBER"
	labelled := func(key, value string) string { return "ConfigMap a | labels: {" + key + ": " + value + "}" }
	instance := labelled("app.kubernetes.io/instance", "web")
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"not yet listed": {Objects: []string{web, tracked("b", "")}, Want: "stopped; deletes b; lacks a"},
		"synced elsewhere": {
			Objects: []string{
				app(cascading, "", "operationState: {syncResult: {resources: [{kind: ConfigMap, namespace: far, name: b}, "+
					"{kind: ConfigMap, namespace: far, name: c}]}}"),
				strings.NewReplacer("ConfigMap b", "ConfigMap far/b", "shop/", "far/").Replace(tracked("b", "")),
				"ConfigMap far/c",
			},
			Want: "stopped; deletes b; lacks a",
		},
		"synced, and unreadable": {
			Objects: []string{app(cascading, "", "operationState: {syncResult: {resources: ["+
				"{kind: Secret, namespace: shop, name: b}, "+
				"{kind: Secret, namespace: shop, name: c, status: Pruned}]}}")},
			Forbidden: []string{"Secret"},
			Want:      "stopped; lacks a b",
		},
		"another's": {
			Objects: []string{web, strings.Replace(tracked("a", ""), "web:", "other:", 1)},
			Want:    rejected,
		},
		"a namesake's": {
			Objects: []string{web, strings.Replace(tracked("a", ""), "web:", "team_web:", 1)},
			Want:    rejected,
		},
		"a copy": {
			Objects: []string{web, strings.Replace(tracked("a", ""), "shop/a", "shop/b", 1)},
			Want:    rejected,
		},
		"another installation": {Objects: []string{web, tracked("a", ""), settings("installationID: east")}, Want: rejected},
		"owned by a stranger": {
			Objects: []string{web, tracked("a", "") + ", ownerReferences: [{name: b}]", "ConfigMap b"},
			Want:    rejected,
		},
		"owned by a member": {
			Objects: []string{web, tracked("a", "") + ", ownerReferences: [{name: b}]", tracked("b", "")},
			Want:    "stopped; deletes b",
		},
		"by label": {Objects: []string{web, instance, settings(byLabel)}, Want: "stopped; deletes a"},
		"by a chosen label": {
			Objects: []string{
				web, labelled("team/app", "web"), settings(byLabel + ", application.instanceLabelKey: team/app"),
			},
			Want: "stopped; deletes a",
		},
		"by another's label": {
			Objects: []string{web, labelled("app.kubernetes.io/instance", "other"), settings(byLabel)},
			Want:    rejected,
		},
		"by label, it seems": {
			Objects: []string{web, labelled("argocd.argoproj.io/instance", "web")},
			Want:    "stopped; deletes a",
		},
		"a chart's own label": {
			Objects: []string{web, instance, settings("application.resourceTrackingMethod: annotation")},
			Want:    rejected,
		},
		"a label before a sync": {
			Objects: []string{strings.Replace(web, "history: [{}], ", "", 1), instance},
			Want:    rejected,
		},
		"a running delete hook": {
			Objects: []string{app(cascading+", "+deleted, "", ""), tracked("a", "argocd.argoproj.io/hook: PostDelete")},
			Want:    "stopped",
		},
		"a finished one": {
			Objects: []string{app(cascading+", "+deleted, "", ""), tracked("a", "helm.sh/hook: pre-delete")},
			Want:    "stopped; deletes a",
		},
	})
}

func TestOrder(t *testing.T) {
	subject := func(kind schema.GroupKind, app, wave string) manager.Subject {
		annotations := map[string]string{spec.ArgoWaveKey: wave}
		if app != "" {
			annotations[trackingKey] = app + ":"
		}
		return manager.Subject{Object: &snapshot.Object{Type: &snapshot.Type{GroupKind: kind}, Annotations: annotations}}
	}
	_, got := Tool{}.Order(nil, []manager.Subject{
		subject(snapshot.Job, "web", ""), subject(snapshot.Namespace, "web", "1"), subject(snapshot.Job, "web", "2"),
		subject(snapshot.Job, "other", "5"), subject(snapshot.Job, "", ""),
	})
	require.Equal(t, []manager.Ordering{{First: []int{2}, Then: []int{1}}, {First: []int{2, 1}, Then: []int{0}}}, got)
}

func TestExplain(t *testing.T) {
	for approval, want := range map[string]int{"": 1, "2027-01-01T11:00:00Z": 1, "2027-01-01T12:00:00Z": 0} {
		metadata := deleted + ", annotations: {" + approvalKey + ": '" + approval + "'}"
		c := managertest.New(t, app(metadata, "syncOptions: [Delete=confirm]", ""), tracked("a", ""))
		var blockers []*v1.Blocker
		c.Fill(func(s *snapshot.Snapshot) { blockers = Tool{}.Explain(s, c.First(), ResourcesFinalizer) })
		require.Len(t, blockers, want, approval)
	}
}
