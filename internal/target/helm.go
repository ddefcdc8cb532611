package target

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/release/common"
	helmv1 "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

// The annotations by which Helm knows its objects.
const (
	HelmNameKey      = "meta.helm.sh/release-name"
	HelmNamespaceKey = "meta.helm.sh/release-namespace"
)

// Helm is what must happen to a Helm release besides deleting its objects.
type Helm struct {
	// Record is the latest revision's.
	Record *object.Object
	// Pre and Post are the delete hooks, in the order that they run.
	Pre, Post []Hook
	// Outdated are the earlier records that still say that they are deployed.
	Outdated []*object.Object
}

// IsHelmRecord reports whether a Secret or ConfigMap holds a revision of a release.
func IsHelmRecord(o *object.Object) bool {
	return o.Labels["owner"] == "helm" && o.Name == "sh.helm.release.v1."+o.Labels["name"]+".v"+o.Labels["version"]
}

func helmName(namespace, name string) string { return "Helm release " + namespace + "/" + name }

func (g *gatherer) helmTarget(t *v1.ReleaseTarget) *Release {
	spec := g.request.GetSpec()
	r := &Release{Name: helmName(t.GetNamespace(), t.GetName()), KeepRecords: spec.GetKeepHistory()}
	g.helm(r, t.GetNamespace(), t.GetName(), spec.GetNoHooks())
	if len(r.Records) == 0 {
		if g.Err == nil {
			g.missing(r.Name)
		}
		return nil
	}
	return r
}

// helmRecords returns a release's records, newest first.
func (g *gatherer) helmRecords(namespace, name string) []*object.Object {
	g.Scan(namespace)
	for _, kind := range []schema.GroupKind{object.Secret, object.ConfigMap} {
		all, err := g.List(kind, namespace)
		// ConfigMaps are Helm's rarer driver, so only Secrets must be readable.
		if err != nil && kind == object.Secret {
			g.fail(fmt.Errorf("looking for %s: %w", helmName(namespace, name), err))
			return nil
		}
		// A list is sorted by name, and a release's records share a prefix.
		prefix := "sh.helm.release.v1." + name + ".v"
		from, _ := slices.BinarySearchFunc(all, prefix, func(o *object.Object, prefix string) int { return strings.Compare(o.Name, prefix) })
		var records []*object.Object
		for ; from < len(all) && strings.HasPrefix(all[from].Name, prefix); from++ {
			if o := all[from]; o.Labels["name"] == name && IsHelmRecord(o) {
				records = append(records, o)
			}
		}
		slices.SortFunc(records, func(a, b *object.Object) int { return revision(b) - revision(a) })
		if len(records) > 0 {
			return records
		}
	}
	return nil
}

func revision(record *object.Object) int {
	n, _ := strconv.Atoi(record.Labels["version"])
	return n
}

// helm fills a release from the Helm records of a name.
func (g *gatherer) helm(r *Release, namespace, name string, noHooks bool) {
	records := g.helmRecords(namespace, name)
	r.Records = append(r.Records, records...)
	listed := map[object.Ref]bool{}
	for i, record := range liveRevisions(records) {
		stored, ok := g.readRecord(record)
		if !ok || stored.Info.Status == common.StatusUninstalled {
			return
		}
		if i == 0 {
			g.openHelm(r, record, stored, noHooks)
		} else if stored.Info.Status == common.StatusDeployed {
			r.Helm.Outdated = append(r.Helm.Outdated, record)
		}
		newer := len(r.Members)
		if err := g.helmMembers(r, stored, listed); err != nil {
			g.corrupt(record, err)
		}
		if i > 0 {
			markBeyondNative(r.Members[newer:], "Helm, which reads only the revision that failed,")
		}
	}
}

// liveRevisions returns the newest records, as far back as their objects can
// still be there: a failed upgrade removes nothing. The answer must not change
// once the newest says "uninstalling", or a retry would delete something else.
func liveRevisions(records []*object.Object) []*object.Object {
	for i, record := range records {
		switch common.Status(record.Labels["status"]) {
		case common.StatusDeployed:
			return records[:i+1]
		case common.StatusSuperseded, common.StatusUninstalled:
			return records[:1]
		default:
		}
	}
	return records
}

