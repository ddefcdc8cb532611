package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

const detach = "metadata: {ownerReferences: null}"

// forcing has a retry take the finalizer off one object, and gives all others time.
func forcing(ref testcluster.Ref) func(*v1.RetryJobRequest) {
	return func(r *v1.RetryJobRequest) {
		r.ResourceTimeout = "1m"
		r.Rules = []*v1.Rule{{Match: &v1.Match{Name: ref.Name}, Timeout: "1s", RemoveFinalizers: []string{hold}}}
	}
}

func claimNamed(name string, metadata ...string) string {
	return bare("v1", "PersistentVolumeClaim", name, metadata...) +
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}\n"
}

// asDeleterOf acts as an account that may read and delete some core resources. Calling it again replaces them.
func (w *world) asDeleterOf(resources string) *world {
	rule := testcluster.Rule("", resources, "get,list,watch,delete")
	return w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci", rule))(w).Token)
}

func TestARetryKeepsADependentThatIsDetached(t *testing.T) {
	t.Parallel()
	for name, during := range map[string]bool{"before the retry": false, "during the retry": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := w.apply(configMap("owner", held))[0]
			account := w.apply(bare("v1", "ServiceAccount", "app", ownedBy(owner)))[0]
			token := bare("v1", "Secret", "token", "annotations: {kubernetes.io/service-account.name: app}") +
				"type: kubernetes.io/service-account-token\n"
			below := w.apply(configMap("data", ownedBy(account)) + token)
			job := w.run(w.specFor(owner, "resourceTimeout: 1s"), v1.Job_FAILED)

			if !during {
				w.patch(account, detach)
			}
			id := w.retryJob(job.GetId(), func(r *v1.RetryJobRequest) { r.ResourceTimeout = "2m" })
			w.awaitBlocker(id, v1.Blocker_FINALIZER)
			w.patch(account, detach)
			w.release(owner)

			w.finish(id, v1.Job_SUCCEEDED)
			w.requireAlive(append(below, account)...)
		})
	}
}

func TestARetryDoesNotTakeADetachedClaimWithItsNamespace(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner", held))[0]
	claim := w.apply(claimNamed("data", ownedBy(owner)))[0]
	job := w.run(w.spec("resourceTimeout: 1s", w.namespaceManifest()+configMap("owner")), v1.Job_FAILED)
	w.patch(claim, detach)

	retry := w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_REFUSED)

	require.Equal(t, v1.Refusal_SHARED_NAMESPACE, retry.GetRefusals()[0].GetReason())
	w.requireAlive(claim)
}

func TestRetriesDeleteNothingOfAnOwnerThatCannotBeRead(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"administrator", "CRDs hidden", "sibling kept"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db", held))[1]
			data := w.apply(configMap("data", ownedBy(owner)))[0]
			caller := w
			switch name {
			case "CRDs hidden":
				rule := testcluster.Rule("*", "*", "get,list,watch,delete")
				caller = w.as(must(w.cluster.Account(w.ctx, w.namespace, "ci", rule))(t).Token)
			case "sibling kept":
				w.apply(configMap("kept", marked, ownedBy(owner)))
			}
			job := caller.run(w.specFor(owner, "resourceTimeout: 1s"), v1.Job_FAILED)
			w.serveWidgets(false)

			for range 2 {
				job = caller.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
				job.expect("ConfigMap", "data", v1.Resource_UNVERIFIED)
				w.requireAlive(data)
			}

			w.serveWidgets(true)
			w.release(owner)
			w.retried(&v1.RetryJobRequest{Id: job.GetId(), ResourceTimeout: "1m"}, v1.Job_SUCCEEDED)
			w.requireGone(owner, data)
		})
	}
}

func TestARetryDeletesNoTokenOfAnAccountThatCannotBeRead(t *testing.T) {
	w := newWorld(t)
	token := bare("v1", "Secret", "token", "annotations: {kubernetes.io/service-account.name: app}") +
		"type: kubernetes.io/service-account-token\n"
	refs := w.apply(bare("v1", "ServiceAccount", "app", held) + token)
	job := w.asDeleterOf("serviceaccounts,secrets").run(w.specFor(refs[0], "resourceTimeout: 1s"), v1.Job_FAILED)

	retry := w.asDeleterOf("pods,secrets").retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)

	retry.expect("Secret", "token", v1.Resource_UNVERIFIED)
	w.requireAlive(refs[1])
}

func TestASecondRetryKeepsTheNamesakeOfWhatTheFirstCouldNotRead(t *testing.T) {
	w := newWorld(t)
	settings := w.apply(configMap("settings", held))[0]
	job := w.asDeleterOf("configmaps").run(w.specFor(settings, "resourceTimeout: 1s"), v1.Job_FAILED)
	job = w.asDeleterOf("secrets").retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)
	job.expect("ConfigMap", "settings", v1.Resource_UNVERIFIED)
	w.release(settings)
	namesake := w.apply(configMap("settings"))

	id := w.retryJob(job.GetId(), nil)
	must(w.client.WaitJob(w.ctx, &v1.WaitJobRequest{Id: id, Timeout: "3m"}))(t)

	w.status(id).expect("ConfigMap", "settings", v1.Resource_RECREATED)
	w.requireAlive(namesake...)
}

