package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// These run after the loop.

// standingStops returns, in the order that they were made, one stop for each manager that may still be stopped.
func (r *run) standingStops() []*item {
	var stops []*item
	seen := map[int32]bool{}
	for _, it := range r.items {
		// One that failed may have made its patch, and then waited in vain.
		begun := it.state() == v1.Resource_DELETING || it.state() == v1.Resource_DELETED || it.state() == v1.Resource_FAILED
		if it.Task != storev1.Step_STOP || !begun || seen[it.Subject] {
			continue
		}
		seen[it.Subject] = true
		subject := r.items[it.Subject]
		if !it.lifted && subject.stop != nil && subject.state() != v1.Resource_DELETED {
			stops = append(stops, it)
		}
	}
	return stops
}

// restoreManagers undoes the stops of a cancelled job.
func (r *run) restoreManagers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	for _, stop := range slices.Backward(r.standingStops()) {
		err := r.connect(ctx)
		if err == nil {
			_, err = r.client.Edit(ctx, stop.ref, stop.Resource.GetUid(), func(live *snapshot.Object) (snapshot.Patch, error) {
				return tools.For(live).Restore(live, r.record.GetUid())
			})
		}
		if err != nil && !errors.Is(err, kube.ErrGone) {
			r.emit(v1.Event_NOTE, r.items[stop.Subject], "could not restore "+stop.ref.String()+": "+err.Error())
			continue
		}
		stop.lifted = true
		r.emit(v1.Event_NOTE, r.items[stop.Subject], "restored "+stop.ref.String())
	}
}

// noteLiftedStops finds the stops that were never made, or that something has undone. One that cannot be read is taken to hold.
func (r *run) noteLiftedStops(ctx context.Context) {
	stops := r.standingStops()
	if len(stops) == 0 || r.client == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*leastPatience)
	defer cancel()
	_, _ = r.client.Look(ctx, kube.Survey{Lenient: true, Patience: leastPatience}, func(s *snapshot.Snapshot) {
		for _, stop := range stops {
			live, err := s.Body(stop.ref)
			if err == nil {
				stop.lifted = live == nil || live.UID != stop.Resource.GetUid() || !tools.For(live).IsStopped(live)
			}
		}
	})
}

// connect gets a client for a job that was cancelled before it could resume.
func (r *run) connect(ctx context.Context) error {
	if r.client != nil {
		return nil
	}
	if time.Now().After(r.job.GetDeadline().AsTime()) {
		return errors.New("the job's identity has expired")
	}
	p, wait, err := r.engine.greet(ctx, r.record.GetCaller())
	if err != nil {
		return err
	}
	if _, err := wait(); err != nil {
		return err
	}
	if !kube.SameCluster(r.job.GetCluster(), p.cluster) {
		return errors.New("the cluster differs")
	}
	r.use(p.client)
	return nil
}
