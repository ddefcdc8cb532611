package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"teardown.dev/teardown/test/testcluster"
)

// recipePages are the pages whose shell blocks a pipeline's author copies.
var recipePages = []string{"README.md", "docs/api.md", "docs/cli.md", "docs/pipelines.md"}

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")
	// startsAJob matches a block that deletes something with nobody there to confirm it.
	startsAJob = regexp.MustCompile(`/v1/jobs["?]|CreateJob|teardown run .*--yes|delete-preview\.sh|examples/resume`)
	// apiFunction is defined by one block of a page, and used by those that follow.
	apiFunction = regexp.MustCompile(`(?m)^api\(\) .*\n`)
)

// recipe is a shell block of the documentation.
type recipe struct{ name, script string }

func documentedRecipes(t *testing.T) []recipe {
	var recipes []recipe
	for _, page := range recipePages {
		text := string(must(os.ReadFile(filepath.Join("..", page)))(t))
		before := len(recipes)
		for _, match := range shellBlock.FindAllStringSubmatchIndex(text, -1) {
			script := text[match[2]:match[3]]
			if startsAJob.MatchString(script) {
				line := strings.Count(text[:match[0]], "\n") + 1
				name := fmt.Sprintf("%s:%d", filepath.Base(page), line)
				recipes = append(recipes, recipe{name, apiFunction.FindString(text[:match[0]]) + script})
			}
		}
		require.Greater(t, len(recipes), before, "no recipe was found in %s", page)
	}
	return recipes
}

// startRecipe starts a recipe, with only its names and addresses changed. The shell has
// neither -e nor pipefail, since the reader's may not.
func (p *pipeline) startRecipe(script, token string) *process {
	script = strings.NewReplacer(
		"pr-1234", p.preview,
		`"shop"`, strconv.Quote(p.preview),
		"localhost:8080", p.server.HTTP,
		"localhost:9090", p.server.GRPC,
		"teardown.example.com:9090", p.server.GRPC,
		"ca.crt", p.ca(),
		"deploy/pipelines", must(filepath.Abs("pipelines"))(p.t),
		"go run ./examples/resume", "resume",
	).Replace(script)
	// The recipes use kubectl only to get a token and to forward a port.
	const setUp = `kubectl() { case "$*" in *"create token"*) echo "$TOKEN" ;; esac; }
printf '%s' "$MANIFEST" > app.yaml
`
	return start(p.t, []string{
		"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH"),
		"MANIFEST=" + p.namespaceManifest() + testcluster.Services(1),
		"SERVER=https://" + p.server.HTTP,
		"TOKEN=" + token,
		"TEARDOWN_TOKEN=" + token,
		"KUBECONFIG=" + must(cluster.WriteKubeconfig(cluster.ConfigFor(token)))(p.t),
		"CURL_CA_BUNDLE=" + p.ca(),
		"SSL_CERT_FILE=" + p.ca(),
		// A pipeline that is run again keeps its ID, so a recipe must not make a key of that.
		"CI_RUN=1",
	}, "sh", "-c", setUp+script)
}

// newPipelineFor starts the teardownd that a recipe expects.
func newPipelineFor(t *testing.T, script string) *pipeline {
	skipWithout(t, "curl", "jq")
	if strings.Contains(script, "grpcurl") {
		skipWithout(t, "grpcurl")
	}
	if !strings.Contains(script, "Teardown-Cluster") {
		return newPipeline(t)
	}
	t.Parallel()
	kubeconfig := must(clientcmd.LoadFromFile(cluster.Kubeconfig))(t)
	kubeconfig.Contexts["east"] = kubeconfig.Contexts[kubeconfig.CurrentContext]
	kubeconfig.Contexts["west"] = kubeconfig.Contexts[kubeconfig.CurrentContext]
	r := newRelease(t)
	r.createSecret("fleet", "kubeconfig", string(must(clientcmd.Write(*kubeconfig))(t)))
	r.install("clusters.existingSecret=fleet", "clusters.contexts={east,west}")
	return pipelineOf(r)
}

// requireSuccessMeansGone runs a recipe three times for one pull request: when it is
// closed, when it is reopened and closed again, and when its preview is marked to be kept.
func (p *pipeline) requireSuccessMeansGone(run func() *process) {
	t := p.t
	run().wait(0)
	p.requireGone()

	t.Log("The pull request is reopened, and closed again.")
	p.deploy()
	run().wait(0)
	p.requireGone()

	t.Log("The preview is marked to be kept.")
	p.deploy()
	const keep = "metadata: {annotations: {teardown.dev/keep: 'true'}}"
	require.NoError(t, cluster.Patch(t.Context(), namespaceRef(p.preview), keep))
	require.Contains(t, run().wait(1), "kept")
	p.requireUntouched(namespaceRef(p.preview))
}

func (p *pipeline) requireUntouched(refs ...testcluster.Ref) {
	for _, ref := range refs {
		require.Nil(p.t, must(cluster.Get(p.t.Context(), ref))(p.t).GetDeletionTimestamp(), ref)
	}
}

func TestADocumentedRecipeSucceedsOnlyIfThePreviewIsGone(t *testing.T) {
	t.Parallel()
	for _, recipe := range documentedRecipes(t) {
		t.Run(recipe.name, func(t *testing.T) {
			p := newPipelineFor(t, recipe.script)
			p.requireSuccessMeansGone(func() *process { return p.startRecipe(recipe.script, p.accountToken()) })
		})
	}
}

// jq 1.6 exits with 0 on empty input, even with -e, so a recipe can take silence for success.
func TestADocumentedRecipeFailsIfItsCallsDo(t *testing.T) {
	t.Parallel()
	for _, recipe := range documentedRecipes(t) {
		t.Run(recipe.name, func(t *testing.T) {
			p := newPipelineFor(t, recipe.script)
			p.startRecipe(recipe.script, "expired").waitForFailure()
			p.requireUntouched(p.objects...)

			// Only the recipes that check an answer with jq can make that mistake.
			if strings.Contains(recipe.script, "| jq") {
				require.NoError(t, p.server.Stop())
				p.startRecipe(recipe.script, p.accountToken()).waitForFailure()
			}
		})
	}
}
