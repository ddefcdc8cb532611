package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
)

const reviewTimeout = 10 * time.Second

// ErrBadToken says that the cluster does not accept a token.
var ErrBadToken = errors.New("the cluster does not accept the token")

// Reviewer asks the cluster who a caller is, and what the caller may do. A
// review that gets no answer is ErrUnavailable.
type Reviewer struct {
	client *rest.RESTClient
}

// NewReviewer returns a Reviewer that asks as the config's user. It does no I/O.
func NewReviewer(config *rest.Config) (*Reviewer, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(authnv1.AddToScheme(scheme), authzv1.AddToScheme(scheme)); err != nil {
		return nil, fmt.Errorf("registering the review types: %w", err)
	}
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.RateLimiter = nil
	config.Timeout = reviewTimeout
	config.ContentConfig = rest.ContentConfig{
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for %s: %w", config.Host, err)
	}
	return &Reviewer{client: client}, nil
}

// Close lets go of idle connections.
func (r *Reviewer) Close() {
	if r.client.Client != nil {
		utilnet.CloseIdleConnectionsFor(r.client.Client.Transport)
	}
}

// Authenticate returns a token's user, or ErrBadToken. With audiences, the
// token must be meant for one of them; without, for the API server.
func (r *Reviewer) Authenticate(ctx context.Context, token string, audiences []string) (*storev1.Caller, error) {
	review := &authnv1.TokenReview{Spec: authnv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	if err := r.create(ctx, authnv1.SchemeGroupVersion.String(), "tokenreviews", review); err != nil {
		return nil, err
	}
	user := review.Status.User
	// A caller without a name would run as teardownd itself.
	if !review.Status.Authenticated || user.Username == "" {
		return nil, badToken(audiences)
	}
	// An authenticator that knows nothing of audiences accepts the token anyway.
	granted := func(audience string) bool { return slices.Contains(review.Status.Audiences, audience) }
	if len(audiences) > 0 && !slices.ContainsFunc(audiences, granted) {
		return nil, badToken(audiences)
	}
	caller := &storev1.Caller{
		User: user.Username, Uid: user.UID, Groups: user.Groups, Extra: map[string]*storev1.Caller_Values{},
	}
	for key, values := range user.Extra {
		caller.Extra[key] = &storev1.Caller_Values{Values: values}
	}
	return caller, nil
}

func badToken(audiences []string) error {
	if len(audiences) == 0 {
		return fmt.Errorf("%w: it may have expired, or be another cluster's", ErrBadToken)
	}
	return fmt.Errorf("%w: it must be current, and have one of the audiences %q", ErrBadToken, audiences)
}

// Authorize reports whether the cluster's authorizer lets a caller do something.
func (r *Reviewer) Authorize(
	ctx context.Context, caller *storev1.Caller, action authzv1.ResourceAttributes,
) (bool, error) {
	review := &authzv1.SubjectAccessReview{Spec: authzv1.SubjectAccessReviewSpec{
		ResourceAttributes: &action,
		User:               caller.GetUser(),
		UID:                caller.GetUid(),
		Groups:             caller.GetGroups(),
		Extra:              map[string]authzv1.ExtraValue{},
	}}
	for key, values := range caller.GetExtra() {
		review.Spec.Extra[key] = values.GetValues()
	}
	if err := r.create(ctx, authzv1.SchemeGroupVersion.String(), "subjectaccessreviews", review); err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}

// Ping reports whether the cluster answers token reviews.
func (r *Reviewer) Ping(ctx context.Context) error {
	if _, err := r.Authenticate(ctx, "readiness-probe", nil); !errors.Is(err, ErrBadToken) {
		return err
	}
	return nil
}

func (r *Reviewer) create(ctx context.Context, groupVersion, resource string, review runtime.Object) error {
	err := r.client.Post().AbsPath("/apis", groupVersion, resource).Body(review).Do(ctx).Into(review)
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: teardownd needs the right to create %s: %s", ErrUnavailable, resource, err.Error())
	default:
		return fmt.Errorf("%w: creating %s: %s", ErrUnavailable, resource, err.Error())
	}
}
