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
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

var (
	widgetKind = schema.GroupKind{Group: "example.com", Kind: "Widget"}
	// A Gadget is cluster-scoped.
	gadgetKind = schema.GroupKind{Group: "example.com", Kind: "Gadget"}
	metricKind = schema.GroupKind{Group: "metrics.example.com", Kind: "Metric"}
)

var catalog = func() *snapshot.Catalog {
	var all []*snapshot.Type
	serve := func(namespaced bool, kinds ...schema.GroupKind) {
		for _, kind := range kinds {
			all = append(all, &snapshot.Type{
				GroupKind:  kind,
				APIVersion: kind.WithVersion("v1").GroupVersion().String(),
				Resource:   strings.ToLower(kind.Kind) + "s",
				Namespaced: namespaced,
				Builtin:    !strings.HasSuffix(kind.Group, ".com") && kind != flux.Kustomization,
				Verbs:      []string{"list", "delete"},
			})
		}
	}
	serve(true, snapshot.Workloads...)
	serve(true, snapshot.ConfigMap, snapshot.Secret, snapshot.ServiceAccount, snapshot.Service,
		snapshot.Endpoints, snapshot.EndpointSlice, snapshot.Ingress, snapshot.Claim,
		snapshot.Role, snapshot.RoleBinding, snapshot.NetworkPolicy, widgetKind, metricKind, flux.Kustomization)
	serve(false, snapshot.Namespace, snapshot.Node, snapshot.Volume, snapshot.StorageClass, snapshot.CSIDriver,
		snapshot.ClusterRole, snapshot.ClusterRoleBinding,
		snapshot.CRD, snapshot.ValidatingWebhooks, snapshot.APIService, gadgetKind)
	return snapshot.NewCatalog(all, nil)
}()

// model is the planner's input, held in memory: a cluster's objects and a request.
type model struct {
	objects []*snapshot.Object
	request *storev1.Request
	caller  snapshot.Identity
	// forbidden kinds cannot be read.
	forbidden []schema.GroupKind
	// denied objects fail a dry run.
	denied []snapshot.Ref
}

func newModel() *model { return &model{request: &storev1.Request{Spec: &v1.Spec{}}} }

func (m *model) add(
	kind schema.GroupKind, namespace, name string, body any, owners ...*snapshot.Object,
) *snapshot.Object {
	t, _ := catalog.Type(kind)
	if t == nil {
		panic("add " + kind.String() + " to catalog in cluster_test.go")
	}
	if !t.Namespaced {
		namespace = ""
	}
	if text, ok := body.(string); ok {
		body = json.RawMessage(text)
	} else if body == nil {
		body = json.RawMessage("{}")
	}
	uid := fmt.Sprint("uid-", len(m.objects))
	o := &snapshot.Object{Type: t, Namespace: namespace, Name: name, UID: uid, Version: "1", Body: body}
	for _, owner := range owners {
		own(owner, o)
	}
	m.objects = append(m.objects, o)
	return o
}

func own(owner, o *snapshot.Object) {
	o.Owners = append(o.Owners, snapshot.Owner{Kind: owner.Type.GroupKind, Name: owner.Name, UID: owner.UID})
}

func annotate(o *snapshot.Object, key, value string) *snapshot.Object {
	if o.Annotations == nil {
		o.Annotations = map[string]string{}
	}
	o.Annotations[key] = value
	return o
}

func finalize(o *snapshot.Object) *snapshot.Object {
	o.Finalizers = []string{"example.com/cleanup"}
	return o
}

// target puts objects in the job's manifest.
func (m *model) target(objects ...*snapshot.Object) {
	for _, o := range objects {
		reference := o.Reference()
		reference.Uid = ""
		entry := &storev1.Entry{Object: reference, Origin: storev1.Entry_MANIFEST, Why: "in the manifest"}
		m.request.Entries = append(m.request.Entries, entry)
	}
}

