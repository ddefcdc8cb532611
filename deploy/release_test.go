package deploy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testserver"
)

const chart = "helm/teardown"

// release is the chart's release "teardown", in a namespace that enforces the
// restricted Pod Security level.
type release struct {
	t         *testing.T
	namespace string
	// volumes has a folder for each Secret, and for each claim by its UID.
	volumes string
	// server, once it has run, gives the next one its addresses, which a Service would keep stable.
	server *testserver.Server
}

func newRelease(t *testing.T) *release {
	r := &release{t: t, namespace: must(cluster.NewNamespace(t.Context(), "teardown"))(t), volumes: t.TempDir()}
	const restricted = "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}"
	require.NoError(t, cluster.Patch(t.Context(), namespaceRef(r.namespace), restricted))
	return r
}

func namespaceRef(name string) testcluster.Ref {
	return testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: name}
}

func (r *release) ref(apiVersion, kind string) testcluster.Ref {
	return testcluster.Ref{APIVersion: apiVersion, Kind: kind, Namespace: r.namespace, Name: "teardown"}
}

func (r *release) binding() testcluster.Ref {
	return testcluster.Ref{
		APIVersion: "rbac.authorization.k8s.io/v1",
		Kind:       "ClusterRoleBinding",
		Name:       r.namespace + ":teardown",
	}
}

func (r *release) tryHelm(args ...string) (string, error) {
	cmd := exec.CommandContext(r.t.Context(), helmProgram, append(args, "--namespace", r.namespace)...)
	cmd.Env = []string{"HOME=" + r.volumes, "KUBECONFIG=" + cluster.Kubeconfig}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (r *release) helm(args ...string) string {
	r.t.Helper()
	out, err := r.tryHelm(args...)
	require.NoError(r.t, err, out)
	return out
}

// install installs or upgrades, with values as for --set.
func (r *release) install(values ...string) {
	r.t.Helper()
	args := []string{"upgrade", "--install", "teardown", chart}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	require.NotContains(r.t, r.helm(args...), "Warning")
}

func (r *release) createSecret(name, key, value string) {
	secret := &corev1.Secret{Name: name, StringData: map[string]string{key: value}}
	must(cluster.Typed.CoreV1().Secrets(r.namespace).Create(r.t.Context(), secret, metav1.CreateOptions{}))(r.t)
}

func (r *release) secret(name string) map[string][]byte {
	return must(cluster.Typed.CoreV1().Secrets(r.namespace).Get(r.t.Context(), name, metav1.GetOptions{}))(r.t).Data
}

// runningPod returns a Pod that has been admitted, and scheduled.
func runningPod(t *testing.T, namespace string) (pod corev1.Pod) {
	await(t, "a running Pod", func(ctx context.Context) (bool, error) {
		running := metav1.ListOptions{FieldSelector: "status.phase=Running"}
		pods, err := cluster.Typed.CoreV1().Pods(namespace).List(ctx, running)
		if err != nil {
			return false, err
		}
		live := slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil })
		if len(live) > 0 {
			pod = live[0]
		}
		return len(live) > 0, nil
	})
	return pod
}

// podToken is the token that a kubelet would mount in a Pod.
func podToken(t *testing.T, pod corev1.Pod, audiences ...string) string {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:      audiences,
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	accounts := cluster.Typed.CoreV1().ServiceAccounts(pod.Namespace)
	issued := must(accounts.CreateToken(t.Context(), pod.Spec.ServiceAccountName, request, metav1.CreateOptions{}))(t)
	return issued.Status.Token
}

// run starts teardownd as the release's Pod, and returns once its probes pass.
// Only paths and addresses differ, and a kubeconfig carries the Pod's token.
func (r *release) run() {
	t := r.t
	pod := runningPod(t, r.namespace)
	container := pod.Spec.Containers[0]
	httpAddr, grpcAddr := "127.0.0.1:0", "127.0.0.1:0"
	if r.server != nil {
		httpAddr = r.server.HTTP
		grpcAddr = r.server.GRPC
	}
	replacements := []string{
		fmt.Sprintf("--http-addr=:%d", containerPort(container, "http")), "--http-addr=" + httpAddr,
		fmt.Sprintf("--grpc-addr=:%d", containerPort(container, "grpc")), "--grpc-addr=" + grpcAddr,
	}
	var args []string
	for _, mount := range container.VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		volume := pod.Spec.Volumes[i]
		if volume.Projected != nil {
			args = []string{"--kubeconfig=" + must(cluster.WriteKubeconfig(cluster.ConfigFor(podToken(t, pod))))(t)}
		} else {
			replacements = append(replacements, "="+mount.MountPath, "="+r.mount(volume))
		}
	}
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(replacements...).Replace(arg))
	}
	addressArgs := []string{replacements[1], replacements[3]}
	require.Subset(t, args, addressArgs, "the server does not listen on the container's ports")

	server := must(testserver.Start(t.Context(), filepath.Join(bin, "teardownd"), t.TempDir(), args...))(t)
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	r.server = server
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		require.Equal(t, "http", probe.HTTPGet.Port.String())
		r.awaitOK(strings.ToLower(string(probe.HTTPGet.Scheme)), probe.HTTPGet.Path, "teardown."+r.namespace+".svc")
	}
}

func containerPort(container corev1.Container, name string) int32 {
	i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == name })
	return container.Ports[i].ContainerPort
}

func (r *release) mount(volume corev1.Volume) string {
	if claim := volume.PersistentVolumeClaim; claim != nil {
		claims := cluster.Typed.CoreV1().PersistentVolumeClaims(r.namespace)
		live := must(claims.Get(r.t.Context(), claim.ClaimName, metav1.GetOptions{}))(r.t)
		return filepath.Join(r.volumes, string(live.UID))
	}
	dir := filepath.Join(r.volumes, volume.Secret.SecretName)
	require.NoError(r.t, os.MkdirAll(dir, 0o700))
	for key, value := range r.secret(volume.Secret.SecretName) {
		require.NoError(r.t, os.WriteFile(filepath.Join(dir, key), value, 0o600))
	}
	return dir
}

// ca is the file of the authority that the chart made.
func (r *release) ca() string { return filepath.Join(r.volumes, "teardown-tls", "ca.crt") }

func (r *release) awaitOK(scheme, path, serverName string) {
	transport := &http.Transport{DisableKeepAlives: true}
	if scheme == "https" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: serverName}
		require.True(r.t, transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(must(os.ReadFile(r.ca()))(r.t)))
	}
	await(r.t, path+" to answer", func(context.Context) (bool, error) {
		answer, err := (&http.Client{Transport: transport}).Get(scheme + "://" + r.server.HTTP + path)
		if err != nil {
			return false, err
		}
		return answer.StatusCode == http.StatusOK, answer.Body.Close()
	})
}

// teardown runs the command against the release, and requires an exit status.
func (r *release) teardown(status int, token string, args ...string) string {
	r.t.Helper()
	args = append(args, "--server", r.server.GRPC)
	if _, err := os.Stat(r.ca()); err == nil {
		args = append(args, "--server-ca", r.ca())
	}
	return start(r.t, []string{"TEARDOWN_TOKEN=" + token}, filepath.Join(bin, "teardown"), args...).wait(status)
}
