package plan

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager/flux"
	"teardown.dev/teardown/internal/snapshot"
)

// kustomization adds a Flux Kustomization that prunes one member.
func (m *model) kustomization(namespace string, member *snapshot.Object) *snapshot.Object {
	member.Labels = map[string]string{
		flux.Kustomization.Group + "/name":      "app",
		flux.Kustomization.Group + "/namespace": namespace,
	}
	id := fmt.Sprintf("%s_%s_%s_%s", member.Namespace, member.Name, member.Type.Group, member.Type.Kind)
	const body = `{"spec": {"prune": true}, "status": {"inventory": {"entries": [{"id": %q, "v": "v1"}]}}}`
	app := m.add(flux.Kustomization, namespace, "app", fmt.Sprintf(body, id))
	app.Finalizers = []string{"finalizers.fluxcd.io"}
	return app
}

// The owner's Background DELETE would take the Namespace, and so the manager in it, before the job has stopped that.
func TestTheOwnerOfAManagersNamespaceDoesNotCascadeIfPruningWouldReachAKeptObject(t *testing.T) {
	// Each returns the manager's member, given the object that may be kept.
	members := map[string]func(m *model, leaf *snapshot.Object) *snapshot.Object{
		"its member": func(_ *model, leaf *snapshot.Object) *snapshot.Object { return leaf },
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
		// Objects are planned in the order of their names, which must not matter.
		for _, far := range []string{"before", "well-after"} {
			for _, isKept := range []bool{true, false} {
				t.Run(fmt.Sprintf("%s/%s/kept=%t", name, far, isKept), func(t *testing.T) {
					m := newModel()
					m.crd(flux.Kustomization)
					m.namespace(far)
					owner := finalize(m.add(snapshot.ClusterRole, "", "owner", nil))
					own(owner, m.namespace("ns"))
					leaf := annotate(m.add(snapshot.ConfigMap, far, "leaf", nil), keep.Key, strconv.FormatBool(isKept))
					m.kustomization("ns", memberFor(m, leaf))
					m.target(owner)

					p := m.plan(t)

					require.Equal(t, isKept, p.Steps[stepOf(p, owner)].GetResource().GetOrphan())
				})
			}
		}
	}
}
