package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

func TestOrderRules(t *testing.T) {
	type objects = []*snapshot.Object
	widget := func(m *model, spec string) *snapshot.Object {
		return finalize(m.add(widgetKind, "ns", "w", `{"spec": `+spec+`}`))
	}
	wave := func(o *snapshot.Object, number string) *snapshot.Object {
		return annotate(o, spec.ArgoWaveKey, number)
	}
	config := func(m *model, name string) *snapshot.Object { return m.add(snapshot.ConfigMap, "ns", name, nil) }

	// Each case returns a chain, and the objects that must not wait for its first.
	for name, build := range map[string]func(m *model) (chain, free objects){
		"a controller, by its rights": func(m *model) (objects, objects) {
			chain := objects{widget(m, "{}"), m.operator("ns", "operator", widgetKind)}
			return chain, objects{m.operator("ns", "other", gadgetKind)}
		},
		"a controller, by its group's rights": func(m *model) (objects, objects) {
			group := rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:system"}
			m.bind("ns", "all", m.role("widgets", widgetKind), group)
			chain := objects{widget(m, "{}"), m.workload(snapshot.Deployment, "system", "operator", "default")}
			return chain, objects{m.workload(snapshot.Deployment, "ns", "web", "default")}
		},
		"not a controller of another namespace": func(m *model) (objects, objects) {
			m.bind("other", "operator", m.role("widgets", widgetKind), account("other", "operator"))
			return objects{widget(m, "{}")}, objects{m.workload(snapshot.Deployment, "other", "operator", "operator")}
		},
		"any workload with its own account, where RBAC is unreadable": func(m *model) (objects, objects) {
			m.forbidden = append(m.forbidden, snapshot.ClusterRoleBinding)
			chain := objects{widget(m, "{}"), m.workload(snapshot.Deployment, "ns", "operator", "operator")}
			return chain, objects{m.workload(snapshot.Deployment, "ns", "web", "default")}
		},
		"the CRDs that a controller reads": func(m *model) (objects, objects) {
			m.operator("ns", "operator", widgetKind)
			m.bind("", "gadgets", m.role("gadgets", gadgetKind), account("ns", "operator"))
			return objects{widget(m, "{}"), m.crd(gadgetKind)}, objects{m.crd(metricKind)}
		},
		"a Service in a controller's arguments": func(m *model) (objects, objects) {
			m.operator("ns", "operator", widgetKind).Body.(*snapshot.Workload).Words = []string{"--cache", "cache.ns.svc"}
			m.service("ns", "cache", true)
			return objects{widget(m, "{}"), m.workload(snapshot.Deployment, "ns", "cache", "default")}, nil
		},
		"a controller's owner, which would cascade": func(m *model) (objects, objects) {
			owner := config(m, "owner")
			own(owner, m.operator("ns", "operator", widgetKind))
			return objects{widget(m, "{}"), owner}, nil
		},
		"a controller that shares an orphaning owner with its resource": func(m *model) (objects, objects) {
			owner := config(m, "owner")
			w := widget(m, "{}")
			operator := m.operator("ns", "operator", widgetKind)
			own(owner, w)
			own(owner, operator)
			m.rule(&v1.Rule{Match: matchOf(owner), Orphan: true})
			return objects{owner, w, operator}, nil
		},
		"names in a spec, and in what it names": func(m *model) (objects, objects) {
			provider := m.add(gadgetKind, "", "provider", `{"spec": {"secret": "system/key"}}`)
			chain := objects{widget(m, `{"provider": "provider"}`), provider, m.add(snapshot.Secret, "system", "key", nil)}
			return chain, objects{m.add(snapshot.Secret, "other", "provider", nil)}
		},
		"the Pods behind a Service in a spec": func(m *model) (objects, objects) {
			m.service("ns", "db", true)
			return objects{widget(m, `{"host": "db.ns.svc:5432"}`), m.workload(snapshot.StatefulSet, "ns", "db", "default")}, nil
		},
		"credentials in an annotation": func(m *model) (objects, objects) {
			w := annotate(annotate(widget(m, "{}"), "example.com/credential-from", "key"), "example.com/team", "blue")
			return objects{w, m.add(snapshot.Secret, "ns", "key", nil)}, objects{config(m, "blue")}
		},
		"a Pod's network policy": func(m *model) (objects, objects) {
			policy := func(app string) *snapshot.Object {
				selector := metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
				body := &networkingv1.NetworkPolicy{Spec: networkingv1.NetworkPolicySpec{PodSelector: selector}}
				return m.add(snapshot.NetworkPolicy, "ns", app, body)
			}
			return objects{m.workload(snapshot.Pod, "ns", "web", "default"), policy("web")}, objects{policy("db")}
		},
		"storage, then its driver's part on the nodes": func(m *model) (objects, objects) {
			claim, volume := m.claim("ns", "data", corev1.PersistentVolumeReclaimDelete)
			plugin := m.workload(snapshot.DaemonSet, "system", "plugin", "default")
			plugin.Body.(*snapshot.Workload).Words = []string{"plugins", storageDriver}
			return objects{m.workload(snapshot.Pod, "ns", "db", "default", claim), claim, volume, plugin}, nil
		},
		"an aggregated API": func(m *model) (objects, objects) {
			m.service("system", "metrics", true)
			const body = `{"spec": {"group": "metrics.example.com", "service": {"namespace": "system", "name": "metrics"}}}`
			api := m.add(snapshot.APIService, "", "v1.metrics.example.com", body)
			metric := m.add(metricKind, "ns", "m", nil)
			backend := m.workload(snapshot.Deployment, "system", "metrics", "default")
			return objects{metric, api, backend}, objects{config(m, "c")}
		},
		"a webhook, in its own namespace only": func(m *model) (objects, objects) {
			m.namespace("ns")
			m.namespace("other")
			chain := objects{m.add(snapshot.ConfigMap, "other", "c", nil)}
			return chain, objects{m.webhook("guard", m.service("system", "guard", true), "configmaps", "ns")}
		},
		"a webhook that selects one Namespace": func(m *model) (objects, objects) {
			return objects{m.namespace("ns"), m.webhook("guard", m.service("system", "guard", true), "namespaces", "ns")}, nil
		},
		"waves, though their Namespace is in the highest": func(m *model) (objects, objects) {
			namespace := m.namespace("ns")
			return objects{wave(config(m, "a"), "-1"), wave(config(m, "b"), "-2"), namespace}, nil
		},
		"waves on both sides of their Namespace's": func(m *model) (objects, objects) {
			namespace := m.namespace("ns")
			return objects{wave(config(m, "a"), "1"), wave(config(m, "b"), "-1"), namespace}, nil
		},
		"a rule that puts a kind before everything": func(m *model) (objects, objects) {
			m.rule(&v1.Rule{Match: &v1.Match{ApiVersion: "v1", Kind: "ConfigMap"}, Before: []*v1.Match{{}}})
			return objects{config(m, "a"), m.add(snapshot.Secret, "ns", "s", nil)}, objects{config(m, "b")}
		},
		"a rule about an object that cannot be read": func(m *model) (objects, objects) {
			secret := m.add(snapshot.Secret, "ns", "s", nil)
			m.forbidden = append(m.forbidden, snapshot.Secret)
			m.rule(&v1.Rule{Match: matchOf(secret), Before: []*v1.Match{{Name: "a"}}})
			return objects{secret, config(m, "a")}, objects{config(m, "b")}
		},
		"a rule against an inferred order": func(m *model) (objects, objects) {
			settings := config(m, "settings")
			m.rule(&v1.Rule{Match: matchOf(settings), Before: []*v1.Match{{Name: "web"}}})
			return objects{settings, m.workload(snapshot.Pod, "ns", "web", "default", settings)}, nil
		},
		"a Namespace before the role that lets the caller delete it": func(m *model) (objects, objects) {
			m.caller = snapshot.Identity{User: "ci"}
			role := m.role("namespaces", snapshot.Namespace)
			m.bind("ns", "ci", role, rbacv1.Subject{Kind: rbacv1.UserKind, Name: "ci"})
			return objects{config(m, "a"), m.namespace("ns"), role}, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel()
			chain, free := build(m)
			m.target(m.objects...)
			p := m.plan(t)

			require.Empty(t, p.Findings.Refusals())
			for i, then := range chain[1:] {
				require.True(t, precedes(p, chain[i], then), "%s does not wait for %s", then, chain[i])
			}
			for _, o := range free {
				require.False(t, precedes(p, chain[0], o), "%s waits for %s", o, chain[0])
			}
		})
	}
}

