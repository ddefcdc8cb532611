package executor

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

// isOlder reports whether a resource version is known to precede another.
func isOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

func (s *State) onWatchEvent(change kube.Change) {
	if change.Gone {
		s.markGone(s.byUID[change.Object.UID], storev1.Step_BY_WATCH)
		return
	}
	s.observe(change.Object)
}

// observe takes in a live object, from a watch, a list or a GET.
func (s *State) observe(live *snapshot.Object) {
	o := s.byUID[live.UID]
	switch {
	case o == nil:
		s.observeUnplanned(live)
	case o.action() == v1.Resource_HOOK:
		// The hook has replaced what an earlier run of it left, which may be in the job too.
		if earlier := s.byRef[live.Ref()]; earlier != nil && earlier.uid() != live.UID {
			s.markGone(earlier, storev1.Step_BY_NAMESAKE)
		}
	case isOlder(live.Version, o.Version):
	case o.action() == v1.Resource_KEEP:
		s.noteNewOwners(o, live)
		s.detachIfAdoptedAgain(o, live)
	case !o.remains():
	case live.Terminating():
		// Its version stays behind, so that after a restart no DELETE rewrites its policy unread.
		o.terminating = true
	case live.Version != o.Version && !o.isGoing():
		s.noteNewOwners(o, live)
		s.recheck(o, live)
	}
}

// noteNewOwners records the owners in the job that an object has gained since planning.
func (s *State) noteNewOwners(o *object, live *snapshot.Object) {
	// A straggler waits for its owners, so a new one could make it wait for ever.
	if o.Straggler && o.isOpen() {
		return
	}
	for _, owner := range s.ownersToDelete(live) {
		if slices.Contains(o.Owners, owner.index()) {
			continue
		}
		o.Owners = append(o.Owners, owner.index())
		owner.dependents = append(owner.dependents, o)
		s.save(o.item)
		if o.isKeptDependent() || o.Resource.GetOrphan() {
			s.orphanAbove(o)
		}
		if o.isKeptDependent() {
			s.detachKept(o)
		}
	}
}

// ownersToDelete returns those of a live object's owners that the job deletes.
func (s *State) ownersToDelete(live *snapshot.Object) []*object {
	var owners []*object
	for _, reference := range live.Owners {
		owner := s.byUID[reference.UID]
		if owner.toDelete() && snapshot.CanOwn(owner.ref.Namespace, live.Namespace) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// takeIn updates the job from a read.
func (s *State) takeIn(snap *snapshot.Snapshot, read *Read) {
	s.catalog = snap.Catalog
	s.observeAll(snap, read)
	s.noteLists(snap, read.began)
	s.noteUnreadable(snap)
	policy := s.keepPolicy(snap)
	for _, scope := range s.scopes.all {
		version, listed := snap.Listed(scope.Scope)
		t, err := snap.Type(scope.Kind)
		kindIsGone := t == nil && err == nil
		if !listed && !kindIsGone {
			continue
		}
		for _, o := range scope.objects {
			s.compareWithList(o, snap.Peek(o.ref), version, policy)
		}
		s.startWatch(scope)
	}
	for _, ref := range slices.Concat(read.refs, read.ifUnlisted) {
		live, err := snap.Get(ref)
		o := s.byRef[ref]
		// A read says nothing about a straggler that was found after it began.
		if live == nil && err == nil && o != nil && !o.turn.After(read.began) {
			s.markGone(o, storev1.Step_BY_NOT_FOUND)
		}
	}
}

func (s *State) observeAll(snap *snapshot.Snapshot, read *Read) {
	objects := slices.DeleteFunc(snap.All(), s.isNoNews)
	slices.SortFunc(objects, snapshot.Compare)
	// A straggler's own dependents are recognised only once it has been.
	for known := -1; known != len(s.items); {
		known = len(s.items)
		for _, live := range objects {
			s.failIfNotGone(live, read)
			s.observe(live)
		}
		objects = slices.DeleteFunc(objects, func(live *snapshot.Object) bool {
			return len(live.Owners) == 0 || s.byUID[live.UID] != nil
		})
	}
}

// isNoNews reports whether observe would ignore an object, so that a large scan need not sort it.
func (s *State) isNoNews(live *snapshot.Object) bool {
	o := s.byUID[live.UID]
	if o == nil {
		return len(live.Owners) == 0 && s.byRef[live.Ref()] == nil
	}
	return o.remains() && live.Version == o.Version && !live.Terminating()
}

// failIfNotGone fails an object that the job took to be gone, and that a later read from storage has found.
func (s *State) failIfNotGone(live *snapshot.Object, read *Read) {
	o := s.byUID[live.UID]
	if !o.toDelete() || o.Phase != deleted || read.Options.MinVersions != nil {
		return
	}
	if !read.began.Before(o.Resource.GetEndTime().AsTime()) {
		s.verification.returned++
		s.finish(o.item, failed, "the API server said that it was gone, but it is still there: retry the job")
	}
}

// compareWithList holds an object against what the list of its scope has under its name.
func (s *State) compareWithList(o *object, live *snapshot.Object, listVersion string, policy *keep.Policy) {
	switch {
	// A list that is older than the object says nothing about it.
	case live == nil && !isOlder(listVersion, o.Version):
		s.markGone(o, storev1.Step_BY_LIST)
	case live == nil || live.UID != o.uid():
	case len(live.Owners) > len(o.Owners) && !o.isGoing():
		// An owner outside the job may have come to be kept.
		if reason := policy.Of(live); reason.Inherited {
			s.keep(o, reason)
		}
	}
}

// noteUnreadable adds the kinds that have broken since planning to those that the job could not inspect.
func (s *State) noteUnreadable(snap *snapshot.Snapshot) {
	for _, namespace := range slices.Sorted(slices.Values(snap.Scans())) {
		for _, kind := range snap.Unreadable(namespace) {
			if !slices.ContainsFunc(s.job.GetUninspected(), kind.IsNamedBy) {
				s.job.Uninspected = append(s.job.Uninspected, kind.String())
			}
		}
	}
}