func TestARetryDeletesADependentWhoseSecondOwnerWentWithItsCRD(t *testing.T) {
	w := newWorld(t)
	installed := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db", held) +
		configMap("owner", held))
	crd, widget, owner := installed[0], installed[1], installed[2]
	owners := ownedBy(owner, widget)
	child := w.apply(configMap("child", owners))[0]
	manifest := bare(w.group+"/v1", "Widget", "db") + configMap("owner")
	job := w.run(w.spec("resourceTimeout: 1s", manifest), v1.Job_FAILED)
	w.release(widget)
	w.beginDeleting(crd)
	w.await("the kind to go", func() bool {
		_, err := w.cluster.Typed.Discovery().ServerResourcesForGroupVersion(w.group + "/v1")
		return err != nil
	})
	// Put the reference back: it stays if the CRD goes before the garbage collector has removed it.
	w.patch(child, "metadata: {"+owners+"}")

	w.finish(w.retryJob(job.GetId(), forcing(owner)), v1.Job_SUCCEEDED)

	w.requireGone(owner, child)
}

func TestARetryReachesAnInstanceThatHoldsItsCRD(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(testcluster.WidgetCRD(w.group) + configMap("owner"))
	widget := w.apply(bare(w.group+"/v1", "Widget", "db", held, ownedBy(refs[1])))[0]
	job := w.run(w.spec("resourceTimeout: 2s", testcluster.WidgetCRD(w.group)+configMap("owner")), v1.Job_FAILED)

	retry := w.finish(w.retryJob(job.GetId(), forcing(widget)), v1.Job_SUCCEEDED)

	retry.expect("Widget", widget.Name, v1.Resource_DELETED)
	w.requireGone(refs...)
}

func TestARetryThatKeepsTheNamespaceKeepsWhatHasAnOwnerOutsideTheJob(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner", held))[0]
	// The garbage collector never takes the dependent of a kind that it does not know.
	outsider := testcluster.Ref{
		APIVersion: w.group + "/v1",
		Kind:       "Widget",
		Name:       "db",
		UID:        "0b0e1f0c-5f1d-4c65-9a57-3d1f6a0c2b11",
	}
	child := w.apply(configMap("child", ownedBy(owner, outsider)))[0]
	job := w.run(w.spec(w.namespaceTarget()+"resourceTimeout: 1s", configMap(owner.Name)), v1.Job_FAILED)

	id := w.retryJob(job.GetId(), func(r *v1.RetryJobRequest) {
		forcing(owner)(r)
		r.Rules = append(r.Rules, keeping(w.namespaceRef())...)
	})

	w.finish(id, v1.Job_SUCCEEDED).expect("ConfigMap", child.Name, v1.Resource_KEPT)
	w.requireAlive(child)
}

func TestKeepingAnUnreadableOwnerKeepsItsDependentsInLaterRetries(t *testing.T) {
	w := newWorld(t)
	widget := bare(w.group+"/v1", "Widget", "db", held)
	refs := w.apply(testcluster.WidgetCRD(w.group) + widget + configMap("stuck", held))
	owner, stuck := refs[1], refs[2]
	data := w.apply(configMap("data", ownedBy(owner)))[0]
	job := w.run(w.spec("resourceTimeout: 1s", widget+configMap(stuck.Name)), v1.Job_FAILED)
	w.serveWidgets(false)
	job = w.retried(&v1.RetryJobRequest{Id: job.GetId(), Rules: keeping(owner)}, v1.Job_FAILED)
	w.release(stuck)

	w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)

	w.requireAlive(data)
}

func TestARetryWaitsForTheDependentOfAnOwnerThatWasDeletedByHand(t *testing.T) {
	w := newWorld(t)
	refs := w.apply(configMap("first", held) + configMap("owner"))
	child := w.apply(configMap("child", held, ownedBy(refs[1])))[0]
	const rules = "{resourceTimeout: 1s, rules: [{match: {name: first}, before: [{name: owner}]}]}"
	job := w.run(w.spec(rules, configMap("first")+configMap("owner")), v1.Job_FAILED)
	job.expect("ConfigMap", "owner", v1.Resource_SKIPPED)
	w.release(refs[0])
	w.beginDeleting(refs[1])

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)

	job.expect("ConfigMap", child.Name, v1.Resource_TIMED_OUT)
	w.finish(w.retryJob(job.GetId(), forcing(child)), v1.Job_SUCCEEDED)
	w.requireGone(child)
}

