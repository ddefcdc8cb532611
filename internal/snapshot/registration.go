package snapshot

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Webhook is one admission webhook of a configuration.
type Webhook struct {
	Configuration *Object
	Name          string
	// Service is empty for a webhook that is called by URL.
	Service Ref
	URL     string
	// FailsOpen is set when a failed call is ignored.
	FailsOpen bool

	rules               []admissionv1.RuleWithOperations
	namespaces, objects labels.Selector
}

// Webhooks returns every admission webhook that the caller may read.
func (s *Snapshot) Webhooks() []Webhook {
	var all []Webhook
	for _, kind := range []schema.GroupKind{MutatingWebhooks, ValidatingWebhooks} {
		configurations, _ := s.Visible(kind, "")
		for _, o := range configurations {
			webhooks, _ := Once(s, o, readWebhooks)
			all = append(all, webhooks...)
		}
	}
	return all
}

func readWebhooks(configuration *Object) ([]Webhook, error) {
	// The two kinds agree on every field that is read here.
	var body admissionv1.ValidatingWebhookConfiguration
	if err := configuration.Decode(&body); err != nil {
		return nil, err
	}
	var all []Webhook
	for _, w := range body.Webhooks {
		hook := Webhook{
			Configuration: configuration, Name: w.Name, rules: w.Rules,
			FailsOpen:  w.FailurePolicy != nil && *w.FailurePolicy == admissionv1.Ignore,
			namespaces: Selector(w.NamespaceSelector), objects: Selector(w.ObjectSelector),
		}
		if service := w.ClientConfig.Service; service != nil {
			hook.Service = Ref{Service, service.Namespace, service.Name}
		} else if w.ClientConfig.URL != nil {
			hook.URL = *w.ClientConfig.URL
		}
		all = append(all, hook)
	}
	return all, nil
}

// Selector converts a label selector. An absent or invalid one matches everything.
func Selector(selector *metav1.LabelSelector) labels.Selector {
	if converted, err := metav1.LabelSelectorAsSelector(selector); selector != nil && err == nil {
		return converted
	}
	return labels.Everything()
}

// Covers reports whether a webhook is called for an operation on a type.
func (w Webhook) Covers(t *Type, operation admissionv1.OperationType) bool {
	// Kubernetes exempts these, so that a broken webhook can be removed.
	if t.Group == admission {
		return false
	}
	return slices.ContainsFunc(w.rules, func(rule admissionv1.RuleWithOperations) bool {
		limitsScope := rule.Scope != nil && *rule.Scope != admissionv1.AllScopes
		if limitsScope && t.Namespaced != (*rule.Scope == admissionv1.NamespacedScope) {
			return false
		}
		return Matches(rule.Operations, operation) && Matches(rule.APIGroups, t.Group) &&
			slices.ContainsFunc(rule.Resources, func(resource string) bool {
				resource = strings.TrimSuffix(resource, "/*")
				return resource == "*" || resource == t.Resource
			})
	})
}

// Selects reports whether a webhook's selectors let an object through. A
// Namespace that cannot be read is taken to match.
func (w Webhook) Selects(s *Snapshot, o *Object) bool {
	if !w.objects.Matches(labels.Set(o.Labels)) {
		return false
	}
	if o.Is(Namespace) {
		return w.namespaces.Matches(labels.Set(o.Labels))
	}
	return w.SelectsNamespace(s, o.Namespace)
}

// SelectsNamespace reports whether a webhook sees anything in a namespace.
func (w Webhook) SelectsNamespace(s *Snapshot, name string) bool {
	if name == "" || w.namespaces.Empty() {
		return true
	}
	namespace, _ := s.Get(Ref{Kind: Namespace, Name: name})
	return namespace == nil || w.namespaces.Matches(labels.Set(namespace.Labels))
}

// OnlyNamespace returns the one namespace that a webhook selects by name, if it does.
func (w Webhook) OnlyNamespace() (string, bool) {
	return w.namespaces.RequiresExactMatch(corev1.LabelMetadataName)
}

// Selectors is equal for webhooks that select the same objects of a type.
func (w Webhook) Selectors(t *Type) string {
	if !t.Namespaced && t.GroupKind != Namespace {
		return w.objects.String()
	}
	return w.namespaces.String() + ";" + w.objects.String()
}

