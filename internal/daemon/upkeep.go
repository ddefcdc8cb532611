package daemon

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const upkeepEvery = 3 * time.Second

// startUpkeep runs each chore now, and then every few seconds.
func (d *Daemon) startUpkeep(ctx context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var chores sync.WaitGroup
	for _, chore := range []func(context.Context){d.adopt, d.expire, d.readiness.recheck} {
		chores.Go(func() { wait.UntilWithContext(ctx, chore, upkeepEvery) })
	}
	d.onStop(func() error {
		cancel()
		chores.Wait()
		return nil
	})
	return nil
}

func (d *Daemon) adopt(ctx context.Context) {
	if err := d.engine.Adopt(ctx); err != nil && ctx.Err() == nil {
		d.log.Error("unfinished jobs were not resumed", "error", err)
	}
}

func (d *Daemon) expire(ctx context.Context) {
	if d.options.Retention == 0 {
		return
	}
	count, err := d.store.Expire(ctx, time.Now().Add(-d.options.Retention))
	if count > 0 {
		d.log.Info("expired finished jobs", "count", count)
	}
	if err != nil && ctx.Err() == nil {
		d.log.Error("finished jobs were not expired", "error", err)
	}
}
