package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// leastPatience is how long one request gets, however little is left on its object's clock.
	leastPatience = 2 * time.Second
	// clockSlack is how far a stored deadline may be from the true one.
	clockSlack = 500 * time.Millisecond
)

func (r *run) startClock(it *item, at time.Time) {
	it.Resource.StartTime, it.Resource.Deadline = timestamppb.New(at), timestamppb.New(at.Add(it.Timeout.AsDuration()))
	r.touch(it)
}

func (it *item) deadline() time.Time { return it.Resource.GetDeadline().AsTime() }

// ask sends an item's DELETE, if it needs one.
func (r *run) ask(l *lane, it *item) {
	if !it.cleared && r.clear(l, it) {
		return
	}
	// A second DELETE would rewrite the policy of the first. It can shorten a Pod's grace, though.
	if it.Accepted || it.Resource.GetAction() == v1.Resource_AWAIT || it.terminating && it.GraceSeconds == nil {
		it.FoundTerminating = it.FoundTerminating || it.terminating && !it.sent && !it.Accepted
		r.accept(it)
		return
	}
	deletion := kube.Deletion{
		Ref: it.ref.DeletedAs(it.ViaProject), UID: it.Resource.GetUid(), Version: it.Version, Orphan: it.Resource.GetOrphan(), Grace: it.GraceSeconds,
		Timeout: max(time.Until(it.deadline()), leastPatience),
	}
	if it.stop != nil {
		// Any later change may be its controller's, beginning again.
		deletion.Version = it.verifiedVersion
	}
	t, ref, first, shortens := it.ticket(), it.ref, !it.sent, it.terminating
	l.inFlight++
	it.inFlight, r.asked[it] = true, true
	r.diagnoseSoon()
	r.spawn(func(ctx context.Context) func() {
		a := r.attempt(ctx, ref, deletion, shortens)
		return func() {
			l.inFlight--
			it.inFlight, it.sent = false, it.sent || !a.Sent.IsZero()
			if a.err != nil {
				it.verifiedVersion = ""
			}
			if a.err != nil && !deletion.Orphan && slices.ContainsFunc(it.descendants(), (*item).keptDependent) {
				// Something below it came to be kept during this attempt.
				r.orphan(it)
			}
			if first && t.valid() && a.Sent.Sub(it.Resource.GetStartTime().AsTime()) > clockSlack {
				// Time in a queue is not the object's.
				r.startClock(it, a.Sent)
			}
			r.answered(t, a)
		}
	})
}

// answer is what one attempt showed.
type answer struct {
	kube.Outcome
	err error
	// read says that the object was read after the error, and live is what that gave.
	read bool
	live *snapshot.Object
}

func (r *run) attempt(ctx context.Context, ref snapshot.Ref, d kube.Deletion, shortens bool) (a answer) {
	if shortens {
		if a.live, a.err = r.client.Get(ctx, ref, false); a.err != nil || a.live == nil || a.live.UID != d.UID {
			a.read = a.err == nil
			return a
		}
		if a.live.Has(snapshot.OrphanFinalizer) || a.live.Has(snapshot.ForegroundFinalizer) {
			return answer{Outcome: kube.Outcome{Object: a.live}}
		}
		d.Version = a.live.Version
	}
	if a.Outcome, a.err = r.client.Delete(ctx, d); a.err == nil || ctx.Err() != nil {
		return a
	}
	// Only a read tells a changed object from a replaced one, or a true 404 from a false one.
	if meaning := kube.Classify(a.err); meaning == kube.Conflict || meaning == kube.Missing {
		live, err := r.client.Get(ctx, ref, false)
		if a.live, a.read = live, err == nil; err != nil {
			a.err = unreadError{err}
		}
	}
	return a
}

// unreadError says that an object had changed, and could not be checked again.
type unreadError struct{ error }

func (e unreadError) Unwrap() error { return e.error }

