// Package diagnose says why an object is stuck, and finds what has been left
// behind. It does no I/O: facts come from a snapshot, blockers go out.
//
// A blocker's causes are followed to the root. No summary names the blocked
// object itself, so that objects which are stuck alike read alike. Any read may
// be forbidden: a rule then says less, and never takes unreadable for absent.
package diagnose

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

// Context is when, and for which job, objects are explained.
type Context struct {
	Now time.Time
	// Job is empty outside a job.
	Job string
}

// Subject is one object to explain.
type Subject struct {
	object.Ref
	// Err is the last answer to a request to delete or change it.
	Err error
	// Final asks for an answer even if it is only that the cause is unknown.
	Final bool
	// Awaited says that Kubernetes or a controller is to delete it.
	Awaited bool
	// Hook says that it is expected to finish, not to go.
	Hook bool
}

// Finding is what was learnt about a subject.
type Finding struct {
	// Object is nil if it is gone or, with Err, unreadable.
	Object   *object.Object
	Err      error
	Blockers []*v1.Blocker
}

// How far causes are followed, and how many objects one blocker follows.
const (
	deepest = 4
	widest  = 5
)

type explainer struct {
	*object.Snapshot
	Context
	// outdated is when an answer changes by the mere passing of time.
	outdated time.Time
	// path holds the objects that led to the present one.
	path        []*object.Object
	controllers map[controllerKey]*v1.Blocker
	hooks       []object.Webhook
	events      map[string]map[string]string
	mounts      map[string]map[string][]*object.Object
}

// Explain finds each subject's blockers. outdated is when they should be looked
// for again even if nothing changes, or zero.
func Explain(s *object.Snapshot, c Context, subjects []Subject) (findings []Finding, outdated time.Time) {
	e := &explainer{
		Snapshot: s, Context: c, controllers: map[controllerKey]*v1.Blocker{},
		events: map[string]map[string]string{}, mounts: map[string]map[string][]*object.Object{},
	}
	findings = make([]Finding, len(subjects))
	for i, subject := range subjects {
		findings[i].Object, findings[i].Err = s.Get(subject.Ref)
	}
	if s.Pending() {
		return findings, time.Time{}
	}
	for i, subject := range subjects {
		findings[i].Blockers = e.subject(subject, findings[i])
	}
	return findings, e.outdated
}

func (e *explainer) subject(subject Subject, found Finding) []*v1.Blocker {
	var blockers []*v1.Blocker
	if err := cmp.Or(subject.Err, found.Err); err != nil {
		blockers = append(blockers, e.failure(subject.Ref, err))
	}
	switch o := found.Object; {
	case o == nil:
		return blockers
	case subject.Hook:
		return append(blockers, e.hook(o))
	case o.Terminating():
		blockers = append(blockers, e.terminating(o)...)
	case subject.Awaited:
		blockers = append(blockers, e.awaited(o))
	}
	if len(blockers) == 0 && subject.Final && (found.Object.Terminating() || e.Job != "") {
		blockers = append(blockers, e.unknown(found.Object))
	}
	return blockers
}

func (e *explainer) unknown(o *object.Object) *v1.Blocker {
	return &v1.Blocker{
		Type: v1.Blocker_UNKNOWN, Summary: "the cause is not known",
		NextSteps: []*v1.NextStep{step("Look at the object and its Events", "kubectl describe "+o.Ref().Args())},
	}
}

// terminating explains an object that has been asked to go.
func (e *explainer) terminating(o *object.Object) []*v1.Blocker {
	if len(e.path) >= deepest || slices.Contains(e.path, o) {
		return nil
	}
	e.path = append(e.path, o)
	defer func() { e.path = e.path[:len(e.path)-1] }()

	var blockers []*v1.Blocker
	switch {
	case o.Is(object.Namespace):
		blockers = e.namespace(o)
	case o.Is(object.Pod):
		blockers = e.pod(o)
	}
	for _, name := range o.Finalizers {
		blockers = append(blockers, e.finalizer(o, name))
	}
	return blockers
}

// holders explains some objects that hold another, one blocker for each distinct cause.
func (e *explainer) holders(sort v1.Blocker_Type, objects []*object.Object, idle func(*object.Object) *v1.Blocker) []*v1.Blocker {
	// A sample is enough to find the causes, and keeps the reads bounded.
	const sample = 20
	var blockers []*v1.Blocker
	perKind, sampled := map[*object.Type]int{}, map[*object.Type]int{}
	for _, o := range objects {
		perKind[o.Type]++
	}
	seen := map[string]bool{}
	for _, o := range objects {
		if sampled[o.Type]++; sampled[o.Type] > sample || len(blockers) == widest {
			continue
		}
		b := &v1.Blocker{Type: sort, Summary: o.String() + " is terminating", Object: o.Reference()}
		if o.Terminating() {
			b.Causes = e.terminating(o)
		} else {
			b = idle(o)
		}
		if key := o.Type.Kind + Reason(b.GetCauses()); !seen[key] {
			if seen[key] = true; perKind[o.Type] > 1 {
				b.Evidence = append(b.Evidence, fmt.Sprintf("%d of this kind remain", perKind[o.Type]))
			}
			blockers = append(blockers, b)
		}
	}
	return blockers
}

// until notes a time at which an answer will change.
func (e *explainer) until(t time.Time) {
	if t.After(e.Now) && (e.outdated.IsZero() || t.Before(e.outdated)) {
		e.outdated = t
	}
}

// Reason gives blockers as one line, each followed to its first root cause.
func Reason(blockers []*v1.Blocker) string {
	var lines []string
	for _, b := range blockers[:min(len(blockers), widest)] {
		var chain []string
		for ; b != nil; b = cmp.Or(b.GetCauses()...) {
			if b.GetGuess() {
				chain = append(chain, b.GetSummary()+" (a guess)")
			} else {
				chain = append(chain, b.GetSummary())
			}
		}
		lines = append(lines, strings.Join(chain, " → "))
	}
	return strings.Join(lines, "; ")
}

func step(description, command string) *v1.NextStep {
	return &v1.NextStep{Description: description, Command: command}
}

// again is the command that tries an object once more, with some flags.
func (e *explainer) again(ref object.Ref, flags string) string {
	if e.Job != "" && len(e.path) <= 1 {
		return strings.TrimSpace("teardown retry " + object.Quote(e.Job) + " " + flags)
	}
	return strings.TrimSpace("teardown run " + ref.Args() + " " + flags)
}

// absent reports whether an object is known not to exist.
func (e *explainer) absent(ref object.Ref) bool {
	o, err := e.Get(ref)
	return o == nil && err == nil
}

func failed(err error) bool { return err != nil && !errors.Is(err, object.ErrPending) }

// clip bounds text that the cluster supplied.
func clip(text string) string {
	const most = 500
	if len(text) > most {
		text = text[:most] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
