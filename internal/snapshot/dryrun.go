package snapshot

import (
	"errors"
	"regexp"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Denial is the API server's answer that it would not carry a request out.
type Denial struct {
	Err error
	// ByRBAC says that the caller lacks the right.
	ByRBAC bool
	// FailedWebhook names the admission webhook that could not be called, if that is the cause.
	FailedWebhook string
}

func (d *Denial) Error() string { return d.Err.Error() }

func (d *Denial) Unwrap() error { return d.Err }

// The API server names a webhook that it could not call only in its message.
var failedCall = regexp.MustCompile(`failed calling webhook "([^"]+)"`)

// FailedWebhook returns the name of the admission webhook that an error says could not be called, or "".
func FailedWebhook(err error) string {
	match := failedCall.FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	return match[1]
}

// DryRunDelete returns nil if the API server would accept an object's DELETE, a
// *Denial if it would not, and any other error if that is unknown. Check
// HonoursDryRun first.
func (s *Snapshot) DryRunDelete(ref Ref) error { return s.dryRun(ref, "") }

// DryRunPatch is DryRunDelete for a merge patch.
func (s *Snapshot) DryRunPatch(ref Ref, patch string) error { return s.dryRun(ref, patch) }

func (s *Snapshot) dryRun(ref Ref, patch string) error {
	read := Read{Scope: ref.Scope(), Name: ref.Name, DryRun: true, Patch: patch}
	answer, known := s.dryRuns[read]
	if known {
		return answer
	}
	s.pendingReads[read] = true
	return ErrPending
}

// HonoursDryRun reports whether a dry run is certain to change nothing. That holds
// for built-in kinds, custom resources and Projects. Some aggregated servers ignore
// the option, and really delete. Only its CRD tells a custom resource from their
// kinds: isCustom is the answer for a caller who may not read CRDs.
func (s *Snapshot) HonoursDryRun(t *Type, isCustom bool) (bool, error) {
	if t.Builtin || t.GroupKind == Project {
		return true, nil
	}
	crd, err := s.Get(Ref{Kind: CRD, Name: t.Plural()})
	// An APIService takes a group over even from a CRD.
	_, servicesErr := s.Bodies(APIService, "")
	aggregated := slices.ContainsFunc(s.Aggregates(), func(a Aggregate) bool { return a.Group == t.Group })
	switch {
	case errors.Is(err, ErrPending), errors.Is(servicesErr, ErrPending):
		return false, ErrPending
	case aggregated:
		return false, nil
	case apierrors.IsForbidden(err):
		return isCustom, nil
	}
	return crd != nil, err
}
