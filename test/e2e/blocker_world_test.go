package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// blockerAt follows a path of types through a tree of blockers, or returns nil.
func blockerAt(blockers []*v1.Blocker, path ...v1.Blocker_Type) *v1.Blocker {
	for _, b := range blockers {
		if b.GetType() != path[0] {
			continue
		}
		if len(path) == 1 {
			return b
		}
		if found := blockerAt(b.GetCauses(), path[1:]...); found != nil {
			return found
		}
	}
	return nil
}

// blocker requires a resource to have a chain of causes, and returns the last.
func (w *world) blocker(r *v1.Resource, path ...v1.Blocker_Type) *v1.Blocker {
	w.Helper()
	b := blockerAt(r.GetBlockers(), path...)
	require.NotNil(w, b, "no %v in %s", path, protojson.Format(r))
	return b
}

// awaitBlocker waits for a BLOCKED event with a chain of causes, and returns the last.
func (w *world) awaitBlocker(id string, path ...v1.Blocker_Type) *v1.Blocker {
	w.Helper()
	return w.blocker(w.awaitEvent(id, func(e *v1.Event) bool {
		return e.GetType() == v1.Event_BLOCKED && blockerAt(e.GetResource().GetBlockers(), path...) != nil
	}).GetResource(), path...)
}

// followStep requires a blocker to suggest a command, and does the same through the APIs.
func (w *world) followStep(b *v1.Blocker, command string, equivalent func()) {
	w.Helper()
	require.True(w, slices.ContainsFunc(b.GetNextSteps(), func(s *v1.NextStep) bool { return s.GetCommand() == command }),
		"no step %q in %s", command, protojson.Format(b))
	equivalent()
}

// followRunStep is followStep for "teardown run" of one object.
func (w *world) followRunStep(b *v1.Blocker, ref testcluster.Ref) {
	w.Helper()
	w.followStep(b, "teardown run "+commandArgs(ref), func() { w.run(w.specFor(ref, ""), v1.Job_SUCCEEDED) })
}

// commandArgs names an object as kubectl and teardown take it.
func commandArgs(ref testcluster.Ref) string {
	args := strings.ToLower(ref.Kind)
	if group, _, grouped := strings.Cut(ref.APIVersion, "/"); grouped {
		args += "." + group
	}
	args += "/" + ref.Name
	if ref.Namespace != "" {
		args += " -n " + ref.Namespace
	}
	return args
}

// specFor targets one object, with more lines of spec.
func (w *world) specFor(ref testcluster.Ref, more string) *v1.Spec {
	return w.spec(fmt.Sprintf("targets: [{object: {apiVersion: %s, kind: %s, name: %q, namespace: %q}}]\n%s",
		ref.APIVersion, ref.Kind, ref.Name, ref.Namespace, more))
}

// retryJob returns the new job's ID.
func (w *world) retryJob(id string, change func(*v1.RetryJobRequest)) string {
	w.Helper()
	request := &v1.RetryJobRequest{Id: id}
	if change != nil {
		change(request)
	}
	return must(w.client.RetryJob(w.ctx, request))(w).GetId()
}

func (w *world) why(ref testcluster.Ref) *v1.Resource {
	w.Helper()
	request := &v1.ExplainResourcesRequest{
		ApiVersion: ref.APIVersion,
		Kind:       ref.Kind,
		Namespace:  ref.Namespace,
		Name:       ref.Name,
	}
	answer := must(w.client.ExplainResources(w.ctx, request))(w)
	require.Len(w, answer.GetResources(), 1)
	return answer.GetResources()[0]
}

// awaitWhy asks about an object until the answer has a chain of causes, and returns the last.
func (w *world) awaitWhy(ref testcluster.Ref, path ...v1.Blocker_Type) (b *v1.Blocker) {
	w.Helper()
	w.await(fmt.Sprint(path, " to hold ", ref), func() bool {
		b = blockerAt(w.why(ref).GetBlockers(), path...)
		return b != nil
	})
	return b
}

func (w *world) ownNamespace() testcluster.Ref {
	return testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: w.namespace}
}

func (w *world) beginDeleting(refs ...testcluster.Ref) {
	w.Helper()
	for _, ref := range refs {
		require.NoError(w, w.cluster.Delete(w.ctx, ref))
	}
}

// widgetInstallation is a running operator, in a namespace of its own, and one Widget in the world's.
type widgetInstallation struct {
	home                        string
	widget, deployment, binding testcluster.Ref
	account                     testcluster.Ref
	kubelet                     *testcluster.Kubelet
	operator                    *testcluster.Operator
}

func (w *world) installWidgets(options testcluster.OperatorOptions) widgetInstallation {
	w.Helper()
	in := widgetInstallation{home: w.newNamespace()}
	in.kubelet = must(w.cluster.StartKubelet(w.ctx, testcluster.KubeletOptions{Namespaces: []string{in.home}}))(w)
	w.Cleanup(in.kubelet.Stop)
	refs := w.apply(testcluster.WidgetCRD(w.group) + testcluster.OperatorManifest(w.group, in.home) +
		testcluster.Widget(w.group, "db"))
	in.widget = refs.Find("Widget", "db")
	in.deployment = refs.OfKind("Deployment")[0]
	in.binding = refs.OfKind("ClusterRoleBinding")[0]
	in.account = refs.OfKind("ServiceAccount")[0]
	require.NoError(w, w.cluster.AwaitRunning(w.ctx, in.home, 1))
	options.Group = w.group
	options.Namespace = in.home
	in.operator = must(w.cluster.StartOperator(w.ctx, options))(w)
	w.Cleanup(in.operator.Stop)
	return in
}

func (w *world) awaitNoPods(namespace string) {
	w.Helper()
	w.await("the Pods to go", func() bool {
		return len(must(w.cluster.Inventory(w.ctx, namespace))(w).OfKind("Pod")) == 0
	})
}

// podOnNode is a manifest, with more lines of spec.
func podOnNode(name, node string, spec ...string) string {
	return bare("v1", "Pod", name) + "spec:\n  nodeName: " + node + "\n" +
		"  containers: [{name: app, image: example.com/app}]\n  " + strings.Join(spec, "\n  ") + "\n"
}
