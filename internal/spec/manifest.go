package spec

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	maxListDepth = 16
	// maxTagBytes is more than etcd stores of a whole object.
	maxTagBytes = 4 << 20
)

// Document is all that is read of one object in a manifest.
type Document struct {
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
	if len(data) > maxTagBytes {
		return fmt.Errorf("its labels or annotations take more than %d MiB, which no object's can", maxTagBytes>>20)
	}
	if json.Unmarshal(data, &values) != nil {
		return errors.New("labels and annotations must be mappings")
	}
	if *t == nil {
		*t = make(tags, len(values))
	}
	for key, value := range values {
		if value != nil {
			(*t)[key] = fmt.Sprint(value)
		}
	}
	return nil
}

// limitUsage is what the manifests of one request have used of their limits.
type limitUsage struct{ objects, aliasBytes int64 }

var errTooManyObjects = fmt.Errorf("there are more than %d objects: split the job", MaxObjects)

// chunk is the text between two separators: one YAML document, or any number of JSON ones.
type chunk struct {
	text                []byte
	number, linesBefore int
}

// ParseManifest returns a manifest's objects. They are nil if it holds no
// document at all, and empty if it holds only an empty list.
func ParseManifest(text string) ([]Document, error) { return parseWithLimits(text, &limitUsage{}) }

func parseWithLimits(text string, usage *limitUsage) ([]Document, error) {
	chunks, err := split(text)
	if err != nil {
		return nil, err
	}
	var documents []Document
	for _, chunk := range chunks {
		parsed, err := chunk.parse(usage)
		if err != nil {
			return nil, err
		}
		if documents == nil {
			// An empty list stays apart from no document at all.
			documents = parsed
		} else {
			documents = append(documents, parsed...)
		}
	}
	return documents, nil
}

// Files that were joined with cat keep their byte-order marks, and YAML ends a
// line at a lone CR although the splitter does not.
var textNormalizer = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n")

func split(text string) (chunks []chunk, err error) {
	if strings.Contains(text, "\r") || strings.Contains(text, "\ufeff") {
		text = textNormalizer.Replace(text)
	}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	lines := 0
	for len(chunks) <= 2*MaxObjects {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return chunks, nil
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: only a comment may follow --- on its line", len(chunks)+1)
		}
		chunks = append(chunks, chunk{text, len(chunks) + 1, lines})
		lines += bytes.Count(text, []byte("\n")) + 1
	}
	return nil, errTooManyObjects
}

// jsonStart matches the separator and comments that may come before JSON.
var jsonStart = regexp.MustCompile(`^(?:---.*\n)?(?:\s*#.*\n)*\s*\{\s*"`)

func (c chunk) parse(usage *limitUsage) ([]Document, error) {
	f := &flattener{usage: usage, number: c.number}
	if start := jsonStart.Find(c.text); start != nil {
		if isJSON, err := f.readJSON(c.text[bytes.LastIndexByte(start, '{'):]); isJSON {
			return f.documents, err
		}
	}
	var flattenErr error
	err := readYAML(c, usage, func(n *yaml.Node) error {
		raw, err := identityJSON(n)
		if err == nil {
			flattenErr = f.add(raw)
		}
		return cmp.Or(err, flattenErr)
	})
	if err != nil && flattenErr == nil {
		err = fmt.Errorf("document %d: %w", c.number, err)
	}
	return f.documents, err
}

// flattener collects the objects of one chunk.
type flattener struct {
	usage     *limitUsage
	number    int
	documents []Document
}

// readJSON reads a stream of objects, unless the text turns out to be YAML that only looks like one.
func (f *flattener) readJSON(text []byte) (isJSON bool, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return isJSON, fmt.Errorf("document %d is not valid JSON: %w", f.number, err)
		}
		// A comment or an end marker after the first value means that the text is YAML.
		rest := bytes.TrimSpace(text[decoder.InputOffset():])
		yamlFollows := bytes.HasPrefix(rest, []byte("#")) || bytes.HasPrefix(rest, []byte("..."))
		if !isJSON && yamlFollows {
			return false, nil
		}
		if err := f.add(raw); err != nil {
			return true, err
		}
		isJSON = true
	}
}

func (f *flattener) add(raw json.RawMessage) error {
	if f.documents == nil {
		f.documents = []Document{}
	}
	f.number++
	return f.flatten(raw, Document{place: fmt.Sprint("document ", f.number-1)}, 0)
}

