package testcluster

import (
	"context"
	"os"
	"path"
	"path/filepath"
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
	helmOperatorTool = tool{
		folder:   "helmoperator",
		packages: []string{"github.com/operator-framework/operator-sdk/cmd/helm-operator"},
	}
	fluxTool = tool{
		folder:   "flux",
		packages: []string{"github.com/fluxcd/kustomize-controller", "github.com/fluxcd/helm-controller"},
		hasCRDs:  true,
	}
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
	return buildOnce(ctx, t.folder, func(ctx context.Context, module, dir string) error {
		for _, pkg := range t.packages {
			if err := t.build(ctx, module, pkg, dir); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t tool) build(ctx context.Context, module, pkg, dir string) error {
	output := filepath.Join(dir, path.Base(pkg))
	_, err := runGo(ctx, module, "build", "-buildvcs=false", "-ldflags", "-s -w", "-o", output, pkg)
	if err != nil || !t.hasCRDs {
		return err
	}
	source, err := runGo(ctx, module, "list", "-m", "-f", "{{.Dir}}", pkg)
	if err != nil {
		return err
	}
	return os.CopyFS(filepath.Join(dir, "crds"), os.DirFS(filepath.Join(source, "config", "crd", "bases")))
}
