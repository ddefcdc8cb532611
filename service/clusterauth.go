package service

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/proto"
	authzv1 "k8s.io/api/authorization/v1"
	"k8s.io/utils/lru"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/internal/kube"
)

const (
	// A revoked token or right lasts for yesTTL. A new one works after noTTL.
	yesTTL = 10 * time.Second
	noTTL  = time.Second

	cachedReviews = 4096
	// reviewsInFlight keeps a flood of bad tokens from flooding the cluster.
	reviewsInFlight = 16
	reviewPatience  = 15 * time.Second
)

// ClusterAuth accepts the cluster's tokens, and leaves rights to its authorizer.
// With audiences, a token must be meant for one of them.
func ClusterAuth(reviewer *kube.Reviewer, audiences []string) Auth {
	return &clusterAuth{reviewer: reviewer, audiences: audiences, tokens: newVerdicts(), rights: newVerdicts()}
}

type clusterAuth struct {
	reviewer       *kube.Reviewer
	audiences      []string
	tokens, rights *verdicts
}

func (a *clusterAuth) Authenticate(ctx context.Context, token string) (*storev1.Caller, error) {
	v, err := a.tokens.get(ctx, sha256.Sum256([]byte(token)), func(ctx context.Context) (verdict, error) {
		caller, err := a.reviewer.Authenticate(ctx, token, a.audiences)
		if errors.Is(err, kube.ErrBadToken) {
			return verdict{refusal: err}, nil
		}
		return verdict{yes: true, caller: caller}, err
	})
	if err != nil {
		return nil, err
	}
	return v.caller, v.refusal
}

func (a *clusterAuth) Allowed(ctx context.Context, caller *storev1.Caller, verb Verb, jobID string) (bool, error) {
	question, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(fmt.Appendf(nil, "%q%q", verb, jobID), caller)
	if err != nil {
		return false, fmt.Errorf("encoding the caller: %w", err)
	}
	v, err := a.rights.get(ctx, sha256.Sum256(question), func(ctx context.Context) (verdict, error) {
		yes, err := a.reviewer.Authorize(ctx, caller, authzv1.ResourceAttributes{
			Group: errorDomain, Resource: "jobs", Verb: string(verb), Name: jobID,
		})
		return verdict{yes: yes}, err
	})
	return v.yes, err
}

type verdict struct {
	yes     bool
	caller  *storev1.Caller
	refusal error
	expires time.Time
}

// verdicts remembers the cluster's answers by a hash of the question, and asks
// once for all who have the same question.
type verdicts struct {
	// known grows as it is used, since a server may have many idle clusters.
	known *lru.Cache
	asked singleflight.Group
	slots chan struct{}
}

func newVerdicts() *verdicts {
	return &verdicts{known: lru.New(cachedReviews), slots: make(chan struct{}, reviewsInFlight)}
}

func (v *verdicts) get(ctx context.Context, key [sha256.Size]byte, ask func(context.Context) (verdict, error)) (verdict, error) {
	if known, ok := v.known.Get(key); ok && time.Now().Before(known.(verdict).expires) {
		return known.(verdict), nil
	}
	answer := v.asked.DoChan(string(key[:]), func() (any, error) {
		// Others share this answer, so it must outlive the first to ask.
		return v.fetch(context.WithoutCancel(ctx), key, ask)
	})
	select {
	case result := <-answer:
		if result.Err != nil {
			return verdict{}, result.Err
		}
		return result.Val.(verdict), nil
	case <-ctx.Done():
		return verdict{}, ctx.Err()
	}
}

func (v *verdicts) fetch(ctx context.Context, key [sha256.Size]byte, ask func(context.Context) (verdict, error)) (verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewPatience)
	defer cancel()
	select {
	case v.slots <- struct{}{}:
		defer func() { <-v.slots }()
	case <-ctx.Done():
		return verdict{}, fmt.Errorf("%w: too many callers are waiting for a review", kube.ErrUnavailable)
	}
	answer, err := ask(ctx)
	if err != nil {
		return verdict{}, err
	}
	ttl := noTTL
	if answer.yes {
		ttl = yesTTL
	}
	answer.expires = time.Now().Add(ttl)
	v.known.Add(key, answer)
	return answer, nil
}