// stuckKustomization runs a job that fails before it reaches any member but the one named "first".
func (w *world) stuckKustomization(members string, manifests ...string) (testcluster.Ref, testcluster.Refs, outcome) {
	w.Helper()
	kustomization, flux := w.kustomize("shop", configMap("first", held)+members)
	const rules = "{resourceTimeout: 1s, rules: [{match: {name: first}, before: [{name: later}]}]}"
	job := w.run(w.spec(rules, append(manifests, testcluster.Kustomization("shop"))...), v1.Job_FAILED)
	flux.Stop()
	return kustomization, flux.Members, job
}

func TestARetryAccountsForTheMembersOfAManagerThatWasRemovedByHand(t *testing.T) {
	w := newWorld(t)
	kustomization, members, job := w.stuckKustomization(configMap("later"))
	w.release(kustomization)
	w.beginDeleting(kustomization)

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)

	job.expect("ConfigMap", "first", v1.Resource_TIMED_OUT)
	job.expect("ConfigMap", "later", v1.Resource_KEPT)
	w.requireAlive(members[1])
}

func TestARetryDoesNotTakeAFormerMemberWithItsNamespace(t *testing.T) {
	w := newWorld(t)
	_, members, job := w.stuckKustomization(claimNamed("later"), w.namespaceManifest())
	w.patch(members[1], "metadata: {labels: {kustomize.toolkit.fluxcd.io/name: other}}")

	retry := w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_REFUSED)

	require.Equal(t, v1.Refusal_SHARED_NAMESPACE, retry.GetRefusals()[0].GetReason())
	w.requireAlive(members[1])
}

func TestARetryWaitsForATerminatingMemberThatItsManagerNoLongerPrunes(t *testing.T) {
	w := newWorld(t)
	kustomization, _, job := w.stuckKustomization(configMap("later"))
	w.patch(kustomization, "spec: {prune: false}")

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)

	job.expect("ConfigMap", "first", v1.Resource_TIMED_OUT)
}

func TestARetrySucceedsOnceTheNamespaceHasGoneWithTheCallersRights(t *testing.T) {
	w := newWorld(t)
	rule := testcluster.Rule("", "namespaces", "get,list,watch,delete")
	account := must(w.cluster.ClusterAccount(w.ctx, w.newNamespace(), "ci", rule))(t)
	const rbac = "rbac.authorization.k8s.io"
	w.apply(bare(rbac+"/v1", "Role", "ci") + "rules: [{apiGroups: [''], resources: [configmaps], verbs: ['*']}]\n" +
		bare(rbac+"/v1", "RoleBinding", "ci") + "roleRef: {apiGroup: " + rbac + ", kind: Role, name: ci}\n" +
		"subjects: [{kind: User, name: '" + account.User + "'}]\n")
	stuck := w.apply(configMap("stuck", held))[0]
	ci := w.as(account.Token)
	spec := w.spec(w.namespaceTarget() + "resourceTimeout: 2s")
	w.await("the rights to be in force", func() bool { return len(ci.plan(spec).GetResources()) > 1 })
	job := ci.run(spec, v1.Job_FAILED)
	w.release(stuck)
	w.beginDeleting(w.namespaceRef())
	require.NoError(t, w.cluster.AwaitGone(w.ctx, w.namespaceRef()))

	job = ci.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)

	job.expect("ConfigMap", stuck.Name, v1.Resource_ABSENT)
}

func TestARetryLeavesAVolumeThatIsRetainedSince(t *testing.T) {
	w := newWorld(t)
	_, claim, volume := w.handMadeVolume("csi: {driver: csi.example.com, volumeHandle: data}")
	first := w.apply(configMap("first", held))[0]
	const rules = "{resourceTimeout: 1s, rules: [{match: {name: first}, before: [{name: data}]}]}"
	job := w.run(w.spec(rules, configMap(first.Name), claimNamed(claim.Name)), v1.Job_FAILED)
	job.expect(volume.Kind, volume.Name, v1.Resource_SKIPPED)
	w.release(first)
	w.patch(volume, "spec: {persistentVolumeReclaimPolicy: Retain}")
	w.beginDeleting(claim)
	require.NoError(t, w.cluster.AwaitGone(w.ctx, claim))

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)

	job.expect(volume.Kind, volume.Name, v1.Resource_KEPT)
	w.requireAlive(volume)
}

func TestARuleWithLabelsDoesNotKeepTheDependentsOfAnOwnerThatIsGone(t *testing.T) {
	w := newWorld(t)
	const web = "labels: {app: web}"
	owner := w.apply(configMap("owner", held, web))[0]
	child := w.apply(configMap("child", ownedBy(owner), held, web))[0]
	const options = "resourceTimeout: 1s\nrules: [{match: {labels: 'app!=web'}, keep: true}]"
	job := w.run(w.specFor(owner, options), v1.Job_FAILED)
	w.release(owner)

	job = w.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_FAILED)

	job.expect("ConfigMap", child.Name, v1.Resource_TIMED_OUT)
}
