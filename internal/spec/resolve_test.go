package spec

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

func resolveText(text string) (*storev1.Request, error) {
	spec := &v1.Spec{}
	data, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = protojson.Unmarshal(data, spec)
	}
	if err != nil {
		return nil, err
	}
	return resolveSpec(spec)
}

func resolveSpec(spec *v1.Spec) (*storev1.Request, error) {
	verbs := []string{"get", "list", "delete"}
	return Resolve(spec, func() (*snapshot.Catalog, error) {
		return snapshot.NewCatalog([]*snapshot.Type{
			{
				GroupKind: snapshot.ConfigMap, APIVersion: "v1", Resource: "configmaps",
				Namespaced: true, Builtin: true, Verbs: verbs, Aliases: []string{"cm"},
			},
			{GroupKind: snapshot.Namespace, APIVersion: "v1", Resource: "namespaces", Builtin: true, Verbs: verbs},
			{
				Group: "apps", Kind: "Deployment",
				APIVersion: "apps/v1", Resource: "deployments",
				Namespaced: true, Builtin: true, Verbs: verbs, Categories: []string{"all"},
			},
		}, nil), nil
	})
}

const oneTarget = "namespace: shop\ntargets: [{object: {kind: cm, name: a}}]\n"

var badSpecs = map[string]string{
	"targets: [{object: {kind: cm, name: a}}]":           "needs a namespace",
	"targets: [{selector: {kinds: [all], labels: a=b}}]": "needs a namespace",
	"namespace: Shop": "not a valid namespace",
	"targets: [{object: {kind: namespace, name: 'pr-1,'}}]":                                  "no Namespace can be named",
	"targets: [{manifest: '{apiVersion: v1, kind: Namespace, metadata: {name: pr\u200b}}'}]": `can be named "pr\u200b"`,
	"targets: [{}]":                                                                        "targets[0]: it is empty",
	"targets: [{manifest: '# nothing'}]":                                                   "hold no objects",
	"targets: [{object: {kind: namespace, name: 'pr-*'}}]":                                 "no wildcards",
	"targets: [{object: {kind: namespace, name: 'a '}}]":                                   "no spaces",
	"targets: [{object: {kind: namespace, name: ..}}]":                                     "may not be",
	"targets: [{object: {kind: widget, name: a}}]":                                         "serves no type",
	"targets: [{selector: {kinds: [namespaces], labels: ' '}}]":                            "would match everything",
	"targets: [{selector: {kinds: [namespaces], labels: 'a in'}}]":                         "labels:",
	"targets: [{manifest: '{apiVersion: v1, kind: Configmap, metadata: {name: a}}'}]":      "there is no kind",
	"targets: [{manifest: '{apiVersion: app/v1, kind: Deployment, metadata: {name: a}}'}]": "there is no kind",
	oneTarget + "timeout: '5'":                                                             "not a positive duration",
	oneTarget + "resourceTimeout: 0s":                                                      "not a positive duration",
	oneTarget + "allow: [KEPT_INSIDE]":                                                     "cannot be allowed",
	oneTarget + "rules: [{match: {kind: cm}}]":                                             "it does nothing",
	oneTarget + "rules: [{match: {kind: cn}, keep: true}]":                                 "serves no type",
	oneTarget + "rules: [{match: {name: 'db-*'}, keep: true}]":                             "no wildcards",
	oneTarget + "rules: [{match: {apiVersion: v1}, keep: true}]":                           "needs a kind",
	oneTarget + "rules: [{gracePeriod: 1.5s}]":                                             "whole number of seconds",
	oneTarget + "rules: [{removeFinalizers: ['*']}]":                                       "there is no wildcard",
	oneTarget + "rules: [{removeFinalizers: [orphan]}]":                                    "chose to keep",
}

func TestBadSpecsSayWhatIsWrong(t *testing.T) {
	for text, want := range badSpecs {
		_, err := resolveText(text)
		require.ErrorContains(t, err, want, text)
	}
	_, err := resolveText(oneTarget + "rules: [{keep: true, match: {labels: '" + strings.Repeat("a,", 40_000) + "a'}}]")
	require.ErrorContains(t, err, "longer than 64 KiB")
}

func TestRulesCombine(t *testing.T) {
	request, err := resolveText(oneTarget + `rules:
- {match: {name: a}, timeout: 1m, keep: true}
- {match: {kind: cm}, timeout: 2m, keep: false}
- {match: {labels: tier=db}, removeFinalizers: [example.com/a]}`)
	require.NoError(t, err)
	rules, err := CompileRules(request.GetSpec())
	require.NoError(t, err)

	named := rules.For(snapshot.Ref{Kind: snapshot.ConfigMap, Namespace: "shop", Name: "a"}, nil)
	require.NotNil(t, named.Keep, "keep: false overrides markers, never a rule")
	require.Equal(t, 2*time.Minute, named.Timeout(30))
	require.Empty(t, named.RemoveFinalizers)

	labelled := rules.For(snapshot.Ref{Kind: snapshot.Namespace, Name: "b"}, map[string]string{"tier": "db"})
	require.Nil(t, labelled.Keep)
	require.Equal(t, 5*time.Minute+30*time.Second, labelled.Timeout(30))
	require.Equal(t, []string{"example.com/a"}, labelled.RemoveFinalizers)
}

// A spec that is accepted is stored, so it must be one that a job can run.
func FuzzSpec(f *testing.F) {
	f.Add("cm", "a", "shop", "app=web", "30s", "example.com/hold")
	f.Add("deployments.v1.apps", "a.b", "", "a in (b,c),!d", "1h", "")
	f.Fuzz(func(t *testing.T, kind, name, namespace, labels, duration, finalizer string) {
		match := &v1.Match{Kind: kind, Name: name, Namespace: namespace, Labels: labels}
		request, err := resolveSpec(&v1.Spec{
			Namespace: namespace, Timeout: duration,
			Targets: []*v1.Target{
				{Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: kind, Name: name}}},
				{Target: &v1.Target_Selector{Selector: &v1.Selector{Kinds: []string{kind}, Labels: labels}}},
			},
			Rules: []*v1.Rule{
				{Match: &v1.Match{Kind: kind, Name: name}, Keep: new(true)},
				{Match: match, GracePeriod: duration, RemoveFinalizers: []string{finalizer}, After: []*v1.Match{match}},
			},
		})
		if err != nil {
			return
		}
		rules, err := CompileRules(request.GetSpec())
		require.NoError(t, err)
		require.Positive(t, JobTimeout(request.GetSpec()))
		named := snapshot.RefOf(request.GetEntries()[0].GetObject())
		require.NotNil(t, rules.For(named, nil).Keep, "the words that name an object must also keep it")
	})
}
