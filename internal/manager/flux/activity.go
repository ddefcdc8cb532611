package flux

import (
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/snapshot"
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

// Only the condition's message tells the phases of a reconcile apart.

func isHealthCheck(work *metav1.Condition) bool {
	return strings.HasPrefix(work.Message, "Running health checks")
}

// isHelmAction matches "Running 'install' action". Before that, a HelmRelease may wait for ever for its chart.
func isHelmAction(work *metav1.Condition) bool { return strings.HasPrefix(work.Message, "Running '") }

// Activity implements manager.Tool.
func (Tool) Activity(s *snapshot.Snapshot, live *snapshot.Object, now time.Time) (manager.Activity, error) {
	var b body
	if err := live.Decode(&b); err != nil {
		return manager.Activity{}, err
	}
	return activityOf(s, live, &b, now), nil
}

func activityOf(s *snapshot.Snapshot, o *snapshot.Object, b *body, now time.Time) manager.Activity {
	var activity manager.Activity
	for _, condition := range b.Status.Conditions {
		if condition.LastTransitionTime.After(activity.Changed) {
			activity.Changed = condition.LastTransitionTime.Time
		}
	}
	if hasReconciledSinceStop(o, b) {
		return activity
	}
	work := b.progress()
	if work == nil || (o.Is(HelmRelease) && !isHelmAction(work)) {
		activity.Silence = manager.StartupTime
		return activity
	}
	members := len(b.inventory())
	waiting := isHealthCheck(work)
	if o.Is(HelmRelease) {
		release := releaseOf(o, b)
		// If the records cannot be read, only the controller's answer is left to go by.
		operation, _ := helm.ReadOperation(s, release.Namespace, release.Name, now)
		members = operation.Members
		waiting = operation.Waiting
	}
	if waiting {
		return activity
	}

	renewed, leased := lastRenewal(s, o, work)
	if leased && now.Sub(renewed) > maxClockSkew {
		return activity
	}
	activity.Doing = work.Message
	activity.Applying = true
	activity.Silence = manager.AbsenceTime(members)
	if leased {
		activity.Silence = leaseDuration
		activity.Heartbeat = renewed.String()
		activity.Running = now.Sub(renewed) < leaseDuration
	}
	return activity
}

// hasReconciledSinceStop reports whether a reconcile has ended since the stop. One object is never
// reconciled twice at once.
func hasReconciledSinceStop(live *snapshot.Object, b *body) bool {
	before, stopped := stoppedFrom(live, b)
	handled := b.Status.LastHandledReconcileAt
	// Somebody may have replaced the stop's reconcile request with their own.
	handledLaterRequest := handled != "" && handled == live.Annotations[requestKey]
	return stopped && (handled == before.request() || handledLaterRequest)
}

const (
	// leaseDuration is how long a controller's Lease lasts. It renews it every 5 s, and exits after 30 s without.
	leaseDuration = 35 * time.Second
	// maxClockSkew is how old a Lease must look to be certain to have expired.
	maxClockSkew = 10 * time.Minute
)

// lastRenewal reads the Lease of the controller that is doing some work, where Flux puts it by default.
func lastRenewal(s *snapshot.Snapshot, o *snapshot.Object, work *metav1.Condition) (time.Time, bool) {
	if o.Labels[shardLabel] != "" {
		return time.Time{}, false
	}
	name := controllers[o.Type.GroupKind] + "-leader-election"
	ref := snapshot.Ref{Kind: snapshot.Lease, Namespace: defaultNamespace, Name: name}
	lease := snapshot.BodyOf[coordinationv1.Lease](s, ref)
	if lease == nil || lease.Spec.RenewTime == nil {
		return time.Time{}, false
	}
	// Work that began after the Lease had expired is some other controller's.
	renewed := lease.Spec.RenewTime.Time
	return renewed, work.LastTransitionTime.Time.Before(renewed.Add(leaseDuration))
}
