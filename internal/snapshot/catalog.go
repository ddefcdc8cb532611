package snapshot

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Type is a kind as the cluster serves it, in its preferred version.
type Type struct {
	schema.GroupKind
	APIVersion string
	// Resource is the plural, as in a URL.
	Resource   string
	Namespaced bool
	// Builtin kinds are served by kube-apiserver itself.
	Builtin bool
	Verbs   []string
	// Aliases are the singular and the short names.
	Aliases    []string
	Categories []string
}

// Can reports whether the kind supports a verb.
func (t *Type) Can(verb string) bool { return slices.Contains(t.Verbs, verb) }

// Plural gives "deployments.apps", which is also the name of a kind's CRD.
func (t *Type) Plural() string {
	return schema.GroupResource{Group: t.Group, Resource: t.Resource}.String()
}

// Catalog is everything that a cluster serves.
type Catalog struct {
	// Types are in the server's order of priority.
	Types []*Type
	// Stale lists the group versions whose server does not answer. What they
	// hold is unknown, never empty.
	Stale []schema.GroupVersion

	byKind    map[schema.GroupKind]*Type
	byPlural  map[string]*Type
	deletable []*Type
	// unserved holds the kinds that are missing from Types, though they may still have objects.
	unserved map[schema.GroupKind]error
}

// NewCatalog indexes types. Of two with the same kind, the first wins.
func NewCatalog(types []*Type, stale []schema.GroupVersion) *Catalog {
	c := &Catalog{Stale: stale, byKind: map[schema.GroupKind]*Type{}, byPlural: map[string]*Type{}}
	for _, t := range types {
		if c.byKind[t.GroupKind] != nil {
			continue
		}
		c.Types = append(c.Types, t)
		c.byKind[t.GroupKind] = t
		c.byPlural[t.Plural()] = t
		skipped := t.GroupKind == Event || t.GroupKind == eventV1 || t.GroupKind == Project
		if t.Can("list") && t.Can("delete") && !skipped {
			c.deletable = append(c.deletable, t)
		}
	}
	return c
}

// StaleError says that a group's server does not answer.
type StaleError struct{ schema.GroupVersion }

func (e StaleError) Error() string {
	return fmt.Sprintf("APIService %s.%s is unavailable", e.Version, e.Group)
}

// Type returns a kind's type, or nil if the cluster is known not to serve it.
func (c *Catalog) Type(kind schema.GroupKind) (*Type, error) {
	if kind == eventV1 {
		kind = Event
	}
	if t := c.byKind[kind]; t != nil {
		return t, nil
	}
	for _, gv := range c.Stale {
		if gv.Group == kind.Group {
			return nil, StaleError{gv}
		}
	}
	return nil, c.unserved[kind]
}

// WithUnserved returns a copy in which asking for some kinds gives these errors.
func (c *Catalog) WithUnserved(kinds map[schema.GroupKind]error) *Catalog {
	copied := *c
	copied.unserved = kinds
	return &copied
}

// Complete reports whether no group is stale and no kind is temporarily unserved.
func (c *Catalog) Complete() bool { return len(c.Stale)+len(c.unserved) == 0 }

// Defined returns the type that a CRD of this name defines, if it is served.
func (c *Catalog) Defined(crd string) *Type { return c.byPlural[crd] }

// Find resolves a type as kubectl takes it: a kind, plural, singular or short
// name, in any case, with an optional ".group" or ".version.group".
func (c *Catalog) Find(name string) (*Type, error) {
	word, qualifier, qualified := strings.Cut(strings.ToLower(name), ".")
	var found []*Type
	for _, t := range c.Types {
		named := word == t.Resource || strings.EqualFold(word, t.Kind) || slices.Contains(t.Aliases, word)
		if named && (!qualified || inGroup(qualifier, t.Group)) {
			found = append(found, t)
		}
	}
	switch {
	case len(found) == 0:
		return nil, nil
	case len(found) == 1 || found[0].Builtin:
		return c.Type(found[0].GroupKind)
	}
	// kubectl would take the first, which may be another operator's objects.
	choices := map[string]bool{}
	for _, t := range found {
		choices[t.Plural()] = true
	}
	plurals := slices.Sorted(maps.Keys(choices))
	return nil, fmt.Errorf("type %q is ambiguous: write one of %s", name, strings.Join(plurals, ", "))
}

func inGroup(qualifier, group string) bool {
	version, rest, _ := strings.Cut(qualifier, ".")
	isVersion := len(version) > 1 && version[0] == 'v' && version[1] >= '0' && version[1] <= '9'
	return qualifier == group || (isVersion && rest == group)
}

// Category returns the types in a category, such as "all".
func (c *Catalog) Category(name string) []*Type {
	var found []*Type
	for _, t := range c.deletable {
		if slices.Contains(t.Categories, strings.ToLower(name)) {
			found = append(found, t)
		}
	}
	return found
}

// Deletable returns the types that can be listed and deleted, except Events,
// which own nothing and expire by themselves, and Projects, which are Namespaces.
func (c *Catalog) Deletable() []*Type { return c.deletable }
