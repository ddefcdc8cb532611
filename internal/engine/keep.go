package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// detachment takes a kept object away from its doomed owners.
type detachment struct {
	ref    snapshot.Ref
	uid    string
	owners []string
}

// detachmentOf takes a kept object from those of its doomed owners that are chosen.
func (r *run) detachmentOf(kept *item, chosen func(owner *item) bool) detachment {
	d := detachment{ref: kept.ref, uid: kept.Resource.GetUid()}
	for _, index := range kept.Owners {
		if owner := r.items[index]; owner.doomed() && chosen(owner) && kept.Resource.GetAction() == v1.Resource_KEEP {
			d.owners = append(d.owners, owner.Resource.GetUid())
		}
	}
	return d
}

// adoptionTime is how long a controller gets to adopt again what was detached from it.
const adoptionTime = time.Second

// detachedFirst returns what must be detached before an owner's DELETE.
//
// That is the exception. A live controller adopts again what it loses, and if
// its patch lands just after the garbage collector has done the orphaning, the
// kept object is left with a dead owner and is collected. So the rule is the
// Orphan DELETE first, after which nothing adopts, and then rescue. But the
// collector may not know a custom kind yet, a CRD's DELETE ignores its policy,
// and what dies with a host is deleted with none.
func (r *run) detachedFirst(owner *item) []detachment {
	var detachments []detachment
	add := func(kept *item, chosen func(*item) bool) {
		if d := r.detachmentOf(kept, chosen); len(d.owners) > 0 {
			detachments = append(detachments, d)
		}
	}
	orphans := owner.Resource.GetOrphan() && !owner.terminating
	for _, dependent := range owner.dependents {
		if dependent.Bound && dependent.Resource.GetOrphan() || orphans && owner.ref.Kind == snapshot.CRD {
			for _, below := range append(dependent.descendants(), dependent) {
				add(below, func(*item) bool { return true })
			}
		} else if t, _ := r.client.Catalog().Type(dependent.ref.Kind); orphans && (t == nil || !t.Builtin) {
			add(dependent, func(o *item) bool { return o == owner })
		}
	}
	return detachments
}

func (d detachment) apply(ctx context.Context, client *kube.Client) error {
	if err := client.Detach(ctx, d.ref, d.uid, func(uid string) bool { return slices.Contains(d.owners, uid) }); err != nil {
		return fmt.Errorf("detaching the kept %s: %w", d.ref, err)
	}
	return nil
}

