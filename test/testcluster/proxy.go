package testcluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
)

// Middleware handles a request to a Proxy. Calling next forwards it.
type Middleware func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Proxy sits between a client and the API server, to count requests and inject
// faults. It speaks HTTP/2, streams watches and passes credentials on.
type Proxy struct {
	// Config and Kubeconfig reach the cluster through the proxy, as AdminUser.
	Config     *rest.Config
	Kubeconfig string

	stop func() error

	mu          sync.Mutex
	middleware  []Middleware
	upstream    http.Handler
	transports  []*http.Transport
	requests    []Request
	connections map[net.Conn]bool
}

type connectionKey struct{}

// StartProxy starts a proxy that forwards everything.
func (c *Cluster) StartProxy() (*Proxy, error) {
	p := &Proxy{Config: rest.CopyConfig(c.Config), connections: map[net.Conn]bool{}}
	p.SetUpstream(c)
	address, stop, err := c.serveTLS("proxy", &http.Server{
		Handler:   http.HandlerFunc(p.serve),
		ConnState: p.track,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, conn)
		},
	})
	if err != nil {
		return nil, err
	}
	p.Config.Host = "https://" + address
	p.stop = stop
	c.onStop(p.Stop)
	p.Kubeconfig, err = c.WriteKubeconfig(p.Config)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Stop closes the proxy and its connections.
func (p *Proxy) Stop() error {
	err := p.stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, transport := range p.transports {
		transport.CloseIdleConnections()
	}
	return err
}

// Through returns a copy of config, such as an Account's, that uses the proxy.
func (p *Proxy) Through(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = p.Config.Host
	config.CAData = p.Config.CAData
	return config
}

// Use replaces the middleware for new requests; the first is outermost. With
// none, everything is forwarded. Open watches go on: see CutConnections.
func (p *Proxy) Use(middleware ...Middleware) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.middleware = middleware
}

// SetUpstream puts a cluster behind the proxy's address and cuts connections.
// AdminUser's token keeps working; other tokens belong to their own cluster.
func (p *Proxy) SetUpstream(c *Cluster) {
	roots := x509.NewCertPool()
	roots.AddCert(c.ca.cert)
	transport := &http.Transport{
		TLSClientConfig:    &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2:  true,
		DisableCompression: true,
	}
	admin := "Bearer " + p.Config.BearerToken
	p.mu.Lock()
	p.transports = append(p.transports, transport)
	p.upstream = &httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      discardLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "https"
			r.Out.URL.Host = strings.TrimPrefix(c.Config.Host, "https://")
			r.Out.Host = ""
			if r.In.Header.Get("Authorization") == admin {
				r.Out.Header.Set("Authorization", "Bearer "+c.Token)
			}
		},
	}
	p.mu.Unlock()
	p.CutConnections()
}

// CutConnections closes every client's connection, and so every open watch.
func (p *Proxy) CutConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.connections {
		cut(conn)
	}
}

// Requests returns those received since the start or the last Reset.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Count returns how many of Requests match the pattern.
func (p *Proxy) Count(pattern Request) int {
	return len(slices.DeleteFunc(p.Requests(), func(r Request) bool { return !r.Matches(pattern) }))
}

// Reset forgets the requests so far.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = nil
}

func (p *Proxy) track(conn net.Conn, state http.ConnState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch state {
	case http.StateNew:
		p.connections[conn] = true
	case http.StateClosed, http.StateHijacked:
		delete(p.connections, conn)
	}
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	// RBAC can answer before the body is sent. The client then never ends it, and forwarding would hang.
	readBody(r)
	request := ParseRequest(r)
	p.mu.Lock()
	p.requests = append(p.requests, request)
	upstream, middleware := p.upstream, p.middleware
	p.mu.Unlock()
	chain(middleware, upstream).ServeHTTP(w, r)
}

// chain puts middleware in front of a handler. The first is outermost.
func chain(all []Middleware, handler http.Handler) http.Handler {
	for _, middleware := range slices.Backward(all) {
		next := handler
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { middleware(w, r, next) })
	}
	return handler
}

// cut closes the socket under TLS, so that the peer gets no close notification.
func cut(conn net.Conn) {
	_ = conn.(*tls.Conn).NetConn().Close() // It may be closed already.
}
