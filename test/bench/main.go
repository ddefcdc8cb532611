// Command bench times teardown, its peers and bare DELETEs on the same
// workloads, on one control plane with Kubernetes' default settings.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"syscall"
)

// sizes are the parameters of the workloads.
type sizes struct {
	runs                                            int
	services, pods, configMaps, widgets, namespaces int
	unrelated, crds, growth, jobs, large, stuck     int
}

// options are the command's flags.
type options struct {
	sizes
	bin, baseline string
	only, who     string
}

// sections run in this order, since the later ones leave the cluster fuller.
var sections = []struct {
	name string
	run  func(*lab) error
}{
	{"one-service", func(l *lab) error { return l.race(l.oneService(), 3*l.runs) }},
	{"services", func(l *lab) error { return l.race(l.manyServices(), l.runs) }},
	{"pods", func(l *lab) error { return l.race(l.manyPods(), l.runs) }},
	{"configmaps", func(l *lab) error { return l.race(l.flatSet(), l.runs) }},
	{"operator", func(l *lab) error { return l.race(l.operator(), l.runs) }},
	{"namespaces", func(l *lab) error { return l.race(l.previews(), 1) }},
	{"release", func(l *lab) error { return l.race(l.release(), l.runs) }},
	{"targets", (*lab).targets},
	{"requests", forEachBuild((*lab).requests)},
	{"fairness", forEachBuild((*lab).fairness)},
	{"many-jobs", forEachBuild((*lab).manyJobs)},
	{"watcher", forEachBuild((*lab).stalledWatcher)},
	{"growth", forEachBuild((*lab).growing)},
	{"neighbours", forEachBuild((*lab).neighbours)},
	{"lived-in", (*lab).livedIn},
}

// forEachBuild repeats a section with the baseline, if there is one.
func forEachBuild(section func(*lab) error) func(*lab) error {
	return func(l *lab) error {
		err := section(l)
		if err != nil || l.baseline == nil {
			return err
		}
		fmt.Print("\nThe same with the baseline:")
		return section(l.baseline)
	}
}

func main() {
	var s options
	flag.StringVar(&s.bin, "bin", "bin", "`folder` that holds teardown and teardownd")
	flag.StringVar(&s.baseline, "baseline", "", "`folder` that holds another build of them, to compare with")
	flag.StringVar(&s.only, "only", "", "run only the sections that match this `regexp`")
	flag.StringVar(&s.who, "who", "", "time only the contenders that match this `regexp`")
	flag.IntVar(&s.runs, "runs", 3, "runs for each median")
	flag.IntVar(&s.services, "services", 50, "services in an application")
	flag.IntVar(&s.pods, "pods", 500, "Pods in one Deployment")
	flag.IntVar(&s.configMaps, "configmaps", 2000, "objects in a flat set")
	flag.IntVar(&s.widgets, "widgets", 100, "finalized resources of an operator")
	flag.IntVar(&s.namespaces, "namespaces", 10, "Namespaces with running Pods")
	flag.IntVar(&s.unrelated, "unrelated", 50_000, "objects in other namespaces of a lived-in cluster")
	flag.IntVar(&s.crds, "crds", 200, "CRDs in a lived-in cluster")
	flag.IntVar(&s.growth, "growth", 10_000, "objects in a job that is compared with one ten times as large")
	flag.IntVar(&s.jobs, "jobs", 100, "small jobs at once")
	flag.IntVar(&s.large, "large", 50_000, "objects in the job beside a small one")
	flag.IntVar(&s.stuck, "stuck", 5000, "stuck objects beside a small job")
	flag.Parse()
	if err := run(s); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(o options) (err error) {
	wanted, onlyErr := regexp.Compile(o.only)
	contenders, whoErr := regexp.Compile(o.who)
	if err := errors.Join(onlyErr, whoErr); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l, err := openLab(ctx, o, contenders)
	defer func() { err = errors.Join(err, l.close()) }()
	if err != nil {
		return err
	}
	fmt.Printf("%d cores; %s\n", runtime.NumCPU(), l.versions())
	for _, section := range sections {
		if wanted.MatchString(section.name) {
			if err := section.run(l); err != nil {
				return fmt.Errorf("%s: %w", section.name, err)
			}
		}
	}
	return nil
}
