package executor

import (
	"fmt"
	"time"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

// Read is one reading of the cluster, for any number of items. The driver calls Query on
// a new snapshot until that has all its answers, and sets Snapshot and Cluster.
type Read struct {
	request
	Options kube.ReadOptions
	// Identify has the driver also read which cluster answers, since in another one everything would look gone.
	Identify bool

	// namespaces are scanned, scopes are listed, and refs are read one by one.
	namespaces map[string]bool
	scopes     map[snapshot.Scope]bool
	refs       []snapshot.Ref
	// ifUnlisted are read one by one if their scope cannot be listed.
	ifUnlisted []snapshot.Ref
	// questions run in the driver. They are pure, and must touch nothing of the state.
	questions []func(*snapshot.Snapshot, time.Time)

	// subjects are to be explained. findings are their answers, which hold until outdated.
	job      string
	subjects []diagnose.Subject
	findings []diagnose.Finding
	outdated time.Time

	// verifies marks the final verification, and needsStorage a read that the API server's cache must not answer.
	verifies, needsStorage bool
	began                  time.Time
	handlers               []func(Answer)
}

// Scans reports whether the read covers all kinds, and so needs fresh discovery.
func (r *Read) Scans() bool { return len(r.namespaces) > 0 }

// Query puts the read's questions to a snapshot. The executor takes the plain answers from the snapshot afterwards.
func (r *Read) Query(s *snapshot.Snapshot, now time.Time) {
	for namespace := range r.namespaces {
		s.Scan(namespace)
	}
	unlisted := map[snapshot.Scope]bool{}
	for scope := range r.scopes {
		_, err := s.List(scope.Kind, scope.Namespace)
		unlisted[scope] = snapshot.Failed(err)
	}
	for _, ref := range r.ifUnlisted {
		if unlisted[ref.Scope()] {
			_, _ = s.Get(ref)
		}
	}
	for _, ref := range r.refs {
		_, _ = s.Get(ref)
	}
	for _, question := range r.questions {
		question(s, now)
	}
	if len(r.subjects) > 0 {
		r.findings, r.outdated = diagnose.Explain(s, diagnose.Context{Now: now, Job: r.job}, r.subjects)
	}
}

func (r *Read) scans(namespace string) bool { return r.namespaces[namespace] || r.namespaces[""] }

func (r *Read) query(question func(*snapshot.Snapshot, time.Time)) {
	r.questions = append(r.questions, question)
}

// then adds a handler, which runs once the job has taken the read in.
func (r *Read) then(handle func(Answer)) { r.handlers = append(r.handlers, handle) }

// explain has an object read, and its blockers found.
func (r *Read) explain(subject diagnose.Subject, handle func(diagnose.Finding)) {
	i := len(r.subjects)
	r.subjects = append(r.subjects, subject)
	r.refs = append(r.refs, subject.Ref)
	r.then(func(a Answer) {
		if a.Err != nil {
			handle(diagnose.Finding{Err: a.Err})
			return
		}
		handle(r.findings[i])
	})
}

// reads are a job's readings of the cluster.
type reads struct {
	// Each sort has its own queue, so that a slow one delays only its like.
	checks, polls, outcomes, diagnoses readQueue
	// scans holds the last scan of each namespace and, under "", of the cluster.
	scans map[string]check
}

// readQueue makes one read at a time. The questions that come meanwhile share the next.
type readQueue struct{ current, next *Read }

// upcoming returns the read that will start next.
func (q *readQueue) upcoming() *Read {
	if q.next == nil {
		q.next = &Read{Identify: true, namespaces: map[string]bool{}, scopes: map[snapshot.Scope]bool{}}
	}
	return q.next
}

// tolerateErrors is for reads that only inform. What fails in them is unknown, and the rest is still of use.
var tolerateErrors = kube.ReadOptions{TolerateErrors: true, RetryFor: 3 * time.Second}

func (s *State) startReads() {
	s.startRead(&s.reads.checks, kube.ReadOptions{})
	s.startRead(&s.reads.polls, tolerateErrors)
	s.startRead(&s.reads.outcomes, tolerateErrors)
	s.startRead(&s.reads.diagnoses, tolerateErrors)
}

func (s *State) startRead(q *readQueue, options kube.ReadOptions) {
	if q.next == nil || q.current != nil {
		return
	}
	read := q.next
	q.current = read
	q.next = nil
	read.Options = options
	read.began = s.now
	read.job = s.job.GetId()
	if read.verifies {
		s.fillVerification(read)
	}
	s.send(read, func(a Answer) {
		q.current = nil
		s.onRead(read, a)
	})
}

// sendRead makes a read outside the queues, for one item. The job does not take it in.
func (s *State) sendRead(read *Read) {
	read.job = s.job.GetId()
	s.send(read, read.runHandlers)
}

func (r *Read) runHandlers(a Answer) {
	for _, handle := range r.handlers {
		handle(a)
	}
}

func (s *State) onRead(read *Read, a Answer) {
	switch {
	case s.stage >= stopping:
		return
	case a.Cluster != nil && !kube.SameCluster(s.job.GetCluster(), a.Cluster):
		s.loseCluster(a.Cluster)
		return
	case a.Err != nil:
		s.outage = a.Err
	default:
		s.takeIn(a.Snapshot, read)
	}
	read.runHandlers(a)
}

// WrongCluster is the error of a job that finds another cluster at its address.
func WrongCluster(planned, found *v1.Cluster) StartError {
	const format = "the cluster differs: the job is for %s (%s), but found %s (%s); retry it against the first"
	return StartError{fmt.Sprintf(format, planned.GetServer(), planned.GetId(), found.GetServer(), found.GetId())}
}

// loseCluster ends a job whose cluster has been swapped for another.
func (s *State) loseCluster(found *v1.Cluster) {
	s.stop(&ending{v1.Job_FAILED, WrongCluster(s.job.GetCluster(), found).Message})
	for _, it := range s.items {
		if it.wasFoundMissing() || it.Phase == recreated && s.objectAt[it.index()].toDelete() {
			s.report(it, unverified, "it was looked for in another cluster")
		}
	}
}

// noteLists records what a snapshot has scanned and listed.
func (s *State) noteLists(snap *snapshot.Snapshot, began time.Time) {
	objects, lists := snap.Size()
	scan := newCheck(latest(began, snap.Began), s.now, objects, lists)
	for _, namespace := range snap.Scans() {
		if !scan.began.Before(s.reads.scans[namespace].began) {
			s.reads.scans[namespace] = scan
		}
	}
	for _, scope := range s.scopes.all {
		if version, listed := snap.Listed(scope.Scope); listed {
			scope.version = version
			scope.wasListed = true
		}
	}
}
