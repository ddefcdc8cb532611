package kube

import (
	"cmp"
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

const (
	// rereadEvery is how often Await reads an object whose watch says nothing, in case that watch is broken.
	rereadEvery = 30 * time.Second
	// pollBackoffs is how many times the pause between polls doubles, where there is no watch.
	pollBackoffs = 6
	// maxReconnects is how many times in a row a watch is opened again after it has failed.
	maxReconnects = 3
	// A watch that ends sooner than minWatchTime, with no event, has failed.
	minWatchTime = time.Second
	// anyVersion asks for a watch that starts wherever the server likes, which could miss events.
	// A list that gives it as its version cannot be followed.
	anyVersion = "0"
)

// ErrUnwatchable says that a collection can only be polled.
var ErrUnwatchable = errors.New("it cannot be watched")

var errWatchClosed = errors.New("the watch was closed at once")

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
	if t == nil || !t.Can("watch") || version == "" || version == anyVersion {
		return ErrUnwatchable
	}
	// client-go's RetryWatcher is no use here. It retries most error events silently and
	// for ever, while the job would go on trusting the watch to show new keep markers.
	for failures := 0; ; failures++ {
		reached, err := c.watchOnce(ctx, t, scope.Namespace, version, changed)
		if reached != version || err == nil {
			failures = 0
		}
		version = reached
		isExpired := apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			// The API server ends every watch after a while.
		case !c.cluster.mayBeStarting(err) && !Retryable(err):
			return ErrUnwatchable
		case isExpired, Classify(err) == Missing, failures >= maxReconnects:
			return err
		}
		Sleep(ctx, Delay(err, failures))
	}
}

// watchOnce follows one connection until it ends, and returns the version that it reached.
func (c *Client) watchOnce(
	ctx context.Context, t *snapshot.Type, namespace, version string, changed func(Change),
) (string, error) {
	request := c.request(http.MethodGet, t, namespace, "").Param("watch", "true")
	stream, err := c.openWatch(ctx, request, version)
	if err != nil {
		return version, err
	}
	opened := time.Now()
	last, err := forwardChanges(t, stream, changed)
	if err == nil && time.Since(opened) < minWatchTime {
		// client-go reports a lost connection as a watch that has ended well.
		err = errWatchClosed
	}
	return cmp.Or(last, version), err
}

// WatchNamespace opens a watch on one Namespace, and calls gone if it sees it go.
// The watch outlives the caller's rights, when those are granted inside that Namespace.
func (c *Client) WatchNamespace(ctx context.Context, name string, gone func(Change)) (wait func(), err error) {
	var stream watch.Interface
	err = retry(ctx, readRetryTime, func() (err error) {
		// Only by this path does a RoleBinding in the Namespace count.
		request := c.rest.Get().MaxRetries(0).AbsPath("/api/v1/watch/namespaces", name)
		stream, err = c.openWatch(ctx, request, "")
		return err
	})
	return func() {
		// If the watch breaks, the Namespace is read directly at its deadline.
		_, _ = forwardChanges(namespaces, stream, func(change Change) {
			if change.Gone {
				gone(change)
			}
		})
	}, err
}

// openWatch counts as a request in flight until the stream has begun.
func (c *Client) openWatch(ctx context.Context, request *rest.Request, version string) (watch.Interface, error) {
	done, err := c.cluster.limiter.acquire(ctx, c.flow, watchLane)
	if err != nil {
		return nil, err
	}
	stream, err := request.
		Param("resourceVersion", version).
		Param("allowWatchBookmarks", "true").
		SetHeader("Accept", acceptMetadata).
		Watch(ctx)
	done(isOverloaded(err))
	c.cluster.noteOutage(err)
	return stream, err
}

// forwardChanges hands on a stream's events until it ends. It returns the version
// of the last event, and the stream's error event if it had one.
func forwardChanges(t *snapshot.Type, stream watch.Interface, changed func(Change)) (version string, err error) {
	defer stream.Stop()
	for event := range stream.ResultChan() {
		metadata, ok := event.Object.(*metav1.PartialObjectMetadata)
		if !ok {
			return version, apierrors.FromObject(event.Object)
		}
		version = metadata.ResourceVersion
		if event.Type != watch.Bookmark {
			changed(Change{Object: fromMetadata(t, metadata), Gone: event.Type == watch.Deleted})
		}
	}
	return version, nil
}

// AwaitChange returns once one of some collections has changed since its
// version or, without one, since now. Until then it sends no further requests.
func (c *Client) AwaitChange(ctx context.Context, sources map[snapshot.Scope]string) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var watchers sync.WaitGroup
	for scope, version := range sources {
		watchers.Go(func() {
			if version == "" {
				version = c.currentVersion(ctx, scope)
			}
			err := c.Watch(ctx, scope, version, func(Change) { stop() })
			if !errors.Is(err, ErrUnwatchable) {
				// The watch may have missed a change.
				stop()
			}
		})
	}
	<-ctx.Done()
	watchers.Wait()
}

// currentVersion returns a collection's version, or "" if it cannot be listed.
func (c *Client) currentVersion(ctx context.Context, scope snapshot.Scope) string {
	t, _ := c.Catalog().Type(scope.Kind)
	if t == nil {
		return ""
	}
	request := c.request(http.MethodGet, t, scope.Namespace, "").
		SetHeader("Accept", acceptMetadataList).
		Param("limit", "1")
	answer, err := c.send(ctx, readLane, getTimeout, request)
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
func (c *Client) Await(
	ctx context.Context, ref snapshot.Ref, wanted func(*snapshot.Object) bool,
) (*snapshot.Object, error) {
	version := c.currentVersion(ctx, ref.Scope())
	for attempt := 0; ctx.Err() == nil; attempt++ {
		o, err := c.Get(ctx, ref, true)
		if err == nil && wanted(o) {
			return o, nil
		}
		if err == nil {
			version = c.awaitEvent(ctx, ref, version)
		}
		if err != nil || version == "" {
			Sleep(ctx, Delay(err, min(attempt, pollBackoffs)))
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return c.Get(context.WithoutCancel(ctx), ref, true)
	}
	return nil, ctx.Err()
}

// awaitEvent returns when an object has changed since a version, or after rereadEvery. It
// returns the version to watch from next, or "" if the watch failed.
func (c *Client) awaitEvent(ctx context.Context, ref snapshot.Ref, version string) string {
	ctx, stop := context.WithTimeout(ctx, rereadEvery)
	defer stop()
	_ = c.Watch(ctx, ref.Scope(), version, func(change Change) {
		version = change.Object.Version
		if change.Object.Name == ref.Name {
			stop()
		}
	})
	if ctx.Err() == nil {
		return ""
	}
	return version
}
