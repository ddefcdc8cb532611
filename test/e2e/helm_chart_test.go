package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"teardown.dev/teardown/test/testcluster"
)

// helmProgram is built outside any test's deadline.
var helmProgram = sync.OnceValues(func() (string, error) { return testcluster.Helm(context.Background()) })

const webRelease = "targets: [{helmRelease: {name: web}}]\n"

func newHelmWorld(t *testing.T) *world {
	must(helmProgram())(t)
	return newWorld(t)
}

// tryHelm runs Helm itself, in the world's namespace.
func (w *world) tryHelm(environment []string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(w.ctx, must(helmProgram())(w), append(args, "--namespace", w.namespace)...)
	cmd.Env = append([]string{"KUBECONFIG=" + w.cluster.Kubeconfig, "HOME=" + w.TempDir()}, environment...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("helm %s: %w: %s", args[0], err, stderr.String())
	}
	return string(output), nil
}

func (w *world) runHelm(args ...string) string {
	w.Helper()
	return must(w.tryHelm(nil, args...))(w)
}

// writeChart writes a chart of one template, and of one file in crds/ if there are any.
func (w *world) writeChart(template string, crds ...string) string {
	dir := w.TempDir()
	files := map[string]string{"Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n", "templates/all.yaml": template}
	if len(crds) > 0 {
		files["crds/all.yaml"] = strings.Join(crds, "")
	}
	for name, text := range files {
		require.NoError(w, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o750))
		require.NoError(w, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// installChart installs or upgrades a release.
func (w *world) installChart(name, template string, crds ...string) {
	w.Helper()
	w.runHelm("upgrade", "--install", name, w.writeChart(template, crds...), "--disable-openapi-validation")
}

// helmList gives the status of every release that Helm knows of.
func (w *world) helmList() map[string]string {
	w.Helper()
	var releases []struct{ Name, Status string }
	require.NoError(w, json.Unmarshal([]byte(w.runHelm("list", "--output", "json")), &releases))
	statuses := map[string]string{}
	for _, release := range releases {
		statuses[release.Name] = release.Status
	}
	return statuses
}

func (w *world) helmRecord(name string, revision int) testcluster.Ref {
	return w.inNamespace("v1", "Secret", fmt.Sprintf("sh.helm.release.v1.%s.v%d", name, revision))
}

// hookAnnotations is the metadata line of a hook.
func hookAnnotations(events string, weight int, policies string) string {
	line := fmt.Sprintf(`annotations: {helm.sh/hook: %q, helm.sh/hook-weight: "%d"`, events, weight)
	if policies != "" {
		line += fmt.Sprintf(", helm.sh/hook-delete-policy: %q", policies)
	}
	return line + "}"
}

func hookJob(name, events string, weight int, policies string) string {
	return bare("batch/v1", "Job", name, hookAnnotations(events, weight, policies)) + `spec:
  backoffLimit: 0
  template:
    spec: {restartPolicy: Never, containers: [{name: main, image: example.invalid/hook}]}
`
}

// hookRunner is a kubelet whose Jobs succeed, unless they are given another phase.
type hookRunner struct {
	*testcluster.Kubelet
	phases sync.Map
}

func (w *world) runHooks() *hookRunner {
	runner := &hookRunner{}
	runner.Kubelet = must(w.cluster.StartKubelet(w.ctx, testcluster.KubeletOptions{
		Namespaces: []string{w.namespace},
		Phase: func(pod *corev1.Pod) corev1.PodPhase {
			phase := corev1.PodSucceeded
			if set, ok := runner.phases.Load(pod.Labels["job-name"]); ok {
				phase, _ = set.(corev1.PodPhase)
			}
			return testcluster.JobPods(phase)(pod)
		},
	}))(w)
	w.Cleanup(runner.Stop)
	return runner
}

func (r *hookRunner) set(job string, phase corev1.PodPhase) {
	r.phases.Store(job, phase)
	r.Resync()
}
