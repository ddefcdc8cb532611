package deploy

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testdb"
)

func TestTheChartServesACallerInAPod(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := newRelease(t)
	r.helm("lint", "--strict", chart)
	r.install()
	r.run()

	shop := must(cluster.NewNamespace(ctx, "shop"))(t)
	caller := must(cluster.Account(ctx, shop, "runner", testcluster.Rule("", "configmaps", "get,list,watch,delete")))(t)
	const runner = "{apiVersion: v1, kind: Pod, metadata: {name: runner}, " +
		"spec: {serviceAccountName: runner, containers: [{name: app, image: app}]}}"
	must(cluster.Apply(ctx, shop, runner))(t)
	token := podToken(t, runningPod(t, shop))
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	review = must(cluster.Typed.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{}))(t)
	require.Contains(t, review.Status.User.Extra, "authentication.kubernetes.io/pod-name")

	// The job runs as the caller.
	toDelete := must(cluster.Apply(ctx, shop, testcluster.ConfigMaps(3)))(t)
	r.teardown(0, token, "run", "configmaps", "-l", "app=config", "-n", shop, "--yes")
	require.Empty(t, must(cluster.Remaining(ctx, toDelete))(t))
	serverUser := "system:serviceaccount:" + r.namespace + ":teardown"
	await(t, "the DELETE in the audit log", func(context.Context) (bool, error) {
		entries, err := cluster.Audit()
		return slices.ContainsFunc(entries, func(e testcluster.AuditEntry) bool {
			return e.Verb == "delete" && e.Impersonated == caller.User && e.User == serverUser
		}), err
	})
	r.teardown(1, token, "run", "pod/runner", "-n", shop, "--resource-timeout", "2s", "--yes")
	require.Equal(t, "runner", runningPod(t, shop).Name)

	t.Run("the server can neither read nor delete as itself", func(t *testing.T) {
		itself := must(kubernetes.NewForConfig(cluster.ConfigFor(podToken(t, runningPod(t, r.namespace)))))(t).CoreV1()
		_, err := itself.Secrets(r.namespace).Get(ctx, "teardown-tls", metav1.GetOptions{})
		require.True(t, apierrors.IsForbidden(err), err)
		err = itself.Pods(shop).Delete(ctx, "runner", metav1.DeleteOptions{})
		require.True(t, apierrors.IsForbidden(err), err)
	})

	t.Run("its rights are those in the manual", func(t *testing.T) {
		_, block, _ := strings.Cut(string(must(os.ReadFile("../docs/server.md"))(t)), "kind: ClusterRole\n")
		block, _, _ = strings.Cut(block, "```")
		var inManual rbacv1.ClusterRole
		require.NoError(t, yaml.Unmarshal([]byte(block), &inManual))
		installed := must(cluster.Typed.RbacV1().ClusterRoles().Get(ctx, r.namespace+":teardown", metav1.GetOptions{}))(t)
		require.Equal(t, inManual.Rules, installed.Rules)
	})

	t.Run("the namespace does enforce Pod Security", func(t *testing.T) {
		unrestricted := strings.Replace(runner, "serviceAccountName: runner", "serviceAccountName: teardown", 1)
		_, err := cluster.Apply(ctx, r.namespace, unrestricted)
		require.ErrorContains(t, err, `violates PodSecurity "restricted`)
	})

	// The server refuses to delete itself.
	output := r.teardown(3, cluster.Token, "run", "--helm-release", "teardown", "-n", r.namespace, "--yes")
	require.Contains(t, output, "PROTECTED")
	require.True(t, exists(t, r.ref("apps/v1", "Deployment")))
}

func TestUninstallingKeepsTheJobs(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := newRelease(t)
	r.install()
	r.run()
	shop := must(cluster.NewNamespace(ctx, "shop"))(t)
	slow := must(cluster.Apply(ctx, shop, heldConfigMap))(t)[0]
	r.teardown(0, cluster.Token, "run", "configmap/slow", "-n", shop, "--job-id", "survivor", "--wait=false", "--yes")

	require.NoError(t, r.server.Stop())
	r.helm("uninstall", "teardown")
	await(t, "only the claim to be left", func(ctx context.Context) (bool, error) {
		left, err := cluster.Inventory(ctx, r.namespace)
		return len(left) == 1 && left[0].Kind == "PersistentVolumeClaim", err
	})
	require.Nil(t, must(cluster.Get(ctx, r.ref("v1", "PersistentVolumeClaim")))(t).GetDeletionTimestamp())
	require.False(t, exists(t, r.binding()))

	r.install()
	r.run()
	removeFinalizers(t, slow)
	r.teardown(0, cluster.Token, "watch", "survivor")
	require.False(t, exists(t, slow))
}

func TestAnUpgradeKeepsTheCertificateUntilItsHostsChange(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	r.install()
	first := r.secret("teardown-tls")
	r.install("logLevel=debug")
	require.Equal(t, first, r.secret("teardown-tls"))

	r.install("tls.hosts={teardown.example.com,192.0.2.7}")
	block, _ := pem.Decode(r.secret("teardown-tls")["tls.crt"])
	certificate := must(x509.ParseCertificate(block.Bytes))(t)
	for _, host := range []string{"teardown.example.com", "192.0.2.7", "localhost", "teardown." + r.namespace + ".svc"} {
		require.NoError(t, certificate.VerifyHostname(host))
	}
}

