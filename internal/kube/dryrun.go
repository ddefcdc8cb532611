package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"teardown.dev/teardown/internal/snapshot"
)

// dryRunRetryTime is how long a dry run is repeated while it gets no answer.
const dryRunRetryTime = 3 * time.Second

// DryRun asks whether a merge patch would be accepted or, if the patch is "", the object's
// DELETE. It returns nil, an *snapshot.Denial, or another error if that is unknown.
// Use it only on kinds for which Snapshot.HonoursDryRun holds.
func (c *Client) DryRun(ctx context.Context, ref snapshot.Ref, patch string) error {
	var denial *snapshot.Denial
	err := retry(ctx, dryRunRetryTime, func() (err error) {
		if patch == "" {
			_, err = c.Delete(ctx, Deletion{Ref: ref, dryRun: true})
		} else {
			err = c.withType(ctx, ref.Kind, func(t *snapshot.Type) error { return c.dryRunUpdate(ctx, t, ref, patch) })
		}
		denial = denialOf(err)
		if denial != nil {
			return nil
		}
		return err
	})
	if denial != nil {
		return denial
	}
	return err
}

func (c *Client) dryRunUpdate(ctx context.Context, t *snapshot.Type, ref snapshot.Ref, patch string) error {
	_, err := c.merge(ctx, t, ref, []byte(patch), true)
	if isNotFound(err, ref.Name) {
		return nil
	}
	return err
}

// denialOf returns nil unless an error shows that the same request, made in earnest, would fail too.
func denialOf(err error) *snapshot.Denial {
	if err == nil {
		return nil
	}
	webhook := snapshot.FailedWebhook(err)
	switch {
	case webhook != "":
		return &snapshot.Denial{Err: err, FailedWebhook: webhook}
	case Classify(err) != Denied && (Retryable(err) || apierrors.IsConflict(err)):
		return nil
	}
	return &snapshot.Denial{Err: err, ByRBAC: Classify(err) == Forbidden}
}
