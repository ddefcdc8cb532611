package executor

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/snapshot/snapshottest"
	"teardown.dev/teardown/internal/spec"
)

// script plays the driver by hand. Commits and reads are answered at once, and a test answers the other requests.
type script struct {
	*testing.T
	state   *State
	now     time.Time
	timer   time.Time
	cluster *snapshottest.Cluster
	stored  Stored
	// pending are the requests that wait for the test.
	pending []Request
	// holdsCommits leaves commits unanswered.
	holdsCommits bool
}

// newScript plans and starts a job for the first of some objects, which are as snapshottest.New takes them.
func newScript(t *testing.T, options *v1.Spec, objects ...string) *script {
	s := &script{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), cluster: snapshottest.New(t, objects...)}
	s.stored.Spec = options
	s.stored.Record = &storev1.Record{Uid: "uid", Job: &v1.Job{
		Id: "job", State: v1.Job_PLANNING, Counts: &v1.Counts{}, Deadline: timestamppb.New(s.now.Add(time.Hour)),
	}}
	return s
}

// start begins a process, as after a crash if there was one before.
func (s *script) start() *script {
	isResumed := s.state != nil
	stored := s.stored
	stored.Steps = nil
	for _, step := range s.stored.Steps {
		stored.Steps = append(stored.Steps, proto.CloneOf(step))
	}
	var err error
	s.state, err = New(stored)
	require.NoError(s, err)
	s.pending = nil
	s.feed(Started{Resumed: isResumed})
	return s
}

func (s *script) feed(event Event) {
	for queue := []Event{event}; len(queue) > 0; queue = queue[1:] {
		for _, effect := range Step(s.state, queue[0], s.now) {
			if next := s.perform(effect); next != nil {
				queue = append(queue, next)
			}
		}
	}
}

func (s *script) perform(effect Effect) Event {
	switch e := effect.(type) {
	case *Connect:
		return Answered{e, s.connect(e)}
	case *Read:
		var read *snapshot.Snapshot
		s.cluster.Fill(func(snap *snapshot.Snapshot) {
			read = snap
			e.Query(snap, s.now)
		})
		return Answered{e, Answer{Snapshot: read}}
	case *Watch, *AwaitChange:
	case Request:
		s.pending = append(s.pending, e)
	case Commit:
		if !s.holdsCommits {
			s.save(e)
			return Committed{}
		}
	case SetTimer:
		s.timer = e.At
	case StopRequests:
		return RequestsStopped{}
	}
	return nil
}

func (s *script) connect(request *Connect) (a Answer) {
	rules, err := spec.CompileRules(s.stored.Spec)
	require.NoError(s, err)
	s.cluster.Fill(func(snap *snapshot.Snapshot) {
		a.Catalog = snap.Catalog
		if request.MakePlan {
			entries := []*storev1.Entry{{Object: s.cluster.First().Reference(), Origin: storev1.Entry_NAMED}}
			a.Snapshot = snap
			a.Plan = plan.Build(snap, plan.Input{Request: &storev1.Request{Spec: s.stored.Spec, Entries: entries}, Rules: rules})
		}
	})
	return a
}

func (s *script) save(commit Commit) {
	s.stored.Record = proto.CloneOf(commit.Record)
	if commit.Graph != nil {
		s.stored.Graph = commit.Graph
		s.stored.Steps = make([]*storev1.Step, len(commit.Steps))
	}
	for _, step := range commit.Steps {
		index := int(step.GetResource().GetIndex())
		if index == len(s.stored.Steps) {
			// A straggler has joined the job.
			s.stored.Steps = append(s.stored.Steps, nil)
		}
		s.stored.Steps[index] = proto.CloneOf(step)
	}
}

// wait lets time pass.
func (s *script) wait(d time.Duration) {
	end := s.now.Add(d)
	for !s.timer.IsZero() && !s.timer.After(end) {
		s.now = s.timer
		s.timer = time.Time{}
		s.feed(Tick{})
	}
	s.now = end
}

// next takes the one request that is pending, which must be of a type.
func next[R Request](s *script) R {
	s.Helper()
	require.Len(s, s.pending, 1)
	request, ok := s.pending[0].(R)
	require.True(s, ok, "the request is a %T", s.pending[0])
	s.pending = nil
	return request
}

func (s *script) answer(request Request, a Answer) {
	a.Outcome.Sent = s.now
	s.feed(Answered{request, a})
}

// remove takes an object out of the cluster, and returns it.
func (s *script) remove(name string) *snapshot.Object {
	i := slices.IndexFunc(s.cluster.Objects, func(o *snapshot.Object) bool { return o.Name == name })
	o := s.cluster.Objects[i]
	s.cluster.Objects = slices.Delete(s.cluster.Objects, i, i+1)
	return o
}

// deleteNext carries the pending DELETE out, which must be that of a name.
func (s *script) deleteNext(name string) *Delete {
	s.Helper()
	request := next[*Delete](s)
	require.Equal(s, name, request.Name)
	s.remove(name)
	s.answer(request, Answer{Outcome: kube.Outcome{Removed: true}})
	return request
}

func (s *script) step(name string) *storev1.Step {
	isNamed := func(step *storev1.Step) bool { return step.GetResource().GetName() == name }
	return s.stored.Steps[slices.IndexFunc(s.stored.Steps, isNamed)]
}

func (s *script) requireEnd(state v1.Job_State, name string, phase Phase) *storev1.Step {
	s.Helper()
	require.Empty(s, s.pending)
	require.Equal(s, state.String(), s.stored.Record.GetJob().GetState().String(), s.stored.Record.GetJob().GetMessage())
	require.Equal(s, phase.String(), s.step(name).GetPhase().String())
	return s.step(name)
}
