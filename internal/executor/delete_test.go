package executor

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
)

const (
	settings = "ConfigMap settings | resourceVersion: '1'"
	child    = "Secret child | resourceVersion: '1', ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: settings}]"
	marker   = "annotations: {teardown.dev/keep: 'true'}"
)

var (
	errConflict = apierrors.NewConflict(schema.GroupResource{}, "settings", errors.New("a precondition failed"))
	errDenied   = apierrors.NewBadRequest(`admission webhook "guard" denied the request`)
	oneMinute   = &v1.Spec{ResourceTimeout: "1m"}
)

func TestADeleteNamesItsObjectAndStoresItsProof(t *testing.T) {
	s := newScript(t, oneMinute, settings).start()

	request := s.deleteNext("settings")

	require.Equal(t, "settings", request.UID)
	require.Equal(t, "1", request.Version)
	require.Equal(t, storev1.Step_BY_RESPONSE, s.requireEnd(v1.Job_SUCCEEDED, "settings", deleted).GetProof())
}

func TestNothingIsSentBeforeItsIntentIsStored(t *testing.T) {
	s := newScript(t, oneMinute, settings)
	s.holdsCommits = true

	s.start()

	// The plan is stored first, and then the intent.
	for range 2 {
		require.Empty(t, s.pending)
		s.feed(Committed{})
	}
	next[*Delete](s)
}

func TestAConflictIsSettledByARead(t *testing.T) {
	// meetConflict changes the object just as its DELETE is on its way.
	meetConflict := func(t *testing.T, metadata string) *script {
		s := newScript(t, oneMinute, settings).start()
		request := next[*Delete](s)
		s.cluster.Edit("metadata: {resourceVersion: '2', " + metadata + "}")
		s.answer(request, Answer{Err: errConflict})
		s.answer(next[*Get](s), Answer{Live: s.cluster.First()})
		return s
	}
	t.Run("a changed object is deleted at its new version", func(t *testing.T) {
		s := meetConflict(t, "")

		require.Equal(t, "2", s.deleteNext("settings").Version)
		s.requireEnd(v1.Job_SUCCEEDED, "settings", deleted)
	})
	t.Run("a marked one is kept", func(t *testing.T) {
		meetConflict(t, marker).requireEnd(v1.Job_SUCCEEDED, "settings", kept)
	})
	t.Run("a namesake is left", func(t *testing.T) {
		meetConflict(t, "uid: other").requireEnd(v1.Job_FAILED, "settings", recreated)
	})
	t.Run("one whose change a watch has shown is tried again at once", func(t *testing.T) {
		s := newScript(t, oneMinute, settings).start()
		request := next[*Delete](s)
		s.cluster.Edit("metadata: {resourceVersion: '2'}")
		s.feed(Observed{kube.Change{Object: s.cluster.First()}})
		s.answer(request, Answer{Err: errConflict})
		s.answer(next[*Get](s), Answer{Live: s.cluster.First()})

		require.Equal(t, "2", s.deleteNext("settings").Version)
	})
	t.Run("one that may not be read fails, and says so", func(t *testing.T) {
		s := newScript(t, oneMinute, settings).start()
		s.answer(next[*Delete](s), Answer{Err: errConflict})
		s.answer(next[*Get](s), Answer{Err: apierrors.NewForbidden(schema.GroupResource{}, "settings", errors.New("no"))})

		reason := s.requireEnd(v1.Job_FAILED, "settings", failed).GetResource().GetReason()
		require.Contains(t, reason, "could not be checked again")
	})
	t.Run("one that has gone is deleted", func(t *testing.T) {
		s := newScript(t, oneMinute, settings).start()
		s.answer(next[*Delete](s), Answer{Err: errConflict})
		s.remove("settings")
		s.answer(next[*Get](s), Answer{})

		require.Equal(t, storev1.Step_BY_NOT_FOUND, s.requireEnd(v1.Job_SUCCEEDED, "settings", deleted).GetProof())
	})
}

