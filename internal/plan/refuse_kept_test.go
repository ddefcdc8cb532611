package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager/flux"
	"teardown.dev/teardown/internal/snapshot"
)

// kustomization adds a Flux Kustomization that prunes some members.
func (m *model) kustomization(namespace string, members ...*snapshot.Object) *snapshot.Object {
	var entries []string
	for _, member := range members {
		member.Labels = map[string]string{
			flux.Kustomization.Group + "/name":      "app",
			flux.Kustomization.Group + "/namespace": namespace,
		}
		id := fmt.Sprintf("%s_%s_%s_%s", member.Namespace, member.Name, member.Type.Group, member.Type.Kind)
		entries = append(entries, fmt.Sprintf(`{"id": %q, "v": "v1"}`, id))
	}
	body := `{"spec": {"prune": true}, "status": {"inventory": {"entries": [` + strings.Join(entries, ",") + `]}}}`
	app := m.add(flux.Kustomization, namespace, "app", body)
	app.Finalizers = []string{"finalizers.fluxcd.io"}
	return app
}

// newTenant returns a model whose target has a finalizer, and owns the Namespace ns. The Namespace far stays.
func newTenant() (m *model, tenant *snapshot.Object) {
	m = newModel()
	m.crd(flux.Kustomization)
	m.namespace("far")
	tenant = finalize(m.add(snapshot.ClusterRole, "", "tenant", nil))
	own(tenant, m.namespace("ns"))
	m.target(tenant)
	m.request.Spec.Allow = []v1.Refusal_Reason{v1.Refusal_SHARED_NAMESPACE}
	return m, tenant
}

