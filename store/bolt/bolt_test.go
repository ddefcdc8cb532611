package bolt_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Open {
		path := newPath(t)
		return func() (store.Store, error) { return bolt.Open(path) }
	})
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "jobs.db") }

func open(t testing.TB, path string) *bolt.Store {
	t.Helper()
	s, err := bolt.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func fileWith(t *testing.T, data []byte) string {
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func stat(t *testing.T, path string) os.FileInfo {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info
}

func TestFilesArePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes")
	}
	top := filepath.Join(t.TempDir(), "a")
	path := filepath.Join(top, "b", "jobs.db")
	open(t, path)
	require.EqualValues(t, 0o600, stat(t, path).Mode().Perm())
	require.EqualValues(t, 0o700, stat(t, filepath.Dir(path)).Mode().Perm())
	require.EqualValues(t, 0o700, stat(t, top).Mode().Perm())
}

func TestLocked(t *testing.T) {
	path := newPath(t)
	first := open(t, path)
	_, err := bolt.Open(path)
	require.ErrorIs(t, err, bolt.ErrLocked)
	require.ErrorContains(t, err, path)
	require.NoError(t, first.Close())
	open(t, path)
}

// format1 is a file that the first release wrote. Never replace it: every later
// version must open it.
func format1(t *testing.T) []byte {
	packed, err := os.ReadFile("testdata/format1.db.gz")
	require.NoError(t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	data, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	return data
}

func TestOpensFormat1(t *testing.T) {
	s := open(t, fileWith(t, format1(t)))
	ctx := t.Context()
	var ids []string
	for _, listed := range storetest.All(t, s.Jobs(ctx, 0)) {
		id := listed.Record.GetJob().GetId()
		ids = append(ids, id)
		require.Equal(t, "alice", listed.Record.GetCaller().GetUser())
		request, err := s.Request(ctx, id)
		require.NoError(t, err)
		storetest.Same(t, storetest.Request(id), request)
		graph, err := s.Graph(ctx, id)
		require.NoError(t, err)
		storetest.Same(t, storetest.Graph(), graph)
		steps := storetest.All(t, s.Steps(ctx, id, 0))
		require.Len(t, steps, 200)
		for i, step := range steps {
			storetest.Same(t, storetest.Step(i, v1.Resource_PENDING), step)
		}
		events, err := s.Events(ctx, id, 0, 1000)
		require.NoError(t, err)
		require.Len(t, events, int(listed.Record.GetSequence()))
		for i, event := range events {
			storetest.Same(t, storetest.Event(int64(i+1)), event)
		}
	}
	require.Equal(t, []string{"cancelled", "running", "done"}, ids)

	unclaimed, err := s.Unclaimed(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"running", "cancelled"}, unclaimed)
	lease, err := s.Claim(ctx, "cancelled")
	require.NoError(t, err)
	<-lease.Cancelled()

	repeat := storetest.Record("repeat")
	repeat.RequestId = "key"
	repeat.RequestDigest = []byte("digest")
	record, err := storetest.Create(t, s, repeat)
	require.NoError(t, err)
	require.Equal(t, "done", record.GetJob().GetId())
	expired, err := s.Expire(ctx, storetest.Epoch.Add(time.Second))
	require.NoError(t, err)
	require.Equal(t, 1, expired)
}

func edit(t *testing.T, path string, change func(*bbolt.Tx) error) {
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(change))
	require.NoError(t, db.Close())
}

func TestNewerFormat(t *testing.T) {
	path := fileWith(t, format1(t))
	edit(t, path, func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2"))
	})
	_, err := bolt.Open(path)
	require.ErrorIs(t, err, bolt.ErrNewerFormat)
	require.ErrorContains(t, err, "upgrade")
}

func TestAnotherProgramsFile(t *testing.T) {
	path := newPath(t)
	edit(t, path, func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte("recipes"))
		return err
	})
	_, err := bolt.Open(path)
	require.ErrorIs(t, err, bolt.ErrDamaged)
}

const pageSize = 4096 // of format1

