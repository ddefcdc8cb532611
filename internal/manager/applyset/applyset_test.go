package applyset

import (
	"fmt"
	"strings"
	"testing"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/managertest"
)

func TestRead(t *testing.T) {
	// objectsWith is a set with one member, and then more objects with the set's label.
	objectsWith := func(kind, tooling string, more ...string) []string {
		id := idOf(managertest.New(t, kind+" web").First())
		all := []string{fmt.Sprintf("%[1]s web | labels: {%[2]sid: %[3]s}, "+
			"annotations: {%[2]stooling: %[4]q, %[2]scontains-group-kinds: ConfigMap}", kind, prefix, id, tooling)}
		for _, text := range append([]string{"ConfigMap a |"}, more...) {
			all = append(all, text+" labels: {"+prefix+"part-of: "+id+"}")
		}
		return all
	}
	const kubectl = "kubectl/v1.34.0"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"named": {
			Objects: objectsWith("Secret", kubectl, "ConfigMap elsewhere/b |"),
			Reach:   manager.ByName,
			Want:    "passive; beyond native a",
		},
		"--prune=false": {
			Objects: objectsWith("Secret", kubectl),
			Reach:   manager.ByName,
			Spec:    "prune: false",
			Want:    "passive; keeps a",
		},
		"selected":       {Objects: objectsWith("Secret", kubectl), Reach: manager.Indirectly, Want: "passive"},
		"in a Namespace": {Objects: objectsWith("Secret", kubectl), Reach: manager.WithNamespace, Want: "passive"},
		"so, with --prune": {
			Objects: objectsWith("Secret", kubectl),
			Reach:   manager.WithNamespace,
			Spec:    "prune: true",
			Want:    "passive; deletes a",
		},
		"a custom parent": {
			Objects: objectsWith("Widget", kubectl),
			Reach:   manager.ByName,
			Want:    "passive; beyond native a",
		},
		"a controller's":    {Objects: objectsWith("Widget", "kro/v0.8.0"), Reach: manager.ByName, Want: "nothing"},
		"nobody's, and odd": {Objects: objectsWith("Widget", ""), Reach: manager.ByName, Want: "nothing"},
		"a copied ID": {
			Objects: []string{strings.Replace(objectsWith("Secret", kubectl)[0], "web", "copy", 1)},
			Reach:   manager.ByName,
			Want:    "nothing",
		},
		"unlistable members": {
			Objects:   objectsWith("Secret", kubectl),
			Forbidden: []string{"ConfigMap"},
			Reach:     manager.ByName,
			Want:      "unreadable",
		},
		"a copied label": {
			Objects: objectsWith("Secret", kubectl, "ConfigMap b | ownerReferences: [{name: other, controller: true}],"),
			Reach:   manager.ByName,
			Want:    "passive; beyond native a; leaves b; warns NOT_A_MEMBER",
		},
	})
}
