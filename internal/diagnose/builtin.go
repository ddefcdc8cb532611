package diagnose

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/snapshot"
)

const (
	// The namespace controller waits five seconds before it starts, and more between passes.
	namespaceControllerDelay = 20 * time.Second
	// A kubelet needs a little past the grace period to report back.
	kubeletDelay = 10 * time.Second
)

// notDeleted describes an object that holds another, and that nobody is deleting.
func notDeleted(blockerType v1.Blocker_Type, what, advice string) func(*snapshot.Object) *v1.Blocker {
	return func(o *snapshot.Object) *v1.Blocker {
		return &v1.Blocker{
			Type:      blockerType,
			Summary:   o.String() + " " + what,
			Object:    o.Reference(),
			NextSteps: []*v1.NextStep{step(advice, "teardown run "+o.Ref().Args())},
		}
	}
}

// namespace lists the contents itself, since a Namespace's conditions claim
// that nothing remains for as long as a Pod does.
func (e *explainer) namespace(o *snapshot.Object) []*v1.Blocker {
	var blockers []*v1.Blocker
	for _, name := range e.unavailable() {
		blockers = append(blockers, e.apiService(name))
	}
	hidden := slices.ContainsFunc(slices.Collect(maps.Values(e.Unlisted(o.Name))), apierrors.IsForbidden)
	// Unavailable APIServices were added above, from their own status.
	broken := slices.DeleteFunc(e.Unreadable(o.Name), func(u snapshot.Unreadable) bool { return u.Kind.Kind == "" })
	blockers = e.addUnreadable(blockers, broken)
	blockers = blockers[:min(len(blockers), maxPerBlocker)]

	all := e.Contents(o.Name)
	holding := slices.DeleteFunc(slices.Clone(all), func(o *snapshot.Object) bool { return !o.Terminating() })
	due := o.Deletion.Add(namespaceControllerDelay)
	e.recheckAt(due)
	if len(holding)+len(blockers) == 0 {
		overdue := e.Now.After(due)
		blockers = e.namespaceConditions(o, overdue, hidden)
		if overdue {
			holding = all
		}
		if len(blockers)+len(holding)+len(o.Finalizers) == 0 && e.final {
			const advice = "Wait: its passes can be a minute apart. If it stays, check that kube-controller-manager is running"
			return []*v1.Blocker{{
				Type: v1.Blocker_CONTENTS, Summary: "the namespace controller has yet to finish with it", Guess: overdue,
				NextSteps: []*v1.NextStep{step(advice, "")},
			}}
		}
	}
	describe := notDeleted(v1.Blocker_CONTENTS, "has not been deleted", "Delete it yourself, to see what refuses")
	return append(blockers, e.holders(v1.Blocker_CONTENTS, holding, describe)...)
}

// unavailable names the APIServices that block the deletion of every Namespace. An APIService's own
// status overrides discovery, which may be as old as the job.
func (e *explainer) unavailable() []string {
	var names, available []string
	isUnavailable := func(c snapshot.Condition) bool { return c.Type == "Available" && c.Status == "False" }
	for _, a := range e.Aggregates() {
		if slices.ContainsFunc(a.Conditions, isUnavailable) {
			names = append(names, a.Name)
		} else {
			available = append(available, a.Name)
		}
	}
	for _, gv := range e.Stale {
		name := gv.Version + "." + gv.Group
		seen := slices.Contains(names, name) || slices.Contains(available, name)
		if !seen && !e.isAbsent(snapshot.Ref{Kind: snapshot.APIService, Name: name}) {
			names = append(names, name)
		}
	}
	return names
}

// namespaceConditions reports the conditions from the namespace controller's last pass. Those about
// remaining content may be out of date, so they count only if the caller cannot list some kind.
func (e *explainer) namespaceConditions(o *snapshot.Object, overdue, hidden bool) []*v1.Blocker {
	body := snapshot.BodyOf[corev1.Namespace](e.Snapshot, o.Ref())
	if body == nil {
		return nil
	}
	var blockers []*v1.Blocker
	for _, c := range body.Status.Conditions {
		if c.Status != corev1.ConditionTrue {
			continue
		}
		remaining := c.Type == corev1.NamespaceContentRemaining || c.Type == corev1.NamespaceFinalizersRemaining
		report := &v1.Blocker{
			Type:    v1.Blocker_CONTROLLER_REPORTS,
			Summary: "the namespace controller reports: " + Clip(c.Message),
		}
		known := e.failure(o.Ref(), errors.New(c.Message))
		switch {
		case known.GetType() != v1.Blocker_API_ERROR:
			blockers = append(blockers, known)
		case remaining && hidden:
			askAgain := step("Ask again, as somebody who may list everything in it", "teardown why "+o.Ref().Args())
			report.NextSteps = []*v1.NextStep{askAgain}
			blockers = append(blockers, report)
		case !remaining && overdue:
			report.NextSteps = []*v1.NextStep{step("Put that right. The controller tries again within a minute", "")}
			blockers = append(blockers, report)
		}
	}
	for _, name := range body.Spec.Finalizers {
		if name != corev1.FinalizerKubernetes {
			blockers = append(blockers, &v1.Blocker{
				Type: v1.Blocker_FINALIZER, Summary: "finalizer " + string(name) + ", in its spec",
				NextSteps: []*v1.NextStep{step("Get the controller that set it running again", "")},
			})
		}
	}
	return blockers[:min(len(blockers), maxPerBlocker)]
}

