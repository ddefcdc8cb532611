package engine

import (
	"context"
	"errors"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// prepare runs a preparation. Its state is DELETING once begun, and DELETED once done.
func (r *run) prepare(it *item) {
	subject := r.items[it.Subject]
	if it.Task == storev1.Step_BEGIN {
		r.askEarly(it, subject)
		return
	}
	ofManager := it.Task == storev1.Step_STOP || it.Task == storev1.Step_DISCARD
	// Its manager has come to be kept since planning, and the release with it.
	owner := subject
	if parent := subject.Resource.Parent; parent != nil && !ofManager {
		owner = r.items[*parent]
	}
	if owner.Resource.GetAction() == v1.Resource_KEEP && (owner != subject || ofManager) {
		r.abandon(it)
		return
	}

	if it.Task == storev1.Step_STOP {
		r.stopManager(it, subject)
		return
	}
	task := r.task(it, subject)
	t := it.ticket()
	r.move(it, v1.Resource_DELETING, "")
	r.durably(func() {
		r.spawn(func(ctx context.Context) func() {
			live, err := task(ctx)
			return func() {
				if live != nil {
					r.see(live)
				}
				if t.valid() && !r.halted {
					r.prepared(it, subject, err)
				}
			}
		})
	})
}

func (r *run) abandon(it *item) {
	for _, index := range it.Hooks {
		r.move(r.items[index], v1.Resource_ABSENT, "its release is kept, so it is not run")
	}
	r.close(it, v1.Resource_ABSENT, "")
}

// task returns a preparation's work, which runs beside the loop.
func (r *run) task(it, subject *item) func(context.Context) (*snapshot.Object, error) {
	switch it.Task {
	case storev1.Step_RELABEL:
		ref, uid := it.ref, it.Resource.GetUid()
		return func(ctx context.Context) (*snapshot.Object, error) {
			live, err := r.client.Edit(ctx, ref, uid, func(live *snapshot.Object) (snapshot.Patch, error) { return tools.Disown(live), nil })
			if errors.Is(err, kube.ErrGone) {
				return nil, nil
			}
			return live, err
		}
	case storev1.Step_DISCARD:
		discards := it.GetDiscards()
		return func(ctx context.Context) (*snapshot.Object, error) { return nil, r.discard(ctx, discards) }
	default:
		return r.helmTask(it, subject).do
	}
}

// discard sends an object's DELETE, unless it has come to be kept.
func (r *run) discard(ctx context.Context, reference *v1.Reference) error {
	ref := snapshot.RefOf(reference)
	live, err := r.client.Read(ctx, ref)
	if live == nil || live.UID != reference.GetUid() || live.Terminating() || plan.Keeps(r.rules, live, nil) != "" {
		return err
	}
	_, err = r.client.Delete(ctx, kube.Deletion{Ref: ref, UID: live.UID, Version: live.Version})
	return err
}

func (r *run) prepared(it, subject *item, err error) {
	switch {
	case err == nil:
		r.emit(v1.Event_NOTE, subject, it.Resource.GetWhy())
		r.close(it, v1.Resource_DELETED, "")
	case it.Task == storev1.Step_DISCARD && kube.Denies(err):
		// The release's own controller would have had the right. listLeftovers reports the object.
		it.Denied = true
		r.close(it, v1.Resource_DELETED, "")
	case errors.Is(err, errHookFailed):
		r.close(it, v1.Resource_FAILED, "")
	case (kube.Retryable(err) || kube.Classify(err) == kube.Conflict) && !errors.Is(err, errFinal) && time.Since(it.readyAt) < r.rules.For(it.ref, nil).Timeout(0):
		r.set(it, time.Second, r.proceed)
	default:
		r.close(it, v1.Resource_FAILED, "")
		r.failEarly(subject, "could not "+it.Resource.GetWhy()+": "+err.Error(), err)
	}
}

// failEarly fails an object before its turn, and explains the error.
func (r *run) failEarly(it *item, reason string, err error) {
	r.close(it, v1.Resource_FAILED, reason)
	r.explain(r.next(&r.verdicts), &item{Step: it.Step, ref: it.ref, err: err}, true, r.hold(func(found diagnose.Finding) {
		it.Resource.Blockers = found.Blockers
		r.touch(it)
		r.noteTrouble(it)
	}))
}

// hold keeps the job from ending until a function has run.
func (r *run) hold(do func(diagnose.Finding)) func(diagnose.Finding) {
	r.errands++
	return func(found diagnose.Finding) {
		r.errands--
		do(found)
	}
}

// askEarly gives an object a turn before its own. accept ends that turn, and the preparation.
func (r *run) askEarly(it, subject *item) {
	if subject.going() || !subject.open() {
		state := v1.Resource_DELETED
		if !subject.open() {
			state = subject.state()
		}
		r.close(it, state, "")
		return
	}
	r.activate(subject)
	r.proceed(subject)
}
