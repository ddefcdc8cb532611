package executor

import (
	"slices"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// missingCheck returns what starts the first check that an active item lacks, or nil if it has them all.
// Each check ends by calling proceed again, or by giving the item an outcome.
// Checks expire, so an object is tested again just before its DELETE is sent.
func (s *State) missingCheck(it *item) (start func()) {
	o, isObject := it.self.(*object)
	if isObject && o.needsMemberCount() {
		return func() { s.countMembers(o) }
	}

	if it.Last && (!isObject || !o.deletion.sent) {
		if !s.isVerifiedFor(it) {
			return func() { s.awaitVerification(it) }
		}
		if cause := s.lateFailureBefore(it); cause != nil {
			return func() { s.holdBack(it, cause) }
		}
	}

	guards := s.guardsOf(it)
	for _, guard := range guards {
		if guard.hasFailed() {
			return func() { s.holdBack(it, guard.item) }
		}
	}
	stale := where(guards, func(guard *object) bool { return guard.needsDryRun(it.turn, s.now) })
	if len(stale) > 0 {
		return func() { s.awaitDryRuns(it, stale) }
	}

	if !isObject || o.Accepted {
		return nil
	}
	containers := containersBelow(o)
	isDeleted := o.action() == v1.Resource_DELETE
	endangersContents := o.isLiveContainer() || (isDeleted && len(containers) > 0)
	if s.hasCascadingOwner(o) && !endangersContents {
		// The garbage collector will not wait, so a scan is usually too late to save anything.
		// It is still worth one if the last has expired, as it does while an owner lingers.
		hasExpired := !o.turn.Before(s.lastScan(o.ref.Namespace).expires)
		if hasExpired && isDeleted {
			return func() { s.awaitScan(o, nil) }
		}
		return nil
	}
	hasContents := len(containers) == 0 || o.contents.isFresh(o.turn, s.now)
	if !hasContents || !s.isScanned(o.ref.Namespace, o.turn) {
		return func() { s.awaitScan(o, containers) }
	}
	return nil
}

// hasCascadingOwner reports whether the cascade of one of an object's owners is on its way.
func (s *State) hasCascadingOwner(o *object) bool {
	return slices.ContainsFunc(s.objectsAt(o.Owners), func(owner *object) bool {
		return owner.isGoing() && !owner.Resource.GetOrphan()
	})
}

func (o *object) isLiveContainer() bool { return o.isContainer() && o.remains() && !o.terminating }

// containersBelow returns the Namespaces and CRDs that an object's DELETE would take, itself included.
func containersBelow(o *object) []*object {
	containers := where(o.descendants(), (*object).isLiveContainer)
	if o.isLiveContainer() {
		containers = append(containers, o)
	}
	return containers
}

// awaitScan has an object's namespace scanned, and some containers checked.
// A DELETE's precondition guards only its own object. What it cascades to is guarded by
// watches and, since a watch can lag and knows only the planned kinds, by this scan.
func (s *State) awaitScan(o *object, containers []*object) {
	namespace := o.ref.Namespace
	read := s.reads.checks.current
	if read == nil || !read.scans(namespace) || len(containers) > 0 {
		read = s.reads.checks.upcoming()
		if !s.isScanned(namespace, o.turn) {
			s.addScan(read, namespace)
		}
	}
	var checks []*containerCheck
	for _, container := range containers {
		checks = append(checks, s.checkContainer(read, container))
	}
	read.then(ifCurrent(o, func(o *object, a Answer) { s.onScanned(o, read, checks, a.Err) }))
}

func (s *State) addScan(read *Read, name string) {
	namespace := s.namespaceOf(snapshot.Ref{Namespace: name})
	// Where the Namespace cannot be watched, this is how a marker on it is seen.
	if namespace != nil && !namespace.scope.isWatched() && !read.namespaces[name] {
		read.refs = append(read.refs, namespace.ref)
	}
	read.namespaces[name] = true
}

// onScanned takes an object on. While the cluster cannot be read, it keeps trying for as long as the object's timeout.
func (s *State) onScanned(o *object, read *Read, checks []*containerCheck, err error) {
	unreadable := slices.IndexFunc(checks, func(c *containerCheck) bool { return len(c.unreadable) > 0 })
	switch {
	case err != nil && s.now.Sub(o.turn) > o.Timeout.AsDuration():
		s.finish(o.item, unverified, "what it would take with it could not be read: "+err.Error())
	case err != nil:
		s.proceedAfter(retryPause, o.item)
	case unreadable >= 0:
		s.awaitReadable(o, checks[unreadable])
	case len(checks) > 0:
		s.setBlockers(o.item, nil)
		o.contents = newCheck(read.began, s.now, 0, 0)
		s.proceed(o.item)
	default:
		s.proceed(o.item)
	}
}
