package diagnose

import (
	"slices"
	"strings"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/object"
)

type controllerKey struct {
	object.Scope
	finalizer, setter string
}

// controller says what is wrong with whoever should remove a finalizer. Objects
// of one kind and namespace share the answer.
func (e *explainer) controller(o *object.Object, finalizer string) *v1.Blocker {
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
func (e *explainer) findController(t *object.Type, key controllerKey) *v1.Blocker {
	grants, err := e.Grants(key.Namespace)
	var named, wildcard []object.Ref
	for _, grant := range grants {
		for _, account := range grant.Accounts() {
			switch {
			// The control plane's controllers have no Pods, and set no third party's finalizer.
			case strings.HasPrefix(grant.Name, "system:"):
			case grant.Names(t, "update", "patch"):
				named = append(named, account)
			case grant.Allows(t, "update", "patch"):
				wildcard = append(wildcard, account)
			}
		}
	}
	// Many accounts may change a built-in kind, so there RBAC alone proves nothing.
	sure := !t.Builtin
	candidates, complete := e.running(named)
	if len(candidates) == 0 && len(named) > 0 && sure && complete {
		return &v1.Blocker{
			Type: v1.Blocker_CONTROLLER_MISSING, Summary: "its controller is gone: no workload runs as " + named[0].String(),
			Evidence:  []string{"only " + named[0].String() + " has a role for " + t.Plural()},
			NextSteps: []*v1.NextStep{step("Install the controller again, and let it finish", "")},
		}
	}
	if len(candidates) == 0 || !sure {
		others, _ := e.running(wildcard)
		candidates, sure = slices.DeleteFunc(append(candidates, others...), func(o *object.Object) bool { return t.Builtin && !resembles(o, t, key) }), false
	}
	if len(candidates) > 0 {
		return e.best(candidates, sure)
	}
	if failed(err) || !complete {
		return &v1.Blocker{Type: v1.Blocker_UNKNOWN, Summary: "the cause is not known: you may not read the roles and workloads that would show its controller"}
	}
	return e.withoutRights(t, key)
}

// running returns the workloads that run as some accounts, and whether all could be read.
func (e *explainer) running(accounts []object.Ref) (workloads []*object.Object, complete bool) {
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
			if w := e.Workload(o); slices.Contains(accounts, w.Account) && !o.Terminating() && !w.Succeeded && !o.Is(object.Job, object.CronJob) {
				workloads = append(workloads, o)
			}
		}
	}
	return workloads, complete
}

// best describes the healthiest candidate: if any works, none is to blame.
func (e *explainer) best(candidates []*object.Object, sure bool) *v1.Blocker {
	var first *v1.Blocker
	for _, o := range candidates {
		b := e.health(o)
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
	first.Guess, first.Summary = !sure, "its controller, "+strings.Replace(first.GetSummary(), candidates[0].String(), candidates[0].String()+",", 1)
	return first
}

// health says what is wrong with a workload, or returns nil.
func (e *explainer) health(o *object.Object) *v1.Blocker {
	w := e.Workload(o)
	b := &v1.Blocker{Object: o.Reference()}
	switch {
	case w.Replicas == 0:
		b.Type, b.Summary = v1.Blocker_CONTROLLER_SCALED_TO_ZERO, o.String()+" is scaled to zero"
		b.NextSteps = []*v1.NextStep{step("Scale it up", "kubectl scale "+o.Ref().Args()+" --replicas=1")}
		return b
	case e.absent(w.Account):
		b.Type, b.Summary = v1.Blocker_CONTROLLER_FORBIDDEN, o.String()+" has lost "+w.Account.String()
		b.NextSteps = []*v1.NextStep{step("Create the account again, and restart its Pods",
			"kubectl create serviceaccount "+object.Quote(w.Account.Name)+" -n "+object.Quote(w.Account.Namespace))}
		return b
	}
	troubles, ready := e.troubles(o, w)
	if ready {
		return nil
	}
	b.Type, b.Summary, b.Evidence = v1.Blocker_CONTROLLER_CRASHING, o.String()+" has no ready Pod", troubles
	b.NextSteps = []*v1.NextStep{step("Find out why, and get it running", "kubectl describe "+o.Ref().Args())}
	return b
}

// troubles returns what a workload and its Pods say is wrong, and whether one is ready.
func (e *explainer) troubles(o *object.Object, w *object.Workload) (troubles []string, ready bool) {
	if w.Trouble != "" {
		troubles = append(troubles, clip(w.Trouble))
	}
	pods, err := e.List(object.Pod, o.Namespace)
	if err != nil || o.Is(object.Pod) {
		return troubles, w.Ready > 0
	}
	for _, pod := range pods {
		if !object.Selects(w.PodLabels, pod.Labels) || len(troubles) >= widest {
			continue
		}
		if own := e.Workload(pod); own != nil && own.Ready > 0 {
			return nil, true
		} else if own != nil && own.Trouble != "" {
			troubles = append(troubles, pod.String()+": "+clip(own.Trouble))
		}
	}
	return troubles, false
}

// withoutRights looks for a controller that is running but may not touch the kind.
func (e *explainer) withoutRights(t *object.Type, key controllerKey) *v1.Blocker {
	var found *object.Object
	for _, namespace := range []string{"", key.Namespace} {
		deployments, err := e.List(object.Deployment, namespace)
		if i := slices.IndexFunc(deployments, func(o *object.Object) bool { return resembles(o, t, key) }); i >= 0 {
			found = deployments[i]
		}
		if !failed(err) {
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
	user := object.AccountUser(e.Workload(found).Account)
	return &v1.Blocker{
		Type: v1.Blocker_CONTROLLER_FORBIDDEN, Object: found.Reference(), Guess: true,
		Summary:   "its controller, " + found.String() + ", may not update " + t.Plural(),
		Evidence:  []string{"its name resembles the finalizer's, and no binding gives " + user + " that right"},
		NextSteps: []*v1.NextStep{step("Give its rights back", grant(user, "get,list,watch,update,patch", t.Plural(), ""))},
	}
}

// resembles reports whether a workload's name suggests that it set a finalizer.
func resembles(o *object.Object, t *object.Type, key controllerKey) bool {
	words := []string{key.setter}
	if !t.Builtin {
		words = append(words, strings.ToLower(t.Kind))
	}
	domain, _, _ := strings.Cut(key.finalizer, "/")
	words = append(words, strings.Split(domain, ".")...)
	vague := []string{"manager", "controller", "operator", "kubectl", "example", "kubernetes", "finalizer", "finalizers", "service", "test"}
	return slices.ContainsFunc(words, func(word string) bool {
		return len(word) > 3 && !slices.Contains(vague, word) && strings.Contains(o.Name, word)
	}) || !t.Builtin && o.Namespace == key.Namespace && (strings.Contains(o.Name, "operator") || strings.Contains(o.Name, "controller"))
}

// hook explains a Helm hook that has not succeeded.
func (e *explainer) hook(o *object.Object) *v1.Blocker {
	b := &v1.Blocker{
		Type: v1.Blocker_HOOK, Summary: "the hook has not succeeded",
		NextSteps: []*v1.NextStep{
			step("Find out why, and try again", "kubectl describe "+o.Ref().Args()),
			step("Or go on without the hooks. What they were to do stays undone", e.again(o.Ref(), "--no-hooks")),
		},
	}
	if w := e.Workload(o); w != nil {
		b.Evidence, _ = e.troubles(o, w)
	}
	if warning := e.warning(o); warning != "" {
		b.Evidence = append(b.Evidence, clip(warning))
	}
	return b
}
