package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	utilwait "k8s.io/apimachinery/pkg/util/wait"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

// A patch does not interrupt what a manager's controller has begun. So a stop waits until the
// manager's tool says that nothing is under way, and stores the manager's version at that moment.
// manager_finish.go lets the manager go only at that version.

// stopTask stops one manager. It runs beside the loop.
type stopTask struct {
	*run
	ref     snapshot.Ref
	uid     string
	ignored []string
	// planned is the manager's version as the job last saw it.
	planned  string
	deadline time.Time
	// note reports on the manager's behalf.
	note func(text string)

	// changed says that the manager has changed, or its controller has worked, so that it may have new members.
	changed bool
	// doing is what its controller was last seen to do.
	doing string
}

// stopError says why a manager cannot be taken to have stopped.
type stopError struct{ reason string }

func (e stopError) Error() string { return e.reason }

func (r *run) stopTask(subject *item, began time.Time) *stopTask {
	return &stopTask{
		run: r, ref: subject.ref, uid: subject.Resource.GetUid(), ignored: subject.IgnoredMarkers,
		planned: subject.Version, deadline: began.Add(r.timeoutOf(subject)),
		note: func(text string) { r.inbox <- func() { r.emit(v1.Event_NOTE, subject, text) } },
	}
}

// stopManager runs a STOP, and then counts the members again if they may differ from the plan's.
func (r *run) stopManager(it, subject *item) {
	task, t := r.stopTask(subject, it.readyAt), it.ticket()
	// The controller of a manager that has been asked to go deletes whatever it has added.
	recounts := subject.stop != nil
	r.move(it, v1.Resource_DELETING, "")
	r.durably(func() {
		r.spawn(func(ctx context.Context) func() {
			var release *manager.Release
			live, err := task.stop(ctx)
			if err == nil && live != nil && task.changed && recounts {
				_, err = r.client.Look(ctx, kube.Survey{}, func(s *snapshot.Snapshot) { _, release = r.readRelease(s, task.ref, task.uid) })
			}
			return func() {
				if live != nil {
					r.see(live)
					it.Version = live.Version
				}
				if !t.valid() || r.halted {
					return
				}
				var stuck stopError
				switch difference := r.differenceFromPlan(release); {
				case errors.As(err, &stuck):
					r.close(it, v1.Resource_FAILED, stuck.reason)
					r.failUnstopped(subject, stuck)
				case err == nil && difference != "":
					r.close(it, v1.Resource_FAILED, difference)
					r.close(subject, v1.Resource_SKIPPED, difference)
				default:
					r.prepared(it, subject, err)
				}
			}
		})
	})
}

func (r *run) failUnstopped(subject *item, err stopError) {
	if !subject.present() {
		return
	}
	again := "teardown retry " + snapshot.Quote(r.job.GetId())
	subject.Resource.Blockers = []*v1.Blocker{{
		Type:    v1.Blocker_CONTROLLER_REPORTS,
		Summary: err.reason,
		NextSteps: []*v1.NextStep{
			{Description: "Once its controller has finished, retry", Command: again},
			{Description: "If its controller is not running, do not wait for it", Command: again + " --allow OPERATION_IN_PROGRESS"},
		},
	}}
	r.close(subject, v1.Resource_FAILED, "it could not be stopped: "+err.reason)
}

// pollingPauses are those between two reads of a manager whose controller is at work.
func pollingPauses() utilwait.Backoff {
	return utilwait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.5, Steps: math.MaxInt32, Cap: 500 * time.Millisecond}
}

// stop returns the manager once its controller is doing nothing, or nil if it is gone.
func (t *stopTask) stop(ctx context.Context) (*snapshot.Object, error) {
	pauses := pollingPauses()
	// lastSign is the last sign of life, which has not changed since quietSince.
	var lastSign string
	var quietSince time.Time
	for needsPatch := true; ; {
		if needsPatch {
			_, err := t.client.Edit(ctx, t.ref, t.uid, t.nextPatch)
			if err != nil && !errors.Is(err, kube.ErrGone) {
				return nil, err
			}
		}
		live, activity, err := t.read(ctx)
		if err != nil || live == nil || t.isKept(live) {
			return live, err
		}
		patch, err := tools.For(live).Stop(live, t.record.GetUid())
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errFinal, err)
		}
		if sign := live.Version + " " + activity.Heartbeat; sign != lastSign {
			lastSign, quietSince = sign, time.Now()
		}
		silent := activity.Silence > 0 && time.Since(quietSince) >= activity.Silence
		allowed := manager.IgnoresOperations(t.request.GetSpec())
		needsPatch = patch != nil
		if !needsPatch && (activity.Idle() || silent || allowed) {
			return live, nil
		}
		t.noteActivity(activity)
		// A silence with nothing known to be under way ends soon by itself.
		settling := activity.Doing == "" && !needsPatch && quietSince.Before(t.deadline)
		if time.Now().After(t.deadline) && !settling {
			return live, t.timeoutError()
		}
		if !kube.Sleep(ctx, pauses.Step()) {
			return nil, ctx.Err()
		}
	}
}

func (t *stopTask) nextPatch(live *snapshot.Object) (snapshot.Patch, error) {
	if t.isKept(live) {
		return nil, nil
	}
	t.changed = t.changed || live.Version != t.planned
	return tools.For(live).Stop(live, t.record.GetUid())
}

func (t *stopTask) isKept(live *snapshot.Object) bool {
	return !live.Terminating() && plan.Keeps(t.rules, live, t.ignored) != ""
}

// read returns the manager and its controller's activity.
func (t *stopTask) read(ctx context.Context) (live *snapshot.Object, activity manager.Activity, err error) {
	_, lookErr := t.client.Look(ctx, kube.Survey{}, func(s *snapshot.Snapshot) {
		live, err = s.Body(t.ref)
		if live != nil && live.UID != t.uid {
			live = nil
		}
		if live != nil {
			activity, err = tools.For(live).Activity(s, live, time.Now())
		}
	})
	switch {
	case lookErr != nil:
		err = lookErr
	case err == nil && live == nil && t.doing != "":
		err = stopError{"it went while its controller was at work, and may have left members that the job does not know: see teardown orphans"}
	}
	return live, activity, err
}

func (t *stopTask) noteActivity(activity manager.Activity) {
	if activity.Doing != "" && t.doing == "" {
		t.note("waiting for the controller of " + t.ref.String() + ", which says: " + diagnose.Clip(activity.Doing))
	}
	t.doing = activity.Doing
	t.changed = t.changed || activity.Doing != ""
}

func (t *stopTask) timeoutError() error {
	if t.doing == "" {
		return stopError{"something keeps changing it"}
	}
	return stopError{"its controller has not answered, and last said: " + diagnose.Clip(t.doing)}
}
