package flux

import (
	"fmt"
	"strings"
	"testing"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/managertest"
)

const (
	finalized = "generation: 1, creationTimestamp: '2027-01-01T10:00:00Z', finalizers: [finalizers.fluxcd.io]"
	inventory = "inventory: {entries: [{id: shop_a__ConfigMap, v: v1}]}"
	ownLabels = "labels: {kustomize.toolkit.fluxcd.io/name: web, kustomize.toolkit.fluxcd.io/namespace: shop}"
	memberA   = "ConfigMap a | " + ownLabels
	history   = "storageNamespace: shop, history: [{name: web, version: 1}]"
)

func kustomization(spec, status string) string {
	return "Kustomization web | " + finalized + " | spec: {" + spec + "}, status: {" + status + "}"
}

func helmRelease(spec, status string) string {
	return "HelmRelease web | " + finalized + " | spec: {" + spec + "}, status: {" + status + "}"
}

// reconciling is the status of a reconcile that began at 11:00.
func reconciling(message string) string {
	return fmt.Sprintf("conditions: [{type: Reconciling, status: 'True', reason: Progressing, "+
		"message: %q, lastTransitionTime: '2027-01-01T11:00:00Z'}]", message)
}

func TestReadKustomization(t *testing.T) {
	objectsWith := func(spec string, more ...string) []string {
		return append([]string{kustomization(spec, inventory), memberA}, more...)
	}
	const tenant = "prune: true, serviceAccountName: tenant"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"prunes": {
			Objects: objectsWith("prune: true", "ConfigMap unlisted | "+ownLabels),
			Want:    "stopped; deletes a",
		},
		"does not prune":     {Objects: objectsWith(""), Want: "stopped; keeps a"},
		"Orphan":             {Objects: objectsWith("prune: true, deletionPolicy: Orphan"), Want: "stopped; keeps a"},
		"Delete":             {Objects: objectsWith("deletionPolicy: Delete"), Want: "stopped; deletes a"},
		"WaitForTermination": {Objects: objectsWith("deletionPolicy: WaitForTermination"), Want: "stopped; deletes a"},
		"an unknown policy":  {Objects: objectsWith("prune: true, deletionPolicy: Archive"), Want: "stopped; keeps a"},
		"--prune":            {Objects: objectsWith("suspend: true"), Spec: "prune: true", Want: "stopped; deletes a"},
		"--prune=false":      {Objects: objectsWith("prune: true"), Spec: "prune: false", Want: "stopped; keeps a"},
		"suspended": {
			Objects: objectsWith("prune: true, suspend: true"),
			Want:    "stopped; keeps a; refuses SUSPENDED",
		},
		"suspended, never pruning": {Objects: objectsWith("suspend: true"), Want: "stopped; keeps a"},
		"a tenant's":               {Objects: objectsWith(tenant, "ServiceAccount tenant"), Want: "stopped; deletes a"},
		"a tenant that is gone":    {Objects: objectsWith(tenant), Want: "stopped; keeps a"},
		"a tenant that is hidden": {
			Objects:   objectsWith(tenant),
			Forbidden: []string{"ServiceAccount"},
			Want:      "stopped; deletes a",
		},
		"remote": {
			Objects: objectsWith("prune: true, kubeConfig: {}"),
			Want:    "handed over; warns LEFT_TO_CONTROLLER",
		},
		"remote, suspended": {
			Objects: objectsWith("prune: true, suspend: true, kubeConfig: {}"),
			Want:    "handed over; warns LEFT_TO_CONTROLLER; refuses SUSPENDED",
		},
		"no finalizer": {
			Objects: []string{"Kustomization web | | spec: {prune: true}, status: {" + inventory + "}", memberA},
			Want:    "stopped; keeps a",
		},
		"moved": {
			Objects: []string{kustomization("prune: true", inventory), "ConfigMap a"},
			Want:    "stopped; leaves a; warns NOT_A_MEMBER",
		},
		"corrupt": {
			Objects: []string{kustomization("prune: true", "inventory: {entries: [{id: a}]}")},
			Want:    "stopped; refuses INVALID_TARGET",
		},
		"hidden": {Objects: objectsWith("prune: true"), Forbidden: []string{"Kustomization"}, Want: "unreadable"},
	})
}

