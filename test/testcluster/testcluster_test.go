package testcluster_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	tc "teardown.dev/teardown/test/testcluster"
)

var cluster *tc.Cluster

func TestMain(m *testing.M) {
	var err error
	cluster, err = tc.Start(context.Background(), tc.Options{Fast: true, Audit: true})
	if err == nil {
		if m.Run() != 0 {
			err = errors.New("tests failed")
		}
		err = errors.Join(err, cluster.Stop(), goleak.Find())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// fixture is one parallel test's namespace and API group.
type fixture struct {
	*require.Assertions
	ctx              context.Context
	namespace, group string
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	namespace, err := cluster.NewNamespace(t.Context(), "test")
	require.NoError(t, err)
	return fixture{require.New(t), t.Context(), namespace, namespace + ".example.com"}
}

func (s fixture) apply(manifest string) tc.Refs {
	refs, err := cluster.Apply(s.ctx, s.namespace, manifest)
	s.NoError(err)
	return refs
}

func (s fixture) delete(refs ...tc.Ref) {
	for _, ref := range refs {
		s.NoError(cluster.Delete(s.ctx, ref))
	}
}

func (s fixture) remove(refs ...tc.Ref) {
	s.delete(refs...)
	s.NoError(cluster.AwaitGone(s.ctx, refs...))
}

func (s fixture) inventory() tc.Refs {
	refs, err := cluster.Inventory(s.ctx, s.namespace)
	s.NoError(err)
	return refs
}

func (s fixture) await(what string, cond func() bool) {
	s.NoError(tc.Await(s.ctx, what, func(context.Context) (bool, error) { return cond(), nil }))
}

func (s fixture) exists(ref tc.Ref) bool {
	exists, err := cluster.Exists(s.ctx, ref)
	s.NoError(err)
	return exists
}

// stays checks for a while that ref exists, or does not. No event says that nothing will happen.
func (s fixture) stays(ref tc.Ref, exists bool) {
	for range 10 {
		s.Equal(exists, s.exists(ref), "whether %s exists", ref)
		time.Sleep(30 * time.Millisecond)
	}
}

func (s fixture) comesBack(ref tc.Ref) {
	s.remove(ref)
	s.await(ref.String()+" to come back", func() bool { return s.exists(ref.Named()) })
}

func (s fixture) client(kubeconfig string) kubernetes.Interface {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	s.NoError(err)
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	s.NoError(err)
	return client
}

func TestReadyBinariesMustBeComplete(t *testing.T) {
	t.Setenv(tc.BinariesVariable, t.TempDir())
	_, err := tc.Binaries(t.Context())
	require.ErrorContains(t, err, "etcd")
}

func TestStartSaysWhyAProgramDied(t *testing.T) {
	_, err := tc.Start(t.Context(), tc.Options{APIServerFlags: []string{"--no-such-flag"}})
	require.ErrorContains(t, err, "unknown flag: --no-such-flag")
}

// This breaks discovery and restarts the API server, so it has its own cluster.
func TestOutagesAndAnotherCluster(t *testing.T) {
	s := newFixture(t)
	other, err := tc.Start(s.ctx, tc.Options{Fast: true, ControllerManagerFlags: []string{tc.NoGarbageCollector}})
	s.NoError(err)
	defer func() { s.NoError(other.Stop()) }()
	refs, err := other.Apply(s.ctx, "default", tc.DeadAPIService(s.group, "default"))
	s.NoError(err)
	s.NoError(other.RestartAPIServer(s.ctx))
	s.await("the APIService to be unavailable", func() bool {
		service, err := other.Get(s.ctx, refs[1])
		return err == nil && hasText(service, "MissingEndpoints")
	})
	_, err = other.Inventory(s.ctx, "default")
	s.NoError(err)

	proxy, err := cluster.StartProxy()
	s.NoError(err)
	proxy.SetUpstream(other)
	_, err = s.client(proxy.Kubeconfig).CoreV1().Services("default").Get(s.ctx, refs[0].Name, metav1.GetOptions{})
	s.NoError(err)
}

func TestKubeletRunsAndStopsPods(t *testing.T) {
	s := newFixture(t)
	var shutdowns atomic.Int64
	kubelet, err := cluster.StartKubelet(s.ctx, tc.KubeletOptions{
		Namespaces: []string{s.namespace},
		Phase:      tc.JobPods(corev1.PodSucceeded),
		OnShutdown: func(context.Context, *corev1.Pod) { shutdowns.Add(1) },
	})
	s.NoError(err)
	defer kubelet.Stop()
	refs := s.apply(tc.Services(2))
	s.Len(refs, 14)
	s.NoError(cluster.AwaitRunning(s.ctx, s.namespace, 6))
	s.await("the derived objects", func() bool { return len(s.inventory()) == 26 })

	job := s.apply(tc.Job("once"))
	s.await("the Job to complete", func() bool {
		job, err := cluster.Typed.BatchV1().Jobs(s.namespace).Get(s.ctx, "once", metav1.GetOptions{})
		return err == nil && job.Status.CompletionTime != nil
	})
	s.delete(append(refs, job...)...)
	s.await("an empty namespace", func() bool { return len(s.inventory()) == 0 })
	s.EqualValues(6, shutdowns.Load())
}

func TestAccountsAreLimitedAndAudited(t *testing.T) {
	s := newFixture(t)
	s.apply(tc.ConfigMaps(1))
	account, err := cluster.Account(s.ctx, s.namespace, "janitor", tc.Rule("", "configmaps", "delete"))
	s.NoError(err)
	maps := s.client(account.Kubeconfig).CoreV1().ConfigMaps(s.namespace)
	_, err = maps.Get(s.ctx, "config-0", metav1.GetOptions{})
	s.True(apierrors.IsForbidden(err), err)

	config := cluster.ConfigFor(cluster.Token)
	config.Impersonate.UserName = account.User
	path, err := cluster.WriteKubeconfig(config)
	s.NoError(err)
	s.NoError(s.client(path).CoreV1().ConfigMaps(s.namespace).Delete(s.ctx, "config-0", *metav1.NewDeleteOptions(7)))
	var entry tc.AuditEntry
	s.await("the audit entry", func() bool {
		entries, err := cluster.Audit()
		s.NoError(err)
		for _, entry = range entries {
			if entry.Impersonated == account.User {
				return true
			}
		}
		return false
	})
	s.Equal(tc.AdminUser, entry.User)
	s.Equal(tc.AuditObject{Version: "v1", Resource: "configmaps", Namespace: s.namespace, Name: "config-0"}, entry.Object)
	s.Equal(http.StatusOK, entry.Code)
	s.EqualValues(7, *entry.DeleteOptions.GracePeriodSeconds)
}

func TestOperatorNeedsItsPodRightsAndConsent(t *testing.T) {
	s := newFixture(t)
	manifest := tc.OperatorManifest(s.group, s.namespace)
	refs := s.apply(tc.WidgetCRD(s.group) + manifest + tc.Widgets(s.group, 33))
	widgets := refs.OfKind("Widget")
	var refuse atomic.Bool
	operator, err := cluster.StartOperator(s.ctx, tc.OperatorOptions{
		Group: s.group, Namespace: s.namespace, Delay: 200 * time.Millisecond,
		Finalize: func(context.Context, dynamic.Interface, *unstructured.Unstructured) error {
			if refuse.Load() {
				return errors.New("bucket not empty")
			}
			return nil
		},
	})
	s.NoError(err)
	defer operator.Stop()

	s.delete(widgets[3:]...)
	deletedAt := time.Now()
	s.NoError(cluster.AwaitGone(s.ctx, widgets[3:]...))
	s.Less(time.Since(deletedAt), 4*time.Second, "one after another would take 6 s")

	refuse.Store(true)
	s.delete(widgets[0])
	s.await("a refusal", func() bool { return operator.LastError() != nil })
	refuse.Store(false)
	s.NoError(cluster.AwaitGone(s.ctx, widgets[0]))

	s.remove(refs.OfKind("ClusterRoleBinding")...)
	s.delete(widgets[1])
	s.await("a denial", func() bool { return apierrors.IsForbidden(operator.LastError()) })
	s.apply(manifest)
	s.NoError(cluster.AwaitGone(s.ctx, widgets[1]))

	s.remove(refs.OfKind("Deployment")...)
	s.NoError(cluster.AwaitGone(s.ctx, s.inventory().OfKind("Pod")...))
	s.delete(widgets[2])
	s.stays(widgets[2], true)
	s.apply(manifest)
	s.NoError(cluster.AwaitGone(s.ctx, widgets[2]))
}

func TestReapplierStopsWithItsCondition(t *testing.T) {
	s := newFixture(t)
	owner := s.apply(tc.Deployment("owner", 0))[0]
	reapplier, err := cluster.StartReapplier(s.ctx, s.namespace, tc.ConfigMaps(2), cluster.WhileExists(owner))
	s.NoError(err)
	defer reapplier.Stop()
	s.comesBack(reapplier.Objects[0])
	s.remove(owner, reapplier.Objects[1])
	s.stays(reapplier.Objects[1].Named(), false)
}

func TestProvisionerFollowsTheReclaimPolicy(t *testing.T) {
	s := newFixture(t)
	provisioner, err := cluster.StartProvisioner(s.ctx, s.namespace)
	s.NoError(err)
	defer provisioner.Stop()
	keptClaim, kept, err := cluster.BoundClaim(s.ctx, s.namespace, "kept", corev1.PersistentVolumeReclaimRetain)
	s.NoError(err)
	lostClaim, lost, err := cluster.BoundClaim(s.ctx, s.namespace, "lost", corev1.PersistentVolumeReclaimDelete)
	s.NoError(err)
	s.remove(keptClaim, lostClaim)
	s.NoError(cluster.AwaitGone(s.ctx, lost))
	s.stays(kept, true)
}

func TestWebhookNeedsItsServiceAndPod(t *testing.T) {
	s := newFixture(t)
	webhook, err := cluster.StartWebhook(tc.WebhookOptions{Namespace: s.namespace, Service: "guard", NeedsPod: true})
	s.NoError(err)
	refs := s.apply(tc.ConfigMaps(1) + webhook.Backend() +
		webhook.Configuration(s.namespace, tc.Coverage{Resources: "configmaps", Namespace: s.namespace, TimeoutSeconds: 2}))
	guarded := refs[0]
	s.NoError(webhook.AwaitAdmission(s.ctx, guarded))

	webhook.Decide(tc.NeverAnswer())
	s.ErrorContains(cluster.Delete(s.ctx, guarded), "failed calling webhook")
	webhook.Decide(tc.Deny(http.StatusForbidden, "not today"))
	s.ErrorContains(cluster.Delete(s.ctx, guarded), "denied the request: not today")
	webhook.Decide(tc.Allow())
	webhook.SetDown(true)
	s.ErrorContains(cluster.Delete(s.ctx, guarded), "connection refused")
	webhook.SetDown(false)

	s.remove(refs.OfKind("Deployment")...)
	s.NoError(cluster.AwaitGone(s.ctx, s.inventory().OfKind("Pod")...))
	s.ErrorContains(cluster.Delete(s.ctx, guarded), "no endpoints available")
	s.remove(refs.OfKind("Service")...)
	s.ErrorContains(cluster.Delete(s.ctx, guarded), "failed calling webhook")

	s.apply(webhook.Backend())
	s.NoError(webhook.AwaitAdmission(s.ctx, guarded))
	s.NoError(webhook.Stop())
	s.ErrorContains(cluster.Delete(s.ctx, guarded), "nothing serves this address", "the tunnel refuses an unknown Service")
}

func TestWebhookConvertsByURL(t *testing.T) {
	s := newFixture(t)
	webhook, err := cluster.StartWebhook(tc.WebhookOptions{})
	s.NoError(err)
	widget := s.apply(webhook.WidgetCRD(s.group, "v1") + tc.Widget(s.group, "old"))[1]
	widget.APIVersion = s.group + "/v2"
	s.True(s.exists(widget))
	webhook.SetDown(true)
	_, err = cluster.Get(s.ctx, widget)
	s.ErrorContains(err, "nothing serves this address")
	webhook.SetDown(false)
}

func TestProxyInjectsFaults(t *testing.T) {
	s := newFixture(t)
	refs := s.apply(tc.ConfigMaps(4))
	proxy, err := cluster.StartProxy()
	s.NoError(err)
	defer func() { s.NoError(proxy.Stop()) }()
	maps := s.client(proxy.Kubeconfig).CoreV1().ConfigMaps(s.namespace)
	deletes := tc.Request{Verb: "delete", Resource: "configmaps", Namespace: s.namespace}
	remove := func(ctx context.Context, i int) error { return maps.Delete(ctx, refs[i].Name, metav1.DeleteOptions{}) }

	only := metav1.ListOptions{FieldSelector: "metadata.name=config-0"}
	normalWatch, err := maps.Watch(s.ctx, only)
	s.NoError(err)
	s.NotNil((<-normalWatch.ResultChan()).Object)
	proxy.Use(tc.DropWatchEvents(), tc.When(deletes, tc.First(1, tc.Status(http.StatusTooManyRequests, 1))))
	silentWatch, err := maps.Watch(s.ctx, only)
	s.NoError(err)
	s.NoError(remove(s.ctx, 0))
	s.Equal(2, proxy.Count(deletes))
	s.EqualValues("DELETED", (<-normalWatch.ResultChan()).Type)
	select {
	case event := <-silentWatch.ResultChan():
		s.Failf("a dropped watch spoke", "%v", event)
	default:
	}
	normalWatch.Stop()
	silentWatch.Stop()

	proxy.Use(tc.LoseAnswer())
	s.Error(remove(s.ctx, 1))
	s.False(s.exists(refs[1]))
	for _, fault := range []tc.Middleware{tc.Cut(), tc.Hang()} {
		proxy.Use(fault)
		ctx, cancel := context.WithTimeout(s.ctx, 200*time.Millisecond)
		s.Error(remove(ctx, 2))
		cancel()
		s.True(s.exists(refs[2]))
	}

	gate := tc.NewGate()
	answer := make(chan error, 1)
	proxy.Use(gate.Hold)
	go func() { answer <- remove(s.ctx, 3) }()
	<-gate.Reached()
	s.True(s.exists(refs[3]))
	gate.Release()
	s.NoError(<-answer)
}

func TestFluxReappliesAndPrunes(t *testing.T) {
	s := newFixture(t)
	s.apply(tc.ManagerCRDs())
	ref := s.apply(tc.Kustomization("app"))[0]
	flux, err := cluster.StartFlux(s.ctx, ref, tc.ConfigMaps(3))
	s.NoError(err)
	defer flux.Stop()
	object, err := cluster.Get(s.ctx, ref)
	s.NoError(err)
	s.True(hasText(object, "_config-0__ConfigMap"))
	members := flux.Members
	s.comesBack(members[0])

	s.NoError(cluster.Patch(s.ctx, ref, "spec: {suspend: true}"))
	s.remove(members[1])
	s.stays(members[1].Named(), false)
	s.NoError(cluster.Patch(s.ctx, ref, "spec: {suspend: false}"))
	s.await("the member", func() bool { return s.exists(members[1].Named()) })

	s.NoError(cluster.Patch(s.ctx, members[2], "metadata: {annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}}"))
	flux.SetBusy(true)
	s.delete(ref)
	s.stays(ref, true)
	flux.SetBusy(false)
	s.NoError(cluster.AwaitGone(s.ctx, ref))
	s.Equal(members[2:], s.inventory())
}

func TestOLMReinstalls(t *testing.T) {
	s := newFixture(t)
	s.apply(tc.ManagerCRDs())
	manifest := tc.OperatorRights(s.group, s.namespace) + tc.Subscription("widgets")
	subscription := s.apply(manifest).Find("Subscription", "widgets")
	olm, err := cluster.StartOLM(s.ctx, subscription, tc.WidgetCSV(s.group))
	s.NoError(err)
	defer olm.Stop()
	s.comesBack(olm.Deployments[0])
	s.comesBack(olm.CSV)
	s.remove(subscription, olm.CSV.Named())
	s.remove(olm.Deployments[0].Named())
	s.stays(olm.CSV.Named(), false)
	s.stays(olm.Deployments[0].Named(), false)
}

func hasText(object *unstructured.Unstructured, text string) bool {
	return strings.Contains(fmt.Sprint(object.Object), text)
}