func (m *model) rule(r *v1.Rule) { m.request.Spec.Rules = append(m.request.Spec.Rules, r) }

func matchOf(o *snapshot.Object) *v1.Match {
	return &v1.Match{ApiVersion: o.Type.APIVersion, Kind: o.Type.Kind, Namespace: o.Namespace, Name: o.Name}
}

func (m *model) namespace(name string) *snapshot.Object {
	o := m.add(snapshot.Namespace, "", name, nil)
	o.Labels = map[string]string{corev1.LabelMetadataName: name}
	return o
}

func (m *model) crd(kind schema.GroupKind) *snapshot.Object {
	t, _ := catalog.Type(kind)
	return m.add(snapshot.CRD, "", t.Plural(), nil)
}

// workload runs as an account, and its Pods are labelled app=name.
func (m *model) workload(
	kind schema.GroupKind, namespace, name, account string, needs ...*snapshot.Object,
) *snapshot.Object {
	w := &snapshot.Workload{
		Account:   snapshot.Ref{Kind: snapshot.ServiceAccount, Namespace: namespace, Name: account},
		PodLabels: map[string]string{"app": name},
	}
	w.Needs = []snapshot.Ref{w.Account}
	for _, needed := range needs {
		w.Needs = append(w.Needs, needed.Ref())
	}
	return m.add(kind, namespace, name, w)
}

func (m *model) pod(owner *snapshot.Object, name string) *snapshot.Object {
	return m.add(snapshot.Pod, owner.Namespace, name, owner.Body, owner)
}

// role lets its holders do anything to a kind.
func (m *model) role(name string, kind schema.GroupKind) *snapshot.Object {
	t, _ := catalog.Type(kind)
	rule := rbacv1.PolicyRule{APIGroups: []string{t.Group}, Resources: []string{t.Resource}, Verbs: []string{"*"}}
	return m.add(snapshot.ClusterRole, "", name, &rbacv1.ClusterRole{Rules: []rbacv1.PolicyRule{rule}})
}

// bind grants a role in a namespace or, with "", in the cluster.
func (m *model) bind(namespace, name string, role *snapshot.Object, to rbacv1.Subject) *snapshot.Object {
	reference := rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}
	subjects := []rbacv1.Subject{to}
	if namespace == "" {
		binding := &rbacv1.ClusterRoleBinding{RoleRef: reference, Subjects: subjects}
		return m.add(snapshot.ClusterRoleBinding, "", name, binding)
	}
	return m.add(snapshot.RoleBinding, namespace, name, &rbacv1.RoleBinding{RoleRef: reference, Subjects: subjects})
}

func account(namespace, name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
}

// operator is a Deployment with rights over a kind. It returns the Deployment.
func (m *model) operator(namespace, name string, kind schema.GroupKind) *snapshot.Object {
	m.add(snapshot.ServiceAccount, namespace, name, nil)
	m.bind("", namespace+"-"+name, m.role(namespace+"-"+name, kind), account(namespace, name))
	return m.workload(snapshot.Deployment, namespace, name, name)
}

// service selects app=name, and has an endpoint.
func (m *model) service(namespace, name string, ready bool) *snapshot.Object {
	body := &corev1.Service{Spec: corev1.ServiceSpec{Selector: map[string]string{"app": name}}}
	service := m.add(snapshot.Service, namespace, name, body)
	m.add(snapshot.Endpoints, namespace, name, nil)
	endpoints := []discoveryv1.Endpoint{{Conditions: discoveryv1.EndpointConditions{Ready: &ready}}}
	slice := m.add(snapshot.EndpointSlice, namespace, name, &discoveryv1.EndpointSlice{Endpoints: endpoints}, service)
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: name}
	return service
}

