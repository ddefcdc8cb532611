package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"teardown.dev/teardown/test/testcluster"
)

// twinPollInterval is long enough that the tests' own reads do not slow the controllers that they wait for.
const twinPollInterval = 300 * time.Millisecond

// A twin is one copy of a scene in the shared cluster.
type twin struct {
	*world
	scene *scene
	// prefix starts the name of each cluster-scoped object, so that no two copies share any.
	prefix string
	refs   map[*sceneObject]testcluster.Ref
	caller *testcluster.Account
}

// twinOf starts a copy by installing its CRD, if it has one. Call build for the rest.
func twinOf(t *testing.T, s *scene, side string) *twin {
	c := &twin{
		scene:  s,
		prefix: fmt.Sprintf("%s-%d-%s", side, s.seed, rand.String(5)),
		refs:   map[*sceneObject]testcluster.Ref{},
	}
	for _, crd := range s.ofKind(sceneCRD) {
		c.refs[crd] = must(shared.Apply(t.Context(), "", testcluster.WidgetCRD(c.apiGroup())))(t)[0]
	}
	return c
}

func (c *twin) apiGroup() string { return c.prefix + ".example.com" }

func (c *twin) apiVersion(kind sceneKind) string {
	switch kind {
	case sceneCRD:
		return "apiextensions.k8s.io/v1"
	case sceneClusterRole:
		return "rbac.authorization.k8s.io/v1"
	case sceneDeployment, sceneReplicaSet:
		return "apps/v1"
	case sceneWidget:
		return c.apiGroup() + "/v1"
	default:
		return "v1"
	}
}

func (c *twin) resource(kind sceneKind) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(c.apiVersion(kind), string(kind)))
	return resource
}

// clientFor returns a client for the object's kind and namespace.
func (c *twin) clientFor(client dynamic.Interface, o *sceneObject) dynamic.ResourceInterface {
	return client.Resource(c.resource(o.kind)).Namespace(c.refs[o.namespace].Name)
}

// build creates the scene's objects, its caller and its guards, and starts its finalizer controller.
func (c *twin) build(w *world) {
	c.world = w
	c.Cleanup(c.cleanUp)
	for _, o := range c.scene.objects {
		if o.isGenerated() {
			c.refs[o] = c.awaitGenerated(o)
			continue
		}
		if o.kind != sceneCRD {
			c.refs[o] = must(c.cluster.Apply(c.ctx, c.refs[o.namespace].Name, c.manifest(o)))(c)[0]
		}
		c.patch(c.refs[o], c.metadataPatch(o))
	}
	c.createCaller()
	c.installGuards()
	c.startFinalizerController()
}

func (c *twin) manifest(o *sceneObject) string {
	switch {
	case o.kind == sceneDeployment:
		return testcluster.Deployment(o.name, 1)
	case o.namespace == nil:
		return bare(c.apiVersion(o.kind), string(o.kind), c.prefix+"-"+o.name)
	default:
		return bare(c.apiVersion(o.kind), string(o.kind), o.name)
	}
}

// metadataPatch gives an object its owners, its finalizer and the label that its guard selects.
func (c *twin) metadataPatch(o *sceneObject) string {
	var fields []string
	if len(o.owners) > 0 {
		var owners testcluster.Refs
		for _, owner := range o.owners {
			owners = append(owners, c.refs[owner])
		}
		fields = append(fields, ownedBy(owners...))
	}
	if o.finalizer != "" {
		fields = append(fields, fmt.Sprintf("finalizers: [%s]", o.finalizer))
	}
	if o.guard != "" {
		fields = append(fields, fmt.Sprintf("labels: {%s: %s}", twinGuardLabel, c.guardName(o)))
	}
	return "metadata: {" + strings.Join(fields, ", ") + "}"
}

// awaitGenerated returns the ReplicaSet or Pod of the scene's only Deployment.
func (c *twin) awaitGenerated(o *sceneObject) (ref testcluster.Ref) {
	c.await(o.name, func() bool {
		items := must(c.clientFor(c.cluster.Dynamic, o).List(c.ctx, metav1.ListOptions{}))(c).Items
		if len(items) > 0 {
			ref = testcluster.RefTo(&items[0])
		}
		return len(items) > 0
	})
	return ref
}

