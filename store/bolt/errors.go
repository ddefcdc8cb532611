package bolt

import (
	"errors"
	"fmt"
	"runtime/debug"
	"syscall"

	bberrors "go.etcd.io/bbolt/errors"

	"teardown.dev/teardown/store"
)

// What can be wrong with the file. Each comes with store.ErrUnavailable.
var (
	ErrLocked      = errors.New("another process has the file open")
	ErrDamaged     = errors.New("the file is damaged")
	ErrNewerFormat = errors.New("a newer teardown wrote the file")
	ErrFull        = errors.New("the disk is full")
)

var errClosed = errors.New("it has been closed")

// wrapError adds the file's name and the next step to a failure of the file.
// Errors about a job, such as ErrNotFound, are returned unchanged.
func (s *Store) wrapError(err error) error {
	switch {
	case err == nil, isJobError(err):
		return err
	case errors.Is(err, bberrors.ErrTimeout):
		err = ErrLocked
	case errors.Is(err, bberrors.ErrDatabaseNotOpen):
		err = errClosed
	case errors.Is(err, ErrDamaged):
		err = fmt.Errorf("%w; restore a backup, or move the file away to start empty", err)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		err = fmt.Errorf("%w: %w; free some space, or delete finished jobs", ErrFull, err)
	}
	return fmt.Errorf("%w: %s: %w", store.ErrUnavailable, s.path, err)
}

// markAsDamaged marks an error of bbolt.Open as damage, unless the system or the
// lock caused it. Not all of bbolt's complaints about a file have a type.
func markAsDamaged(err error) error {
	_, isSystemError := errors.AsType[syscall.Errno](err)
	if err == nil || isSystemError || errors.Is(err, bberrors.ErrTimeout) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// isJobError reports whether an error is about one job, and so says nothing of the file's health.
func isJobError(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrExists) || errors.Is(err, store.ErrNotDone)
}

// recoverDamage runs fn. bbolt panics or faults when it reads a damaged page, and that becomes ErrDamaged.
func recoverDamage(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return fn()
}

func jobError(id string, err error) error {
	return fmt.Errorf("job %q: %w", id, err)
}
