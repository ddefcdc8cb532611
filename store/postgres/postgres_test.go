package postgres_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
	"teardown.dev/teardown/store/postgres"
	"teardown.dev/teardown/store/storetest"
	"teardown.dev/teardown/test/testdb"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Open {
		url := newDatabase(t)
		return func() (store.Store, error) { return postgres.Open(t.Context(), url, nil) }
	})
}

func TestReplicasShareJobs(t *testing.T) {
	url := newDatabase(t)
	holder := open(t, url)
	other := open(t, url)
	job := storetest.Start(t, holder, storetest.Record("a"))
	_, err := other.Claim(t.Context(), "a")
	require.ErrorIs(t, err, store.ErrClaimed)

	changed, stop := other.Subscribe("a")
	defer stop()
	for range 20 {
		job.Apply(job.Next(1))
		await(t, changed)
		record, err := other.Job(t.Context(), "a")
		require.NoError(t, err)
		storetest.Same(t, job.Record, record)
	}
	require.NoError(t, other.Cancel(t.Context(), "a"))
	await(t, job.Cancelled())

	require.NoError(t, holder.Close())
	require.False(t, job.Held())
	next, err := other.Claim(t.Context(), "a")
	require.NoError(t, err, "a replica that stops must free its jobs at once")
	await(t, next.Cancelled())
}

