package driver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
)

// start makes a request beside the loop, and reports its answer.
func (d *driver) start(request executor.Request) {
	ctx := d.requests
	if _, replacesLast := request.(*executor.AwaitChange); replacesLast {
		d.cancelAwaitChange()
		ctx, d.cancelAwaitChange = context.WithCancel(ctx)
	}
	d.goTask(func() {
		if deadline := request.Deadline(); !deadline.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, deadline)
			defer cancel()
		}
		answer := d.call(ctx, request)
		d.inbox <- report{event: executor.Answered{Request: request, Answer: answer}}
	})
}

func (d *driver) call(ctx context.Context, request executor.Request) (a executor.Answer) {
	client := d.client.Load()
	switch r := request.(type) {
	case *executor.Connect:
		client, a = d.Connect(ctx, r)
		d.client.Store(client)
	case *executor.Read:
		a = read(ctx, client, r)
	case *executor.Get:
		a.Live, a.Err = client.Get(ctx, r.Ref, false)
	case *executor.GetBody:
		a.Live, a.Err = client.Read(ctx, r.Ref)
	case *executor.Await:
		a.Live, a.Err = client.Await(ctx, r.Ref, r.Until)
	case *executor.Delete:
		a.Outcome, a.Err = client.Delete(ctx, r.Deletion)
	case *executor.DeleteIf:
		a.Live, a.Err = client.DeleteIf(ctx, r.Ref, r.UID, r.Wanted)
	case *executor.DryRun:
		a.Err = dryRun(ctx, client, r)
	case *executor.Create:
		a.Live, a.Err = client.Create(ctx, r.Ref, r.Body)
	case *executor.Patch:
		a.Live, a.Err = client.Patch(ctx, r.Object, r.Patch)
	case *executor.Edit:
		a.Live, a.Err = client.Edit(ctx, r.Ref, r.UID, r.Change)
	case *executor.Detach:
		a.Err = detach(ctx, client, r.Detachments)
	case *executor.ForceFinalizers:
		d.Audit.Warn("forcing finalizers", "object", r.Ref.String(), "uid", r.UID, "finalizers", r.Names)
		a.Err = client.RemoveFinalizers(ctx, r.Ref, r.UID, r.Names)
	case *executor.Watch:
		a.Err = client.Watch(ctx, r.Scope, r.Version, d.observe)
	case *executor.WatchNamespace:
		var follow func()
		follow, a.Err = client.WatchNamespace(ctx, r.Name, d.observe)
		if a.Err == nil {
			d.goTask(follow)
		}
	case *executor.AwaitChange:
		if len(r.Sources) > 0 {
			client.AwaitChange(ctx, r.Sources)
		}
	default:
		panic(fmt.Sprintf("the driver does not know the request %T", request))
	}
	return a
}

func (d *driver) observe(change kube.Change) {
	d.inbox <- report{event: executor.Observed{Change: change}}
}

func read(ctx context.Context, client *kube.Client, r *executor.Read) (a executor.Answer) {
	var identifying sync.WaitGroup
	var identifyErr error
	if r.Identify {
		identifying.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.Options.RetryFor, time.Minute))
			defer cancel()
			a.Cluster, identifyErr = client.Identify(ctx)
		})
	}
	switch {
	case r.Scans():
		// A kind that is new may hold a dependent.
		_, a.Err = client.Discover(ctx)
	case r.Identify && !client.Catalog().Complete():
		// A kind that was missing may be back. If this fails, it stays unknown.
		_, _ = client.Discover(ctx)
	}
	if a.Err == nil {
		a.Snapshot, a.Err = client.ReadSnapshot(ctx, r.Options, func(s *snapshot.Snapshot) { r.Query(s, time.Now()) })
	}
	identifying.Wait()
	if !r.Options.TolerateErrors {
		a.Err = cmp.Or(a.Err, identifyErr)
	}
	return a
}

func dryRun(ctx context.Context, client *kube.Client, r *executor.DryRun) error {
	if r.Patch != "" {
		if err := client.DryRun(ctx, r.Ref, r.Patch); err != nil {
			return err
		}
	}
	if r.Delete {
		return client.DryRun(ctx, r.Ref, "")
	}
	return nil
}

func detach(ctx context.Context, client *kube.Client, detachments []executor.Detachment) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.MaxInFlight)
	for _, d := range detachments {
		group.Go(func() error {
			err := client.Detach(ctx, d.Ref, d.UID, func(owner string) bool { return slices.Contains(d.Owners, owner) })
			if err != nil {
				return fmt.Errorf("detaching the kept %s: %w", d.Ref, err)
			}
			return nil
		})
	}
	return group.Wait()
}
