package executor

import (
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// A stopped manager goes only if it keeps one version from the moment that its controller was idle, through
// a fresh count of its members, to its DELETE. A controller stores that it has begun before it applies
// anything, so nothing is applied unnoticed. Until then the manager stays, for a retry to work from.

var errChangedSinceCount = errors.New("it has changed since its members were counted")

// managerState is what the job knows of a manager that it stops.
type managerState struct {
	// stop is the last preparation that stops it.
	stop *preparation
	// countedVersion is its version when its members were last seen to be gone, or "".
	countedVersion string
	// stoppedAgain says that it has changed since its stop.
	stoppedAgain bool
}

func (o *object) needsMemberCount() bool {
	return o.manager != nil && !o.Accepted && o.manager.countedVersion == ""
}

// releaseQuestion reads a manager and its release again. Both are nil if the manager is gone.
type releaseQuestion struct {
	ref     snapshot.Ref
	uid     string
	request *storev1.Request

	live    *snapshot.Object
	release *manager.Release
}

func (s *State) newReleaseQuestion(m *object) *releaseQuestion {
	// The plan has settled who runs the hooks. Only the members are in question.
	options := proto.CloneOf(s.spec)
	options.NoHooks = true
	return &releaseQuestion{ref: m.ref, uid: m.uid(), request: &storev1.Request{Spec: options}}
}

func (q *releaseQuestion) query(snap *snapshot.Snapshot, now time.Time) {
	var err error
	q.live, err = readBody(snap, q.ref, q.uid)
	switch {
	case err != nil:
		q.release = &manager.Release{Err: err}
	case q.live == nil:
		q.release = nil
	default:
		reader := &manager.Reader{Snapshot: snap, Request: q.request, Findings: &finding.List{}, Now: now}
		q.release = tools.Read(reader, q.live)
	}
}

// countMembers is a stopped manager's check before its DELETE. It shares the read of a final verification.
func (s *State) countMembers(m *object) {
	q := s.newReleaseQuestion(m)
	read := s.upcomingVerification()
	read.needsStorage = true
	read.query(q.query)
	read.then(ifCurrent(m, func(m *object, a Answer) { s.onMembersCounted(m, q, a.Err) }))
}

func (s *State) onMembersCounted(m *object, q *releaseQuestion, err error) {
	difference := s.differenceFromPlan(q.release)
	switch {
	case err != nil:
		s.proceedAfter(retryPause, m.item)
	case q.release == nil:
		s.markGone(m, storev1.Step_BY_NOT_FOUND)
	case q.release.Err != nil:
		s.finish(m.item, unverified, difference)
	case q.live.Version != m.manager.stop.IdleVersion:
		s.stopAgain(m)
	case difference != "":
		s.finish(m.item, skipped, difference)
	default:
		m.manager.countedVersion = q.live.Version
		s.proceed(m.item)
	}
}

// stopAgain deals with a manager that has changed since its controller was idle.
func (s *State) stopAgain(m *object) {
	st := s.newStopper(m, m.item)
	if m.manager.stoppedAgain && s.now.After(st.deadline) {
		s.failUnstopped(m, st.timeoutError())
		return
	}
	m.manager.stoppedAgain = true
	st.onEnd = func(live *snapshot.Object, err error) {
		if live != nil {
			s.observe(live)
		}
		stuck, isStuck := errors.AsType[stopError](err)
		switch {
		case !st.requester.isCurrent():
		case isStuck:
			s.failUnstopped(m, stuck)
		case err != nil && !kube.Retryable(err), errors.Is(err, errChangedSincePlanning):
			s.failBeforeTurn(m, "it could not be stopped again: "+err.Error(), err)
		case err != nil:
			s.proceedAfter(retryPause, m.item)
		case live == nil:
			s.markGone(m, storev1.Step_BY_NOT_FOUND)
		default:
			s.setIdleVersion(m, live.Version)
			s.proceed(m.item)
		}
	}
	s.pollStop(st)
}

func (s *State) setIdleVersion(m *object, version string) {
	m.manager.stop.IdleVersion = version
	s.save(m.manager.stop.item)
}

// differenceFromPlan says why the plan no longer covers a stopped manager's release, or returns "".
func (s *State) differenceFromPlan(release *manager.Release) string {
	switch {
	case release == nil:
		return ""
	case release.Err != nil:
		return "what it manages could not be read again: " + release.Err.Error()
	case release.Control != manager.Stopped:
		return "its members have become its own controller's to delete since planning: resume it, and retry the job"
	}
	for _, member := range release.Members {
		isUnknown := member.Object == nil && snapshot.Failed(member.Err) && s.rules.For(member.Ref, nil).Keep == nil
		if member.KeptBecause == "" && s.isUnplanned(member.Ref) && (isUnknown || s.wouldDelete(member.Object)) {
			return "it has gained a member since planning, " + member.String() + ": retry the job"
		}
	}
	for _, record := range release.Records {
		if !release.KeepRecords && s.isUnplanned(record.Ref()) && s.wouldDelete(record) {
			return "it has gained a revision since planning, " + record.String() + ": retry the job"
		}
	}
	return ""
}

// isUnplanned reports whether the job covers neither this name nor its Namespace.
// A planned object that has come back is not unplanned: it fails by itself.
func (s *State) isUnplanned(ref snapshot.Ref) bool {
	return s.byRef[ref] == nil && s.namespaceOf(ref) == nil
}

// wouldDelete reports whether a new plan would delete an object that this one lacks.
func (s *State) wouldDelete(live *snapshot.Object) bool {
	return live != nil && s.byUID[live.UID] == nil && !keep.Check(s.rules.Ruling, live, nil).Keeps()
}

// pruningEdit removes the finalizers whose work the job has done. With a version, the object must still have it.
func pruningEdit(o *object, version string) *Edit {
	pruning := o.PruningFinalizers
	return &Edit{Ref: o.ref, UID: o.uid(), Change: func(live *snapshot.Object) (snapshot.Patch, error) {
		if version != "" && live.Version != version {
			return nil, errChangedSinceCount
		}
		return tools.For(live).Finish(live, pruning), nil
	}}
}

// removePruningFinalizers is for an object that has been asked to go.
func (s *State) removePruningFinalizers(o *object) {
	s.send(pruningEdit(o, ""), ifCurrent(o, func(o *object, a Answer) {
		// Its controller may yet remove them. If not, this explains why it stays.
		if a.Err != nil && !errors.Is(a.Err, kube.ErrGone) {
			o.deletion.err = a.Err
		}
	}))
}

// removePruningFinalizersFirst is a task before a manager's DELETE.
func (s *State) removePruningFinalizersFirst(m *object, next func(error)) {
	s.send(pruningEdit(m, m.manager.countedVersion), func(a Answer) {
		if a.Live != nil && a.Err == nil {
			// The job's own change is no sign of the controller.
			m.manager.countedVersion = a.Live.Version
			s.setIdleVersion(m, a.Live.Version)
			s.observe(a.Live)
		}
		next(a.Err)
	})
}
