package kube

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"teardown.dev/teardown/internal/snapshot"
)

// faultyRetryTime is how long a read is retried once its kind is known to fail.
const faultyRetryTime = time.Second

// ReadOptions says how to read a snapshot.
type ReadOptions struct {
	// RetryFor is how long a failing read is retried. The default is 30 seconds.
	RetryFor time.Duration
	// TolerateErrors hands every failure to the snapshot. Otherwise one that might
	// pass ends the whole read: a plan must not take an outage for an empty cluster.
	TolerateErrors bool
	// MinVersions gives the versions at which a cached list is recent enough.
	MinVersions func(snapshot.Scope) string
}

// ReadSnapshot makes a fresh snapshot, and fills it with whatever a pure function of it asks for.
func (c *Client) ReadSnapshot(
	ctx context.Context, options ReadOptions, decide func(*snapshot.Snapshot),
) (*snapshot.Snapshot, error) {
	s := snapshot.NewSnapshot(c.Catalog())
	err := s.Fill(func() { decide(s) }, func(reads []snapshot.Read) ([]snapshot.Answer, error) {
		return c.loadAll(ctx, s, reads, options)
	})
	return s, cmp.Or(ctx.Err(), err)
}

// loadAll makes a snapshot's reads side by side.
func (c *Client) loadAll(
	ctx context.Context, s *snapshot.Snapshot, reads []snapshot.Read, options ReadOptions,
) ([]snapshot.Answer, error) {
	answers := make([]snapshot.Answer, len(reads))
	group, ctx := errgroup.WithContext(ctx)
	// More than are sent at once, since those that wait to retry are not in flight.
	group.SetLimit(4 * MaxInFlight)
	for i, read := range reads {
		if read.DryRun {
			group.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, cmp.Or(options.RetryFor, writeTimeout))
				defer cancel()
				answers[i].Err = c.DryRun(ctx, refOf(read), read.Patch)
				return nil
			})
			continue
		}
		// A second consistent list of a kind can wait 100 ms for the cache, and
		// the first has already shown how far the cache has come.
		minVersion, listed := s.Listed(read.Scope)
		if !listed && options.MinVersions != nil {
			minVersion = options.MinVersions(read.Scope)
		}
		group.Go(func() error {
			answers[i] = c.load(ctx, read, minVersion, cmp.Or(options.RetryFor, readRetryTime))
			if options.TolerateErrors {
				return nil
			}
			return c.checkForOutage(ctx, read, answers[i].Err)
		})
	}
	return answers, group.Wait()
}

// checkForOutage returns an error if a read's failure may be that of the whole cluster. A kind that fails
// alone is marked as faulty and goes uninspected, or one faulty extension would stop every job in the cluster.
func (c *Client) checkForOutage(ctx context.Context, read snapshot.Read, err error) error {
	if !Retryable(err) || NeedsRepair(err) {
		return nil
	}
	if c.failsAlone(ctx, read, err) {
		c.faulty.Store(read.Kind, true)
		return nil
	}
	return unreachable("reading "+read.Kind.String(), err)
}

// failsAlone reports whether a custom kind keeps failing while the API server itself is well.
func (c *Client) failsAlone(ctx context.Context, read snapshot.Read, err error) bool {
	t, _ := c.Catalog().Type(read.Kind)
	if t == nil || t.Builtin {
		return false
	}
	serverAnswered := errors.As(err, new(apierrors.APIStatus))
	if !serverAnswered || Classify(err) == Throttled || apierrors.IsUnauthorized(err) {
		return false
	}
	if _, err := c.asServer().getAs(ctx, namespaces, snapshot.Ref{Name: "kube-system"}, false); Retryable(err) {
		return false
	}
	// The server may have come back only just now.
	return c.load(ctx, read, "", faultyRetryTime).Err != nil
}
