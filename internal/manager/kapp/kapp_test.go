package kapp

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/managertest"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

const shop = `ConfigMap shop | labels: {kapp.k14s.io/is-app: ""} | ` +
	`data: {spec: '{"labelKey": "kapp.k14s.io/app", "labelValue": "1"}'}`

func member(name, identity, more string) string {
	return "ConfigMap " + name + " | labels: {kapp.k14s.io/app: '1'}, " +
		"annotations: {kapp.k14s.io/identity: 'v1;shop//ConfigMap/" + identity + ";v1', " + more + "}"
}

func TestReadTarget(t *testing.T) {
	const app = "targets: [{kappApp: {name: shop, namespace: shop}}]"
	const system = "Namespace default | labels: {kapp.k14s.io/app: '1'}, " +
		"annotations: {kapp.k14s.io/identity: 'v1;//Namespace/default;v1'}"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"its own": {
			Objects: []string{shop, member("a", "a", ""), "ConfigMap b"},
			Spec:    app,
			Want:    "passive; deletes a",
		},
		"a copy": {
			Objects: []string{shop, member("copy", "a", "")},
			Spec:    app,
			Want:    "passive; leaves copy; warns NOT_A_MEMBER",
		},
		"a member's copy": {
			Objects: []string{shop, member("a", "a", ""), member("copy", "a", "") + ", ownerReferences: [{name: a}]"},
			Spec:    app,
			Want:    "passive; deletes a",
		},
		"adopted": {
			Objects: []string{shop, member("copy", "a", "kapp.k14s.io/owned-for-deletion: ''")},
			Spec:    app,
			Want:    "passive; deletes copy",
		},
		"a system Namespace": {Objects: []string{shop, system}, Spec: app, Want: "passive; keeps default"},
		"no record":          {Objects: []string{"ConfigMap shop"}, Spec: app, Want: "nothing; refuses INVALID_TARGET"},
		"corrupt": {
			Objects: []string{`ConfigMap shop | labels: {kapp.k14s.io/is-app: ""}`},
			Spec:    app,
			Want:    "nothing; refuses INVALID_TARGET",
		},
		"hidden": {Objects: []string{shop}, Forbidden: []string{"ConfigMap"}, Spec: app, Want: "unreadable"},
	})
}

func TestOrder(t *testing.T) {
	subject := func(kind schema.GroupKind, app, rule string) manager.Subject {
		o := &snapshot.Object{Type: &snapshot.Type{GroupKind: kind}, Labels: map[string]string{appLabel: app}}
		return manager.Subject{Object: o, Hints: map[string]string{spec.KappRuleKey + ".x": rule}}
	}
	const rbac = " deleting change-groups.kapp.k14s.io/rbac"
	for rule, want := range map[string][]manager.Ordering{
		"delete before" + rbac: {{First: []int{0}, Then: []int{1}}},
		"delete after" + rbac:  {{First: []int{1}, Then: []int{0}}},
		"upsert before" + rbac: nil,
	} {
		subjects := []manager.Subject{
			subject(snapshot.Job, "1", rule), subject(snapshot.Role, "1", ""), subject(snapshot.Role, "2", ""),
		}
		_, got := Tool{}.Order(snapshot.NewSnapshot(snapshot.NewCatalog(nil, nil)), subjects)
		require.Equal(t, want, got, rule)
	}
}
