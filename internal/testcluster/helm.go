package testcluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// Helm returns the path of the helm program that tools/helm pins. The first
// call on a machine builds it, which takes minutes.
func Helm(ctx context.Context) (string, error) {
	controlPlane, _, err := findToolsModule()
	if err != nil {
		return "", err
	}
	module := filepath.Join(filepath.Dir(controlPlane), "helm")
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", fmt.Errorf("read Helm's pinned version: %w", err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a place for Helm: %w", err)
	}
	sum := sha256.Sum256(pins)
	program := filepath.Join(cache, "teardown", fmt.Sprintf("helm-%x", sum[:6]), "helm")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	if err := buildHelm(ctx, module, program); err != nil {
		return "", fmt.Errorf("build Helm: %w", err)
	}
	return program, nil
}

func buildHelm(ctx context.Context, module, program string) (err error) {
	if err := os.MkdirAll(filepath.Dir(program), 0o750); err != nil {
		return err
	}
	lock := flock.New(program + ".lock")
	if _, err := lock.TryLockContext(ctx, 250*time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if _, err := os.Stat(program); err == nil {
		return nil
	}
	fmt.Fprintf(os.Stderr, "Building %s. This happens once and takes a few minutes.\n", program)
	partial := program + ".partial"
	if _, err := runGo(ctx, module, "build", "-buildvcs=false", "-ldflags", "-s -w", "-o", partial, "helm.sh/helm/v4/cmd/helm"); err != nil {
		return err
	}
	return os.Rename(partial, program)
}
