package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestF1AnOperatorOutlivesItsResources(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.OperatorManifest(w.group, w.namespace)
	operator, _ := w.operate(manifest, testcluster.OperatorOptions{Delay: 300 * time.Millisecond})
	widget := w.apply(testcluster.Widget(w.group, "db"))[0]
	deployment := operator.OfKind("Deployment")[0]
	w.enforceOrder(testcluster.Refs{widget, deployment, w.firstPod(), operator.OfKind("ClusterRole")[0]})

	w.run(w.spec("", manifest, testcluster.Widget(w.group, "db")), v1.Job_SUCCEEDED)

	w.requireGone(append(operator, widget)...)
}

func TestF5AnOperatorKeepsItsAccountAndRights(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.NamespacedOperatorManifest(w.group, w.namespace)
	rights, _ := w.operate(manifest, testcluster.OperatorOptions{Delay: 300 * time.Millisecond})
	widget := w.apply(testcluster.Widget(w.group, "db"))[0]
	w.enforceOrder(
		testcluster.Refs{widget, rights[0]},
		testcluster.Refs{widget, rights[1]},
		testcluster.Refs{widget, rights[2]},
	)
	name := testcluster.OperatorName(w.group)
	const rbac = "rbac.authorization.k8s.io/v1"

	// The Deployment is not in the job, so only the rights say that these matter.
	targets := bare("v1", "ServiceAccount", name) + bare(rbac, "Role", name) + bare(rbac, "RoleBinding", name)
	w.run(w.spec("", targets, testcluster.Widget(w.group, "db")), v1.Job_SUCCEEDED)

	w.requireGone(append(rights[:3], widget)...)
}

func TestAControllerIsGuessedWhereRBACIsUnreadable(t *testing.T) {
	w := newWorld(t)
	operator, _ := w.operate(testcluster.OperatorManifest(w.group, w.namespace), testcluster.OperatorOptions{})
	widget := w.apply(testcluster.Widget(w.group, "db"))[0]
	rights := testcluster.Rule(",apps,"+w.group, "*", "get,list,watch,delete")
	caller := must(w.cluster.Account(w.ctx, w.namespace, "ci", rights))(t)
	w.enforceOrder(testcluster.Refs{widget, operator.OfKind("Deployment")[0]})

	deployment := bare("apps/v1", "Deployment", testcluster.OperatorName(w.group))
	w.as(caller.Token).run(w.spec("", deployment, testcluster.Widget(w.group, "db")), v1.Job_SUCCEEDED)

	w.requireGone(widget, operator.OfKind("Deployment")[0])
}

func TestF7CredentialsOutliveTheResourceThatNamesThem(t *testing.T) {
	w := newWorld(t)
	var failing atomic.Bool
	failing.Store(true)
	finalize := func(ctx context.Context, client dynamic.Interface, widget *unstructured.Unstructured) error {
		if failing.Load() {
			return errors.New("the cloud is away")
		}
		secrets := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(widget.GetNamespace())
		_, err := secrets.Get(ctx, "key", metav1.GetOptions{})
		return err
	}
	manifest := testcluster.OperatorManifest(w.group, w.namespace)
	_, operator := w.operate(manifest, testcluster.OperatorOptions{Finalize: finalize})
	refs := w.apply(testcluster.Widget(w.group, "db") + "spec: {secretRef: {name: key}}" +
		bare("v1", "Secret", "key") + bare("v1", "Secret", "unrelated"))
	w.enforceOrder(testcluster.Refs{refs[0], refs[1], w.namespaceRef()})

	job := w.run(w.spec(w.namespaceTarget()+"rules: [{match: {name: db}, timeout: 2s}]"), v1.Job_FAILED)

	job.expect("Widget", "db", v1.Resource_TIMED_OUT)
	require.Contains(t, job.expect("Secret", "key", v1.Resource_SKIPPED).GetReason(), "held back by Widget")
	w.requireAlive(refs[1], w.namespaceRef())
	w.requireGone(refs[2])

	id := w.submit(w.spec(w.namespaceTarget()))
	w.awaitState(id, "Widget", "db", v1.Resource_DELETING)
	failing.Store(false)
	operator.Resync()
	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(append(refs, w.namespaceRef())...)
}