func (e *explainer) instances(b *v1.Blocker, crd *snapshot.Object) {
	t := e.Defined(crd.Name)
	if t == nil {
		return
	}
	b.Type = v1.Blocker_CONTENTS
	b.Summary = b.GetSummary() + ": its instances must go first"
	all, err := e.List(t.GroupKind, "")
	b.Causes = e.holders(v1.Blocker_CONTENTS, all, notDeleted(v1.Blocker_CONTENTS, "has not been deleted", "Delete it"))
	if snapshot.Failed(err) {
		b.Causes = append(b.Causes, e.failure(snapshot.Ref{Kind: t.GroupKind}, err))
	}
}

func (e *explainer) foreground(b *v1.Blocker, o *snapshot.Object) {
	b.Type = v1.Blocker_FOREGROUND_DELETION
	b.Summary = b.GetSummary() + ": somebody began a foreground deletion, which waits for its dependents"
	blocking := slices.DeleteFunc(slices.Clone(e.Children(o)), func(child *snapshot.Object) bool {
		blocksOwner := func(owner snapshot.Owner) bool { return owner.UID == o.UID && owner.Blocks }
		return !slices.ContainsFunc(child.Owners, blocksOwner)
	})
	describe := notDeleted(v1.Blocker_FOREGROUND_DELETION, "has not been collected", "Delete it")
	b.Causes = e.holders(v1.Blocker_FOREGROUND_DELETION, blocking, describe)
	if len(blocking) == 0 {
		b.NextSteps = append(b.NextSteps, checkCollector)
	}
}

var checkCollector = step("Check that kube-controller-manager and its garbage collector are running. "+
	"It handles about 20 objects a second", "")

func (e *explainer) orphaning(b *v1.Blocker) {
	b.Type = v1.Blocker_ORPHAN_DELETION
	b.Summary = b.GetSummary() + ": the garbage collector has yet to detach its dependents"
	b.NextSteps = append(b.NextSteps, checkCollector)
}

// awaited explains an object that somebody else should have begun to delete.
func (e *explainer) awaited(o *snapshot.Object) *v1.Blocker {
	if o.Is(snapshot.Volume) {
		b := &v1.Blocker{Summary: "it is to be reclaimed"}
		e.volume(b, o)
		return b
	}
	return &v1.Blocker{
		Type:      v1.Blocker_UNKNOWN,
		Summary:   "it is left to Kubernetes or its controller, which has not deleted it yet",
		Causes:    e.reportedProblems(o),
		NextSteps: []*v1.NextStep{checkCollector, step("Or delete it as somebody who may", "teardown run "+o.Ref().Args())},
	}
}

