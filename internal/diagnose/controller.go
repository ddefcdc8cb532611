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

// findController finds a finalizer's controller through RBAC. A controller's role names the
// kinds that it manages, whereas an administrator's role covers them with a wildcard.
func (e *explainer) findController(t *snapshot.Type, key controllerKey) *v1.Blocker {
	grants, err := e.Grants(key.Namespace)
	var named, wildcard []snapshot.Ref
	for _, grant := range grants {
		// The control plane's controllers have no Pods, and set no third party's finalizer.
		isControlPlane := strings.HasPrefix(grant.Name, "system:controller:") ||
			grant.Labels["kubernetes.io/bootstrapping"] != ""
		if isControlPlane || !grant.Allows(t, "update", "patch") {
			continue
		}
		// Operators add their kinds to the roles that people and pipelines are given.
		forPeople := grant.Role.Kind == snapshot.ClusterRole && (grant.Role.Name == "admin" || grant.Role.Name == "edit")
		if grant.Names(t, "update", "patch") && !forPeople {
			named = append(named, grant.Accounts()...)
		} else {
			wildcard = append(wildcard, grant.Accounts()...)
		}
	}
	// A dashboard or a backup tool may have a role for the kind too.
	isUnrelated := func(account snapshot.Ref) bool { return !nameSuggestsController(account, t, key) }
	alike := slices.DeleteFunc(slices.Clone(named), isUnrelated)
	if len(alike) > 0 && !t.Builtin {
		named = alike
	}
	candidates, complete := e.workloadsRunningAs(named)
	complete = complete && err == nil
	// Many accounts may change a built-in kind, so there RBAC alone proves nothing.
	if len(candidates) > 0 && !t.Builtin {
		return e.describeHealthiest(candidates, true)
	}
	others, _ := e.workloadsRunningAs(wildcard)
	candidates = append(candidates, others...)
	isUnlikely := func(o *snapshot.Object) bool { return !nameSuggestsController(o.Ref(), t, key) }
	likely := slices.DeleteFunc(slices.Clone(candidates), isUnlikely)
	if len(likely) > 0 {
		return e.describeHealthiest(likely, false)
	}
	if len(named) > 0 && !t.Builtin {
		if _, seen := e.workloadsRunningAs(named); seen {
			account := named[0]
			return &v1.Blocker{
				Type:    v1.Blocker_CONTROLLER_MISSING,
				Summary: "its controller is gone: no workload runs as " + account.String(),
				Guess:   !complete || (len(alike) == 0 && !hasControllerName(account.Name)),
				Object: &v1.Reference{
					ApiVersion: "v1", Kind: account.Kind.Kind, Namespace: account.Namespace, Name: account.Name,
				},
				Evidence:  []string{"that account has a role for " + t.Plural()},
				NextSteps: []*v1.NextStep{step("Install the controller again, and let it finish", "")},
			}
		}
	}
	if !complete {
		return &v1.Blocker{
			Type:      v1.Blocker_UNKNOWN,
			Summary:   "the cause is not known: the roles and workloads that would show its controller cannot be read",
			NextSteps: []*v1.NextStep{step("Have an administrator run teardown why", "")},
		}
	}
	return e.findControllerByName(t, key, grants)
}

// workloadsRunningAs returns the workloads that run as some accounts, and whether all could be read.
func (e *explainer) workloadsRunningAs(accounts []snapshot.Ref) (workloads []*snapshot.Object, complete bool) {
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
			w := e.Workload(o)
			isLongRunning := !o.Terminating() && !w.Succeeded && !o.Is(snapshot.Job, snapshot.CronJob)
			if slices.Contains(accounts, w.Account) && isLongRunning {
				workloads = append(workloads, o)
			}
		}
	}
	return workloads, complete
}

// describeHealthiest describes the healthiest candidate: if any works, none is to blame.
func (e *explainer) describeHealthiest(candidates []*snapshot.Object, certain bool) *v1.Blocker {
	var first *v1.Blocker
	for _, o := range candidates {
		b := e.health(o, "its controller, "+o.String()+",")
		if b == nil {
			return &v1.Blocker{
				Type: v1.Blocker_UNKNOWN, Object: o.Reference(), Guess: !certain,
				Summary:   "the cause is not known: its controller, " + o.String() + ", is running, and may just be slow",
				NextSteps: []*v1.NextStep{step("Read the controller's log", "kubectl logs "+o.Ref().Args())},
			}
		}
		if first == nil {
			first = b
		}
	}
	first.Guess = !certain
	return first
}

// health says what is wrong with a workload, or returns nil.
func (e *explainer) health(o *snapshot.Object, description string) *v1.Blocker {
	w := e.Workload(o)
	b := &v1.Blocker{Object: o.Reference()}
	switch {
	case w.Replicas == 0:
		b.Type = v1.Blocker_CONTROLLER_SCALED_TO_ZERO
		b.Summary = description + " is scaled to zero"
		b.NextSteps = []*v1.NextStep{step("Scale it up", "kubectl scale "+o.Ref().Args()+" --replicas=1")}
		return b
	case e.isAbsent(w.Account):
		b.Type = v1.Blocker_CONTROLLER_FORBIDDEN
		b.Summary = description + " has lost " + w.Account.String()
		b.NextSteps = []*v1.NextStep{step("Create the account again, and restart its Pods",
			"kubectl create serviceaccount "+snapshot.Quote(w.Account.Name)+" -n "+snapshot.Quote(w.Account.Namespace))}
		return b
	}
	problems, ready := e.workloadProblems(o, w)
	if ready {
		return nil
	}
	b.Type = v1.Blocker_CONTROLLER_CRASHING
	b.Summary = description + " has no ready Pod"
	b.Evidence = problems
	b.NextSteps = []*v1.NextStep{step("Find out why, and get it running", "kubectl describe "+o.Ref().Args())}
	return b
}

