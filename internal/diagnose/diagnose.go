// Package diagnose says why an object is stuck, and finds what has been left
// behind. It does no I/O: facts come from a snapshot, blockers go out.
//
// A blocker's causes are followed to the root. No summary names the blocked
// object itself, so that objects stuck for the same reason get the same text. Any read may
// be forbidden: a rule then says less, and never treats an unreadable object as absent.
package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// Context is when, and for which job, objects are explained.
type Context struct {
	Now time.Time
	// Job is empty outside a job.
	Job string
}

// Subject is one object to explain.
type Subject struct {
	snapshot.Ref
	// Err is the last answer to a request to delete or change it.
	Err error
	// Unanswered is when a DELETE that still has no response was sent, or zero.
	Unanswered time.Time
	// Final says that no job will go on trying it. It gets an answer, even if
	// only that the cause is unknown.
	Final bool
	// Awaited says that Kubernetes or a controller is to delete it.
	Awaited bool
	// Hook says that it is expected to finish, not to go.
	Hook bool
}

// Finding is what was learnt about a subject.
type Finding struct {
	// Object is nil if it is gone or, with Err, unreadable.
	Object   *snapshot.Object
	Err      error
	Blockers []*v1.Blocker
}

const (
	// maxDepth is how many levels of causes are followed.
	maxDepth = 4
	// maxPerBlocker is how many causes or pieces of evidence of one sort a blocker has.
	maxPerBlocker = 5
	// maxHolders is how many other objects the blockers of one subject may name in all.
	maxHolders = 10
	// A kind whose subjects are in more namespaces than this is read in one list.
	maxNamespacesReadSingly = 16
)

type explainer struct {
	*snapshot.Snapshot
	Context
	// outdated is the earliest time at which an answer changes even if the cluster does not.
	outdated time.Time
	// path holds the objects that led to the present one.
	path []*snapshot.Object
	// final is the current subject's Final. named counts the objects that its blockers name so far.
	final bool
	named int

	// These caches are shared by all subjects.
	services    map[snapshot.Ref]*v1.Blocker
	controllers map[controllerKey]*v1.Blocker
	hooks       []snapshot.Webhook
	events      map[string]map[string]*corev1.Event
	mounts      map[string]map[string][]*snapshot.Object
}

func newExplainer(s *snapshot.Snapshot, c Context) *explainer {
	return &explainer{
		Snapshot:    s,
		Context:     c,
		controllers: map[controllerKey]*v1.Blocker{},
		services:    map[snapshot.Ref]*v1.Blocker{},
		events:      map[string]map[string]*corev1.Event{},
		mounts:      map[string]map[string][]*snapshot.Object{},
	}
}

