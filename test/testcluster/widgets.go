package testcluster

import (
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// WidgetResource is the resource that WidgetCRD(group) defines.
func WidgetResource(group string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: "v1", Resource: "widgets"}
}

// WidgetFinalizer is the finalizer of the Widgets in a group.
func WidgetFinalizer(group string) string { return group + "/cleanup" }

// OperatorName names the ServiceAccount and Deployment in OperatorManifest.
func OperatorName(group string) string { return strings.ReplaceAll(group, ".", "-") + "-operator" }

// WidgetCRD defines a namespaced Widget with any fields. Give each test its own
// group, such as its namespace plus ".example.com".
func WidgetCRD(group string) string { return crd(group, "Widget", "widgets", crdVersion("v1", true)) }

// Widget is one Widget that carries WidgetFinalizer(group).
func Widget(group, name string) string {
	return fmt.Sprintf(`---
apiVersion: %s/v1
kind: Widget
metadata: {name: %q, finalizers: [%q]}
`, group, name, WidgetFinalizer(group))
}

// Widgets is n of Widget, named from widget-0.
func Widgets(group string, n int) string {
	return repeat(n, "widget", func(name string) string { return Widget(group, name) })
}

// OperatorManifest is OperatorRights and a Deployment that runs with them.
func OperatorManifest(group, namespace string, extra ...rbacv1.PolicyRule) string {
	return OperatorRights(group, namespace, extra...) + operatorDeployment(group, namespace)
}

// NamespacedOperatorManifest is OperatorManifest with a Role and RoleBinding.
func NamespacedOperatorManifest(group, namespace string, extra ...rbacv1.PolicyRule) string {
	rights := accountManifest("Role", namespace, OperatorName(group), operatorRules(group, extra))
	return rights + operatorDeployment(group, namespace)
}

// OperatorRights is the operator's ServiceAccount, ClusterRole and binding. It
// may change Widgets, read Secrets, create Jobs and Events, and do the extra.
func OperatorRights(group, namespace string, extra ...rbacv1.PolicyRule) string {
	return accountManifest("ClusterRole", namespace, OperatorName(group), operatorRules(group, extra))
}

func operatorRules(group string, extra []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	return append([]rbacv1.PolicyRule{
		Rule(group, "widgets,widgets/status", "get,list,watch,update,patch"),
		Rule("", "secrets", "get"),
		Rule("", "events", "create"),
		Rule("batch", "jobs", "get,create"),
	}, extra...)
}

func operatorDeployment(group, namespace string) string {
	name := OperatorName(group)
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %q, namespace: %q}
spec: %s
`, name, namespace, deploymentSpec(name, name, 1))
}

func crd(group, kind, plural string, versions ...string) string {
	return fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]s.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: %[2]s, plural: %[3]s}
  versions: [%[4]s]
`, group, kind, plural, strings.Join(versions, ", "))
}

const anyFields = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"

func crdVersion(name string, storage bool) string {
	return fmt.Sprintf("{name: %s, served: true, storage: %t, subresources: {status: {}}, %s}", name, storage, anyFields)
}
