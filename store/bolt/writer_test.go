package bolt

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/storetest"
)

func TestAWriteInDoubtStopsAllOthers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "jobs.db")
	s, err := Open(path)
	require.NoError(t, err)
	// Like a failed last sync, this is an error from a transaction that readers can see.
	err = s.write(t.Context(), func(tx *bbolt.Tx) error {
		tx.OnCommit(func() { panic("sync failed") })
		return nil
	}, func() { t.Error("it was published") })
	require.ErrorContains(t, err, "may not have reached the disk")
	_, err = storetest.Create(t, s, storetest.Record("a"))
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorIs(t, s.Ping(t.Context()), store.ErrUnavailable)
	require.NoError(t, s.Close())

	s, err = Open(path)
	require.NoError(t, err)
	_, err = storetest.Create(t, s, storetest.Record("a"))
	require.NoError(t, err)
	require.NoError(t, s.Close())
}
