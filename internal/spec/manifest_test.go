package spec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubectlyaml "sigs.k8s.io/yaml"
)

const (
	cleanSettings = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: settings\n" +
		"  annotations:\n    teardown.dev/keep: \"true\"\n"
	cleanWeb      = "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: web\n  namespace: shop\n"
	cleanManifest = cleanSettings + "---\n" + cleanWeb

	jsonSettings = `{"apiVersion":"v1","kind":"ConfigMap",` +
		`"metadata":{"name":"settings","annotations":{"teardown.dev/keep":"true"}}}`
	jsonWeb  = `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web","namespace":"shop"}}`
	flowWeb  = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}}\n"
	yamlList = "apiVersion: v1\nkind: List\nitems:\n"
	// manifestSecret must not reach an error.
	manifestSecret = "hunter2hunter2"
)

func indented(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
}

func listItem(text string) string { return "-" + indented(text)[1:] }

func identities(documents []Document) (all []string) {
	for _, d := range documents {
		all = append(all, fmt.Sprintf("%s %s %s/%s keep=%s",
			d.APIVersion, d.Kind, d.Metadata.Namespace, d.Metadata.Name, d.Metadata.Annotations["teardown.dev/keep"]))
	}
	return all
}

var untidyManifests = map[string]string{
	"clean":               cleanManifest,
	"CRLF":                strings.ReplaceAll(cleanManifest, "\n", "\r\n"),
	"lone CR":             strings.ReplaceAll(cleanManifest, "\n", "\r"),
	"byte-order mark":     "\ufeff" + cleanManifest,
	"marked files joined": "\ufeff" + cleanSettings + "\ufeff---\n" + cleanWeb,
	"no final newline":    strings.TrimSpace(cleanManifest),
	"empty documents": "---\n---\n\n" + cleanSettings + "---\n\n---\nnull\n---\n" +
		"{apiVersion: v1, kind: List, items: []}\n---\n" + cleanWeb + "---\n",
	"comment-only": "# head\n---\n" + cleanSettings + "--- # next\n# nothing\n---\n" + cleanWeb,
	"end markers":  cleanSettings + "...\n---\n" + cleanWeb + "...\n",
	"indented":     indented(cleanSettings) + "---  \n" + indented(cleanWeb),
	"flow":         cleanSettings + "---\n" + flowWeb,
	"nested lists": yamlList + listItem(yamlList+listItem(cleanSettings)) +
		listItem(yamlList) + listItem(cleanWeb),
	"a typed list": cleanSettings + "---\napiVersion: apps/v1\nkind: DeploymentList\n" +
		"items:\n- metadata: {name: web, namespace: shop}\n",
	"JSON lines":            jsonSettings + "\n" + jsonWeb + "\n",
	"JSON run together":     jsonSettings + jsonWeb,
	"JSON with tabs":        strings.ReplaceAll(jsonSettings+jsonWeb, ",", ",\n\t"),
	"JSON after a comment":  "---\n# from {jq}\n" + jsonSettings + "\n" + jsonWeb,
	"JSON before a comment": jsonSettings + " # kept\n---\n" + jsonWeb,
	"JSON in a list":        `{"apiVersion":"v1","items":[` + jsonSettings + "," + jsonWeb + `],"kind":"List"}`,
	"helm template": "---\n# Source: web/templates/empty.yaml\n\n" +
		"---\n# Source: web/templates/settings.yaml\n" + cleanSettings +
		"data:\n  nested.yaml: |\n    ---\n    kind: Secret\n    metadata: {name: other}\n" +
		"---\n# Source: web/templates/web.yaml\n" + cleanWeb + "  labels:\n    app: a\n    app: b\n",
	"kustomize build": "apiVersion: v1\ndata:\n  a: b\n" + strings.TrimPrefix(cleanManifest, "apiVersion: v1\n"),
	"kubectl get": "apiVersion: v1\nitems:\n" +
		listItem(cleanSettings+"  creationTimestamp: \"2026-01-02T03:04:05Z\"\n  uid: 0c7e\n") +
		listItem(cleanWeb+"  resourceVersion: \"7\"\nstatus:\n  replicas: 1\n") +
		"kind: List\nmetadata:\n  resourceVersion: \"\"\n",
	"an unquoted marker":        strings.Replace(cleanManifest, `"true"`, "true", 1),
	"a marker that says yes":    strings.Replace(cleanManifest, `"true"`, "yes", 1),
	"two blocks of annotations": cleanSettings + "  annotations: {a: b}\n  annotations:\n---\n" + cleanWeb,
	"anchors and merges": cleanSettings + "---\nx: &base {name: other, namespace: shop}\n" +
		"apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  <<: *base\n  name: web\n",
}