func TestF14AnOwnerGoesFirstAndNotInTheForeground(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.OperatorManifest(w.group, w.namespace)
	w.operate(manifest, testcluster.OperatorOptions{Delay: 300 * time.Millisecond})
	widget := w.apply(testcluster.Widget(w.group, "db"))[0]
	child := configMap("child", ownedBy(widget))
	controller := must(w.cluster.StartReapplier(w.ctx, w.namespace, child, w.cluster.WhileExists(widget)))(t)
	t.Cleanup(controller.Stop)
	w.enforceOrder(testcluster.Refs{widget, controller.Objects[0]})

	job := w.run(w.spec("", testcluster.Widget(w.group, "db")), v1.Job_SUCCEEDED)
	job.expect("ConfigMap", "child", v1.Resource_DELETED)

	w.requireGone(widget, controller.Objects[0].Named())
	require.Zero(t, controller.Attempts())
}

func TestF19WhatIsPutBackIsReportedAndLeft(t *testing.T) {
	w := newWorld(t)
	others := w.apply(configMap("manager") + configMap("slow", held))
	whileManaged := w.cluster.WhileExists(others[0])
	controller := must(w.cluster.StartReapplier(w.ctx, w.namespace, configMap("settings"), whileManaged))(t)
	t.Cleanup(controller.Stop)
	settings := controller.Objects[0]

	id := w.submit(w.spec("", configMap("settings")+configMap("slow")))
	w.await("the replacement", func() bool {
		live, err := w.cluster.Get(w.ctx, settings)
		return err == nil && live.GetUID() != settings.UID
	})
	w.release(others[1])
	w.finish(id, v1.Job_FAILED).expect("ConfigMap", "settings", v1.Resource_RECREATED)
	w.requireAlive(settings.Named())

	rules := "rules: [{match: {name: settings}, after: [{name: manager}]}]"
	w.run(w.spec(rules, configMap("settings")+configMap("manager")), v1.Job_SUCCEEDED)
	w.requireGone(settings.Named(), others[0])
}

