package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Recreated is the reason of an object whose name another has taken.
const Recreated = "another object now has its name, and is left alone"

// Unreadable words a failed read as a reason.
func Unreadable(ref snapshot.Ref, err error) string {
	return "it could not be read: " + Anonymous(ref, err)
}

// Anonymous returns an error's text without the object's own name, so that
// objects which fail alike read alike.
func Anonymous(ref snapshot.Ref, err error) string {
	return strings.NewReplacer(` "`+ref.Name+`" is `, " is ", "/"+ref.Name+`"`, `/…"`, "/"+ref.Name+"?", "/…?").Replace(err.Error())
}

func byRule(rule *spec.Rule) string { return "kept by the rule for " + rule.String() }

// Keeps returns the rule or marker that keeps a live object, or "". Markers in
// ignored were overridden when the job was planned.
func Keeps(rules *spec.Rules, o *snapshot.Object, ignored []string) string {
	markers := slices.DeleteFunc(o.Markers(), func(m snapshot.Marker) bool { return slices.Contains(ignored, m.String()) })
	return keepReason(rules.For(o.Ref(), o.Labels), markers)
}

func keepReason(effect spec.Effect, markers []snapshot.Marker) string {
	switch {
	case effect.Keep != nil:
		return byRule(effect.Keep)
	case len(markers) > 0 && !effect.IgnoresKeep:
		return "marked " + markers[0].String()
	}
	return ""
}

// verdict is what an object's own rules and markers say about it.
type verdict struct {
	effect spec.Effect
	// reason is empty unless they keep it.
	reason  string
	ignored []snapshot.Marker
	// free says that no ancestor keeps it either.
	free bool
}

func (b *builder) own(o *snapshot.Object) verdict {
	if v, ok := b.verdicts[o]; ok {
		return v
	}
	v := verdict{effect: b.Rules.For(o.Ref(), o.Labels)}
	markers := append(o.Markers(), snapshot.Markers(nil, b.hints[o.Ref()])...)
	if len(markers) > 0 {
		// Stored first, in case of an owner cycle.
		b.verdicts[o] = v
		copied := b.copiedMarkers(o)
		for _, m := range markers {
			excused := m.Key == snapshot.ArgoOptionsKey && b.excused[o.UID]
			if (v.effect.IgnoresKeep || excused || slices.Contains(copied, m)) && !slices.Contains(v.ignored, m) {
				v.ignored = append(v.ignored, m)
			}
		}
		markers = slices.DeleteFunc(markers, func(m snapshot.Marker) bool { return slices.Contains(v.ignored, m) })
	}
	if v.reason = keepReason(v.effect, markers); v.reason == "" {
		v.reason = b.held[o.UID]
	}
	// Most objects have nothing to remember.
	if len(v.effect.Matched) > 0 || v.reason != "" || len(v.ignored) > 0 {
		b.verdicts[o] = v
	}
	return v
}

// copiedMarkers returns the overridden markers of the object whose labels or
// annotations Kubernetes copies to this one.
func (b *builder) copiedMarkers(o *snapshot.Object) []snapshot.Marker {
	var copied []snapshot.Marker
	if _, derived := snapshot.ServiceOf(o); derived || o.Is(snapshot.ReplicaSet, snapshot.ControllerRevision) {
		for _, parent := range b.parents(o) {
			copied = append(copied, b.own(parent).ignored...)
		}
	}
	return copied
}

// parents returns the live objects that an object is kept with.
func (b *builder) parents(o *snapshot.Object) []*snapshot.Object {
	var parents []*snapshot.Object
	for _, reference := range b.ownersOf(o) {
		// The markers of an owner that cannot be read are unknown. The job names its kind as
		// uninspected, and leaveDependentsOfUnreadable covers the contents of a Namespace.
		if owner, _ := b.Owner(o, reference); owner != nil {
			parents = append(parents, owner)
		}
	}
	if service, derived := snapshot.ServiceOf(o); derived {
		if live, _ := b.Get(service); live != nil {
			parents = append(parents, live)
		}
	}
	return parents
}

