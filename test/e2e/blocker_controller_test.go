package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestBlockersLeadFromANamespaceToItsMissingController(t *testing.T) {
	w := newWorld(t)
	in := w.installWidgets(testcluster.OperatorOptions{})
	w.beginDeleting(in.deployment)
	w.awaitNoPods(in.home)
	w.beginDeleting(w.ownNamespace())

	root := w.awaitWhy(w.ownNamespace(), v1.Blocker_CONTENTS, v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_MISSING)

	require.False(t, root.GetGuess())
	namespace := w.why(w.ownNamespace())
	want := fmt.Sprintf("Widget %s/db is terminating → finalizer %s → its controller is gone: no workload runs as %s",
		w.namespace, testcluster.WidgetFinalizer(w.group), in.account)
	require.Equal(t, want, namespace.GetReason())
	finalizer := w.blocker(namespace, v1.Blocker_CONTENTS, v1.Blocker_FINALIZER)
	require.Equal(t, []string{"set by " + testcluster.HarnessUser}, finalizer.GetEvidence())

	require.Contains(t, root.GetNextSteps()[0].GetDescription(), "Install the controller again")
	w.apply(testcluster.OperatorManifest(w.group, in.home))
	require.NoError(t, w.cluster.AwaitGone(w.ctx, in.widget, w.ownNamespace()))
}

func TestBlockedComesAgainWhenTheCauseChanges(t *testing.T) {
	w := newWorld(t)
	in := w.installWidgets(testcluster.OperatorOptions{})
	w.patch(in.deployment, "spec: {replicas: 0}")
	w.awaitNoPods(in.home)
	in.kubelet.SetBusy(true)
	in.operator.SetBusy(true)

	id := w.submit(w.specFor(in.widget, ""))
	stopped := w.awaitBlocker(id, v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_SCALED_TO_ZERO)
	require.Equal(t, in.deployment.Name, stopped.GetObject().GetName())
	w.followStep(stopped, "kubectl scale "+commandArgs(in.deployment)+" --replicas=1", func() {
		w.patch(in.deployment, "spec: {replicas: 1}")
	})

	w.awaitBlocker(id, v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_CRASHING)
	var pods testcluster.Refs
	w.await("its Pod", func() bool {
		pods = must(w.cluster.Inventory(w.ctx, in.home))(t).OfKind("Pod")
		return len(pods) > 0
	})
	require.NoError(t, w.cluster.Patch(w.ctx, pods[0],
		"status: {containerStatuses: [{name: app, image: app, imageID: '', ready: false, restartCount: 7, "+
			"state: {waiting: {reason: CrashLoopBackOff}}}]}", "status"))
	crashing := w.blocker(w.why(in.widget), v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_CRASHING)
	require.Contains(t, crashing.GetEvidence()[0], "CrashLoopBackOff")

	in.kubelet.SetBusy(false)
	slow := w.awaitBlocker(id, v1.Blocker_FINALIZER, v1.Blocker_UNKNOWN)
	require.Contains(t, slow.GetSummary(), "the cause is not known")
	w.followStep(slow, "kubectl logs "+commandArgs(in.deployment), func() {})
	in.operator.SetBusy(false)
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(in.widget)
}

func TestBlockerNamesAControllerWithoutItsRights(t *testing.T) {
	w := newWorld(t)
	in := w.installWidgets(testcluster.OperatorOptions{})
	in.operator.SetBusy(true)
	w.beginDeleting(in.binding)

	id := w.submit(w.specFor(in.widget, ""))
	b := w.awaitBlocker(id, v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_FORBIDDEN)

	require.True(t, b.GetGuess())
	require.Equal(t, in.deployment.Name, b.GetObject().GetName())
	in.operator.SetBusy(false)
	who := in.home + ":" + in.account.Name
	command := fmt.Sprintf("kubectl create clusterrole %[1]s:patch:widgets.%[2]s "+
		"--verb=get,list,watch,update,patch --resource=widgets.%[2]s && "+
		"kubectl create clusterrolebinding %[1]s:patch:widgets.%[2]s "+
		"--clusterrole=%[1]s:patch:widgets.%[2]s --user=system:serviceaccount:%[1]s", who, w.group)
	w.followStep(b, command, func() { w.apply(testcluster.OperatorRights(w.group, in.home)) })
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(in.widget)
}

func TestBlockerNamesAControllerWithoutItsAccount(t *testing.T) {
	w := newWorld(t)
	in := w.installWidgets(testcluster.OperatorOptions{})
	in.operator.SetBusy(true)
	w.beginDeleting(in.account)

	id := w.submit(w.specFor(in.widget, ""))
	b := w.awaitBlocker(id, v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_FORBIDDEN)

	require.False(t, b.GetGuess())
	in.operator.SetBusy(false)
	w.followStep(b, "kubectl create serviceaccount "+in.account.Name+" -n "+in.home, func() {
		w.apply(testcluster.OperatorRights(w.group, in.home))
	})
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(in.widget)
}

func (w *world) warnAbout(ref testcluster.Ref, reason, message string) {
	must(w.cluster.Typed.CoreV1().Events(ref.Namespace).Create(w.ctx, &corev1.Event{
		GenerateName: ref.Name + ".",
		Type:         corev1.EventTypeWarning,
		Reason:       reason,
		Message:      message,
		InvolvedObject: corev1.ObjectReference{
			APIVersion: ref.APIVersion,
			Kind:       ref.Kind,
			Namespace:  ref.Namespace,
			Name:       ref.Name,
			UID:        ref.UID,
		},
	}, metav1.CreateOptions{}))(w)
}

