package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"teardown.dev/teardown/test/testcluster"
)

// requests counts what a job sends, through a proxy.
func (l *lab) requests() error {
	heading("Load on the API server")
	proxy, err := l.cluster.StartProxy()
	if err != nil {
		return err
	}
	for _, w := range []workload{l.manyServices(), l.flatSet()} {
		s, err := w.install(byApply)
		if err != nil {
			return err
		}
		proxy.Reset()
		if err := s.teardown("run", "--yes", "--kubeconfig", proxy.Kubeconfig); err != nil {
			return err
		}
		all := proxy.Requests()
		planning := slices.IndexFunc(all, func(r testcluster.Request) bool { return r.Verb == "delete" || r.Verb == "watch" })
		perObject := float64(len(all)-planning) / float64(len(s.all))
		fmt.Printf("  %-44s %d requests to plan, then %.2f for each object\n", w.title, planning, perObject)
	}

	const warmUp, window = 10 * time.Second, 20 * time.Second
	s, err := l.install(stuckConfigMaps(l.stuck), l.stuck, byApply)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- s.teardown("run", "--yes", "--kubeconfig", proxy.Kubeconfig) }()
	proxy.Reset()
	if err := testcluster.Await(l.ctx, "every DELETE", func(context.Context) (bool, error) {
		return proxy.Count(testcluster.Request{Verb: "delete"}) >= l.stuck, nil
	}); err != nil {
		return err
	}
	time.Sleep(warmUp)
	proxy.Reset()
	time.Sleep(window)
	name := fmt.Sprint(l.stuck, " objects that only wait")
	fmt.Printf("  %-44s %d requests in %s\n", name, len(proxy.Requests()), window)
	return errors.Join(s.removeFinalizers(), <-done, proxy.Stop())
}

// tightLevel gives a namespace's accounts about three seats, and short queues.
const tightLevel = `
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: %[1]s}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 1
    borrowingLimitPercent: 0
    limitResponse: {type: Queue, queuing: {queues: 4, handSize: 2, queueLengthLimit: 4}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: %[1]s}
spec:
  priorityLevelConfiguration: {name: %[1]s}
  matchingPrecedence: 500
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: %[1]s, name: "*"}}]
    resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}]
`

// fairness runs a job and another client in one tight Priority and Fairness level.
func (l *lab) fairness() error {
	heading("Under a tight Priority and Fairness level")
	s, err := l.flatSet().install(byApply)
	if err != nil {
		return err
	}
	caller, callerErr := l.cluster.Account(l.ctx, s.namespace, "caller", testcluster.Rule("*", "*", "*"))
	other, otherErr := l.cluster.Account(l.ctx, s.namespace, "other", testcluster.Rule("", "serviceaccounts", "get"))
	level, err := l.cluster.Apply(l.ctx, "", fmt.Sprintf(tightLevel, s.namespace))
	if err := errors.Join(err, callerErr, otherErr); err != nil {
		return err
	}
	neighbour, err := kubernetes.NewForConfig(other.Config)
	if err != nil {
		return err
	}
	time.Sleep(2 * time.Second) // The API server takes the new level up in its own time.

	ctx, stop := context.WithCancel(l.ctx)
	var asked, refused int
	var reading sync.WaitGroup
	reading.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			// Without client-go's own retries, so that every 429 counts.
			r := neighbour.CoreV1().RESTClient().Get().MaxRetries(0).
				Namespace(s.namespace).Resource("serviceaccounts").Name("other")
			asked++
			if r.Do(l.ctx).Error() != nil {
				refused++
			}
		}
	})
	d, err := s.timeRemoval(func(s *app) error { return s.teardown("run", "--yes", "--kubeconfig", caller.Kubeconfig) })
	stop()
	reading.Wait()
	const format = "%d of another client's %d requests succeeded at the first try"
	line(fmt.Sprint(l.configMaps, " ConfigMaps"), d, format, asked-refused, asked)
	return errors.Join(err, inParallel(level, 1, func(ref testcluster.Ref) error { return l.cluster.Delete(l.ctx, ref) }))
}
