package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// app is one installed copy of a workload.
type app struct {
	*lab
	namespace string
	// file holds the manifest.
	manifest, file string
	// args and spec say the same thing, to the CLI and to the API.
	args []string
	spec *v1.Spec
	// all is everything that must go, dependents included.
	all     testcluster.Refs
	cleanUp func()
}

// installer puts an app's manifest into the cluster.
type installer func(*app) error

func byApply(s *app) (err error) {
	s.all, err = s.cluster.Apply(s.ctx, s.namespace, s.manifest)
	return err
}

func byHelm(s *app) error {
	chart := s.path(s.namespace)
	err := errors.Join(os.MkdirAll(filepath.Join(chart, "templates"), 0o700),
		os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: app, version: 1.0.0}"), 0o600),
		os.WriteFile(filepath.Join(chart, "templates", "all.yaml"), []byte(s.manifest), 0o600))
	s.args = []string{"--helm-release", "app"}
	s.spec.Targets = []*v1.Target{{Target: &v1.Target_HelmRelease{HelmRelease: &v1.ReleaseTarget{Name: "app"}}}}
	return errors.Join(err, s.exec("helm", "install", "app", chart, "-n", s.namespace))
}

func byKapp(s *app) error {
	s.args = []string{"--kapp-app", "app"}
	s.spec.Targets = []*v1.Target{{Target: &v1.Target_KappApp{KappApp: &v1.ReleaseTarget{Name: "app"}}}}
	return s.exec("kapp", "deploy", "-a", "app", "-n", s.namespace, "-f", s.file, "-y", "--wait=false",
		"--apply-concurrency=64", "--kube-api-qps=10000", "--kube-api-burst=10000")
}

// newApp makes a namespace, and installs nothing yet.
func (l *lab) newApp(manifest func(namespace string) string) (*app, error) {
	namespace, err := l.cluster.NewNamespace(l.ctx, "bench")
	if err != nil {
		return nil, err
	}
	s := &app{
		lab: l, namespace: namespace, manifest: manifest(namespace), file: l.path(namespace + ".yaml"),
		cleanUp: func() {},
	}
	s.args = []string{"-f", s.file}
	s.spec = &v1.Spec{Namespace: namespace, Targets: []*v1.Target{{Target: &v1.Target_Manifest{Manifest: s.manifest}}}}
	return s, os.WriteFile(s.file, []byte(s.manifest), 0o600)
}

// install puts a manifest that comes to this many objects into a namespace of its own.
func (l *lab) install(manifest string, objects int, by installer) (*app, error) {
	s, err := l.newApp(func(string) string { return manifest })
	if err == nil {
		err = by(s)
	}
	if err == nil {
		err = s.awaitSettled(objects, s.namespace)
	}
	return s, err
}

// awaitSettled waits until the controllers have made their objects and gone quiet,
// so that no contender races them.
func (s *app) awaitSettled(objects int, namespaces ...string) error {
	ctx, cancel := context.WithTimeout(s.ctx, 20*time.Minute)
	defer cancel()
	outside := slices.DeleteFunc(s.all, func(ref testcluster.Ref) bool { return ref.Namespace != "" })
	var before string
	return testcluster.Await(ctx, "the controllers to settle", func(ctx context.Context) (bool, error) {
		var state string
		s.all = slices.Clone(outside)
		for _, namespace := range namespaces {
			refs, err := s.cluster.Inventory(ctx, namespace)
			s.all = append(s.all, refs...)
			if err != nil {
				return false, err
			}
			for _, kind := range []string{"deployments", "replicasets"} {
				resource := schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: kind}
				list, err := s.cluster.Metadata.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
				if err != nil {
					return false, err
				}
				for _, item := range list.Items {
					state += item.ResourceVersion
				}
			}
		}
		settled := len(s.all) >= objects && state == before
		before = state
		time.Sleep(300 * time.Millisecond)
		return settled, nil
	})
}

func resourceOf(ref testcluster.Ref) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind))
	return resource
}

// timeRemoval times a contender: from its start until it has returned and an
// independent read finds nothing left. That last read is not counted.
func (s *app) timeRemoval(remove func(*app) error) (time.Duration, error) {
	defer s.cleanUp()
	start := time.Now()
	if err := remove(s); err != nil {
		return 0, err
	}
	for left := s.all; ; {
		elapsed := time.Since(start)
		var err error
		left, err = s.remaining(left)
		if err != nil || len(left) == 0 {
			return elapsed, err
		}
		if elapsed > 5*time.Minute {
			return 0, fmt.Errorf("%d objects remain, among them %s", len(left), left[0])
		}
		time.Sleep(elapsed / 100)
	}
}

// remaining reads few objects one by one, since a list can take 100 ms.
func (s *app) remaining(refs testcluster.Refs) (testcluster.Refs, error) {
	if len(refs) > 50 {
		return s.cluster.Remaining(s.ctx, refs)
	}
	var left testcluster.Refs
	var mu sync.Mutex
	err := inParallel(refs, 64, func(ref testcluster.Ref) error {
		exists, err := s.cluster.Exists(s.ctx, ref)
		mu.Lock()
		defer mu.Unlock()
		if exists {
			left = append(left, ref)
		}
		return err
	})
	return left, err
}

func inParallel[T any](all []T, limit int, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(limit)
	for _, one := range all {
		group.Go(func() error { return do(one) })
	}
	return group.Wait()
}

// bareDeletes is the floor. It knows every path beforehand, checks nothing and
// records nothing. It goes owners first only because controllers would replace their Pods.
func bareDeletes(s *app) error {
	const widgets = 0
	waves := make([]testcluster.Refs, 4)
	for _, ref := range s.all {
		waveOf := map[string]int{"Widget": widgets, "ReplicaSet": 2, "EndpointSlice": 2, "Endpoints": 2, "Pod": 3}
		wave, known := waveOf[ref.Kind]
		if !known {
			wave = 1
		}
		waves[wave] = append(waves[wave], ref)
	}
	background := metav1.DeletePropagationBackground
	for i, wave := range waves {
		err := inParallel(wave, 64, func(ref testcluster.Ref) error {
			client := s.cluster.Metadata.Resource(resourceOf(ref)).Namespace(ref.Namespace)
			err := client.Delete(s.ctx, ref.Name, metav1.DeleteOptions{PropagationPolicy: &background})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
		for err == nil && i == widgets && len(wave) > 0 {
			// The operator must outlive them. The last one asked is nearly always the last to go.
			var last testcluster.Refs
			last, err = s.remaining(wave[len(wave)-1:])
			if len(last) == 0 && err == nil {
				wave, err = s.remaining(wave)
			}
			time.Sleep(5 * time.Millisecond)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
