package e2e

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// guardedScene has a parent, and the others that would be deleted only because of it.
type guardedScene struct {
	parent testcluster.Ref
	others testcluster.Refs
	spec   *v1.Spec
}

var guardedScenes = map[string]func(w *world) guardedScene{
	"a Namespace that would be marked early": func(w *world) guardedScene {
		return guardedScene{w.live(w.namespaceRef()), w.apply(testcluster.Service("web")), w.spec(w.namespaceTarget())}
	},
	"a Namespace that holds a finalizer": func(w *world) guardedScene {
		return guardedScene{
			parent: w.live(w.namespaceRef()),
			others: w.apply(configMap("a") + configMap("b", held)),
			spec:   w.spec(w.namespaceTarget()),
		}
	},
	"a CRD": func(w *world) guardedScene {
		refs := w.apply(testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db"))
		return guardedScene{refs[0], refs[1:], w.specFor(refs[0], "includeInstances: true")}
	},
	"a Kustomization": func(w *world) guardedScene {
		refs := w.kustomizationOf(configMap("member"))
		return guardedScene{refs[0], refs[1:], w.specFor(refs[0], "")}
	},
	"a Helm record": func(w *world) guardedScene {
		w.installChart("web", configMap("member"))
		return guardedScene{
			parent: w.live(w.helmRecord("web", 1)),
			others: testcluster.Refs{w.live(w.configMapNamed("member"))},
			spec:   w.spec(webRelease),
		}
	},
}

func TestNothingIsDeletedForWhatAdmissionProtects(t *testing.T) {
	t.Parallel()
	for name, build := range guardedScenes {
		t.Run(name, func(t *testing.T) {
			w := newHelmWorld(t)
			scene := build(w)
			w.guard(scene.parent, "DELETE", nobody)

			w.requireDenied(scene.spec, guardMessage, scene.parent)

			w.requireAlive(append(scene.others, scene.parent)...)
			refusals := w.plan(scene.spec).GetRefusals()
			require.Len(t, refusals, 1)
			require.Equal(t, v1.Refusal_DENIED, refusals[0].GetReason())
		})
	}
}

func TestNothingIsDeletedForWhatTheCallerMayNotDelete(t *testing.T) {
	t.Parallel()
	for name, build := range guardedScenes {
		t.Run(name, func(t *testing.T) {
			w := newHelmWorld(t)
			scene := build(w)
			account := must(w.cluster.ClusterAccount(w.ctx, w.newNamespace(), "ci",
				testcluster.Rule("*", "*", "get,list,watch,patch"),
				testcluster.Rule(",apps,"+w.group, "configmaps,services,deployments,widgets", "delete")))(t)
			caller := w.as(account.Token)

			caller.requireDenied(scene.spec, "cannot delete resource", scene.parent)

			w.requireAlive(append(scene.others, scene.parent)...)
			reviewed := caller.plan(scene.spec)
			require.Empty(t, reviewed.GetRefusals(), "a reviewer may have no right to delete")
			require.Contains(t, reviewed.String(), "your job would be refused")
			require.Equal(t, w.plan(scene.spec).GetDigest(), reviewed.GetDigest())
		})
	}
}

func TestNothingIsDeletedForAReleaseWhoseRecordMayNotChange(t *testing.T) {
	w := newHelmWorld(t)
	w.runHooks()
	w.installChart("web", configMap("settings")+hookJob("drain", "pre-delete", 0, ""))
	record := w.live(w.helmRecord("web", 1))
	noPatch := testcluster.Rule("*", "*", "get,list,watch,create,delete")
	account := must(w.cluster.Account(w.ctx, w.namespace, "ci", noPatch))(t)

	w.as(account.Token).requireDenied(w.spec(webRelease), "cannot patch resource", record)
	w.guard(record, "UPDATE", nobody)
	w.requireDenied(w.spec(webRelease), guardMessage, record)

	w.requireAlive(w.configMapNamed("settings"), record)
	w.requireGone(w.inNamespace("batch/v1", "Job", "drain"))
}

func TestAGuardThatLooksAtTheContentsIsNotDisarmed(t *testing.T) {
	w := newWorld(t)
	data := w.apply(configMap("data"))[0]
	webhook := must(w.cluster.StartWebhook(testcluster.WebhookOptions{}))(t)
	w.webhookOnNamespace(webhook)
	webhook.Decide(func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		exists, err := w.cluster.Exists(ctx, data)
		if exists || err != nil {
			return testcluster.Deny(http.StatusForbidden, "it still holds data")(ctx, request)
		}
		return testcluster.Allow()(ctx, request)
	})

	w.requireDenied(w.spec(w.namespaceTarget()), "it still holds data", w.namespaceRef())

	w.requireAlive(data, w.namespaceRef())
}

