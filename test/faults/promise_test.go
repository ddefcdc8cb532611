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
	fixture
	report
	// live holds the objects that now have the name of one in the fixture or in the job.
	live       map[types.UID]metav1.Object
	audit      []testcluster.AuditEntry
	startTimes []time.Time
	traces     string
	// hasOtherJob says that another job worked on the same objects, so a request in the log may be that one's.
	hasOtherJob bool
}

type violationFunc func(format string, args ...any)

// brokenPromises returns the violations of the promises that must hold whatever went wrong.
func (e *evidence) brokenPromises() (violations []string) {
	for _, promise := range []struct {
		name  string
		check func(violationFunc)
	}{
		{"nothing else dies", e.checkNothingElseDeleted},
		{"success means gone", e.checkSuccessMeansGone},
		{"every failure is explained", e.checkFailuresExplained},
		{"no event is lost or repeated", e.checkEventsComplete},
		{"a change is recorded first", e.checkChangesRecordedFirst},
		{"no deadline is reset", e.checkDeadlinesUnchanged},
		{"only the caller's rights", e.checkOnlyCallerActs},
		{"order", e.checkOrder},
		{"no secret leaks", e.checkNoLeaks},
	} {
		violations = append(violations, violationsOf(promise.name, promise.check)...)
	}
	return violations
}

func violationsOf(promise string, check func(violationFunc)) (violations []string) {
	check(func(format string, args ...any) {
		violations = append(violations, promise+": "+fmt.Sprintf(format, args...))
	})
	return violations
}

