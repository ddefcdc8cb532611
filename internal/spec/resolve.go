// Package spec turns each kind of target into objects. It does no I/O.
//
// Resolve runs before a job is accepted: it parses manifests and resolves
// types, so that bad input is an error and no job. Gather and Managed run while
// planning, and read the cluster through a snapshot.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// MaxObjects is the most that one job deletes.
const MaxObjects = 250_000

// Error is bad input, and where it is.
type Error struct {
	Field string
	Err   error
}

func (e *Error) Error() string { return e.Field + ": " + e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

func invalid(field, format string, args ...any) error {
	return &Error{Field: field, Err: fmt.Errorf(format, args...)}
}

// Resolve checks a spec, and returns what is stored of it. The catalog is asked
// for only once the manifests are parsed, so the two can overlap.
func Resolve(spec *v1.Spec, catalog func() (*snapshot.Catalog, error)) (*storev1.Request, error) {
	if err := CheckOptions(spec); err != nil {
		return nil, err
	}
	if len(spec.GetTargets()) > MaxObjects {
		return nil, &Error{Field: "targets", Err: errTooManyObjects}
	}
	documents := make([][]Document, len(spec.GetTargets()))
	var usage limitUsage
	for i, t := range spec.GetTargets() {
		if manifest, ok := t.GetTarget().(*v1.Target_Manifest); ok {
			var err error
			documents[i], err = parseWithLimits(manifest.Manifest, &usage)
			if err != nil {
				return nil, &Error{Field: targetField(i, t), Err: err}
			}
		}
	}
	served, err := catalog()
	if err != nil {
		return nil, err
	}

	r := resolver{catalog: served, request: &storev1.Request{Spec: proto.CloneOf(spec)}}
	targets := r.request.GetSpec().GetTargets()
	r.request.Spec.Targets = nil
	for i, t := range targets {
		if err := r.target(t, documents[i]); err != nil {
			return nil, &Error{Field: targetField(i, t), Err: err}
		}
	}
	if r.sawManifest && !r.sawDocument {
		return nil, invalid("targets", "the manifests hold no objects")
	}
	return r.request, ResolveRules(r.request, 0, served)
}

func targetField(i int, t *v1.Target) string {
	field := fmt.Sprintf("targets[%d]", i)
	if which := t.ProtoReflect().WhichOneof(t.ProtoReflect().Descriptor().Oneofs().Get(0)); which != nil {
		field += "." + which.JSONName()
	}
	return cmp.Or(t.GetSource(), field)
}

// allowableReasons are the refusals that a spec may lift.
var allowableReasons = []v1.Refusal_Reason{
	v1.Refusal_SHARED_NAMESPACE,
	v1.Refusal_UNINSPECTED,
	v1.Refusal_IN_USE,
	v1.Refusal_PROTECTED,
	v1.Refusal_OPERATION_IN_PROGRESS,
}

// CheckOptions checks the parts of a spec that are not targets or rules.
func CheckOptions(spec *v1.Spec) error {
	if err := CheckNamespace(spec.GetNamespace()); err != nil {
		return &Error{Field: "namespace", Err: err}
	}
	if _, err := duration("resourceTimeout", spec.GetResourceTimeout()); err != nil {
		return err
	}
	if _, err := duration("timeout", spec.GetTimeout()); err != nil {
		return err
	}
	for i, reason := range spec.GetAllow() {
		if !slices.Contains(allowableReasons, reason) {
			return invalid(fmt.Sprintf("allow[%d]", i), "%s cannot be allowed: "+
				"only SHARED_NAMESPACE, UNINSPECTED, IN_USE, PROTECTED and OPERATION_IN_PROGRESS can", reason)
		}
	}
	return nil
}

// duration parses a positive duration, or gives zero for none.
func duration(field, text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, invalid(field, "%q is not a positive duration, such as 90s or 5m", text)
	}
	return d, nil
}

// JobTimeout returns how long a checked spec's job may take.
func JobTimeout(spec *v1.Spec) time.Duration {
	d, _ := duration("", spec.GetTimeout())
	return cmp.Or(d, time.Hour)
}

type resolver struct {
	catalog *snapshot.Catalog
	request *storev1.Request
	// Whether there was any manifest, and any document in one.
	sawManifest, sawDocument bool
}

func (r *resolver) target(t *v1.Target, documents []Document) error {
	var err error
	switch which := t.GetTarget().(type) {
	case *v1.Target_Manifest:
		r.sawManifest = true
		r.sawDocument = r.sawDocument || documents != nil
		return r.manifest(documents, "in "+cmp.Or(t.GetSource(), "the manifest"))
	case *v1.Target_Object:
		return r.object(which.Object)
	case *v1.Target_Selector:
		err = r.selector(which.Selector)
	case *v1.Target_HelmRelease:
		err = r.release(which.HelmRelease)
	case *v1.Target_KappApp:
		err = r.release(which.KappApp)
	default:
		err = errors.New("it is empty: give a manifest, object, selector, helmRelease or kappApp")
	}
	r.request.Spec.Targets = append(r.request.Spec.Targets, t)
	return err
}

