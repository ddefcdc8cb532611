package e2e

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func (w *world) widgetCRDRef() testcluster.Ref {
	return testcluster.Ref{
		APIVersion: "apiextensions.k8s.io/v1",
		Kind:       "CustomResourceDefinition",
		Name:       "widgets." + w.group,
	}
}

// operateWatchingCRD starts an operator. It records for each Widget whether the CRD
// was terminating when the Widget was finalized.
func (w *world) operateWatchingCRD() (operator string, uninstalling *sync.Map) {
	operator = testcluster.OperatorManifest(w.group, w.namespace)
	uninstalling = &sync.Map{}
	w.operate(operator, testcluster.OperatorOptions{
		Finalize: func(_ context.Context, _ dynamic.Interface, widget *unstructured.Unstructured) error {
			uninstalling.LoadOrStore(widget.GetName(), w.isTerminating(w.widgetCRDRef()))
			return nil
		},
	})
	return operator, uninstalling
}

func TestACRDIsAskedBeforeTheInstancesThatComeOnlyWithIt(t *testing.T) {
	w := newWorld(t)
	operator, uninstalling := w.operateWatchingCRD()
	widgets := w.apply(testcluster.Widget(w.group, "plain") + testcluster.Widget(w.group, "early") +
		testcluster.Widget(w.group, "late") + testcluster.Widget(w.group, "named"))
	const order = "includeInstances: true\nrules: [{match: {name: early}, before: [{name: late}]}]"

	spec := w.spec(order, testcluster.WidgetCRD(w.group), operator, testcluster.Widget(w.group, "named"))
	job := w.run(spec, v1.Job_SUCCEEDED)

	w.requireGone(append(widgets, w.widgetCRDRef())...)
	for name, want := range map[string]bool{"plain": true, "late": true, "early": false, "named": false} {
		got, _ := uninstalling.Load(name)
		require.Equal(t, want, got, name)
	}
	w.warningOf(job.GetWarnings(), v1.Warning_BEYOND_NATIVE, "Widget/early")
}

func TestACRDIsNotAskedBeforeWhatPrecedesItsInstances(t *testing.T) {
	t.Parallel()
	scene := func(t *testing.T) (w *world, id string, refs testcluster.Refs) {
		w = newWorld(t)
		refs = w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db") + configMap("slow", held))
		refs = append(refs, w.apply(bare("v1", "Secret", "data", ownedBy(refs[1])))...)
		const order = "includeInstances: true\nrules: [{match: {name: slow}, before: [{name: db}]}]"
		id = w.submit(w.spec(order, testcluster.WidgetCRD(w.group), configMap("slow")))
		w.awaitTerminating(refs[2])
		w.requireAlive(refs[0], refs[1])
		return w, id, refs
	}
	t.Run("an instance is marked meanwhile", func(t *testing.T) {
		w, id, refs := scene(t)
		w.patch(refs[1], "metadata: {"+keptByMarker+"}")
		w.release(refs[2])

		w.finish(id, v1.Job_FAILED).expect(refs[0].Kind, refs[0].Name, v1.Resource_SKIPPED)

		w.requireAlive(refs[0], refs[1], refs[3])
	})
	t.Run("an instance's dependent is marked meanwhile", func(t *testing.T) {
		w, id, refs := scene(t)
		w.patch(refs[3], "metadata: {"+keptByMarker+"}")
		w.release(refs[2])

		w.finish(id, v1.Job_SUCCEEDED).expect("Secret", "data", v1.Resource_KEPT)

		w.requireGone(refs[0])
		w.requireAlive(refs[3])
		require.Empty(t, must(w.cluster.Get(w.ctx, refs[3]))(t).GetOwnerReferences())
	})
}
