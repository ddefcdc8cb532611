package testcluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	unlimited = -1
	// wholeSet is the only key of a stand-in that handles its objects together.
	wholeSet = "*"
)

// loop is the machinery of a stand-in controller: watches put keys on a queue,
// and a key whose handler fails is retried with backoff.
type loop struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	queue   workqueue.TypedRateLimitingInterface[string]
	busy    atomic.Bool
	lastErr atomic.Pointer[error]

	mu   sync.Mutex
	keys []func() []string
}

func (c *Cluster) newLoop() *loop {
	l := &loop{queue: workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, time.Second))}
	// Tests break watches on purpose, so client-go gets a logger that discards.
	l.ctx, l.cancel = context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	c.onStop(func() error {
		l.Stop()
		return nil
	})
	return l
}

// Stop ends the stand-in and waits for its goroutines. Its objects stay.
func (l *loop) Stop() {
	l.cancel()
	l.queue.ShutDown()
	l.running.Wait()
}

// SetBusy makes the stand-in start no more work, or catch up again.
func (l *loop) SetBusy(busy bool) {
	l.busy.Store(busy)
	if !busy {
		l.Resync()
	}
}

// Resync makes the stand-in look at everything again, as is needed when a
// callback would now answer differently.
func (l *loop) Resync() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, keys := range l.keys {
		for _, key := range keys() {
			l.queue.Add(key)
		}
	}
}

// LastError returns the latest failure that the stand-in retried, or nil.
func (l *loop) LastError() error {
	if err := l.lastErr.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *loop) recordError(err error) { l.lastErr.Store(&err) }

// source is something to watch, and the type of its objects.
type source struct {
	*cache.ListWatch
	example runtime.Object
}

func (c *Cluster) dynamicSource(resource schema.GroupVersionResource, namespace, labels string) source {
	client := c.Dynamic.Resource(resource).Namespace(namespace)
	return source{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = labels
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = labels
			return client.Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}}
}

// watch mirrors a source in the returned store, and calls changed with the
// namespace/name of each object that changes. If it fails, it stops the loop.
func (l *loop) watch(ctx context.Context, from source, changed func(key string)) (cache.Store, error) {
	notify := func(object any) {
		key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
		if err != nil {
			l.recordError(err)
			return
		}
		changed(key)
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: from.ListWatch,
		ObjectType:    from.example,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    notify,
			UpdateFunc: func(_, object any) { notify(object) },
			DeleteFunc: notify,
		},
	})
	// Listing first gives the reason for a failure, which an informer only logs,
	// and waits out a new CRD's 429s faster than an informer's backoff.
	_, err := from.ListWithContext(ctx, metav1.ListOptions{Limit: 1})
	if err == nil {
		l.running.Go(func() { informer.RunWithContext(l.ctx) })
		err = Await(ctx, "the first list", func(context.Context) (bool, error) { return informer.HasSynced(), nil })
	}
	if err != nil {
		l.Stop()
		return nil, fmt.Errorf("start a stand-in's watch: %w", err)
	}
	return store, nil
}

// watchEach queues each object of a source under its own key.
func (l *loop) watchEach(ctx context.Context, from source) (cache.Store, error) {
	store, err := l.watch(ctx, from, l.queue.Add)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys = append(l.keys, store.ListKeys)
	return store, nil
}

// watchSet queues wholeSet whenever one of refs changes. The function that it
// returns gives the positions of those whose names are now unused.
func (l *loop) watchSet(ctx context.Context, c *Cluster, refs Refs) (missing func() []int, err error) {
	l.mu.Lock()
	l.keys = append(l.keys, func() []string { return []string{wholeSet} })
	l.mu.Unlock()
	collections := map[Ref]cache.Store{}
	stores := make([]cache.Store, len(refs))
	for i, ref := range refs {
		collection := Ref{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: ref.Namespace}
		if collections[collection] == nil {
			kind, err := c.resolve(ctx, ref.gvk())
			if err != nil {
				l.Stop()
				return nil, fmt.Errorf("watch %s: %w", ref, err)
			}
			from := c.dynamicSource(kind.resource, ref.Namespace, "")
			collections[collection], err = l.watch(ctx, from, func(string) { l.queue.Add(wholeSet) })
			if err != nil {
				return nil, err
			}
		}
		stores[i] = collections[collection]
	}
	return func() (positions []int) {
		for i, ref := range refs {
			if _, ok := cached[any](stores[i], cache.NewObjectName(ref.Namespace, ref.Name).String()); !ok {
				positions = append(positions, i)
			}
		}
		return positions
	}, nil
}

// errNotYet asks for another try without being a failure.
var errNotYet = errors.New("not yet")

// run handles up to workers keys at once, and never the same key twice at once.
func (l *loop) run(workers int, handle func(ctx context.Context, key string) error) {
	l.running.Go(func() {
		var group errgroup.Group
		group.SetLimit(workers)
		defer func() { _ = group.Wait() }() // The workers below never fail.
		for {
			key, closed := l.queue.Get()
			if closed {
				return
			}
			group.Go(func() error {
				defer l.queue.Done(key)
				if l.busy.Load() || l.ctx.Err() != nil {
					return nil
				}
				l.requeueOnError(key, handle(l.ctx, key))
				return nil
			})
		}
	})
}

func (l *loop) requeueOnError(key string, err error) {
	if err == nil || l.ctx.Err() != nil {
		l.queue.Forget(key)
		return
	}
	if !errors.Is(err, errNotYet) {
		l.recordError(err)
	}
	l.queue.AddRateLimited(key)
}

func cached[T any](store cache.Store, key string) (object T, ok bool) {
	item, found, err := store.GetByKey(key)
	object, ok = item.(T)
	return object, ok && found && err == nil
}

func pick[T any](items []T, positions []int) []T {
	picked := make([]T, len(positions))
	for i, at := range positions {
		picked[i] = items[at]
	}
	return picked
}
