package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// withFlags returns a spec with the flags that a refusal's resolution names.
func withFlags(spec *v1.Spec, text string) *v1.Spec {
	spec = proto.CloneOf(spec)
	words := append(strings.Fields(text), "")
	for i, word := range words {
		switch word {
		case "--keep", "--ignore-keep":
			kind, name, _ := strings.Cut(words[i+1], "/")
			spec.Rules = append(spec.Rules, &v1.Rule{Match: &v1.Match{Kind: kind, Name: name}, Keep: new(word == "--keep")})
		case "--allow":
			spec.Allow = append(spec.Allow, v1.Refusal_Reason(v1.Refusal_Reason_value[words[i+1]]))
		case "--include-instances":
			spec.IncludeInstances = true
		case "--max-objects":
			most, _ := strconv.ParseInt(words[i+1], 10, 32)
			spec.MaxObjects = int32(most)
		}
	}
	return spec
}

// refuse requires a job to be refused for one reason, with nothing changed. It
// returns the spec with each way out that the refusal offers, and requires each to work.
func (w *world) refuse(spec *v1.Spec, reason v1.Refusal_Reason, objects ...string) (resolved []*v1.Spec) {
	w.Helper()
	w.proxy.Reset()
	refusals := w.run(spec, v1.Job_REFUSED).GetRefusals()
	require.Len(w, refusals, 1, "%v", refusals)
	require.Equal(w, reason.String(), refusals[0].GetReason().String())
	require.Subset(w, namesIn(refusals[0].GetObjects()), objects)
	require.Zero(w, w.proxy.Count(testcluster.Request{Verb: "delete"})+w.proxy.Count(testcluster.Request{Verb: "patch"}))
	for resolution := range strings.SplitSeq(refusals[0].GetResolution(), ", or ") {
		if changed := withFlags(spec, resolution); !proto.Equal(changed, spec) {
			require.Empty(w, w.plan(changed).GetRefusals(), resolution)
			resolved = append(resolved, changed)
		}
	}
	return resolved
}

const keptByMarker = `annotations: {teardown.dev/keep: "true"}`

func TestF22aAKeptObjectInADeletedNamespace(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("app") + bare("v1", "Secret", "precious", keptByMarker)
	refs := w.apply(manifest)

	resolutions := w.refuse(w.spec("", w.namespaceManifest(), manifest), v1.Refusal_KEPT_INSIDE, "Secret/precious")

	w.run(resolutions[0], v1.Job_SUCCEEDED)
	w.requireGone(refs[0])
	w.requireAlive(refs[1], w.namespaceRef())
	w.warningOf(w.run(resolutions[1], v1.Job_SUCCEEDED).GetWarnings(), v1.Warning_MARKER_IGNORED, "Secret/precious")
	w.requireGone(refs[1], w.namespaceRef())
}

func TestF12ACRDWithAnotherTeamsInstances(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "ours")
	refs := w.apply(manifest)
	theirs := must(w.cluster.Apply(w.ctx, w.newNamespace(), bare(w.group+"/v1", "Widget", "theirs")))(t)[0]

	resolutions := w.refuse(w.spec("", manifest), v1.Refusal_OUTSIDE_INSTANCES, "Widget/theirs")

	w.run(resolutions[1], v1.Job_SUCCEEDED)
	w.requireGone(refs[1])
	w.requireAlive(refs[0], theirs)

	crdsOnly := testcluster.Rule("apiextensions.k8s.io", "*", "get,list,watch,delete")
	restricted := must(w.cluster.ClusterAccount(w.ctx, w.namespace, "ci", crdsOnly))(t)
	withInstances := w.spec("includeInstances: true", testcluster.WidgetCRD(w.group))
	require.Len(t, w.as(restricted.Token).refuse(withInstances, v1.Refusal_OUTSIDE_INSTANCES), 1)

	w.patch(theirs, "metadata: {"+keptByMarker+"}")
	resolved := w.refuse(resolutions[0], v1.Refusal_KEPT_INSIDE, "Widget/theirs")
	job := w.run(resolved[1], v1.Job_SUCCEEDED)
	job.expect("Widget", "theirs", v1.Resource_DELETED)
	w.requireGone(refs[0])
}

func TestF17ANamespaceSharedWithAnotherTeam(t *testing.T) {
	w := newWorld(t)
	ours := w.apply(testcluster.Service("ours"))
	theirs := w.apply(testcluster.Deployment("theirs", 1))
	require.Empty(t, w.plan(w.spec(w.namespaceTarget())).GetRefusals(), "it is named on purpose")

	spec := w.spec("", w.namespaceManifest(), testcluster.Service("ours"))
	resolutions := w.refuse(spec, v1.Refusal_SHARED_NAMESPACE, "Deployment/theirs")

	w.run(resolutions[0], v1.Job_SUCCEEDED)
	w.requireGone(ours...)
	w.requireAlive(theirs[0], w.namespaceRef())
	w.run(resolutions[1], v1.Job_SUCCEEDED)
	w.requireGone(theirs[0], w.namespaceRef())
}