// unfinished returns what the job did not do, although nothing blocked it.
func (e *evidence) unfinished() (violations []string) {
	fail := func(format string, args ...any) {
		violations = append(violations, "nothing waits on a stranger: "+fmt.Sprintf(format, args...))
	}
	want := v1.Job_SUCCEEDED
	for _, x := range e.objects {
		r := e.resource(x.Ref)
		switch {
		case x.obstacle != "":
			want = v1.Job_FAILED
			if !strings.Contains(r.GetReason(), x.obstacle) {
				fail("%s is %s for %q, and not for %q", x, r.GetState(), r.GetReason(), x.obstacle)
			}
		case !x.mustStay() && e.live[x.UID] != nil:
			fail("%s is still there, and %s: %s", x, r.GetState(), r.GetReason())
		}
	}
	if e.job.GetState() != want {
		fail("the job is %s, and not %s", e.job.GetState(), want)
	}
	// A create whose client was killed can take effect and be logged as failed. Its deletion then shows that it did.
	existed := func(a testcluster.AuditEntry) bool {
		return isAbout(a, e.hook) && (a.Code == http.StatusCreated || a.Verb == "delete" && tookEffect(a))
	}
	if e.hook.Name != "" && !slices.ContainsFunc(e.audit, existed) {
		fail("%s never ran", e.hook)
	}
	return violations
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

func isAbout(a testcluster.AuditEntry, ref testcluster.Ref) bool {
	return a.Object.Name == ref.Name &&
		a.Object.Resource == strings.ToLower(ref.Kind)+"s" &&
		(ref.Namespace == "" || a.Object.Namespace == ref.Namespace)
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

func (e *evidence) checkNothingElseDeleted(fail violationFunc) {
	for _, x := range e.objects {
		if !x.mustStay() {
			continue
		}
		live := e.live[x.UID]
		isLive := func(o metav1.OwnerReference) bool { return e.live[o.UID] != nil }
		switch {
		case live == nil || live.GetDeletionTimestamp() != nil:
			fail("%s was deleted", x)
		case len(live.GetOwnerReferences()) > 0 && !slices.ContainsFunc(live.GetOwnerReferences(), isLive):
			fail("%s has only dead owners, so the garbage collector will take it", x)
		}
	}
	for _, a := range e.audit {
		// The body of a request that was refused is not logged.
		if !byTeardown(a) || !strings.HasPrefix(a.Verb, "delete") || !tookEffect(a) {
			continue
		}
		uid := deletedUID(a)
		hasUID := func(r *v1.Resource) bool { return r.GetUid() == string(uid) }
		switch {
		case uid == "" || a.DeleteOptions.PropagationPolicy == nil || a.DeleteOptions.Preconditions.ResourceVersion == nil:
			fail("the DELETE of %s lacks a UID, a version or a policy", a.Object.Name)
		case !e.hasOtherJob && !slices.ContainsFunc(e.resources, hasUID):
			fail("%s was deleted, and is not in the job", a.Object.Name)
		}
	}
	for _, x := range e.objects {
		r := e.resource(x.Ref)
		early := x.forced != "" && r.GetEndTime().AsTime().Before(r.GetDeadline().AsTime())
		if e.live[x.UID] == nil && (x.obstacle == holdFinalizer || early) {
			fail("%s lost its finalizer unasked, or before its timeout", x)
		}
	}
}

func isSuccess(state v1.Resource_State) bool {
	return state == v1.Resource_DELETED || state == v1.Resource_ABSENT || state == v1.Resource_KEPT
}

func (e *evidence) checkSuccessMeansGone(fail violationFunc) {
	succeeded := e.job.GetState() == v1.Job_SUCCEEDED
	for _, r := range e.resources {
		ref := refOf(r)
		if (r.GetState() == v1.Resource_DELETED || r.GetState() == v1.Resource_ABSENT) && e.live[ref.UID] != nil {
			fail("%s is %s, and still there", ref, r.GetState())
		}
		if succeeded && !isSuccess(r.GetState()) {
			fail("%s is %s in a job that succeeded", ref, r.GetState())
		}
		_, deleted := e.deletion(ref.UID)
		reportedUntouched := r.GetState() == v1.Resource_SKIPPED || r.GetState() == v1.Resource_KEPT
		if deleted && !e.hasOtherJob && reportedUntouched {
			fail("%s is %s, though it was asked to go", ref, r.GetState())
		}
	}
	for _, x := range e.objects {
		if succeeded && !x.mustStay() && e.live[x.UID] != nil {
			fail("%s outlived a job that succeeded", x)
		}
	}
}

func (e *evidence) checkFailuresExplained(fail violationFunc) {
	if e.job.GetState() == v1.Job_FAILED && e.job.GetMessage() == "" {
		fail("the job has no message")
	}
	for _, r := range e.resources {
		stillGoing := r.GetState() == v1.Resource_DELETING && e.job.GetState() == v1.Job_CANCELLED
		if !isSuccess(r.GetState()) && !stillGoing && r.GetReason() == "" {
			fail("%s is %s for no reason", refOf(r), r.GetState())
		}
		if r.GetState() == v1.Resource_TIMED_OUT && len(r.GetBlockers()) == 0 {
			fail("%s timed out with no blocker", refOf(r))
		}
	}
}

func (e *evidence) checkEventsComplete(fail violationFunc) {
	if len(e.events) == 0 || !proto.Equal(e.events[len(e.events)-1].GetJob(), e.job) {
		fail("the last event is not the job's end")
	}
	states := map[int32]v1.Resource_State{}
	for i, event := range e.events {
		if event.GetSequence() != int64(i+1) {
			fail("event %d has the sequence %d", i+1, event.GetSequence())
			return
		}
		r := event.GetResource()
		if event.GetType() == v1.Event_RESOURCE {
			if states[r.GetIndex()] == r.GetState() && r.GetState() != v1.Resource_PENDING {
				fail("%s became %s twice", refOf(r), r.GetState())
			}
			states[r.GetIndex()] = r.GetState()
		}
	}
	for _, r := range e.resources {
		state, changed := states[r.GetIndex()]
		if state != r.GetState() && (changed || r.GetState() == v1.Resource_DELETED) {
			fail("%s is %s, and its last event says %s", refOf(r), r.GetState(), state)
		}
	}
	if int(e.job.GetCounts().GetTotal()) != len(e.resources) {
		fail("the job counts %d objects, and lists %d", e.job.GetCounts().GetTotal(), len(e.resources))
	}
	sameEvent := func(a, b *v1.Event) bool { return proto.Equal(a, b) }
	if e.streamed != nil && !slices.EqualFunc(e.streamed, e.events, sameEvent) {
		fail("the events that were streamed are not those that are stored")
	}
}

// checkChangesRecordedFirst finds an event that a kill lost: it would be missing, or dated after the change.
func (e *evidence) checkChangesRecordedFirst(fail violationFunc) {
	recorded := func(r *v1.Resource, eventType v1.Event_Type, by time.Time) bool {
		return slices.ContainsFunc(e.events, func(event *v1.Event) bool {
			return event.GetType() == eventType && event.GetResource().GetState() == v1.Resource_DELETING &&
				event.GetResource().GetIndex() == r.GetIndex() && event.GetTime().AsTime().Before(by)
		})
	}
	for _, r := range e.resources {
		deleted, found := e.deletion(refOf(r).UID)
		if found && !e.hasOtherJob && !recorded(r, v1.Event_RESOURCE, deleted.Time) {
			fail("%s was deleted before that was recorded", refOf(r))
		}
	}
	for _, x := range e.objects {
		for _, a := range e.audit {
			isForcingPatch := x.forced != "" && byTeardown(a) && a.Verb == "patch" && isAbout(a, x.Ref)
			if isForcingPatch && !recorded(e.resource(x.Ref), v1.Event_FORCED, a.Time) {
				fail("%s was forced before that was recorded", x)
			}
		}
	}
}

func (e *evidence) checkDeadlinesUnchanged(fail violationFunc) {
	for _, event := range e.events {
		if job := event.GetJob(); job != nil && !proto.Equal(job.GetDeadline(), e.job.GetDeadline()) {
			fail("the job's deadline moved after event %d", event.GetSequence())
		}
	}
	for _, r := range e.resources {
		deleted, found := e.deletion(refOf(r).UID)
		betweenDeleteAndStart := func(restart time.Time) bool {
			return deleted.Time.Before(restart) && restart.Before(r.GetStartTime().AsTime())
		}
		// A Namespace's DELETE may be sent early, and then its timeout starts only with its turn.
		if found && !e.hasOtherJob && r.GetKind() != "Namespace" && slices.ContainsFunc(e.startTimes, betweenDeleteAndStart) {
			fail("%s had its clock started again after a restart", refOf(r))
		}
	}
}

func (e *evidence) checkOnlyCallerActs(fail violationFunc) {
	for _, a := range e.audit {
		who := cmp.Or(a.Impersonated, a.User)
		if byTeardown(a) && who != e.user {
			fail("%s of %s was made as %s", a.Verb, a.Object.Name, who)
		}
	}
}

func (e *evidence) checkOrder(fail violationFunc) {
	for _, pair := range e.order {
		first, then := pair[0], pair[1]
		deleted, found := e.deletion(then.UID)
		// An object that can still be changed is still there.
		changedLater := func(a testcluster.AuditEntry) bool {
			return isAbout(a, first) && tookEffect(a) && a.Time.After(deleted.Time)
		}
		if found && (e.live[first.UID] != nil || slices.ContainsFunc(e.audit, changedLater)) {
			fail("%s was asked before %s was gone", then, first)
		}
	}
}

func (e *evidence) checkNoLeaks(fail violationFunc) {
	for _, secret := range leaks(e.traces, e.token) {
		fail("%s was printed or stored", secret)
	}
}

func leaks(text, token string) (found []string) {
	for name, secret := range map[string]string{
		"the token":          token,
		"the canary":         canary,
		"the encoded canary": base64.RawStdEncoding.EncodeToString([]byte(canary))[:20],
		// The start of gzip, in base64 once and twice.
		"a Helm record": "H4sIAAAA", "an encoded Helm record": "SDRzSUFB",
	} {
		if strings.Contains(text, secret) {
			found = append(found, name)
		}
	}
	return found
}

// history lists the requests and events of an object, for the message of a test that failed.
func (e *evidence) history(x *object) string {
	const clock = "04:05.000"
	var lines []string
	for _, a := range e.audit {
		if isAbout(a, x.Ref) {
			line := fmt.Sprintf("  %s %s by %s: %d", a.Time.Format(clock), a.Verb, cmp.Or(a.Impersonated, a.User), a.Code)
			if o := a.DeleteOptions; o != nil && o.PropagationPolicy != nil {
				line += " " + string(*o.PropagationPolicy)
			}
			lines = append(lines, line+"\n")
		}
	}
	for _, event := range e.events {
		if r := event.GetResource(); r.GetUid() == string(x.UID) {
			at := event.GetTime().AsTime().Format(clock)
			lines = append(lines, fmt.Sprintf("  %s %s %s %s\n", at, event.GetType(), r.GetState(), r.GetReason()))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%s, owned by %v, kept: %t\n%s", x, x.owners, x.kept, strings.Join(lines, ""))
}
