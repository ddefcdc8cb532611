package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/executor"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/spec"
	"teardown.dev/teardown/store"
)

// Retry starts a job, as the caller, for what a finished one left.
func (r *Runner) Retry(ctx context.Context, caller *storev1.Caller, call *v1.RetryJobRequest) (*v1.Job, error) {
	content := proto.CloneOf(call)
	content.JobId = ""
	content.RequestId = ""
	s := submission{
		caller:    caller,
		jobID:     call.GetJobId(),
		requestID: call.GetRequestId(),
		content:   content,
		retryOf:   call.GetId(),
	}
	return r.submit(ctx, s, func() (*session, error) {
		request, err := r.remainder(ctx, call.GetId())
		if err != nil {
			return nil, err
		}
		applyOverrides(request, proto.CloneOf(call))
		if err := spec.CheckOptions(request.GetSpec()); err != nil {
			return nil, err
		}
		sess, err := r.awaitSession(ctx, caller)
		if err != nil {
			return nil, err
		}
		sess.request = request
		return sess, spec.ResolveRules(request, int(request.GetInheritedRules()), sess.client.Catalog())
	})
}

func applyOverrides(request *storev1.Request, call *v1.RetryJobRequest) {
	spec := request.GetSpec()
	if call.GetResourceTimeout() != "" {
		spec.ResourceTimeout = call.GetResourceTimeout()
		for _, rule := range spec.GetRules() {
			if rule.GetTimeout() != "" {
				rule.Timeout = call.GetResourceTimeout()
			}
		}
	}
	request.InheritedRules = int32(len(spec.GetRules()))
	spec.Rules = append(spec.Rules, call.GetRules()...)
	spec.Allow = append(spec.Allow, call.GetAllow()...)
	spec.Timeout = cmp.Or(call.GetTimeout(), spec.GetTimeout())
	spec.MaxObjects = cmp.Or(call.GetMaxObjects(), spec.GetMaxObjects())
	spec.IncludeInstances = spec.GetIncludeInstances() || call.GetIncludeInstances()
	spec.NoHooks = spec.GetNoHooks() || call.GetNoHooks()
	spec.Prune = cmp.Or(call.Prune, spec.Prune)
}

// remainder returns a request for what a job left. It names objects by UID,
// and evaluates no selector again, so it deletes nothing that came since.
func (r *Runner) remainder(ctx context.Context, id string) (*storev1.Request, error) {
	record, err := r.Store.Job(ctx, id)
	if err != nil {
		return nil, err
	}
	job := record.GetJob()
	if !job.GetDone() {
		return nil, fmt.Errorf("retrying %s: %w", id, store.ErrNotDone)
	}
	request, err := r.Store.Request(ctx, id)
	if err != nil {
		return nil, err
	}
	request = proto.CloneOf(request)
	steps, err := r.steps(ctx, id)
	if err != nil {
		return nil, err
	}
	if job.GetStartTime() == nil {
		refusedFor := func(reason v1.Refusal_Reason) bool {
			return slices.ContainsFunc(job.GetRefusals(), func(r *v1.Refusal) bool { return r.GetReason() == reason })
		}
		if refusedFor(v1.Refusal_INVALID_TARGET) {
			// A retry accepts a keep rule that matches nothing, so it would also accept a mistyped one.
			return nil, &spec.Error{Field: "id", Err: errors.New("that job's input was bad: correct it, and run it anew")}
		}
		if refusedFor(v1.Refusal_PLAN_CHANGED) {
			err := errors.New("that job's objects changed after they were confirmed: run it anew, and confirm the new plan")
			return nil, &spec.Error{Field: "id", Err: err}
		}
		// The job never started, so its selectors are evaluated again, and a confirmed plan must still match.
		request.Cluster = cmp.Or(request.GetCluster(), job.GetCluster())
		return request, nil
	}

	jobSpec := request.GetSpec()
	jobSpec.Targets = slices.DeleteFunc(jobSpec.GetTargets(), func(t *v1.Target) bool { return t.GetSelector() != nil })
	jobSpec.IgnoreNotFound = true
	jobSpec.PlanDigest = ""
	request.Entries = plan.Remainder(request.GetEntries(), steps)
	request.Cluster = job.GetCluster()
	request.RecordUids = nil
	request.Pinned = true
	var hasUnfinished bool
	for _, step := range steps {
		if step.GetRecord() {
			request.RecordUids = append(request.RecordUids, step.GetResource().GetUid())
		}
		hasUnfinished = hasUnfinished || plan.Unfinished(step)
	}
	if !hasUnfinished {
		return nil, &spec.Error{Field: "id", Err: fmt.Errorf("job %s left none of its objects", id)}
	}
	return request, nil
}

func (r *Runner) steps(ctx context.Context, id string) ([]*storev1.Step, error) {
	var steps []*storev1.Step
	for step, err := range r.Store.Steps(ctx, id, 0) {
		if err != nil {
			return nil, err
		}
		executor.Upgrade(step)
		steps = append(steps, step)
	}
	return steps, nil
}
