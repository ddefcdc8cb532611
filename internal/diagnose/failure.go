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
	deniedBy         = regexp.MustCompile(`admission webhook "([^"]+)" denied the request`)
	deniedPolicy     = regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)'(?: with binding '([^']+)')?`)
	forbiddenMessage = regexp.MustCompile(`User "([^"]*)" cannot (\w+) resource "([^"]+)" in API group "([^"]*)"` +
		`(?: in the namespace "([^"]+)")?`)
)

// failure explains a request's error.
func (e *explainer) failure(ref snapshot.Ref, err error) *v1.Blocker {
	text := err.Error()
	b := &v1.Blocker{
		Type:     v1.Blocker_API_ERROR,
		Summary:  "the API server fails, or cannot be reached",
		Evidence: []string{Clip(text)},
	}
	var stale snapshot.StaleError
	var unserved snapshot.UnservedError
	denied := deniedBy.FindStringSubmatch(text)
	failedWebhook := snapshot.FailedWebhook(err)
	policy := deniedPolicy.FindStringSubmatch(text)
	missingRight := forbiddenMessage.FindStringSubmatch(text)
	switch {
	case denied != nil:
		b.Type = v1.Blocker_WEBHOOK_DENIED
		b.NextSteps = []*v1.NextStep{step("Do what its message asks, and try again", e.retryCommand(ref, ""))}
		e.webhook(b, e.webhookNamed(ref, denied[1]), "denies the request")
	case failedWebhook != "":
		b.Type = v1.Blocker_WEBHOOK_UNREACHABLE
		e.webhook(b, e.webhookNamed(ref, failedWebhook), "does not answer")
	case policy != nil:
		e.policy(b, ref, policy[1], policy[2])
	case missingRight != nil:
		forbidden(b, missingRight[1], missingRight[2], missingRight[3], missingRight[4], missingRight[5])
	case snapshot.ConversionFails(err):
		e.conversion(b, ref)
	case errors.As(err, &stale):
		return e.apiService(stale.Version + "." + stale.Group)
	case errors.As(err, &unserved):
		e.unserved(b, unserved)
	case apierrors.IsTooManyRequests(err):
		b.Type = v1.Blocker_THROTTLED
		b.Summary = "the API server is throttling requests"
		b.Evidence = []string{"429 Too Many Requests"}
		wait := step("Wait: nothing holds the object itself", "")
		if e.final {
			wait = step("Give it longer: nothing holds the object itself", e.retryCommand(ref, "--resource-timeout 30m"))
		}
		b.NextSteps = []*v1.NextStep{
			wait,
			step("See which priority level is full", "kubectl get --raw /debug/api_priority_and_fairness/dump_priority_levels"),
		}
	default:
		code := apierrors.ReasonForError(err)
		rejected := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) ||
			apierrors.IsBadRequest(err) || apierrors.IsMethodNotSupported(err)
		if rejected {
			b.Summary = "the API server refuses the request as " + string(code)
		} else if apierrors.IsConflict(err) {
			b.Summary = "it changes so often that no DELETE finds it as it was checked"
		}
		b.NextSteps = []*v1.NextStep{step("Try again once that is put right", e.retryCommand(ref, ""))}
	}
	return b
}

// timedOut reports whether a request timed out with an error that names no webhook.
func timedOut(err error) bool {
	isTimeout := errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err)
	return isTimeout && !strings.Contains(err.Error(), " webhook ")
}

// unanswered explains a DELETE that hangs. The API server names a silent webhook
// only when it gives up on it, which can take 30 s.
func (e *explainer) unanswered(o *snapshot.Object, since time.Time) []*v1.Blocker {
	suspects := e.webhooksFor(o, admissionv1.Delete)
	looksHealthy := func(w snapshot.Webhook) bool { return e.service(w.Service) == nil }
	down := slices.DeleteFunc(slices.Clone(suspects), looksHealthy)
	if len(down) > 0 {
		suspects = down
	}
	var blockers []*v1.Blocker
	for _, w := range suspects[:min(len(suspects), maxPerBlocker)] {
		b := &v1.Blocker{
			Type:     v1.Blocker_WEBHOOK_UNREACHABLE,
			Guess:    true,
			Evidence: []string{"the DELETE has had no answer, and must pass this webhook"},
		}
		e.webhook(b, w, "does not answer")
		blockers = append(blockers, b)
	}
	// If no webhook applies, wait a little longer before blaming the API server.
	overdue := since.Add(1500 * time.Millisecond)
	e.recheckAt(overdue)
	if len(blockers) > 0 || (e.Now.Before(overdue) && !e.final) {
		return blockers
	}
	return []*v1.Blocker{{
		Type: v1.Blocker_API_ERROR, Summary: "the API server has not answered the DELETE",
		NextSteps: []*v1.NextStep{
			step("Check the API server and its admission webhooks", "kubectl get --raw '/readyz?verbose'"),
		},
	}}
}

