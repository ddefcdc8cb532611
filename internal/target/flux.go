package target

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

const fluxFinalizer = "finalizers.fluxcd.io"

// fluxObject has the fields of a Kustomization and of a HelmRelease.
type fluxObject struct {
	Metadata struct{ Generation int64 }
	Spec     struct {
		Suspend    bool
		KubeConfig *struct{}
		DependsOn  []struct{ Name, Namespace string }

		Prune          bool
		DeletionPolicy string

		ReleaseName, TargetNamespace, StorageNamespace string
		Uninstall                                      struct {
			DisableHooks, KeepHistory bool
			DeletionPropagation       string
		}
	}
	Status struct {
		Inventory struct{ Entries []struct{ ID, V string } }

		StorageNamespace, HelmChart string
		LastReleaseRevision         int
		History                     []struct {
			Name    string
			Version int
		}
	}
}

// flux reads what the two kinds share, and reports whether the members are in this cluster.
func (g *gatherer) flux(r *Release, body *fluxObject, prunes func() bool) bool {
	if !g.decode(r.Manager, body) {
		return false
	}
	if original, ok := stoppedFrom(r.Manager); ok && original.holds(r.Manager, body.Metadata.Generation) {
		body.Spec.Suspend = original.Suspended
	}
	for _, other := range body.Spec.DependsOn {
		r.DependsOn = append(r.DependsOn, object.Ref{Kind: r.Manager.Type.GroupKind, Namespace: cmp.Or(other.Namespace, r.Manager.Namespace), Name: other.Name})
	}
	if body.Spec.KubeConfig != nil {
		g.remote(r, prunes() && !body.Spec.Suspend)
		if body.Spec.Suspend && prunes() && g.request.GetSpec().Prune == nil {
			g.Findings.Refuse(v1.Refusal_SUSPENDED, "it is suspended, so its controller would leave its members in the other cluster",
				"resume it to delete them, or --prune=false to leave them", r.Manager)
		}
		return false
	}
	r.Control, r.Pruning = Stopped, []string{fluxFinalizer}
	return true
}

func fluxBadges(manager *object.Object) map[string]string {
	return map[string]string{manager.Type.Group + "/name": manager.Name, manager.Type.Group + "/namespace": manager.Namespace}
}

func (g *gatherer) kustomization(r *Release) {
	var body fluxObject
	prunes := func() bool {
		policy := cmp.Or(body.Spec.DeletionPolicy, "MirrorPrune")
		return policy == "Delete" || policy == "WaitForTermination" || policy == "MirrorPrune" && body.Spec.Prune
	}
	if !g.flux(r, &body, prunes) {
		return
	}
	badges := fluxBadges(r.Manager)
	for _, entry := range body.Status.Inventory.Entries {
		reference, ok := parseInventoryID(entry.ID, entry.V)
		if !ok {
			g.Findings.Refuse(v1.Refusal_INVALID_TARGET, fmt.Sprintf("its inventory is corrupt at %q", entry.ID), "let Flux reconcile it, which writes the inventory again", r.Manager)
			continue
		}
		g.enrol(r, g.look(reference), badges)
	}
	var leaves string
	if !prunes() {
		leaves = "does not prune"
	}
	g.applyPolicy(r, leaves, body.Spec.Suspend)
}

// parseInventoryID reads NAMESPACE_NAME_GROUP_KIND. Only the name can hold an underscore.
func parseInventoryID(id, version string) (*v1.Reference, bool) {
	parts := strings.Split(id, "_")
	if len(parts) < 4 {
		return nil, false
	}
	last := len(parts) - 1
	group, name := parts[last-1], strings.Join(parts[1:last-1], "_")
	if group == object.Role.Group {
		name = strings.ReplaceAll(name, "__", ":")
	}
	kind := liveKind(schema.GroupKind{Group: group, Kind: parts[last]})
	apiVersion := schema.GroupVersion{Group: kind.Group, Version: cmp.Or(version, "v1")}.String()
	valid := kind.Kind != "" && !strings.Contains(group+version, "/") && checkName(name) == nil && checkNamespace(parts[0]) == nil
	return &v1.Reference{ApiVersion: apiVersion, Kind: kind.Kind, Namespace: parts[0], Name: name}, valid
}

func (g *gatherer) fluxHelmRelease(r *Release) {
	var body fluxObject
	if !g.flux(r, &body, func() bool { return true }) {
		return
	}
	spec, uninstall := g.request.GetSpec(), body.Spec.Uninstall
	r.KeepRecords, r.Orphan = spec.GetKeepHistory() || uninstall.KeepHistory, uninstall.DeletionPropagation == "orphan"
	namespace := cmp.Or(body.Status.StorageNamespace, body.Spec.StorageNamespace, r.Manager.Namespace)
	if err := checkNamespace(namespace); err != nil {
		g.fail(err)
		return
	}
	name, noHooks := fluxReleaseName(r.Manager.Name, &body), spec.GetNoHooks() || uninstall.DisableHooks
	claimedByAnother := func(e Entry) bool {
		return e.Object != nil && e.Object.Labels[HelmRelease.Group+"/name"] != "" && !Wears(e.Object, fluxBadges(r.Manager))
	}
	// A release that stays must not get the job refused, whatever state it is in.
	found := Release{Name: r.Name, Manager: r.Manager}
	// Until Flux has acted, a release of that name is somebody else's.
	acted := body.Status.StorageNamespace != "" || len(body.Status.History) > 0 || body.Status.LastReleaseRevision > 0
	if acted {
		quiet := g.quietly()
		quiet.helm(&found, namespace, name, noHooks)
		g.fail(quiet.Err)
	}
	switch {
	case !acted:
	case slices.ContainsFunc(found.Members, claimedByAnother):
		g.Findings.Warn(v1.Warning_NOT_A_MEMBER, "its Helm release belongs to another HelmRelease now, and is left alone", r.Manager)
	case g.keepsMembers(body.Spec.Suspend) && len(found.Members) > 0:
		r.Members, r.Records = found.Members, found.Records
	default:
		g.helm(r, namespace, name, noHooks)
	}
	g.applyPolicy(r, "", body.Spec.Suspend)

	// A suspended HelmRelease leaves its HelmChart, which has no owner.
	if namespace, name, ok := strings.Cut(body.Status.HelmChart, "/"); ok && name == r.Manager.Namespace+"-"+r.Manager.Name {
		if e := g.look(&v1.Reference{ApiVersion: "source.toolkit.fluxcd.io/v1", Kind: "HelmChart", Namespace: namespace, Name: name}); e.Object != nil || object.Broken(e.Err) {
			g.enrol(r, e, nil)
		}
	}
}

func fluxReleaseName(name string, body *fluxObject) string {
	var latest int
	var installed string
	for _, snapshot := range body.Status.History {
		if snapshot.Version >= latest {
			latest, installed = snapshot.Version, snapshot.Name
		}
	}
	if body.Spec.TargetNamespace != "" {
		name = body.Spec.TargetNamespace + "-" + name
	}
	const longest, head, digits = 53, 40, 12
	if name = cmp.Or(installed, body.Spec.ReleaseName, name); len(name) > longest {
		digest := sha256.Sum256([]byte(name))
		return name[:head] + "-" + hex.EncodeToString(digest[:])[:digits]
	}
	return name
}
