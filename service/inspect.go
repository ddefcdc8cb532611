package service

import (
	"context"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// needsStore is false for the requests of this file.
func needsStore(request proto.Message) bool {
	switch request.(type) {
	case *v1.PlanJobRequest, *v1.ExplainResourcesRequest, *v1.ListOrphansRequest:
		return false
	default:
		return true
	}
}

// PlanJob says what a job would do, with nothing changed or stored.
func (s *Service) PlanJob(ctx context.Context, request *v1.PlanJobRequest) (*v1.Plan, error) {
	caller, err := s.begin(ctx, request)
	if err != nil {
		return nil, err
	}
	return s.runner.Plan(ctx, caller, request.GetSpec())
}

// ExplainResources says why objects are stuck.
func (s *Service) ExplainResources(
	ctx context.Context, request *v1.ExplainResourcesRequest,
) (*v1.ExplainResourcesResponse, error) {
	caller, err := s.begin(ctx, request)
	if err != nil {
		return nil, err
	}
	return s.runner.Explain(ctx, caller, request)
}

// ListOrphans finds what has been left behind.
func (s *Service) ListOrphans(ctx context.Context, request *v1.ListOrphansRequest) (*v1.ListOrphansResponse, error) {
	caller, err := s.begin(ctx, request)
	if err != nil {
		return nil, err
	}
	return s.runner.Orphans(ctx, caller, request)
}
