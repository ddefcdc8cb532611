package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// growing compares a job with one ten times as large, each on a fresh server.
func (l *lab) growing() error {
	heading("Growth, over gRPC (one run)")
	var small time.Duration
	for _, size := range []int{l.growth, 10 * l.growth} {
		s, err := l.install(testcluster.ConfigMaps(size), size, byApply)
		if err != nil {
			return err
		}
		fresh, err := l.startServer("--data-dir", l.path(s.namespace))
		if err != nil {
			return errors.Join(err, fresh.stop())
		}
		if small == 0 {
			time.Sleep(2 * time.Second)
			fmt.Printf("  %-44s %s\n", "an idle server", fresh.memory("VmRSS"))
		}
		d, err := s.timeRemoval(func(s *app) error { return fresh.overGRPC(s.spec) })
		if err == nil {
			small = cmp.Or(small, d)
			line(fmt.Sprint(size, " ConfigMaps"), d, "%.1f× the first; at most %s", ratio(d, small), fresh.memory("VmHWM"))
		}
		if err := errors.Join(err, fresh.stop()); err != nil {
			return err
		}
	}
	return nil
}

// smallJobs installs several copies of one service, and returns a function that times their jobs.
func (l *lab) smallJobs() (func() (time.Duration, error), error) {
	var apps []*app
	for range 3 * l.runs {
		s, err := l.oneService().install(byApply)
		if err != nil {
			return nil, err
		}
		apps = append(apps, s)
	}
	return func() (time.Duration, error) {
		return medianOf(len(apps), func() (time.Duration, error) {
			s := apps[0]
			apps = apps[1:]
			time.Sleep(300 * time.Millisecond)
			return s.timeRemoval(overGRPC.remove)
		})
	}, nil
}

func (l *lab) smallJob() (time.Duration, error) {
	measure, err := l.smallJobs()
	if err != nil {
		return 0, err
	}
	return measure()
}

// neighbours times a small job beside a large one and a stuck one.
func (l *lab) neighbours() error {
	heading("One service, beside other jobs (median of %d)", 3*l.runs)
	alone, err := l.smallJob()
	if err != nil {
		return err
	}
	line("alone", alone, "")
	stuck, stuckErr := l.install(stuckConfigMaps(l.stuck), l.stuck, byApply)
	large, largeErr := l.install(testcluster.ConfigMaps(l.large), l.large, byApply)
	measure, err := l.smallJobs()
	if err := errors.Join(err, stuckErr, largeErr); err != nil {
		return err
	}
	stuckID, stuckErr := l.begin(stuck, func(job *v1.Job) bool { return job.GetAllAsked() })
	largeID, err := l.begin(large, func(job *v1.Job) bool { return job.GetCounts().GetDeleted() > 0 })
	if err := errors.Join(err, stuckErr); err != nil {
		return err
	}
	beside, err := measure()
	if err != nil {
		return err
	}
	if job, err := l.server.client.GetJob(l.server.ctx, &v1.GetJobRequest{Id: largeID}); err != nil || job.GetDone() {
		return errors.Join(err, errors.New("the large job ended before the small ones did: raise -large"))
	}
	name := fmt.Sprintf("beside %d being deleted and %d stuck", l.large, l.stuck)
	line(name, beside, "%.2f× as long as alone", ratio(beside, alone))
	return errors.Join(l.server.wait(largeID), stuck.removeFinalizers(), l.server.wait(stuckID))
}

func (l *lab) begin(s *app, underWay func(*v1.Job) bool) (string, error) {
	id, err := l.server.submit(s.spec)
	if err != nil {
		return "", err
	}
	return id, testcluster.Await(l.ctx, "the job to get under way", func(context.Context) (bool, error) {
		job, err := l.server.client.GetJob(l.server.ctx, &v1.GetJobRequest{Id: id})
		return underWay(job), err
	})
}

// livedIn fills the cluster with what a job has nothing to do with.
func (l *lab) livedIn() error {
	heading("One service, in a lived-in cluster (median of %d)", 3*l.runs)
	empty, err := l.smallJob()
	if err != nil {
		return err
	}
	line("in an empty cluster", empty, "")

	const namespaces = 10
	for range namespaces {
		if _, err := l.install(testcluster.ConfigMaps(l.unrelated/namespaces), 0, byApply); err != nil {
			return err
		}
	}
	full, err := l.smallJob()
	if err != nil {
		return err
	}
	line(fmt.Sprint("with ", l.unrelated, " unrelated objects"), full, "%.2f× as long", ratio(full, empty))

	var groups []string
	var crds string
	for i := range l.crds {
		groups = append(groups, fmt.Sprintf("kind%d.example.com", i))
		crds += testcluster.WidgetCRD(groups[i])
	}
	if _, err := l.cluster.Apply(l.ctx, "", crds); err != nil {
		return err
	}
	// The controller manager takes the new kinds up within 30 s, which is load of its own.
	time.Sleep(40 * time.Second)
	listing, err := medianOf(3*l.runs, func() (time.Duration, error) {
		time.Sleep(300 * time.Millisecond)
		// A write, as in any real cluster, so that no cache is current already.
		if _, err := l.cluster.NewNamespace(l.ctx, "bench"); err != nil {
			return 0, err
		}
		return timed(func() error {
			return inParallel(groups, 64, func(group string) error {
				widgets := l.cluster.Metadata.Resource(testcluster.WidgetResource(group)).Namespace("default")
				return errorOf(widgets.List(l.ctx, metav1.ListOptions{}))
			})
		})
	})
	if err != nil {
		return err
	}
	line(fmt.Sprint("listing ", l.crds, " more kinds once"), listing, "")
	withCRDs, err := l.smallJob()
	if err != nil {
		return err
	}
	name := fmt.Sprint("and with those ", l.crds, " CRDs")
	line(name, withCRDs, "longer by %.2f× that listing", ratio(withCRDs-full, listing))
	if l.baseline == nil {
		return nil
	}
	// The cluster cannot be emptied again, so the builds are compared in the full one.
	return l.race(l.oneService(), 3*l.runs)
}
