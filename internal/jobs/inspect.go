package jobs

import (
	"context"
	"fmt"
	"time"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/plan"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// maxExplained bounds the distinct causes in one answer.
const maxExplained = 200

// Explain says why objects are stuck.
func (r *Runner) Explain(
	ctx context.Context, caller *storev1.Caller, call *v1.ExplainResourcesRequest,
) (*v1.ExplainResourcesResponse, error) {
	client, err := r.clientWithDiscovery(ctx, caller)
	if err != nil {
		return nil, err
	}
	var t *snapshot.Type
	if call.GetKind() != "" || call.GetName() != "" {
		t, err = spec.FindType(client.Catalog(), call.GetApiVersion(), call.GetKind())
		if err != nil {
			return nil, &spec.Error{Field: "kind", Err: err}
		}
	}
	var choose func(*snapshot.Snapshot) ([]diagnose.Subject, error)
	var dryRunSent bool
	if call.GetName() != "" {
		choose, err = chooseNamed(t, call, &dryRunSent)
	} else {
		choose = chooseTerminating(t, call.GetNamespace())
		if t == nil || t.Namespaced {
			err = spec.CheckScope(call.GetNamespace(), call.GetAllNamespaces())
		}
	}
	if err != nil {
		return nil, err
	}

	var subjects []diagnose.Subject
	var findings []diagnose.Finding
	var listErr error
	options := kube.ReadOptions{TolerateErrors: true, RetryFor: 5 * time.Second}
	s, err := client.ReadSnapshot(ctx, options, func(s *snapshot.Snapshot) {
		subjects, listErr = choose(s)
		if !s.Pending() {
			findings, _ = diagnose.Explain(s, diagnose.Context{Now: time.Now()}, subjects)
		}
	})
	if err != nil {
		return nil, err
	}
	if listErr != nil {
		return nil, unreadable(listErr)
	}
	resources := make(map[*v1.Resource]diagnose.Problem, len(subjects))
	for i, subject := range subjects {
		resource := describeResource(s, subject.Ref, findings[i], dryRunSent)
		resource.Index = int32(i)
		// An object that was terminating may have gone since it was listed.
		if call.GetName() != "" || resource.GetState() != v1.Resource_ABSENT {
			resources[resource] = diagnose.ProblemOf(resource)
		}
	}
	response := &v1.ExplainResourcesResponse{Resources: diagnose.Group(resources, maxExplained)}
	if t == nil {
		response.Uninspected = s.Uninspected()
	}
	return response, nil
}

// chooseNamed chooses one object. If it is not being deleted, a dry run shows what would reject
// a DELETE, provided that a dry run is safe. dryRunSent is set if one was made.
func chooseNamed(
	t *snapshot.Type, call *v1.ExplainResourcesRequest, dryRunSent *bool,
) (func(*snapshot.Snapshot) ([]diagnose.Subject, error), error) {
	ref, err := spec.Locate(t, call.GetNamespace(), call.GetName())
	if err != nil {
		return nil, &spec.Error{Field: "name", Err: err}
	}
	return func(s *snapshot.Snapshot) ([]diagnose.Subject, error) {
		subject := diagnose.Subject{Ref: ref.Stored(), Final: true}
		// The diagnosis reports an object that cannot be read.
		live, _ := s.Get(subject.Ref)
		if live != nil && !live.Terminating() {
			safe, err := s.HonoursDryRun(t, tools.IsCustomResource(t.GroupKind))
			*dryRunSent = *dryRunSent || safe && err == nil
		}
		if *dryRunSent {
			subject.Err = s.DryRunDelete(ref)
		}
		return []diagnose.Subject{subject}, nil
	}, nil
}

// chooseTerminating chooses every terminating object, of one type if one is given.
func chooseTerminating(t *snapshot.Type, namespace string) func(*snapshot.Snapshot) ([]diagnose.Subject, error) {
	return func(s *snapshot.Snapshot) (subjects []diagnose.Subject, err error) {
		var all []*snapshot.Object
		if t != nil {
			all, err = s.List(snapshot.Ref{Kind: t.GroupKind}.Stored().Kind, namespace)
		} else {
			all = s.Contents(namespace)
			if namespace != "" {
				if own, _ := s.Get(snapshot.Ref{Kind: snapshot.Namespace, Name: namespace}); own != nil {
					all = append([]*snapshot.Object{own}, all...)
				}
			}
		}
		for _, o := range all {
			if o.Terminating() {
				subjects = append(subjects, diagnose.Subject{Ref: o.Ref(), Final: true})
			}
		}
		return subjects, err
	}
}

func describeResource(s *snapshot.Snapshot, ref snapshot.Ref, found diagnose.Finding, dryRunSent bool) *v1.Resource {
	resource := &v1.Resource{Kind: ref.Kind.Kind, Namespace: ref.Namespace, Name: ref.Name, Blockers: found.Blockers}
	if t, _ := s.Type(ref.Kind); t != nil {
		resource.ApiVersion = t.APIVersion
	}
	live := found.Object
	switch {
	case found.Err != nil:
		resource.State = v1.Resource_UNVERIFIED
		resource.Reason = plan.Unreadable(ref, found.Err)
	case live == nil:
		resource.State = v1.Resource_ABSENT
		resource.Reason = "it does not exist"
	case live.Terminating():
		resource.State = v1.Resource_DELETING
		resource.Uid = live.UID
		resource.Reason = diagnose.Reason(found.Blockers)
	case len(found.Blockers) > 0:
		resource.State = v1.Resource_PENDING
		resource.Uid = live.UID
		resource.Reason = "it is not being deleted, and deleting it would fail: " + diagnose.Reason(found.Blockers)
	default:
		resource.State = v1.Resource_PENDING
		resource.Uid = live.UID
		resource.Reason = "it is not being deleted"
		if dryRunSent {
			resource.Reason += ", and nothing would refuse a DELETE"
		}
	}
	return resource
}

// Orphans finds what has been left behind.
func (r *Runner) Orphans(
	ctx context.Context, caller *storev1.Caller, call *v1.ListOrphansRequest,
) (*v1.ListOrphansResponse, error) {
	if err := spec.CheckScope(call.GetNamespace(), call.GetAllNamespaces()); err != nil {
		return nil, err
	}
	client, err := r.clientWithDiscovery(ctx, caller)
	if err != nil {
		return nil, err
	}
	find := func() (orphans []diagnose.Orphan, s *snapshot.Snapshot, err error) {
		s, err = client.ReadSnapshot(ctx, kube.ReadOptions{}, func(s *snapshot.Snapshot) {
			orphans = diagnose.Orphans(s, time.Now(), call.GetNamespace())
		})
		return orphans, s, err
	}
	// Lists are not made at one instant, so what is being installed can look
	// abandoned. Only what two consecutive reads agree on is reported.
	first, s, err := find()
	second := first
	if err == nil && len(first) > 0 {
		second, s, err = find()
	}
	if err != nil {
		return nil, err
	}
	suspected := map[string]bool{}
	for _, o := range first {
		suspected[o.UID] = true
	}
	response := &v1.ListOrphansResponse{ApiVersion: "v1", Kind: "List", Uninspected: s.Uninspected()}
	for _, o := range second {
		if suspected[o.UID] {
			response.Items = append(response.Items, &v1.Orphan{
				ApiVersion: o.Type.APIVersion, Kind: o.Type.Kind, Reason: o.Reason,
				Metadata: &v1.Orphan_Metadata{
					Name:        o.Name,
					Namespace:   o.Namespace,
					Annotations: map[string]string{spec.UIDKey: o.UID},
				},
			})
		}
	}
	return response, nil
}

// errUnreadable means that a single kind cannot be read, which waiting is unlikely to fix.
var errUnreadable = fmt.Errorf("%w in part", kube.ErrUnavailable)

// unreadable wraps a failed read that the whole call depends on.
func unreadable(err error) error {
	if kube.Retryable(err) {
		return fmt.Errorf("%w: %s", errUnreadable, err.Error())
	}
	return fmt.Errorf("%w: %s", kube.ErrForbidden, err.Error())
}
