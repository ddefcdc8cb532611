package testcluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// OperatorOptions configure an Operator. Group and Namespace, as given to
// OperatorManifest, are enough for Widgets.
type OperatorOptions struct {
	Group, Namespace string
	// Name is that of its ServiceAccount, and the "app" label of its Pods. It
	// defaults to OperatorName(Group).
	Name string
	// Resource, in any namespace, and Finalizer are what it looks after. They
	// default to Widgets and WidgetFinalizer(Group).
	Resource  schema.GroupVersionResource
	Finalizer string
	// Delay is how long each attempt to clean up takes.
	Delay time.Duration
	// Finalize runs after Delay, with the operator's own rights. While it
	// returns an error, the finalizer stays and the attempt is repeated.
	Finalize func(ctx context.Context, client dynamic.Interface, object *unstructured.Unstructured) error
	// SingleWorker cleans up one object at a time, instead of all at once.
	SingleWorker bool
}

// Operator stands in for a controller that clears a finalizer. It works only
// while it has its ServiceAccount and a Pod that is not terminating, and makes
// every change with that account's token. It adds no finalizers.
type Operator struct {
	*loop
	cluster                 *Cluster
	options                 OperatorOptions
	objects, pods, accounts cache.Store
	finalized               sync.Map // by UID, as the watch may lag behind

	clientMu   sync.Mutex
	client     dynamic.Interface
	signedInAs types.UID
}

// StartOperator returns once the operator can work, so apply its CRD and
// manifest first. It needs no Kubelet: a Pending Pod will do.
func (c *Cluster) StartOperator(ctx context.Context, options OperatorOptions) (_ *Operator, err error) {
	options.Name = cmp.Or(options.Name, OperatorName(options.Group))
	options.Resource = cmp.Or(options.Resource, WidgetResource(options.Group))
	options.Finalizer = cmp.Or(options.Finalizer, WidgetFinalizer(options.Group))
	o := &Operator{loop: c.newLoop(), cluster: c, options: options}

	o.objects, err = o.watchEach(ctx, c.dynamicSource(options.Resource, "", ""))
	if err != nil {
		return nil, err
	}
	resync := func(string) { o.Resync() }
	o.pods, err = o.watch(ctx, c.dynamicSource(podResource, options.Namespace, "app="+options.Name), resync)
	if err != nil {
		return nil, err
	}
	accounts := corev1.SchemeGroupVersion.WithResource("serviceaccounts")
	o.accounts, err = o.watch(ctx, c.dynamicSource(accounts, options.Namespace, ""), resync)
	if err != nil {
		return nil, err
	}
	err = Await(ctx, "the Pod and account of operator "+options.Name, func(ctx context.Context) (bool, error) {
		client, err := o.signIn(ctx)
		return client != nil, err
	})
	if err != nil {
		o.Stop()
		return nil, err
	}
	workers := unlimited
	if options.SingleWorker {
		workers = 1
	}
	o.run(workers, o.handle)
	return o, nil
}

// signIn returns nil while the operator could not be running. It looks at the
// account itself because the API server caches a deleted account's token.
func (o *Operator) signIn(ctx context.Context) (dynamic.Interface, error) {
	account, ok := cached[*unstructured.Unstructured](o.accounts, o.options.Namespace+"/"+o.options.Name)
	isLive := func(pod any) bool { return pod.(*unstructured.Unstructured).GetDeletionTimestamp() == nil }
	if !ok || !slices.ContainsFunc(o.pods.List(), isLive) {
		return nil, nil
	}
	o.clientMu.Lock()
	defer o.clientMu.Unlock()
	if o.signedInAs != account.GetUID() {
		credentials, err := o.cluster.SignIn(ctx, o.options.Namespace, o.options.Name)
		if err != nil {
			return nil, err
		}
		credentials.Config.UserAgent = o.options.Name
		o.client, err = dynamic.NewForConfig(credentials.Config)
		if err != nil {
			return nil, err
		}
		o.signedInAs = account.GetUID()
	}
	return o.client, nil
}

// readyToFinalize returns the object, and a client, if it can be finalized now.
func (o *Operator) readyToFinalize(
	ctx context.Context, key string,
) (*unstructured.Unstructured, dynamic.Interface, error) {
	object, ok := cached[*unstructured.Unstructured](o.objects, key)
	if !ok || !heldBy(object, o.options.Finalizer) {
		return nil, nil, nil
	}
	if _, done := o.finalized.Load(object.GetUID()); done {
		return nil, nil, nil
	}
	client, err := o.signIn(ctx)
	return object, client, err
}

func (o *Operator) handle(ctx context.Context, key string) error {
	if _, client, err := o.readyToFinalize(ctx, key); client == nil {
		return err
	}
	if err := sleep(ctx, o.options.Delay); err != nil {
		return err
	}
	// An operator that lost its Pod in the middle of a step does not go on.
	object, client, err := o.readyToFinalize(ctx, key)
	if client != nil && o.options.Finalize != nil {
		if err := o.options.Finalize(ctx, client, object.DeepCopy()); err != nil {
			return err
		}
		object, client, err = o.readyToFinalize(ctx, key)
	}
	if client == nil {
		return err
	}
	objects := client.Resource(o.options.Resource).Namespace(object.GetNamespace())
	if err := removeFinalizer(ctx, objects, object, o.options.Finalizer); err != nil {
		return err
	}
	o.finalized.Store(object.GetUID(), true)
	return nil
}