// workloadProblems returns what a workload and its Pods say is wrong, and whether one is ready.
func (e *explainer) workloadProblems(o *snapshot.Object, w *snapshot.Workload) (problems []string, ready bool) {
	if w.Problem != "" {
		problems = append(problems, Clip(w.Problem))
	}
	pods, err := e.List(snapshot.Pod, o.Namespace)
	if err != nil || o.Is(snapshot.Pod) {
		return problems, w.Ready > 0
	}
	for _, pod := range pods {
		if !snapshot.Selects(w.PodLabels, pod.Labels) || pod.Terminating() {
			continue
		}
		own := e.Workload(pod)
		if own == nil {
			continue
		}
		if own.Ready > 0 {
			return nil, true
		}
		if own.Problem != "" && len(problems) < maxPerBlocker {
			problems = append(problems, pod.String()+": "+Clip(own.Problem))
		}
	}
	return problems, false
}

// findControllerByName looks for a controller that no binding names, and that may have lost its rights.
func (e *explainer) findControllerByName(t *snapshot.Type, key controllerKey, grants []snapshot.Grant) *v1.Blocker {
	var found *snapshot.Object
	for _, namespace := range []string{"", key.Namespace} {
		deployments, err := e.List(snapshot.Deployment, namespace)
		i := slices.IndexFunc(deployments, func(o *snapshot.Object) bool { return nameSuggestsController(o.Ref(), t, key) })
		if i >= 0 {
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
	allowsUpdate := func(g snapshot.Grant) bool { return g.Covers(who) && g.Allows(t, "update", "patch") }
	if slices.ContainsFunc(grants, allowsUpdate) {
		return e.describeHealthiest([]*snapshot.Object{found}, false)
	}
	user := who.User
	return &v1.Blocker{
		Type: v1.Blocker_CONTROLLER_FORBIDDEN, Object: found.Reference(), Guess: true,
		Summary:   "its controller, " + found.String() + ", may not update " + t.Plural(),
		Evidence:  []string{"its name resembles the finalizer's, and no binding gives " + user + " that right"},
		NextSteps: []*v1.NextStep{step("Give its rights back", grant(user, "get,list,watch,update,patch", t.Plural(), ""))},
	}
}

// nameSuggestsController reports whether a workload's or account's name suggests that it set a finalizer.
func nameSuggestsController(o snapshot.Ref, t *snapshot.Type, key controllerKey) bool {
	words := []string{key.setter}
	if !t.Builtin {
		words = append(words, strings.ToLower(t.Kind))
	}
	domain, _, _ := strings.Cut(key.finalizer, "/")
	words = append(words, strings.Split(domain, ".")...)
	genericWords := []string{
		"manager", "controller", "operator", "kubectl", "example", "kubernetes", "finalizer", "finalizers", "service", "test",
	}
	sharesWord := slices.ContainsFunc(words, func(word string) bool {
		return len(word) > 3 && !slices.Contains(genericWords, word) && strings.Contains(o.Name, word)
	})
	isLocalController := !t.Builtin && o.Namespace == key.Namespace && hasControllerName(o.Name)
	return sharesWord || isLocalController
}

func hasControllerName(name string) bool {
	return strings.Contains(name, "operator") || strings.Contains(name, "controller")
}

// hook explains a Helm hook that has not succeeded.
func (e *explainer) hook(o *snapshot.Object) *v1.Blocker {
	b := &v1.Blocker{Type: v1.Blocker_HOOK, Summary: "the hook has not finished"}
	inspect := step("Read its log", "kubectl logs "+o.Ref().Args())
	if w := e.Workload(o); w != nil {
		var hasReadyPod bool
		b.Evidence, hasReadyPod = e.workloadProblems(o, w)
		switch {
		case w.Failed:
			b.Summary = "the hook has failed"
		case !hasReadyPod && !w.Succeeded:
			b.Summary = "the hook has no running Pod"
			inspect = step("Find out why", "kubectl describe "+o.Ref().Args())
		}
	}
	if warning := e.warning(o); warning != "" {
		b.Evidence = append(b.Evidence, Clip(warning))
	}
	b.NextSteps = []*v1.NextStep{inspect}
	if e.Job != "" {
		skip := "teardown retry " + snapshot.Quote(e.Job) + " --no-hooks"
		if !e.final {
			skip = "teardown cancel " + snapshot.Quote(e.Job) + "; " + skip
		}
		b.NextSteps = append(b.NextSteps, step("Or go on without the hooks. What they were to do stays undone", skip))
	}
	return b
}
