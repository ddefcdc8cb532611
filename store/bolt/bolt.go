// Package bolt keeps jobs in one bbolt file, for one process at a time.
//
// One goroutine writes, and commits together whatever has queued. The records
// of unfinished jobs are also in memory, where they change only after a commit
// has reached the disk. bbolt itself shows a commit to readers just before its
// last sync, so memory decides which jobs and events exist.
package bolt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	"k8s.io/utils/lru"

	"teardown.dev/teardown/store"
)

const (
	lockTimeout = 50 * time.Millisecond
	// recentJobs is how many finished jobs keep their record in memory.
	recentJobs = 256
)

// Store is a store.Store in a bbolt file.
type Store struct {
	path string
	db   *bbolt.DB

	writes  chan *write
	closing chan struct{}
	stopped chan struct{}
	close   func() error
	// uncertainWrite is set when a commit may or may not have reached the disk. It then fails
	// every write until the file is opened again. Only the writer goroutine uses it.
	uncertainWrite error

	mu          sync.RWMutex
	unfinished  map[string]*job
	recent      *lru.Cache // ID → store.Listed
	newest      uint64     // the last position that has reached the disk
	deletions   uint64     // counts deletions, so that a read does not cache a job deleted meanwhile
	writeFailed bool

	signals store.Signals
}

var _ store.Store = (*Store)(nil)

// Open opens the file at path, and creates it and its folder if need be. The
// error is ErrLocked if another process has it open.
func Open(path string) (*Store, error) {
	s := &Store{
		path:       path,
		writes:     make(chan *write),
		closing:    make(chan struct{}),
		stopped:    make(chan struct{}),
		unfinished: map[string]*job{},
		recent:     lru.New(recentJobs),
	}
	if err := s.openFile(); err != nil {
		return nil, s.wrapError(err)
	}
	if err := recoverDamage(func() error { return s.db.View(s.load) }); err != nil {
		return nil, errors.Join(s.wrapError(err), s.db.Close())
	}
	s.close = sync.OnceValue(s.shutDown)
	go s.writeLoop()
	return s, nil
}

func (s *Store) openFile() error {
	created := missingPaths(s.path)
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	options := &bbolt.Options{
		Timeout: lockTimeout,
		// A commit's own fdatasync records the file's new size.
		NoGrowSync: true,
		// The free list stays on disk: rebuilding it reads the whole file, in a
		// goroutine whose panics cannot be caught.
		FreelistType: bbolt.FreelistMapType,
		NoStatistics: true,
	}
	// Mapping again waits for every reader, so start with room to grow. Windows
	// would make the file itself that large.
	if runtime.GOOS != "windows" {
		options.InitialMmapSize = 256 << 20
	}
	err := recoverDamage(func() (err error) {
		s.db, err = bbolt.Open(s.path, 0o600, options)
		return markAsDamaged(err)
	})
	if err != nil {
		return err
	}
	for _, path := range created {
		if err := syncFolder(filepath.Dir(path)); err != nil {
			return errors.Join(err, s.db.Close())
		}
	}
	return nil
}

// missingPaths returns path and those of its parents that do not exist.
func missingPaths(path string) []string {
	var paths []string
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		paths = append(paths, path)
	}
	return paths
}

// syncFolder makes the names in a folder durable, which syncing a file does not.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// load checks the file, and reads its unfinished jobs.
func (s *Store) load(tx *bbolt.Tx) error {
	info, err := os.Stat(s.path)
	if err != nil {
		return err
	}
	if info.Size() < tx.Size() {
		return fmt.Errorf("%w: it has %d of its %d bytes", ErrDamaged, info.Size(), tx.Size())
	}
	if isEmpty(tx) {
		return nil
	}
	if err := checkFormat(tx); err != nil {
		return err
	}
	s.newest = tx.Bucket(recordsBucket).Sequence()
	return tx.Bucket(unfinishedBucket).ForEach(func(key, mark []byte) error {
		record, err := readRecord(tx, decodeKey(key))
		if err != nil {
			return err
		}
		j := newJob(decodeKey(key), record)
		if string(mark) == cancelledMark {
			j.cancel()
		}
		s.unfinished[record.GetJob().GetId()] = j
		return nil
	})
}

// Ping reports whether the store can take writes. It writes only after a failed
// write, to find out whether the store has recovered.
func (s *Store) Ping(ctx context.Context) error {
	if err := s.checkOpen(ctx); err != nil {
		return err
	}
	s.mu.RLock()
	failed := s.writeFailed
	s.mu.RUnlock()
	if !failed {
		return nil
	}
	return s.write(ctx, writeFormat, func() {})
}

// Subscribe implements store.Store. Closing the store signals too.
func (s *Store) Subscribe(id string) (<-chan struct{}, func()) { return s.signals.Subscribe(id) }

// Backup writes a consistent copy of the file, which Open accepts. Jobs keep running meanwhile,
// but a write that has to enlarge the memory map waits until the copy is complete.
func (s *Store) Backup(w io.Writer) error {
	return recoverDamage(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			if _, err := tx.WriteTo(w); err != nil {
				return fmt.Errorf("copying %s: %w", s.path, err)
			}
			return nil
		})
	})
}

// Close waits for the writes under way, and unlocks the file.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() error {
	close(s.closing)
	<-s.stopped
	s.signals.SendAll()
	return s.wrapError(s.db.Close())
}

func (s *Store) checkOpen(ctx context.Context) error {
	select {
	case <-s.closing:
		return s.wrapError(errClosed)
	default:
		return ctx.Err()
	}
}
