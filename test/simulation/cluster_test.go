package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

var widget = schema.GroupKind{Group: "example.com", Kind: "Widget"}

var catalog = func() *snapshot.Catalog {
	var types []*snapshot.Type
	for _, kind := range []schema.GroupKind{
		snapshot.Namespace, snapshot.ConfigMap, snapshot.Secret,
		snapshot.Deployment, snapshot.ReplicaSet, snapshot.Pod, widget,
	} {
		types = append(types, &snapshot.Type{
			GroupKind:  kind,
			APIVersion: kind.WithVersion("v1").GroupVersion().String(),
			Resource:   strings.ToLower(kind.Kind) + "s",
			Namespaced: kind != snapshot.Namespace,
			Builtin:    kind != widget,
			Verbs:      []string{"list", "watch", "delete"},
		})
	}
	return snapshot.NewCatalog(types, nil)
}()

// cluster is the model of the API server and its controllers.
type cluster struct {
	// objects holds all that ever existed, in the order that they were made.
	objects []*object
	// history holds every change. A resource version is a count of them.
	history []kube.Change
	watches []*watch
}

// object is one object, with what the promises need to know of its past.
type object struct {
	// Object is replaced, never changed, since the job holds on to what it has read.
	*snapshot.Object
	gone bool
	// finalizeTime is how long its controller takes over its finalizer. Zero is for ever.
	finalizeTime time.Duration
	// forbidden says that RBAC denies the caller its DELETE, and guardedSince since when admission denies everybody.
	forbidden    bool
	guardedSince time.Time
	markedAt     time.Time
	// cause is the DELETE that it goes by, directly or in a cascade.
	cause *cause
}

// cause is a DELETE that was carried out.
type cause struct {
	at    time.Time
	byJob bool
}

const finalizer = "example.com/cleanup"

func (w *world) live() []*object {
	return slices.DeleteFunc(slices.Clone(w.objects), func(o *object) bool { return o.gone })
}

func (w *world) find(ref snapshot.Ref) *object {
	for _, o := range w.objects {
		if !o.gone && o.Ref() == ref {
			return o
		}
	}
	return nil
}

func (w *world) byUID(uid string) *object {
	return w.objects[slices.IndexFunc(w.objects, func(o *object) bool { return o.UID == uid })]
}

func (w *world) namespaceOf(o *object) *object {
	return w.find(snapshot.Ref{Kind: snapshot.Namespace, Name: o.Namespace})
}

func (w *world) ownersOf(o *object) (owners []*object) {
	for _, reference := range o.Owners {
		owners = append(owners, w.byUID(reference.UID))
	}
	return owners
}

func (w *world) dependentsOf(owner *object) []*object {
	return slices.DeleteFunc(w.live(), func(o *object) bool { return !slices.Contains(w.ownersOf(o), owner) })
}

func (w *world) contentsOf(namespace *object) []*object {
	return slices.DeleteFunc(w.live(), func(o *object) bool { return o.Namespace != namespace.Name })
}

func (w *world) create(kind schema.GroupKind, namespace, name string, owners ...*object) *object {
	t, _ := catalog.Type(kind)
	uid := fmt.Sprint("uid-", len(w.objects))
	o := &object{Object: &snapshot.Object{Type: t, Namespace: namespace, Name: name, UID: uid, Created: w.now}}
	if slices.Contains(snapshot.Workloads, kind) {
		o.Body = &snapshot.Workload{Replicas: 1}
	}
	for _, owner := range owners {
		o.Owners = append(o.Owners, snapshot.Owner{Kind: owner.Type.GroupKind, Name: owner.Name, UID: owner.UID})
	}
	w.objects = append(w.objects, o)
	w.log("create %s %s, owned by %v", o, o.UID, owners)
	w.update(o, func(*snapshot.Object) {})
	return o
}

// update makes a new version of an object. One that is terminating goes with its last finalizer.
func (w *world) update(o *object, change func(*snapshot.Object)) {
	if o.gone {
		return
	}
	next := *o.Object
	next.Finalizers = slices.Clone(next.Finalizers)
	next.Owners = slices.Clone(next.Owners)
	change(&next)
	next.Version = fmt.Sprint(len(w.history) + 1)
	o.Object = &next
	o.gone = o.Terminating() && len(o.Finalizers) == 0 && (!o.Is(snapshot.Namespace) || len(w.contentsOf(o)) == 0)
	w.history = append(w.history, kube.Change{Object: o.Object, Gone: o.gone})
	w.feedWatches()
	if o.gone {
		w.log("gone %s", o)
	}
	w.wakeControllers(o)
}