// keeping says why an object is kept, and which object's rule or marker does it.
type keeping struct {
	reason string
	keeper *snapshot.Object
}

// keeps looks at an object and at all its ancestors, in the job or not.
func (b *builder) keeps(o *snapshot.Object) keeping {
	own := b.own(o)
	if o.Terminating() {
		// Nothing can keep it now.
		return keeping{}
	}
	if own.reason != "" {
		return keeping{own.reason, o}
	}
	if len(b.ownersOf(o)) == 0 && !o.Is(snapshot.Endpoints) {
		return keeping{}
	}
	// overridden is set above an object whose markers a rule overrides.
	type visit struct {
		*snapshot.Object
		overridden bool
	}
	queue, seen := []visit{{o, own.effect.IgnoresKeep}}, map[visit]bool{}
	for i := 0; i < len(queue); i++ {
		for _, parent := range b.parents(queue[i].Object) {
			v := b.own(parent)
			next := visit{parent, queue[i].overridden || v.effect.IgnoresKeep}
			if v.reason != "" && (!next.overridden || v.effect.Keep != nil || b.held[parent.UID] != "") {
				return keeping{fmt.Sprintf("kept with %s: %s", parent, v.reason), parent}
			}
			if !v.free && !seen[next] {
				seen[next], queue = true, append(queue, next)
			}
		}
	}
	// Remembering the ancestors keeps a long chain of owners linear.
	for _, ancestor := range queue[1:] {
		if v := b.own(ancestor.Object); !ancestor.overridden {
			v.free = true
			b.verdicts[ancestor.Object] = v
		}
	}
	return keeping{}
}

// learn notes a manifest's hints about an object.
func (b *builder) learn(ref snapshot.Ref, hints map[string]string) {
	for key, value := range hints {
		// Two manifests may disagree, and their order must not matter.
		if known, ok := b.hints[ref][key]; ok && known >= value {
			continue
		}
		merged := maps.Clone(b.hints[ref])
		if merged == nil {
			merged = map[string]string{}
		}
		merged[key], b.hints[ref], b.grew = value, merged, true
	}
}

func (b *builder) hold(o *snapshot.Object, reason string) {
	if _, known := b.held[o.UID]; !known {
		b.held[o.UID], b.grew = reason, true
	}
}

// holdDependents keeps the dependents of an owner that goes without them.
func (b *builder) holdDependents(owner *node) {
	asked := owner.effect.Orphan || owner.orphansAll
	var reason string
	switch {
	case owner.obj.Terminating() && owner.obj.Has(snapshot.OrphanFinalizer):
		reason = "somebody is already deleting " + owner.ref.String() + " without its dependents"
	case asked:
		reason = "the dependents of " + owner.ref.String() + " are orphaned"
	default:
		return
	}
	owner.orphansAll = true
	for _, child := range b.childrenOf(owner.obj) {
		_, derived := snapshot.ServiceOf(child)
		// That somebody may be the job that this one retries.
		stillToGo := !asked && b.orphanedBy(child, owner.obj)
		if !derived && !b.byName[child] && child != owner.obj && !stillToGo {
			b.hold(child, reason)
		}
	}
}

// chooseOrphans picks the owners that must not cascade. One Background delete
// anywhere up the chain would have the garbage collector reach a kept object.
func (b *builder) chooseOrphans() {
	var start []*node
	for _, n := range b.nodes {
		switch {
		case n.doomed() && n.orphansAll:
			start = append(start, n)
		// A manager's owner would have it deleted, and pruning, before it is stopped.
		case n.kept(), n.doomed() && n.release != nil && n.release.Control == manager.Stopped:
			start = append(start, n.owners...)
		}
	}
	for _, n := range closure(start, func(n *node) []*node { return n.owners }) {
		n.orphan = true
	}
}
