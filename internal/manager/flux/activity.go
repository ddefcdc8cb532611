package flux

import (
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/object"
)

// progress returns the condition that says what a reconcile is doing, or nil if none is under way.
// Both controllers store it before they change anything. It outlives a controller that is killed.
func (b *body) progress() *metav1.Condition {
	reconciling := meta.FindStatusCondition(b.Status.Conditions, "Reconciling")
	if reconciling == nil || reconciling.Status != metav1.ConditionTrue || reconciling.Reason != "Progressing" {
		return nil
	}
	return reconciling
}

// Only the message tells the stages of a reconcile apart.

func isHealthCheck(work *metav1.Condition) bool {
	return strings.HasPrefix(work.Message, "Running health checks")
}

// isHelmAction matches "Running 'install' action". Before that, a HelmRelease may wait for ever for its chart.
func isHelmAction(work *metav1.Condition) bool { return strings.HasPrefix(work.Message, "Running '") }

// Activity implements manager.Tool.
func (Tool) Activity(s *object.Snapshot, live *object.Object, now time.Time) (manager.Activity, error) {
	var b body
	if err := live.Decode(&b); err != nil {
		return manager.Activity{}, err
	}
	var activity manager.Activity
	for _, condition := range b.Status.Conditions {
		if condition.LastTransitionTime.After(activity.Changed) {
			activity.Changed = condition.LastTransitionTime.Time
		}
	}
	if hasAnswered(live, &b) {
		return activity, nil
	}
	work := b.progress()
	if work == nil || live.Is(HelmRelease) && !isHelmAction(work) {
		activity.Silence = manager.StartupTime
		return activity, nil
	}

	members, waiting := len(b.inventory()), isHealthCheck(work)
	if live.Is(HelmRelease) {
		release := releaseOf(live, &b)
		// If the records cannot be read, only the controller's answer is left to go by.
		operation, _ := helm.ReadOperation(s, release.Namespace, release.Name, now)
		members, waiting = operation.Members, operation.Waiting
	}
	leader := leaderOf(s, live, work, now)
	if waiting || leader == absent {
		return activity, nil
	}
	activity.Doing, activity.Applying = work.Message, true
	if leader == unknown {
		activity.Silence = manager.AbsenceTime(members)
	}
	return activity, nil
}

// hasAnswered reports whether a reconcile has ended since the stop. One object is never reconciled twice at once.
func hasAnswered(live *object.Object, b *body) bool {
	before, stopped := stoppedFrom(live, b)
	handled := b.Status.LastHandledReconcileAt
	// Somebody may have put a request of their own in the place of the stop's.
	return stopped && (handled == before.request() || handled != "" && handled == live.Annotations[requestKey])
}

// presence is what is known of a controller.
type presence int

const (
	unknown presence = iota
	running
	absent
)

// leaderOf reads the Lease that a manager's controller holds, where Flux puts it by default.
func leaderOf(s *object.Snapshot, live *object.Object, work *metav1.Condition, now time.Time) presence {
	if live.Labels["sharding.fluxcd.io/key"] != "" {
		return unknown
	}
	ref := object.Ref{Kind: object.Lease, Namespace: "flux-system", Name: controllers[live.Type.GroupKind] + "-leader-election"}
	lease := object.BodyOf[coordinationv1.Lease](s, ref)
	if lease == nil || lease.Spec.RenewTime == nil {
		return unknown
	}
	// A leader renews every few seconds, and exits after 30 without. The rest allows for clocks that differ.
	expiry := lease.Spec.RenewTime.Add(time.Minute)
	switch {
	case now.Before(expiry):
		return running
	case work.LastTransitionTime.After(expiry):
		// Some other controller is doing the work.
		return unknown
	}
	return absent
}
