package argocd

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/helm"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Order deletes each Application's highest sync wave first. Objects that belong to
// no Application are ordered together, as if they were one more.
func (Tool) Order(_ *snapshot.Snapshot, subjects []manager.Subject) (string, []manager.Ordering) {
	apps := map[string]map[int][]int{}
	for i, subject := range subjects {
		app, wave, ok := waveOf(subject)
		if !ok {
			continue
		}
		if apps[app] == nil {
			apps[app] = map[int][]int{}
		}
		apps[app][wave] = append(apps[app][wave], i)
	}
	isContainer := func(i int) bool { return subjects[i].Is(snapshot.Namespace, snapshot.CRD) }
	var orderings []manager.Ordering
	for _, app := range slices.Sorted(maps.Keys(apps)) {
		var above []int
		for _, number := range slices.Backward(slices.Sorted(maps.Keys(apps[app]))) {
			wave := apps[app][number]
			if len(above) > 0 {
				orderings = append(orderings, manager.Ordering{First: above, Then: wave})
			}
			// A Namespace or CRD may have to wait for its contents. So after a wave of only those,
			// the next wave also waits for the wave before.
			if slices.ContainsFunc(wave, func(i int) bool { return !isContainer(i) }) {
				above = wave
			} else {
				above = append(slices.DeleteFunc(slices.Clone(above), isContainer), wave...)
			}
		}
	}
	return "Argo CD's sync waves, highest first", orderings
}

// waveOf returns an object's Application and wave. An object that is only in the
// same Namespace has no wave at all, which is not the same as wave 0.
func waveOf(subject manager.Subject) (app string, wave int, ok bool) {
	app, _, tracked := strings.Cut(subject.Annotations[trackingKey], ":")
	if !tracked && subject.Parent != nil && subject.Parent.Is(Application) {
		app = subject.Parent.Name
		tracked = true
	}
	written := cmp.Or(subject.Annotations[spec.ArgoWaveKey], subject.Hints[spec.ArgoWaveKey])
	wave, err := strconv.Atoi(written)
	if err != nil && app != "" {
		// Without a weight either, it is in wave 0.
		wave, _ = strconv.Atoi(subject.Annotations[helm.HookWeightKey])
	}
	return app, wave, tracked || subject.Targeted || written != ""
}
