package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// deleteLikeKubectl sends a Background DELETE for each target, and returns those that were denied.
// Children go before their parents, so that no answer depends on how far a cascade has come.
func (c *twin) deleteLikeKubectl() (denied []*sceneObject) {
	client := must(dynamic.NewForConfig(c.caller.Config))(c)
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	for _, o := range slices.Backward(c.scene.filter(c.scene.isTarget)) {
		err := c.clientFor(client, o).Delete(c.ctx, c.refs[o].Name, options)
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			denied = append(denied, o)
			continue
		}
		require.NoError(c, err)
	}
	return denied
}

// deleteWithTeardown runs a job to its end. The spec waives the two refusals of which kubectl has no equivalent.
func (c *twin) deleteWithTeardown(resourceTimeout time.Duration) outcome {
	spec := c.spec("{includeInstances: true, allow: [SHARED_NAMESPACE]}")
	spec.ResourceTimeout = resourceTimeout.String()
	for _, o := range c.scene.targets {
		ref := c.refs[o]
		target := &v1.ObjectTarget{
			ApiVersion: ref.APIVersion,
			Kind:       ref.Kind,
			Namespace:  ref.Namespace,
			Name:       ref.Name,
		}
		spec.Targets = append(spec.Targets, &v1.Target{Target: &v1.Target_Object{Object: target}})
	}
	caller := c.as(c.caller.Token)
	id := caller.submit(spec)
	job := must(caller.client.WaitJob(caller.ctx, &v1.WaitJobRequest{Id: id, Timeout: "3m"}))(c)
	require.True(c, job.GetDone(), "the job did not end: %s", job.GetMessage())
	return caller.status(id)
}

// reportedDeletedButPresent does not wait: a job that says an object is gone must be right at once.
func (c *twin) reportedDeletedButPresent(job outcome) testcluster.Refs {
	var deleted testcluster.Refs
	for _, r := range job.resources {
		if r.GetState() == v1.Resource_DELETED {
			deleted = append(deleted, testcluster.Ref{
				APIVersion: r.GetApiVersion(),
				Kind:       r.GetKind(),
				Namespace:  r.GetNamespace(),
				Name:       r.GetName(),
				UID:        types.UID(r.GetUid()),
			})
		}
	}
	return must(c.cluster.Remaining(c.ctx, deleted))(c)
}

func (c *twin) refusalsOf(job outcome) (refusals []twinRefusal) {
	for _, refusal := range job.GetRefusals() {
		objects := c.scene.filter(func(o *sceneObject) bool {
			return slices.Contains(namesIn(refusal.GetObjects()), c.refs[o].Kind+"/"+c.refs[o].Name)
		})
		refusals = append(refusals, twinRefusal{reason: refusal.GetReason().String(), objects: objects})
	}
	return refusals
}

// callerWrites returns the changes that the API server has accepted from the caller.
func (c *twin) callerWrites() (writes []string) {
	for _, entry := range must(c.cluster.Audit())(c) {
		// An access review is a create that stores nothing.
		isReview := entry.Object.Group == "authorization.k8s.io" || entry.Object.Group == "authentication.k8s.io"
		if entry.Impersonated == c.caller.User && entry.Code < 300 && !entry.DryRun && !isReview {
			writes = append(writes, entry.Verb+" "+entry.Object.Resource+"/"+entry.Object.Name)
		}
	}
	return writes
}

// twinExplain gives the job's message, and a line for each of its problems.
func twinExplain(job outcome) string {
	lines := []string{job.GetMessage()}
	for _, r := range job.GetProblems() {
		lines = append(lines, fmt.Sprintf("  %s %s %s: %s", r.GetKind(), r.GetName(), r.GetState(), r.GetReason()))
	}
	return strings.Join(lines, "\n")
}
