package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	stuck     = "Widget shop/db | finalizers: [acme.io/cleanup], " + justNow
	finalizer = "finalizer acme.io/cleanup → "
	slow      = "the cause is not known: its controller, Deployment ops/acme-operator, is running, and may just be slow"
	gone      = "its controller is gone, or runs outside the cluster (a guess)"
)

var operator = slices.Concat(role("acme", "acme.io"), bound("acme-operator", "acme"), running("acme-operator"))

func webhook(name, operation, more string) string {
	return fmt.Sprintf(`ValidatingWebhookConfiguration %s || webhooks: [{name: check.io, `+
		`rules: [{apiGroups: ["*"], resources: ["*"], operations: [%s]}], %s}]`, name, operation, more)
}

func TestReasons(t *testing.T) {
	const viaService = "clientConfig: {service: {namespace: ops, name: check}}"
	const viaURL = "clientConfig: {url: 'https://127.0.0.1'}"
	// The first object is the subject.
	for name, test := range map[string]struct {
		objects, forbidden []string
		err                error
		want               string
	}{
		"no trace of a controller": {objects: objects(stuck), want: finalizer + gone},
		"a running controller":     {objects: append(objects(stuck), operator...), want: finalizer + slow},
		"a dashboard does not stand in for the controller": {
			objects: slices.Concat(objects(stuck), role("acme", "acme.io"), bound("acme-operator", "acme"),
				bound("dashboard", "acme"), running("dashboard")),
			want: finalizer + "its controller is gone: no workload runs as ServiceAccount ops/acme-operator",
		},
		"nor does an administrator": {
			objects: slices.Concat(objects(stuck), role("all", "*"), bound("backup", "all"), running("backup")),
			want:    finalizer + gone,
		},
		"a pipeline's account is no missing controller": {
			objects: slices.Concat(objects(stuck), role("edit", "acme.io"), bound("ci", "edit")), want: finalizer + gone,
		},
		"a controller with every right": {
			objects: slices.Concat(objects(stuck), role("all", "*"), bound("acme-operator", "all"),
				running("acme-operator"), role("acme", "acme.io"), bound("ci", "acme")),
			want: finalizer + slow + " (a guess)",
		},
		"a controller with its group's rights": {
			objects: slices.Concat(objects(stuck, "ServiceAccount ops/acme-operator",
				"ClusterRoleBinding everybody || roleRef: {kind: ClusterRole, name: acme}, "+
					"subjects: [{kind: Group, name: 'system:serviceaccounts'}]"),
				role("acme", "acme.io"), running("acme-operator")),
			want: finalizer + slow + " (a guess)",
		},
		"unreadable workloads are not missing": {
			objects: append(objects(stuck), operator...), forbidden: []string{"Deployment"},
			want: finalizer + "the cause is not known: the roles and workloads that would show its controller cannot be read",
		},
		"an unreadable account is not lost": {
			objects:   append(objects(stuck), operator...),
			forbidden: []string{"ServiceAccount"},
			want:      finalizer + slow,
		},
		"conditions that are good when false": {
			objects: append(objects(stuck+`| status: {conditions: [{type: Progressing, status: "False", message: idle}, `+
				`{type: Degraded, status: "False", message: fine}]}`), operator...),
			want: finalizer + slow,
		},
		"a condition that is bad when true": {
			objects: append(objects(stuck+`| status: {conditions: [{type: Stalled, status: "True", message: no credentials}]}`),
				operator...),
			want: finalizer + "its controller reports no credentials (Stalled=True)",
		},
		"a status of another shape": {
			objects: append(objects(stuck+`| status: {conditions: fine}`), operator...),
			want:    finalizer + slow,
		},
		"an old warning": {
			objects: append(objects(stuck, `Event shop/e || type: Warning, `+
				`involvedObject: {uid: db}, lastTimestamp: "2030-01-01T11:00:00Z"`),
				operator...),
			want: finalizer + slow,
		},
		"the last words of a controller that is gone": {
			objects: slices.Concat(objects(stuck, `Event shop/e || type: Warning, reason: Denied, message: no keys, `+
				`involvedObject: {kind: Widget, name: db}, lastTimestamp: "2030-01-01T11:59:59Z"`),
				role("acme", "acme.io"), bound("acme-operator", "acme")),
			want: finalizer + "its controller is gone: no workload runs as ServiceAccount ops/acme-operator, " +
				"and its controller reports Denied: no keys",
		},
		"a dead webhook on updates": {
			objects: append(objects(stuck, webhook("guard", "UPDATE", viaService)), operator...),
			want: finalizer + "admission webhook check.io (ValidatingWebhookConfiguration guard) " +
				"must allow the finalizer's removal, and cannot answer → " +
				"Service ops/check does not exist",
		},
		"one that fails open": {
			objects: append(objects(stuck, webhook("guard", "UPDATE", viaService+", failurePolicy: Ignore")), operator...),
			want:    finalizer + slow,
		},
		"one whose Service cannot be read": {
			objects:   append(objects(stuck, webhook("guard", "UPDATE", viaService)), operator...),
			forbidden: []string{"Service"},
			want:      finalizer + slow,
		},
		"of two silent webhooks, the dead one": {
			objects: objects("Widget shop/db", webhook("a", "DELETE", viaURL), webhook("b", "DELETE", viaService)),
			err:     context.DeadlineExceeded,
			want: "admission webhook check.io (ValidatingWebhookConfiguration b) does not answer (a guess) " +
				"→ Service ops/check does not exist",
		},
		"of two namesakes, the webhook that applies": {
			objects: objects("Widget shop/db", webhook("a", "CREATE", viaURL), webhook("b", "DELETE", viaURL)),
			err:     errors.New(`admission webhook "check.io" denied the request: in use`),
			want:    "admission webhook check.io (ValidatingWebhookConfiguration b) denies the request: in use",
		},
		"Argo CD awaits confirmation": {
			objects: objects("Application argo/shop | finalizers: [resources-finalizer.argocd.argoproj.io], "+
				justNow+"| "+
				"status: {resources: [{kind: Secret, namespace: shop, name: keys}]}",
				"Secret shop/keys | annotations: {argocd.argoproj.io/sync-options: Delete=confirm}"),
			want: "finalizer resources-finalizer.argocd.argoproj.io → " +
				"Secret shop/keys has Delete=confirm, and nobody has confirmed",
		},
		"a Node that is gone": {
			objects: objects("Pod shop/web |" + longAgo + "| spec: {nodeName: n1}"),
			want:    "Node n1 no longer exists",
		},
		"a finished Pod on it": {
			objects: objects("Pod shop/web |" + longAgo + "| spec: {nodeName: n1}, status: {phase: Failed}"),
			want:    "Node n1 no longer exists",
		},
		"a Node that is unread": {
			objects:   objects("Pod shop/web |" + longAgo + "| spec: {nodeName: n1}"),
			forbidden: []string{"Node"},
			want: "its grace period is over, but the kubelet of Node n1 " +
				"has not reported it stopped (a guess)",
		},
		"a Namespace just begun": {
			objects: objects("Namespace shop |"+justNow, "Secret shop/keys"),
			want:    "the namespace controller has yet to finish with it",
		},
		"a Namespace passed by": {
			objects: objects("Namespace shop |"+longAgo, "Secret shop/keys"),
			want:    "Secret shop/keys has not been deleted",
		},
		"a Namespace just emptied": {
			objects: objects("Namespace shop |" + longAgo + `| status: {conditions: [{type: NamespaceContentRemaining, ` +
				`status: "True", message: stale}]}`),
			want: "the namespace controller has yet to finish with it (a guess)",
		},
		"a Namespace whose contents are hidden": {
			objects: objects("Namespace shop |"+justNow+`| status: {conditions: [{type: NamespaceContentRemaining, `+
				`status: "True", message: 1 widget remains}]}`, stuck),
			forbidden: []string{"Widget"}, want: "the namespace controller reports: 1 widget remains",
		},
		"a CRD": {
			objects: objects("CustomResourceDefinition widgets.acme.io | "+
				"finalizers: [customresourcecleanup.apiextensions.k8s.io], "+justNow, stuck),
			want: "finalizer customresourcecleanup.apiextensions.k8s.io: its instances must go first → " +
				"Widget shop/db is terminating → " + finalizer + gone,
		},
		"a volume whose claim is unread": {
			objects: objects("PersistentVolume disk | finalizers: [kubernetes.io/pv-protection], " + justNow +
				"| spec: {claimRef: {namespace: shop, name: data}}, status: {phase: Bound}"),
			forbidden: []string{"PersistentVolumeClaim"},
			want: "finalizer kubernetes.io/pv-protection: " +
				"it is still bound to PersistentVolumeClaim shop/data",
		},
		"an object that owns itself": {
			objects: objects("Secret shop/a | finalizers: [foregroundDeletion], " +
				"ownerReferences: [{apiVersion: v1, kind: Secret, name: a}], " + justNow),
			want: "finalizer foregroundDeletion: somebody began a foreground deletion, " +
				"which waits for its dependents → Secret shop/a is terminating",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, test.forbidden, test.objects...)
			subject := Subject{Ref: c.Objects[0].Ref(), Err: test.err, Final: true}
			require.Equal(t, test.want, Reason(c.explain(subject)[0].Blockers))
		})
	}
}

