package plan

import (
	"maps"
	"slices"
	"strings"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// remnant is an object that is of no use once a node's object has gone.
type remnant struct {
	*snapshot.Object
	reason string
	after  *node
}

func (b *builder) remain(o *snapshot.Object, reason string, after *node) {
	b.remnants = append(b.remnants, remnant{o, reason, after})
}

// findLeftovers reports what it can see. A read that fails here decides nothing: it only costs a line of the report.
func (b *builder) findLeftovers() {
	for _, r := range b.releases {
		after := slices.Concat(r.members, r.records, []*node{r.manager})[0]
		for _, leaving := range r.Leftovers {
			// A hook that the job runs reports itself, if it stays.
			runs := slices.ContainsFunc(slices.Concat(r.pre, r.post), func(hook *node) bool { return hook.ref == leaving.Object.Ref() })
			if after != nil && !runs {
				b.remain(leaving.Object, leaving.Reason, after)
			}
		}
	}
	b.leftoverClaims()
	b.leftoverBindings()
	b.leftoverRegistrations()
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

func (b *builder) leftoverClaims() {
	var sets claimTemplates
	namespaces := map[string]bool{}
	for _, set := range b.of(snapshot.StatefulSet) {
		if w := b.workload(set); w != nil && len(w.ClaimTemplates) > 0 {
			sets.add(set, w)
			namespaces[set.ref.Namespace] = true
		}
	}
	for namespace := range namespaces {
		claims, _ := b.List(snapshot.Claim, namespace)
		for _, claim := range claims {
			if set := sets.of(claim); set != nil {
				b.remain(claim, "a claim of "+set.ref.String()+", which is gone", set)
			}
		}
	}
}

// goes returns the node whose deletion removes an object: its own, or its Namespace's.
func (b *builder) goes(ref snapshot.Ref) *node {
	for _, n := range []*node{b.at(ref), b.at(snapshot.Ref{Kind: snapshot.Namespace, Name: ref.Namespace})} {
		if n.doomed() {
			return n
		}
	}
	return nil
}

func (b *builder) leftoverBindings() {
	if len(b.of(snapshot.ServiceAccount, snapshot.Role, snapshot.ClusterRole, snapshot.Namespace)) == 0 {
		return
	}
	for _, namespace := range append(slices.Sorted(maps.Keys(b.contents)), "") {
		if namespace != "" {
			// Metadata shows whether any binding stays, which saves reading bodies.
			if listed, _ := b.List(snapshot.RoleBinding, namespace); !slices.ContainsFunc(listed, func(o *snapshot.Object) bool { return !b.byUID[o.UID].doomed() }) {
				continue
			}
		}
		bindings, _ := b.Bindings(namespace)
		for _, binding := range bindings {
			accounts := binding.Accounts()
			stays := func(account snapshot.Ref) bool { return b.goes(account) == nil }
			if role := b.at(binding.Role); role.doomed() {
				b.remain(binding.Object, "it binds "+role.ref.String()+", which is gone", role)
			} else if len(accounts) > 0 && len(accounts) == len(binding.Subjects) && !slices.ContainsFunc(accounts, stays) {
				b.remain(binding.Object, "it grants rights to "+accounts[0].String()+", which is gone", b.goes(accounts[0]))
			}
		}
	}
}

func (b *builder) leftoverRegistrations() {
	if len(b.of(snapshot.Service, snapshot.Namespace)) == 0 {
		return
	}
	points := func(o *snapshot.Object, service snapshot.Ref) {
		if n := b.goes(service); n != nil {
			b.remain(o, "it calls "+service.String()+", which is gone", n)
		}
	}
	for _, webhook := range b.Webhooks() {
		points(webhook.Configuration, webhook.Service)
	}
	for _, aggregate := range b.Aggregates() {
		points(aggregate.Object, aggregate.Service)
	}
}

func (b *builder) storedRemnants() []*storev1.Remnant {
	slices.SortStableFunc(b.remnants, func(x, y remnant) int { return snapshot.Compare(x.Object, y.Object) })
	var stored []*storev1.Remnant
	for _, r := range b.remnants {
		if n := b.byUID[r.UID]; n == nil {
			stored = append(stored, &storev1.Remnant{Leftover: &v1.Leftover{Object: r.Reference(), Reason: r.reason}, Step: r.after.index})
		}
	}
	return stored
}

// Leftovers returns what stays behind, given which steps' objects are gone.
func Leftovers(graph *storev1.Graph, gone func(step int32) bool) []*v1.Leftover {
	var all []*v1.Leftover
	seen := map[string]bool{}
	for _, remnant := range graph.GetRemnants() {
		if uid := remnant.GetLeftover().GetObject().GetUid(); gone(remnant.GetStep()) && !seen[uid] {
			seen[uid], all = true, append(all, remnant.GetLeftover())
		}
	}
	return all
}
