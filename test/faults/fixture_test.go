//go:build linux

package faults

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

const (
	// canary is in every Secret and Helm value, and must turn up nowhere else.
	canary = "canary-51c7e0d2b94a"
	// Nobody clears holdFinalizer. The fixture clears slowFinalizer soon after a deletion.
	holdFinalizer = "example.com/hold"
	slowFinalizer = "example.com/slow"

	clearFinalizersPatch = `{"metadata":{"finalizers":null}}`
	keepPatch            = `{"metadata":{"annotations":{"teardown.dev/keep":"true"}}}`
)

// fixture is a job's spec, and a model of what must come of it. The model shares
// no code with the planner.
type fixture struct {
	spec *v1.Spec
	// namespaces are those that the job may change. The first is the spec's.
	namespaces []string
	objects    []*object
	// tree holds the objects that own one another. bystander is an object that the job does not name.
	tree      []*object
	bystander *object
	// order holds pairs, of which the first must be gone before the second's DELETE is sent.
	order [][2]testcluster.Ref
	// hook is a Helm hook's object, if there is one.
	hook testcluster.Ref

	user, token string
}

// object is one object of a fixture.
type object struct {
	testcluster.Ref
	owners []*object
	// A named object is a target, or inside one.
	named, kept bool
	// obstacle is what the job must name as the reason why it stays.
	obstacle string
	// forced is the finalizer that a rule removes.
	forced string
}

// isUnderKept reports whether the object, or any owner above it, is marked as kept.
func (x *object) isUnderKept() bool {
	return x.kept || slices.ContainsFunc(x.owners, (*object).isUnderKept)
}

// mustStay reports whether the job must not delete the object.
func (x *object) mustStay() bool {
	if x.isUnderKept() {
		return true
	}
	return !x.named && (len(x.owners) == 0 || slices.ContainsFunc(x.owners, (*object).mustStay))
}

// A part adds objects to a scenario's fixture.
type part func(*scenario)

// randomParts picks parts at random.
func randomParts(t *scenario) {
	trees(t)
	extras := []part{ordered, workload, stuck, forced, helmRelease, namespaceToDelete, crdToDelete}
	if t.random.IntN(4) == 0 {
		// These need no rights beyond the namespace.
		extras = append(extras[:5], limitedCaller)
	}
	for _, extra := range extras {
		if t.random.IntN(5) < 2 {
			extra(t)
		}
	}
}

func manifestOf(kind, name string, metadata ...string) string {
	fields := strings.Join(append([]string{"name: " + name}, metadata...), ", ")
	text := fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {%s}\n", kind, fields)
	if kind == "Secret" {
		text += "stringData: {password: " + canary + "}\n"
	}
	return text
}

func ownerReferences(owners ...*object) string {
	var references []string
	for _, o := range owners {
		reference := fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %q}", o.APIVersion, o.Kind, o.Name, o.UID)
		references = append(references, reference)
	}
	return "ownerReferences: [" + strings.Join(references, ", ") + "]"
}

// put applies a manifest, adds its objects to the model, and returns the last. A named one is also a target.
func (t *scenario) put(manifest string, model object) *object {
	t.Helper()
	if model.named {
		t.target(&v1.Target{Target: &v1.Target_Manifest{Manifest: manifest}})
	}
	return t.model(model, must(t.cluster.Apply(t.ctx, t.namespaces[0], manifest))(t)...)
}

func (t *scenario) model(model object, refs ...testcluster.Ref) (last *object) {
	for _, ref := range refs {
		model.Ref = ref
		last = new(model)
		t.objects = append(t.objects, last)
	}
	return last
}

func (t *scenario) target(target *v1.Target) { t.spec.Targets = append(t.spec.Targets, target) }

func (t *scenario) rule(x *object, rule *v1.Rule) {
	rule.Match = &v1.Match{Kind: x.Kind, Name: x.Name}
	t.spec.Rules = append(t.spec.Rules, rule)
}

