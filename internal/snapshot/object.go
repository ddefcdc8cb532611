package snapshot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Ref names an object, whatever its version or UID.
type Ref struct {
	Kind      schema.GroupKind
	Namespace string
	Name      string
}

// String gives "Deployment shop/web".
func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind.Kind + " " + r.Name
	}
	return r.Kind.Kind + " " + r.Namespace + "/" + r.Name
}

// Arg gives the TYPE/NAME that a command line takes, quoted for a shell.
func (r Ref) Arg() string {
	return Quote(strings.ToLower(r.Kind.String()) + "/" + r.Name)
}

// Args gives Arg and the namespace flag.
func (r Ref) Args() string {
	if r.Namespace == "" {
		return r.Arg()
	}
	return r.Arg() + " -n " + Quote(r.Namespace)
}

// Scope returns the collection that the object is in.
func (r Ref) Scope() Scope { return Scope{r.Kind, r.Namespace} }

// Stored returns the object behind a name, which for a Project is its Namespace.
func (r Ref) Stored() Ref {
	if r.Kind == Project {
		r.Kind = Namespace
	}
	return r
}

// DeletedAs returns where an object's DELETE is sent. A project's admin may delete the Project, but not its Namespace.
func (r Ref) DeletedAs(project bool) Ref {
	if project {
		r.Kind = Project
	}
	return r
}

// Compare orders references by namespace, kind and name.
func (r Ref) Compare(o Ref) int {
	if r.Namespace == o.Namespace && r.Kind == o.Kind {
		return cmp.Compare(r.Name, o.Name)
	}
	return cmp.Or(
		cmp.Compare(r.Namespace, o.Namespace),
		cmp.Compare(r.Kind.Kind, o.Kind.Kind),
		cmp.Compare(r.Kind.Group, o.Kind.Group),
	)
}

// Quote makes text safe to paste into a shell.
func Quote(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789./:=,_-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Message is an API message that names an object.
type Message interface {
	GetApiVersion() string
	GetKind() string
	GetNamespace() string
	GetName() string
}

// RefOf returns what an API message names.
func RefOf(m Message) Ref {
	return Ref{GroupKind(m.GetApiVersion(), m.GetKind()), m.GetNamespace(), m.GetName()}
}

// ReferenceTo names the object of one of a job's resources.
func ReferenceTo(r *v1.Resource) *v1.Reference {
	return &v1.Reference{
		ApiVersion: r.GetApiVersion(),
		Kind:       r.GetKind(),
		Namespace:  r.GetNamespace(),
		Name:       r.GetName(),
		Uid:        r.GetUid(),
	}
}

// GroupKind drops the version from a manifest's type.
func GroupKind(apiVersion, kind string) schema.GroupKind {
	return schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()
}

// Scope is one kind in one namespace. An empty namespace means the whole cluster.
type Scope struct {
	Kind      schema.GroupKind
	Namespace string
}

// Owner is an owner reference.
type Owner struct {
	Kind       schema.GroupKind
	Name       string
	UID        string
	Controller bool
	Blocks     bool
}

// Object is what was read of one live object.
type Object struct {
	Type        *Type
	Namespace   string
	Name        string
	UID         string
	Version     string
	Labels      map[string]string
	Annotations map[string]string
	Owners      []Owner
	Finalizers  []string
	// Setters gives the field manager that set each finalizer, where that is recorded.
	Setters map[string]string
	// Appliers are the field managers that have written it with server-side apply.
	Appliers []string
	// ByControlPlane says that the controller manager made a claim, as it does a StatefulSet's.
	ByControlPlane bool
	Created        time.Time
	// Deletion is set on a terminating object. For a Pod it is the end of the grace period.
	Deletion time.Time
	// Body is nil when only metadata was read. Otherwise it is a *Workload, a
	// typed built-in object, or the JSON of any other kind.
	Body any
}

// Ref names the object.
func (o *Object) Ref() Ref { return Ref{o.Type.GroupKind, o.Namespace, o.Name} }

func (o *Object) String() string { return o.Ref().String() }

// Is reports whether the object is of one of these kinds.
func (o *Object) Is(kinds ...schema.GroupKind) bool { return slices.Contains(kinds, o.Type.GroupKind) }

// Terminating reports whether the object has a deletion timestamp.
func (o *Object) Terminating() bool { return !o.Deletion.IsZero() }

// Derived reports whether a controller made the object from another, and may have copied
// that one's labels and annotations.
func (o *Object) Derived() bool {
	_, followsService := ServiceOf(o)
	return followsService || len(o.Owners) > 0
}

// Has reports whether the object carries a finalizer.
func (o *Object) Has(finalizer string) bool { return slices.Contains(o.Finalizers, finalizer) }

// Reference names the object in the API.
func (o *Object) Reference() *v1.Reference {
	return &v1.Reference{
		ApiVersion: o.Type.APIVersion,
		Kind:       o.Type.Kind,
		Namespace:  o.Namespace,
		Name:       o.Name,
		Uid:        o.UID,
	}
}

// Decode fills a struct with JSON tags from the object's body.
func (o *Object) Decode(into any) error {
	raw, ok := o.Body.(json.RawMessage)
	if typed, isTyped := o.Body.(runtime.Object); isTyped {
		var err error
		raw, err = json.Marshal(typed)
		if err != nil {
			return fmt.Errorf("reading %s: %w", o, err)
		}
	} else if !ok {
		return fmt.Errorf("the body of %s was not read", o)
	}
	if err := json.Unmarshal(raw, into); err != nil {
		return fmt.Errorf("reading %s: %w", o, err)
	}
	return nil
}

// Patch is a JSON merge patch, in which nil removes a field.
type Patch = map[string]any

// FinalizersExcept returns an object's finalizers without some.
func (o *Object) FinalizersExcept(names []string) []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return slices.Contains(names, name) })
}

// WithoutFinalizers returns the patch that removes some finalizers, or nil if the object has none of them.
func (o *Object) WithoutFinalizers(names []string) Patch {
	others := o.FinalizersExcept(names)
	if len(others) == len(o.Finalizers) {
		return nil
	}
	return Patch{"metadata": Patch{"finalizers": others}}
}

// Tag returns the value of an annotation or, failing that, of a label.
func (o *Object) Tag(key string) string { return cmp.Or(o.Annotations[key], o.Labels[key]) }

// HasTags reports whether the object has each of these values as an annotation or label.
func (o *Object) HasTags(tags map[string]string) bool {
	for key, value := range tags {
		if o.Tag(key) != value {
			return false
		}
	}
	return true
}

// Compare orders objects by their references.
func Compare(a, b *Object) int { return a.Ref().Compare(b.Ref()) }

// Count gives "1 object" or "2 objects".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
