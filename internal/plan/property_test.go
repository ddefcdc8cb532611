package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// dice draws evenly. Rapid's own integers favour small values, which would
// make every rare feature common, and nearly every plan a refusal.
type dice struct{ *rapid.T }

func (d dice) roll(sides int) int {
	n := 0
	for range 8 {
		n *= 2
		if rapid.Bool().Draw(d.T, "bit") {
			n++
		}
	}
	return n % sides
}

func (d dice) oneIn(n int) bool { return d.roll(n) == n-1 }

func (d dice) pick(objects []*snapshot.Object) *snapshot.Object { return objects[d.roll(len(objects))] }

// randomModel has every relation that the planner knows, cycles of owners included.
func randomModel(t *rapid.T) *model {
	m, d := newModel(), dice{t}
	namespaces := []*snapshot.Object{m.namespace("a"), m.namespace("b")}
	m.crd(widgetKind)
	m.crd(gadgetKind)
	for i := range 3 + d.roll(12) {
		m.addRandom(d, d.pick(namespaces).Name, fmt.Sprint("n", i))
	}
	ordinary := slices.Clone(m.objects)
	for _, namespace := range namespaces {
		m.add(snapshot.ServiceAccount, namespace.Name, "default", nil)
	}
	for _, o := range ordinary {
		for range 2 {
			owner := d.pick(m.objects)
			followsService := o.Is(snapshot.Endpoints, snapshot.EndpointSlice)
			if d.oneIn(3) && snapshot.CanOwn(owner.Namespace, o.Namespace) && !followsService {
				own(owner, o)
			}
		}
		if d.oneIn(40) {
			annotate(o, keep.Key, "true")
		}
		if d.oneIn(5) {
			finalize(o)
		}
		if d.oneIn(10) {
			annotate(o, spec.ArgoWaveKey, strconv.Itoa(d.roll(3)-1))
		}
	}
	for _, o := range m.objects {
		if d.oneIn(3) && (!o.Is(snapshot.Namespace, snapshot.CRD) || d.oneIn(2)) {
			m.target(o)
		}
	}
	for range d.roll(3) {
		rule := &v1.Rule{Match: matchOf(d.pick(m.objects))}
		switch d.roll(3) {
		case 0:
			rule.Keep = new(true)
		case 1:
			rule.Orphan = true
		default:
			rule.Before = []*v1.Match{matchOf(d.pick(m.objects))}
		}
		m.rule(rule)
	}
	m.request.Spec.IncludeInstances = d.oneIn(2)
	if !d.oneIn(4) {
		m.request.Spec.Allow = []v1.Refusal_Reason{v1.Refusal_SHARED_NAMESPACE, v1.Refusal_IN_USE}
	}
	if d.oneIn(4) {
		m.caller = snapshot.AccountIdentity(snapshot.Ref{Kind: snapshot.ServiceAccount, Namespace: "a", Name: "n0"})
	}
	return m
}

func (m *model) addRandom(d dice, namespace, name string) {
	naming := `{"spec": {"ref": "` + d.pick(m.objects).Name + `"}}`
	switch d.roll(9) {
	case 0:
		m.add(widgetKind, namespace, name, naming)
	case 1:
		m.add(gadgetKind, "", name, naming)
	case 2:
		kinds := []schema.GroupKind{widgetKind, gadgetKind, snapshot.Deployment, snapshot.Volume}
		m.pod(m.operator(namespace, name, kinds[d.roll(len(kinds))]), name)
	case 3:
		m.workload(snapshot.Pod, namespace, name, "default", d.pick(m.objects))
	case 4:
		m.workload(snapshot.Deployment, namespace, name, "default")
		m.webhook(name, m.service(namespace, name, d.oneIn(2)), []string{"*", "widgets"}[d.roll(2)], "")
	case 5:
		m.claim(namespace, name, []corev1.PersistentVolumeReclaimPolicy{"Delete", "Retain"}[d.roll(2)])
	case 6:
		m.add(snapshot.ServiceAccount, namespace, name, nil)
		token := m.add(snapshot.Secret, namespace, name, &corev1.Secret{Type: corev1.SecretTypeServiceAccountToken})
		annotate(token, corev1.ServiceAccountNameKey, name)
	default:
		m.add(snapshot.ConfigMap, namespace, name, nil)
	}
}