func TestANamespaceThatCannotBeInspected(t *testing.T) {
	w := newWorld(t)
	rights := testcluster.Rule("", "namespaces,configmaps", "get,list,watch,delete")
	caller := must(w.cluster.ClusterAccount(w.ctx, w.newNamespace(), "ci", rights))(t)
	ci := w.as(caller.Token)

	resolutions := ci.refuse(w.spec("", w.namespaceManifest()), v1.Refusal_UNINSPECTED, "Namespace/"+w.namespace)

	job := ci.run(resolutions[1], v1.Job_SUCCEEDED)
	w.requireGone(w.namespaceRef())
	require.Contains(t, strings.Join(job.GetUninspected(), " "), "deployments.apps")
	w.warningOf(job.GetWarnings(), v1.Warning_UNINSPECTED)
}

func TestF10AClaimThatAnotherTeamsPodMounts(t *testing.T) {
	w := newWorld(t)
	claim, _, err := w.cluster.BoundClaim(w.ctx, w.namespace, "data", corev1.PersistentVolumeReclaimRetain)
	require.NoError(t, err)
	pod := w.apply(podClaiming("theirs", "data"))[0]
	w.runPods(1)
	manifest := bare("v1", "PersistentVolumeClaim", "data")
	require.Empty(t, w.plan(w.spec("", manifest, podClaiming("theirs", "data"))).GetRefusals())

	resolutions := w.refuse(w.spec("resourceTimeout: 3s", manifest), v1.Refusal_IN_USE, "Pod/theirs")

	stuck := w.run(resolutions[1], v1.Job_FAILED).expect("PersistentVolumeClaim", "data", v1.Resource_TIMED_OUT)
	require.Contains(t, protojson.Format(stuck), "theirs")
	require.Contains(t, must(w.cluster.Get(w.ctx, claim))(t).GetFinalizers(), "kubernetes.io/pvc-protection")
	w.requireAlive(pod)

	w.run(w.spec("", manifest, podClaiming("theirs", "data")), v1.Job_SUCCEEDED)
	w.requireGone(pod, claim)
}

func TestSystemNamespacesAndNodesAreProtected(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"default", "kube-system", "kube-public", "kube-node-lease"} {
		refusals := w.plan(w.spec("allow: [PROTECTED]", bare("v1", "Namespace", name))).GetRefusals()
		require.Len(t, refusals, 1)
		require.Equal(t, v1.Refusal_PROTECTED, refusals[0].GetReason())
		resolved := withFlags(w.spec("", bare("v1", "Namespace", name)), refusals[0].GetResolution())
		require.Empty(t, w.plan(resolved).GetRefusals())
	}
	node := must(w.cluster.DeadNode(w.ctx))(t)

	resolutions := w.refuse(w.spec("", bare("v1", "Node", node)), v1.Refusal_PROTECTED, "Node/"+node)

	w.run(resolutions[1], v1.Job_SUCCEEDED)
	w.requireGone(testcluster.Ref{APIVersion: "v1", Kind: "Node", Name: node})
}

func TestTeardowndDoesNotDeleteItself(t *testing.T) {
	w := newWorld(t)
	own := w.apply(testcluster.Service("teardownd"))
	account := must(w.cluster.ClusterAccount(w.ctx, w.namespace, "teardownd",
		testcluster.Rule("", "users,groups,serviceaccounts", "impersonate"),
		testcluster.Rule("authentication.k8s.io", "*", "impersonate,create"), testcluster.Rule("", "namespaces", "get")))(t)
	w.stopServer()
	w.proxy.Config = w.proxy.Through(account.Config)
	w.startServer()
	other := w.apply(configMap("other"))
	binding := account.Objects[2]

	allowed := w.spec("allow: [PROTECTED]", bare(binding.APIVersion, binding.Kind, binding.Name))
	w.refuse(allowed, v1.Refusal_PROTECTED, binding.Kind+"/"+binding.Name)
	w.refuse(w.spec("", bare("v1", "Secret", "teardownd")), v1.Refusal_PROTECTED, "Secret/teardownd")
	w.refuse(w.spec(w.namespaceTarget()), v1.Refusal_PROTECTED, "Namespace/"+w.namespace)
	resolutions := w.refuse(w.spec("", testcluster.Service("teardownd"), configMap("other")), v1.Refusal_PROTECTED,
		"Deployment/teardownd", "ServiceAccount/teardownd")

	w.run(resolutions[0], v1.Job_SUCCEEDED)
	w.requireGone(other...)
	w.requireAlive(
		own.Find("Deployment", "teardownd"),
		own.Find("Secret", "teardownd"),
		own.Find("ServiceAccount", "teardownd"),
	)
}

