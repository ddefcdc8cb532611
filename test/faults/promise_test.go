//go:build linux

package faults

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// evidence is a finished job's report, beside what really happened.
type evidence struct {
	scene
	report
	// live holds what has the name of a thing or resource now.
	live   map[types.UID]metav1.Object
	audit  []testcluster.AuditEntry
	births []time.Time
	traces string
	// rivals says that another job worked on the same objects, so a request in the log may be that one's.
	rivals bool
}

type breachf func(format string, args ...any)

// broken returns the breaches of what must hold whatever went wrong.
func (e *evidence) broken() (breaches []string) {
	for _, promise := range []struct {
		name  string
		check func(breachf)
	}{
		{"nothing else dies", e.nothingElseDies},
		{"success means gone", e.successMeansGone},
		{"every failure is explained", e.failuresAreExplained},
		{"no event is lost or repeated", e.eventsAreWhole},
		{"a change is recorded first", e.changesAreRecordedFirst},
		{"no deadline is reset", e.deadlinesStand},
		{"only the caller's rights", e.onlyTheCallerActs},
		{"order", e.orderHolds},
		{"no secret leaks", e.nothingLeaks},
	} {
		breaches = append(breaches, breachesOf(promise.name, promise.check)...)
	}
	return breaches
}

func breachesOf(promise string, check func(breachf)) (breaches []string) {
	check(func(format string, args ...any) {
		breaches = append(breaches, promise+": "+fmt.Sprintf(format, args...))
	})
	return breaches
}

// undone returns what the job left though nothing held it.
func (e *evidence) undone() (breaches []string) {
	breach := func(format string, args ...any) {
		breaches = append(breaches, "nothing waits on a stranger: "+fmt.Sprintf(format, args...))
	}
	want := v1.Job_SUCCEEDED
	for _, x := range e.things {
		switch r := e.resource(x.Ref); {
		case x.obstacle != "":
			want = v1.Job_FAILED
			if !strings.Contains(r.GetReason(), x.obstacle) {
				breach("%s is %s for %q, and not for %q", x, r.GetState(), r.GetReason(), x.obstacle)
			}
		case !x.spared() && e.live[x.UID] != nil:
			breach("%s is still there, and %s: %s", x, r.GetState(), r.GetReason())
		}
	}
	if e.job.GetState() != want {
		breach("the job is %s, and not %s", e.job.GetState(), want)
	}
	// A create whose client was killed can take effect and be logged as failed. Its deletion then shows that it did.
	existed := func(a testcluster.AuditEntry) bool {
		return about(a, e.hook) && (a.Code == http.StatusCreated || a.Verb == "delete" && tookEffect(a))
	}
	if e.hook.Name != "" && !slices.ContainsFunc(e.audit, existed) {
		breach("%s never ran", e.hook)
	}
	return breaches
}

func (e *evidence) resource(ref testcluster.Ref) *v1.Resource {
	if i := slices.IndexFunc(e.resources, func(r *v1.Resource) bool { return refOf(r) == ref }); i >= 0 {
		return e.resources[i]
	}
	return nil
}

func byTeardown(a testcluster.AuditEntry) bool { return strings.HasPrefix(a.UserAgent, "teardown/") }

func tookEffect(a testcluster.AuditEntry) bool {
	return a.Code < http.StatusMultipleChoices && !a.DryRun
}

func about(a testcluster.AuditEntry, ref testcluster.Ref) bool {
	return a.Object.Name == ref.Name && a.Object.Resource == strings.ToLower(ref.Kind)+"s" && (ref.Namespace == "" || a.Object.Namespace == ref.Namespace)
}

func deletedUID(a testcluster.AuditEntry) types.UID {
	if o := a.DeleteOptions; o != nil && o.Preconditions != nil && o.Preconditions.UID != nil {
		return *o.Preconditions.UID
	}
	return ""
}

// deletion returns teardown's first DELETE of an object that the API server accepted.
func (e *evidence) deletion(uid types.UID) (first testcluster.AuditEntry, found bool) {
	for _, a := range e.audit {
		if byTeardown(a) && tookEffect(a) && uid != "" && deletedUID(a) == uid {
			return a, true
		}
	}
	return first, false
}

