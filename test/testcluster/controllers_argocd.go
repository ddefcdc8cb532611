package testcluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
)

// ArgoCDNamespace is where Argo CD looks for Applications and ApplicationSets.
const ArgoCDNamespace = "argocd"

// lastPort is the last one given to an Argo CD. None is in use, since the network namespace is this process's own.
var lastPort atomic.Int32

func nextPort() string { return fmt.Sprint(8000 + lastPort.Add(1)) }

// StartArgoCD runs the application and ApplicationSet controllers, with the repo-server and redis.
// settings are the data of argocd-cm, in YAML's flow style.
func (r *Controllers) StartArgoCD(ctx context.Context, settings string) error {
	if _, err := r.cluster.Apply(ctx, ArgoCDNamespace, argoCDManifest(settings)); err != nil {
		return err
	}
	data := r.cluster.path("argocd")
	if err := os.Mkdir(data, 0o700); err != nil {
		return err
	}
	bin := os.Getenv(ControllersVariable)
	argo := func(name, ready string, args ...string) program {
		return program{name: name, path: filepath.Join(bin, "argocd"), ready: ready, args: args, environment: []string{
			"ARGOCD_BINARY_NAME=" + name,
			// With this, the destination kubernetes.default.svc means the kubeconfig's cluster.
			"ARGOCD_FAKE_IN_CLUSTER=true",
			"ARGOCD_GPG_ENABLED=false",
			"ARGOCD_SSH_DATA_PATH=" + data,
			"ARGOCD_TLS_DATA_PATH=" + data,
			"ARGOCD_PLUGINSOCKFILEPATH=" + data,
			"ARGOCD_ASK_PASS_SOCK=" + filepath.Join(data, "ask.sock"),
		}}
	}
	redisPort, repoPort := nextPort(), nextPort()
	redis := "--redis=127.0.0.1:" + redisPort
	repoServer := "127.0.0.1:" + repoPort
	for _, p := range []program{
		{
			name:  "redis",
			path:  filepath.Join(bin, "redis-server"),
			ready: "Ready to accept",
			args:  []string{"--bind", "127.0.0.1", "--port", redisPort, "--save", ""},
		},
		argo("argocd-repo-server", "is listening", redis, "--address=127.0.0.1", "--port="+repoPort,
			"--metrics-address=127.0.0.1", "--metrics-port="+nextPort(), "--disable-tls"),
		argo("argocd-application-controller", "Cluster cache informer synced", redis,
			"-n", ArgoCDNamespace, "--metrics-port="+nextPort(),
			"--repo-server="+repoServer, "--repo-server-plaintext", "--commit-server=127.0.0.1:1",
			"--operation-processors=50"),
		argo("argocd-applicationset-controller", "Starting workers", "-n", ArgoCDNamespace,
			"--argocd-repo-server="+repoServer, "--repo-server-plaintext",
			"--metrics-addr=127.0.0.1:0", "--probe-addr=127.0.0.1:0", "--webhook-addr=127.0.0.1:0"),
	} {
		if err := r.start(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// argoCDManifest is the least that Argo CD needs: its kinds, with any fields, its settings and a project.
func argoCDManifest(settings string) string {
	const group = "argoproj.io"
	return crd(group, "Application", "applications", statusless("v1alpha1")) +
		crd(group, "AppProject", "appprojects", statusless("v1alpha1")) +
		crd(group, "ApplicationSet", "applicationsets", crdVersion("v1alpha1", true)) + fmt.Sprintf(`---
{apiVersion: v1, kind: Namespace, metadata: {name: %s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm, labels: {app.kubernetes.io/part-of: argocd}}, data: {%s}}
---
apiVersion: v1
kind: Secret
metadata: {name: argocd-secret, labels: {app.kubernetes.io/part-of: argocd}}
stringData: {server.secretkey: %q}
---
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: default}
spec:
  sourceRepos: ["*"]
  destinations: [{server: "*", namespace: "*"}]
  clusterResourceWhitelist: [{group: "*", kind: "*"}]
`, ArgoCDNamespace, settings, rand.Text())
}

// Commit makes a manifest the head of a Git repository's branch main, and returns the repository's URL.
func (r *Controllers) Commit(ctx context.Context, repository, manifest string) (string, error) {
	dir := r.cluster.path(filepath.Join("git", repository))
	file := filepath.Join(dir, "all.yaml")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(file, []byte(manifest), 0o600)); err != nil {
		return "", err
	}
	for _, args := range [][]string{
		{"init", "--initial-branch=main"},
		{"add", "all.yaml"},
		{"-c", "user.name=" + HarnessUser, "-c", "user.email=" + HarnessUser + "@example.com", "commit", "--message=update"},
	} {
		cmd := exec.CommandContext(ctx, "git", args...)
		cmd.Dir = dir
		cmd.Env = []string{"HOME=" + dir}
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("git in %s: %w: %s", repository, err, output)
		}
	}
	return "file://" + dir, nil
}