func TestAllRefusalsAreReportedAtOnce(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "theirs") +
		testcluster.Deployment("theirs", 0) +
		configMap("precious", keptByMarker) + configMap("a") + configMap("b"))
	spec := w.spec("{maxObjects: 2, planDigest: stale, "+
		"rules: [{match: {name: a}, before: [{name: b}], after: [{name: b}]}]}",
		w.namespaceManifest(), testcluster.WidgetCRD(w.group))

	var reasons []v1.Refusal_Reason
	for _, refusal := range w.run(spec, v1.Job_REFUSED).GetRefusals() {
		reasons = append(reasons, refusal.GetReason())
	}

	require.Equal(t, []v1.Refusal_Reason{
		v1.Refusal_KEPT_INSIDE, v1.Refusal_OUTSIDE_INSTANCES, v1.Refusal_SHARED_NAMESPACE,
		v1.Refusal_TOO_MANY, v1.Refusal_PLAN_CHANGED, v1.Refusal_CYCLE,
	}, reasons)
	w.requireAlive(refs...)
}

func TestWhatWasConfirmedIsWhatRuns(t *testing.T) {
	w := newWorld(t)
	const label = "labels: {app: web}"
	refs := w.apply(testcluster.Deployment("web", 1) + configMap("a", label))
	spec := w.spec("targets: [{selector: {kinds: [all, cm], labels: app=web}}]")
	spec.PlanDigest = w.plan(spec).GetDigest()
	refs = append(refs, w.apply(configMap("newcomer", label))...)

	w.refuse(spec, v1.Refusal_PLAN_CHANGED)

	// Pods come and go between a plan and its confirmation.
	spec.PlanDigest = w.plan(spec).GetDigest()
	w.patch(refs[0], "spec: {replicas: 3}")
	w.inventory(7)
	w.run(spec, v1.Job_SUCCEEDED)
	w.requireGone(refs...)
}

func TestTooManyACycleAndAMistypedKeep(t *testing.T) {
	w := newWorld(t)
	manifest := configMap("a", "annotations: {config.kubernetes.io/depends-on: /namespaces/"+w.namespace+"/ConfigMap/b}") +
		configMap("b")
	refs := w.apply(manifest)
	const mistyped = "rules: [{match: {kind: cm, name: aa}, keep: true}]"

	cyclic := w.spec("rules: [{match: {name: b}, before: [{name: a}]}]", manifest)
	w.refuse(cyclic, v1.Refusal_CYCLE, "ConfigMap/a", "ConfigMap/b")
	refused := w.run(w.spec(mistyped, manifest), v1.Job_REFUSED)
	require.Equal(t, v1.Refusal_INVALID_TARGET, refused.GetRefusals()[0].GetReason())
	w.run(w.refuse(w.spec("maxObjects: 1", manifest), v1.Refusal_TOO_MANY, "ConfigMap/a")[0], v1.Job_SUCCEEDED)

	w.requireGone(refs...)
	w.warningOf(w.run(w.spec(mistyped, manifest), v1.Job_SUCCEEDED).GetWarnings(), v1.Warning_UNMATCHED)
}

func TestAContainerIsCheckedAgainJustBeforeItGoes(t *testing.T) {
	t.Parallel()
	for reason, arrival := range map[v1.Refusal_Reason]func(w *world) string{
		v1.Refusal_KEPT_INSIDE:       func(*world) string { return bare("v1", "Secret", "late", keptByMarker) },
		v1.Refusal_SHARED_NAMESPACE:  func(*world) string { return testcluster.Deployment("late", 1) },
		v1.Refusal_OUTSIDE_INSTANCES: func(w *world) string { return bare(w.group+"/v1", "Widget", "late") },
	} {
		t.Run(reason.String(), func(t *testing.T) {
			w := newWorld(t)
			manifest := w.namespaceManifest()
			if reason == v1.Refusal_OUTSIDE_INSTANCES {
				manifest = testcluster.WidgetCRD(w.group)
			}
			refs := w.apply(configMap("slow", held) + manifest)
			rules := "rules: [{match: {name: slow}, before: [{kind: " + refs[1].Kind + "}]}]"
			id := w.submit(w.spec(rules, manifest, configMap("slow")))
			w.awaitState(id, "ConfigMap", "slow", v1.Resource_DELETING)

			late := w.apply(arrival(w))[0]
			w.release(refs[0])

			job := w.finish(id, v1.Job_FAILED)
			require.Contains(t, job.expect(refs[1].Kind, refs[1].Name, v1.Resource_SKIPPED).GetReason(), reason.String())
			w.requireAlive(refs[1], late)
		})
	}
}
