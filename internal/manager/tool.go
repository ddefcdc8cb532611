package manager

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// Tool is all that teardown knows of one way to install things.
type Tool interface {
	// Kinds returns the custom kinds that the tool defines for its managers.
	Kinds() map[schema.GroupKind]Traits
	// IsManager reports whether an object stands for one of the tool's releases.
	IsManager(o *snapshot.Object) bool
	// ManagerOf returns the manager that an object's labels or annotations name.
	ManagerOf(o *snapshot.Object) (Claim, bool)
	// CopyOf returns the object that the tool keeps this one as a copy of.
	CopyOf(o *snapshot.Object) (snapshot.Ref, bool)

	// Read fills in the release that a manager stands for.
	Read(r *Reader, release *Release)
	// Order returns the order of deletion that the tool's annotations ask for.
	Order(s *snapshot.Snapshot, subjects []Subject) (rule string, orderings []Ordering)

	// Stop returns the next patch toward ending a manager's reconciling and its pruning.
	// It is called repeatedly until it returns nil.
	Stop(live *snapshot.Object, job string) (snapshot.Patch, error)
	// IsStopped reports whether some job's Stop still holds.
	IsStopped(live *snapshot.Object) bool
	// Activity says what the controller of a Stopped or Begun manager may still be doing to its members.
	Activity(s *snapshot.Snapshot, live *snapshot.Object, now time.Time) (Activity, error)
	// Restore returns the patch that undoes a job's Stop, or nil if there is nothing to undo.
	Restore(live *snapshot.Object, job string) (snapshot.Patch, error)
	// Finish returns the patch that lets a manager go once its members have, or nil if none is needed.
	Finish(live *snapshot.Object, pruning []string) snapshot.Patch

	// Explain says why a manager's finalizer stays, where the tool has a reason of its own.
	Explain(s *snapshot.Snapshot, o *snapshot.Object, finalizer string) []*v1.Blocker
}

// Traits are what holds for every manager of a kind.
type Traits struct {
	// StopHaltsFinalizing says that the controller ignores a stopped manager altogether.
	// Whoever deletes one must first remove its pruning finalizers, as teardown does.
	StopHaltsFinalizing bool
	// RewritesDependents says that the controller undoes any change to the objects that it owns.
	RewritesDependents bool
	// OutlivesManager says that nothing deletes it when the manager that it is a member of goes.
	OutlivesManager bool
}

// Claim is the manager that an object's labels or annotations name.
type Claim struct {
	// Ref may lack its namespace.
	snapshot.Ref
	// MaybeRemote says that the manager may well be in another cluster.
	MaybeRemote bool
	// Copied says that the claim describes some other object, which this one was made from.
	Copied bool
}

// Subject is an object to be deleted whose annotations may ask for an order.
type Subject struct {
	*snapshot.Object
	// Hints are the annotations in its manifest.
	Hints map[string]string
	// Parent brought it into the job. It is nil for a target.
	Parent   *snapshot.Object
	Targeted bool
}

// Ordering puts some subjects before others, by their indexes.
type Ordering struct{ First, Then []int }

// Defaults implements Tool with methods that do nothing, except for Finish. Tools embed it.
type Defaults struct{}

// Kinds implements Tool.
func (Defaults) Kinds() map[schema.GroupKind]Traits { return nil }

// IsManager implements Tool.
func (Defaults) IsManager(*snapshot.Object) bool { return false }

// ManagerOf implements Tool.
func (Defaults) ManagerOf(*snapshot.Object) (Claim, bool) { return Claim{}, false }

// CopyOf implements Tool.
func (Defaults) CopyOf(*snapshot.Object) (snapshot.Ref, bool) { return snapshot.Ref{}, false }

// Read implements Tool.
func (Defaults) Read(*Reader, *Release) {}

// Order implements Tool.
func (Defaults) Order(*snapshot.Snapshot, []Subject) (string, []Ordering) { return "", nil }

// Stop implements Tool.
func (Defaults) Stop(*snapshot.Object, string) (snapshot.Patch, error) { return nil, nil }

// IsStopped implements Tool.
func (Defaults) IsStopped(*snapshot.Object) bool { return false }

// Activity implements Tool.
func (Defaults) Activity(*snapshot.Snapshot, *snapshot.Object, time.Time) (Activity, error) {
	return Activity{}, nil
}

// Restore implements Tool.
func (Defaults) Restore(*snapshot.Object, string) (snapshot.Patch, error) { return nil, nil }

// Finish removes the pruning finalizers.
func (Defaults) Finish(live *snapshot.Object, pruning []string) snapshot.Patch {
	return live.WithoutFinalizers(pruning)
}

// Explain implements Tool.
func (Defaults) Explain(*snapshot.Snapshot, *snapshot.Object, string) []*v1.Blocker { return nil }

// Finalizers returns those of an object's finalizers that match.
func Finalizers(o *snapshot.Object, match func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return !match(name) })
}