type serviceReference struct{ Namespace, Name string }

func (r *serviceReference) ref() Ref {
	if r == nil {
		return Ref{}
	}
	return Ref{Service, r.Namespace, r.Name}
}

// Condition is an entry of status.conditions.
type Condition struct{ Type, Status, Reason, Message string }

// Aggregate is an APIService that a Service backs.
type Aggregate struct {
	*Object
	Group      string
	Service    Ref
	Conditions []Condition
}

// Aggregates returns the APIServices that the API server does not serve itself, as far as the caller may read them.
func (s *Snapshot) Aggregates() []Aggregate {
	var all []Aggregate
	objects, _ := s.Visible(APIService, "")
	for _, o := range objects {
		if o.Labels["kube-aggregator.kubernetes.io/automanaged"] != "" {
			continue
		}
		var body struct {
			Spec struct {
				Group   string
				Service *serviceReference
			}
			Status struct{ Conditions []Condition }
		}
		if o.Decode(&body) == nil && body.Spec.Service != nil {
			all = append(all, Aggregate{o, body.Spec.Group, body.Spec.Service.ref(), body.Status.Conditions})
		}
	}
	return all
}

// Definition is what matters about a CRD.
type Definition struct {
	Kind schema.GroupKind
	// Converter is the Service of its conversion webhook, if it has one.
	Converter Ref
	// ConverterURL is set instead for a webhook that is called by URL.
	ConverterURL string
	// Established is false for a CRD that was never served, and so has no instances.
	Established bool
	// Serves says that it has a version to serve.
	Serves bool
}

// Definition reads a CRD. It is zero for one that does not exist.
func (s *Snapshot) Definition(name string) (Definition, error) {
	crd, err := s.Body(Ref{Kind: CRD, Name: name})
	if crd == nil {
		return Definition{}, err
	}
	return Once(s, crd, readDefinition)
}

type crdVersion struct{ Served bool }

func readDefinition(crd *Object) (Definition, error) {
	var body struct {
		Spec struct {
			Group      string
			Names      struct{ Kind string }
			Versions   []crdVersion
			Conversion struct {
				Webhook struct {
					ClientConfig struct {
						URL     string
						Service *serviceReference
					}
				}
			}
		}
		Status struct{ Conditions []Condition }
	}
	err := crd.Decode(&body)
	isEstablished := func(c Condition) bool { return c.Type == "Established" && c.Status == "True" }
	client := body.Spec.Conversion.Webhook.ClientConfig
	return Definition{
		Kind:      schema.GroupKind{Group: body.Spec.Group, Kind: body.Spec.Names.Kind},
		Converter: client.Service.ref(), ConverterURL: client.URL,
		Established: slices.ContainsFunc(body.Status.Conditions, isEstablished),
		Serves:      slices.Contains(body.Spec.Versions, crdVersion{Served: true}),
	}, err
}

// HasEndpoints reports whether a Service, whose body has been read, is reached through endpoints.
func HasEndpoints(service *Object) bool {
	body, _ := service.Body.(*corev1.Service)
	return body != nil && body.Spec.Type != corev1.ServiceTypeExternalName
}

// Ready reports whether a Service has a ready endpoint, and whether that can be known.
func (s *Snapshot) Ready(service *Object) (ready, known bool) {
	if !HasEndpoints(service) {
		return false, false
	}
	all := s.ReadyServices(service.Namespace)
	return all[service.Name], all != nil
}

// ReadyServices returns the names of the Services in a namespace that have a
// ready endpoint, or nil if that cannot be read.
func (s *Snapshot) ReadyServices(namespace string) map[string]bool {
	all, err := s.Bodies(EndpointSlice, namespace)
	if err != nil {
		return nil
	}
	ready := map[string]bool{}
	for _, o := range all {
		if slice, _ := o.Body.(*discoveryv1.EndpointSlice); slice != nil {
			for _, endpoint := range slice.Endpoints {
				if endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
					ready[o.Labels[discoveryv1.LabelServiceName]] = true
				}
			}
		}
	}
	return ready
}
