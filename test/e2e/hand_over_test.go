package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// In these tests an Application is left to Argo CD for its hooks, and then goes without its members.

const argoPreDelete = "pre-delete-finalizer.argocd.argoproj.io"

// releaseOnceTerminating acts as a controller that removes a manager's finalizer without deleting its members.
func (w *world) releaseOnceTerminating(manager testcluster.Ref) {
	w.awaitTerminating(manager)
	w.release(manager)
}

func TestWhatAControllerLeavesGoesOnlyWithPrune(t *testing.T) {
	w := newWorld(t)
	members := w.applyManagers(configMap("direct", w.trackingID("/ConfigMap", "direct")) +
		configMap("nested", w.fluxLabels()) +
		w.unattendedKustomization("", "nested__ConfigMap"))
	w.patch(members[2], "metadata: {"+w.trackingID("kustomize.toolkit.fluxcd.io/Kustomization", "shop")+"}")
	app := w.apply(w.unattendedApplication(argoPreDelete, ""))[0]

	rules := "rules: [{match: {kind: cm}, timeout: 1s}, {match: {kind: kustomization}, timeout: 1s}]"
	id := w.submit(w.managerSpec(app, rules))
	w.releaseOnceTerminating(app)

	w.finish(id, v1.Job_FAILED)
	id = w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_FAILED).GetId()
	w.requireAlive(members...)
	require.Equal(t, []string{"delete applications/shop"}, w.changeLog())
	w.retried(&v1.RetryJobRequest{Id: id, Prune: new(true), ResourceTimeout: "1m"}, v1.Job_SUCCEEDED)
	w.requireGone(members...)
}

func TestAManagerThatAnAwaitedMemberOwnsIsLeftToItsControllerToo(t *testing.T) {
	w := newWorld(t)
	owner := w.apply(configMap("owner", w.trackingID("/ConfigMap", "owner")))[0]
	below := w.applyManagers(configMap("nested", w.fluxLabels()) + w.unattendedKustomization("", "nested__ConfigMap"))
	w.patch(below[1], ownerPatch(owner))
	app := w.apply(w.unattendedApplication(argoPreDelete, ""))[0]

	id := w.submit(w.managerSpec(app, "rules: [{match: {kind: cm}, timeout: 1s}]"))
	w.releaseOnceTerminating(app)

	w.finish(id, v1.Job_FAILED)
	w.requireAlive(append(below, owner)...)
	require.Equal(t, []string{"delete applications/shop"}, w.changeLog())
}

func TestAnAwaitedNamespaceIsNeverEmptied(t *testing.T) {
	w := newWorld(t)
	other := w.newNamespace()
	tracked := func(kind, namespace, name string) string {
		return "annotations: {argocd.argoproj.io/tracking-id: 'shop:" + kind + ":" + namespace + "/" + name + "'}"
	}
	w.applyManagers(testcluster.WidgetCRD(w.group))
	all := w.apply(bare("v1", "Namespace", other, tracked("/Namespace", w.namespace, other)) +
		configMap("stranger", "namespace: "+other) +
		bare("operators.coreos.com/v1alpha1", "ClusterServiceVersion", "widgets", "namespace: "+other,
			tracked("operators.coreos.com/ClusterServiceVersion", other, "widgets")) +
		"spec: {customresourcedefinitions: {owned: [{name: widgets." + w.group + "}]}}\n")
	app := w.apply(w.unattendedApplication(argoPreDelete, "resources: [{version: v1, kind: Namespace, name: "+other+"}, "+
		"{group: operators.coreos.com, version: v1alpha1, kind: ClusterServiceVersion, "+
		"namespace: "+other+", name: widgets}]"))[0]

	rules := "rules: [{match: {kind: ns}, timeout: 2s}, {match: {kind: clusterserviceversion}, timeout: 2s}]"
	id := w.submit(w.managerSpec(app, rules))
	w.releaseOnceTerminating(app)

	w.finish(id, v1.Job_FAILED)
	w.requireAlive(all...)
}

