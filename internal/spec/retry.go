package spec

import (
	"slices"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// Dependent is an object that an earlier job did not delete, and that was not one of its targets.
type Dependent struct {
	Entry
	// UID is the one that the earlier job saw.
	UID     string
	Parents []Parent
	// Change says how somebody has taken it out of the job since, or is empty.
	Change string
	// Kept says that the earlier job kept it on purpose, and did not just fail to delete it.
	Kept bool
}

// Parent is an object through which a Dependent came into the earlier job, as it is now.
type Parent struct {
	Entry
	Stored *storev1.Parent
}

// Gone reports whether the parent is known not to exist now, whether or not a job saw it go.
func (p Parent) Gone() bool { return p.Object == nil && p.Err == nil }

// IsOwner reports whether the dependent had an owner reference to the parent.
func (p Parent) IsOwner() bool { return p.Stored.GetRelation() == storev1.Parent_OWNER }

// UID is the one that the earlier job saw.
func (p Parent) UID() string { return p.Stored.GetObject().GetUid() }

// dependent reads what has become of an earlier job's dependent, and of its parents.
func (g *gatherer) dependent(stored *storev1.Entry) *Dependent {
	d := &Dependent{Entry: Find(g.Snapshot, stored.GetObject()), UID: stored.GetObject().GetUid()}
	d.Why = stored.GetWhy()
	d.Kept = stored.GetOrigin() == storev1.Entry_REMEMBERED
	d.OwnershipMarks = stored.GetDependent().GetBadges()
	d.Await = stored.GetDependent().GetAwaited()
	for _, parent := range stored.GetDependent().GetParents() {
		d.Parents = append(d.Parents, g.parent(parent))
	}
	if apierrors.IsForbidden(d.Err) && g.isNamespaceGone(d.Namespace) {
		// The object went with its Namespace, and so may the RoleBinding that let the caller read it.
		d.Err = nil
	}
	if d.Object == nil {
		return d
	}
	var readErr error
	d.Change, readErr = d.changeSince(stored.GetDependent())
	if readErr != nil {
		d.Object = nil
		d.Err = readErr
	}
	return d
}

// isNamespaceGone reports whether a Namespace is known to be gone, or replaced since the earlier job.
func (g *gatherer) isNamespaceGone(name string) bool {
	ref := snapshot.Ref{Kind: snapshot.Namespace, Name: name}
	live, err := g.Get(ref)
	if name == "" || err != nil {
		return false
	}
	earlierUID := g.namespaceUIDs[name]
	return live == nil || (earlierUID != "" && earlierUID != live.UID)
}

func (g *gatherer) parent(stored *storev1.Parent) Parent {
	p := Parent{Stored: stored}
	if stored.GetSeenGone() {
		p.Ref = snapshot.RefOf(stored.GetObject())
		if !p.IsOwner() {
			// Check only whether a new object has its name. Ignore errors: the job may have deleted its CRD.
			namesake, _ := g.Get(p.Ref)
			p.Replaced = namesake != nil
		}
		return p
	}
	p.Entry = Find(g.Snapshot, stored.GetObject())
	if stored.GetOrphans() && p.Object != nil && !p.Object.Terminating() {
		// The parent is not terminating, so the orphaning DELETE never reached the API server.
		p.Stored = proto.CloneOf(stored)
		p.Stored.Orphans = false
	}
	return p
}

// changeSince says how somebody has taken the dependent out of the job. It returns "" if nobody has,
// and an error if that is unknown.
func (d *Dependent) changeSince(stored *storev1.Dependent) (string, error) {
	if !d.Object.HasTags(d.OwnershipMarks) {
		return LeftRelease, nil
	}
	for _, owner := range d.Object.Owners {
		if !slices.Contains(stored.GetOwnerUids(), owner.UID) {
			return AdoptedBy(owner), nil
		}
	}
	// An owner reference names a UID, but a host or manager takes over whatever names it.
	for _, p := range d.Parents {
		if p.Replaced && !p.IsOwner() {
			return "it now belongs to another " + p.String(), nil
		}
	}
	if len(d.Object.Owners) > 0 || !slices.ContainsFunc(d.Parents, Parent.IsOwner) {
		return "", nil
	}
	return d.checkDetached()
}

// checkDetached says whether somebody has detached an object that has lost all its owner references. Nobody has if
// the job orphaned it and all its other owners are gone, since the garbage collector drops the references to those.
func (d *Dependent) checkDetached() (string, error) {
	var orphaned bool
	var readErr error
	for _, p := range d.Parents {
		if !p.IsOwner() {
			continue
		}
		switch {
		case p.Stored.GetOrphans():
			orphaned = true
		case p.Object != nil:
			return Detached, nil
		case p.Err != nil:
			readErr = p.Err
		}
	}
	if !orphaned {
		return Detached, nil
	}
	return "", readErr
}

// The reasons why an object that was planned is no longer the job's to delete.
const (
	LeftRelease = "it no longer belongs to its release"
	Detached    = "somebody has detached it from its owner"
)

// AdoptedBy is the reason for an object that has gained an owner outside the job.
func AdoptedBy(owner snapshot.Owner) string {
	return "it now belongs to " + owner.Kind.Kind + " " + owner.Name
}