func TestF20CleanUpCanStillCreateInTheNamespace(t *testing.T) {
	w := newWorld(t)
	var cleanup unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal([]byte(testcluster.Job("cleanup")), &cleanup))
	finalize := func(ctx context.Context, client dynamic.Interface, widget *unstructured.Unstructured) error {
		jobs := client.Resource(batchv1.SchemeGroupVersion.WithResource("jobs")).Namespace(widget.GetNamespace())
		_, err := jobs.Create(ctx, cleanup.DeepCopy(), metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	w.operate(testcluster.OperatorManifest(w.group, w.namespace), testcluster.OperatorOptions{Finalize: finalize})
	widget := w.apply(testcluster.Widget(w.group, "db"))[0]
	w.enforceOrder(testcluster.Refs{widget, w.namespaceRef()})
	require.False(t, marksEarly(w.plan(w.spec(w.namespaceTarget()))))

	w.run(w.spec(w.namespaceTarget()), v1.Job_SUCCEEDED)

	w.requireGone(widget, w.namespaceRef())
}

func TestF32ALoadBalancersControllerOutlivesItsService(t *testing.T) {
	w := newWorld(t)
	const finalizer = "service.kubernetes.io/load-balancer-cleanup"
	rights := testcluster.Rule("", "services", "get,list,watch,update,patch")
	manifest := testcluster.NamespacedOperatorManifest(w.group, w.namespace, rights)
	var released atomic.Bool
	refs, controller := w.operate(manifest, testcluster.OperatorOptions{
		Resource: corev1.SchemeGroupVersion.WithResource("services"), Finalizer: finalizer, Delay: 300 * time.Millisecond,
		Finalize: func(_ context.Context, _ dynamic.Interface, service *unstructured.Unstructured) error {
			if service.GetNamespace() == w.namespace {
				released.Store(true)
			}
			return nil
		},
	})
	manifest += bare("v1", "Service", "front", "finalizers: ["+finalizer+"]") +
		"spec: {type: LoadBalancer, ports: [{port: 80}]}\n"
	service := w.apply(manifest).Find("Service", "front")
	w.enforceOrder(testcluster.Refs{service, refs.OfKind("Deployment")[0]})

	controller.SetBusy(true)
	job := w.run(w.spec("rules: [{match: {kind: Service}, timeout: 2s}]", manifest), v1.Job_FAILED)
	job.expect("Service", "front", v1.Resource_TIMED_OUT)
	w.requireAlive(refs...)
	require.Equal(t, []string{finalizer}, must(w.cluster.Get(w.ctx, service))(t).GetFinalizers())

	controller.SetBusy(false)
	w.run(w.spec("", manifest), v1.Job_SUCCEEDED)
	w.requireGone(append(refs, service)...)
	require.True(t, released.Load())
}

func TestAPodStopsWithEverythingThatItUses(t *testing.T) {
	w := newWorld(t)
	manifest := testcluster.Service("web") + bare("networking.k8s.io/v1", "NetworkPolicy", "web") +
		"spec: {podSelector: {matchLabels: {app: web}}}\n"
	refs := w.apply(manifest)
	w.runPods(3)
	pod := w.firstPod()
	var chains []testcluster.Refs
	for _, kind := range []string{"ServiceAccount", "ConfigMap", "Secret", "Role", "RoleBinding", "NetworkPolicy"} {
		chains = append(chains, testcluster.Refs{refs.Find("Deployment", "web"), pod, refs.Find(kind, "web")})
	}
	w.enforceOrder(chains...)

	job := w.run(w.spec("", manifest), v1.Job_SUCCEEDED)

	w.requireGone(append(refs, pod)...)
	require.Empty(t, job.GetWarnings())
}

func TestAPodThenItsClaimThenTheVolumeThenTheDriver(t *testing.T) {
	w := newWorld(t)
	t.Cleanup(must(w.cluster.StartProvisioner(w.ctx, w.namespace))(t).Stop)
	claim, volume, err := w.cluster.BoundClaim(w.ctx, w.namespace, "data", corev1.PersistentVolumeReclaimDelete)
	require.NoError(t, err)
	manifest := podClaiming("db", "data") +
		testcluster.OperatorManifest(w.group, w.namespace, testcluster.Rule("", "persistentvolumes", "delete"))
	refs := w.apply(manifest)
	w.runPods(2)
	w.enforceOrder(testcluster.Refs{refs[0], claim, volume, refs.OfKind("Deployment")[0]})

	job := w.run(w.spec("", manifest, bare("v1", "PersistentVolumeClaim", "data")), v1.Job_SUCCEEDED)
	job.expect("PersistentVolume", volume.Name, v1.Resource_DELETED)

	w.requireGone(append(refs, claim, volume)...)
	require.Zero(t, w.proxy.Count(deletionOf(volume)), "only its driver may delete a volume, or the disk leaks")
}

func TestAControllerKeepsTheWorkloadsBehindTheServicesThatItCalls(t *testing.T) {
	for name, c := range map[string]struct{ operator, service, settings string }{
		"by its application's label": {
			operator: "metadata: {labels: {app.kubernetes.io/part-of: cd}}",
			service:  "labels: {app.kubernetes.io/part-of: cd}",
		},
		"by its settings": {
			operator: "spec: {template: {spec: {volumes: [{name: settings, configMap: {name: settings}}]}}}",
			settings: "data: {server: 'repo-server:8081'}\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			manifest := testcluster.OperatorManifest(w.group, w.namespace) + testcluster.Widget(w.group, "app") +
				settings + c.settings +
				testcluster.Deployment("repos", 1) + testcluster.Deployment("unrelated", 1) +
				bare("v1", "Service", "repo-server", c.service) + "spec: {selector: {app: repos}, ports: [{port: 8081}]}\n"
			all := w.apply(testcluster.WidgetCRD(w.group) + manifest)
			w.patch(all.Find("Deployment", testcluster.OperatorName(w.group)), c.operator)

			id := w.submit(w.spec("", manifest))
			w.awaitState(id, "Deployment", "unrelated", v1.Resource_DELETED)
			w.awaitBlocker(id, v1.Blocker_FINALIZER)

			w.requireAlive(all.Find("Service", "repo-server"), all.Find("Deployment", "repos"))
			w.release(all.Find("Widget", "app"))
			w.finish(id, v1.Job_SUCCEEDED)
		})
	}
}
