package snapshot

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"
)

func typeOf(group, kind, resource string, aliases ...string) *Type {
	return &Type{
		Group: group, Kind: kind, Resource: resource, Aliases: aliases,
		Namespaced: true, Builtin: !strings.Contains(group, "example"), Verbs: []string{"list", "delete"},
	}
}

func TestTypesAreFoundAsKubectlFindsThem(t *testing.T) {
	catalog := NewCatalog([]*Type{
		typeOf("", "Service", "services", "svc"),
		typeOf("apps", "Deployment", "deployments", "deploy"),
		typeOf("a.example.com", "Service", "services"),
		typeOf("a.example.com", "Widget", "widgets"),
		typeOf("b.example.com", "Widget", "widgets"),
	}, nil)
	for name, want := range map[string]string{
		"deploy":                       "deployments.apps",
		"Deployment":                   "deployments.apps",
		"DEPLOYMENTS.apps":             "deployments.apps",
		"deployment.v1.apps":           "deployments.apps",
		"service":                      "services",
		"services.a.example.com":       "services.a.example.com",
		"widget.v1beta1.b.example.com": "widgets.b.example.com",
	} {
		found, err := catalog.Find(name)
		require.NoError(t, err, name)
		require.Equal(t, want, found.Plural(), name)
	}
	for _, name := range []string{"", "deploymnet", "deployments.batch", "widgets.a"} {
		found, err := catalog.Find(name)
		require.NoError(t, err, name)
		require.Nil(t, found, name)
	}
	_, err := catalog.Find("widgets")
	require.ErrorContains(t, err, "widgets.a.example.com, widgets.b.example.com")
}

func TestAStaleGroupIsUnknownNotEmpty(t *testing.T) {
	s := NewSnapshot(NewCatalog(nil, []schema.GroupVersion{{Group: "a.example.com", Version: "v1"}}))
	_, err := s.Get(Ref{Kind: schema.GroupKind{Group: "a.example.com", Kind: "Widget"}, Name: "db"})
	require.ErrorContains(t, err, "APIService v1.a.example.com")
	o, err := s.Get(Ref{Kind: schema.GroupKind{Group: "b.example.com", Kind: "Widget"}, Name: "db"})
	require.NoError(t, err)
	require.Nil(t, o)
}

func TestQuotedNamesSurviveAShell(t *testing.T) {
	names := []string{"web", "system:controller", "a b", "it's", "$(date)", "`date`", "a;b", "*", "~", "line\nbreak", ""}
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = Quote(name)
	}
	out, err := exec.Command("sh", "-c", `printf '%s|' `+strings.Join(quoted, " ")).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(names, "|")+"|", string(out))
}

// However reads are merged, and whichever of the wider ones are forbidden,
// Get returns the cluster's own answer.
func TestASnapshotAnswersTruly(t *testing.T) {
	secrets := typeOf("", "Secret", "secrets")
	errForbidden := errors.New("forbidden")
	ref := rapid.Custom(func(t *rapid.T) Ref {
		namespace := fmt.Sprint("n", rapid.IntRange(0, 20).Draw(t, "namespace"))
		name := fmt.Sprint("s", rapid.IntRange(0, 8).Draw(t, "name"))
		return Ref{Secret, namespace, name}
	})
	rapid.Check(t, func(t *rapid.T) {
		existing := rapid.MapOf(ref, rapid.Just(true)).Draw(t, "existing")
		asked := rapid.SliceOfN(ref, 1, 200).Draw(t, "asked")
		mayList := rapid.Bool().Draw(t, "may list")
		mayListAll := rapid.Bool().Draw(t, "may list everywhere")
		made := map[Read]bool{}
		load := func(reads []Read) ([]Answer, error) {
			answers := make([]Answer, len(reads))
			for i, read := range reads {
				require.False(t, made[read], "%v is read twice", read)
				made[read] = true
				if read.Name == "" && (!mayList || read.Namespace == "" && !mayListAll) {
					answers[i].Err = errForbidden
					continue
				}
				for r := range existing {
					if (read.Namespace == "" || read.Namespace == r.Namespace) && (read.Name == "" || read.Name == r.Name) {
						answers[i].Objects = append(answers[i].Objects, &Object{Type: secrets, Namespace: r.Namespace, Name: r.Name})
					}
				}
			}
			return answers, nil
		}

		s := NewSnapshot(NewCatalog([]*Type{secrets}, nil))
		found, errs := make([]*Object, len(asked)), make([]error, len(asked))
		require.NoError(t, s.Fill(func() {
			for i, r := range asked {
				found[i], errs[i] = s.Get(r)
			}
		}, load))
		for i, r := range asked {
			require.NoError(t, errs[i])
			require.Equal(t, existing[r], found[i] != nil, r)
		}
	})
}
