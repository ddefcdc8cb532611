package service

import (
	"context"
	"fmt"
	"net/http"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// ClusterHeader names the cluster that a call's token is from. The token is sent
// only to that cluster, and the call sees only that cluster's jobs.
const ClusterHeader = "Teardown-Cluster"

// maxAnonymousBytes bounds a body that has to be read before its caller is known.
const maxAnonymousBytes = 1 << 20

var errNoCluster = invalid(ClusterHeader, "this server has several clusters: name your token's in this header, "+
	"in the spec's cluster, or with teardown --cluster")

// clusterOf picks a cluster by the header's values. It never guesses among
// several, because that could show a token to the wrong one.
func (s *Service) clusterOf(header []string) (name string, known bool, err error) {
	switch {
	case len(header) > 1, len(header) == 1 && header[0] == "":
		return "", false, invalid(ClusterHeader, "it must name one cluster")
	case len(header) == 1:
		return header[0], true, nil
	case len(s.clusters) == 1:
		for name := range s.clusters {
			return name, true, nil
		}
	}
	return "", false, nil
}

// callerFor returns the caller. If no header named the cluster, it authenticates with the one in the spec.
func (s *Service) callerFor(
	ctx context.Context, creds *callCredentials, request proto.Message,
) (*storev1.Caller, error) {
	const field = "spec.cluster"
	var wanted string
	if withSpec, ok := request.(interface{ GetSpec() *v1.Spec }); ok {
		wanted = withSpec.GetSpec().GetCluster()
	}
	switch {
	case creds.caller == nil && wanted == "":
		return nil, errNoCluster
	case creds.caller == nil:
		return s.authenticate(ctx, creds, wanted, field)
	case wanted == "" || wanted == creds.caller.GetCluster():
		return creds.caller, nil
	case s.clusters[wanted] == nil:
		return nil, s.noSuchCluster(field, wanted)
	default:
		const format = "it is %q, but the call is made with a token of %q: a job runs in its token's cluster"
		return nil, invalid(field, fmt.Sprintf(format, wanted, creds.caller.GetCluster()))
	}
}

// noSuchCluster does not list the clusters that exist, because the caller may not be authenticated.
func (s *Service) noSuchCluster(field, name string) error {
	if s.clusters[""] != nil {
		const format = "there is one cluster here, and it has no name: leave out %.140q, or use a teardownd that has it"
		return invalid(field, fmt.Sprintf(format, name))
	}
	return invalid(field, fmt.Sprintf("this server has no cluster named %.140q", name))
}

func isAnonymous(ctx context.Context) bool {
	creds, ok := ctx.Value(credentialsKey{}).(*callCredentials)
	return !ok || creds.caller == nil
}

// checkAnonymous keeps an unauthenticated client from making the server hold a large body.
func checkAnonymous(w http.ResponseWriter, r *http.Request) error {
	if !isAnonymous(r.Context()) {
		return nil
	}
	if r.ContentLength > maxAnonymousBytes {
		return errTooLargeUnnamed
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxAnonymousBytes)
	return nil
}

// tooLargeError says which limit a body is over.
func tooLargeError(limit int64) error {
	if limit == maxAnonymousBytes {
		return errTooLargeUnnamed
	}
	return errTooLargeForAny
}