func TestAWebhooksNotFoundProvesNothing(t *testing.T) {
	s := newScript(t, oneMinute, settings).start()

	s.answer(next[*Delete](s), Answer{Err: apierrors.NewNotFound(schema.GroupResource{}, "other")})
	s.answer(next[*Get](s), Answer{Live: s.cluster.First()})

	require.Empty(t, s.pending, "the next attempt waits")
	s.wait(time.Second)
	next[*Delete](s)
}

func TestADenialFailsItsObjectAndHoldsBackItsDependent(t *testing.T) {
	s := newScript(t, oneMinute, settings, child).start()

	s.answer(next[*Delete](s), Answer{Err: errDenied})

	require.Contains(t, s.requireEnd(v1.Job_FAILED, "settings", failed).GetResource().GetReason(), "guard")
	s.requireEnd(v1.Job_FAILED, "child", heldBack)
}

func TestAnAcceptedDeleteIsAwaitedUntilItsDeadline(t *testing.T) {
	s := newScript(t, oneMinute, settings+", finalizers: [example.com/hold]").start()
	request := next[*Delete](s)
	s.cluster.Edit("metadata: {resourceVersion: '2', deletionTimestamp: '2030-01-01T00:00:00Z'}")
	s.answer(request, Answer{})

	s.wait(59 * time.Second)
	require.False(t, s.stored.Record.GetJob().GetDone())
	// A restart gives it no more time, and sends no second DELETE.
	s.start().wait(2 * time.Second)

	require.NotEmpty(t, s.requireEnd(v1.Job_FAILED, "settings", timedOut).GetResource().GetBlockers())
}

func TestAWatchProvesADeletion(t *testing.T) {
	s := newScript(t, oneMinute, settings).start()
	s.answer(next[*Delete](s), Answer{})

	s.feed(Observed{kube.Change{Object: s.remove("settings"), Gone: true}})

	require.Equal(t, storev1.Step_BY_WATCH, s.requireEnd(v1.Job_SUCCEEDED, "settings", deleted).GetProof())
}

func TestTheFinalVerificationFindsWhatWasSaidToBeGone(t *testing.T) {
	s := newScript(t, oneMinute, settings).start()

	s.answer(next[*Delete](s), Answer{Outcome: kube.Outcome{Removed: true}})

	s.requireEnd(v1.Job_FAILED, "settings", failed)
}

func TestAKeptDependentIsOrphanedFirstAndDetachedSecond(t *testing.T) {
	s := newScript(t, oneMinute, settings, child+", "+marker).start()

	require.True(t, s.deleteNext("settings").Orphan)
	detach := next[*Detach](s)
	require.Equal(t, []string{"settings"}, detach.Detachments[0].Owners)
	s.cluster.Objects[0].Owners = nil
	s.answer(detach, Answer{})

	s.requireEnd(v1.Job_SUCCEEDED, "child", kept)
}

func TestADependentOfAnOwnerThatLingeredIsCheckedForNewKeptDependents(t *testing.T) {
	const owned = "ownerReferences: [{apiVersion: v1, kind: Secret, name: child}]"
	s := newScript(t, oneMinute, settings+", finalizers: [example.com/hold]", child, "Pod late | "+owned+", "+marker)
	late := s.remove("late")
	s.start()
	request := next[*Delete](s)
	s.cluster.Edit("metadata: {resourceVersion: '2', deletionTimestamp: '2030-01-01T00:00:00Z'}")
	s.answer(request, Answer{})

	// The job watches no Pods, so only a scan can show this one.
	s.cluster.Objects = append(s.cluster.Objects, late)
	s.wait(10 * time.Second)
	s.feed(Observed{kube.Change{Object: s.remove("settings"), Gone: true}})

	require.Equal(t, kept.String(), s.step("late").GetPhase().String())
	require.True(t, s.step("child").GetResource().GetOrphan())
}