// takes reports whether Kubernetes destroys an object with another, whatever the policy.
func takes(host, o *snapshot.Object) bool {
	switch host.Type.GroupKind {
	case snapshot.Namespace:
		return o.Namespace == host.Name
	case snapshot.CRD:
		return o.Type.Plural() == host.Name
	case snapshot.Service:
		return o.Is(snapshot.Endpoints, snapshot.EndpointSlice) && o.Namespace == host.Namespace && o.Name == host.Name
	case snapshot.ServiceAccount:
		return o.Namespace == host.Namespace && o.Annotations[corev1.ServiceAccountNameKey] == host.Name
	case snapshot.Claim:
		volume, _ := o.Body.(*corev1.PersistentVolume)
		return volume != nil && string(volume.Spec.ClaimRef.UID) == host.UID &&
			volume.Spec.PersistentVolumeReclaimPolicy == "Delete"
	}
	return false
}

// simulation plays Kubernetes at its quickest: every cascade ends before the next DELETE.
type simulation struct {
	objects []*snapshot.Object
	owners  map[string][]string
	dead    map[string]bool
}

func simulate(m *model) *simulation {
	s := &simulation{objects: m.objects, owners: map[string][]string{}, dead: map[string]bool{}}
	for _, o := range m.objects {
		for _, owner := range o.Owners {
			s.owners[o.UID] = append(s.owners[o.UID], owner.UID)
		}
	}
	return s
}

func (s *simulation) detach(uid, owner string) {
	s.owners[uid] = slices.DeleteFunc(s.owners[uid], func(other string) bool { return other == owner })
}

func (s *simulation) remove(gone *snapshot.Object, orphan bool) {
	if s.dead[gone.UID] {
		return
	}
	s.dead[gone.UID] = true
	for _, o := range s.objects {
		owned := slices.Contains(s.owners[o.UID], gone.UID)
		s.detach(o.UID, gone.UID)
		if takes(gone, o) || owned && !orphan && len(s.owners[o.UID]) == 0 {
			s.remove(o, false)
		}
	}
}

// schedule returns the steps in a random order that the graph allows. Those on a cycle are missing.
func schedule(t *rapid.T, p *Plan) []int32 {
	var done []int32
	for {
		var ready []int32
		for i := range int32(len(p.Steps)) {
			if !slices.Contains(done, i) && !slices.ContainsFunc(p.Graph.GetOrder(), func(order *v1.Order) bool {
				isNotDone := func(first int32) bool { return !slices.Contains(done, first) }
				return slices.Contains(order.GetThen(), i) && slices.ContainsFunc(order.GetFirst(), isNotDone)
			}) {
				ready = append(ready, i)
			}
		}
		if len(ready) == 0 {
			return done
		}
		done = append(done, rapid.SampledFrom(ready).Draw(t, "next"))
	}
}

func describe(m *model, p *Plan) string {
	var text strings.Builder
	for _, o := range m.objects {
		fmt.Fprintln(&text, o.UID, o, o.Owners, o.Annotations, o.Finalizers)
	}
	return text.String() + prototext.MarshalOptions{}.Format(m.request) + "\n" +
		prototext.MarshalOptions{}.Format(p.Preview())
}

// lazily puts off a failure's description until there is a failure.
type lazily func() string

func (l lazily) String() string { return l() }

func TestTheGraphIsAcyclicAndContentsPrecedeTheirContainer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := randomModel(t)
		p := m.plan(t)
		about := lazily(func() string { return describe(m, p) })

		require.Len(t, schedule(t, p), len(p.Steps), "%s", about)
		for i, o := range p.Objects {
			for j, container := range p.Objects {
				if !goes(p.Steps[i]) || !goes(p.Steps[j]) || p.Steps[i].GetLeftToNamespace() {
					continue
				}
				if container.Is(snapshot.Namespace, snapshot.CRD) && takes(container, o) {
					require.True(t, precedes(p, o, container), "%s, %s in\n%s", o, container, about)
				}
			}
		}
	})
}

// mustStay works out, without the planner, which objects a rule or marker keeps.
func mustStay(m *model) map[string]bool {
	kept := map[string]bool{}
	for range m.objects {
		for _, o := range m.objects {
			kept[o.UID] = o.Annotations[keep.Key] != "" ||
				slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool { return kept[owner.UID] }) ||
				slices.ContainsFunc(m.request.GetSpec().GetRules(), func(r *v1.Rule) bool {
					return r.GetKeep() && snapshot.RefOf(r.GetMatch()) == o.Ref()
				})
		}
	}
	return kept
}

