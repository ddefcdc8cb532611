// Package managertest runs a tool on objects that are held in memory, for table tests.
package managertest

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/finding"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/snapshot/snapshottest"
)

// Cluster is a cluster in memory that a tool can read.
type Cluster struct {
	*snapshottest.Cluster
	t *testing.T
}

// New takes objects as snapshottest.New does.
func New(t *testing.T, objects ...string) *Cluster {
	return &Cluster{snapshottest.New(t, objects...), t}
}

// Case is one row of a table: a cluster, a job, and the release that a tool must read.
type Case struct {
	// Objects are as for New. The first is the manager, unless Spec has a target.
	Objects   []string
	Forbidden []string
	// Spec is in YAML.
	Spec  string
	Reach manager.Reach
	// Want is as Describe gives it.
	Want string
}

// Run reads each case's release.
func Run(t *testing.T, tool manager.Tool, cases map[string]Case) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			cluster := New(t, c.Objects...)
			cluster.Forbidden = c.Forbidden
			require.Equal(t, c.Want, cluster.Read(tool, c.Spec, c.Reach))
		})
	}
}

// Read describes the release of a spec's target or, if it has none, of the first object.
func (c *Cluster) Read(tool manager.Tool, specText string, reach manager.Reach) (description string) {
	spec := &v1.Spec{}
	text, err := yaml.YAMLToJSON([]byte("{" + specText + "}"))
	require.NoError(c.t, err)
	require.NoError(c.t, protojson.Unmarshal(text, spec))
	c.Fill(func(s *snapshot.Snapshot) {
		r := &manager.Reader{Snapshot: s, Request: &storev1.Request{Spec: spec}, Findings: &finding.List{}, Reach: reach}
		var release *manager.Release
		if installer, ok := tool.(manager.Installer); ok {
			release = installer.ReadTarget(r, spec.GetTargets()[0])
		} else if o := c.First(); tool.IsManager(o) {
			release = &manager.Release{Name: o.String(), Manager: o}
			tool.Read(r, release)
		}
		description = Describe(release, r)
	})
	return description
}

// Describe gives a release in one line, such as "stopped; deletes a b; keeps c; warns NOT_A_MEMBER".
func Describe(release *manager.Release, r *manager.Reader) string {
	if r.Err != nil {
		return "unreadable"
	}
	parts := []string{"nothing"}
	lists := map[string][]string{}
	if release != nil {
		parts[0] = [...]string{"passive", "stopped", "begun", "first"}[release.Control]
		if release.HandedOver {
			parts[0] = "handed over"
		}
		lists = listsOf(release)
	}
	for _, warning := range r.Findings.Warnings() {
		lists["warns"] = append(lists["warns"], warning.GetType().String())
	}
	for _, refusal := range r.Findings.Refusals() {
		lists["refuses"] = append(lists["refuses"], refusal.GetReason().String())
	}
	verbs := []string{
		"deletes", "beyond native", "awaits", "keeps", "lacks", "runs", "discards", "leaves", "warns", "refuses",
	}
	for _, verb := range verbs {
		if len(lists[verb]) > 0 {
			parts = append(parts, verb+" "+strings.Join(slices.Compact(lists[verb]), " "))
		}
	}
	return strings.Join(parts, "; ")
}

func listsOf(release *manager.Release) map[string][]string {
	lists := map[string][]string{}
	for _, m := range release.Members {
		verb := "deletes"
		switch {
		case m.Object == nil:
			verb = "lacks"
		case m.KeptBecause != "":
			verb = "keeps"
		case m.Await:
			verb = "awaits"
		case m.NativeLeaves != "":
			verb = "beyond native"
		}
		lists[verb] = append(lists[verb], m.Name)
	}
	if release.Uninstall != nil {
		for _, hook := range slices.Concat(release.Uninstall.Pre, release.Uninstall.Post) {
			lists["runs"] = append(lists["runs"], hook.Reference.GetName())
		}
	}
	for _, o := range release.Discards {
		lists["discards"] = append(lists["discards"], o.Name)
	}
	for _, leftover := range release.Leftovers {
		lists["leaves"] = append(lists["leaves"], leftover.Object.Name)
	}
	if release.Ambiguous {
		lists["refuses"] = []string{v1.Refusal_SUSPENDED.String()}
	}
	return lists
}

// Revision is a Helm record of the release "web".
type Revision struct {
	Number int
	Status string
	// Manifest holds its objects, and Hooks the entries of its list of hooks, in YAML.
	Manifest, Hooks string
	// Metadata is more for the record itself.
	Metadata string
}

// String gives the record as New takes it.
func (r Revision) String() string {
	release := fmt.Sprintf("{name: web, namespace: shop, version: %d, info: {status: %s}, manifest: %q, hooks: [%s]}",
		r.Number, r.Status, r.Manifest, r.Hooks)
	// YAML that is wrong makes the record corrupt, which the test then shows.
	text, _ := yaml.YAMLToJSON([]byte(release))
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("Secret sh.helm.release.v1.web.v%[1]d | "+
		"labels: {owner: helm, name: web, version: '%[1]d', status: %[2]s}, %[3]s | data: {release: %[4]s}",
		r.Number, r.Status, r.Metadata, encode([]byte(encode(text))))
}

// HelmMember is a ConfigMap of the release "web", with more labels.
func HelmMember(name, labels string) string {
	return "ConfigMap " + name + " | " +
		"annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: shop}, " +
		"labels: {app.kubernetes.io/managed-by: Helm, " + labels + "}"
}

// ConfigMaps is a manifest for a Revision.
func ConfigMaps(names ...string) string {
	var manifest strings.Builder
	for _, name := range names {
		manifest.WriteString("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}\n")
	}
	return manifest.String()
}

// HelmHook is a Job for a Revision's hooks, with more fields of the hook.
func HelmHook(name, event, more string) string {
	return fmt.Sprintf("{name: %[1]s, events: [%[2]s], "+
		"manifest: '{apiVersion: batch/v1, kind: Job, metadata: {name: %[1]s}}', %[3]s},", name, event, more)
}