func TestADependentOfAnOwnerThatLingeredDoesNotTakeANamespaceUnchecked(t *testing.T) {
	const ownedByRole = "ownerReferences: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, name: "
	s := newScript(t, oneMinute,
		"ClusterRole owner | resourceVersion: '1', finalizers: [example.com/hold]",
		"ClusterRole tenant | resourceVersion: '1', "+ownedByRole+"owner}]",
		"Namespace shop | resourceVersion: '1', "+ownedByRole+"tenant}]",
		"Secret late | "+marker)
	late := s.remove("late")
	s.start()
	request := next[*Delete](s)
	s.cluster.Edit("metadata: {resourceVersion: '2', deletionTimestamp: '2030-01-01T00:00:00Z'}")
	s.answer(request, Answer{})

	// The owner's check of the Namespace is stale by now, though the last scan has not expired.
	s.cluster.Objects = append(s.cluster.Objects, late)
	s.wait(500 * time.Millisecond)
	s.feed(Observed{kube.Change{Object: s.remove("owner"), Gone: true}})

	s.requireEnd(v1.Job_FAILED, "tenant", skipped)
}

func TestAPodThatIsMadeDuringTheJobGetsItsOwnersGracePeriod(t *testing.T) {
	rule := &v1.Rule{Match: &v1.Match{Name: "settings"}, GracePeriod: "90s"}
	pod := "Pod late | resourceVersion: '2', ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: settings}]"
	s := newScript(t, &v1.Spec{Rules: []*v1.Rule{rule}}, settings, pod)
	late := s.remove("late")
	s.start()
	s.cluster.Objects = append(s.cluster.Objects, late)
	s.feed(Observed{kube.Change{Object: late}})

	require.Nil(t, s.deleteNext("settings").Grace)
	require.Equal(t, new(int64(90)), s.deleteNext("late").Grace)
}

func TestACancelLeavesWhatWasAskedAsDeleting(t *testing.T) {
	s := newScript(t, oneMinute, settings, child).start()
	s.answer(next[*Delete](s), Answer{})

	s.feed(Cancelled{})

	require.Equal(t, v1.Resource_DELETING, s.requireEnd(v1.Job_CANCELLED, "settings", paused).GetResource().GetState())
	s.requireEnd(v1.Job_CANCELLED, "child", skipped)
}

func TestAJobThatKeepsKillingItsProcessFails(t *testing.T) {
	s := newScript(t, oneMinute, settings).start()

	s.start().wait(time.Second)
	require.Zero(t, s.stored.Record.GetAttempts(), "this attempt got going")

	s.stored.Record.Attempts = MaxAttempts
	s.start()
	s.requireEnd(v1.Job_FAILED, "settings", unverified)
}

func TestADeniedDetachmentIsTriedAgainOnlyOnceSomethingHasGone(t *testing.T) {
	const widget = "Widget kept | ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: settings}], " + marker
	s := newScript(t, oneMinute, settings, child, widget).start()
	s.feed(Observed{kube.Change{Object: s.remove("child"), Gone: true}})

	s.answer(next[*Detach](s), Answer{Err: errDenied})

	s.requireEnd(v1.Job_FAILED, "settings", failed)
}

func TestAManagerThatChangedAfterPlanningHasItsMembersCountedAgain(t *testing.T) {
	const labels = "labels: {kustomize.toolkit.fluxcd.io/name: web, kustomize.toolkit.fluxcd.io/namespace: shop}"
	s := newScript(t, &v1.Spec{Allow: []v1.Refusal_Reason{v1.Refusal_UNINSPECTED, v1.Refusal_OPERATION_IN_PROGRESS}},
		"Kustomization web | resourceVersion: '1', generation: 1, finalizers: [finalizers.fluxcd.io] | "+
			"spec: {prune: true}, status: {inventory: {entries: [{id: shop_a__ConfigMap}]}}",
		"ConfigMap a | "+labels, "ConfigMap b | "+labels)
	s.holdsCommits = true
	s.start()
	// The watch sees the change before the stop does.
	const inventory = "{entries: [{id: shop_a__ConfigMap}, {id: shop_b__ConfigMap}]}"
	s.cluster.Edit("{metadata: {resourceVersion: '2'}, status: {inventory: " + inventory + "}}")
	s.feed(Observed{kube.Change{Object: s.cluster.First()}})
	s.feed(Committed{})

	stop := next[*Patch](s)
	s.cluster.Patch(stop.Patch)
	s.answer(stop, Answer{})

	require.Empty(t, s.pending, "no member is deleted")
	reasons := s.state.objects[0].Resource.GetReason() + s.state.objects[1].Resource.GetReason()
	require.Contains(t, reasons, "has gained a member")
}