func (r *resolver) object(o *v1.ObjectTarget) error {
	t, err := FindType(r.catalog, o.GetApiVersion(), o.GetKind())
	if err != nil {
		return err
	}
	ref, err := Locate(t, cmp.Or(o.GetNamespace(), r.request.GetSpec().GetNamespace()), o.GetName())
	r.request.Entries = append(r.request.Entries, &storev1.Entry{
		Object: &v1.Reference{
			ApiVersion: t.APIVersion, Kind: t.Kind, Namespace: ref.Namespace, Name: ref.Name, Uid: o.GetUid(),
		},
		Origin: storev1.Entry_NAMED, Why: "named",
	})
	return cmp.Or(err, checkSpelling(ref))
}

func (r *resolver) release(release *v1.ReleaseTarget) error {
	release.Namespace = cmp.Or(release.GetNamespace(), r.request.GetSpec().GetNamespace())
	if release.GetNamespace() == "" {
		return errNoNamespace(release.GetName())
	}
	return cmp.Or(CheckNamespace(release.GetNamespace()), CheckName(release.GetName()))
}

// FindType resolves a type as kubectl takes it, within a group if an API version is given.
func FindType(catalog *snapshot.Catalog, apiVersion, name string) (*snapshot.Type, error) {
	lookup := name
	if apiVersion != "" {
		lookup += "." + LiveKind(snapshot.GroupKind(apiVersion, name)).Group
	}
	t, err := catalog.Find(lookup)
	switch {
	case t != nil && !t.Can("delete"):
		return nil, fmt.Errorf("%s cannot be deleted", t.Plural())
	case t != nil || err != nil:
		return t, err
	case len(catalog.Stale) > 0:
		staleErr := snapshot.StaleError{GroupVersion: catalog.Stale[0]}
		return nil, fmt.Errorf("the cluster serves no type %q, unless it does where %w", name, staleErr)
	}
	return nil, fmt.Errorf("the cluster serves no type %q: see kubectl api-resources", name)
}

// Locate checks a name, and the namespace that its type needs.
func Locate(t *snapshot.Type, namespace, name string) (snapshot.Ref, error) {
	ref := snapshot.Ref{Kind: t.GroupKind, Name: name}
	if t.Namespaced {
		ref.Namespace = namespace
		if namespace == "" {
			return ref, errNoNamespace(ref.String())
		}
	}
	return ref, cmp.Or(CheckName(name), CheckNamespace(ref.Namespace))
}

// CheckScope checks where a read-only call is to look.
func CheckScope(namespace string, all bool) error {
	if all == (namespace != "") {
		return invalid("namespace", "give either a namespace or allNamespaces")
	}
	if err := CheckNamespace(namespace); err != nil {
		return &Error{Field: "namespace", Err: err}
	}
	return nil
}

func errNoNamespace(what string) error {
	return fmt.Errorf("%s needs a namespace, and none is assumed: set namespace, or -n", what)
}

// CheckName rejects text that cannot be the name of an object.
func CheckName(name string) error {
	if problems := content.IsPathSegmentName(name); len(problems) > 0 {
		return fmt.Errorf("the name %q %s", name, problems[0])
	}
	if name == "" || name != strings.TrimSpace(name) || strings.Contains(name, "*") {
		// No such object would be found, and the job would succeed without deleting anything.
		return fmt.Errorf("%q is no object's name: there are no wildcards, and no spaces around a name", name)
	}
	return nil
}

// checkSpelling rejects a name that its kind cannot have, such as one pasted
// with a comma or an invisible character. The object would be called absent, and
// the job a success. Other groups, RBAC among them, take almost any name.
func checkSpelling(ref snapshot.Ref) error {
	strictGroups := []string{"", "apps", "batch", "apiextensions.k8s.io"}
	strict := slices.Contains(strictGroups, ref.Kind.Group) && ref.Kind.Kind != "Event"
	if strict && len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return fmt.Errorf("no %s can be named %+q: a name takes lower-case letters, digits, dashes and dots",
			ref.Kind.Kind, ref.Name)
	}
	return nil
}

// CheckNamespace rejects text that is neither empty nor the name of a namespace.
func CheckNamespace(namespace string) error {
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("%q is not a valid namespace: it takes up to 63 lower-case letters, digits and dashes", namespace)
	}
	return nil
}

// HelmName gives "Helm release shop/web".
func HelmName(namespace, name string) string { return "Helm release " + namespace + "/" + name }

// KappName gives "kapp app shop/web".
func KappName(app *v1.ReleaseTarget) string {
	return "kapp app " + app.GetNamespace() + "/" + app.GetName()
}

// Describe says in a few words what a request deletes.
func Describe(request *storev1.Request) string {
	var parts []string
	for _, t := range request.GetSpec().GetTargets() {
		switch {
		case t.GetHelmRelease() != nil:
			parts = append(parts, HelmName(t.GetHelmRelease().GetNamespace(), t.GetHelmRelease().GetName()))
		case t.GetKappApp() != nil:
			parts = append(parts, KappName(t.GetKappApp()))
		default:
			parts = append(parts, describeSelector(t.GetSelector()))
		}
	}
	var dependents []string
	for _, entry := range request.GetEntries() {
		switch entry.GetOrigin() {
		case storev1.Entry_REMEMBERED:
			// It is not a target: the retry only remembers facts about it.
		case storev1.Entry_DEPENDENT:
			dependents = append(dependents, snapshot.RefOf(entry.GetObject()).String())
		default:
			parts = append(parts, snapshot.RefOf(entry.GetObject()).String())
		}
	}
	if len(parts) == 0 {
		parts = dependents
	}
	if len(parts) > 2 {
		return fmt.Sprintf("%s and %d more", parts[0], len(parts)-1)
	}
	return strings.Join(parts, " and ")
}
