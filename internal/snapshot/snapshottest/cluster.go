// Package snapshottest holds objects in memory, for the table tests of code that reads a snapshot.
package snapshottest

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

	"teardown.dev/teardown/internal/snapshot"
)

// served are the kinds that every Cluster has. Those with a star are cluster-scoped.
const served = `*Namespace *Node *PersistentVolume PersistentVolumeClaim ConfigMap Secret ServiceAccount
Service Endpoints Event
Pod ReplicationController Deployment.apps ReplicaSet.apps StatefulSet.apps DaemonSet.apps Job.batch CronJob.batch
Lease.coordination.k8s.io EndpointSlice.discovery.k8s.io Role.rbac.authorization.k8s.io
RoleBinding.rbac.authorization.k8s.io
*ClusterRole.rbac.authorization.k8s.io *ClusterRoleBinding.rbac.authorization.k8s.io
*ValidatingWebhookConfiguration.admissionregistration.k8s.io *MutatingWebhookConfiguration.admissionregistration.k8s.io
*CustomResourceDefinition.apiextensions.k8s.io *APIService.apiregistration.k8s.io Widget.acme.io
Kustomization.kustomize.toolkit.fluxcd.io HelmRelease.helm.toolkit.fluxcd.io HelmChart.source.toolkit.fluxcd.io
Application.argoproj.io ApplicationSet.argoproj.io
Subscription.operators.coreos.com ClusterServiceVersion.operators.coreos.com`

var catalog = func() *snapshot.Catalog {
	var types []*snapshot.Type
	for word := range strings.FieldsSeq(served) {
		name, global := strings.CutPrefix(word, "*")
		kind := schema.ParseGroupKind(name)
		types = append(types, &snapshot.Type{
			GroupKind:  kind,
			APIVersion: kind.WithVersion("v1").GroupVersion().String(),
			Resource:   strings.ToLower(kind.Kind) + "s",
			Namespaced: !global,
			Builtin:    scheme.Scheme.IsGroupRegistered(kind.Group),
			Verbs:      []string{"list", "delete"},
		})
	}
	return snapshot.NewCatalog(types, nil)
}()

// Cluster answers reads from memory.
type Cluster struct {
	// Forbidden are the kinds that cannot be read.
	Forbidden []string
	// Objects are in the order that they were given.
	Objects []*snapshot.Object
	// Reads counts the reads that have been answered.
	Reads int

	t *testing.T
	// first is the first object as JSON, which patches apply to.
	first []byte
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
		typeMeta := "apiVersion: " + served.APIVersion + ", kind: " + kind
		document, err := yaml.YAMLToJSON([]byte("{" + typeMeta + ", metadata: {" + metadata + "}, " + parts[2] + "}"))
		require.NoError(t, err, text)
		if c.first == nil {
			c.first = document
		}
		c.Objects = append(c.Objects, c.decode(document))
	}
	return c
}

// First returns the first object, as it is now.
func (c *Cluster) First() *snapshot.Object { return c.Objects[0] }

// Patch applies a merge patch to the first object. A change to its spec counts as a generation.
func (c *Cluster) Patch(patch snapshot.Patch) {
	if patch == nil {
		return
	}
	before := c.Field("spec")
	c.merge(patch)
	generation, hasGeneration := c.Field("metadata", "generation").(float64)
	if hasGeneration && !jsonpatch.Equal(c.encode(before), c.encode(c.Field("spec"))) {
		c.merge(snapshot.Patch{"metadata": snapshot.Patch{"generation": generation + 1}})
	}
}

// Edit is Patch for a patch in YAML.
func (c *Cluster) Edit(text string) {
	var patch snapshot.Patch
	require.NoError(c.t, yaml.Unmarshal([]byte(text), &patch))
	c.Patch(patch)
}

func (c *Cluster) merge(patch snapshot.Patch) {
	var err error
	c.first, err = jsonpatch.MergePatch(c.first, c.encode(patch))
	require.NoError(c.t, err)
	c.Objects[0] = c.decode(c.first)
}

func (c *Cluster) encode(value any) []byte {
	text, err := json.Marshal(value)
	require.NoError(c.t, err)
	return text
}

// Field returns a part of the first object, or nil.
func (c *Cluster) Field(path ...string) any {
	var value any
	require.NoError(c.t, json.Unmarshal(c.first, &value))
	for _, key := range path {
		fields, _ := value.(map[string]any)
		value = fields[key]
	}
	return value
}

// Fill runs a function of a snapshot until it has all its answers.
func (c *Cluster) Fill(decide func(*snapshot.Snapshot)) {
	s := snapshot.NewSnapshot(catalog)
	require.NoError(c.t, s.Fill(func() { decide(s) }, func(reads []snapshot.Read) ([]snapshot.Answer, error) {
		answers := make([]snapshot.Answer, len(reads))
		for i, read := range reads {
			answers[i] = c.answer(read)
		}
		return answers, nil
	}))
}

func (c *Cluster) answer(read snapshot.Read) (answer snapshot.Answer) {
	c.Reads++
	if read.DryRun {
		return answer
	}
	if slices.Contains(c.Forbidden, read.Kind.Kind) {
		resource := schema.GroupResource{Resource: read.Kind.Kind}
		return snapshot.Answer{Err: apierrors.NewForbidden(resource, read.Name, errors.New("no right"))}
	}
	for _, o := range c.Objects {
		inNamespace := read.Namespace == "" || read.Namespace == o.Namespace
		if !o.Is(read.Kind) || !inNamespace || (read.Name != "" && read.Name != o.Name) {
			continue
		}
		copied := *o
		if !read.Full {
			copied.Body = nil
		}
		answer.Objects = append(answer.Objects, &copied)
	}
	return answer
}

func (c *Cluster) decode(document []byte) *snapshot.Object {
	var m metav1.PartialObjectMetadata
	require.NoError(c.t, json.Unmarshal(document, &m))
	served, err := catalog.Find(m.Kind)
	require.NoError(c.t, err)
	o := &snapshot.Object{
		Type:           served,
		Namespace:      m.Namespace,
		Name:           m.Name,
		UID:            string(m.UID),
		Version:        m.ResourceVersion,
		Created:        m.CreationTimestamp.Time,
		Labels:         m.Labels,
		Annotations:    m.Annotations,
		Finalizers:     m.Finalizers,
		Body:           json.RawMessage(document),
		ByControlPlane: len(m.ManagedFields) > 0,
	}
	if m.DeletionTimestamp != nil {
		o.Deletion = m.DeletionTimestamp.Time
	}
	for _, owner := range m.OwnerReferences {
		o.Owners = append(o.Owners, snapshot.Owner{
			Kind: snapshot.GroupKind(owner.APIVersion, owner.Kind), Name: owner.Name, UID: owner.Name,
			Controller: owner.Controller != nil, Blocks: true,
		})
	}
	for _, entry := range m.ManagedFields {
		o.Appliers = append(o.Appliers, entry.Manager)
	}
	if served.Builtin {
		typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil)
		require.NoError(c.t, err)
		o.Body = snapshot.Compact(typed)
	}
	return o
}
