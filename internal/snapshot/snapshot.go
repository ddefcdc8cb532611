package snapshot

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrPending is returned for data that has not been read yet. Fill reads it for the next pass.
var ErrPending = errors.New("not read yet")

// Snapshot holds what has been read of a cluster, and notes what has not.
type Snapshot struct {
	*Catalog
	// Began is when its first list was sent. None of them is older.
	Began time.Time

	objects map[schema.GroupKind]map[string]*bucket
	// answers has an entry for each read that was made, without its objects.
	answers      map[Read]Answer
	dryRuns      map[Read]error
	pendingReads map[Read]bool
	scanned      map[string]bool
	// crdsHidden says that a kind was taken not to exist, though CRDs could not be listed.
	crdsHidden    bool
	discoveryLags bool

	byUID    map[string]*Object
	children map[string][]*Object
	parsed   map[parseKey]any
}

// bucket holds one kind in one namespace.
type bucket struct {
	byName map[string]*Object
	sorted []*Object
}

// NewSnapshot returns a snapshot in which nothing has been read.
func NewSnapshot(catalog *Catalog) *Snapshot {
	return &Snapshot{
		Catalog:      catalog,
		objects:      map[schema.GroupKind]map[string]*bucket{},
		answers:      map[Read]Answer{},
		dryRuns:      map[Read]error{},
		pendingReads: map[Read]bool{},
		scanned:      map[string]bool{},
		parsed:       map[parseKey]any{},
	}
}

// Pending reports whether some read has yet to be made, so that work
// which depends on the answers would be wasted.
func (s *Snapshot) Pending() bool { return len(s.pendingReads) > 0 }

// List returns the metadata of a kind's objects in a namespace or, with "", everywhere.
func (s *Snapshot) List(kind schema.GroupKind, namespace string) ([]*Object, error) {
	return s.list(Read{Scope: Scope{kind, namespace}})
}

// Bodies is List with whole objects.
func (s *Snapshot) Bodies(kind schema.GroupKind, namespace string) ([]*Object, error) {
	return s.list(Read{Scope: Scope{kind, namespace}, Full: true})
}

// Visible is Bodies, except that where the list fails it also returns the objects that were read by name.
func (s *Snapshot) Visible(kind schema.GroupKind, namespace string) ([]*Object, error) {
	all, err := s.Bodies(kind, namespace)
	if !Failed(err) {
		return all, err
	}
	for _, named := range s.Known(kind, namespace) {
		// The list's error already tells the caller that some may be missing.
		o, _ := s.Body(named.Ref())
		if o != nil {
			all = append(all, o)
		}
	}
	return all, err
}

func (s *Snapshot) list(read Read) ([]*Object, error) {
	if err := s.requestList(read); err != nil {
		return nil, err
	}
	return s.Known(read.Kind, read.Namespace), nil
}

// requestList adds a list to the pending reads, unless one that was already made covers it.
func (s *Snapshot) requestList(read Read) error {
	t, err := s.Type(read.Kind)
	if t == nil {
		return err
	}
	if !t.Namespaced {
		read.Namespace = ""
	}
	if _, ok := s.listed(read); ok {
		return nil
	}
	if answer, ok := s.answers[read]; ok {
		return answer.Err
	}
	s.pendingReads[read] = true
	return ErrPending
}

// listed finds a successful list that covers a read.
func (s *Snapshot) listed(read Read) (Answer, bool) {
	for _, namespace := range []string{read.Namespace, ""} {
		for _, full := range []bool{true, read.Full} {
			if answer, ok := s.answers[Read{Scope: Scope{read.Kind, namespace}, Full: full}]; ok && answer.Err == nil {
				return answer, true
			}
		}
	}
	return Answer{}, false
}

// Listed returns the resource version at which a scope was listed, if it was.
func (s *Snapshot) Listed(scope Scope) (version string, ok bool) {
	answer, ok := s.listed(Read{Scope: scope})
	return answer.Version, ok
}

// Known returns what has been read of a kind, in order, and requests no read.
func (s *Snapshot) Known(kind schema.GroupKind, namespace string) []*Object {
	buckets := s.objects[kind]
	if own := buckets[""]; own != nil {
		return own.all()
	}
	if namespace != "" {
		return buckets[namespace].all()
	}
	var all []*Object
	for _, name := range slices.Sorted(maps.Keys(buckets)) {
		all = append(all, buckets[name].all()...)
	}
	return all
}

func (b *bucket) all() []*Object {
	if b == nil {
		return nil
	}
	if b.sorted == nil {
		b.sorted = slices.SortedFunc(maps.Values(b.byName), Compare)
	}
	return b.sorted
}

// Peek returns an object if it has been read, and requests no read.
func (s *Snapshot) Peek(ref Ref) *Object {
	if b := s.objects[ref.Kind][ref.Namespace]; b != nil {
		return b.byName[ref.Name]
	}
	return nil
}

// Get returns an object's metadata, or nil if it is known not to exist.
func (s *Snapshot) Get(ref Ref) (*Object, error) { return s.get(ref, false) }

// Body is Get with the whole object.
func (s *Snapshot) Body(ref Ref) (*Object, error) { return s.get(ref, true) }

