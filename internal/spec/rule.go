package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
)

// ResolveRules checks a request's rules, starting at from, and rewrites their
// types in full, so that they mean the same whatever is installed later.
func ResolveRules(request *storev1.Request, from int, catalog *snapshot.Catalog) error {
	for i, rule := range request.GetSpec().GetRules()[from:] {
		field := fmt.Sprintf("rules[%d]", i)
		for _, match := range slices.Concat([]*v1.Match{rule.GetMatch()}, rule.GetBefore(), rule.GetAfter()) {
			if err := resolveMatch(match, request, catalog); err != nil {
				return &Error{Field: field, Err: err}
			}
		}
		if _, err := compile(field, rule); err != nil {
			return err
		}
	}
	return nil
}

func resolveMatch(match *v1.Match, request *storev1.Request, catalog *snapshot.Catalog) error {
	if match.GetName() != "" {
		if err := CheckName(match.GetName()); err != nil {
			return err
		}
	}
	if match.GetKind() == "" {
		if match.GetApiVersion() != "" {
			return errors.New("apiVersion needs a kind")
		}
		return CheckNamespace(match.GetNamespace())
	}
	t, err := FindType(catalog, match.GetApiVersion(), match.GetKind())
	if err == nil {
		match.ApiVersion = t.APIVersion
		match.Kind = t.Kind
		return CheckNamespace(match.GetNamespace())
	}
	// A job that removed a CRD can be run a second time, with the same rules.
	word, _, _ := strings.Cut(strings.ToLower(match.GetKind()), ".")
	for _, entry := range request.GetEntries() {
		o := entry.GetObject()
		served, _ := catalog.Type(snapshot.RefOf(o).Kind)
		if served == nil && strings.TrimSuffix(word, "s") == strings.ToLower(o.GetKind()) {
			match.ApiVersion = o.GetApiVersion()
			match.Kind = o.GetKind()
			return nil
		}
	}
	return err
}

// Match is a compiled v1.Match.
type Match struct {
	Kind            schema.GroupKind
	Namespace, Name string
	labels          labels.Selector
}

// Matches reports whether an object with this reference and these labels is matched.
func (m Match) Matches(ref snapshot.Ref, set map[string]string) bool {
	return (m.Kind.Empty() || m.Kind == ref.Kind) && (m.Name == "" || m.Name == ref.Name) &&
		(m.Namespace == "" || m.Namespace == ref.Namespace) && m.labels.Matches(labels.Set(set))
}

// UsesLabels reports whether the match has a label selector.
func (m Match) UsesLabels() bool { return !m.labels.Empty() }

func (m Match) String() string {
	words := []string{m.Kind.Kind, m.Name}
	if m.Namespace != "" {
		words = append(words, "in", m.Namespace)
	}
	if m.UsesLabels() {
		words = append(words, "with", m.labels.String())
	}
	return cmp.Or(strings.Join(strings.Fields(strings.Join(words, " ")), " "), "everything")
}

// Rule is a compiled v1.Rule.
type Rule struct {
	Match
	// Position counts from zero.
	Position          int
	Keep, IgnoresKeep bool
	Orphan            bool
	Timeout           time.Duration
	Grace             *int64
	RemoveFinalizers  []string
	Before, After     []Match
}

