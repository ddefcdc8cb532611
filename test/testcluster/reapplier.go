package testcluster

import (
	"context"
	"sync/atomic"
)

// Reapplier stands in for any controller that puts deleted objects back.
type Reapplier struct {
	*loop
	// Objects are the objects as first applied.
	Objects Refs

	count atomic.Int64
}

// StartReapplier applies a manifest, and applies again whichever of its objects
// disappears while the condition holds. A nil condition always holds.
func (c *Cluster) StartReapplier(
	ctx context.Context, namespace, manifest string, while func(context.Context) (bool, error),
) (*Reapplier, error) {
	objects, err := parseManifest(manifest)
	if err != nil {
		return nil, err
	}
	refs, err := c.apply(ctx, namespace, objects)
	if err != nil {
		return nil, err
	}
	r := &Reapplier{loop: c.newLoop(), Objects: refs}
	missing, err := r.watchSet(ctx, c, refs)
	if err != nil {
		return nil, err
	}
	r.run(1, func(ctx context.Context, _ string) error {
		gone := missing()
		if len(gone) == 0 {
			return nil
		}
		if while != nil {
			holds, err := while(ctx)
			if err != nil {
				return err
			}
			if !holds {
				return errNotYet // No watch says when the condition holds again.
			}
		}
		r.count.Add(1)
		_, err := c.apply(ctx, namespace, pick(objects, gone))
		return err
	})
	return r, nil
}

// Attempts is how often it has set out to put something back.
func (r *Reapplier) Attempts() int { return int(r.count.Load()) }

// WhileExists is a condition that holds as long as ref exists.
func (c *Cluster) WhileExists(ref Ref) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) { return c.Exists(ctx, ref) }
}
