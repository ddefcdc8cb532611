package testcluster

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing/fstest"
	"time"
)

const sourceGroup = "source.toolkit.fluxcd.io"

// StartFlux runs kustomize-controller and helm-controller, with more flags.
// Publish and PublishChart stand in for source-controller.
func (r *Controllers) StartFlux(ctx context.Context, flags ...string) error {
	dir, err := fluxTool.binaries(ctx)
	if err != nil {
		return err
	}
	crds, err := fluxCRDs(dir)
	if err != nil {
		return err
	}
	manifest := crds + "\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: flux-system}}"
	if _, err := r.cluster.Apply(ctx, "", manifest); err != nil {
		return err
	}
	if err := r.serveArtifacts(); err != nil {
		return err
	}
	args := append([]string{
		"--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0", "--enable-leader-election",
		"--concurrent=50", "--requeue-dependency=1s",
	}, flags...)
	for _, name := range []string{"kustomize-controller", "helm-controller"} {
		if _, err := r.cluster.Apply(ctx, "flux-system", fluxDeployment(name, args)); err != nil {
			return err
		}
		err := r.start(ctx, program{
			name: name, path: filepath.Join(dir, name), args: args, ready: "Starting workers",
			environment: []string{"RUNTIME_NAMESPACE=flux-system"},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fluxDeployment shows a controller's flags where an installed Flux has them. No kubelet runs it.
func fluxDeployment(name string, args []string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: 0
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: manager, image: example.invalid/flux, args: ["%[2]s"]}]}
`, name, strings.Join(args, `", "`))
}

func fluxCRDs(dir string) (string, error) {
	var all strings.Builder
	files, err := filepath.Glob(filepath.Join(dir, "crds", "*.yaml"))
	for _, file := range files {
		text, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr)
		all.WriteString("\n---\n" + string(text))
	}
	for kind, plural := range map[string]string{
		"GitRepository": "gitrepositories", "OCIRepository": "ocirepositories", "Bucket": "buckets",
		"HelmChart": "helmcharts", "ExternalArtifact": "externalartifacts",
	} {
		all.WriteString(crd(sourceGroup, kind, plural, crdVersion("v1", true)))
	}
	return all.String(), err
}

func (r *Controllers) serveArtifacts() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	r.artifacts = "http://" + listener.Addr().String()
	r.cluster.serve(listener, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		stored, _ := r.files.Load(request.URL.Path)
		data, _ := stored.([]byte)
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(data))
	})})
	return nil
}

// Publish makes a manifest the latest revision of a GitRepository, which it creates if need be.
func (r *Controllers) Publish(ctx context.Context, namespace, name, manifest string) error {
	source := fmt.Sprintf(`apiVersion: %s/v1
kind: GitRepository
metadata: {name: %q}
spec: {interval: 10m, url: "http://127.0.0.1/unused"}
`, sourceGroup, name)
	refs, err := r.cluster.Apply(ctx, namespace, source)
	if err != nil {
		return err
	}
	revision := fmt.Sprintf("main@sha256:%x", sha256.Sum256([]byte(manifest)))
	return r.publish(ctx, refs[0], revision, fstest.MapFS{"all.yaml": {Data: []byte(manifest), Mode: 0o600}})
}

// PublishChart waits for a HelmRelease's HelmChart, and gives it a chart that renders the value "manifest".
func (r *Controllers) PublishChart(ctx context.Context, release Ref) (Ref, error) {
	chart := Ref{
		APIVersion: sourceGroup + "/v1",
		Kind:       "HelmChart",
		Namespace:  release.Namespace,
		Name:       release.Namespace + "-" + release.Name,
	}
	err := Await(ctx, chart.String(), func(ctx context.Context) (bool, error) { return r.cluster.Exists(ctx, chart) })
	if err != nil {
		return chart, err
	}
	return chart, r.publish(ctx, chart, "1.0.0", valuesChart)
}

func (r *Controllers) publish(ctx context.Context, source Ref, revision string, files fstest.MapFS) error {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	packed := tar.NewWriter(zipped)
	if err := errors.Join(packed.AddFS(files), packed.Close(), zipped.Close()); err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(archive.Bytes()))
	path := "/" + digest + ".tgz"
	r.files.Store(path, archive.Bytes())
	live, err := r.cluster.Get(ctx, source)
	if err != nil {
		return err
	}
	return r.cluster.Patch(ctx, source, fmt.Sprintf(`status:
  observedGeneration: %[1]d
  conditions:
  - {type: Ready, status: "True", reason: Succeeded, message: served,
    observedGeneration: %[1]d, lastTransitionTime: %[2]q}
  artifact: {url: %[3]q, path: %[4]q, revision: %[5]q, digest: "sha256:%[6]s", lastUpdateTime: %[2]q}
`, live.GetGeneration(), time.Now().UTC().Format(time.RFC3339), r.artifacts+path, path, revision, digest), "status")
}
