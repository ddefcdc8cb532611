package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// byFlux installs an app under a Kustomization whose controller is waiting on a health check.
func byFlux(s *app) error {
	const checking = `status:
  conditions: [{type: Reconciling, status: "True", reason: Progressing, message: Running health checks}]`
	refs, err := s.cluster.Apply(s.ctx, s.namespace, testcluster.ManagerCRDs()+testcluster.Kustomization("app")+checking)
	if err != nil {
		return err
	}
	flux, err := s.cluster.StartFlux(s.ctx, refs.Find("Kustomization", "app"), s.manifest)
	if err != nil {
		return err
	}
	flux.SetBusy(true)
	s.cleanUp = flux.Stop
	s.args = []string{"Kustomization/app"}
	s.spec.Targets = []*v1.Target{objectTarget("Kustomization", "app")}
	return nil
}

func bySelector(s *app) error {
	kinds := []string{"deploy", "svc", "sa", "cm", "secret", "role", "rolebinding"}
	s.args = []string{strings.Join(kinds, ","), "-l", "app"}
	s.spec.Targets = []*v1.Target{{Target: &v1.Target_Selector{Selector: &v1.Selector{Kinds: kinds, Labels: "app"}}}}
	return byApply(s)
}

func byName(s *app) error {
	err := byApply(s)
	s.args = nil
	s.spec.Targets = nil
	for _, ref := range s.all {
		s.args = append(s.args, ref.Kind+"/"+ref.Name)
		s.spec.Targets = append(s.spec.Targets, objectTarget(ref.Kind, ref.Name))
	}
	return err
}

// across prints a measurement through each interface, on one line for each build. The builds take turns.
func (l *lab) across(name string, measure func(build *lab, i int) (time.Duration, error)) error {
	builds := []*lab{l}
	if l.baseline != nil {
		builds = append(builds, l.baseline)
	}
	rows := map[*lab]string{}
	for i := range interfaces {
		times := map[*lab][]time.Duration{}
		for range 3 * l.runs {
			for _, build := range builds {
				d, err := measure(build, i)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", name, interfaces[i].name, err)
				}
				times[build] = append(times[build], d)
			}
		}
		for _, build := range builds {
			rows[build] += fmt.Sprintf(" %8.3f s", median(times[build]).Seconds())
		}
	}
	fmt.Printf("  %-36s%s\n", name, rows[l])
	if l.baseline != nil {
		fmt.Printf("  %-36s%s\n", baselineSuffix, rows[l.baseline])
	}
	return nil
}

// targets times each kind of target, and the calls that only read.
func (l *lab) targets() error {
	const services = 3
	heading("%-38s %10s %10s %10s", fmt.Sprintf("%d services, by each kind of target", services), "CLI", "REST", "gRPC")
	for _, target := range []struct {
		name string
		by   installer
	}{
		{"manifest", byApply},
		{"named objects", byName},
		{"selector", bySelector},
		{"Helm release", byHelm},
		{"kapp app", byKapp},
		{"Flux Kustomization", byFlux},
	} {
		if _, err := exec.LookPath("kapp"); err != nil && target.name == "kapp app" {
			continue
		}
		if err := l.across(target.name, func(build *lab, i int) (time.Duration, error) {
			s, err := build.install(testcluster.Services(services), services*objectsPerService, target.by)
			if err != nil {
				return 0, err
			}
			return s.timeRemoval(interfaces[i].remove)
		}); err != nil {
			return err
		}
	}
	for _, size := range []int{10, l.configMaps} {
		if err := l.reads(size); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) reads(size int) error {
	s, err := l.install(stuckConfigMaps(size), size, byApply)
	if err == nil {
		err = bareDeletes(s)
	}
	if err != nil {
		return err
	}
	spec, err := protojson.Marshal(s.spec)
	if err != nil {
		return err
	}
	rest := func(method, path, body string) func(*lab) error {
		return func(build *lab) error { return errorOf(build.server.call(method, path, []byte(body))) }
	}
	command := func(args ...string) func(*lab) error {
		return func(build *lab) error { return build.exec("teardown", append(args, "-n", s.namespace)...) }
	}
	for _, read := range []struct {
		name string
		ways []func(*lab) error
	}{
		{"plan", []func(*lab) error{
			command(append([]string{"plan"}, s.args...)...),
			rest(http.MethodPost, "/v1/jobs:plan", string(spec)),
			func(build *lab) error {
				return errorOf(build.server.client.PlanJob(build.server.ctx, &v1.PlanJobRequest{Spec: s.spec}))
			},
		}},
		{"why", []func(*lab) error{
			command("why"),
			rest(http.MethodPost, "/v1/resources:explain", `{"namespace": "`+s.namespace+`"}`),
			func(build *lab) error {
				request := &v1.ExplainResourcesRequest{Namespace: s.namespace}
				return errorOf(build.server.client.ExplainResources(build.server.ctx, request))
			},
		}},
		{"orphans", []func(*lab) error{
			command("orphans"),
			rest(http.MethodGet, "/v1/orphans?namespace="+s.namespace, ""),
			func(build *lab) error {
				return errorOf(build.server.client.ListOrphans(build.server.ctx, &v1.ListOrphansRequest{Namespace: s.namespace}))
			},
		}},
	} {
		name := fmt.Sprintf("%s, %d stuck objects", read.name, size)
		if err := l.across(name, func(build *lab, i int) (time.Duration, error) {
			// Back to back, each list would wait 100 ms for the one before.
			time.Sleep(200 * time.Millisecond)
			return timed(func() error { return read.ways[i](build) })
		}); err != nil {
			return err
		}
	}
	return s.removeFinalizers()
}

func errorOf[T any](_ T, err error) error { return err }

func stuckConfigMaps(n int) string {
	return strings.ReplaceAll(testcluster.ConfigMaps(n), "labels:", "finalizers: [example.com/hold], labels:")
}

func (s *app) removeFinalizers() error {
	return inParallel(s.all, 64, func(ref testcluster.Ref) error {
		return s.cluster.Patch(s.ctx, ref, `{"metadata":{"finalizers":null}}`)
	})
}

func objectTarget(kind, name string) *v1.Target {
	return &v1.Target{Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: kind, Name: name}}}
}
