package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// A kind that is broken holds back every Namespace, so these take turns on a cluster of their own.
func TestUnreadableKinds(t *testing.T) {
	t.Parallel()
	cluster := suite.OwnCluster(t, testcluster.Options{})
	for name, test := range map[string]func(*world){
		"broken from the start":    brokenKindHoldsItsNamespace,
		"broken during the job":    kindThatBreaksHoldsItsNamespace,
		"its server is in the job": deadAPIServiceGoesWithItsNamespace,
		"a metrics server":         deadMetricsServerStopsNobody,
	} {
		t.Run(name, func(t *testing.T) { test(worldOn(t, cluster)) })
	}
}

// unreadableWidget is a kept Widget whose preferred version cannot be read, until its conversion webhook is back.
func (w *world) unreadableWidget() (widget testcluster.Ref, repair func()) {
	webhook := must(w.cluster.StartWebhook(testcluster.WebhookOptions{}))(w)
	crd := w.apply(webhook.WidgetCRD(w.group, "v1"))[0]
	repair = func() { webhook.SetDown(false) }
	w.Cleanup(func() {
		repair()
		ctx := context.WithoutCancel(w.ctx)
		require.NoError(w, w.cluster.Delete(ctx, crd))
		require.NoError(w, w.cluster.AwaitGone(ctx, crd))
	})
	// It goes down first, or the API server's cache would hold a converted copy.
	webhook.SetDown(true)
	widget = w.apply(bare(w.group+"/v1", "Widget", "db", keptByMarker))[0]
	w.awaitWhy(widget, v1.Blocker_CONVERSION_WEBHOOK)
	return widget, repair
}

func brokenKindHoldsItsNamespace(w *world) {
	widget, _ := w.unreadableWidget()
	refs := w.apply(configMap("other") + bare("v1", "Secret", "data", ownedBy(widget)))

	for _, spec := range []*v1.Spec{w.spec(w.namespaceTarget()), w.spec("allow: [UNINSPECTED]", w.namespaceManifest())} {
		spec.ResourceTimeout = "2s"
		namespace := w.run(spec, v1.Job_FAILED).expect("Namespace", w.namespace, v1.Resource_TIMED_OUT)

		steps := w.blocker(namespace, v1.Blocker_CONVERSION_WEBHOOK).GetNextSteps()
		require.Regexp(w, "^kubectl patch .* && teardown retry ", steps[len(steps)-1].GetCommand())
		w.requireAlive(w.namespaceRef(), widget, refs[1])
	}
	w.requireGone(refs[0])
}

func kindThatBreaksHoldsItsNamespace(w *world) {
	slow := w.apply(configMap("slow", held))[0]
	id := w.submit(w.spec(w.namespaceTarget()))
	w.awaitTerminating(slow)
	widget, repair := w.unreadableWidget()
	w.release(slow)

	w.awaitBlocker(id, v1.Blocker_CONVERSION_WEBHOOK)
	w.requireAlive(w.namespaceRef())
	repair()

	job := w.finish(id, v1.Job_FAILED)
	require.Contains(w, job.expect("Namespace", w.namespace, v1.Resource_SKIPPED).GetReason(), "KEPT_INSIDE")
	require.Contains(w, fmt.Sprint(job.GetUninspected()), "widgets."+w.group)
	w.requireAlive(w.namespaceRef(), widget)
}

func (w *world) awaitStale(group string) {
	w.await("discovery to fail", func() bool {
		_, _, err := w.cluster.Typed.Discovery().ServerGroupsAndResources()
		return err != nil && strings.Contains(err.Error(), group)
	})
}

func deadAPIServiceGoesWithItsNamespace(w *world) {
	manifest := testcluster.DeadAPIService(w.group, w.namespace)
	refs := w.apply(manifest)
	w.awaitStale(w.group)

	w.run(w.spec(w.namespaceTarget(), manifest), v1.Job_SUCCEEDED)

	w.requireGone(append(refs, w.namespaceRef())...)
}

