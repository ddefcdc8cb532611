package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// parseLinks reads "ab>c:2": a and b go before c, with strength 2.
func parseLinks(text string) []link {
	var links []link
	for word := range strings.FieldsSeq(text) {
		first, then, _ := strings.Cut(word[:len(word)-2], ">")
		l := link{reason: &reason{strength: strength(word[len(word)-1] - '0')}}
		for _, letter := range first {
			l.first = append(l.first, letter-'a')
		}
		for _, letter := range then {
			l.then = append(l.then, letter-'a')
		}
		links = append(links, l)
	}
	return links
}

// spell gives the links' pairs in the form that parseLinks reads.
func spell(links []link) []string {
	all := []string{}
	for _, l := range links {
		for _, first := range l.first {
			for _, then := range l.then {
				all = append(all, fmt.Sprintf("%c>%c:%d", 'a'+first, 'a'+then, l.reason.strength))
			}
		}
	}
	slices.Sort(all)
	return all
}

func reaches(links []link, from, to int32) bool {
	found := []int32{from}
	for i := 0; i < len(found); i++ {
		for _, l := range links {
			for _, next := range l.then {
				if slices.Contains(l.first, found[i]) && !slices.Contains(found, next) {
					found = append(found, next)
				}
			}
		}
	}
	return slices.Contains(found, to)
}

func TestUntangle(t *testing.T) {
	for name, c := range map[string]struct{ links, dropped string }{
		"no cycle":                        {"a>b:0 b>c:1 a>c:2", ""},
		"the weakest gives way":           {"a>b:2 b>c:0 c>a:1", "b>c:0"},
		"equals both give way":            {"a>b:1 b>a:1", "a>b:1 b>a:1"},
		"a weak link beside a cycle":      {"a>b:2 b>a:1 a>c:0", "b>a:1"},
		"a weak link that agrees":         {"a>b:2 b>a:1 a>b:0", "b>a:1"},
		"only the pair on the cycle":      {"ab>cd:0 c>a:1", "a>c:0"},
		"an object on both sides":         {"ab>bc:1", "b>b:1"},
		"two cycles, each by its weakest": {"a>b:0 b>a:1 b>c:3 c>b:2", "a>b:0 c>b:2"},
	} {
		t.Run(name, func(t *testing.T) {
			_, dropped := untangle(4, parseLinks(c.links))
			require.Equal(t, spell(parseLinks(c.dropped)), spell(dropped))
		})
	}
}

func TestUntangleDropsOnlyWhatItMust(t *testing.T) {
	const nodes = 8
	some := rapid.SliceOfNDistinct(rapid.Int32Range(0, nodes-1), 1, 3, rapid.ID)
	anyLink := rapid.Custom(func(t *rapid.T) link {
		why := &reason{strength: strength(rapid.IntRange(0, 3).Draw(t, "strength"))}
		return link{why, some.Draw(t, "first"), some.Draw(t, "then")}
	})
	rapid.Check(t, func(t *rapid.T) {
		links := rapid.SliceOfN(anyLink, 0, 8).Draw(t, "links")
		kept, dropped := untangle(nodes, links)

		require.Equal(t, spell(links), spell(slices.Concat(kept, dropped)), "every pair is kept or dropped")
		for _, l := range parseLinks(strings.Join(spell(kept), " ")) {
			require.False(t, reaches(kept, l.then[0], l.first[0]), "a cycle is left in %v", spell(kept))
		}
		for _, l := range parseLinks(strings.Join(spell(dropped), " ")) {
			rivals := slices.DeleteFunc(slices.Clone(links), func(other link) bool {
				return other.reason.strength < l.reason.strength
			})
			require.True(t, reaches(rivals, l.then[0], l.first[0]), "%v gave way to a weaker link", spell([]link{l}))
		}
		shuffled, _ := untangle(nodes, rapid.Permutation(links).Draw(t, "shuffled"))
		require.Equal(t, spell(kept), spell(shuffled))
	})
}
