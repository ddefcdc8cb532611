package executor

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func TestEveryPhaseBelongsToSomeSortOfItem(t *testing.T) {
	reached := map[Phase]bool{storev1.Step_PHASE_UNSPECIFIED: true}
	for _, table := range []transitions{objectTransitions, preparationTransitions, hookTransitions} {
		for _, phase := range reachable(waiting, func(from Phase) []Phase { return table[from] }) {
			reached[phase] = true
		}
		for from := range table {
			require.True(t, reached[from] || from == waiting, "%s cannot be reached", from)
		}
	}
	reached[waiting] = true
	require.Len(t, reached, len(storev1.Step_Phase_name))
}

func TestAnIllegalTransitionPanics(t *testing.T) {
	s := newScript(t, oneMinute, settings).start()
	s.deleteNext("settings")

	require.PanicsWithValue(t, "step 0, ConfigMap shop/settings, cannot go from DELETED to SENDING", func() {
		s.state.enter(s.state.items[0], sending)
	})
}

func TestUpgrade(t *testing.T) {
	object := func(state v1.Resource_State, reason string) *storev1.Step {
		return &storev1.Step{Resource: &v1.Resource{State: state, Reason: reason, Action: v1.Resource_DELETE}}
	}
	hook := func(uid string, accepted bool) *storev1.Step {
		resource := &v1.Resource{State: v1.Resource_DELETING, Action: v1.Resource_HOOK, Uid: uid}
		return &storev1.Step{Accepted: accepted, Resource: resource}
	}
	stop := func(state v1.Resource_State, phase Phase) *storev1.Step {
		return &storev1.Step{Task: storev1.Step_STOP, Phase: phase, Resource: &v1.Resource{State: state}}
	}
	outdated := object(v1.Resource_DELETED, "")
	outdated.Phase = queued
	takenFurther := hook("uid", true)
	takenFurther.Phase = creating
	for name, c := range map[string]struct {
		step *storev1.Step
		want Phase
	}{
		"pending":                         {object(v1.Resource_PENDING, ""), waiting},
		"deleting":                        {object(v1.Resource_DELETING, ""), paused},
		"skipped":                         {object(v1.Resource_SKIPPED, "the job was cancelled"), skipped},
		"held back":                       {object(v1.Resource_SKIPPED, "held back by Pod a/b, which is FAILED"), heldBack},
		"a hook that may exist":           {hook("", false), creating},
		"a hook that runs":                {hook("uid", false), hookRunning},
		"a hook that has run":             {hook("uid", true), ran},
		"a hook that an old writer ran":   {takenFurther, ran},
		"a stop that was begun":           {stop(v1.Resource_DELETING, 0), paused},
		"a stop that was made":            {stop(v1.Resource_DELETED, 0), done},
		"a stop that has a phase":         {stop(v1.Resource_PENDING, done), done},
		"a phase that an old writer left": {outdated, deleted},
	} {
		t.Run(name, func(t *testing.T) {
			Upgrade(c.step)
			require.Equal(t, c.want.String(), c.step.GetPhase().String())
			Upgrade(c.step)
			require.Equal(t, c.want.String(), c.step.GetPhase().String(), "a second upgrade changes nothing")
		})
	}
}

func TestFreshness(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(milliseconds int) time.Time { return start.Add(time.Duration(milliseconds) * time.Millisecond) }
	for name, c := range map[string]struct {
		took, objects, turn, now int
		want                     bool
	}{
		"just made":                      {took: 10, turn: 250, now: 250, want: true},
		"too long before the turn":       {took: 10, turn: 251, now: 251},
		"a large scan counts for longer": {took: 10, objects: 1000, turn: 300, now: 300, want: true},
		"a slow one does not":            {took: 5000, turn: 4000, now: 5000},
		"in a queue":                     {took: 10, now: 1009, want: true},
		"too long in a queue":            {took: 10, now: 1010},
		"a slow one lasts longer there":  {took: 1000, now: 4999, want: true},
	} {
		require.Equal(t, c.want, newCheck(start, at(c.took), c.objects, 0).isFresh(at(c.turn), at(c.now)), name)
	}
	require.False(t, check{}.isFresh(start, start))
}

func TestTimersFireInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &State{}
		delays := rapid.SliceOf(rapid.IntRange(0, 20)).Draw(t, "delays")
		var fired []int
		for _, delay := range delays {
			s.after(time.Duration(delay), func() { fired = append(fired, delay) })
		}

		s.now = s.now.Add(10)
		s.fireTimers()

		require.Equal(t, where(slices.Sorted(slices.Values(delays)), func(delay int) bool { return delay <= 10 }), fired)
	})
}
