package kube

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"teardown.dev/teardown/internal/snapshot"
)

// ErrUnwatchable says that a collection can only be polled.
var ErrUnwatchable = errors.New("it cannot be watched")

// Change is one event of a watch. No watch has a selector, so Gone is proof.
type Change struct {
	Object *snapshot.Object
	Gone   bool
}

// Watch follows a collection from a version, across lost connections. It
// returns ErrUnwatchable, the context's error, or another error when events
// may have been missed and the collection must be listed again.
func (c *Client) Watch(ctx context.Context, scope snapshot.Scope, version string, changed func(Change)) error {
	t, _ := c.Catalog().Type(scope.Kind)
	if t == nil || !t.Can("watch") {
		return ErrUnwatchable
	}
	for failures := 0; ; failures++ {
		r := c.request(http.MethodGet, t, scope.Namespace, "").Param("watch", "true")
		before := version
		stream, err := c.open(ctx, r, version)
		if err == nil {
			err = follow(t, stream, &version, changed)
		}
		if version != before {
			failures = 0
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
		case !c.cluster.doubtful(err) && !Retryable(err):
			return ErrUnwatchable
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err), Classify(err) == Missing, failures >= 3:
			return err
		}
		if !Sleep(ctx, Delay(err, failures)) {
			return ctx.Err()
		}
	}
}

// WatchNamespace opens a watch on one Namespace, and calls gone if it sees it go.
// The watch outlives the caller's rights, when those are granted inside that Namespace.
func (c *Client) WatchNamespace(ctx context.Context, name string, gone func(Change)) (wait func(), err error) {
	var stream watch.Interface
	err = retry(ctx, readPatience, func() (err error) {
		// Only by this path does a RoleBinding in the Namespace count.
		stream, err = c.open(ctx, c.rest.Get().MaxRetries(0).AbsPath("/api/v1/watch/namespaces", name), "")
		return err
	})
	return func() {
		// If it breaks, the direct read at the Namespace's deadline has the last word.
		_ = follow(namespaces, stream, new(string), func(change Change) {
			if change.Gone {
				gone(change)
			}
		})
	}, err
}

// open takes a turn until the stream has begun.
func (c *Client) open(ctx context.Context, r *rest.Request, version string) (stream watch.Interface, err error) {
	done, err := c.cluster.limiter.acquire(ctx, c.flow, watchLane)
	if err != nil {
		return nil, err
	}
	defer func() { done(overloaded(err)) }()
	return r.Param("resourceVersion", version).Param("allowWatchBookmarks", "true").SetHeader("Accept", acceptMetadata).Watch(ctx)
}

func follow(t *snapshot.Type, stream watch.Interface, version *string, changed func(Change)) error {
	defer stream.Stop()
	for event := range stream.ResultChan() {
		partial, ok := event.Object.(*metav1.PartialObjectMetadata)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		*version = partial.ResourceVersion
		if event.Type != watch.Bookmark {
			changed(Change{fromMetadata(t, partial), event.Type == watch.Deleted})
		}
	}
	return nil
}

// AwaitChange returns once one of some collections has changed since its
// version or, without one, since now. Until then it sends no further requests.
func (c *Client) AwaitChange(ctx context.Context, sources map[snapshot.Scope]string) {
	ctx, cancel := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	for scope, version := range sources {
		watchers.Go(func() {
			if version == "" {
				version = c.version(ctx, scope)
			}
			if version != "" && !errors.Is(c.Watch(ctx, scope, version, func(Change) { cancel() }), ErrUnwatchable) {
				cancel()
			}
		})
	}
	<-ctx.Done()
	cancel()
	watchers.Wait()
}

// version returns a collection's present version, or "" if it cannot be listed.
func (c *Client) version(ctx context.Context, scope snapshot.Scope) string {
	t, _ := c.Catalog().Type(scope.Kind)
	if t == nil {
		return ""
	}
	r := c.request(http.MethodGet, t, scope.Namespace, "").SetHeader("Accept", acceptMetadataList).Param("limit", "1")
	answer, err := c.send(ctx, readLane, getTimeout, r)
	if err != nil {
		return ""
	}
	_, header, err := decodeList(t, answer.body, false)
	if err != nil {
		return ""
	}
	return header.GetResourceVersion()
}

// Await reads an object until it is as wanted, which may be nil. When the
// context's deadline comes first, it returns what a last read gives.
func (c *Client) Await(ctx context.Context, ref snapshot.Ref, wanted func(*snapshot.Object) bool) (*snapshot.Object, error) {
	version := c.version(ctx, ref.Scope())
	for attempt := 0; ; attempt++ {
		late := ctx.Err() != nil
		if late && !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, ctx.Err()
		}
		reading := ctx
		if late {
			reading = context.WithoutCancel(ctx)
		}
		o, err := c.Get(reading, ref, true)
		if late || err == nil && wanted(o) {
			return o, err
		}

		// The timeout is for a watch that has gone quiet, or cannot be had.
		pause, changed := context.WithTimeout(ctx, 30*time.Second)
		if err != nil || version == "" || c.Watch(pause, ref.Scope(), version, func(change Change) {
			if version = change.Object.Version; change.Object.Name == ref.Name {
				changed()
			}
		}) != nil && pause.Err() == nil {
			version = ""
			Sleep(pause, Delay(err, min(attempt, 6)))
		}
		changed()
	}
}