func TestTheChartBehindAProxyWithAnAudience(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	r.install("tls.behindProxy=true", "tokenAudiences={teardown}", "retention=0")
	r.run()
	pod := runningPod(t, r.namespace)

	r.teardown(0, podToken(t, pod, "teardown"), "list")
	require.Contains(t, r.teardown(1, podToken(t, pod), "list"), "token")
}

func TestTheChartsOptionalObjects(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	must(cluster.Apply(ctx, "", strings.NewReplacer("Widget", "ServiceMonitor", "widgets", "servicemonitors").
		Replace(testcluster.WidgetCRD("monitoring.coreos.com"))))(t)
	r := newRelease(t)
	r.install("networkPolicy.enabled=true", "serviceMonitor.enabled=true",
		"podLabels.team=platform", "nodeSelector.disk=ssd")
	r.run()
	require.Equal(t, "ssd", runningPod(t, r.namespace).Spec.NodeSelector["disk"])

	policies := cluster.Typed.NetworkingV1().NetworkPolicies(r.namespace)
	policy := must(policies.Get(ctx, "teardown", metav1.GetOptions{}))(t).Spec
	require.Subset(t, runningPod(t, r.namespace).Labels, policy.PodSelector.MatchLabels)
	require.Len(t, policy.Ingress[0].From, 1, "a rule with no peers admits everybody")

	monitor := must(cluster.Get(ctx, r.ref("monitoring.coreos.com/v1", "ServiceMonitor")))(t)
	endpoints, _, _ := unstructured.NestedSlice(monitor.Object, "spec", "endpoints")
	var scrape struct {
		Scheme, Path string
		TLSConfig    struct{ ServerName string }
	}
	require.NoError(t, yaml.Unmarshal(must(yaml.Marshal(endpoints[0]))(t), &scrape))
	r.awaitOK(scrape.Scheme, scrape.Path, scrape.TLSConfig.ServerName)
}

func TestTheChartWithADatabase(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	url := must(testdb.For(t).NewDatabase(ctx))(t)
	r := newRelease(t)
	r.createSecret("jobs", "url", url+"\n")
	r.install("replicas=3", "database.existingSecret=jobs")

	require.NoError(t, cluster.AwaitRunning(ctx, r.namespace, 3))
	await(t, "the budget to allow one disruption", func(ctx context.Context) (bool, error) {
		budget, err := cluster.Typed.PolicyV1().PodDisruptionBudgets(r.namespace).Get(ctx, "teardown", metav1.GetOptions{})
		return err == nil && budget.Status.ExpectedPods == 3 && budget.Status.DisruptionsAllowed == 1, err
	})
	deployment := must(cluster.Typed.AppsV1().Deployments(r.namespace).Get(ctx, "teardown", metav1.GetOptions{}))(t)
	require.Equal(t, appsv1.RollingUpdateDeploymentStrategyType, deployment.Spec.Strategy.Type)
	require.False(t, exists(t, r.ref("v1", "PersistentVolumeClaim")))

	other := *r
	r.run()
	other.run()
	toDelete := must(cluster.Apply(ctx, r.namespace, testcluster.ConfigMaps(1)))(t)[0]
	r.teardown(0, cluster.Token, "run", "configmap/"+toDelete.Name, "-n", r.namespace,
		"--job-id", "shared", "--wait=false", "--yes")
	other.teardown(0, cluster.Token, "watch", "shared")
	require.False(t, exists(t, toDelete))
}

func TestTheChartWithAKubeconfig(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	kubeconfig := must(clientcmd.LoadFromFile(cluster.Kubeconfig))(t)
	kubeconfig.Contexts["east"] = kubeconfig.Contexts[kubeconfig.CurrentContext]
	kubeconfig.Contexts["west"] = kubeconfig.Contexts[kubeconfig.CurrentContext]
	r := newRelease(t)
	r.createSecret("fleet", "kubeconfig", string(must(clientcmd.Write(*kubeconfig))(t)))
	r.install("clusters.existingSecret=fleet", "clusters.contexts={east,west}")
	r.run()

	toDelete := must(cluster.Apply(ctx, r.namespace, testcluster.ConfigMaps(1)))(t)[0]
	r.teardown(0, cluster.Token, "run", "configmap/"+toDelete.Name, "-n", r.namespace, "--cluster", "west", "--yes")
	require.False(t, exists(t, toDelete))
	require.False(t, *runningPod(t, r.namespace).Spec.AutomountServiceAccountToken)
	require.False(t, exists(t, r.binding()))

	r.helm("upgrade", "teardown", chart, "--reuse-values", "--set", "clusters.useServiceAccount=true")
	require.True(t, exists(t, r.binding()))
}

func TestTheChartRejectsBadValues(t *testing.T) {
	t.Parallel()
	r := &release{t: t, namespace: "teardown", volumes: t.TempDir()}
	for values, says := range map[string]string{
		"replicas=2":                                "set database.existingSecret",
		"clusters.contexts={east}":                  "go together",
		"clusters.existingSecret=fleet":             "go together",
		"tls.behindProxy=true,tls.existingSecret=x": "serves no TLS",
		"replicaCount=2":                            "replicaCount",
		"retention=30d":                             "retention",
	} {
		out, err := r.tryHelm("template", "teardown", chart, "--set", values)
		require.Error(t, err, values)
		require.Contains(t, out, says)
	}
}

// heldConfigMap stays, once it is deleted, until removeFinalizers.
const heldConfigMap = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: slow, finalizers: [example.com/hold]}}\n"

func removeFinalizers(t *testing.T, ref testcluster.Ref) {
	require.NoError(t, cluster.Patch(t.Context(), ref, `{"metadata":{"finalizers":null}}`))
}
