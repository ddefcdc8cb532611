package executor

import (
	"fmt"
	"slices"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/manager"
	"teardown.dev/teardown/internal/manager/tools"
	"teardown.dev/teardown/internal/snapshot"
)

// OPEN_RELEASE and CLOSE_RELEASE each run one event's hooks as Helm does, and then update the release's record.

var errNoRecord = fmt.Errorf("%w: its record has lost its labels", errChangedSincePlanning)

func (p *preparation) hookEvent() manager.Event {
	if p.Task == storev1.Step_CLOSE_RELEASE {
		return manager.PostDelete
	}
	return manager.PreDelete
}

// beginHooks reads the hooks from the record, since their bodies may hold secrets and are never stored.
func (s *State) beginHooks(p *preparation) {
	if len(p.hooks) == 0 {
		s.markRecord(p)
		return
	}
	s.send(&GetBody{Ref: p.subject.ref}, ifCurrent(p, func(p *preparation, a Answer) {
		err := a.Err
		if err == nil {
			err = s.defineHooks(p, a.Live)
		}
		if err != nil {
			s.endPreparation(p, err)
			return
		}
		s.continueHooks(p)
	}))
}

func (s *State) defineHooks(p *preparation, record *snapshot.Object) error {
	if record == nil || record.UID != p.subject.uid() {
		return fmt.Errorf("%w: its record is gone, and its hooks with it", errChangedSincePlanning)
	}
	installer := tools.InstallerOf(record)
	if installer == nil {
		return errNoRecord
	}
	definitions, err := installer.Hooks(s.catalog, record, p.hookEvent())
	if err != nil {
		return fmt.Errorf("%w: %w", errChangedSincePlanning, err)
	}
	// The plan leaves out those that an earlier job ran.
	for _, h := range p.hooks {
		i := slices.IndexFunc(definitions, func(d manager.Hook) bool { return snapshot.RefOf(d.Reference) == h.ref })
		if i < 0 {
			return fmt.Errorf("%w: its hooks differ", errChangedSincePlanning)
		}
		h.definition = definitions[i]
		h.preparation = p
		h.during = p.phaseToken()
		definitions = definitions[i+1:]
	}
	return nil
}

// continueHooks takes the next step of an event. The hooks run in order until one fails.
// Those that have run then get their delete policy, in reverse order.
func (s *State) continueHooks(p *preparation) {
	hasFailure := slices.ContainsFunc(p.hooks, (*hook).hasFailed)
	toRun := where(p.hooks, func(h *hook) bool { return h.isIn(waiting, creating, hookRunning) })
	toCleanUp := where(p.hooks, func(h *hook) bool { return h.Phase == ran })
	switch {
	case len(toRun) > 0 && !hasFailure:
		s.runHook(toRun[0])
	case len(toCleanUp) > 0:
		s.cleanUpHook(toCleanUp[len(toCleanUp)-1])
	case hasFailure:
		s.finish(p.item, failed, "")
	default:
		s.markRecord(p)
	}
}

// markRecord tells Helm, and a later job, how far this one has come.
func (s *State) markRecord(p *preparation) {
	record := p.subject
	progress := manager.Progress{
		Finished:  p.hookEvent() == manager.PostDelete && record.action() == v1.Resource_KEEP,
		Resumable: record.Hints[manager.StoppedKey] != "",
	}
	if len(p.hooks) > 0 {
		progress.Ran = p.hookEvent()
	}
	mark := func(live *snapshot.Object) (snapshot.Patch, error) {
		installer := tools.InstallerOf(live)
		if installer == nil {
			return nil, errNoRecord
		}
		patch, err := installer.Mark(live, progress)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errChangedSincePlanning, err)
		}
		return patch, nil
	}
	s.send(&Edit{Ref: record.ref, UID: record.uid(), Change: mark}, ifCurrent(p, func(p *preparation, a Answer) {
		// A caller may do without the mark, unless the record stays.
		if a.Err != nil && kube.Classify(a.Err) == kube.Forbidden && !progress.Finished {
			a.Err = nil
		}
		s.onSubjectEdited(p, a)
	}))
}
