package diagnose

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

// The API server names the culprit only in its message.
var (
	deniedBy     = regexp.MustCompile(`admission webhook "([^"]+)" denied the request`)
	deniedPolicy = regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)'(?: with binding '([^']+)')?`)
	cannot       = regexp.MustCompile(`User "([^"]*)" cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)")?`)
)

// failure explains a request's error.
func (e *explainer) failure(ref snapshot.Ref, err error) *v1.Blocker {
	text := err.Error()
	b := &v1.Blocker{Type: v1.Blocker_API_ERROR, Summary: "the API server fails, or cannot be reached", Evidence: []string{Clip(text)}}
	var stale snapshot.StaleError
	var unserved snapshot.UnservedError
	denied, called := deniedBy.FindStringSubmatch(text), snapshot.FailedWebhook(err)
	policy, right := deniedPolicy.FindStringSubmatch(text), cannot.FindStringSubmatch(text)
	switch {
	case denied != nil:
		b.Type, b.NextSteps = v1.Blocker_WEBHOOK_DENIED, []*v1.NextStep{step("Do what its message asks, and try again", e.again(ref, ""))}
		e.webhook(b, e.webhookNamed(ref, denied[1]), "denies the request")
	case called != "":
		b.Type = v1.Blocker_WEBHOOK_UNREACHABLE
		e.webhook(b, e.webhookNamed(ref, called), "does not answer")
	case policy != nil:
		e.policy(b, ref, policy[1], policy[2])
	case right != nil:
		forbidden(b, right[1], right[2], right[3], right[4], right[5])
	case snapshot.ConversionFails(err):
		e.conversion(b, ref)
	case errors.As(err, &stale):
		return e.apiService(stale.Version + "." + stale.Group)
	case errors.As(err, &unserved):
		e.unserved(b, unserved)
	case apierrors.IsTooManyRequests(err):
		b.Type, b.Summary, b.Evidence = v1.Blocker_THROTTLED, "the API server is throttling requests", []string{"429 Too Many Requests"}
		wait := step("Wait: nothing holds the object itself", "")
		if e.final {
			wait = step("Give it longer: nothing holds the object itself", e.again(ref, "--resource-timeout 30m"))
		}
		b.NextSteps = []*v1.NextStep{
			wait,
			step("See which priority level is full", "kubectl get --raw /debug/api_priority_and_fairness/dump_priority_levels"),
		}
	default:
		if code := apierrors.ReasonForError(err); apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsMethodNotSupported(err) {
			b.Summary = "the API server refuses the request as " + string(code)
		} else if apierrors.IsConflict(err) {
			b.Summary = "it changes so often that no DELETE finds it as it was checked"
		}
		b.NextSteps = []*v1.NextStep{step("Try again once that is put right", e.again(ref, ""))}
	}
	return b
}

// timedOut reports whether a request was given up before anybody said what was wrong.
func timedOut(err error) bool {
	return (errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err)) && !strings.Contains(err.Error(), " webhook ")
}

// unanswered explains a DELETE that hangs. The API server names a silent webhook
// only when it gives up on it, which can take 30 s.
func (e *explainer) unanswered(o *snapshot.Object, since time.Time) []*v1.Blocker {
	suspects := e.covering(o, admissionv1.Delete)
	if dead := slices.DeleteFunc(slices.Clone(suspects), func(w snapshot.Webhook) bool { return e.service(w.Service) == nil }); len(dead) > 0 {
		suspects = dead
	}
	var blockers []*v1.Blocker
	for _, w := range suspects[:min(len(suspects), widest)] {
		b := &v1.Blocker{Type: v1.Blocker_WEBHOOK_UNREACHABLE, Guess: true, Evidence: []string{"the DELETE has had no answer, and must pass this webhook"}}
		e.webhook(b, w, "does not answer")
		blockers = append(blockers, b)
	}
	// With nobody to suspect, a slow answer gets a little longer.
	overdue := since.Add(1500 * time.Millisecond)
	e.until(overdue)
	if len(blockers) > 0 || e.Now.Before(overdue) && !e.final {
		return blockers
	}
	return []*v1.Blocker{{
		Type: v1.Blocker_API_ERROR, Summary: "the API server has not answered the DELETE",
		NextSteps: []*v1.NextStep{step("Check the API server and its admission webhooks", "kubectl get --raw '/readyz?verbose'")},
	}}
}

// covering returns the webhooks that an operation on an object must pass.
func (e *explainer) covering(o *snapshot.Object, operation admissionv1.OperationType) []snapshot.Webhook {
	var all []snapshot.Webhook
	for _, w := range e.webhooks() {
		if w.Covers(o.Type, operation) && w.Selects(e.Snapshot, o) {
			all = append(all, w)
		}
	}
	return all
}

// webhookNamed finds a webhook. Its name is unique only within its
// configuration, so one that guards the object wins over a namesake.
func (e *explainer) webhookNamed(ref snapshot.Ref, name string) snapshot.Webhook {
	all := e.webhooks()
	if o := e.Peek(ref); o != nil {
		all = slices.Concat(e.covering(o, admissionv1.Delete), e.covering(o, admissionv1.Update), all)
	}
	if i := slices.IndexFunc(all, func(w snapshot.Webhook) bool { return w.Name == name }); i >= 0 {
		return all[i]
	}
	return snapshot.Webhook{Name: name}
}

// webhook says what a webhook does and, if it does not answer, its Service's state.
func (e *explainer) webhook(b *v1.Blocker, w snapshot.Webhook, does string) {
	if w.Configuration == nil {
		b.Summary = "admission webhook " + Clip(w.Name) + " " + does
		b.NextSteps = append(b.NextSteps, step("Have an administrator find its configuration", "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations"))
		return
	}
	b.Object, b.Summary = w.Configuration.Reference(), "admission webhook "+w.Name+" ("+w.Configuration.String()+") "+does
	if b.GetType() == v1.Blocker_WEBHOOK_UNREACHABLE {
		e.backend(b, w.Service, w.URL)
	}
	// A guess is no ground for removing a guard.
	if !b.GetGuess() {
		b.NextSteps = append(b.NextSteps, step("If the webhook is obsolete, remove it. Whatever it guards is then unguarded", "teardown run "+w.Configuration.Ref().Args()))
	}
}

// backend adds the state of the Service, or the URL, that a blocker depends on.
func (e *explainer) backend(b *v1.Blocker, service snapshot.Ref, url string) {
	if service.Name == "" {
		b.NextSteps = append(b.NextSteps, step("Bring back the server at "+Clip(url), ""))
	} else if cause := e.service(service); cause != nil {
		b.Causes = append(b.Causes, cause)
	} else {
		b.NextSteps = append(b.NextSteps, step("Check the Pods behind "+service.String()+", and the network to them", "kubectl describe "+service.Args()))
	}
}

// service explains a Service that cannot answer, or returns nil if it looks well.
func (e *explainer) service(ref snapshot.Ref) *v1.Blocker {
	b, known := e.services[ref]
	if !known && ref.Name != "" {
		b = e.serviceDown(ref)
		e.services[ref] = b
	}
	return b
}

func (e *explainer) serviceDown(ref snapshot.Ref) *v1.Blocker {
	b := &v1.Blocker{Type: v1.Blocker_SERVICE_DOWN, Object: &v1.Reference{ApiVersion: "v1", Kind: ref.Kind.Kind, Namespace: ref.Namespace, Name: ref.Name}}
	live, err := e.Body(ref)
	if live == nil {
		b.Summary, b.NextSteps = ref.String()+" does not exist", []*v1.NextStep{step("Install its backend again", "")}
		if err != nil {
			return nil
		}
		return b
	}
	if ready, known := e.Ready(live); ready || !known {
		return nil
	}
	b.Summary, b.NextSteps = ref.String()+" has no ready endpoints", []*v1.NextStep{step("Get its Pods running", "kubectl describe "+ref.Args())}
	workloads, _ := e.TopWorkloads(ref.Namespace)
	for _, o := range workloads {
		if body, _ := live.Body.(*corev1.Service); snapshot.Selects(body.Spec.Selector, e.Workload(o).PodLabels) && len(b.Causes) < widest {
			if cause := e.health(o, o.String()); cause != nil {
				b.Causes, b.NextSteps = append(b.Causes, cause), nil
			}
		}
	}
	return b
}

func (e *explainer) policy(b *v1.Blocker, ref snapshot.Ref, policy, binding string) {
	b.Type, b.Summary = v1.Blocker_ADMISSION_POLICY, "ValidatingAdmissionPolicy "+policy+" denies the request"
	b.Object = &v1.Reference{ApiVersion: snapshot.AdmissionPolicy.Group + "/v1", Kind: snapshot.AdmissionPolicy.Kind, Name: policy}
	b.NextSteps = []*v1.NextStep{step("Do what its message asks, and try again", e.again(ref, ""))}
	if binding != "" {
		b.NextSteps = append(b.NextSteps, step("If the policy is obsolete, unbind it. Whatever it guards is then unguarded",
			"teardown run "+snapshot.Ref{Kind: snapshot.AdmissionBinding, Name: binding}.Args()))
	}
}

func forbidden(b *v1.Blocker, user, verb, resource, group, namespace string) {
	plural := strings.TrimSuffix(resource+"."+group, ".")
	b.Type, b.Summary = v1.Blocker_FORBIDDEN, fmt.Sprintf("%s may not %s %s", user, verb, plural)
	if verb == "get" || verb == "list" || verb == "watch" {
		verb = "get,list,watch"
	}
	b.Evidence = append(b.Evidence, fmt.Sprintf("the rule that grants it: {apiGroups: [%q], resources: [%s], verbs: [%s]}", group, resource, verb))
	b.NextSteps = []*v1.NextStep{step("Have an administrator grant it, and try again", grant(user, verb, plural, namespace))}
}

// grant is the command that gives a user some verbs.
func grant(user, verbs, plural, namespace string) string {
	// The name differs for each grant, since kubectl creates no role twice.
	who := strings.NewReplacer("system:serviceaccount:", "", "/", "-", "%", "-").Replace(user)
	name := snapshot.Quote(who + ":" + verbs[strings.LastIndex(verbs, ",")+1:] + ":" + strings.ReplaceAll(plural, "/", "-"))
	role, scope := "clusterrole", ""
	if namespace != "" {
		role, scope = "role", " -n "+snapshot.Quote(namespace)
	}
	return fmt.Sprintf("kubectl create %[1]s %[2]s --verb=%[3]s --resource=%[4]s%[5]s && kubectl create %[1]sbinding %[2]s --%[1]s=%[2]s --user=%[6]s%[5]s",
		role, name, snapshot.Quote(verbs), snapshot.Quote(plural), scope, snapshot.Quote(user))
}

func (e *explainer) conversion(b *v1.Blocker, ref snapshot.Ref) {
	b.Type, b.Summary = v1.Blocker_CONVERSION_WEBHOOK, "the conversion webhook of "+ref.Kind.String()+" fails"
	t, _ := e.Type(ref.Kind)
	if t == nil {
		return
	}
	crd := snapshot.Ref{Kind: snapshot.CRD, Name: t.Plural()}
	b.Object = &v1.Reference{ApiVersion: snapshot.CRD.Group + "/v1", Kind: snapshot.CRD.Kind, Name: crd.Name}
	if definition, err := e.Definition(crd.Name); err == nil && !definition.Kind.Empty() {
		e.backend(b, definition.Converter, definition.ConverterURL)
	}
	b.NextSteps = append(b.NextSteps, step("If every object of this kind is to go, turn conversion off. Fields that differ between versions may be lost",
		snapshot.ConversionOff(crd)))
}

func (e *explainer) apiService(name string) *v1.Blocker {
	ref := snapshot.Ref{Kind: snapshot.APIService, Name: name}
	b := &v1.Blocker{
		Type: v1.Blocker_API_SERVICE, Summary: ref.String() + " is unavailable",
		Object: &v1.Reference{ApiVersion: snapshot.APIService.Group + "/v1", Kind: ref.Kind.Kind, Name: name},
	}
	for _, aggregate := range e.Aggregates() {
		if aggregate.Name == name {
			for _, c := range aggregate.Conditions[:min(len(aggregate.Conditions), widest)] {
				b.Evidence = append(b.Evidence, Clip(c.Reason+": "+c.Message))
			}
			e.backend(b, aggregate.Service, "")
		}
	}
	b.NextSteps = append(b.NextSteps, step("If its server is gone for good, remove it. Objects that it stored are then never cleaned up", "teardown run "+ref.Args()))
	return b
}
