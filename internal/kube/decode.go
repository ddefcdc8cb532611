package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"teardown.dev/teardown/internal/snapshot"
)

// Aggregated servers need not offer metadata alone, so plain JSON comes last.
const (
	acceptMetadata = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	acceptMetadataList = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// noUID begins the stand-in for the UID that an aggregated server may not give.
const noUID = "none:"

var protobufMagic = []byte("k8s\x00")

// typed reports whether a kind's bodies are read into Go types.
func typed(t *snapshot.Type) bool {
	return scheme.Scheme.Recognizes(schema.FromAPIVersionAndKind(t.APIVersion, t.Kind))
}

func accept(t *snapshot.Type, full, list bool) string {
	switch {
	case full && typed(t):
		return runtime.ContentTypeProtobuf + ",application/json"
	case full:
		return runtime.ContentTypeJSON
	case list:
		return acceptMetadataList
	}
	return acceptMetadata
}

// decodeMetadata reads an object's metadata, or a Status.
func decodeMetadata(body []byte) (*metav1.ObjectMeta, *metav1.Status, error) {
	if bytes.HasPrefix(body, protobufMagic) {
		decoded, _, err := metascheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
		switch o := decoded.(type) {
		case *metav1.PartialObjectMetadata:
			return &o.ObjectMeta, nil, nil
		case *metav1.Status:
			return nil, o, nil
		}
		return nil, nil, fmt.Errorf("unexpected answer %T: %w", decoded, err)
	}
	var partial metav1.PartialObjectMetadata
	if err := json.Unmarshal(body, &partial); err != nil || partial.Kind != "Status" || partial.APIVersion != "v1" {
		return &partial.ObjectMeta, nil, err
	}
	var status metav1.Status
	return nil, &status, json.Unmarshal(body, &status)
}

func decodeObject(t *snapshot.Type, body []byte, full bool) (*snapshot.Object, error) {
	if full && typed(t) {
		decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
		if err != nil {
			return nil, err
		}
		return fromTyped(t, decoded)
	}
	metadata, _, err := decodeMetadata(body)
	if err != nil {
		return nil, err
	}
	if metadata == nil || metadata.Name == "" {
		return nil, fmt.Errorf("the answer holds no %s", t.Kind)
	}
	o := fromMetadata(t, metadata)
	if full {
		o.Body = json.RawMessage(body)
	}
	return o, nil
}

func decodeList(t *snapshot.Type, body []byte, full bool) ([]*snapshot.Object, metav1.ListInterface, error) {
	var objects []*snapshot.Object
	if !bytes.HasPrefix(body, protobufMagic) {
		var list struct {
			Metadata *metav1.ListMeta
			Items    []json.RawMessage
		}
		if err := json.Unmarshal(body, &list); err != nil || list.Metadata == nil {
			return nil, nil, fmt.Errorf("the answer is no list of %s", t.Plural())
		}
		if !full || !typed(t) {
			for _, item := range list.Items {
				o, err := decodeObject(t, item, full)
				if err != nil {
					return nil, nil, err
				}
				objects = append(objects, o)
			}
			return objects, list.Metadata, nil
		}
	}
	codecs := metascheme.Codecs
	if full {
		codecs = scheme.Codecs
	}
	list, _, err := codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, nil, err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		o, err := fromTyped(t, item)
		if n := len(objects); err == nil && n > 0 && maps.Equal(o.Labels, objects[n-1].Labels) {
			// Neighbours are mostly labelled alike, and a map is most of an object's size.
			o.Labels = objects[n-1].Labels
		}
		objects = append(objects, o)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	header, err := meta.ListAccessor(list)
	return objects, header, err
}

func fromTyped(t *snapshot.Type, item runtime.Object) (*snapshot.Object, error) {
	metadata, err := meta.Accessor(item)
	if err != nil {
		return nil, err
	}
	o := fromMetadata(t, metadata)
	if _, partial := item.(*metav1.PartialObjectMetadata); !partial {
		metadata.SetManagedFields(nil)
		o.Body = snapshot.Compact(item)
	}
	return o, nil
}

func fromMetadata(t *snapshot.Type, m metav1.Object) *snapshot.Object {
	o := &snapshot.Object{
		Type: t, Namespace: m.GetNamespace(), Name: m.GetName(), UID: string(m.GetUID()), Version: m.GetResourceVersion(),
		Labels: m.GetLabels(), Annotations: m.GetAnnotations(), Finalizers: m.GetFinalizers(),
		Created: m.GetCreationTimestamp().Time,
	}
	if o.UID == "" {
		o.UID = noUID + o.Ref().Kind.String() + "/" + o.Namespace + "/" + o.Name
	}
	// This annotation is a copy of the whole object, with a Secret's data.
	delete(o.Annotations, corev1.LastAppliedConfigAnnotation)
	if len(o.Annotations) == 0 {
		o.Annotations = nil
	}
	if deletion := m.GetDeletionTimestamp(); deletion != nil {
		o.Deletion = deletion.Time
	}
	for _, owner := range m.GetOwnerReferences() {
		o.Owners = append(o.Owners, snapshot.Owner{
			Kind: snapshot.GroupKind(owner.APIVersion, owner.Kind), Name: owner.Name, UID: string(owner.UID),
			Controller: owner.Controller != nil && *owner.Controller,
			Blocks:     owner.BlockOwnerDeletion != nil && *owner.BlockOwnerDeletion,
		})
	}
	for _, entry := range m.GetManagedFields() {
		if entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == "" {
			o.Appliers = append(o.Appliers, entry.Manager)
		}
	}
	if t.GroupKind == snapshot.Claim {
		o.ByControlPlane = slices.ContainsFunc(m.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == "kube-controller-manager" && entry.Subresource == "" &&
				entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:accessModes"`))
		})
	}
	for _, finalizer := range o.Finalizers {
		key := []byte(strconv.Quote("v:" + strconv.Quote(finalizer)))
		for _, entry := range m.GetManagedFields() {
			if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), key) {
				if o.Setters == nil {
					o.Setters = map[string]string{}
				}
				o.Setters[finalizer] = entry.Manager
			}
		}
	}
	return o
}
