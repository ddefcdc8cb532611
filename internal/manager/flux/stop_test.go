package flux

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/managertest"
	"teardown.dev/teardown/internal/snapshot"
)

func stop(t *testing.T, c *managertest.Cluster, job string) {
	patch, err := Tool{}.Stop(c.First(), job)
	require.NoError(t, err)
	c.Patch(patch)
	patch, err = Tool{}.Stop(c.First(), job)
	require.NoError(t, err)
	require.Nil(t, patch, "one patch stops it")
	require.True(t, Tool{}.IsStopped(c.First()))
}

func restore(t *testing.T, c *managertest.Cluster, job string) {
	patch, err := Tool{}.Restore(c.First(), job)
	require.NoError(t, err)
	c.Patch(patch)
}

func TestAStopKeepsTheOriginalPolicy(t *testing.T) {
	for _, spec := range []string{"prune: true", "prune: true, suspend: true", "prune: false"} {
		c := managertest.New(t, kustomization(spec, inventory), memberA)
		policy := c.Read(Tool{}, "", manager.ByName)
		before := c.Field("spec")

		stop(t, c, "first")
		stop(t, c, "retry")
		require.Equal(t, policy, c.Read(Tool{}, "", manager.ByName), spec)
		restore(t, c, "first")
		require.True(t, Tool{}.IsStopped(c.First()), "it is the retry's now")
		restore(t, c, "retry")

		require.Equal(t, before, c.Field("spec"), spec)
		require.Empty(t, c.First().Annotations)
	}
}

func TestAnEditMakesASuspensionTheEditors(t *testing.T) {
	c := managertest.New(t, kustomization("prune: true", inventory), memberA)
	stop(t, c, "job")
	c.Edit("spec: {interval: 1m}")

	require.Equal(t, "stopped; keeps a; refuses SUSPENDED", c.Read(Tool{}, "", manager.ByName))
}

func TestWhatTheJobAskedToGoIsNotRestored(t *testing.T) {
	c := managertest.New(t, kustomization("prune: true", inventory))
	stop(t, c, "job")
	c.Edit("metadata: {deletionTimestamp: '2027-01-01T12:00:00Z'}")

	restore(t, c, "job")

	require.Equal(t, true, c.Field("spec", "suspend"))
}

func TestActivity(t *testing.T) {
	began := time.Date(2027, 1, 1, 11, 0, 0, 0, time.UTC)
	lease := func(renewed string) string {
		return "Lease flux-system/kustomize-controller-leader-election | | " +
			"spec: {renewTime: '2027-01-01T" + renewed + ".000000Z'}"
	}
	applying := kustomization("", reconciling("Detecting drift"))
	installing := helmRelease("", reconciling("Running 'install' action"))
	member := managertest.HelmMember("a", "")
	runningHook := managertest.HelmHook("migrate", "post-install", "last_run: {phase: Running}")
	const idle, starting, working, perhapsWorking = "idle", "starting", "working", "working, or absent"
	for name, c := range map[string]struct {
		objects  []string
		answered bool
		after    time.Duration
		want     string
	}{
		"ready":                     {objects: []string{kustomization("", "")}, want: starting},
		"ready, and answered":       {objects: []string{kustomization("", "")}, answered: true, want: idle},
		"a health check":            {objects: []string{kustomization("", reconciling("Running health checks"))}, want: idle},
		"applying":                  {objects: []string{applying, lease("11:00:00")}, want: working},
		"applying, with no Lease":   {objects: []string{applying}, want: perhapsWorking},
		"applying, by a slow clock": {objects: []string{applying, lease("11:00:00")}, after: 2 * time.Minute, want: working},
		"killed":                    {objects: []string{applying, lease("11:00:00")}, after: time.Hour, want: idle},
		"killed, and back":          {objects: []string{applying, lease("11:00:00")}, answered: true, want: idle},
		"a predecessor's Lease":     {objects: []string{applying, lease("09:00:00")}, want: perhapsWorking},
		"waiting for a chart": {
			objects: []string{helmRelease("", reconciling("Fulfilling prerequisites"))},
			want:    starting,
		},
		"rendering":             {objects: []string{installing}, want: perhapsWorking},
		"installing":            {objects: []string{installing, record("pending-install", "")}, want: perhapsWorking},
		"waiting on an install": {objects: []string{installing, record("pending-install", ""), member}, want: idle},
		"running a hook": {
			objects: []string{installing, record("pending-install", runningHook), member},
			want:    perhapsWorking,
		},
		"upgrading": {
			objects: []string{installing, record("pending-upgrade", ""), member},
			want:    perhapsWorking,
		},
		"waiting on an upgrade": {
			objects: []string{installing, record("pending-upgrade", ""), member},
			after:   5 * time.Second,
			want:    idle,
		},
		"about to make a revision": {
			objects: []string{installing, record("deployed", ""), member},
			after:   time.Hour,
			want:    perhapsWorking,
		},
	} {
		cluster := managertest.New(t, c.objects...)
		stop(t, cluster, "job")
		if c.answered {
			cluster.Edit("status: {lastHandledReconcileAt: " + cluster.First().Annotations[requestKey] + "}")
		}
		var activity manager.Activity
		cluster.Fill(func(s *snapshot.Snapshot) {
			var err error
			activity, err = Tool{}.Activity(s, cluster.First(), began.Add(c.after))
			require.NoError(t, err)
		})
		got := map[[2]bool]string{{false, false}: idle, {false, true}: starting, {true, true}: perhapsWorking}
		state := got[[2]bool{activity.Doing != "", activity.Silence > 0}]
		if activity.Heartbeat != "" {
			state = working
		}
		require.Equal(t, c.want, state, name)
	}
}