func TestNothingKeptOrOutsideTheJobDies(t *testing.T) {
	var tried, ran int
	rapid.Check(t, func(t *rapid.T) {
		m := randomModel(t)
		p := m.plan(t)
		tried++
		if len(p.Findings.Refusals()) > 0 {
			return
		}
		ran++
		about := lazily(func() string { return describe(m, p) })
		s, planned := simulate(m), map[string]bool{}
		for i, step := range p.Steps {
			if goes(step) {
				planned[p.Objects[i].UID] = true
			}
			if step.GetResource().GetAction() != v1.Resource_KEEP {
				continue
			}
			for _, owner := range step.GetOwners() {
				require.True(t, p.Steps[owner].GetResource().GetOrphan(), "the owner of %s cascades in\n%s", p.Objects[i], about)
				s.detach(p.Objects[i].UID, p.Objects[owner].UID)
			}
		}
		for _, i := range schedule(t, p) {
			step := p.Steps[i]
			if step.GetTask() == storev1.Step_BEGIN {
				i = step.GetSubject()
			}
			if r := p.Steps[i].GetResource(); r.GetAction() == v1.Resource_DELETE {
				s.remove(p.Objects[i], r.GetOrphan())
			}
		}

		kept := mustStay(m)
		for _, o := range m.objects {
			require.Equal(t, planned[o.UID], s.dead[o.UID], "%s in\n%s", o, about)
			require.False(t, kept[o.UID] && s.dead[o.UID], "%s was to be kept in\n%s", o, about)
			require.True(t, !planned[o.UID] || m.accountsFor(o, planned), "nothing asked for %s in\n%s", o, about)
		}
	})
	require.Greater(t, ran, tried/4, "refusals leave too little to test")
}

// accountsFor reports whether the request, or another object to be deleted, is a reason to delete an object.
func (m *model) accountsFor(o *snapshot.Object, planned map[string]bool) bool {
	return m.isTarget(o) ||
		len(o.Owners) > 0 && !slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool { return !planned[owner.UID] }) ||
		slices.ContainsFunc(m.objects, func(host *snapshot.Object) bool {
			return planned[host.UID] && takes(host, o) && (!host.Is(snapshot.CRD) || m.request.GetSpec().GetIncludeInstances())
		})
}

func TestTheOrderOfTheInputDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := randomModel(t)
		want := m.plan(t).Preview()

		m.objects = rapid.Permutation(m.objects).Draw(t, "objects")
		m.request.Entries = rapid.Permutation(m.request.GetEntries()).Draw(t, "entries")

		require.Equal(t, prototext.Format(want), prototext.Format(m.plan(t).Preview()))
	})
}

// Each application here is a chain whose order is known: Widgets, then their
// operator and Secret, then its rights and account, then the Namespace.
func TestAFailedObjectHoldsBackExactlyWhatFollowsIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, d := newModel(), dice{t}
		next := map[*snapshot.Object][]*snapshot.Object{}
		role := m.role("widgets", widgetKind)
		for app := range 1 + d.roll(4) {
			name := fmt.Sprint("app", app)
			namespace, start := m.namespace(name), len(m.objects)
			credentials := m.add(snapshot.Secret, name, "credentials", nil)
			identity := m.add(snapshot.ServiceAccount, name, "operator", nil)
			binding := m.bind(name, "operator", role, account(name, "operator"))
			operator := m.workload(snapshot.Deployment, name, "operator", "operator")
			pod := m.pod(operator, "operator")
			next[operator] = []*snapshot.Object{pod}
			next[pod] = []*snapshot.Object{identity, binding}
			for i := range d.roll(3) {
				widget := finalize(m.add(widgetKind, name, fmt.Sprint("w", i), `{"spec": {"secret": "credentials"}}`))
				next[widget] = []*snapshot.Object{operator, credentials}
			}
			for i := range d.roll(4) {
				needed := d.pick(m.objects[start:])
				settings := annotate(m.add(snapshot.ConfigMap, name, fmt.Sprint("c", i), nil), spec.DependsOnKey,
					fmt.Sprintf("%s/namespaces/%s/%s/%s", needed.Type.Group, name, needed.Type.Kind, needed.Name))
				next[settings] = []*snapshot.Object{needed}
				if needed == pod {
					next[settings] = []*snapshot.Object{operator}
				}
			}
			for _, o := range m.objects[start:] {
				next[o] = append(next[o], namespace)
			}
		}
		m.target(m.objects[1:]...)
		p, failed := m.plan(t), d.pick(m.objects[1:])

		want := map[int32]bool{}
		for queue := slices.Clone(next[failed]); len(queue) > 0; queue = queue[1:] {
			want[stepOf(p, queue[0])] = true
			queue = append(queue, next[queue[0]]...)
		}
		description := lazily(func() string { return describe(m, p) })
		require.Equal(t, want, followers(p, stepOf(p, failed)), "%s in\n%s", failed, description)
	})
}
