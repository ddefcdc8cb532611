package target

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

const (
	// KappLabel ties an object to its app. Its value is a timestamp, not the name.
	KappLabel       = "kapp.k14s.io/app"
	kappRecordLabel = "kapp.k14s.io/is-app"
	kappSuffix      = ".apps.k14s.io"
)

// KappOrphan is the patch with which kapp lets go of an object that it keeps.
func KappOrphan() object.Patch {
	return object.Patch{"metadata": object.Patch{"labels": object.Patch{KappLabel: nil, "kapp.k14s.io/orphaned": ""}}}
}

func kappName(app *v1.ReleaseTarget) string {
	return "kapp app " + app.GetNamespace() + "/" + app.GetName()
}

type kappRecord struct {
	LabelKey, LabelValue string
	LastChange           struct{ Namespaces []string }
	UsedGKs              []schema.GroupKind
}

// KappValue returns the label value of the app that a ConfigMap records, if it is a record.
func KappValue(s *object.Snapshot, o *object.Object) (value string, isRecord bool) {
	if _, isRecord = o.Labels[kappRecordLabel]; !isRecord {
		return "", false
	}
	var record kappRecord
	if body := object.BodyOf[corev1.ConfigMap](s, o.Ref()); body == nil || json.Unmarshal([]byte(body.Data["spec"]), &record) != nil {
		return "", true
	}
	return record.LabelValue, true
}

func (g *gatherer) kapp(app *v1.ReleaseTarget) *Release {
	name := strings.TrimSuffix(app.GetName(), kappSuffix)
	// An app's objects can be anywhere, and its record does not list them.
	g.Scan("")
	var found *object.Object
	for _, candidate := range []string{name + kappSuffix, name} {
		o, err := g.Body(object.Ref{Kind: object.ConfigMap, Namespace: app.GetNamespace(), Name: candidate})
		if err != nil {
			g.fail(fmt.Errorf("looking for %s: %w", kappName(app), err))
			return nil
		}
		if o != nil && found == nil {
			if _, isRecord := o.Labels[kappRecordLabel]; isRecord {
				found = o
			}
		}
	}
	if found == nil {
		g.missing(kappName(app))
		return nil
	}
	var record kappRecord
	body, _ := found.Body.(*corev1.ConfigMap)
	if body == nil || json.Unmarshal([]byte(body.Data["spec"]), &record) != nil || record.LabelKey == "" || record.LabelValue == "" {
		g.Findings.Refuse(v1.Refusal_INVALID_TARGET, "the record of "+kappName(app)+" is corrupt",
			"delete the app's objects by manifest or selector, and then the record by name", found)
		return nil
	}

	r := &Release{Name: kappName(app), Records: []*object.Object{found}, Relabel: true}
	// Where the cluster cannot be listed, these namespaces still can.
	namespaces := slices.DeleteFunc(record.LastChange.Namespaces, func(name string) bool { return name == "" || checkNamespace(name) != nil })
	if g.Scan(app.GetNamespace()); len(namespaces) == 0 {
		namespaces = []string{app.GetNamespace()}
	}
	for _, namespace := range namespaces {
		g.Scan(namespace)
		// Members that nobody can see would lose the only record that leads to them.
		for _, kind := range record.UsedGKs {
			t, err := g.Served(kind)
			if t != nil && t.Can("list") {
				_, err = g.List(kind, namespace)
			}
			if err != nil {
				g.fail(fmt.Errorf("listing the %s objects of %s: %w", kind, r.Name, err))
			}
		}
	}
	for _, o := range g.Contents("") {
		if o.Labels[record.LabelKey] == record.LabelValue && o.UID != found.UID {
			g.kappMember(r, o, map[string]string{record.LabelKey: record.LabelValue})
		}
	}
	for _, o := range g.Known(object.ConfigMap, app.GetNamespace()) {
		_, isChange := o.Labels["kapp.k14s.io/is-app-change"]
		byValue := o.Labels["kapp.k14s.io/app-change-app-label"]
		if isChange && (byValue == record.LabelValue || byValue == "" && o.Labels["kapp.k14s.io/app-change-app"] == name) {
			r.Records = append(r.Records, o)
		}
	}
	return r
}

// kappMember enrols an object if kapp itself put the label there. Controllers
// copy labels to what they make, but the identity then describes the original.
func (g *gatherer) kappMember(r *Release, o *object.Object, badges map[string]string) {
	identity := fmt.Sprintf("v1;%s/%s/%s/%s;", o.Namespace, o.Type.Group, o.Type.Kind, o.Name)
	_, adopted := o.Annotations["kapp.k14s.io/owned-for-deletion"]
	written := o.Annotations["kapp.k14s.io/identity"]
	asProject := fmt.Sprintf("v1;/%s/%s/%s;", object.Project.Group, object.Project.Kind, o.Name)
	viaProject := o.Is(object.Namespace) && strings.HasPrefix(written, asProject)
	if adopted || viaProject || strings.HasPrefix(written, identity) {
		e := Entry{Ref: o.Ref(), Object: o, ViaProject: viaProject}
		if o.Is(object.Namespace) && slices.Contains(object.SystemNamespaces, o.Name) {
			e.Spare = "kapp leaves the system's Namespaces"
		}
		g.enrol(r, e, badges)
		return
	}
	g.pass(r, o, badges)
}
