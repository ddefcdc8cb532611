// Package finding collects a plan's refusals and warnings, merging those that
// say the same of different objects.
package finding

import (
	"cmp"
	"maps"
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// maxListedObjects is how many objects one finding names.
const maxListedObjects = 50

// List is a set of findings. The zero value is empty and ready.
type List struct {
	refusals map[key]map[*snapshot.Object]bool
	warnings map[key]map[*snapshot.Object]bool
}

type key struct {
	code                int32
	message, resolution string
}

func record(into *map[key]map[*snapshot.Object]bool, k key, objects []*snapshot.Object) {
	if *into == nil {
		*into = map[key]map[*snapshot.Object]bool{}
	}
	if (*into)[k] == nil {
		(*into)[k] = map[*snapshot.Object]bool{}
	}
	for _, o := range objects {
		(*into)[k][o] = true
	}
}

// Refuse notes why the job must not run, and the flags that would resolve it.
func (l *List) Refuse(reason v1.Refusal_Reason, message, resolution string, objects ...*snapshot.Object) {
	record(&l.refusals, key{int32(reason), message, resolution}, objects)
}

// RefuseUnless is Refuse for a reason that the spec can allow.
func (l *List) RefuseUnless(
	spec *v1.Spec, reason v1.Refusal_Reason, message, otherwise string, objects ...*snapshot.Object,
) {
	if !slices.Contains(spec.GetAllow(), reason) {
		l.Refuse(reason, message, otherwise+", or --allow "+reason.String(), objects...)
	}
}

// Warn notes something to know before the job runs.
func (l *List) Warn(code v1.Warning_Type, message string, objects ...*snapshot.Object) {
	record(&l.warnings, key{code: int32(code), message: message}, objects)
}

// Refusals returns the refusals in a stable order.
func (l *List) Refusals() []*v1.Refusal {
	return sorted(l.refusals, func(k key, objects []*v1.Reference, count int32) *v1.Refusal {
		return &v1.Refusal{
			Reason:     v1.Refusal_Reason(k.code),
			Message:    k.message,
			Resolution: k.resolution,
			Objects:    objects,
			Count:      count,
		}
	})
}

// Warnings returns the warnings, most serious type first.
func (l *List) Warnings() []*v1.Warning {
	return sorted(l.warnings, func(k key, objects []*v1.Reference, count int32) *v1.Warning {
		return &v1.Warning{Type: v1.Warning_Type(k.code), Message: k.message, Objects: objects, Count: count}
	})
}

func sorted[T any](findings map[key]map[*snapshot.Object]bool, build func(key, []*v1.Reference, int32) T) []T {
	var all []T
	compareKeys := func(a, b key) int {
		return cmp.Or(cmp.Compare(a.code, b.code), cmp.Compare(a.message, b.message), cmp.Compare(a.resolution, b.resolution))
	}
	for _, k := range slices.SortedFunc(maps.Keys(findings), compareKeys) {
		objects := slices.SortedFunc(maps.Keys(findings[k]), snapshot.Compare)
		var references []*v1.Reference
		for _, o := range objects[:min(len(objects), maxListedObjects)] {
			references = append(references, o.Reference())
		}
		all = append(all, build(k, references, int32(len(objects))))
	}
	return all
}

// Add merges another list's findings into this one.
func (l *List) Add(other List) {
	for k, objects := range other.refusals {
		record(&l.refusals, k, slices.Collect(maps.Keys(objects)))
	}
	for k, objects := range other.warnings {
		record(&l.warnings, k, slices.Collect(maps.Keys(objects)))
	}
}