func TestRacesHaveOneWinner(t *testing.T) {
	url := newDatabase(t)
	replicas := make([]*postgres.Store, 4)
	var group errgroup.Group
	for i := range replicas {
		group.Go(func() (err error) {
			replicas[i], err = postgres.Open(t.Context(), url, nil)
			return err
		})
	}
	require.NoError(t, group.Wait(), "they all make the tables at once")
	for _, s := range replicas {
		t.Cleanup(func() { require.NoError(t, s.Close()) })
	}

	const jobs = 200
	var created, claimed atomic.Int32
	for i := range jobs * len(replicas) {
		s := replicas[i%len(replicas)]
		id := fmt.Sprint("job-", i/len(replicas))
		group.Go(func() error {
			if _, err := storetest.Create(t, s, storetest.Record(id)); err == nil {
				created.Add(1)
			}
			if _, err := s.Claim(t.Context(), id); err == nil {
				claimed.Add(1)
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, jobs, created.Load())
	require.EqualValues(t, jobs, claimed.Load())

	var connections int
	const countConnections = "SELECT count(*) FROM pg_stat_activity " +
		"WHERE datname = current_database() AND application_name = 'teardownd'"
	require.NoError(t, connectDirectly(t, url).QueryRow(t.Context(), countConnections).Scan(&connections))
	require.InDelta(t, 5*len(replicas), connections, float64(4*len(replicas)), "each has from 1 to 9")
}

func TestAReplicaThatIsCutOffLetsGoFirst(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	linked, network := proxyURL(t, url)
	holder := open(t, linked)
	other := open(t, url)
	job := storetest.Start(t, holder, storetest.Record("a"))
	idle := storetest.Start(t, holder, storetest.Record("idle"))

	reconnect := network.cut(t)
	// This commit is on its way when the job is taken over, and arrives after.
	late := make(chan error)
	go func() { late <- job.Commit(t.Context(), job.Next(5)) }()
	awaitClaim(t, other, "idle")
	require.False(t, idle.Held())
	await(t, idle.Lost())
	next := &storetest.Job{Lease: awaitClaim(t, other, "a"), Record: job.Record}
	require.ErrorIs(t, <-late, store.ErrUnavailable)
	_, err := holder.Job(t.Context(), "a")
	require.ErrorIs(t, err, store.ErrUnavailable)

	reconnect()
	require.Eventually(t, func() bool { return holder.Ping(t.Context()) == nil }, waitTimeout, pollInterval)
	require.False(t, idle.Held())
	require.ErrorIs(t, idle.Commit(t.Context(), idle.Next(1)), store.ErrClaimed)
	job.Release()
	require.NoError(t, next.Commit(t.Context(), next.Next(1)))
	events, err := holder.Events(t.Context(), "a", 0, 10)
	require.NoError(t, err)
	require.Len(t, events, 2)
}

func TestTheDatabaseFencesWhateverTheClocksSay(t *testing.T) {
	url := newDatabase(t)
	holder := open(t, url)
	other := open(t, url)
	job := storetest.Start(t, holder, storetest.Record("a"))
	// The holder's session stays alive, so it has no reason to doubt its lease.
	execute(t, url, "UPDATE teardown_jobs SET holder = NULL")
	awaitClaim(t, other, "a")
	require.True(t, job.Held())

	change := job.Next(1)
	change.Steps = append(change.Steps, storetest.Step(0, v1.Resource_DELETED))
	require.ErrorIs(t, job.Commit(t.Context(), change), store.ErrClaimed)
	require.False(t, job.Held())
	require.Empty(t, storetest.All(t, other.Steps(t.Context(), "a", 0)))
	events, err := other.Events(t.Context(), "a", 0, 10)
	require.NoError(t, err)
	require.Len(t, events, 1)
}

func TestARefusedCommitKeepsTheLease(t *testing.T) {
	url := newDatabase(t)
	s := open(t, url)
	job := storetest.Start(t, s, storetest.Record("a"))
	// As on a full disk, rows can be changed but not added.
	execute(t, url, "ALTER TABLE teardown_events ADD CONSTRAINT jammed CHECK (false) NOT VALID")
	require.ErrorIs(t, job.Commit(t.Context(), job.Next(1)), store.ErrUnavailable)
	require.True(t, job.Held())
	record, err := open(t, url).Job(t.Context(), "a")
	require.NoError(t, err)
	storetest.Same(t, job.Record, record)

	execute(t, url, "ALTER TABLE teardown_events DROP CONSTRAINT jammed")
	job.Apply(job.Next(1))
}

func TestRenewalMakesUpForLostMessages(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	s := open(t, url)
	job := storetest.Start(t, s, storetest.Record("held"))
	_, err := storetest.Create(t, s, storetest.Record("stranded"))
	require.NoError(t, err)

	// Simulate a claim whose answer was lost, and a cancellation whose notification was lost.
	execute(t, url, `
		UPDATE teardown_jobs SET (holder, claim) = (SELECT holder, claim - 1 FROM teardown_jobs WHERE id = 'held')
		WHERE id = 'stranded';
		UPDATE teardown_jobs SET cancelled = true WHERE id = 'held'`)
	awaitClaim(t, s, "stranded")
	await(t, job.Cancelled())
	job.Apply(job.Next(1))
}

func TestAnOutageIsUnavailableAndPasses(t *testing.T) {
	t.Parallel()
	server := testdb.For(t)
	url, err := server.NewDatabase(t.Context())
	require.NoError(t, err)
	s := open(t, url)
	job := storetest.Start(t, s, storetest.Record("a"))
	job.Plan(3)
	changed, stop := s.Subscribe("b")
	defer stop()

	require.NoError(t, server.Down())
	await(t, changed)
	newReplica := open(t, url)
	_, read := s.Job(t.Context(), "a")
	_, created := storetest.Create(t, s, storetest.Record("b"))
	errs := []error{read, created, s.Ping(t.Context()), newReplica.Ping(t.Context()), job.Commit(t.Context(), job.Next(1))}
	for _, err := range errs {
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.NotContains(t, err.Error(), server.Password)
	}
	job.Release()

	require.NoError(t, server.Up(t.Context()))
	job.Lease = awaitClaim(t, newReplica, "a")
	job.End(storetest.Epoch)
	require.Eventually(t, func() bool {
		record, _ := s.Job(t.Context(), "a")
		return record.GetJob().GetDone()
	}, waitTimeout, pollInterval)
	require.Len(t, storetest.All(t, s.Steps(t.Context(), "a", 0)), 3)
}

func TestARefusalFailsOpen(t *testing.T) {
	url := newDatabase(t)
	newer := newDatabase(t)
	require.NoError(t, open(t, newer).Close())
	execute(t, newer, "UPDATE teardown_schema SET version = 99")
	for want, bad := range map[string]string{
		"password authentication failed": strings.Replace(url, shared.Password, "hunter2", 1),
		"does not exist":                 strings.Replace(url, "/test", "/missing", 1),
		"a newer teardown":               newer,
	} {
		_, err := postgres.Open(t.Context(), bad, nil)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
