package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const operandGroup = "charts.example.com"

// HelmOperand is a resource of the real Helm operator, whose release has the objects of a manifest.
func HelmOperand(name, manifest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s/v1, kind: App, metadata: {name: %q}, spec: {manifest: %q}}\n",
		operandGroup, name, manifest)
}

func (r *Controllers) startHelmOperator(ctx context.Context) error {
	dir, err := helmOperatorTool.binaries(ctx)
	if err != nil {
		return err
	}
	if _, err := r.cluster.Apply(ctx, "", crd(operandGroup, "App", "apps", crdVersion("v1", true))); err != nil {
		return err
	}
	charts := r.cluster.path("charts")
	watches := r.cluster.path("watches.yaml")
	watch := fmt.Sprintf("- {group: %s, version: v1, kind: App, chart: %q}\n", operandGroup, filepath.Join(charts, "app"))
	if err := errors.Join(os.CopyFS(charts, valuesChart), os.WriteFile(watches, []byte(watch), 0o600)); err != nil {
		return err
	}
	return r.start(ctx, program{
		name: "helm-operator", path: filepath.Join(dir, "helm-operator"), ready: "Starting workers",
		args: []string{
			"run", "--watches-file=" + watches, "--max-concurrent-reconciles=20",
			"--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0",
		},
	})
}