func (w *world) removeFinalizers(o *object, names ...string) {
	w.update(o, func(next *snapshot.Object) { next.Finalizers = next.FinalizersExcept(names) })
}

func (w *world) removeOwners(o *object, uids ...string) {
	w.update(o, func(next *snapshot.Object) {
		next.Owners = slices.DeleteFunc(next.Owners, func(owner snapshot.Owner) bool {
			return slices.Contains(uids, owner.UID)
		})
	})
}

func (w *world) isGuarded(o *object) bool {
	return !o.guardedSince.IsZero() && !o.guardedSince.After(w.now)
}

// delete carries out a DELETE that has passed RBAC and its preconditions.
func (w *world) delete(o *object, orphan bool, by *cause) {
	if o.gone || o.Terminating() || w.isGuarded(o) {
		return
	}
	o.cause = by
	w.checkDeletion(o)
	w.update(o, func(next *snapshot.Object) {
		next.Deletion = w.now
		if orphan {
			next.Finalizers = append(next.Finalizers, snapshot.OrphanFinalizer)
		}
	})
}

// wakeControllers has each controller act on a change, after a delay of its own.
func (w *world) wakeControllers(o *object) {
	if o.gone {
		for _, dependent := range w.dependentsOf(o) {
			w.within(w.collectorLag, func() { w.collect(dependent) })
		}
		w.replacePod(o)
		if namespace := w.namespaceOf(o); namespace != nil && namespace.Terminating() {
			w.within(time.Second, func() { w.emptyNamespace(namespace) })
		}
		return
	}
	if len(o.Owners) > 0 {
		w.within(w.collectorLag, func() { w.collect(o) })
	}
	switch {
	case !o.Terminating():
	case o.Has(snapshot.OrphanFinalizer):
		w.within(w.collectorLag, func() { w.orphanDependents(o) })
	case o.Has(finalizer) && o.finalizeTime > 0:
		w.at(w.now.Add(o.finalizeTime), func() { w.removeFinalizers(o, finalizer) })
	case o.Is(snapshot.Namespace):
		w.within(time.Second, func() { w.emptyNamespace(o) })
	}
}

// collect is the garbage collector, which deletes an object once all its owners are gone.
func (w *world) collect(o *object) {
	var last *cause
	for _, owner := range w.ownersOf(o) {
		if !owner.gone {
			return
		}
		if last == nil || owner.cause.at.Before(last.at) {
			last = owner.cause
		}
	}
	if last != nil {
		w.delete(o, false, last)
	}
}

func (w *world) orphanDependents(owner *object) {
	if !owner.Has(snapshot.OrphanFinalizer) {
		return
	}
	for _, dependent := range w.dependentsOf(owner) {
		w.removeOwners(dependent, owner.UID)
	}
	w.removeFinalizers(owner, snapshot.OrphanFinalizer)
}

func (w *world) emptyNamespace(namespace *object) {
	contents := w.contentsOf(namespace)
	for _, o := range contents {
		w.delete(o, false, namespace.cause)
	}
	if len(contents) == 0 {
		w.update(namespace, func(*snapshot.Object) {})
	}
}

// replacePod is the ReplicaSet controller. Its cache lags, so it may act just after its ReplicaSet has gone.
func (w *world) replacePod(pod *object) {
	for _, owner := range w.ownersOf(pod) {
		if !pod.Is(snapshot.Pod) || !owner.Is(snapshot.ReplicaSet) || owner.Terminating() {
			continue
		}
		w.within(200*time.Millisecond, func() {
			if w.acceptsObjects(pod.Namespace) {
				w.create(snapshot.Pod, pod.Namespace, fmt.Sprint("pod-", len(w.objects)), owner)
			}
		})
	}
}

func (w *world) acceptsObjects(name string) bool {
	namespace := w.find(snapshot.Ref{Kind: snapshot.Namespace, Name: name})
	return namespace != nil && !namespace.Terminating()
}
