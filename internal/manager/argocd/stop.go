package argocd

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// The phases of a sync that has not ended.
const (
	running     = "Running"
	terminating = "Terminating"
)

// original is an Application's policy before it was stopped.
type original struct {
	manager.Stop
	Automated *json.RawMessage `json:"automated,omitempty"`
	// Cascade holds its resources finalizers, and Finished says that teardown has removed them.
	Cascade  []string `json:"cascade,omitempty"`
	Finished bool     `json:"finished,omitempty"`
	// Withdrawn says that the stop took back a sync that had not begun, and Terminated that it ended one that had.
	Withdrawn  bool `json:"withdrawn,omitempty"`
	Terminated bool `json:"terminated,omitempty"`
	// AwaitsSync says that the stop does not set skipKey yet, so that Argo CD can end that sync.
	AwaitsSync bool `json:"unskipped,omitempty"`
}

// originalOf returns an Application's policy as its user set it, for a job to record.
// Anything that has been set since a stop counts as the user's.
func originalOf(live *snapshot.Object, app *application, job string) original {
	before, stopped := manager.Original[original](live)
	if !stopped || !before.stillStopped(live, app) {
		before = original{Suspended: isSkipped(live), Going: live.Terminating()}
	}
	before.Job = job
	before.Suspended = before.Suspended && isSkipped(live)
	if app.Spec.SyncPolicy.Automated != nil {
		before.Automated = app.Spec.SyncPolicy.Automated
	}
	cascade := resourcesFinalizers(live)
	if len(cascade) > 0 || !before.Finished {
		before.Cascade = cascade
		before.Finished = false
	}
	return before
}

// stillStopped reports whether nobody has resumed an Application since its stop.
func (o original) stillStopped(live *snapshot.Object, app *application) bool {
	return isSkipped(live) || (o.AwaitsSync && app.Spec.SyncPolicy.Automated == nil)
}

func (o original) annotation() string {
	// Marshal cannot fail: the only raw field was itself read as JSON.
	text, _ := json.Marshal(o)
	return string(text)
}

func (a *application) isSyncing() bool {
	state := a.Status.OperationState
	return state != nil && (state.Phase == running || state.Phase == terminating)
}

// Stop turns off automated sync, has Argo CD terminate a sync that is running, and then has it skip the Application.
// To skip it at once would leave no way to tell when that sync had stopped applying, and would strand its hooks.
func (Tool) Stop(live *snapshot.Object, job string) (snapshot.Patch, error) {
	var app application
	if err := live.Decode(&app); err != nil {
		return nil, err
	}
	before := originalOf(live, &app, job)
	patch := snapshot.Patch{}
	annotations := snapshot.Patch{}
	if app.Spec.SyncPolicy.Automated != nil {
		patch["spec"] = snapshot.Patch{"syncPolicy": snapshot.Patch{"automated": nil}}
	}
	// A terminating Application is skipped at once, or Argo CD would start deleting its members.
	before.AwaitsSync = app.isSyncing() && !live.Terminating() && !before.Suspended
	if before.AwaitsSync {
		if isSkipped(live) {
			annotations[skipKey] = nil
		}
		if app.Status.OperationState.Phase == running {
			before.Terminated = true
			patch["status"] = snapshot.Patch{"operationState": snapshot.Patch{"phase": terminating}}
		}
		// Argo CD never returns to a sync that has no operation, so put the operation back.
		if app.Operation == nil && app.Status.OperationState.Operation != nil {
			patch["operation"] = app.Status.OperationState.Operation
		}
	} else {
		if !isSkipped(live) {
			annotations[skipKey] = "true"
		}
		if app.Operation != nil && !app.isSyncing() {
			before.Withdrawn = true
			patch["operation"] = nil
		}
	}
	if before.annotation() != live.Annotations[manager.StoppedKey] {
		annotations[manager.StoppedKey] = before.annotation()
	}
	if len(patch)+len(annotations) == 0 {
		return nil, nil
	}
	patch["metadata"] = snapshot.Patch{"annotations": annotations}
	return patch, nil
}

