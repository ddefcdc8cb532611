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

// storeTrouble matches what either host says when it cannot write.
var storeTrouble = regexp.MustCompile(`cannot be stored|disk is full|store is unavailable|read-only`)

func TestNothingIsDeletedWhileTheStoreCannotBeWritten(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, gated)
		t.begin()
		t.awaitGate()
		p := t.lives()[0]
		mend := t.host.jam(p)
		t.openGate()
		// By the third complaint the job has had a whole round to do harm in.
		t.await("word of the store's trouble", func() bool { return len(storeTrouble.FindAllString(p.stderr.String(), -1)) > 2 })
		for _, x := range t.tree {
			require.Nil(t, must(t.cluster.Get(t.ctx, x.Ref))(t).GetDeletionTimestamp(), x.String())
		}
		mend()
		t.completes()
	})
}

func TestARestoredBackupDeletesNothingNew(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		if h.name == inCommand.name {
			test.Skip("the command has no backups")
		}
		t := newTrial(test, shared, h, seed, trees, helmRelease, gated)
		t.begin()
		t.awaitGate()
		s := t.host.(*server)
		restore := s.store.backUp()
		t.openGate()
		first := t.completes()

		// The application is installed again, with the same names and labels.
		for _, x := range slices.Clone(t.things) {
			if first.live[x.UID] == nil {
				t.put(manifestOf(x.Kind, x.Name, "labels: {selected: 'true'}"), thing{})
			}
		}
		restored := time.Now()
		t.restart(restore)
		t.report = report{}
		t.begin()

		e := t.end()
		// The backup may be older than a hook that the first run made and deleted.
		e.audit = slices.DeleteFunc(e.audit, func(a testcluster.AuditEntry) bool { return a.Time.Before(restored) })
		t.requireNone(e, breachesOf("after the restore", e.nothingElseDies))
		require.Equal(t, v1.Job_FAILED, e.job.GetState())
		require.Positive(t, e.job.GetCounts().GetRecreated())
	})
}

func TestOneAuditLineForAJobAndEachForcedFinalizer(test *testing.T) {
	t := soleTrial(test, forced)
	t.begin()
	t.completes()
	var lines []string
	t.await("the job's audit line", func() bool {
		lines = slices.DeleteFunc(strings.Split(t.lives()[0].stderr.String(), "\n"), func(line string) bool { return !strings.Contains(line, `"audit":true`) })
		return strings.Contains(strings.Join(lines, ""), "SUCCEEDED")
	})
	require.Len(t, lines, 2)
	require.Contains(t, lines[0], hold)
	for _, line := range lines {
		require.Contains(t, line, `"user":"`+t.user+`"`)
	}
}
