package e2e

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// The tests named TestReal run against the real Flux, Argo CD and Helm operator, in `make test-managers`.

// managed is the cluster that the real controllers run on.
var managed *testcluster.Cluster

var startControllers = sync.OnceValues(func() (_ *testcluster.Controllers, err error) {
	managed, err = testcluster.Start(context.Background(), testcluster.Options{Fast: true, Audit: true})
	if err != nil {
		return nil, err
	}
	return managed.StartControllers(context.Background())
})

func stopControllers() error {
	if managed == nil {
		return nil
	}
	return managed.Stop()
}

// realWorld is a world on the cluster of the real controllers.
type realWorld struct {
	*world
	controllers *testcluster.Controllers
}

func needControllers(t *testing.T) *testcluster.Controllers {
	if os.Getenv(testcluster.ControllersVariable) == "" {
		t.Skip("it needs the real controllers: run make test-managers")
	}
	return must(startControllers())(t)
}

func newRealWorld(t *testing.T) realWorld {
	needControllers(t)
	t.Parallel()
	return realWorldOf(t)
}

func realWorldOf(t *testing.T) realWorld {
	controllers := needControllers(t)
	return realWorld{worldOn(t, managed), controllers}
}

// startOwn gives a test a cluster and controllers of its own, and returns what makes a world there.
func startOwn(t *testing.T, start func(*testcluster.Controllers) error) func(*testing.T) realWorld {
	needControllers(t)
	t.Parallel()
	cluster := suite.OwnCluster(t, testcluster.Options{})
	controllers := must(cluster.NewControllers())(t)
	require.NoError(t, start(controllers))
	return func(t *testing.T) realWorld { return realWorld{worldOn(t, cluster), controllers} }
}

// installation is a manager that a real controller looks after.
type installation struct {
	realWorld
	manager testcluster.Ref
	// update has the controller begin to apply another manifest.
	update func(manifest string)
	// awaitIdle waits until the controller has applied all, and has nothing under way.
	awaitIdle func()
}

// installer makes a manager for a manifest, with more fields in its spec. It does not wait for the controller.
type installer func(w realWorld, manifest, spec string) installation

func (install installer) idle(w realWorld, manifest, spec string) installation {
	in := install(w, manifest, spec)
	in.awaitIdle()
	return in
}

// lateMember is of a kind that nothing else uses, so that an apply can be held at it.
const lateMember = "\n---\n{apiVersion: v1, kind: LimitRange, metadata: {name: late}}\n"

// holdAtLate returns the gate at which the controllers wait before they create lateMember.
func (w realWorld) holdAtLate() *testcluster.Gate {
	gate := w.controllers.Hold(w.namespace, "limitranges")
	w.Cleanup(gate.Release)
	return gate
}

func (w *world) awaitGate(gate *testcluster.Gate) {
	w.Helper()
	select {
	case <-gate.Reached():
	case <-w.ctx.Done():
		require.FailNow(w, "no request reached the gate")
	}
}

// awaitApply waits until an update has reached a gate. Argo CD now and then misses a request to refresh.
func (in installation) awaitApply(gate *testcluster.Gate) {
	in.Helper()
	for in.manager.APIVersion == argoVersion && in.ctx.Err() == nil {
		select {
		case <-gate.Reached():
			return
		case <-time.After(5 * time.Second):
			in.refresh(in.applicationRef("shop"))
		}
	}
	in.awaitGate(gate)
}

func (w *world) awaitExists(ref testcluster.Ref) {
	w.Helper()
	w.await(ref.String(), func() bool { return must(w.cluster.Exists(w.ctx, ref))(w) })
}

// condition returns a field of one of an object's conditions, or "".
func (w *world) condition(ref testcluster.Ref, kind, field string) string {
	conditions, _ := w.liveField(ref, "status", "conditions").([]any)
	for _, item := range conditions {
		condition, _ := item.(map[string]any)
		if condition["type"] == kind {
			value, _ := condition[field].(string)
			return value
		}
	}
	return ""
}

// remains names what is in the world's namespace, and the world's CRD if that exists.
func (w *world) remains() []string {
	var names []string
	for _, ref := range w.inventory(0) {
		names = append(names, ref.Kind+" "+strings.ReplaceAll(ref.Name, w.namespace, "NAMESPACE"))
	}
	if must(w.cluster.Exists(w.ctx, w.widgetCRDRef()))(w) {
		names = append(names, "CRD")
	}
	return names
}

// remains also names the Application that a set has made, since that lies in Argo CD's namespace.
func (in installation) remains() []string {
	names := in.world.remains()
	if in.manager.Kind == "ApplicationSet" && must(in.cluster.Exists(in.ctx, in.applicationRef("shop")))(in) {
		names = append(names, "Application")
	}
	return names
}

// wasCreated reports whether anybody has made an object, given as "jobs/drain", in the world's namespace.
func (w *world) wasCreated(name string) bool {
	return slices.ContainsFunc(must(w.cluster.Audit())(w), func(e testcluster.AuditEntry) bool {
		written := (e.Verb == "create" || e.Verb == "patch") && e.Code == 201 && !e.DryRun
		return written && e.Object.Namespace == w.namespace && e.Object.Resource+"/"+e.Object.Name == name
	})
}

