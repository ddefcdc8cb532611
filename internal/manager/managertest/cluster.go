// Package managertest runs a tool on objects that are held in memory, for table tests.
package managertest

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"teardown.dev/teardown/internal/object"
)

// served are the kinds that every Cluster has. Those with a star are cluster-scoped.
const served = `ConfigMap Secret ServiceAccount Endpoints Service *Namespace Deployment.apps Job.batch Lease.coordination.k8s.io
*ClusterRole.rbac.authorization.k8s.io *CustomResourceDefinition.apiextensions.k8s.io Widget.example.com
Kustomization.kustomize.toolkit.fluxcd.io HelmRelease.helm.toolkit.fluxcd.io HelmChart.source.toolkit.fluxcd.io
Application.argoproj.io ApplicationSet.argoproj.io Subscription.operators.coreos.com ClusterServiceVersion.operators.coreos.com`

var catalog = func() *object.Catalog {
	var types []*object.Type
	for word := range strings.FieldsSeq(served) {
		name, global := strings.CutPrefix(word, "*")
		kind := schema.ParseGroupKind(name)
		types = append(types, &object.Type{
			GroupKind: kind, APIVersion: kind.WithVersion("v1").GroupVersion().String(), Resource: strings.ToLower(kind.Kind) + "s",
			Namespaced: !global, Builtin: scheme.Scheme.IsGroupRegistered(kind.Group), Verbs: []string{"list", "delete"},
		})
	}
	return object.NewCatalog(types, nil)
}()

// Cluster answers reads from memory.
type Cluster struct {
	// Forbidden are the kinds that cannot be read.
	Forbidden []string

	t         *testing.T
	documents [][]byte
}

// New takes each object as "Kind [namespace/]name | more metadata | more fields", in YAML's flow
// style. The namespace is "shop" unless one is given, and an object's UID is its name.
func New(t *testing.T, objects ...string) *Cluster {
	c := &Cluster{t: t}
	for _, text := range objects {
		parts := append(strings.Split(text, "|"), "", "")
		kind, name, _ := strings.Cut(strings.TrimSpace(parts[0]), " ")
		namespace, name, qualified := strings.Cut(name, "/")
		if !qualified {
			namespace, name = "shop", namespace
		}
		served, err := catalog.Find(kind)
		require.NoError(t, err)
		if !served.Namespaced {
			namespace = `""`
		}
		metadata := "name: " + name + ", uid: " + name + ", namespace: " + namespace + ", " + parts[1]
		document, err := yaml.YAMLToJSON([]byte("{apiVersion: " + served.APIVersion + ", kind: " + kind + ", metadata: {" + metadata + "}, " + parts[2] + "}"))
		require.NoError(t, err, text)
		c.documents = append(c.documents, document)
	}
	return c
}

// First returns the first object, as it is now.
func (c *Cluster) First() *object.Object { return c.decode(c.documents[0]) }

// Patch applies a merge patch to the first object. A change to its spec counts as a generation.
func (c *Cluster) Patch(patch object.Patch) {
	if patch == nil {
		return
	}
	before := c.Field("spec")
	c.merge(patch)
	if generation, counted := c.Field("metadata", "generation").(float64); counted && !jsonpatch.Equal(c.encode(before), c.encode(c.Field("spec"))) {
		c.merge(object.Patch{"metadata": object.Patch{"generation": generation + 1}})
	}
}

// Edit is Patch for a patch in YAML.
func (c *Cluster) Edit(text string) {
	var patch object.Patch
	require.NoError(c.t, yaml.Unmarshal([]byte(text), &patch))
	c.Patch(patch)
}

func (c *Cluster) merge(patch object.Patch) {
	var err error
	c.documents[0], err = jsonpatch.MergePatch(c.documents[0], c.encode(patch))
	require.NoError(c.t, err)
}

func (c *Cluster) encode(value any) []byte {
	text, err := json.Marshal(value)
	require.NoError(c.t, err)
	return text
}

// Field returns a part of the first object, or nil.
func (c *Cluster) Field(path ...string) any {
	var value any
	require.NoError(c.t, json.Unmarshal(c.documents[0], &value))
	for _, key := range path {
		fields, _ := value.(map[string]any)
		value = fields[key]
	}
	return value
}

// Settle runs a function of a snapshot until it has all its answers.
func (c *Cluster) Settle(think func(*object.Snapshot)) {
	s := object.NewSnapshot(catalog)
	require.NoError(c.t, s.Settle(func() { think(s) }, func(reads []object.Read) ([]object.Answer, error) {
		answers := make([]object.Answer, len(reads))
		for i, read := range reads {
			answers[i] = c.answer(read)
		}
		return answers, nil
	}))
}

func (c *Cluster) answer(read object.Read) (answer object.Answer) {
	if slices.Contains(c.Forbidden, read.Kind.Kind) {
		return object.Answer{Err: apierrors.NewForbidden(schema.GroupResource{Resource: read.Kind.Kind}, read.Name, errors.New("no right"))}
	}
	for _, document := range c.documents {
		o := c.decode(document)
		if o.Is(read.Kind) && (read.Namespace == "" || read.Namespace == o.Namespace) && (read.Name == "" || read.Name == o.Name) {
			answer.Objects = append(answer.Objects, o)
		}
	}
	return answer
}

func (c *Cluster) decode(document []byte) *object.Object {
	var m metav1.PartialObjectMetadata
	require.NoError(c.t, json.Unmarshal(document, &m))
	served, err := catalog.Find(m.Kind)
	require.NoError(c.t, err)
	o := &object.Object{
		Type: served, Namespace: m.Namespace, Name: m.Name, UID: string(m.UID), Created: m.CreationTimestamp.Time,
		Labels: m.Labels, Annotations: m.Annotations, Finalizers: m.Finalizers, Body: json.RawMessage(document),
	}
	if m.DeletionTimestamp != nil {
		o.Deletion = m.DeletionTimestamp.Time
	}
	for _, owner := range m.OwnerReferences {
		o.Owners = append(o.Owners, object.Owner{Name: owner.Name, UID: owner.Name, Controller: owner.Controller != nil})
	}
	for _, entry := range m.ManagedFields {
		o.Appliers = append(o.Appliers, entry.Manager)
	}
	if served.Builtin {
		typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil)
		require.NoError(c.t, err)
		o.Body = object.Compact(typed)
	}
	return o
}
