package service

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
)

// maxTokenBytes is far above the size of any real token. It limits what an
// unauthenticated client can make the server send to the cluster.
const maxTokenBytes = 32 << 10

// callCredentials is a call's credentials. caller is nil until the cluster that should verify
// the token is known, which may be only once the request's spec has been read.
type callCredentials struct {
	token        string
	impersonates bool
	caller       *storev1.Caller
}

type credentialsKey struct{}

// authenticateCall authenticates a call by its HTTP headers or gRPC metadata, and returns
// a context that holds its credentials.
func (s *Service) authenticateCall(ctx context.Context, headers map[string][]string) (context.Context, error) {
	if err := s.checkInterrupted(ctx); err != nil {
		return nil, err
	}
	var authorization, clusters []string
	creds := &callCredentials{}
	for name, values := range headers {
		switch {
		case strings.EqualFold(name, "authorization"):
			authorization = values
		case strings.EqualFold(name, ClusterHeader):
			clusters = values
		case hasPrefixFold(name, "impersonate-"), hasPrefixFold(name, "grpc-metadata-impersonate-"):
			creds.impersonates = true
		}
	}
	if len(authorization) != 1 || !hasPrefixFold(authorization[0], "bearer ") {
		return nil, errNoToken
	}
	creds.token = strings.TrimSpace(authorization[0][len("bearer "):])
	if creds.token == "" || len(creds.token) > maxTokenBytes {
		return nil, errNoToken
	}
	cluster, known, err := s.clusterOf(clusters)
	if known {
		creds.caller, err = s.authenticate(ctx, creds, cluster, ClusterHeader)
	}
	return context.WithValue(ctx, credentialsKey{}, creds), err
}

// authenticate verifies a token with one cluster. field is the header or field that named the cluster.
func (s *Service) authenticate(
	ctx context.Context, creds *callCredentials, cluster, field string,
) (*storev1.Caller, error) {
	auth := s.clusters[cluster]
	if auth == nil {
		return nil, s.noSuchCluster(field, cluster)
	}
	caller, err := auth.Authenticate(ctx, creds.token)
	if err != nil {
		return nil, err
	}
	// Ignoring the header would run the job with more rights than were meant.
	if creds.impersonates {
		return nil, errImpersonation
	}
	if cluster != "" {
		caller = proto.CloneOf(caller)
		caller.Cluster = cluster
	}
	return caller, nil
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

// begin starts every method: it finds the caller, applies the rate limit and validates the request.
// It rejects a call that did not pass through authenticateCall.
func (s *Service) begin(ctx context.Context, request proto.Message) (*storev1.Caller, error) {
	creds, ok := ctx.Value(credentialsKey{}).(*callCredentials)
	if !ok {
		return nil, errNoToken
	}
	caller, err := s.callerFor(ctx, creds, request)
	if err != nil {
		return nil, err
	}
	if s.store == nil && needsStore(request) {
		return nil, fmt.Errorf("%w: this service keeps no jobs", store.ErrUnavailable)
	}
	if err := s.quotas.checkRate(caller, request); err != nil {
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
func (s *Service) beginOnJob(
	ctx context.Context, request jobRequest, verb Verb,
) (*storev1.Caller, *storev1.Record, error) {
	caller, err := s.begin(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	record, err := s.store.Job(ctx, request.GetId())
	if err == nil && !owns(caller, record) {
		err = s.authorize(ctx, caller, verb, record)
	}
	if err != nil {
		return nil, nil, uniformNotFound(err, request.GetId())
	}
	return caller, record, nil
}

func owns(caller *storev1.Caller, record *storev1.Record) bool {
	return store.OwnerOf(caller) == store.OwnerOf(record.GetCaller())
}

func (s *Service) authorize(ctx context.Context, caller *storev1.Caller, verb Verb, record *storev1.Record) error {
	// One cluster's RBAC grants nothing in another.
	if caller.GetCluster() != record.GetCaller().GetCluster() {
		return store.ErrNotFound
	}
	auth := s.clusters[caller.GetCluster()]
	id := record.GetJob().GetId()
	if allowed, err := auth.Allowed(ctx, caller, verb, id); allowed || err != nil {
		return err
	}
	visible, err := auth.Allowed(ctx, caller, VerbGet, id)
	switch {
	case err != nil:
		return err
	case visible:
		return fmt.Errorf("job %q: %w: that needs the right to %s jobs.%s", id, errNotYours, verb, errorDomain)
	default:
		return store.ErrNotFound
	}
}
