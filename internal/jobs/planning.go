package jobs

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// planned is a plan, and the reading of the cluster that it rests on.
type planned struct {
	*plan.Plan
	snapshot *snapshot.Snapshot
	began    time.Time
}

// discoveryLag is how long a plan waits for discovery to list the kind of a new CRD.
const discoveryLag = 10 * time.Second

func makePlan(ctx context.Context, p *session, preview bool) (planned, error) {
	rules, err := spec.CompileRules(p.request.GetSpec())
	if err != nil {
		return planned{}, err
	}
	input := plan.Input{Request: p.request, Rules: rules, Caller: p.caller, Server: p.server, Preview: preview}
	var limit time.Time
	applies := newApplyWait(p, rules)
	for attempts := 0; ; attempts++ {
		result := planned{began: time.Now()}
		input.Now = result.began
		result.snapshot, err = p.client.ReadSnapshot(ctx, kube.ReadOptions{}, func(s *snapshot.Snapshot) {
			result.Plan = plan.Build(s, input)
			applies.note(s, result)
		})
		if err != nil {
			return result, err
		}
		if attempts == 0 {
			limit = time.Now().Add(discoveryLag)
		}
		switch {
		case result.snapshot.DiscoveryLags() && time.Now().Before(limit):
			kube.Sleep(ctx, kube.Delay(nil, attempts))
			_, err = p.client.Discover(ctx)
			if err != nil {
				return result, err
			}
		case result.Err != nil:
			return result, unreadable(result.Err)
		case !applies.isPlanOutdated():
			return result, nil
		default:
			applies.await(ctx)
			// The apply may have made a CRD.
			limit = time.Now().Add(discoveryLag)
		}
	}
}

// Plan says what a job would do.
func (r *Runner) Plan(ctx context.Context, caller *storev1.Caller, spec *v1.Spec) (*v1.Plan, error) {
	p, err := r.resolve(ctx, caller, spec)
	if err != nil {
		return nil, err
	}
	result, err := makePlan(ctx, p, true)
	if err != nil {
		return nil, err
	}
	warnForbidden(ctx, p.client, result.Plan)
	preview := result.Preview()
	preview.Cluster = p.cluster
	return preview, nil
}

// warnForbidden asks the authorizer once for each collection. A job does not
// ask, since its DELETEs give the same answer sooner.
func warnForbidden(ctx context.Context, client *kube.Client, p *plan.Plan) {
	// A right may be granted by name, which only a question for each object shows.
	const askedOneByOne = 20
	byScope := map[snapshot.Scope][]*snapshot.Object{}
	for i, step := range p.Steps {
		// The plan has already said what a dry run showed.
		if o := p.Objects[i]; o != nil && step.GetResource().GetAction() == v1.Resource_DELETE && !step.GetDryRunDelete() {
			byScope[o.Ref().Scope()] = append(byScope[o.Ref().Scope()], o)
		}
	}
	denied := make(chan []*snapshot.Object, len(byScope))
	var group errgroup.Group
	group.SetLimit(kube.MaxInFlight)
	for scope, objects := range byScope {
		group.Go(func() error {
			if client.MayDelete(ctx, snapshot.Ref{Kind: scope.Kind, Namespace: scope.Namespace}) {
				return nil
			}
			if len(objects) <= askedOneByOne {
				objects = slices.DeleteFunc(objects, func(o *snapshot.Object) bool { return client.MayDelete(ctx, o.Ref()) })
			}
			denied <- objects
			return nil
		})
	}
	_ = group.Wait() // No question fails: an unanswered one counts as allowed.
	close(denied)
	for objects := range denied {
		if len(objects) > 0 {
			p.Findings.Warn(v1.Warning_FORBIDDEN, "you may not delete "+objects[0].Type.Plural()+": Kubernetes is left to remove those that go with an owner, Namespace or CRD, and the others will fail", objects...)
		}
	}
}