func TestF23AControllersRefusalIsRelayed(t *testing.T) {
	w := newWorld(t)
	var emptied atomic.Bool
	finalize := func(context.Context, dynamic.Interface, *unstructured.Unstructured) error {
		if emptied.Load() {
			return nil
		}
		return errors.New("the bucket is not empty")
	}
	in := w.installWidgets(testcluster.OperatorOptions{Finalize: finalize})
	credentials := w.apply(bare("v1", "Secret", "cloud-keys"))[0]
	w.patch(in.widget, "spec: {secretRef: {name: cloud-keys}}")
	refused := `status: {conditions: [{type: Ready, status: "False", reason: Refused, message: bucket not empty}]}`
	require.NoError(t, w.cluster.Patch(w.ctx, in.widget, refused, "status"))
	w.warnAbout(in.widget, "CannotDelete", "bucket db holds 12 objects")

	manifest := testcluster.OperatorManifest(w.group, in.home) + testcluster.Widget(w.group, "db") +
		bare("v1", "Secret", "cloud-keys")
	job := w.run(w.spec("rules: [{match: {name: db}, timeout: 2s}]", manifest), v1.Job_FAILED)

	widget := job.expect("Widget", "db", v1.Resource_TIMED_OUT)
	require.Equal(t, []string{"CannotDelete: bucket db holds 12 objects", "Refused: bucket not empty (Ready=False)"},
		w.blocker(widget, v1.Blocker_FINALIZER, v1.Blocker_CONTROLLER_REPORTS).GetEvidence())
	require.Contains(t, job.GetMessage(), "bucket db holds 12 objects")
	w.requireAlive(in.deployment, in.account, in.binding, credentials)
	require.NotEmpty(t, must(w.cluster.Get(w.ctx, in.widget))(t).GetFinalizers())

	emptied.Store(true)
	in.operator.Resync()
	w.finish(w.retryJob(job.GetId(), func(r *v1.RetryJobRequest) { r.ResourceTimeout = "2m" }), v1.Job_SUCCEEDED)
	w.requireGone(in.widget, in.deployment, credentials)
}

func TestF34APauseMarkerIsNamedAndLeft(t *testing.T) {
	const marker = "crossplane.io/paused"
	w := newWorld(t)
	finalize := func(_ context.Context, _ dynamic.Interface, o *unstructured.Unstructured) error {
		suspended, _, _ := unstructured.NestedBool(o.Object, "spec", "suspend")
		if suspended || o.GetAnnotations()[marker] != "" {
			return errors.New("paused")
		}
		return nil
	}
	in := w.installWidgets(testcluster.OperatorOptions{Finalize: finalize})
	w.patch(in.widget, `{metadata: {annotations: {`+marker+`: "true"}}, spec: {suspend: true}}`)

	job := w.run(w.specFor(in.widget, "resourceTimeout: 2s"), v1.Job_FAILED)

	widget := job.expect("Widget", "db", v1.Resource_TIMED_OUT)
	require.Contains(t, widget.GetReason(), "paused by "+marker)
	require.Equal(t, "true", must(w.cluster.Get(w.ctx, in.widget))(t).GetAnnotations()[marker])
	paused := w.blocker(widget, v1.Blocker_FINALIZER, v1.Blocker_PAUSED)
	w.followStep(paused, "kubectl annotate "+commandArgs(in.widget)+" "+marker+"-",
		func() { w.patch(in.widget, "metadata: {annotations: null}") })
	stillPaused := w.blocker(w.why(in.widget), v1.Blocker_FINALIZER, v1.Blocker_PAUSED)
	w.followStep(stillPaused, "kubectl patch "+commandArgs(in.widget)+` --type=merge -p '{"spec":{"suspend":false}}'`,
		func() { w.patch(in.widget, "spec: {suspend: false}") })
	require.NoError(t, w.cluster.AwaitGone(w.ctx, in.widget))
}

func TestBlockerRelaysWhatHoldsALoadBalancer(t *testing.T) {
	w := newWorld(t)
	const finalizer = "service.kubernetes.io/load-balancer-cleanup"
	service := w.apply(bare("v1", "Service", "front", "finalizers: ["+finalizer+"]") +
		"spec: {type: LoadBalancer, ports: [{port: 80}]}\n")[0]

	id := w.submit(w.specFor(service, ""))
	balancer := w.awaitBlocker(id, v1.Blocker_LOAD_BALANCER)
	w.warnAbout(service, "SyncLoadBalancerFailed", "deletion protection is on")

	report := w.awaitBlocker(id, v1.Blocker_LOAD_BALANCER, v1.Blocker_CONTROLLER_REPORTS)
	require.Contains(t, report.GetSummary(), "deletion protection is on")
	require.Contains(t, balancer.GetNextSteps()[0].GetDescription(), "cloud controller")
	command := "teardown run " + commandArgs(service) + " --remove-finalizer " + finalizer + " --resource-timeout 30s"
	w.followStep(balancer, command, func() {
		w.run(w.specFor(service, "rules: [{timeout: 1s, removeFinalizers: ["+finalizer+"]}]"), v1.Job_SUCCEEDED)
	})
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(service)
}
