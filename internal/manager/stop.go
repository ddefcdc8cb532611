package manager

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// StoppedKey holds a stopped manager's original policy, as JSON. It is on the manager
// itself, so that any later job sees it, whichever store that job is in.
const StoppedKey = "teardown.dev/stopped"

// Original reads a manager's original policy, and reports whether it has one.
func Original[T any](o *snapshot.Object) (T, bool) {
	var original T
	err := json.Unmarshal([]byte(o.Annotations[StoppedKey]), &original)
	return original, err == nil
}

// Stop is the part of the annotation StoppedKey that every tool has.
type Stop struct {
	Job string `json:"job"`
	// Suspended says that the manager was suspended before the stop, and Going that it was terminating.
	Suspended bool `json:"suspended,omitempty"`
	Going     bool `json:"going,omitempty"`
}

// MayRestore reports whether a job may undo this stop. Once that job has deleted the
// manager, it may not: the controller would prune what the job has kept.
func (s Stop) MayRestore(live *snapshot.Object, job string) bool {
	return s.Job == job && (s.Going || !live.Terminating())
}

// IgnoresOperations reports whether a job goes ahead without waiting for an apply that is under way.
func IgnoresOperations(spec *v1.Spec) bool {
	return slices.Contains(spec.GetAllow(), v1.Refusal_OPERATION_IN_PROGRESS)
}

// No stop interrupts an apply that has begun. So a manager counts as stopped only once its
// controller has answered, is seen to be only waiting, or has been silent for long enough.

// Activity is what a controller may still be doing to a manager's members.
// The zero value says that it is doing nothing, and can start nothing.
type Activity struct {
	// Doing is what the manager's status says is under way, in the controller's words.
	Doing string
	// Applying says that this may add members, and is likely to end soon.
	Applying bool
	// Silence is how long the manager and Heartbeat must stay unchanged before the controller counts as absent or idle.
	Silence time.Duration
	// Heartbeat keeps changing while the controller runs, where that can be seen. Running says that it has just done so.
	Heartbeat string
	Running   bool
	// Changed is when the controller last began or ended some work, where it says so.
	Changed time.Time
}

// Idle reports whether there is nothing to wait for.
func (a Activity) Idle() bool { return a.Doing == "" && a.Silence == 0 }

// InProgress reports whether an apply is under way that its controller does not seem to have abandoned.
func (a Activity) InProgress(now time.Time) bool {
	return a.Applying && (a.Running || now.Sub(a.Changed) < a.Silence)
}

// StartupTime is how long a controller gets to show that it began just before it was stopped.
// One that takes longer is still noticed before its manager goes, and fails the job.
const StartupTime = 300 * time.Millisecond

// PollPause is the wait before the next read of a busy manager. It grows with the number of reads so far.
func PollPause(polls int) time.Duration {
	const first, longest, factor = 5 * time.Millisecond, 500 * time.Millisecond, 1.5
	return time.Duration(min(float64(first)*math.Pow(factor, float64(polls)), float64(longest)))
}

// ApplyTime is a generous estimate of the time to apply this many objects.
func ApplyTime(members int) time.Duration { return time.Duration(members) * 100 * time.Millisecond }

// AbsenceTime is how long a controller must leave a stop unanswered, in the middle of an apply, to count as absent.
func AbsenceTime(members int) time.Duration { return 20*time.Second + ApplyTime(members) }
