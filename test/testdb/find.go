package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// The environment variables that this package reads.
const (
	// BinariesVariable names the folder that holds initdb and postgres.
	BinariesVariable = "TEARDOWN_POSTGRES"
	// RequireVariable, set to 1, makes a test fail where it would skip.
	RequireVariable = "TEARDOWN_REQUIRE_POSTGRES"
)

// ErrMissing says that PostgreSQL is not installed.
var ErrMissing = errors.New("PostgreSQL is not installed: install Debian's or conda-forge's package postgresql, " +
	"or set " + BinariesVariable + " to the folder that holds initdb and postgres")

// Binaries returns the folder of PostgreSQL's programs, or ErrMissing.
func Binaries() (string, error) {
	if dir := os.Getenv(BinariesVariable); dir != "" {
		if !hasPrograms(dir) {
			return "", fmt.Errorf("%s: %s does not hold initdb and postgres", BinariesVariable, dir)
		}
		return filepath.Abs(dir)
	}
	// The pattern is well formed, so there is no error.
	dirs, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if path, err := exec.LookPath("postgres"); err == nil {
		path, err = filepath.EvalSymlinks(path)
		if err == nil {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	for _, dir := range slices.Backward(dirs) {
		if hasPrograms(dir) {
			return dir, nil
		}
	}
	return "", ErrMissing
}

func hasPrograms(dir string) bool {
	_, initdb := exec.LookPath(filepath.Join(dir, "initdb"))
	_, postgres := exec.LookPath(filepath.Join(dir, "postgres"))
	return initdb == nil && postgres == nil
}

// Test is what this package needs of a *testing.T or *testing.B.
type Test interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Skip(...any)
	Fatal(...any)
}

// Require skips a test if PostgreSQL is not installed, or fails it if
// RequireVariable is set.
func Require(t Test) {
	t.Helper()
	_, err := Binaries()
	if errors.Is(err, ErrMissing) && os.Getenv(RequireVariable) != "1" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// For is Require and Start, for a server that stops when the test ends.
func For(t Test) *Server {
	t.Helper()
	Require(t)
	s, err := Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Stop(); err != nil {
			t.Fatal(err)
		}
	})
	return s
}
