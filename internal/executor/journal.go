package executor

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// commitEvery is how long a change may wait for others to be stored with, when nothing
// waits for it. A result that is lost costs only a read after a restart.
const commitEvery = 50 * time.Millisecond

// journal collects a job's changes, and commits them in groups, one group at a time.
type journal struct {
	changed []*item
	events  []*v1.Event
	// hasPlan says that the plan itself is among the changes.
	hasPlan bool
	// waiting run once all of the above is stored.
	waiting []func()

	// committing is set while a commit is under way, and committed run when it has ended.
	committing bool
	committed  []func()
	// due is when the changes are stored even if nothing waits for them. It is zero if there are none.
	due time.Time
}

// save has an item stored with the next commit.
func (s *State) save(it *item) {
	if !it.unsaved {
		it.unsaved = true
		s.journal.changed = append(s.journal.changed, it)
		s.commitWithin(commitEvery)
	}
}

// publish adds an event for the job's watchers. The item may be nil.
func (s *State) publish(sort v1.Event_Type, it *item, message string) *v1.Event {
	s.record.Sequence++
	event := &v1.Event{
		Sequence: s.record.GetSequence(),
		Time:     timestamppb.New(s.now),
		Type:     sort,
		Message:  message,
		Counts:   proto.CloneOf(s.job.GetCounts()),
	}
	if it != nil {
		event.Resource = proto.CloneOf(it.Resource)
	}
	s.journal.events = append(s.journal.events, event)
	s.commitWithin(commitEvery)
	return event
}

// publishJob publishes the job's own state at once.
func (s *State) publishJob() {
	s.refreshProblems()
	s.publish(v1.Event_JOB, nil, "").Job = proto.CloneOf(s.job)
	s.journal.due = s.now
}

func (s *State) commitWithin(d time.Duration) {
	if s.journal.due.IsZero() {
		s.journal.due = s.now.Add(d)
		// Any event flushes what is due.
		s.after(d, func() {})
	}
}

// afterCommit runs a function once every change so far is stored.
func (s *State) afterCommit(do func()) { s.journal.waiting = append(s.journal.waiting, do) }

// flush starts a commit, if one is wanted and none is under way.
func (s *State) flush() {
	j := &s.journal
	isDue := !j.due.IsZero() && !j.due.After(s.now)
	if !j.committing && (isDue || len(j.waiting) > 0) {
		// Nothing changes in the cluster before the plan is stored, so blocking costs nothing.
		// It saves making a copy of every step.
		s.commit(j.hasPlan)
	}
}

func (s *State) commit(blocking bool) {
	j := &s.journal
	s.refreshProblems()
	change := store.Change{Record: proto.CloneOf(s.record), Events: j.events}
	if j.hasPlan {
		change.Graph = s.graph
	}
	slices.SortFunc(j.changed, byIndex)
	change.Steps = make([]*storev1.Step, len(j.changed))
	for i, it := range j.changed {
		it.unsaved = false
		change.Steps[i] = it.Step
		if !blocking {
			change.Steps[i] = proto.CloneOf(it.Step)
		}
	}
	*j = journal{committing: true, committed: j.waiting}
	s.emit(Commit{Change: change, Blocking: blocking})
}

func (s *State) onCommitted() {
	j := &s.journal
	committed := j.committed
	j.committing = false
	j.committed = nil
	if s.stage == closing {
		s.emit(Exit{})
	}
	for _, do := range committed {
		if s.stage < stopping {
			do()
		}
	}
}
