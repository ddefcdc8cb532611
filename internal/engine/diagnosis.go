package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// A review costs no request. An object that two in a row find at the same stage is stuck.
	reviewEvery = time.Second
	// Diagnoses that change nothing come ever further apart, up to this.
	diagnosesApart = 16 * time.Second
	// mostWatched bounds the watches that wait for a diagnosis to go out of date.
	mostWatched = 40
)

// diagnosis decides when to explain the objects that are stuck: once when they
// get stuck, and again when something that the answer rests on has changed.
type diagnosis struct {
	// hooks are those that have been started.
	hooks map[*item]bool
	waits map[*item]wait
	// reviewing is set while a review is due, and looking while a diagnosis is under way.
	reviewing, looking bool

	// changed says that the last answer may be wrong. It is so anyway from outdated.
	changed  bool
	outdated time.Time
	// ended and cost are the last diagnosis's, and idle counts those in a row that changed nothing.
	ended time.Time
	cost  time.Duration
	idle  int

	// watched are the collections whose change sets changed.
	watched      map[snapshot.Scope]string
	stopWatching context.CancelFunc
}

// stage is what an item waits for.
type stage int

const (
	unanswered stage = iota
	failing
	accepted
	hookRunning
)

func (it *item) stage() stage {
	switch {
	case it.Resource.GetAction() == v1.Resource_HOOK:
		return hookRunning
	case it.err != nil:
		return failing
	case it.Accepted, it.terminating, it.Resource.GetAction() == v1.Resource_AWAIT:
		return accepted
	}
	return unanswered
}

// wait is how the reviews have found an item.
type wait struct {
	stage     stage
	since     time.Time
	explained bool
	// err is the failure that was last explained.
	err string
}

// explain has a look read an object and find its blockers.
func (r *run) explain(l *look, it *item, final bool, then func(diagnose.Finding)) {
	if l.subjects == nil {
		job := r.job.GetId()
		l.think = append(l.think, func(s *snapshot.Snapshot) {
			l.findings, l.outdated = diagnose.Explain(s, diagnose.Context{Now: time.Now(), Job: job}, l.subjects)
		})
	}
	subject := diagnose.Subject{Ref: it.ref, Err: it.err, Final: final, Awaited: it.Resource.GetAction() == v1.Resource_AWAIT, Hook: it.stage() == hookRunning}
	if it.err == nil && !it.terminating && it.denial != nil && kube.Classify(it.denial) != kube.Forbidden {
		// The admission that denied the caller may be denying Kubernetes too.
		subject.Err = it.denial
	}
	if w, known := r.diagnosis.waits[it]; known && w.stage == unanswered && it.stage() == unanswered {
		subject.Unanswered = w.since
	}
	i := len(l.subjects)
	l.refs, l.subjects = append(l.refs, it.ref), append(l.subjects, subject)
	l.then = append(l.then, func(_ *snapshot.Snapshot, err error) {
		if err != nil {
			then(diagnose.Finding{Err: err})
		} else {
			then(l.findings[i])
		}
	})
}

// diagnoseSoon makes sure that an object which was just asked is explained if it stays.
func (r *run) diagnoseSoon() {
	if d := &r.diagnosis; !d.reviewing {
		d.reviewing = true
		r.later(reviewEvery, r.review)
	}
}

func (r *run) followHook(it *item) {
	if r.diagnosis.hooks == nil {
		r.diagnosis.hooks = map[*item]bool{}
	}
	// A job that is being loaded has no loop yet.
	if r.diagnosis.hooks[it] = true; r.tasks != nil && !r.halted {
		r.diagnoseSoon()
	}
}

// ticking reports whether an item's clock is running.
func (r *run) ticking(it *item) bool {
	return r.asked[it] || r.diagnosis.hooks[it] && it.state() == v1.Resource_DELETING && !it.Accepted
}

// review starts a diagnosis, if there is a reason for one.
func (r *run) review() {
	d, now := &r.diagnosis, time.Now()
	for it := range d.hooks {
		if it.Accepted && it.state() == v1.Resource_DELETING {
			r.block(it, nil)
		}
	}
	maps.DeleteFunc(d.hooks, func(it *item, _ bool) bool { return !r.ticking(it) })
	maps.DeleteFunc(d.waits, func(it *item, _ wait) bool { return !r.ticking(it) })
	if d.reviewing = false; len(r.asked)+len(d.hooks) == 0 {
		d.unwatch()
		return
	}
	r.diagnoseSoon()

	stuck, fresh := d.stuck(slices.AppendSeq(slices.Collect(maps.Keys(r.asked)), maps.Keys(d.hooks)), now)
	pause := 3 * d.cost
	switch {
	case len(stuck) == 0, d.looking:
		return
	case fresh, !d.outdated.IsZero() && now.After(d.outdated):
	case d.changed:
		pause = max(pause, min(reviewEvery<<min(d.idle, 8)/4, diagnosesApart))
	default:
		return
	}
	if now.Sub(d.ended) >= pause {
		r.diagnose(stuck)
	}
}

