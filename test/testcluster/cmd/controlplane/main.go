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

	"teardown.dev/teardown/test/testcluster"
)

const usage = `Usage:
  controlplane build        build the programs if needed, and print their folder
  controlplane helm         build the Helm that tests use if needed, and print its path
  controlplane controllers  build Flux's controllers, the Helm operator and Helm if needed
  controlplane up           start a control plane, print its kubeconfig's path, and run until interrupted`

func main() {
	commands := map[string]func(context.Context) error{
		"build":       printing(testcluster.Binaries),
		"helm":        printing(testcluster.Helm),
		"controllers": testcluster.BuildControllers,
		"up":          up,
	}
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

func printing(build func(context.Context) (string, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		path, err := build(ctx)
		if err == nil {
			_, err = fmt.Println(path)
		}
		return err
	}
}

func up(ctx context.Context) error {
	cluster, err := testcluster.Start(ctx, testcluster.Options{})
	if err != nil {
		return err
	}
	_, err = fmt.Println(cluster.Kubeconfig)
	if err == nil {
		<-ctx.Done()
	}
	return errors.Join(err, cluster.Stop())
}
