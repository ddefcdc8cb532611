package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"teardown.dev/teardown/internal/snapshot"
)

var namedInSpec = &reason{text: "an object before what its spec names", strength: byName}

// orderNamesInSpecs keeps what a finalized object's spec names, such as the
// credentials for its clean-up. No schema says which fields are references, so
// any text that equals the name of an object to be deleted counts.
func orderNamesInSpecs(v *view) (found orderings) {
	// A policy binding without its parameters may deny every request.
	queue := where(v.toDelete, func(n *node) bool { return n.needsController() || n.obj.Is(snapshot.AdmissionBinding) })
	if len(queue) == 0 {
		return found
	}
	index := v.indexNames()
	var users groups[name]
	seen := set(queue)
	for ; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		for _, k := range v.namesReached(n.obj, index) {
			// Many a spec repeats its object's own name, or its owner's, which goes first.
			if !slices.ContainsFunc(index.toDelete[k], func(other *node) bool { return other != n && !n.follows(other) }) {
				continue
			}
			users.add(k, n)
			if len(users.nodes[k]) > 1 {
				continue
			}
			// A Widget names a ProviderConfig, which names the Secret.
			for _, next := range index.toDelete[k] {
				if refersOnward(next.obj) && !seen[next] {
					seen[next] = true
					queue = append(queue, next)
				}
			}
		}
	}
	for k, nodes := range users.all {
		needed := slices.Clone(index.toDelete[k])
		for _, n := range index.toDelete[k] {
			if n.obj.Is(snapshot.Service) {
				needed = append(needed, v.backend(n.ref).nodes...)
			}
		}
		found.before(namedInSpec, nodes, needed)
	}
	return found
}

// name is how a spec may refer to an object. The namespace "*" stands for every namespace.
type name struct{ namespace, name string }

// nameIndex finds objects by the names that a spec may give.
type nameIndex struct {
	// toDelete holds the nodes of each name. An account's name also stands for its rights.
	toDelete map[name][]*node
	// staying holds the objects outside the job that may refer onward to ones in it.
	staying map[name][]*snapshot.Object
}

func namesOf(ref snapshot.Ref) []name { return []name{{ref.Namespace, ref.Name}, {"*", ref.Name}} }

func (v *view) indexNames() nameIndex {
	index := nameIndex{toDelete: map[name][]*node{}, staying: map[name][]*snapshot.Object{}}
	add := func(ref snapshot.Ref, nodes ...*node) {
		for _, k := range namesOf(ref) {
			index.toDelete[k] = append(index.toDelete[k], nodes...)
		}
	}
	for _, n := range v.toDelete {
		// Nobody names what a controller made in order to refer to it.
		if !n.obj.Is(snapshot.Pod, snapshot.ReplicaSet, snapshot.EndpointSlice, snapshot.Endpoints, snapshot.Namespace) {
			add(n.ref, n)
		}
	}
	rights := v.workloadIndex().rights
	for who, nodes := range rights.all {
		if who.group == "" {
			add(who.account, nodes...)
		}
	}
	for _, account := range v.ofKind(snapshot.ServiceAccount) {
		for _, who := range identities(account.ref)[1:] {
			add(account.ref, rights.nodes[who]...)
		}
	}
	for _, o := range v.All() {
		if refersOnward(o) && !v.byUID[o.UID].toDelete() {
			for _, k := range namesOf(o.Ref()) {
				index.staying[k] = append(index.staying[k], o)
			}
		}
	}
	return index
}

// refersOnward reports whether whoever needs an object also needs what it names.
func refersOnward(o *snapshot.Object) bool {
	return !o.Type.Builtin || o.Is(snapshot.ServiceAccount, snapshot.ResourceClaim) || isClass(o.Type)
}

func isClass(t *snapshot.Type) bool { return !t.Namespaced && strings.HasSuffix(t.Kind, "Class") }

// namesReached returns the names in an object's spec, and in the specs of the objects outside the job that it names.
func (v *view) namesReached(from *snapshot.Object, index nameIndex) []name {
	var names []name
	found := map[name]bool{}
	seen := map[*snapshot.Object]bool{from: true}
	for queue := []*snapshot.Object{from}; len(queue) > 0; queue = queue[1:] {
		for _, k := range v.namesIn(queue[0]) {
			if found[k] {
				continue
			}
			found[k] = true
			names = append(names, k)
			for _, next := range index.staying[k] {
				if !seen[next] {
					seen[next] = true
					queue = append(queue, next)
				}
			}
		}
	}
	slices.SortFunc(names, func(x, y name) int {
		return cmp.Or(cmp.Compare(x.name, y.name), cmp.Compare(x.namespace, y.namespace))
	})
	return names
}

