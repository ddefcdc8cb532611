package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func TestANamespaceIsNotEmptiedForAnOwnerThatDoesNotGo(t *testing.T) {
	t.Parallel()
	scene := func(t *testing.T, metadata ...string) (w *world, owner, data testcluster.Ref) {
		w = newWorld(t)
		owner = w.clusterOwner(metadata...)
		w.patch(w.namespaceRef(), "metadata: {"+ownedBy(owner)+"}")
		return w, owner, w.apply(configMap("data"))[0]
	}
	t.Run("admission protects it", func(t *testing.T) {
		w, owner, data := scene(t)
		w.guard(owner, "DELETE", nobody)

		w.run(w.specFor(owner, ""), v1.Job_FAILED).expect(owner.Kind, owner.Name, v1.Resource_FAILED)

		w.requireAlive(owner, data, w.namespaceRef())
	})
	t.Run("a finalizer holds it", func(t *testing.T) {
		w, owner, data := scene(t, held)

		job := w.run(w.specFor(owner, "resourceTimeout: 2s"), v1.Job_FAILED)
		w.requireAlive(data, w.namespaceRef())
		again := w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
		w.requireAlive(data, w.namespaceRef())

		id := w.retryJob(again.GetId(), func(r *v1.RetryJobRequest) { r.ResourceTimeout = "2m" })
		w.release(owner)
		w.finish(id, v1.Job_SUCCEEDED)
		w.requireGone(owner, data, w.namespaceRef())
	})
}

func TestADependentDoesNotGoAheadOfAnOwnerThatIsProtected(t *testing.T) {
	w := newWorld(t)
	// A Pod goes before the Secret that it mounts, which would put it ahead of its owner.
	owner := w.apply(bare("v1", "Secret", "owner"))[0]
	pod := w.apply(podUsing("web", "secret: {secretName: owner}"))[0]
	w.patch(pod, "metadata: {"+ownedBy(owner)+"}")
	w.guard(owner, "DELETE", nobody)

	w.run(w.specFor(owner, ""), v1.Job_FAILED).expect("Pod", "web", v1.Resource_SKIPPED)

	w.requireAlive(owner, pod)
}

// ownedScenes each give an owner a dependent that the job must empty itself.
// They return the objects that would be deleted with the owner.
var ownedScenes = map[string]func(w *world, owner testcluster.Ref) testcluster.Refs{
	"a Namespace with a manager of its own objects": func(w *world, owner testcluster.Ref) testcluster.Refs {
		w.patch(w.namespaceRef(), "metadata: {"+ownedBy(owner)+"}")
		return append(w.kustomizationOf(configMap("member")), w.namespaceRef())
	},
	"a Namespace with a manager of other objects": func(w *world, owner testcluster.Ref) testcluster.Refs {
		w.patch(w.namespaceRef(), "metadata: {"+ownedBy(owner)+"}")
		refs := w.kustomizationOf(configMap("member") + bare(owner.APIVersion, owner.Kind, owner.Name+"-member"))
		outside := testcluster.Ref{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name + "-member"}
		return append(refs, outside, w.apply(configMap("data"))[0], w.namespaceRef())
	},
	"a manager with a dependent": func(w *world, owner testcluster.Ref) testcluster.Refs {
		refs := w.kustomizationOf(configMap("member"))
		w.patch(refs[0], "metadata: {"+ownedBy(owner)+"}")
		return append(refs, w.apply(configMap("data", ownedBy(refs[0])))...)
	},
}

// kustomizationOf returns a running Kustomization, and its member named "member".
func (w *world) kustomizationOf(members string) testcluster.Refs {
	manager := w.apply(testcluster.ManagerCRDs()+testcluster.Kustomization("apps")).Find("Kustomization", "apps")
	flux := must(w.cluster.StartFlux(w.ctx, manager, members))(w)
	w.Cleanup(flux.Stop)
	return testcluster.Refs{manager, w.live(w.configMapNamed("member"))}
}

func TestNothingIsDeletedForAnOwnerThatAdmissionProtects(t *testing.T) {
	t.Parallel()
	for name, build := range ownedScenes {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := w.clusterOwner()
			brought := build(w, owner)
			w.guard(owner, "DELETE", nobody)

			id := w.submit(w.specFor(owner, "includeInstances: true\nallow: [SHARED_NAMESPACE]"))

			job := must(w.client.WaitJob(w.ctx, &v1.WaitJobRequest{Id: id, Timeout: "3m"}))(t)
			require.Contains(t, job.GetMessage(), guardMessage)
			w.requireAlive(brought...)
			require.NotContains(t, job.String(), "stays stopped")
		})
	}
}

func TestNothingIsDeletedForAnOwnerThatAFinalizerHolds(t *testing.T) {
	t.Parallel()
	for name, build := range ownedScenes {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := w.clusterOwner(held)
			brought := build(w, owner)

			w.run(w.specFor(owner, "includeInstances: true\nallow: [SHARED_NAMESPACE]\nresourceTimeout: 3s"), v1.Job_FAILED)

			w.requireAlive(brought...)
		})
	}
}

func TestACRDWhoseInstanceHasAKeptDependentIsRefusedIfItsOwnerIsProtected(t *testing.T) {
	w := newWorld(t)
	owner := w.clusterOwner()
	refs := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db"))
	w.patch(refs[0], "metadata: {"+ownedBy(owner)+"}")
	w.apply(configMap("data", ownedBy(refs[1]), keptByMarker))
	w.guard(owner, "DELETE", nobody)

	w.refusedFor(w.specFor(owner, "includeInstances: true"), v1.Refusal_KEPT_INSIDE)

	w.requireAlive(refs...)
}
