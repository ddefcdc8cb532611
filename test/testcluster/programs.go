package testcluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// startTimeout is generous because several clusters may share a small machine.
const startTimeout = 3 * time.Minute

func (c *Cluster) startPrograms(ctx context.Context, apiPort, etcdPort, peerPort string) (err error) {
	c.onStop(func() error {
		c.processMu.Lock()
		defer c.processMu.Unlock()
		c.stopped = true
		return errors.Join(c.manager.kill(), c.apiServer.kill(), c.etcd.kill())
	})
	etcdURL := "http://127.0.0.1:" + etcdPort
	c.etcd, err = c.launch("etcd", c.flagsForEtcd(etcdURL, "http://127.0.0.1:"+peerPort))
	if err != nil {
		return err
	}
	c.apiServerFlags = c.flagsForAPIServer(apiPort, etcdURL)
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	c.manager, err = c.launch("kube-controller-manager", c.flagsForManager())
	if err != nil {
		return err
	}
	return c.awaitProgram(ctx, c.manager, func(ctx context.Context) error {
		return c.checkNamespace(ctx, metav1.NamespaceDefault)
	})
}

func (c *Cluster) flagsForEtcd(client, peer string) []string {
	flags := []string{
		"--data-dir=" + c.path("etcd"),
		"--listen-client-urls=" + client,
		"--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer,
		"--initial-advertise-peer-urls=" + peer,
		"--initial-cluster=default=" + peer,
	}
	if c.options.Fast {
		flags = append(flags, "--unsafe-no-fsync")
	}
	return flags
}

func (c *Cluster) flagsForAPIServer(port, etcd string) []string {
	flags := []string{
		"--etcd-servers=" + etcd,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--secure-port=" + port,
		"--tls-cert-file=" + c.path("apiserver.crt"),
		"--tls-private-key-file=" + c.path("apiserver.key"),
		"--token-auth-file=" + c.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--allow-privileged",

		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("accounts.key"),
		"--service-account-signing-key-file=" + c.path("accounts.key"),

		// The reconciler would try to publish a loopback endpoint, which is invalid.
		"--endpoint-reconciler-type=none",
		// Either of these keeps calls to Services on this machine: see tunnel.go.
		"--service-cluster-ip-range=127.96.0.0/16",
		"--egress-selector-config-file=" + c.path("egress.yaml"),

		"--requestheader-client-ca-file=" + c.path("front-proxy-ca.crt"),
		"--requestheader-allowed-names=front-proxy",
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + c.path("front-proxy.crt"),
		"--proxy-client-key-file=" + c.path("front-proxy.key"),
	}
	if c.options.Audit {
		flags = append(flags,
			"--audit-policy-file="+c.path("audit-policy.yaml"),
			"--audit-log-path="+c.path(auditLog),
			"--audit-log-maxsize=1000000", // Megabytes: rotation would hide entries from Audit.
		)
	}
	return append(flags, c.options.APIServerFlags...)
}

func (c *Cluster) flagsForManager() []string {
	flags := []string{
		"--kubeconfig=" + c.path("manager.kubeconfig"),
		"--secure-port=0",
		"--leader-elect=false",
		"--use-service-account-credentials",
		"--service-account-private-key-file=" + c.path("accounts.key"),
		"--root-ca-file=" + c.path("ca.crt"),
		// The manager creates this folder, by default under /usr/libexec.
		"--flex-volume-plugin-dir=" + c.path("volume-plugins"),
	}
	if c.options.Fast {
		flags = append(flags, "--kube-api-qps=1000", "--kube-api-burst=2000")
	}
	return append(flags, c.options.ControllerManagerFlags...)
}

// RestartAPIServer kills the API server and returns once a new one is ready
// at the same address.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	if err := c.StopAPIServer(); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}

// StopAPIServer kills the API server, for an outage that lasts until
// StartAPIServer.
func (c *Cluster) StopAPIServer() error {
	c.processMu.Lock()
	defer c.processMu.Unlock()
	err := c.apiServer.kill()
	c.apiServer = nil
	return err
}

// StartAPIServer ends an outage, and returns once the API server is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) (err error) {
	c.processMu.Lock()
	defer c.processMu.Unlock()
	if c.stopped {
		return errors.New("start the API server: the cluster has been stopped")
	}
	if c.apiServer == nil {
		c.apiServer, err = c.launch("kube-apiserver", c.apiServerFlags)
		if err != nil {
			return err
		}
	}
	return c.awaitProgram(ctx, c.apiServer, func(ctx context.Context) error {
		request := c.Typed.Discovery().RESTClient().Get().AbsPath("/readyz")
		return request.MaxRetries(0).Timeout(5 * time.Second).Do(ctx).Error()
	})
}

// awaitProgram gives up as soon as the program, or etcd under it, has died.
func (c *Cluster) awaitProgram(ctx context.Context, p *process, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var died error
	err := awaitSuccess(ctx, p.cmd.Path, func(ctx context.Context) error {
		died = errors.Join(c.etcd.checkAlive(), p.checkAlive())
		if died != nil {
			return nil
		}
		return ready(ctx)
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, p.logTail())
	}
	return died
}
