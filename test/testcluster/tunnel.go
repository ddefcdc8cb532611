package testcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The tunnel stands in for the cluster's network. The API server asks it for
// every connection to a webhook, aggregated server or kubelet, and it connects
// only to this cluster's own Webhooks. No manifest can therefore make the API
// server dial another address, while a Webhook can sit behind an ordinary
// Service with a selector.

const tunnelSocket = "tunnel.sock"

func (c *Cluster) egressConfiguration() []byte {
	return fmt.Appendf(nil, `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %[1]q}}}
- name: controlplane
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %[1]q}}}
`, c.path(tunnelSocket))
}

func (c *Cluster) startTunnel() error {
	listener, err := net.Listen("unix", c.path(tunnelSocket))
	if err != nil {
		return fmt.Errorf("open the API server's tunnel (if the path is too long, shorten TMPDIR): %w", err)
	}
	c.serve(listener, &http.Server{Handler: http.HandlerFunc(c.tunnel)})
	return nil
}

// tunnel ignores write errors: they mean that the API server has hung up.
func (c *Cluster) tunnel(w http.ResponseWriter, r *http.Request) {
	backend, refusal := c.dialWebhook(r.Context(), r.URL.Host)
	if refusal == nil {
		defer func() { _ = backend.Close() }()
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer func() { _ = client.Close() }()
	if refusal != nil {
		// The API server quotes the status line in its error.
		_, _ = fmt.Fprintf(client, "HTTP/1.1 503 connection refused: %v\r\nContent-Length: 0\r\n\r\n", refusal)
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(backend, buffered)
		_ = backend.Close()
	}()
	_, _ = io.Copy(client, backend)
}

var errNoBackend = errors.New("nothing serves this address")

func (c *Cluster) dialWebhook(ctx context.Context, address string) (net.Conn, error) {
	if w, ok := c.routes.Load(address); ok {
		return w.(*Webhook).dial(ctx)
	}
	ip, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	// Kubernetes 1.30 cannot select Services by their address.
	services, err := c.Typed.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, service := range services.Items {
		w, routed := c.routes.Load(service.Namespace + "/" + service.Name)
		if routed && service.Spec.ClusterIP == ip {
			return w.(*Webhook).dialThrough(ctx, &service)
		}
	}
	return nil, errNoBackend
}
