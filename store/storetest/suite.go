// Package storetest is the conformance suite that every store passes, and the
// sample jobs that it is made of.
package storetest

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/testing/protocmp"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

const waitTimeout = 30 * time.Second

// Open opens one test's data. Called again after Close, it finds the same data.
type Open func() (store.Store, error)

// Run runs the suite. newData makes a place for an empty store.
func Run(t *testing.T, newData func(*testing.T) Open) {
	for name, test := range map[string]func(*testing.T, *storeUnderTest){
		"Empty":                       testEmpty,
		"CreateStoresEverything":      testCreate,
		"RepeatedRequest":             testRepeatedRequest,
		"ConcurrentRepeatsMakeOneJob": testConcurrentRepeats,
		"JobsNewestFirst":             testJobs,
		"StepsByIndex":                testSteps,
		"IteratorsHoldNothing":        testIteratorsHoldNothing,
		"EventsInOrder":               testEvents,
		"EventsHaveNoGaps":            testGaps,
		"BadWriteFailsAlone":          testBadWriteFailsAlone,
		"SignalsFollowCommits":        testSubscribe,
		"OneHolderAtATime":            testClaim,
		"HeldUntilReleased":           testHeld,
		"RequestedFindsOnlyOwn":       testRequested,
		"ClustersKeepCallersApart":    testClusters,
		"MatchingFilters":             testMatching,
		"LargePlan":                   testLargePlan,
		"CancelIsDurable":             testCancel,
		"DeleteOnlyFinished":          testDelete,
		"ExpireOnlyOld":               testExpire,
		"SurvivesReopening":           testReopen,
		"CancelledContext":            testCancelledContext,
		"ClosedIsUnavailable":         testClosed,
	} {
		t.Run(name, func(t *testing.T) {
			s := &storeUnderTest{open: newData(t)}
			s.start(t)
			test(t, s)
		})
	}
}

// storeUnderTest is an open store that a test can close and open again.
type storeUnderTest struct {
	store.Store
	open Open
}

func (s *storeUnderTest) start(t *testing.T) {
	opened, err := s.open()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, opened.Close()) })
	s.Store = opened
}

func (s *storeUnderTest) restart(t *testing.T) {
	require.NoError(t, s.Close())
	s.start(t)
}

// Same fails the test unless two values, which may hold messages, are equal.
func Same[T any](t testing.TB, want, got T) {
	t.Helper()
	require.Empty(t, cmp.Diff(want, got, protocmp.Transform()))
}

