package simulation

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// These are the API server's answers to the executor's requests.

var errNetwork = errors.New("connection reset")

func resourceOf(ref snapshot.Ref) schema.GroupResource {
	return schema.GroupResource{Group: ref.Kind.Group, Resource: ref.Kind.Kind}
}

// serve carries a request out.
func (w *world) serve(request executor.Request) executor.Answer {
	switch r := request.(type) {
	case *executor.Connect:
		return w.connect(r)
	case *executor.Read:
		isCached := r.Options.MinVersions != nil
		read := w.read(isCached, func(s *snapshot.Snapshot) { r.Query(s, w.now) })
		return executor.Answer{Snapshot: read, Cluster: w.job().GetCluster()}
	case *executor.Get:
		if o := w.find(r.Ref); o != nil {
			return executor.Answer{Live: o.Object}
		}
		return executor.Answer{}
	case *executor.Delete:
		outcome, err := w.serveDelete(r.Deletion)
		outcome.Sent = w.now
		w.log("DELETE %s, orphan %t: %v", r.Ref, r.Orphan, err)
		return executor.Answer{Outcome: outcome, Err: err}
	case *executor.DryRun:
		return executor.Answer{Err: w.dryRun(r.Ref)}
	case *executor.Detach:
		for _, d := range r.Detachments {
			w.log("detach %s", d.Ref)
			w.removeOwners(w.byUID(d.UID), d.Owners...)
		}
	case *executor.ForceFinalizers:
		w.checkForce(r)
		w.removeFinalizers(w.byUID(r.UID), r.Names...)
	case *executor.WatchNamespace:
	default:
		w.breaks("the model has no %T", request)
	}
	return executor.Answer{}
}

func (w *world) connect(r *executor.Connect) executor.Answer {
	answer := executor.Answer{Catalog: catalog}
	if r.MakePlan {
		rules, err := spec.CompileRules(w.request.GetSpec())
		answer.Err = err
		answer.Snapshot = w.read(false, func(s *snapshot.Snapshot) {
			answer.Plan = plan.Build(s, plan.Input{Request: w.request, Rules: rules, Now: w.now})
		})
	}
	return answer
}

// read settles a snapshot. The cache may be some changes behind, but never behind a list that it has served.
func (w *world) read(isCached bool, decide func(*snapshot.Snapshot)) *snapshot.Snapshot {
	version := len(w.history)
	if isCached {
		version = max(w.lastListed, version-w.random.IntN(4))
	}
	w.lastListed = version
	s := snapshot.NewSnapshot(catalog)
	// The model's reads cannot fail.
	_ = s.Fill(func() { decide(s) }, func(reads []snapshot.Read) (answers []snapshot.Answer, _ error) {
		listed, stored := w.objectsAt(version), w.objectsAt(len(w.history))
		for _, read := range reads {
			switch {
			case read.DryRun:
				ref := snapshot.Ref{Kind: read.Kind, Namespace: read.Namespace, Name: read.Name}
				answers = append(answers, snapshot.Answer{Err: w.dryRun(ref)})
			case read.Name != "":
				answers = append(answers, snapshot.Answer{Objects: matching(stored, read)})
			default:
				answer := snapshot.Answer{Objects: matching(listed, read), Version: fmt.Sprint(version), Sent: w.now}
				answers = append(answers, answer)
			}
		}
		return answers, nil
	})
	return s
}

func (w *world) objectsAt(version int) map[snapshot.Ref]*snapshot.Object {
	objects := map[snapshot.Ref]*snapshot.Object{}
	for _, change := range w.history[:version] {
		objects[change.Object.Ref()] = change.Object
		if change.Gone {
			delete(objects, change.Object.Ref())
		}
	}
	return objects
}

func matching(objects map[snapshot.Ref]*snapshot.Object, read snapshot.Read) (found []*snapshot.Object) {
	for ref, o := range objects {
		if isIn(ref, read.Scope) && (read.Name == "" || read.Name == ref.Name) {
			copied := *o
			if read.Full && copied.Body == nil {
				copied.Body = json.RawMessage("{}")
			}
			found = append(found, &copied)
		}
	}
	return found
}

func isIn(ref snapshot.Ref, scope snapshot.Scope) bool {
	return ref.Kind == scope.Kind && (scope.Namespace == "" || scope.Namespace == ref.Namespace)
}

// denial returns the answer of RBAC or admission to the caller's DELETE, or nil.
func (w *world) denial(o *object) error {
	switch {
	case o.forbidden:
		return apierrors.NewForbidden(resourceOf(o.Ref()), o.Name, errors.New(`User "caller" cannot delete it`))
	case w.isGuarded(o):
		return apierrors.NewBadRequest(`admission webhook "guard" denied the request`)
	}
	return nil
}

func (w *world) dryRun(ref snapshot.Ref) error {
	o := w.find(ref)
	if o == nil || w.denial(o) == nil {
		return nil
	}
	return &snapshot.Denial{Err: w.denial(o), ByRBAC: o.forbidden}
}

func (w *world) serveDelete(d kube.Deletion) (kube.Outcome, error) {
	o := w.find(d.Ref)
	switch {
	case o == nil:
		return kube.Outcome{Missing: true}, nil
	case d.UID != "" && d.UID != o.UID, d.Version != "" && d.Version != o.Version:
		return kube.Outcome{}, apierrors.NewConflict(resourceOf(d.Ref), d.Name, errors.New("a precondition failed"))
	case w.denial(o) != nil:
		return kube.Outcome{}, w.denial(o)
	}
	w.checkRequest(o)
	w.delete(o, d.Orphan, &cause{at: w.now, byJob: true})
	return kube.Outcome{Removed: o.gone}, nil
}

// watch is an open watch of the running process.
type watch struct {
	scope snapshot.Scope
	// sent counts the changes that it has been through, and lastAt is when the last of them arrives.
	sent   int
	lastAt time.Time
}

func (w *world) openWatch(r *executor.Watch, answer func(executor.Answer)) {
	switch w.watchesAre {
	case refused:
		w.within(w.latency, func() { answer(executor.Answer{Err: kube.ErrUnwatchable}) })
		return
	case silent:
		return
	}
	open := &watch{scope: r.Scope}
	open.sent, _ = strconv.Atoi(r.Version)
	w.watches = append(w.watches, open)
	w.feedWatches()
	if w.oneIn(w.errorOdds) {
		w.within(5*time.Second, func() {
			w.watches = slices.DeleteFunc(w.watches, func(other *watch) bool { return other == open })
			answer(executor.Answer{Err: apierrors.NewResourceExpired("too old")})
		})
	}
}

// feedWatches sends each watch's events late, but in order.
func (w *world) feedWatches() {
	for _, open := range w.watches {
		for _, change := range w.history[open.sent:] {
			if !isIn(change.Object.Ref(), open.scope) {
				continue
			}
			arrival := w.now.Add(w.upTo(w.latency) + time.Microsecond)
			open.lastAt = slices.MaxFunc([]time.Time{open.lastAt, arrival}, time.Time.Compare)
			w.at(open.lastAt, func() {
				if slices.Contains(w.watches, open) {
					w.feed(executor.Observed{Change: change})
				}
			})
		}
		open.sent = len(w.history)
	}
}