func (e *evidence) nothingElseDies(breach breachf) {
	for _, x := range e.things {
		switch live := e.live[x.UID]; {
		case !x.spared():
		case live == nil || live.GetDeletionTimestamp() != nil:
			breach("%s was deleted", x)
		case len(live.GetOwnerReferences()) > 0 &&
			!slices.ContainsFunc(live.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return e.live[o.UID] != nil }):
			breach("%s has only dead owners, so the garbage collector will take it", x)
		}
	}
	for _, a := range e.audit {
		uid := deletedUID(a)
		switch {
		// The body of a request that was turned away is not logged.
		case !byTeardown(a) || !strings.HasPrefix(a.Verb, "delete") || !tookEffect(a):
		case uid == "" || a.DeleteOptions.PropagationPolicy == nil || a.DeleteOptions.Preconditions.ResourceVersion == nil:
			breach("the DELETE of %s lacks a UID, a version or a policy", a.Object.Name)
		case !e.rivals && !slices.ContainsFunc(e.resources, func(r *v1.Resource) bool { return r.GetUid() == string(uid) }):
			breach("%s was deleted, and is not in the job", a.Object.Name)
		}
	}
	for _, x := range e.things {
		r := e.resource(x.Ref)
		early := x.forced != "" && r.GetEndTime().AsTime().Before(r.GetDeadline().AsTime())
		if e.live[x.UID] == nil && (x.obstacle == hold || early) {
			breach("%s lost its finalizer unasked, or before its timeout", x)
		}
	}
}

func fine(state v1.Resource_State) bool {
	return state == v1.Resource_DELETED || state == v1.Resource_ABSENT || state == v1.Resource_KEPT
}

func (e *evidence) successMeansGone(breach breachf) {
	succeeded := e.job.GetState() == v1.Job_SUCCEEDED
	for _, r := range e.resources {
		ref := refOf(r)
		if (r.GetState() == v1.Resource_DELETED || r.GetState() == v1.Resource_ABSENT) && e.live[ref.UID] != nil {
			breach("%s is %s, and still there", ref, r.GetState())
		}
		if succeeded && !fine(r.GetState()) {
			breach("%s is %s in a job that succeeded", ref, r.GetState())
		}
		if _, asked := e.deletion(ref.UID); asked && !e.rivals && (r.GetState() == v1.Resource_SKIPPED || r.GetState() == v1.Resource_KEPT) {
			breach("%s is %s, though it was asked to go", ref, r.GetState())
		}
	}
	for _, x := range e.things {
		if succeeded && !x.spared() && e.live[x.UID] != nil {
			breach("%s outlived a job that succeeded", x)
		}
	}
}

func (e *evidence) failuresAreExplained(breach breachf) {
	if e.job.GetState() == v1.Job_FAILED && e.job.GetMessage() == "" {
		breach("the job has no message")
	}
	for _, r := range e.resources {
		stillGoing := r.GetState() == v1.Resource_DELETING && e.job.GetState() == v1.Job_CANCELLED
		if !fine(r.GetState()) && !stillGoing && r.GetReason() == "" {
			breach("%s is %s for no reason", refOf(r), r.GetState())
		}
		if r.GetState() == v1.Resource_TIMED_OUT && len(r.GetBlockers()) == 0 {
			breach("%s timed out with no blocker", refOf(r))
		}
	}
}

func (e *evidence) eventsAreWhole(breach breachf) {
	if len(e.events) == 0 || !proto.Equal(e.events[len(e.events)-1].GetJob(), e.job) {
		breach("the last event is not the job's end")
	}
	states := map[int32]v1.Resource_State{}
	for i, event := range e.events {
		if event.GetSequence() != int64(i+1) {
			breach("event %d has the sequence %d", i+1, event.GetSequence())
			return
		}
		if r := event.GetResource(); event.GetType() == v1.Event_RESOURCE {
			if states[r.GetIndex()] == r.GetState() && r.GetState() != v1.Resource_PENDING {
				breach("%s became %s twice", refOf(r), r.GetState())
			}
			states[r.GetIndex()] = r.GetState()
		}
	}
	for _, r := range e.resources {
		if state, changed := states[r.GetIndex()]; state != r.GetState() && (changed || r.GetState() == v1.Resource_DELETED) {
			breach("%s is %s, and its last event says %s", refOf(r), r.GetState(), state)
		}
	}
	if int(e.job.GetCounts().GetTotal()) != len(e.resources) {
		breach("the job counts %d objects, and lists %d", e.job.GetCounts().GetTotal(), len(e.resources))
	}
	if e.streamed != nil && !slices.EqualFunc(e.streamed, e.events, func(a, b *v1.Event) bool { return proto.Equal(a, b) }) {
		breach("the events that were streamed are not those that are stored")
	}
}

