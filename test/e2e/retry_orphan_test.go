package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// An owner that has a kept dependent is deleted with the Orphan policy, which strips the owner
// references of all its dependents. These tests retry a job that stopped at that point.

// ownerOfKept returns a ConfigMap that a job must delete with the Orphan policy.
func (w *world) ownerOfKept(metadata ...string) testcluster.Ref {
	owner := w.apply(configMap("owner", metadata...))[0]
	w.apply(configMap("kept", marked, ownedBy(owner)))
	return owner
}

// runUntilOrphaned runs a job that fails on an owner's finalizer, and waits until its dependents are orphans.
func (w *world) runUntilOrphaned(owner testcluster.Ref, manifests ...string) outcome {
	w.Helper()
	job := w.run(w.spec("resourceTimeout: 2s", append(manifests, configMap(owner.Name))...), v1.Job_FAILED)
	w.await("the orphaning", func() bool { return len(must(w.cluster.Get(w.ctx, owner))(w).GetFinalizers()) == 1 })
	return job
}

func keeping(ref testcluster.Ref) []*v1.Rule {
	return []*v1.Rule{{Match: &v1.Match{Name: ref.Name}, Keep: new(true)}}
}

func TestRetryFindsTheDependentsOfAnOwnerThatWentSince(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept(held)
	child := w.apply(configMap("child", ownedBy(owner)))[0]
	job := w.runUntilOrphaned(owner)
	w.release(owner)

	w.finish(w.retryJob(job.GetId(), nil), v1.Job_SUCCEEDED)

	w.requireGone(owner, child)
	w.requireAlive(w.configMapNamed("kept"))
}

func TestRetriesHoldAnOrphanedDependentUntilItsOwnerIsGone(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept(held)
	children := w.apply(configMap("child", ownedBy(owner)) + configMap("adopted", ownedBy(owner)))
	job := w.runUntilOrphaned(owner)
	other := w.apply(configMap("other"))[0]
	w.patch(children[1], "metadata: {"+ownedBy(other)+"}")

	for range 2 {
		job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
		w.requireAlive(children...)
	}
	w.finish(w.retryJob(job.GetId(), forcing(owner)), v1.Job_SUCCEEDED)

	w.requireGone(owner, children[0])
	w.requireAlive(w.configMapNamed("kept"), children[1])
}

func TestARetryDeletesTheOrphansOfADELETEThatGotNoAnswer(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept(held)
	child := w.apply(configMap("child", ownedBy(owner)))[0]
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete", Name: owner.Name}, testcluster.HangAfterForwarding()))
	id := w.submit(w.specFor(owner, ""))
	w.await("the orphaning", func() bool { return len(must(w.cluster.Get(w.ctx, child))(t).GetOwnerReferences()) == 0 })
	w.cancelled(id)
	w.release(owner)

	w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_SUCCEEDED)

	w.requireGone(owner, child)
}

func TestARetryKeepsWhatIsDetachedAfterADELETEThatNeverArrived(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept()
	child := w.apply(configMap("child", ownedBy(owner)))[0]
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete", Name: owner.Name}, gate.Hold))
	id := w.submit(w.specFor(owner, ""))
	<-gate.Reached()
	w.cancelled(id)
	w.proxy.Use()
	w.patch(child, detach)

	job := w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_SUCCEEDED)

	job.expect("ConfigMap", child.Name, v1.Resource_KEPT)
	w.requireGone(owner)
	w.requireAlive(child)
}

func TestASecondRetryKeepsAnOrphanThatWasAdopted(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept(held)
	child := w.apply(configMap("child", ownedBy(owner)))[0]
	job := w.runUntilOrphaned(owner)
	w.release(owner)
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete", Name: child.Name}, testcluster.Status(403, 0)))
	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
	w.proxy.Use()
	w.patch(child, "metadata: {"+ownedBy(w.apply(configMap("other"))[0])+"}")

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)

	job.expect("ConfigMap", child.Name, v1.Resource_KEPT)
	w.requireAlive(child)
}

func TestARetryKeepsAnOrphanThatIsAdoptedWhileItRuns(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept(held)
	refs := w.apply(configMap("child", ownedBy(owner)) + configMap("other"))
	job := w.runUntilOrphaned(owner)
	w.release(owner)
	gate := testcluster.NewGate()
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "delete", Name: "child"}, gate.Hold))

	id := w.retryJob(job.GetId(), func(r *v1.RetryJobRequest) { r.ResourceTimeout = "1m" })
	<-gate.Reached()
	w.patch(refs[0], "metadata: {"+ownedBy(refs[1])+"}")
	gate.Release()

	w.finish(id, v1.Job_SUCCEEDED).expect("ConfigMap", "child", v1.Resource_KEPT)
	w.requireAlive(refs...)
}

