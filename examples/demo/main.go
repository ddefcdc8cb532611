// Command demo reproduces five reported failures of other tools against a real
// control plane, with the real teardown and teardownd. It checks each outcome
// against the cluster, and exits with status 1 if one is wrong.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/term"
)

// A scenario stops at the first failed check, if teardown does not do what it says.
type scenario struct {
	name, title string
	// publicReport is the public report that it is taken from.
	publicReport string
	run          func(*scenarioRun)
}

var scenarios = []scenario{clocks, separateErrors, flux, operator, orphan}

func main() {
	bin := flag.String("bin", "bin", "the `folder` that holds teardown and teardownd")
	flag.Parse()
	// If it were not caught, SIGPIPE would end `make demo | head` before it cleans up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *bin, flag.Args())
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin string, args []string) (err error) {
	numbers, err := choose(args)
	if err != nil {
		return err
	}
	out := narrator{Writer: os.Stdout, color: term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == ""}
	out.say(plain, "Starting etcd, kube-apiserver, kube-controller-manager and teardownd on loopback.")
	out.say(plain, "No container runs: the kubelet, the operators, Flux and OLM are stand-ins.")
	env, err := open(ctx, bin)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, env.close()) }()

	var wrong []int
	for _, n := range numbers {
		s := scenarios[n-1]
		out.say(heading, "\n%d. %s", n, s.title)
		out.say(plain, "%s", s.publicReport)
		err := env.run(ctx, s, out)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			out.say(bad, "✗ %v", err)
			wrong = append(wrong, n)
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("these scenarios went wrong: %v", wrong)
	}
	out.say(good, "\nThe cluster bore out every outcome.")
	return nil
}

// choose returns the numbers of the scenarios asked for, or of all.
func choose(args []string) (numbers []int, err error) {
	for _, arg := range args {
		n, err := strconv.Atoi(arg)
		if err != nil || n < 1 || n > len(scenarios) {
			return nil, fmt.Errorf("%q is no scenario: give numbers from 1 to %d", arg, len(scenarios))
		}
		numbers = append(numbers, n)
	}
	if len(args) == 0 {
		for i := range scenarios {
			numbers = append(numbers, i+1)
		}
	}
	return numbers, nil
}