func compile(field string, rule *v1.Rule) (*Rule, error) {
	r := &Rule{
		Keep:             rule.GetKeep(),
		IgnoresKeep:      rule.Keep != nil && !rule.GetKeep(),
		Orphan:           rule.GetOrphan(),
		RemoveFinalizers: rule.GetRemoveFinalizers(),
	}
	var matches []Match
	for _, m := range slices.Concat([]*v1.Match{rule.GetMatch()}, rule.GetBefore(), rule.GetAfter()) {
		selector, err := parseLabels(m.GetLabels())
		if err != nil {
			return nil, &Error{Field: field + ".match.labels", Err: err}
		}
		matches = append(matches, Match{snapshot.RefOf(m).Stored().Kind, m.GetNamespace(), m.GetName(), selector})
	}
	firstAfter := 1 + len(rule.GetBefore())
	r.Match = matches[0]
	r.Before = matches[1:firstAfter]
	r.After = matches[firstAfter:]

	var err error
	r.Timeout, err = duration(field+".timeout", rule.GetTimeout())
	if err != nil {
		return nil, err
	}
	if text := rule.GetGracePeriod(); text != "" {
		grace, err := time.ParseDuration(text)
		if err != nil || grace < 0 || grace%time.Second != 0 {
			return nil, invalid(field+".gracePeriod", "%q is not a whole number of seconds, such as 30s", text)
		}
		r.Grace = new(int64(grace / time.Second))
	}
	for _, name := range r.RemoveFinalizers {
		if name == snapshot.OrphanFinalizer {
			return nil, invalid(field+".removeFinalizers",
				"removing %q would let the garbage collector delete dependents that somebody chose to keep", name)
		}
		if name == "" || strings.ContainsAny(name, "*, \t\n") {
			return nil, invalid(field+".removeFinalizers", "%q is not one finalizer's name, and there is no wildcard", name)
		}
	}
	setsOption := rule.Keep != nil || r.Orphan || r.Timeout != 0 || r.Grace != nil || len(r.RemoveFinalizers) > 0
	setsOrder := len(r.Before) > 0 || len(r.After) > 0
	if !setsOption && !setsOrder {
		return nil, invalid(field,
			"it does nothing: set keep, timeout, gracePeriod, orphan, removeFinalizers, before or after")
	}
	return r, nil
}

// Rules are a job's rules, and the timeout that they override.
type Rules struct {
	All []*Rule

	timeout time.Duration
	// byName keeps a long list of named objects from being tried on every object.
	byName map[string][]*Rule
}

// CompileRules compiles the rules of a resolved spec.
func CompileRules(spec *v1.Spec) (*Rules, error) {
	rules := &Rules{byName: map[string][]*Rule{}}
	var err error
	rules.timeout, err = duration("resourceTimeout", spec.GetResourceTimeout())
	if err != nil {
		return nil, err
	}
	for i, rule := range spec.GetRules() {
		r, err := compile(fmt.Sprintf("rules[%d]", i), rule)
		if err != nil {
			return nil, err
		}
		r.Position = i
		rules.All = append(rules.All, r)
		rules.byName[r.Name] = append(rules.byName[r.Name], r)
	}
	return rules, nil
}

// Effect is what the rules, together, say about one object.
type Effect struct {
	Matched []*Rule
	// Keep is the rule that keeps it.
	Keep             *Rule
	IgnoresKeep      bool
	Orphan           bool
	Grace            *int64
	RemoveFinalizers []string

	timeout time.Duration
}

// For applies the rules to an object.
func (r *Rules) For(ref snapshot.Ref, set map[string]string) Effect {
	e := Effect{timeout: r.timeout}
	if len(r.All) == 0 {
		return e
	}
	for _, rule := range slices.Concat(r.byName[""], r.byName[ref.Name]) {
		if rule.Matches(ref, set) {
			e.Matched = append(e.Matched, rule)
		}
	}
	slices.SortFunc(e.Matched, func(a, b *Rule) int { return a.Position - b.Position })
	for _, rule := range e.Matched {
		if rule.Keep {
			e.Keep = rule
		}
		e.IgnoresKeep = e.IgnoresKeep || rule.IgnoresKeep
		e.Orphan = e.Orphan || rule.Orphan
		e.timeout = cmp.Or(rule.Timeout, e.timeout)
		e.Grace = cmp.Or(rule.Grace, e.Grace)
		e.RemoveFinalizers = append(e.RemoveFinalizers, rule.RemoveFinalizers...)
	}
	return e
}

// Ruling returns what the rules say about keeping a live object.
func (r *Rules) Ruling(o *snapshot.Object) keep.Ruling { return r.For(o.Ref(), o.Labels).Ruling() }

// Ruling returns the part of an effect that is about keeping.
func (e Effect) Ruling() keep.Ruling {
	ruling := keep.Ruling{IgnoresMarkers: e.IgnoresKeep}
	if e.Keep != nil {
		ruling.Reason = e.Keep.KeepReason()
	}
	return ruling
}

// KeepReason returns the reason to show for an object that the rule keeps.
func (r *Rule) KeepReason() string { return "kept by the rule for " + r.String() }

// Timeout returns how long an object may take. A Pod's grace period, in seconds, is added
// to the default, but not to a timeout that was asked for.
func (e Effect) Timeout(grace int64) time.Duration {
	const day = 24 * 60 * 60
	return cmp.Or(e.timeout, 5*time.Minute+time.Duration(min(grace, day))*time.Second)
}
