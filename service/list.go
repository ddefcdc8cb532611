package service

import (
	"cmp"
	"context"
	"encoding/base64"
	"math"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

const (
	defaultJobsPage      = 50
	defaultResourcesPage = 500
	maxPageItems         = 1000
	// maxPageBytes keeps a page under the 4 MiB that gRPC clients accept.
	maxPageBytes = 3 << 20
)

// ListJobs lists the jobs that the caller may see, newest first.
func (s *Service) ListJobs(ctx context.Context, request *v1.ListJobsRequest) (*v1.ListJobsResponse, error) {
	caller, err := s.begin(ctx, request)
	if err != nil {
		return nil, err
	}
	last, err := parsePageToken(request.GetPageToken(), "jobs", math.MaxInt64)
	if err != nil {
		return nil, err
	}
	filter := store.Filter{Owner: store.OwnerOf(caller), State: request.GetState()}
	filter.Everyone, err = s.clusters[caller.GetCluster()].Allowed(ctx, caller, VerbList, "")
	if err != nil {
		return nil, err
	}
	jobs := newPage[*v1.Job](request.GetPageSize(), defaultJobsPage)
	for listed, err := range s.store.Matching(ctx, filter, last) {
		if err != nil {
			return nil, err
		}
		if !jobs.add(listed.Record.GetJob()) {
			return &v1.ListJobsResponse{Jobs: jobs.items, NextPageToken: pageToken("jobs", last)}, nil
		}
		last = listed.Position
	}
	return &v1.ListJobsResponse{Jobs: jobs.items}, nil
}

// ListResources lists a job's objects, in the order of its plan.
func (s *Service) ListResources(
	ctx context.Context, request *v1.ListResourcesRequest,
) (*v1.ListResourcesResponse, error) {
	_, record, err := s.beginOnJob(ctx, request, VerbGet)
	if err != nil {
		return nil, err
	}
	from, err := parsePageToken(request.GetPageToken(), record.GetUid(), math.MaxInt32)
	if err != nil {
		return nil, err
	}
	resources := newPage[*v1.Resource](request.GetPageSize(), defaultResourcesPage)
	response := &v1.ListResourcesResponse{}
	for step, err := range s.store.Steps(ctx, request.GetId(), int32(from)) {
		if err != nil {
			return nil, err
		}
		resource := step.GetResource()
		if step.GetTask() != storev1.Step_TASK_UNSPECIFIED || !matches(request.GetState(), resource.GetState()) {
			continue
		}
		if !resources.add(resource) {
			response.NextPageToken = pageToken(record.GetUid(), uint64(resource.GetIndex()))
			break
		}
	}
	response.Resources = resources.items
	// The steps were read by ID. Check that the ID was not reused meanwhile, perhaps by another user.
	if _, err := s.reloadRecord(ctx, record); err != nil {
		return nil, err
	}
	return response, nil
}

func matches[State ~int32](filter, state State) bool { return filter == 0 || filter == state }

// page collects items up to a number and a size.
type page[M proto.Message] struct {
	items        []M
	limit, bytes int
}

func newPage[M proto.Message](requested, defaultSize int32) *page[M] {
	return &page[M]{limit: int(min(cmp.Or(requested, defaultSize), maxPageItems))}
}

// add reports whether the item fitted. The first always does.
func (p *page[M]) add(item M) bool {
	p.bytes += proto.Size(item)
	tooManyBytes := len(p.items) > 0 && p.bytes > maxPageBytes
	if len(p.items) == p.limit || tooManyBytes {
		return false
	}
	p.items = append(p.items, item)
	return true
}

// pageToken includes the name of its list, so that any other list rejects it.
func pageToken(list string, position uint64) string {
	return base64.RawURLEncoding.EncodeToString(strconv.AppendUint([]byte(list+"/"), position, 10))
}

func parsePageToken(token, list string, limit uint64) (uint64, error) {
	if token == "" {
		return 0, nil
	}
	text, decodeErr := base64.RawURLEncoding.DecodeString(token)
	digits, isThisList := strings.CutPrefix(string(text), list+"/")
	position, parseErr := strconv.ParseUint(digits, 10, 64)
	if decodeErr != nil || !isThisList || parseErr != nil || position > limit {
		return 0, invalid("pageToken", "it must be the nextPageToken of this list's last page")
	}
	return position, nil
}
