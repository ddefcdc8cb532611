package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// contender is one way to remove an app.
type contender struct {
	name    string
	install installer
	remove  func(*app) error
}

// workload is a race between peers and teardown.
type workload struct {
	title     string
	install   func(installer) (*app, error)
	peers     []contender
	teardowns []contender
}

var (
	floor   = contender{"floor: bare DELETEs", byApply, bareDeletes}
	kubectl = contender{"kubectl delete --wait=false", byApply, func(s *app) error {
		return s.exec("kubectl", append([]string{"delete", "--wait=false", "-n", s.namespace}, s.args...)...)
	}}
	helm = contender{"helm uninstall", byHelm, func(s *app) error {
		return s.exec("helm", "uninstall", "app", "-n", s.namespace)
	}}
	helmWait = contender{"helm uninstall --wait", byHelm, func(s *app) error {
		return s.exec("helm", "uninstall", "app", "--wait", "-n", s.namespace)
	}}
	kapp = contender{"kapp delete, 64 at a time", byKapp, func(s *app) error {
		return s.exec("kapp", "delete", "-a", "app", "-n", s.namespace, "-y",
			"--apply-concurrency=64", "--wait-concurrency=64", "--wait-check-interval=50ms",
			"--kube-api-qps=10000", "--kube-api-burst=10000")
	}}

	embedded = contender{"teardown, embedded CLI", byApply, func(s *app) error { return s.teardown("run", "--yes") }}
	remote   = contender{"teardown, CLI with --server", byApply, func(s *app) error {
		return s.teardown("run", "--yes", "--server", s.server.GRPC)
	}}
	overREST = contender{"teardown, REST", byApply, func(s *app) error { return s.server.overREST(s.spec) }}
	overGRPC = contender{"teardown, gRPC", byApply, func(s *app) error { return s.server.overGRPC(s.spec) }}
	postgres = contender{"teardown, gRPC, on PostgreSQL", byApply, func(s *app) error {
		return s.replica.overGRPC(s.spec)
	}}

	interfaces = []contender{embedded, overREST, overGRPC}
)

func (s *app) teardown(args ...string) error {
	return s.exec("teardown", slices.Concat(args, []string{"-n", s.namespace}, s.args)...)
}

func (c contender) with(install installer) contender {
	c.install = install
	return c
}

// isWanted reports whether a contender was asked for, and can run here.
func (l *lab) isWanted(c contender) bool {
	switch {
	case !l.contenders.MatchString(c.name):
		return false
	case c.name == kapp.name:
		_, err := exec.LookPath("kapp")
		return err == nil
	case c.name == postgres.name:
		return l.replica != nil
	}
	return true
}

const baselineSuffix = " (baseline)"

// onBaseline returns one of teardown's contenders, run with the baseline build.
func (l *lab) onBaseline(c contender) contender {
	return contender{c.name + baselineSuffix, c.install, func(s *app) error {
		s.lab = l.baseline
		return c.remove(s)
	}}
}

// race times each contender on a workload. They take turns, so that a slow spell of the machine falls on all alike.
func (l *lab) race(w workload, runs int) error {
	heading("%s (median of %d)", w.title, runs)
	isUnwanted := func(c contender) bool { return !l.isWanted(c) }
	contenders := slices.DeleteFunc(slices.Concat(w.peers, []contender{floor}), isUnwanted)
	for _, c := range slices.DeleteFunc(slices.Clone(w.teardowns), isUnwanted) {
		contenders = append(contenders, c)
		if l.baseline != nil {
			contenders = append(contenders, l.onBaseline(c))
		}
	}
	times := map[string][]time.Duration{}
	for range runs {
		for _, c := range contenders {
			s, err := w.install(c.install)
			if err != nil {
				return fmt.Errorf("setting up for %s: %w", c.name, err)
			}
			d, err := s.timeRemoval(c.remove)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			times[c.name] = append(times[c.name], d)
		}
	}
	for _, c := range contenders {
		note := fmt.Sprintf("(%.3f to %.3f)", slices.Min(times[c.name]).Seconds(), slices.Max(times[c.name]).Seconds())
		if slices.ContainsFunc(w.teardowns, func(t contender) bool { return t.name == c.name }) {
			note += "  " + w.comparisons(c, times)
		}
		line(c.name, median(times[c.name]), "%s", note)
	}
	return nil
}

