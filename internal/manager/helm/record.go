package helm

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	helmv1 "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// MaxRecordBytes is the most that a Helm record may unpack to.
const MaxRecordBytes = 64 << 20

// storedRelease is one revision, with its manifest parsed.
type storedRelease struct {
	*helmv1.Release
	documents []spec.Document
	parseErr  error
}

// oneSecret lets Helm's own driver read and write a record that is already in
// memory. Helm exports no other way to its encoding.
type oneSecret struct {
	typedcorev1.SecretInterface
	secret *corev1.Secret
}

func (s *oneSecret) Get(context.Context, string, metav1.GetOptions) (*corev1.Secret, error) {
	return s.secret, nil
}

func (s *oneSecret) Update(_ context.Context, secret *corev1.Secret, _ metav1.UpdateOptions) (*corev1.Secret, error) {
	s.secret = secret
	return secret, nil
}

func (s *oneSecret) driver() *driver.Secrets {
	d := driver.NewSecrets(s)
	d.SetLogger(slog.DiscardHandler)
	return d
}

func unpack(record *snapshot.Object) (*storedRelease, error) {
	release, err := decodeRecord(record)
	if err != nil {
		return nil, err
	}
	stored := &storedRelease{Release: release}
	stored.documents, stored.parseErr = spec.ParseManifest(release.Manifest)
	return stored, nil
}

func decodeRecord(record *snapshot.Object) (*helmv1.Release, error) {
	var data []byte
	switch body := record.Body.(type) {
	case *corev1.Secret:
		data = body.Data["release"]
	case *corev1.ConfigMap:
		data = []byte(body.Data["release"])
	}
	// Helm would decompress without a limit, so measure the size first.
	packed, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(data)))
	if err == nil {
		size, _ := io.CopyN(io.Discard, packed, MaxRecordBytes+1)
		if size > MaxRecordBytes {
			return nil, fmt.Errorf("it unpacks to more than %d MiB", MaxRecordBytes>>20)
		}
	}
	holder := &oneSecret{secret: &corev1.Secret{
		Labels: record.Labels,
		Data:   map[string][]byte{"release": data},
	}}
	decoded, err := holder.driver().Get(record.Name)
	release, _ := decoded.(*helmv1.Release)
	// Helm's error may quote the record, which holds values.
	if err != nil || !isWellFormed(release, record.Labels["name"]) {
		return nil, errors.New("it is corrupt")
	}
	return release, nil
}

// isWellFormed reports whether a release has the expected name, and no nil where one would cause a panic.
func isWellFormed(release *helmv1.Release, name string) bool {
	if release == nil || release.Info == nil || release.Name != name {
		return false
	}
	hasNilFile := release.Chart != nil && slices.Contains(release.Chart.Files, nil)
	return !hasNilFile && !slices.Contains(release.Hooks, nil)
}

const deletionBegun = "Deletion in progress"

func beingUninstalled(info *helmv1.Info) bool {
	markedResumable := info.Status == common.StatusFailed && info.Description == deletionBegun
	return info.Status == common.StatusUninstalling || markedResumable
}

// Mark implements manager.Installer.
func (Tool) Mark(record *snapshot.Object, progress manager.Progress) (snapshot.Patch, error) {
	release, err := decodeRecord(record)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", record, err)
	}
	now := time.Now()
	info := release.Info
	switch {
	case progress.Finished && info.Status == common.StatusDeployed:
		// The newest revision has been marked by now, so this is an earlier one.
		info.Status = common.StatusSuperseded
	case progress.Finished:
		info.Status = common.StatusUninstalled
		info.Description = "Uninstallation complete"
	default:
		if !beingUninstalled(info) {
			info.Deleted = now
		}
		info.Status = common.StatusUninstalling
		info.Description = deletionBegun
		if progress.Resumable {
			// A controller can upgrade a release that has failed, but never one that is uninstalling.
			info.Status = common.StatusFailed
		}
		for _, hook := range release.Hooks {
			if progress.Ran != "" && slices.Contains(hook.Events, helmv1.HookEvent(progress.Ran)) {
				hook.LastRun = helmv1.HookExecution{StartedAt: now, CompletedAt: now, Phase: helmv1.HookPhaseSucceeded}
			}
		}
	}
	holder := &oneSecret{}
	if err := holder.driver().Update(record.Name, release); err != nil {
		return nil, fmt.Errorf("encoding %s: %w", record, err)
	}
	var data any = holder.secret.Data["release"]
	if record.Is(snapshot.ConfigMap) {
		data = string(holder.secret.Data["release"])
	}
	return snapshot.Patch{
		"metadata": snapshot.Patch{"labels": holder.secret.Labels},
		"data":     snapshot.Patch{"release": data},
	}, nil
}
