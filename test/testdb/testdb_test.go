package testdb_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/testdb"
)

func TestDataSurviveARestartInTheirOwnDatabase(t *testing.T) {
	server := testdb.For(t)
	exec := func(url, sql string) error {
		conn, err := pgx.Connect(t.Context(), url)
		if err != nil {
			return err
		}
		defer func() { require.NoError(t, conn.Close(t.Context())) }()
		_, err = conn.Exec(t.Context(), sql)
		return err
	}
	first, err := server.NewDatabase(t.Context())
	require.NoError(t, err)
	require.NoError(t, exec(first, "CREATE TABLE kept ()"))

	require.NoError(t, server.Down())
	require.Error(t, exec(first, "SELECT 1"))
	require.NoError(t, server.Up(t.Context()))
	require.NoError(t, exec(first, "TABLE kept"))
	second, err := server.NewDatabase(t.Context())
	require.NoError(t, err)
	require.ErrorContains(t, exec(second, "TABLE kept"), "does not exist")
}

func TestAWrongFolderIsNotASkip(t *testing.T) {
	t.Setenv(testdb.BinariesVariable, t.TempDir())
	_, err := testdb.Binaries()
	require.ErrorContains(t, err, testdb.BinariesVariable)
	require.NotErrorIs(t, err, testdb.ErrMissing)
}
