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
	// Nobody clears the finalizer hold. The scene clears slow soon after a deletion.
	hold = "example.com/hold"
	slow = "example.com/slow"

	release = `{"metadata":{"finalizers":null}}`
	mark    = `{"metadata":{"annotations":{"teardown.dev/keep":"true"}}}`
)

// scene is a job's spec, and a model of what must come of it. The model shares
// no code with the planner.
type scene struct {
	spec *v1.Spec
	// namespaces are those that the job may change. The first is the spec's.
	namespaces []string
	things     []*thing
	// tree are the things that own one another, and bystander one that the job does not name.
	tree      []*thing
	bystander *thing
	// order holds pairs, of which the first must be gone before the second is asked.
	order [][2]testcluster.Ref
	// hook is a Helm hook's object, if there is one.
	hook testcluster.Ref

	user, token string
}

// thing is one object of a scene.
type thing struct {
	testcluster.Ref
	owners []*thing
	// named things are targets, or inside one.
	named, kept bool
	// obstacle is what the job must name as the reason why it stays.
	obstacle string
	// forced is the finalizer that a rule removes.
	forced string
}

func (x *thing) sheltered() bool { return x.kept || slices.ContainsFunc(x.owners, (*thing).sheltered) }

func (x *thing) spared() bool {
	return x.sheltered() || !x.named && (len(x.owners) == 0 || slices.ContainsFunc(x.owners, (*thing).spared))
}

// A part adds objects to a trial's scene.
type part func(*trial)

// anything picks parts at random.
func anything(t *trial) {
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
	text := fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {%s}\n", kind, strings.Join(append([]string{"name: " + name}, metadata...), ", "))
	if kind == "Secret" {
		text += "stringData: {password: " + canary + "}\n"
	}
	return text
}

func ownerReferences(owners ...*thing) string {
	var references []string
	for _, o := range owners {
		references = append(references, fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %q}", o.APIVersion, o.Kind, o.Name, o.UID))
	}
	return "ownerReferences: [" + strings.Join(references, ", ") + "]"
}

// put applies a manifest, and returns the last of its things. A named one is also a target.
func (t *trial) put(manifest string, model thing) *thing {
	t.Helper()
	if model.named {
		t.target(&v1.Target{Target: &v1.Target_Manifest{Manifest: manifest}})
	}
	return t.model(model, must(t.cluster.Apply(t.ctx, t.namespaces[0], manifest))(t)...)
}

func (t *trial) model(model thing, refs ...testcluster.Ref) (last *thing) {
	for _, model.Ref = range refs {
		last = new(model)
		t.things = append(t.things, last)
	}
	return last
}

func (t *trial) target(target *v1.Target) { t.spec.Targets = append(t.spec.Targets, target) }

func (t *trial) rule(x *thing, rule *v1.Rule) {
	rule.Match = &v1.Match{Kind: x.Kind, Name: x.Name}
	t.spec.Rules = append(t.spec.Rules, rule)
}

