package testcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// Account is a ServiceAccount and its credentials.
type Account struct {
	// User is its name in RBAC and in the audit log.
	User       string
	Token      string
	Config     *rest.Config
	Kubeconfig string
	// Objects are the ServiceAccount, its role and its binding.
	Objects Refs
}

// Rule builds an RBAC rule from comma-separated lists:
// Rule("apps", "deployments", "get,delete").
func Rule(groups, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		APIGroups: strings.Split(groups, ","),
		Resources: strings.Split(resources, ","),
		Verbs:     strings.Split(verbs, ","),
	}
}

// Account makes a ServiceAccount with rights in its own namespace, and returns
// once they are in force. Calling it again replaces the rules.
func (c *Cluster) Account(ctx context.Context, namespace, name string, rules ...rbacv1.PolicyRule) (*Account, error) {
	return c.account(ctx, "Role", namespace, name, rules)
}

// ClusterAccount is Account with cluster-wide rights.
func (c *Cluster) ClusterAccount(
	ctx context.Context, namespace, name string, rules ...rbacv1.PolicyRule,
) (*Account, error) {
	return c.account(ctx, "ClusterRole", namespace, name, rules)
}

func (c *Cluster) account(
	ctx context.Context, roleKind, namespace, name string, rules []rbacv1.PolicyRule,
) (*Account, error) {
	objects, err := c.Apply(ctx, namespace, accountManifest(roleKind, namespace, name, rules))
	if err != nil {
		return nil, err
	}
	account, err := c.SignIn(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	account.Objects = objects
	for _, rule := range rules {
		if err := c.awaitRule(ctx, account.User, namespace, rule); err != nil {
			return nil, err
		}
	}
	return account, nil
}

// SignIn returns credentials for a ServiceAccount that exists. The API server
// goes on accepting a token for up to 10 s after its account is deleted.
func (c *Cluster) SignIn(ctx context.Context, namespace, name string) (*Account, error) {
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))},
	}
	answer, err := c.Typed.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("request a token for ServiceAccount %s/%s: %w", namespace, name, err)
	}
	account := &Account{
		User:   "system:serviceaccount:" + namespace + ":" + name,
		Token:  answer.Status.Token,
		Config: c.ConfigFor(answer.Status.Token),
	}
	account.Kubeconfig, err = c.WriteKubeconfig(account.Config)
	if err != nil {
		return nil, err
	}
	return account, nil
}

// awaitRule is needed because the authorizer reads RBAC from a cache.
func (c *Cluster) awaitRule(ctx context.Context, user, namespace string, rule rbacv1.PolicyRule) error {
	if len(rule.Resources) == 0 {
		return nil
	}
	attributes := &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
	attributes.Resource, attributes.Subresource, _ = strings.Cut(rule.Resources[0], "/")
	if len(rule.ResourceNames) > 0 {
		attributes.Name = rule.ResourceNames[0]
	}
	review := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: attributes},
	}
	return Await(ctx, "the rights of "+user, func(ctx context.Context) (bool, error) {
		answer, err := c.Typed.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed, err
	})
}

func accountManifest(roleKind, namespace, name string, rules []rbacv1.PolicyRule) string {
	role := name
	metadata := fmt.Sprintf("{name: %q, namespace: %q}", name, namespace)
	if roleKind == "ClusterRole" {
		role = namespace + "-" + name
		metadata = fmt.Sprintf("{name: %q}", role)
	}
	return fmt.Sprintf(`---
apiVersion: v1
kind: ServiceAccount
metadata: {name: %[1]q, namespace: %[2]q}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: %[3]s
metadata: %[4]s
rules: %[6]s
---
apiVersion: rbac.authorization.k8s.io/v1
kind: %[3]sBinding
metadata: %[4]s
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %[3]s, name: %[5]q}
subjects: [{kind: ServiceAccount, name: %[1]q, namespace: %[2]q}]
`, name, namespace, roleKind, metadata, role, inline(rules))
}

// inline renders plain data on one line of a manifest.
func inline(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("testcluster: %T is not plain data: %v", value, err))
	}
	return string(text)
}