// IsStopped implements manager.Tool.
func (Tool) IsStopped(live *snapshot.Object) bool {
	var app application
	before, marked := manager.Original[original](live)
	return marked && live.Decode(&app) == nil && before.stillStopped(live, &app)
}

// Activity implements manager.Tool.
func (Tool) Activity(_ *snapshot.Snapshot, live *snapshot.Object, _ time.Time) (manager.Activity, error) {
	var app application
	if err := live.Decode(&app); err != nil {
		return manager.Activity{}, err
	}
	var activity manager.Activity
	state := app.Status.OperationState
	if state != nil {
		activity.Changed = state.StartedAt.Time
	}
	if state != nil && state.FinishedAt != nil {
		activity.Changed = state.FinishedAt.Time
	}
	before := originalOf(live, &app, "")
	switch {
	case app.isSyncing():
		activity.Doing = strings.TrimSuffix("syncing: "+state.Message, ": ")
		// The message describes the last pass, and the next may be applying. So even when
		// the sync is only waiting, the stop has to wait for Argo CD to respond.
		activity.Applying = state.FinishedAt == nil && !strings.HasPrefix(state.Message, "waiting for")
		activity.Silence = manager.AbsenceTime(len(app.Status.Resources))
	case before.Withdrawn && !before.Terminated, before.Automated != nil && app.Status.Sync.Status == "OutOfSync":
		activity.Silence = manager.StartupTime
	}
	return activity, nil
}

// Restore implements manager.Tool.
func (Tool) Restore(live *snapshot.Object, job string) (snapshot.Patch, error) {
	before, stopped := manager.Original[original](live)
	if !stopped || !before.MayRestore(live, job) {
		return nil, nil
	}
	var app application
	if err := live.Decode(&app); err != nil {
		return nil, err
	}
	annotations := snapshot.Patch{manager.StoppedKey: nil}
	metadata := snapshot.Patch{"annotations": annotations}
	patch := snapshot.Patch{"metadata": metadata}
	if !before.Suspended {
		annotations[skipKey] = nil
	}
	if len(before.Cascade) > 0 && len(resourcesFinalizers(live)) == 0 && !live.Terminating() {
		metadata["finalizers"] = slices.Concat(live.Finalizers, before.Cascade)
	}
	if before.Automated != nil {
		patch["spec"] = snapshot.Patch{"syncPolicy": snapshot.Patch{"automated": before.Automated}}
	}
	// Argo CD does not try a revision again by itself once its sync has failed.
	state := app.Status.OperationState
	if before.Terminated && state != nil && state.Phase != "Succeeded" {
		switch {
		case state.Phase == terminating:
			patch["status"] = snapshot.Patch{"operationState": snapshot.Patch{"phase": running}}
		case app.Operation == nil:
			patch["operation"] = state.Operation
		}
	}
	return patch, nil
}

// Finish removes the resources finalizers. If the Application is terminating and has delete
// hooks still to run or clean up, it also lets Argo CD reconcile it again.
func (Tool) Finish(live *snapshot.Object, pruning []string) snapshot.Patch {
	metadata := snapshot.Patch{}
	annotations := snapshot.Patch{}
	before, stopped := manager.Original[original](live)
	others := live.FinalizersExcept(pruning)
	if len(others) < len(live.Finalizers) {
		metadata["finalizers"] = others
		before.Finished = true
		if stopped {
			annotations[manager.StoppedKey] = before.annotation()
		}
	}
	hasHooks := slices.ContainsFunc(others, func(name string) bool {
		return strings.HasPrefix(name, preDeleteFinalizer) || strings.HasPrefix(name, postDeleteFinalizer)
	})
	if stopped && hasHooks && live.Terminating() && isSkipped(live) {
		annotations[skipKey] = nil
	}
	if len(metadata)+len(annotations) == 0 {
		return nil
	}
	metadata["annotations"] = annotations
	return snapshot.Patch{"metadata": metadata}
}
