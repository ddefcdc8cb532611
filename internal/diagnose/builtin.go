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
	namespacePatience = 20 * time.Second
	// A kubelet needs a little past the grace period to report back.
	kubeletPatience = 10 * time.Second
)

// notAsked describes an object that holds another, and that nobody is deleting.
func notAsked(sort v1.Blocker_Type, what, advice string) func(*snapshot.Object) *v1.Blocker {
	return func(o *snapshot.Object) *v1.Blocker {
		return &v1.Blocker{Type: sort, Summary: o.String() + " " + what, Object: o.Reference(), NextSteps: []*v1.NextStep{step(advice, "teardown run "+o.Ref().Args())}}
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
	// The APIServices are there already, by their own word.
	broken := slices.DeleteFunc(e.Unreadable(o.Name), func(u snapshot.Unreadable) bool { return u.Kind.Kind == "" })
	blockers = e.addUnreadable(blockers, broken)
	blockers = blockers[:min(len(blockers), widest)]

	all := e.Contents(o.Name)
	holding := slices.DeleteFunc(slices.Clone(all), func(o *snapshot.Object) bool { return !o.Terminating() })
	due := o.Deletion.Add(namespacePatience)
	e.until(due)
	if len(holding)+len(blockers) == 0 {
		overdue := e.Now.After(due)
		blockers = e.namespaceConditions(o, overdue, hidden)
		if overdue {
			holding = all
		}
		if len(blockers)+len(holding)+len(o.Finalizers) == 0 && e.final {
			return []*v1.Blocker{{
				Type: v1.Blocker_CONTENTS, Summary: "the namespace controller has yet to finish with it", Guess: overdue,
				NextSteps: []*v1.NextStep{step("Wait: its passes can be a minute apart. If it stays, check that kube-controller-manager is running", "")},
			}}
		}
	}
	return append(blockers, e.holders(v1.Blocker_CONTENTS, holding, notAsked(v1.Blocker_CONTENTS, "has not been deleted", "Delete it yourself, to see what refuses"))...)
}

// unavailable names the APIServices that stall every Namespace. Their own word
// comes before discovery's, which may be as old as the job.
func (e *explainer) unavailable() []string {
	var names, well []string
	for _, a := range e.Aggregates() {
		if slices.ContainsFunc(a.Conditions, func(c snapshot.Condition) bool { return c.Type == "Available" && c.Status == "False" }) {
			names = append(names, a.Name)
		} else {
			well = append(well, a.Name)
		}
	}
	for _, gv := range e.Stale {
		name := gv.Version + "." + gv.Group
		if !slices.Contains(names, name) && !slices.Contains(well, name) && !e.absent(snapshot.Ref{Kind: snapshot.APIService, Name: name}) {
			names = append(names, name)
		}
	}
	return names
}

// namespaceConditions relays the namespace controller's last pass. What that
// found remaining may be out of date, so it counts only where some kind is hidden.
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
		report := &v1.Blocker{Type: v1.Blocker_CONTROLLER_REPORTS, Summary: "the namespace controller reports: " + Clip(c.Message)}
		switch known := e.failure(o.Ref(), errors.New(c.Message)); {
		case known.GetType() != v1.Blocker_API_ERROR:
			blockers = append(blockers, known)
		case remaining && hidden:
			report.NextSteps = []*v1.NextStep{step("Ask again, as somebody who may list everything in it", "teardown why "+o.Ref().Args())}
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
	return blockers[:min(len(blockers), widest)]
}

func (e *explainer) instances(b *v1.Blocker, crd *snapshot.Object) {
	t := e.Defined(crd.Name)
	if t == nil {
		return
	}
	b.Type, b.Summary = v1.Blocker_CONTENTS, b.GetSummary()+": its instances must go first"
	all, err := e.List(t.GroupKind, "")
	b.Causes = e.holders(v1.Blocker_CONTENTS, all, notAsked(v1.Blocker_CONTENTS, "has not been deleted", "Delete it"))
	if snapshot.Failed(err) {
		b.Causes = append(b.Causes, e.failure(snapshot.Ref{Kind: t.GroupKind}, err))
	}
}

func (e *explainer) foreground(b *v1.Blocker, o *snapshot.Object) {
	b.Type, b.Summary = v1.Blocker_FOREGROUND_DELETION, b.GetSummary()+": somebody began a foreground deletion, which waits for its dependents"
	blocking := slices.DeleteFunc(slices.Clone(e.Children(o)), func(child *snapshot.Object) bool {
		return !slices.ContainsFunc(child.Owners, func(owner snapshot.Owner) bool { return owner.UID == o.UID && owner.Blocks })
	})
	b.Causes = e.holders(v1.Blocker_FOREGROUND_DELETION, blocking, notAsked(v1.Blocker_FOREGROUND_DELETION, "has not been collected", "Delete it"))
	if len(blocking) == 0 {
		b.NextSteps = append(b.NextSteps, checkCollector)
	}
}

var checkCollector = step("Check that kube-controller-manager and its garbage collector are running. It handles about 20 objects a second", "")

func (e *explainer) orphaning(b *v1.Blocker) {
	b.Type, b.Summary = v1.Blocker_ORPHAN_DELETION, b.GetSummary()+": the garbage collector has yet to detach its dependents"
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
		Type: v1.Blocker_UNKNOWN, Summary: "it is left to Kubernetes or its controller, which has not deleted it yet", Causes: e.complaints(o),
		NextSteps: []*v1.NextStep{checkCollector, step("Or delete it as somebody who may", "teardown run "+o.Ref().Args())},
	}
}

