package executor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

const maxLeftovers = 100

// stop ends every turn. The job then waits for the answers that are under way, since
// those may prove a deletion. Without an ending, it only stores its progress.
func (s *State) stop(end *ending) {
	if s.stage >= stopping {
		return
	}
	s.stage = stopping
	s.end = end
	for _, it := range s.items {
		s.pause(it)
	}
	s.emit(StopRequests{})
}

func (s *State) beginClosing() {
	s.stage = closing
	switch {
	case s.end == nil:
		s.storeProgress()
	case s.end.state == v1.Job_CANCELLED:
		s.restoreManagers()
	default:
		s.checkStops()
	}
}

func (s *State) storeProgress() {
	if s.journal.due.IsZero() && s.record.GetAttempts() == 0 {
		s.emit(Exit{})
		return
	}
	// This process has not died of the job.
	s.record.Attempts = 0
	s.commit(true)
}

// storeOutcome makes the job's last commit.
func (s *State) storeOutcome() {
	stops := s.standingStops()
	s.finishTheRest()
	s.listLeftovers(stops)
	if s.end.state == v1.Job_SUCCEEDED && slices.ContainsFunc(s.items, (*item).hasFailed) {
		s.end.state = v1.Job_FAILED
	}
	s.job.State = s.end.state
	s.job.Done = true
	s.job.EndTime = timestamppb.New(s.now)
	s.job.AllAsked = s.job.GetAllAsked() || s.end.state == v1.Job_SUCCEEDED
	s.job.Message = s.summary()
	s.publishJob()
	// The caller's groups were only needed to act as the caller.
	s.record.Caller = &storev1.Caller{User: s.record.GetCaller().GetUser(), Cluster: s.record.GetCaller().GetCluster()}
	s.commit(true)
}

// finishTheRest gives an outcome to every item that has none.
func (s *State) finishTheRest() {
	causes := s.failuresBefore()
	isCancelled := s.end.state == v1.Job_CANCELLED
	for _, it := range s.items {
		o, isObject := it.self.(*object)
		_, isHook := it.self.(*hook)
		wasAsked := isObject && (o.deletion.sent || o.Accepted)
		switch {
		case isHook && it.Phase == kept && s.isNamespaceGone(it.ref.Namespace):
			it.Proof = storev1.Step_BY_NAMESPACE
			s.report(it, deleted, "the hook ran, and went with its Namespace")
		case !it.isOpen():
		case wasAsked && isCancelled:
			// It is still true that it was asked, and has not been seen to go.
			s.save(it)
		case wasAsked:
			s.report(it, unverified, "it was asked, but not seen to go before the job ended")
		case isObject && len(it.Resource.GetBlockers()) > 0:
			s.report(it, skipped, "it was never asked: "+it.Resource.GetReason())
		case causes[it] != nil && isObject && o.deletion.denial != nil:
			s.report(it, heldBack, heldBackBy(causes[it])+"; "+it.Resource.GetReason())
		case causes[it] != nil:
			s.report(it, heldBack, heldBackBy(causes[it]))
		case isHook && it.uid() != "":
			s.report(it, unverified, "the job ended while the hook ran")
		case isCancelled:
			s.report(it, skipped, "the job was cancelled")
		default:
			s.report(it, skipped, "the job ended before its turn")
		}
	}
}

func (s *State) listLeftovers(stops []*preparation) {
	leftovers := plan.Leftovers(s.graph, func(step int32) bool { return s.items[step].hasSucceeded() })
	add := func(reference *v1.Reference, reason string) {
		leftovers = append(leftovers, &v1.Leftover{Object: reference, Reason: reason})
	}
	for _, stop := range stops {
		add(snapshot.ReferenceTo(stop.Resource), "teardown stopped it, and it stays stopped: retry the job, or resume it")
	}
	for _, h := range s.hooks {
		if h.uid() != "" && h.Phase != deleted && !s.isNamespaceGone(h.ref.Namespace) {
			add(snapshot.ReferenceTo(h.Resource), "made by a Helm hook, whose delete policy leaves it")
		}
	}
	for _, p := range s.preparations {
		if p.Task == storev1.Step_DISCARD && p.Phase == waived && p.subject.action() != v1.Resource_KEEP {
			add(p.GetDiscards(), "it belongs to "+p.ref.String()+", but you may not delete it")
		}
	}
	s.job.Leftovers = firstOf(leftovers, maxLeftovers)
	s.job.LeftoverCount = int32(len(leftovers))
}

func (s *State) summary() string {
	message := describeCounts(s.job.GetCounts())
	switch {
	case message == "":
		message = cmp.Or(s.end.message, "there was nothing to delete")
	case s.end.message != "":
		message = s.end.message + ": " + message
	}
	s.refreshProblems()
	uninspected := len(s.job.GetUninspected())
	switch {
	case s.end.state == v1.Job_FAILED && len(s.job.GetProblems()) > 0:
		first := s.job.GetProblems()[0]
		message += "; " + snapshot.RefOf(first).String() + ": " + first.GetReason()
	case s.end.state == v1.Job_FAILED && s.outage != nil:
		message += "; " + s.outage.Error()
	case s.end.state == v1.Job_SUCCEEDED && uninspected > 0:
		message += "; " + snapshot.Count(uninspected, "kind") + " uninspected"
	}
	return message
}

func describeCounts(c *v1.Counts) string {
	var parts []string
	add := func(count int32, text string) {
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", text))
		}
	}
	add(c.GetDeleted(), "deleted")
	add(c.GetForced(), "forced")
	add(c.GetAbsent(), "absent")
	add(c.GetKept(), "kept")
	add(c.GetDeleting(), "still deleting")
	add(c.GetTimedOut(), "timed out")
	add(c.GetFailed(), "failed")
	add(c.GetUnverified(), "unverified")
	add(c.GetRecreated(), "recreated")
	add(c.GetSkipped(), "skipped")
	return strings.Join(parts, ", ")
}
