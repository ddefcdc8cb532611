package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// These disturb a whole cluster, so they take turns on one, which has no garbage collector.
func TestBlockersOfAWholeCluster(t *testing.T) {
	t.Parallel()
	cluster := suite.OwnCluster(t, testcluster.Options{ControllerManagerFlags: []string{testcluster.NoGarbageCollector}})
	t.Run("F2DeadAPIService", func(t *testing.T) { deadAPIServiceIsNamed(worldOn(t, cluster)) })
	t.Run("ConversionWebhook", func(t *testing.T) { conversionWebhookIsNamed(worldOn(t, cluster)) })
	t.Run("OrphanDeletion", func(t *testing.T) { orphanDeletionIsNamed(worldOn(t, cluster)) })
	t.Run("FiveThousandAlike", func(t *testing.T) { manyStuckObjectsAreOneProblem(worldOn(t, cluster)) })
}

func deadAPIServiceIsNamed(w *world) {
	contents := w.apply(testcluster.ConfigMaps(2))
	apiService := w.apply(testcluster.DeadAPIService(w.group, w.newNamespace())).OfKind("APIService")[0]
	w.await("discovery to fail", func() bool {
		_, _, err := w.cluster.Typed.Discovery().ServerGroupsAndResources()
		return err != nil
	})

	job := w.run(w.specFor(w.ownNamespace(), "rules: [{match: {kind: Namespace}, timeout: 8s}]"), v1.Job_FAILED)

	w.requireGone(contents...)
	require.Contains(w, fmt.Sprint(job.GetUninspected()), w.group)
	namespace := job.expect("Namespace", w.namespace, v1.Resource_TIMED_OUT)
	require.Contains(w, namespace.GetReason(), "APIService "+apiService.Name+" is unavailable → Service")
	w.blocker(w.why(w.ownNamespace()), v1.Blocker_API_SERVICE, v1.Blocker_SERVICE_DOWN)
	w.requireAlive(w.ownNamespace())
	command := "teardown run " + commandArgs(apiService) + " && teardown retry " + job.GetId()
	w.followStep(w.blocker(namespace, v1.Blocker_API_SERVICE), command, func() {
		w.run(w.specFor(apiService, ""), v1.Job_SUCCEEDED)
		w.retried(&v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "2m"}, v1.Job_SUCCEEDED)
	})
	w.requireGone(w.ownNamespace())
}

func conversionWebhookIsNamed(w *world) {
	hook := must(w.cluster.StartWebhook(testcluster.WebhookOptions{Namespace: w.namespace, Service: "converter"}))(w)
	refs := w.apply(hook.Backend() + hook.WidgetCRD(w.group, "v1") + bare(w.group+"/v1", "Widget", "old"))
	crd := refs.OfKind("CustomResourceDefinition")[0]
	widget := refs.Find("Widget", "old")
	w.beginDeleting(refs.Find("Service", "converter"))

	b := w.awaitWhy(widget, v1.Blocker_CONVERSION_WEBHOOK)

	require.Equal(w, v1.Resource_UNVERIFIED, w.why(widget).GetState())
	require.Equal(w, "Service "+w.namespace+"/converter does not exist", b.GetCauses()[0].GetSummary())
	const patch = `{"spec":{"conversion":{"strategy":"None","webhook":null}}}`
	w.followStep(b, "kubectl patch "+commandArgs(crd)+" --type=merge -p '"+patch+"'", func() { w.patch(crd, patch) })
	w.awaitDeleteAllowed(widget)
	w.run(w.specFor(widget, ""), v1.Job_SUCCEEDED)
	w.requireGone(widget)
}

func orphanDeletionIsNamed(w *world) {
	owner := w.apply(configMap("owner"))[0]
	orphan := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}
	require.NoError(w, w.cluster.Typed.CoreV1().ConfigMaps(w.namespace).Delete(w.ctx, "owner", orphan))

	b := w.blocker(w.why(owner), v1.Blocker_ORPHAN_DELETION)

	require.Len(w, b.GetNextSteps(), 1, "removing this finalizer would delete the dependents")
	require.Contains(w, b.GetNextSteps()[0].GetDescription(), "garbage collector")
}

func manyStuckObjectsAreOneProblem(w *world) {
	const many = 5000
	var creating errgroup.Group
	creating.SetLimit(32)
	for i := range many {
		creating.Go(func() error {
			object := &corev1.ConfigMap{
				Name: fmt.Sprint("stuck-", i), Labels: map[string]string{"app": "stuck"}, Finalizers: []string{hold},
			}
			_, err := w.cluster.Typed.CoreV1().ConfigMaps(w.namespace).Create(w.ctx, object, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(w, creating.Wait())

	id := w.submit(w.spec("targets: [{selector: {kinds: [cm], labels: app=stuck}}]"))
	var job *v1.Job
	w.await("one problem for all of them", func() bool {
		job = must(w.client.GetJob(w.ctx, &v1.GetJobRequest{Id: id}))(w)
		return len(job.GetProblems()) == 1 && job.GetProblems()[0].GetSimilar() == many-1
	})
	require.Contains(w, job.GetProblems()[0].GetReason(), hold)
	require.Less(w, proto.Size(job), 4000)

	// A job that polled the stuck objects would never be quiet for this long.
	count := 0
	since := time.Now()
	w.await("the job to send no requests", func() bool {
		if now := len(w.proxy.Requests()); now != count {
			count = now
			since = time.Now()
		}
		return time.Since(since) > 20*time.Second
	})
	require.Equal(w, many, w.proxy.Count(testcluster.Request{Verb: "delete"}))
	require.Less(w, count-many, many/5)
	w.Log("requests beside the DELETEs:", count-many)

	w.proxy.Reset()
	answer := must(w.client.ExplainResources(w.ctx, &v1.ExplainResourcesRequest{Namespace: w.namespace}))(w)
	require.Len(w, answer.GetResources(), 1)
	require.EqualValues(w, many-1, answer.GetResources()[0].GetSimilar())
	require.Less(w, len(w.proxy.Requests()), 100)
}
