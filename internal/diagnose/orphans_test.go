package diagnose

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/internal/snapshot"
)

func TestOrphans(t *testing.T) {
	const (
		ofHelm = "labels: {app.kubernetes.io/managed-by: Helm}, " +
			"annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: shop"
		ofFlux = "Secret shop/a | labels: {kustomize.toolkit.fluxcd.io/name: apps, " +
			"kustomize.toolkit.fluxcd.io/namespace: flux}"
		ofArgo = "Secret shop/a | annotations: {argocd.argoproj.io/tracking-id: 'web:/Secret:shop/a'"
		ofKapp = "Secret shop/a | labels: {kapp.k14s.io/app: '17'}, " +
			"annotations: {kapp.k14s.io/identity: 'v1;shop//Secret/a;v1'}"
		ofSet = "PersistentVolumeClaim shop/data-db-3 | labels: {app: db}, " +
			"managedFields: [{manager: kube-controller-manager}]"
		ofTenant = "ownerReferences: [{apiVersion: tenants.io/v1, kind: Tenant, name: team}]"
		guarded  = "Widget shop/db | finalizers: [acme.io/cleanup]"
	)
	abandoned := slices.Concat(role("acme", "acme.io"), bound("acme-operator", "acme"))
	// The first object is the only one that may be an orphan.
	for name, test := range map[string]struct {
		objects, forbidden []string
		want               string
	}{
		"an owner that is gone": {
			objects: objects("Secret shop/a | ownerReferences: [{apiVersion: v1, kind: Service, name: web}]"),
			want:    "its owner, Service web, is gone",
		},
		"an owner that cannot be read": {
			objects:   objects("Secret shop/a | ownerReferences: [{apiVersion: v1, kind: Service, name: web}]"),
			forbidden: []string{"Service"},
		},
		"one owner of two": {
			objects: objects("Secret shop/a | ownerReferences: [{apiVersion: v1, kind: Service, name: web}, "+
				"{apiVersion: v1, kind: Service, name: api}]", "Service shop/api"),
		},
		"an owner under an old group": {
			objects: objects("Secret shop/a | ownerReferences: [{apiVersion: old.acme.io/v1, kind: Widget, name: db}]",
				"Widget shop/db"),
		},
		"an owner's kind that is gone": {
			objects: objects("Secret shop/a |" + ofTenant),
			want:    "its owner, Tenant team, is gone",
		},
		"a Namespace, whoever owned it": {objects: objects("Namespace shop |" + ofTenant)},
		"a Helm release that is gone": {
			objects: objects("Secret shop/a |" + ofHelm + "}"),
			want:    "its Helm release, shop/web, is gone",
		},
		"what it left on purpose": {
			objects: objects("Secret shop/a |" + ofHelm + ", helm.sh/resource-policy: keep}"),
		},
		"what its successor mounts": {
			objects: objects("Secret shop/a |"+ofHelm+"}",
				"Pod shop/new || spec: {volumes: [{name: a, secret: {secretName: a}}]}"),
		},
		"records that cannot be read": {
			objects:   objects("Service shop/a |" + ofHelm + "}"),
			forbidden: []string{"Secret"},
		},
		"a chart applied without Helm": {objects: objects("Secret shop/a | labels: {app.kubernetes.io/managed-by: Helm}")},
		"a hook of such a chart": {
			objects: objects("Job shop/a | labels: {app.kubernetes.io/instance: web}, annotations: {helm.sh/hook: pre-install}",
				"Service shop/web | labels: {app.kubernetes.io/instance: web}"),
		},
		"a kapp app that is gone": {objects: objects(ofKapp), want: "its kapp app is gone"},
		"a kapp app that is there": {
			objects: objects(ofKapp, `ConfigMap apps/web | labels: {kapp.k14s.io/is-app: ""} | `+
				`data: {spec: '{"labelKey":"kapp.k14s.io/app","labelValue":"17"}'}`),
		},
		"a Kustomization that is gone": {
			objects: objects(ofFlux, "Namespace flux"),
			want:    "its manager, Kustomization flux/apps, is not in this cluster",
		},
		"one in another cluster": {objects: objects(ofFlux)},
		"an Application that is gone": {
			objects: objects(ofArgo + "}"),
			want:    "its manager, Application web, is not in this cluster",
		},
		"an Application that is there": {objects: objects(ofArgo+"}", "Application argocd/web")},
		"another Argo CD's":            {objects: objects(ofArgo + ", argocd.argoproj.io/installation-id: hub}")},
		"a StatefulSet that is gone":   {objects: objects(ofSet), want: "a claim of a StatefulSet that is gone"},
		"one that is scaled down": {
			objects: objects(ofSet,
				"StatefulSet shop/db || spec: {replicas: 0, volumeClaimTemplates: [{metadata: {name: data}}]}"),
		},
		"one that cannot be read":         {objects: objects(ofSet), forbidden: []string{"StatefulSet"}},
		"a claim that only looks its own": {objects: objects("PersistentVolumeClaim shop/data-db-3 | labels: {app: db}")},
		"a controller that is gone": {
			objects: append(objects(guarded), abandoned...),
			want:    "the controller of its finalizer acme.io/cleanup is gone",
		},
		"one that runs": {objects: append(objects(guarded), operator...)},
		"one that leads from outside": {
			objects: append(objects(guarded, `Lease ops/leader || `+
				`spec: {renewTime: "2030-01-01T11:59:55.000000Z"}`), abandoned...),
		},
		"only a pipeline's role": {
			objects: slices.Concat(objects(guarded), role("acme", "acme.io"), bound("ci", "acme")),
		},
		"one unseen, and just asked": {objects: objects(guarded + "," + justNow)},
		"one unseen, and long overdue": {
			objects: objects(guarded + "," + longAgo),
			want:    "the controller of its finalizer acme.io/cleanup is gone",
		},
		"an APIService with no Service": {
			objects: objects("APIService v1.acme.io || spec: {service: {namespace: ops, name: api}}"),
			want:    "it calls Service ops/api, which is gone",
		},
		"a binding that also has a group": {
			objects: append(objects("ClusterRoleBinding a || roleRef: {name: acme}, "+
				"subjects: [{kind: ServiceAccount, namespace: ops, name: gone}, {kind: Group, name: ops}]"),
				role("acme", "acme.io")...),
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, test.forbidden, test.objects...)
			var got, want []string
			c.Fill(func(s *snapshot.Snapshot) {
				got = nil
				for _, o := range Orphans(s, now, "") {
					got = append(got, o.String()+": "+o.Reason)
				}
			})
			if test.want != "" {
				want = []string{c.Objects[0].String() + ": " + test.want}
			}
			require.Equal(t, want, got)
		})
	}
}
