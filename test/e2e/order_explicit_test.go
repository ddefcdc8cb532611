package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestExplicitOrder(t *testing.T) {
	t.Parallel()
	annotated := func(name, annotation string) string { return configMap(name, "annotations: {"+annotation+"}") }
	for name, c := range map[string]struct{ manifest, spec string }{
		"depends-on": {manifest: annotated("z", "config.kubernetes.io/depends-on: /namespaces/NS/ConfigMap/m") +
			annotated("m", "config.kubernetes.io/depends-on: /namespaces/NS/ConfigMap/a") + configMap("a")},
		"kapp": {manifest: annotated("z", "kapp.k14s.io/change-rule: delete before deleting middle") +
			annotated("m", "kapp.k14s.io/change-group: middle") +
			annotated("a", "kapp.k14s.io/change-rule.1: delete after deleting middle, "+
				"kapp.k14s.io/change-rule.2: upsert before upserting middle")},
		"waves": {manifest: annotated("z", `argocd.argoproj.io/sync-wave: "2"`) + configMap("m") +
			annotated("a", `argocd.argoproj.io/sync-wave: "-1"`)},
		"rules": {
			configMap("z") + configMap("m") + configMap("a"),
			"rules: [{match: {name: m}, after: [{name: z}], before: [{name: a}]}]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			manifest := strings.ReplaceAll(c.manifest, "NS", w.namespace)
			refs := w.apply(manifest)
			w.enforceOrder(refs)

			w.run(w.spec(c.spec, manifest), v1.Job_SUCCEEDED)

			w.requireGone(refs...)
		})
	}
}

func TestExplicitOrderBeatsInferredOrder(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("settings") + podUsing("web", "configMap: {name: settings}")
	refs := w.apply(manifest)
	w.enforceOrder(refs)

	job := w.run(w.spec("rules: [{match: {kind: cm}, before: [{kind: pod}]}]", manifest), v1.Job_SUCCEEDED)

	w.requireGone(refs...)
	w.warningOf(job.GetWarnings(), v1.Warning_ORDER_DROPPED, "ConfigMap/settings", "Pod/web")
}

func TestAStuckObjectHoldsBackExactlyWhatFollowsIt(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t)
			const size = 24
			random := rand.New(rand.NewPCG(seed, 0))
			names := random.Perm(size)
			stuck := random.IntN(size / 3)
			behind := map[int]bool{stuck: true}
			var manifest string
			var edges [][2]int
			for i := range size {
				var needs []string
				for j := i + 1; j < size; j++ {
					if random.IntN(8) == 0 || i == stuck && j == size/2 {
						needs = append(needs, fmt.Sprintf("/namespaces/%s/ConfigMap/c%d", w.namespace, names[j]))
						edges = append(edges, [2]int{i, j})
						behind[j] = behind[j] || behind[i]
					}
				}
				dependsOn := `annotations: {config.kubernetes.io/depends-on: "` + strings.Join(needs, ",") + `"}`
				manifest += configMap(fmt.Sprint("c", names[i]), dependsOn)
			}
			refs := w.apply(manifest)
			w.patch(refs[stuck], "metadata: {"+held+"}")
			var chains []testcluster.Refs
			for _, edge := range edges {
				chains = append(chains, testcluster.Refs{refs[edge[0]], refs[edge[1]]})
			}
			w.enforceOrder(chains...)

			job := w.run(w.spec("rules: [{match: {name: "+refs[stuck].Name+"}, timeout: 1s}]", manifest), v1.Job_FAILED)

			for i, ref := range refs {
				switch {
				case i == stuck:
					job.expect(ref.Kind, ref.Name, v1.Resource_TIMED_OUT)
				case behind[i]:
					require.Contains(t, job.expect(ref.Kind, ref.Name, v1.Resource_SKIPPED).GetReason(), refs[stuck].Name)
					w.requireAlive(ref)
				default:
					w.requireGone(ref)
				}
			}
		})
	}
}

func TestRulesSetTimeoutGraceAndOrphaning(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner"))[0]
	dependent := w.apply(configMap("dependent", ownedBy(owner)))[0]
	w.apply(testcluster.Deployment("web", 1))
	w.runPods(1)
	pod := w.firstPod()

	rules := "rules: [{match: {name: owner}, orphan: true, timeout: 7m}, {match: {kind: deploy}, gracePeriod: 77s}]"
	job := w.run(w.spec(rules, configMap("owner"), testcluster.Deployment("web", 1)), v1.Job_SUCCEEDED)

	w.requireGone(owner, pod)
	w.requireAlive(dependent)
	require.Empty(t, must(w.cluster.Get(w.ctx, dependent))(t).GetOwnerReferences())
	allowed := func(r *v1.Resource) time.Duration { return r.GetDeadline().AsTime().Sub(r.GetStartTime().AsTime()) }
	require.Equal(t, 7*time.Minute, allowed(job.expect("ConfigMap", "owner", v1.Resource_DELETED)))
	require.Equal(t, 5*time.Minute+77*time.Second, allowed(job.expect("Pod", pod.Name, v1.Resource_DELETED)))
}

func TestAGracePeriodReachesThePod(t *testing.T) {
	w := newWorld(t)
	manifest := podUsing("web", "emptyDir: {}")
	w.apply(manifest)
	w.runPods(1)

	w.run(w.spec("rules: [{match: {kind: pod}, gracePeriod: 7s}]", manifest), v1.Job_SUCCEEDED)

	w.await("the audit log", func() bool { return len(w.changes()) > 0 })
	require.Equal(t, int64(7), *w.changes()[0].DeleteOptions.GracePeriodSeconds)
}
