package executor

import (
	"errors"
	"slices"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// closingTime bounds the requests of a job that has ended: restoring its managers, and then reading them.
const closingTime = 15 * time.Second

// standingStops returns, in the order that they were made, one stop for each manager that may still be stopped.
func (s *State) standingStops() []*preparation {
	var stops []*preparation
	seen := map[*object]bool{}
	for _, p := range s.preparations {
		// One that failed or was interrupted may have made its patch.
		if p.Task != storev1.Step_STOP || !p.isIn(paused, done, failed) || seen[p.subject] {
			continue
		}
		seen[p.subject] = true
		if !p.isLifted && p.subject.manager != nil && p.subject.Phase != deleted {
			stops = append(stops, p)
		}
	}
	return stops
}

// restoreManagers undoes the stops of a cancelled job, the last one first.
func (s *State) restoreManagers() {
	stops := s.standingStops()
	slices.Reverse(stops)
	deadline := s.now.Add(closingTime)
	switch {
	case s.catalog != nil || len(stops) == 0:
		s.restoreNext(stops, deadline)
	case s.now.After(s.job.GetDeadline().AsTime()):
		s.giveUpRestoring(stops, errors.New("the job's identity has expired"))
	default:
		// The job was cancelled before it could resume.
		s.sendBy(deadline, &Connect{ToRestore: true}, func(a Answer) {
			if a.Err != nil {
				s.giveUpRestoring(stops, a.Err)
				return
			}
			s.catalog = a.Catalog
			s.restoreNext(stops, deadline)
		})
	}
}

func (s *State) restoreNext(stops []*preparation, deadline time.Time) {
	if len(stops) == 0 {
		s.checkStops()
		return
	}
	stop, job := stops[0], s.record.GetUid()
	restore := func(live *snapshot.Object) (snapshot.Patch, error) { return tools.For(live).Restore(live, job) }
	s.sendBy(deadline, &Edit{Ref: stop.ref, UID: stop.uid(), Change: restore}, func(a Answer) {
		if a.Err != nil && !errors.Is(a.Err, kube.ErrGone) {
			s.noteNotRestored(stop, a.Err)
		} else {
			stop.isLifted = true
			s.publish(v1.Event_NOTE, stop.subject.item, "restored "+stop.ref.String())
		}
		s.restoreNext(stops[1:], deadline)
	})
}

func (s *State) giveUpRestoring(stops []*preparation, err error) {
	for _, stop := range stops {
		s.noteNotRestored(stop, err)
	}
	s.storeOutcome()
}

func (s *State) noteNotRestored(stop *preparation, err error) {
	s.publish(v1.Event_NOTE, stop.subject.item, "could not restore "+stop.ref.String()+": "+err.Error())
}

// checkStops finds the stops that were never made, or that something has undone, so that the outcome
// does not report them. One that cannot be read is taken to hold.
func (s *State) checkStops() {
	stops := s.standingStops()
	if len(stops) == 0 || s.catalog == nil {
		s.storeOutcome()
		return
	}
	read := &Read{Options: tolerateErrors}
	for _, stop := range stops {
		ref := stop.ref
		read.query(func(snap *snapshot.Snapshot, _ time.Time) { _, _ = snap.Body(ref) })
	}
	s.sendBy(s.now.Add(2*minRequestTime), read, func(a Answer) {
		for _, stop := range stops {
			if a.Snapshot == nil {
				break
			}
			live, err := readBody(a.Snapshot, stop.ref, stop.uid())
			stop.isLifted = err == nil && (live == nil || !tools.For(live).IsStopped(live))
		}
		s.storeOutcome()
	})
}