func TestTheLastResortFreesAWholeNamespace(t *testing.T) {
	c := newCluster(t, nil, "Namespace shop |"+justNow, stuck,
		"Widget shop/cache | finalizers: [acme.io/cleanup], "+justNow)

	held := c.explain(Subject{Ref: c.Objects[0].Ref(), Final: true})[0].Blockers

	require.Len(t, held, 1)
	command := held[0].GetCauses()[0].GetNextSteps()[0].GetCommand()
	require.Equal(t, "teardown run namespace/shop --remove-finalizer acme.io/cleanup --resource-timeout 30s", command)
}

func TestObjectsStuckAlikeShareACauseAndTheirReads(t *testing.T) {
	for name, namespace := range map[string]string{"in one namespace": "shop%.0s", "each in its own": "shop-%s"} {
		t.Run(name, func(t *testing.T) {
			var texts []string
			for i := range 500 {
				const widget = `Widget %s/db-%[2]d | finalizers: [acme.io/cleanup], %[3]s | status: {conditions: ` +
					`[{type: Ready, status: "False", message: "bucket db-%[2]d is not empty, request %[2]d"}]}`
				texts = append(texts, fmt.Sprintf(widget, fmt.Sprintf(namespace, fmt.Sprint(i)), i, justNow))
			}
			texts[0] = stuck + `| status: {conditions: [{type: Ready, status: "False", message: access denied}]}`
			c := newCluster(t, nil, append(texts, operator...)...)
			var subjects []Subject
			for _, o := range c.Objects[:len(texts)] {
				subjects = append(subjects, Subject{Ref: o.Ref()})
			}

			causes := map[string]bool{}
			for _, found := range c.explain(subjects...) {
				causes[Cause(found.Object.Name, found.Blockers)] = true
			}

			require.Len(t, causes, 2)
			require.Less(t, c.Reads, 40)
		})
	}
}

func TestATreeIsBoundedWhateverHoldsIt(t *testing.T) {
	texts := objects("Namespace shop |" + longAgo)
	var grow func(owner string, depth int)
	grow = func(owner string, depth int) {
		for _, letter := range "abcdefg" {
			name := owner + string(letter)
			texts = append(texts, fmt.Sprintf("Secret shop/%s | finalizers: [foregroundDeletion, example.com/%[1]s], "+
				"ownerReferences: [{apiVersion: v1, kind: Secret, name: %s}], %s", name, owner, longAgo))
			if depth > 1 {
				grow(name, depth-1)
			}
		}
	}
	grow("x", 3)

	subject := Subject{Kind: snapshot.Namespace, Name: "shop"}
	blockers := newCluster(t, nil, texts...).explain(subject)[0].Blockers

	require.NotEmpty(t, blockers)
	require.Less(t, proto.Size(&v1.Resource{Blockers: blockers}), 16<<10)
}
