package plan

import (
	"maps"
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

var (
	crdFirst           = &reason{text: "a CRD is asked to go before its instances", strength: byCRDFirst}
	dependentsCRDFirst = &reason{text: "the CRD of a dependent is asked before that of its owner", strength: byCRDItself}
)

// askCRDsFirst has a CRD asked to go before the instances that nobody named, as under
// kubectl. Some controllers take a terminating CRD to mean "uninstall, do not destroy".
//
// The request takes all instances at once, so it waits for whatever any of them waits for. An
// instance that another waits for then lies on a cycle with it, and goes ahead of the CRD.
func (b *builder) askCRDsFirst(links []link) []link {
	// requestFor gives the request of each such CRD, and of each of its instances that is to follow it.
	requestFor := map[int32]int32{}
	var added []link
	for _, crd := range b.ofKind(snapshot.CRD) {
		instances := where(b.contentsOf(crd), (*node).canFollowCRD)
		if len(instances) == 0 || crd.action != v1.Resource_DELETE || crd.obj.Terminating() {
			continue
		}
		request := b.prepare(storev1.Step_BEGIN, crd, "ask "+crd.ref.String()+" to go, before its instances")
		for _, n := range append(instances, crd) {
			requestFor[n.index] = request.index
		}
		added = appendLink(added, markedEarly, []int32{request.index}, []int32{crd.index})
		added = appendLink(added, crdFirst, []int32{request.index}, indexes(instances))
	}
	if len(added) > 0 {
		for _, l := range links {
			added = append(added, b.linksToRequests(l, requestFor)...)
		}
		links, _ = untangle(len(b.nodes), slices.Concat(links, added))
	}
	b.bindInstances(links)
	return links
}

// canFollowCRD reports whether an instance may be deleted by its CRD's cleanup, which uses no policy.
func (n *node) canFollowCRD() bool {
	named := n.targeted || n.ownershipMarks != nil
	return n.action == v1.Resource_DELETE && !n.obj.Terminating() && !named && !n.orphan && n.release == nil
}

// linksToRequests carries a link over to the requests that would delete its later side.
func (v *view) linksToRequests(l link, requestFor map[int32]int32) []link {
	ofInstances := map[int32]bool{}
	ofCRDs := map[int32]bool{}
	ofDependents := map[int32]bool{}
	ownersRequest, ownerFollowsCRD := requestFor[l.first[0]]
	ownerFollowsCRD = ownerFollowsCRD && (l.reason == ownerFirst || l.reason == uncertainOwner)
	for _, index := range l.then {
		request, found := requestFor[index]
		switch {
		case !found:
		case v.nodes[index].obj.Is(snapshot.CRD):
			ofCRDs[request] = true
		case !ownerFollowsCRD:
			ofInstances[request] = true
		case request != ownersRequest:
			// An owner goes first so as not to replace its dependents, but nothing can be created once their CRD is
			// terminating. So that CRD is asked before the owner's is, or the garbage collector would get there first.
			ofDependents[request] = true
		}
	}
	links := appendLink(nil, l.reason, l.first, slices.Sorted(maps.Keys(ofInstances)))
	links = appendLink(links, dependentsCRDFirst, slices.Sorted(maps.Keys(ofDependents)), []int32{ownersRequest})
	if len(ofCRDs) == 0 {
		return links
	}
	requests := slices.Sorted(maps.Keys(ofCRDs))
	ownerMayStay := slices.ContainsFunc(requests, func(request int32) bool {
		return !v.ownersAreCertain(v.nodes[request].subject)
	})
	first, r := l.first, l.reason
	switch {
	case r == ownerFirst && ownerMayStay:
	case r == contentsFirst:
		first = slices.DeleteFunc(slices.Clone(first), func(index int32) bool { return ofCRDs[requestFor[index]] })
	case r.strength <= byController:
		// A controller's several CRDs would each wait for the instances of the others.
		r = &reason{text: r.text, strength: byCRDItself}
	}
	return appendLink(links, r, first, requests)
}

// bindInstances ties to its CRD each instance that follows it, and reports those that do not.
func (b *builder) bindInstances(links []link) {
	for _, l := range links {
		if l.reason != crdFirst {
			continue
		}
		crd := b.nodes[l.first[0]].subject
		for _, n := range b.nodesAt(l.then) {
			n.hosts = append(n.hosts, crd)
			// Its controller should hear of the CRD first, as it does when Kubernetes deletes the instance.
			if n.needsController() {
				n.action = v1.Resource_AWAIT
			}
		}
	}
	for _, crd := range b.ofKind(snapshot.CRD) {
		for _, n := range b.contentsOf(crd) {
			ahead := n.action == v1.Resource_DELETE && !slices.Contains(n.hosts, crd)
			if ahead && n.parent == crd && !n.obj.Terminating() && !crd.obj.Terminating() {
				const message = "they go before their CRD is asked, so their controller will not take this for an uninstall"
				b.findings.Warn(v1.Warning_BEYOND_NATIVE, message, n.obj)
			}
		}
	}
}
