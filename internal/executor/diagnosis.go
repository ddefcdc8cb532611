package executor

import (
	"maps"
	"slices"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

// A stuck item is explained once when it gets stuck, and again when something that the answer rests on has changed.

const (
	// A review costs no request. An item that two in a row find waiting for the same thing is stuck.
	reviewEvery = time.Second
	// Diagnoses that change nothing come ever further apart, up to this.
	longestDiagnosisPause = 16 * time.Second
	// Past this many collections, a diagnosis does not watch the empty ones. Past maxWatched, it watches none.
	manyWatched = 40
	maxWatched  = 4 * manyWatched
)

// diagnosis decides when to explain the items that are stuck.
type diagnosis struct {
	// waits holds the items whose clock is running.
	waits map[*item]*wait
	// isReviewDue is set while a review's timer runs.
	isReviewDue bool

	// mayBeWrong says that something has changed since the last answer. From outdated, it is wrong anyway.
	mayBeWrong bool
	outdated   time.Time
	// ended and took are the last diagnosis's, and unchanged counts those in a row that found nothing new.
	ended     time.Time
	took      time.Duration
	unchanged int
	// watch is the request that ends when a collection that the last answer rests on changes.
	watch *AwaitChange
}

// waitingFor is what an item whose clock is running waits for.
type waitingFor int

const (
	notReviewed waitingFor = iota
	forAnswer
	forRetry
	forRemoval
	forHook
)

// wait is how the reviews have found an item.
type wait struct {
	what      waitingFor
	since     time.Time
	explained bool
	// failure is the error that was last explained.
	failure string
}

func (it *item) waitingFor() waitingFor {
	o, isObject := it.self.(*object)
	switch {
	case !isObject:
		return forHook
	case o.deletion.err != nil:
		return forRetry
	case o.Accepted, o.terminating, o.action() == v1.Resource_AWAIT:
		return forRemoval
	}
	return forAnswer
}

func (it *item) lastFailure() string {
	if o, isObject := it.self.(*object); isObject && o.deletion.err != nil {
		return o.deletion.err.Error()
	}
	return ""
}

func (it *item) isClockRunning() bool {
	isBetweenAttempts := it.isIn(queued, preparing) && it.lastFailure() != ""
	return it.isIn(sending, awaited, creating, hookRunning) || isBetweenAttempts
}

// subjectFor says what is to be explained about an item. final says that the job will not go on trying it.
func (s *State) subjectFor(it *item, final bool) diagnose.Subject {
	o, isObject := it.self.(*object)
	if !isObject {
		return diagnose.Subject{Ref: it.ref, Final: final, Hook: true}
	}
	subject := diagnose.Subject{Ref: o.ref, Err: o.deletion.err, Final: final, Awaited: o.action() == v1.Resource_AWAIT}
	denial := o.deletion.denial
	if subject.Err == nil && !o.terminating && denial != nil && kube.Classify(denial) != kube.Forbidden {
		// The admission that denied the caller may be denying Kubernetes too.
		subject.Err = denial
	}
	if w := s.diagnosis.waits[it]; w != nil && w.what == forAnswer && it.waitingFor() == forAnswer {
		subject.Unanswered = w.since
	}
	return subject
}

// diagnoseIfStuck makes sure that an item which was just asked is explained if it stays.
func (s *State) diagnoseIfStuck(it *item) {
	if s.diagnosis.waits[it] == nil {
		s.diagnosis.waits[it] = &wait{}
	}
	s.scheduleReview()
}

func (s *State) scheduleReview() {
	if !s.diagnosis.isReviewDue {
		s.diagnosis.isReviewDue = true
		s.after(reviewEvery, s.review)
	}
}

// review starts a diagnosis, if there is a reason for one.
func (s *State) review() {
	d := &s.diagnosis
	d.isReviewDue = false
	maps.DeleteFunc(d.waits, func(it *item, _ *wait) bool { return !it.isClockRunning() })
	if len(d.waits) == 0 {
		s.watchSources(nil)
		return
	}
	s.scheduleReview()

	stuck, hasNew := d.findStuck(s.now)
	// Diagnosing takes at most a quarter of the time.
	pause := 3 * d.took
	switch {
	case len(stuck) == 0, s.reads.diagnoses.current != nil:
		return
	case hasNew, !d.outdated.IsZero() && s.now.After(d.outdated):
	case d.mayBeWrong:
		pause = max(pause, min(reviewEvery<<min(d.unchanged, 8)/4, longestDiagnosisPause))
	default:
		return
	}
	if s.now.Sub(d.ended) >= pause {
		s.diagnose(stuck)
	}
}

// findStuck returns the items that have not moved since the last review, and whether one is yet to be explained.
func (d *diagnosis) findStuck(now time.Time) (stuck []*item, hasNew bool) {
	for it, w := range d.waits {
		if w.what != it.waitingFor() {
			*w = wait{what: it.waitingFor(), since: now}
			continue
		}
		stuck = append(stuck, it)
		hasNew = hasNew || !w.explained
		d.mayBeWrong = d.mayBeWrong || it.lastFailure() != w.failure
	}
	slices.SortFunc(stuck, byIndex)
	return stuck, hasNew
}

func (s *State) diagnose(stuck []*item) {
	d := &s.diagnosis
	d.mayBeWrong = false
	d.unchanged++
	read := s.reads.diagnoses.upcoming()
	for _, it := range stuck {
		w := d.waits[it]
		w.explained = true
		w.failure = it.lastFailure()
		what := w.what
		read.explain(s.subjectFor(it, false), func(found diagnose.Finding) {
			d.mayBeWrong = d.mayBeWrong || kube.Retryable(found.Err)
			if it.isClockRunning() && it.waitingFor() == what {
				s.setBlockers(it, found.Blockers)
			}
		})
	}
	read.then(func(a Answer) {
		d.ended = s.now
		d.took = s.now.Sub(read.began)
		d.outdated = read.outdated
		if a.Err == nil {
			s.awaitChangeTo(a.Snapshot)
		}
	})
}

// awaitChangeTo watches what a diagnosis has read, so that objects which only wait cost no requests.
func (s *State) awaitChangeTo(snap *snapshot.Snapshot) {
	d := &s.diagnosis
	sources := snap.Sources()
	areMany := len(sources) > manyWatched
	maps.DeleteFunc(sources, func(scope snapshot.Scope, _ string) bool {
		// Leases change all the time, and explain nothing.
		return scope.Kind == snapshot.Lease || areMany && len(snap.Known(scope.Kind, scope.Namespace)) == 0
	})
	isCovered, lacksVersion := d.watch != nil, false
	for scope, version := range sources {
		if isCovered {
			_, isCovered = d.watch.Sources[scope]
		}
		lacksVersion = lacksVersion || version == ""
	}
	switch {
	case isCovered:
	case len(sources) > maxWatched:
		d.mayBeWrong = true
		s.watchSources(nil)
	default:
		// A watch that no list precedes starts too late for a change just after the read.
		// One more diagnosis, while it runs, closes that gap.
		d.mayBeWrong = d.mayBeWrong || lacksVersion
		s.watchSources(sources)
	}
}

// watchSources replaces the diagnosis's watch. With no sources, it only ends it.
func (s *State) watchSources(sources map[snapshot.Scope]string) {
	d := &s.diagnosis
	if d.watch == nil && len(sources) == 0 {
		return
	}
	watch := &AwaitChange{Sources: sources}
	d.watch = nil
	if len(sources) > 0 {
		d.watch = watch
	}
	s.send(watch, func(Answer) {
		if d.watch == watch {
			d.watch = nil
			d.mayBeWrong = true
		}
	})
}
