package target

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"teardown.dev/teardown/internal/object"
)

// StoppedKey holds a stopped manager's original policy. It is on the manager
// itself, so that any later job sees it, whichever store that job is in.
const StoppedKey = "teardown.dev/stopped"

// original is a manager's policy before it was stopped.
type original struct {
	Job       string          `json:"job"`
	Suspended bool            `json:"suspended,omitempty"`
	Automated json.RawMessage `json:"automated,omitempty"`
	// Generation is a Flux manager's, once stopped.
	Generation int64 `json:"generation,omitempty"`
	// Going says that somebody had already asked it to go.
	Going bool `json:"going,omitempty"`
	// Cascade holds an Application's resources finalizers, which are removed just before its DELETE.
	Cascade []string `json:"cascade,omitempty"`
}

func stoppedFrom(manager *object.Object) (original, bool) {
	var o original
	err := json.Unmarshal([]byte(manager.Annotations[StoppedKey]), &o)
	return o, err == nil
}

// holds reports whether nobody has edited a Flux manager since. Somebody who
// has may have suspended it for a reason of their own.
func (o original) holds(manager *object.Object, generation int64) bool {
	return generation == o.Generation || manager.Terminating() && generation == o.Generation+1
}

// Stop returns the patch that ends a manager's reconciling and its pruning.
func Stop(manager *object.Object, job string) (object.Patch, error) {
	before, stopped := stoppedFrom(manager)
	annotations, patch := object.Patch{}, object.Patch{}
	if manager.Is(Application) {
		var body application
		if err := manager.Decode(&body); err != nil {
			return nil, err
		}
		if skipped, _ := strconv.ParseBool(manager.Annotations[ArgoSkipKey]); !stopped || !skipped {
			before = original{Suspended: skipped, Automated: body.Spec.SyncPolicy.Automated, Going: manager.Terminating(), Cascade: argoCascades(manager)}
		}
		annotations[ArgoSkipKey], patch["operation"] = "true", nil
		if body.Spec.SyncPolicy.Automated != nil {
			patch["spec"] = object.Patch{"syncPolicy": object.Patch{"automated": nil}}
		}
	} else {
		var body fluxObject
		if err := manager.Decode(&body); err != nil {
			return nil, err
		}
		if !stopped || !before.holds(manager, body.Metadata.Generation) {
			if before = (original{Suspended: body.Spec.Suspend, Generation: body.Metadata.Generation, Going: manager.Terminating()}); !body.Spec.Suspend {
				before.Generation++
			}
		}
		patch["spec"] = object.Patch{"suspend": true}
	}
	before.Job = job
	text, err := json.Marshal(before)
	annotations[StoppedKey], patch["metadata"] = string(text), object.Patch{"annotations": annotations}
	return patch, err
}

// Restore returns the patch that undoes a job's Stop, or nil if that job did not stop the manager.
func Restore(manager *object.Object, job string) object.Patch {
	before, stopped := stoppedFrom(manager)
	// Once the job has asked it to go, its controller would prune what the job kept.
	if !stopped || before.Job != job || manager.Terminating() && !before.Going {
		return nil
	}
	annotations := object.Patch{StoppedKey: nil}
	metadata := object.Patch{"annotations": annotations}
	patch := object.Patch{"metadata": metadata}
	switch {
	case manager.Is(Application):
		if !before.Suspended {
			annotations[ArgoSkipKey] = nil
		}
		if len(before.Cascade) > 0 && len(argoCascades(manager)) == 0 && !manager.Terminating() {
			metadata["finalizers"] = slices.Concat(manager.Finalizers, before.Cascade)
		}
		if before.Automated != nil {
			patch["spec"] = object.Patch{"syncPolicy": object.Patch{"automated": before.Automated}}
		}
	case !before.Suspended:
		patch["spec"] = object.Patch{"suspend": nil}
	}
	return patch
}

// Discharge returns the patch that lets a manager go once its members have, or
// nil if none is needed. An Application that has been asked to go is handed
// back to Argo CD, which has its PostDelete hooks still to run.
func Discharge(manager *object.Object, pruning []string) object.Patch {
	others := finalizersAmong(manager, func(name string) bool { return !slices.Contains(pruning, name) })
	metadata := object.Patch{}
	if len(others) < len(manager.Finalizers) {
		metadata["finalizers"] = others
	}
	if _, stopped := stoppedFrom(manager); stopped && manager.Terminating() && manager.Annotations[ArgoSkipKey] != "" &&
		slices.ContainsFunc(others, func(name string) bool { return strings.HasPrefix(name, argoPostDelete) }) {
		metadata["annotations"] = object.Patch{ArgoSkipKey: nil}
	}
	if len(metadata) == 0 {
		return nil
	}
	return object.Patch{"metadata": metadata}
}
