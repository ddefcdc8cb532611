//go:build linux

package faults

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

func cloneAll[M proto.Message](messages []M) (clones []M) {
	for _, m := range messages {
		clones = append(clones, proto.CloneOf(m))
	}
	return clones
}

// Each case falsifies one fact of a real job's evidence.
func TestTheAuditCanFail(test *testing.T) {
	t := singleScenario(test, trees, ordered, stuck)
	t.start()
	truth := t.requireCompletion()
	first, then := t.order[0][0], t.order[0][1]
	held := t.objects[len(t.objects)-1]
	deleteOf := func(e *evidence, ref testcluster.Ref) *testcluster.AuditEntry {
		i := slices.IndexFunc(e.audit, func(a testcluster.AuditEntry) bool {
			return deletedUID(a) == ref.UID && tookEffect(a)
		})
		return &e.audit[i]
	}
	for want, falsify := range map[string]func(*evidence){
		"bystander was deleted": func(e *evidence) { delete(e.live, t.bystander.UID) },
		"has only dead owners": func(e *evidence) {
			e.live[t.bystander.UID] = &metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{UID: first.UID}}}
		},
		"lacks a UID":              func(e *evidence) { deleteOf(e, first).DeleteOptions = nil },
		"is not in the job":        func(e *evidence) { e.resource(first).Uid = "another" },
		"lost its finalizer":       func(e *evidence) { delete(e.live, held.UID) },
		"DELETED, and still there": func(e *evidence) { e.live[first.UID] = &metav1.ObjectMeta{} },
		"outlived a job":           func(e *evidence) { e.job.State = v1.Job_SUCCEEDED },
		"though it was asked":      func(e *evidence) { e.resource(first).State = v1.Resource_SKIPPED },
		"on a stranger":            func(e *evidence) { e.live[then.UID] = &metav1.ObjectMeta{} },
		"for no reason":            func(e *evidence) { e.resource(held.Ref).Reason = "" },
		"has the sequence":         func(e *evidence) { e.events = slices.Delete(e.events, 3, 4) },
		"not the job's end":        func(e *evidence) { e.events = e.events[:len(e.events)-1] },
		"twice": func(e *evidence) {
			i := slices.IndexFunc(e.events, func(event *v1.Event) bool {
				return event.GetResource().GetState() == v1.Resource_DELETING
			})
			e.events[i+1].Type = v1.Event_RESOURCE
			e.events[i+1].Resource = e.events[i].GetResource()
		},
		"that were streamed":       func(e *evidence) { e.streamed = e.streamed[1:] },
		"before that was recorded": func(e *evidence) { deleteOf(e, first).Time = e.job.GetCreateTime().AsTime() },
		"deadline moved":           func(e *evidence) { e.events[0].Job.Deadline = timestamppb.Now() },
		"clock started again": func(e *evidence) {
			e.startTimes = []time.Time{time.Now().Add(-time.Microsecond)}
			e.resource(held.Ref).StartTime = timestamppb.Now()
		},
		"was made as":  func(e *evidence) { deleteOf(e, first).Impersonated = "somebody-else" },
		"asked before": func(e *evidence) { deleteOf(e, then).Time = deleteOf(e, first).Time },
		"the canary":   func(e *evidence) { e.traces += canary },
		"the token":    func(e *evidence) { e.traces += t.token },
	} {
		e := *truth
		e.job = proto.CloneOf(e.job)
		e.resources = cloneAll(e.resources)
		e.events = cloneAll(e.events)
		e.live = maps.Clone(e.live)
		e.audit = slices.Clone(e.audit)
		falsify(&e)
		require.Contains(t, strings.Join(append(e.brokenPromises(), e.unfinished()...), "\n"), want)
	}
	// The search for secrets would find nothing in a store that hid all its text.
	require.Contains(t, t.host.stored(), string(held.UID))
}
