package testcluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// tool is a folder under tools/ whose go.mod pins some programs.
type tool struct {
	folder   string
	packages []string
	// hasCRDs says that each package is a module with CRDs in config/crd/bases.
	hasCRDs bool
}

var (
	helmTool         = tool{folder: "helm", packages: []string{"helm.sh/helm/v4/cmd/helm"}}
	helmOperatorTool = tool{folder: "helmoperator", packages: []string{"github.com/operator-framework/operator-sdk/cmd/helm-operator"}}
	fluxTool         = tool{folder: "flux", packages: []string{"github.com/fluxcd/kustomize-controller", "github.com/fluxcd/helm-controller"}, hasCRDs: true}
)

// Helm returns the path of the helm program that tools/helm pins. The first
// call on a machine builds it, which takes minutes.
func Helm(ctx context.Context) (string, error) {
	dir, err := helmTool.binaries(ctx)
	return filepath.Join(dir, "helm"), err
}

// BuildControllers builds Flux's controllers, the Helm operator and Helm, if that has not been done on this machine.
func BuildControllers(ctx context.Context) error {
	for _, t := range []tool{fluxTool, helmOperatorTool, helmTool} {
		if _, err := t.binaries(ctx); err != nil {
			return err
		}
	}
	return nil
}

// binaries returns the folder that holds a tool's programs, and builds them on first use.
func (t tool) binaries(ctx context.Context) (string, error) {
	controlPlane, _, err := findToolsModule()
	if err != nil {
		return "", err
	}
	module := filepath.Join(filepath.Dir(controlPlane), t.folder)
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", fmt.Errorf("read the pinned versions of %s: %w", t.folder, err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a place for %s: %w", t.folder, err)
	}
	sum := sha256.Sum256(pins)
	dir := filepath.Join(cache, "teardown", fmt.Sprintf("%s-%x", t.folder, sum[:6]))
	if err := t.buildOnce(ctx, module, dir); err != nil {
		return "", fmt.Errorf("build tools/%s: %w", t.folder, err)
	}
	return dir, nil
}

func (t tool) buildOnce(ctx context.Context, module, dir string) (err error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 250*time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if _, err := os.Stat(filepath.Join(dir, path.Base(t.packages[0]))); err == nil {
		return nil
	}
	fmt.Fprintf(os.Stderr, "Building tools/%s into %s. This happens once and takes a few minutes.\n", t.folder, dir)
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.RemoveAll(dir)); err != nil {
		return err
	}
	for _, pkg := range t.packages {
		if err := t.build(ctx, module, pkg, partial); err != nil {
			return err
		}
	}
	return os.Rename(partial, dir)
}

func (t tool) build(ctx context.Context, module, pkg, dir string) error {
	_, err := runGo(ctx, module, "build", "-buildvcs=false", "-ldflags", "-s -w", "-o", filepath.Join(dir, path.Base(pkg)), pkg)
	if err != nil || !t.hasCRDs {
		return err
	}
	source, err := runGo(ctx, module, "list", "-m", "-f", "{{.Dir}}", pkg)
	if err != nil {
		return err
	}
	return os.CopyFS(filepath.Join(dir, "crds"), os.DirFS(filepath.Join(source, "config", "crd", "bases")))
}
