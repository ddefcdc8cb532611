package main

import (
	"context"
	"fmt"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// manyJobs deletes many small services at once, each as a job of its own.
func (l *lab) manyJobs() error {
	heading("%d small jobs at once (one run)", l.jobs)
	var times []time.Duration
	for _, c := range []struct {
		contender
		atOnce int
	}{{kubectl, 16}, {overREST, l.jobs}} {
		if !l.isWanted(c.contender) {
			continue
		}
		whole := &app{lab: l, cleanUp: func() {}}
		var apps []*app
		var namespaces []string
		for range l.jobs {
			s, err := l.newApp(func(string) string { return testcluster.Services(1) })
			if err == nil {
				err = byApply(s)
			}
			if err != nil {
				return err
			}
			apps = append(apps, s)
			namespaces = append(namespaces, s.namespace)
		}
		if err := whole.awaitSettled(l.jobs*objectsPerService, namespaces...); err != nil {
			return err
		}
		d, err := whole.timeRemoval(func(*app) error { return inParallel(apps, c.atOnce, c.remove) })
		if err != nil {
			return err
		}
		var note string
		times = append(times, d)
		if len(times) > 1 {
			note = fmt.Sprintf("%.1f× as fast as kubectl", ratio(times[0], d))
		}
		line(fmt.Sprintf("%s, %d at a time", c.name, c.atOnce), d, "%s", note)
	}
	return nil
}

// stalledWatcher checks that a client which stops reading its events does not slow a job.
func (l *lab) stalledWatcher() error {
	heading("A job of %d ConfigMaps (median of %d)", l.configMaps, l.runs)
	alone, err := medianOf(l.runs, func() (time.Duration, error) { return l.timeFlatSet(false) })
	if err != nil {
		return err
	}
	line("with no watcher", alone, "")
	watched, err := medianOf(l.runs, func() (time.Duration, error) { return l.timeFlatSet(true) })
	if err != nil {
		return err
	}
	line("with one that stops reading", watched, "%.2f× as long", ratio(watched, alone))
	return nil
}

func (l *lab) timeFlatSet(withStalledWatcher bool) (time.Duration, error) {
	s, err := l.flatSet().install(byApply)
	if err != nil {
		return 0, err
	}
	ctx, stopWatching := context.WithCancel(l.server.ctx)
	defer stopWatching()
	return s.timeRemoval(func(s *app) error {
		id, err := l.server.submit(s.spec)
		if err == nil && withStalledWatcher {
			_, err = l.server.client.WatchEvents(ctx, &v1.WatchEventsRequest{Id: id})
		}
		if err != nil {
			return err
		}
		return l.server.wait(id)
	})
}