// row is a row of a page under docs/tools: one scene, deleted once through its own tool and once by teardown.
type row struct {
	// members and spec make the scene. NAMESPACE stands for its namespace.
	members, spec string
	// prepare changes it before the deletion.
	prepare func(in installation)
	// native is what a user of the tool does before the DELETE, and options are the same for teardown.
	native  func(in installation)
	options string
	// meanwhile runs once the manager's DELETE has been sent.
	meanwhile func(in installation)
	// left is what the tool leaves, and runs are the hooks that both must run.
	left, runs []string
	// leftToTool says that teardown must create none of those hooks itself.
	leftToTool bool
	// These are the differences that the page lists.
	onlyTheToolLeaves, onlyTeardownLeaves []string
}

func (r row) leavesMembers() bool { return slices.Contains(r.left, "ConfigMap settings") }

func patching(patch string) func(installation) {
	return func(in installation) { in.patch(in.manager, patch) }
}

// testRows is runRows on the controllers that most tests share.
func testRows(t *testing.T, install installer, rows map[string]row) {
	needControllers(t)
	t.Parallel()
	runRows(t, realWorldOf, install, rows)
}

// runRows runs each row with the controller idle, and in the middle of an apply.
func runRows(t *testing.T, newWorld func(*testing.T) realWorld, install installer, rows map[string]row) {
	for name, r := range rows {
		for when, applying := range map[string]bool{"idle": false, "applying": true} {
			t.Run(name+"/"+when, func(t *testing.T) {
				t.Parallel()
				ours := r.byTeardown(r.build(newWorld(t), install, applying))
				atOnce := ours.remains()
				theirs := r.byTool(r.build(newWorld(t), install, applying))

				want := slices.DeleteFunc(theirs.remains(), func(name string) bool {
					return slices.Contains(r.onlyTheToolLeaves, name)
				})
				want = append(want, r.onlyTeardownLeaves...)
				atLast := ours.remains()
				// Now and then Flux prunes by an inventory that is one apply old.
				if !r.leavesMembers() {
					want = withoutLate(want)
				}
				if r.spec == fluxRemote {
					atOnce, atLast = withoutLate(atOnce), withoutLate(atLast)
				}
				require.ElementsMatch(t, want, atOnce)
				require.ElementsMatch(t, want, atLast, "something has come back")
				for _, hook := range r.runs {
					theirs.await("the tool to have run "+hook, func() bool { return theirs.wasCreated(hook) })
					require.True(t, ours.wasCreated(hook), hook)
				}
				if r.leftToTool {
					require.Zero(t, ours.proxy.Count(testcluster.Request{Verb: "create", Resource: "jobs"}))
				}
			})
		}
	}
}

func withoutSource(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return name == "GitRepository shop" })
}

func withoutLate(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return name == "LimitRange late" })
}

// build makes a row's scene. The gate, if there is one, holds the controller in the middle of an apply.
func (r row) build(w realWorld, install installer, applying bool) (installation, *testcluster.Gate) {
	w.runHooks()
	members := strings.ReplaceAll(r.members, "NAMESPACE", w.namespace)
	in := install.idle(w, members, r.spec)
	var gate *testcluster.Gate
	if applying {
		gate = w.holdAtLate()
		in.update(members + lateMember)
		in.awaitApply(gate)
	}
	if r.prepare != nil {
		r.prepare(in)
	}
	return in, gate
}

func (r row) byTeardown(in installation, gate *testcluster.Gate) installation {
	id := in.submit(in.managerSpec(in.manager, r.options))
	if gate != nil {
		group, _, _ := strings.Cut(in.manager.APIVersion, "/")
		in.await("the job to wait for the apply, or to ask the manager to go", func() bool {
			// Planning reads a manager a few times at most, unless it waits.
			reads := in.proxy.Count(testcluster.Request{Verb: "get", Group: group})
			return reads > 4 || in.proxy.Count(testcluster.Request{Verb: "delete", Group: group}) > 0
		})
		gate.Release()
	}
	if r.meanwhile != nil {
		in.awaitTerminating(in.manager)
		r.meanwhile(in)
	}
	in.finish(id, v1.Job_SUCCEEDED)
	in.requireGone(in.manager)
	return in
}

func (r row) byTool(in installation, gate *testcluster.Gate) installation {
	if r.native != nil {
		r.native(in)
	}
	in.beginDeleting(in.manager)
	if gate != nil {
		gate.Release()
	}
	if r.meanwhile != nil {
		r.meanwhile(in)
	}
	require.NoError(in, in.cluster.AwaitGone(in.ctx, in.manager))
	if gate != nil && r.leavesMembers() {
		// A manager without a finalizer goes before its apply ends.
		in.awaitExists(in.inNamespace("v1", "LimitRange", "late"))
	}
	// Any scene of this tool may leave these, so the rows do not list them.
	incidental := []string{"GitRepository shop", "LimitRange late", "Secret sh.helm.release.v1.shop.v2"}
	var left []string
	err := testcluster.Await(in.ctx, "the garbage collector", func(context.Context) (bool, error) {
		left = slices.DeleteFunc(in.remains(), func(name string) bool { return slices.Contains(incidental, name) })
		return len(left) <= len(r.left), nil
	})
	require.ElementsMatch(in, r.left, left)
	require.NoError(in, err)
	return in
}
