// Package keep is the one policy for what a job must not delete. The planner and the executor both ask it.
//
// An object is kept if a rule says so, if it has a marker that no rule overrides, if its
// owner is deleted without it, or if one of its ancestors is kept for such a reason.
// A rule with keep: false (--ignore-keep) overrides the markers of an object and of its
// ancestors. It never overrides a rule with keep: true. Nothing keeps a terminating object.
package keep

import (
	"slices"

	"teardown.dev/teardown/internal/snapshot"
)

// Cause is the sort of thing that keeps an object.
type Cause int

// The causes. The zero value keeps nothing.
const (
	ByRule Cause = iota + 1
	ByMarker
	// ByOrphaning is for what the job leaves when it deletes the owner or the release.
	ByOrphaning
	// ByManager is a manager's own policy, which --prune overrides.
	ByManager
)

// Reason says why an object is kept.
type Reason struct {
	Cause Cause
	// Keeper is the object that the cause applies to. It is an ancestor if Inherited is set.
	Keeper    *snapshot.Object
	Inherited bool
	// Text is for people, as in "marked teardown.dev/keep=true".
	Text string
}

// Keeps reports whether there is a reason at all.
func (r Reason) Keeps() bool { return r.Cause != 0 }

func (r Reason) String() string {
	if r.Inherited {
		return With(r.Keeper.Ref(), r.Text)
	}
	return r.Text
}

// With words the reason of an object that is kept because an ancestor is.
func With(ancestor snapshot.Ref, reason string) string {
	return "kept with " + ancestor.String() + ": " + reason
}

// Ruling is what a job's rules say about keeping one object.
type Ruling struct {
	// Reason is set if a rule keeps it.
	Reason         string
	IgnoresMarkers bool
}

// Policy decides for the objects of one snapshot. Only Rules must be set.
type Policy struct {
	Rules func(*snapshot.Object) Ruling
	// Parents returns the live objects that an object is kept with.
	Parents func(*snapshot.Object) []*snapshot.Object
	// ManifestMarkers returns the markers that an object has in its manifest.
	ManifestMarkers func(*snapshot.Object) []Marker
	// Overrides reports whether a marker does not count, for a reason other than a rule.
	Overrides func(*snapshot.Object, Marker) bool
	// Orphaned says why the job leaves an object behind, or returns "".
	Orphaned func(*snapshot.Object) string

	verdicts map[*snapshot.Object]verdict
}

// verdict is what an object's own rules and markers say.
type verdict struct {
	reason         Reason
	ignoresMarkers bool
	overridden     []Marker
	// free says that no ancestor keeps it either.
	free bool
}

// Own returns the reason that keeps an object, whatever its ancestors are.
func (p *Policy) Own(o *snapshot.Object) Reason { return p.verdict(o).reason }

// Overridden returns those of an object's markers that do not keep it.
func (p *Policy) Overridden(o *snapshot.Object) []Marker { return p.verdict(o).overridden }

// Of returns the reason that keeps an object, or one of its ancestors.
func (p *Policy) Of(o *snapshot.Object) Reason {
	own := p.verdict(o)
	switch {
	case o.Terminating():
		return Reason{}
	case own.reason.Keeps():
		return own.reason
	}
	return p.inherited(o, own.ignoresMarkers)
}

func (p *Policy) inherited(o *snapshot.Object, ignoresMarkers bool) Reason {
	type visit struct {
		object *snapshot.Object
		// ignoresMarkers is set at and above an object whose markers a rule overrides.
		ignoresMarkers bool
	}
	queue := []visit{{o, ignoresMarkers}}
	var seen map[visit]bool
	for i := 0; i < len(queue); i++ {
		for _, parent := range p.parents(queue[i].object) {
			v := p.verdict(parent)
			next := visit{parent, queue[i].ignoresMarkers || v.ignoresMarkers}
			reason := v.reason
			if reason.Cause == ByMarker && next.ignoresMarkers {
				reason = p.orphaning(parent)
			}
			if reason.Keeps() {
				reason.Inherited = true
				return reason
			}
			if v.free || seen[next] {
				continue
			}
			if seen == nil {
				seen = map[visit]bool{}
			}
			seen[next] = true
			queue = append(queue, next)
		}
	}
	// Remembering the ancestors keeps the work linear in a long chain of owners.
	for _, ancestor := range queue[1:] {
		if !ancestor.ignoresMarkers {
			v := p.verdict(ancestor.object)
			v.free = true
			p.remember(ancestor.object, v)
		}
	}
	return Reason{}
}

func (p *Policy) verdict(o *snapshot.Object) verdict {
	v, known := p.verdicts[o]
	if known {
		return v
	}
	ruling := p.Rules(o)
	v.ignoresMarkers = ruling.IgnoresMarkers
	markers := MarkersOf(o)
	if p.ManifestMarkers != nil {
		markers = append(markers, p.ManifestMarkers(o)...)
	}
	if len(markers) > 0 {
		// Stored first, in case the owners form a cycle.
		p.remember(o, v)
		markers, v.overridden = p.override(o, markers, ruling.IgnoresMarkers)
	}
	switch {
	case ruling.Reason != "":
		v.reason = Reason{Cause: ByRule, Keeper: o, Text: ruling.Reason}
	case len(markers) > 0:
		v.reason = Reason{Cause: ByMarker, Keeper: o, Text: "marked " + markers[0].String()}
	default:
		v.reason = p.orphaning(o)
	}
	// Most objects have nothing to remember.
	if v.reason.Keeps() || len(v.overridden) > 0 {
		p.remember(o, v)
	}
	return v
}

// override splits an object's markers into those that count and those that do not.
func (p *Policy) override(o *snapshot.Object, markers []Marker, all bool) (counting, overridden []Marker) {
	var copied []Marker
	if CopiesMarkers(o) {
		for _, parent := range p.parents(o) {
			copied = append(copied, p.Overridden(parent)...)
		}
	}
	for _, m := range markers {
		switch {
		case slices.Contains(overridden, m):
		case all, slices.Contains(copied, m), p.Overrides != nil && p.Overrides(o, m):
			overridden = append(overridden, m)
		default:
			counting = append(counting, m)
		}
	}
	return counting, overridden
}

func (p *Policy) orphaning(o *snapshot.Object) Reason {
	if p.Orphaned == nil || p.Orphaned(o) == "" {
		return Reason{}
	}
	return Reason{Cause: ByOrphaning, Keeper: o, Text: p.Orphaned(o)}
}

func (p *Policy) parents(o *snapshot.Object) []*snapshot.Object {
	if p.Parents == nil {
		return nil
	}
	return p.Parents(o)
}

func (p *Policy) remember(o *snapshot.Object, v verdict) {
	if p.verdicts == nil {
		p.verdicts = map[*snapshot.Object]verdict{}
	}
	p.verdicts[o] = v
}

// Check returns the rule or marker that keeps one object, given the markers that its plan overrides.
func Check(rules func(*snapshot.Object) Ruling, o *snapshot.Object, overridden []string) Reason {
	p := Policy{
		Rules:     rules,
		Overrides: func(_ *snapshot.Object, m Marker) bool { return slices.Contains(overridden, m.String()) },
	}
	return p.Own(o)
}

// OrphanedBy words the reason of an object whose owner is deleted without its dependents.
func OrphanedBy(owner snapshot.Ref) string {
	return "the dependents of " + owner.String() + " are orphaned"
}
