package kube

import (
	"context"
	"encoding/json"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"teardown.dev/teardown/internal/object"
)

// Caller returns who the client acts as.
func (c *Client) Caller(ctx context.Context) (object.Identity, error) {
	if c.caller.GetUser() != "" {
		return object.Identity{User: c.caller.GetUser(), Groups: c.caller.GetGroups()}, nil
	}
	return c.self(ctx)
}

// Server returns who teardownd is, or nobody if the client impersonates no one.
func (c *Client) Server(ctx context.Context) (object.Identity, error) {
	if c.caller.GetUser() == "" {
		return object.Identity{}, nil
	}
	return c.self(ctx)
}

func (c *Client) self(ctx context.Context) (object.Identity, error) {
	if known := c.cluster.self.Load(); known != nil {
		return *known, nil
	}
	var review authenticationv1.SelfSubjectReview
	if err := c.own().ask(ctx, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &review); err != nil {
		return object.Identity{}, unreachable("asking whose credentials these are", err)
	}
	who := object.Identity{User: review.Status.UserInfo.Username, Groups: review.Status.UserInfo.Groups}
	c.cluster.self.Store(&who)
	return who, nil
}

// MayDelete asks the authorizer about one object or, with no name, its whole
// collection. The answer is advice: only a DELETE tells for sure.
func (c *Client) MayDelete(ctx context.Context, ref object.Ref) bool {
	t, _ := c.Catalog().Type(ref.Kind)
	if t == nil {
		return true
	}
	attributes := &authorizationv1.ResourceAttributes{Verb: "delete", Group: t.Group, Resource: t.Resource, Namespace: ref.Namespace, Name: ref.Name}
	if ref.Kind == object.Namespace {
		attributes.Namespace = ref.Name
	}
	review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	return c.ask(ctx, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review) != nil || review.Status.Allowed
}

// ask posts a review, and reads the answer back into it.
func (c *Client) ask(ctx context.Context, path string, review runtime.Object) error {
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	return persist(ctx, 10*time.Second, func() error {
		r := c.rest.Post().MaxRetries(0).AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
		answer, err := c.send(ctx, readLane, getTimeout, r)
		if err != nil {
			return err
		}
		return json.Unmarshal(answer.body, review)
	})
}
