package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apidiscovery "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// alias stands in for an aggregated server, which offers a built-in resource under another name.
type alias struct {
	group, kind, resource, builtIn string
	scope                          apidiscovery.ResourceScope
}

var projects = alias{"project.openshift.io", "Project", "projects", "namespaces", apidiscovery.ScopeCluster}

// middleware adds the alias to discovery, and forwards its requests with the server's own rights.
func (a alias) middleware(t testing.TB) testcluster.Middleware {
	return func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		rest, aliased := strings.CutPrefix(r.URL.Path, "/apis/"+a.group+"/v1")
		if aliased {
			r.URL.Path = "/api/v1" + strings.Replace(rest, "/"+a.resource, "/"+a.builtIn, 1)
			for name := range r.Header {
				if strings.HasPrefix(name, "Impersonate-") {
					r.Header.Del(name)
				}
			}
		}
		if r.URL.Path != "/apis" {
			next.ServeHTTP(rw, r)
			return
		}
		r.Header.Del("If-None-Match")
		r.Header.Del("Accept-Encoding")
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		var groups apidiscovery.APIGroupDiscoveryList
		if json.Unmarshal(answer.Body.Bytes(), &groups) != nil {
			rw.WriteHeader(http.StatusBadGateway)
			return
		}
		groups.Items = append(groups.Items, a.discovery())
		rw.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		body, err := json.Marshal(groups)
		assert.NoError(t, err)
		_, _ = rw.Write(body) // The client may have left.
	}
}

func (a alias) discovery() apidiscovery.APIGroupDiscovery {
	return apidiscovery.APIGroupDiscovery{
		Name: a.group,
		Versions: []apidiscovery.APIVersionDiscovery{{Version: "v1", Resources: []apidiscovery.APIResourceDiscovery{{
			Resource: a.resource, Scope: a.scope, Verbs: []string{"get", "list", "watch", "delete", "deletecollection"},
			ResponseKind: &metav1.GroupVersionKind{Group: a.group, Version: "v1", Kind: a.kind},
		}}}},
	}
}

func TestAProjectIsItsNamespace(t *testing.T) {
	w := newWorld(t)
	w.proxy.Use(projects.middleware(t))
	refs := w.apply(configMap("app") + bare("v1", "Secret", "precious", keptByMarker))
	w.patch(w.namespaceRef(), "metadata: {labels: {preview: "+w.namespace+"}}")
	named := "targets: [{object: {kind: project, name: " + w.namespace + "}}]\n"

	w.refuse(w.spec(named), v1.Refusal_KEPT_INSIDE, "Secret/precious")
	project := bare("project.openshift.io/v1", "Project", w.namespace)
	w.refuse(w.spec("", project), v1.Refusal_KEPT_INSIDE, "Secret/precious")
	selected := w.spec("targets: [{selector: {kinds: [projects], labels: preview=" + w.namespace + "}}]")
	w.refuse(selected, v1.Refusal_KEPT_INSIDE, "Secret/precious")
	job := w.run(w.spec(named+"rules: [{match: {kind: project}, keep: true}]"), v1.Job_SUCCEEDED)
	job.expect("Namespace", w.namespace, v1.Resource_KEPT)
	w.requireAlive(refs...)

	w.patch(refs[1], "metadata: {annotations: null}")
	w.guard(w.live(w.namespaceRef()), "DELETE", nobody)
	w.requireDenied(w.spec(named), guardMessage, w.namespaceRef())
	w.requireAlive(refs...)
}

func TestAProjectsAdminDeletesTheProjectAndNotTheNamespace(t *testing.T) {
	w := newWorld(t)
	w.needsNamespaceWatch()
	w.proxy.Use(projects.middleware(t))
	app := w.apply(configMap("app"))[0]
	account := must(w.cluster.Account(w.ctx, w.namespace, "admin",
		testcluster.Rule("*", "*", "get,list,watch"), testcluster.Rule("", "configmaps", "delete")))(t)
	admin := w.as(account.Token)

	admin.requireDenied(w.spec(w.namespaceTarget()), "cannot delete resource", w.namespaceRef())
	id := admin.submit(w.spec("targets: [{object: {kind: project, name: " + w.namespace + "}}]"))

	w.finish(id, v1.Job_SUCCEEDED).expect("Namespace", w.namespace, v1.Resource_DELETED)
	w.requireGone(app, w.namespaceRef())
}

func TestWhySendsNoDryRunToAnAggregatedServer(t *testing.T) {
	w := newWorld(t)
	w.proxy.Use(alias{"aggregated." + w.group, "Thing", "things", "configmaps", apidiscovery.ScopeNamespace}.middleware(t))
	widget := w.apply(configMap("thing") + testcluster.WidgetCRD(w.group) + bare(w.group+"/v1", "Widget", "db"))[2]

	thing := w.why(testcluster.Ref{Kind: "things", Namespace: w.namespace, Name: "thing"})

	require.Equal(t, "it is not being deleted", thing.GetReason())
	dryRuns := w.proxy.Count(testcluster.Request{Verb: testcluster.DryRun})
	require.Zero(t, dryRuns+w.proxy.Count(testcluster.Request{Verb: "delete"}))
	require.Contains(t, w.why(widget).GetReason(), "nothing would refuse a DELETE")
}
