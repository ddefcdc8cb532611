package manager

import (
	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// Installer is a tool that runs on the user's machine, and keeps records in the cluster.
type Installer interface {
	Tool
	// IsRecord reports whether an object is one of the tool's records.
	IsRecord(o *snapshot.Object) bool
	// ReadTarget returns the release that a target names. It returns nil if that is
	// another tool's target, or there is no such release.
	ReadTarget(r *Reader, t *v1.Target) *Release
	// RecordUpdate returns a merge patch that stands, in a dry run, for the update
	// with which the tool begins to uninstall.
	RecordUpdate() string
	// Hooks reads some events' hooks from a record. It returns none if the release is uninstalled.
	Hooks(catalog *snapshot.Catalog, record *snapshot.Object, events ...Event) ([]Hook, error)
	// Mark returns the patch that writes an uninstall's progress to a record, or nil if the tool records none.
	Mark(record *snapshot.Object, progress Progress) (snapshot.Patch, error)
	// Disown returns the patch that takes a kept member out of its release, or nil if none is needed.
	Disown(member *snapshot.Object) snapshot.Patch
	// LatestRecords returns the latest record of each release among some objects, by the release's name.
	LatestRecords(objects []*snapshot.Object) map[string]*snapshot.Object
	// Abandoned returns a function that says which release has gone and left an object, or returns "".
	Abandoned(s *snapshot.Snapshot) func(o *snapshot.Object) string
}

// Event is when a hook runs.
type Event string

// The events of an uninstall.
const (
	PreDelete  Event = "pre-delete"
	PostDelete Event = "post-delete"
)

// Uninstall is what must happen to a release besides deleting its objects.
type Uninstall struct {
	// Record is the latest revision's.
	Record *snapshot.Object
	// Pre and Post are the delete hooks, in the order that they run.
	Pre, Post []Hook
	// Outdated are the earlier records that still say that they are deployed.
	Outdated []*snapshot.Object
}

// HasHooks reports whether there is an uninstall, and it runs any.
func (u *Uninstall) HasHooks() bool { return u != nil && len(u.Pre)+len(u.Post) > 0 }

// Progress is how far an uninstall has come.
type Progress struct {
	// Ran is the event whose hooks have just run, if any.
	Ran Event
	// Finished says that the release is gone, and its record stays.
	Finished bool
	// Resumable says that a stopped manager may get the release back.
	Resumable bool
}

// HookRunKey marks a hook's object with the run that made it, so that a job
// which restarts finds its own hook instead of running it again.
const HookRunKey = "teardown.dev/hook-run"

// Hook is an object that an uninstall creates.
type Hook struct {
	Reference *v1.Reference
	// Why is "pre-delete hook of Helm release shop/web, weight 5".
	Why string
	// Runs says that it is work to wait for, and not just an object to create.
	Runs bool
	// Ephemeral says that Kubernetes removes it once it has finished.
	Ephemeral bool
	// These are its delete policies.
	DeleteBefore, DeleteOnSuccess, DeleteOnFailure bool
	// Body returns the object to create, marked with a run. It may hold secrets, and is never stored.
	Body func(run string) (snapshot.Patch, error)
}

// RanHook is how a retry is told that a hook has succeeded.
func RanHook(hook *v1.Resource) *storev1.Entry {
	reference := snapshot.ReferenceTo(hook)
	reference.Uid = ""
	return &storev1.Entry{
		Object: reference,
		Origin: storev1.Entry_REMEMBERED,
		Why:    hook.GetWhy(),
		Hints:  map[string]string{HookRunKey: "succeeded"},
	}
}

// IsRanHook reports whether RanHook made an entry.
func IsRanHook(entry *storev1.Entry) bool { return entry.GetHints()[HookRunKey] != "" }
