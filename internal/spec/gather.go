package spec

import (
	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/snapshot"
)

// Entry is one object that a target or a release stands for.
type Entry struct {
	snapshot.Ref
	APIVersion string
	// Object is nil if it is absent or, with Err, unreadable.
	Object *snapshot.Object
	Err    error
	// Replaced says that the UID that was asked for is gone, and a new object has its name.
	Replaced bool

	Why   string
	Hints map[string]string
	// Named entries were written out one by one, not selected.
	Named bool
	// OnPurpose is false for what only came along with an application.
	OnPurpose bool
	// ViaProject is set on a Namespace that was written as an OpenShift Project.
	ViaProject bool

	// OwnershipMarks are the labels and annotations that prove a member's membership.
	OwnershipMarks map[string]string
	// Await leaves its deletion to a controller.
	Await bool
}

// Set is everything that a request's targets stand for, apart from the releases among them.
type Set struct {
	Entries []Entry
	// Hints are those of objects that are not targets.
	Hints map[snapshot.Ref]map[string]string
	// Dependents are what the job that this one retries has left, apart from its targets.
	Dependents []*Dependent
	// Err says that some target could not be read, so its objects are unknown.
	Err error
}

type gatherer struct {
	*snapshot.Snapshot
	Set
	request  *storev1.Request
	Findings *finding.List
	// namespaceUIDs gives, by name, the UIDs of the Namespaces among the request's entries.
	namespaceUIDs map[string]string
}

func (g *gatherer) fail(err error) {
	if g.Err == nil && snapshot.Failed(err) {
		g.Err = err
	}
}

// Gather finds a request's targets in a snapshot.
func Gather(s *snapshot.Snapshot, request *storev1.Request, findings *finding.List) Set {
	g := &gatherer{Snapshot: s, request: request, Findings: findings}
	g.Hints = map[snapshot.Ref]map[string]string{}
	g.Entries = make([]Entry, 0, len(request.GetEntries()))
	g.namespaceUIDs = map[string]string{}
	for _, stored := range request.GetEntries() {
		if ref := snapshot.RefOf(stored.GetObject()).Stored(); ref.Kind == snapshot.Namespace {
			g.namespaceUIDs[ref.Name] = stored.GetObject().GetUid()
		}
	}
	for _, stored := range request.GetEntries() {
		g.entry(stored)
	}
	for _, t := range request.GetSpec().GetTargets() {
		if selector := t.GetSelector(); selector != nil {
			g.selector(selector)
		}
	}
	return g.Set
}

func (g *gatherer) entry(stored *storev1.Entry) {
	origin := stored.GetOrigin()
	if stored.GetDependent() != nil {
		g.Dependents = append(g.Dependents, g.dependent(stored))
	}
	if origin == storev1.Entry_DEPENDENT || origin == storev1.Entry_REMEMBERED {
		g.Hints[snapshot.RefOf(stored.GetObject()).Stored()] = stored.GetHints()
		return
	}
	e := Find(g.Snapshot, stored.GetObject())
	e.Why = stored.GetWhy()
	e.Hints = stored.GetHints()
	e.Named = !stored.GetSelected()
	e.OnPurpose = origin == storev1.Entry_NAMED
	e.Await = origin == storev1.Entry_AWAITED
	g.Entries = append(g.Entries, e)
}

// Find finds one named object. It also scans the object's namespace, or the cluster,
// since its dependents will be looked for next.
func Find(s *snapshot.Snapshot, reference *v1.Reference) Entry {
	e := Entry{Ref: snapshot.RefOf(reference), APIVersion: reference.GetApiVersion()}
	if e.Kind == snapshot.Project {
		// As a Namespace, it gets every check that one does.
		e = Entry{Ref: e.Stored(), APIVersion: "v1", ViaProject: true}
	}
	t, err := s.Served(e.Kind)
	if t == nil {
		if err == nil && reference.GetUid() != "" && s.CRDsHidden() {
			// This object existed earlier. It counts as gone only if its CRD is, and CRDs cannot be listed.
			err = snapshot.UnservedError{Kind: e.Kind}
		}
		e.Err = err
		return e
	}
	if !t.Namespaced {
		// Its kind may not have been served when the request was resolved.
		e.Namespace = ""
	}
	if t.Namespaced && e.Namespace == "" {
		e.Err = errNoNamespace(e.String())
		return e
	}
	s.Scan(e.Namespace)
	if !s.Scanned(e.Namespace) {
		e.Err = snapshot.ErrPending
		return e
	}
	e.Object, e.Err = s.Get(e.Ref)
	if uid := reference.GetUid(); e.Object != nil && uid != "" && uid != e.Object.UID {
		e.Object = nil
		e.Replaced = true
	}
	return e
}

// EntryFor returns the entry of an object that was listed.
func EntryFor(s *snapshot.Snapshot, o *snapshot.Object) Entry {
	if o.Is(snapshot.Project) {
		return Find(s, o.Reference())
	}
	return Entry{Ref: o.Ref(), Object: o}
}
