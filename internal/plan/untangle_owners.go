package plan

import "slices"

type ownership struct{ owner, dependent int32 }

// untangleOwners is untangle, except that the job deletes a dependent ahead of its owner only if
// that owner is certain to go. Otherwise it would delete what Kubernetes leaves alone.
func (b *builder) untangleOwners(links []link) (kept, dropped []link) {
	for {
		kept, dropped = untangle(len(b.nodes), links)
		uncertain := map[ownership]bool{}
		for _, o := range b.ownerships(dropped, ownerFirst) {
			if !b.ownersAreCertain(b.nodes[o.dependent]) {
				uncertain[o] = true
			}
		}
		if len(uncertain) == 0 {
			break
		}
		links = strengthenOwners(links, uncertain)
	}
	for _, o := range b.ownerships(dropped, ownerFirst) {
		b.requireOwners(b.nodes[o.dependent])
	}
	for _, o := range b.ownerships(dropped, uncertainOwner) {
		dependent := b.nodes[o.dependent]
		askedFor := slices.ContainsFunc(kept, func(l link) bool {
			isExplicit := l.reason.strength >= byExplicitCascade && l.reason.strength <= byExplicit
			return isExplicit && slices.Contains(l.first, o.dependent)
		})
		if askedFor || dependent.orphan || !dependent.isCollected() {
			b.requireOwners(dependent)
		} else {
			leaveTo(b.nodes[o.owner], b.withCascade([]*node{dependent}))
		}
	}
	return kept, dropped
}

// ownerships returns the pairs in the links of one rule whose dependent is in the job only through that owner.
func (v *view) ownerships(links []link, r *reason) []ownership {
	var all []ownership
	for _, l := range links {
		if l.reason != r {
			continue
		}
		for _, dependent := range l.then {
			if slices.Contains(v.decidingOwners(v.nodes[dependent]), v.nodes[l.first[0]]) {
				all = append(all, ownership{l.first[0], dependent})
			}
		}
	}
	return all
}

// strengthenOwners moves some dependents from the rule ownerFirst to uncertainOwner.
func strengthenOwners(links []link, uncertain map[ownership]bool) []link {
	var changed []link
	for _, l := range links {
		if l.reason != ownerFirst {
			changed = append(changed, l)
			continue
		}
		var strong, weak []int32
		for _, dependent := range l.then {
			if uncertain[ownership{l.first[0], dependent}] {
				strong = append(strong, dependent)
			} else {
				weak = append(weak, dependent)
			}
		}
		changed = appendLink(changed, uncertainOwner, l.first, strong)
		changed = appendLink(changed, ownerFirst, l.first, weak)
	}
	return changed
}
