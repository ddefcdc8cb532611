package manager

import (
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Control is how a release's manager is kept from undoing the job.
type Control int

// The ways to deal with a manager.
const (
	// Passive managers do nothing by themselves, and go after their members.
	Passive Control = iota
	// Stopped managers are patched first, and go after their members.
	Stopped
	// Begun managers cannot be suspended. Their DELETE is sent first, which ends
	// their reconciling, and they are awaited after their members.
	Begun
	// First managers go before their members, as an owner would.
	First
)

// Release is what one tool installed as a unit.
type Release struct {
	// Name is "Helm release shop/web".
	Name string
	// Manager is the object that stands for it, if there is one.
	Manager *snapshot.Object
	Control Control
	Members []Member
	// Pruning lists the manager's finalizers with which its controller deletes the members.
	Pruning []string

	// Records are the tool's own bookkeeping, which goes last.
	Records     []*snapshot.Object
	KeepRecords bool
	// Uninstall is set where there are hooks to run, or a record to mark.
	Uninstall *Uninstall
	// DisownsKept says that kept members are taken out of the release.
	DisownsKept bool
	// Orphan keeps the members' dependents.
	Orphan bool

	// ControllerKeeps says which members the manager's own controller would leave. Without it, none.
	ControllerKeeps func(Member) bool
	// ControllerDeletes says that this controller will be deleting members, alone or beside the job.
	ControllerDeletes bool
	// HandedOver says that the controller deletes them alone. The job only waits for them.
	HandedOver bool
	// Ambiguous is set for a suspended manager that would otherwise prune. Its members may be meant to stay, or to go.
	Ambiguous bool

	// DependsOn are the managers whose members must outlive this one's.
	DependsOn []snapshot.Ref
	// Needs are the objects without which its controller would keep the members, such as the account that it acts as.
	Needs []snapshot.Ref
	// Operands are the kinds that an operator serves, and where.
	Operands []snapshot.Scope
	// Discards are the objects that its controller would delete without waiting for them.
	Discards []*snapshot.Object
	// Leftovers are the objects that belong to it, but that its tool does not remove.
	Leftovers []Leftover
	// Err says that it could not be read.
	Err error
}

// Member is one of a release's objects.
type Member struct {
	spec.Entry
	// KeptBecause is why the manager's own policy leaves it.
	KeptBecause string
	// NativeLeaves names the tool, if deleting the release with that tool would keep this member.
	NativeLeaves string
	// Owned says that only its owner reference to the manager makes it a member.
	Owned bool
	// Finalizers are those that only the manager's controller removes, and that guard nothing once it is stopped.
	Finalizers []string
}

// Leftover is an object that a release leaves behind.
type Leftover struct {
	Object *snapshot.Object
	Reason string
	// Foreign objects belong to somebody else now.
	Foreign bool
}

// LetControllerFinalize clears the work that the job would otherwise do for the manager's controller.
func (r *Release) LetControllerFinalize() {
	r.Control = First
	r.Pruning = nil
	r.Uninstall = nil
	r.Discards = nil
}

// HandOver leaves the members to the manager's own controller.
func (r *Release) HandOver() {
	r.LetControllerFinalize()
	r.ControllerDeletes = true
	r.HandedOver = true
}

// ControllerWouldDelete reports whether the manager's own controller deletes a member, if it is left to do the work.
func (r *Release) ControllerWouldDelete(m Member) bool {
	return m.Object != nil && (r.ControllerKeeps == nil || !r.ControllerKeeps(m))
}

// MarkBeyondNative records that the job deletes these members although a tool, named by who, would keep them.
func MarkBeyondNative(members []Member, who string) {
	for i := range members {
		members[i].NativeLeaves = who
	}
}
