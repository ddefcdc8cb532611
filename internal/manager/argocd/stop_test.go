package argocd

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/managertest"
)

const (
	automated = "automated: {selfHeal: true}"
	syncing   = "operationState: {phase: Running, operation: {sync: {revision: a}}}"
	// terminated is what Argo CD writes once it has ended a sync.
	terminated = "{operation: null, status: {operationState: {phase: Failed}}}"
)

// stop patches an Application until Stop returns no patch, and returns its activity.
func stop(t *testing.T, c *managertest.Cluster, job string) manager.Activity {
	for range 3 {
		patch, err := Tool{}.Stop(c.First(), job)
		require.NoError(t, err)
		if patch == nil {
			activity, err := Tool{}.Activity(nil, c.First(), time.Time{})
			require.NoError(t, err)
			return activity
		}
		c.Patch(patch)
	}
	require.FailNow(t, "the stop never ends")
	return manager.Activity{}
}

func restore(t *testing.T, c *managertest.Cluster, job string) {
	patch, err := Tool{}.Restore(c.First(), job)
	require.NoError(t, err)
	c.Patch(patch)
}

func TestAStopKeepsTheOriginalPolicy(t *testing.T) {
	for _, metadata := range []string{cascading, "", cascading + ", annotations: {" + skipKey + ": 'true'}"} {
		c := managertest.New(t, app(metadata, automated, ""), tracked("a", ""))
		policy := c.Read(Tool{}, "", manager.ByName)
		spec := c.Field("spec")
		before := c.First()

		require.True(t, stop(t, c, "first").Idle())
		require.Nil(t, c.Field("spec", "syncPolicy", "automated"))
		c.Patch(Tool{}.Finish(c.First(), before.Finalizers))
		require.Empty(t, c.First().Finalizers)
		stop(t, c, "retry")
		require.Equal(t, policy, c.Read(Tool{}, "", manager.ByName), metadata)
		restore(t, c, "first")
		require.True(t, Tool{}.IsStopped(c.First()), "it is the retry's now")
		restore(t, c, "retry")

		require.Equal(t, spec, c.Field("spec"))
		require.Equal(t, before.Finalizers, c.First().Finalizers)
		require.Equal(t, isSkipped(before), isSkipped(c.First()))
	}
}

func TestRemovingTheFinalizerAfterAStopKeepsTheMembers(t *testing.T) {
	c := managertest.New(t, app(cascading, automated, ""), tracked("a", ""))
	stop(t, c, "first")
	c.Edit("metadata: {finalizers: null}")

	require.Equal(t, "stopped; keeps a", c.Read(Tool{}, "", manager.ByName))
	stop(t, c, "retry")
	restore(t, c, "retry")
	require.Empty(t, c.First().Finalizers)
}

func TestASyncIsTerminatedBeforeItsApplicationIsSkipped(t *testing.T) {
	c := managertest.New(t, app(cascading, automated, syncing))

	require.NotEmpty(t, stop(t, c, "job").Doing)
	require.False(t, isSkipped(c.First()))
	require.Equal(t, terminating, c.Field("status", "operationState", "phase"))
	require.NotNil(t, c.Field("operation"))

	c.Edit(terminated)
	require.True(t, stop(t, c, "job").Idle())
	require.True(t, isSkipped(c.First()))

	restore(t, c, "job")
	require.Equal(t, "a", c.Field("operation", "sync", "revision"))
	require.NotNil(t, c.Field("spec", "syncPolicy", "automated"))
}

func TestASyncThatBeginsAfterTheStopIsTerminatedToo(t *testing.T) {
	c := managertest.New(t, app(cascading, automated, "")+", operation: {sync: {}}")

	require.Equal(t, manager.StartupTime, stop(t, c, "job").Silence)
	require.Nil(t, c.Field("operation"))
	c.Edit("status: {" + syncing + "}")

	require.NotEmpty(t, stop(t, c, "job").Doing)
	require.False(t, isSkipped(c.First()))
	c.Edit(terminated)
	stop(t, c, "job")
	restore(t, c, "job")
	require.NotNil(t, c.Field("spec", "syncPolicy", "automated"))
}

func TestAnApplicationThatIsGoingIsSkippedAtOnce(t *testing.T) {
	c := managertest.New(t, app(cascading+", "+deleted, automated, syncing))

	require.NotEmpty(t, stop(t, c, "job").Doing)
	require.True(t, isSkipped(c.First()))
}

func TestFinishHandsBackForDeleteHooks(t *testing.T) {
	for finalizer, want := range map[string]bool{
		postDeleteFinalizer:              true,
		postDeleteFinalizer + "/cleanup": true,
		preDeleteFinalizer + "/cleanup":  true,
		"example.com/other":              false,
	} {
		c := managertest.New(t, app("finalizers: ["+ResourcesFinalizer+", "+finalizer+"]", "", ""))
		stop(t, c, "job")
		c.Patch(Tool{}.Finish(c.First(), []string{ResourcesFinalizer}))
		require.True(t, isSkipped(c.First()), "it has not been asked to go yet")

		c.Edit("metadata: {" + deleted + "}")
		c.Patch(Tool{}.Finish(c.First(), []string{ResourcesFinalizer}))

		require.Equal(t, []string{finalizer}, c.First().Finalizers)
		require.Equal(t, want, !isSkipped(c.First()), finalizer)
	}
}

func TestAResumedApplicationGoesByItsOwnPolicyAgain(t *testing.T) {
	c := managertest.New(t, app(cascading, "", syncing), tracked("a", ""))
	stop(t, c, "job")
	c.Edit(terminated)
	stop(t, c, "job")
	c.Patch(Tool{}.Finish(c.First(), []string{ResourcesFinalizer}))

	c.Edit("metadata: {annotations: {" + skipKey + ": null}}")

	require.False(t, Tool{}.IsStopped(c.First()))
	require.Equal(t, "stopped; keeps a", c.Read(Tool{}, "", manager.ByName))
}

func TestASyncThatIsStillTerminatingRunsOnAfterACancel(t *testing.T) {
	c := managertest.New(t, app(cascading, automated, syncing))
	stop(t, c, "job")

	restore(t, c, "job")

	require.Equal(t, running, c.Field("status", "operationState", "phase"))
}

func TestACancelDoesNotReviveASyncThatSomebodyElseEnded(t *testing.T) {
	c := managertest.New(t, app(cascading, automated, strings.Replace(syncing, running, terminating, 1)))
	stop(t, c, "job")
	c.Edit(terminated)

	restore(t, c, "job")

	require.Nil(t, c.Field("operation"))
}
