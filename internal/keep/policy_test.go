package keep_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
)

// chain makes a policy for objects that each own the next, and returns the last. Each is described by
// words: marked, keep and ignore (rules), orphaned, terminating, and copy for a ReplicaSet.
func chain(descriptions ...string) (*keep.Policy, *snapshot.Object) {
	var objects []*snapshot.Object
	is := func(o *snapshot.Object, word string) bool {
		return slices.Contains(strings.Fields(descriptions[slices.Index(objects, o)]), word)
	}
	for i := range descriptions {
		o := &snapshot.Object{Type: &snapshot.Type{GroupKind: snapshot.ConfigMap}, Name: string(rune('a' + i))}
		objects = append(objects, o)
		if is(o, "marked") {
			o.Annotations = map[string]string{keep.Key: "true"}
		}
		if is(o, "copy") {
			o.Type = &snapshot.Type{GroupKind: snapshot.ReplicaSet}
		}
		if is(o, "terminating") {
			o.Deletion = o.Deletion.AddDate(1, 0, 0)
		}
	}
	text := func(o *snapshot.Object, word string) string {
		if is(o, word) {
			return word
		}
		return ""
	}
	return &keep.Policy{
		Rules: func(o *snapshot.Object) keep.Ruling {
			return keep.Ruling{Reason: text(o, "keep"), IgnoresMarkers: is(o, "ignore")}
		},
		Parents: func(o *snapshot.Object) []*snapshot.Object {
			i := slices.Index(objects, o)
			return objects[max(0, i-1):i]
		},
		Orphaned: func(o *snapshot.Object) string { return text(o, "orphaned") },
	}, objects[len(objects)-1]
}

func TestWhatIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		chain []string
		cause keep.Cause
		want  string
	}{
		"nothing":               {chain: []string{"", ""}},
		"a marker":              {[]string{"marked"}, keep.ByMarker, "marked teardown.dev/keep=true"},
		"an overridden marker":  {chain: []string{"marked ignore"}},
		"keep wins over ignore": {[]string{"keep ignore"}, keep.ByRule, "keep"},
		"a grandparent's marker": {
			[]string{"marked", "", ""}, keep.ByMarker, "kept with ConfigMap a: marked teardown.dev/keep=true",
		},
		"ignore covers an owner's marker": {chain: []string{"marked", "", "ignore"}},
		"ignore spares an owner's rule":   {[]string{"keep", "ignore"}, keep.ByRule, "kept with ConfigMap a: keep"},
		"ignore keeps an orphan": {
			[]string{"orphaned marked", "ignore"}, keep.ByOrphaning, "kept with ConfigMap a: orphaned",
		},
		"a dependent's own marker counts": {
			[]string{"marked ignore", "marked"}, keep.ByMarker, "marked teardown.dev/keep=true",
		},
		"a copied marker does not":         {chain: []string{"marked ignore", "marked copy"}},
		"nothing keeps what is going away": {chain: []string{"keep", "marked terminating"}},
	} {
		t.Run(name, func(t *testing.T) {
			policy, o := chain(c.chain...)

			reason := policy.Of(o)

			require.Equal(t, c.cause, reason.Cause)
			require.Equal(t, c.want, reason.String())
		})
	}
}

func TestARuleToKeepIsNeverOverriddenAndEarlierQuestionsChangeNoAnswer(t *testing.T) {
	words := rapid.SliceOfN(rapid.SampledFrom([]string{"marked", "keep", "ignore", "orphaned", "copy", ""}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		var descriptions []string
		for range rapid.IntRange(1, 5).Draw(t, "length") {
			descriptions = append(descriptions, strings.Join(words.Draw(t, "words"), " "))
		}
		fresh, last := chain(descriptions...)
		want := fresh.Of(last)
		if strings.Contains(strings.Join(descriptions, " "), "keep") {
			require.True(t, want.Keeps())
		}

		used, last := chain(descriptions...)
		for at := []*snapshot.Object{last}; len(at) > 0; at = used.Parents(at[0]) {
			used.Of(at[0])
		}
		require.Equal(t, want.String(), used.Of(last).String())
	})
}