// namesIn returns each word in an object's spec, in each namespace that it could mean.
func (v *view) namesIn(o *snapshot.Object) []name {
	spec := v.specOf(o)
	words := slices.Concat(spec.words, credentialWords(o), v.classesOf(o, spec))
	namespaces := []string{"", o.Namespace}
	for _, word := range words {
		if len(v.contents[word]) > 0 {
			namespaces = append(namespaces, word)
		}
	}
	if o.Namespace == "" {
		namespaces = []string{"*"}
	}
	var names []name
	for _, word := range words {
		for _, namespace := range namespaces {
			names = append(names, name{namespace, word})
		}
	}
	return names
}

// classesOf reads the kinds of class that a spec refers to, since no scan of a namespace finds
// them. It returns the names of the classes that an Ingress has without naming them in its spec.
func (v *view) classesOf(o *snapshot.Object, spec specText) []string {
	// A class that the caller may not list is not followed.
	for _, field := range spec.classFields {
		for _, t := range v.Deletable() {
			if isClass(t) && strings.EqualFold(field, t.Kind+"Name") {
				_, _ = v.List(t.GroupKind, "")
			}
		}
	}
	if !o.Is(snapshot.Ingress) || len(spec.classFields) > 0 {
		return nil
	}
	names := []string{o.Annotations["kubernetes.io/ingress.class"]}
	classes, _ := v.List(snapshot.IngressClass, "")
	for _, class := range classes {
		if class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true" {
			names = append(names, class.Name)
		}
	}
	return names
}

// follows reports whether a node goes after another, as its dependent or member.
func (n *node) follows(other *node) bool {
	return slices.Contains(n.owners, other) || slices.Contains(n.hosts, other)
}

// credentialWords returns the names in annotations that say where an object's credentials are.
func credentialWords(o *snapshot.Object) []string {
	var words []string
	for key, value := range o.Annotations {
		key = strings.ToLower(key)
		if strings.Contains(key, "secret") || strings.Contains(key, "credential") {
			words = append(words, strings.Split(value, "/")...)
		}
	}
	slices.Sort(words)
	return words
}

// specText is what may be a reference in an object's spec.
type specText struct {
	// words are its distinct texts, and the parts of those that read namespace/name or service.namespace.
	words []string
	// classFields are the names of its fields such as ingressClassName.
	classFields []string
}

func (v *view) specOf(o *snapshot.Object) specText {
	if o.Is(snapshot.Secret, snapshot.ConfigMap, snapshot.CRD) || o.Is(snapshot.Workloads...) {
		return specText{}
	}
	// An object that has been seen has a body, unless it has gone since.
	live, _ := v.Body(o.Ref())
	if live == nil {
		return specText{}
	}
	// One that is not a JSON object names nothing.
	text, _ := snapshot.Once(v.Snapshot, live, readSpecText)
	return text
}

func readSpecText(o *snapshot.Object) (specText, error) {
	var fields map[string]any
	err := o.Decode(&fields)
	for _, field := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(fields, field)
	}
	words, classFields := map[string]bool{}, map[string]bool{}
	collectWords(fields, words, classFields)
	return specText{slices.Sorted(maps.Keys(words)), slices.Sorted(maps.Keys(classFields))}, err
}

func collectWords(value any, found, classFields map[string]bool) {
	const longestName = 253
	switch v := value.(type) {
	case map[string]any:
		for key, field := range v {
			if strings.HasSuffix(key, "ClassName") {
				classFields[key] = true
			}
			collectWords(field, found, classFields)
		}
	case []any:
		for _, item := range v {
			collectWords(item, found, classFields)
		}
	case string:
		if v == "" || len(v) > longestName {
			return
		}
		found[v] = true
		if strings.Count(v, "/") == 1 || strings.Contains(v, ".svc") {
			isHost := strings.Contains(v, ".svc")
			isSeparator := func(r rune) bool { return r == '/' || r == ':' || r == '.' && isHost }
			for _, part := range strings.FieldsFunc(v, isSeparator) {
				found[part] = true
			}
		}
	}
}