// Explain finds each subject's blockers. outdated is when they should be looked
// for again even if nothing changes, or zero.
func Explain(s *snapshot.Snapshot, c Context, subjects []Subject) (findings []Finding, outdated time.Time) {
	e := newExplainer(s, c)
	e.prefetchLists(subjects)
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

// prefetchLists requests lists for kinds whose subjects are spread over many namespaces.
// The snapshot merges those into one list, where reading each object would cost a request.
func (e *explainer) prefetchLists(subjects []Subject) {
	namespaces := map[schema.GroupKind]map[string]bool{}
	for _, subject := range subjects {
		if namespaces[subject.Kind] == nil {
			namespaces[subject.Kind] = map[string]bool{}
		}
		namespaces[subject.Kind][subject.Namespace] = true
	}
	for kind, all := range namespaces {
		if len(all) <= maxNamespacesReadSingly {
			continue
		}
		for namespace := range all {
			// An error comes up again where the object itself is asked for.
			_, _ = e.List(kind, namespace)
			if kind != snapshot.Secret && kind != snapshot.ConfigMap {
				_, _ = e.Bodies(kind, namespace)
			}
		}
	}
}

func (e *explainer) subject(subject Subject, found Finding) []*v1.Blocker {
	e.final = subject.Final
	e.named = 0
	var blockers []*v1.Blocker
	idle := found.Object != nil && !found.Object.Terminating()
	err := cmp.Or(subject.Err, found.Err)
	switch {
	case idle && timedOut(err):
		blockers = e.unanswered(found.Object, time.Time{})
	case err != nil:
		blockers = append(blockers, e.failure(subject.Ref, err))
	case idle && !subject.Unanswered.IsZero():
		blockers = e.unanswered(found.Object, subject.Unanswered)
	}
	o := found.Object
	switch {
	case o == nil:
		return blockers
	case subject.Hook:
		return append(blockers, e.hook(o))
	case o.Terminating():
		blockers = append(blockers, e.terminating(o)...)
	case subject.Awaited:
		blockers = append(blockers, e.awaited(o))
	case e.Job == "" && o.Is(snapshot.Namespace):
		blockers = e.addUnreadable(blockers, e.UnreadableIn(o.Ref()))
	}
	if len(blockers) == 0 && subject.Final && (found.Object.Terminating() || e.Job != "") {
		blockers = append(blockers, e.unknown(found.Object))
	}
	return blockers
}

func (e *explainer) unknown(o *snapshot.Object) *v1.Blocker {
	return &v1.Blocker{
		Type: v1.Blocker_UNKNOWN, Summary: "the cause is not known",
		NextSteps: []*v1.NextStep{step("Look at the object and its Events", "kubectl describe "+o.Ref().Args())},
	}
}

// terminating explains an object that has a deletion timestamp.
func (e *explainer) terminating(o *snapshot.Object) []*v1.Blocker {
	if len(e.path) >= maxDepth || slices.Contains(e.path, o) {
		return nil
	}
	e.path = append(e.path, o)
	defer func() { e.path = e.path[:len(e.path)-1] }()

	var blockers []*v1.Blocker
	switch {
	case o.Is(snapshot.Namespace):
		blockers = e.namespace(o)
	case o.Is(snapshot.Pod):
		blockers = e.pod(o)
	}
	for _, name := range o.Finalizers[:min(len(o.Finalizers), 2*maxPerBlocker)] {
		blockers = append(blockers, e.finalizer(o, name))
	}
	return blockers
}

// holders explains objects that block another's deletion, with one blocker for each distinct cause.
// idle describes one that is not terminating.
func (e *explainer) holders(
	blockerType v1.Blocker_Type, objects []*snapshot.Object, idle func(*snapshot.Object) *v1.Blocker,
) []*v1.Blocker {
	// A sample is enough to find the causes, and keeps the reads bounded.
	const sample = 20
	var blockers []*v1.Blocker
	perKind := map[*snapshot.Type]int{}
	sampled := map[*snapshot.Type]int{}
	for _, o := range objects {
		perKind[o.Type]++
	}
	seen := map[string]bool{}
	for _, o := range objects {
		sampled[o.Type]++
		if sampled[o.Type] > sample || len(blockers) == maxPerBlocker || e.named >= maxHolders {
			continue
		}
		before := e.named
		e.named++
		b := &v1.Blocker{Type: blockerType, Summary: o.String() + " is terminating", Object: o.Reference()}
		if o.Terminating() {
			b.Causes = e.terminating(o)
		} else {
			b = idle(o)
		}
		key := o.Type.Kind + Cause(o.Name, b.GetCauses())
		if seen[key] {
			e.named = before
			continue
		}
		seen[key] = true
		if perKind[o.Type] > 1 {
			b.Evidence = append(b.Evidence, fmt.Sprintf("one of %d %s", perKind[o.Type], o.Type.Resource))
		}
		blockers = append(blockers, b)
	}
	return blockers
}

// recheckAt notes a time at which an answer will change.
func (e *explainer) recheckAt(t time.Time) {
	if t.After(e.Now) && (e.outdated.IsZero() || t.Before(e.outdated)) {
		e.outdated = t
	}
}

func step(description, command string) *v1.NextStep {
	return &v1.NextStep{Description: description, Command: command}
}

// retryCommand is the command that tries an object once more, with some flags. A job
// can be retried only once it has ended.
func (e *explainer) retryCommand(ref snapshot.Ref, flags string) string {
	// Freeing one of a Namespace's contents would leave it held by the others.
	inside := len(e.path) > 1 && e.path[0].Is(snapshot.Namespace)
	if inside {
		ref = e.path[0].Ref()
	}
	switch {
	case e.Job != "" && e.final && (len(e.path) <= 1 || inside):
		return strings.TrimSpace("teardown retry " + snapshot.Quote(e.Job) + " " + flags)
	case ref.Name == "":
		return ""
	}
	return strings.TrimSpace("teardown run " + ref.Args() + " " + flags)
}

// isAbsent reports whether an object is known not to exist.
func (e *explainer) isAbsent(ref snapshot.Ref) bool {
	o, err := e.Get(ref)
	return o == nil && err == nil
}

// Clip truncates text that the cluster supplied.
func Clip(text string) string {
	const limit = 500
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