func TestARetryHoldsAnOrphanUntilItsOtherOwnerCanBeRead(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept(held)
	widget := bare(w.group+"/v1", "Widget", "db", held)
	other := w.apply(testcluster.WidgetCRD(w.group) + widget)[1]
	child := w.apply(configMap("child", ownedBy(owner, other)))[0]
	job := w.runUntilOrphaned(owner, widget)
	w.release(owner)

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
	w.requireAlive(child)
	w.serveWidgets(false)
	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)

	job.expect("ConfigMap", child.Name, v1.Resource_UNVERIFIED)
	w.requireAlive(child)
}

func TestARetryKeepsAnOrphanThatIsDetachedFromItsOtherOwner(t *testing.T) {
	w := newWorld(t)
	owner := w.ownerOfKept(held)
	other := w.apply(configMap("other", held))[0]
	child := w.apply(configMap("child", ownedBy(owner, other)))[0]
	job := w.runUntilOrphaned(owner, configMap(other.Name))
	w.patch(child, detach)
	w.release(owner)

	job = w.finish(w.retryJob(job.GetId(), forcing(other)), v1.Job_SUCCEEDED)

	job.expect("ConfigMap", child.Name, v1.Resource_KEPT)
	w.requireAlive(child)
}

func TestKeepingAnOwnerInARetryKeepsItsOrphans(t *testing.T) {
	t.Parallel()
	for name, gone := range map[string]bool{"terminating": false, "gone since": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := w.ownerOfKept(held)
			child := w.apply(configMap("child", ownedBy(owner)))[0]
			grandchild := w.apply(configMap("grandchild", ownedBy(child)))[0]
			job := w.runUntilOrphaned(owner)
			if gone {
				w.release(owner)
			}

			job = w.retried(&v1.RetryJobRequest{Id: job.GetId(), Rules: keeping(owner)}, v1.Job_SUCCEEDED)

			job.expect("ConfigMap", grandchild.Name, v1.Resource_KEPT)
			w.requireAlive(child, grandchild)
		})
	}
}

func TestDetachingIsNotTakenForAnOrphaningThatNeverHappened(t *testing.T) {
	t.Parallel()
	for name, during := range map[string]bool{"before the retry": false, "during the job": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := w.ownerOfKept(held)
			child := w.apply(configMap("child", ownedBy(owner)))[0]
			// Since somebody else has asked first, the job sends no DELETE, and nothing is orphaned.
			w.beginDeleting(owner)
			id := w.submit(w.specFor(owner, "resourceTimeout: 2m"))
			w.awaitBlocker(id, v1.Blocker_FINALIZER)
			if !during {
				w.cancelled(id)
			}

			w.patch(child, detach)
			w.patch(w.configMapNamed("kept"), detach)
			w.release(owner)
			if !during {
				id = w.retryJob(id, nil)
			}

			w.finish(id, v1.Job_SUCCEEDED).expect("ConfigMap", child.Name, v1.Resource_KEPT)
			w.requireAlive(child)
		})
	}
}

// orphanedClaim runs a job for the Namespace, and for a claim's owner outside it, until that has orphaned the claim.
func (w *world) orphanedClaim() (owner, claim testcluster.Ref, job outcome) {
	owner = w.clusterOwner(held)
	claim = w.apply(claimNamed("data", ownedBy(owner)))[0]
	w.apply(bare(owner.APIVersion, owner.Kind, w.namespace+"-kept", marked, ownedBy(owner)))
	manifest := w.namespaceManifest() + bare(owner.APIVersion, owner.Kind, owner.Name)
	job = w.run(w.spec("resourceTimeout: 2s", manifest), v1.Job_FAILED)
	w.await("the orphaning", func() bool { return len(must(w.cluster.Get(w.ctx, claim))(w).GetOwnerReferences()) == 0 })
	return owner, claim, job
}

func TestARetryDoesNotTakeAnAdoptedOrphanWithItsNamespace(t *testing.T) {
	w := newWorld(t)
	owner, claim, job := w.orphanedClaim()
	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
	other := w.apply(bare(owner.APIVersion, owner.Kind, w.namespace+"-other"))[0]
	w.patch(claim, "metadata: {"+ownedBy(other)+"}")

	retry := w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_REFUSED)

	require.Equal(t, v1.Refusal_SHARED_NAMESPACE, retry.GetRefusals()[0].GetReason())
	w.requireAlive(claim)
}

func TestARetryDoesNotTakeTheOrphanOfAKeptOwnerWithItsNamespace(t *testing.T) {
	w := newWorld(t)
	owner, claim, job := w.orphanedClaim()
	rules := []*v1.Rule{{Match: &v1.Match{Kind: owner.Kind, Name: owner.Name}, Keep: new(true)}}

	retry := w.retried(&v1.RetryJobRequest{Id: job.GetId(), Rules: rules}, v1.Job_REFUSED)

	require.Equal(t, v1.Refusal_KEPT_INSIDE, retry.GetRefusals()[0].GetReason())
	w.requireAlive(claim)
}
