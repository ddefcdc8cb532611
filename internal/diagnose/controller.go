package diagnose

import (
	"slices"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

type controllerKey struct {
	snapshot.Scope
	finalizer, setter string
}

// controller says what is wrong with whoever should remove a finalizer. Objects
// of one kind and namespace share the answer.
func (e *explainer) controller(o *snapshot.Object, finalizer string) *v1.Blocker {
	key := controllerKey{o.Ref().Scope(), finalizer, o.Setters[finalizer]}
	b, known := e.controllers[key]
	if !known {
		b = e.findController(o.Type, key)
		e.controllers[key] = b
	}
	return b
}

// findController goes by RBAC: a controller's role names the kinds that it
// looks after, where an administrator's covers them by a wildcard.
func (e *explainer) findController(t *snapshot.Type, key controllerKey) *v1.Blocker {
	grants, err := e.Grants(key.Namespace)
	var named, wildcard []snapshot.Ref
	for _, grant := range grants {
		// The control plane's controllers have no Pods, and set no third party's finalizer.
		if strings.HasPrefix(grant.Name, "system:controller:") || grant.Labels["kubernetes.io/bootstrapping"] != "" || !grant.Allows(t, "update", "patch") {
			continue
		}
		// Operators add their kinds to the roles that people and pipelines are given.
		if forPeople := grant.Role.Kind == snapshot.ClusterRole && (grant.Role.Name == "admin" || grant.Role.Name == "edit"); grant.Names(t, "update", "patch") && !forPeople {
			named = append(named, grant.Accounts()...)
		} else {
			wildcard = append(wildcard, grant.Accounts()...)
		}
	}
	// A dashboard or a backup tool may have a role for the kind too.
	alike := slices.DeleteFunc(slices.Clone(named), func(account snapshot.Ref) bool { return !resembles(account, t, key) })
	if len(alike) > 0 && !t.Builtin {
		named = alike
	}
	candidates, complete := e.running(named)
	complete = complete && err == nil
	// Many accounts may change a built-in kind, so there RBAC alone proves nothing.
	if len(candidates) > 0 && !t.Builtin {
		return e.best(candidates, true)
	}
	others, _ := e.running(wildcard)
	candidates = append(candidates, others...)
	if likely := slices.DeleteFunc(slices.Clone(candidates), func(o *snapshot.Object) bool { return !resembles(o.Ref(), t, key) }); len(likely) > 0 {
		return e.best(likely, false)
	}
	if len(named) > 0 && !t.Builtin {
		if _, seen := e.running(named); seen {
			return &v1.Blocker{
				Type: v1.Blocker_CONTROLLER_MISSING, Summary: "its controller is gone: no workload runs as " + named[0].String(),
				Guess:     !complete || len(alike) == 0 && !controllerLike(named[0].Name),
				Object:    &v1.Reference{ApiVersion: "v1", Kind: named[0].Kind.Kind, Namespace: named[0].Namespace, Name: named[0].Name},
				Evidence:  []string{"that account has a role for " + t.Plural()},
				NextSteps: []*v1.NextStep{step("Install the controller again, and let it finish", "")},
			}
		}
	}
	if !complete {
		return &v1.Blocker{
			Type: v1.Blocker_UNKNOWN, Summary: "the cause is not known: the roles and workloads that would show its controller cannot be read",
			NextSteps: []*v1.NextStep{step("Have an administrator run teardown why", "")},
		}
	}
	return e.byName(t, key, grants)
}

// running returns the workloads that run as some accounts, and whether all could be read.
func (e *explainer) running(accounts []snapshot.Ref) (workloads []*snapshot.Object, complete bool) {
	complete = true
	seen := map[string]bool{}
	for _, account := range accounts {
		if seen[account.Namespace] {
			continue
		}
		seen[account.Namespace] = true
		all, ok := e.TopWorkloads(account.Namespace)
		complete = complete && ok
		for _, o := range all {
			if w := e.Workload(o); slices.Contains(accounts, w.Account) && !o.Terminating() && !w.Succeeded && !o.Is(snapshot.Job, snapshot.CronJob) {
				workloads = append(workloads, o)
			}
		}
	}
	return workloads, complete
}

// best describes the healthiest candidate: if any works, none is to blame.
func (e *explainer) best(candidates []*snapshot.Object, sure bool) *v1.Blocker {
	var first *v1.Blocker
	for _, o := range candidates {
		b := e.health(o, "its controller, "+o.String()+",")
		if b == nil {
			return &v1.Blocker{
				Type: v1.Blocker_UNKNOWN, Object: o.Reference(), Guess: !sure,
				Summary:   "the cause is not known: its controller, " + o.String() + ", is running, and may just be slow",
				NextSteps: []*v1.NextStep{step("Read the controller's log", "kubectl logs "+o.Ref().Args())},
			}
		}
		if first == nil {
			first = b
		}
	}
	first.Guess = !sure
	return first
}

// health says what is wrong with a workload, or returns nil.
func (e *explainer) health(o *snapshot.Object, called string) *v1.Blocker {
	w := e.Workload(o)
	b := &v1.Blocker{Object: o.Reference()}
	switch {
	case w.Replicas == 0:
		b.Type, b.Summary = v1.Blocker_CONTROLLER_SCALED_TO_ZERO, called+" is scaled to zero"
		b.NextSteps = []*v1.NextStep{step("Scale it up", "kubectl scale "+o.Ref().Args()+" --replicas=1")}
		return b
	case e.absent(w.Account):
		b.Type, b.Summary = v1.Blocker_CONTROLLER_FORBIDDEN, called+" has lost "+w.Account.String()
		b.NextSteps = []*v1.NextStep{step("Create the account again, and restart its Pods",
			"kubectl create serviceaccount "+snapshot.Quote(w.Account.Name)+" -n "+snapshot.Quote(w.Account.Namespace))}
		return b
	}
	troubles, ready := e.troubles(o, w)
	if ready {
		return nil
	}
	b.Type, b.Summary, b.Evidence = v1.Blocker_CONTROLLER_CRASHING, called+" has no ready Pod", troubles
	b.NextSteps = []*v1.NextStep{step("Find out why, and get it running", "kubectl describe "+o.Ref().Args())}
	return b
}

// troubles returns what a workload and its Pods say is wrong, and whether one is ready.
func (e *explainer) troubles(o *snapshot.Object, w *snapshot.Workload) (troubles []string, ready bool) {
	if w.Problem != "" {
		troubles = append(troubles, Clip(w.Problem))
	}
	pods, err := e.List(snapshot.Pod, o.Namespace)
	if err != nil || o.Is(snapshot.Pod) {
		return troubles, w.Ready > 0
	}
	for _, pod := range pods {
		if !snapshot.Selects(w.PodLabels, pod.Labels) || pod.Terminating() {
			continue
		}
		if own := e.Workload(pod); own != nil && own.Ready > 0 {
			return nil, true
		} else if own != nil && own.Problem != "" && len(troubles) < widest {
			troubles = append(troubles, pod.String()+": "+Clip(own.Problem))
		}
	}
	return troubles, false
}

// byName looks for a controller that no binding names, and that may have lost its rights.
func (e *explainer) byName(t *snapshot.Type, key controllerKey, grants []snapshot.Grant) *v1.Blocker {
	var found *snapshot.Object
	for _, namespace := range []string{"", key.Namespace} {
		deployments, err := e.List(snapshot.Deployment, namespace)
		if i := slices.IndexFunc(deployments, func(o *snapshot.Object) bool { return resembles(o.Ref(), t, key) }); i >= 0 {
			found = deployments[i]
		}
		if !snapshot.Failed(err) {
			break
		}
	}
	if found == nil || e.Workload(found) == nil {
		return &v1.Blocker{
			Type: v1.Blocker_CONTROLLER_MISSING, Summary: "its controller is gone, or runs outside the cluster", Guess: true,
			Evidence:  []string{"no workload that may update " + t.Plural() + " looks like its controller"},
			NextSteps: []*v1.NextStep{step("Install or start the controller again, and let it finish", "")},
		}
	}
	who := snapshot.AccountIdentity(e.Workload(found).Account)
	if slices.ContainsFunc(grants, func(g snapshot.Grant) bool { return g.Covers(who) && g.Allows(t, "update", "patch") }) {
		return e.best([]*snapshot.Object{found}, false)
	}
	user := who.User
	return &v1.Blocker{
		Type: v1.Blocker_CONTROLLER_FORBIDDEN, Object: found.Reference(), Guess: true,
		Summary:   "its controller, " + found.String() + ", may not update " + t.Plural(),
		Evidence:  []string{"its name resembles the finalizer's, and no binding gives " + user + " that right"},
		NextSteps: []*v1.NextStep{step("Give its rights back", grant(user, "get,list,watch,update,patch", t.Plural(), ""))},
	}
}

// resembles reports whether a workload's or account's name suggests that it set a finalizer.
func resembles(o snapshot.Ref, t *snapshot.Type, key controllerKey) bool {
	words := []string{key.setter}
	if !t.Builtin {
		words = append(words, strings.ToLower(t.Kind))
	}
	domain, _, _ := strings.Cut(key.finalizer, "/")
	words = append(words, strings.Split(domain, ".")...)
	vague := []string{"manager", "controller", "operator", "kubectl", "example", "kubernetes", "finalizer", "finalizers", "service", "test"}
	return slices.ContainsFunc(words, func(word string) bool {
		return len(word) > 3 && !slices.Contains(vague, word) && strings.Contains(o.Name, word)
	}) || !t.Builtin && o.Namespace == key.Namespace && controllerLike(o.Name)
}

func controllerLike(name string) bool {
	return strings.Contains(name, "operator") || strings.Contains(name, "controller")
}

// hook explains a Helm hook that has not succeeded.
func (e *explainer) hook(o *snapshot.Object) *v1.Blocker {
	b := &v1.Blocker{Type: v1.Blocker_HOOK, Summary: "the hook has not finished"}
	look := step("Read its log", "kubectl logs "+o.Ref().Args())
	if w := e.Workload(o); w != nil {
		var running bool
		b.Evidence, running = e.troubles(o, w)
		switch {
		case w.Failed:
			b.Summary = "the hook has failed"
		case !running && !w.Succeeded:
			b.Summary, look = "the hook has no running Pod", step("Find out why", "kubectl describe "+o.Ref().Args())
		}
	}
	if warning := e.warning(o); warning != "" {
		b.Evidence = append(b.Evidence, Clip(warning))
	}
	b.NextSteps = []*v1.NextStep{look}
	if e.Job != "" {
		skip := "teardown retry " + snapshot.Quote(e.Job) + " --no-hooks"
		if !e.final {
			skip = "teardown cancel " + snapshot.Quote(e.Job) + "; " + skip
		}
		b.NextSteps = append(b.NextSteps, step("Or go on without the hooks. What they were to do stays undone", skip))
	}
	return b
}
