package e2e

import (
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

const shopApp = "targets: [{kappApp: {name: shop}}]\n"

func (w *world) kappValue(app string) string {
	return fmt.Sprint(crc32.ChecksumIEEE([]byte(w.namespace + app)))
}

// deployKappApp leaves what kapp deploy would: the members, then two changes, then the record.
func (w *world) deployKappApp(app, record, manifest string) testcluster.Refs {
	value := w.kappValue(app)
	members := w.apply(manifest)
	var kinds []string
	for _, ref := range members {
		group := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).Group
		kinds = append(kinds, fmt.Sprintf(`{"Group":%q,"Kind":%q}`, group, ref.Kind))
		w.patch(ref, fmt.Sprintf(`metadata: {labels: {kapp.k14s.io/app: %q}, `+
			`annotations: {kapp.k14s.io/identity: "v1;%s/%s/%s/%s;%s"}}`,
			value, ref.Namespace, group, ref.Kind, ref.Name, ref.APIVersion))
	}
	return append(members, w.apply(
		configMap(app+"-change-new",
			`labels: {kapp.k14s.io/is-app-change: "", kapp.k14s.io/app-change-app-label: "`+value+`"}`)+
			configMap(app+"-change-old", `labels: {kapp.k14s.io/is-app-change: "", kapp.k14s.io/app-change-app: `+app+`}`)+
			configMap(record, `labels: {kapp.k14s.io/is-app: ""}`)+
			fmt.Sprintf(`data: {spec: '{"labelKey":"kapp.k14s.io/app","labelValue":%q,`+
				`"lastChange":{"namespaces":["(cluster)",%q]},"usedGKs":[%s]}'}`,
				value, w.namespace, strings.Join(kinds, ",")))...)
}

func TestAKappAppGoesUnderEitherRecordName(t *testing.T) {
	for _, record := range []string{"shop", "shop.apps.k14s.io"} {
		t.Run(record, func(t *testing.T) {
			w := newWorld(t)
			label := `labels: {kapp.k14s.io/app: "` + w.kappValue("shop") + `"}`
			app := w.deployKappApp("shop", record, testcluster.Deployment("web", 2)+
				bare("rbac.authorization.k8s.io/v1", "ClusterRole", w.namespace)+
				configMap("elsewhere", "namespace: "+w.newNamespace())+
				configMap("a-database", "annotations: {kapp.k14s.io/change-group: db}")+
				configMap("b-client", "annotations: {kapp.k14s.io/change-rule: delete before deleting db}"))
			w.apply(configMap("claimed", label, `annotations: {kapp.k14s.io/owned-for-deletion: ""}`))
			all := append(w.inventory(10), app...)
			others := append(w.deployKappApp("other", "other", configMap("neighbour")),
				w.apply(configMap("copy", label,
					"annotations: {kapp.k14s.io/identity: 'v1;"+w.namespace+"//ConfigMap/b-client;v1'}"))...)

			job := w.run(w.spec(shopApp), v1.Job_SUCCEEDED)

			w.requireGone(all...)
			w.requireAlive(others...)
			w.requireChanges("delete configmaps/b-client", "delete configmaps/a-database",
				"delete configmaps/shop-change-old", "delete configmaps/"+record)
			require.Contains(t, job.leftBehind()["copy"], "not marked as belonging")
			require.Len(t, job.GetLeftovers(), 1)
		})
	}
}

func TestWhatKappOrphansKeepsItsPodsAndLosesItsLabel(t *testing.T) {
	w := newWorld(t)
	label := `kapp.k14s.io/app: "` + w.kappValue("shop") + `"`
	orphan := "annotations: {kapp.k14s.io/delete-strategy: orphan}"
	app := w.deployKappApp("shop", "shop", bare("apps/v1", "Deployment", "db", orphan)+`spec:
  selector: {matchLabels: {`+label+`}}
  template:
    metadata: {labels: {`+label+`}}
    spec: {containers: [{name: main, image: example.invalid/db}]}
`+configMap("settings"))
	pods := w.inventory(7).OfKind("Pod")

	job := w.run(w.spec(shopApp), v1.Job_SUCCEEDED)

	job.expect("Deployment", "db", v1.Resource_KEPT)
	w.requireAlive(append(pods, app[0])...)
	w.requireGone(app[1:]...)
	require.Equal(t, map[string]any{"kapp.k14s.io/orphaned": ""}, w.liveField(app[0], "metadata", "labels"))
}

func TestAKappRecordSurvivesFailure(t *testing.T) {
	w := newWorld(t)
	app := w.deployKappApp("shop", "shop", configMap("stuck", held)+bare("v1", "Secret", "password"))
	record := app[len(app)-1]

	restricted := must(w.cluster.Account(w.ctx, w.namespace, "blind", testcluster.Rule("", "configmaps", "*")))(t)
	require.Contains(t, w.as(restricted.Token).run(w.spec(shopApp), v1.Job_FAILED).GetMessage(), "secrets is forbidden")
	w.requireAlive(app...)

	rights := testcluster.Rule("", "configmaps,secrets", "*")
	limited := w.as(must(w.cluster.Account(w.ctx, w.namespace, "modest", rights))(t).Token)
	job := limited.run(w.spec(shopApp+"rules: [{match: {kind: cm, name: stuck}, timeout: 1s}]"), v1.Job_FAILED)
	w.requireGone(app[1])
	w.requireAlive(app[2:]...)

	spec := w.liveField(record, "data", "spec")
	w.patch(record, `data: {spec: '{"labelKey": "kapp.k14s.io/app"}'}`)
	require.Contains(t, w.run(w.spec(shopApp), v1.Job_REFUSED).GetRefusals()[0].GetMessage(), "corrupt")

	w.patch(record, fmt.Sprintf("data: {spec: %q}", spec))
	w.release(app[0])
	limited.retried(&v1.RetryJobRequest{Id: job.GetId()}, v1.Job_SUCCEEDED)
	w.requireGone(app...)
}