// trees are ConfigMaps and Secrets that own one another. Their roots are named
// or selected. Some are kept, slow to go, or shared with a bystander.
func trees(t *scenario) {
	t.bystander = t.put(manifestOf("ConfigMap", "bystander"), object{})
	selector := &v1.Selector{Kinds: []string{"cm", "secrets"}, Labels: "selected=true"}
	t.target(&v1.Target{Target: &v1.Target_Selector{Selector: selector}})
	markers := []string{
		"teardown.dev/keep: 'true'",
		"helm.sh/resource-policy: keep",
		"kapp.k14s.io/delete-strategy: orphan",
	}
	for i := range 20 + t.random.IntN(20) {
		var x object
		var metadata []string
		kind := []string{"ConfigMap", "Secret"}[t.random.IntN(2)]
		labels := "part: tree"
		selected := false
		if i < 3 || t.random.IntN(3) == 0 {
			selected = t.random.IntN(2) == 0
			x.named = !selected
		} else {
			x.owners = []*object{t.tree[t.random.IntN(i)]}
			second := []*object{t.bystander, t.tree[t.random.IntN(i)]}[t.random.IntN(2)]
			if t.random.IntN(5) == 0 && second != x.owners[0] {
				x.owners = append(x.owners, second)
			}
			metadata = append(metadata, ownerReferences(x.owners...))
		}
		x.kept = i > 0 && t.random.IntN(8) == 0
		byRule := t.random.IntN(3) == 0
		if x.kept && !byRule {
			metadata = append(metadata, "annotations: {"+markers[t.random.IntN(len(markers))]+"}")
		}
		if kind == "ConfigMap" && t.random.IntN(5) == 0 {
			metadata = append(metadata, "finalizers: ["+slowFinalizer+"]")
		}
		if selected {
			labels += ", selected: 'true'"
		}
		added := t.put(manifestOf(kind, fmt.Sprint("tree-", i), append(metadata, "labels: {"+labels+"}")...), x)
		added.named = added.named || selected
		t.tree = append(t.tree, added)
		if x.kept && byRule {
			t.rule(added, &v1.Rule{Keep: new(true)})
		}
	}
}

// ordered is a chain, in which each link is slow to go.
func ordered(t *scenario) {
	var then *object
	for i := range 3 {
		metadata := []string{"finalizers: [" + slowFinalizer + "]"}
		byRule := t.random.IntN(2) == 0
		if then != nil && !byRule {
			dependency := fmt.Sprintf("/namespaces/%s/ConfigMap/%s", then.Namespace, then.Name)
			metadata = append(metadata, "annotations: {config.kubernetes.io/depends-on: "+dependency+"}")
		}
		first := t.put(manifestOf("ConfigMap", fmt.Sprint("link-", i), metadata...), object{named: true})
		if then != nil {
			t.order = append(t.order, [2]testcluster.Ref{first.Ref, then.Ref})
			if byRule {
				t.rule(first, &v1.Rule{Before: []*v1.Match{{Name: then.Name}}})
			}
		}
		then = first
	}
}

// workload is a Deployment, whose controllers recreate a ReplicaSet or Pod that is deleted too early.
func workload(t *scenario) {
	deployment := t.put(testcluster.Deployment("web", 2), object{named: true})
	t.await("the Pods", func() bool {
		all := must(t.cluster.Inventory(t.ctx, t.namespaces[0]))(t)
		if len(all.OfKind("Pod")) < 2 {
			return false
		}
		t.model(object{owners: []*object{deployment}}, append(all.OfKind("ReplicaSet"), all.OfKind("Pod")...)...)
		return true
	})
}

func stuck(t *scenario) {
	manifest := manifestOf("ConfigMap", "stuck", "finalizers: ["+holdFinalizer+"]")
	x := t.put(manifest, object{named: true, obstacle: holdFinalizer})
	t.rule(x, &v1.Rule{Timeout: "5s"})
}

func forced(t *scenario) {
	manifest := manifestOf("ConfigMap", "forced", "finalizers: ["+holdFinalizer+"]")
	x := t.put(manifest, object{named: true, forced: holdFinalizer})
	t.rule(x, &v1.Rule{Timeout: "5s", RemoveFinalizers: []string{holdFinalizer}})
}

func namespaceToDelete(t *scenario) {
	name := must(t.cluster.NewNamespace(t.ctx, "going"))(t)
	t.namespaces = append(t.namespaces, name)
	t.target(&v1.Target{Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: "Namespace", Name: name}}})
	namespace := must(t.cluster.Get(t.ctx, testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: name}))(t)
	t.model(object{named: true}, testcluster.RefTo(namespace))
	contents := testcluster.ConfigMaps(3) + manifestOf("Secret", "inside")
	t.model(object{named: true}, must(t.cluster.Apply(t.ctx, name, contents))(t)...)
}

func (t *scenario) group() string { return t.namespaces[0] + ".example.com" }

func (t *scenario) widget(name string) string {
	return fmt.Sprintf("---\n{apiVersion: %s/v1, kind: Widget, metadata: {name: %s}}\n", t.group(), name)
}

