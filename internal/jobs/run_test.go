package jobs

import (
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
)

// storeRunningJob stores "job", which has one object and is planned with some order.
func storeRunningJob(t *testing.T, order ...*v1.Order) *bolt.Store {
	db, err := bolt.Open(filepath.Join(t.TempDir(), "jobs.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	record := &storev1.Record{Uid: "uid", Sequence: 1, Caller: &storev1.Caller{User: "ci"}, Job: &v1.Job{
		Id: "job", State: v1.Job_RUNNING, Counts: &v1.Counts{}, Deadline: timestamppb.New(time.Now().Add(time.Hour)),
	}}
	_, err = db.Create(t.Context(), record, &storev1.Request{}, &v1.Event{Sequence: 1})
	require.NoError(t, err)
	lease, err := db.Claim(t.Context(), "job")
	require.NoError(t, err)
	defer lease.Release()
	step := &storev1.Step{Resource: &v1.Resource{
		ApiVersion: "v1", Kind: "ConfigMap", Name: "a", Uid: "a", State: v1.Resource_PENDING, Action: v1.Resource_DELETE,
	}}
	change := store.Change{Record: record, Graph: &storev1.Graph{Order: order}, Steps: []*storev1.Step{step}}
	require.NoError(t, lease.Commit(t.Context(), change))
	return db
}

// adoptUntilDone runs the job on a runner that has no cluster.
func adoptUntilDone(t *testing.T, db store.Store, onEvent func()) *v1.Job {
	done := make(chan *v1.Job, 1)
	runner := New(Config{Store: db, OnEvent: func(_ string, event *v1.Event) {
		onEvent()
		if event.GetJob().GetDone() {
			done <- event.GetJob()
		}
	}})
	defer runner.Close()
	require.NoError(t, runner.Adopt(t.Context()))
	select {
	case job := <-done:
		unclaimed, err := db.Unclaimed(t.Context())
		require.NoError(t, err)
		require.Empty(t, unclaimed, "no replica may take it up again")
		return job
	case <-time.After(time.Minute):
		require.FailNow(t, "the job did not end")
		return nil
	}
}

func TestAPanicFailsItsJob(t *testing.T) {
	var panicked atomic.Bool

	// The first event says that the job waits for its cluster.
	job := adoptUntilDone(t, storeRunningJob(t), func() {
		if !panicked.Swap(true) {
			panic("a bug")
		}
	})

	require.Equal(t, v1.Job_FAILED, job.GetState())
	require.Contains(t, job.GetMessage(), "internal error: a bug")
	require.EqualValues(t, 1, job.GetCounts().GetSkipped())
}

func TestAJobThatCannotEvenBeLoadedFails(t *testing.T) {
	db := storeRunningJob(t, &v1.Order{First: []int32{7}, Then: []int32{0}})

	job := adoptUntilDone(t, db, func() {})

	require.Equal(t, v1.Job_FAILED, job.GetState())
	require.Contains(t, job.GetMessage(), "index out of range")
}
