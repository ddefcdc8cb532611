package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// finalizer explains one finalizer of a terminating object.
func (e *explainer) finalizer(o *snapshot.Object, name string) *v1.Blocker {
	b := &v1.Blocker{Type: v1.Blocker_FINALIZER, Summary: "finalizer " + name}
	if setter := o.Setters[name]; setter != "" {
		b.Evidence = append(b.Evidence, "set by "+Clip(setter))
	}
	switch name {
	case snapshot.ForegroundFinalizer:
		e.foreground(b, o)
	case snapshot.OrphanFinalizer:
		e.orphaning(b)
	case "customresourcecleanup.apiextensions.k8s.io":
		e.instances(b, o)
	case "kubernetes.io/pvc-protection":
		e.claim(b, o)
	case "kubernetes.io/pv-protection", "kubernetes.io/pv-controller",
		"external-provisioner.volume.kubernetes.io/finalizer":
		e.volume(b, o)
	case "service.kubernetes.io/load-balancer-cleanup":
		b.Type = v1.Blocker_LOAD_BALANCER
		b.Summary = b.GetSummary() + ": its load balancer has not been released"
		const advice = "Read the cloud controller's log, and put right what keeps it from releasing the balancer"
		b.NextSteps = []*v1.NextStep{step(advice, "")}
		b.Causes = e.reportedProblems(o)
	default:
		b.Causes = e.controllerCauses(o, name)
	}
	b.Causes = append(e.unreachableUpdateWebhooks(o), b.Causes...)
	if len(b.Causes) == 0 && b.GetType() == v1.Blocker_FINALIZER {
		b.Causes = append(b.Causes, e.unknown(o))
	}
	// Of the control plane's own finalizers, none is safe to suggest removing.
	if snapshot.ThirdParty(name) {
		// The timeout also applies to everything that was waiting for this object, and a Namespace needs 30s.
		b.NextSteps = append(b.NextSteps, step("As a last resort, remove the finalizer. Whatever it was to clean up may leak",
			e.retryCommand(o.Ref(), "--remove-finalizer "+snapshot.Quote(name)+" --resource-timeout 30s")))
	}
	return b
}

// controllerCauses finds why a third party has not removed its finalizer, likeliest cause first.
func (e *explainer) controllerCauses(o *snapshot.Object, name string) []*v1.Blocker {
	causes := slices.Concat(e.paused(o), tools.For(o).Explain(e.Snapshot, o, name))
	reported := e.reportedProblems(o)
	if !snapshot.ThirdParty(name) {
		return append(causes, reported...)
	}
	controller := e.controller(o, name)
	if controller.GetType() == v1.Blocker_UNKNOWN {
		// "The cause is not known" is worth saying only if nothing else was found.
		if len(causes)+len(reported)+len(e.unreachableUpdateWebhooks(o)) > 0 {
			return append(causes, reported...)
		}
		return append([]*v1.Blocker{controller}, e.suspectedUpdateWebhooks(o)...)
	}
	// What is known comes before what is guessed.
	if controller.GetGuess() {
		return slices.Concat(causes, reported, []*v1.Blocker{controller})
	}
	return slices.Concat(causes, []*v1.Blocker{controller}, reported)
}

// status is what most kinds report in the same way.
type status struct {
	Spec struct {
		Paused, Suspend, Suspended any
	}
	Status struct {
		Conditions []snapshot.Condition
	}
}

func (e *explainer) status(o *snapshot.Object) status {
	if o.Is(snapshot.Secret, snapshot.ConfigMap) || o.Is(snapshot.Workloads...) {
		return status{}
	}
	live, _ := e.Body(o.Ref())
	if live == nil {
		return status{}
	}
	// A kind whose status has another shape just has nothing to add.
	s, _ := snapshot.Once(e.Snapshot, live, func(o *snapshot.Object) (s status, err error) {
		err = o.Decode(&s)
		return s, err
	})
	return s
}

func (e *explainer) paused(o *snapshot.Object) []*v1.Blocker {
	mark := func(what, undo string) []*v1.Blocker {
		return []*v1.Blocker{{
			Type: v1.Blocker_PAUSED, Summary: "it is paused by " + what,
			NextSteps: []*v1.NextStep{step("Unpause it, if whoever paused it agrees", undo)},
		}}
	}
	for _, tags := range []struct {
		verb   string
		values map[string]string
	}{{"annotate", o.Annotations}, {"label", o.Labels}} {
		for _, key := range slices.Sorted(maps.Keys(tags.values)) {
			word := key[strings.LastIndex(key, "/")+1:]
			isPauseKey := slices.Contains([]string{"paused", "pause", "suspend", "suspended", "skip-reconcile"}, word)
			if isPauseKey && !strings.EqualFold(tags.values[key], "false") {
				return mark(key, "kubectl "+tags.verb+" "+o.Ref().Args()+" "+snapshot.Quote(key+"-"))
			}
		}
	}
	spec := e.status(o).Spec
	fields := []string{"paused", "suspend", "suspended"}
	for i, value := range []any{spec.Paused, spec.Suspend, spec.Suspended} {
		if value == true {
			undo := fmt.Sprintf(`kubectl patch %s --type=merge -p '{"spec":{%q:false}}'`, o.Ref().Args(), fields[i])
			return mark("spec."+fields[i], undo)
		}
	}
	return nil
}

