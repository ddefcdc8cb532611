package daemon

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	taskInterval = 3 * time.Second
	// adoptInterval is short, since it adds to how long a dead replica's jobs wait to be resumed.
	adoptInterval = 500 * time.Millisecond
)

// startPeriodicTasks runs each background task now, and then at its interval.
func (d *Daemon) startPeriodicTasks(ctx context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	repeat := func(every time.Duration, task func(context.Context)) {
		tasks.Go(func() { wait.UntilWithContext(ctx, task, every) })
	}
	repeat(adoptInterval, d.adopt)
	repeat(taskInterval, d.expire)
	repeat(taskInterval, func(ctx context.Context) { d.readiness.recheck(ctx, d.store.Ping) })
	d.onStop(func() error {
		cancel()
		tasks.Wait()
		return nil
	})
	return nil
}

func (d *Daemon) adopt(ctx context.Context) {
	if err := d.runner.Adopt(ctx); d.shouldLog(ctx, err) {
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
	if d.shouldLog(ctx, err) {
		d.log.Error("finished jobs were not expired", "error", err)
	}
}

// shouldLog is false while the store is unreachable, since readiness already reports that once.
func (d *Daemon) shouldLog(ctx context.Context, err error) bool {
	return err != nil && d.store.Ping(ctx) == nil
}
