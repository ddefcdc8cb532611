package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
)

// history plays a job and its retries, each of which gets part of the way, while people change the
// cluster in between. Beside the cluster it keeps what a retry cannot see, and is judged by.
type history struct {
	*model
	dice
	// all holds every object that there has been, each after its owners.
	all     []*snapshot.Object
	targets map[string]bool
	// owners gives each object's owners, as if no job had stripped a reference.
	owners map[string][]*snapshot.Object
	// stripped holds the references that a job may have stripped, as the UIDs of dependent and owner.
	stripped map[[2]string]bool
	// planned holds what any plan was to delete.
	planned map[string]bool
	// spared holds what somebody has detached, adopted, marked or kept, and all that was below it.
	spared map[string]bool
}

var historyKinds = []schema.GroupKind{snapshot.ConfigMap, snapshot.Secret, widgetKind}

func newHistory(t *rapid.T) *history {
	h := &history{
		model:    newModel(),
		dice:     dice{t},
		targets:  map[string]bool{},
		owners:   map[string][]*snapshot.Object{},
		stripped: map[[2]string]bool{},
		planned:  map[string]bool{},
		spared:   map[string]bool{},
	}
	for i := range 4 + h.roll(8) {
		var owners []*snapshot.Object
		for range min(i, []int{0, 1, 1, 1, 2}[h.roll(5)]) {
			owners = append(owners, h.pick(h.objects))
		}
		owners = slices.Compact(owners)
		o := h.add(historyKinds[h.roll(len(historyKinds))], "a", fmt.Sprint("n", i), nil, owners...)
		h.owners[o.UID] = owners
		switch {
		case len(owners) == 0 && !h.oneIn(5):
			h.target(o)
			h.targets[o.UID] = true
		case h.oneIn(6):
			annotate(o, keep.Key, "true")
		}
		if h.oneIn(2) {
			finalize(o)
		}
	}
	h.all = slices.Clone(h.objects)
	return h
}

func (h *history) exists(o *snapshot.Object) bool { return slices.Contains(h.objects, o) }

func hasReference(o, owner *snapshot.Object) bool {
	return slices.ContainsFunc(o.Owners, func(reference snapshot.Owner) bool { return reference.UID == owner.UID })
}

func dropReference(o, owner *snapshot.Object) {
	o.Owners = slices.DeleteFunc(slices.Clone(o.Owners), func(reference snapshot.Owner) bool {
		return reference.UID == owner.UID
	})
}

// remove deletes an object. The garbage collector follows at once, or not before the next plan.
func (h *history) remove(o *snapshot.Object) {
	if len(o.Finalizers) > 0 {
		o.Deletion = time.Unix(1, 0)
		return
	}
	h.objects = slices.DeleteFunc(h.objects, func(other *snapshot.Object) bool { return other == o })
	for _, child := range h.all {
		if !h.exists(child) || !hasReference(child, o) || h.oneIn(2) {
			continue
		}
		if slices.ContainsFunc(h.objects, func(owner *snapshot.Object) bool { return hasReference(child, owner) }) {
			dropReference(child, o)
		} else {
			h.remove(child)
		}
	}
}

// run gives each step of a plan the outcome that a job might.
func (h *history) run(p *Plan) {
	held := map[int32]bool{}
	for _, i := range schedule(h.T, p) {
		step := p.Steps[i]
		switch {
		case !goes(step):
		case !h.exists(h.original(step)):
			step.Resource.State = v1.Resource_DELETED
		case held[i] || h.oneIn(8):
			step.Resource.State = v1.Resource_SKIPPED
		default:
			h.send(p, step)
		}
		if Unfinished(step) {
			for follower := range followers(p, i) {
				held[follower] = true
			}
		}
	}
}

func (h *history) original(step *storev1.Step) *snapshot.Object {
	return h.all[slices.IndexFunc(h.all, func(o *snapshot.Object) bool { return o.UID == step.GetResource().GetUid() })]
}

// send plays one step's turn. Its DELETE may be denied, or lost on the way there or back.
func (h *history) send(p *Plan, step *storev1.Step) {
	o, r := h.original(step), step.GetResource()
	r.StartTime = timestamppb.Now()
	if o.Terminating() {
		step.Accepted = true
		step.FoundTerminating = true
		r.State = v1.Resource_TIMED_OUT
		return
	}
	if h.oneIn(6) {
		r.State = v1.Resource_FAILED
		return
	}
	step.Accepted = !h.oneIn(4)
	arrived := step.GetAccepted() || h.oneIn(2)
	for _, child := range h.objects {
		if !r.GetOrphan() || !hasReference(child, o) {
			continue
		}
		index := stepOf(p, child)
		if index >= 0 && goes(p.Steps[index]) {
			h.stripped[[2]string{child.UID, o.UID}] = true
			if arrived {
				dropReference(child, o)
			}
		} else if arrived {
			// It is kept, or the job cannot read it and so cannot tell whether somebody had detached it before.
			h.detach(child, o)
		}
	}
	if arrived {
		h.remove(o)
	}
	switch {
	case !step.GetAccepted():
		r.State = v1.Resource_UNVERIFIED
	case h.exists(o):
		r.State = v1.Resource_TIMED_OUT
	default:
		r.State = v1.Resource_DELETED
	}
}