func (e *explainer) pod(o *snapshot.Object) []*v1.Blocker {
	w := e.Workload(o)
	if w == nil || w.Node == "" {
		return nil
	}
	finished := w.Succeeded || w.Failed
	if finished && len(o.Finalizers) > 0 {
		return nil
	}
	node := snapshot.Ref{Kind: snapshot.Node, Name: w.Node}
	force := step("Only if its containers are certainly stopped, remove the Pod without waiting",
		"teardown run "+o.Ref().Args()+" --grace-period 0s")
	down := &v1.Blocker{
		Type: v1.Blocker_NODE_DOWN, Object: &v1.Reference{ApiVersion: "v1", Kind: node.Kind.Kind, Name: node.Name},
		NextSteps: []*v1.NextStep{
			step("Bring the Node back, so that its kubelet can stop the Pod", "kubectl describe "+node.Args()),
			force,
		},
	}
	if body := snapshot.BodyOf[corev1.Node](e.Snapshot, node); body != nil {
		i := slices.IndexFunc(body.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
		if i < 0 || body.Status.Conditions[i].Status != corev1.ConditionTrue {
			down.Summary = node.String() + " is not ready"
			if i >= 0 {
				ready := body.Status.Conditions[i]
				down.Evidence = []string{Clip(strings.TrimSuffix(ready.Reason+": "+ready.Message, ": "))}
			}
			return []*v1.Blocker{down}
		}
	} else if e.isAbsent(node) {
		down.Summary = node.String() + " no longer exists"
		down.NextSteps = []*v1.NextStep{step("Wait a minute for Kubernetes to collect the Pod", ""), force}
		return []*v1.Blocker{down}
	}

	overdue := o.Deletion.Add(kubeletDelay)
	e.recheckAt(o.Deletion)
	e.recheckAt(overdue)
	if e.Now.Before(overdue) && (len(o.Finalizers) == 0 || e.Now.Before(o.Deletion)) {
		return []*v1.Blocker{{
			Type: v1.Blocker_GRACE_PERIOD, Summary: "it is within its grace period",
			Evidence: []string{"that ends at " + o.Deletion.UTC().Format(time.RFC3339)},
			NextSteps: []*v1.NextStep{
				step("Wait for its containers to stop", ""),
				step("Or cut their time short", "teardown run "+o.Ref().Args()+" --grace-period 1s"),
			},
		}}
	}
	if len(o.Finalizers) > 0 {
		return nil
	}
	down.NextSteps[0].Description = "Check the Node and its kubelet"
	down.Summary = "its grace period is over, but the kubelet of " + node.String() + " has not reported it stopped"
	down.Guess = true
	down.Causes = e.reportedProblems(o)
	return []*v1.Blocker{down}
}

func (e *explainer) claim(b *v1.Blocker, o *snapshot.Object) {
	if _, read := e.mounts[o.Namespace]; !read {
		e.mounts[o.Namespace] = map[string][]*snapshot.Object{}
		pods, _ := e.Bodies(snapshot.Pod, o.Namespace)
		for _, pod := range pods {
			// Even a finished Pod holds its claims, but one that was never scheduled does not.
			if w, _ := pod.Body.(*snapshot.Workload); w != nil && w.Node != "" {
				for _, ref := range w.Needs {
					if ref.Kind == snapshot.Claim {
						e.mounts[o.Namespace][ref.Name] = append(e.mounts[o.Namespace][ref.Name], pod)
					}
				}
			}
		}
	}
	if pods := e.mounts[o.Namespace][o.Name]; len(pods) > 0 {
		b.Type = v1.Blocker_CLAIM_IN_USE
		b.Summary = b.GetSummary() + ": Pods still mount it"
		describe := notDeleted(v1.Blocker_CLAIM_IN_USE, "mounts it",
			"Delete the Pod, or what owns it, if whoever runs it agrees")
		b.Causes = e.holders(v1.Blocker_CLAIM_IN_USE, pods, describe)
		return
	}
	if _, err := e.List(snapshot.Pod, o.Namespace); snapshot.Failed(err) {
		b.Causes = []*v1.Blocker{{
			Type: v1.Blocker_CLAIM_IN_USE, Summary: "a Pod still mounts it", Guess: true, Evidence: []string{Clip(err.Error())},
			NextSteps: []*v1.NextStep{step("Ask again, as somebody who may list Pods", "teardown why "+o.Ref().Args())},
		}}
	}
}

func (e *explainer) volume(b *v1.Blocker, o *snapshot.Object) {
	body := snapshot.BodyOf[corev1.PersistentVolume](e.Snapshot, o.Ref())
	b.Type = v1.Blocker_VOLUME
	if body == nil {
		b.Causes = append(b.Causes, e.unknown(o))
		return
	}
	if to := body.Spec.ClaimRef; to != nil {
		ref := snapshot.Ref{Kind: snapshot.Claim, Namespace: to.Namespace, Name: to.Name}
		claim, err := e.Get(ref)
		if err != nil && body.Status.Phase == corev1.VolumeBound {
			b.Summary += ": it is still bound to " + ref.String()
			deleteClaim := step("Have the claim deleted, if its data is not needed", "teardown run "+ref.Args())
			b.NextSteps = append(b.NextSteps, deleteClaim)
			return
		}
		if claim != nil && claim.UID == string(to.UID) {
			b.Summary += ": it is still bound"
			describe := notDeleted(v1.Blocker_VOLUME, "is bound to it", "Delete the claim, if its data is not needed")
			b.Causes = e.holders(v1.Blocker_VOLUME, []*snapshot.Object{claim}, describe)
			return
		}
	}
	b.Summary += ": its storage driver has not deleted it"
	if body.Status.Message != "" {
		b.Evidence = append(b.Evidence, Clip(body.Status.Message))
	}
	attachments, _ := e.Bodies(snapshot.VolumeAttachment, "")
	for _, attachment := range attachments {
		a, _ := attachment.Body.(*storagev1.VolumeAttachment)
		if a == nil {
			continue
		}
		volumeName := a.Spec.Source.PersistentVolumeName
		if volumeName != nil && *volumeName == o.Name && len(b.Evidence) < maxPerBlocker {
			b.Evidence = append(b.Evidence, "it is still attached to Node "+a.Spec.NodeName)
		}
	}
	b.Causes = e.reportedProblems(o)
	checkDriver := step("Check that the driver is running, and read its log", "kubectl describe "+o.Ref().Args())
	b.NextSteps = append(b.NextSteps, checkDriver)
	if !o.Terminating() {
		const advice = "Or delete the volume's object alone. The disk behind it is then left for you to remove"
		b.NextSteps = append(b.NextSteps, step(advice, "teardown run "+o.Ref().Args()))
	}
}
