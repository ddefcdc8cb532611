package e2e

import (
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// This file has what the tests of all release tools share.

// inNamespace names an object of the world's namespace, whatever its UID.
func (w *world) inNamespace(apiVersion, kind, name string) testcluster.Ref {
	return testcluster.Ref{APIVersion: apiVersion, Kind: kind, Namespace: w.namespace, Name: name}
}

func (w *world) configMapNamed(name string) testcluster.Ref {
	return w.inNamespace("v1", "ConfigMap", name)
}

func (w *world) liveField(ref testcluster.Ref, path ...string) any {
	w.Helper()
	value, _, err := unstructured.NestedFieldNoCopy(must(w.cluster.Get(w.ctx, ref))(w).Object, path...)
	require.NoError(w, err)
	return value
}

// applyManagers applies objects of Flux, Argo CD or OLM.
func (w *world) applyManagers(manifest string) testcluster.Refs {
	w.Helper()
	w.apply(testcluster.ManagerCRDs())
	return w.apply(manifest)
}

// managerSpec is a spec that names one object, with more options.
func (w *world) managerSpec(ref testcluster.Ref, options ...string) *v1.Spec {
	w.Helper()
	target := "{apiVersion: " + ref.APIVersion + ", kind: " + ref.Kind + ", name: " + ref.Name +
		", namespace: '" + ref.Namespace + "'}"
	return w.spec("targets: [{object: " + target + "}]\n" + strings.Join(options, "\n"))
}

// refusedFor runs a job, and requires it to be refused for one reason with nothing changed.
func (w *world) refusedFor(spec *v1.Spec, reason v1.Refusal_Reason) *v1.Refusal {
	w.Helper()
	before := len(w.changes())
	job := w.run(spec, v1.Job_REFUSED)
	require.Len(w, job.GetRefusals(), 1, protojson.Format(job.Job))
	require.Equal(w, reason.String(), job.GetRefusals()[0].GetReason().String(), protojson.Format(job.Job))
	require.Len(w, w.changes(), before)
	return job.GetRefusals()[0]
}

func (w *world) retried(call *v1.RetryJobRequest, want v1.Job_State) outcome {
	w.Helper()
	return w.finish(must(w.client.RetryJob(w.ctx, call))(w).GetId(), want)
}

func (w *world) cancelled(id string) outcome {
	w.Helper()
	must(w.client.CancelJob(w.ctx, &v1.CancelJobRequest{Id: id}))(w)
	return w.finish(id, v1.Job_CANCELLED)
}

// changeLog gives the jobs' successful requests as "delete configmaps/settings".
func (w *world) changeLog() []string {
	changes := w.changes()
	slices.SortStableFunc(changes, func(a, b testcluster.AuditEntry) int { return a.Time.Compare(b.Time) })
	var log []string
	for _, change := range changes {
		// A job that sees the effect of its last request in a watch ends without the answer.
		// The API server then records a timeout.
		if change.Code < 300 || change.Code == http.StatusGatewayTimeout {
			log = append(log, change.Verb+" "+change.Object.Resource+"/"+change.Object.Name)
		}
	}
	return log
}

// requireChanges requires requests to have been first made in this order.
func (w *world) requireChanges(want ...string) {
	w.Helper()
	w.await("the audit log to show "+strings.Join(want, ", "), func() bool {
		return slices.Contains(w.changeLog(), want[len(want)-1])
	})
	var got []string
	for _, change := range w.changeLog() {
		if slices.Contains(want, change) && !slices.Contains(got, change) {
			got = append(got, change)
		}
	}
	require.Equal(w, want, got)
}

func (w *world) timesChanged(change string) int {
	return len(slices.DeleteFunc(w.changeLog(), func(other string) bool { return other != change }))
}

// leftBehind gives each leftover's reason by its name.
func (o outcome) leftBehind() map[string]string {
	reasons := map[string]string{}
	for _, leftover := range o.GetLeftovers() {
		reasons[leftover.GetObject().GetName()] = leftover.GetReason()
	}
	return reasons
}

func (o outcome) warnsOf(kind v1.Warning_Type) bool {
	return slices.ContainsFunc(o.GetWarnings(), func(warning *v1.Warning) bool { return warning.GetType() == kind })
}
