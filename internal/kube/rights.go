package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"teardown.dev/teardown/internal/snapshot"
)

// UnknownUser stands for a kubeconfig's user whom the cluster would not name.
const UnknownUser = "the kubeconfig's user"

// Caller returns who the client acts as.
func (c *Client) Caller(ctx context.Context) (snapshot.Identity, error) {
	if c.caller.GetUser() != "" {
		return snapshot.Identity{User: c.caller.GetUser(), Groups: c.caller.GetGroups()}, nil
	}
	who, err := c.self(ctx)
	if errors.Is(err, errReviewBlocked) {
		// A cluster whose webhook fails everything is just where teardown is needed.
		// Not knowing the caller only loses the rule that its own rights go last.
		return snapshot.Identity{User: UnknownUser}, nil
	}
	return who, err
}

// errReviewBlocked says that admission, which sees reviews too, stopped one.
var errReviewBlocked = errors.New("admission stopped the review")

// Server returns who teardownd is, or nobody if the client impersonates no one.
func (c *Client) Server(ctx context.Context) (snapshot.Identity, error) {
	if c.caller.GetUser() == "" {
		return snapshot.Identity{}, nil
	}
	return c.self(ctx)
}

func (c *Client) self(ctx context.Context) (snapshot.Identity, error) {
	if known := c.cluster.self.Load(); known != nil {
		return *known, nil
	}
	var review authenticationv1.SelfSubjectReview
	err := c.asServer().postReview(ctx, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &review)
	if errors.Is(err, errReviewBlocked) {
		return snapshot.Identity{}, err
	}
	if err != nil {
		return snapshot.Identity{}, unreachable("asking whose credentials these are", err)
	}
	who := snapshot.Identity{User: review.Status.UserInfo.Username, Groups: review.Status.UserInfo.Groups}
	c.cluster.self.Store(&who)
	return who, nil
}

// MayDelete asks the authorizer about one object or, with no name, its whole
// collection. The answer is advice: only a DELETE tells for sure.
func (c *Client) MayDelete(ctx context.Context, ref snapshot.Ref) bool {
	t, _ := c.Catalog().Type(ref.Kind)
	if t == nil {
		return true
	}
	attributes := &authorizationv1.ResourceAttributes{
		Verb: "delete", Group: t.Group, Resource: t.Resource, Namespace: ref.Namespace, Name: ref.Name,
	}
	if ref.Kind == snapshot.Namespace {
		attributes.Namespace = ref.Name
	}
	var review authorizationv1.SelfSubjectAccessReview
	review.Spec.ResourceAttributes = attributes
	err := c.postReview(ctx, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)
	return err != nil || review.Status.Allowed
}

// postReview posts a review, and reads the answer back into it.
func (c *Client) postReview(ctx context.Context, path string, review runtime.Object) error {
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	var final error
	err = retry(ctx, 10*time.Second, func() error {
		r := c.rest.Post().MaxRetries(0).AbsPath(path).
			SetHeader("Accept", runtime.ContentTypeJSON).
			SetHeader("Content-Type", runtime.ContentTypeJSON).
			Body(body)
		answer, err := c.send(ctx, readLane, writeTimeout, r)
		switch {
		case err == nil:
			return json.Unmarshal(answer.body, review)
		case Classify(err) == Denied || strings.Contains(err.Error(), "failed calling webhook"):
			final = fmt.Errorf("%w: %w: %s", ErrUnavailable, errReviewBlocked, err.Error())
			return nil
		}
		return err
	})
	return cmp.Or(final, err)
}