// reportedProblems relays an object's failing conditions and its latest warning Event.
func (e *explainer) reportedProblems(o *snapshot.Object) []*v1.Blocker {
	var messages []string
	// A warning since the deletion is about the deletion. A condition may be much older.
	if warning := e.warning(o); warning != "" {
		messages = append(messages, warning)
	}
	for _, c := range e.status(o).Status.Conditions {
		if isFailing(c) {
			text := fmt.Sprintf("%s (%s=%s)", strings.TrimPrefix(c.Reason+": "+c.Message, ": "), c.Type, c.Status)
			messages = append(messages, text)
		}
	}
	if len(messages) == 0 {
		return nil
	}
	b := &v1.Blocker{
		Type:      v1.Blocker_CONTROLLER_REPORTS,
		NextSteps: []*v1.NextStep{step("Put that right, and the controller finishes by itself", "")},
	}
	for _, text := range messages[:min(len(messages), maxPerBlocker)] {
		b.Evidence = append(b.Evidence, Clip(text))
	}
	b.Summary = "its controller reports " + Clip(messages[0])
	return []*v1.Blocker{b}
}

// isFailing reports whether a condition is a problem. Most are healthy when True, but some,
// such as Degraded, are healthy when False, so it goes by the condition's name.
func isFailing(c snapshot.Condition) bool {
	typeContains := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(c.Type, word) })
	}
	isNeutral := typeContains("Progressing", "Reconciling", "Paused", "Suspended", "Pressure", "Deleting", "Terminating")
	isBadWhenTrue := typeContains(
		"Fail", "Error", "Degraded", "Stalled", "Blocked", "Irreconcilable", "Terminal", "Recoverable", "Unavailable")
	switch {
	case c.Message == "", isNeutral:
		return false
	case isBadWhenTrue:
		return c.Status != "False"
	}
	return c.Status == "False"
}

// warning returns an object's latest warning Event, unless that is from long
// before its deletion. One list serves a whole namespace.
func (e *explainer) warning(o *snapshot.Object) string {
	// Events about cluster-scoped objects are kept in the default namespace.
	namespace := cmp.Or(o.Namespace, "default")
	latest, read := e.events[namespace]
	if !read {
		latest = map[string]*corev1.Event{}
		e.events[namespace] = latest
		events, _ := e.Bodies(snapshot.Event, namespace)
		for _, event := range events {
			body, _ := event.Body.(*corev1.Event)
			if body == nil || body.Type != corev1.EventTypeWarning {
				continue
			}
			about := cmp.Or(string(body.InvolvedObject.UID), body.InvolvedObject.Kind+"/"+body.InvolvedObject.Name)
			if latest[about] == nil || !lastSeen(body).Before(lastSeen(latest[about])) {
				latest[about] = body
			}
		}
	}
	event := cmp.Or(latest[o.UID], latest[o.Type.Kind+"/"+o.Name])
	since := e.Now
	if o.Terminating() && o.Deletion.Before(since) {
		since = o.Deletion
	}
	if event == nil || lastSeen(event).Before(since.Add(-5*time.Minute)) {
		return ""
	}
	return event.Reason + ": " + event.Message
}

func lastSeen(event *corev1.Event) time.Time {
	times := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// unreachableUpdateWebhooks finds an unreachable webhook that keeps a controller from removing its finalizer.
func (e *explainer) unreachableUpdateWebhooks(o *snapshot.Object) []*v1.Blocker {
	for _, w := range e.webhooksFor(o, admissionv1.Update) {
		if !w.FailsOpen && e.service(w.Service) != nil {
			b := &v1.Blocker{Type: v1.Blocker_WEBHOOK_UNREACHABLE}
			e.webhook(b, w, "must allow the finalizer's removal, and cannot answer")
			return []*v1.Blocker{b}
		}
	}
	return nil
}

// suspectedUpdateWebhooks names a working webhook that may be denying the update. Only the controller would see that.
func (e *explainer) suspectedUpdateWebhooks(o *snapshot.Object) []*v1.Blocker {
	all := e.webhooksFor(o, admissionv1.Update)
	i := slices.IndexFunc(all, func(w snapshot.Webhook) bool { return !w.FailsOpen })
	if i < 0 {
		return nil
	}
	dryRun := "kubectl patch " + o.Ref().Args() + ` --dry-run=server --type=merge -p '{"metadata":{"finalizers":null}}'`
	b := &v1.Blocker{
		Type:      v1.Blocker_WEBHOOK_DENIED,
		Guess:     true,
		NextSteps: []*v1.NextStep{step("Ask it, without changing anything", dryRun)},
	}
	e.webhook(b, all[i], "may be denying the finalizer's removal")
	return []*v1.Blocker{b}
}

func (e *explainer) webhooks() []snapshot.Webhook {
	if e.hooks == nil {
		e.hooks = append([]snapshot.Webhook{}, e.Webhooks()...)
	}
	return e.hooks
}