func TestUntidyManifestsReadAsCleanOnes(t *testing.T) {
	for name, text := range untidyManifests {
		documents, err := ParseManifest(text)
		require.NoError(t, err, name)
		want := []string{"v1 ConfigMap /settings keep=true", "apps/v1 Deployment shop/web keep="}
		require.Equal(t, want, identities(documents), name)
	}
}

func TestANameIsReadAsItWasWritten(t *testing.T) {
	for _, name := range []string{"123", "1.10", "007", "no", "2026-01-02", "1e3"} {
		documents, err := ParseManifest(strings.Replace(cleanWeb, "web", name, 1))
		require.NoError(t, err)
		require.Equal(t, name, documents[0].Metadata.Name)
	}
}

// Most of these would otherwise lose an object, and the job would succeed without it.
var badManifests = []struct{ text, want string }{
	{cleanSettings + cleanWeb, "document 1: two objects run together"},
	{indented(cleanSettings + cleanWeb), "two objects run together"},
	{yamlList + listItem(cleanSettings) + indented(cleanWeb), "two objects run together"},
	{flowWeb + flowWeb, "a --- is missing"},
	{cleanSettings + "...\n" + cleanWeb, "a --- is missing"},
	{indented(cleanSettings) + cleanWeb, "the indentation is uneven"},
	{jsonSettings + "\n" + flowWeb + flowWeb, "document 2 is not valid JSON"},
	{jsonSettings + jsonWeb[:40], "document 2 is not valid JSON"},
	{cleanSettings + "--- " + flowWeb, "only a comment may follow ---"},
	{"apiVersion: v1\nkind: List\nItems: []\n", "the List has no items"},
	{yamlList + "  a: b\n", "items is not a list"},
	{yamlList + "- " + manifestSecret, "document 1, item 1 is not a Kubernetes object"},
	{"[" + jsonWeb + "]", "not a Kubernetes object"},
	{manifestSecret, "not a Kubernetes object"},
	{cleanSettings + "---\nkind: Pod\n", "document 2 has no apiVersion or no kind"},
	{"apiVersion: v1\nkind: Pod\nmetadata: {generateName: a-}\n", "has no metadata.name"},
	{"apiVersion: v1\nkind: Pod\nmetadata: {name: {{ .Name }}}\n", "metadata.name has the wrong type"},
	{cleanWeb + "  labels: [" + manifestSecret + "]\n", "must be mappings"},
	{cleanManifest + "data:\n\tpassword: " + manifestSecret, "document 2: line 14: found character"},
	{cleanWeb + "password: *" + manifestSecret, "an alias has no anchor"},
	{cleanWeb + "password: \"" + manifestSecret, "unexpected end of stream"},
	{strings.Replace(cleanWeb, ": ", ":\u00a0", 1), "non-breaking spaces"},
	{"```yaml\n" + cleanWeb + "```\n", "Markdown fence"},
	{cleanWeb + "loop: &a [*a]", "inside its own anchor"},
	{strings.Repeat("{apiVersion: v1, kind: List, items: [", 17) + strings.Repeat("]}", 17), "nested more than 16 deep"},
}

func TestBadManifestsSayWhereAndEchoNothing(t *testing.T) {
	for _, c := range badManifests {
		_, err := ParseManifest(c.text)
		require.ErrorContains(t, err, c.want, c.text)
		require.NotContains(t, err.Error(), manifestSecret[:6])
	}
}

// Whatever both can read, this parser and kubectl's must take for the same object.
func FuzzManifest(f *testing.F) {
	for _, text := range untidyManifests {
		f.Add(text)
	}
	for _, c := range badManifests {
		f.Add(c.text)
	}
	f.Add("a: &a {name: a}\nb: &b {name: b, namespace: b}\n" +
		"apiVersion: v1\nkind: Pod\nmetadata: {namespace: c, <<: [*a, *b]}\n")
	f.Fuzz(func(t *testing.T, text string) {
		documents, err := ParseManifest(text)
		if err != nil {
			return
		}
		for _, d := range documents {
			require.NotContains(t, []string{d.APIVersion, d.Kind, d.Metadata.Name}, "")
		}
		// Compare only a single object that kubectl's parser can read.
		if strings.Contains(text, "---") || strings.Contains(text, "\ufeff") {
			return
		}
		var theirs unstructured.Unstructured
		if kubectlyaml.Unmarshal([]byte(text), &theirs) != nil || theirs.GetName() == "" {
			return
		}
		if strings.HasSuffix(theirs.GetKind(), "List") || strings.Count(text, "metadata") > 1 {
			return
		}
		require.NotEmpty(t, documents)
		require.Equal(t, theirs.GetKind()+"/"+theirs.GetName(), documents[0].Kind+"/"+documents[0].Metadata.Name)
		if theirs.GetNamespace() != "" {
			require.Equal(t, theirs.GetNamespace(), documents[0].Metadata.Namespace)
		}
	})
}