// meddle has somebody do one thing to the cluster, or to the next retry's rules.
func (h *history) meddle() {
	o := h.pick(h.objects)
	switch h.roll(8) {
	case 0:
		h.remove(o)
	case 1:
		h.detach(o, slices.Clone(h.owners[o.UID])...)
	case 2:
		adopter := h.add(snapshot.ConfigMap, "a", fmt.Sprint("adopter", len(h.all)), nil)
		adopter.UID = adopter.Name
		h.all = slices.Insert(h.all, 0, adopter)
		own(adopter, o)
		h.owners[o.UID] = append(h.owners[o.UID], adopter)
		h.spare(o)
	case 3:
		h.rule(&v1.Rule{Match: matchOf(o), Keep: new(true)})
		h.spare(o)
	case 4:
		// As with kubectl delete --cascade=orphan.
		for _, child := range h.objects {
			h.detach(child, o)
		}
		h.remove(o)
	default:
		o.Finalizers = nil
		if o.Terminating() {
			h.remove(o)
		}
	}
}

func (h *history) detach(o *snapshot.Object, owners ...*snapshot.Object) {
	for _, owner := range owners {
		if !hasReference(o, owner) {
			continue
		}
		dropReference(o, owner)
		h.spare(o)
		// No retry can tell this from the work of a DELETE that got no answer.
		if !h.stripped[[2]string{o.UID, owner.UID}] {
			h.owners[o.UID] = slices.DeleteFunc(h.owners[o.UID], func(other *snapshot.Object) bool { return other == owner })
		}
	}
}

func (h *history) spare(o *snapshot.Object) {
	h.spared[o.UID] = true
	for _, child := range h.all {
		if slices.Contains(h.owners[child.UID], o) {
			h.spare(child)
		}
	}
}

func (h *history) keptByRule(o *snapshot.Object) bool {
	return slices.ContainsFunc(h.request.GetSpec().GetRules(), func(r *v1.Rule) bool {
		return snapshot.RefOf(r.GetMatch()) == o.Ref()
	})
}

// requireJustified checks that a retry deletes only targets, and what has no owner that stays.
func (h *history) requireJustified(p *Plan, about lazily) {
	toDelete := map[string]bool{}
	for _, step := range p.Steps {
		if goes(step) {
			toDelete[step.GetResource().GetUid()] = true
			h.planned[step.GetResource().GetUid()] = true
		}
	}
	for _, o := range h.objects {
		// To wait for what is terminating deletes nothing.
		if !toDelete[o.UID] || h.targets[o.UID] || o.Terminating() {
			continue
		}
		owners := h.owners[o.UID]
		require.False(h, h.keptByRule(o), "%s is kept in\n%s", o, about)
		ownedByJob := slices.ContainsFunc(owners, func(owner *snapshot.Object) bool { return h.planned[owner.UID] })
		// The garbage collector takes an object whose references all dangle, whoever its owners were.
		require.True(h, ownedByJob || len(o.Owners) > 0, "%s has no owner in the job in\n%s", o, about)
		for _, owner := range owners {
			require.True(h, toDelete[owner.UID] || !h.exists(owner), "the owner of %s stays in\n%s", o, about)
		}
	}
}

// requireComplete checks that a retry reports all that the job before it left, and
// takes it up again unless somebody has spared it or something cannot be read.
func (h *history) requireComplete(before, p *Plan, about lazily) {
	for _, o := range h.objects {
		// As in any job, an object is kept if one owner is to go, and another cannot be read.
		owners := h.owners[o.UID]
		isForbidden := func(owner *snapshot.Object) bool { return owner.Is(h.forbidden...) }
		if len(owners) > 1 && slices.ContainsFunc(owners, isForbidden) {
			h.spare(o)
		}
	}
	for _, step := range before.Steps {
		ref := snapshot.RefOf(step.GetResource())
		o := h.all[slices.IndexFunc(h.all, func(o *snapshot.Object) bool { return o.Ref() == ref })]
		if !Unfinished(step) || !h.exists(o) {
			continue
		}
		index := stepOf(p, o)
		require.GreaterOrEqual(h, index, int32(0), "%s is dropped from\n%s", o, about)
		again := p.Steps[index]
		require.NotEqual(h, v1.Resource_ABSENT, again.GetResource().GetState(), "%s in\n%s", o, about)
		unverified := len(h.forbidden) > 0 && again.GetResource().GetState() == v1.Resource_UNVERIFIED
		require.True(h, goes(again) || unverified || h.spared[o.UID], "%s is not taken up in\n%s", o, about)
	}
}

// play runs the job and up to four retries, and checks each plan.
func (h *history) play() {
	p := h.plan(h.T)
	about := lazily(func() string { return describe(h.model, p) })
	h.requireJustified(p, about)
	for range 4 {
		h.run(p)
		if !slices.ContainsFunc(p.Steps, Unfinished) {
			return
		}
		for n := h.roll(3); n > 0 && len(h.objects) > 0; n-- {
			h.meddle()
		}
		h.forbidden = nil
		if h.oneIn(4) {
			// The model has no Namespace, which would show the Widgets to be gone.
			h.forbidden = []schema.GroupKind{widgetKind, snapshot.Namespace}
		}
		h.request.Entries = Remainder(h.request.GetEntries(), p.Steps)
		h.request.Pinned = true
		h.request.InheritedRules = int32(len(h.request.GetSpec().GetRules()))

		before := p
		p = h.plan(h.T)

		require.Empty(h, p.Findings.Refusals())
		h.requireJustified(p, about)
		h.requireComplete(before, p, about)
	}
}

func TestRetriesDeleteWhatTheJobWouldHaveAndNothingElse(t *testing.T) {
	var played, withOrphans int
	rapid.Check(t, func(t *rapid.T) {
		// The histories that matter are rare, and each takes a millisecond.
		for range 20 {
			h := newHistory(t)
			h.play()
			played++
			withOrphans += min(1, len(h.stripped))
		}
	})
	require.Greater(t, withOrphans, played/20, "too few jobs orphan anything")
}
