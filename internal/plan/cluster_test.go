package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager/flux"
	"teardown.dev/teardown/internal/object"
	"teardown.dev/teardown/internal/target"
)

var (
	widgetKind = schema.GroupKind{Group: "example.com", Kind: "Widget"}
	// A Gadget is cluster-scoped.
	gadgetKind = schema.GroupKind{Group: "example.com", Kind: "Gadget"}
	metricKind = schema.GroupKind{Group: "metrics.example.com", Kind: "Metric"}
)

var catalog = func() *object.Catalog {
	var all []*object.Type
	serve := func(namespaced bool, kinds ...schema.GroupKind) {
		for _, kind := range kinds {
			all = append(all, &object.Type{
				GroupKind: kind, APIVersion: kind.WithVersion("v1").GroupVersion().String(), Resource: strings.ToLower(kind.Kind) + "s",
				Namespaced: namespaced, Builtin: !strings.HasSuffix(kind.Group, ".com") && kind != flux.Kustomization, Verbs: []string{"list", "delete"},
			})
		}
	}
	serve(true, object.Workloads...)
	serve(true, object.ConfigMap, object.Secret, object.ServiceAccount, object.Service, object.Endpoints, object.EndpointSlice, object.Claim,
		object.Role, object.RoleBinding, object.NetworkPolicy, widgetKind, metricKind, flux.Kustomization)
	serve(false, object.Namespace, object.Node, object.Volume, object.StorageClass, object.CSIDriver, object.ClusterRole, object.ClusterRoleBinding,
		object.CRD, object.ValidatingWebhooks, object.APIService, gadgetKind)
	return object.NewCatalog(all, nil)
}()

// model is the planner's input, held in memory: a cluster's objects and a request.
type model struct {
	objects []*object.Object
	request *storev1.Request
	caller  object.Identity
	// forbidden kinds cannot be read.
	forbidden []schema.GroupKind
	// denied objects fail a dry run.
	denied []object.Ref
}

func newModel() *model { return &model{request: &storev1.Request{Spec: &v1.Spec{}}} }

func (m *model) add(kind schema.GroupKind, namespace, name string, body any, owners ...*object.Object) *object.Object {
	t, _ := catalog.Type(kind)
	if !t.Namespaced {
		namespace = ""
	}
	if text, ok := body.(string); ok {
		body = json.RawMessage(text)
	} else if body == nil {
		body = json.RawMessage("{}")
	}
	o := &object.Object{Type: t, Namespace: namespace, Name: name, UID: fmt.Sprint("uid-", len(m.objects)), Version: "1", Body: body}
	for _, owner := range owners {
		own(owner, o)
	}
	m.objects = append(m.objects, o)
	return o
}

func own(owner, o *object.Object) {
	o.Owners = append(o.Owners, object.Owner{Kind: owner.Type.GroupKind, Name: owner.Name, UID: owner.UID})
}

func annotate(o *object.Object, key, value string) *object.Object {
	if o.Annotations == nil {
		o.Annotations = map[string]string{}
	}
	o.Annotations[key] = value
	return o
}

func finalize(o *object.Object) *object.Object {
	o.Finalizers = []string{"example.com/cleanup"}
	return o
}

// target puts objects in the job's manifest.
func (m *model) target(objects ...*object.Object) {
	for _, o := range objects {
		reference := o.Reference()
		reference.Uid = ""
		m.request.Entries = append(m.request.Entries, &storev1.Entry{Object: reference, Origin: storev1.Entry_MANIFEST, Why: "in the manifest"})
	}
}

func (m *model) rule(r *v1.Rule) { m.request.Spec.Rules = append(m.request.Spec.Rules, r) }

func matchOf(o *object.Object) *v1.Match {
	return &v1.Match{ApiVersion: o.Type.APIVersion, Kind: o.Type.Kind, Namespace: o.Namespace, Name: o.Name}
}

func (m *model) namespace(name string) *object.Object {
	o := m.add(object.Namespace, "", name, nil)
	o.Labels = map[string]string{corev1.LabelMetadataName: name}
	return o
}

func (m *model) crd(kind schema.GroupKind) *object.Object {
	t, _ := catalog.Type(kind)
	return m.add(object.CRD, "", t.Plural(), nil)
}

// workload runs as an account, and its Pods are labelled app=name.
func (m *model) workload(kind schema.GroupKind, namespace, name, account string, needs ...*object.Object) *object.Object {
	w := &object.Workload{Account: object.Ref{Kind: object.ServiceAccount, Namespace: namespace, Name: account}, PodLabels: map[string]string{"app": name}}
	w.Needs = []object.Ref{w.Account}
	for _, needed := range needs {
		w.Needs = append(w.Needs, needed.Ref())
	}
	return m.add(kind, namespace, name, w)
}

func (m *model) pod(owner *object.Object, name string) *object.Object {
	return m.add(object.Pod, owner.Namespace, name, owner.Body, owner)
}

// role lets its holders do anything to a kind.
func (m *model) role(name string, kind schema.GroupKind) *object.Object {
	t, _ := catalog.Type(kind)
	rule := rbacv1.PolicyRule{APIGroups: []string{t.Group}, Resources: []string{t.Resource}, Verbs: []string{"*"}}
	return m.add(object.ClusterRole, "", name, &rbacv1.ClusterRole{Rules: []rbacv1.PolicyRule{rule}})
}

