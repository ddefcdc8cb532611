package simulation

import (
	"fmt"
	"slices"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
)

// scene is what a seed chooses before its job begins.
type scene struct {
	request *storev1.Request
	targets []*object
	// forces says that a rule removes the finalizer at an object's timeout.
	forces     bool
	jobTimeout time.Duration

	// latency bounds each request, answer, watch event and commit, and collectorLag the garbage collector.
	latency, collectorLag time.Duration
	// One request in errorOdds fails, and so does one answer. With zero, none does.
	errorOdds  int
	watchesAre watchBehaviour
	crashes    int
	// isCalm says that nothing stands in the job's way, so that it must succeed whatever else goes wrong.
	isCalm bool
}

type watchBehaviour int

const (
	working watchBehaviour = iota
	silent
	refused
)

const resourceTimeout = 40 * time.Second

func (w *world) buildScene() {
	w.scene = scene{
		request:      &storev1.Request{Spec: &v1.Spec{ResourceTimeout: resourceTimeout.String()}},
		jobTimeout:   time.Hour,
		latency:      pick(w, 2*time.Millisecond, 20*time.Millisecond, 100*time.Millisecond),
		collectorLag: pick(w, 5*time.Millisecond, time.Second, 10*time.Second),
		errorOdds:    pick(w, 0, 30, 8),
		watchesAre:   pick(w, working, working, working, silent, refused),
		crashes:      pick(w, 0, 0, 1, 3),
		isCalm:       w.oneIn(4),
	}
	for i := range 1 + w.random.IntN(2) {
		w.buildNamespace(fmt.Sprint("ns", i))
	}
	for _, target := range w.targets {
		entry := &storev1.Entry{Object: target.Reference(), Origin: storev1.Entry_NAMED, Why: "named"}
		w.request.Entries = append(w.request.Entries, entry)
	}
	w.orderTargets()
	if w.oneIn(4) {
		w.within(10*time.Second, func() { w.feed(executor.ShuttingDown{}) })
	}
	if !w.isCalm {
		w.addObstacles()
	}
}

func (w *world) buildNamespace(name string) {
	namespace := w.create(snapshot.Namespace, "", name)
	var made []*object
	for i := range 2 + w.random.IntN(9) {
		var owners []*object
		for len(made) > 0 && len(owners) < 2 && w.oneIn(2+2*len(owners)) {
			owners = slices.Compact(append(owners, pick(w, made...)))
		}
		kind := pick(w, snapshot.ConfigMap, snapshot.ConfigMap, snapshot.Secret, widget,
			snapshot.Deployment, snapshot.ReplicaSet)
		if len(owners) > 0 && owners[0].Is(snapshot.ReplicaSet) {
			kind = snapshot.Pod
		}
		o := w.create(kind, name, fmt.Sprint("o", i), owners...)
		if w.oneIn(4) {
			w.update(o, func(next *snapshot.Object) { next.Finalizers = []string{finalizer} })
			o.finalizeTime = time.Millisecond + w.upTo(8*time.Second)
		}
		made = append(made, o)
		if len(owners) == 0 && !w.oneIn(4) {
			w.targets = append(w.targets, o)
		}
	}
	switch {
	case w.oneIn(3):
		w.targets = slices.DeleteFunc(w.targets, func(o *object) bool { return o.Namespace == name && !w.oneIn(3) })
		w.targets = append(w.targets, namespace)
	case w.oneIn(2):
		w.mark(pick(w, made...))
	}
}

// orderTargets makes some targets wait for others, so that there is time for things to change.
func (w *world) orderTargets() {
	match := func(o *object) *v1.Match {
		return &v1.Match{ApiVersion: o.Type.APIVersion, Kind: o.Type.Kind, Namespace: o.Namespace, Name: o.Name}
	}
	for i := 1; i < len(w.targets); i++ {
		if w.oneIn(2) {
			rule := &v1.Rule{Match: match(w.targets[i-1]), Before: []*v1.Match{match(w.targets[i])}}
			w.request.Spec.Rules = append(w.request.Spec.Rules, rule)
		}
	}
}

func (w *world) addObstacles() {
	for _, o := range w.objects {
		switch {
		case o.Has(finalizer) && w.oneIn(4):
			o.finalizeTime = 0
		case w.oneIn(25):
			o.forbidden = true
		case w.oneIn(25) || o.Is(snapshot.Namespace) && w.oneIn(5):
			o.guardedSince = w.now.Add(w.upTo(3 * time.Second))
		}
	}
	w.forces = w.oneIn(4)
	if w.forces {
		rule := &v1.Rule{Match: &v1.Match{}, RemoveFinalizers: []string{finalizer}}
		w.request.Spec.Rules = append(w.request.Spec.Rules, rule)
	}
	if w.oneIn(10) {
		w.jobTimeout = w.upTo(20 * time.Second)
	}
	if w.oneIn(10) {
		w.within(10*time.Second, func() {
			w.log("cancel")
			w.stored.isCancelled = true
			w.feed(executor.Cancelled{})
		})
	}
	for range w.random.IntN(6) {
		w.within(pick(w, 300*time.Millisecond, 2*time.Second, 10*time.Second), w.interfere)
	}
}

func (w *world) mark(o *object) {
	if o.markedAt.IsZero() {
		w.log("mark %s", o)
		o.markedAt = w.now
		w.update(o, func(next *snapshot.Object) { next.Annotations = map[string]string{keep.Key: "true"} })
	}
}

// interfere is a user or a controller that changes the cluster while the job runs.
func (w *world) interfere() {
	o := pick(w, w.objects...)
	if o.gone || o.Terminating() {
		return
	}
	canCreate := w.acceptsObjects(o.Namespace)
	switch choice := w.random.IntN(6); {
	case choice < 2:
		w.mark(o)
	case choice == 2:
		w.update(o, func(*snapshot.Object) {})
	case choice == 3 && canCreate:
		dependent := w.create(pick(w, snapshot.Secret, widget), o.Namespace, fmt.Sprint("late", len(w.objects)), o)
		if w.oneIn(2) {
			w.mark(dependent)
		}
	case choice >= 4 && canCreate:
		w.log("a user deletes %s", o)
		w.delete(o, false, &cause{at: w.now})
		if o.gone && choice == 5 {
			w.create(o.Type.GroupKind, o.Namespace, o.Name)
		}
	}
}
