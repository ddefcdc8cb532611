package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

var (
	errHookFailed = errors.New("a hook failed")
	// errFinal marks an error of teardown's own, which no retry mends.
	errFinal    = errors.New("it has changed since planning")
	errNoRecord = fmt.Errorf("%w: its record has lost its labels", errFinal)
)

// helmTask runs one event's hooks as Helm does, and then updates the record. It
// runs beside the loop, with its own copies of the hooks' steps.
type helmTask struct {
	*run
	event    manager.Event
	record   snapshot.Ref
	uid      string
	progress manager.Progress
	hooks    []*hookRun
}

type hookRun struct {
	manager.Hook
	// item belongs to the loop, and step to the task.
	item *item
	step *storev1.Step
	ref  snapshot.Ref
}

func (r *run) helmTask(it, record *item) *helmTask {
	t := &helmTask{run: r, event: manager.PreDelete, record: record.ref, uid: record.Resource.GetUid()}
	if it.Task == storev1.Step_CLOSE_RELEASE {
		t.event, t.progress.Finished = manager.PostDelete, record.Resource.GetAction() == v1.Resource_KEEP
	}
	if _, t.progress.Resumable = record.Hints[manager.StoppedKey]; len(it.Hooks) > 0 {
		t.progress.Ran = t.event
	}
	for _, index := range it.Hooks {
		hook := r.items[index]
		t.hooks = append(t.hooks, &hookRun{item: hook, step: proto.CloneOf(hook.Step), ref: hook.ref})
	}
	return t
}

func (t *helmTask) do(ctx context.Context) (*snapshot.Object, error) {
	if err := t.runHooks(ctx); err != nil {
		return nil, err
	}
	live, err := t.client.Edit(ctx, t.record, t.uid, func(live *snapshot.Object) (snapshot.Patch, error) {
		installer := tools.InstallerOf(live)
		if installer == nil {
			return nil, errNoRecord
		}
		patch, err := installer.Mark(live, t.progress)
		if err != nil {
			err = fmt.Errorf("%w: %w", errFinal, err)
		}
		return patch, err
	})
	// The mark only tells Helm, and a later job, how far this one came. A caller may do without.
	if errors.Is(err, kube.ErrGone) || err != nil && kube.Classify(err) == kube.Forbidden && !t.progress.Finished {
		return nil, nil
	}
	return live, err
}

func (t *helmTask) runHooks(ctx context.Context) error {
	if len(t.hooks) == 0 {
		return nil
	}
	record, err := t.client.Read(ctx, t.record)
	if err != nil {
		return err
	}
	if record == nil || record.UID != t.uid {
		return fmt.Errorf("%w: its record is gone, and its hooks with it", errFinal)
	}
	installer := tools.InstallerOf(record)
	if installer == nil {
		return errNoRecord
	}
	hooks, err := installer.Hooks(t.client.Catalog(), record, t.event)
	if err != nil {
		return fmt.Errorf("%w: %w", errFinal, err)
	}
	// The plan leaves out those that an earlier job ran.
	for _, h := range t.hooks {
		i := slices.IndexFunc(hooks, func(stored manager.Hook) bool { return snapshot.RefOf(stored.Reference) == h.ref })
		if i < 0 {
			return fmt.Errorf("%w: its hooks differ", errFinal)
		}
		h.Hook, hooks = hooks[i], hooks[i+1:]
	}

	var failure error
	for _, h := range t.hooks {
		if failure = t.runHook(ctx, h); failure != nil {
			break
		}
	}
	for _, h := range slices.Backward(t.hooks) {
		if h.step.GetAccepted() && h.step.GetResource().GetState() == v1.Resource_DELETING && ctx.Err() == nil {
			failure = cmp.Or(t.tidy(ctx, h), failure)
		}
	}
	return cmp.Or(ctx.Err(), failure)
}

