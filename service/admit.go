package service

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
)

// maxTokenBytes is far above any real token, and bounds what a stranger can
// have sent to the cluster.
const maxTokenBytes = 32 << 10

type callerKey struct{}

// admit authenticates a call by its HTTP headers or gRPC metadata, and returns
// a context that holds its caller.
func (s *Service) admit(ctx context.Context, headers map[string][]string) (context.Context, error) {
	if err := s.interrupted(ctx); err != nil {
		return nil, err
	}
	var authorization []string
	impersonates := false
	for name, values := range headers {
		if strings.EqualFold(name, "authorization") {
			authorization = values
		}
		impersonates = impersonates || hasPrefixFold(name, "impersonate-") || hasPrefixFold(name, "grpc-metadata-impersonate-")
	}
	if len(authorization) != 1 || !hasPrefixFold(authorization[0], "bearer ") {
		return nil, errNoToken
	}
	token := strings.TrimSpace(authorization[0][len("bearer "):])
	if token == "" || len(token) > maxTokenBytes {
		return nil, errNoToken
	}
	caller, err := s.auth.Authenticate(ctx, token)
	if err != nil {
		return nil, err
	}
	// Ignoring the header would run the job with more rights than were meant.
	if impersonates {
		return nil, errImpersonation
	}
	return context.WithValue(ctx, callerKey{}, caller), nil
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

// begin starts every method. A call that was never admitted fails here.
func (s *Service) begin(ctx context.Context, request proto.Message) (*storev1.Caller, error) {
	caller, ok := ctx.Value(callerKey{}).(*storev1.Caller)
	if !ok {
		return nil, errNoToken
	}
	if err := s.quotas.charge(caller, request); err != nil {
		return nil, err
	}
	return caller, validate(request)
}

// jobRequest is a request about one job.
type jobRequest interface {
	proto.Message
	GetId() string
}

// beginOnJob is begin for a method that uses a verb on a job. To a caller who
// may not see it, the job does not exist.
func (s *Service) beginOnJob(ctx context.Context, request jobRequest, verb Verb) (*storev1.Caller, *storev1.Record, error) {
	caller, err := s.begin(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	record, err := s.store.Job(ctx, request.GetId())
	if err == nil && !owns(caller, record) {
		err = s.authorize(ctx, caller, verb, request.GetId())
	}
	if err != nil {
		return nil, nil, hideAbsence(err, request.GetId())
	}
	return caller, record, nil
}

func owns(caller *storev1.Caller, record *storev1.Record) bool {
	return caller.GetUser() == record.GetCaller().GetUser()
}

func (s *Service) authorize(ctx context.Context, caller *storev1.Caller, verb Verb, id string) error {
	if allowed, err := s.auth.Allowed(ctx, caller, verb, id); allowed || err != nil {
		return err
	}
	visible, err := s.auth.Allowed(ctx, caller, VerbGet, id)
	switch {
	case err != nil:
		return err
	case visible:
		return fmt.Errorf("job %q: %w: that needs the right to %s jobs.%s", id, errNotYours, verb, errorDomain)
	default:
		return store.ErrNotFound
	}
}
