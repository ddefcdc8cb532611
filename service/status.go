package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/spec"
	"teardown.dev/teardown/store"
)

const (
	errorDomain = "teardown.dev"
	retryDelay  = time.Second
)

var (
	errNoToken       = errors.New("send one header `Authorization: Bearer TOKEN`, with a token of the cluster")
	errWrongSecret   = errors.New("the token is wrong")
	errImpersonation = errors.New("impersonation headers are not accepted: call with that user's own token")
	errNotYours      = errors.New("it is another user's")
	errDraining      = errors.New("the server is shutting down: its jobs carry on when it is back")
	errOverLimit     = errors.New("over the limit")
	errTooLarge      = errors.New("the request is larger")
	errNoRoute       = errors.New("no such route: /openapi.json lists them")
	errWrongMethod   = errors.New("the route does not take this method: /openapi.json lists those that it does")

	errTooLargeForAny  = fmt.Errorf("%w than %d MiB: split it into several jobs", errTooLarge, MaxRequestBytes>>20)
	errTooLargeUnnamed = fmt.Errorf("%w than %d MiB, so it needs the header %s",
		errTooLarge, maxAnonymousBytes>>20, ClusterHeader)
)

// errorStatuses gives each kind of error its status. The first match counts.
var errorStatuses = []struct {
	err    error
	code   codes.Code
	reason string
	retry  bool
}{
	{errNoToken, codes.Unauthenticated, "TOKEN_MISSING", false},
	{errWrongSecret, codes.Unauthenticated, "TOKEN_INVALID", false},
	{kube.ErrBadToken, codes.Unauthenticated, "TOKEN_INVALID", false},
	{errImpersonation, codes.PermissionDenied, "IMPERSONATION", false},
	{errNotYours, codes.PermissionDenied, "NOT_YOUR_JOB", false},
	{kube.ErrForbidden, codes.PermissionDenied, "CLUSTER_FORBIDS", false},
	{store.ErrNotFound, codes.NotFound, "JOB_NOT_FOUND", false},
	{errNoRoute, codes.NotFound, "NO_SUCH_ROUTE", false},
	{errWrongMethod, codes.Unimplemented, "WRONG_METHOD", false},
	{store.ErrExists, codes.AlreadyExists, "ALREADY_USED", false},
	{store.ErrNotDone, codes.FailedPrecondition, "JOB_NOT_DONE", false},
	{store.ErrClaimed, codes.Aborted, "JOB_CLAIMED", false},
	{errTooLarge, codes.ResourceExhausted, "REQUEST_TOO_LARGE", false},
	{errOverLimit, codes.ResourceExhausted, "OVER_LIMIT", true},
	{errDraining, codes.Unavailable, "SHUTTING_DOWN", true},
	{store.ErrUnavailable, codes.Unavailable, "STORE_UNAVAILABLE", true},
	{kube.ErrUnavailable, codes.Unavailable, "CLUSTER_UNAVAILABLE", true},
	{context.Canceled, codes.Canceled, "CANCELLED", false},
	{context.DeadlineExceeded, codes.DeadlineExceeded, "DEADLINE_EXCEEDED", false},
}

// toStatus turns any error into a status with details, and logs those that an
// operator must hear of.
func (s *Service) toStatus(ctx context.Context, err error) *status.Status {
	if errors.Is(err, store.ErrUnavailable) {
		s.log.ErrorContext(ctx, "the store failed", "error", err)
	}
	for _, m := range errorStatuses {
		if !errors.Is(err, m.err) {
			continue
		}
		if m.retry {
			return statusWithDetails(m.code, m.reason, err, &errdetails.RetryInfo{RetryDelay: durationpb.New(retryDelay)})
		}
		return statusWithDetails(m.code, m.reason, err)
	}
	if bad, ok := errors.AsType[badRequest](err); ok {
		return statusWithDetails(codes.InvalidArgument, "BAD_INPUT", err, bad.details())
	}
	if bad, ok := errors.AsType[*spec.Error](err); ok {
		return statusWithDetails(codes.InvalidArgument, "BAD_INPUT", err, invalid(bad.Field, bad.Err.Error()).details())
	}
	// gRPC's own: a stream that broke, or a query parameter of the wrong type.
	if known, ok := status.FromError(err); ok {
		return known
	}
	s.log.ErrorContext(ctx, "a call failed", "error", err)
	return statusWithDetails(codes.Internal, "INTERNAL", err)
}

func statusWithDetails(code codes.Code, reason string, err error, more ...protoadapt.MessageV1) *status.Status {
	plain := status.New(code, printable(err.Error()))
	full, err := plain.WithDetails(append(more, &errdetails.ErrorInfo{Domain: errorDomain, Reason: reason})...)
	if err != nil {
		return plain
	}
	return full
}

// printable fits text into a status, which travels as UTF-8 in a header.
func printable(text string) string {
	const maxLength = 2000
	if len(text) > maxLength {
		text = text[:maxLength] + "…"
	}
	return strings.ToValidUTF8(text, "?")
}

// uniformNotFound gives the same error for a job that does not exist and one that the caller may not see.
func uniformNotFound(err error, id string) error {
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("job %.140q: %w", id, store.ErrNotFound)
	}
	return err
}

// badRequest is bad input, by field.
type badRequest []violation

type violation struct{ field, description string }

func invalid(field, description string) badRequest { return badRequest{{field, description}} }

func (b badRequest) Error() string {
	parts := make([]string, len(b))
	for i, v := range b {
		parts[i] = strings.TrimPrefix(v.field+": "+v.description, ": ")
	}
	return strings.Join(parts, "; ")
}

func (b badRequest) details() *errdetails.BadRequest {
	details := &errdetails.BadRequest{}
	for _, v := range b {
		details.FieldViolations = append(details.FieldViolations,
			&errdetails.BadRequest_FieldViolation{Field: printable(v.field), Description: printable(v.description)})
	}
	return details
}
