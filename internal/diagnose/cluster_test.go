package diagnose

import (
	"testing"
	"time"

	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/snapshot/snapshottest"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// Times of deletion, as metadata.
const (
	justNow = `deletionTimestamp: "2030-01-01T11:59:58Z"`
	longAgo = `deletionTimestamp: "2030-01-01T11:00:00Z"`
)

// cluster is a cluster in memory.
type cluster struct{ *snapshottest.Cluster }

// newCluster takes objects as snapshottest.New does.
func newCluster(t *testing.T, forbidden []string, objects ...string) cluster {
	c := snapshottest.New(t, objects...)
	c.Forbidden = forbidden
	return cluster{c}
}

func (c cluster) explain(subjects ...Subject) (findings []Finding) {
	c.Fill(func(s *snapshot.Snapshot) { findings, _ = Explain(s, Context{Now: now}, subjects) })
	return findings
}

// bound gives an account in the namespace "ops" a ClusterRole.
func bound(account, role string) []string {
	return []string{
		"ServiceAccount ops/" + account,
		"ClusterRoleBinding " + account + "|| roleRef: {kind: ClusterRole, name: " + role + "}, " +
			"subjects: [{kind: ServiceAccount, namespace: ops, name: " + account + "}]",
	}
}

func role(name, group string) []string {
	return []string{"ClusterRole " + name + `|| rules: [{apiGroups: ["` + group + `"], resources: ["*"], verbs: ["*"]}]`}
}

// running is a Deployment in "ops" with a ready Pod, which runs as the account of its name.
func running(name string) []string {
	return []string{
		"Deployment ops/" + name + "|| spec: {template: {metadata: {labels: {app: " + name + "}}, " +
			"spec: {serviceAccountName: " + name + "}}}",
		"Pod ops/" + name + "-1 | labels: {app: " + name + `}, ` +
			`ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: ` + name + `}] ` +
			`| status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`,
	}
}

func objects(texts ...string) []string { return texts }
