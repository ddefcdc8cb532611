package e2e

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/daemon"
	"teardown.dev/teardown/service"
	"teardown.dev/teardown/test/suite"
	"teardown.dev/teardown/test/testcluster"
)

// world is one test's teardownd and namespace. The server reaches the cluster through a proxy.
type world struct {
	*testing.T
	cluster   *testcluster.Cluster
	proxy     *testcluster.Proxy
	namespace string
	// group is an API group that no other test uses.
	group string
	// ctx carries the caller's token.
	ctx context.Context
	*server
}

type server struct {
	dir    string
	daemon *daemon.Daemon
	conn   *grpc.ClientConn
	client v1.TeardownServiceClient
}

// newWorld runs a test in parallel with the others, on the shared cluster.
func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldOn(t, shared)
}

// newIsolatedWorld is for a test that would disturb the others' cluster.
func newIsolatedWorld(t *testing.T, options testcluster.Options) *world {
	return worldOn(t, suite.OwnCluster(t, options))
}

func worldOn(t *testing.T, cluster *testcluster.Cluster) *world {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	w := &world{T: t, cluster: cluster, ctx: ctx, server: &server{dir: t.TempDir()}}
	w = w.as(cluster.Token)
	w.namespace = w.newNamespace()
	w.group = w.namespace + ".example.com"
	w.proxy = must(cluster.StartProxy())(t)
	t.Cleanup(func() { require.NoError(t, w.proxy.Stop()) })
	w.startServer()
	t.Cleanup(w.stopServer)
	return w
}

// must unwraps a call that set-up depends on: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func (w *world) startServer() {
	w.daemon = must(daemon.Start(w.ctx, daemon.Options{
		Cluster:  w.proxy.Config,
		DataDir:  w.dir,
		HTTPAddr: "127.0.0.1:0",
		GRPCAddr: "127.0.0.1:0",
		Log:      slog.New(slog.DiscardHandler),
	}))(w)
	w.conn = must(grpc.NewClient(w.daemon.GRPCAddr(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(service.MaxRequestBytes))))(w)
	w.client = v1.NewTeardownServiceClient(w.conn)
}

func (w *world) stopServer() {
	if w.daemon != nil {
		require.NoError(w, errors.Join(w.conn.Close(), w.daemon.Close()))
		w.daemon = nil
	}
}

// as returns the same world, called with another token.
func (w *world) as(token string) *world {
	other := *w
	other.ctx = metadata.NewOutgoingContext(w.ctx, metadata.Pairs("authorization", "Bearer "+token))
	return &other
}

func (w *world) newNamespace() string { return must(w.cluster.NewNamespace(w.ctx, "e2e"))(w) }

func (w *world) apply(manifest string) testcluster.Refs {
	w.Helper()
	return must(w.cluster.Apply(w.ctx, w.namespace, manifest))(w)
}

func (w *world) patch(ref testcluster.Ref, patch string) {
	w.Helper()
	require.NoError(w, w.cluster.Patch(w.ctx, ref, patch))
}

func (w *world) await(what string, holds func() bool) {
	w.Helper()
	require.NoError(w, testcluster.Await(w.ctx, what, func(context.Context) (bool, error) { return holds(), nil }))
}

// inventory returns what is in the namespace, once there are at least this many objects.
func (w *world) inventory(atLeast int) (all testcluster.Refs) {
	w.Helper()
	w.await("the controllers to make their objects", func() bool {
		all = must(w.cluster.Inventory(w.ctx, w.namespace))(w)
		return len(all) >= atLeast
	})
	return all
}

// requireGone does not wait: a job that says an object is gone must be right at once.
func (w *world) requireGone(refs ...testcluster.Ref) {
	w.Helper()
	require.NotEmpty(w, refs)
	require.Empty(w, must(w.cluster.Remaining(w.ctx, refs))(w))
}

// requireAlive checks that the very same objects are there, and not terminating.
func (w *world) requireAlive(refs ...testcluster.Ref) {
	w.Helper()
	require.NotEmpty(w, refs)
	for _, ref := range refs {
		live, err := w.cluster.Get(w.ctx, ref)
		require.NoError(w, err, ref.String())
		require.Nil(w, live.GetDeletionTimestamp(), "%s is terminating", ref)
		if ref.UID != "" {
			require.Equal(w, ref.UID, live.GetUID(), "%s was replaced", ref)
		}
	}
}

// spec reads a spec from YAML, adds manifests to its targets, and gives it the world's namespace.
func (w *world) spec(text string, manifests ...string) *v1.Spec {
	w.Helper()
	spec := &v1.Spec{}
	if text != "" {
		require.NoError(w, protojson.Unmarshal(must(yaml.YAMLToJSON([]byte(text)))(w), spec))
	}
	if spec.GetNamespace() == "" {
		spec.Namespace = w.namespace
	}
	for _, manifest := range manifests {
		spec.Targets = append(spec.Targets, &v1.Target{Target: &v1.Target_Manifest{Manifest: manifest}})
	}
	return spec
}

