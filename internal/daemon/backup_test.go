package daemon_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func TestARestoredJobDeletesNothingNew(t *testing.T) {
	opts := options(t)
	// Too long a path for a socket.
	opts.DataDir = filepath.Join(opts.DataDir, strings.Repeat("long", 30))
	original := start(t, opts)
	ref := original.run("a", stuck)
	original.awaitAsked("a")

	restored := options(t)
	copied := filepath.Join(restored.DataDir, "teardown.db")
	err := command(t.Context(), io.Discard, io.Discard, "backup", "--data-dir", opts.DataDir, "--output", copied)
	require.NoError(t, err)
	info, err := os.Stat(copied)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())

	release(t, ref)
	require.Equal(t, v1.Job_SUCCEEDED, original.wait("a").GetState())
	namesake, err := cluster.Apply(t.Context(), ref.Namespace, "---\n"+plain)
	require.NoError(t, err)

	start(t, restored).wait("a")
	survives, err := cluster.Exists(t.Context(), namesake[0])
	require.NoError(t, err)
	require.True(t, survives)
}

func TestBackupOfAStoppedServer(t *testing.T) {
	opts := options(t)
	original := start(t, opts)
	original.run("a", plain)
	original.wait("a")
	require.NoError(t, original.Close())

	var backup bytes.Buffer
	require.NoError(t, command(t.Context(), &backup, io.Discard, "backup", "--data-dir", opts.DataDir, "--output", "-"))
	restored := options(t)
	require.NoError(t, os.WriteFile(filepath.Join(restored.DataDir, "teardown.db"), backup.Bytes(), 0o600))
	require.Equal(t, v1.Job_SUCCEEDED, start(t, restored).wait("a").GetState())
}

func TestAFailedBackupChangesNothing(t *testing.T) {
	backUp := func(dataDir, output string) error {
		return command(t.Context(), io.Discard, io.Discard, "backup", "--data-dir", dataDir, "--output", output)
	}
	folder := t.TempDir()
	earlier := filepath.Join(folder, "earlier.db")
	require.NoError(t, os.WriteFile(earlier, []byte("earlier"), 0o600))
	require.ErrorContains(t, backUp(folder, earlier), "holds no jobs")
	kept, err := os.ReadFile(earlier)
	require.NoError(t, err)
	require.Equal(t, "earlier", string(kept))
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Len(t, entries, 1)

	opts := options(t)
	start(t, opts)
	require.ErrorContains(t, backUp(opts.DataDir, filepath.Join(opts.DataDir, "teardown.db")), "the store itself")
	require.ErrorContains(t, backUp(opts.DataDir, folder), "not a regular file")
}
