package testcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing/fstest"
)

// ControllersVariable is the environment variable that names a folder with argocd and redis-server.
// `make test-managers` sets it, in a network namespace of its own.
const ControllersVariable = "TEARDOWN_ARGOCD"

// Controllers are the real controllers of Flux, Argo CD and a Helm operator, as processes on one
// cluster. They are cluster administrators, as in a default installation. They run until the cluster's Stop.
type Controllers struct {
	// Proxy carries their requests to the cluster, and is where Hold blocks them.
	// Its address is not the API server's, so they treat it as a different cluster.
	Proxy *Proxy

	cluster *Cluster
	// artifacts is the URL of what source-controller would serve.
	artifacts string
	files     sync.Map
	processes []*process

	mu    sync.Mutex
	holds []Middleware
}

// StartControllers installs and starts them all. The cluster must not have ManagerCRDs.
func (c *Cluster) StartControllers(ctx context.Context) (*Controllers, error) {
	r, err := c.NewControllers()
	if err != nil {
		return nil, err
	}
	if err := r.StartFlux(ctx); err != nil {
		return nil, err
	}
	if err := r.StartArgoCD(ctx, ""); err != nil {
		return nil, err
	}
	return r, r.startHelmOperator(ctx)
}

// NewControllers starts none yet, for a test that needs one tool with settings of its own.
func (c *Cluster) NewControllers() (*Controllers, error) {
	if err := requireOnlyLoopback(); err != nil {
		return nil, err
	}
	proxy, err := c.StartProxy()
	if err != nil {
		return nil, err
	}
	r := &Controllers{cluster: c, Proxy: proxy}
	proxy.Use(r.applyHolds)
	return r, nil
}

// Kill ends the controllers as the loss of their node would: they finish nothing, and give up no Lease.
func (r *Controllers) Kill() error {
	var err error
	for _, p := range r.processes {
		err = errors.Join(err, p.kill())
	}
	return err
}

// requireOnlyLoopback is needed because Argo CD serves its metrics on every interface.
func requireOnlyLoopback() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	isExternal := func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }
	if slices.ContainsFunc(interfaces, isExternal) {
		return errors.New("the real controllers run only in a network namespace with nothing but loopback: " +
			"use make test-managers")
	}
	return nil
}

// Hold stops the controllers in the middle of an apply, at their first write to a resource in a namespace.
func (r *Controllers) Hold(namespace, resource string) *Gate {
	gate := NewGate()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, verb := range []string{"create", "patch"} {
		r.holds = append(r.holds, When(Request{Verb: verb, Namespace: namespace, Resource: resource}, gate.Hold))
	}
	return gate
}

func (r *Controllers) applyHolds(w http.ResponseWriter, request *http.Request, next http.Handler) {
	r.mu.Lock()
	holds := slices.Clone(r.holds)
	r.mu.Unlock()
	chain(holds, next).ServeHTTP(w, request)
}

// program is how one controller is run.
type program struct {
	name, path  string
	args        []string
	environment []string
	// ready is in its log once it works.
	ready string
}

func (r *Controllers) start(ctx context.Context, p program) error {
	c := r.cluster
	environment := []string{"KUBECONFIG=" + r.Proxy.Kubeconfig, "TMPDIR=" + c.Dir, "PATH=" + os.Getenv("PATH")}
	environment = append(environment, p.environment...)
	process, err := c.run(p.name, p.path, p.args, environment...)
	if err != nil {
		return err
	}
	c.onStop(process.kill)
	r.processes = append(r.processes, process)
	return c.awaitProgram(ctx, process, func(context.Context) error {
		log, err := os.ReadFile(process.log)
		if err == nil && !strings.Contains(string(log), p.ready) {
			err = fmt.Errorf("its log lacks %q", p.ready)
		}
		return err
	})
}

// valuesChart is a chart whose one template is the value "manifest".
var valuesChart = fstest.MapFS{
	"app/Chart.yaml":         {Data: []byte("apiVersion: v2\nname: app\nversion: 1.0.0\n"), Mode: 0o600},
	"app/templates/all.yaml": {Data: []byte("{{ .Values.manifest }}\n"), Mode: 0o600},
}

// statusless is a version that has no status subresource.
func statusless(version string) string {
	return "{name: " + version + ", served: true, storage: true, " + anyFields + "}"
}
