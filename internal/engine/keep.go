package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/object"
	"teardown.dev/teardown/internal/target"
)

// detachment takes a kept object away from its doomed owners.
type detachment struct {
	ref    object.Ref
	uid    string
	owners []string
}

func (r *run) detachmentOf(kept *item) detachment {
	d := detachment{ref: kept.ref, uid: kept.Resource.GetUid()}
	for _, index := range kept.Owners {
		if owner := r.items[index]; owner.doomed() {
			d.owners = append(d.owners, owner.Resource.GetUid())
		}
	}
	return d
}

func (d detachment) apply(ctx context.Context, client *kube.Client) error {
	if err := client.Detach(ctx, d.ref, d.uid, func(uid string) bool { return slices.Contains(d.owners, uid) }); err != nil {
		return fmt.Errorf("detaching the kept %s: %w", d.ref, err)
	}
	return nil
}

// clear does what must come just before an item's DELETE, and reports whether there was any.
func (r *run) clear(l *lane, it *item) bool {
	var detachments []detachment
	if it.Resource.GetOrphan() {
		// The garbage collector strips these references too, but only in kinds that it has noticed.
		for _, below := range it.descendants() {
			if d := r.detachmentOf(below); below.Resource.GetAction() == v1.Resource_KEEP && len(d.owners) > 0 {
				detachments = append(detachments, d)
			}
		}
	}
	// A controller that has the manager queued would prune in spite of the stop.
	discharges := len(it.PruningFinalizers) > 0 && it.ref.Kind == target.Application
	watches := it.ref.Kind == object.Namespace && (it.Last || it.scope.version == "")
	if it.cleared = true; len(detachments) == 0 && !discharges && !watches {
		return false
	}

	t, ref, uid, pruning := it.ticket(), it.ref, it.Resource.GetUid(), it.PruningFinalizers
	l.inFlight++
	r.spawn(func(ctx context.Context) func() {
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(kube.MaxInFlight)
		for _, d := range detachments {
			group.Go(func() error { return d.apply(groupCtx, r.client) })
		}
		var live *object.Object
		err := group.Wait()
		if err == nil && discharges {
			live, err = r.client.Edit(ctx, ref, uid, func(live *object.Object) (object.Patch, error) { return target.Discharge(live, pruning), nil })
		}
		if watches {
			r.watchNamespace(ctx, ref.Name)
		}
		return func() {
			if l.inFlight--; live != nil {
				r.see(live)
			}
			switch {
			case !t.valid() || r.halted:
			case err == nil || errors.Is(err, kube.ErrGone):
				l.stored = append(l.stored, t)
			case kube.Retryable(err):
				it.cleared = false
				r.retry(it, err, false)
			default:
				it.cleared, it.err = false, err
				r.judge(it)
			}
		}
	})
	return true
}

// keep spares an object after planning, and all that is in the job only because of it.
func (r *run) keep(it *item, action v1.Resource_Action, reason string) {
	spared := append([]*item{it}, walk(it, func(it *item) []*item {
		return append(slices.Clip(it.dependents), slices.DeleteFunc(slices.Clone(it.brought), func(b *item) bool { return !b.Dependent })...)
	})...)
	spared = slices.DeleteFunc(spared, func(it *item) bool { return it.going() || !it.isObject() })
	// All are marked before any closes, since closing one starts what follows it.
	for _, s := range spared {
		s.Resource.Action, s.LeftToNamespace = action, false
	}
	for _, s := range spared {
		if action == v1.Resource_KEEP {
			r.protect(s)
		}
	}
	for _, s := range slices.Backward(spared) {
		if s == it {
			r.close(s, v1.Resource_KEPT, reason)
		} else {
			r.close(s, v1.Resource_KEPT, "kept with "+it.ref.String()+": "+reason)
		}
	}
}

// protect changes the plan around an object that has just come to be kept.
func (r *run) protect(kept *item) {
	for _, index := range kept.Owners {
		// No policy saves it from this one.
		if host := r.items[index]; kept.Bound && host.doomed() && !host.going() && host.open() {
			r.skip(host, "the kept "+kept.ref.String()+" would die with it")
		}
	}
	for _, owner := range r.ancestors(kept) {
		if owner.doomed() && !owner.going() {
			owner.Resource.Orphan, owner.cleared = true, false
			r.touch(owner)
		}
	}
	r.rescue(kept)
}

// rescue detaches a kept object at once if a cascade may already be on its way to it.
func (r *run) rescue(kept *item) {
	d := r.detachmentOf(kept)
	if len(d.owners) == 0 || !slices.ContainsFunc(r.ancestors(kept), func(owner *item) bool { return owner.doomed() && (owner.going() || r.asked[owner]) }) {
		return
	}
	r.errands++
	r.spawn(func(ctx context.Context) func() {
		err := d.apply(ctx, r.client)
		return func() {
			if r.errands, r.unlooked = r.errands-1, true; err != nil && !r.halted {
				r.move(kept, v1.Resource_FAILED, "it is to be kept, but its owner is going: "+err.Error())
			}
		}
	})
}

// skip ends an object without asking it, and with it the owners whose cascade would.
func (r *run) skip(it *item, reason string) {
	for _, owner := range r.ancestors(it) {
		if owner.doomed() && owner.open() && !owner.going() {
			r.close(owner, v1.Resource_SKIPPED, "it would take "+it.ref.String()+" with it, and "+reason)
		}
	}
	r.close(it, v1.Resource_SKIPPED, reason)
}