func deadMetricsServerStopsNobody(w *world) {
	const group = "metrics.k8s.io"
	apiService := w.apply(testcluster.DeadAPIService(group, w.newNamespace())).OfKind("APIService")[0]
	w.awaitStale(group)

	id := w.submit(w.spec(w.namespaceTarget()))
	w.awaitTerminating(w.namespaceRef())

	// Kubernetes itself finishes no Namespace until then.
	w.beginDeleting(apiService)
	w.finish(id, v1.Job_SUCCEEDED)
}

func (w *world) serveWidgets(served bool) {
	w.patch(w.widgetCRDRef(), fmt.Sprintf(`spec: {versions: [{name: v1, served: %t, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}`, served))
	w.await("the kind to follow", func() bool {
		_, listErr := w.cluster.Dynamic.Resource(testcluster.WidgetResource(w.group)).List(w.ctx, metav1.ListOptions{})
		_, discoveryErr := w.cluster.Typed.Discovery().ServerResourcesForGroupVersion(w.group + "/v1")
		return (listErr == nil) == served && (discoveryErr == nil) == served
	})
}

func TestAKindThatStopsBeingServedIsNotGone(t *testing.T) {
	t.Parallel()
	for name, restarts := range map[string]bool{"running": false, "stopped": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			manifest := bare(w.group+"/v1", "Widget", "db", held) + configMap("after")
			refs := w.apply(testcluster.WidgetCRD(w.group) + manifest)
			id := w.submit(w.spec("resourceTimeout: 10s\nrules: [{match: {name: db}, before: [{name: after}]}]", manifest))
			w.awaitTerminating(refs[1])
			if restarts {
				w.stopServer()
			}
			w.serveWidgets(false)
			if restarts {
				w.startServer()
			}

			job := w.finish(id, v1.Job_FAILED)

			require.Contains(t, job.expect("Widget", "db", v1.Resource_UNVERIFIED).GetReason(), "is not served")
			w.requireAlive(refs[2])
			w.run(w.spec("", bare(w.group+"/v1", "Widget", "db")), v1.Job_FAILED).expect("Widget", "db", v1.Resource_UNVERIFIED)

			w.serveWidgets(true)
			w.release(refs[1])
			w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_SUCCEEDED)
			w.requireGone(refs[1:]...)
		})
	}
}

func TestALateDependentWhoseKindStopsBeingServedIsNotGone(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(testcluster.WidgetCRD(w.group) + configMap("owner", held))[1]
	id := w.submit(w.specFor(owner, "rules: [{match: {name: late}, timeout: 10s}]"))
	w.awaitBlocker(id, v1.Blocker_FINALIZER)
	widget := w.apply(bare(w.group+"/v1", "Widget", "late", held, ownedBy(owner)))[0]
	w.release(owner)
	w.awaitState(id, "Widget", "late", v1.Resource_DELETING)

	w.serveWidgets(false)

	w.finish(id, v1.Job_FAILED).expect("Widget", "late", v1.Resource_UNVERIFIED)
	w.serveWidgets(true)
	w.release(widget)
}

func TestAKindWhoseCRDHasGoneIsGone(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db", held))
	id := w.submit(w.specFor(refs[1], ""))
	w.awaitTerminating(refs[1])
	w.stopServer()
	w.release(refs[1])
	w.beginDeleting(refs[0])
	require.NoError(t, w.cluster.AwaitGone(w.ctx, refs[0]))
	w.startServer()

	w.finish(id, v1.Job_SUCCEEDED).expect("Widget", "db", v1.Resource_DELETED)
}

