package plan

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"teardown.dev/teardown/internal/object"
)

// orderNamesInSpecs keeps what a finalized object's spec names, such as the
// credentials for its clean-up. No schema says which fields are references, so
// any text that equals a doomed object's name counts.
func (b *builder) orderNamesInSpecs() {
	// A policy binding without its parameters may deny every request.
	queue := where(b.doomed, func(n *node) bool { return n.finalized() || n.obj.Is(object.AdmissionBinding) })
	if len(queue) == 0 {
		return
	}
	type key struct{ namespace, name string }
	// A key with the namespace "*" stands for every namespace.
	named := map[key][]*node{}
	for _, n := range b.doomed {
		// Nobody names what a controller made in order to refer to it.
		if !n.obj.Is(object.Pod, object.ReplicaSet, object.EndpointSlice, object.Endpoints, object.Namespace) {
			for _, k := range []key{{n.ref.Namespace, n.ref.Name}, {"*", n.ref.Name}} {
				named[k] = append(named[k], n)
			}
		}
	}
	var users groups[key]
	seen := map[*node]bool{}
	for _, n := range queue {
		seen[n] = true
	}
	for ; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		words := slices.Concat(b.specWords(n), credentialWords(n.obj))
		namespaces := []string{"", n.ref.Namespace}
		for _, word := range words {
			if len(b.contents[word]) > 0 {
				namespaces = append(namespaces, word)
			}
		}
		if n.ref.Namespace == "" {
			namespaces = []string{"*"}
		}
		for _, word := range words {
			for _, namespace := range namespaces {
				k := key{namespace, word}
				// Many a spec repeats its object's own name, or its owner's, which goes first.
				if !slices.ContainsFunc(named[k], func(other *node) bool { return other != n && !n.follows(other) }) {
					continue
				}
				if users.add(k, n); len(users.nodes[k]) > 1 {
					continue
				}
				// A Widget names a ProviderConfig, which names the Secret.
				for _, next := range named[k] {
					if !next.obj.Type.Builtin && !seen[next] {
						seen[next], queue = true, append(queue, next)
					}
				}
			}
		}
	}
	for k, nodes := range users.all {
		needed := slices.Clone(named[k])
		for _, n := range named[k] {
			if n.obj.Is(object.Service) {
				needed = append(needed, b.backend(n.ref).nodes...)
			}
		}
		b.before(namedInSpec, nodes, needed)
	}
}

// follows reports whether a node goes after another, as its dependent or member.
func (n *node) follows(other *node) bool {
	return slices.Contains(n.owners, other) || slices.Contains(n.hosts, other)
}

// credentialWords returns the names in annotations that say where an object's credentials are.
func credentialWords(o *object.Object) []string {
	var words []string
	for key, value := range o.Annotations {
		if key = strings.ToLower(key); strings.Contains(key, "secret") || strings.Contains(key, "credential") {
			words = append(words, strings.Split(value, "/")...)
		}
	}
	slices.Sort(words)
	return words
}

// specWords returns the distinct texts in an object's spec, and the parts of
// those that read namespace/name or service.namespace.
func (b *builder) specWords(n *node) []string {
	if n.obj.Is(object.Secret, object.ConfigMap, object.CRD) || n.obj.Is(object.Workloads...) {
		return nil
	}
	live, _ := b.Body(n.ref)
	if live == nil {
		return nil
	}
	words, _ := object.Once(b.Snapshot, live, func(o *object.Object) ([]string, error) {
		var fields map[string]json.RawMessage
		if err := o.Decode(&fields); err != nil {
			return nil, err
		}
		found := map[string]bool{}
		for name, raw := range fields {
			var value any
			if !slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, name) && json.Unmarshal(raw, &value) == nil {
				collect(value, found)
			}
		}
		return slices.Sorted(maps.Keys(found)), nil
	})
	return words
}

func collect(value any, found map[string]bool) {
	const longestName = 253
	switch v := value.(type) {
	case map[string]any:
		for _, field := range v {
			collect(field, found)
		}
	case []any:
		for _, item := range v {
			collect(item, found)
		}
	case string:
		if v == "" || len(v) > longestName {
			return
		}
		found[v] = true
		if strings.Count(v, "/") == 1 || strings.Contains(v, ".svc") {
			for _, part := range strings.FieldsFunc(v, func(r rune) bool { return r == '/' || r == ':' || r == '.' && strings.Contains(v, ".svc") }) {
				found[part] = true
			}
		}
	}
}
