package engine

import (
	"slices"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// A DELETE's precondition guards only its own object. What it cascades to is
// guarded by watches and, since a watch can lag and knows only the planned
// kinds, by scans of its namespace.
const (
	// A scan may be this much older than an object's turn, plus a little for each
	// object and list in it, so that scanning stays a small part of a large job.
	moment          = 250 * time.Millisecond
	momentPerObject = 50 * time.Microsecond
	momentPerList   = time.Millisecond
	// While objects queue, a scan is renewed after this many moments, or times what it took. At twice that, they wait for it.
	scanMoments = 4
)

// checked reports whether an item may go on. If not, it goes on after a look.
func (r *run) checked(it *item) bool {
	if it.stop != nil && !it.Accepted && it.verifiedVersion == "" {
		r.verifyManager(it)
		return false
	}
	if it.Last && !r.sweptFor(it) || !r.allowed(it) {
		return false
	}
	if !it.isObject() || it.Accepted {
		return true
	}
	// Below the top of a cascade it is too late for a list to help.
	top := !slices.ContainsFunc(it.Owners, func(index int32) bool { return !r.items[index].Resource.GetOrphan() && r.items[index].going() })
	isContainer := func(it *item) bool { return it.present() && !it.terminating && it.isContainer() }
	if !top && !isContainer(it) {
		return true
	}
	life := scanMoments * max(r.moment, r.scanTime)
	if !it.lookedAt.Before(it.readyAt) && time.Since(it.lookedAt) < 2*life {
		return true
	}
	containers := slices.DeleteFunc(append(it.descendants(), it), func(it *item) bool { return !isContainer(it) })
	scanned := r.scannedAt(it.ref.Namespace)
	age := time.Since(scanned)
	current := age <= 2*life && !scanned.Before(it.readyAt.Add(-r.moment))
	if current && len(containers) == 0 {
		if age > life && r.checks.current == nil {
			r.next(&r.checks).namespaces[it.ref.Namespace] = true
		}
		return true
	}
	// A scan that is under way may do.
	if l := r.checks.current; l != nil && len(containers) == 0 && (l.namespaces[it.ref.Namespace] || l.namespaces[""]) && !l.began.Before(it.readyAt.Add(-r.moment)) {
		r.resumeAfter(l, it, nil)
		return false
	}
	l := r.next(&r.checks)
	if !current {
		// Where its Namespace cannot be watched, this is how a marker on that is seen.
		if namespace := r.namespaceOf(it.ref); namespace != nil && !namespace.scope.watched() && !l.namespaces[it.ref.Namespace] {
			l.refs = append(l.refs, namespace.ref)
		}
		l.namespaces[it.ref.Namespace] = true
	}
	var checks []*containerCheck
	for _, container := range containers {
		checks = append(checks, r.checkContainer(l, container))
	}
	r.resumeAfter(l, it, checks)
	return false
}

func (r *run) scannedAt(namespace string) time.Time {
	return latest(r.scanned[namespace], r.scanned[""])
}

// resumeAfter takes an item on once a look has been made. While the cluster
// cannot be read, it keeps trying for as long as the object's timeout.
func (r *run) resumeAfter(l *look, it *item, checks []*containerCheck) {
	t := it.ticket()
	l.then = append(l.then, func(_ *snapshot.Snapshot, err error) {
		blind := slices.IndexFunc(checks, func(c *containerCheck) bool { return len(c.unreadable) > 0 })
		switch {
		case !t.valid():
		case err == nil && blind >= 0:
			r.awaitReadable(it, checks[blind])
		case err == nil:
			if len(checks) > 0 {
				r.block(it, nil)
			}
			it.lookedAt = time.Now()
			r.proceed(it)
		case it.isObject() && time.Since(it.readyAt) > it.Timeout.AsDuration():
			r.close(it, v1.Resource_UNVERIFIED, "what it would take with it could not be read: "+err.Error())
		default:
			r.set(it, time.Second, r.proceed)
		}
	})
}

// sweptFor reports whether a step that must be last may go on: a look since its
// turn has found nothing left of what precedes it.
func (r *run) sweptFor(it *item) bool {
	switch {
	case it.sent || it.swept:
		return true
	case slices.ContainsFunc(r.stragglers, func(s *item) bool { return s.active }):
		r.held = append(r.held, it.ticket())
		return false
	case r.sweptAt.Before(it.readyAt) && (r.unlooked || r.sweeping) || r.sweptAt.Before(r.quietAt()):
		l := r.sweep()
		t := it.ticket()
		l.then = append(l.then, func(_ *snapshot.Snapshot, err error) {
			if t.valid() {
				r.set(it, r.untilSweep(err), r.proceed)
			}
		})
		return false
	}
	if cause := r.failureBefore(it); cause != nil {
		r.close(it, v1.Resource_SKIPPED, heldBack(cause))
		return false
	}
	it.swept = true
	return true
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
