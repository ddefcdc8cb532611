package target

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

const maxListDepth = 16

// document is all that is read of one object in a manifest.
type document struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string `json:"name"`
		Namespace   string `json:"namespace"`
		Labels      tags   `json:"labels"`
		Annotations tags   `json:"annotations"`
	} `json:"metadata"`
	Items json.RawMessage `json:"items"`

	// place is "document 2" or "document 2, item 5".
	place string
}

// tags are labels or annotations. A value that lacks its quotes still counts,
// or `teardown.dev/keep: true` would keep nothing.
type tags map[string]string

func (t *tags) UnmarshalJSON(data []byte) error {
	var values map[string]any
	if json.Unmarshal(data, &values) != nil {
		return errors.New("labels and annotations must be mappings")
	}
	*t = make(tags, len(values))
	for key, value := range values {
		if value != nil {
			(*t)[key] = fmt.Sprint(value)
		}
	}
	return nil
}

// parseManifest returns a manifest's objects. They are nil if it holds no
// document at all, and empty if it holds only an empty list.
func parseManifest(text string) ([]document, error) {
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(strings.TrimPrefix(text, "\ufeff"))))
	var chunks [][]byte
	for {
		chunk, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("document %d: only a comment may follow --- on its line", len(chunks)+1)
		}
		if chunks = append(chunks, chunk); len(chunks) > 2*MaxObjects {
			return nil, fmt.Errorf("it holds more than %d objects: split the job", MaxObjects)
		}
	}

	parsed, errs := make([][]document, len(chunks)), make([]error, len(chunks))
	var group errgroup.Group
	workers := runtime.GOMAXPROCS(0)
	for worker := range min(workers, len(chunks)) {
		group.Go(func() error {
			for i := worker; i < len(chunks); i += workers {
				if parsed[i], errs[i] = parseChunk(chunks[i], i+1); errs[i] != nil {
					return errs[i]
				}
			}
			return nil
		})
	}
	if group.Wait() != nil {
		return nil, cmp.Or(errs...)
	}
	if !slices.ContainsFunc(parsed, func(d []document) bool { return d != nil }) {
		return nil, nil
	}
	return append([]document{}, slices.Concat(parsed...)...), nil
}

// quoted matches the part of a parser's error that repeats its input, which may be a secret.
var quoted = regexp.MustCompile("(?s)( `.*| '[^']{2,}'.*|: (map\\[|\\[\\]|yaml\\.).*|, key: .*)")

// parseChunk reads the text between two separators: one YAML document, or any number of JSON ones.
func parseChunk(chunk []byte, number int) ([]document, error) {
	var documents []document
	// YAML lets the last of two keys win, so one object would silently be missed.
	if bytes.Count(append([]byte("\n"), chunk...), []byte("\nkind:")) > 1 {
		return nil, fmt.Errorf("document %d holds two objects: a --- is missing between them", number)
	}
	decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(chunk), len(chunk))
	for ; ; number++ {
		var raw json.RawMessage
		place := fmt.Sprint("document ", number)
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			message := strings.TrimPrefix(err.Error(), "error converting YAML to JSON: ")
			return nil, fmt.Errorf("%s: %s", place, quoted.ReplaceAllString(message, ""))
		}
		if len(raw) == 0 || string(raw) == "null" {
			continue
		}
		if documents == nil {
			documents = []document{}
		}
		var err error
		if documents, err = flatten(documents, raw, document{place: place}, 0); err != nil {
			return nil, err
		}
	}
}