func (r *run) answered(t ticket, a answer) {
	it := t.item
	switch {
	case a.Removed:
		r.gone(it, false)
	case a.Missing, a.read && a.live == nil:
		r.gone(it, true)
	case a.err == nil && !a.read && it.present():
		if it.Accepted = true; !t.valid() {
			return
		}
		if time.Now().After(it.deadline()) {
			// The job was down, and nobody has had any time to finalize it yet.
			r.startClock(it, time.Now())
		}
		r.accept(it)
	case !t.valid() || r.halted:
	case a.read && (a.live.UID != it.Resource.GetUid() || a.live.Version != it.Version):
		if r.see(a.live); t.valid() {
			// A busy object can change between every read and DELETE, so the first tries come at once.
			r.retry(it, a.err, it.failures < 8)
		}
	default:
		r.failed(it, a.err)
	}
}

// failed deals with a request that did not go through.
func (r *run) failed(it *item, err error) {
	switch meaning := kube.Classify(err); {
	case kube.Retryable(err), meaning == kube.Conflict:
		r.retry(it, err, false)
	case kube.Denies(err) && r.canLeave(it):
		r.leave(it, err)
	default:
		it.err, it.failures = err, int32(r.deletions)
		r.judge(it)
	}
}

func (r *run) retry(it *item, err error, atOnce bool) {
	delay := kube.Delay(err, int(it.failures))
	it.err, it.failures = err, it.failures+1
	switch remaining := time.Until(it.deadline()); {
	case remaining <= 0 && !atOnce:
		r.judge(it)
	case atOnce:
		l := r.lanes[it.ref.Kind]
		l.stored = slices.Insert(l.stored, 0, it.ticket())
	case delay > remaining && kube.Classify(err) == kube.Throttled:
		r.set(it, remaining, r.judge)
	default:
		r.set(it, min(delay, remaining), r.proceed)
	}
}

// set runs a function on an item after a while, unless it has moved on by then.
func (r *run) set(it *item, d time.Duration, do func(*item)) {
	it.stopTimer()
	t := it.ticket()
	it.timer = r.later(d, func() {
		if t.valid() {
			do(it)
		}
	})
}

// accept starts waiting for an object that is on its way out.
func (r *run) accept(it *item) {
	it.Accepted, it.err, it.failures = it.Accepted || it.terminating, nil, 0
	r.touch(it)
	r.await(it.scope)
	r.rescueFrom(it)
	if it.waits > 0 {
		// It was asked early. Its clock starts when its turn comes.
		r.rest(it)
		it.Resource.Deadline = nil
		r.close(it.begin, v1.Resource_DELETED, "")
		return
	}
	r.asked[it] = true
	r.diagnoseSoon()
	r.set(it, time.Until(it.deadline()), r.judge)
	if len(it.PruningFinalizers) > 0 || it.stop != nil {
		r.removePruningFinalizers(it)
	}
}

// gone notes that an object is no longer there.
func (r *run) gone(it *item, inferred bool) {
	if !it.present() {
		return
	}
	var reason string
	if len(it.Resource.GetForcedFinalizers()) > 0 {
		reason = "forced, by removing " + strings.Join(it.Resource.GetForcedFinalizers(), ", ") + ": what that guarded may have leaked"
	}
	if it.inferred = inferred; !it.Accepted {
		defer r.rescueFrom(it)
	}
	r.noteDeletion(it)
	r.close(it, v1.Resource_DELETED, reason)
}

func (r *run) noteDeletion(it *item) {
	// The caller's rights may have gone with a last step, and a look came just before it.
	// But one that was only found missing may have been looked for in another cluster.
	if r.deletions++; (!it.Last || it.inferred) && !it.LeftToNamespace {
		r.unlooked, r.deletedAt = true, time.Now()
	}
	if r.graph.GetUnsettled() && slices.Contains(snapshot.Workloads[1:], it.ref.Kind) {
		r.straggledAt = time.Now()
	}
}

// replaced notes that another object has taken an item's name.
func (r *run) replaced(it *item) {
	// Kubernetes and controllers put things back until their Namespace is gone.
	if r.namespaceOf(it.ref) != nil {
		r.gone(it, true)
	} else if it.doomed() && it.state() != v1.Resource_RECREATED {
		r.returned++
		r.close(it, v1.Resource_RECREATED, plan.Recreated)
	}
}