func TestWhatKubernetesPutsBackKeepsItsDependents(t *testing.T) {
	m := newModel()
	owner := m.add(snapshot.ServiceAccount, "ns", "default", nil)
	dependent := m.add(snapshot.Secret, "ns", "pull", nil, owner)
	m.target(owner)

	require.Equal(t, int32(-1), stepOf(m.plan(t), dependent))
}

func TestEverydayCyclesAreNotReported(t *testing.T) {
	m := newModel()
	role := m.role("widgets", widgetKind)
	for _, name := range []string{"a", "b"} {
		// Each Widget's own Pod may update Widgets, and a part of it names it.
		w := finalize(m.add(widgetKind, "ns", name, nil))
		m.bind("ns", name, role, account("ns", name))
		own(w, m.workload(snapshot.Pod, "ns", name, name))
		finalize(m.add(metricKind, "ns", name+"-part", `{"spec": {"widget": "`+name+`"}}`, w))
		m.target(w)
	}

	require.Empty(t, m.plan(t).Findings.Warnings())
}

func TestAnInstanceThatCameThroughAnotherCRDOfTheSameOwnerWaitsForThatOwner(t *testing.T) {
	m := newModel()
	m.namespace("ns")
	owner := finalize(m.add(snapshot.ClusterRole, "", "owner", nil))
	own(owner, m.crd(widgetKind))
	own(owner, m.crd(gadgetKind))
	gadget := m.add(gadgetKind, "ns", "db", nil)
	widget := m.add(widgetKind, "ns", "disk", nil, gadget)
	annotate(m.add(snapshot.ConfigMap, "ns", "kept", nil, widget), keep.Key, "true")
	m.target(owner)
	m.request.Spec.IncludeInstances = true

	p := m.plan(t)

	require.False(t, precedes(p, widget, owner))
	require.True(t, precedes(p, owner, widget))
	require.Equal(t, []string{"kept"}, keptInside(p), "the owner's cascade would reach it")
}

func TestANamedInstanceWithAKeptDependentGoesBeforeTheOwnerOfItsCRD(t *testing.T) {
	m := newModel()
	m.namespace("ns")
	owner := finalize(m.add(snapshot.ClusterRole, "", "owner", nil))
	own(owner, m.crd(widgetKind))
	instance := m.add(widgetKind, "ns", "db", nil)
	annotate(m.add(snapshot.ConfigMap, "ns", "kept", nil, instance), keep.Key, "true")
	m.target(owner, instance)

	p := m.plan(t)

	require.True(t, precedes(p, instance, owner))
}
