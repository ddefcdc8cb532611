package helm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/manager/managertest"
	"teardown.dev/teardown/internal/snapshot"
)

var (
	a, b  = managertest.HelmMember("a", ""), managertest.HelmMember("b", "")
	drain = managertest.HelmHook("drain", "pre-delete", "")
)

func revisionOf(number int, status, hooks string, members ...string) string {
	manifest := managertest.ConfigMaps(members...)
	return managertest.Revision{Number: number, Status: status, Manifest: manifest, Hooks: hooks}.String()
}

func TestReadTarget(t *testing.T) {
	const web = "targets: [{helmRelease: {name: web, namespace: shop}}], "
	hooks := managertest.HelmHook("last", "post-delete", "") +
		managertest.HelmHook("late", "pre-delete", "weight: 2") + drain
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"deployed": {
			Objects: []string{revisionOf(1, "deployed", "", "a", "gone"), a, b},
			Spec:    web,
			Want:    "passive; deletes a; lacks gone",
		},
		"superseded": {
			Objects: []string{revisionOf(1, "superseded", "", "b"), revisionOf(2, "deployed", "", "a"), a, b},
			Spec:    web,
			Want:    "passive; deletes a",
		},
		"a failed upgrade": {
			Objects: []string{revisionOf(1, "deployed", "", "b"), revisionOf(2, "failed", "", "a"), a, b},
			Spec:    web,
			Want:    "passive; deletes a; beyond native b",
		},
		"uninstalled": {Objects: []string{revisionOf(1, "uninstalled", drain, "a"), a}, Spec: web, Want: "passive"},
		"somebody else's": {
			Objects: []string{revisionOf(1, "deployed", "", "a"), "ConfigMap a"},
			Spec:    web,
			Want:    "passive; leaves a; warns NOT_A_MEMBER",
		},
		"pending": {
			Objects: []string{revisionOf(1, "pending-install", "", "a"), a},
			Spec:    web,
			Want:    "passive; deletes a; refuses OPERATION_IN_PROGRESS",
		},
		"hooks": {
			Objects: []string{revisionOf(1, "deployed", hooks)},
			Spec:    web,
			Want:    "passive; runs drain late last",
		},
		"--no-hooks": {
			Objects: []string{revisionOf(1, "deployed", hooks), "Job drain"},
			Spec:    web + "noHooks: true",
			Want:    "passive; leaves drain; warns HOOKS_SKIPPED",
		},
		"corrupt": {
			Objects: []string{revisionOf(1, "deployed", "{")},
			Spec:    web,
			Want:    "passive; refuses INVALID_TARGET",
		},
		"missing":          {Objects: []string{a}, Spec: web, Want: "nothing; refuses INVALID_TARGET"},
		"missing, ignored": {Objects: []string{a}, Spec: web + "ignoreNotFound: true", Want: "nothing; warns UNMATCHED"},
		"hidden": {
			Objects:   []string{a},
			Forbidden: []string{"Secret"},
			Spec:      web + "ignoreNotFound: true",
			Want:      "unreadable",
		},
		"another's target": {Objects: []string{a}, Spec: "targets: [{kappApp: {name: web}}]", Want: "nothing"},
	})
}

func TestAbandoned(t *testing.T) {
	const hook = "Job drain | annotations: {helm.sh/hook: pre-delete}, labels: {app.kubernetes.io/instance: web}"
	for name, c := range map[string]struct {
		objects   []string
		forbidden []string
		want      bool
	}{
		"no release":           {objects: []string{a}, want: true},
		"only its history":     {objects: []string{a, revisionOf(1, "uninstalled", "")}, want: true},
		"installed":            {objects: []string{a, revisionOf(1, "deployed", "")}},
		"hidden records":       {objects: []string{a}, forbidden: []string{"Secret"}},
		"a hook":               {objects: []string{hook}, want: true},
		"a hook of a template": {objects: []string{hook, "ConfigMap a | labels: {app.kubernetes.io/instance: web}"}},
	} {
		cluster := managertest.New(t, c.objects...)
		cluster.Forbidden = c.forbidden
		var reason string
		cluster.Fill(func(s *snapshot.Snapshot) { reason = Tool{}.Abandoned(s)(cluster.First()) })
		require.Equal(t, c.want, reason != "", name)
	}
}
