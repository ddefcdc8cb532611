package service

import (
	"context"
	"crypto/subtle"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
)

// Auth says who a caller is, and what it may do to other people's jobs.
type Auth interface {
	// Authenticate returns the user of a bearer token, which must not be changed.
	Authenticate(ctx context.Context, token string) (*storev1.Caller, error)
	// Allowed reports whether a caller may use a verb on a job, or on all jobs if
	// the ID is empty.
	Allowed(ctx context.Context, caller *storev1.Caller, verb Verb, jobID string) (bool, error)
}

// Verb is an RBAC verb on jobs.teardown.dev.
type Verb string

// What each verb allows.
const (
	VerbGet    Verb = "get"
	VerbList   Verb = "list"
	VerbCancel Verb = "update"
	VerbRetry  Verb = "create"
	VerbDelete Verb = "delete"
)

// SharedSecret accepts one token. Its bearer may do everything, and has no
// name, so only a runner that runs as the kubeconfig's user accepts its jobs.
func SharedSecret(token string) Auth { return sharedSecret(token) }

type sharedSecret string

func (s sharedSecret) Authenticate(_ context.Context, token string) (*storev1.Caller, error) {
	if s == "" || subtle.ConstantTimeCompare([]byte(s), []byte(token)) != 1 {
		return nil, errWrongSecret
	}
	return &storev1.Caller{}, nil
}

func (sharedSecret) Allowed(context.Context, *storev1.Caller, Verb, string) (bool, error) {
	return true, nil
}
