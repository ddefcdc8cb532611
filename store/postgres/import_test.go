package postgres_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/store/postgres"
	"teardown.dev/teardown/store/storetest"
)

// oldFile has a job at each stage.
func oldFile(t *testing.T) store.Store {
	file, err := bolt.Open(filepath.Join(t.TempDir(), "jobs.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	record := storetest.Record("done")
	record.RequestId = "key"
	done := storetest.Start(t, file, record)
	done.Plan(2500)
	done.Apply(done.Next(700))
	done.End(storetest.Epoch)
	for _, id := range []string{"running", "cancelled"} {
		job := storetest.Start(t, file, storetest.Record(id))
		job.Plan(3)
		job.Release()
	}
	require.NoError(t, file.Cancel(t.Context(), "cancelled"))
	_, err = storetest.Create(t, file, storetest.Record("planning"))
	require.NoError(t, err)
	return file
}

func contents(t *testing.T, s store.Store) (all []any) {
	for _, listed := range storetest.All(t, s.Jobs(t.Context(), 0)) {
		id := listed.Record.GetJob().GetId()
		request, err := s.Request(t.Context(), id)
		require.NoError(t, err)
		graph, err := s.Graph(t.Context(), id)
		require.NoError(t, err)
		events, err := s.Events(t.Context(), id, 0, 10_000)
		require.NoError(t, err)
		all = append(all, listed.Record, request, graph, events, storetest.All(t, s.Steps(t.Context(), id, 0)))
	}
	return all
}

func TestImportCopiesEverythingOnce(t *testing.T) {
	database := open(t, newDatabase(t))
	file := oldFile(t)
	for _, want := range []postgres.Imported{{Jobs: 4, Unfinished: 3}, {Present: 4}} {
		count, err := database.Import(t.Context(), file, "")
		require.NoError(t, err)
		require.Equal(t, want, count)
	}
	storetest.Same(t, contents(t, file), contents(t, database))

	ids, err := database.Unclaimed(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"running", "cancelled", "planning"}, ids)
	await(t, awaitClaim(t, database, "cancelled").Cancelled())
	select {
	case <-awaitClaim(t, database, "running").Cancelled():
		t.Fatal("the running job was cancelled")
	default:
	}
}

func TestImportNamesTheCluster(t *testing.T) {
	database := open(t, newDatabase(t))
	_, err := database.Import(t.Context(), oldFile(t), "east")
	require.NoError(t, err)
	record, err := database.Requested(t.Context(), &storev1.Caller{User: "alice", Cluster: "east"}, "key")
	require.NoError(t, err)
	require.Equal(t, "east", record.GetCaller().GetCluster())
}

func TestImportCopiesNothingAfterAClash(t *testing.T) {
	database := open(t, newDatabase(t))
	namesake := storetest.Record("planning")
	namesake.Uid = "another"
	storetest.Start(t, database, namesake)
	_, err := database.Import(t.Context(), oldFile(t), "")
	require.ErrorIs(t, err, store.ErrExists)
	require.Len(t, storetest.All(t, database.Jobs(t.Context(), 0)), 1)
}