// webhook covers the deletion of a resource in a namespace or, with "", everywhere.
func (m *model) webhook(name string, service *snapshot.Object, resource, namespace string) *snapshot.Object {
	w := admissionv1.ValidatingWebhook{
		ClientConfig: admissionv1.WebhookClientConfig{
			Service: &admissionv1.ServiceReference{Namespace: service.Namespace, Name: service.Name},
		},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Delete},
			APIGroups:  []string{"*"}, Resources: []string{resource},
		}},
	}
	if namespace != "" {
		w.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
	}
	body := &admissionv1.ValidatingWebhookConfiguration{Webhooks: []admissionv1.ValidatingWebhook{w}}
	return m.add(snapshot.ValidatingWebhooks, "", name, body)
}

const storageDriver = "csi.example.com"

func (m *model) claim(
	namespace, name string, policy corev1.PersistentVolumeReclaimPolicy,
) (claim, volume *snapshot.Object) {
	volumeName := namespace + "-" + name
	body := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{VolumeName: volumeName}}
	claim = m.add(snapshot.Claim, namespace, name, body)
	return claim, m.add(snapshot.Volume, "", volumeName, &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		ClaimRef: &corev1.ObjectReference{Namespace: namespace, Name: name, UID: types.UID(claim.UID)},
		PersistentVolumeSource: corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: storageDriver},
		},
		PersistentVolumeReclaimPolicy: policy,
	}})
}

// planner returns a function that plans the request from nothing, as a job does.
func (m *model) planner(t require.TestingT) func() *Plan {
	rules, err := spec.CompileRules(m.request.GetSpec())
	require.NoError(t, err)
	found := map[snapshot.Read][]*snapshot.Object{}
	for _, o := range m.objects {
		reads := []snapshot.Read{
			{Scope: o.Ref().Scope(), Name: o.Name},
			{Scope: o.Ref().Scope()},
			{Kind: o.Type.GroupKind},
		}
		for _, read := range slices.Compact(reads) {
			found[read] = append(found[read], o)
		}
	}
	load := func(reads []snapshot.Read) ([]snapshot.Answer, error) {
		answers := make([]snapshot.Answer, len(reads))
		for i, read := range reads {
			if read.DryRun {
				if slices.Contains(m.denied, snapshot.Ref{Kind: read.Kind, Namespace: read.Namespace, Name: read.Name}) {
					answers[i].Err = &snapshot.Denial{Err: errors.New("it is protected")}
				}
				continue
			}
			if slices.Contains(m.forbidden, read.Kind) {
				answers[i].Err = apierrors.NewForbidden(schema.GroupResource{Resource: read.Kind.Kind}, read.Name, nil)
				continue
			}
			for _, o := range found[snapshot.Read{Scope: read.Scope, Name: read.Name}] {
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
		s := snapshot.NewSnapshot(catalog)
		require.NoError(t, s.Fill(func() { p = Build(s, Input{Request: m.request, Rules: rules, Caller: m.caller}) }, load))
		require.NoError(t, p.Err)
		return p
	}
}

func (m *model) plan(t require.TestingT) *Plan { return m.planner(t)() }

// stepOf returns the index of an object's own step, or -1.
func stepOf(p *Plan, o *snapshot.Object) int32 {
	isItsStep := func(s *storev1.Step) bool { return snapshot.RefOf(s.GetResource()) == o.Ref() }
	return int32(slices.IndexFunc(p.Steps, isItsStep))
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
					found[next] = true
					queue = append(queue, next)
				}
			}
		}
	}
	return found
}

func precedes(p *Plan, first, then *snapshot.Object) bool {
	return followers(p, stepOf(p, first))[stepOf(p, then)]
}

func goes(step *storev1.Step) bool {
	action := step.GetResource().GetAction()
	return step.GetTask() == storev1.Step_TASK_UNSPECIFIED && (action == v1.Resource_DELETE || action == v1.Resource_AWAIT)
}

// isTarget reports whether the request names an object.
func (m *model) isTarget(o *snapshot.Object) bool {
	return slices.ContainsFunc(m.request.GetEntries(), func(e *storev1.Entry) bool {
		return snapshot.RefOf(e.GetObject()) == o.Ref()
	})
}