func (e *explainer) pod(o *snapshot.Object) []*v1.Blocker {
	w := e.Workload(o)
	if w == nil || w.Node == "" || (w.Succeeded || w.Failed) && len(o.Finalizers) > 0 {
		return nil
	}
	node := snapshot.Ref{Kind: snapshot.Node, Name: w.Node}
	force := step("Only if its containers are certainly stopped, remove the Pod without waiting", "teardown run "+o.Ref().Args()+" --grace-period 0s")
	down := &v1.Blocker{
		Type: v1.Blocker_NODE_DOWN, Object: &v1.Reference{ApiVersion: "v1", Kind: node.Kind.Kind, Name: node.Name},
		NextSteps: []*v1.NextStep{step("Bring the Node back, so that its kubelet can stop the Pod", "kubectl describe "+node.Args()), force},
	}
	if body := snapshot.BodyOf[corev1.Node](e.Snapshot, node); body != nil {
		i := slices.IndexFunc(body.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
		if i < 0 || body.Status.Conditions[i].Status != corev1.ConditionTrue {
			down.Summary = node.String() + " is not ready"
			if i >= 0 {
				down.Evidence = []string{Clip(strings.TrimSuffix(body.Status.Conditions[i].Reason+": "+body.Status.Conditions[i].Message, ": "))}
			}
			return []*v1.Blocker{down}
		}
	} else if e.absent(node) {
		down.Summary, down.NextSteps = node.String()+" no longer exists", []*v1.NextStep{step("Wait a minute for Kubernetes to collect the Pod", ""), force}
		return []*v1.Blocker{down}
	}

	overdue := o.Deletion.Add(kubeletPatience)
	e.until(o.Deletion)
	e.until(overdue)
	if e.Now.Before(overdue) && (len(o.Finalizers) == 0 || e.Now.Before(o.Deletion)) {
		return []*v1.Blocker{{
			Type: v1.Blocker_GRACE_PERIOD, Summary: "it is within its grace period",
			Evidence:  []string{"that ends at " + o.Deletion.UTC().Format(time.RFC3339)},
			NextSteps: []*v1.NextStep{step("Wait for its containers to stop", ""), step("Or cut their time short", "teardown run "+o.Ref().Args()+" --grace-period 1s")},
		}}
	}
	if len(o.Finalizers) > 0 {
		return nil
	}
	down.NextSteps[0].Description = "Check the Node and its kubelet"
	down.Summary, down.Guess, down.Causes = "its grace period is over, but the kubelet of "+node.String()+" has not reported it stopped", true, e.complaints(o)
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
		b.Type, b.Summary = v1.Blocker_CLAIM_IN_USE, b.GetSummary()+": Pods still mount it"
		b.Causes = e.holders(v1.Blocker_CLAIM_IN_USE, pods, notAsked(v1.Blocker_CLAIM_IN_USE, "mounts it", "Delete the Pod, or what owns it, if whoever runs it agrees"))
	} else if _, err := e.List(snapshot.Pod, o.Namespace); snapshot.Failed(err) {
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
			b.NextSteps = append(b.NextSteps, step("Have the claim deleted, if its data is not needed", "teardown run "+ref.Args()))
			return
		}
		if claim != nil && claim.UID == string(to.UID) {
			b.Summary += ": it is still bound"
			b.Causes = e.holders(v1.Blocker_VOLUME, []*snapshot.Object{claim}, notAsked(v1.Blocker_VOLUME, "is bound to it", "Delete the claim, if its data is not needed"))
			return
		}
	}
	b.Summary += ": its storage driver has not deleted it"
	if body.Status.Message != "" {
		b.Evidence = append(b.Evidence, Clip(body.Status.Message))
	}
	attachments, _ := e.Bodies(snapshot.VolumeAttachment, "")
	for _, attachment := range attachments {
		if a, _ := attachment.Body.(*storagev1.VolumeAttachment); a != nil && a.Spec.Source.PersistentVolumeName != nil && *a.Spec.Source.PersistentVolumeName == o.Name && len(b.Evidence) < widest {
			b.Evidence = append(b.Evidence, "it is still attached to Node "+a.Spec.NodeName)
		}
	}
	b.Causes = e.complaints(o)
	b.NextSteps = append(b.NextSteps, step("Check that the driver is running, and read its log", "kubectl describe "+o.Ref().Args()))
	if !o.Terminating() {
		b.NextSteps = append(b.NextSteps, step("Or delete the volume's object alone. The disk behind it is then left for you to remove", "teardown run "+o.Ref().Args()))
	}
}
