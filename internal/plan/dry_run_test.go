package plan

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// isStuck reports whether an object stays once it is asked to go. No finalizer ever clears here.
func (m *model) isStuck(o *snapshot.Object) bool {
	isContainer := o.Is(snapshot.Namespace, snapshot.CRD)
	holdsStuck := isContainer && slices.ContainsFunc(m.objects, func(content *snapshot.Object) bool {
		return takes(o, content) && len(content.Finalizers) > 0
	})
	return holdsStuck || len(o.Finalizers) > 0
}

// nativeCascade returns the UIDs that Kubernetes deletes when each target is sent a DELETE.
// The guards let Kubernetes' own controllers through.
func nativeCascade(m *model) map[string]bool {
	asked := map[string]bool{}
	gone := func(o *snapshot.Object) bool { return asked[o.UID] && !m.isStuck(o) }
	for range m.objects {
		for _, o := range m.objects {
			named := m.isTarget(o)
			collected := len(o.Owners) > 0 && !slices.ContainsFunc(m.objects, func(owner *snapshot.Object) bool {
				return !gone(owner) && slices.ContainsFunc(o.Owners, func(reference snapshot.Owner) bool {
					return reference.UID == owner.UID
				})
			})
			taken := slices.ContainsFunc(m.objects, func(host *snapshot.Object) bool {
				return takes(host, o) && (gone(host) || asked[host.UID] && host.Is(snapshot.Namespace, snapshot.CRD))
			})
			asked[o.UID] = named && !slices.Contains(m.denied, o.Ref()) || collected || taken
		}
	}
	return asked
}

// sentDeletes follows a plan as far as it can go, and returns the objects that it gets to delete itself.
func sentDeletes(m *model, p *Plan, native map[string]bool) []*snapshot.Object {
	passed := map[int32]bool{}
	var sent []*snapshot.Object
	for range p.Steps {
		for i, step := range p.Steps {
			waits := slices.ContainsFunc(p.Graph.GetOrder(), func(order *v1.Order) bool {
				hasNotPassed := func(first int32) bool { return !passed[first] }
				return slices.Contains(order.GetThen(), int32(i)) && slices.ContainsFunc(order.GetFirst(), hasNotPassed)
			})
			if waits || passed[int32(i)] {
				continue
			}
			early := step.GetTask() == storev1.Step_BEGIN
			o := p.Objects[i]
			if early {
				o = p.Objects[step.GetSubject()]
			}
			deletes := step.GetResource().GetAction() == v1.Resource_DELETE
			if deletes && slices.Contains(m.denied, o.Ref()) {
				continue
			}
			if deletes && !slices.Contains(sent, o) {
				sent = append(sent, o)
			}
			isLeft := step.GetLeftToNamespace() || step.LeftTo != nil
			passed[int32(i)] = early || isLeft || !goes(step) || native[o.UID] && !m.isStuck(o)
		}
	}
	return sent
}

func TestNothingIsDeletedThatKubernetesWouldLeave(t *testing.T) {
	var tried, ran int
	rapid.Check(t, func(t *rapid.T) {
		m, d := randomModel(t), dice{t}
		// What a rule or marker asks for is the caller's own doing.
		m.request.Spec.Rules = nil
		for _, o := range m.objects {
			delete(o.Annotations, keep.Key)
			delete(o.Annotations, spec.ArgoWaveKey)
			if d.oneIn(8) {
				m.denied = append(m.denied, o.Ref())
			}
		}
		p := m.plan(t)
		tried++
		if len(p.Findings.Refusals()) > 0 {
			return
		}
		ran++

		native := nativeCascade(m)
		for _, o := range sentDeletes(m, p, native) {
			description := lazily(func() string { return describe(m, p) })
			require.True(t, native[o.UID], "%s, with %v denied, in\n%s", o, m.denied, description)
		}
	})
	require.Greater(t, ran, tried/4, "refusals leave too little to test")
}

func TestEachCRDOfAControllerIsAskedBeforeItsInstances(t *testing.T) {
	m := newModel()
	m.request.Spec.IncludeInstances = true
	operator := m.operator("ns", "operator", widgetKind)
	m.bind("", "gadgets", m.role("gadgets", gadgetKind), account("ns", "operator"))
	crds := []*snapshot.Object{m.crd(widgetKind), m.crd(gadgetKind)}
	m.target(m.objects...)
	parent := finalize(m.add(widgetKind, "ns", "parent", nil))
	instances := []*snapshot.Object{
		parent,
		finalize(m.add(widgetKind, "ns", "child", nil, parent)),
		finalize(m.add(gadgetKind, "", "g", nil)),
	}

	p := m.plan(t)

	require.Empty(t, p.Findings.Warnings())
	for _, instance := range instances {
		crd := crds[slices.IndexFunc(crds, func(crd *snapshot.Object) bool { return takes(crd, instance) })]
		waits := followers(p, requestOf(p, crd))[stepOf(p, instance)]
		require.True(t, waits, "%s does not wait for its CRD to be asked", instance)
		require.True(t, precedes(p, instance, operator), "%s loses its controller", instance)
	}
}

func TestTheCRDOfADependentIsAskedBeforeItsOwnerGoes(t *testing.T) {
	m := newModel()
	m.request.Spec.IncludeInstances = true
	widgets := m.crd(widgetKind)
	m.target(widgets, m.crd(gadgetKind))
	owner := finalize(m.add(gadgetKind, "", "cluster", nil))
	finalize(m.add(widgetKind, "ns", "machine", nil, owner))

	p := m.plan(t)

	require.True(t, followers(p, requestOf(p, widgets))[stepOf(p, owner)])
}

// requestOf returns the step that asks a CRD to go before its instances, or -1.
func requestOf(p *Plan, crd *snapshot.Object) int32 {
	return int32(slices.IndexFunc(p.Steps, func(s *storev1.Step) bool {
		return s.GetTask() == storev1.Step_BEGIN && s.GetSubject() == stepOf(p, crd)
	}))
}