// webhooksFor returns the webhooks that an operation on an object must pass.
func (e *explainer) webhooksFor(o *snapshot.Object, operation admissionv1.OperationType) []snapshot.Webhook {
	var all []snapshot.Webhook
	for _, w := range e.webhooks() {
		if w.Covers(o.Type, operation) && w.Selects(e.Snapshot, o) {
			all = append(all, w)
		}
	}
	return all
}

// webhookNamed finds a webhook. Its name is unique only within its
// configuration, so one that applies to the object is preferred to another of the same name.
func (e *explainer) webhookNamed(ref snapshot.Ref, name string) snapshot.Webhook {
	all := e.webhooks()
	if o := e.Peek(ref); o != nil {
		all = slices.Concat(e.webhooksFor(o, admissionv1.Delete), e.webhooksFor(o, admissionv1.Update), all)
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
		b.NextSteps = append(b.NextSteps, step("Have an administrator find its configuration",
			"kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations"))
		return
	}
	b.Object = w.Configuration.Reference()
	b.Summary = "admission webhook " + w.Name + " (" + w.Configuration.String() + ") " + does
	if b.GetType() == v1.Blocker_WEBHOOK_UNREACHABLE {
		e.backend(b, w.Service, w.URL)
	}
	// Do not suggest removing a webhook that is only suspected.
	if !b.GetGuess() {
		const advice = "If the webhook is obsolete, remove it. Whatever it guards is then unguarded"
		b.NextSteps = append(b.NextSteps, step(advice, "teardown run "+w.Configuration.Ref().Args()))
	}
}

// backend adds the state of the Service, or the URL, that a blocker depends on.
func (e *explainer) backend(b *v1.Blocker, service snapshot.Ref, url string) {
	if service.Name == "" {
		b.NextSteps = append(b.NextSteps, step("Bring back the server at "+Clip(url), ""))
		return
	}
	if cause := e.service(service); cause != nil {
		b.Causes = append(b.Causes, cause)
		return
	}
	advice := "Check the Pods behind " + service.String() + ", and the network to them"
	b.NextSteps = append(b.NextSteps, step(advice, "kubectl describe "+service.Args()))
}

// service explains a Service that cannot answer, or returns nil if it looks healthy.
func (e *explainer) service(ref snapshot.Ref) *v1.Blocker {
	b, known := e.services[ref]
	if !known && ref.Name != "" {
		b = e.serviceDown(ref)
		e.services[ref] = b
	}
	return b
}

func (e *explainer) serviceDown(ref snapshot.Ref) *v1.Blocker {
	b := &v1.Blocker{
		Type:   v1.Blocker_SERVICE_DOWN,
		Object: &v1.Reference{ApiVersion: "v1", Kind: ref.Kind.Kind, Namespace: ref.Namespace, Name: ref.Name},
	}
	live, err := e.Body(ref)
	if live == nil {
		b.Summary = ref.String() + " does not exist"
		b.NextSteps = []*v1.NextStep{step("Install its backend again", "")}
		if err != nil {
			return nil
		}
		return b
	}
	if ready, known := e.Ready(live); ready || !known {
		return nil
	}
	b.Summary = ref.String() + " has no ready endpoints"
	b.NextSteps = []*v1.NextStep{step("Get its Pods running", "kubectl describe "+ref.Args())}
	workloads, _ := e.TopWorkloads(ref.Namespace)
	for _, o := range workloads {
		body, _ := live.Body.(*corev1.Service)
		if snapshot.Selects(body.Spec.Selector, e.Workload(o).PodLabels) && len(b.Causes) < maxPerBlocker {
			if cause := e.health(o, o.String()); cause != nil {
				b.Causes = append(b.Causes, cause)
				b.NextSteps = nil
			}
		}
	}
	return b
}