// A record that a kill had undone would be missing, or made again after the change.
func (e *evidence) changesAreRecordedFirst(breach breachf) {
	recorded := func(r *v1.Resource, sort v1.Event_Type, by time.Time) bool {
		return slices.ContainsFunc(e.events, func(event *v1.Event) bool {
			return event.GetType() == sort && event.GetResource().GetState() == v1.Resource_DELETING &&
				event.GetResource().GetIndex() == r.GetIndex() && event.GetTime().AsTime().Before(by)
		})
	}
	for _, r := range e.resources {
		if asked, found := e.deletion(refOf(r).UID); found && !e.rivals && !recorded(r, v1.Event_RESOURCE, asked.Time) {
			breach("%s was deleted before that was recorded", refOf(r))
		}
	}
	for _, x := range e.things {
		for _, a := range e.audit {
			if x.forced != "" && byTeardown(a) && a.Verb == "patch" && about(a, x.Ref) && !recorded(e.resource(x.Ref), v1.Event_FORCED, a.Time) {
				breach("%s was forced before that was recorded", x)
			}
		}
	}
}

func (e *evidence) deadlinesStand(breach breachf) {
	for _, event := range e.events {
		if job := event.GetJob(); job != nil && !proto.Equal(job.GetDeadline(), e.job.GetDeadline()) {
			breach("the job's deadline moved after event %d", event.GetSequence())
		}
	}
	for _, r := range e.resources {
		asked, found := e.deletion(refOf(r).UID)
		// A Namespace may be asked early, and then its clock starts with its turn.
		if found && !e.rivals && r.GetKind() != "Namespace" &&
			slices.ContainsFunc(e.births, func(birth time.Time) bool { return asked.Time.Before(birth) && birth.Before(r.GetStartTime().AsTime()) }) {
			breach("%s had its clock started again after a restart", refOf(r))
		}
	}
}

func (e *evidence) onlyTheCallerActs(breach breachf) {
	for _, a := range e.audit {
		if who := cmp.Or(a.Impersonated, a.User); byTeardown(a) && who != e.user {
			breach("%s of %s was made as %s", a.Verb, a.Object.Name, who)
		}
	}
}

func (e *evidence) orderHolds(breach breachf) {
	for _, pair := range e.order {
		first, then := pair[0], pair[1]
		asked, found := e.deletion(then.UID)
		// An object that can still be changed is still there.
		if found && (e.live[first.UID] != nil || slices.ContainsFunc(e.audit, func(a testcluster.AuditEntry) bool {
			return about(a, first) && tookEffect(a) && a.Time.After(asked.Time)
		})) {
			breach("%s was asked before %s was gone", then, first)
		}
	}
}

func (e *evidence) nothingLeaks(breach breachf) {
	for _, secret := range leaks(e.traces, e.token) {
		breach("%s was printed or stored", secret)
	}
}

func leaks(text, token string) (found []string) {
	for name, secret := range map[string]string{
		"the token": token, "the canary": canary, "the encoded canary": base64.RawStdEncoding.EncodeToString([]byte(canary))[:20],
		// The start of gzip, in base64 once and twice.
		"a Helm record": "H4sIAAAA", "an encoded Helm record": "SDRzSUFB",
	} {
		if strings.Contains(text, secret) {
			found = append(found, name)
		}
	}
	return found
}

// story tells what became of a thing, for the message of a test that failed.
func (e *evidence) story(x *thing) string {
	const clock = "04:05.000"
	var lines []string
	for _, a := range e.audit {
		if about(a, x.Ref) {
			line := fmt.Sprintf("  %s %s by %s: %d", a.Time.Format(clock), a.Verb, cmp.Or(a.Impersonated, a.User), a.Code)
			if o := a.DeleteOptions; o != nil && o.PropagationPolicy != nil {
				line += " " + string(*o.PropagationPolicy)
			}
			lines = append(lines, line+"\n")
		}
	}
	for _, event := range e.events {
		if r := event.GetResource(); r.GetUid() == string(x.UID) {
			lines = append(lines, fmt.Sprintf("  %s %s %s %s\n", event.GetTime().AsTime().Format(clock), event.GetType(), r.GetState(), r.GetReason()))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%s, owned by %v, kept: %t\n%s", x, x.owners, x.kept, strings.Join(lines, ""))
}
