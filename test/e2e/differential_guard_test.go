package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"teardown.dev/teardown/test/testcluster"
)

// twinGuardLabel is how a policy or webhook selects its one object, and leaves the rest of the cluster alone.
const twinGuardLabel = "example.com/guard"

// twinDenial is the message of every guard.
const twinDenial = "this object is guarded"

// twinIsController is a CEL expression that admits the garbage collector and the namespace controller.
const twinIsController = "request.userInfo.username in [" +
	"'system:serviceaccount:kube-system:generic-garbage-collector', " +
	"'system:serviceaccount:kube-system:namespace-controller']"

// createCaller makes an account that may read everything, and delete the kinds that the scene does not forbid.
// It lives in the world's namespace, which no scene deletes.
func (c *twin) createCaller() {
	rules := []rbacv1.PolicyRule{
		testcluster.Rule("*", "*", "get,list,watch"),
		testcluster.Rule(",events.k8s.io", "serviceaccounts,events", "delete"),
	}
	kinds := []sceneKind{
		sceneNamespace, sceneCRD, sceneClusterRole,
		sceneConfigMap, sceneSecret, sceneWidget, sceneDeployment, sceneReplicaSet, scenePod,
	}
	for _, kind := range kinds {
		if !slices.Contains(c.scene.forbidden, kind) {
			resource := c.resource(kind)
			rules = append(rules, testcluster.Rule(resource.Group, resource.Resource, "delete"))
		}
	}
	c.caller = must(c.cluster.ClusterAccount(c.ctx, c.namespace, c.prefix, rules...))(c)
}

func (c *twin) guarded() []*sceneObject {
	return c.scene.filter(func(o *sceneObject) bool { return o.guard != "" })
}

func (c *twin) guardName(o *sceneObject) string { return c.prefix + "-" + o.name }

func (c *twin) installGuards() {
	for _, o := range c.guarded() {
		var manifest string
		switch o.guard {
		case sceneDenyEveryone:
			manifest = c.policy(o, "false")
		case sceneDenyUsers:
			manifest = c.policy(o, twinIsController)
		case sceneDenyWhileInUse:
			manifest = c.webhookConfiguration(o, c.startWebhook(c.refs[o.blockedBy]))
		}
		for _, ref := range c.apply(manifest) {
			c.Cleanup(func() { assert.NoError(c, c.cluster.Delete(context.WithoutCancel(c.ctx), ref)) })
		}
	}
}

// awaitGuards waits until each guard denies a dry run, since the API server reads them from a cache.
func (c *twin) awaitGuards() {
	dryRun := metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	for _, o := range c.guarded() {
		err := testcluster.Await(c.ctx, "the guard of "+o.name, func(ctx context.Context) (bool, error) {
			err := c.clientFor(c.cluster.Dynamic, o).Delete(ctx, c.refs[o].Name, dryRun)
			if err != nil && strings.Contains(err.Error(), twinDenial) {
				return true, nil
			}
			return false, err
		})
		require.NoError(c, err)
	}
}

// guardRule matches a DELETE of the object's kind.
func (c *twin) guardRule(o *sceneObject) string {
	resource := c.resource(o.kind)
	return fmt.Sprintf("{apiGroups: [%q], apiVersions: [v1], resources: [%s], operations: [DELETE]}",
		resource.Group, resource.Resource)
}

// policy admits the object's DELETE only if a CEL expression is true.
func (c *twin) policy(o *sceneObject, expression string) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {%[2]s: %[1]s}}
    resourceRules: [%[3]s]
  validations: [{expression: %[4]q, message: %[5]q, reason: %[6]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, c.guardName(o), twinGuardLabel, c.guardRule(o), expression, twinDenial, c.scene.denialReason)
}

func (c *twin) webhookConfiguration(o *sceneObject, webhook *testcluster.Webhook) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: %[1]s.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  objectSelector: {matchLabels: {%[2]s: %[1]s}}
  rules: [%[3]s]
  clientConfig: %[4]s
`, c.guardName(o), twinGuardLabel, c.guardRule(o), webhook.ClientConfig())
}

// startWebhook starts a webhook that denies every request until it sees that an object is gone.
func (c *twin) startWebhook(blockedBy testcluster.Ref) *testcluster.Webhook {
	webhook := must(c.cluster.StartWebhook(testcluster.WebhookOptions{}))(c)
	c.Cleanup(func() { assert.NoError(c, webhook.Stop()) })
	webhook.Decide(func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		exists, err := c.cluster.Exists(ctx, blockedBy)
		if exists || err != nil {
			return testcluster.Deny(http.StatusForbidden, twinDenial)(ctx, request)
		}
		return testcluster.Allow()(ctx, request)
	})
	return webhook
}