func (e *explainer) policy(b *v1.Blocker, ref snapshot.Ref, policy, binding string) {
	b.Type = v1.Blocker_ADMISSION_POLICY
	b.Summary = "ValidatingAdmissionPolicy " + policy + " denies the request"
	b.Object = &v1.Reference{
		ApiVersion: snapshot.AdmissionPolicy.Group + "/v1",
		Kind:       snapshot.AdmissionPolicy.Kind,
		Name:       policy,
	}
	b.NextSteps = []*v1.NextStep{step("Do what its message asks, and try again", e.retryCommand(ref, ""))}
	if binding != "" {
		b.NextSteps = append(b.NextSteps, step("If the policy is obsolete, unbind it. Whatever it guards is then unguarded",
			"teardown run "+snapshot.Ref{Kind: snapshot.AdmissionBinding, Name: binding}.Args()))
	}
}

func forbidden(b *v1.Blocker, user, verb, resource, group, namespace string) {
	plural := strings.TrimSuffix(resource+"."+group, ".")
	b.Type = v1.Blocker_FORBIDDEN
	b.Summary = fmt.Sprintf("%s may not %s %s", user, verb, plural)
	if verb == "get" || verb == "list" || verb == "watch" {
		verb = "get,list,watch"
	}
	rule := fmt.Sprintf("the rule that grants it: {apiGroups: [%q], resources: [%s], verbs: [%s]}", group, resource, verb)
	b.Evidence = append(b.Evidence, rule)
	command := grant(user, verb, plural, namespace)
	b.NextSteps = []*v1.NextStep{step("Have an administrator grant it, and try again", command)}
}

// grant is the command that gives a user some verbs.
func grant(user, verbs, plural, namespace string) string {
	// The name differs for each grant, since kubectl creates no role twice.
	who := strings.NewReplacer("system:serviceaccount:", "", "/", "-", "%", "-").Replace(user)
	lastVerb := verbs[strings.LastIndex(verbs, ",")+1:]
	name := snapshot.Quote(who + ":" + lastVerb + ":" + strings.ReplaceAll(plural, "/", "-"))
	role := "clusterrole"
	scope := ""
	if namespace != "" {
		role, scope = "role", " -n "+snapshot.Quote(namespace)
	}
	return fmt.Sprintf("kubectl create %[1]s %[2]s --verb=%[3]s --resource=%[4]s%[5]s && "+
		"kubectl create %[1]sbinding %[2]s --%[1]s=%[2]s --user=%[6]s%[5]s",
		role, name, snapshot.Quote(verbs), snapshot.Quote(plural), scope, snapshot.Quote(user))
}

func (e *explainer) conversion(b *v1.Blocker, ref snapshot.Ref) {
	b.Type = v1.Blocker_CONVERSION_WEBHOOK
	b.Summary = "the conversion webhook of " + ref.Kind.String() + " fails"
	t, _ := e.Type(ref.Kind)
	if t == nil {
		return
	}
	crd := snapshot.Ref{Kind: snapshot.CRD, Name: t.Plural()}
	b.Object = &v1.Reference{ApiVersion: snapshot.CRD.Group + "/v1", Kind: snapshot.CRD.Kind, Name: crd.Name}
	if definition, err := e.Definition(crd.Name); err == nil && !definition.Kind.Empty() {
		e.backend(b, definition.Converter, definition.ConverterURL)
	}
	const advice = "If every object of this kind is to go, turn conversion off. " +
		"Fields that differ between versions may be lost"
	b.NextSteps = append(b.NextSteps, step(advice, snapshot.ConversionOff(crd)))
}

func (e *explainer) apiService(name string) *v1.Blocker {
	ref := snapshot.Ref{Kind: snapshot.APIService, Name: name}
	b := &v1.Blocker{
		Type: v1.Blocker_API_SERVICE, Summary: ref.String() + " is unavailable",
		Object: &v1.Reference{ApiVersion: snapshot.APIService.Group + "/v1", Kind: ref.Kind.Kind, Name: name},
	}
	for _, aggregate := range e.Aggregates() {
		if aggregate.Name == name {
			for _, c := range aggregate.Conditions[:min(len(aggregate.Conditions), maxPerBlocker)] {
				b.Evidence = append(b.Evidence, Clip(c.Reason+": "+c.Message))
			}
			e.backend(b, aggregate.Service, "")
		}
	}
	const advice = "If its server is gone for good, remove it. Objects that it stored are then never cleaned up"
	b.NextSteps = append(b.NextSteps, step(advice, "teardown run "+ref.Args()))
	return b
}
