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

// notice is how long before its owner's turn a change to a dependent is sure to
// count, with room to spare. docs/guarantees.md states that limit.
const notice = 2 * time.Second

// toDelete picks a thing of the trees that is still to go, or nil.
func (t *trial) toDelete(suits func(*thing) bool) *thing {
	for _, i := range t.random.Perm(len(t.tree)) {
		if x := t.tree[i]; !x.spared() && suits(x) {
			return x
		}
	}
	return nil
}

func (t *trial) isLeaf(x *thing) bool {
	return !slices.ContainsFunc(t.tree, func(other *thing) bool { return slices.Contains(other.owners, x) })
}

func TestObjectsMarkedOrReownedMidJob(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, gated)
		t.begin()
		t.awaitGate()
		meddle := func() {
			if x := t.toDelete(func(x *thing) bool { return !x.named }); x != nil {
				x.owners = []*thing{t.bystander}
				require.NoError(t, t.cluster.Patch(t.ctx, x.Ref, "metadata: {"+ownerReferences(t.bystander)+"}"))
			}
			for _, named := range []bool{false, true} {
				if x := t.toDelete(func(x *thing) bool { return x.named == named }); x != nil {
					x.kept = true
					require.NoError(t, t.cluster.Patch(t.ctx, x.Ref, mark))
				}
			}
		}
		t.restart(func() {
			meddle()
			t.kills = 2
		})
		meddle()
		time.Sleep(notice)
		t.restart(func() { t.kills = 10 })
		t.openGate()
		t.completes()
	})
}

func TestObjectsChangeAsTheirDELETEsAreSent(test *testing.T) {
	t := soleTrial(test, trees)
	marked := t.put(manifestOf("ConfigMap", "marked"), thing{named: true})
	t.put(manifestOf("ConfigMap", "below-marked", ownerReferences(marked)), thing{owners: []*thing{marked}})
	replaced := t.put(manifestOf("ConfigMap", "replaced"), thing{named: true})
	marked.kept = true
	markGate, replaceGate := testcluster.NewGate(), testcluster.NewGate()
	t.setWeather(
		testcluster.When(testcluster.Request{Verb: "delete", Name: marked.Name}, markGate.Hold),
		testcluster.When(testcluster.Request{Verb: "delete", Name: replaced.Name}, replaceGate.Hold),
	)
	t.begin()
	t.await("both DELETEs", func() bool { return closed(markGate.Reached()) && closed(replaceGate.Reached()) })
	require.NoError(t, t.cluster.Patch(t.ctx, marked.Ref, mark))
	require.NoError(t, t.cluster.Delete(t.ctx, replaced.Ref))
	t.put(manifestOf("ConfigMap", replaced.Name), thing{})
	markGate.Release()
	replaceGate.Release()

	e := t.keepsPromises()
	require.Equal(t, v1.Resource_KEPT, e.resource(marked.Ref).GetState())
	require.Equal(t, v1.Resource_RECREATED, e.resource(replaced.Ref).GetState())
}

func TestObjectsReplacedWhileTheJobIsDown(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, gated)
		t.begin()
		t.awaitGate()
		t.restart(func() {
			for range 4 {
				if x := t.toDelete(func(x *thing) bool { return t.isLeaf(x) && x.obstacle == "" }); x != nil {
					require.NoError(t, t.cluster.Patch(t.ctx, x.Ref, release))
					require.NoError(t, t.cluster.Delete(t.ctx, x.Ref))
					t.put(manifestOf(x.Kind, x.Name, "labels: {selected: 'true'}"), thing{})
					t.tree = slices.DeleteFunc(t.tree, func(other *thing) bool { return other == x })
				}
			}
		})
		t.openGate()
		t.keepsPromises()
	})
}

func TestTwoJobsOverTheSameObjects(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, ordered, workload, gated)
		t.rivals = true
		t.begin()
		t.awaitGate()
		spec := t.write("rival.json", must(protojson.Marshal(t.spec))(t))
		rival := make(chan *process, 1)
		go func() {
			p, _ := t.host.command("run", "--yes", "--spec", spec, "--job-id", "rival", "-o", "json") // Nil tells of the error.
			rival <- p
		}()
		t.await("the rival's plan", func() bool {
			return strings.Contains(must(t.host.command("status", "rival", "-o", "json"))(t).stdout.String(), `"RUNNING"`)
		})
		t.openGate()

		p := <-rival
		require.NotNil(t, p)
		require.Zero(t, p.status(), p.stderr.String())
		e := t.completes()
		e.report = must(parseReport(p.stdout.String()))(t)
		e.successMeansGone(t.Errorf)
	})
}

func TestACancelAtAnyMoment(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, ordered, workload)
		// The job cannot end before the cancel arrives, and goes on while it is on its way.
		last := t.put(manifestOf("ConfigMap", "last", "finalizers: ["+hold+"]"), thing{named: true})
		reached := make(chan struct{})
		signal := once(func() { close(reached) })
		if t.random.IntN(3) == 0 {
			t.setWeather(testcluster.When(lists, after(t.random.IntN(20), signal)))
		} else {
			t.setWeather(onChanges(after(t.random.IntN(6), signal)), onChanges(dawdle(300*time.Millisecond)))
		}
		t.begin()
		t.await("the moment", func() bool { return closed(reached) })
		t.await("the cancel to be taken", func() bool { return must(t.host.command("cancel", jobID))(t).status() == 0 })
		require.Equal(t, v1.Job_CANCELLED, t.keepsPromises().job.GetState())

		t.setWeather()
		require.NoError(t, t.cluster.Patch(t.ctx, last.Ref, release))
		retry := must(t.host.command("retry", jobID, "-o", "json"))(t)
		require.Zero(t, retry.status(), retry.stderr.String())
		t.rivals = true
		e := t.end()
		e.report = must(parseReport(retry.stdout.String()))(t)
		var breaches []string
		for _, check := range []func(breachf){e.nothingElseDies, e.successMeansGone, e.orderHolds} {
			breaches = append(breaches, breachesOf("after a retry", check)...)
		}
		t.requireNone(e, breaches)
	})
}
