package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Failed reports whether a read was made, and gave no answer.
func Failed(err error) bool { return err != nil && !errors.Is(err, ErrPending) }

// Broken reports whether a read failed for any reason but a lack of rights.
func Broken(err error) bool { return Failed(err) && !apierrors.IsForbidden(err) }

// UnservedError says that a kind is not served, though its objects may still be stored.
type UnservedError struct {
	Kind schema.GroupKind
	// CRD names the kind's CRD, if that is known to exist.
	CRD string
}

func (e UnservedError) Error() string {
	if e.CRD == "" {
		return fmt.Sprintf("%s is no longer served, and no CRD of it is known to be gone", e.Kind)
	}
	return fmt.Sprintf("%s is not served, though its CRD %s exists", e.Kind, e.CRD)
}

// Served is Type for a kind whose objects would otherwise be called absent. It
// gives an UnservedError if discovery lacks the kind, and a CRD still defines it.
func (s *Snapshot) Served(kind schema.GroupKind) (*Type, error) {
	t, err := s.Type(kind)
	if t != nil || err != nil {
		return t, err
	}
	crds, err := s.List(CRD, "")
	if apierrors.IsForbidden(err) {
		// Like every kind that the caller may not list, this is left to Uninspected to report.
		s.crdsHidden = true
		return nil, nil
	}
	for _, crd := range crds {
		_, group, _ := strings.Cut(crd.Name, ".")
		if group != kind.Group || s.Defined(crd.Name) != nil {
			continue
		}
		definition, readErr := s.Definition(crd.Name)
		if definition.Kind == kind && definition.Established {
			return nil, s.unserved(crd.Name, definition)
		}
		err = cmp.Or(err, readErr)
	}
	return nil, err
}

// CRDsHidden reports whether Served had to do without the list of CRDs.
func (s *Snapshot) CRDsHidden() bool { return s.crdsHidden }

// ServedBy is Served for the kind that a CRD defines. It returns nil if the CRD
// is gone or was never established, and so has no instances.
func (s *Snapshot) ServedBy(crd string) (*Type, error) {
	t := s.Defined(crd)
	if t != nil {
		return t, nil
	}
	definition, err := s.Definition(crd)
	if err != nil || !definition.Established {
		return nil, err
	}
	return nil, s.unserved(crd, definition)
}

func (s *Snapshot) unserved(crd string, definition Definition) error {
	_, staleErr := s.Type(definition.Kind)
	if staleErr != nil {
		return staleErr
	}
	s.discoveryLags = s.discoveryLags || definition.Serves
	return UnservedError{Kind: definition.Kind, CRD: crd}
}

// DiscoveryLags reports whether a kind was asked for that its CRD serves, and discovery
// does not list yet. That is so for a moment after a CRD is installed.
func (s *Snapshot) DiscoveryLags() bool { return s.discoveryLags }

// Unreadable is a kind, or a whole group, that cannot be read for a reason other than RBAC.
type Unreadable struct {
	// Name is the kind's plural, or the group and version.
	Name string
	Kind schema.GroupKind
	Err  error
}

func (u Unreadable) String() string { return u.Name + " (" + u.Err.Error() + ")" }

// IsNamedBy reports whether some text is the String of this kind, with any error.
func (u Unreadable) IsNamedBy(text string) bool { return strings.HasPrefix(text, u.Name+" ") }

// Unreadable returns what a scan of a namespace could not see, apart from the
// kinds that the caller may not list. The namespace controller cannot see those either.
func (s *Snapshot) Unreadable(namespace string) []Unreadable {
	var all []Unreadable
	for t, err := range s.Unlisted(namespace) {
		if Broken(err) {
			all = append(all, Unreadable{t.Plural(), t.GroupKind, err})
		}
	}
	for _, gv := range s.Stale {
		all = append(all, Unreadable{gv.String(), schema.GroupKind{Group: gv.Group}, StaleError{gv}})
	}
	slices.SortFunc(all, func(a, b Unreadable) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Covers reports whether a kind is, or may be, the unreadable one.
func (u Unreadable) Covers(kind schema.GroupKind) bool {
	return u.Kind == kind || u.Kind == schema.GroupKind{Group: kind.Group}
}

// UnreadableIn returns the unreadable kinds whose objects would be deleted with a Namespace or CRD.
func (s *Snapshot) UnreadableIn(container Ref) []Unreadable {
	if container.Kind == Namespace {
		return slices.DeleteFunc(s.Unreadable(container.Name), func(u Unreadable) bool {
			return slices.Contains(storelessGroups, u.Kind.Group)
		})
	}
	instances := Unreadable{Name: container.Name}
	t, err := s.ServedBy(container.Name)
	if t != nil {
		instances.Kind = t.GroupKind
		_, err = s.List(t.GroupKind, "")
	}
	if !Broken(err) {
		return nil
	}
	instances.Err = err
	return []Unreadable{instances}
}

// ConversionFails reports whether an error comes from a kind's conversion webhook.
func ConversionFails(err error) bool {
	return err != nil && strings.Contains(err.Error(), "conversion webhook for ")
}

// ConversionOff is the command that makes a CRD's objects readable without its conversion webhook.
func ConversionOff(crd Ref) string {
	return "kubectl patch " + crd.Args() + ` --type=merge -p '{"spec":{"conversion":{"strategy":"None","webhook":null}}}'`
}

// storelessGroups are aggregated APIs that compute their answers, and store nothing.
var storelessGroups = []string{
	"metrics.k8s.io",
	"custom.metrics.k8s.io",
	"external.metrics.k8s.io",
	"packages.operators.coreos.com",
}
