//go:build linux

package faults

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// These share a second cluster, one after the other.
func TestWithAnotherCluster(t *testing.T) {
	t.Parallel()
	other := suite.OwnCluster(t, testcluster.Options{})
	t.Run("the API server restarts", func(t *testing.T) { restartAPIServer(t, other) })
	t.Run("F39", func(t *testing.T) { swapClusters(t, other) })
}

// swapClusters (F39) puts another cluster behind the job's address, while the job runs or before it resumes.
// That cluster has objects of the same names, or none of them.
func swapClusters(t *testing.T, other *testcluster.Cluster) {
	for name, c := range map[string]struct {
		host               hostType
		namesakes, resumes bool
	}{
		"running into namesakes":  {host: onBolt, namesakes: true},
		"running into nothing":    {host: inCommand},
		"resuming into namesakes": {host: inCommand, namesakes: true, resumes: true},
		"resuming into nothing":   {host: onBolt, resumes: true},
	} {
		t.Run(name, func(test *testing.T) {
			test.Parallel()
			t := newScenario(test, shared, c.host, *firstSeed, trees, gated)
			namespace := t.namespaces[0]
			namesakes := manifestOf("Namespace", namespace)
			for _, x := range t.objects {
				if c.namesakes {
					namesakes += manifestOf(x.Kind, x.Name, "labels: {selected: 'true'}")
				}
			}
			otherObjects := must(other.Apply(t.ctx, namespace, namesakes))(t)
			t.start()
			t.awaitGate()
			t.newToken.Store(&other.Token)
			if c.resumes {
				t.restart(func() { t.proxy.SetUpstream(other) })
			} else {
				t.proxy.SetUpstream(other)
			}

			if c.resumes && c.host.name == inCommand.name {
				// The command does not resume at all, so the job can still go on in its own cluster.
				require.ErrorContains(t, <-t.result, "the cluster differs")
			} else {
				e := t.requirePromises()
				require.Equal(t, v1.Job_FAILED, e.job.GetState())
				require.Contains(t, e.job.GetMessage(), "the cluster differs")
			}
			require.ElementsMatch(t, otherObjects, must(other.Remaining(t.ctx, otherObjects))(t))
			require.False(t, slices.ContainsFunc(must(other.Audit())(t), func(a testcluster.AuditEntry) bool {
				return byTeardown(a) && tookEffect(a) && a.Object.Namespace == namespace
			}), "the other cluster was changed")
		})
	}
}

func restartAPIServer(test *testing.T, cluster *testcluster.Cluster) {
	var scenarios []*scenario
	gate := testcluster.NewGate()
	for i, h := range []hostType{onBolt, inCommand} {
		// The API server answers before it has loaded the roles that a limited caller needs.
		t := newScenario(test, cluster, h, *firstSeed+uint64(i), trees, ordered, limitedCaller)
		reached := make(chan struct{})
		t.setFaults(onChanges(after(3, once(func() { close(reached) }))), onChanges(after(3, gate.Hold)))
		t.start()
		t.await("the job to be under way", func() bool { return isClosed(reached) })
		scenarios = append(scenarios, t)
	}
	require.NoError(test, cluster.StopAPIServer())
	gate.Release()
	require.NoError(test, cluster.StartAPIServer(test.Context()))
	for _, t := range scenarios {
		t.requireCompletion()
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestRightsRevokedMidJob(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed, trees, gated, limitedCaller)
		t.spec.ResourceTimeout = "5s"
		gate := testcluster.NewGate()
		t.start()
		t.awaitGate()
		t.setFaults(testcluster.When(testcluster.Request{Resource: "configmaps"}, onChanges(gate.Hold)),
			testcluster.When(testcluster.Request{Resource: "secrets"}, onChanges(gate.Hold)))
		t.openGate()
		t.await("a second change", func() bool { return isClosed(gate.Reached()) })

		namespace := t.namespaces[0]
		role := testcluster.Ref{
			APIVersion: "rbac.authorization.k8s.io/v1",
			Kind:       "Role",
			Namespace:  namespace,
			Name:       "caller",
		}
		require.NoError(t, t.cluster.Patch(t.ctx, role, `{"rules":null}`))
		caller := must(kubernetes.NewForConfig(t.cluster.ConfigFor(t.token)))(t)
		require.NoError(t, testcluster.Await(t.ctx, "the rights to go", func(ctx context.Context) (bool, error) {
			_, err := caller.CoreV1().ConfigMaps(namespace).Get(ctx, "bystander", metav1.GetOptions{})
			return apierrors.IsForbidden(err), nil
		}))
		gate.Release()

		e := t.requirePromises()
		require.Equal(t, v1.Job_FAILED, e.job.GetState())
		for _, x := range t.tree {
			require.Contains(t, e.live, x.UID, "%s was deleted without the right to", x)
		}
		require.True(t, slices.ContainsFunc(e.resources, func(r *v1.Resource) bool {
			return strings.HasPrefix(r.GetName(), "tree") && strings.Contains(r.GetReason(), "forbidden")
		}), "no reason has the API server's words")
	})
}
