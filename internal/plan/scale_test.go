package plan

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"teardown.dev/teardown/internal/manager/flux"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// shapes are clusters in which both sides of a rule grow. Each call of grow
// adds one more part, and every object ends up in the job.
var shapes = []struct {
	name  string
	start func(m *model) (grow func(name string))
}{
	{"operators", func(m *model) func(string) {
		m.crd(widgetKind)
		return func(name string) {
			m.pod(m.operator("ns", name, widgetKind), name)
			m.add(snapshot.Secret, "ns", name+"-key", nil)
			for i := range 4 {
				finalize(m.add(widgetKind, "ns", fmt.Sprint(name, "-", i), `{"spec": {"secret": "`+name+`-key"}}`))
			}
		}
	}},
	{"namespaces", func(m *model) func(string) {
		role := m.role("widgets", widgetKind)
		agent := m.workload(snapshot.DaemonSet, "system", "agent", "agent")
		return func(name string) {
			m.namespace(name)
			m.pod(agent, name)
			m.bind(name, "agent", role, account("system", "agent"))
			m.bind(name, "own", role, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:" + name})
			m.pod(m.workload(snapshot.Deployment, name, "web", "default"), "web")
			for i := range 14 {
				finalize(m.add(widgetKind, name, fmt.Sprint("w", i), nil))
			}
		}
	}},
	{"webhooks", func(m *model) func(string) {
		return func(name string) {
			m.namespace(name)
			service := m.service("ns", name, true)
			m.pod(m.workload(snapshot.Deployment, "ns", name, "default"), name)
			m.webhook(name, service, "configmaps", "")
			m.webhook(name+"-own", service, "*", name)
			for i := range 12 {
				m.add(snapshot.ConfigMap, name, fmt.Sprint("c", i), nil)
			}
		}
	}},
	{"waves", func(m *model) func(string) {
		return func(name string) {
			wave := strconv.Itoa(len(m.objects) % 7)
			m.pod(annotate(m.workload(snapshot.Deployment, "ns", name, "default"), spec.ArgoWaveKey, wave), name)
			annotate(m.add(snapshot.ConfigMap, "ns", name, nil), spec.ArgoWaveKey, strconv.Itoa(len(m.objects)))
		}
	}},
	{"claims", func(m *model) func(string) {
		m.namespace("ns")
		driver := m.operator("system", "driver", snapshot.Volume)
		return func(name string) {
			claim, _ := m.claim("ns", "data-"+name+"-0", corev1.PersistentVolumeReclaimDelete)
			set := m.workload(snapshot.StatefulSet, "ns", name, "default", claim)
			set.Body.(*snapshot.Workload).ClaimTemplates = []string{"data"}
			m.pod(set, name)
			m.pod(driver, name)
		}
	}},
	{"releases", func(m *model) func(string) {
		m.crd(flux.Kustomization)
		return func(name string) {
			var entries []string
			for i := range 9 {
				member := m.add(snapshot.ConfigMap, "ns", fmt.Sprint(name, "-", i), nil)
				member.Labels = map[string]string{
					flux.Kustomization.Group + "/name":      name,
					flux.Kustomization.Group + "/namespace": "ns",
				}
				entries = append(entries, `{"id": "ns_`+member.Name+`__ConfigMap", "v": "v1"}`)
			}
			inventory := `{"entries": [` + strings.Join(entries, ",") + `]}`
			m.add(flux.Kustomization, "ns", name, `{"spec": {"prune": true}, "status": {"inventory": `+inventory+`}}`)
		}
	}},
}

func shaped(start func(*model) func(string), size int) *model {
	m := newModel()
	for i, grow := 0, start(m); len(m.objects) < size; i++ {
		grow(fmt.Sprintf("p%06d", i))
	}
	m.target(m.objects...)
	return m
}

// Time depends on the machine's load, so this counts what does not. BenchmarkPlan gives the times.
func TestTenTimesTheObjectsCostAtMostTwelveTimesAsMuch(t *testing.T) {
	small := 10_000
	if testing.Short() {
		small = 1_000
	}
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			cost := func(size int) map[string]float64 {
				plan := shaped(shape.start, size).planner(t)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				p := plan()
				runtime.ReadMemStats(&after)
				require.Empty(t, p.Findings.Refusals())
				require.GreaterOrEqual(t, len(p.Steps), size)
				var ends int
				for _, order := range p.Graph.GetOrder() {
					ends += len(order.GetFirst()) + len(order.GetThen())
				}
				return map[string]float64{
					"graph":       float64(ends),
					"allocations": float64(after.Mallocs - before.Mallocs),
					"bytes":       float64(after.TotalAlloc - before.TotalAlloc),
				}
			}
			few, many := cost(small), cost(10*small)
			for _, measure := range []string{"graph", "allocations", "bytes"} {
				t.Logf("%s: %.1f times", measure, many[measure]/few[measure])
				require.LessOrEqual(t, many[measure]/few[measure], 12.0, measure)
			}
		})
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, shape := range shapes {
		for _, size := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(shape.name, "/", size), func(b *testing.B) {
				plan := shaped(shape.start, size).planner(b)
				b.ReportAllocs()
				for b.Loop() {
					plan()
				}
			})
		}
	}
}