// stuck returns the items that have not moved since the last review, and whether one is yet to be explained.
func (d *diagnosis) stuck(items []*item, now time.Time) (stuck []*item, fresh bool) {
	if d.waits == nil {
		d.waits = map[*item]wait{}
	}
	for _, it := range items {
		w, known := d.waits[it]
		if !known || w.stage != it.stage() {
			d.waits[it] = wait{stage: it.stage(), since: now}
			continue
		}
		stuck, fresh = append(stuck, it), fresh || !w.explained
		d.changed = d.changed || it.err != nil && it.err.Error() != w.err
	}
	return stuck, fresh
}

func (r *run) diagnose(stuck []*item) {
	d, l := &r.diagnosis, r.next(&r.diagnoses)
	d.looking, d.changed, d.idle = true, false, d.idle+1
	slices.SortFunc(stuck, func(a, b *item) int { return int(a.Resource.GetIndex() - b.Resource.GetIndex()) })
	for _, it := range stuck {
		w, t := d.waits[it], it.ticket()
		if w.explained = true; it.err != nil {
			w.err = it.err.Error()
		}
		d.waits[it] = w
		r.explain(l, it, false, func(found diagnose.Finding) {
			d.changed = d.changed || kube.Retryable(found.Err)
			if t.valid() && r.ticking(it) && it.stage() == w.stage {
				r.block(it, found.Blockers)
			}
		})
	}
	l.then = append(l.then, func(s *snapshot.Snapshot, err error) {
		if d.looking, d.ended, d.cost, d.outdated = false, time.Now(), time.Since(l.began), l.outdated; err == nil {
			r.watchSources(s)
		}
	})
}

// block records what holds an item. Only a new cause is an event: new evidence of the same is not.
func (r *run) block(it *item, blockers []*v1.Blocker) {
	old := it.Resource.GetBlockers()
	if slices.EqualFunc(blockers, old, func(a, b *v1.Blocker) bool { return proto.Equal(a, b) }) {
		return
	}
	it.Resource.Blockers, it.Resource.Reason = blockers, diagnose.Reason(blockers)
	r.touch(it)
	r.noteTrouble(it)
	if len(blockers) > 0 && diagnose.Cause(it.ref.Name, blockers) != diagnose.Cause(it.ref.Name, old) {
		r.diagnosis.idle = 0
		r.emit(v1.Event_BLOCKED, it, "")
	}
}

// watchSources waits for a change to what a diagnosis read, so that objects which only wait cost no requests.
func (r *run) watchSources(s *snapshot.Snapshot) {
	d, sources := &r.diagnosis, s.Sources()
	crowded := len(sources) > mostWatched
	maps.DeleteFunc(sources, func(scope snapshot.Scope, _ string) bool {
		// Leases change all the time, and explain nothing.
		return scope.Kind == snapshot.Lease || crowded && len(s.Known(scope.Kind, scope.Namespace)) == 0
	})
	covered, unversioned := d.watched != nil, false
	for scope, version := range sources {
		_, watched := d.watched[scope]
		covered, unversioned = covered && watched, unversioned || version == ""
	}
	if covered {
		return
	}
	if d.unwatch(); len(sources) > 4*mostWatched {
		d.changed = true
		return
	}
	if unversioned {
		// A watch that no list precedes starts too late for a change just after the read.
		// One more diagnosis, while it runs, closes that gap.
		d.changed = true
	}
	ctx, stop := context.WithCancel(r.tasks)
	d.watched, d.stopWatching = sources, stop
	r.spawn(func(context.Context) func() {
		r.client.AwaitChange(ctx, sources)
		return func() {
			if ctx.Err() == nil {
				d.changed = true
				d.unwatch()
			}
		}
	})
}

func (d *diagnosis) unwatch() {
	if d.watched != nil {
		d.stopWatching()
		d.watched = nil
	}
}
