package store_test

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/bolt"
	"teardown.dev/teardown/store/postgres"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/testdb"
)

const (
	writers  = 32
	replicas = 3
)

// workload is a job's objects, and how many change in each commit.
type workload struct {
	name           string
	objects, group int
}

// BenchmarkCapacity writes whole jobs as the executor does, with no cluster to wait for.
func BenchmarkCapacity(b *testing.B) {
	for _, job := range []workload{{"small", 10, 10}, {"large", 1000, 100}} {
		b.Run("bbolt/"+job.name, func(b *testing.B) {
			s, err := bolt.Open(filepath.Join(b.TempDir(), "jobs.db"))
			require.NoError(b, err)
			job.measure(b, s)
		})
		b.Run("postgres/"+job.name, func(b *testing.B) {
			url, err := testdb.For(b).NewDatabase(b.Context())
			require.NoError(b, err)
			stores := make([]store.Store, replicas)
			for i := range stores {
				stores[i], err = postgres.Open(b.Context(), url, nil)
				require.NoError(b, err)
			}
			job.measure(b, stores...)

			conn, err := pgx.Connect(b.Context(), url)
			require.NoError(b, err)
			var size float64
			require.NoError(b, conn.QueryRow(b.Context(),
				"SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables").Scan(&size))
			require.NoError(b, conn.Close(b.Context()))
			b.ReportMetric(size/float64(b.N*job.objects), "diskB/object")
		})
	}
}

func (job workload) measure(b *testing.B, stores ...store.Store) {
	var started, commits, events atomic.Int64
	var group errgroup.Group
	b.ResetTimer()
	for i := range writers {
		group.Go(func() error {
			for started.Add(1) <= int64(b.N) {
				err := job.write(b.Context(), stores[i%len(stores)], func(change store.Change) {
					commits.Add(1)
					events.Add(int64(len(change.Events)))
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(b, group.Wait())
	b.StopTimer()
	seconds := b.Elapsed().Seconds()
	b.ReportMetric(float64(b.N)/seconds, "jobs/s")
	b.ReportMetric(float64(commits.Load())/seconds, "commits/s")
	b.ReportMetric(float64(events.Load())/seconds, "events/s")
	for _, s := range stores {
		require.NoError(b, s.Close())
	}
}

func (job workload) write(ctx context.Context, s store.Store, stored func(store.Change)) error {
	id := rand.Text()
	record := storetest.Record(id)
	record.RequestId = id
	if _, err := s.Unfinished(ctx, record.GetCaller()); err != nil {
		return err
	}
	if _, err := s.Create(ctx, record, storetest.Request(id), storetest.Event(1)); err != nil {
		return err
	}
	lease, err := s.Claim(ctx, id)
	if err != nil {
		return err
	}
	defer lease.Release()
	for _, change := range job.changes(record) {
		if err := lease.Commit(ctx, change); err != nil {
			return err
		}
		stored(change)
	}
	return nil
}

// changes are the plan, two events for each object, and the end.
func (job workload) changes(record *storev1.Record) (all []store.Change) {
	add := func(change store.Change) {
		record = proto.CloneOf(record)
		for _, event := range change.Events {
			record.Sequence++
			event.Sequence = record.GetSequence()
			event.Time = timestamppb.Now()
			event.Counts = &v1.Counts{Total: int32(job.objects)}
		}
		change.Record = record
		record.Job.State = v1.Job_RUNNING
		all = append(all, change)
	}
	add(store.Change{Graph: storetest.Graph(), Steps: job.steps(v1.Resource_PENDING), Events: []*v1.Event{{}}})
	for _, state := range []v1.Resource_State{v1.Resource_DELETING, v1.Resource_DELETED} {
		for steps := range slices.Chunk(job.steps(state), job.group) {
			change := store.Change{Steps: steps}
			for _, step := range steps {
				change.Events = append(change.Events, &v1.Event{Type: v1.Event_RESOURCE, Resource: step.GetResource()})
			}
			add(change)
		}
	}
	add(store.Change{Events: []*v1.Event{{}}})
	record.Job.State = v1.Job_SUCCEEDED
	record.Job.Done = true
	record.Job.EndTime = timestamppb.Now()
	return all
}

func (job workload) steps(state v1.Resource_State) []*storev1.Step {
	steps := make([]*storev1.Step, job.objects)
	now := timestamppb.Now()
	for i := range steps {
		steps[i] = storetest.Step(i, state)
		r := steps[i].GetResource()
		r.Uid = "0b0e5c1e-7f0a-4c55-9d5e-3f6a1c2b4d8e"
		r.Why = "it is in the manifest"
		r.StartTime = now
		r.Deadline = now
	}
	return steps
}
