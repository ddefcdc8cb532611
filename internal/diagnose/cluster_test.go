package diagnose

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"teardown.dev/teardown/internal/manager/argocd"
	"teardown.dev/teardown/internal/manager/flux"
	"teardown.dev/teardown/internal/object"
)

var (
	now    = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	widget = schema.GroupKind{Group: "acme.io", Kind: "Widget"}
)

// Times of deletion, as metadata.
const (
	justNow = `deletionTimestamp: "2030-01-01T11:59:58Z"`
	longAgo = `deletionTimestamp: "2030-01-01T11:00:00Z"`
)

func catalog() *object.Catalog {
	global := []schema.GroupKind{
		object.Namespace, object.Node, object.Volume, object.ClusterRole, object.ClusterRoleBinding, object.CRD, object.APIService,
		object.ValidatingWebhooks, object.MutatingWebhooks,
	}
	var types []*object.Type
	for _, kind := range slices.Concat(global, object.Workloads, []schema.GroupKind{
		object.ConfigMap, object.Secret, object.Service, object.ServiceAccount, object.Claim, object.Event, object.EndpointSlice,
		object.Role, object.RoleBinding, object.Lease, widget, flux.Kustomization, argocd.Application,
	}) {
		types = append(types, &object.Type{
			GroupKind: kind, APIVersion: kind.WithVersion("v1").GroupVersion().String(), Resource: strings.ToLower(kind.Kind) + "s",
			Namespaced: !slices.Contains(global, kind), Builtin: scheme.Scheme.IsGroupRegistered(kind.Group), Verbs: []string{"list", "delete"},
		})
	}
	return object.NewCatalog(types, nil)
}

// cluster answers reads from memory.
type cluster struct {
	catalog   *object.Catalog
	objects   []*object.Object
	forbidden []string
	reads     int
}

// newCluster takes objects as "Kind [namespace/]name | more metadata | more fields", in YAML's flow style.
// An object's UID is its name.
func newCluster(t *testing.T, forbidden []string, objects ...string) *cluster {
	c := &cluster{catalog: catalog(), forbidden: forbidden}
	for _, text := range objects {
		parts := append(strings.Split(text, "|"), "", "")
		kind, name, _ := strings.Cut(strings.TrimSpace(parts[0]), " ")
		typ, err := c.catalog.Find(kind)
		require.NoError(t, err)
		raw, err := yaml.YAMLToJSON([]byte("{metadata: {" + parts[1] + "}, " + parts[2] + "}"))
		require.NoError(t, err, text)
		var m metav1.PartialObjectMetadata
		require.NoError(t, json.Unmarshal(raw, &m))
		o := &object.Object{Type: typ, Name: name, Labels: m.Labels, Annotations: m.Annotations, Finalizers: m.Finalizers, Body: json.RawMessage(raw)}
		if typ.Namespaced {
			o.Namespace, o.Name, _ = strings.Cut(name, "/")
		}
		if o.UID, o.ByControlPlane = o.Name, len(m.ManagedFields) > 0; m.DeletionTimestamp != nil {
			o.Deletion = m.DeletionTimestamp.Time
		}
		for _, owner := range m.OwnerReferences {
			o.Owners = append(o.Owners, object.Owner{Kind: object.GroupKind(owner.APIVersion, owner.Kind), Name: owner.Name, UID: owner.Name, Blocks: true})
		}
		if typed, err := scheme.Scheme.New(typ.WithVersion("v1")); err == nil {
			require.NoError(t, json.Unmarshal(raw, typed), text)
			typed.(metav1.Object).SetNamespace(o.Namespace)
			o.Body = object.Compact(typed)
		}
		c.objects = append(c.objects, o)
	}
	return c
}

func (c *cluster) settle(t *testing.T, think func(*object.Snapshot)) {
	s := object.NewSnapshot(c.catalog)
	require.NoError(t, s.Settle(func() { think(s) }, func(reads []object.Read) (answers []object.Answer, _ error) {
		for _, read := range reads {
			answers = append(answers, c.answer(read))
		}
		return answers, nil
	}))
}

func (c *cluster) answer(read object.Read) (answer object.Answer) {
	if c.reads++; slices.Contains(c.forbidden, read.Kind.Kind) {
		return object.Answer{Err: apierrors.NewForbidden(schema.GroupResource{Resource: read.Kind.Kind}, read.Name, errors.New("no"))}
	}
	for _, o := range c.objects {
		if o.Is(read.Kind) && (read.Namespace == "" || o.Namespace == read.Namespace) && (read.Name == "" || o.Name == read.Name) {
			copied := *o
			if !read.Full {
				copied.Body = nil
			}
			answer.Objects = append(answer.Objects, &copied)
		}
	}
	return answer
}

func (c *cluster) explain(t *testing.T, subjects ...Subject) (findings []Finding) {
	c.settle(t, func(s *object.Snapshot) { findings, _ = Explain(s, Context{Now: now}, subjects) })
	return findings
}

// bound gives an account in the namespace "ops" a ClusterRole.
func bound(account, role string) []string {
	return []string{
		"ServiceAccount ops/" + account,
		"ClusterRoleBinding " + account + "|| roleRef: {kind: ClusterRole, name: " + role + "}, subjects: [{kind: ServiceAccount, namespace: ops, name: " + account + "}]",
	}
}

func role(name, group string) []string {
	return []string{"ClusterRole " + name + `|| rules: [{apiGroups: ["` + group + `"], resources: ["*"], verbs: ["*"]}]`}
}

// running is a Deployment in "ops" with a ready Pod, which runs as the account of its name.
func running(name string) []string {
	return []string{
		"Deployment ops/" + name + "|| spec: {template: {metadata: {labels: {app: " + name + "}}, spec: {serviceAccountName: " + name + "}}}",
		"Pod ops/" + name + "-1 | labels: {app: " + name + `}, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: ` + name + `}] | status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`,
	}
}

func objects(texts ...string) []string { return texts }
