package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

var clocks = scenario{
	name:  "clocks",
	title: "Each object has its own clock",
	publicReport: "An operator waited 30 s for each of several ConfigMaps in turn. They had gone at once,\n" +
		"but its reads could not see that (kepler-operator#271).",
	run: func(s *scenarioRun) {
		parallelDeletes(s)
		forbiddenReads(s)
	},
}

func parallelDeletes(s *scenarioRun) {
	refs := heldConfigMaps(s, "dashboard", 8)
	// Nothing goes until everything is terminating, so a tool that waited in turn would time out.
	released := make(chan error, 1)
	go func() {
		err := testcluster.Await(s.ctx, "every ConfigMap to be terminating", func(ctx context.Context) (bool, error) {
			return !slices.ContainsFunc(refs, func(ref testcluster.Ref) bool {
				live, err := s.cluster.Get(ctx, ref)
				return err != nil || live.GetDeletionTimestamp() == nil
			}), nil
		})
		if err == nil {
			time.Sleep(3 * time.Second)
			err = s.release(refs...)
		}
		released <- err
	}()

	s.narrate("Eight ConfigMaps take 3 s each to go. In turn, that would be 24 s.")
	s.teardown(0, "run", "-f", "dashboard.yaml", "-n", s.namespace, "--yes")
	s.check(<-released)
	s.requireGone(refs...)
	s.proved("all eight were terminating at once, and are gone.")
}

func forbiddenReads(s *scenarioRun) {
	refs := heldConfigMaps(s, "exporter", 2)
	var deletes atomic.Int32
	released := make(chan error, 1)
	s.proxy.Use(testcluster.When(testcluster.Request{Resource: "configmaps", Namespace: s.namespace},
		func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			switch {
			case r.Method == http.MethodDelete && !r.URL.Query().Has("dryRun"):
				next.ServeHTTP(w, r)
				if int(deletes.Add(1)) == len(refs) {
					released <- s.release(refs...)
				}
			case int(deletes.Load()) >= len(refs):
				forbid(w)
			default:
				testcluster.DropWatchEvents()(w, r, next)
			}
		}))

	s.narrate("Two more go at once, but from then on every read of them is forbidden.\n" +
		"teardown cannot know that they went, and says so instead of blaming a timeout.")
	s.teardown(1, "run", "-f", "exporter.yaml", "-n", s.namespace,
		"--resource-timeout", "4s", "--job-id", "blind", "--yes")
	job := s.requireJob("blind", v1.Job_FAILED)
	s.requireProblem(job, v1.Resource_UNVERIFIED, "is forbidden")
	s.require(int(job.GetCounts().GetUnverified()) == len(refs), "not all are UNVERIFIED: %v", job.GetCounts())
	s.require(int(deletes.Load()) >= len(refs), "not all were asked to go")
	s.check(<-released)
	s.requireGone(refs...)
	s.proved("they are gone, and were reported UNVERIFIED with the error, not TIMED_OUT.")
}

func forbid(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusForbidden)
	_, _ = fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 403, "reason": "Forbidden",
		"message": "configmaps is forbidden: the right to read them was revoked"}`)
}

// heldConfigMaps creates n of them, and saves their manifest as NAME.yaml.
func heldConfigMaps(s *scenarioRun, name string, n int) testcluster.Refs {
	var manifest string
	for i := range n {
		manifest += heldConfigMap(fmt.Sprintf("%s-%d", name, i+1))
	}
	s.save(name+".yaml", manifest)
	return s.apply(manifest)
}
