package embedded

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
)

// heldJob returns a home in which this test holds the store of "job", as another command would.
func heldJob(t *testing.T, holder *endpoint) (*Home, *bolt.Store) {
	home := &Home{dir: t.TempDir(), log: slog.New(slog.DiscardHandler)}
	db, _, err := home.lock(t.Context(), "job", createOrWait)
	require.NoError(t, err)
	if holder != nil {
		require.NoError(t, writeJSON(home.path("job", endpointSuffix), holder))
	}
	return home, db
}

func TestWhoIsWaitedFor(t *testing.T) {
	runner := &endpoint{Address: "runner", Runs: true}
	reader := &endpoint{Address: "reader"}
	for name, c := range map[string]struct {
		holder *endpoint
		mode   lockMode
		joins  bool
	}{
		"a runner is joined":            {runner, waitForIdle, true},
		"a reader is joined to read":    {reader, joinAnyHolder, true},
		"a reader is waited for to run": {reader, waitForIdle, false},
		"one that is starting is too":   {nil, joinAnyHolder, false},
	} {
		t.Run(name, func(t *testing.T) {
			home, held := heldJob(t, c.holder)
			defer func() { require.NoError(t, held.Close()) }()
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()

			db, holder, err := home.lock(ctx, "job", c.mode)

			require.Nil(t, db)
			if c.joins {
				require.NoError(t, err)
				require.Equal(t, c.holder, holder)
			} else {
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
		})
	}
}

func TestADeadHoldersEndpointIsRemoved(t *testing.T) {
	home, held := heldJob(t, &endpoint{Address: "dead", Runs: true})
	require.NoError(t, held.Close())

	db, holder, err := home.lock(t.Context(), "job", joinAnyHolder)

	require.NoError(t, err)
	require.Nil(t, holder)
	require.NoFileExists(t, home.path("job", endpointSuffix))
	require.NoError(t, db.Close())
}

func TestLockingADiscardedJobMakesNoNewOne(t *testing.T) {
	home, held := heldJob(t, nil)
	require.NoError(t, home.discard("job", held))

	_, _, err := home.lock(t.Context(), "job", waitForIdle)

	require.ErrorIs(t, err, store.ErrNotFound)
	left, err := os.ReadDir(home.dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestAnIDIsNeverAPath(t *testing.T) {
	home := &Home{dir: t.TempDir()}
	for _, id := range []string{"", "../job", "a/b", ".hidden"} {
		_, _, err := home.lock(t.Context(), id, joinAnyHolder)
		require.ErrorIs(t, err, ErrBadID, id)
	}
}
