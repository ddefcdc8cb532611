package flux

import (
	"encoding/json"
	"fmt"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
)

// requestKey asks for a reconcile. Flux copies its value to status.lastHandledReconcileAt at
// the end of each one, also of the one that only finds the object suspended.
const requestKey = "reconcile.fluxcd.io/requestedAt"

// original is a manager's policy before it was stopped.
type original struct {
	manager.Stop
	// Generation is the manager's, once stopped.
	Generation int64 `json:"generation,omitempty"`
}

// request is the value of requestKey for one stop.
func (o original) request() string { return fmt.Sprint("teardown-", o.Job, "-", o.Generation) }

// stoppedFrom returns a manager's original policy, unless somebody has edited its spec since.
// They may have suspended it for a reason of their own.
func stoppedFrom(o *snapshot.Object, b *body) (original, bool) {
	before, stopped := manager.Original[original](o)
	// Setting the deletion timestamp also increments the generation.
	onlyDeleted := o.Terminating() && b.Metadata.Generation == before.Generation+1
	unedited := b.Metadata.Generation == before.Generation || onlyDeleted
	return before, stopped && unedited && b.Spec.Suspend
}

// Stop suspends a manager, and requests a reconcile so that its controller confirms the suspension.
func (Tool) Stop(live *snapshot.Object, job string) (snapshot.Patch, error) {
	var b body
	if err := live.Decode(&b); err != nil {
		return nil, err
	}
	before, stopped := stoppedFrom(live, &b)
	if stopped && before.Job == job && live.Annotations[requestKey] != "" {
		return nil, nil
	}
	if !stopped {
		before = original{
			Suspended:  b.Spec.Suspend,
			Going:      live.Terminating(),
			Generation: b.Metadata.Generation,
		}
		if !b.Spec.Suspend {
			before.Generation++
		}
	}
	before.Job = job
	text, err := json.Marshal(before)
	annotations := snapshot.Patch{manager.StoppedKey: string(text), requestKey: before.request()}
	patch := snapshot.Patch{
		"metadata": snapshot.Patch{"annotations": annotations},
		"spec":     snapshot.Patch{"suspend": true},
	}
	return patch, err
}

// IsStopped implements manager.Tool.
func (Tool) IsStopped(live *snapshot.Object) bool {
	var b body
	_, marked := manager.Original[original](live)
	return marked && live.Decode(&b) == nil && b.Spec.Suspend
}

// Restore implements manager.Tool.
func (Tool) Restore(live *snapshot.Object, job string) (snapshot.Patch, error) {
	before, stopped := manager.Original[original](live)
	if !stopped || !before.MayRestore(live, job) {
		return nil, nil
	}
	annotations := snapshot.Patch{manager.StoppedKey: nil, requestKey: nil}
	patch := snapshot.Patch{"metadata": snapshot.Patch{"annotations": annotations}}
	if !before.Suspended {
		patch["spec"] = snapshot.Patch{"suspend": nil}
	}
	return patch, nil
}