func TestDamagedFile(t *testing.T) {
	good := format1(t)
	for name, data := range map[string][]byte{
		"a line of text":  []byte("not a database\n"),
		"a lot of text":   bytes.Repeat([]byte("not a database\n"), 10_000),
		"only the header": good[:2*pageSize],
		"half a header":   good[:pageSize],
		"cut short":       good[:len(good)/2],
		"zeros inside":    append(bytes.Clone(good[:2*pageSize]), make([]byte, len(good)-2*pageSize)...),
	} {
		t.Run(name, func(t *testing.T) {
			path := fileWith(t, data)
			_, err := bolt.Open(path)
			require.ErrorIs(t, err, bolt.ErrDamaged)
			require.ErrorIs(t, err, store.ErrUnavailable)
			require.ErrorContains(t, err, "restore a backup")
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, after), "the file was changed")
		})
	}
}

func TestAnyDamagedPageIsAnErrorNotAPanic(t *testing.T) {
	good := format1(t)
	noticed := 0
	for start := 2 * pageSize; start < len(good); start += pageSize {
		data := bytes.Clone(good)
		copy(data[start:], bytes.Repeat([]byte{0xA5}, pageSize))
		if err := useEverything(t, fileWith(t, data)); err != nil {
			require.ErrorIs(t, err, bolt.ErrDamaged, "page %d", start/pageSize)
			noticed++
		}
	}
	require.NotZero(t, noticed)
}

func useEverything(t *testing.T, path string) error {
	s, err := bolt.Open(path)
	if err != nil {
		return err
	}
	defer func() { require.NoError(t, s.Close()) }()
	if _, err := storetest.Create(t, s, storetest.Record("new")); err != nil {
		return err
	}
	for _, id := range []string{"done", "running", "cancelled"} {
		if _, err := s.Events(t.Context(), id, 0, 1000); err != nil {
			return err
		}
		for _, err := range s.Steps(t.Context(), id, 0) {
			if err != nil {
				return err
			}
		}
	}
	return s.Delete(t.Context(), "done")
}

func TestExpiryStopsTheFileGrowing(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	sizeAfter := func(rounds int) int64 {
		for range rounds {
			job := storetest.Start(t, s, storetest.Record("job"))
			job.Plan(2000)
			job.Apply(job.Next(4000))
			job.End(storetest.Epoch)
			_, err := s.Expire(t.Context(), time.Now())
			require.NoError(t, err)
		}
		return stat(t, path).Size()
	}
	settled := sizeAfter(5)
	require.LessOrEqual(t, sizeAfter(30), settled+settled/10)
}

func TestBackupIsConsistentUnderWrites(t *testing.T) {
	s := open(t, newPath(t))
	job := storetest.Start(t, s, storetest.Record("a"))
	job.Plan(100)
	var writer errgroup.Group
	writer.Go(func() error {
		for range 100 {
			change := job.Next(10)
			if err := job.Commit(t.Context(), change); err != nil {
				return err
			}
			job.Record = change.Record
		}
		return nil
	})
	for range 10 {
		var backup bytes.Buffer
		require.NoError(t, s.Backup(&backup))
		restored := open(t, fileWith(t, backup.Bytes()))
		record, err := restored.Job(t.Context(), "a")
		require.NoError(t, err)
		events, err := restored.Events(t.Context(), "a", 0, 10_000)
		require.NoError(t, err)
		require.Len(t, events, int(record.GetSequence()))
		require.Len(t, storetest.All(t, restored.Steps(t.Context(), "a", 0)), 100)
	}
	require.NoError(t, writer.Wait())
}

// BenchmarkSmallJob measures the store's cost in an embedded run: a new file, and eight commits.
func BenchmarkSmallJob(b *testing.B) {
	folder := b.TempDir()
	for i := 0; b.Loop(); i++ {
		s := open(b, filepath.Join(folder, fmt.Sprint(i)))
		job := storetest.Start(b, s, storetest.Record("a"))
		job.Plan(13)
		for range 5 {
			job.Apply(job.Next(5))
		}
		job.End(storetest.Epoch)
		require.NoError(b, s.Close())
	}
}

func BenchmarkLargeJob(b *testing.B) {
	const steps, perCommit = 100_000, 200
	for b.Loop() {
		job := storetest.Start(b, open(b, newPath(b)), storetest.Record("a"))
		job.Plan(steps)
		for first := 0; first < steps; first += perCommit {
			change := job.Next(2 * perCommit)
			change.Steps = make([]*storev1.Step, perCommit)
			for i := range perCommit {
				change.Steps[i] = storetest.Step(first+i, v1.Resource_DELETED)
			}
			job.Apply(change)
		}
	}
}
