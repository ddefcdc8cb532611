// Package applicationset reads Argo CD's ApplicationSets. A set owns the Applications that it
// makes, so the garbage collector deletes them with it, unless its controller detaches them first.
package applicationset

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/argocd"
	"teardown.dev/teardown/internal/snapshot"
)

// Kind is the kind of a set.
var Kind = schema.GroupKind{Group: "argoproj.io", Kind: "ApplicationSet"}

// Tool is Argo CD's ApplicationSet controller.
type Tool struct{ manager.Defaults }

// Kinds implements manager.Tool.
func (Tool) Kinds() map[schema.GroupKind]manager.Traits {
	return map[schema.GroupKind]manager.Traits{Kind: {RewritesDependents: true}}
}

// IsManager implements manager.Tool.
func (Tool) IsManager(o *snapshot.Object) bool { return o.Is(Kind) }

// Read implements manager.Tool. A set cannot be suspended, so it is deleted before its Applications.
func (Tool) Read(r *manager.Reader, release *manager.Release) {
	release.Control = manager.First
	var body struct {
		Spec struct {
			SyncPolicy struct{ ApplicationsSync string }
		}
	}
	if !r.DecodeManager(release, &body) {
		return
	}
	for _, child := range r.Children(release.Manager) {
		// One with a second owner is left to the usual rule for dependents.
		if child.Is(argocd.Application) && len(child.Owners) == 1 {
			member := r.MemberFor(child)
			member.Owned = true
			r.AddMember(release, member, nil)
		}
	}

	// Without the finalizer, the controller never sees the deletion, so its policy has no effect.
	finalized := release.Manager.Has(argocd.ResourcesFinalizer)
	var policy manager.Policy
	sync := body.Spec.SyncPolicy.ApplicationsSync
	if finalized && (sync == "create-only" || sync == "create-update") {
		policy.Keeps = "has applicationsSync: " + sync
	}
	r.ApplyPolicy(release, policy)
	if finalized && r.Prunes(policy) && !r.Spec().GetPrune() && len(release.Members) > 0 {
		r.HandOver(release, "its own settings may keep them, or give them an order")
	}
}
