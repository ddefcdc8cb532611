package daemon

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	upkeepEvery = 3 * time.Second
	// adoptEvery is part of the time that a dead replica's jobs stand still.
	adoptEvery = 500 * time.Millisecond
)

// startUpkeep runs each chore now, and then again and again.
func (d *Daemon) startUpkeep(ctx context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var chores sync.WaitGroup
	repeat := func(every time.Duration, chore func(context.Context)) {
		chores.Go(func() { wait.UntilWithContext(ctx, chore, every) })
	}
	repeat(adoptEvery, d.adopt)
	repeat(upkeepEvery, d.expire)
	repeat(upkeepEvery, func(ctx context.Context) { d.readiness.recheck(ctx, d.store.Ping) })
	d.onStop(func() error {
		cancel()
		chores.Wait()
		return nil
	})
	return nil
}

func (d *Daemon) adopt(ctx context.Context) {
	if err := d.runner.Adopt(ctx); d.isNews(ctx, err) {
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
	if d.isNews(ctx, err) {
		d.log.Error("finished jobs were not expired", "error", err)
	}
}

// isNews keeps chores quiet while the store is away, which readiness reports once.
func (d *Daemon) isNews(ctx context.Context, err error) bool {
	return err != nil && d.store.Ping(ctx) == nil
}
