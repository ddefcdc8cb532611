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

// F39: the other cluster has the same names or none of them, and the job meets it running or resuming.
func swapClusters(t *testing.T, other *testcluster.Cluster) {
	for name, c := range map[string]struct {
		host               hosting
		namesakes, resumes bool
	}{
		"running into namesakes":  {host: onBolt, namesakes: true},
		"running into nothing":    {host: inCommand},
		"resuming into namesakes": {host: inCommand, namesakes: true, resumes: true},
		"resuming into nothing":   {host: onBolt, resumes: true},
	} {
		t.Run(name, func(test *testing.T) {
			test.Parallel()
			t := newTrial(test, shared, c.host, *firstSeed, trees, gated)
			namespace := t.namespaces[0]
			namesakes := manifestOf("Namespace", namespace)
			for _, x := range t.things {
				if c.namesakes {
					namesakes += manifestOf(x.Kind, x.Name, "labels: {selected: 'true'}")
				}
			}
			strangers := must(other.Apply(t.ctx, namespace, namesakes))(t)
			t.begin()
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
				e := t.keepsPromises()
				require.Equal(t, v1.Job_FAILED, e.job.GetState())
				require.Contains(t, e.job.GetMessage(), "the cluster differs")
			}
			require.ElementsMatch(t, strangers, must(other.Remaining(t.ctx, strangers))(t))
			require.False(t, slices.ContainsFunc(must(other.Audit())(t), func(a testcluster.AuditEntry) bool {
				return byTeardown(a) && tookEffect(a) && a.Object.Namespace == namespace
			}), "the other cluster was changed")
		})
	}
}

func restartAPIServer(test *testing.T, cluster *testcluster.Cluster) {
	var trials []*trial
	gate := testcluster.NewGate()
	for i, h := range []hosting{onBolt, inCommand} {
		// The API server answers before it has loaded the roles that a limited caller needs.
		t := newTrial(test, cluster, h, *firstSeed+uint64(i), trees, ordered, limitedCaller)
		reached := make(chan struct{})
		t.setWeather(onChanges(after(3, once(func() { close(reached) }))), onChanges(after(3, gate.Hold)))
		t.begin()
		t.await("the job to be under way", func() bool { return closed(reached) })
		trials = append(trials, t)
	}
	require.NoError(test, cluster.StopAPIServer())
	gate.Release()
	require.NoError(test, cluster.StartAPIServer(test.Context()))
	for _, t := range trials {
		t.completes()
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestRightsRevokedMidJob(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hosting, seed uint64) {
		t := newTrial(test, shared, h, seed, trees, gated, limitedCaller)
		t.spec.ResourceTimeout = "5s"
		gate := testcluster.NewGate()
		t.begin()
		t.awaitGate()
		t.setWeather(testcluster.When(testcluster.Request{Resource: "configmaps"}, onChanges(gate.Hold)),
			testcluster.When(testcluster.Request{Resource: "secrets"}, onChanges(gate.Hold)))
		t.openGate()
		t.await("a second change", func() bool { return closed(gate.Reached()) })

		namespace := t.namespaces[0]
		require.NoError(t, t.cluster.Patch(t.ctx, testcluster.Ref{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "Role", Namespace: namespace, Name: "caller"}, `{"rules":null}`))
		caller := must(kubernetes.NewForConfig(t.cluster.ConfigFor(t.token)))(t)
		require.NoError(t, testcluster.Await(t.ctx, "the rights to go", func(ctx context.Context) (bool, error) {
			_, err := caller.CoreV1().ConfigMaps(namespace).Get(ctx, "bystander", metav1.GetOptions{})
			return apierrors.IsForbidden(err), nil
		}))
		gate.Release()

		e := t.keepsPromises()
		require.Equal(t, v1.Job_FAILED, e.job.GetState())
		for _, x := range t.tree {
			require.Contains(t, e.live, x.UID, "%s was deleted without the right to", x)
		}
		require.True(t, slices.ContainsFunc(e.resources, func(r *v1.Resource) bool {
			return strings.HasPrefix(r.GetName(), "tree") && strings.Contains(r.GetReason(), "forbidden")
		}), "no reason has the API server's words")
	})
}
