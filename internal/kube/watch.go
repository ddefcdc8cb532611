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

	"teardown.dev/teardown/internal/object"
)

// ErrUnwatchable says that a collection can only be polled.
var ErrUnwatchable = errors.New("it cannot be watched")

// Change is one event of a watch. No watch has a selector, so Gone is proof.
type Change struct {
	Object *object.Object
	Gone   bool
}

// Watch follows a collection from a version, across lost connections. It
// returns ErrUnwatchable, the context's error, or another error when events
// may have been missed and the collection must be listed again.
func (c *Client) Watch(ctx context.Context, scope object.Scope, version string, changed func(Change)) error {
	t, _ := c.Catalog().Type(scope.Kind)
	if t == nil || !t.Can("watch") {
		return ErrUnwatchable
	}
	for failures := 0; ; failures++ {
		r := c.request(http.MethodGet, t, scope.Namespace, "").Param("watch", "true")
		before := version
		stream, err := open(ctx, r, version)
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
		case !Retryable(c.cluster.doubt(err)):
			return ErrUnwatchable
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err), Classify(err) == Missing, failures >= 3:
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(Delay(err, failures)):
		}
	}
}

// WatchNamespace opens a watch on one Namespace, and calls gone if it sees it go.
// The watch outlives the caller's rights, when those are granted inside that Namespace.
func (c *Client) WatchNamespace(ctx context.Context, name string, gone func(*object.Object)) (wait func(), err error) {
	var stream watch.Interface
	err = persist(ctx, readPatience, func() (err error) {
		// Only by this path does a RoleBinding in the Namespace count.
		stream, err = open(ctx, c.rest.Get().MaxRetries(0).AbsPath("/api/v1/watch/namespaces", name), "")
		return err
	})
	return func() {
		// If it breaks, the direct read at the Namespace's deadline has the last word.
		_ = follow(namespaces, stream, new(string), func(change Change) {
			if change.Gone {
				gone(change.Object)
			}
		})
	}, err
}

func open(ctx context.Context, r *rest.Request, version string) (watch.Interface, error) {
	return r.Param("resourceVersion", version).Param("allowWatchBookmarks", "true").SetHeader("Accept", acceptMetadata).Watch(ctx)
}

func follow(t *object.Type, stream watch.Interface, version *string, changed func(Change)) error {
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

// AwaitChange returns once something that a snapshot listed has changed, or
// cannot be watched any more. Until then it sends no further requests.
func (c *Client) AwaitChange(ctx context.Context, lists map[object.Scope]string) {
	ctx, cancel := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	for scope, version := range lists {
		watchers.Go(func() {
			if err := c.Watch(ctx, scope, version, func(Change) { cancel() }); !errors.Is(err, ErrUnwatchable) {
				cancel()
			}
		})
	}
	<-ctx.Done()
	cancel()
	watchers.Wait()
}
