//go:build linux

package faults

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// storeErrorPattern matches what either host says when it cannot write.
var storeErrorPattern = regexp.MustCompile(`cannot be stored|disk is full|store is unavailable|read-only`)

func TestNothingIsDeletedWhileTheStoreCannotBeWritten(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed, trees, gated)
		t.start()
		t.awaitGate()
		p := t.allProcesses()[0]
		restoreWrites := t.host.failWrites(p)
		t.openGate()
		// By the third error the job has had a whole retry in which it could have deleted something.
		t.await("word of the store's trouble", func() bool {
			return len(storeErrorPattern.FindAllString(p.stderr.String(), -1)) > 2
		})
		for _, x := range t.tree {
			require.Nil(t, must(t.cluster.Get(t.ctx, x.Ref))(t).GetDeletionTimestamp(), x.String())
		}
		restoreWrites()
		t.requireCompletion()
	})
}

func TestARestoredBackupDeletesNothingNew(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		if h.name == inCommand.name {
			test.Skip("the command has no backups")
		}
		t := newScenario(test, shared, h, seed, trees, helmRelease, gated)
		t.start()
		t.awaitGate()
		s := t.host.(*server)
		restore := s.store.backUp()
		t.openGate()
		first := t.requireCompletion()

		// The application is installed again, with the same names and labels.
		for _, x := range slices.Clone(t.objects) {
			if first.live[x.UID] == nil {
				t.put(manifestOf(x.Kind, x.Name, "labels: {selected: 'true'}"), object{})
			}
		}
		restored := time.Now()
		t.restart(restore)
		t.report = report{}
		t.start()

		e := t.end()
		// The backup may be older than a hook that the first run made and deleted.
		e.audit = slices.DeleteFunc(e.audit, func(a testcluster.AuditEntry) bool { return a.Time.Before(restored) })
		t.requireNone(e, violationsOf("after the restore", e.checkNothingElseDeleted))
		require.Equal(t, v1.Job_FAILED, e.job.GetState())
		require.Positive(t, e.job.GetCounts().GetRecreated())
	})
}

func TestOneAuditLineForAJobAndEachForcedFinalizer(test *testing.T) {
	t := singleScenario(test, forced)
	t.start()
	t.requireCompletion()
	var lines []string
	t.await("the job's audit line", func() bool {
		lines = slices.DeleteFunc(strings.Split(t.allProcesses()[0].stderr.String(), "\n"), func(line string) bool {
			return !strings.Contains(line, `"audit":true`)
		})
		return strings.Contains(strings.Join(lines, ""), "SUCCEEDED")
	})
	require.Len(t, lines, 2)
	require.Contains(t, lines[0], holdFinalizer)
	for _, line := range lines {
		require.Contains(t, line, `"user":"`+t.user+`"`)
	}
}
