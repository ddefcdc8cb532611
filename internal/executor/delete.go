package executor

import (
	"slices"
	"strings"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// clockSlack is how far a stored deadline may be from the true one.
	clockSlack = 500 * time.Millisecond
	// A busy object can change between every read and DELETE, so this many tries after a conflict come at once.
	immediateRetries = 8
)

// deletion is what the job knows of its attempts to delete an object. That one was accepted is in the stored step.
type deletion struct {
	// prepared says that what must come just before the DELETE has been done.
	prepared bool
	// sent says that a DELETE may have reached the cluster, and inFlight that one has had no answer yet.
	sent, inFlight bool
	// forced says that its finalizers have been forced since the job last started.
	forced bool
	// err is why the last request failed, and failures counts those in a row.
	err      error
	failures int
	// denial is the answer that made the job leave it to Kubernetes.
	denial error
	// deletionsAtFailure is how many objects the job had seen go when this one was refused.
	deletionsAtFailure int
}

// delete takes on a QUEUED object whose intent is stored, and whose checks are fresh.
func (s *State) delete(o *object) {
	if !o.deletion.prepared {
		o.deletion.prepared = true
		tasks := s.tasksBeforeDelete(o)
		if len(tasks) > 0 {
			s.enter(o.item, preparing)
			s.runTasks(o, tasks)
			return
		}
	}
	switch {
	// A second DELETE would rewrite the propagation policy of the first.
	case o.Accepted, o.action() == v1.Resource_AWAIT, o.terminating && o.grace() == nil:
		if o.terminating && !o.deletion.sent && !o.Accepted {
			o.FoundTerminating = true
		}
		s.await(o)
	// It can shorten a Pod's grace period, though, if the Pod has no such policy.
	case o.terminating:
		s.enter(o.item, sending)
		s.send(&Get{Ref: o.ref}, ifCurrent(o, s.onReadBeforeShortening))
	default:
		s.enter(o.item, sending)
		s.sendDelete(o, o.checkedVersion())
	}
}

// checkedVersion is the version of an object that the job has decided to delete.
func (o *object) checkedVersion() string {
	if o.manager != nil {
		// Any later change may be its controller's, beginning again.
		return o.manager.countedVersion
	}
	return o.Version
}

// sendDelete names the UID and a version, so that the DELETE cannot hit a namesake,
// or an object that has just been marked.
func (s *State) sendDelete(o *object, version string) {
	request := &Delete{
		Ref:     o.ref.DeletedAs(o.ViaProject),
		UID:     o.uid(),
		Version: version,
		Orphan:  o.Resource.GetOrphan(),
		Grace:   o.grace(),
		Timeout: max(o.deadline().Sub(s.now), minRequestTime),
	}
	o.deletion.inFlight = true
	s.diagnoseIfStuck(o.item)
	t := o.phaseToken()
	s.send(request, func(a Answer) { s.onDeleteAnswered(o, t, request, a) })
}

// onDeleteAnswered takes in what an answer proves, even if the object has moved on meanwhile.
func (s *State) onDeleteAnswered(o *object, t phaseToken, request *Delete, a Answer) {
	sentAt, isFirst := a.Outcome.Sent, !o.deletion.sent
	o.deletion.inFlight = false
	o.deletion.sent = o.deletion.sent || !sentAt.IsZero()
	if isFirst && t.isCurrent() && sentAt.Sub(o.Resource.GetStartTime().AsTime()) > clockSlack {
		// Time in a queue is not the object's.
		s.startClock(o.item, sentAt)
	}
	if a.Err != nil && !request.Orphan && slices.ContainsFunc(o.descendants(), (*object).isKeptDependent) {
		// Something below it came to be kept during this attempt.
		s.orphan(o)
	}

	switch {
	case a.Outcome.Removed:
		s.markGone(o, storev1.Step_BY_RESPONSE)
	case a.Outcome.Missing:
		s.markGone(o, storev1.Step_BY_NOT_FOUND)
	case a.Err == nil:
		s.onAccepted(o, t)
	case !t.isCurrent():
		// The object has moved on, so the error no longer matters.
	case kube.Classify(a.Err) == kube.Conflict, kube.Classify(a.Err) == kube.Missing:
		// Only a read tells a changed object from a replaced one, or a true 404 from a webhook's.
		s.send(&Get{Ref: o.ref}, ifCurrent(o, func(o *object, read Answer) {
			s.onReadAfterConflict(o, request, a.Err, read)
		}))
	default:
		s.onDeleteFailed(o, a.Err)
	}
}

// onReadAfterConflict decides again about an object whose DELETE met a conflict or a 404.
func (s *State) onReadAfterConflict(o *object, sent *Delete, conflict error, read Answer) {
	live := read.Live
	switch {
	case read.Err != nil:
		s.onDeleteFailed(o, unreadError{read.Err})
	case live == nil:
		s.markGone(o, storev1.Step_BY_NOT_FOUND)
	case live.UID == o.uid() && live.Version == sent.Version:
		// The precondition was not the cause.
		s.onDeleteFailed(o, conflict)
	default:
		s.onChanged(o, live, conflict)
	}
}

