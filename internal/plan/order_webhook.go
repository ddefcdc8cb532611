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
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/snapshot"
)

var (
	servedFirst      = &reason{text: "an object before the webhook or API that serves it", strength: byCoverage}
	deadWebhookFirst = &reason{
		text: "a webhook that cannot answer before what it would block", strength: byCoverage, quiet: true,
	}
	backendLast = &reason{text: "a webhook or API before its backend", strength: byController}
)

// mayHoldBackend saves reading registrations for a job that could not affect one.
func (v *view) mayHoldBackend() bool {
	candidates := v.ofKind(snapshot.Service, snapshot.ValidatingWebhooks, snapshot.MutatingWebhooks, snapshot.APIService)
	return len(candidates) > 0 || len(v.workloads()) > 0
}

// backend returns the nodes to be deleted behind a Service: itself, its endpoints and its Pods.
func (v *view) backend(service snapshot.Ref) *nodeSet {
	return v.backends.get(service, func() *nodeSet {
		if service.Name == "" || len(v.contents[service.Namespace]) == 0 {
			return &nodeSet{}
		}
		endpoints := snapshot.Ref{Kind: snapshot.Endpoints, Namespace: service.Namespace, Name: service.Name}
		nodes := v.toDeleteAt([]snapshot.Ref{service, endpoints})
		nodes = append(nodes, v.slicesByService.get(service.Namespace, func() *groups[string] {
			found := &groups[string]{}
			for _, n := range where(v.byNamespace(snapshot.EndpointSlice).nodes[service.Namespace], (*node).toDelete) {
				found.add(n.obj.Labels[discoveryv1.LabelServiceName], n)
			}
			return found
		}).nodes[service.Name]...)
		var selector map[string]string
		_, err := v.Body(service)
		if body := snapshot.BodyOf[corev1.Service](v.Snapshot, service); body != nil {
			selector = body.Spec.Selector
		}
		// A Service that cannot be read may select any Pod.
		selects := func(set map[string]string) bool { return snapshot.Failed(err) || snapshot.Selects(selector, set) }
		if len(selector) > 0 || snapshot.Failed(err) {
			nodes = append(nodes, v.selected(service.Namespace, selector, selects)...)
		}
		return &nodeSet{nodes}
	})
}

// serving collects the order of served objects, registrations and backends.
type serving struct{ served, backends pairs }

// add orders the objects that a registration serves, the registration, and its
// backend. A registration that stays is no step, and has no nodes.
func (s *serving) add(served []*nodeSet, registration, backend *nodeSet) {
	next := registration
	if len(registration.nodes) == 0 {
		next = backend
	}
	for _, objects := range served {
		s.served.add(objects, next)
	}
	s.backends.add(registration, backend)
}

func (o *orderings) serve(s *serving) {
	o.beforeEach(servedFirst, &s.served)
	o.beforeEach(backendLast, &s.backends)
}

// configuration is one object, however many webhooks it has.
type configuration struct {
	object   *snapshot.Object
	webhooks []snapshot.Webhook
	// registration holds its node, if the job deletes it.
	registration *nodeSet
}

func (v *view) configurations() []*configuration {
	if !v.mayHoldBackend() {
		return nil
	}
	var all []*configuration
	byObject := map[*snapshot.Object]*configuration{}
	for _, webhook := range v.Webhooks() {
		o := webhook.Configuration
		if byObject[o] == nil {
			byObject[o] = &configuration{object: o, registration: &nodeSet{v.toDeleteAt([]snapshot.Ref{o.Ref()})}}
			all = append(all, byObject[o])
		}
		byObject[o].webhooks = append(byObject[o].webhooks, webhook)
	}
	return all
}

// blockedBy returns what the dead webhooks of a configuration in the job would block, and whether that must go first.
func (v *view) blockedBy(c *configuration) (blocked []*nodeSet, goesFirst bool) {
	if len(c.registration.nodes) == 0 {
		return nil, false
	}
	for _, webhook := range c.webhooks {
		covered := v.covered(webhook)
		if len(covered) > 0 && v.isDead(webhook) {
			blocked = append(blocked, covered...)
		}
	}
	return blocked, len(blocked) > 0 || c.registration.nodes[0].blocksDryRun
}

// orderWebhooks keeps a webhook answering for as long as it is called, unless it is dead already.
func orderWebhooks(v *view) (found orderings) {
	var s serving
	var blocking pairs
	for _, c := range v.configurations() {
		blocked, goesFirst := v.blockedBy(c)
		for _, objects := range blocked {
			blocking.add(c.registration, objects)
		}
		for _, webhook := range c.webhooks {
			var covered []*nodeSet
			backend := v.backend(webhook.Service)
			if !goesFirst && len(c.registration.nodes)+len(backend.nodes) > 0 {
				covered = v.covered(webhook)
			}
			s.add(covered, c.registration, backend)
		}
	}
	found.beforeEach(deadWebhookFirst, &blocking)
	found.serve(&s)
	return found
}

