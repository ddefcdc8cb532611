package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"teardown.dev/teardown/test/testcluster"
	"teardown.dev/teardown/test/testdb"
)

// lab is the control plane, and the servers under test.
type lab struct {
	sizes
	ctx        context.Context
	bin, dir   string
	contenders *regexp.Regexp
	cluster    *testcluster.Cluster
	server     *server
	// database and replica are nil without PostgreSQL.
	database *testdb.Server
	replica  *server
	// baseline is the same cluster with another build of teardown, or nil.
	baseline *lab
}

func openLab(ctx context.Context, o options, contenders *regexp.Regexp) (l *lab, err error) {
	l = &lab{sizes: o.sizes, ctx: ctx, contenders: contenders}
	for _, peer := range []string{"kubectl", "helm"} {
		if _, err := exec.LookPath(peer); err != nil {
			return l, fmt.Errorf("%s is needed on PATH, and make bench installs it: %w", peer, err)
		}
	}
	l.cluster, err = testcluster.Start(ctx, testcluster.Options{})
	if err != nil {
		return l, err
	}
	l.database, err = testdb.Start(ctx)
	if errors.Is(err, testdb.ErrMissing) {
		fmt.Println("The PostgreSQL lines are left out:", err)
	} else if err != nil {
		return l, err
	}
	if o.baseline != "" {
		l.baseline = new(*l)
		if err := l.baseline.startBuild(o.baseline); err != nil {
			return l, err
		}
	}
	return l, l.startBuild(o.bin)
}

// startBuild starts the servers of the build in a folder.
func (l *lab) startBuild(bin string) (err error) {
	l.bin, err = filepath.Abs(bin)
	if err != nil {
		return err
	}
	l.dir, err = os.MkdirTemp("", "teardown-bench-")
	if err != nil {
		return err
	}
	l.server, err = l.startServer("--data-dir", l.path("data"))
	if err != nil || l.database == nil {
		return err
	}
	url, err := l.database.NewDatabase(l.ctx)
	if err != nil {
		return err
	}
	l.replica, err = l.startServer("--database-url", url)
	return err
}

func (l *lab) stopBuild() error {
	return errors.Join(l.server.stop(), l.replica.stop(), os.RemoveAll(l.dir))
}

func (l *lab) close() error {
	err := l.stopBuild()
	if l.baseline != nil {
		err = errors.Join(err, l.baseline.stopBuild())
	}
	if l.database != nil {
		err = errors.Join(err, l.database.Stop())
	}
	if l.cluster != nil {
		err = errors.Join(err, l.cluster.Stop())
	}
	return err
}

func (l *lab) path(name ...string) string { return filepath.Join(append([]string{l.dir}, name...)...) }

// command prepares a program that can reach only the lab's cluster.
func (l *lab) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	if strings.HasPrefix(program, "teardown") {
		program = filepath.Join(l.bin, program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"HOME=" + l.dir, "KUBECONFIG=" + l.cluster.Kubeconfig, "TEARDOWN_TOKEN=" + l.cluster.Token}
	return cmd
}

func (l *lab) exec(program string, args ...string) error {
	_, err := l.output(program, args...)
	return err
}

func (l *lab) output(program string, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := l.command(l.ctx, program, args...)
	cmd.Stdout = &out
	cmd.Stderr = &out
	if err := cmd.Run(); err != nil {
		tail := out.Bytes()[max(0, out.Len()-2000):]
		return "", fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, tail)
	}
	return out.String(), nil
}

func (l *lab) versions() string {
	version := regexp.MustCompile(`(Server )?Version: v1\S+|v[34]\.\d+\.\d+|version \S+`)
	var all []string
	for _, call := range [][]string{{"kubectl", "version"}, {"helm", "version", "--short"}, {"kapp", "version"}} {
		if out, err := l.output(call[0], call[1:]...); err == nil {
			all = append(all, call[0]+" "+strings.Join(version.FindAllString(out, -1), ", "))
		}
	}
	return strings.Join(all, "; ")
}

// timed returns how long a function takes.
func timed(do func() error) (time.Duration, error) {
	start := time.Now()
	err := do()
	return time.Since(start), err
}

// medianOf runs a measurement several times.
func medianOf(runs int, measure func() (time.Duration, error)) (time.Duration, error) {
	var all []time.Duration
	for range runs {
		d, err := measure()
		if err != nil {
			return 0, err
		}
		all = append(all, d)
	}
	return median(all), nil
}

func median(all []time.Duration) time.Duration { return slices.Sorted(slices.Values(all))[len(all)/2] }

func heading(format string, args ...any) { fmt.Printf("\n"+format+"\n", args...) }

func line(name string, d time.Duration, format string, args ...any) {
	fmt.Printf("  %-44s %8.3f s  %s\n", name, d.Seconds(), fmt.Sprintf(format, args...))
}

func ratio(a, b time.Duration) float64 { return a.Seconds() / b.Seconds() }
