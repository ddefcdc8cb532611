package kube

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

var (
	secrets           = schema.GroupResource{Resource: "secrets"}
	namespaceResource = schema.GroupResource{Resource: "namespaces"}
)

func forbidden(message string) error {
	return apierrors.NewForbidden(secrets, "db", errors.New(message))
}

func fromProxy(code int) error {
	return apierrors.NewGenericServerResponse(code, "GET", secrets, "db", "not found", 0, true)
}

func denial(code int32) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Code: code, Reason: metav1.StatusReasonNotFound, Details: &metav1.StatusDetails{Name: "db"},
		Message: `admission webhook "guard.example.com" denied the request: no`,
	}}
}

func TestWhatAnAnswerMeans(t *testing.T) {
	for name, c := range map[string]struct {
		err   error
		class ErrorClass
		gone  bool
	}{
		"a lost connection":       {io.ErrUnexpectedEOF, Transient, false},
		"a failed webhook call":   {apierrors.NewInternalError(errors.New(`failed calling webhook "a"`)), Transient, false},
		"an expired page":         {apierrors.NewResourceExpired("too old"), Transient, false},
		"throttling":              {apierrors.NewTooManyRequests("slow down", 1), Throttled, false},
		"a precondition":          {apierrors.NewConflict(secrets, "db", errors.New("changed")), Conflict, false},
		"a true 404":              {apierrors.NewNotFound(secrets, "db"), Missing, true},
		"a wrapped true 404":      {fmt.Errorf("reading: %w", apierrors.NewNotFound(secrets, "db")), Missing, true},
		"a 404 of something else": {apierrors.NewNotFound(namespaceResource, "shop"), Missing, false},
		"a proxy's 404":           {fromProxy(http.StatusNotFound), Missing, false},
		"a denial that says 404":  {denial(http.StatusNotFound), Denied, false},
		"a denial that says 503":  {denial(http.StatusServiceUnavailable), Denied, false},
		"a policy's denial":       {forbidden("ValidatingAdmissionPolicy 'p' with binding 'b' denied"), Denied, false},
		"the authorizer":          {forbidden(`User "ci" cannot delete resource "secrets"`), Forbidden, false},
		"built-in admission":      {forbidden("this namespace may not be deleted"), Rejected, false},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.class, Classify(c.err))
			require.Equal(t, c.gone, isNotFound(c.err, "db"))
		})
	}
}

func TestRetryAfterIsHonouredUnlessACacheIsFilling(t *testing.T) {
	require.GreaterOrEqual(t, Delay(apierrors.NewTooManyRequests("slow down", 7), 0), 7*time.Second)
	require.Less(t, Delay(apierrors.NewTooManyRequests("storage is (re)initializing", 7), 0), time.Second)
	require.LessOrEqual(t, Delay(io.EOF, 1000), 5*time.Second)
}

func TestBackoffDoublesUpToFourSeconds(t *testing.T) {
	for failures, want := range map[int]time.Duration{
		0:    25 * time.Millisecond,
		1:    50 * time.Millisecond,
		7:    3200 * time.Millisecond,
		8:    4 * time.Second,
		1000: 4 * time.Second,
	} {
		require.Equal(t, want, Backoff(io.EOF, failures), "after %d failures", failures)
	}
}

func TestSameCluster(t *testing.T) {
	cluster := func(server, id string) *v1.Cluster { return &v1.Cluster{Server: server, Id: id} }
	require.True(t, SameCluster(cluster("a", "1"), cluster("b", "1")), "a new address")
	require.False(t, SameCluster(cluster("a", "1"), cluster("a", "2")), "another cluster at the same address")
	require.False(t, SameCluster(cluster("a", "ca:1"), cluster("b", "ca:1")), "a shared authority")
	require.True(t, SameCluster(cluster("a", "1"), cluster("a", "ca:1")), "a lost right")
}
