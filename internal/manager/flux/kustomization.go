package flux

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

func readKustomization(r *manager.Reader, release *manager.Release, b *body, policy manager.Policy) {
	labels := labelsOf(release.Manager)
	listed := map[snapshot.Ref]bool{}
	for _, entry := range b.inventory() {
		reference, ok := parseInventoryID(entry.ID, entry.V)
		if !ok {
			r.Findings.Refuse(v1.Refusal_INVALID_TARGET, fmt.Sprintf("its inventory is corrupt at %q", entry.ID),
				"let Flux reconcile it, which writes the inventory again", release.Manager)
			continue
		}
		member := r.Find(reference)
		listed[member.Ref] = true
		r.AddMember(release, member, labels)
	}
	began, unfinished := unfinishedApply(release.Manager, b)
	if unfinished {
		inventoried := len(release.Members)
		readByLabel(r, release, b, listed, began)
		if !r.Spec().GetPrune() {
			manager.MarkBeyondNative(release.Members[inventoried:], "Flux, unless it finishes its apply,")
		}
	}
	r.ApplyPolicy(release, policy)
}

func (b *body) inventory() []struct{ ID, V string } {
	if b.Status.Inventory == nil {
		return nil
	}
	return b.Status.Inventory.Entries
}

// unfinishedApply reports whether Flux may have made objects that its inventory lacks, and since when.
func unfinishedApply(o *snapshot.Object, b *body) (time.Time, bool) {
	if b.Status.Inventory == nil {
		return o.Created, b.Status.LastAttemptedRevision != ""
	}
	work := b.progress()
	if work == nil || isHealthCheck(work) {
		return time.Time{}, false
	}
	return work.LastTransitionTime.Time, true
}

// readByLabel adds what an unfinished apply has made. The labels alone prove too little: they stay on
// what was taken out of the source with pruning off, and controllers copy them to what they make.
func readByLabel(r *manager.Reader, release *manager.Release, b *body, listed map[snapshot.Ref]bool, began time.Time) {
	// A caller who may not list the whole cluster may still list this namespace.
	namespace := cmp.Or(b.Spec.TargetNamespace, release.Manager.Namespace)
	if spec.CheckNamespace(namespace) == nil {
		r.Scan(namespace)
	}
	labels := labelsOf(release.Manager)
	for _, o := range r.Contents("") {
		appliedByFlux := slices.Contains(o.Appliers, controllers[Kustomization]) && o.HasTags(labels)
		if appliedByFlux && !o.Created.Before(began) && !listed[o.Ref()] {
			r.AddMember(release, r.MemberFor(o), labels)
		}
	}
}

// parseInventoryID reads NAMESPACE_NAME_GROUP_KIND. Only the name can hold an underscore.
func parseInventoryID(id, version string) (*v1.Reference, bool) {
	parts := strings.Split(id, "_")
	if len(parts) < 4 {
		return nil, false
	}
	last := len(parts) - 1
	group := parts[last-1]
	name := strings.Join(parts[1:last-1], "_")
	if group == snapshot.Role.Group {
		name = strings.ReplaceAll(name, "__", ":")
	}
	kind := spec.LiveKind(schema.GroupKind{Group: group, Kind: parts[last]})
	apiVersion := schema.GroupVersion{Group: kind.Group, Version: cmp.Or(version, "v1")}.String()
	valid := kind.Kind != "" && !strings.Contains(group+version, "/") &&
		spec.CheckName(name) == nil && spec.CheckNamespace(parts[0]) == nil
	return &v1.Reference{ApiVersion: apiVersion, Kind: kind.Kind, Namespace: parts[0], Name: name}, valid
}