func TestACRDThatIsNotInDiscoveryYetIsWaitedFor(t *testing.T) {
	w := newWorld(t)
	// The proxy repeats an old discovery document until the job has read the CRD.
	var old atomic.Pointer[httptest.ResponseRecorder]
	var read atomic.Bool
	w.proxy.Use(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if testcluster.ParseRequest(r).Name == w.widgetCRDRef().Name {
			read.Store(true)
		}
		if r.URL.Path != "/apis" || read.Load() {
			next.ServeHTTP(rw, r)
			return
		}
		if old.Load() == nil {
			r.Header.Del("Accept-Encoding")
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, r)
			old.Store(answer)
		}
		_, _ = rw.Write(old.Load().Body.Bytes()) // The client may have left.
	})
	w.plan(w.spec("", configMap("nothing")))
	manifest := testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db")
	refs := w.apply(manifest)

	w.run(w.spec("", manifest), v1.Job_SUCCEEDED).expect("Widget", "db", v1.Resource_DELETED)

	w.requireGone(refs[0])
}

func TestAnObjectThatIsSeenAfterItWasSaidToBeGoneFailsTheJob(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(configMap("survivor"))
	w.proxy.Use(testcluster.When(deletionOf(refs[0]), func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
		rw.Header().Set("Content-Type", "application/json")
		// The client may have left.
		_, _ = fmt.Fprintf(rw, `{"apiVersion": "v1", "kind": "Status", "status": "Success", "details": {"uid": %q}}`,
			refs[0].UID)
	}))

	job := w.run(w.specFor(refs[0], ""), v1.Job_FAILED)

	require.Contains(t, job.expect("ConfigMap", "survivor", v1.Resource_FAILED).GetReason(), "still there")
	w.requireAlive(refs[0])
}

func TestInUseDoesNotPassUnseen(t *testing.T) {
	w := newWorld(t)
	claim, volume, err := w.cluster.BoundClaim(w.ctx, w.namespace, "data", corev1.PersistentVolumeReclaimRetain)
	require.NoError(t, err)
	pod := w.apply(podClaiming("theirs", "data"))[0]
	as := func(name string, resources, verbs string) *world {
		return w.as(must(w.cluster.ClusterAccount(w.ctx, w.namespace, name, testcluster.Rule("", resources, verbs)))(t).Token)
	}

	noPods := as("no-pods", "persistentvolumeclaims", "get,list,delete")
	noPods.refuse(w.specFor(claim, ""), v1.Refusal_IN_USE, "PersistentVolumeClaim/data")
	noGet := as("no-get", "persistentvolumeclaims,pods", "list,delete")
	noGet.refuse(w.specFor(claim, ""), v1.Refusal_IN_USE, "Pod/theirs")
	noClaims := as("no-claims", "persistentvolumes", "get,list,delete")
	noClaims.refuse(w.specFor(volume, ""), v1.Refusal_IN_USE, "PersistentVolume/"+volume.Name)

	w.requireAlive(claim, volume, pod)
}

// The test acts as the CronJob controller, which acts on its cache and so may fire just after the DELETE.
func TestAJobThatACronJobStartsAsItGoesIsDeletedToo(t *testing.T) {
	w := newIsolatedWorld(t, testcluster.Options{ControllerManagerFlags: []string{testcluster.NoGarbageCollector}})
	const template = "template: {spec: {restartPolicy: Never, containers: [{name: main, image: example.invalid/job}]}}"
	cronJob := w.apply(bare("batch/v1", "CronJob", "nightly") +
		"spec: {schedule: '0 0 1 1 *', jobTemplate: {spec: {" + template + "}}}\n")[0]
	// It fires as the job checks that the CronJob is gone.
	var lists atomic.Int32
	fired := make(chan testcluster.Ref, 1)
	fire := func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if w.proxy.Count(deletionOf(cronJob)) > 0 && lists.Add(1) == 1 {
			fired <- w.apply(bare("batch/v1", "Job", "late", ownedBy(cronJob)) + "spec: {" + template + "}\n")[0]
		}
		next.ServeHTTP(rw, r)
	}
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "list", Resource: "cronjobs"}, fire))

	w.run(w.specFor(cronJob, ""), v1.Job_SUCCEEDED).expect("Job", "late", v1.Resource_DELETED)

	w.requireGone(cronJob, <-fired)
	require.Empty(t, must(w.cluster.Inventory(w.ctx, w.namespace))(t))
}
