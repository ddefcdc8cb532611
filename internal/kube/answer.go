package kube

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"teardown.dev/teardown/internal/snapshot"
)

// The errors that end a whole call, rather than one object.
var (
	ErrUnavailable = errors.New("the cluster is unavailable")
	ErrForbidden   = errors.New("the cluster refused access")
)

// ErrorClass is what a failed request says about trying again.
type ErrorClass int

// The classes of error.
const (
	// Transient failures may pass, and the request may even have taken effect.
	Transient ErrorClass = iota
	// Throttled requests were not carried out.
	Throttled
	// Conflict is a 409 that is not from admission. Usually a precondition failed, and only a read tells which.
	Conflict
	// Missing is a 404, which alone proves nothing: proxies and unserved paths give it too.
	Missing
	// Forbidden is the authorizer's refusal.
	Forbidden
	// Denied is the refusal of an admission webhook or policy, whatever its code.
	Denied
	// Rejected is any other final answer.
	Rejected
)

// Classify says what an error from a request means.
func Classify(err error) ErrorClass {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return Transient
	}
	message := status.Status().Message
	switch code := status.Status().Code; {
	case strings.HasPrefix(message, `admission webhook "`), strings.Contains(message, "ValidatingAdmissionPolicy '"):
		return Denied
	case code == http.StatusTooManyRequests:
		return Throttled
	case code == http.StatusConflict:
		return Conflict
	case code == http.StatusNotFound:
		return Missing
	case code == http.StatusForbidden && strings.Contains(message, `" cannot `):
		return Forbidden
	case code >= http.StatusInternalServerError, code == http.StatusRequestTimeout:
		return Transient
	case code == http.StatusUnauthorized, code == http.StatusGone:
		// A token may be renewed, and an expired list begun again.
		return Transient
	}
	return Rejected
}

// Retryable reports whether the same request may succeed later.
func Retryable(err error) bool {
	class := Classify(err)
	return err != nil && (class == Transient || class == Throttled || class == Missing)
}

// isNotFound reports whether an error is the API server's own word that this
// very object does not exist.
func isNotFound(err error, name string) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || Classify(err) != Missing || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	s := status.Status()
	return s.Reason == metav1.StatusReasonNotFound && s.Details != nil && s.Details.Name == name
}

// NeedsRepair reports whether a whole kind cannot be read until somebody repairs
// its conversion webhook, its APIService or its CRD.
func NeedsRepair(err error) bool {
	unserved := errors.As(err, &snapshot.StaleError{}) || errors.As(err, &snapshot.UnservedError{})
	return unserved || snapshot.ConversionFails(err)
}

// Denies reports whether RBAC or admission turned a request down.
func Denies(err error) bool { return Classify(err) == Denied || apierrors.IsForbidden(err) }

// isCacheFilling reports the 429 of a kind whose cache is still filling. It is no sign
// of overload, and passes in moments.
func isCacheFilling(err error) bool {
	return apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), "storage is (re)initializing")
}

func isOverloaded(err error) bool { return Classify(err) == Throttled && !isCacheFilling(err) }

// unreachable wraps an error that stops a whole call.
func unreachable(doing string, err error) error {
	kind := ErrUnavailable
	if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
		kind = ErrForbidden
	}
	return fmt.Errorf("%w: %s: %s", kind, doing, err.Error())
}