// controller is a Deployment, given as "namespace/name", with some arguments.
func controller(name, args string) string {
	return "Deployment " + name + " | | spec: {template: {spec: {containers: [{name: manager, args: [" + args + "]}]}}}"
}

func TestTheDefaultAccount(t *testing.T) {
	objectsWith := func(spec string, more ...string) []string {
		return append([]string{kustomization("prune: true, "+spec, inventory), memberA}, more...)
	}
	const name, flag = "flux-system/kustomize-controller", "--default-service-account"
	const deletes, keeps = "stopped; deletes a", "stopped; keeps a"
	const shard1 = "--watch-label-selector=sharding.fluxcd.io/key=shard1, "
	lockedDown := controller(name, flag+"=tenant")
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"is there":              {Objects: objectsWith("", lockedDown, "ServiceAccount tenant"), Want: deletes},
		"is lost":               {Objects: objectsWith("", lockedDown, "ServiceAccount flux-system/tenant"), Want: keeps},
		"is lost, with --prune": {Objects: objectsWith("", lockedDown), Spec: "prune: true", Want: deletes},
		"is its own argument":   {Objects: objectsWith("", controller(name, flag+", tenant")), Want: keeps},
		"is a shard's":          {Objects: objectsWith("", controller(name+"-shard1", flag+"=tenant")), Want: keeps},
		"is another shard's": {
			Objects: objectsWith("", controller(name, ""), controller(name+"-shard1", shard1+flag+"=tenant")),
			Want:    deletes,
		},
		"is a second controller's": {
			Objects: objectsWith("", controller(name, ""), controller(name+"-tenants", flag+"=tenant")),
			Want:    keeps,
		},
		"is in another namespace": {
			Objects: objectsWith("", controller("gitops/kustomize-controller", flag+"=tenant")),
			Want:    keeps,
		},
		"is overridden": {
			Objects: objectsWith("serviceAccountName: own", lockedDown, "ServiceAccount own"),
			Want:    deletes,
		},
		"is empty":      {Objects: objectsWith("", controller(name, flag+"=, --log-level=info")), Want: deletes},
		"is a variable": {Objects: objectsWith("", controller(name, flag+"=$(ACCOUNT)")), Want: deletes},
		"is helm-controller's": {
			Objects: objectsWith("", controller("flux-system/helm-controller", flag+"=tenant")),
			Want:    deletes,
		},
		"is hidden": {Objects: objectsWith("", lockedDown), Forbidden: []string{"Deployment"}, Want: deletes},
	})
}

func TestReadByLabel(t *testing.T) {
	labelled := func(name, hour, applier string) string {
		return fmt.Sprintf("ConfigMap %s | %s, creationTimestamp: '2027-01-01T%s:00:00Z', managedFields: [{manager: %s}]",
			name, ownLabels, hour, applier)
	}
	objectsWith := func(status string) []string {
		return []string{
			kustomization("prune: true", status), memberA, labelled("copy", "12", "mirror"),
			labelled("older", "09", "kustomize-controller"),
			labelled("earlier", "10", "kustomize-controller"),
			labelled("other/new", "11", "kustomize-controller"),
		}
	}
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"never applied": {Objects: objectsWith(""), Want: "stopped"},
		"a first apply": {Objects: objectsWith("lastAttemptedRevision: r"), Want: "stopped; beyond native new earlier"},
		"a later apply": {
			Objects: objectsWith(inventory + ", " + reconciling("Detecting drift")),
			Want:    "stopped; deletes a; beyond native new",
		},
		"a health check": {
			Objects: objectsWith(inventory + ", " + reconciling("Running health checks")),
			Want:    "stopped; deletes a",
		},
	})
}

const ownReleaseLabels = "helm.toolkit.fluxcd.io/name: web, helm.toolkit.fluxcd.io/namespace: shop"