func TestAGuardThatArrivesWhileTheJobWaitsHolds(t *testing.T) {
	t.Parallel()
	for name, restarts := range map[string]bool{"running": false, "stopped": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			refs := w.apply(configMap("slow", held) + configMap("data"))
			id := w.submit(w.spec(w.namespaceTarget() + "rules: [{match: {name: slow}, before: [{name: data}]}]"))
			w.awaitTerminating(refs[0])
			// The job trusts a dry run for 250 ms, so let the last one expire.
			outdated := time.After(250 * time.Millisecond)
			if restarts {
				w.stopServer()
			}
			w.guard(w.live(w.namespaceRef()), "DELETE", nobody)
			<-outdated
			w.release(refs[0])
			if restarts {
				w.startServer()
			}

			job := w.finish(id, v1.Job_FAILED)

			w.requireAlive(refs[1], w.namespaceRef())
			namespace := job.expect("Namespace", w.namespace, v1.Resource_FAILED)
			require.Contains(t, namespace.GetReason(), guardMessage)
			w.blocker(namespace, v1.Blocker_ADMISSION_POLICY)
			require.Contains(t, job.expect("ConfigMap", "data", v1.Resource_SKIPPED).GetReason(), "held back by Namespace")
		})
	}
}

func TestAGuardIsAskedAgainOnceTheJobsOwnDeadWebhookHasGone(t *testing.T) {
	t.Parallel()
	for name, guarded := range map[string]bool{"nothing else objects": false, "another webhook denies": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			data := w.apply(configMap("data"))[0]
			// The API server calls mutating webhooks first, so the dead one hides the other's answer.
			dead := bare("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", w.namespace) + `webhooks:
- name: dead.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: ` + w.namespace + `, name: missing}}
  objectSelector: {matchLabels: {kubernetes.io/metadata.name: ` + w.namespace + `}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces]}]
`
			if guarded {
				w.guard(w.live(w.namespaceRef()), "DELETE", nobody)
			}
			configuration := w.apply(dead)[0]
			w.awaitWhy(w.namespaceRef(), v1.Blocker_WEBHOOK_UNREACHABLE)
			w.requireDenied(w.spec(w.namespaceTarget()), "failed calling webhook", w.namespaceRef())

			if guarded {
				job := w.run(w.spec(w.namespaceTarget(), dead), v1.Job_FAILED)
				require.Contains(t, job.expect("Namespace", w.namespace, v1.Resource_FAILED).GetReason(), guardMessage)
				w.requireAlive(data)
			} else {
				w.run(w.spec(w.namespaceTarget(), dead), v1.Job_SUCCEEDED)
				w.requireGone(data, w.namespaceRef())
			}
			w.requireGone(configuration)
		})
	}
}

func TestAWebhookInsideTheNamespaceThatItGuardsOutlastsTheRequest(t *testing.T) {
	w := newWorld(t)
	webhook, backend := w.backedWebhook()
	w.firstPod()
	w.webhookOnNamespace(webhook)
	slow := w.apply(configMap("slow", held))[0]

	id := w.submit(w.spec(w.namespaceTarget() + "resourceTimeout: 1m"))
	w.awaitTerminating(slow)
	w.release(slow)

	w.finish(id, v1.Job_SUCCEEDED)
	w.requireGone(append(backend, w.namespaceRef())...)
}

func TestSlowDryRunsDoNotOutlastEachOther(t *testing.T) {
	w := newWorld(t)
	top := w.clusterOwner()
	owner := top
	for i := range 4 {
		owner = w.apply(bare(top.APIVersion, top.Kind, fmt.Sprint(w.namespace, "-", i), ownedBy(owner)))[0]
	}
	w.patch(w.namespaceRef(), "metadata: {"+ownedBy(owner)+"}")
	data := w.apply(configMap("data"))[0]
	delay := func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		time.Sleep(300 * time.Millisecond)
		next.ServeHTTP(rw, r)
	}
	w.proxy.Use(testcluster.When(testcluster.Request{Verb: testcluster.DryRun}, delay))

	w.run(w.specFor(top, ""), v1.Job_SUCCEEDED)

	w.requireGone(data, w.namespaceRef())
}

func TestTheRightToUpdateARecordIsEnough(t *testing.T) {
	w := newHelmWorld(t)
	w.installChart("web", configMap("settings"))
	noPatch := testcluster.Rule("*", "*", "get,list,watch,update,delete")
	account := must(w.cluster.Account(w.ctx, w.namespace, "ci", noPatch))(t)

	w.as(account.Token).run(w.spec(webRelease+"keepHistory: true"), v1.Job_SUCCEEDED)

	w.requireGone(w.configMapNamed("settings"))
	require.Equal(t, map[string]string{"web": "uninstalled"}, w.helmList())
}

func TestTheAPIServersOwnServiceIsProtected(t *testing.T) {
	w := newWorld(t)
	spec := w.spec("{namespace: default, targets: [{selector: {kinds: [svc], all: true}}]}")

	refusals := w.plan(spec).GetRefusals()

	require.Len(t, refusals, 1)
	require.Equal(t, v1.Refusal_PROTECTED, refusals[0].GetReason())
	require.Equal(t, []string{"Service/kubernetes"}, namesIn(refusals[0].GetObjects()))
	require.Empty(t, w.plan(withFlags(spec, "--keep service/kubernetes")).GetRefusals())
}
