package helmoperator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/managertest"
	"teardown.dev/teardown/internal/snapshot"
)

func TestRead(t *testing.T) {
	const operand = "Widget web | finalizers: [helm.sdk.operatorframework.io/uninstall-release]"
	member := managertest.HelmMember("a", "")
	record := func(owner, hooks string) string {
		revision := managertest.Revision{Number: 1, Status: "deployed", Manifest: managertest.ConfigMaps("a"), Hooks: hooks}
		if owner != "" {
			revision.Metadata = "ownerReferences: [{name: " + owner + "}]"
		}
		return revision.String()
	}
	drain := managertest.HelmHook("drain", "pre-delete", "")
	const reporting = operand + " | status: {deployedRelease: {name: web}}"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"its release":       {Objects: []string{operand, record("web", ""), member}, Want: "begun; deletes a"},
		"by its status":     {Objects: []string{reporting, record("", ""), member}, Want: "begun; deletes a"},
		"a namesake":        {Objects: []string{operand, record("", ""), member}, Want: "first"},
		"another's release": {Objects: []string{reporting, record("other", ""), member}, Want: "first"},
		"with hooks": {
			Objects: []string{operand, record("web", drain), member},
			Want:    "handed over; deletes a; warns LEFT_TO_CONTROLLER",
		},
		"with --no-hooks": {
			Objects: []string{operand, record("web", drain), member},
			Spec:    "noHooks: true",
			Want:    "begun; deletes a; warns HOOKS_SKIPPED",
		},
		"hidden records": {Objects: []string{operand}, Forbidden: []string{"Secret"}, Want: "unreadable"},
		"no finalizer":   {Objects: []string{"Widget web", record("web", ""), member}, Want: "nothing"},
	})
}

func TestActivity(t *testing.T) {
	for status, want := range map[string]time.Duration{
		"deployed":        reconcileTime + manager.ApplyTime(1),
		"pending-upgrade": manager.AbsenceTime(1),
		"uninstalling":    0,
	} {
		revision := managertest.Revision{Number: 1, Status: status, Manifest: managertest.ConfigMaps("a")}
		c := managertest.New(t, "Widget web", revision.String())
		var activity manager.Activity
		var err error
		c.Fill(func(s *snapshot.Snapshot) { activity, err = Tool{}.Activity(s, c.First(), time.Time{}) })
		require.NoError(t, err)
		require.Equal(t, want, activity.Silence, status)
	}
}
