package engine

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// A stopped manager goes only if it keeps one version from the moment that its controller was idle, through
// a fresh count of its members, to its DELETE. A controller stores that it has begun before it applies
// anything, so nothing is applied unnoticed. Until then the manager stays, for a retry to work from.

// errChanged says that a manager has changed since its members were counted.
var errChanged = errors.New("it has changed since its members were counted")

// verifyManager takes a stopped manager on once it has no member left.
func (r *run) verifyManager(it *item) {
	var live *snapshot.Object
	var release *manager.Release
	t, ref, uid := it.ticket(), it.ref, it.Resource.GetUid()
	l := r.sweep()
	// A cached list might lack a new member.
	l.floors = nil
	l.think = append(l.think, func(s *snapshot.Snapshot) { live, release = r.readRelease(s, ref, uid) })
	l.then = append(l.then, func(_ *snapshot.Snapshot, err error) {
		if !t.valid() {
			return
		}
		switch difference := r.differenceFromPlan(release); {
		case err != nil:
			r.set(it, time.Second, r.proceed)
		case release == nil:
			r.gone(it, true)
		case release.Err != nil:
			r.close(it, v1.Resource_UNVERIFIED, difference)
		case live.Version != it.stop.Version:
			r.stopAgain(it)
		case difference != "":
			r.close(it, v1.Resource_SKIPPED, difference)
		default:
			it.verifiedVersion = live.Version
			r.proceed(it)
		}
	})
}

// stopAgain deals with a manager that has changed since its controller was idle.
func (r *run) stopAgain(it *item) {
	task, t := r.stopTask(it, it.readyAt), it.ticket()
	if it.stoppedAgain && time.Now().After(task.deadline) {
		r.failUnstopped(it, stopError{"something keeps changing it"})
		return
	}
	it.stoppedAgain = true
	r.spawn(func(ctx context.Context) func() {
		live, err := task.stop(ctx)
		return func() {
			if live != nil {
				r.see(live)
			}
			var stuck stopError
			switch {
			case !t.valid() || r.halted:
			case errors.As(err, &stuck):
				r.failUnstopped(it, stuck)
			case err != nil && !kube.Retryable(err):
				r.failEarly(it, "it could not be stopped again: "+err.Error(), err)
			case err != nil:
				r.set(it, time.Second, r.proceed)
			case live == nil:
				r.gone(it, true)
			default:
				it.stop.Version = live.Version
				r.touch(it.stop)
				r.proceed(it)
			}
		}
	})
}

// readRelease reads a manager and its release again. Both are nil if the manager is gone. It touches nothing of the loop's.
func (r *run) readRelease(s *snapshot.Snapshot, ref snapshot.Ref, uid string) (*snapshot.Object, *manager.Release) {
	live, err := s.Body(ref)
	switch {
	case err != nil:
		return nil, &manager.Release{Err: err}
	case live == nil || live.UID != uid:
		return nil, nil
	}
	// The plan has settled who runs the hooks. Only the members are in question.
	spec := proto.CloneOf(r.request.GetSpec())
	spec.NoHooks = true
	reader := &manager.Reader{Snapshot: s, Request: &storev1.Request{Spec: spec}, Findings: &finding.List{}, Now: time.Now()}
	return live, tools.Read(reader, live)
}

// differenceFromPlan says why the plan no longer covers a stopped manager's release, or returns "".
func (r *run) differenceFromPlan(release *manager.Release) string {
	switch {
	case release == nil:
		return ""
	case release.Err != nil:
		return "what it manages could not be read again: " + release.Err.Error()
	case release.Control != manager.Stopped:
		return "its members have become its own controller's to delete since planning: resume it, and retry the job"
	}
	for _, m := range release.Members {
		unknown := m.Object == nil && snapshot.Failed(m.Err) && r.rules.For(m.Ref, nil).Keep == nil
		if m.KeptBecause == "" && r.isUnplanned(m.Ref) && (unknown || r.isToDelete(m.Object)) {
			return "it has gained a member since planning, " + m.String() + ": retry the job"
		}
	}
	for _, record := range release.Records {
		if !release.KeepRecords && r.isUnplanned(record.Ref()) && r.isToDelete(record) {
			return "it has gained a revision since planning, " + record.String() + ": retry the job"
		}
	}
	return ""
}

// isUnplanned reports whether nothing in the job answers for a name. A planned object that has come back fails by itself.
func (r *run) isUnplanned(ref snapshot.Ref) bool {
	return r.byRef[ref] == nil && r.namespaceOf(ref) == nil
}

func (r *run) isToDelete(o *snapshot.Object) bool {
	return o != nil && r.byUID[o.UID] == nil && plan.Keeps(r.rules, o, nil) == ""
}

// finishTask returns the work of removing the finalizers whose work the job has done. With a version, the object must still have it.
func (r *run) finishTask(it *item, version string) func(context.Context) (*snapshot.Object, error) {
	ref, uid, pruning := it.ref, it.Resource.GetUid(), it.PruningFinalizers
	return func(ctx context.Context) (*snapshot.Object, error) {
		return r.client.Edit(ctx, ref, uid, func(live *snapshot.Object) (snapshot.Patch, error) {
			if version != "" && live.Version != version {
				return nil, errChanged
			}
			return tools.For(live).Finish(live, pruning), nil
		})
	}
}

// removePruningFinalizers runs finishTask for an object that has been asked to go.
func (r *run) removePruningFinalizers(it *item) {
	finish := r.finishTask(it, "")
	r.spawn(func(ctx context.Context) func() {
		_, err := finish(ctx)
		return func() {
			if err != nil && !errors.Is(err, kube.ErrGone) {
				// Its controller may yet remove them.
				it.err = err
			}
		}
	})
}
