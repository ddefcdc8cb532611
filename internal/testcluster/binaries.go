package testcluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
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
			return "", fmt.Errorf("%s=%s: %w; add the program, or unset the variable to build from source", BinariesVariable, dir, err)
		}
		return filepath.Abs(dir)
	}
	module, pins, err := findToolsModule()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a place for the control plane: %w", err)
	}
	sum := sha256.Sum256(pins)
	dir := filepath.Join(cache, "teardown", fmt.Sprintf("controlplane-%x", sum[:6]))
	if checkBinaries(dir) == nil {
		return dir, nil
	}
	if err := buildOnce(ctx, module, dir); err != nil {
		return "", fmt.Errorf("build the control plane: %w", err)
	}
	return dir, nil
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

// findToolsModule also searches from the working directory, because -trimpath
// leaves this file without a usable path.
func findToolsModule() (dir string, pins []byte, err error) {
	_, source, _, _ := runtime.Caller(0)
	working, err := os.Getwd()
	if err != nil {
		return "", nil, fmt.Errorf("find tools/controlplane: %w", err)
	}
	for _, at := range []string{filepath.Dir(source), working} {
		for ; filepath.IsAbs(at) && at != filepath.Dir(at); at = filepath.Dir(at) {
			dir = filepath.Join(at, "tools", "controlplane")
			if pins, err = os.ReadFile(filepath.Join(dir, "go.mod")); err == nil {
				return dir, pins, nil
			}
		}
	}
	return "", nil, fmt.Errorf("tools/controlplane/go.mod not found: run inside a clone, or set %s", BinariesVariable)
}

// buildOnce takes a lock because go test runs several packages side by side.
func buildOnce(ctx context.Context, module, dir string) (err error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	lock := flock.New(dir + ".lock")
	locked, err := lock.TryLock()
	if err == nil && !locked {
		fmt.Fprintln(os.Stderr, "Waiting for another process that is building the test control plane.")
		_, err = lock.TryLockContext(ctx, 250*time.Millisecond)
	}
	if err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if checkBinaries(dir) == nil {
		return nil
	}

	fmt.Fprintf(os.Stderr, "Building etcd, kube-apiserver and kube-controller-manager into %s.\n"+
		"Tests, demo and benchmark run against a real control plane. This happens once and takes several minutes;\n"+
		"to skip it, set %s to a folder that holds the three programs.\n", dir, BinariesVariable)
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.RemoveAll(dir)); err != nil {
		return err
	}
	if err := build(ctx, module, partial); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return os.Rename(partial, dir)
}

func build(ctx context.Context, module, dir string) error {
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
		if _, err := runGo(ctx, module, "build", "-buildvcs=false", "-ldflags", ldflags, "-o", filepath.Join(dir, p.name), p.pkg); err != nil {
			return err
		}
	}
	return nil
}

func runGo(ctx context.Context, module string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = module
	// A tool's go.mod may name a newer toolchain than the one that is installed.
	cmd.Env = append(os.Environ(), "GOTOOLCHAIN=auto", "CGO_ENABLED=0", "GOWORK=off", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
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
