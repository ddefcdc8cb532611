package helm

import (
	"errors"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	helmv1 "helm.sh/helm/v4/pkg/release/v1"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Operation is what the latest record shows of an install, upgrade or rollback.
type Operation struct {
	// Record is nil if the release has none.
	Record *snapshot.Object
	// Pending says that an install, upgrade or rollback has not ended, and Uninstalling that an uninstall has begun.
	Pending, Uninstalling bool
	// Members counts the objects in its manifest.
	Members int
	// Waiting says that Helm has applied them all, and only waits for them to be ready.
	Waiting bool
}

// ReadOperation says how far Helm has come with a release.
func ReadOperation(s *snapshot.Snapshot, namespace, name string, now time.Time) (Operation, error) {
	record, stored, err := latest(s, namespace, name)
	if stored == nil {
		return Operation{}, err
	}
	operation := Operation{
		Record:       record,
		Pending:      stored.Info.Status.IsPending(),
		Uninstalling: beingUninstalled(stored.Info) || stored.Info.Status == common.StatusUninstalled,
		Members:      len(stored.documents),
	}
	isRunning := func(h *helmv1.Hook) bool { return h.LastRun.Phase == helmv1.HookPhaseRunning }
	runsHook := slices.ContainsFunc(stored.Hooks, isRunning)
	switch {
	case stored.Info.Description == deletionBegun && stored.Info.Status == common.StatusFailed:
		// A teardown job writes this status, and only after it has seen that Helm was waiting.
		operation.Waiting = true
	case !operation.Pending, runsHook:
		operation.Waiting = false
	case stored.Info.Status == common.StatusPendingInstall:
		operation.Waiting = allExist(s, stored)
	default:
		// In an upgrade the objects may have existed before, so enough time to apply them must also have passed.
		operation.Waiting = allExist(s, stored) && now.After(appliedBy(record, stored))
	}
	return operation, nil
}

// appliedBy returns when an operation must have applied all its objects.
func appliedBy(record *snapshot.Object, stored *storedRelease) time.Time {
	// A creation time is rounded down to the second.
	began := record.Created.Add(time.Second)
	for _, h := range stored.Hooks {
		if h.LastRun.CompletedAt.After(began) {
			began = h.LastRun.CompletedAt
		}
	}
	return began.Add(time.Second + manager.ApplyTime(len(stored.documents)))
}

func allExist(s *snapshot.Snapshot, stored *storedRelease) bool {
	all := true
	for _, d := range stored.documents {
		// One that cannot be read is not known to exist.
		live, _ := s.Get(snapshot.RefOf(stored.reference(s.Catalog, d)))
		all = all && live != nil
	}
	return all
}

// WrittenFor reports whether a release's latest revision was made during a manager's life, and
// gives its objects that manager's labels.
func WrittenFor(
	s *snapshot.Snapshot, namespace, name string, o *snapshot.Object, labels map[string]string,
) (bool, error) {
	record, stored, err := latest(s, namespace, name)
	if stored == nil || record.Created.Before(o.Created) {
		return false, err
	}
	return slices.ContainsFunc(stored.documents, func(d spec.Document) bool {
		return (&snapshot.Object{Labels: d.Metadata.Labels}).HasTags(labels)
	}), nil
}

// latest returns a release's latest revision, or nil if it has none or that one is corrupt.
func latest(s *snapshot.Snapshot, namespace, name string) (*snapshot.Object, *storedRelease, error) {
	records, err := Records(s, namespace, name)
	if len(records) == 0 {
		return nil, nil, err
	}
	stored, err := load(s, records[0])
	if errors.As(err, &corruptError{}) {
		return nil, nil, nil
	}
	return records[0], stored, err
}
