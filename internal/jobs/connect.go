package jobs

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/store"
)

// connector performs executor.Connect for one job, whether that is new or resumed.
type connector struct {
	runner *Runner
	record *storev1.Record
	lease  store.Lease
	// request is dropped once there is a plan, since it may have very many entries.
	request *storev1.Request
	// accepted is the session of the call that made the job. It serves the first attempt.
	accepted *session
	// kinds gives, for each kind in the plan, the name of its CRD or "".
	kinds map[schema.GroupKind]string
}

func (c *connector) connect(ctx context.Context, request *executor.Connect) (*kube.Client, executor.Answer) {
	var answer executor.Answer
	sess, err := c.openSession(ctx)
	if err == nil && !request.ToRestore {
		err = c.checkCreator(sess.caller.User)
	}
	if err == nil && request.MakePlan {
		var result planned
		result, err = makePlan(ctx, sess, false)
		answer.Plan = result.Plan
		answer.Snapshot = result.snapshot
	}
	if err != nil {
		return nil, executor.Answer{Err: c.classify(ctx, err)}
	}
	if request.MakePlan {
		c.recordPlan(answer.Plan.Graph, answer.Plan.Steps)
	}
	// The job's objects must not count as gone just because their kind stops being served.
	for kind, crd := range c.kinds {
		sess.client.Expect(kind, crd)
	}
	sess.client.CheckExpected(ctx)
	answer.Catalog = sess.client.Catalog()
	return sess.client, answer
}

// classify returns an outage unchanged, so that the job waits. Any other error becomes a StartError.
func (c *connector) classify(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil, errors.As(err, &executor.StartError{}):
		return err
	case errors.Is(err, kube.ErrUnavailable) && !errors.Is(err, errUnreadable):
		c.runner.Log.Warn("waiting for the cluster", "job", c.record.GetJob().GetId(), "error", err)
		return err
	}
	return executor.StartError{Message: "it could not start: " + err.Error()}
}

func (c *connector) openSession(ctx context.Context) (sess *session, err error) {
	sess = c.accepted
	c.accepted = nil
	if sess == nil {
		sess, err = c.runner.awaitSession(ctx, c.record.GetCaller())
	}
	if err != nil {
		return nil, err
	}
	job := c.record.GetJob()
	for _, expected := range []*v1.Cluster{job.GetCluster(), c.request.GetCluster()} {
		if expected != nil && !kube.SameCluster(expected, sess.cluster) {
			return nil, executor.WrongCluster(expected, sess.cluster)
		}
	}
	sess.request = c.request
	sess.client.SendOnlyWhile(c.lease.Held)
	return sess, nil
}

// checkCreator is needed because, without impersonation, only the credentials say who the job runs as.
func (c *connector) checkCreator(user string) error {
	creator := c.record.GetJob().GetCreator()
	if user == creator || creator == kube.UnknownUser || user == kube.UnknownUser {
		return nil
	}
	message := fmt.Sprintf("the job is %s's, but was resumed as %s: retry it to go on as somebody else", creator, user)
	return executor.StartError{Message: message}
}

func (c *connector) recordPlan(graph *storev1.Graph, steps []*storev1.Step) {
	c.request = &storev1.Request{Spec: c.request.GetSpec(), Cluster: c.request.GetCluster()}
	c.kinds = map[schema.GroupKind]string{}
	for _, step := range steps {
		resource := step.GetResource()
		if resource.GetUid() != "" && resource.GetAction() != v1.Resource_HOOK {
			kind := snapshot.RefOf(resource).Kind
			c.kinds[kind] = graph.GetCrds()[kind.String()]
		}
		if step.GetViaProject() {
			c.kinds[snapshot.Project] = ""
		}
	}
}
