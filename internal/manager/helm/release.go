package helm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"helm.sh/helm/v4/pkg/release/common"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/keep"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Options say which release to read, and how.
type Options struct {
	Namespace, Name string
	NoHooks         bool
	// AllowPending is for a caller that waits for a pending operation to end by other means.
	AllowPending bool
}

// Read fills a release from Helm's records.
func Read(r *manager.Reader, release *manager.Release, options Options) {
	r.Scan(options.Namespace)
	records, err := Records(r.Snapshot, options.Namespace, options.Name)
	r.Fail(err)
	release.Records = append(release.Records, records...)
	listed := map[snapshot.Ref]bool{}
	for i, record := range liveRevisions(records) {
		stored, err := load(r.Snapshot, record)
		if errors.As(err, &corruptError{}) {
			refuseCorrupt(r, record, err)
			return
		}
		r.Fail(err)
		if stored == nil || stored.Info.Status == common.StatusUninstalled {
			return
		}
		if i == 0 {
			readUninstall(r, release, record, stored, options)
			readLeftovers(r, release, stored)
		} else if stored.Info.Status == common.StatusDeployed {
			release.Uninstall.Outdated = append(release.Uninstall.Outdated, record)
		}
		if stored.parseErr != nil {
			refuseCorrupt(r, record, fmt.Errorf("its manifest: %w", stored.parseErr))
			continue
		}
		newer := len(release.Members)
		readMembers(r, release, stored, listed)
		if i > 0 {
			manager.MarkBeyondNative(release.Members[newer:], "Helm, which reads only the revision that failed,")
		}
	}
}

// liveRevisions returns the newest records, as far back as their objects can
// still be there: a failed upgrade removes nothing. The answer must not change
// once the newest says "uninstalling", or a retry would delete something else.
func liveRevisions(records []*snapshot.Object) []*snapshot.Object {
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

// corruptError means that a record was read, but could not be decoded.
type corruptError struct{ error }

// load reads a record's revision.
func load(s *snapshot.Snapshot, record *snapshot.Object) (*storedRelease, error) {
	live, err := s.Body(record.Ref())
	if live == nil {
		// If it has gone since it was listed, the next pass does not see it.
		return nil, cmp.Or(err, snapshot.ErrPending)
	}
	// Planning goes over a snapshot several times, and a record is slow to unpack.
	stored, err := snapshot.Once(s, live, unpack)
	if err != nil {
		return nil, corruptError{err}
	}
	return stored, nil
}

func refuseCorrupt(r *manager.Reader, record *snapshot.Object, err error) {
	r.Findings.Refuse(v1.Refusal_INVALID_TARGET, "a Helm record cannot be read: "+err.Error(),
		"delete the release's objects by manifest or selector, and then the record by name", record)
}

func readMembers(r *manager.Reader, release *manager.Release, stored *storedRelease, listed map[snapshot.Ref]bool) {
	marks := map[string]string{nameKey: stored.Name, namespaceKey: stored.Namespace, managedByKey: "Helm"}
	for _, d := range stored.documents {
		reference := stored.reference(r.Catalog, d)
		if listed[snapshot.RefOf(reference)] {
			continue
		}
		listed[snapshot.RefOf(reference)] = true
		annotations := d.Metadata.Annotations
		if _, set := annotations[keep.HelmPolicyKey]; set {
			// Helm's uninstall keeps an object with any value of this annotation.
			annotations = maps.Clone(annotations)
			annotations[keep.HelmPolicyKey] = "keep"
		}
		member := r.Find(reference)
		member.Hints = spec.Hints(d.Metadata.Labels, annotations)
		r.AddMember(release, member, marks)
	}
}

// reference names one of a revision's objects.
func (stored *storedRelease) reference(catalog *snapshot.Catalog, d spec.Document) *v1.Reference {
	reference, err := d.Reference(catalog, stored.Namespace)
	if err != nil {
		// Helm installed it, so this is no typo: the kind has gone.
		return &v1.Reference{ApiVersion: d.APIVersion, Kind: d.Kind, Namespace: d.Metadata.Namespace, Name: d.Metadata.Name}
	}
	return reference
}

// Keeps reports whether Helm's own uninstall would leave a member.
func Keeps(m manager.Member) bool { return m.Hints[keep.HelmPolicyKey] != "" }

// readUninstall notes the latest revision's hooks.
func readUninstall(
	r *manager.Reader, release *manager.Release, record *snapshot.Object, stored *storedRelease, options Options,
) {
	name := spec.HelmName(stored.Namespace, stored.Name)
	if stored.Info.Status.IsPending() && !options.AllowPending {
		message := fmt.Sprintf("%s is %s, so Helm may still be creating objects", name, stored.Info.Status)
		r.Findings.RefuseUnless(r.Spec(), v1.Refusal_OPERATION_IN_PROGRESS, message, "wait for Helm to finish", record)
	}
	pre, preErr := hooksOf(r.Catalog, stored.Release, manager.PreDelete)
	post, postErr := hooksOf(r.Catalog, stored.Release, manager.PostDelete)
	release.Uninstall = &manager.Uninstall{Record: record}
	err := errors.Join(preErr, postErr)
	switch {
	case options.NoHooks && (len(pre)+len(post) > 0 || err != nil):
		r.Findings.Warn(v1.Warning_HOOKS_SKIPPED, "the delete hooks of "+name+" are skipped")
	case err != nil:
		r.Findings.Refuse(v1.Refusal_INVALID_TARGET, "a delete hook cannot run: "+err.Error(), "--no-hooks", record)
	default:
		release.Uninstall.Pre = stillToRun(r.Request, pre)
		release.Uninstall.Post = stillToRun(r.Request, post)
	}
}

// readLeftovers notes what Helm made for a release, and never removes.
func readLeftovers(r *manager.Reader, release *manager.Release, stored *storedRelease) {
	note := func(manifest, reason string) {
		// What cannot be parsed or read only goes unreported.
		documents, _ := spec.ParseManifest(manifest)
		for _, d := range documents {
			live, _ := r.Get(snapshot.RefOf(stored.reference(r.Catalog, d)))
			if live != nil {
				release.Leftovers = append(release.Leftovers, manager.Leftover{Object: live, Reason: reason})
			}
		}
	}
	for _, hook := range stored.Hooks {
		note(hook.Manifest, "made by a Helm hook, which no uninstall removes")
	}
	if stored.Chart != nil {
		for _, file := range stored.Chart.CRDObjects() {
			note(string(file.File.Data), "installed from the chart's crds/, which no uninstall removes")
		}
	}
}
