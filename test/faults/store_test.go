//go:build linux

package faults

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// jobStore is where one scenario's teardownd keeps its jobs.
type jobStore interface {
	flags() []string
	// content returns all that is stored.
	content() string
	// failWrites makes writes fail, until the function that it returns is called.
	failWrites(*process) (restoreWrites func())
	// backUp copies the store while it is in use. Its restore needs the server stopped.
	backUp() (restore func())
}

type boltStore struct {
	t   *scenario
	dir string
}

func newBoltStore(t *scenario) jobStore { return boltStore{t, filepath.Join(t.dir, "data")} }

func (b boltStore) flags() []string { return []string{"--data-dir", b.dir} }

func (b boltStore) content() string { return folderContent(b.t, b.dir) }

func (b boltStore) failWrites(p *process) func() { return fillDisk(b.t, p) }

func (b boltStore) backUp() func() {
	backup := filepath.Join(b.t.dir, "backup.db")
	p := must(b.t.spawn(nil, teardownd, "backup", "--data-dir", b.dir, "--output", backup))(b.t)
	require.Zero(b.t, p.status(), p.output())
	return func() { require.NoError(b.t, os.Rename(backup, filepath.Join(b.dir, "teardown.db"))) }
}

// fillDisk limits the size of a process's files, which it cannot tell from a full disk.
func fillDisk(t *scenario, p *process) (restoreWrites func()) {
	var original unix.Rlimit
	pid := p.cmd.Process.Pid
	require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &original))
	require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Max: original.Max}, nil))
	return func() { require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &original, nil)) }
}

// folderContent joins the files under a folder, and requires each to be private.
func folderContent(t *scenario, dir string) string {
	var all strings.Builder
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			require.Zero(t, must(entry.Info())(t).Mode().Perm()&0o077, "others can read %s", path)
			all.Write(must(os.ReadFile(path))(t))
		}
		return err
	}))
	return all.String()
}
