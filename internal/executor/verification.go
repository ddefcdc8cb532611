package executor

import (
	"slices"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// The final verification reads the job's namespaces again, after the last deletion. It finds stragglers,
// objects that are back or never went, and kept objects that are gone. No job succeeds without it.
// A step that must be last, such as a release's record, waits for it too.

const (
	// quietTime is how long no straggler must appear, once a controller is known to be making them.
	quietTime = 750 * time.Millisecond
	// Within this time of a fresh scan, the verification lists only the job's own kinds, from the API server's cache.
	// That scan has shown the cache to be current, and a second scan so soon would wait 100 ms for it.
	maxShortcutAge = 500 * time.Millisecond
)

// verification is what decides when the final verification is due.
type verification struct {
	// changes counts what has happened that needs verifying, and verified is that count when the last one began.
	changes, verified int
	// began is when the last one that succeeded began, and notBefore when the next may.
	began, notBefore time.Time
	// deletions counts the objects seen to go, and returned those that were replaced or found again.
	deletions, returned int

	stragglers       []*object
	activeStragglers int
	// lastStraggler is when one was last found, or a workload that may be making some last went.
	lastStraggler time.Time
	// held wait for the active stragglers to end.
	held []phaseToken
}

func (s *State) noteDeletion(it *item) {
	v := &s.verification
	v.deletions++
	// Skip the verification after a last step, such as the caller's own RoleBinding: once that is gone, we may
	// no longer read. But one that was only found missing may have been looked for in another cluster.
	if (!it.Last || it.wasFoundMissing()) && !it.LeftToNamespace {
		v.changes++
	}
	isWorkload := it.ref.Kind != snapshot.Pod && slices.Contains(snapshot.Workloads, it.ref.Kind)
	if s.graph.GetUnsettled() && isWorkload {
		v.lastStraggler = s.now
	}
}

// quietAt is when a verification can first show that stragglers have stopped coming.
func (v *verification) quietAt() time.Time {
	if v.lastStraggler.IsZero() {
		return time.Time{}
	}
	return v.lastStraggler.Add(quietTime)
}

func (s *State) needsVerification() bool {
	v := &s.verification
	return v.verified < v.changes || v.began.Before(v.quietAt())
}

func (s *State) isVerifying() bool {
	q := s.reads.checks
	return q.current != nil && q.current.verifies || q.next != nil && q.next.verifies
}

// isVerifiedFor reports whether a step that must be last may go on. One verification after its turn began is
// enough, since all that precedes the step was gone by then.
func (s *State) isVerifiedFor(it *item) bool {
	v := &s.verification
	isOutdated := v.began.Before(it.turn) && (v.verified < v.changes || s.isVerifying())
	return v.activeStragglers == 0 && !isOutdated && !v.began.Before(v.quietAt())
}

// lateFailureBefore returns a failed item that precedes one whose turn has come.
// Such an item is a straggler, or an object that came back.
func (s *State) lateFailureBefore(it *item) *item {
	for _, straggler := range s.verification.stragglers {
		if straggler.hasFailed() {
			return straggler.item
		}
	}
	if s.verification.returned == 0 {
		return nil
	}
	return s.failuresBefore()[it]
}

func (s *State) awaitVerification(it *item) {
	if s.verification.activeStragglers > 0 {
		s.verification.held = append(s.verification.held, it.phaseToken())
		return
	}
	s.upcomingVerification().then(ifCurrent(it.self, func(_ step, a Answer) {
		if pause := s.untilNextVerification(a.Err); pause > 0 {
			s.proceedAfter(pause, it)
			return
		}
		s.proceed(it)
	}))
}

func (s *State) releaseHeldByStragglers() {
	v := &s.verification
	if v.activeStragglers == 0 {
		held := v.held
		v.held = nil
		s.proceedAll(held)
	}
}

func (s *State) verifyBeforeEnd() {
	s.upcomingVerification().then(func(a Answer) {
		if pause := s.untilNextVerification(a.Err); pause > 0 {
			s.verification.notBefore = s.now.Add(pause)
			// Any event has the job conclude again.
			s.after(pause, func() {})
		}
	})
}

func (s *State) untilNextVerification(err error) time.Duration {
	v := &s.verification
	switch {
	case err != nil:
		return retryPause
	case v.began.Before(v.quietAt()):
		return v.quietAt().Sub(s.now)
	}
	return 0
}

func (s *State) upcomingVerification() *Read {
	read := s.reads.checks.upcoming()
	read.verifies = true
	return read
}

// fillVerification says what a verification reads, just as it starts.
func (s *State) fillVerification(read *Read) {
	scopes := where(s.scopes.all, func(scope *scope) bool {
		hadDeletions := scope.hadHooks || slices.ContainsFunc(scope.objects, (*object).toDelete)
		return hadDeletions && !s.isNamespaceGone(scope.Namespace)
	})
	survivors := where(s.objects, (*object).mustStillExist)
	hasMoreToCheck := len(survivors) > 0 || len(s.verification.stragglers) > 0
	if hasMoreToCheck || read.Scans() || slices.ContainsFunc(scopes, s.needsFullScan) {
		for _, scope := range scopes {
			read.namespaces[scope.Namespace] = true
		}
	} else {
		listAgain(read, scopes)
	}
	for _, o := range survivors {
		read.refs = append(read.refs, o.ref)
	}
	// What could not be listed can still be found recreated.
	for _, o := range s.objects {
		if o.toDelete() && !o.scope.wasListed && !o.Dependent && !s.isNamespaceGone(o.ref.Namespace) {
			read.refs = append(read.refs, o.ref)
		}
	}
	changes := s.verification.changes
	// The handlers that wait for the verification must find it recorded.
	read.handlers = slices.Insert(read.handlers, 0, func(a Answer) {
		if a.Err == nil {
			s.verification.began = read.began
			s.verification.verified = changes
			s.checkSurvivors(survivors, a.Snapshot)
			s.confirmGone(read, a.Snapshot)
		}
	})
}

func (s *State) needsFullScan(scope *scope) bool {
	scan := s.lastScan(scope.Namespace)
	return scope.hadHooks || !scan.isFresh(s.now, s.now) || s.now.Sub(scan.began) > maxShortcutAge
}

// listAgain lists only some scopes. The cache may answer, as long as it is no older than the job's last list.
func listAgain(read *Read, scopes []*scope) {
	versions := map[snapshot.Scope]string{}
	for _, scope := range scopes {
		read.scopes[scope.Scope] = true
		versions[scope.Scope] = scope.version
	}
	if !read.needsStorage {
		read.Options.MinVersions = func(scope snapshot.Scope) string { return versions[scope] }
	}
}

// mustStillExist leaves out what a live owner makes, such as the Pods of a kept workload.
// Those come and go as they always do.
func (o *object) mustStillExist() bool {
	hasLiveOwner := len(o.Owners) == 0 && len(o.OwnerUids) > 0
	isTransient := hasLiveOwner && (o.KeptWithAncestor || slices.Contains(snapshot.Workloads, o.ref.Kind))
	return o.action() == v1.Resource_KEEP && o.Phase == kept && !isTransient
}

func (s *State) checkSurvivors(survivors []*object, snap *snapshot.Snapshot) {
	for _, o := range survivors {
		live, err := snap.Get(o.ref)
		if err == nil && (live == nil || live.UID != o.uid() || live.Terminating()) {
			s.report(o.item, failed, "it was to be kept, but something has deleted it")
		}
	}
}

// confirmGone reads from storage the deleted objects that the cache still shows. Mostly the cache is just behind.
func (s *State) confirmGone(read *Read, snap *snapshot.Snapshot) {
	if read.Options.MinVersions == nil {
		return
	}
	var refs []snapshot.Ref
	for _, live := range snap.All() {
		if o := s.byUID[live.UID]; o.toDelete() && o.Phase == deleted {
			refs = append(refs, o.ref)
		}
	}
	if len(refs) == 0 {
		return
	}
	slices.SortFunc(refs, snapshot.Ref.Compare)
	confirmation := s.reads.checks.upcoming()
	confirmation.refs = append(confirmation.refs, refs...)
	confirmation.needsStorage = true
	s.pendingTasks++
	confirmation.then(func(a Answer) {
		s.pendingTasks--
		if a.Err != nil {
			s.verification.changes++
		}
	})
}
