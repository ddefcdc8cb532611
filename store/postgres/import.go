package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
)

// Imported counts what Import did.
type Imported struct {
	// Jobs were copied, and Unfinished of those carry on.
	Jobs, Unfinished int
	// Present were there from an earlier import, and are left as they are.
	Present int
}

// Import copies every job from a store that nobody else is using, in one transaction.
// Jobs whose cluster has no name are given the name in cluster.
func (s *Store) Import(ctx context.Context, from store.Store, cluster string) (Imported, error) {
	if err := s.Ping(ctx); err != nil {
		return Imported{}, err
	}
	var ids []string
	for listed, err := range from.Jobs(ctx, 0) {
		if err != nil {
			return Imported{}, err
		}
		ids = append(ids, listed.Record.GetJob().GetId())
	}
	var count Imported
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		for _, id := range slices.Backward(ids) {
			j, err := readWholeJob(ctx, from, id)
			if err != nil {
				return err
			}
			j.setDefaultCluster(cluster)
			if err := j.insert(ctx, tx, &count); err != nil {
				return jobError(id, err)
			}
		}
		return nil
	})
	if err != nil {
		return Imported{}, err
	}
	return count, nil
}

// wholeJob is all that a store has of a job.
type wholeJob struct {
	store.Change
	request   *storev1.Request
	cancelled bool
}

func readWholeJob(ctx context.Context, from store.Store, id string) (*wholeJob, error) {
	j := &wholeJob{}
	var errs [4]error
	j.Record, errs[0] = from.Job(ctx, id)
	j.request, errs[1] = from.Request(ctx, id)
	j.Graph, errs[2] = from.Graph(ctx, id)
	j.Events, errs[3] = from.Events(ctx, id, 0, int(j.Record.GetSequence()))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	for step, err := range from.Steps(ctx, id, 0) {
		if err != nil {
			return nil, err
		}
		j.Steps = append(j.Steps, step)
	}
	if j.Record.GetJob().GetDone() {
		return j, nil
	}
	// A cancellation is visible only through a lease.
	lease, err := from.Claim(ctx, id)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	select {
	case <-lease.Cancelled():
		j.cancelled = true
	default:
	}
	return j, nil
}

func (j *wholeJob) setDefaultCluster(cluster string) {
	if j.Record.GetCaller() == nil || j.Record.GetCaller().GetCluster() != "" {
		return
	}
	j.Record = proto.CloneOf(j.Record)
	j.Record.Caller.Cluster = cluster
	if planned := j.Record.GetJob().GetCluster(); planned != nil {
		planned.Name = cluster
	}
}

func (j *wholeJob) insert(ctx context.Context, tx pgx.Tx, count *Imported) error {
	if j.Record.GetCaller().GetUser() == "" {
		return errors.New("it has no user, so it would run with teardownd's own rights: only a server's file can be imported")
	}
	c, err := encodeChange(j.Record.GetJob().GetId(), 0, j.Change)
	if err != nil {
		return err
	}
	args, err := insertJobArgs(j.Record, j.request, c)
	if err != nil {
		return err
	}
	var position int64
	err = tx.QueryRow(ctx, insertJobSQL, args...).Scan(&position)
	if errors.Is(err, pgx.ErrNoRows) {
		count.Present++
		return j.checkPresent(ctx, tx)
	}
	if err != nil {
		return err
	}
	count.Jobs++
	if c.ended == nil {
		count.Unfinished++
	}
	_, err = tx.Exec(ctx, `
		WITH steps AS (
			INSERT INTO teardown_steps SELECT $1::bigint, * FROM unnest($2::integer[], $3::bytea[])
		), events AS (
			INSERT INTO teardown_events SELECT $1::bigint, n, event FROM unnest($4::bytea[]) WITH ORDINALITY e(event, n)
		)
		UPDATE teardown_jobs SET cancelled = true WHERE position = $1 AND $5`,
		position, c.indexes, c.steps, c.events, j.cancelled)
	return err
}

// checkPresent returns an error unless the row that conflicts with this job is the same job.
func (j *wholeJob) checkPresent(ctx context.Context, tx pgx.Tx) error {
	var data []byte
	const sql = "SELECT record FROM teardown_jobs WHERE id = $1 OR request_key = $2"
	err := tx.QueryRow(ctx, sql, j.Record.GetJob().GetId(), requestKey(j.Record)).Scan(&data)
	if err != nil {
		return err
	}
	present, err := decode[storev1.Record](data)
	if err == nil && present.GetUid() != j.Record.GetUid() {
		err = fmt.Errorf("its ID or request ID is %w by job %q in the database: forget one of the two, and import again",
			store.ErrExists, present.GetJob().GetId())
	}
	return err
}