func (s *Snapshot) get(ref Ref, full bool) (*Object, error) {
	o := s.Peek(ref)
	if o != nil && (!full || o.Body != nil) {
		return o, nil
	}
	t, err := s.Type(ref.Kind)
	if t == nil || !validName(ref.Name) || t.Namespaced != validName(ref.Namespace) {
		return nil, err
	}
	_, listed := s.Listed(ref.Scope())
	if listed && o == nil {
		return nil, nil
	}
	read := Read{Scope: ref.Scope(), Name: ref.Name, Full: full}
	answer, answered := s.answers[read]
	if listed && apierrors.IsForbidden(answer.Err) {
		// The right to list gives bodies too, without the right to get.
		return nil, s.requestList(Read{Scope: ref.Scope(), Full: true})
	}
	if answered && (answer.Err != nil || o == nil) {
		return nil, answer.Err
	}
	s.pendingReads[read] = true
	return nil, ErrPending
}

// Decode reads an object's body into a struct, and reports whether it did. A missing object is no error.
func (s *Snapshot) Decode(ref Ref, into any) (found bool, err error) {
	o, err := s.Body(ref)
	if o == nil {
		return false, err
	}
	err = o.Decode(into)
	return err == nil, err
}

// BodyOf returns a built-in object's body, or nil if it is absent or unreadable. The difference
// does not matter for an object that has been seen, since the right to read its metadata covers
// its body too. For any other, use Body where the difference matters.
func BodyOf[T any](s *Snapshot, ref Ref) *T {
	o, _ := s.Body(ref)
	if o == nil {
		return nil
	}
	body, _ := o.Body.(*T)
	return body
}

// Scan reads the metadata of every kind in a namespace or, with "", in the cluster.
func (s *Snapshot) Scan(namespace string) {
	if _, asked := s.scanned[namespace]; asked {
		return
	}
	done := true
	for _, t := range s.Deletable() {
		inScope := t.Namespaced || namespace == ""
		if inScope && errors.Is(s.requestList(Read{Scope: Scope{t.GroupKind, namespace}}), ErrPending) {
			done = false
		}
	}
	s.scanned[namespace] = done
}

// Scanned reports whether a scan has had all its answers.
func (s *Snapshot) Scanned(namespace string) bool { return s.scanned[namespace] }

type parseKey struct {
	object *Object
	result reflect.Type
}

// Once parses an object's body only the first time that it is asked for a T.
func Once[T any](s *Snapshot, o *Object, parse func(*Object) (T, error)) (T, error) {
	key := parseKey{o, reflect.TypeFor[T]()}
	if known, ok := s.parsed[key].(T); ok {
		return known, nil
	}
	result, err := parse(o)
	if err == nil {
		s.parsed[key] = result
	}
	return result, err
}

// Contents scans a namespace or, with "", the cluster, and returns what is in it.
func (s *Snapshot) Contents(namespace string) []*Object {
	s.Scan(namespace)
	var all []*Object
	for _, t := range s.Deletable() {
		if t.Namespaced || namespace == "" {
			all = append(all, s.Known(t.GroupKind, namespace)...)
		}
	}
	return all
}

// All returns every object that has been read, in no order.
func (s *Snapshot) All() []*Object {
	var all []*Object
	for _, buckets := range s.objects {
		for _, b := range buckets {
			all = slices.AppendSeq(all, maps.Values(b.byName))
		}
	}
	return all
}

func (s *Snapshot) index() {
	if s.byUID != nil {
		return
	}
	all := s.All()
	s.byUID = make(map[string]*Object, len(all))
	s.children = map[string][]*Object{}
	for _, o := range all {
		s.byUID[o.UID] = o
		for _, owner := range o.Owners {
			s.children[owner.UID] = append(s.children[owner.UID], o)
		}
	}
	for _, children := range s.children {
		slices.SortFunc(children, Compare)
	}
}

// ByUID returns the object with a UID, if it has been read.
func (s *Snapshot) ByUID(uid string) *Object {
	s.index()
	return s.byUID[uid]
}

// Children scans wherever an object's dependents could be, and returns those
// that name it as an owner.
func (s *Snapshot) Children(owner *Object) []*Object {
	s.Scan(owner.Namespace)
	s.index()
	children := s.children[owner.UID]
	foreign := func(child *Object) bool { return !CanOwn(owner.Namespace, child.Namespace) }
	if slices.ContainsFunc(children, foreign) {
		return slices.DeleteFunc(slices.Clone(children), foreign)
	}
	return children
}

// CanOwn reports whether Kubernetes honours an owner reference between these namespaces.
func CanOwn(owner, child string) bool { return owner == "" || owner == child }

// Owner resolves one of an object's owner references. It returns nil if the
// garbage collector would take that owner to be gone.
func (s *Snapshot) Owner(child *Object, owner Owner) (*Object, error) {
	t, err := s.Type(owner.Kind)
	if t == nil {
		return nil, errors.Join(err, ErrUnresolvable)
	}
	ref := Ref{Kind: t.GroupKind, Name: owner.Name}
	if t.Namespaced {
		if child.Namespace == "" {
			return nil, ErrUnresolvable
		}
		ref.Namespace = child.Namespace
	}
	o, err := s.Get(ref)
	if o == nil || o.UID != owner.UID {
		return nil, err
	}
	return o, nil
}

// ErrUnresolvable marks an owner reference that the garbage collector never
// acts on: its kind is not served, or it is namespaced and its dependent is not.
var ErrUnresolvable = errors.New("the owner reference cannot be resolved")
