package storetest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

func inCluster(cluster string, record *storev1.Record) *storev1.Record {
	record.Caller.Cluster = cluster
	return record
}

func testRequested(t *testing.T, s *storeUnderTest) {
	alice := &storev1.Caller{User: "alice"}
	requireNone := func(caller *storev1.Caller, requestID string) {
		t.Helper()
		_, err := s.Requested(t.Context(), caller, requestID)
		require.ErrorIs(t, err, store.ErrNotFound)
	}
	requireNone(alice, "key")
	Start(t, s, Record("without"))
	job := Start(t, s, recordWithKey("a", "alice", "key", "spec"))
	job.End(Epoch)

	found, err := s.Requested(t.Context(), alice, "key")
	require.NoError(t, err)
	Same(t, job.Record, found)
	requireNone(alice, "")
	requireNone(&storev1.Caller{User: "bob"}, "key")
	requireNone(&storev1.Caller{User: "alice", Cluster: "east"}, "key")
	require.NoError(t, s.Delete(t.Context(), "a"))
	requireNone(alice, "key")
}

func testClusters(t *testing.T, s *storeUnderTest) {
	east := Start(t, s, inCluster("east", recordWithKey("a", "alice", "key", "spec")))
	west := Start(t, s, inCluster("west", recordWithKey("b", "alice", "key", "spec")))
	Start(t, s, inCluster("west", Record("c")))
	unfinished := func(job *Job) int {
		count, err := s.Unfinished(t.Context(), job.Record.GetCaller())
		require.NoError(t, err)
		return count
	}
	require.Equal(t, []int{1, 2}, []int{unfinished(east), unfinished(west)})
	west.End(Epoch)
	require.Equal(t, []int{1, 1}, []int{unfinished(east), unfinished(west)})

	again, err := Create(t, s, inCluster("west", recordWithKey("d", "alice", "key", "spec")))
	require.NoError(t, err)
	Same(t, west.Record, again)
}

func testMatching(t *testing.T, s *storeUnderTest) {
	owners := []store.Owner{{User: "alice"}, {Cluster: "east", User: "alice"}, {Cluster: "east", User: "bob"}}
	for i := range 12 {
		owner := owners[i%len(owners)]
		job := Start(t, s, inCluster(owner.Cluster, recordWithKey(fmt.Sprint(i), owner.User, "", "")))
		if i%2 == 0 {
			job.End(Epoch)
		}
	}
	for filter, want := range map[store.Filter][]string{
		{Owner: owners[0]}:                                          {"9", "6", "3", "0"},
		{Owner: owners[0], Everyone: true}:                          {"9", "6", "3", "0"},
		{Owner: owners[1]}:                                          {"10", "7", "4", "1"},
		{Owner: owners[2], State: v1.Job_PLANNING}:                  {"11", "5"},
		{Owner: owners[1], Everyone: true, State: v1.Job_SUCCEEDED}: {"10", "8", "4", "2"},
	} {
		all := All(t, s.Matching(t.Context(), filter, 0))
		var ids []string
		for _, listed := range all {
			ids = append(ids, listed.Record.GetJob().GetId())
		}
		require.Equal(t, want, ids, filter)
		Same(t, slices.Clone(all[1:]), All(t, s.Matching(t.Context(), filter, all[0].Position)))
	}
}