// bind grants a role in a namespace or, with "", in the cluster.
func (m *model) bind(namespace, name string, role *object.Object, to rbacv1.Subject) *object.Object {
	reference, subjects := rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}, []rbacv1.Subject{to}
	if namespace == "" {
		return m.add(object.ClusterRoleBinding, "", name, &rbacv1.ClusterRoleBinding{RoleRef: reference, Subjects: subjects})
	}
	return m.add(object.RoleBinding, namespace, name, &rbacv1.RoleBinding{RoleRef: reference, Subjects: subjects})
}

func account(namespace, name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
}

// operator is a Deployment with rights over a kind. It returns the Deployment.
func (m *model) operator(namespace, name string, kind schema.GroupKind) *object.Object {
	m.add(object.ServiceAccount, namespace, name, nil)
	m.bind("", namespace+"-"+name, m.role(namespace+"-"+name, kind), account(namespace, name))
	return m.workload(object.Deployment, namespace, name, name)
}

// service selects app=name, and has an endpoint.
func (m *model) service(namespace, name string, ready bool) *object.Object {
	service := m.add(object.Service, namespace, name, &corev1.Service{Spec: corev1.ServiceSpec{Selector: map[string]string{"app": name}}})
	m.add(object.Endpoints, namespace, name, nil)
	endpoints := []discoveryv1.Endpoint{{Conditions: discoveryv1.EndpointConditions{Ready: &ready}}}
	m.add(object.EndpointSlice, namespace, name, &discoveryv1.EndpointSlice{Endpoints: endpoints}, service).Labels = map[string]string{discoveryv1.LabelServiceName: name}
	return service
}

// webhook covers the deletion of a resource in a namespace or, with "", everywhere.
func (m *model) webhook(name string, service *object.Object, resource, namespace string) *object.Object {
	w := admissionv1.ValidatingWebhook{
		ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: service.Namespace, Name: service.Name}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Delete}, Rule: admissionv1.Rule{APIGroups: []string{"*"}, Resources: []string{resource}},
		}},
	}
	if namespace != "" {
		w.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
	}
	return m.add(object.ValidatingWebhooks, "", name, &admissionv1.ValidatingWebhookConfiguration{Webhooks: []admissionv1.ValidatingWebhook{w}})
}

const storageDriver = "csi.example.com"

func (m *model) claim(namespace, name string, policy corev1.PersistentVolumeReclaimPolicy) (claim, volume *object.Object) {
	claim = m.add(object.Claim, namespace, name, &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{VolumeName: namespace + "-" + name}})
	return claim, m.add(object.Volume, "", namespace+"-"+name, &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		ClaimRef: &corev1.ObjectReference{Namespace: namespace, Name: name, UID: types.UID(claim.UID)}, PersistentVolumeReclaimPolicy: policy,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: storageDriver}},
	}})
}

// planner returns a function that plans the request from nothing, as a job does.
func (m *model) planner(t require.TestingT) func() *Plan {
	rules, err := target.CompileRules(m.request.GetSpec())
	require.NoError(t, err)
	found := map[object.Read][]*object.Object{}
	for _, o := range m.objects {
		for _, read := range slices.Compact([]object.Read{{Scope: o.Ref().Scope(), Name: o.Name}, {Scope: o.Ref().Scope()}, {Scope: object.Scope{Kind: o.Type.GroupKind}}}) {
			found[read] = append(found[read], o)
		}
	}
	load := func(reads []object.Read) ([]object.Answer, error) {
		answers := make([]object.Answer, len(reads))
		for i, read := range reads {
			if read.DryRun {
				if slices.Contains(m.denied, object.Ref{Kind: read.Kind, Namespace: read.Namespace, Name: read.Name}) {
					answers[i].Err = &object.Denial{Err: errors.New("it is protected")}
				}
				continue
			}
			if slices.Contains(m.forbidden, read.Kind) {
				answers[i].Err = apierrors.NewForbidden(schema.GroupResource{Resource: read.Kind.Kind}, read.Name, nil)
				continue
			}
			for _, o := range found[object.Read{Scope: read.Scope, Name: read.Name}] {
				copied := *o
				if !read.Full {
					copied.Body = nil
				}
				answers[i].Objects = append(answers[i].Objects, &copied)
			}
		}
		return answers, nil
	}
	return func() (p *Plan) {
		s := object.NewSnapshot(catalog)
		require.NoError(t, s.Settle(func() { p = Build(s, Input{Request: m.request, Rules: rules, Caller: m.caller}) }, load))
		require.NoError(t, p.Err)
		return p
	}
}

func (m *model) plan(t require.TestingT) *Plan { return m.planner(t)() }

// stepOf returns the index of an object's own step, or -1.
func stepOf(p *Plan, o *object.Object) int32 {
	return int32(slices.IndexFunc(p.Steps, func(s *storev1.Step) bool { return object.RefOf(s.GetResource()) == o.Ref() }))
}

// followers returns the steps that wait for one, however indirectly.
func followers(p *Plan, step int32) map[int32]bool {
	found := map[int32]bool{}
	for queue := []int32{step}; len(queue) > 0; queue = queue[1:] {
		for _, order := range p.Graph.GetOrder() {
			if !slices.Contains(order.GetFirst(), queue[0]) {
				continue
			}
			for _, next := range order.GetThen() {
				if !found[next] {
					found[next], queue = true, append(queue, next)
				}
			}
		}
	}
	return found
}

func precedes(p *Plan, first, then *object.Object) bool {
	return followers(p, stepOf(p, first))[stepOf(p, then)]
}

func goes(step *storev1.Step) bool {
	action := step.GetResource().GetAction()
	return step.GetTask() == storev1.Step_TASK_UNSPECIFIED && (action == v1.Resource_DELETE || action == v1.Resource_AWAIT)
}