func TestARetryLeavesTheRecordOfAReleaseThatItsControllerKept(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", settings)
	release := w.fluxHelmRelease("", true)
	w.patch(release, "metadata: {"+w.trackingID("helm.toolkit.fluxcd.io/HelmRelease", "shop")+"}")
	app := w.apply(w.unattendedApplication(argoPreDelete, ""))[0]
	id := w.submit(w.managerSpec(app, "rules: [{match: {kind: cm}, timeout: 1s}, {match: {kind: secret}, timeout: 1s}]"))
	w.awaitTerminating(app)
	w.beginDeleting(release)
	w.release(release)
	w.release(app)
	w.finish(id, v1.Job_FAILED)

	w.retried(&v1.RetryJobRequest{Id: id}, v1.Job_FAILED)

	w.requireAlive(w.configMapNamed("settings"), w.helmRecord("web", 1))
}

func TestTheInstancesOfAnAwaitedOperatorMustBeNamed(t *testing.T) {
	w := newWorld(t)
	operator := w.subscribe()
	w.patch(operator.subscription, "metadata: {"+w.trackingID("operators.coreos.com/Subscription", "widgets")+"}")
	app := w.apply(w.unattendedApplication(argoPreDelete, ""))[0]
	spec := w.managerSpec(app, "includeInstances: true")

	require.Contains(t, w.refusedFor(spec, v1.Refusal_OUTSIDE_INSTANCES).GetMessage(), "may keep it")

	w.requireAlive(operator.operands...)
	for _, operand := range operator.operands {
		spec.Targets = append(spec.Targets, w.managerSpec(operand).GetTargets()...)
	}
	require.Empty(t, w.plan(spec).GetRefusals())
}

func TestAKeptDependentOfAnAwaitedCRDsInstanceIsRefused(t *testing.T) {
	w := newWorld(t)
	crd := w.applyManagers(testcluster.WidgetCRD(w.group))[0]
	w.patch(crd, "metadata: {"+w.fluxLabels()+"}")
	widget := w.apply(bare(w.group+"/v1", "Widget", "db"))[0]
	w.apply(configMap("kept", "labels: {teardown.dev/keep: 'true'}", ownedBy(widget)))
	w.apply(testcluster.Kustomization("shop") +
		"status: {inventory: {entries: [{id: _" + crd.Name + "_apiextensions.k8s.io_CustomResourceDefinition, v: v1}]}}\n")
	kustomization := w.inNamespace("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "shop")
	w.patch(kustomization, "metadata: {"+w.trackingID("kustomize.toolkit.fluxcd.io/Kustomization", "shop")+"}")
	app := w.apply(w.unattendedApplication(argoPreDelete, ""))[0]

	w.refusedFor(w.managerSpec(app, "includeInstances: true"), v1.Refusal_KEPT_INSIDE)

	w.requireAlive(widget)
}

func TestAManagerInANamedNamespaceIsNotLeftToTheControllerOfAnother(t *testing.T) {
	w := newWorld(t)
	other := w.newNamespace()
	w.applyManagers(configMap("far", "namespace: "+other, w.fluxLabels()) +
		testcluster.Kustomization("shop") + "status: {inventory: {entries: [{id: " + other + "_far__ConfigMap, v: v1}]}}\n")
	w.patch(w.namespaceRef(), "metadata: {"+w.trackingID("/Namespace", w.namespace)+"}")
	w.apply(w.unattendedApplication(argoPreDelete, "resources: [{version: v1, kind: Namespace, name: "+w.namespace+"}]"))

	actions := map[string]v1.Resource_Action{}
	for _, r := range w.plan(w.managerSpec(w.namespaceRef())).GetResources() {
		actions[r.GetName()] = r.GetAction()
	}

	require.Equal(t, v1.Resource_DELETE, actions["far"])
}

func TestAReleaseIsNotCalledMissingWhileItsConfigMapsCannotBeListed(t *testing.T) {
	w := newWorld(t)
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "list", Resource: "configmaps"}, testcluster.Status(400, 0)))

	w.run(w.spec(webRelease+"ignoreNotFound: true"), v1.Job_FAILED)
}

