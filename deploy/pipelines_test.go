package deploy

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"teardown.dev/teardown/test/testcluster"
)

// pipeline is a release, the examples' RBAC, and a preview to delete.
type pipeline struct {
	*release
	preview string
	// objects are the preview's Namespace, and what is in it.
	objects testcluster.Refs
}

func newPipeline(t *testing.T) *pipeline {
	t.Parallel()
	r := newRelease(t)
	r.install()
	return pipelineOf(r)
}

// pipelineOf starts a release that is installed, and deploys a preview.
func pipelineOf(r *release) *pipeline {
	p := &pipeline{release: r, preview: must(cluster.NewNamespace(r.t.Context(), "pr"))(r.t)}
	must(cluster.Apply(r.t.Context(), "", example(r.t, "rbac.yaml")))(r.t)
	p.run()
	p.deploy()
	return p
}

// deploy creates the preview, as a pipeline does each time that its pull request is opened.
func (p *pipeline) deploy() {
	t := p.t
	must(cluster.Apply(t.Context(), "", p.namespaceManifest()))(t)
	must(cluster.Apply(t.Context(), p.preview, example(t, "preview-binding.yaml")+testcluster.Services(1)))(t)
	require.NoError(t, cluster.AwaitRunning(t.Context(), p.preview, 3))
	p.objects = append(must(cluster.Inventory(t.Context(), p.preview))(t), namespaceRef(p.preview))
}

func (p *pipeline) namespaceManifest() string {
	return "---\n{apiVersion: v1, kind: Namespace, metadata: {name: " + p.preview + "}}\n"
}

func example(t *testing.T, name string) string {
	return string(must(os.ReadFile(filepath.Join("pipelines", name)))(t))
}

// awaitRights returns the token once the cluster lets it delete the preview.
func (p *pipeline) awaitRights(token string) string {
	reviews := must(kubernetes.NewForConfig(cluster.ConfigFor(token)))(p.t).AuthorizationV1().SelfSubjectAccessReviews()
	await(p.t, "the pipeline's rights", func(ctx context.Context) (bool, error) {
		attributes := &authorizationv1.ResourceAttributes{Verb: "delete", Resource: "namespaces", Namespace: p.preview}
		review := &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes},
		}
		answer, err := reviews.Create(ctx, review, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed, err
	})
	return token
}

func (p *pipeline) accountToken() string {
	return p.awaitRights(must(cluster.SignIn(p.t.Context(), "ci", "preview-cleaner"))(p.t).Token)
}

func (p *pipeline) requireGone() {
	require.Empty(p.t, must(cluster.Remaining(p.t.Context(), p.objects))(p.t))
}

// script starts the shell example.
func (p *pipeline) script(token, namespace string) *process {
	env := []string{"TEARDOWN_URL=https://" + p.server.HTTP, "TEARDOWN_TOKEN=" + token, "CURL_CA_BUNDLE=" + p.ca()}
	return start(p.t, env, must(filepath.Abs("pipelines/delete-preview.sh"))(p.t), namespace)
}

// variables are the four that both CI examples ask for.
func (p *pipeline) variables() []string {
	var archive bytes.Buffer
	program := must(os.ReadFile(filepath.Join(bin, "teardown")))(p.t)
	compressed := must(gzip.NewWriterLevel(&archive, gzip.NoCompression))(p.t)
	files := tar.NewWriter(compressed)
	require.NoError(p.t, files.WriteHeader(&tar.Header{Name: "teardown", Mode: 0o755, Size: int64(len(program))}))
	must(files.Write(program))(p.t)
	require.NoError(p.t, errors.Join(files.Close(), compressed.Close()))
	return []string{
		"TEARDOWN_SERVER=" + p.server.GRPC,
		"TEARDOWN_CA=" + string(must(os.ReadFile(p.ca()))(p.t)),
		"TEARDOWN_ARCHIVE=" + p.serve(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) }),
		fmt.Sprintf("TEARDOWN_SHA256=%x", sha256.Sum256(archive.Bytes())),
	}
}

func (p *pipeline) serve(handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	p.t.Cleanup(server.Close)
	return server.URL
}

func TestTheShellExample(t *testing.T) {
	skipWithout(t, "curl", "jq")
	p := newPipeline(t)
	token := p.accountToken()

	require.Contains(t, p.script(token, p.preview).wait(0), "SUCCEEDED")
	p.requireGone()
	// A pull request may be closed twice, or never have had a preview.
	p.script(token, p.preview).wait(0)

	require.Contains(t, p.script("expired", p.preview).wait(1), "401")
	require.Contains(t, p.script(token, "kube-system").wait(3), "PROTECTED")
}

