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

// planned is a plan, with the snapshot that it was made from.
type planned struct {
	*plan.Plan
	snapshot *snapshot.Snapshot
	began    time.Time
}

// discoveryLag is how long a plan waits for discovery to list the kind of a new CRD.
const discoveryLag = 10 * time.Second

func makePlan(ctx context.Context, sess *session, preview bool) (planned, error) {
	rules, err := spec.CompileRules(sess.request.GetSpec())
	if err != nil {
		return planned{}, err
	}
	input := plan.Input{Request: sess.request, Rules: rules, Caller: sess.caller, Server: sess.server, Preview: preview}
	var discoveryDeadline time.Time
	applies := newApplyWait(sess, rules)
	for attempts := 0; ; attempts++ {
		result := planned{began: time.Now()}
		input.Now = result.began
		result.snapshot, err = sess.client.ReadSnapshot(ctx, kube.ReadOptions{}, func(s *snapshot.Snapshot) {
			result.Plan = plan.Build(s, input)
			applies.recordActivity(s, result)
		})
		if err != nil {
			return result, err
		}
		if attempts == 0 {
			discoveryDeadline = time.Now().Add(discoveryLag)
		}
		switch {
		case result.snapshot.DiscoveryLags() && time.Now().Before(discoveryDeadline):
			kube.Sleep(ctx, kube.Delay(nil, attempts))
			_, err = sess.client.Discover(ctx)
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
			discoveryDeadline = time.Now().Add(discoveryLag)
		}
	}
}

// Plan says what a job would do.
func (r *Runner) Plan(ctx context.Context, caller *storev1.Caller, spec *v1.Spec) (*v1.Plan, error) {
	sess, err := r.resolve(ctx, caller, spec)
	if err != nil {
		return nil, err
	}
	result, err := makePlan(ctx, sess, true)
	if err != nil {
		return nil, err
	}
	warnForbidden(ctx, sess.client, result.Plan)
	preview := result.Preview()
	preview.Cluster = sess.cluster
	return preview, nil
}

// warnForbidden warns of objects that the caller may not delete, with one access review for each
// collection. Only a preview does this: a real job's DELETEs give the same answer sooner.
func warnForbidden(ctx context.Context, client *kube.Client, preview *plan.Plan) {
	// RBAC can grant a right by resource name, which only a review of each object shows.
	const maxCheckedByName = 20
	byScope := map[snapshot.Scope][]*snapshot.Object{}
	for i, step := range preview.Steps {
		// The plan has already said what a dry run showed.
		o := preview.Objects[i]
		if o != nil && step.GetResource().GetAction() == v1.Resource_DELETE && !step.GetDryRunDelete() {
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
			if len(objects) <= maxCheckedByName {
				objects = slices.DeleteFunc(objects, func(o *snapshot.Object) bool { return client.MayDelete(ctx, o.Ref()) })
			}
			denied <- objects
			return nil
		})
	}
	_ = group.Wait() // There is never an error: a review that fails counts as allowed.
	close(denied)
	for objects := range denied {
		if len(objects) > 0 {
			message := "you may not delete " + objects[0].Type.Plural() +
				": Kubernetes is left to remove those that go with an owner, Namespace or CRD, and the others will fail"
			preview.Findings.Warn(v1.Warning_FORBIDDEN, message, objects...)
		}
	}
}