// record is a revision with the member a, which helm-controller made at 11:00.
func record(status, hooks string) string {
	manifest := "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {" + ownReleaseLabels + "}}}"
	return managertest.Revision{
		Number:   1,
		Status:   status,
		Manifest: manifest,
		Hooks:    hooks,
		Metadata: "creationTimestamp: '2027-01-01T11:00:00Z'",
	}.String()
}

func TestReadHelmRelease(t *testing.T) {
	member := managertest.HelmMember("a", ownReleaseLabels)
	byHand := managertest.Revision{
		Number:   1,
		Status:   "deployed",
		Manifest: managertest.ConfigMaps("a"),
		Metadata: "creationTimestamp: '2027-01-01T11:00:00Z'",
	}.String()
	installing := "storageNamespace: shop, " + reconciling("Running 'install' action")
	withChart := []string{
		helmRelease("", history+", helmChart: charts/shop-web"), record("deployed", ""), member, "HelmChart charts/shop-web",
	}
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"installed":        {Objects: withChart, Want: "stopped; deletes a; discards shop-web"},
		"--prune=false":    {Objects: withChart, Spec: "prune: false", Want: "stopped; keeps a; leaves shop-web"},
		"never reconciled": {Objects: []string{helmRelease("", ""), byHand, member}, Want: "stopped"},
		"never adopted":    {Objects: []string{helmRelease("", "storageNamespace: shop"), byHand, member}, Want: "stopped"},
		"a first install": {
			Objects: []string{helmRelease("", installing), record("pending-install", ""), member},
			Want:    "stopped; deletes a",
		},
		"somebody's upgrade": {
			Objects: []string{helmRelease("", history), record("pending-upgrade", ""), member},
			Want:    "stopped; deletes a; refuses OPERATION_IN_PROGRESS",
		},
		"a predecessor's": {
			Objects: []string{
				strings.Replace(helmRelease("", "storageNamespace: shop"), "T10", "T12", 1), record("deployed", ""), member,
			},
			Want: "stopped",
		},
		"another's now": {
			Objects: []string{
				helmRelease("", history), record("deployed", ""), managertest.HelmMember("a", "helm.toolkit.fluxcd.io/name: other"),
			},
			Want: "stopped; warns NOT_A_MEMBER",
		},
	})
}

func TestWhoRunsTheHooks(t *testing.T) {
	objectsWith := func(spec string, args string) []string {
		return []string{
			helmRelease(spec, history),
			record("deployed", managertest.HelmHook("drain", "pre-delete", "")),
			"ServiceAccount tenant",
			controller("flux-system/helm-controller", args),
		}
	}
	const tenant, handedOver = "serviceAccountName: tenant", "handed over; lacks a; warns LEFT_TO_CONTROLLER"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"an administrator's": {Objects: objectsWith("", "--log-level=info"), Want: "stopped; lacks a; runs drain"},
		"a tenant's":         {Objects: objectsWith(tenant, ""), Want: handedOver},
		"a tenant's by flag": {Objects: objectsWith("", "--default-service-account=tenant"), Want: handedOver},
		"perhaps a tenant's": {Objects: objectsWith("", ""), Forbidden: []string{"Deployment"}, Want: handedOver},
		"with --no-hooks": {
			Objects: objectsWith(tenant, ""),
			Spec:    "noHooks: true",
			Want:    "stopped; lacks a; warns HOOKS_SKIPPED",
		},
		"with its Namespace": {
			Objects: objectsWith(tenant, ""),
			Reach:   manager.WithNamespace,
			Want:    "stopped; lacks a; warns HOOKS_SKIPPED",
		},
		"suspended": {
			Objects: objectsWith(tenant+", suspend: true", ""),
			Spec:    "prune: true",
			Want:    "stopped; lacks a; runs drain; refuses SUSPENDED",
		},
		"with --keep-history": {
			Objects: objectsWith(tenant, ""),
			Spec:    "keepHistory: true",
			Want:    "stopped; lacks a; runs drain; refuses INVALID_TARGET",
		},
	})
}