func (w *world) plan(spec *v1.Spec) *v1.Plan {
	w.Helper()
	return must(w.client.PlanJob(w.ctx, &v1.PlanJobRequest{Spec: spec}))(w)
}

// submit returns a new job's ID.
func (w *world) submit(spec *v1.Spec) string {
	w.Helper()
	return must(w.client.CreateJob(w.ctx, &v1.CreateJobRequest{Spec: spec}))(w).GetId()
}

// outcome is a job with its resources.
type outcome struct {
	*v1.Job
	t         testing.TB
	resources []*v1.Resource
}

// run runs a job, and requires it to end in a state.
func (w *world) run(spec *v1.Spec, want v1.Job_State) outcome {
	w.Helper()
	return w.finish(w.submit(spec), want)
}

func (w *world) finish(id string, want v1.Job_State) outcome {
	w.Helper()
	job := must(w.client.WaitJob(w.ctx, &v1.WaitJobRequest{Id: id, Timeout: "3m"}))(w)
	require.Equal(w, want.String(), job.GetState().String(), protojson.Format(job))
	return w.status(id)
}

func (w *world) status(id string) outcome {
	w.Helper()
	o := outcome{Job: must(w.client.GetJob(w.ctx, &v1.GetJobRequest{Id: id}))(w), t: w.T}
	request := &v1.ListResourcesRequest{Id: id}
	for {
		page := must(w.client.ListResources(w.ctx, request))(w)
		o.resources = append(o.resources, page.GetResources()...)
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return o
		}
	}
}

// expect returns a resource, and requires it to be in a state.
func (o outcome) expect(kind, name string, want v1.Resource_State) *v1.Resource {
	o.t.Helper()
	i := slices.IndexFunc(o.resources, func(r *v1.Resource) bool { return r.GetKind() == kind && r.GetName() == name })
	require.GreaterOrEqual(o.t, i, 0, "%s %s is not in the job", kind, name)
	require.Equal(o.t, want.String(), o.resources[i].GetState().String(), protojson.Format(o.resources[i]))
	return o.resources[i]
}

// awaitEvent returns the job's first event that is wanted.
func (w *world) awaitEvent(id string, wanted func(*v1.Event) bool) *v1.Event {
	w.Helper()
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	stream := must(w.client.WatchEvents(ctx, &v1.WatchEventsRequest{Id: id}))(w)
	for {
		event, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			require.FailNow(w, "the job ended without that event", protojson.Format(w.status(id).Job))
		}
		require.NoError(w, err)
		if wanted(event) {
			return event
		}
	}
}

// awaitState waits until the job reports an object in a state.
func (w *world) awaitState(id, kind, name string, state v1.Resource_State) {
	w.Helper()
	w.awaitEvent(id, func(e *v1.Event) bool {
		r := e.GetResource()
		return r.GetKind() == kind && r.GetName() == name && r.GetState() == state
	})
}

// changes returns the requests by which jobs changed the world's namespace, as the API server logged them.
func (w *world) changes() []testcluster.AuditEntry {
	return slices.DeleteFunc(must(w.cluster.Audit())(w), func(e testcluster.AuditEntry) bool {
		return e.Impersonated == "" || e.DryRun || e.Object.Namespace != w.namespace
	})
}

// hold is a finalizer that nobody clears.
const hold = "example.com/hold"

// configMap is a manifest, with more lines of metadata.
func configMap(name string, metadata ...string) string {
	return bare("v1", "ConfigMap", name, metadata...)
}

// bare is the manifest of an object that has only metadata, given as lines of YAML.
func bare(apiVersion, kind, name string, metadata ...string) string {
	text := "\n---\napiVersion: " + apiVersion + "\nkind: " + kind + "\nmetadata:\n  name: " + name + "\n"
	for _, line := range metadata {
		text += "  " + line + "\n"
	}
	return text
}

// held is the metadata line of an object that stays until it is released.
const held = "finalizers: [" + hold + "]"

func (w *world) release(ref testcluster.Ref) { w.patch(ref, `{"metadata":{"finalizers":null}}`) }

// ownedBy is the metadata line of a dependent.
func ownedBy(owners ...testcluster.Ref) string {
	line := "ownerReferences: ["
	for _, o := range owners {
		line += "{apiVersion: " + o.APIVersion + ", kind: " + o.Kind + ", name: " + o.Name +
			", uid: " + string(o.UID) + ", blockOwnerDeletion: true},"
	}
	return line + "]"
}