func TestTheShellExampleOutlastsARestart(t *testing.T) {
	skipWithout(t, "curl", "jq")
	p := newPipeline(t)
	slow := must(cluster.Apply(t.Context(), p.preview, heldConfigMap))(t)[0]
	script := p.script(p.accountToken(), p.preview)
	script.awaitOutput("Job ")

	require.NoError(t, p.server.Stop())
	p.run()
	removeFinalizers(t, slow)

	script.wait(0)
	p.requireGone()
}

func TestThePipelineCanDeleteOnlyPreviews(t *testing.T) {
	skipWithout(t, "curl", "jq")
	p := newPipeline(t)
	production := must(cluster.NewNamespace(t.Context(), "production"))(t)
	objects := append(must(cluster.Apply(t.Context(), production, testcluster.ConfigMaps(1)))(t), namespaceRef(production))

	require.Contains(t, p.script(p.accountToken(), production).wait(3), "forbidden")

	p.requireUntouched(objects...)
	stranger := identity.token(t, "github", "teardown", map[string]any{"repository": "acme/shop", "repository_id": "1"})
	require.Contains(t, p.script(stranger, p.preview).wait(1), "401")
}

func TestTheGitHubExample(t *testing.T) {
	skipWithout(t, "bash", "curl", "jq", "tar", "sha256sum")
	p := newPipeline(t)
	var workflow struct {
		Jobs map[string]struct{ Steps []struct{ Run string } }
	}
	require.NoError(t, yaml.Unmarshal([]byte(example(t, "github-actions.yaml")), &workflow))
	var script string
	for _, step := range workflow.Jobs["delete-preview"].Steps {
		script += step.Run
	}
	claims := map[string]any{"repository": "acme/shop", "repository_id": projectID}
	token := p.awaitRights(identity.token(t, "github", "teardown", claims))
	tokens := p.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer runner" && r.FormValue("audience") == "teardown" {
			_, _ = fmt.Fprintf(w, `{"value": %q}`, token)
		}
	})
	summary := filepath.Join(t.TempDir(), "summary.md")
	variables := append(p.variables(), "PREVIEW="+p.preview, "GITHUB_STEP_SUMMARY="+summary,
		"ACTIONS_ID_TOKEN_REQUEST_URL="+tokens+"?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN=runner")

	p.requireSuccessMeansGone(func() *process {
		p.awaitRights(token)
		return start(t, variables, "bash", "-eo", "pipefail", "-c", script)
	})
	require.Contains(t, string(must(os.ReadFile(summary))(t)), "The command failed", "the summary is that of the last run")
}

func TestTheGitLabExample(t *testing.T) {
	skipWithout(t, "bash", "curl", "tar", "sha256sum")
	p := newPipeline(t)
	var jobs map[string]struct {
		Script    []string
		IDTokens  map[string]struct{ Aud string } `json:"id_tokens"`
		Artifacts struct{ Reports struct{ JUnit string } }
	}
	require.NoError(t, yaml.Unmarshal([]byte(example(t, "gitlab-ci.yaml")), &jobs))
	job := jobs["delete-preview"]
	claims := map[string]any{"project_path": "acme/shop", "project_id": projectID}
	token := p.awaitRights(identity.token(t, "gitlab", job.IDTokens["TEARDOWN_TOKEN"].Aud, claims))
	variables := append(p.variables(), "PREVIEW="+p.preview, "TEARDOWN_TOKEN="+token)

	var reports []string
	p.requireSuccessMeansGone(func() *process {
		p.awaitRights(token)
		runner := start(t, variables, "bash", "-eo", "pipefail", "-c", strings.Join(job.Script, "\n"))
		reports = append(reports, filepath.Join(runner.cmd.Dir, job.Artifacts.Reports.JUnit))
		return runner
	})
	for i, want := range []string{`failures="0"`, `failures="0"`, `failures="1"`} {
		require.Contains(t, string(must(os.ReadFile(reports[i]))(t)), want)
	}
}

func TestTheGoExampleResumesItsStream(t *testing.T) {
	p := newPipeline(t)
	slow := must(cluster.Apply(t.Context(), p.preview, heldConfigMap))(t)[0]
	env := []string{"TEARDOWN_TOKEN=" + p.accountToken()}
	program := start(t, env, filepath.Join(bin, "resume"), "-server", p.server.GRPC, "-ca", p.ca(), p.preview)
	program.awaitOutput("DELETING ConfigMap/slow")

	require.NoError(t, p.server.Stop())
	program.awaitOutput("resuming after event")
	p.run()
	removeFinalizers(t, slow)

	events := regexp.MustCompile(`(?m)^(\d+) (.*)`).FindAllStringSubmatch(program.wait(0), -1)
	p.requireGone()
	for i, event := range events {
		require.Equal(t, strconv.Itoa(i+1), event[1], "an event is missing or repeated")
	}
	require.Contains(t, events[len(events)-1][2], "SUCCEEDED")
}