// update changes a hook's step on the loop, and returns once that is stored.
func (t *helmTask) update(ctx context.Context, h *hookRun, change func(*item)) error {
	stored := make(chan *storev1.Step, 1)
	t.inbox <- func() {
		change(h.item)
		t.touch(h.item)
		step := proto.CloneOf(h.item.Step)
		t.durably(func() { stored <- step })
	}
	select {
	case h.step = <-stored:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// runHook creates a hook and waits for it, or picks up where a restart left it.
func (t *helmTask) runHook(ctx context.Context, h *hookRun) error {
	resumed := h.step.GetResource().GetState() == v1.Resource_DELETING
	switch state := h.step.GetResource().GetState(); {
	case h.step.GetAccepted():
		return nil
	case state != v1.Resource_PENDING && !resumed:
		return errHookFailed
	case !resumed:
		if err := t.update(ctx, h, func(it *item) {
			t.startClock(it, time.Now())
			t.move(it, v1.Resource_DELETING, "running as a "+string(t.event)+" hook")
		}); err != nil {
			return err
		}
	}
	// A hook that is resumed past its deadline still gets one read.
	clock, stop := context.WithDeadline(ctx, latest(h.step.GetResource().GetDeadline().AsTime(), time.Now().Add(leastPatience)))
	defer stop()
	if h.step.GetResource().GetUid() == "" {
		created, err := t.create(clock, h, resumed)
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return t.fail(ctx, h, v1.Resource_FAILED, "the hook could not be created: "+err.Error(), diagnose.Subject{Ref: h.ref, Err: err})
		}
		if err := t.update(ctx, h, func(it *item) {
			// An object that was there already may be in the job in its own right.
			if it.Resource.Uid = created.UID; t.byUID[created.UID] == nil {
				t.byUID[created.UID] = it
			}
		}); err != nil {
			return err
		}
	}
	return t.awaitHook(ctx, clock, h)
}

func (t *helmTask) create(ctx context.Context, h *hookRun, resumed bool) (*snapshot.Object, error) {
	mark := fmt.Sprint(t.run.record.GetUid(), "-", h.step.GetResource().GetIndex())
	existing, err := t.client.Read(ctx, h.ref)
	if err != nil || existing != nil && existing.Annotations[manager.HookRunKey] == mark {
		return existing, err
	}
	if existing == nil && resumed && h.Ephemeral {
		return nil, errors.New("teardown was restarted, and cannot tell whether this Job, which removes itself, has run: retry to run it")
	}
	if existing != nil && (h.DeleteBefore || failedEarlier(existing)) {
		switch kept, err := t.remove(ctx, h.ref, existing.UID); {
		case err != nil:
			return nil, err
		case kept != "" && h.Runs:
			return nil, errors.New("an earlier one is in its way, and is " + kept)
		case kept != "":
			return existing, nil
		}
		existing = nil
	}
	body, err := h.Body(mark)
	if err != nil {
		return nil, err
	}
	if existing != nil {
		// Helm 3 would fail here, and Helm 4 updates it.
		return t.client.Edit(ctx, h.ref, existing.UID, func(*snapshot.Object) (snapshot.Patch, error) { return body, nil })
	}
	// Helm 3 creates a hook this way, which accepts all that Helm 4's server-side apply does, and more.
	created, err := t.client.Create(ctx, h.ref, body)
	if err != nil && kube.Classify(err) == kube.Conflict {
		// The answer to an earlier attempt may have been lost. If this read fails, the conflict stands.
		earlier, _ := t.client.Read(ctx, h.ref)
		if earlier != nil && earlier.Annotations[manager.HookRunKey] == mark {
			return earlier, nil
		}
	}
	return created, err
}

// failedEarlier reports whether an object is another job's failed run of a hook.
// Left in place, it would fail every retry.
func failedEarlier(o *snapshot.Object) bool {
	outcome, _ := o.Body.(*snapshot.Workload)
	return o.Annotations[manager.HookRunKey] != "" && outcome != nil && outcome.Failed
}

func (t *helmTask) awaitHook(ctx, clock context.Context, h *hookRun) error {
	uid := h.step.GetResource().GetUid()
	var outcome *snapshot.Workload
	if h.Runs {
		t.inbox <- t.diagnoseSoon
		live, ended, err := t.client.Await(clock, h.ref, func(live *snapshot.Object) bool {
			if live == nil || live.UID != uid {
				return true
			}
			outcome, _ = live.Body.(*snapshot.Workload)
			return outcome != nil && (outcome.Succeeded || outcome.Failed)
		})
		subject := diagnose.Subject{Ref: h.ref, Hook: true}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return t.fail(ctx, h, v1.Resource_UNVERIFIED, plan.Unreadable(h.ref, err), subject)
		case !ended:
			return t.fail(ctx, h, v1.Resource_TIMED_OUT, "the hook had not finished after "+h.step.GetTimeout().AsDuration().String(), subject)
		// Helm too takes a Job that has removed itself to have finished.
		case (live == nil || live.UID != uid) && !h.Ephemeral:
			return t.fail(ctx, h, v1.Resource_UNVERIFIED, "the hook was deleted before it was seen to finish", subject)
		case live != nil && live.UID == uid && outcome.Failed:
			return t.fail(ctx, h, v1.Resource_FAILED, "the hook failed: "+outcome.Trouble, subject)
		}
	}
	return t.update(ctx, h, func(it *item) { it.Accepted = true })
}

