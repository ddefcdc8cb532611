package plan

import (
	"maps"
	"slices"
	"strings"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// leftover is an object that is of no use once a node's object has gone.
type leftover struct {
	*snapshot.Object
	reason string
	after  *node
}

// leftovers are what a rule returns.
type leftovers []leftover

func (l *leftovers) add(o *snapshot.Object, reason string, after *node) {
	*l = append(*l, leftover{o, reason, after})
}

// leftoverRules report what they can see. A read that fails in one decides nothing: it only costs a line of the report.
var leftoverRules = []func(*view) leftovers{
	leftoversOfReleases,
	leftoverClaims,
	leftoverBindings,
	leftoverRegistrations,
}

func leftoversOfReleases(v *view) (found leftovers) {
	for _, r := range v.releases {
		after := slices.Concat(r.members, r.records, []*node{r.manager})[0]
		for _, leaving := range r.Leftovers {
			// A hook that the job runs reports itself, if it stays.
			runs := slices.ContainsFunc(slices.Concat(r.pre, r.post), func(hook *node) bool {
				return hook.ref == leaving.Object.Ref()
			})
			if after != nil && !runs {
				found.add(leaving.Object, leaving.Reason, after)
			}
		}
	}
	return found
}

// claimTemplates finds the StatefulSet that made a claim, by the claim's name without its ordinal.
type claimTemplates struct{ groups[snapshot.Ref] }

func (c *claimTemplates) add(set *node, w *snapshot.Workload) {
	for _, template := range w.ClaimTemplates {
		c.groups.add(snapshot.Ref{Namespace: set.ref.Namespace, Name: template + "-" + set.ref.Name + "-"}, set)
	}
}

func (c *claimTemplates) of(claim *snapshot.Object) *node {
	stem := strings.TrimRight(claim.Name, "0123456789")
	if sets := c.nodes[snapshot.Ref{Namespace: claim.Namespace, Name: stem}]; len(sets) > 0 && stem != claim.Name {
		return sets[0]
	}
	return nil
}

func leftoverClaims(v *view) (found leftovers) {
	var sets claimTemplates
	namespaces := map[string]bool{}
	for _, set := range v.ofKind(snapshot.StatefulSet) {
		if w := v.workload(set); w != nil && len(w.ClaimTemplates) > 0 {
			sets.add(set, w)
			namespaces[set.ref.Namespace] = true
		}
	}
	for namespace := range namespaces {
		claims, _ := v.List(snapshot.Claim, namespace)
		for _, claim := range claims {
			if set := sets.of(claim); set != nil {
				found.add(claim, "a claim of "+set.ref.String()+", which is gone", set)
			}
		}
	}
	return found
}

// removedBy returns the node whose deletion removes an object: its own, or its Namespace's.
func (v *view) removedBy(ref snapshot.Ref) *node {
	for _, n := range []*node{v.nodeAt(ref), v.nodeAt(snapshot.Ref{Kind: snapshot.Namespace, Name: ref.Namespace})} {
		if n.toDelete() {
			return n
		}
	}
	return nil
}

func leftoverBindings(v *view) (found leftovers) {
	if len(v.ofKind(snapshot.ServiceAccount, snapshot.Role, snapshot.ClusterRole, snapshot.Namespace)) == 0 {
		return found
	}
	for _, namespace := range append(slices.Sorted(maps.Keys(v.contents)), "") {
		if namespace != "" {
			// Metadata shows whether any binding stays, which saves reading bodies.
			listed, _ := v.List(snapshot.RoleBinding, namespace)
			if !slices.ContainsFunc(listed, func(o *snapshot.Object) bool { return !v.byUID[o.UID].toDelete() }) {
				continue
			}
		}
		bindings, _ := v.Bindings(namespace)
		for _, binding := range bindings {
			accounts := binding.Accounts()
			stays := func(account snapshot.Ref) bool { return v.removedBy(account) == nil }
			if role := v.nodeAt(binding.Role); role.toDelete() {
				found.add(binding.Object, "it binds "+role.ref.String()+", which is gone", role)
			} else if len(accounts) > 0 && len(accounts) == len(binding.Subjects) && !slices.ContainsFunc(accounts, stays) {
				found.add(binding.Object, "it grants rights to "+accounts[0].String()+", which is gone", v.removedBy(accounts[0]))
			}
		}
	}
	return found
}

func leftoverRegistrations(v *view) (found leftovers) {
	if len(v.ofKind(snapshot.Service, snapshot.Namespace)) == 0 {
		return found
	}
	points := func(o *snapshot.Object, service snapshot.Ref) {
		if n := v.removedBy(service); n != nil {
			found.add(o, "it calls "+service.String()+", which is gone", n)
		}
	}
	for _, webhook := range v.Webhooks() {
		points(webhook.Configuration, webhook.Service)
	}
	for _, aggregate := range v.Aggregates() {
		points(aggregate.Object, aggregate.Service)
	}
	return found
}

func (b *builder) storedRemnants() []*storev1.Remnant {
	slices.SortStableFunc(b.leftovers, func(x, y leftover) int { return snapshot.Compare(x.Object, y.Object) })
	var stored []*storev1.Remnant
	for _, r := range b.leftovers {
		if n := b.byUID[r.UID]; n == nil {
			leftover := &v1.Leftover{Object: r.Reference(), Reason: r.reason}
			stored = append(stored, &storev1.Remnant{Leftover: leftover, Step: r.after.index})
		}
	}
	return stored
}

// Leftovers returns what stays behind, given which steps' objects are gone.
func Leftovers(graph *storev1.Graph, gone func(step int32) bool) []*v1.Leftover {
	var all []*v1.Leftover
	seen := map[string]bool{}
	for _, leftover := range graph.GetRemnants() {
		if uid := leftover.GetLeftover().GetObject().GetUid(); gone(leftover.GetStep()) && !seen[uid] {
			seen[uid] = true
			all = append(all, leftover.GetLeftover())
		}
	}
	return all
}
