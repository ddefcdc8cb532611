// Command controlplane builds the test control plane, or runs one to try things
// by hand.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"teardown.dev/teardown/internal/testcluster"
)

const usage = `Usage:
  controlplane build   build the programs if needed, and print their folder
  controlplane up      start a control plane, print its kubeconfig's path, and run until interrupted`

func main() {
	commands := map[string]func(context.Context) error{"build": build, "up": up}
	if len(os.Args) != 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := commands[os.Args[1]](ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "controlplane:", err)
		os.Exit(1)
	}
}

func build(ctx context.Context) error {
	dir, err := testcluster.Binaries(ctx)
	if err != nil {
		return err
	}
	_, err = fmt.Println(dir)
	return err
}

func up(ctx context.Context) error {
	cluster, err := testcluster.Start(ctx, testcluster.Options{})
	if err != nil {
		return err
	}
	if _, err = fmt.Println(cluster.Kubeconfig); err == nil {
		<-ctx.Done()
	}
	return errors.Join(err, cluster.Stop())
}