// awaitGarbageCollector waits until the garbage collector knows the copy's CRD, which takes up to 30 s. The
// proof is that it deletes a Widget whose owner does not exist.
func (c *twin) awaitGarbageCollector() {
	needed := slices.ContainsFunc(c.scene.ofKind(sceneWidget), func(o *sceneObject) bool {
		return len(o.owners) > 0 || c.scene.isParent(o)
	})
	if !needed {
		return
	}
	absent := testcluster.Ref{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: uuid.NewUUID()}
	probe := c.apply(bare(c.apiVersion(sceneWidget), string(sceneWidget), "probe", ownedBy(absent)))[0]
	collected := c.poll(twinSettleTimeout, func() bool { return !must(c.cluster.Exists(c.ctx, probe))(c) })
	require.True(c, collected, "the garbage collector did not notice the CRD")
}

// poll reports whether the condition came to hold in time.
func (c *twin) poll(timeout time.Duration, holds func() bool) bool {
	condition := func(context.Context) (bool, error) { return holds(), nil }
	return wait.PollUntilContextTimeout(c.ctx, twinPollInterval, timeout, true, condition) == nil
}

// startFinalizerController removes sceneCleared from each terminating object until the test ends.
func (c *twin) startFinalizerController() {
	pending := c.scene.filter(func(o *sceneObject) bool { return o.finalizer == sceneCleared })
	ctx, cancel := context.WithCancel(c.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			var left []*sceneObject
			for _, o := range pending {
				if !c.clearFinalizer(ctx, o) {
					left = append(left, o)
				}
			}
			pending = left
		}, twinPollInterval)
	})
	c.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

// clearFinalizer reports whether it removed the finalizer. After an error, the next round tries again.
func (c *twin) clearFinalizer(ctx context.Context, o *sceneObject) bool {
	live, err := c.cluster.Get(ctx, c.refs[o])
	if err != nil || live.GetDeletionTimestamp() == nil {
		return false
	}
	// A terminating CRD also has a finalizer of the API server's, which must stay.
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/finalizers/%[1]d","value":%[2]q},`+
		`{"op":"remove","path":"/metadata/finalizers/%[1]d"}]`,
		slices.Index(live.GetFinalizers(), string(sceneCleared)), sceneCleared)
	client := c.clientFor(c.cluster.Dynamic, o)
	_, err = client.Patch(ctx, live.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{})
	return err == nil
}

// observe reads the state of every object.
func (c *twin) observe() twinStates {
	states := twinStates{}
	for _, o := range c.scene.objects {
		live, err := c.cluster.Get(c.ctx, c.refs[o])
		if apierrors.IsNotFound(err) {
			states[o] = twinGone
			continue
		}
		require.NoError(c, err)
		switch {
		case live.GetUID() != c.refs[o].UID:
			states[o] = twinGone
		case live.GetDeletionTimestamp() != nil:
			states[o] = twinTerminating
		case states[o.namespace] != twinAlive && o.admitsControllers():
			// Nothing can save this object. The namespace controller only has not reached it.
			states[o] = twinTerminating
		default:
			states[o] = twinAlive
		}
	}
	return states
}

// cleanUp removes what would slow the other tests down. Kubernetes retries a denied or stuck deletion for
// ever, and every CRD is one more kind to list.
func (c *twin) cleanUp() {
	ctx := context.WithoutCancel(c.ctx)
	for o, ref := range c.refs {
		if o.guard == "" && o.finalizer == "" {
			continue
		}
		err := c.cluster.Patch(ctx, ref, "metadata: {finalizers: null, labels: {"+twinGuardLabel+": null}}")
		if !apierrors.IsNotFound(err) {
			assert.NoError(c, err)
		}
	}
	for _, crd := range c.scene.ofKind(sceneCRD) {
		assert.NoError(c, c.cluster.Delete(ctx, c.refs[crd]))
	}
}
