package plan

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

// mayHoldBackend saves reading registrations for a job that could not affect one.
func (b *builder) mayHoldBackend() bool {
	return len(b.of(object.Service, object.ValidatingWebhooks, object.MutatingWebhooks, object.APIService)) > 0 || len(b.workloads()) > 0
}

// backend returns the doomed nodes behind a Service: itself, its endpoints and its Pods.
func (b *builder) backend(service object.Ref) []*node {
	if service.Name == "" || len(b.contents[service.Namespace]) == 0 {
		return nil
	}
	nodes := b.atAll([]object.Ref{service, {Kind: object.Endpoints, Namespace: service.Namespace, Name: service.Name}})
	nodes = append(nodes, where(b.of(object.EndpointSlice), func(n *node) bool {
		return n.ref.Namespace == service.Namespace && n.obj.Labels[discoveryv1.LabelServiceName] == service.Name
	})...)
	if body := object.BodyOf[corev1.Service](b.Snapshot, service); body != nil {
		selector := body.Spec.Selector
		nodes = append(nodes, b.selected(service.Namespace, selector, func(set map[string]string) bool { return object.Selects(selector, set) })...)
	}
	return nodes
}

// serve orders the objects that a registration serves, the registration, and its backend.
func (b *builder) serve(served []*node, registration *object.Object, backend []*node) {
	if n := b.byUID[registration.UID]; n.doomed() {
		b.before(servedFirst, served, []*node{n})
		b.before(backendLast, []*node{n}, backend)
	} else {
		b.before(servedFirst, served, backend)
	}
}

func (b *builder) orderWebhooks() {
	if !b.mayHoldBackend() {
		return
	}
	// A configuration is one object, however many webhooks it has.
	type served struct{ nodes, blocked, backend []*node }
	var configurations []*object.Object
	all := map[*object.Object]*served{}
	for _, webhook := range b.Webhooks() {
		registration, backend := b.byUID[webhook.Configuration.UID], b.backend(webhook.Service)
		if !registration.doomed() && len(backend) == 0 {
			continue
		}
		s := all[webhook.Configuration]
		if s == nil {
			s = &served{}
			all[webhook.Configuration], configurations = s, append(configurations, webhook.Configuration)
		}
		covered := b.covered(webhook)
		if s.backend = append(s.backend, backend...); registration.doomed() && len(covered) > 0 && b.dead(webhook) {
			s.blocked = append(s.blocked, covered...)
		} else {
			s.nodes = append(s.nodes, covered...)
		}
	}
	for _, configuration := range configurations {
		s := all[configuration]
		if len(s.blocked) > 0 {
			b.findings.Warn(v1.Warning_ORDER_DROPPED, "its webhook has no backend and would fail every request, so it goes before the objects that it covers", configuration)
			b.before(deadWebhookFirst, []*node{b.byUID[configuration.UID]}, s.blocked)
			s.nodes = nil
		}
		b.serve(s.nodes, configuration, s.backend)
	}
}

// covered returns the doomed nodes that cannot go without a webhook being called.
func (b *builder) covered(webhook object.Webhook) []*node {
	var nodes []*node
	for _, t := range b.Types {
		if len(b.byKind[t.GroupKind]) == 0 {
			continue
		}
		deletes, updates := webhook.Covers(t, admissionv1.Delete), webhook.Covers(t, admissionv1.Update)
		if !deletes && !updates {
			continue
		}
		nodes = append(nodes, where(b.of(t.GroupKind), func(n *node) bool {
			// Removing a finalizer is an update.
			return (deletes || len(n.obj.Finalizers) > 0 || n.orphan) && webhook.Selects(b.Snapshot, n.obj)
		})...)
	}
	return nodes
}

// dead reports whether a webhook is certain to fail: its Service is gone, or
// goes with this job and has nothing ready behind it.
func (b *builder) dead(webhook object.Webhook) bool {
	if webhook.FailsOpen || webhook.Service.Name == "" {
		return false
	}
	service, err := b.Body(webhook.Service)
	if service == nil {
		return err == nil
	}
	ready, known := b.Ready(service)
	return known && !ready && b.byUID[service.UID].doomed()
}

func (b *builder) orderAggregates() {
	if !b.mayHoldBackend() {
		return
	}
	for _, aggregate := range b.Aggregates() {
		served := where(b.nodes, func(n *node) bool { return n.ref.Kind.Group == aggregate.Group && n.subject == nil })
		b.serve(served, aggregate.Object, b.backend(aggregate.Service))
	}
}

// orderConversions keeps a conversion webhook for as long as its kind is read,
// which the API server does once more when it deletes the CRD.
func (b *builder) orderConversions() {
	if !b.mayHoldBackend() {
		return
	}
	for _, t := range b.Types {
		if t.Builtin {
			continue
		}
		readers := slices.Concat(b.byKind[t.GroupKind], b.atAll([]object.Ref{{Kind: object.CRD, Name: t.Plural()}}))
		if len(readers) == 0 {
			continue
		}
		if definition, ok := b.Definition(t.Plural()); ok {
			b.before(backendLast, readers, b.backend(definition.Converter))
		}
	}
}
