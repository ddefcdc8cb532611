package executor

import (
	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// inventory holds a job's items, and finds them.
type inventory struct {
	// items are by index.
	items        []*item
	objects      []*object
	preparations []*preparation
	hooks        []*hook

	// objectAt gives, by index, an object or the object that a hook makes. It is nil for a preparation.
	objectAt []*object
	// byUID holds the objects, and what the hooks have made.
	byUID map[string]*object
	// byRef holds the latest object of each name.
	byRef map[snapshot.Ref]*object
}

// load builds the items of a plan, whether it is new or stored.
func (s *State) load(graph *storev1.Graph, steps []*storev1.Step) {
	s.graph = graph
	s.job.Counts = &v1.Counts{}
	s.items = make([]*item, 0, len(steps))
	s.objectAt = make([]*object, 0, len(steps))
	for _, stored := range steps {
		s.add(stored)
	}
	for _, o := range s.objects {
		s.link(o)
	}
	for _, p := range s.preparations {
		s.linkPreparation(p)
	}
	for _, h := range s.hooks {
		s.noteHookObject(h)
	}
	s.loadOrder()
}

// add makes an item for a step. It returns the step's object, if it has one.
func (s *State) add(stored *storev1.Step) *object {
	it := &item{Step: stored, ref: snapshot.RefOf(stored.GetResource())}
	// No turn outlasts the process that gave it.
	switch {
	case it.Phase == storev1.Step_PHASE_UNSPECIFIED:
		it.Phase = phaseFor(stored)
	case it.Phase == checking:
		it.Phase = waiting
	case it.isActive():
		it.Phase = paused
	}
	s.items = append(s.items, it)

	if it.Task != storev1.Step_TASK_UNSPECIFIED {
		p := &preparation{item: it}
		it.self = p
		s.preparations = append(s.preparations, p)
		s.objectAt = append(s.objectAt, nil)
		return nil
	}

	o := &object{item: it}
	s.objectAt = append(s.objectAt, o)
	if it.action() == v1.Resource_HOOK {
		h := &hook{item: it, made: o, resumed: it.Phase == creating}
		it.self = h
		s.hooks = append(s.hooks, h)
	} else {
		it.self = o
		s.addObject(o)
	}
	s.job.Counts.Total++
	plan.Count(s.job.GetCounts(), it.Resource.GetState(), 1)
	if len(it.Resource.GetForcedFinalizers()) > 0 {
		s.job.Counts.Forced++
	}
	s.noteProblem(it)
	return o
}

func (s *State) addObject(o *object) {
	s.objects = append(s.objects, o)
	// The clock is stored before the DELETE is sent.
	o.deletion.sent = o.Resource.GetStartTime() != nil
	if o.uid() == "" {
		return
	}
	s.byUID[o.uid()] = o
	s.byRef[o.ref] = o
	o.scope = s.scopeOf(o.ref.Scope())
	o.scope.objects = append(o.scope.objects, o)
}

// link tells the objects that an object refers to about it.
func (s *State) link(o *object) {
	for _, owner := range s.objectsAt(o.Owners) {
		owner.dependents = append(owner.dependents, o)
	}
	if parent := s.parentOf(o.item); parent != nil {
		parent.brought = append(parent.brought, o)
	}
	if remover := s.removerOf(o); remover != nil {
		s.left.leftTo[remover] = append(s.left.leftTo[remover], o)
	}
	if o.ref.Kind == snapshot.CronJob && o.toDelete() {
		// A Job that it starts at the last moment may be collected before any list finds it, and leave Pods.
		s.scopeOf(snapshot.Scope{Kind: snapshot.Job, Namespace: o.ref.Namespace}).wanted = true
	}
	if o.Straggler {
		s.verification.stragglers = append(s.verification.stragglers, o)
	}
}

func (s *State) objectsAt(indexes []int32) []*object {
	objects := make([]*object, len(indexes))
	for i, index := range indexes {
		objects[i] = s.objectAt[index]
	}
	return objects
}

// parentOf returns the owner, container or manager that brought an item into the job, or nil.
func (s *State) parentOf(it *item) *object {
	if it.Resource.Parent == nil {
		return nil
	}
	return s.objectAt[it.Resource.GetParent()]
}

// namespaceOf returns a name's Namespace if the job deletes that, or nil.
func (s *State) namespaceOf(ref snapshot.Ref) *object {
	namespace := s.byRef[snapshot.Ref{Kind: snapshot.Namespace, Name: ref.Namespace}]
	if !namespace.toDelete() {
		return nil
	}
	return namespace
}

func (s *State) isNamespaceGone(name string) bool {
	namespace := s.namespaceOf(snapshot.Ref{Namespace: name})
	return namespace != nil && !namespace.remains()
}

// crdOf returns the CRD of an object's kind if the job deletes that, or nil.
func (s *State) crdOf(o *object) *object {
	name := s.graph.GetCrds()[o.ref.Kind.String()]
	// The first release did not store these names.
	if t, _ := s.catalog.Type(o.ref.Kind); t != nil {
		name = t.Plural()
	}
	crd := s.byRef[snapshot.Ref{Kind: snapshot.CRD, Name: name}]
	if !crd.toDelete() {
		return nil
	}
	return crd
}