func crdToDelete(t *scenario) {
	crd := t.put(testcluster.WidgetCRD(t.group()), object{named: true})
	widget := t.put(t.widget("one")+t.widget("two"), object{named: true})
	t.order = append(t.order, [2]testcluster.Ref{widget.Ref, crd.Ref})
}

// helmRelease has a hook that must run, and members that go before its record.
func helmRelease(t *scenario) {
	namespace := t.namespaces[0]
	owned := "labels: {app.kubernetes.io/managed-by: Helm}, " +
		"annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: " + namespace + "}"
	member := t.put(manifestOf("ConfigMap", "member", owned)+manifestOf("Secret", "member", owned), object{})
	t.hook = testcluster.Ref{APIVersion: "v1", Kind: "Secret", Namespace: namespace, Name: "hook"}
	record := t.put(helmRecord(t, map[string]any{
		"manifest": manifestOf("ConfigMap", "member") + manifestOf("Secret", "member"),
		"hooks": []any{map[string]any{
			"name": "hook", "kind": "Secret", "path": "web/templates/hook.yaml", "manifest": manifestOf("Secret", "hook"),
			"events": []string{"pre-delete"}, "delete_policies": []string{"hook-succeeded"},
		}},
	}), object{})
	for _, x := range t.objects[len(t.objects)-3:] {
		x.named = true
	}
	t.order = append(t.order, [2]testcluster.Ref{member.Ref, record.Ref})
	t.target(&v1.Target{Target: &v1.Target_HelmRelease{HelmRelease: &v1.ReleaseTarget{Name: "web"}}})
}

// helmRecord is the Secret of a deployed release named web, with more fields.
func helmRecord(t *scenario, fields map[string]any) string {
	fields["name"] = "web"
	fields["namespace"] = t.namespaces[0]
	fields["version"] = 1
	fields["info"] = map[string]any{"status": "deployed"}
	fields["config"] = map[string]any{"password": canary}
	fields["chart"] = map[string]any{"metadata": map[string]any{"name": "web", "version": "1.0.0", "apiVersion": "v2"}}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	require.NoError(t, json.NewEncoder(packer).Encode(fields))
	require.NoError(t, packer.Close())
	encoded := base64.StdEncoding.EncodeToString(packed.Bytes())
	return `{apiVersion: v1, kind: Secret, type: helm.sh/release.v1, stringData: {release: "` + encoded + `"},
  metadata: {name: sh.helm.release.v1.web.v1, labels: {owner: helm, name: web, status: deployed, version: "1"}}}`
}

// limitedCaller runs the job as an account that may not delete one of its targets.
func limitedCaller(t *scenario) {
	account := must(t.cluster.Account(t.ctx, t.namespaces[0], "caller",
		testcluster.Rule(",apps", "configmaps,secrets,pods,deployments,replicasets", "get,list,watch,create,patch,delete"),
		testcluster.Rule("", "limitranges", "get,list")))(t)
	t.user = account.User
	t.token = account.Token
	t.model(object{}, account.Objects...)
	t.put(manifestOf("LimitRange", "off-limits"), object{named: true, obstacle: "cannot delete"})
}

// gated adds an object that holds the trees back until the test opens it.
func gated(t *scenario) {
	t.gate = t.put(manifestOf("ConfigMap", "gate", "finalizers: ["+holdFinalizer+"]"), object{named: true})
	t.rule(t.gate, &v1.Rule{Timeout: "10m", Before: []*v1.Match{{Labels: "part=tree"}}})
}

func (t *scenario) awaitGate() {
	t.Helper()
	t.await("the job to reach the gate", func() bool {
		return must(t.cluster.Get(t.ctx, t.gate.Ref))(t).GetDeletionTimestamp() != nil
	})
}

func (t *scenario) openGate() {
	require.NoError(t, t.cluster.Patch(t.ctx, t.gate.Ref, clearFinalizersPatch))
}

// finalizeSlowly acts as the controller of slowFinalizer, until the test ends.
func (t *scenario) finalizeSlowly() {
	ctx, stop := context.WithCancel(t.ctx)
	var running sync.WaitGroup
	namespace := t.namespaces[0]
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			list, err := t.cluster.Typed.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
			if err != nil {
				return
			}
			for _, o := range list.Items {
				if o.DeletionTimestamp != nil && slices.Contains(o.Finalizers, slowFinalizer) {
					// A failure is tried again in the next round.
					_ = t.cluster.Patch(ctx, testcluster.Ref{APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: o.Name},
						fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"finalizers":null}}`, o.ResourceVersion))
				}
			}
		}, 300*time.Millisecond)
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
}
