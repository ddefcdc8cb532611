package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
	"teardown.dev/teardown/internal/target"
	"teardown.dev/teardown/store"
)

// Retry starts a job, as the caller, for what a finished one left.
func (e *Engine) Retry(ctx context.Context, caller *storev1.Caller, call *v1.RetryJobRequest) (*v1.Job, error) {
	asked := proto.CloneOf(call)
	asked.JobId, asked.RequestId = "", ""
	s := submission{caller: caller, jobID: call.GetJobId(), requestID: call.GetRequestId(), asked: asked, retryOf: call.GetId()}
	return e.submit(ctx, s, func() (*preamble, error) {
		request, err := e.remainder(ctx, call.GetId())
		if err != nil {
			return nil, err
		}
		amend(request, proto.CloneOf(call))
		if err := target.CheckOptions(request.GetSpec()); err != nil {
			return nil, err
		}
		p, wait, err := e.greet(ctx, caller)
		if err != nil {
			return nil, err
		}
		catalog, err := wait()
		if err != nil {
			return nil, err
		}
		p.request = request
		return p, target.ResolveRules(request, int(request.GetInheritedRules()), catalog)
	})
}

func amend(request *storev1.Request, call *v1.RetryJobRequest) {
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
	spec.Rules, spec.Allow = append(spec.Rules, call.GetRules()...), append(spec.Allow, call.GetAllow()...)
	spec.Timeout, spec.MaxObjects = cmp.Or(call.GetTimeout(), spec.GetTimeout()), cmp.Or(call.GetMaxObjects(), spec.GetMaxObjects())
	spec.IncludeInstances, spec.NoHooks = spec.GetIncludeInstances() || call.GetIncludeInstances(), spec.GetNoHooks() || call.GetNoHooks()
	spec.Prune = cmp.Or(call.Prune, spec.Prune)
}

// remainder returns a request for what a job left. It names objects by UID,
// and evaluates no selector again, so it deletes nothing that came since.
func (e *Engine) remainder(ctx context.Context, id string) (*storev1.Request, error) {
	record, err := e.Store.Job(ctx, id)
	if err != nil {
		return nil, err
	}
	job := record.GetJob()
	if !job.GetDone() {
		return nil, fmt.Errorf("retrying %s: %w", id, store.ErrNotDone)
	}
	request, err := e.Store.Request(ctx, id)
	if err != nil {
		return nil, err
	}
	request = proto.CloneOf(request)
	steps, err := e.steps(ctx, id)
	if err != nil {
		return nil, err
	}
	if job.GetStartTime() == nil {
		if slices.ContainsFunc(job.GetRefusals(), func(r *v1.Refusal) bool { return r.GetReason() == v1.Refusal_INVALID_TARGET }) {
			// A mistyped keep rule must not pass as one that has done its work.
			return nil, &target.Error{Field: "id", Err: errors.New("that job's input was bad: correct it, and run it anew")}
		}
		if slices.ContainsFunc(job.GetRefusals(), func(r *v1.Refusal) bool { return r.GetReason() == v1.Refusal_PLAN_CHANGED }) {
			return nil, &target.Error{Field: "id", Err: errors.New("that job's objects changed after they were confirmed: run it anew, and confirm the new plan")}
		}
		// Its selectors are evaluated now, so the plan that was confirmed still has to hold.
		request.Cluster = cmp.Or(request.GetCluster(), job.GetCluster())
		return request, nil
	}

	spec := request.GetSpec()
	spec.Targets = slices.DeleteFunc(spec.GetTargets(), func(t *v1.Target) bool { return t.GetSelector() != nil })
	spec.IgnoreNotFound, spec.PlanDigest = true, ""
	request.Cluster, request.Entries, request.RecordUids, request.Pinned = job.GetCluster(), ranHooks(request, steps), nil, true
	var left bool
	for _, step := range steps {
		if step.GetRecord() {
			request.RecordUids = append(request.RecordUids, step.GetResource().GetUid())
		}
		if entry := leftOver(step, steps); entry != nil {
			request.Entries = append(request.Entries, entry)
		}
		left = left || unfinished(step)
	}
	if !left {
		return nil, &target.Error{Field: "id", Err: fmt.Errorf("job %s left none of its objects", id)}
	}
	return request, nil
}

func unfinished(step *storev1.Step) bool {
	return !succeeded(step.GetResource().GetState()) && step.GetResource().GetState() != v1.Resource_RECREATED
}

// leftOver returns what a retry must know about a step, or nil.
func leftOver(step *storev1.Step, steps []*storev1.Step) *storev1.Entry {
	r := step.GetResource()
	kept := r.GetState() == v1.Resource_KEPT && len(step.GetHints()) > 0
	if step.GetTask() != storev1.Step_TASK_UNSPECIFIED || r.GetAction() == v1.Resource_HOOK || !kept && !unfinished(step) {
		return nil
	}
	entry := &storev1.Entry{Object: reference(r), Origin: storev1.Entry_REMEMBERED, Why: r.GetWhy(), Hints: step.GetHints()}
	entry.Dependent = step.GetDependent() || step.GetRetriedDependent()
	orphaned := slices.ContainsFunc(step.GetOwners(), func(owner int32) bool { return steps[owner].GetResource().GetOrphan() })
	switch {
	case !entry.GetDependent() || step.GetBadges() != nil:
	case step.GetBound():
		for _, host := range step.GetOwners() {
			entry.HostUids = append(entry.HostUids, steps[host].GetResource().GetUid())
		}
	case !orphaned:
		entry.OwnerUids = step.GetOwnerUids()
	}
	if step.GetViaProject() {
		entry.Object.ApiVersion, entry.Object.Kind = object.Project.Group+"/v1", object.Project.Kind
	}
	// Whatever is still there to bring it in does so again, with all its checks.
	broughtAgain := r.Parent != nil && unfinished(steps[r.GetParent()]) && step.GetDependent() && !ownerAsked(step, steps)
	byRelease := r.Parent == nil && (step.GetBadges() != nil || step.GetDependent())
	switch {
	case kept, broughtAgain, byRelease, r.GetAction() == v1.Resource_KEEP, step.GetDependent() && r.GetUid() == "":
	case r.GetAction() == v1.Resource_AWAIT && !step.GetLeftToNamespace() && step.LeftTo == nil && !step.GetDenied():
		entry.Origin = storev1.Entry_AWAITED
	case step.GetOnPurpose():
		entry.Origin = storev1.Entry_NAMED
	default:
		entry.Origin = storev1.Entry_MANIFEST
	}
	return entry
}

// ownerAsked reports whether an owner above a step may be on its way out. It may be
// gone by the time of a retry, and would then bring nothing in.
func ownerAsked(step *storev1.Step, steps []*storev1.Step) bool {
	for step.GetResource().Parent != nil && slices.Contains(step.GetOwners(), step.GetResource().GetParent()) && step.GetBadges() == nil {
		if step = steps[step.GetResource().GetParent()]; step.GetAccepted() || step.GetResource().GetStartTime() != nil {
			return true
		}
	}
	return false
}

func (e *Engine) steps(ctx context.Context, id string) ([]*storev1.Step, error) {
	var steps []*storev1.Step
	for step, err := range e.Store.Steps(ctx, id, 0) {
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}
