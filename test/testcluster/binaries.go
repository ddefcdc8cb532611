package testcluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// BinariesVariable is the environment variable that names a folder of ready
// etcd, kube-apiserver and kube-controller-manager binaries.
const BinariesVariable = "TEARDOWN_CONTROL_PLANE"

var programs = []struct{ name, pkg string }{
	{"etcd", "go.etcd.io/etcd/server/v3"},
	{"kube-apiserver", "k8s.io/kubernetes/cmd/kube-apiserver"},
	{"kube-controller-manager", "k8s.io/kubernetes/cmd/kube-controller-manager"},
}

// Binaries returns the folder that holds the control plane's programs. Unless
// BinariesVariable names one, the first call on a machine builds the versions
// that tools/controlplane pins, which takes minutes.
func Binaries(ctx context.Context) (string, error) {
	if dir := os.Getenv(BinariesVariable); dir != "" {
		if err := checkBinaries(dir); err != nil {
			return "", fmt.Errorf("%s=%s: %w; add the program, or unset the variable to build from source",
				BinariesVariable, dir, err)
		}
		return filepath.Abs(dir)
	}
	return buildOnce(ctx, "controlplane", buildControlPlane)
}

func checkBinaries(dir string) error {
	for _, p := range programs {
		info, err := os.Stat(filepath.Join(dir, p.name))
		if err != nil {
			return err
		}
		if info.IsDir() || info.Mode()&0o111 == 0 {
			return fmt.Errorf("%s is not executable", p.name)
		}
	}
	return nil
}

func buildControlPlane(ctx context.Context, module, dir string) error {
	fmt.Fprintf(os.Stderr, "To skip this, set %s to a folder that holds etcd, "+
		"kube-apiserver and kube-controller-manager.\n", BinariesVariable)
	pinned, err := runGo(ctx, module, "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
	if err != nil {
		return err
	}
	v, err := version.ParseSemantic(pinned)
	if err != nil {
		return fmt.Errorf("read the pinned Kubernetes version: %w", err)
	}
	// Unstamped, the API server reports v0.0.0, which Helm charts reject.
	ldflags := fmt.Sprintf("-s -w -X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=%[3]d -X %[1]s.gitMinor=%[4]d",
		"k8s.io/component-base/version", pinned, v.Major(), v.Minor())
	for _, p := range programs {
		fmt.Fprintln(os.Stderr, "  "+p.name)
		output := filepath.Join(dir, p.name)
		if _, err := runGo(ctx, module, "build", "-buildvcs=false", "-ldflags", ldflags, "-o", output, p.pkg); err != nil {
			return err
		}
	}
	return nil
}

func runGo(ctx context.Context, module string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = module
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	p, err := spawn(cmd)
	if err != nil {
		return "", err
	}
	<-p.exited
	if p.err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), p.err, stderr.String())
	}
	return strings.TrimSpace(stdout.String()), nil
}