func (t *helmTask) fail(ctx context.Context, h *hookRun, state v1.Resource_State, reason string, subject diagnose.Subject) error {
	var findings []diagnose.Finding
	subject.Final = true
	if _, err := t.client.Look(ctx, kube.Survey{Lenient: true, Patience: leastPatience}, func(s *snapshot.Snapshot) {
		findings, _ = diagnose.Explain(s, diagnose.Context{Now: time.Now(), Job: t.run.record.GetJob().GetId()}, []diagnose.Subject{subject})
	}); err != nil {
		return err
	}
	var removed bool
	if uid := h.step.GetResource().GetUid(); uid != "" && h.DeleteOnFailure {
		clock, stop := context.WithTimeout(ctx, h.step.GetTimeout().AsDuration())
		defer stop()
		kept, err := t.remove(clock, h.ref, uid)
		removed = kept == "" && err == nil
	}
	return cmp.Or(t.update(ctx, h, func(it *item) {
		if it.Resource.Blockers = findings[0].Blockers; removed {
			it.Resource.Uid = ""
		}
		t.move(it, state, reason)
	}), errHookFailed)
}

// tidy applies the delete policy of a hook that succeeded.
func (t *helmTask) tidy(ctx context.Context, h *hookRun) error {
	state, reason := v1.Resource_KEPT, "the hook ran, and its delete policy leaves it"
	if h.DeleteOnSuccess {
		clock, stop := context.WithTimeout(ctx, h.step.GetTimeout().AsDuration())
		defer stop()
		switch kept, err := t.remove(clock, h.ref, h.step.GetResource().GetUid()); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return t.fail(ctx, h, v1.Resource_FAILED, "the hook ran, but could not be deleted: "+err.Error(), diagnose.Subject{Ref: h.ref, Err: err})
		case kept != "":
			reason = "the hook ran, and is " + kept
		default:
			state, reason = v1.Resource_DELETED, "the hook ran"
		}
	}
	return t.update(ctx, h, func(it *item) {
		t.move(it, state, reason)
		if it.passed = true; state == v1.Resource_DELETED {
			// A full last look finds its Pods.
			t.scope(it.ref.Scope()).hooks = true
			t.noteDeletion(it)
		}
	})
}

// remove deletes a hook's object and sees it go, unless something keeps it.
func (t *helmTask) remove(ctx context.Context, ref snapshot.Ref, uid string) (kept string, err error) {
	for failures := 0; ; failures++ {
		live, err := t.client.Read(ctx, ref)
		if live == nil || live.UID != uid {
			return "", err
		}
		if live.Terminating() {
			break
		}
		if kept := plan.Keeps(t.rules, live, nil); kept != "" {
			return kept, nil
		}
		if ref.Kind == snapshot.Namespace {
			return "a Namespace, which is deleted only by a plan that has checked its contents", nil
		}
		if _, err = t.client.Delete(ctx, kube.Deletion{Ref: ref, UID: uid, Version: live.Version}); err == nil {
			break
		}
		if !kube.Retryable(err) && kube.Classify(err) != kube.Conflict || !kube.Sleep(ctx, kube.Delay(err, failures)) {
			return "", err
		}
	}
	_, gone, err := t.client.Await(ctx, ref, func(live *snapshot.Object) bool { return live == nil || live.UID != uid })
	if !gone && err == nil {
		err = fmt.Errorf("%s is still there", ref)
	}
	return "", err
}