// keptInside returns the names of the objects for whose sake a plan is refused.
func keptInside(p *Plan) (names []string) {
	for _, refusal := range p.Findings.Refusals() {
		if refusal.GetReason() == v1.Refusal_KEPT_INSIDE {
			for _, o := range refusal.GetObjects() {
				names = append(names, o.GetName())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Once the owner is gone, Kubernetes would delete the Namespace, and so the manager, before the job has stopped that.
func TestAManagerInTheNamespaceOfAnOwnerThatMayStayMustNotReachAKeptObject(t *testing.T) {
	// Each returns the manager's member, given the object that may be kept.
	members := map[string]func(m *model, leaf *snapshot.Object) *snapshot.Object{
		"its member": func(_ *model, leaf *snapshot.Object) *snapshot.Object { return leaf },
		"its member's owner": func(m *model, leaf *snapshot.Object) *snapshot.Object {
			return m.add(snapshot.Secret, leaf.Namespace, "leaf", nil, leaf)
		},
		"its member's dependent": func(m *model, leaf *snapshot.Object) *snapshot.Object {
			member := m.add(snapshot.ConfigMap, leaf.Namespace, "member", nil)
			own(member, leaf)
			return member
		},
		"a member of a manager that it manages": func(m *model, leaf *snapshot.Object) *snapshot.Object {
			return m.kustomization(leaf.Namespace, leaf)
		},
		"a member of a manager that its member owns": func(m *model, leaf *snapshot.Object) *snapshot.Object {
			member := m.add(snapshot.ConfigMap, leaf.Namespace, "member", nil)
			own(member, m.kustomization(leaf.Namespace, leaf))
			return member
		},
		"a member of a manager in a Namespace that it manages": func(m *model, leaf *snapshot.Object) *snapshot.Object {
			namespace := m.namespace("inner")
			m.kustomization("inner", leaf)
			return namespace
		},
	}
	for name, memberFor := range members {
		for _, isKept := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/kept=%t", name, isKept), func(t *testing.T) {
				m, _ := newTenant()
				leaf := annotate(m.add(snapshot.ConfigMap, "far", "leaf", nil), keep.Key, strconv.FormatBool(isKept))
				m.kustomization("ns", memberFor(m, leaf), m.add(snapshot.ConfigMap, "far", "ordinary", nil))

				p := m.plan(t)

				if !isKept {
					require.Empty(t, p.Findings.Refusals())
					return
				}
				require.Equal(t, []string{"leaf"}, keptInside(p))
				require.Contains(t, p.Findings.Refusals()[0].GetResolution(), "name namespace/ns too")
			})
		}
	}
}

func TestTheOrphanPolicyOfAnOwnerThatMayStayLiftsNoRefusal(t *testing.T) {
	m, tenant := newTenant()
	annotate(m.add(snapshot.Secret, "far", "dependent", nil, tenant), keep.Key, "true")
	member := annotate(m.add(snapshot.ConfigMap, "far", "member", nil), keep.Key, "true")
	m.kustomization("ns", member, m.add(snapshot.ConfigMap, "far", "ordinary", nil))

	p := m.plan(t)

	require.True(t, p.Steps[stepOf(p, tenant)].GetResource().GetOrphan())
	require.Equal(t, []string{"member"}, keptInside(p))
}

func TestAnUnreadableManagerHoldsBackTheOwnerOfItsNamespace(t *testing.T) {
	m, tenant := newTenant()
	app := m.add(flux.Kustomization, "ns", "app", `{"spec": {"prune": true}, "status": {"inventory": "garbled"}}`)
	app.Finalizers = []string{"finalizers.fluxcd.io"}

	p := m.plan(t)

	require.Equal(t, v1.Resource_UNVERIFIED, p.Steps[stepOf(p, app)].GetResource().GetState())
	require.True(t, precedes(p, app, tenant))
}

func TestAnInstanceWithAKeptDependentGoesBeforeTheOwnerOfItsCRDOrIsRefused(t *testing.T) {
	role := func(m *model) *snapshot.Object { return m.add(snapshot.ClusterRole, "", "owner", nil) }
	held := func(m *model) *snapshot.Object { return finalize(role(m)) }
	for name, test := range map[string]struct {
		owner      func(*model) *snapshot.Object
		namesCRD   bool
		isRefusing bool
	}{
		"the owner goes at once":    {owner: role},
		"the owner has a finalizer": {owner: held, isRefusing: true},
		"the owner is a CRD":        {owner: func(m *model) *snapshot.Object { return m.crd(gadgetKind) }, isRefusing: true},
		"the CRD is named too":      {owner: held, namesCRD: true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel()
			m.namespace("ns")
			owner := test.owner(m)
			crd := m.crd(widgetKind)
			own(owner, crd)
			instance := m.add(widgetKind, "ns", "db", nil)
			annotate(m.add(snapshot.ConfigMap, "ns", "kept", nil, instance), keep.Key, "true")
			m.target(owner)
			if test.namesCRD {
				m.target(crd)
			}
			m.request.Spec.IncludeInstances = true

			p := m.plan(t)

			if test.isRefusing {
				require.Equal(t, []string{"kept"}, keptInside(p))
				return
			}
			require.Empty(t, p.Findings.Refusals())
			require.True(t, precedes(p, instance, owner))
			require.False(t, p.Steps[stepOf(p, owner)].GetResource().GetOrphan(), "its other dependents would be stranded")
		})
	}
}

func TestAnOrphaningOwnerWithAFinalizerIsMarkedAsBeyondNative(t *testing.T) {
	for _, hasFinalizer := range []bool{true, false} {
		m := newModel()
		owner := m.add(snapshot.ConfigMap, "ns", "owner", nil)
		if hasFinalizer {
			finalize(owner)
		}
		annotate(m.add(snapshot.Secret, "ns", "kept", nil, owner), keep.Key, "true")
		m.add(snapshot.Secret, "ns", "other", nil, owner)
		m.target(owner)

		isMarked := slices.ContainsFunc(m.plan(t).Findings.Warnings(), func(w *v1.Warning) bool {
			return w.GetType() == v1.Warning_BEYOND_NATIVE && w.GetObjects()[0].GetName() == "other"
		})

		require.Equal(t, hasFinalizer, isMarked)
	}
}
