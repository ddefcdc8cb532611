package plan

import (
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// mayHoldBackend saves reading registrations for a job that could not affect one.
func (b *builder) mayHoldBackend() bool {
	return len(b.of(snapshot.Service, snapshot.ValidatingWebhooks, snapshot.MutatingWebhooks, snapshot.APIService)) > 0 || len(b.workloads()) > 0
}

// backend returns the doomed nodes behind a Service: itself, its endpoints and its Pods.
func (b *builder) backend(service snapshot.Ref) *side {
	return b.backends.get(service, func() *side {
		if service.Name == "" || len(b.contents[service.Namespace]) == 0 {
			return &side{}
		}
		nodes := b.atAll([]snapshot.Ref{service, {Kind: snapshot.Endpoints, Namespace: service.Namespace, Name: service.Name}})
		nodes = append(nodes, b.slicesByService.get(service.Namespace, func() *groups[string] {
			found := &groups[string]{}
			for _, n := range where(b.byNamespace(snapshot.EndpointSlice).nodes[service.Namespace], (*node).doomed) {
				found.add(n.obj.Labels[discoveryv1.LabelServiceName], n)
			}
			return found
		}).nodes[service.Name]...)
		var selector map[string]string
		_, err := b.Body(service)
		if body := snapshot.BodyOf[corev1.Service](b.Snapshot, service); body != nil {
			selector = body.Spec.Selector
		}
		// A Service that cannot be read may select any Pod.
		selects := func(set map[string]string) bool { return snapshot.Failed(err) || snapshot.Selects(selector, set) }
		if len(selector) > 0 || snapshot.Failed(err) {
			nodes = append(nodes, b.selected(service.Namespace, selector, selects)...)
		}
		return &side{nodes}
	})
}

// serving collects the order of served objects, registrations and backends.
type serving struct{ served, backends pairs }

// add orders the objects that a registration serves, the registration, and its
// backend. A registration that stays is no step, and has no nodes.
func (s *serving) add(served []*side, registration, backend *side) {
	next := registration
	if len(registration.nodes) == 0 {
		next = backend
	}
	for _, objects := range served {
		s.served.add(objects, next)
	}
	s.backends.add(registration, backend)
}

func (b *builder) serve(s *serving) {
	b.beforeEach(servedFirst, &s.served)
	b.beforeEach(backendLast, &s.backends)
}

func (b *builder) orderWebhooks() {
	if !b.mayHoldBackend() {
		return
	}
	// A configuration is one object, however many webhooks it has.
	var configurations []*snapshot.Object
	webhooks := map[*snapshot.Object][]snapshot.Webhook{}
	for _, webhook := range b.Webhooks() {
		if webhooks[webhook.Configuration] == nil {
			configurations = append(configurations, webhook.Configuration)
		}
		webhooks[webhook.Configuration] = append(webhooks[webhook.Configuration], webhook)
	}
	var s serving
	var blocking pairs
	for _, configuration := range configurations {
		registration := &side{b.atAll([]snapshot.Ref{configuration.Ref()})}
		blocks := len(registration.nodes) > 0 && registration.nodes[0].blocksDryRun
		for _, webhook := range webhooks[configuration] {
			if len(registration.nodes) == 0 {
				break
			}
			if covered := b.covered(webhook); len(covered) > 0 && b.dead(webhook) {
				blocks = true
				for _, objects := range covered {
					blocking.add(registration, objects)
				}
			}
		}
		if blocks {
			b.findings.Warn(v1.Warning_ORDER_DROPPED, "its webhook has no backend and would fail every request, so it goes before the objects that it covers", configuration)
		}
		for _, webhook := range webhooks[configuration] {
			var covered []*side
			backend := b.backend(webhook.Service)
			if !blocks && len(registration.nodes)+len(backend.nodes) > 0 {
				covered = b.covered(webhook)
			}
			s.add(covered, registration, backend)
		}
	}
	b.beforeEach(deadWebhookFirst, &blocking)
	b.serve(&s)
}

// coverage is the part of one kind that a webhook sees. Webhooks that see the same share it.
type coverage struct {
	kind      schema.GroupKind
	deletes   bool
	selectors string
}

// covered returns the doomed nodes that cannot go without a webhook being called, kind by kind.
func (b *builder) covered(webhook snapshot.Webhook) []*side {
	var all []*side
	for _, t := range b.Types {
		if len(b.byKind[t.GroupKind]) == 0 {
			continue
		}
		deletes, updates := webhook.Covers(t, admissionv1.Delete), webhook.Covers(t, admissionv1.Update)
		if !deletes && !updates {
			continue
		}
		objects := b.coverages.get(coverage{t.GroupKind, deletes, webhook.Selectors(t)}, func() *side {
			return &side{where(b.withinReach(webhook, t), func(n *node) bool {
				// Removing a finalizer is an update.
				return n.unreadable() || (deletes || len(n.obj.Finalizers) > 0 || n.orphan) && webhook.Selects(b.Snapshot, n.obj)
			})}
		})
		if len(objects.nodes) > 0 {
			all = append(all, objects)
		}
	}
	return all
}

// withinReach narrows a kind to the namespaces that a webhook sees.
func (b *builder) withinReach(webhook snapshot.Webhook, t *snapshot.Type) []*node {
	only, named := webhook.OnlyNamespace()
	switch {
	case named && t.GroupKind == snapshot.Namespace:
		return b.atAll([]snapshot.Ref{{Kind: snapshot.Namespace, Name: only}})
	case named && t.Namespaced:
		return b.byNamespace(t.GroupKind).nodes[only]
	}
	var nodes []*node
	for namespace, contents := range b.byNamespace(t.GroupKind).all {
		if webhook.SelectsNamespace(b.Snapshot, namespace) {
			nodes = append(nodes, contents...)
		}
	}
	return nodes
}

// dead reports whether a webhook is certain to fail: its Service is gone, or
// goes with this job and has nothing ready behind it.
func (b *builder) dead(webhook snapshot.Webhook) bool {
	if webhook.FailsOpen || webhook.Service.Name == "" {
		return false
	}
	service, err := b.Body(webhook.Service)
	if service == nil {
		return err == nil
	}
	if !b.byUID[service.UID].doomed() || !snapshot.HasEndpoints(service) {
		return false
	}
	ready := b.readyServices.get(service.Namespace, func() map[string]bool { return b.ReadyServices(service.Namespace) })
	return ready != nil && !ready[service.Name]
}

func (b *builder) orderAggregates() {
	if !b.mayHoldBackend() {
		return
	}
	var s serving
	served := map[string][]*side{}
	for _, kind := range slices.SortedFunc(maps.Keys(b.byKind), func(x, y schema.GroupKind) int { return strings.Compare(x.String(), y.String()) }) {
		served[kind.Group] = append(served[kind.Group], &side{b.byKind[kind]})
	}
	for _, aggregate := range b.Aggregates() {
		s.add(served[aggregate.Group], &side{b.atAll([]snapshot.Ref{aggregate.Ref()})}, b.backend(aggregate.Service))
	}
	b.serve(&s)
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
		readers := slices.Concat(b.byKind[t.GroupKind], b.atAll([]snapshot.Ref{{Kind: snapshot.CRD, Name: t.Plural()}}))
		if len(readers) == 0 {
			continue
		}
		// A caller who may not read CRDs does not learn of a converter, as with other registrations.
		definition, _ := b.Definition(t.Plural())
		b.before(backendLast, readers, b.backend(definition.Converter).nodes)
	}
}
