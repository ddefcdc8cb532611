package testcluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// Two users have every right, so that the audit log tells the code under test
// from the test itself.
const (
	// AdminUser is who Config, Kubeconfig and Token authenticate as.
	AdminUser = "admin"
	// HarnessUser is who the Cluster's own clients and the stand-ins are.
	HarnessUser = "testcluster"
)

// Options adjust a control plane. The zero value keeps Kubernetes' defaults.
type Options struct {
	// Fast turns off etcd's fsync and lifts the controllers' rate limit. It
	// suits tests, and would falsify a benchmark.
	Fast bool
	// Audit records mutating requests, for Cluster.Audit.
	Audit bool
	// APIServerFlags and ControllerManagerFlags follow the built-in flags.
	APIServerFlags, ControllerManagerFlags []string
}

// NoGarbageCollector is the controller manager flag that stops all cascades.
const NoGarbageCollector = "--controllers=*,-garbagecollector"

// Cluster is a running etcd, kube-apiserver and kube-controller-manager. Its
// methods are safe for concurrent use.
type Cluster struct {
	// Config, Kubeconfig (a path) and Token are AdminUser's credentials, for
	// the code under test. Config has no client-side throttling.
	Config     *rest.Config
	Kubeconfig string
	Token      string

	// Typed, Dynamic and Metadata act as HarnessUser.
	Typed    kubernetes.Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface

	// Dir holds data, credentials and each program's log until Stop.
	Dir string

	options  Options
	binaries string
	ca       *keyPair
	kinds    sync.Map // schema.GroupVersionKind to servedKind
	routes   sync.Map // Service key or loopback address to *Webhook

	stopMu   sync.Mutex
	cleanups []func() error

	processMu                sync.Mutex
	etcd, apiServer, manager *process
	apiServerFlags           []string
	stopped                  bool
}

// Start runs a control plane on loopback and returns once it is usable. The
// context bounds only the start; the caller must call Stop.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	binaries, err := Binaries(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: options, binaries: binaries, Token: rand.Text()}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start the control plane: %w", err), c.Stop())
	}
	return c, nil
}

// Stop ends the stand-ins and the control plane, and removes Dir. Calling it
// again does nothing.
func (c *Cluster) Stop() error {
	c.stopMu.Lock()
	defer c.stopMu.Unlock()
	var errs []error
	for _, cleanup := range slices.Backward(c.cleanups) {
		errs = append(errs, cleanup())
	}
	c.cleanups = nil
	return errors.Join(errs...)
}

func (c *Cluster) onStop(cleanup func() error) {
	c.stopMu.Lock()
	defer c.stopMu.Unlock()
	c.cleanups = append(c.cleanups, cleanup)
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) start(ctx context.Context) (err error) {
	if err := c.reserveFolder(); err != nil {
		return err
	}
	var apiPort, etcdPort, peerPort string
	for _, port := range []*string{&apiPort, &etcdPort, &peerPort} {
		*port, err = c.reservePort()
		if err != nil {
			return err
		}
	}
	if err := c.configure("https://127.0.0.1:" + apiPort); err != nil {
		return err
	}
	if err := c.startTunnel(); err != nil {
		return err
	}
	return c.startPrograms(ctx, apiPort, etcdPort, peerPort)
}

// configure writes the files that the programs read, and makes the clients.
func (c *Cluster) configure(host string) error {
	if err := c.writeCertificates(); err != nil {
		return err
	}
	c.Config = &rest.Config{
		Host:        host,
		BearerToken: c.Token,
		CAData:      c.ca.certPEM,
		QPS:         -1,
	}
	harness := c.ConfigFor(rand.Text())
	manager := c.ConfigFor(rand.Text())
	c.Kubeconfig = c.path("kubeconfig")
	tokens := fmt.Sprintf("%[1]s,%[2]s,%[2]s,system:masters\n"+
		"%[3]s,%[4]s,%[4]s,system:masters\n"+
		"%[5]s,system:kube-controller-manager,manager\n",
		c.Token, AdminUser, harness.BearerToken, HarnessUser, manager.BearerToken)
	return errors.Join(
		c.writeFile("tokens.csv", []byte(tokens)),
		c.writeFile("audit-policy.yaml", []byte(auditPolicy)),
		c.writeFile("egress.yaml", c.egressConfiguration()),
		writeKubeconfig(c.Kubeconfig, c.Config),
		writeKubeconfig(c.path("manager.kubeconfig"), manager),
		c.connect(harness),
	)
}

func (c *Cluster) writeCertificates() (err error) {
	c.ca, err = newAuthority("testcluster")
	if err != nil {
		return err
	}
	// The front proxy may assert any identity, so it has its own authority.
	frontCA, err := newAuthority("front-proxy-ca")
	if err != nil {
		return err
	}
	for name, ca := range map[string]*keyPair{"apiserver": c.ca, "accounts": c.ca, "front-proxy": frontCA} {
		pair, err := ca.issue(name)
		if err != nil {
			return err
		}
		if err := errors.Join(c.writeFile(name+".crt", pair.certPEM), c.writeFile(name+".key", pair.keyPEM)); err != nil {
			return err
		}
	}
	return errors.Join(c.writeFile("ca.crt", c.ca.certPEM), c.writeFile("front-proxy-ca.crt", frontCA.certPEM))
}

func (c *Cluster) writeFile(name string, content []byte) error {
	return os.WriteFile(c.path(name), content, 0o600)
}

func (c *Cluster) connect(config *rest.Config) (err error) {
	config.UserAgent = HarnessUser
	config.WarningHandler = rest.NoWarnings{}
	var client *http.Client
	client, err = rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	c.Dynamic, err = dynamic.NewForConfigAndClient(config, client)
	if err != nil {
		return err
	}
	c.Metadata, err = metadata.NewForConfigAndClient(config, client)
	if err != nil {
		return err
	}
	// Protobuf keeps the stand-ins from competing for CPU with what is measured.
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	c.Typed, err = kubernetes.NewForConfigAndClient(config, client)
	return err
}
