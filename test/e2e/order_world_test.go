package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func deletionOf(ref testcluster.Ref) testcluster.Request {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind))
	return testcluster.Request{Verb: "delete", Resource: resource.Resource, Namespace: ref.Namespace, Name: ref.Name}
}

// enforceOrder fails the test if a job sends an object's DELETE while an earlier object of its
// chain still exists. The earlier DELETEs are delayed, so that a wrong order cannot pass by luck.
func (w *world) enforceOrder(chains ...testcluster.Refs) {
	var mu sync.Mutex
	var early []string
	w.proxy.Use(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		request := testcluster.ParseRequest(r)
		hasSuccessor := false
		for _, chain := range chains {
			i := slices.IndexFunc(chain, func(ref testcluster.Ref) bool { return request.Matches(deletionOf(ref)) })
			if i < 0 {
				continue
			}
			hasSuccessor = hasSuccessor || i < len(chain)-1
			if left, err := w.cluster.Remaining(w.ctx, chain[:i]); len(left) > 0 || err != nil {
				mu.Lock()
				early = append(early, fmt.Sprint(chain[i], " was asked before ", left, err))
				mu.Unlock()
			}
		}
		if hasSuccessor {
			time.Sleep(200 * time.Millisecond)
		}
		next.ServeHTTP(rw, r)
	})
	w.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		assert.Empty(w, early)
	})
	for _, chain := range chains {
		w.requireAlive(chain...)
	}
}

func (w *world) namespaceRef() testcluster.Ref {
	return testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: w.namespace}
}

// namespaceTarget names the world's Namespace as a target. namespaceManifest only has it in a manifest.
func (w *world) namespaceTarget() string {
	return "targets: [{object: {kind: Namespace, name: " + w.namespace + "}}]\n"
}

func (w *world) namespaceManifest() string { return bare("v1", "Namespace", w.namespace) }

// operate installs the Widget CRD and an operator's manifest, and returns the manifest's objects.
func (w *world) operate(
	manifest string, options testcluster.OperatorOptions,
) (testcluster.Refs, *testcluster.Operator) {
	w.apply(testcluster.WidgetCRD(w.group))
	refs := w.apply(manifest)
	options.Group = w.group
	options.Namespace = w.namespace
	operator := must(w.cluster.StartOperator(w.ctx, options))(w)
	w.Cleanup(operator.Stop)
	return refs, operator
}

func (w *world) firstPod() (pod testcluster.Ref) {
	w.await("a Pod", func() bool {
		pods := must(w.cluster.Inventory(w.ctx, w.namespace))(w).OfKind("Pod")
		if len(pods) > 0 {
			pod = pods[0]
		}
		return len(pods) > 0
	})
	return pod
}

// runPods serves the namespace's Pods, and waits until this many run.
func (w *world) runPods(n int) {
	options := testcluster.KubeletOptions{Namespaces: []string{w.namespace}, ShutdownDelay: 300 * time.Millisecond}
	kubelet := must(w.cluster.StartKubelet(w.ctx, options))(w)
	w.Cleanup(kubelet.Stop)
	require.NoError(w, w.cluster.AwaitRunning(w.ctx, w.namespace, n))
}

// podUsing is a Pod with one volume, such as "configMap: {name: settings}".
func podUsing(name, volume string) string {
	return bare("v1", "Pod", name) +
		"spec: {containers: [{name: app, image: example.invalid/app}], volumes: [{name: v, " + volume + "}]}\n"
}

func podClaiming(name, claim string) string {
	return podUsing(name, "persistentVolumeClaim: {claimName: "+claim+"}")
}

func namesIn(references []*v1.Reference) []string {
	var names []string
	for _, r := range references {
		names = append(names, r.GetKind()+"/"+r.GetName())
	}
	return names
}

// warningOf returns the one warning of a type, and requires it to name exactly these objects, as Kind/name.
func (w *world) warningOf(warnings []*v1.Warning, kind v1.Warning_Type, objects ...string) string {
	w.Helper()
	found := slices.DeleteFunc(slices.Clone(warnings), func(warning *v1.Warning) bool { return warning.GetType() != kind })
	require.Len(w, found, 1, "%s among %v", kind, warnings)
	require.ElementsMatch(w, objects, namesIn(found[0].GetObjects()))
	return found[0].GetMessage()
}

func marksEarly(plan *v1.Plan) bool {
	return slices.ContainsFunc(plan.GetPreparations(), func(p *v1.Preparation) bool {
		return strings.HasPrefix(p.GetDescription(), "mark Namespace")
	})
}

// needsNamespaceWatch skips a test whose caller can see its Namespace go only by watching that one Namespace.
func (w *world) needsNamespaceWatch() {
	if must(w.cluster.Typed.Discovery().ServerVersion())(w).Minor == "30" {
		w.Skip("Kubernetes 1.30.3 sends no events on a watch of one Namespace")
	}
}