// clear does what must come just before an item's DELETE, and reports whether there was any.
func (r *run) clear(l *lane, it *item) bool {
	detachments := r.detachedFirst(it)
	// A controller that has the manager queued would prune in spite of the stop.
	finishes := len(it.PruningFinalizers) > 0 && it.stop != nil && tools.TraitsOf(it.ref.Kind).StopHaltsFinalizing
	watches := it.ref.Kind == snapshot.Namespace && (it.Last || it.scope.version == "")
	if it.cleared = true; len(detachments) == 0 && !finishes && !watches {
		return false
	}

	t, ref, finish := it.ticket(), it.ref, r.finishTask(it, it.verifiedVersion)
	l.inFlight++
	r.spawn(func(ctx context.Context) func() {
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(kube.MaxInFlight)
		for _, d := range detachments {
			group.Go(func() error { return d.apply(groupCtx, r.client) })
		}
		var live *snapshot.Object
		err := group.Wait()
		if err == nil && len(detachments) > 0 {
			// An adoption that has landed by then is one that the collector knows of.
			kube.Sleep(ctx, adoptionTime)
		}
		if err == nil && finishes {
			live, err = finish(ctx)
		}
		if watches {
			r.watchNamespace(ctx, ref.Name)
		}
		return func() {
			l.inFlight--
			if live != nil && err == nil {
				// The job's own change is no sign of the controller.
				it.verifiedVersion, it.stop.Version = live.Version, live.Version
				r.see(live)
			}
			switch {
			case !t.valid() || r.halted:
			case errors.Is(err, errChanged):
				it.cleared, it.verifiedVersion = false, ""
				r.proceed(it)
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
		s.Resource.Action, s.LeftToNamespace, s.LeftTo = action, false, nil
	}
	for _, s := range spared {
		if action == v1.Resource_KEEP {
			r.protect(s)
		} else {
			r.doubtContainers(s)
		}
		r.takeBack(s)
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
	r.orphanAbove(kept)
	r.rescue(kept)
	r.doubtContainers(kept)
}

func (r *run) orphanAbove(it *item) {
	for _, owner := range r.ancestors(it) {
		// A DELETE that is under way has its policy already.
		if owner.doomed() && !owner.going() && !owner.inFlight {
			r.orphan(owner)
		}
	}
}

// doubtContainers has an object's Namespace and CRD checked again before they go.
func (r *run) doubtContainers(it *item) {
	for _, container := range []*item{r.namespaceOf(it.ref), r.crdOf(it)} {
		if container.doomed() {
			for _, above := range append(r.ancestors(container), container) {
				above.lookedAt = time.Time{}
			}
		}
	}
}

func (r *run) orphan(owner *item) {
	owner.Resource.Orphan, owner.cleared = true, false
	r.touch(owner)
}

func (it *item) keptDependent() bool {
	return it.Resource.GetAction() == v1.Resource_KEEP && len(it.Owners) > 0
}

// rescue has a kept object detached from its owners that are going or, if a
// cascade is already on its way to it, from all of them.
func (r *run) rescue(kept *item) {
	if kept.rescuing || len(kept.Owners) == 0 {
		return
	}
	kept.rescuing = true
	r.errands++
	// That it is kept is stored before anything is done about it.
	r.durably(func() {
		r.toRescue = append(r.toRescue, kept)
		r.startRescues()
	})
}

func (r *run) startRescues() {
	going := func(owner *item) bool { return owner.doomed() && (owner.going() || owner.inFlight || owner.isLeft()) }
	for len(r.toRescue) > 0 && r.rescuers < kube.MaxInFlight/2 {
		kept := r.toRescue[0]
		r.toRescue, kept.rescuing = r.toRescue[1:], false
		exposed := slices.ContainsFunc(r.ancestors(kept), func(owner *item) bool {
			return going(owner) && (!owner.Resource.GetOrphan() || !owner.sent && !owner.inFlight)
		})
		d := r.detachmentOf(kept, func(owner *item) bool { return exposed || going(owner) })
		if len(d.owners) == 0 {
			r.errands--
			continue
		}
		// While an orphaning owner is there, the collector does this for a caller who may not.
		needed := exposed || slices.ContainsFunc(d.owners, func(uid string) bool { return !r.byUID[uid].present() })
		r.rescuers++
		r.spawn(func(ctx context.Context) func() {
			err := d.apply(ctx, r.client)
			return func() {
				r.errands, r.rescuers, r.unlooked = r.errands-1, r.rescuers-1, true
				if err != nil && needed && !r.halted {
					r.move(kept, v1.Resource_FAILED, "it is to be kept, but its owner is going: "+err.Error())
				}
				r.startRescues()
			}
		})
	}
}

// rescueFrom rescues the kept dependents of an owner that is going or gone.
func (r *run) rescueFrom(owner *item) {
	for _, dependent := range owner.dependents {
		if dependent.keptDependent() {
			r.rescue(dependent)
		}
	}
}

// skip ends an object without asking it, and with it the owners whose cascade would.
func (r *run) skip(it *item, reason string) {
	for _, owner := range r.ancestors(it) {
		if owner.doomed() && owner.open() && !owner.going() {
			r.close(owner, v1.Resource_SKIPPED, "it would take "+it.ref.String()+" with it, and "+reason)
		}
	}
	r.close(it, v1.Resource_SKIPPED, reason)
	r.doubtContainers(it)
}
