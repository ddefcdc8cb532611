package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/testing/protocmp"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// enterSampleFolder moves the test into a folder of sample files.
func enterSampleFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("é: 1\r\n")
	require.NoError(t, err)
	for name, text := range map[string]string{
		"app/a.yaml":                 "a",
		"app/b.json":                 "b",
		"app/notes.txt":              "no",
		"app/deep/c.yml":             "c",
		"empty/notes.txt":            "no",
		"bom.yaml":                   "\ufeffa",
		"utf16.yaml":                 utf16,
		"cut16.yaml":                 utf16[:len(utf16)-1],
		"latin1.yaml":                "a\nb: \xe9",
		"bare16.yaml":                "a\x00:\x00",
		"overlay/kustomization.yaml": "namePrefix: pr-\nresources: [cm.yaml]",
		"overlay/cm.yaml":            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
		"spec.yaml": "---\n{namespace: shop, timeout: 1m, noHooks: true, " +
			"targets: [{kappApp: {name: a}}], rules: [{orphan: true}]}\n---\n",
		"typo.yaml":  "rules: [{kep: true}]",
		"twice.yaml": "timeout: 1m\ntimeout: 2m",
		"twice.json": `{"timeout": "1m", "timeout": "2m"}`,
		"two.yaml":   "timeout: 1m\n---\ntimeout: 2m",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func build(t *testing.T, line string) (*v1.Spec, error) {
	var flags specFlags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.register(set)
	require.NoError(t, set.Parse(strings.Fields(line)))
	return flags.build(set.Args(), &inputs{stdin: strings.NewReader("piped")})
}

func TestFlagsBecomeASpec(t *testing.T) {
	enterSampleFolder(t)
	const one = `targets: [{source: cm/a, object: {kind: cm, name: a}}], `
	for line, want := range map[string]string{
		"widgets.example.com/a clusterrole/system:a.b": `targets: [
			{source: widgets.example.com/a, object: {kind: widgets.example.com, name: a}},
			{source: "clusterrole/system:a.b", object: {kind: clusterrole, name: "system:a.b"}}]`,
		"po,svc a b": `targets: [
			{source: po/a, object: {kind: po, name: a}}, {source: po/b, object: {kind: po, name: b}},
			{source: svc/a, object: {kind: svc, name: a}}, {source: svc/b, object: {kind: svc, name: b}}]`,
		"po,svc -l a=b -l c -A": `targets: [
			{source: "po,svc", selector: {kinds: [po, svc], labels: "a=b,c", allNamespaces: true}}]`,
		"po --all":                      `targets: [{source: po, selector: {kinds: [po], all: true}}]`,
		"--helm-release a --kapp-app b": `targets: [{helmRelease: {name: a}}, {kappApp: {name: b}}]`,
		"-f app":                        `targets: [{source: app/a.yaml, manifest: a}, {source: app/b.json, manifest: b}]`,
		"-Rf app": `targets: [
			{source: app/a.yaml, manifest: a}, {source: app/b.json, manifest: b},
			{source: app/deep/c.yml, manifest: c}]`,
		"-f app/*.yaml -f -": `targets: [
			{source: app/a.yaml, manifest: a}, {source: standard input, manifest: piped}]`,
		"-f bom.yaml,utf16.yaml": `targets: [
			{source: bom.yaml, manifest: a}, {source: utf16.yaml, manifest: "é: 1\r\n"}]`,
		"-k overlay": `targets: [
			{source: kustomization overlay, manifest: "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: pr-a\n"}]`,
		"cm/a --keep pvc,secret/tls --ignore-keep cm/a": one + `rules: [
			{match: {kind: pvc}, keep: true}, {match: {kind: secret, name: tls}, keep: true},
			{match: {kind: cm, name: a}, keep: false}]`,
		"cm/a --remove-finalizer x/y --cascade=orphan --now": one +
			`rules: [{removeFinalizers: [x/y], orphan: true, gracePeriod: 1s}]`,
		"cm/a --grace-period=0":  one + `rules: [{gracePeriod: 1s}]`,
		"cm/a --grace-period=0s": one + `rules: [{gracePeriod: 0s}]`,
		"cm/a --grace-period=-1 --cascade background --force=false": one,
		"cm/a --prune=false --allow in-use,PROTECTED":               one + `prune: false, allow: [IN_USE, PROTECTED]`,
		"cm/a --prune --no-hooks --keep-history --ignore-not-found --include-instances": one +
			`prune: true, noHooks: true, keepHistory: true, ignoreNotFound: true, includeInstances: true`,
		"cm/a --max-objects 5 --plan-digest d --timeout 1h --resource-timeout 90s": one +
			`maxObjects: 5, planDigest: d, timeout: 1h, resourceTimeout: 90s`,
		"--spec spec.yaml cm/a --timeout 2m --keep pvc": `namespace: shop, timeout: 2m, noHooks: true,
			targets: [{kappApp: {name: a}}, {source: cm/a, object: {kind: cm, name: a}}],
			rules: [{orphan: true}, {match: {kind: pvc}, keep: true}]`,
	} {
		t.Run(line, func(t *testing.T) {
			expected, err := parseSpec("want", "{"+strings.ReplaceAll(want, "\t", " ")+"}")
			require.NoError(t, err)
			spec, err := build(t, line)
			require.NoError(t, err)
			assert.Empty(t, cmp.Diff(expected, spec, protocmp.Transform()))
		})
	}
}

func TestBadFlagsSayWhatToDo(t *testing.T) {
	enterSampleFolder(t)
	for line, want := range map[string]string{
		"":                             "nothing to delete",
		"pods":                         "-l SELECTOR or --all",
		"app.yaml":                     "-f app.yaml",
		"ks a --prune false":           "--prune=false",
		"cm/":                          "not TYPE/NAME",
		"shop/cm/a":                    "a namespace goes in -n",
		"cm/a b":                       `"b" has no type`,
		"po, a":                        "empty type",
		"po a -l x":                    "take no names",
		"po --selector=":               "selector (-l) is empty",
		"po -l x --all":                "not both",
		"-f app -l x":                  "do not filter manifests",
		"po a -A":                      "-A needs -l or --all",
		"cm/a --force":                 "--remove-finalizer",
		"po --field-selector a=b":      "kubectl get",
		"--raw /api":                   "TYPE/NAME",
		"cm/a --cascade=foreground":    "always deletes dependents",
		"cm/a --timeout 5":             "--timeout",
		"cm/a --resource-timeout=-1s":  "--resource-timeout",
		"cm/a --grace-period soon":     "--grace-period",
		"cm/a --allow everything":      "SHARED_NAMESPACE",
		"cm/a --max-objects 0":         "at least 1",
		"cm/a --keep=":                 "--keep",
		"cm/a --keep pvc/":             "--keep",
		"cm/a --plan-digest=":          "--plan-digest is empty",
		"-f https://example.com/a.yml": "takes no URL",
		"-k https://example.com/a":     "not a folder",
		"-f missing.yaml":              "missing.yaml",
		"-f empty":                     "holds no .yaml",
		"-f - -f -":                    "only once",
		"-f latin1.yaml":               "latin1.yaml, line 2: not valid text",
		"-f cut16.yaml":                "not valid text",
		"-f bare16.yaml":               "not valid text",
		"--spec typo.yaml":             `typo.yaml: unknown field "kep"`,
		"--spec twice.yaml":            `"timeout" already set`,
		"--spec twice.json":            `duplicate field "timeout"`,
		"--spec two.yaml":              "one document",
	} {
		t.Run(line, func(t *testing.T) {
			_, err := build(t, line)
			require.ErrorContains(t, err, want)
			assert.Equal(t, exitBadInput, statusOf(err))
		})
	}
}

func TestSuggestionsStayOnTheSameCluster(t *testing.T) {
	for _, c := range []struct{ flags, command, want string }{
		{"", "teardown why cm/a -n shop", "teardown why cm/a -n shop"},
		{"--context=a;b", "teardown run cm/a", "teardown run cm/a --context='a;b'"},
		{"--context=a", "kubectl get cm", "kubectl --context=a get cm"},
		{"--context=a", "teardown retry j", "teardown retry j"},
		{
			"--context=a",
			"teardown orphans -A | teardown run -f -",
			"teardown orphans -A --context=a | teardown run -f - --context=a",
		},
		{
			"--cluster=c --user=u --as=me --as-group=a --as-group=b",
			"kubectl get cm",
			"kubectl --cluster=c --user=u --as=me --as-group=a --as-group=b get cm",
		},
		{
			"--context=a",
			"kubectl get 'x; kubectl y' && kubectl get cm",
			"kubectl --context=a get 'x; kubectl y' && kubectl --context=a get cm",
		},
		{"--token=secret", "teardown retry j", "teardown retry j --token='<your token>'"},
		{
			"--server=h:1",
			"teardown cancel j; teardown retry j",
			"teardown cancel j --server=h:1; teardown retry j --server=h:1",
		},
		{"--server=h:1 --cluster=prod", "kubectl get cm", "kubectl --context='<your context for prod of h:1>' get cm"},
		{"--server=h:1 --token=secret --server-tls", "teardown retry j", "teardown retry j --server=h:1 --server-tls"},
	} {
		a := newApp()
		require.NoError(t, a.root().PersistentFlags().Parse(strings.Fields(c.flags)))
		assert.Equal(t, c.want, a.suggestion(c.command))
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	for _, command := range Commands().Commands() {
		assert.Contains(t, command.Example, "teardown "+command.Name())
	}
}
