package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apidiscovery "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"

	"teardown.dev/teardown/internal/snapshot"
)

// discoveryRetryTime is short, because a caller is waiting for its job's ID.
const discoveryRetryTime = 8 * time.Second

// discoveryCache is checked with the server on every use, because a kind that
// it lacked could hide a kept object. Every authenticated user may read
// discovery, so it can be shared.
type discoveryCache struct {
	mu      sync.Mutex
	pages   [2]*discoveryPage
	catalog *snapshot.Catalog
}

type discoveryPage struct {
	etag  string
	types []*snapshot.Type
	stale []schema.GroupVersion
}

// Discover returns what the cluster serves now. The client's other calls use the result.
func (c *Client) Discover(ctx context.Context) (*snapshot.Catalog, error) {
	if err := c.rediscover(ctx); err != nil {
		return nil, unreachable("asking "+c.cluster.config.Host+" what it serves", err)
	}
	return c.catalog.Load(), nil
}

// Catalog returns what the cluster served when it was last asked.
func (c *Client) Catalog() *snapshot.Catalog { return c.catalog.Load() }

func (c *Client) rediscover(ctx context.Context) error {
	cache := &c.cluster.discovery
	cache.mu.Lock()
	known := cache.pages
	cache.mu.Unlock()

	pages := known
	var err error
	if known[0] != nil {
		pages, err = c.cluster.discoverAll(ctx, known)
	}
	// A server that is starting up lists only some of its kinds, and the rest
	// would look gone. So a change counts only if it is read after the server is ready.
	if err == nil && (known[0] == nil || pages != known) {
		err = retry(ctx, discoveryRetryTime, func() error { return c.cluster.checkReady(ctx) })
		if err == nil {
			pages, err = c.cluster.discoverAll(ctx, pages)
		}
	}
	if err != nil {
		return err
	}

	cache.mu.Lock()
	if pages != known || cache.catalog == nil {
		cache.pages = pages
		cache.catalog = snapshot.NewCatalog(slices.Concat(pages[0].types, pages[1].types), pages[1].stale)
	}
	catalog := cache.catalog
	cache.mu.Unlock()
	c.catalog.Store(c.withUnserved(ctx, catalog))
	return nil
}

func (c *Cluster) discoverAll(ctx context.Context, pages [2]*discoveryPage) ([2]*discoveryPage, error) {
	var group errgroup.Group
	for i, path := range []string{"/api", "/apis"} {
		group.Go(func() error {
			return retry(ctx, discoveryRetryTime, func() error {
				page, err := c.discover(ctx, path, pages[i])
				if err == nil {
					pages[i] = page
					return nil
				}
				c.noteOutage(err)
				if c.mayBeStarting(err) {
					return fmt.Errorf("%w: %s", errStarting, err.Error())
				}
				return err
			})
		})
	}
	err := group.Wait()
	return pages, err
}

var errStarting = errors.New("the API server is still starting")

// checkReady fails while the API server is starting up. Its other checks, such as
// that for a shutdown, say nothing about what it serves.
func (c *Cluster) checkReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	request := c.rest.Get().MaxRetries(0).AbsPath("/readyz").Param("exclude", "etcd").Param("exclude", "etcd-readiness")
	body, err := request.DoRaw(ctx)
	fails := func(check string) bool { return bytes.Contains(body, []byte("[-]"+check)) }
	switch {
	case fails("poststarthook/"), fails("informer-sync"), fails("autoregister-completion"):
		return errStarting
	case fails(""):
		// Only some other check fails.
		return nil
	case !Retryable(err), apierrors.IsNotFound(err), apierrors.IsUnauthorized(err):
		// Either it is ready, or it does not tell this caller.
		return nil
	}
	return err
}

// discover fetches one aggregated discovery document, unless it is unchanged.
func (c *Cluster) discover(ctx context.Context, path string, known *discoveryPage) (*discoveryPage, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.rest.Get().AbsPath(path).URL().String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", discovery.AcceptV2)
	if known != nil && known.etag != "" {
		request.Header.Set("If-None-Match", known.etag)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusNotModified && known != nil {
		return known, nil
	}
	if response.StatusCode != http.StatusOK {
		retryAfter, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		return nil, apierrors.NewGenericServerResponse(
			response.StatusCode, http.MethodGet, schema.GroupResource{}, "", string(body), retryAfter, false)
	}
	var groups apidiscovery.APIGroupDiscoveryList
	if json.Unmarshal(body, &groups) != nil || groups.Kind != "APIGroupDiscoveryList" {
		return nil, apierrors.NewBadRequest("it has no aggregated discovery, which came with Kubernetes 1.30")
	}
	page := readGroups(groups.Items)
	page.etag = response.Header.Get("ETag")
	return page, nil
}

func isBuiltinGroup(name string) bool {
	return scheme.Scheme.IsGroupRegistered(name) || name == snapshot.CRD.Group || name == snapshot.APIService.Group
}

// readGroups relies on the server listing each group's preferred version first.
func readGroups(groups []apidiscovery.APIGroupDiscovery) *discoveryPage {
	page := &discoveryPage{}
	for _, group := range groups {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			if version.Freshness == apidiscovery.DiscoveryFreshnessStale {
				page.stale = append(page.stale, gv)
				continue
			}
			for _, resource := range version.Resources {
				if resource.ResponseKind == nil || resource.ResponseKind.Kind == "" {
					continue
				}
				page.types = append(page.types, &snapshot.Type{
					Group:      group.Name,
					Kind:       resource.ResponseKind.Kind,
					APIVersion: gv.String(),
					Resource:   resource.Resource,
					Namespaced: resource.Scope == apidiscovery.ScopeNamespace,
					Builtin:    isBuiltinGroup(group.Name),
					Verbs:      resource.Verbs,
					Aliases:    append(resource.ShortNames, resource.SingularResource),
					Categories: resource.Categories,
				})
			}
		}
	}
	return page
}

// withType calls try with a kind's type. Where the path turns out not to be
// served, it asks discovery again: the kind may have another version now, its
// APIService may be down, or it may be gone. withType returns nil for a kind that is
// gone. For one that the client expects, that takes proof: see Expect.
func (c *Client) withType(ctx context.Context, kind schema.GroupKind, try func(*snapshot.Type) error) error {
	t, err := c.Catalog().Type(kind)
	if t == nil && err != nil && c.rediscover(ctx) == nil {
		t, err = c.Catalog().Type(kind)
	}
	if t == nil {
		return err
	}
	err = try(t)
	moved := err != nil && Classify(err) == Missing || !t.Builtin && apierrors.IsServiceUnavailable(err)
	if !moved || c.rediscover(ctx) != nil {
		return err
	}
	now, staleErr := c.Catalog().Type(kind)
	switch {
	case now == nil && staleErr == nil && Classify(err) != Missing:
		return err
	case now == nil:
		return staleErr
	case now.APIVersion != t.APIVersion:
		return try(now)
	}
	return err
}