// All collects what an iterator yields, which must not be an error.
func All[T any](t testing.TB, items iter.Seq2[T, error]) []T {
	t.Helper()
	var all []T
	for item, err := range items {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}

func (s *storeUnderTest) record(t *testing.T, id string) *storev1.Record {
	t.Helper()
	record, err := s.Job(t.Context(), id)
	require.NoError(t, err)
	return record
}

func (s *storeUnderTest) events(t *testing.T, id string, after int64, limit int) []*v1.Event {
	t.Helper()
	events, err := s.Events(t.Context(), id, after, limit)
	require.NoError(t, err)
	return events
}

func (s *storeUnderTest) ids(t *testing.T, after uint64) []string {
	var ids []string
	for _, listed := range All(t, s.Jobs(t.Context(), after)) {
		ids = append(ids, listed.Record.GetJob().GetId())
	}
	return ids
}

func (s *storeUnderTest) unclaimed(t *testing.T) []string {
	ids, err := s.Unclaimed(t.Context())
	require.NoError(t, err)
	return ids
}

func (s *storeUnderTest) requireMissing(t *testing.T, id string) {
	t.Helper()
	ctx := t.Context()
	_, job := s.Job(ctx, id)
	_, request := s.Request(ctx, id)
	_, graph := s.Graph(ctx, id)
	_, events := s.Events(ctx, id, 0, 1)
	_, claim := s.Claim(ctx, id)
	var steps error
	for _, err := range s.Steps(ctx, id, 0) {
		steps = err
	}
	for _, err := range []error{job, request, graph, events, claim, steps, s.Cancel(ctx, id), s.Delete(ctx, id)} {
		require.ErrorIs(t, err, store.ErrNotFound)
		require.ErrorContains(t, err, id)
	}
}

func await(t *testing.T, signal <-chan struct{}) {
	t.Helper()
	select {
	case <-signal:
	case <-time.After(waitTimeout):
		t.Fatal("no signal came")
	}
}

func recordWithKey(id, user, key, digest string) *storev1.Record {
	record := Record(id)
	record.Caller.User = user
	record.RequestId = key
	record.RequestDigest = []byte(digest)
	return record
}

func testEmpty(t *testing.T, s *storeUnderTest) {
	require.NoError(t, s.Ping(t.Context()))
	require.Empty(t, s.ids(t, 0))
	require.Empty(t, s.unclaimed(t))
	expired, err := s.Expire(t.Context(), time.Now())
	require.NoError(t, err)
	require.Zero(t, expired)
	s.requireMissing(t, "ghost")
	s.restart(t)
	s.requireMissing(t, "ghost")
	for _, id := range []string{"", "\x00", "\xff"} {
		_, err := s.Job(t.Context(), id)
		require.ErrorIs(t, err, store.ErrNotFound)
	}
}

func testCreate(t *testing.T, s *storeUnderTest) {
	created, err := Create(t, s, Record("a"))
	require.NoError(t, err)
	Same(t, Record("a"), created)
	Same(t, Record("a"), s.record(t, "a"))
	Same(t, []*v1.Event{Event(1)}, s.events(t, "a", 0, 10))
	request, err := s.Request(t.Context(), "a")
	require.NoError(t, err)
	Same(t, Request("a"), request)
	graph, err := s.Graph(t.Context(), "a")
	require.NoError(t, err)
	Same(t, &storev1.Graph{}, graph)
	require.Empty(t, All(t, s.Steps(t.Context(), "a", 0)))

	_, err = Create(t, s, Record("a"))
	require.ErrorIs(t, err, store.ErrExists)
}

func testRepeatedRequest(t *testing.T, s *storeUnderTest) {
	first := Start(t, s, recordWithKey("a", "alice", "key", "spec"))
	first.End(Epoch)
	for _, id := range []string{"a", "another"} {
		again, err := Create(t, s, recordWithKey(id, "alice", "key", "spec"))
		require.NoError(t, err)
		Same(t, first.Record, again)
	}
	for _, reuse := range []*storev1.Record{
		recordWithKey("b", "alice", "key", "other spec"),
		recordWithKey("a", "alice", "other key", "spec"),
		recordWithKey("a", "bob", "key", "spec"),
	} {
		_, err := Create(t, s, reuse)
		require.ErrorIs(t, err, store.ErrExists)
	}
	for _, fresh := range []*storev1.Record{
		recordWithKey("c", "bob", "key", "spec"),
		recordWithKey("d", "alicek", "ey", "spec"),
		recordWithKey("e", "alice", "other key", "spec"),
	} {
		_, err := Create(t, s, fresh)
		require.NoError(t, err)
	}
	require.Equal(t, []string{"e", "d", "c", "a"}, s.ids(t, 0))
}

func testConcurrentRepeats(t *testing.T, s *storeUnderTest) {
	ids := make([]string, 20)
	var group errgroup.Group
	for i := range ids {
		group.Go(func() error {
			record, err := Create(t, s, recordWithKey(fmt.Sprint("job-", i), "alice", "key", "spec"))
			ids[i] = record.GetJob().GetId()
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.Equal(t, slices.Compact(ids), s.ids(t, 0))
}

func testJobs(t *testing.T, s *storeUnderTest) {
	var want []string
	for i := range 150 {
		id := fmt.Sprint("job-", i)
		_, err := Create(t, s, Record(id))
		require.NoError(t, err)
		want = slices.Insert(want, 0, id)
	}
	require.Equal(t, want, s.ids(t, 0))
	for i, listed := range All(t, s.Jobs(t.Context(), 0)) {
		require.Equal(t, want[i+1:], append([]string{}, s.ids(t, listed.Position)...))
	}

	// A position still marks the place once its job has gone.
	Start(t, s, Record("newest")).End(Epoch)
	position := All(t, s.Jobs(t.Context(), 0))[0].Position
	require.NoError(t, s.Delete(t.Context(), "newest"))
	_, err := Create(t, s, Record("later"))
	require.NoError(t, err)
	require.Equal(t, want, s.ids(t, position))
}

func testSteps(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("a"))
	job.Plan(1500)
	change := job.Next(0)
	change.Steps = []*storev1.Step{Step(0, v1.Resource_DELETED), Step(1024, v1.Resource_FAILED)}
	job.Apply(change)

	steps := All(t, s.Steps(t.Context(), "a", 0))
	require.Len(t, steps, 1500)
	for i, step := range steps {
		require.EqualValues(t, i, step.GetResource().GetIndex())
	}
	Same(t, change.Steps, []*storev1.Step{steps[0], steps[1024]})
	Same(t, steps[1498:], All(t, s.Steps(t.Context(), "a", 1498)))
	require.Empty(t, All(t, s.Steps(t.Context(), "a", 1500)))

	steps[1499].Resource.Name = "changed by a reader"
	Same(t, Step(1499, v1.Resource_PENDING), All(t, s.Steps(t.Context(), "a", 1499))[0])
	graph, err := s.Graph(t.Context(), "a")
	require.NoError(t, err)
	Same(t, Graph(), graph)
}

func testIteratorsHoldNothing(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("a"))
	job.Plan(2)
	nextJob, stopJobs := iter.Pull2(s.Jobs(t.Context(), 0))
	defer stopJobs()
	nextStep, stopSteps := iter.Pull2(s.Steps(t.Context(), "a", 0))
	defer stopSteps()
	_, err, _ := nextJob()
	require.NoError(t, err)
	_, err, _ = nextStep()
	require.NoError(t, err)

	// Either would hang if a reader that has stalled held a transaction.
	job.End(Epoch)
	require.NoError(t, s.Close())
}

func testEvents(t *testing.T, s *storeUnderTest) {
	Start(t, s, Record("a")).Plan(1)
	job := Start(t, s, Record("b"))
	job.Apply(job.Next(999))
	Start(t, s, Record("c")).Plan(1)

	events := s.events(t, "b", 0, 5000)
	require.Len(t, events, 1000)
	for i, event := range events {
		require.EqualValues(t, i+1, event.GetSequence())
	}
	Same(t, []*v1.Event{Event(256), Event(257)}, s.events(t, "b", 255, 2))
	require.Empty(t, s.events(t, "b", 1000, 10))
	require.Empty(t, s.events(t, "b", 1<<62, 10))
}

func testGaps(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("a"))
	for name, corrupt := range map[string]func(*store.Change){
		"a gap":                func(c *store.Change) { c.Events = c.Events[1:] },
		"a gap inside":         func(c *store.Change) { c.Events = slices.Delete(c.Events, 1, 2) },
		"a repeat":             func(c *store.Change) { c.Events = slices.Insert(c.Events, 0, Event(1)) },
		"the record ahead":     func(c *store.Change) { c.Record.Sequence++ },
		"the record behind":    func(c *store.Change) { c.Record.Sequence-- },
		"another job's record": func(c *store.Change) { c.Record.Job.Id = "b" },
	} {
		change := job.Next(3)
		change.Steps = []*storev1.Step{Step(0, v1.Resource_DELETED)}
		corrupt(&change)
		require.Error(t, job.Commit(t.Context(), change), name)
		Same(t, Record("a"), s.record(t, "a"))
		require.Empty(t, All(t, s.Steps(t.Context(), "a", 0)), name)
	}
	job.Apply(job.Next(3))
	require.Len(t, s.events(t, "a", 0, 10), 4)
}

func testBadWriteFailsAlone(t *testing.T, s *storeUnderTest) {
	const jobs, commits = 16, 10
	var group errgroup.Group
	var refused atomic.Int32
	for i := range jobs {
		id := fmt.Sprint("job-", i)
		job := Start(t, s, Record(id))
		group.Go(func() error {
			for range commits {
				change := job.Next(1)
				if err := job.Commit(t.Context(), change); err != nil {
					return err
				}
				job.Record = change.Record
			}
			return nil
		})
		group.Go(func() error {
			if _, err := Create(t, s, Record(id)); err != nil {
				refused.Add(1)
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, jobs, refused.Load())
	for _, id := range s.ids(t, 0) {
		require.Len(t, s.events(t, id, 0, 100), commits+1)
	}
}

func testSubscribe(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("a"))
	_, stopStalled := s.Subscribe("a")
	defer stopStalled()
	changed, stop := s.Subscribe("a")
	defer stop()

	for range 5 {
		job.Apply(job.Next(1))
		await(t, changed)
		Same(t, job.Record, s.record(t, "a"))
	}
	job.End(Epoch)
	await(t, changed)
	require.NoError(t, s.Delete(t.Context(), "a"))
	await(t, changed)
}

func testClaim(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("z"))
	for _, id := range []string{"y", "x"} {
		_, err := Create(t, s, Record(id))
		require.NoError(t, err)
	}
	require.Equal(t, []string{"y", "x"}, s.unclaimed(t))
	_, err := s.Claim(t.Context(), "z")
	require.ErrorIs(t, err, store.ErrClaimed)

	old := job.Lease
	old.Release()
	require.Equal(t, []string{"z", "y", "x"}, s.unclaimed(t))
	job.Lease, err = s.Claim(t.Context(), "z")
	require.NoError(t, err)
	require.ErrorIs(t, old.Commit(t.Context(), job.Next(1)), store.ErrClaimed)
	old.Release()
	require.Equal(t, []string{"y", "x"}, s.unclaimed(t))

	job.End(Epoch)
	require.Equal(t, []string{"y", "x"}, s.unclaimed(t))
	_, err = s.Claim(t.Context(), "z")
	require.ErrorIs(t, err, store.ErrClaimed)
}

func testHeld(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("a"))
	job.Apply(job.Next(1))
	require.True(t, job.Held())
	select {
	case <-job.Lost():
		t.Fatal("a lease that is held was lost")
	default:
	}
	job.Release()
	await(t, job.Lost())

	next, err := s.Claim(t.Context(), "a")
	require.NoError(t, err)
	defer next.Release()
	require.True(t, next.Held())
	require.False(t, job.Held())
}

func testLargePlan(t *testing.T, s *storeUnderTest) {
	const size = 100_000
	Start(t, s, Record("a")).Plan(size)
	steps := All(t, s.Steps(t.Context(), "a", 0))
	require.Equal(t, size, len(steps))
	Same(t, Step(size-1, v1.Resource_PENDING), steps[size-1])
}

func testCancel(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("a"))
	other := Start(t, s, Record("other"))
	require.NoError(t, s.Cancel(t.Context(), "a"))
	require.NoError(t, s.Cancel(t.Context(), "a"))
	await(t, job.Cancelled())
	select {
	case <-other.Cancelled():
		t.Fatal("another job was cancelled")
	default:
	}
	job.Apply(job.Next(1))
	job.Release()
	other.Release()

	s.restart(t)
	var err error
	job.Lease, err = s.Claim(t.Context(), "a")
	require.NoError(t, err)
	await(t, job.Cancelled())
	job.End(Epoch)
	require.NoError(t, s.Cancel(t.Context(), "a"))
	Same(t, job.Record, s.record(t, "a"))
	require.Equal(t, []string{"other"}, s.unclaimed(t))
}