// comparisons sets one of teardown's times against those of the other contenders.
func (w workload) comparisons(c contender, times map[string][]time.Duration) string {
	own := median(times[c.name])
	var all []string
	compareWith := func(name, label string) {
		if len(times[name]) > 0 {
			all = append(all, fmt.Sprintf("%.2f× as long as %s", ratio(own, median(times[name])), label))
		}
	}
	compareWith(c.name+baselineSuffix, "the baseline")
	compareWith(floor.name, "the floor")
	if c.name == postgres.name {
		compareWith(overGRPC.name, "bbolt")
	}
	for _, peer := range w.peers {
		if len(times[peer.name]) > 0 {
			program := strings.Fields(peer.name)[0]
			all = append(all, fmt.Sprintf("%.1f× as fast as %s", ratio(median(times[peer.name]), own), program))
		}
	}
	return strings.Join(all, "; ")
}

// objectsPerService counts the 7 that are written and the 6 that Kubernetes derives.
const objectsPerService = 13

func (l *lab) plain(manifest string, objects int) func(installer) (*app, error) {
	return func(by installer) (*app, error) { return l.install(manifest, objects, by) }
}

func (l *lab) oneService() workload {
	return workload{
		"One service: 7 objects, 6 derived", l.plain(testcluster.Services(1), objectsPerService),
		[]contender{kubectl, helm}, append(slices.Clone(interfaces), remote, postgres),
	}
}

func (l *lab) manyServices() workload {
	return workload{
		fmt.Sprintf("%d services: %d objects, %d derived", l.services, 7*l.services, 6*l.services),
		l.plain(testcluster.Services(l.services), objectsPerService*l.services),
		[]contender{kubectl}, append(slices.Clone(interfaces), postgres),
	}
}

func (l *lab) release() workload {
	return workload{
		fmt.Sprintf("A Helm release of %d services", l.services),
		l.plain(testcluster.Services(l.services), objectsPerService*l.services),
		[]contender{helmWait}, []contender{embedded.with(byHelm)},
	}
}

func (l *lab) manyPods() workload {
	return workload{
		fmt.Sprintf("One Deployment of %d Pods", l.pods), l.plain(testcluster.Deployment("web", l.pods), l.pods+2),
		[]contender{kubectl}, interfaces,
	}
}

func (l *lab) flatSet() workload {
	return workload{
		fmt.Sprintf("%d ConfigMaps", l.configMaps), l.plain(testcluster.ConfigMaps(l.configMaps), l.configMaps),
		[]contender{kubectl, kapp}, append(slices.Clone(interfaces), postgres),
	}
}

// operator has no kubectl or Helm: they delete the operator with its resources, and never finish.
func (l *lab) operator() workload {
	const group = "bench.example.com"
	set := func(by installer) (*app, error) {
		if _, err := l.cluster.Apply(l.ctx, "", testcluster.WidgetCRD(group)); err != nil {
			return nil, err
		}
		s, err := l.newApp(func(namespace string) string {
			return testcluster.NamespacedOperatorManifest(group, namespace) + testcluster.Widgets(group, l.widgets)
		})
		if err == nil {
			err = by(s)
		}
		if err != nil {
			return nil, err
		}
		options := testcluster.OperatorOptions{Group: group, Namespace: s.namespace, Delay: 500 * time.Millisecond}
		operator, err := l.cluster.StartOperator(l.ctx, options)
		if err != nil {
			return nil, err
		}
		s.cleanUp = operator.Stop
		return s, s.awaitSettled(l.widgets+6, s.namespace)
	}
	title := fmt.Sprintf("An operator and %d finalized resources, 0.5 s of clean-up", l.widgets)
	return workload{title, set, nil, interfaces}
}

func (l *lab) previews() workload {
	set := func(installer) (*app, error) {
		s := &app{lab: l, namespace: "default", spec: &v1.Spec{}}
		var names []string
		for range l.namespaces {
			one, err := l.newApp(func(string) string { return testcluster.Services(1) })
			if err == nil {
				err = byApply(one)
			}
			if err != nil {
				return nil, err
			}
			names = append(names, one.namespace)
			s.args = append(s.args, "namespace/"+one.namespace)
			s.all = append(s.all, testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: one.namespace})
			s.spec.Targets = append(s.spec.Targets, objectTarget("Namespace", one.namespace))
		}
		kubelet, err := l.cluster.StartKubelet(l.ctx, testcluster.KubeletOptions{Namespaces: names})
		if err != nil {
			return nil, err
		}
		s.cleanUp = kubelet.Stop
		awaitPods := func(name string) error { return l.cluster.AwaitRunning(l.ctx, name, 3) }
		if err := inParallel(names, 1, awaitPods); err != nil {
			return nil, err
		}
		return s, s.awaitSettled(objectsPerService*l.namespaces, names...)
	}
	return workload{fmt.Sprintf("%d Namespaces with running Pods", l.namespaces), set, []contender{kubectl}, interfaces}
}