// farKustomization is in a namespace of its own, and has the members "far" and "precious" in the world's.
func (w *world) farKustomization() (namespace, kustomization testcluster.Ref) {
	name := w.newNamespace()
	labels := "labels: {kustomize.toolkit.fluxcd.io/name: shop, kustomize.toolkit.fluxcd.io/namespace: " + name + "}"
	w.applyManagers(configMap("far", labels) + configMap("precious", labels))
	manifest := w.unattendedKustomization("", "far__ConfigMap", "precious__ConfigMap")
	kustomization = must(w.cluster.Apply(w.ctx, name, manifest))(w)[0]
	return testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: name}, kustomization
}

func TestAManagerInAnAwaitedNamespaceIsStillStoppedForItsOwner(t *testing.T) {
	w := newWorld(t)
	namespace, kustomization := w.farKustomization()
	owner := w.apply(configMap("owner", "namespace: "+namespace.Name))[0]
	w.patch(kustomization, ownerPatch(owner))
	w.patch(namespace, "metadata: {"+w.trackingID("/Namespace", namespace.Name)+"}")
	resources := "resources: [{version: v1, kind: Namespace, name: " + namespace.Name + "}]"
	app := w.apply(w.unattendedApplication(argoPreDelete, resources))[0]
	spec := w.managerSpec(app, "rules: [{match: {kind: cm, name: precious}, keep: true}]")
	spec.Targets = append(spec.Targets, w.managerSpec(owner).GetTargets()...)

	plan := w.plan(spec)

	require.Empty(t, plan.GetRefusals())
	require.Contains(t, fmt.Sprint(plan.GetPreparations()), "stop Kustomization "+namespace.Name+"/shop")
}

func TestKeepingMembersIsRefusedWhereKubernetesDeletesTheirManager(t *testing.T) {
	w := newWorld(t)
	namespace, _ := w.farKustomization()
	// Its finalizer makes it uncertain whether this owner goes, so the Namespace's contents are left to Kubernetes.
	owner := w.apply(bare("rbac.authorization.k8s.io/v1", "ClusterRole", namespace.Name, held))[0]
	w.patch(namespace, ownerPatch(owner))

	w.refusedFor(w.managerSpec(owner, "prune: false", "allow: [SHARED_NAMESPACE]"), v1.Refusal_KEPT_INSIDE)
}

func TestANamespaceWhoseOwnerIsAwaitedIsNeverEmptied(t *testing.T) {
	w := newWorld(t)
	namespace := testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: w.newNamespace()}
	const rbac = "rbac.authorization.k8s.io"
	tracked := w.trackingID(rbac+"/ClusterRole", namespace.Name)
	all := w.applyManagers(bare(rbac+"/v1", "ClusterRole", namespace.Name, tracked) +
		configMap("data", "namespace: "+namespace.Name))
	w.patch(namespace, ownerPatch(all[0]))
	resources := "resources: [{group: " + rbac + ", version: v1, kind: ClusterRole, name: " + namespace.Name + "}]"
	app := w.apply(w.unattendedApplication(argoPreDelete, resources))[0]

	id := w.submit(w.managerSpec(app, "rules: [{match: {kind: clusterrole}, timeout: 2s}]"))
	w.releaseOnceTerminating(app)

	w.finish(id, v1.Job_FAILED)
	w.requireAlive(all...)
}

func TestFluxsMembersStayWhileItsDeploymentsCannotBeListed(t *testing.T) {
	w := newWorld(t)
	all := w.applyManagers(configMap("settings", w.fluxLabels()) + w.unattendedKustomization("", "settings__ConfigMap"))
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: "list", Resource: "deployments"}, testcluster.Status(400, 0)))

	w.run(w.managerSpec(all[1]), v1.Job_FAILED).expect("Kustomization", "shop", v1.Resource_UNVERIFIED)

	w.requireAlive(all...)
}
