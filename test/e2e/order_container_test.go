package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/test/testcluster"
)

func TestInstancesGoBeforeTheirCRD(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db")
	refs := w.apply(manifest)
	w.enforceOrder(testcluster.Refs{refs[1], refs[0]})

	w.run(w.spec("", manifest), v1.Job_SUCCEEDED).expect("Widget", "db", v1.Resource_DELETED)

	w.requireGone(refs[0])
}

func TestAPlainNamespaceIsMarkedEarly(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.Service("web"))
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(deletionOf(refs.Find("Deployment", "web")), gate.Hold))

	id := w.submit(w.spec(w.namespaceTarget()))
	w.await("the Namespace's DELETE, while a Deployment's is held", func() bool {
		return w.proxy.Count(deletionOf(w.namespaceRef())) > 0
	})
	gate.Release()

	w.finish(id, v1.Job_SUCCEEDED).expect("Deployment", "web", v1.Resource_DELETED)
	w.requireGone(append(refs, w.namespaceRef())...)
}

func TestANamespaceIsNotMarkedEarlyIfOrderMatters(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(configMap("a") + configMap("b"))
	outside := w.newNamespace()
	must(w.cluster.Apply(w.ctx, outside, configMap("elsewhere")))(t)
	elsewhere := configMap("elsewhere", "namespace: "+outside)
	require.True(t, marksEarly(w.plan(w.spec(w.namespaceTarget(), elsewhere))))

	for _, rule := range []string{
		"{match: {name: a}, before: [{name: b}]}",
		"{match: {name: a}, after: [{name: elsewhere}]}",
		"{gracePeriod: 90s}",
	} {
		require.False(t, marksEarly(w.plan(w.spec(w.namespaceTarget()+"rules: ["+rule+"]", elsewhere))), rule)
	}
	w.patch(refs[0], "metadata: {"+held+"}")
	job := w.run(w.spec(w.namespaceTarget()+"rules: [{match: {name: a}, timeout: 1s}]"), v1.Job_FAILED)
	job.expect("Namespace", w.namespace, v1.Resource_SKIPPED)
	w.requireAlive(w.namespaceRef())
}

func TestContentsThatTheCallerMayNotDeleteAreLeftToTheNamespace(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(configMap("mine", held) + bare("v1", "Secret", "theirs"))
	caller := must(w.cluster.ClusterAccount(w.ctx, w.newNamespace(), "ci",
		testcluster.Rule("*", "*", "get,list,watch"), testcluster.Rule("", "namespaces,configmaps", "delete")))(t)
	ci := w.as(caller.Token)
	w.warningOf(ci.plan(w.spec(w.namespaceTarget())).GetWarnings(), v1.Warning_FORBIDDEN, "Secret/theirs")

	id := ci.submit(w.spec(w.namespaceTarget()))
	ci.awaitState(id, "ConfigMap", "mine", v1.Resource_DELETING)
	w.release(refs[0])

	ci.finish(id, v1.Job_SUCCEEDED).expect("Secret", "theirs", v1.Resource_DELETED)
	w.requireGone(append(refs, w.namespaceRef())...)
}

func TestTheCallersOwnRightsGoLast(t *testing.T) {
	w := newWorld(t)
	caller := must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("*", "*", "get,list,watch,delete")))(t)
	identity, binding := caller.Objects[0], caller.Objects[2]
	work := w.apply(configMap("work"))[0]
	w.enforceOrder(testcluster.Refs{work, identity, binding})

	// The administrator waits, since the caller's token dies with its account.
	manifest := bare(binding.APIVersion, binding.Kind, "ci") + bare("v1", "ServiceAccount", "ci") + configMap("work")
	w.finish(w.as(caller.Token).submit(w.spec("", manifest)), v1.Job_SUCCEEDED)

	w.requireGone(work, identity, binding)
}

func TestTheCallersRightsInsideANamespaceAreLeftToIt(t *testing.T) {
	w := newWorld(t)
	w.needsNamespaceWatch()
	caller := must(w.cluster.Account(w.ctx, w.namespace, "ci", testcluster.Rule("*", "*", "get,list,watch,delete")))(t)
	work := w.apply(configMap("work"))[0]
	w.enforceOrder(testcluster.Refs{work, w.namespaceRef()})

	job := w.finish(w.as(caller.Token).submit(w.spec(w.namespaceTarget())), v1.Job_SUCCEEDED)
	job.expect("RoleBinding", "ci", v1.Resource_DELETED)

	w.requireGone(append(caller.Objects, work, w.namespaceRef())...)
	for _, right := range caller.Objects {
		require.Zero(t, w.proxy.Count(deletionOf(right)), right)
	}
}

var hugeNamespace = flag.Int("huge-namespace", 2000, "how many ConfigMaps F37 deletes")

func TestF37AHugeNamespace(t *testing.T) {
	w := newWorld(t)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range *hugeNamespace {
		group.Go(func() error {
			object := &corev1.ConfigMap{Name: fmt.Sprint("c", i)}
			_, err := w.cluster.Typed.CoreV1().ConfigMaps(w.namespace).Create(w.ctx, object, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, group.Wait())
	var inFlight, overLimit, unpaged atomic.Int32
	w.proxy.Use(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		request := testcluster.ParseRequest(r)
		switch {
		case request.Verb == "list" && request.Resource == "configmaps" && !r.URL.Query().Has("limit"):
			unpaged.Add(1)
		case request.Verb == "delete":
			// A client may have its answer, and ask again, before the handler returns.
			if inFlight.Add(1) > 2*kube.MaxInFlight {
				overLimit.Add(1)
			}
			defer inFlight.Add(-1)
		}
		next.ServeHTTP(rw, r)
	})

	// The rule keeps the namespace controller from helping.
	job := w.run(w.spec(w.namespaceTarget()+"rules: [{match: {kind: cm}, before: [{kind: ns}]}]"), v1.Job_SUCCEEDED)

	w.requireGone(w.namespaceRef())
	require.GreaterOrEqual(t, w.proxy.Count(testcluster.Request{Verb: "delete", Resource: "configmaps"}), *hugeNamespace)
	require.Zero(t, overLimit.Load()+unpaged.Load())
	clocks := map[int64]bool{}
	for _, r := range job.resources {
		if r.GetName() != "kube-root-ca.crt" && r.GetKind() == "ConfigMap" {
			clocks[r.GetStartTime().AsTime().UnixMilli()] = true
		}
	}
	require.Greater(t, len(clocks), *hugeNamespace/500, "clocks start with each object's turn, not with the job")
}
