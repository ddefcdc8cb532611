//go:build linux

package faults

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// noticeTime is how long before its owner's turn a dependent must change for the job to be sure
// to see the change, plus a margin. docs/guarantees.md states that limit.
const noticeTime = 2 * time.Second

// toDelete picks a random object of the trees that the job is to delete, or nil.
func (t *scenario) toDelete(matches func(*object) bool) *object {
	for _, i := range t.random.Perm(len(t.tree)) {
		if x := t.tree[i]; !x.mustStay() && matches(x) {
			return x
		}
	}
	return nil
}

func (t *scenario) isLeaf(x *object) bool {
	return !slices.ContainsFunc(t.tree, func(other *object) bool { return slices.Contains(other.owners, x) })
}

func TestObjectsMarkedOrReownedMidJob(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed, trees, gated)
		t.start()
		t.awaitGate()
		changeObjects := func() {
			if x := t.toDelete(func(x *object) bool { return !x.named }); x != nil {
				x.owners = []*object{t.bystander}
				require.NoError(t, t.cluster.Patch(t.ctx, x.Ref, "metadata: {"+ownerReferences(t.bystander)+"}"))
			}
			for _, named := range []bool{false, true} {
				if x := t.toDelete(func(x *object) bool { return x.named == named }); x != nil {
					x.kept = true
					require.NoError(t, t.cluster.Patch(t.ctx, x.Ref, keepPatch))
				}
			}
		}
		t.restart(func() {
			changeObjects()
			t.kills = 2
		})
		changeObjects()
		time.Sleep(noticeTime)
		t.restart(func() { t.kills = 10 })
		t.openGate()
		t.requireCompletion()
	})
}

func TestObjectsChangeAsTheirDELETEsAreSent(test *testing.T) {
	t := singleScenario(test, trees)
	marked := t.put(manifestOf("ConfigMap", "marked"), object{named: true})
	t.put(manifestOf("ConfigMap", "below-marked", ownerReferences(marked)), object{owners: []*object{marked}})
	replaced := t.put(manifestOf("ConfigMap", "replaced"), object{named: true})
	marked.kept = true
	markGate, replaceGate := testcluster.NewGate(), testcluster.NewGate()
	t.setFaults(
		testcluster.When(testcluster.Request{Verb: "delete", Name: marked.Name}, markGate.Hold),
		testcluster.When(testcluster.Request{Verb: "delete", Name: replaced.Name}, replaceGate.Hold),
	)
	t.start()
	t.await("both DELETEs", func() bool { return isClosed(markGate.Reached()) && isClosed(replaceGate.Reached()) })
	require.NoError(t, t.cluster.Patch(t.ctx, marked.Ref, keepPatch))
	require.NoError(t, t.cluster.Delete(t.ctx, replaced.Ref))
	t.put(manifestOf("ConfigMap", replaced.Name), object{})
	markGate.Release()
	replaceGate.Release()

	e := t.requirePromises()
	require.Equal(t, v1.Resource_KEPT, e.resource(marked.Ref).GetState())
	require.Equal(t, v1.Resource_RECREATED, e.resource(replaced.Ref).GetState())
}

func TestObjectsReplacedWhileTheJobIsDown(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed, trees, gated)
		t.start()
		t.awaitGate()
		t.restart(func() {
			for range 4 {
				if x := t.toDelete(func(x *object) bool { return t.isLeaf(x) && x.obstacle == "" }); x != nil {
					require.NoError(t, t.cluster.Patch(t.ctx, x.Ref, clearFinalizersPatch))
					require.NoError(t, t.cluster.Delete(t.ctx, x.Ref))
					t.put(manifestOf(x.Kind, x.Name, "labels: {selected: 'true'}"), object{})
					t.tree = slices.DeleteFunc(t.tree, func(other *object) bool { return other == x })
				}
			}
		})
		t.openGate()
		t.requirePromises()
	})
}

func TestTwoJobsOverTheSameObjects(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed, trees, ordered, workload, gated)
		t.hasOtherJob = true
		t.start()
		t.awaitGate()
		spec := t.write("rival.json", must(protojson.Marshal(t.spec))(t))
		otherJob := make(chan *process, 1)
		go func() {
			p, _ := t.host.command("run", "--yes", "--spec", spec, "--job-id", "rival", "-o", "json") // Nil tells of the error.
			otherJob <- p
		}()
		t.await("the rival's plan", func() bool {
			return strings.Contains(must(t.host.command("status", "rival", "-o", "json"))(t).stdout.String(), `"RUNNING"`)
		})
		t.openGate()

		p := <-otherJob
		require.NotNil(t, p)
		require.Zero(t, p.status(), p.stderr.String())
		e := t.requireCompletion()
		e.report = must(parseReport(p.stdout.String()))(t)
		e.checkSuccessMeansGone(t.Errorf)
	})
}

func TestACancelAtAnyMoment(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed, trees, ordered, workload)
		// The job cannot end before the cancel arrives, and goes on while it is on its way.
		last := t.put(manifestOf("ConfigMap", "last", "finalizers: ["+holdFinalizer+"]"), object{named: true})
		reached := make(chan struct{})
		signal := once(func() { close(reached) })
		if t.random.IntN(3) == 0 {
			t.setFaults(testcluster.When(lists, after(t.random.IntN(20), signal)))
		} else {
			t.setFaults(onChanges(after(t.random.IntN(6), signal)), onChanges(delayBy(300*time.Millisecond)))
		}
		t.start()
		t.await("the moment", func() bool { return isClosed(reached) })
		t.await("the cancel to be taken", func() bool { return must(t.host.command("cancel", jobID))(t).status() == 0 })
		require.Equal(t, v1.Job_CANCELLED, t.requirePromises().job.GetState())

		t.setFaults()
		require.NoError(t, t.cluster.Patch(t.ctx, last.Ref, clearFinalizersPatch))
		retry := must(t.host.command("retry", jobID, "-o", "json"))(t)
		require.Zero(t, retry.status(), retry.stderr.String())
		t.hasOtherJob = true
		e := t.end()
		e.report = must(parseReport(retry.stdout.String()))(t)
		var violations []string
		for _, check := range []func(violationFunc){e.checkNothingElseDeleted, e.checkSuccessMeansGone, e.checkOrder} {
			violations = append(violations, violationsOf("after a retry", check)...)
		}
		t.requireNone(e, violations)
	})
}