func (g *gatherer) readRecord(record *object.Object) (*storedRelease, bool) {
	live, err := g.Body(record.Ref())
	if live == nil {
		g.fail(cmp.Or(err, object.ErrPending))
		return nil, false
	}
	// Planning goes over a snapshot several times, and a record is slow to unpack.
	stored, err := object.Once(g.Snapshot, live, unpack)
	if err != nil {
		g.corrupt(record, err)
	}
	return stored, err == nil
}

func (g *gatherer) corrupt(record *object.Object, err error) {
	g.Findings.Refuse(v1.Refusal_INVALID_TARGET, "a Helm record cannot be read: "+err.Error(),
		"delete the release's objects by manifest or selector, and then the record by name", record)
}

func (g *gatherer) helmMembers(r *Release, stored *storedRelease, listed map[object.Ref]bool) error {
	if stored.parseErr != nil {
		return fmt.Errorf("its manifest: %w", stored.parseErr)
	}
	badges := map[string]string{HelmNameKey: stored.Name, HelmNamespaceKey: stored.Namespace, "app.kubernetes.io/managed-by": "Helm"}
	for _, d := range stored.documents {
		reference, err := d.reference(g.Catalog, stored.Namespace)
		if err != nil {
			// Helm installed it, so this is no typo: the kind has gone.
			reference = &v1.Reference{ApiVersion: d.APIVersion, Kind: d.Kind, Namespace: d.Metadata.Namespace, Name: d.Metadata.Name}
		}
		if listed[object.RefOf(reference)] {
			continue
		}
		listed[object.RefOf(reference)] = true
		annotations := d.Metadata.Annotations
		if _, set := annotations[object.HelmPolicyKey]; set {
			// Helm's uninstall spares an object with any policy at all.
			annotations = maps.Clone(annotations)
			annotations[object.HelmPolicyKey] = "keep"
		}
		e := g.look(reference)
		e.Hints = object.Hints(d.Metadata.Labels, annotations)
		g.enrol(r, e, badges)
	}
	return nil
}

// openHelm notes the latest revision's hooks, and what Helm would leave.
func (g *gatherer) openHelm(r *Release, record *object.Object, stored *storedRelease, noHooks bool) {
	if stored.Info.Status.IsPending() {
		g.Findings.RefuseUnless(g.request.GetSpec(), v1.Refusal_OPERATION_IN_PROGRESS,
			fmt.Sprintf("%s is %s, so Helm may still be creating objects", helmName(stored.Namespace, stored.Name), stored.Info.Status), "wait for Helm to finish", record)
	}
	pre, preErr := hooks(g.Catalog, stored.Release, helmv1.HookPreDelete)
	post, postErr := hooks(g.Catalog, stored.Release, helmv1.HookPostDelete)
	r.Helm = &Helm{Record: record}
	switch err := errors.Join(preErr, postErr); {
	case noHooks && (len(pre)+len(post) > 0 || err != nil):
		g.Findings.Warn(v1.Warning_HOOKS_SKIPPED, "the delete hooks of "+helmName(stored.Namespace, stored.Name)+" are skipped")
	case err != nil:
		g.Findings.Refuse(v1.Refusal_INVALID_TARGET, "a delete hook cannot run: "+err.Error(), "--no-hooks", record)
	default:
		r.Helm.Pre, r.Helm.Post = g.stillToRun(stored.Release, pre), g.stillToRun(stored.Release, post)
	}

	for _, hook := range stored.Hooks {
		documents, _ := parseManifest(hook.Manifest)
		g.leave(r, documents, stored.Namespace, "made by a Helm hook, which no uninstall removes")
	}
	if stored.Chart != nil {
		for _, file := range stored.Chart.CRDObjects() {
			documents, _ := parseManifest(string(file.File.Data))
			g.leave(r, documents, stored.Namespace, "installed from the chart's crds/, which no uninstall removes")
		}
	}
}

func (g *gatherer) leave(r *Release, documents []document, namespace, reason string) {
	for _, d := range documents {
		if reference, err := d.reference(g.Catalog, namespace); err == nil {
			if live, _ := g.Get(object.RefOf(reference)); live != nil {
				r.Leaves = append(r.Leaves, Leaving{Object: live, Reason: reason})
			}
		}
	}
}
