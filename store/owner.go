package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Owner tells callers apart. One name in two clusters is two owners.
type Owner struct{ Cluster, User string }

// OwnerOf returns the owner of a caller's jobs.
func OwnerOf(caller *storev1.Caller) Owner { return Owner{caller.GetCluster(), caller.GetUser()} }

// Filter chooses among the jobs of one cluster.
type Filter struct {
	Owner
	// Everyone includes the jobs of the cluster's other users.
	Everyone bool
	// State, unless zero, is the only state that passes.
	State v1.Job_State
}

// Matches reports whether the filter chooses a job.
func (f Filter) Matches(record *storev1.Record) bool {
	owner := OwnerOf(record.GetCaller())
	userMatches := f.Everyone || owner.User == f.User
	stateMatches := f.State == 0 || f.State == record.GetJob().GetState()
	return owner.Cluster == f.Cluster && userMatches && stateMatches
}

// RequestKey is what stores index a caller's request ID by. It is on disk, so
// it must not change.
func RequestKey(caller *storev1.Caller, requestID string) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%s", caller.GetUser(), requestID, caller.GetCluster()))
	return sum[:]
}

// Repeat handles a new record that reuses an earlier one's request ID. It returns the
// earlier record if both are for the same request, and ErrExists otherwise.
func Repeat(earlier, record *storev1.Record) (*storev1.Record, error) {
	if !bytes.Equal(earlier.GetRequestDigest(), record.GetRequestDigest()) {
		return nil, fmt.Errorf("request ID %q: %w by job %q, for a different request",
			record.GetRequestId(), ErrExists, earlier.GetJob().GetId())
	}
	return earlier, nil
}
