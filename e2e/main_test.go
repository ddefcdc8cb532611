package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"teardown.dev/teardown/internal/testcluster"
)

// shared is the cluster of every test that needs none of its own.
var shared *testcluster.Cluster

func TestMain(m *testing.M) {
	// These tests mostly wait, so more run at once than there are cores.
	err := flag.Set("test.parallel", "6")
	code := 1
	if err == nil {
		shared, err = testcluster.Start(context.Background(), testcluster.Options{Fast: true, Audit: true})
	}
	if err == nil {
		code = m.Run()
		err = errors.Join(shared.Stop(), stopControllers())
	}
	if err == nil && code == 0 {
		err = goleak.Find()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}
