package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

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

func makePlan(ctx context.Context, p *preamble, preview bool) (planned, error) {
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
		result.snapshot, err = p.client.Look(ctx, kube.Survey{}, func(s *snapshot.Snapshot) {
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
func (e *Engine) Plan(ctx context.Context, caller *storev1.Caller, spec *v1.Spec) (*v1.Plan, error) {
	p, err := e.resolve(ctx, caller, spec)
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
			p.Findings.Warn(v1.Warning_FORBIDDEN, "you may not delete "+objects[0].Type.Plural()+": Kubernetes is left to remove those that have a doomed owner, Namespace or CRD, and the others will fail", objects...)
		}
	}
}

// begin gets a job to where it can run, whether it is new or resumed. It waits
// out a cluster that is away. It returns an ending if the job cannot run.
func (r *run) begin(ctx context.Context, p *preamble) *ending {
	for failures := 0; ; failures++ {
		end, err := r.tryBegin(ctx, p)
		switch {
		case err == nil:
			return end
		case ctx.Err() == nil && (!errors.Is(err, kube.ErrUnavailable) || errors.Is(err, errUnreadable)):
			return &ending{v1.Job_FAILED, "it could not start: " + err.Error()}
		case ctx.Err() == nil:
			r.log.Warn("waiting for the cluster", "error", err)
			if r.outage == nil {
				r.job.Message = "waiting, because " + err.Error()
				r.announce()
				if r.failure = r.commit(ctx, r.takeChange(false)); r.failure != nil {
					return nil
				}
			}
			r.outage = err
		}
		if p = nil; !kube.Sleep(ctx, kube.Delay(nil, failures+3)) {
			return nil
		}
	}
}

func (r *run) tryBegin(ctx context.Context, p *preamble) (*ending, error) {
	if p == nil {
		var wait func() (*snapshot.Catalog, error)
		var err error
		if p, wait, err = r.engine.greet(ctx, r.record.GetCaller()); err != nil {
			return nil, err
		}
		if _, err := wait(); err != nil {
			return nil, err
		}
		p.request = r.request
	}
	for _, expected := range []*v1.Cluster{r.job.GetCluster(), r.request.GetCluster()} {
		if expected != nil && !kube.SameCluster(expected, p.cluster) {
			return wrongCluster(expected, p.cluster), nil
		}
	}
	// Without impersonation, only the credentials say who the job runs as.
	if creator := r.job.GetCreator(); p.caller.User != creator && creator != kube.UnknownUser && p.caller.User != kube.UnknownUser {
		return &ending{v1.Job_FAILED, fmt.Sprintf("the job is %s's, but was resumed as %s: retry it to go on as somebody else", creator, p.caller.User)}, nil
	}
	r.use(p.client)
	if r.job.GetState() == v1.Job_RUNNING {
		r.job.Message, r.outage = "running", nil
		r.expectKinds(ctx)
		return nil, nil
	}

	result, err := makePlan(ctx, p, false)
	if err != nil {
		return nil, err
	}
	r.outage = nil
	const mostWarnings, mostNamed = 20, 10
	warnings := result.Findings.Warnings()
	for _, warning := range warnings {
		warning.Objects = warning.GetObjects()[:min(len(warning.GetObjects()), mostNamed)]
	}
	r.job.Warnings, r.job.Uninspected = warnings[:min(len(warnings), mostWarnings)], result.Uninspected
	if refusals := result.Findings.Refusals(); len(refusals) > 0 {
		r.job.Refusals = refusals[:min(len(refusals), 5*mostWarnings)]
		message := "nothing was changed: " + refusals[0].GetMessage()
		if len(refusals) > 1 {
			message += ", and " + snapshot.Count(len(refusals)-1, "more refusal")
		}
		return &ending{v1.Job_REFUSED, message}, nil
	}
	r.adoptPlan(result)
	r.expectKinds(ctx)
	return nil, nil
}

// expectKinds keeps the job's objects from counting as gone just because their kind stops being served.
func (r *run) expectKinds(ctx context.Context) {
	for scope := range r.scopes {
		r.expect(scope.Kind)
	}
	if slices.ContainsFunc(r.items, (*item).GetViaProject) {
		r.expect(snapshot.Project)
	}
	r.client.CheckExpected(ctx)
}

func (r *run) expect(kind schema.GroupKind) { r.client.Expect(kind, r.graph.GetCrds()[kind.String()]) }

func (r *run) use(client *kube.Client) {
	client.While(r.lease.Held)
	r.client = client
}

func wrongCluster(planned, found *v1.Cluster) *ending {
	return &ending{v1.Job_FAILED, fmt.Sprintf("the cluster differs: the job is for %s (%s), but found %s (%s); retry it against the first",
		planned.GetServer(), planned.GetId(), found.GetServer(), found.GetId())}
}