// trees are ConfigMaps and Secrets that own one another. Their roots are named
// or selected. Some are kept, slow to go, or shared with a bystander.
func trees(t *trial) {
	t.bystander = t.put(manifestOf("ConfigMap", "bystander"), thing{})
	t.target(&v1.Target{Target: &v1.Target_Selector{Selector: &v1.Selector{Kinds: []string{"cm", "secrets"}, Labels: "selected=true"}}})
	markers := []string{"teardown.dev/keep: 'true'", "helm.sh/resource-policy: keep", "kapp.k14s.io/delete-strategy: orphan"}
	for i := range 20 + t.random.IntN(20) {
		var x thing
		var metadata []string
		kind, labels := []string{"ConfigMap", "Secret"}[t.random.IntN(2)], "part: tree"
		selected := false
		if i < 3 || t.random.IntN(3) == 0 {
			selected = t.random.IntN(2) == 0
			x.named = !selected
		} else {
			x.owners = []*thing{t.tree[t.random.IntN(i)]}
			if second := []*thing{t.bystander, t.tree[t.random.IntN(i)]}[t.random.IntN(2)]; t.random.IntN(5) == 0 && second != x.owners[0] {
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
			metadata = append(metadata, "finalizers: ["+slow+"]")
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
func ordered(t *trial) {
	var then *thing
	for i := range 3 {
		metadata, byRule := []string{"finalizers: [" + slow + "]"}, t.random.IntN(2) == 0
		if then != nil && !byRule {
			metadata = append(metadata, fmt.Sprintf("annotations: {config.kubernetes.io/depends-on: /namespaces/%s/ConfigMap/%s}", then.Namespace, then.Name))
		}
		first := t.put(manifestOf("ConfigMap", fmt.Sprint("link-", i), metadata...), thing{named: true})
		if then != nil {
			t.order = append(t.order, [2]testcluster.Ref{first.Ref, then.Ref})
			if byRule {
				t.rule(first, &v1.Rule{Before: []*v1.Match{{Name: then.Name}}})
			}
		}
		then = first
	}
}

// workload is a Deployment, whose controllers put back what goes out of turn.
func workload(t *trial) {
	deployment := t.put(testcluster.Deployment("web", 2), thing{named: true})
	t.await("the Pods", func() bool {
		all := must(t.cluster.Inventory(t.ctx, t.namespaces[0]))(t)
		if len(all.OfKind("Pod")) < 2 {
			return false
		}
		t.model(thing{owners: []*thing{deployment}}, append(all.OfKind("ReplicaSet"), all.OfKind("Pod")...)...)
		return true
	})
}

func stuck(t *trial) {
	t.rule(t.put(manifestOf("ConfigMap", "stuck", "finalizers: ["+hold+"]"), thing{named: true, obstacle: hold}), &v1.Rule{Timeout: "5s"})
}

func forced(t *trial) {
	x := t.put(manifestOf("ConfigMap", "forced", "finalizers: ["+hold+"]"), thing{named: true, forced: hold})
	t.rule(x, &v1.Rule{Timeout: "5s", RemoveFinalizers: []string{hold}})
}

func namespaceToDelete(t *trial) {
	name := must(t.cluster.NewNamespace(t.ctx, "going"))(t)
	t.namespaces = append(t.namespaces, name)
	t.target(&v1.Target{Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: "Namespace", Name: name}}})
	t.model(thing{named: true}, testcluster.RefTo(must(t.cluster.Get(t.ctx, testcluster.Ref{APIVersion: "v1", Kind: "Namespace", Name: name}))(t)))
	t.model(thing{named: true}, must(t.cluster.Apply(t.ctx, name, testcluster.ConfigMaps(3)+manifestOf("Secret", "inside")))(t)...)
}

func (t *trial) group() string { return t.namespaces[0] + ".example.com" }

func (t *trial) widget(name string) string {
	return fmt.Sprintf("---\n{apiVersion: %s/v1, kind: Widget, metadata: {name: %s}}\n", t.group(), name)
}

func crdToDelete(t *trial) {
	crd := t.put(testcluster.WidgetCRD(t.group()), thing{named: true})
	widget := t.put(t.widget("one")+t.widget("two"), thing{named: true})
	t.order = append(t.order, [2]testcluster.Ref{widget.Ref, crd.Ref})
}

// helmRelease has a hook that must run, and members that go before its record.
func helmRelease(t *trial) {
	namespace := t.namespaces[0]
	owned := "labels: {app.kubernetes.io/managed-by: Helm}, annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: " + namespace + "}"
	member := t.put(manifestOf("ConfigMap", "member", owned)+manifestOf("Secret", "member", owned), thing{})
	t.hook = testcluster.Ref{APIVersion: "v1", Kind: "Secret", Namespace: namespace, Name: "hook"}
	record := t.put(helmRecord(t, map[string]any{
		"manifest": manifestOf("ConfigMap", "member") + manifestOf("Secret", "member"),
		"hooks": []any{map[string]any{
			"name": "hook", "kind": "Secret", "path": "web/templates/hook.yaml", "manifest": manifestOf("Secret", "hook"),
			"events": []string{"pre-delete"}, "delete_policies": []string{"hook-succeeded"},
		}},
	}), thing{})
	for _, x := range t.things[len(t.things)-3:] {
		x.named = true
	}
	t.order = append(t.order, [2]testcluster.Ref{member.Ref, record.Ref})
	t.target(&v1.Target{Target: &v1.Target_HelmRelease{HelmRelease: &v1.ReleaseTarget{Name: "web"}}})
}

// helmRecord is the Secret of a deployed release named web, with more fields.
func helmRecord(t *trial, fields map[string]any) string {
	fields["name"], fields["namespace"], fields["version"] = "web", t.namespaces[0], 1
	fields["info"], fields["config"] = map[string]any{"status": "deployed"}, map[string]any{"password": canary}
	fields["chart"] = map[string]any{"metadata": map[string]any{"name": "web", "version": "1.0.0", "apiVersion": "v2"}}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	require.NoError(t, json.NewEncoder(packer).Encode(fields))
	require.NoError(t, packer.Close())
	return `{apiVersion: v1, kind: Secret, type: helm.sh/release.v1, stringData: {release: "` + base64.StdEncoding.EncodeToString(packed.Bytes()) + `"},
  metadata: {name: sh.helm.release.v1.web.v1, labels: {owner: helm, name: web, status: deployed, version: "1"}}}`
}

// limitedCaller runs the job as an account that may not delete one of its targets.
func limitedCaller(t *trial) {
	account := must(t.cluster.Account(t.ctx, t.namespaces[0], "caller",
		testcluster.Rule(",apps", "configmaps,secrets,pods,deployments,replicasets", "get,list,watch,create,patch,delete"),
		testcluster.Rule("", "limitranges", "get,list")))(t)
	t.user, t.token = account.User, account.Token
	t.model(thing{}, account.Objects...)
	t.put(manifestOf("LimitRange", "off-limits"), thing{named: true, obstacle: "cannot delete"})
}

// gated adds an object that holds the trees back until the test opens it.
func gated(t *trial) {
	t.gate = t.put(manifestOf("ConfigMap", "gate", "finalizers: ["+hold+"]"), thing{named: true})
	t.rule(t.gate, &v1.Rule{Timeout: "10m", Before: []*v1.Match{{Labels: "part=tree"}}})
}

func (t *trial) awaitGate() {
	t.Helper()
	t.await("the job to reach the gate", func() bool { return must(t.cluster.Get(t.ctx, t.gate.Ref))(t).GetDeletionTimestamp() != nil })
}

func (t *trial) openGate() { require.NoError(t, t.cluster.Patch(t.ctx, t.gate.Ref, release)) }

// finalizeSlowly plays the controller of the finalizer slow, until the test ends.
func (t *trial) finalizeSlowly() {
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
				if o.DeletionTimestamp != nil && slices.Contains(o.Finalizers, slow) {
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
