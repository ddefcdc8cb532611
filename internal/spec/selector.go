package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// maxLabelsBytes bounds a label selector, which is tried on every object.
const maxLabelsBytes = 64 << 10

func parseLabels(text string) (labels.Selector, error) {
	if len(text) > maxLabelsBytes {
		return nil, fmt.Errorf("the label selector is longer than %d KiB", maxLabelsBytes>>10)
	}
	return labels.Parse(text)
}

// selector checks a selector, and rewrites its types as Kind.group.
func (r *resolver) selector(selector *v1.Selector) error {
	parsed, err := parseLabels(selector.GetLabels())
	switch {
	case err != nil:
		return fmt.Errorf("labels: %w", err)
	case parsed.Empty() && !selector.GetAll():
		return errors.New("the label selector is empty, and would match everything: give labels, or ask for all on purpose")
	case !parsed.Empty() && selector.GetAll():
		return errors.New("give either labels or all")
	case selector.GetAllNamespaces() && selector.GetNamespace() != "":
		return errors.New("give either a namespace or allNamespaces")
	}
	if !selector.GetAllNamespaces() {
		selector.Namespace = cmp.Or(selector.GetNamespace(), r.request.GetSpec().GetNamespace())
	}
	var kinds []string
	for _, name := range selector.GetKinds() {
		t, err := FindType(r.catalog, "", name)
		types := []*snapshot.Type{t}
		if err != nil {
			types = r.catalog.Category(name)
			if len(types) == 0 {
				return err
			}
		}
		for _, t := range types {
			if t.Namespaced && selector.GetNamespace() == "" && !selector.GetAllNamespaces() {
				return errNoNamespace("selecting " + t.Plural())
			}
			if !slices.Contains(kinds, t.String()) {
				kinds = append(kinds, t.String())
			}
		}
	}
	selector.Kinds = kinds
	return CheckNamespace(selector.GetNamespace())
}

func describeSelector(selector *v1.Selector) string {
	kinds := snapshot.Count(len(selector.GetKinds()), "type")
	if len(selector.GetKinds()) <= 2 {
		kinds = strings.Join(selector.GetKinds(), ", ")
	}
	if selector.GetAll() {
		return "every " + kinds
	}
	return kinds + " with " + selector.GetLabels()
}

func (g *gatherer) selector(selector *v1.Selector) {
	parsed, err := parseLabels(selector.GetLabels())
	if err != nil {
		g.fail(err)
		return
	}
	why := "matches " + cmp.Or(selector.GetLabels(), "all")
	matched := false
	for _, name := range selector.GetKinds() {
		kind := schema.ParseGroupKind(name)
		t, err := g.Served(kind)
		if t != nil && t.Namespaced && selector.GetNamespace() != "" {
			g.Scan(selector.GetNamespace())
		}
		objects, listErr := g.List(kind, selector.GetNamespace())
		err = cmp.Or(err, listErr)
		if err != nil {
			g.fail(fmt.Errorf("listing %s: %w", name, err))
		}
		for _, o := range objects {
			if !parsed.Matches(labels.Set(o.Labels)) {
				continue
			}
			matched = true
			if service, derived := snapshot.ServiceOf(o); derived {
				// Endpoints and EndpointSlices copy their Service's labels, and are recreated while it exists.
				if live, err := g.Get(service); live != nil || err != nil {
					continue
				}
			}
			e := EntryFor(g.Snapshot, o)
			e.Why = why
			// A selector names its kinds, so even a Namespace that it matches is deleted on purpose.
			e.OnPurpose = true
			g.Entries = append(g.Entries, e)
		}
	}
	if !matched {
		g.Findings.Warn(v1.Warning_UNMATCHED, "nothing matches "+describeSelector(selector))
	}
}
