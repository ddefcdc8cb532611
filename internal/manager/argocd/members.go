package argocd

import (
	"slices"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Read implements manager.Tool.
func (Tool) Read(r *manager.Reader, release *manager.Release) {
	var app application
	if !r.DecodeManager(release, &app) {
		return
	}
	o := release.Manager
	before := originalOf(o, &app, "")
	cascades := len(before.Cascade) > 0
	if !app.isLocal() {
		r.HandOverRemote(release, cascades)
		if isSkipped(o) && cascades {
			r.Findings.Refuse(v1.Refusal_SUSPENDED,
				"Argo CD skips it, and nobody else can delete its members in the other cluster",
				"remove its "+skipKey+" annotation to delete them, or its resources finalizer to leave them", o)
		}
		return
	}
	release.Control = manager.Stopped
	release.Pruning = resourcesFinalizers(o)
	release.ControllerKeeps = func(m manager.Member) bool {
		return !cascades || m.Kind == snapshot.CRD || m.Object.Annotations[keep.HelmPolicyKey] == "keep" ||
			app.deleteOption(m.Object) == "false"
	}
	readMembers(r, release, &app)

	policy := manager.Policy{Suspended: before.Suspended}
	if !cascades {
		policy.Keeps = "has no resources finalizer"
	}
	r.ApplyPolicy(release, policy)

	awaitsConfirmation := func(m manager.Member) bool { return m.Await && m.KeptBecause == "" }
	confirms := cascades && slices.ContainsFunc(release.Members, awaitsConfirmation)
	switch {
	case o.Has(preDeleteFinalizer):
		r.HandOver(release, "only it can run the PreDelete hooks")
	case confirms:
		r.HandOver(release, "one has Delete=confirm")
	}
	// If Argo CD deletes nothing, nobody can confirm, and the marker keeps those members.
	for i := range release.Members {
		release.Members[i].Await = release.Members[i].Await && confirms
	}
}

func readMembers(r *manager.Reader, release *manager.Release, app *application) {
	var members []manager.Member
	listed := map[snapshot.Ref]bool{}
	app.toConfirm = map[snapshot.Ref]bool{}
	for _, resource := range app.Status.Resources {
		if spec.CheckNamespace(resource.Namespace) != nil {
			continue
		}
		member := r.Find(resource.reference())
		members = append(members, member)
		listed[member.Ref] = true
		app.toConfirm[member.Ref] = resource.RequiresDeletionConfirmation
	}
	t := readTracking(r.Snapshot, release.Manager, app, members)
	for _, member := range unlisted(r, app, t) {
		if !listed[member.Ref] {
			members = append(members, member)
			listed[member.Ref] = true
		}
	}
	for _, member := range members {
		if member.Object == nil {
			r.AddMember(release, member, nil)
			continue
		}
		// Argo CD removes a running delete hook itself, once it has finished.
		if !isRunningDeleteHook(release.Manager, member.Object) {
			readMember(r, release, app, member, t)
		}
	}
}

// unlisted returns the tracked objects that the list of resources may lack, since a refresh lags behind a sync.
func unlisted(r *manager.Reader, app *application, t tracking) []manager.Member {
	var members []manager.Member
	to := app.Spec.Destination.Namespace
	if to != "" && spec.CheckNamespace(to) == nil && app.Status.ControllerNamespace != "" {
		for _, o := range r.Contents(to) {
			if t.annotates(o) && len(o.Owners) == 0 {
				members = append(members, r.MemberFor(o))
			}
		}
	}
	if app.Status.OperationState == nil {
		return members
	}
	for _, synced := range app.Status.OperationState.SyncResult.Resources {
		if spec.CheckNamespace(synced.Namespace) != nil {
			continue
		}
		member := r.Find(synced.reference())
		unknown := snapshot.Failed(member.Err) && synced.Status != "Pruned"
		isTracked := member.Object != nil && t.marks(member.Object) != nil
		if unknown || isTracked {
			members = append(members, member)
		}
	}
	return members
}

func isRunningDeleteHook(app, o *snapshot.Object) bool {
	events := strings.ToLower(o.Annotations["argocd.argoproj.io/hook"] + "," + o.Annotations[helm.HookKey])
	events = strings.ReplaceAll(events, "-", "")
	before := app.Has(preDeleteFinalizer) && strings.Contains(events, "predelete")
	return app.Terminating() && (before || strings.Contains(events, "postdelete"))
}

func readMember(r *manager.Reader, release *manager.Release, app *application, member manager.Member, t tracking) {
	o := member.Object
	marks := t.marks(o)
	tracker, _ := trackedBy(o)
	switch {
	// Argo CD puts no mark on a CRD.
	case marks == nil && (tracker != "" || !o.Is(snapshot.CRD)):
		r.Reject(release, o)
		return
	case len(o.Owners) > 0:
		if !ownedByMember(r.Snapshot, o, t) {
			r.Exclude(release, o, "owned by something else, which Argo CD does not delete for "+release.Name)
		}
		return
	}

	option := app.deleteOption(o)
	confirms := option == "confirm" || app.toConfirm[member.Ref]
	switch {
	case o.Is(snapshot.CRD):
		member.KeptBecause = "Argo CD leaves CRDs; --prune deletes them anyway"
	case option == "false" && keep.ArgoDelete(o.Annotations[keep.ArgoOptionsKey]) == "":
		member.KeptBecause = release.Name + " has Delete=false; --prune deletes its members anyway"
	case confirms && option != "false":
		member.Await = true
	}
	if confirms {
		// If Argo CD turns out not to be the one who deletes it, it is kept.
		member.Hints = map[string]string{keep.ArgoOptionsKey: "Delete=confirm"}
	}
	if o.Has(hookFinalizer) {
		member.Finalizers = []string{hookFinalizer}
	}
	r.AddMember(release, member, marks)
}

// ownedByMember reports whether an object follows another that the Application tracks.
func ownedByMember(s *snapshot.Snapshot, o *snapshot.Object, t tracking) bool {
	return slices.ContainsFunc(o.Owners, func(owner snapshot.Owner) bool {
		live := s.ByUID(owner.UID)
		return live != nil && t.marks(live) != nil
	})
}
