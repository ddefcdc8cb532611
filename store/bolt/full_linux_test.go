package bolt_test

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/store/storetest"
)

// A limit on the size of this process's files stands in for a full disk.
func TestFullDisk(t *testing.T) {
	// The limit would also fail go test's own log, so it gets a process to itself.
	const inChild = "TEARDOWN_TEST_FULL_DISK"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestFullDisk$", "-test.v")
		child.Env = append(os.Environ(), inChild+"=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, string(output))
		require.Contains(t, string(output), "--- PASS: TestFullDisk")
		return
	}
	path := newPath(t)
	s := open(t, path)
	job := storetest.Start(t, s, storetest.Record("a"))

	var original syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &original))
	makeRoom := func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &original)) }
	defer makeRoom()
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 2 * pageSize, Max: original.Max}))
	change := job.Next(1000)
	committed := job.Commit(t.Context(), change)
	pinged := s.Ping(t.Context())
	makeRoom()

	require.ErrorIs(t, committed, bolt.ErrFull)
	require.ErrorIs(t, committed, store.ErrUnavailable)
	require.ErrorIs(t, pinged, bolt.ErrFull)
	events, err := s.Events(t.Context(), "a", 0, 2000)
	require.NoError(t, err)
	require.Len(t, events, 1)

	require.NoError(t, s.Ping(t.Context()))
	job.Apply(change)
	require.NoError(t, s.Close())
	events, err = open(t, path).Events(t.Context(), "a", 0, 2000)
	require.NoError(t, err)
	require.Len(t, events, 1001)
}