func warnDeadWebhooks(v *view) (found finding.List) {
	const message = "its webhook has no backend and would fail every request, so it goes before the objects that it covers"
	for _, c := range v.configurations() {
		if _, goesFirst := v.blockedBy(c); goesFirst {
			found.Warn(v1.Warning_ORDER_DROPPED, message, c.object)
		}
	}
	return found
}

// coverage is the part of one kind that a webhook sees. Webhooks that see the same share it.
type coverage struct {
	kind      schema.GroupKind
	deletes   bool
	selectors string
}

// covered returns the nodes to be deleted that cannot go without a webhook being called, kind by kind.
func (v *view) covered(webhook snapshot.Webhook) []*nodeSet {
	var all []*nodeSet
	for _, t := range v.Types {
		if len(v.byKind[t.GroupKind]) == 0 {
			continue
		}
		deletes := webhook.Covers(t, admissionv1.Delete)
		updates := webhook.Covers(t, admissionv1.Update)
		if !deletes && !updates {
			continue
		}
		objects := v.coverages.get(coverage{t.GroupKind, deletes, webhook.Selectors(t)}, func() *nodeSet {
			return &nodeSet{where(v.withinReach(webhook, t), func(n *node) bool {
				// Removing a finalizer is an update.
				return n.unreadable() || (deletes || len(n.obj.Finalizers) > 0 || n.orphan) && webhook.Selects(v.Snapshot, n.obj)
			})}
		})
		if len(objects.nodes) > 0 {
			all = append(all, objects)
		}
	}
	return all
}

// withinReach narrows a kind to the namespaces that a webhook sees.
func (v *view) withinReach(webhook snapshot.Webhook, t *snapshot.Type) []*node {
	only, named := webhook.OnlyNamespace()
	switch {
	case named && t.GroupKind == snapshot.Namespace:
		return v.toDeleteAt([]snapshot.Ref{{Kind: snapshot.Namespace, Name: only}})
	case named && t.Namespaced:
		return v.byNamespace(t.GroupKind).nodes[only]
	}
	var nodes []*node
	for namespace, contents := range v.byNamespace(t.GroupKind).all {
		if webhook.SelectsNamespace(v.Snapshot, namespace) {
			nodes = append(nodes, contents...)
		}
	}
	return nodes
}

// isDead reports whether a webhook is certain to fail: its Service is gone, or
// goes with this job and has nothing ready behind it.
func (v *view) isDead(webhook snapshot.Webhook) bool {
	if webhook.FailsOpen || webhook.Service.Name == "" {
		return false
	}
	service, err := v.Body(webhook.Service)
	if service == nil {
		return err == nil
	}
	if !v.byUID[service.UID].toDelete() || !snapshot.HasEndpoints(service) {
		return false
	}
	ready := v.readyServices.get(service.Namespace, func() map[string]bool { return v.ReadyServices(service.Namespace) })
	return ready != nil && !ready[service.Name]
}

func orderAggregates(v *view) (found orderings) {
	if !v.mayHoldBackend() {
		return found
	}
	var s serving
	served := map[string][]*nodeSet{}
	byName := func(x, y schema.GroupKind) int { return strings.Compare(x.String(), y.String()) }
	for _, kind := range slices.SortedFunc(maps.Keys(v.byKind), byName) {
		served[kind.Group] = append(served[kind.Group], &nodeSet{v.byKind[kind]})
	}
	for _, aggregate := range v.Aggregates() {
		s.add(served[aggregate.Group], &nodeSet{v.toDeleteAt([]snapshot.Ref{aggregate.Ref()})}, v.backend(aggregate.Service))
	}
	found.serve(&s)
	return found
}

// orderConversions keeps a conversion webhook for as long as its kind is read,
// which the API server does once more when it deletes the CRD.
func orderConversions(v *view) (found orderings) {
	if !v.mayHoldBackend() {
		return found
	}
	for _, t := range v.Types {
		if t.Builtin {
			continue
		}
		readers := slices.Concat(v.byKind[t.GroupKind], v.toDeleteAt([]snapshot.Ref{{Kind: snapshot.CRD, Name: t.Plural()}}))
		if len(readers) == 0 {
			continue
		}
		// A caller who may not read CRDs does not learn of a converter, as with other registrations.
		definition, _ := v.Definition(t.Plural())
		found.before(backendLast, readers, v.backend(definition.Converter).nodes)
	}
	return found
}
