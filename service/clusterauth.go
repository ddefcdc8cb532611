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
	// A revoked token or right lasts for allowedTTL. A new one works after deniedTTL.
	allowedTTL = 10 * time.Second
	deniedTTL  = time.Second

	cachedReviews = 4096
	// reviewsInFlight keeps a flood of bad tokens from flooding the cluster.
	reviewsInFlight = 16
	reviewTimeout   = 15 * time.Second
)

// ClusterAuth accepts the cluster's tokens, and leaves rights to its authorizer.
// With audiences, a token must be meant for one of them.
func ClusterAuth(reviewer *kube.Reviewer, audiences []string) Auth {
	return &clusterAuth{reviewer: reviewer, audiences: audiences, tokens: newReviewCache(), rights: newReviewCache()}
}

type clusterAuth struct {
	reviewer       *kube.Reviewer
	audiences      []string
	tokens, rights *reviewCache
}

func (a *clusterAuth) Authenticate(ctx context.Context, token string) (*storev1.Caller, error) {
	v, err := a.tokens.get(ctx, sha256.Sum256([]byte(token)), func(ctx context.Context) (review, error) {
		caller, err := a.reviewer.Authenticate(ctx, token, a.audiences)
		if errors.Is(err, kube.ErrBadToken) {
			return review{refusal: err}, nil
		}
		return review{allowed: true, caller: caller}, err
	})
	if err != nil {
		return nil, err
	}
	return v.caller, v.refusal
}

func (a *clusterAuth) Allowed(ctx context.Context, caller *storev1.Caller, verb Verb, jobID string) (bool, error) {
	key, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(fmt.Appendf(nil, "%q%q", verb, jobID), caller)
	if err != nil {
		return false, fmt.Errorf("encoding the caller: %w", err)
	}
	v, err := a.rights.get(ctx, sha256.Sum256(key), func(ctx context.Context) (review, error) {
		allowed, err := a.reviewer.Authorize(ctx, caller, authzv1.ResourceAttributes{
			Group: errorDomain, Resource: "jobs", Verb: string(verb), Name: jobID,
		})
		return review{allowed: allowed}, err
	})
	return v.allowed, err
}

type review struct {
	allowed bool
	caller  *storev1.Caller
	refusal error
	expires time.Time
}

// reviewCache caches the results of TokenReviews or SubjectAccessReviews by a hash of the
// request. Concurrent identical requests share one review.
type reviewCache struct {
	// cached grows as it is used, since a server may have many idle clusters.
	cached   *lru.Cache
	inFlight singleflight.Group
	slots    chan struct{}
}

func newReviewCache() *reviewCache {
	return &reviewCache{cached: lru.New(cachedReviews), slots: make(chan struct{}, reviewsInFlight)}
}

func (v *reviewCache) get(
	ctx context.Context, key [sha256.Size]byte, sendReview func(context.Context) (review, error),
) (review, error) {
	if cached, ok := v.cached.Get(key); ok && time.Now().Before(cached.(review).expires) {
		return cached.(review), nil
	}
	answer := v.inFlight.DoChan(string(key[:]), func() (any, error) {
		// Other calls share this review, so it must not end with the first caller's context.
		return v.fetch(context.WithoutCancel(ctx), key, sendReview)
	})
	select {
	case result := <-answer:
		if result.Err != nil {
			return review{}, result.Err
		}
		return result.Val.(review), nil
	case <-ctx.Done():
		return review{}, ctx.Err()
	}
}

func (v *reviewCache) fetch(
	ctx context.Context, key [sha256.Size]byte, sendReview func(context.Context) (review, error),
) (review, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	select {
	case v.slots <- struct{}{}:
		defer func() { <-v.slots }()
	case <-ctx.Done():
		return review{}, fmt.Errorf("%w: too many callers are waiting for a review", kube.ErrUnavailable)
	}
	answer, err := sendReview(ctx)
	if err != nil {
		return review{}, err
	}
	ttl := deniedTTL
	if answer.allowed {
		ttl = allowedTTL
	}
	answer.expires = time.Now().Add(ttl)
	v.cached.Add(key, answer)
	return answer, nil
}