// onChanged deals with an object that has changed or been replaced just before its DELETE.
func (s *State) onChanged(o *object, live *snapshot.Object, conflict error) {
	// This may end the object: see observeUnplanned for a replaced one, and recheck for a changed one.
	s.observe(live)
	if o.Phase == sending {
		// It is deleted at its new version or, if it is terminating by now, awaited.
		s.retryAfterChange(o, conflict)
	}
}

// unreadError says that an object had changed, and could not be checked again.
type unreadError struct{ error }

func (e unreadError) Unwrap() error { return e.error }

func (s *State) onReadBeforeShortening(o *object, a Answer) {
	switch {
	case a.Err != nil:
		s.onDeleteFailed(o, a.Err)
	case a.Live == nil:
		s.markGone(o, storev1.Step_BY_NOT_FOUND)
	case a.Live.UID != o.uid():
		s.onChanged(o, a.Live, nil)
	case a.Live.Has(snapshot.OrphanFinalizer), a.Live.Has(snapshot.ForegroundFinalizer):
		s.onAccepted(o, o.phaseToken())
	default:
		s.sendDelete(o, a.Live.Version)
	}
}

// onDeleteFailed deals with a request that did not go through.
func (s *State) onDeleteFailed(o *object, err error) {
	switch {
	case kube.Retryable(err), kube.Classify(err) == kube.Conflict:
		s.retryLater(o, err)
	case kube.Denies(err) && s.canLeave(o):
		s.leaveToKubernetes(o, err)
	default:
		s.giveUp(o, err)
	}
}

// giveUp ends the attempts on an object after a final error.
func (s *State) giveUp(o *object, err error) {
	o.noteFailure(err)
	o.deletion.deletionsAtFailure = s.verification.deletions
	s.decide(o)
}

func (o *object) noteFailure(err error) {
	o.deletion.err = err
	o.deletion.failures++
	if o.manager != nil {
		// Its members are counted again before any further attempt.
		o.manager.countedVersion = ""
	}
}

// retryAfterChange puts an object back at the front of its lane. One that keeps changing has to wait.
func (s *State) retryAfterChange(o *object, conflict error) {
	if o.deletion.failures >= immediateRetries {
		s.retryLater(o, conflict)
		return
	}
	s.requeue(o, conflict)
	l := s.laneOf(o.ref.Kind)
	l.stored = slices.Insert(l.stored, 0, o.phaseToken())
}

// retryLater tries again with backoff, until the object's deadline.
func (s *State) retryLater(o *object, err error) {
	delay := s.backoff(err, o.deletion.failures)
	remaining := o.deadline().Sub(s.now)
	s.requeue(o, err)
	switch {
	case remaining <= 0:
		s.decide(o)
	case delay > remaining && kube.Classify(err) == kube.Throttled:
		// The API server has asked for a longer pause than there is time for.
		s.after(remaining, laterIfCurrent(o, s.decide))
	default:
		s.proceedAfter(min(delay, remaining), o.item)
	}
}

func (s *State) requeue(o *object, err error) {
	o.noteFailure(err)
	s.enter(o.item, queued)
}

func (s *State) onAccepted(o *object, t phaseToken) {
	if !o.remains() {
		return
	}
	o.Accepted = true
	s.save(o.item)
	if !t.isCurrent() {
		s.detachDependentsOf(o)
		return
	}
	if o.isOverdue(s.now) {
		// The job was down, and nobody has had any time to finalize it yet.
		s.startClock(o.item, s.now)
	}
	s.await(o)
}

// await starts waiting for an object that is on its way out.
func (s *State) await(o *object) {
	o.Accepted = o.Accepted || o.terminating
	o.deletion.err = nil
	o.deletion.failures = 0
	s.save(o.item)
	s.watchUntilGone(o.scope)
	s.detachDependentsOf(o)
	if o.hasEarlyTurn() {
		// Its clock starts when its own turn comes.
		s.enter(o.item, paused)
		o.Resource.Deadline = nil
		s.finish(o.early.item, done, "")
		return
	}
	s.enter(o.item, awaited)
	s.diagnoseIfStuck(o.item)
	s.after(o.deadline().Sub(s.now), laterIfCurrent(o, s.decide))
	if len(o.PruningFinalizers) > 0 || o.manager != nil {
		s.removePruningFinalizers(o)
	}
}

// markGone notes that an object is no longer there, and how that is known.
func (s *State) markGone(o *object, proof storev1.Step_Proof) {
	if !o.remains() {
		return
	}
	var reason string
	if forced := o.Resource.GetForcedFinalizers(); len(forced) > 0 {
		reason = "forced, by removing " + strings.Join(forced, ", ") + ": what that guarded may have leaked"
	}
	o.Proof = proof
	s.noteDeletion(o.item)
	s.finish(o.item, deleted, reason)
	if !o.Accepted {
		s.detachDependentsOf(o)
	}
}

// wasFoundMissing reports whether a deleted object was only not found, as it would also be in another cluster.
func (it *item) wasFoundMissing() bool {
	wasSeenToGo := it.Proof == storev1.Step_BY_RESPONSE || it.Proof == storev1.Step_BY_WATCH
	return it.Proof != storev1.Step_PROOF_UNSPECIFIED && !wasSeenToGo
}

// grace returns the grace period for an object's DELETE. Only Pods
// get one. Other objects store it for the Pods that join the job later.
func (o *object) grace() *int64 {
	if o.ref.Kind != snapshot.Pod {
		return nil
	}
	return o.GraceSeconds
}
