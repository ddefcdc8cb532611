package manager

import (
	"slices"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Reach is how a manager came into a job.
type Reach int

// The ways into a job.
const (
	// Indirectly is through a selector, an owner or another release.
	Indirectly Reach = iota
	// ByName is as an argument, or in a manifest.
	ByName
	// WithNamespace is only by lying in a Namespace that is deleted.
	WithNamespace
)

// Reader is what a tool reads a release with.
type Reader struct {
	*snapshot.Snapshot
	Request  *storev1.Request
	Findings *finding.List
	Reach    Reach
	Now      time.Time
	// Err is the first read that failed.
	Err error
}

// Spec returns the job's options.
func (r *Reader) Spec() *v1.Spec { return r.Request.GetSpec() }

// Fail records the first failed read, which means that the release cannot be known. It ignores other errors.
func (r *Reader) Fail(err error) {
	if r.Err == nil && snapshot.Failed(err) {
		r.Err = err
	}
}

// WithoutFindings returns a reader whose findings are dropped.
func (r *Reader) WithoutFindings() *Reader {
	return &Reader{Snapshot: r.Snapshot, Request: r.Request, Findings: &finding.List{}, Reach: r.Reach, Now: r.Now}
}

// DecodeManager reads a manager's body, and reports whether it could.
func (r *Reader) DecodeManager(release *Release, into any) bool {
	found, err := r.Decode(release.Manager.Ref(), into)
	r.Fail(err)
	return found
}

// Find returns the member that a reference names, which may not exist.
func (r *Reader) Find(reference *v1.Reference) Member {
	return Member{Entry: spec.Find(r.Snapshot, reference)}
}

// MemberFor returns the member that a listed object is.
func (r *Reader) MemberFor(o *snapshot.Object) Member {
	return Member{Entry: spec.EntryFor(r.Snapshot, o)}
}

// Missing notes that a target names no release.
func (r *Reader) Missing(name string) {
	if r.Spec().GetIgnoreNotFound() {
		r.Findings.Warn(v1.Warning_UNMATCHED, "there is no "+name)
		return
	}
	r.Findings.Refuse(v1.Refusal_INVALID_TARGET, "there is no "+name,
		"check the name and the namespace, or --ignore-not-found")
}

// AddMember is the one ownership check. It adds an object that a release lists, if the live object has
// the labels and annotations that the tool gives its own. The job checks them again before the DELETE.
func (r *Reader) AddMember(release *Release, m Member, marks map[string]string) {
	m.Why = "in " + release.Name
	m.OwnershipMarks = marks
	isManager := m.Object != nil && release.Manager != nil && m.Object.UID == release.Manager.UID
	if isManager {
		// A manager that lists itself is deleted as the manager, not as a member.
		return
	}
	if m.Object != nil && !m.Object.HasTags(marks) {
		r.Reject(release, m.Object)
		return
	}
	release.Members = append(release.Members, m)
}

// Reject reports an object that seems to be a release's, but is not.
func (r *Reader) Reject(release *Release, o *snapshot.Object) {
	r.Exclude(release, o, "not marked as belonging to "+release.Name)
}

// Exclude reports an object that the tool itself would not take for a member, and says why.
func (r *Reader) Exclude(release *Release, o *snapshot.Object, reason string) {
	r.Findings.Warn(v1.Warning_NOT_A_MEMBER, reason+", and so left alone", o)
	release.Leftovers = append(release.Leftovers, Leftover{Object: o, Reason: reason, Foreign: true})
}

// Inherits reports whether an object has a release's marks only because it descends from
// something that does. It is deleted with that object, so it needs no warning.
func (r *Reader) Inherits(o *snapshot.Object, marks map[string]string) bool {
	_, derived := snapshot.ServiceOf(o)
	return derived || slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool {
		live := r.ByUID(owner.UID)
		return live != nil && live.HasTags(marks)
	})
}