// flatten adds an object, or the items of a list. d holds the defaults that an item inherits.
func (f *flattener) flatten(raw json.RawMessage, d Document, depth int) error {
	if !bytes.HasPrefix(raw, []byte("{")) {
		return fmt.Errorf("%s is not a Kubernetes object", d.place)
	}
	if err := utiljson.Unmarshal(raw, &d); err != nil {
		if _, field, mistyped := strings.Cut(err.Error(), "Go struct field "); mistyped {
			field, _, _ = strings.Cut(field[strings.Index(field, ".")+1:], " ")
			err = fmt.Errorf("%s has the wrong type: "+
				"metadata is a mapping, and apiVersion, kind, name and namespace are text", field)
		}
		return fmt.Errorf("%s: %w", d.place, err)
	}
	itemKind, isList := strings.CutSuffix(d.Kind, "List")
	switch {
	case d.Kind == "" || d.APIVersion == "":
		return fmt.Errorf("%s has no apiVersion or no kind", d.place)
	case !isList || (d.Items == nil && d.Metadata.Name != ""):
		if d.Metadata.Name == "" {
			return fmt.Errorf("%s: the %s has no metadata.name", d.place, d.Kind)
		}
		f.usage.objects++
		if f.usage.objects > MaxObjects {
			return errTooManyObjects
		}
		d.Items = nil
		f.documents = append(f.documents, d)
		return nil
	case d.Items == nil:
		// With the key misspelt, the job would succeed without deleting anything.
		return fmt.Errorf("%s: the %s has no items", d.place, d.Kind)
	case depth == maxListDepth:
		return fmt.Errorf("%s: lists are nested more than %d deep", d.place, maxListDepth)
	}
	items := json.NewDecoder(bytes.NewReader(d.Items))
	if open, err := items.Token(); err != nil || (open != nil && open != json.Delim('[')) {
		return fmt.Errorf("%s: items is not a list", d.place)
	}
	for i := 1; items.More(); i++ {
		inherited := Document{place: fmt.Sprint(d.place, ", item ", i)}
		inherited.Metadata.Annotations = d.listMarkers()
		if itemKind != "" {
			inherited.APIVersion = d.APIVersion
			inherited.Kind = itemKind
		}
		var item json.RawMessage
		if err := items.Decode(&item); err != nil {
			return fmt.Errorf("%s: %w", inherited.place, err)
		}
		if err := f.flatten(item, inherited, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// listMarkers returns the annotations by which a list keeps all its items. Helm reads
// its policy from the top of each document, and keeps one that has any value at all.
func (d Document) listMarkers() tags {
	inherited := tags{}
	for _, marker := range keep.Markers(d.Metadata.Labels, d.Metadata.Annotations) {
		inherited[marker.Key] = marker.Value
	}
	policy, set := d.Metadata.Annotations[keep.HelmPolicyKey]
	if set {
		inherited[keep.HelmPolicyKey] = policy
	}
	if len(inherited) == 0 {
		return nil
	}
	return inherited
}

func (r *resolver) manifest(documents []Document, why string) error {
	spec := r.request.GetSpec()
	for _, d := range documents {
		reference, err := d.Reference(r.catalog, spec.GetNamespace())
		namespace := reference.GetNamespace()
		inOtherNamespace := namespace != "" && namespace != spec.GetNamespace()
		if err == nil && spec.GetEnforceNamespace() && inOtherNamespace {
			err = fmt.Errorf("%s is not in the namespace %s that was asked for: leave out -n to follow the manifest",
				snapshot.RefOf(reference), spec.GetNamespace())
		}
		err = cmp.Or(err, checkSpelling(snapshot.RefOf(reference)))
		if err != nil {
			return fmt.Errorf("%s: %w", d.place, err)
		}
		reference.Uid = d.Metadata.Annotations[UIDKey]
		r.request.Entries = append(r.request.Entries, &storev1.Entry{
			Object: reference, Origin: storev1.Entry_MANIFEST, Why: why,
			Hints: Hints(d.Metadata.Labels, d.Metadata.Annotations),
		})
	}
	return nil
}

// Reference says where a document's object lives now.
func (d Document) Reference(catalog *snapshot.Catalog, namespace string) (*v1.Reference, error) {
	if _, err := schema.ParseGroupVersion(d.APIVersion); err != nil {
		return nil, fmt.Errorf("%q is not an apiVersion", d.APIVersion)
	}
	kind := LiveKind(snapshot.GroupKind(d.APIVersion, d.Kind))
	namespace = cmp.Or(d.Metadata.Namespace, namespace)
	t, err := catalog.Type(kind)
	if t == nil {
		if err == nil && isMisspelt(catalog, kind) {
			return nil, fmt.Errorf("there is no kind %q in %s: see kubectl api-resources", d.Kind, d.APIVersion)
		}
		reference := &v1.Reference{ApiVersion: d.APIVersion, Kind: d.Kind, Namespace: namespace, Name: d.Metadata.Name}
		return reference, CheckName(d.Metadata.Name)
	}
	ref, err := Locate(t, namespace, d.Metadata.Name)
	return &v1.Reference{ApiVersion: t.APIVersion, Kind: t.Kind, Namespace: ref.Namespace, Name: ref.Name}, err
}

// movedGroups gives the group that each kind of `extensions` went to. There is no
// general rule: the same kind in another group is somebody else's objects.
var movedGroups = map[string]string{
	"Deployment": "apps", "DaemonSet": "apps", "ReplicaSet": "apps",
	"Ingress": "networking.k8s.io", "NetworkPolicy": "networking.k8s.io", "PodSecurityPolicy": "policy",
}

// LiveKind returns the kind that is served today for one that a manifest or record names.
func LiveKind(kind schema.GroupKind) schema.GroupKind {
	if group, ok := movedGroups[kind.Kind]; ok && kind.Group == "extensions" {
		kind.Group = group
	}
	return kind
}

// isMisspelt reports whether an unserved kind can never have existed. To call its
// objects absent would turn a typo into a success.
func isMisspelt(catalog *snapshot.Catalog, kind schema.GroupKind) bool {
	if kind.Kind == "PodSecurityPolicy" || len(scheme.Scheme.VersionsForGroupKind(kind)) > 0 {
		return false
	}
	// A CRD's group always has a dot.
	if !strings.Contains(kind.Group, ".") {
		return true
	}
	return slices.ContainsFunc(catalog.Types, func(t *snapshot.Type) bool {
		similarName := strings.EqualFold(t.Kind, kind.Kind) || strings.EqualFold(t.Resource, kind.Kind)
		return t.Group == kind.Group && (t.Builtin || similarName)
	})
}
