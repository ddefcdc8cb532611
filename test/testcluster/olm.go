package testcluster

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

const olmFinalizer = "operators.coreos.com/csv-cleanup"

// Subscription is an OLM Subscription to the package of the same name.
func Subscription(name string) string {
	return fmt.Sprintf(`---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: %[1]q}
spec: {name: %[1]q, channel: stable, source: catalog, sourceNamespace: olm}
`, name)
}

// WidgetCSV is a ClusterServiceVersion that owns WidgetCRD(group) and installs
// the Deployment that an Operator needs. Apply OperatorRights beside it.
func WidgetCSV(group string) string {
	name := OperatorName(group)
	return fmt.Sprintf(`---
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: %[1]s.v1.0.0, finalizers: [%[2]s]}
spec:
  displayName: Widgets
  version: 1.0.0
  customresourcedefinitions:
    owned: [{name: widgets.%[3]s, kind: Widget, version: v1}]
  install:
    strategy: deployment
    spec:
      clusterPermissions: [{serviceAccountName: %[1]s, rules: %[4]s}]
      deployments: [{name: %[1]s, spec: %[5]s}]
status: {phase: Succeeded, reason: InstallSucceeded}
`, name, olmFinalizer, group, inline(operatorRules(group, nil)), deploymentSpec(name, name, 1))
}

// OLM stands in for the Operator Lifecycle Manager, for one Subscription.
// SetBusy makes it do nothing.
type OLM struct {
	*loop
	// CSV and Deployments are the objects as first installed.
	CSV         Ref
	Deployments Refs

	cluster      *Cluster
	subscription Ref
	manifest     []*unstructured.Unstructured
}

// StartOLM installs a ClusterServiceVersion for an existing Subscription. It
// reinstalls the CSV while the Subscription exists, and the CSV's Deployments
// while that exists. It clears the CSV's finalizer after deleting the cluster
// RBAC and webhook configurations labelled as the CSV's.
func (c *Cluster) StartOLM(ctx context.Context, subscription Ref, csv string) (*OLM, error) {
	manifest, err := parseManifest(csv)
	if err != nil {
		return nil, err
	}
	if len(manifest) != 1 {
		return nil, errors.New("start OLM: the manifest must be exactly one ClusterServiceVersion")
	}
	refs, err := c.apply(ctx, subscription.Namespace, manifest)
	if err != nil {
		return nil, err
	}
	o := &OLM{CSV: refs[0], cluster: c, subscription: subscription, manifest: manifest}
	o.Deployments, err = c.apply(ctx, o.CSV.Namespace, o.deployments(o.CSV))
	if err != nil {
		return nil, err
	}
	status := map[string]any{"installedCSV": o.CSV.Name, "currentCSV": o.CSV.Name, "state": "AtLatestKnown"}
	if err := c.patchStatus(ctx, subscription, status); err != nil {
		return nil, err
	}
	o.loop = c.newLoop()
	missing, err := o.watchSet(ctx, c, o.Deployments)
	if err != nil {
		return nil, err
	}
	if _, err := o.watchSet(ctx, c, Refs{subscription, o.CSV}); err != nil {
		return nil, err
	}
	o.run(1, func(ctx context.Context, _ string) error { return o.handle(ctx, missing()) })
	return o, nil
}

// handle reads each object's owner after the object, so that deleting them from
// the top down brings nothing back.
func (o *OLM) handle(ctx context.Context, missingDeployments []int) error {
	c := o.cluster
	csv, err := c.Get(ctx, o.CSV)
	switch {
	case apierrors.IsNotFound(err):
		subscription, err := c.Get(ctx, o.subscription)
		if err != nil || subscription.GetDeletionTimestamp() != nil {
			return ignoreNotFound(err)
		}
		_, err = c.apply(ctx, o.CSV.Namespace, o.manifest)
		return err
	case err != nil:
		return err
	case heldBy(csv, olmFinalizer):
		return o.cleanUp(ctx, csv)
	case csv.GetDeletionTimestamp() == nil:
		_, err = c.apply(ctx, o.CSV.Namespace, pick(o.deployments(RefTo(csv)), missingDeployments))
	}
	return err
}

// OwnerLabels mark an object as the CSV's.
func (o *OLM) OwnerLabels() map[string]string {
	return map[string]string{"olm.owner": o.CSV.Name, "olm.owner.kind": o.CSV.Kind, "olm.owner.namespace": o.CSV.Namespace}
}

func (o *OLM) deployments(csv Ref) []*unstructured.Unstructured {
	var deployments []*unstructured.Unstructured
	for _, item := range field[[]any](o.manifest[0].Object, "spec", "install", "spec", "deployments") {
		entry, _ := item.(map[string]any)
		deployment := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "apps/v1",
			"kind":       "Deployment",
			"spec":       entry["spec"],
		}}
		deployment.SetName(field[string](entry, "name"))
		deployment.SetLabels(o.OwnerLabels())
		deployment.SetOwnerReferences([]metav1.OwnerReference{{
			APIVersion: csv.APIVersion, Kind: csv.Kind, Name: csv.Name, UID: csv.UID,
			Controller: new(false), BlockOwnerDeletion: new(false),
		}})
		deployments = append(deployments, deployment)
	}
	return deployments
}

func (o *OLM) cleanUp(ctx context.Context, csv *unstructured.Unstructured) error {
	rbac := o.cluster.Typed.RbacV1()
	admission := o.cluster.Typed.AdmissionregistrationV1()
	owned := metav1.ListOptions{LabelSelector: labels.Set(o.OwnerLabels()).String()}
	for _, deleteAll := range []func(context.Context, metav1.DeleteOptions, metav1.ListOptions) error{
		rbac.ClusterRoleBindings().DeleteCollection,
		rbac.ClusterRoles().DeleteCollection,
		admission.MutatingWebhookConfigurations().DeleteCollection,
		admission.ValidatingWebhookConfigurations().DeleteCollection,
	} {
		if err := deleteAll(ctx, metav1.DeleteOptions{}, owned); err != nil {
			return fmt.Errorf("clean up after %s: %w", o.CSV, err)
		}
	}
	return o.cluster.release(ctx, csv, olmFinalizer)
}