func testDelete(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, recordWithKey("a", "alice", "key", "spec"))
	job.Plan(3)
	require.ErrorIs(t, s.Delete(t.Context(), "a"), store.ErrNotDone)
	job.End(Epoch)
	require.NoError(t, s.Delete(t.Context(), "a"))
	s.requireMissing(t, "a")

	// Both names are free again, and nothing of the old job shows through.
	Start(t, s, recordWithKey("a", "alice", "key", "other spec"))
	require.Len(t, s.events(t, "a", 0, 10), 1)
	require.Empty(t, All(t, s.Steps(t.Context(), "a", 0)))
	expired, err := s.Expire(t.Context(), Epoch.Add(time.Hour))
	require.NoError(t, err)
	require.Zero(t, expired)
}

func testExpire(t *testing.T, s *storeUnderTest) {
	Start(t, s, Record("running"))
	Start(t, s, Record("ended-late")).End(Epoch.Add(time.Hour))
	for i := range 70 {
		Start(t, s, Record(fmt.Sprint("old-", i))).End(Epoch)
	}
	expired, err := s.Expire(t.Context(), Epoch.Add(time.Hour))
	require.NoError(t, err)
	require.Equal(t, 70, expired)
	require.Equal(t, []string{"ended-late", "running"}, s.ids(t, 0))
	s.requireMissing(t, "old-69")
}