// flatten appends an object, or the items of a list. d holds the defaults that an item inherits.
func flatten(documents []document, raw json.RawMessage, d document, depth int) ([]document, error) {
	if !bytes.HasPrefix(raw, []byte("{")) {
		return nil, fmt.Errorf("%s is not a Kubernetes object", d.place)
	}
	if err := utiljson.Unmarshal(raw, &d); err != nil {
		return nil, fmt.Errorf("%s: apiVersion, kind, name and namespace must be text, so quote a number: %w", d.place, err)
	}
	itemKind, isList := strings.CutSuffix(d.Kind, "List")
	switch {
	case d.Kind == "" || d.APIVersion == "":
		return nil, fmt.Errorf("%s has no apiVersion or no kind", d.place)
	case !isList || d.Items == nil && d.Metadata.Name != "":
		if d.Metadata.Name == "" {
			return nil, fmt.Errorf("%s: the %s has no metadata.name", d.place, d.Kind)
		}
		d.Items = nil
		return append(documents, d), nil
	case depth == maxListDepth:
		return nil, fmt.Errorf("%s: lists are nested more than %d deep", d.place, maxListDepth)
	}
	var items []json.RawMessage
	if d.Items != nil && json.Unmarshal(d.Items, &items) != nil {
		return nil, fmt.Errorf("%s: items is not a list", d.place)
	}
	for i, item := range items {
		inherited := document{place: fmt.Sprint(d.place, ", item ", i+1)}
		if itemKind != "" {
			inherited.APIVersion, inherited.Kind = d.APIVersion, itemKind
		}
		var err error
		if documents, err = flatten(documents, item, inherited, depth+1); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

func (r *resolver) manifest(documents []document, why string) error {
	spec := r.request.GetSpec()
	for _, d := range documents {
		reference, err := d.reference(r.catalog, spec.GetNamespace())
		if namespace := reference.GetNamespace(); err == nil && spec.GetEnforceNamespace() && namespace != "" && namespace != spec.GetNamespace() {
			err = fmt.Errorf("%s is not in the namespace %s that was asked for: leave out -n to follow the manifest", object.RefOf(reference), spec.GetNamespace())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", d.place, err)
		}
		reference.Uid = d.Metadata.Annotations[object.UIDKey]
		r.request.Entries = append(r.request.Entries, &storev1.Entry{
			Object: reference, Origin: storev1.Entry_MANIFEST, Why: why,
			Hints: object.Hints(d.Metadata.Labels, d.Metadata.Annotations),
		})
	}
	return nil
}

// reference says where a document's object lives now.
func (d document) reference(catalog *object.Catalog, namespace string) (*v1.Reference, error) {
	if _, err := schema.ParseGroupVersion(d.APIVersion); err != nil {
		return nil, fmt.Errorf("%q is not an apiVersion", d.APIVersion)
	}
	kind := liveKind(object.GroupKind(d.APIVersion, d.Kind))
	namespace = cmp.Or(d.Metadata.Namespace, namespace)
	t, err := catalog.Type(kind)
	if t == nil {
		if err == nil && misspelt(catalog, kind) {
			return nil, fmt.Errorf("there is no kind %q in %s: see kubectl api-resources", d.Kind, d.APIVersion)
		}
		return &v1.Reference{ApiVersion: d.APIVersion, Kind: d.Kind, Namespace: namespace, Name: d.Metadata.Name}, checkName(d.Metadata.Name)
	}
	ref, err := Locate(t, namespace, d.Metadata.Name)
	return &v1.Reference{ApiVersion: t.APIVersion, Kind: t.Kind, Namespace: ref.Namespace, Name: ref.Name}, err
}

// moved gives the group that each kind of `extensions` went to. There is no
// general rule: the same kind in another group is somebody else's objects.
var moved = map[string]string{
	"Deployment": "apps", "DaemonSet": "apps", "ReplicaSet": "apps",
	"Ingress": "networking.k8s.io", "NetworkPolicy": "networking.k8s.io", "PodSecurityPolicy": "policy",
}

func liveKind(kind schema.GroupKind) schema.GroupKind {
	if group, ok := moved[kind.Kind]; ok && kind.Group == "extensions" {
		kind.Group = group
	}
	return kind
}

// misspelt reports whether an unserved kind can never have existed. To call its
// objects absent would turn a typo into a success.
func misspelt(catalog *object.Catalog, kind schema.GroupKind) bool {
	if kind.Kind == "PodSecurityPolicy" || len(scheme.Scheme.VersionsForGroupKind(kind)) > 0 {
		return false
	}
	// A CRD's group always has a dot.
	if !strings.Contains(kind.Group, ".") {
		return true
	}
	return slices.ContainsFunc(catalog.Types, func(t *object.Type) bool {
		return t.Group == kind.Group && (t.Builtin || strings.EqualFold(t.Kind, kind.Kind) || strings.EqualFold(t.Resource, kind.Kind))
	})
}
