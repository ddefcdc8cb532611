// Package kube makes every call to the cluster, and says what the answers mean.
//
// A Cluster is shared: it holds the connection, the discovery cache and the
// bound on requests in flight. A Client is one caller's view of it for one
// piece of work. Nothing that a Client reads is shared with another, so nobody
// learns more than their own rights show.
package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/version"
)

// Cluster is a connection to one API server.
type Cluster struct {
	config    *rest.Config
	http      *http.Client
	rest      *rest.RESTClient
	limiter   *limiter
	discovery discoveryCache
	// lastOutage is when the API server last could not be reached, in Unix nanoseconds.
	lastOutage atomic.Int64
	self       atomic.Pointer[snapshot.Identity]
}

// Connect prepares a connection. It sends nothing.
func Connect(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.RateLimiter = nil
	// A timeout here would also end watches. Each request has its own.
	config.Timeout = 0
	config.UserAgent = "teardown/" + version.Version
	// Deprecation warnings say nothing useful about an object that is going.
	config.WarningHandlerWithContext = rest.NoWarnings{}

	c := &Cluster{config: config, limiter: newLimiter()}
	var err error
	c.http, err = rest.HTTPClientFor(config)
	if err == nil {
		c.rest, err = c.restClient(c.http)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", config.Host, err)
	}
	return c, nil
}

func (c *Cluster) restClient(over *http.Client) (*rest.RESTClient, error) {
	config := rest.CopyConfig(c.config)
	config.GroupVersion = &schema.GroupVersion{}
	config.ContentType = runtime.ContentTypeJSON
	config.NegotiatedSerializer = metascheme.Codecs.WithoutConversion()
	return rest.RESTClientForConfigAndClient(config, over)
}

// Config returns the cluster's own credentials.
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Close drops the connections.
func (c *Cluster) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

// Client is one caller's access to a cluster, with its own share of requests.
type Client struct {
	cluster *Cluster
	caller  *storev1.Caller
	rest    *rest.RESTClient
	flow    *flow
	catalog atomic.Pointer[snapshot.Catalog]
	// faulty holds the custom kinds that have failed for as long as a read is retried.
	faulty sync.Map
	// expected holds the kinds that a job has objects of. See Expect.
	expected sync.Map
	// goneCRDs holds the names of their CRDs that have been seen to be gone.
	goneCRDs sync.Map
	// maySend, if set, is called just before each request leaves.
	maySend func() bool
}

// SendOnlyWhile makes the client send requests only as long as a condition holds.
func (c *Client) SendOnlyWhile(maySend func() bool) { c.maySend = maySend }

// ErrNoCaller is the error for a caller with no name.
var ErrNoCaller = errors.New("the caller has no user name, and nothing runs as the server itself")

// Self returns a client with the connection's own identity.
func (c *Cluster) Self() *Client { return &Client{cluster: c, rest: c.rest, flow: &flow{}} }

// As returns a client that impersonates a caller.
func (c *Cluster) As(caller *storev1.Caller) (*Client, error) {
	if caller.GetUser() == "" {
		return nil, fmt.Errorf("%w: %w", ErrForbidden, ErrNoCaller)
	}
	client := &Client{cluster: c, caller: caller, flow: &flow{}}
	who := transport.ImpersonationConfig{
		UserName: caller.GetUser(),
		UID:      caller.GetUid(),
		Groups:   caller.GetGroups(),
		Extra:    map[string][]string{},
	}
	for key, values := range caller.GetExtra() {
		who.Extra[key] = values.GetValues()
	}
	var err error
	client.rest, err = c.restClient(&http.Client{Transport: transport.NewImpersonatingRoundTripper(who, c.http.Transport)})
	return client, err
}

// asServer returns a client with the cluster's own identity, and this client's share.
func (c *Client) asServer() *Client {
	return &Client{cluster: c.cluster, rest: c.cluster.rest, flow: c.flow}
}

var namespaces = &snapshot.Type{GroupKind: snapshot.Namespace, APIVersion: "v1", Resource: "namespaces", Builtin: true}

// Identify says which cluster answers at this address now.
func (c *Client) Identify(ctx context.Context) (*v1.Cluster, error) {
	var system *snapshot.Object
	err := retry(ctx, readRetryTime, func() (err error) {
		system, err = c.asServer().getAs(ctx, namespaces, snapshot.Ref{Name: "kube-system"}, false)
		return err
	})
	cluster := &v1.Cluster{Server: c.cluster.config.Host}
	switch {
	case system != nil:
		cluster.Id = system.UID
	case apierrors.IsForbidden(err):
		config := c.cluster.Config()
		if err := rest.LoadTLSFiles(config); err != nil {
			return nil, fmt.Errorf("reading the cluster's certificate authority: %w", err)
		}
		digest := sha256.Sum256(config.CAData)
		cluster.Id = authorityPrefix + hex.EncodeToString(digest[:16])
	default:
		return nil, unreachable("identifying the cluster", cmp.Or(err, errors.New("it has no kube-system Namespace")))
	}
	return cluster, nil
}

const authorityPrefix = "ca:"

// SameCluster reports whether two identities can be of one cluster.
func SameCluster(a, b *v1.Cluster) bool {
	byAuthority := func(c *v1.Cluster) bool { return strings.HasPrefix(c.GetId(), authorityPrefix) }
	switch {
	case byAuthority(a) != byAuthority(b):
		// The right to read kube-system came or went in between.
		return a.GetServer() == b.GetServer()
	case byAuthority(a):
		// Clusters may share an authority.
		return a.GetId() == b.GetId() && a.GetServer() == b.GetServer()
	}
	return a.GetId() == b.GetId()
}
