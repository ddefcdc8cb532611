package executor

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/store"
)

// Effect is something that the driver must do. It must not change an effect, or what that points to.
type Effect interface{ isEffect() }

// The effects that are not requests to the cluster.
type (
	// Commit stores a change, and is answered with Committed. There is one at a time.
	Commit struct {
		store.Change
		// Blocking says that the change shares the state's memory, so that no event may be fed until it is stored.
		Blocking bool
	}
	// SetTimer asks for a Tick, in place of any that was asked for before.
	SetTimer struct{ At time.Time }
	// ExpectKind says that the job now has objects of a kind. See kube.Client.Expect.
	ExpectKind struct {
		Kind schema.GroupKind
		CRD  string
	}
	// StopRequests cancels the requests that are under way, and is answered with RequestsStopped.
	StopRequests struct{}
	// Exit is the last effect.
	Exit struct{}
)

func (Commit) isEffect()       {}
func (SetTimer) isEffect()     {}
func (ExpectKind) isEffect()   {}
func (StopRequests) isEffect() {}
func (Exit) isEffect()         {}

// Request is an effect that calls the cluster, and is answered with Answered.
type Request interface {
	Effect
	// Deadline is when the request is given up. It is zero if the client's own timeouts do.
	Deadline() time.Time
	header() *request
}

type request struct {
	deadline time.Time
	onAnswer func(Answer)
}

func (*request) isEffect()             {}
func (r *request) header() *request    { return r }
func (r *request) Deadline() time.Time { return r.deadline }

// Answer is what a request gave. Each request says which fields it sets besides Err.
type Answer struct {
	Err error
	// Live is the object that was read or written. After a read with no error, nil means that it does not exist.
	Live     *snapshot.Object
	Outcome  kube.Outcome
	Snapshot *snapshot.Snapshot
	Cluster  *v1.Cluster
	Catalog  *snapshot.Catalog
	Plan     *plan.Plan
}

// The requests. Read, the most common, is in read.go. A function in a request is pure, and may be called at any time.
type (
	// Connect reaches the job's cluster as its caller, and sets Catalog. It comes before any other request.
	// It is tried again after any error but a StartError.
	Connect struct {
		request
		// MakePlan has it set Plan and Snapshot too.
		MakePlan bool
		// ToRestore says that it only serves to undo a cancelled job's stops, which anybody with the rights may do.
		ToRestore bool
	}
	// Get reads an object's metadata once, and sets Live.
	Get struct {
		request
		Ref snapshot.Ref
	}
	// GetBody reads a whole object, retrying for a while, and sets Live.
	GetBody struct {
		request
		Ref snapshot.Ref
	}
	// Await reads an object until it is as wanted or the deadline has come, and sets Live.
	Await struct {
		request
		Ref   snapshot.Ref
		Until func(*snapshot.Object) bool
	}
	// Delete sends one DELETE, and sets Outcome.
	Delete struct {
		request
		kube.Deletion
	}
	// DeleteIf is kube.Client.DeleteIf, and sets Live.
	DeleteIf struct {
		request
		Ref    snapshot.Ref
		UID    string
		Wanted func(*snapshot.Object) bool
	}
	// DryRun tries a merge patch, if there is one, and then a DELETE, if that is asked for.
	DryRun struct {
		request
		Ref    snapshot.Ref
		Patch  string
		Delete bool
	}
	// Create makes an object, and sets Live.
	Create struct {
		request
		Ref  snapshot.Ref
		Body snapshot.Patch
	}
	// Patch changes one version of an object, and sets Live.
	Patch struct {
		request
		Object *snapshot.Object
		Patch  snapshot.Patch
	}
	// Edit is kube.Client.Edit, and sets Live.
	Edit struct {
		request
		Ref    snapshot.Ref
		UID    string
		Change func(*snapshot.Object) (snapshot.Patch, error)
	}
	// Detach removes owner references from kept objects.
	Detach struct {
		request
		Detachments []Detachment
	}
	// ForceFinalizers removes finalizers that a rule names. It is logged for audit.
	ForceFinalizers struct {
		request
		Ref   snapshot.Ref
		UID   string
		Names []string
	}
	// Watch follows a collection from a version, and gives Observed events. It is answered when it ends.
	Watch struct {
		request
		Scope   snapshot.Scope
		Version string
	}
	// WatchNamespace gives an Observed event if one Namespace goes. It is answered once the watch is open.
	WatchNamespace struct {
		request
		Name string
	}
	// AwaitChange is answered once one of some collections has changed since its version.
	// It cancels the AwaitChange before it. With no sources, that is all that it does.
	AwaitChange struct {
		request
		Sources map[snapshot.Scope]string
	}
)

// StartError is the answer to Connect when the job cannot run, however long it waits.
type StartError struct{ Message string }

func (e StartError) Error() string { return e.Message }