func testReopen(t *testing.T, s *storeUnderTest) {
	running := Start(t, s, Record("running"))
	done := Start(t, s, recordWithKey("done", "alice", "key", "spec"))
	running.Plan(3)
	running.Release()
	done.End(Epoch)

	s.restart(t)
	require.Equal(t, []string{"running"}, s.unclaimed(t))
	Same(t, running.Record, s.record(t, "running"))
	require.Len(t, All(t, s.Steps(t.Context(), "running", 0)), 3)
	again, err := Create(t, s, recordWithKey("new", "alice", "key", "spec"))
	require.NoError(t, err)
	Same(t, done.Record, again)

	running.Lease, err = s.Claim(t.Context(), "running")
	require.NoError(t, err)
	running.End(Epoch)
	Same(t, []*v1.Event{Event(1), Event(2), Event(3)}, s.events(t, "running", 0, 10))
	Start(t, s, Record("new"))
	require.Equal(t, []string{"new", "done", "running"}, s.ids(t, 0))
}

func testCancelledContext(t *testing.T, s *storeUnderTest) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Create(ctx, Record("a"), Request("a"), Event(1))
	require.ErrorIs(t, err, context.Canceled)
	s.requireMissing(t, "a")
}

func testClosed(t *testing.T, s *storeUnderTest) {
	job := Start(t, s, Record("a"))
	require.NoError(t, s.Close())
	_, read := s.Job(t.Context(), "a")
	_, created := Create(t, s, Record("b"))
	for _, err := range []error{read, created, s.Ping(t.Context()), job.Commit(t.Context(), job.Next(1))} {
		require.ErrorIs(t, err, store.ErrUnavailable)
	}
}
