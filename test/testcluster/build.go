package testcluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

// buildOnce returns the folder with the programs that a module under tools/ pins.
// It calls build only if this machine has not built those versions before.
func buildOnce(
	ctx context.Context, name string, build func(ctx context.Context, module, dir string) error,
) (_ string, err error) {
	module, pins, err := findToolsModule(name)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a place for %s: %w", name, err)
	}
	sum := sha256.Sum256(pins)
	dir := filepath.Join(cache, "teardown", fmt.Sprintf("%s-%x", name, sum[:6]))
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return "", err
	}

	// go test runs several packages side by side.
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	fmt.Fprintf(os.Stderr, "Building tools/%s into %s. This happens once, and takes some minutes.\n", name, dir)
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := build(ctx, module, partial); err != nil {
		return "", fmt.Errorf("build tools/%s: %w", name, errors.Join(err, os.RemoveAll(partial)))
	}
	return dir, os.Rename(partial, dir)
}

// findToolsModule returns a module's folder and its go.mod. It also searches from the
// working directory, because -trimpath leaves this file without a usable path.
func findToolsModule(name string) (dir string, pins []byte, err error) {
	_, source, _, _ := runtime.Caller(0)
	working, err := os.Getwd()
	if err != nil {
		return "", nil, fmt.Errorf("find tools/%s: %w", name, err)
	}
	for _, at := range []string{filepath.Dir(source), working} {
		for ; filepath.IsAbs(at) && at != filepath.Dir(at); at = filepath.Dir(at) {
			dir = filepath.Join(at, "tools", name)
			pins, err = os.ReadFile(filepath.Join(dir, "go.mod"))
			if err == nil {
				return dir, pins, nil
			}
		}
	}
	return "", nil, fmt.Errorf("tools/%s/go.mod not found: run inside a clone", name)
}
