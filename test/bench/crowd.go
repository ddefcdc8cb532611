package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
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
		if !l.enters(c.contender) {
			continue
		}
		whole := &stage{lab: l, cleanUp: func() {}}
		var stages []*stage
		var namespaces []string
		for range l.jobs {
			s, err := l.newStage(func(string) string { return testcluster.Services(1) })
			if err == nil {
				err = byApply(s)
			}
			if err != nil {
				return err
			}
			stages, namespaces = append(stages, s), append(namespaces, s.namespace)
		}
		if err := whole.settle(l.jobs*objectsPerService, namespaces...); err != nil {
			return err
		}
		d, err := whole.clock(func(*stage) error { return inParallel(stages, c.atOnce, c.remove) })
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

// crowd measures what watching and polling cost.
func (l *lab) crowd() error {
	heading("Watchers of a job of %d ConfigMaps (median of %d)", l.configMaps, l.runs)
	var alone time.Duration
	for _, audience := range []struct {
		name    string
		streams int
		read    bool
	}{{"none", 0, false}, {"one that stops reading", 1, false}, {fmt.Sprint(l.watchers), l.watchers, true}} {
		d, err := medianOf(l.runs, func() (time.Duration, error) { return l.watched(audience.streams, audience.read) })
		if err != nil {
			return err
		}
		alone = cmp.Or(alone, d)
		line(audience.name, d, "%.2f× as long as with none", ratio(d, alone))
	}
	return nil
}

// watched times a job that has an audience from its first moment.
func (l *lab) watched(streams int, read bool) (time.Duration, error) {
	s, err := l.flatSet().set(byApply)
	if err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancel(l.server.ctx)
	var watchers sync.WaitGroup
	var broken atomic.Pointer[error]
	d, err := s.clock(func(s *stage) error {
		id, err := l.server.submit(s.spec)
		for range streams {
			watchers.Go(func() {
				stream, err := l.server.client.WatchEvents(ctx, &v1.WatchEventsRequest{Id: id})
				for err == nil && read {
					_, err = stream.Recv()
				}
				if err != nil && !errors.Is(err, io.EOF) && ctx.Err() == nil {
					broken.Store(&err)
				}
			})
		}
		return errors.Join(err, l.server.wait(id))
	})
	stop()
	watchers.Wait()
	if broken.Load() != nil {
		return 0, *broken.Load()
	}
	return d, err
}

// polling compares the rate of a job's status with that of /healthz.
func (l *lab) polling(s *server, id string, objects int) error {
	rate := func(path string) (float64, error) {
		const clients, span = 8, 2 * time.Second
		var answers atomic.Int64
		end := time.Now().Add(span)
		err := inParallel(make([]int, clients), clients, func(int) error {
			for ; time.Now().Before(end); answers.Add(1) {
				if _, err := s.call(http.MethodGet, path, nil); err != nil {
					return err
				}
			}
			return nil
		})
		return float64(answers.Load()) / span.Seconds(), err
	}
	health, healthErr := rate("/healthz")
	status, err := rate("/v1/jobs/" + id)
	fmt.Printf("  %-44s %8.0f /s  %.2f of the rate of /healthz\n", fmt.Sprintf("polling the job of %d", objects), status, status/health)
	return errors.Join(err, healthErr)
}
